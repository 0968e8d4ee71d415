//! An undo writes over what it is told to expect, finishes its own work, and touches nothing else.

use super::Op::*;
use super::*;
use crate::files::folder::temporary_prefix;

const TREE: &[Op<'_>] = &[Write("t/a", b"a"), Write("t/d/b", b"b"), Link("t/l", "a")];
const STEP: &[Op<'_>] = &[Write("t/a", b"step"), Remove("t/d"), Write("t/new/c", b"c")];

#[track_caller]
fn assert_stops_at(result: Result<Value, CallError>, path: &Path) {
    let words = format!("{path:?} has been changed since the step");
    assert!(result.as_ref().is_err_and(|error| error.to_string().contains(&words)), "wanted {words}: {result:?}");
}

#[test]
fn a_persons_change_stops_the_restore_and_survives() {
    let cases: &[(&[Op<'_>], &str)] = &[
        (&[Write("t/a", b"mine")], "t/a"),
        (&[Chmod("t/a", 0o604)], "t/a"),
        (&[Remove("t/a")], "t/a"),
        (&[Write("t/thesis", b"mine")], "t/thesis"),
        (&[Write("t/new/thesis", b"mine")], "t/new/thesis"),
        (&[Write("t/new/c", b"C")], "t/new/c"),
        (&[Chmod("t/new", 0o751)], "t/new"),
        (&[Mkdir("t/mine")], "t/mine"),
        (&[Write("t/d", b"mine")], "t/d"),
        (&[Write("t/d/b", b"mine")], "t/d/b"),
        (&[Remove("t/l"), Link("t/l", "mine")], "t/l"),
    ];
    for (change, path) in cases {
        let world = World::new(TREE);
        let before = world.snapshot("t").unwrap();
        world.apply(STEP);
        let after = world.snapshot("t").unwrap();
        world.apply(change);
        let theirs = world.disk().remove(&world.at(path));
        assert_stops_at(world.restore_over(&before, &[&after]), &world.at(path));
        assert_eq!(world.disk().remove(&world.at(path)), theirs, "{change:?}");
    }
}

#[test]
fn a_refusal_before_any_change_is_a_rejection() {
    let world = World::new(&[Write("f", b"a"), Write("other", b"a")]);
    let before = world.snapshot("f").unwrap();
    world.apply(&[Write("f", b"step")]);
    let after = world.snapshot("f").unwrap();
    // A snapshot of another path vouches for nothing here.
    assert_rejected(world.restore_over(&before, &[&world.snapshot("other").unwrap()]), "changed since");
    world.apply(&[Write("f", b"mine")]);
    assert_rejected(world.restore_over(&before, &[&after]), "changed since");
    assert_eq!(fs::read(world.at("f")).unwrap(), b"mine");

    world.restore_over(&before, &[&after, &world.snapshot("f").unwrap()]).unwrap();
    assert_eq!(fs::read(world.at("f")).unwrap(), b"a");
}

#[test]
fn a_restore_that_was_killed_is_finished() {
    let temporary =
        |directory: &str, name: &str| format!("{directory}/{}0123abcd.tmp", temporary_prefix(name.as_ref()));
    let (in_tree, beside) = (temporary("t/d", "b"), temporary(".", "t"));
    let half_done: &[&[Op<'_>]] = &[
        &[Remove("t/new/c")],
        &[Remove("t/new"), Write("t/a", b"a")],
        &[Remove("t/new"), Mkdir("t/d"), Chmod("t/d", 0o700)],
        &[Remove("t/new"), Write(&in_tree, b"half"), Chmod("t/d", 0o700)],
        &[Write(&beside, b"half")],
    ];
    for ops in half_done {
        let world = World::new(TREE);
        let (start, before) = (world.disk(), world.snapshot("t").unwrap());
        world.apply(STEP);
        let after = world.snapshot("t").unwrap();
        world.apply(ops);
        world.restore_over(&before, &[&after]).unwrap_or_else(|error| panic!("{ops:?}: {error}"));
        assert_eq!(world.disk(), start, "{ops:?}");
        assert_eq!(world.restore_over(&before, &[&after]).unwrap()["changed"], false);
    }
}

#[test]
fn a_parent_that_a_killed_restore_left_open_gets_its_mode() {
    let cases: &[(&[Op<'_>], &[Op<'_>])] = &[
        (&[Write("p/f", b"step")], &[Chmod("p", 0o755)]),
        (&[Chmod("p", 0o755), Remove("p")], &[Mkdir("p"), Chmod("p", 0o700)]),
    ];
    for (step, half_done) in cases {
        let world = World::new(&[Write("p/f", b"a"), Chmod("p", 0o555)]);
        let (start, before) = (world.disk(), world.snapshot("p/f").unwrap());
        world.apply(step);
        let after = world.snapshot("p/f").unwrap();
        world.apply(half_done);
        world.restore_over(&before, &[&after]).unwrap();
        assert_eq!(world.disk(), start, "{half_done:?}");
    }
}

#[test]
fn what_grows_past_a_limit_is_compared_by_digest_and_undone() {
    let large = vec![b'x'; 5_000];
    let many = [Write("t/1", b""), Write("t/2", b""), Write("t/3", b""), Write("t/4", b"")];
    for (path, step, touched) in
        [("t/a", &[Write("t/a", &large)][..], "t/a"), ("t", &[Write("t/x", &large)], "t/x"), ("t", &many, "t/1")]
    {
        let mut world = World::new(TREE);
        world.files = world.files.clone().snapshot_bytes_max(2_000);
        world.files.limits.entries_max = 6;
        let (start, before) = (world.disk(), world.snapshot(path).unwrap());
        assert_eq!(world.compare(path, &[]), before);
        world.apply(step);
        assert!(world.snapshot(path).is_err());
        let after = world.compare(path, &[]);
        assert!(after.to_string().len() < 2_000, "{after}");
        assert_rejected(world.restore(&after), "digests");

        let left = fs::read(world.at(touched)).unwrap();
        world.apply(&[Write(touched, &[b'y'; 5_000])]);
        assert_ne!(world.compare(path, &[&after]), after);
        assert_rejected(world.restore_over(&before, &[&after]), "changed since");
        world.apply(&[Write(touched, &left)]);

        // The limit is raised between the step and the rewind.
        world.files = Files::new([world.at("")]).unwrap();
        assert_eq!(world.compare(path, &[&before, &after]), after);
        world.restore_over(&before, &[&after]).unwrap();
        assert_eq!(world.disk(), start);
        assert_eq!(world.compare(path, &[&before, &after]), before);
    }
}

#[test]
fn a_step_in_the_first_format_is_answered_in_it() {
    let world = World::new(&[Write("f", b"step"), Chmod("f", 0o640)]);
    let recorded = |text| {
        let content = json!({ "kind": "file", "mode": "640", "text": text });
        json!({ "path": world.at("f"), "existed": true, "content": content, "parents": [] })
    };
    let (before, after) = (recorded("a"), recorded("step"));
    assert_eq!(world.compare("f", &[&after]), after);
    world.restore_over(&before, &[&after]).unwrap();
    assert_eq!(fs::read(world.at("f")).unwrap(), b"a");
    assert_eq!(world.compare("f", &[&after]), before);
}

#[cfg(target_os = "linux")]
#[test]
fn owners_and_extended_attributes_come_back() {
    use rustix::fs::{XattrFlags, getxattr, setxattr};
    let world = World::new(TREE);
    let tag = |path| {
        let mut value = [0; 8];
        getxattr(world.at(path), "user.tag", &mut value[..]).ok().map(|size| value[..size].to_vec())
    };
    let owner = |path| world.at(path).symlink_metadata().map(|meta| (meta.uid(), meta.gid())).unwrap();
    let paths = ["t", "t/a", "t/d", "t/d/b", "t/l"];
    for path in paths {
        // Only root may give a file away, and not every file system has attributes.
        _ = std::os::unix::fs::lchown(world.at(path), Some(7), Some(8));
        _ = setxattr(world.at(path), "user.tag", b"keep", XattrFlags::empty());
    }
    let start = paths.map(|path| (owner(path), tag(path)));
    let before = world.snapshot("t").unwrap();
    world.apply(&[Remove("t"), Write("t/a", b"a")]);
    _ = setxattr(world.at("t"), "user.added", &[b'x'; 300], XattrFlags::empty());
    world.restore_over(&before, &[&world.snapshot("t").unwrap()]).unwrap();
    assert_eq!(paths.map(|path| (owner(path), tag(path))), start);
    assert_eq!(world.snapshot("t").unwrap(), before);
}

#[test]
fn what_cannot_be_restored_is_named_and_the_content_is_back() {
    let world = World::new(&[Write("f", b"a")]);
    fs::hard_link(world.at("f"), world.at("twin")).unwrap();
    let mut before = world.snapshot("f").unwrap();
    // No file system takes a name this long.
    before["content"]["xattrs"] = json!({ "x".repeat(300): "" });
    world.apply(&[Remove("f"), Write("f", b"step")]);
    let after = world.snapshot("f").unwrap();
    let answer = world.restore_over(&before, &[&after]).unwrap()["not_restored"].to_string();
    assert!(answer.contains("extended attributes") && answer.contains("hard links"), "{answer}");
    assert_eq!(fs::read(world.at("f")).unwrap(), b"a");
    assert!(world.restore_over(&before, &[&after]).unwrap()["not_restored"].is_array());

    // With nothing watched, no comparison would report it.
    let unwatched = world.restore(&before).unwrap_err().to_string();
    assert!(unwatched.contains("the content is back, but not the extended attributes"), "{unwatched}");
}

/// Moves `t` to `p/u`, and returns the arguments of the undo with what the step left.
fn moved(world: &World) -> (Value, [Value; 2]) {
    let args = json!({ "source": world.snapshot("t").unwrap(), "destination": world.snapshot("p/u").unwrap() });
    world.apply(&[Mkdir("p"), Rename("t", "p/u")]);
    (args, ["t", "p/u"].map(|path| world.snapshot(path).unwrap()))
}

#[test]
fn a_move_is_undone_by_a_rename_and_can_be_undone_again() {
    for setup in [TREE, &[Write("t", b"a")], &[Write("t", b"a"), Write("p/u", b"replaced")]] {
        let world = World::new(setup);
        let (start, same_file) = (world.disk(), inode(&world.at("t")));
        let (args, [source, destination]) = moved(&world);
        for changed in [true, false] {
            assert_eq!(world.undo(MOVE_BACK, &args, &[&source, &destination]).unwrap()["changed"], changed);
            assert_eq!((world.disk(), inode(&world.at("t"))), (start.clone(), same_file), "{setup:?}");
        }
    }
}

#[test]
fn a_move_is_not_undone_over_a_persons_change_unless_that_is_expected() {
    let cases: &[(&[Op<'_>], &str)] = &[
        (&[Write("p/u/thesis", b"mine")], "p/u/thesis"),
        (&[Write("p/u/d/b", b"mine")], "p/u/d/b"),
        (&[Remove("p/u")], "p/u"),
        (&[Write("t", b"mine")], "t"),
    ];
    for (change, path) in cases {
        let world = World::new(TREE);
        let start = world.disk();
        let (args, [source, destination]) = moved(&world);
        world.apply(change);
        let theirs = world.disk();
        assert_stops_at(world.undo(MOVE_BACK, &args, &[&source, &destination]), &world.at(path));
        assert_eq!(world.disk(), theirs, "{change:?}");

        let [source, destination] = ["t", "p/u"].map(|path| world.snapshot(path).unwrap());
        world.undo(MOVE_BACK, &args, &[&source, &destination]).unwrap();
        assert_eq!(world.disk(), start, "{change:?}");
    }
}

#[test]
fn the_ledger_and_keys_are_neither_copied_nor_touched() {
    let mut world = World::new(&[Write("db", b"ledger"), Write("key", b"hush"), Write("f", b"a")]);
    fs::hard_link(world.at("key"), world.at("twin")).unwrap();
    let with_secrets = world.snapshot(".").unwrap();
    let key = world.snapshot("key").unwrap();
    world.files = world.files.clone().protect_ledger(world.at("db")).protect_secret(world.at("key"));
    for path in ["db", "db-wal", "key", "twin"] {
        assert_rejected(world.snapshot(path), "ledger or one of its keys");
    }
    let before = world.snapshot(".").unwrap();
    assert_eq!(before["content"]["entries"].as_object().unwrap().keys().collect::<Vec<_>>(), ["f"]);

    world.apply(&[Write("db", b"longer"), Write("db-wal", b"log"), Write("key", b"other")]);
    let wanted = world.disk();
    assert_rejected(world.restore(&key), "ledger or one of its keys");
    for snapshot in [&before, &with_secrets] {
        world.apply(&[Write("f", b"step")]);
        world.restore(snapshot).unwrap();
        assert_eq!(world.disk(), wanted);
    }
}

#[test]
fn a_call_counts_as_applied_only_if_the_files_are_exactly_as_it_leaves_them() {
    let edits = json!({ "edits": [{ "oldText": "b", "newText": "x" }, { "oldText": "x\nb", "newText": "y" }] });
    let cases: &[(&str, Value, &[Op<'_>], &[Op<'_>])] = &[
        ("f", json!({ "text": "new" }), &[Write("f", b"new")], &[Write("f", b"new!")]),
        ("f", json!({ "text": "new" }), &[Write("f", b"new")], &[Chmod("f", 0o604)]),
        ("g", json!({ "text": "new" }), &[Write("g", b"new")], &[Write("g", b"ne")]),
        ("f", edits, &[Write("f", b"a y")], &[Write("f", b"a y, and more")]),
        ("d", json!({ "directory": true }), &[Mkdir("d")], &[Write("d/mine", b"")]),
        ("f", json!({ "moved_to": "g" }), &[Rename("f", "g")], &[Write("f", b"a b\r\nb")]),
        ("f", json!({ "moved_to": "g" }), &[Rename("f", "g")], &[Write("g", b"mine")]),
    ];
    for (path, claim, step, later) in cases {
        let world = World::new(&[Write("f", b"a b\r\nb")]);
        let mut args = claim.clone();
        args["before"] = world.snapshot(path).unwrap();
        if let Some(destination) = claim["moved_to"].as_str() {
            args["moved_to"] = world.snapshot(destination).unwrap();
        }
        for (ops, applied) in [(&[][..], false), (*step, true), (*later, false)] {
            world.apply(ops);
            assert_eq!(world.call(APPLIED, args.clone()).unwrap()["applied"], applied, "{claim} after {ops:?}");
        }
    }
}
