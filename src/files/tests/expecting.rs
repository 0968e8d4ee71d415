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
        let sandbox = Sandbox::new(TREE);
        let before = sandbox.snapshot("t").unwrap();
        sandbox.apply(STEP);
        let after = sandbox.snapshot("t").unwrap();
        sandbox.apply(change);
        let theirs = sandbox.disk().remove(&sandbox.at(path));
        assert_stops_at(sandbox.restore_over(&before, &[&after]), &sandbox.at(path));
        assert_eq!(sandbox.disk().remove(&sandbox.at(path)), theirs, "{change:?}");
    }
}

#[test]
fn a_refusal_before_any_change_is_a_rejection() {
    let sandbox = Sandbox::new(&[Write("f", b"a"), Write("other", b"a")]);
    let before = sandbox.snapshot("f").unwrap();
    sandbox.apply(&[Write("f", b"step")]);
    let after = sandbox.snapshot("f").unwrap();
    // A snapshot of another path vouches for nothing here.
    assert_rejected(sandbox.restore_over(&before, &[&sandbox.snapshot("other").unwrap()]), "changed since");
    sandbox.apply(&[Write("f", b"mine")]);
    assert_rejected(sandbox.restore_over(&before, &[&after]), "changed since");
    assert_eq!(fs::read(sandbox.at("f")).unwrap(), b"mine");

    sandbox.restore_over(&before, &[&after, &sandbox.snapshot("f").unwrap()]).unwrap();
    assert_eq!(fs::read(sandbox.at("f")).unwrap(), b"a");
}

#[test]
fn a_restore_that_was_killed_is_finished() {
    let temporary =
        |directory: &str, name: &str| format!("{directory}/{}0123abcd.tmp", temporary_prefix(name.as_ref()));
    let in_tree = temporary("t/d", "b");
    let beside = temporary(".", "t");
    let half_done: &[&[Op<'_>]] = &[
        &[Remove("t/new/c")],
        &[Remove("t/new"), Write("t/a", b"a")],
        &[Remove("t/new"), Mkdir("t/d"), Chmod("t/d", 0o700)],
        &[Remove("t/new"), Write(&in_tree, b"half"), Chmod("t/d", 0o700)],
        &[Write(&beside, b"half")],
    ];
    for ops in half_done {
        let sandbox = Sandbox::new(TREE);
        let start = sandbox.disk();
        let before = sandbox.snapshot("t").unwrap();
        sandbox.apply(STEP);
        let after = sandbox.snapshot("t").unwrap();
        sandbox.apply(ops);
        sandbox.restore_over(&before, &[&after]).unwrap_or_else(|error| panic!("{ops:?}: {error}"));
        assert_eq!(sandbox.disk(), start, "{ops:?}");
        assert_eq!(sandbox.restore_over(&before, &[&after]).unwrap()["changed"], false);
    }
}

#[test]
fn a_parent_that_a_killed_restore_left_open_gets_its_mode() {
    let cases: &[(&[Op<'_>], &[Op<'_>])] = &[
        (&[Write("p/f", b"step")], &[Chmod("p", 0o755)]),
        (&[Chmod("p", 0o755), Remove("p")], &[Mkdir("p"), Chmod("p", 0o700)]),
    ];
    for (step, half_done) in cases {
        let sandbox = Sandbox::new(&[Write("p/f", b"a"), Chmod("p", 0o555)]);
        let start = sandbox.disk();
        let before = sandbox.snapshot("p/f").unwrap();
        sandbox.apply(step);
        let after = sandbox.snapshot("p/f").unwrap();
        sandbox.apply(half_done);
        sandbox.restore_over(&before, &[&after]).unwrap();
        assert_eq!(sandbox.disk(), start, "{half_done:?}");
    }
}

#[test]
fn what_grows_past_a_limit_is_compared_by_digest_and_undone() {
    let large = vec![b'x'; 5_000];
    let many = [Write("t/1", b""), Write("t/2", b""), Write("t/3", b""), Write("t/4", b"")];
    for (path, step, touched) in
        [("t/a", &[Write("t/a", &large)][..], "t/a"), ("t", &[Write("t/x", &large)], "t/x"), ("t", &many, "t/1")]
    {
        let mut sandbox = Sandbox::new(TREE);
        sandbox.files = sandbox.files.clone().snapshot_bytes_max(2_000);
        sandbox.files.limits.entries_max = 6;
        let start = sandbox.disk();
        let before = sandbox.snapshot(path).unwrap();
        assert_eq!(sandbox.compare(path, &[]), before);
        sandbox.apply(step);
        assert!(sandbox.snapshot(path).is_err());
        let after = sandbox.compare(path, &[]);
        assert!(after.to_string().len() < 2_000, "{after}");
        assert_rejected(sandbox.restore(&after), "digests");

        let left = fs::read(sandbox.at(touched)).unwrap();
        sandbox.apply(&[Write(touched, &[b'y'; 5_000])]);
        assert_ne!(sandbox.compare(path, &[&after]), after);
        assert_rejected(sandbox.restore_over(&before, &[&after]), "changed since");
        sandbox.apply(&[Write(touched, &left)]);

        // The limit is raised between the step and the rewind.
        sandbox.files = Files::new([sandbox.at("")]).unwrap();
        assert_eq!(sandbox.compare(path, &[&before, &after]), after);
        sandbox.restore_over(&before, &[&after]).unwrap();
        assert_eq!(sandbox.disk(), start);
        assert_eq!(sandbox.compare(path, &[&before, &after]), before);
    }
}

#[test]
fn a_step_in_the_first_format_is_answered_in_it() {
    let sandbox = Sandbox::new(&[Write("f", b"step"), Chmod("f", 0o640)]);
    let recorded = |text| {
        let content = json!({ "kind": "file", "mode": "640", "text": text });
        json!({ "path": sandbox.at("f"), "existed": true, "content": content, "parents": [] })
    };
    let before = recorded("a");
    let after = recorded("step");
    assert_eq!(sandbox.compare("f", &[&after]), after);
    sandbox.restore_over(&before, &[&after]).unwrap();
    assert_eq!(fs::read(sandbox.at("f")).unwrap(), b"a");
    assert_eq!(sandbox.compare("f", &[&after]), before);
}

#[cfg(target_os = "linux")]
#[test]
fn owners_and_extended_attributes_come_back() {
    use rustix::fs::{XattrFlags, getxattr, setxattr};
    let sandbox = Sandbox::new(TREE);
    let tag = |path| {
        let mut value = [0; 8];
        getxattr(sandbox.at(path), "user.tag", &mut value[..]).ok().map(|size| value[..size].to_vec())
    };
    let owner = |path| sandbox.at(path).symlink_metadata().map(|meta| (meta.uid(), meta.gid())).unwrap();
    let paths = ["t", "t/a", "t/d", "t/d/b", "t/l"];
    for path in paths {
        // Only root may give a file away, and not every file system has attributes.
        _ = std::os::unix::fs::lchown(sandbox.at(path), Some(7), Some(8));
        _ = setxattr(sandbox.at(path), "user.tag", b"keep", XattrFlags::empty());
    }
    let start = paths.map(|path| (owner(path), tag(path)));
    let before = sandbox.snapshot("t").unwrap();
    sandbox.apply(&[Remove("t"), Write("t/a", b"a")]);
    _ = setxattr(sandbox.at("t"), "user.added", &[b'x'; 300], XattrFlags::empty());
    sandbox.restore_over(&before, &[&sandbox.snapshot("t").unwrap()]).unwrap();
    assert_eq!(paths.map(|path| (owner(path), tag(path))), start);
    assert_eq!(sandbox.snapshot("t").unwrap(), before);
}

#[test]
fn what_cannot_be_restored_is_named_and_the_content_is_back() {
    let sandbox = Sandbox::new(&[Write("f", b"a")]);
    fs::hard_link(sandbox.at("f"), sandbox.at("twin")).unwrap();
    let mut before = sandbox.snapshot("f").unwrap();
    // No file system takes a name this long.
    before["content"]["xattrs"] = json!({ "x".repeat(300): "" });
    sandbox.apply(&[Remove("f"), Write("f", b"step")]);
    let after = sandbox.snapshot("f").unwrap();
    let answer = sandbox.restore_over(&before, &[&after]).unwrap()["not_restored"].to_string();
    assert!(answer.contains("extended attributes") && answer.contains("hard links"), "{answer}");
    assert_eq!(fs::read(sandbox.at("f")).unwrap(), b"a");
    assert!(sandbox.restore_over(&before, &[&after]).unwrap()["not_restored"].is_array());

    // With nothing watched, no comparison would report it.
    let unwatched = sandbox.restore(&before).unwrap_err().to_string();
    assert!(unwatched.contains("the content is back, but not the extended attributes"), "{unwatched}");
}

/// Moves `t` to `p/u`, and returns the arguments of the undo with what the step left.
fn moved(sandbox: &Sandbox) -> (Value, [Value; 2]) {
    let args = json!({ "source": sandbox.snapshot("t").unwrap(), "destination": sandbox.snapshot("p/u").unwrap() });
    sandbox.apply(&[Mkdir("p"), Rename("t", "p/u")]);
    (args, ["t", "p/u"].map(|path| sandbox.snapshot(path).unwrap()))
}

#[test]
fn a_move_is_undone_by_a_rename_and_can_be_undone_again() {
    for setup in [TREE, &[Write("t", b"a")], &[Write("t", b"a"), Write("p/u", b"replaced")]] {
        let sandbox = Sandbox::new(setup);
        let start = sandbox.disk();
        let same_file = inode(&sandbox.at("t"));
        let (args, [source, destination]) = moved(&sandbox);
        for changed in [true, false] {
            assert_eq!(sandbox.undo(MOVE_BACK, &args, &[&source, &destination]).unwrap()["changed"], changed);
            assert_eq!((sandbox.disk(), inode(&sandbox.at("t"))), (start.clone(), same_file), "{setup:?}");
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
        let sandbox = Sandbox::new(TREE);
        let start = sandbox.disk();
        let (args, [source, destination]) = moved(&sandbox);
        sandbox.apply(change);
        let theirs = sandbox.disk();
        assert_stops_at(sandbox.undo(MOVE_BACK, &args, &[&source, &destination]), &sandbox.at(path));
        assert_eq!(sandbox.disk(), theirs, "{change:?}");

        let [source, destination] = ["t", "p/u"].map(|path| sandbox.snapshot(path).unwrap());
        sandbox.undo(MOVE_BACK, &args, &[&source, &destination]).unwrap();
        assert_eq!(sandbox.disk(), start, "{change:?}");
    }
}

#[test]
fn the_ledger_and_keys_are_neither_copied_nor_touched() {
    let mut sandbox = Sandbox::new(&[Write("db", b"ledger"), Write("key", b"hush"), Write("f", b"a")]);
    fs::hard_link(sandbox.at("key"), sandbox.at("twin")).unwrap();
    let with_secrets = sandbox.snapshot(".").unwrap();
    let key = sandbox.snapshot("key").unwrap();
    sandbox.files = sandbox.files.clone().protect_ledger(sandbox.at("db")).protect_secret(sandbox.at("key"));
    for path in ["db", "db-wal", "key", "twin"] {
        assert_rejected(sandbox.snapshot(path), "ledger or one of its keys");
    }
    let before = sandbox.snapshot(".").unwrap();
    assert_eq!(before["content"]["entries"].as_object().unwrap().keys().collect::<Vec<_>>(), ["f"]);

    sandbox.apply(&[Write("db", b"longer"), Write("db-wal", b"log"), Write("key", b"other")]);
    let wanted = sandbox.disk();
    assert_rejected(sandbox.restore(&key), "ledger or one of its keys");
    for snapshot in [&before, &with_secrets] {
        sandbox.apply(&[Write("f", b"step")]);
        sandbox.restore(snapshot).unwrap();
        assert_eq!(sandbox.disk(), wanted);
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
        let sandbox = Sandbox::new(&[Write("f", b"a b\r\nb")]);
        let mut args = claim.clone();
        args["before"] = sandbox.snapshot(path).unwrap();
        if let Some(destination) = claim["moved_to"].as_str() {
            args["moved_to"] = sandbox.snapshot(destination).unwrap();
        }
        for (ops, applied) in [(&[][..], false), (*step, true), (*later, false)] {
            sandbox.apply(ops);
            assert_eq!(sandbox.call(APPLIED, args.clone()).unwrap()["applied"], applied, "{claim} after {ops:?}");
        }
    }
}
