//! Snapshot, change, restore: the disk is as it was.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Op::*;
use super::*;

const TREE: &[Op<'_>] = &[Write("t/a", b"a"), Write("t/d/b", b"\xff"), Mkdir("t/empty"), Link("t/l", "@/outside")];

#[track_caller]
fn round_trip(sandbox: &Sandbox, args: &Value, step: impl FnOnce(), case: &str) {
    let start = sandbox.disk();
    let before = sandbox.call(SNAPSHOT, args.clone()).unwrap();
    assert_eq!(sandbox.disk(), start, "{case}: a snapshot changes nothing");
    step();
    // As the ledger hands it back.
    let stored = serde_json::from_str(&before.to_string()).unwrap();
    // What the step left cannot always be read, and the restore is then told nothing.
    let after = sandbox.call(SNAPSHOT, args.clone()).ok().filter(|after| after["path"] == before["path"]);
    let expected = Vec::from_iter(&after);
    sandbox.restore_over(&stored, &expected).unwrap_or_else(|cause| panic!("{case}: {cause}"));
    assert_eq!(sandbox.disk(), start, "{case}");
    assert_eq!(sandbox.call(SNAPSHOT, args.clone()).unwrap(), before, "{case}: verification");
    assert_eq!(sandbox.restore_over(&stored, &expected).unwrap()["changed"], false, "{case}: a second restore");
}

#[test]
fn a_restore_undoes_the_step() {
    let every_byte: Vec<u8> = (0..=255).collect();
    let long_name = "n".repeat(255);
    let large = vec![b'x'; 200_000];
    let mut large_edited = vec![b'x'; 200_000];
    large_edited[199_999] = b'y';
    let cases: &[(&str, &[Op<'_>], &str, &[Op<'_>])] = &[
        ("text", &[Write("f", b"\xef\xbb\xbfa\r\n\0")], "f", &[Write("f", b"b")]),
        ("binary", &[Write("f", &every_byte)], "f", &[Write("f", b"")]),
        ("last byte", &[Write("f", &large)], "f", &[Write("f", &large_edited)]),
        ("longest name", &[Write(&long_name, b"a")], &long_name, &[Write(&long_name, b"b")]),
        ("empty is not missing", &[Write("f", b"")], "f", &[Remove("f")]),
        ("missing is not empty", &[], "f", &[Write("f", b"")]),
        ("mode alone", &[Write("f", b"a"), Chmod("f", 0o751)], "f", &[Chmod("f", 0o600)]),
        ("mode past the umask", &[Write("f", b"a"), Chmod("f", 0o777)], "f", &[Remove("f")]),
        ("set-user-ID", &[Write("f", b"a"), Chmod("f", 0o4755)], "f", &[Remove("f")]),
        ("read-only file", &[Write("f", b"a"), Chmod("f", 0o400)], "f", &[Remove("f"), Write("f", b"b")]),
        ("file made unreadable", &[Write("f", b"a")], "f", &[Chmod("f", 0)]),
        ("created parents", &[Mkdir("p")], "p/q/r/f", &[Write("p/q/r/f", b"a"), Chmod("p/q/r", 0o555)]),
        ("parents without the file", &[], "p/q/f", &[Mkdir("p")]),
        ("removed parents", &[Write("p/q/f", b"a"), Chmod("p", 0o710)], "p/q/f", &[Remove("p")]),
        ("read-only parent", &[Write("p/f", b"a"), Chmod("p", 0o555)], "p/f", &[Write("p/f", b"b")]),
        ("file to directory", &[Write("f", b"a")], "f", &[Remove("f"), Write("f/x/y", b"b")]),
        ("file to link", &[Write("f", b"a")], "f", &[Remove("f"), Link("f", "@/outside/secret")]),
        ("through a link", &[Write("f", b"a"), Link("l", "f")], "l", &[Write("l", b"b")]),
        ("through a dangling link", &[Link("l", "@/second/f")], "l", &[Write("l", b"b")]),
        ("tree removed", TREE, "t", &[Remove("t")]),
        ("tree created", &[], "t", TREE),
        ("tree to file", TREE, "t", &[Remove("t"), Write("t", b"a")]),
        ("extras", TREE, "t", &[Write("t/x/y", b"a"), Link("t/x/l", "@/outside"), Chmod("t/x", 0o500)]),
        ("directory to link", TREE, "t", &[Remove("t/d"), Link("t/d", "@/outside")]),
        ("link to directory", TREE, "t", &[Remove("t/l"), Write("t/l/secret", b"a")]),
        ("link gains a slash", TREE, "t", &[Remove("t/l"), Link("t/l", "@/outside/")]),
        ("locked out", TREE, "t", &[Write("t/d/c", b"c"), Chmod("t/d", 0), Chmod("t/empty", 0o400), Chmod("t", 0o100)]),
        ("read-only tree", &[Write("t/d/f", b"a"), Chmod("t/d", 0o555)], "t", &[Chmod("t/d", 0o755), Remove("t")]),
        ("sticky directory", &[Mkdir("t"), Chmod("t", 0o1777)], "t", &[Remove("t")]),
        ("the root itself", TREE, ".", &[Rename("t", "u"), Chmod(".", 0o500)]),
    ];
    for (case, setup, path, step) in cases {
        let sandbox = Sandbox::new(setup);
        round_trip(&sandbox, &json!({ "path": path }), || sandbox.apply(step), case);
    }
}

#[test]
fn a_link_that_is_not_followed_is_restored_itself() {
    for step in [&[Remove("l")][..], &[Remove("l"), Write("l", b"a")], &[Remove("l"), Link("l", "other")]] {
        let sandbox = Sandbox::new(&[Link("l", "@/outside/secret")]);
        round_trip(&sandbox, &json!({ "path": "l", "follow": false }), || sandbox.apply(step), "link");
    }
}

#[test]
fn a_deep_tree_gives_json_that_parses() {
    let path = format!("t/{}f", "d/".repeat(255));
    let sandbox = Sandbox::new(&[Write(&path, b"a")]);
    round_trip(&sandbox, &json!({ "path": "t" }), || sandbox.apply(&[Remove("t")]), "deep");
}

#[test]
fn an_inner_root_is_restored_from_the_outer_one() {
    let mut sandbox = Sandbox::new(TREE);
    sandbox.files = Files::new([sandbox.at("t"), sandbox.at("")]).unwrap();
    round_trip(&sandbox, &json!({ "path": "." }), || sandbox.apply(&[Remove("t")]), "nested roots");
}

#[test]
fn a_snapshot_has_the_documented_form() {
    let sandbox = Sandbox::new(&[Write("p/t/a", b"hi\n"), Write("p/t/d/b", b"\xff"), Link("p/t/l", "a")]);
    sandbox.apply(&[Chmod("p", 0o750), Chmod("p/t", 0o755), Chmod("p/t/d", 0o700)]);
    sandbox.apply(&[Chmod("p/t/a", 0o644), Chmod("p/t/d/b", 0o600)]);
    let owner = sandbox.at("p").metadata().map(|meta| format!("{}:{}", meta.uid(), meta.gid())).unwrap();
    let entries = json!({
        "a": { "kind": "file", "mode": "644", "owner": owner, "text": "hi\n" },
        "d": { "kind": "directory", "mode": "700", "owner": owner },
        "d/b": { "kind": "file", "mode": "600", "owner": owner, "base64": "/w==" },
        "l": { "kind": "link", "owner": owner, "target": "a" },
    });
    let content = json!({ "kind": "directory", "mode": "755", "owner": owner, "entries": entries });
    let tree =
        json!({ "format": 2, "path": sandbox.at("p/t"), "existed": true, "content": content, "parents": ["750"] });
    assert_eq!(sandbox.snapshot("p/t").unwrap(), tree);
    let absent = json!({ "format": 2, "path": sandbox.at("p/q/f"), "existed": false, "content": null, "parents": ["750", null] });
    assert_eq!(sandbox.snapshot("p/q/f").unwrap(), absent);
}

#[test]
fn a_created_parent_stays_if_it_holds_something_else() {
    let sandbox = Sandbox::new(&[]);
    let before = sandbox.snapshot("p/q/f").unwrap();
    sandbox.apply(&[Write("p/theirs", b"a")]);
    let wanted = sandbox.disk();
    sandbox.apply(&[Write("p/q/f", b"b")]);
    sandbox.restore(&before).unwrap();
    assert_eq!(sandbox.disk(), wanted);
}

#[test]
fn a_wrong_file_is_replaced_whole_and_a_right_one_is_left_alone() {
    let sandbox = Sandbox::new(&[Write("t/right", b"a"), Write("t/wrong", b"a")]);
    let before = sandbox.snapshot("t").unwrap();
    sandbox.apply(&[Write("t/wrong", b"b")]);
    let right = inode(&sandbox.at("t/right"));
    let reader = fs::File::open(sandbox.at("t/wrong")).unwrap();
    assert_eq!(sandbox.restore(&before).unwrap()["changed"], true);
    assert_eq!(inode(&sandbox.at("t/right")), right);
    assert_eq!(std::io::read_to_string(reader).unwrap(), "b");
}

#[test]
fn a_hard_link_does_not_carry_a_restore_outside() {
    for bytes in [&b"secret"[..], b"other"] {
        let sandbox = Sandbox::new(&[Write("f", bytes), Chmod("f", 0o777)]);
        let step = || {
            sandbox.apply(&[Remove("f")]);
            fs::hard_link(sandbox.at("../outside/secret"), sandbox.at("f")).unwrap();
        };
        round_trip(&sandbox, &json!({ "path": "f" }), step, "hard link");
    }
}

#[test]
fn root_takes_over_neither_a_replaced_file_nor_a_set_id_one() {
    let sandbox = Sandbox::new(&[Write("t/plain", b"a"), Write("t/set-id", b"a")]);
    if !sandbox.is_root() {
        return;
    }
    for path in ["t/plain", "t/set-id"] {
        std::os::unix::fs::chown(sandbox.at(path), Some(7), Some(8)).unwrap();
    }
    sandbox.apply(&[Chmod("t/set-id", 0o6755)]);
    round_trip(
        &sandbox,
        &json!({ "path": "t" }),
        || sandbox.apply(&[Write("t/plain", b"b"), Remove("t/set-id")]),
        "owner",
    );
    for path in ["t/plain", "t/set-id"] {
        assert_eq!(sandbox.at(path).metadata().map(|meta| (meta.uid(), meta.gid())).unwrap(), (7, 8), "{path}");
    }
}

/// Few paths, so that changes collide.
const PATHS: &[&str] = &["t", "t/a", "t/b", "t/a b", "t/a/a", "t/a/é", "t/b/a", "t/a/a/a", "t/a/a/b", "t/b/a/\\\n"];

fn ops(modes: &'static [u32]) -> impl Strategy<Value = Vec<Op<'static>>> {
    use proptest::sample::select;
    const BYTES: &[&[u8]] = &[b"", b"a", b"b", b"\xff\0", b"line\r\n"];
    const TARGETS: &[&str] = &["a", "b/", "./a", "nowhere", "@/outside", "@/outside/secret"];
    let op = prop_oneof![
        4 => (select(PATHS), select(BYTES)).prop_map(|(path, bytes)| Write(path, bytes)),
        2 => select(PATHS).prop_map(Mkdir),
        2 => (select(PATHS), select(TARGETS)).prop_map(|(path, target)| Link(path, target)),
        2 => (select(PATHS), select(modes)).prop_map(|(path, mode)| Chmod(path, mode)),
        2 => select(PATHS).prop_map(Remove),
        1 => (select(PATHS), select(PATHS)).prop_map(|(from, to)| Rename(from, to)),
    ];
    proptest::collection::vec(op, 0..20)
}

/// Applies the changes that are possible and that do not leave the tree through a link.
fn scramble(sandbox: &Sandbox, ops: &[Op<'_>]) {
    let has_link = |path: &Path| path.ancestors().any(Path::is_symlink);
    let is_below_link = |path: &str| has_link(sandbox.at(path).parent().unwrap());
    for op in ops {
        let leaves = match *op {
            Write(path, _) | Mkdir(path) | Chmod(path, _) => has_link(&sandbox.at(path)),
            Link(path, _) | Remove(path) => is_below_link(path),
            Rename(from, to) => is_below_link(from) || is_below_link(to),
        };
        if !leaves {
            _ = sandbox.attempt(*op);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_change_to_any_tree_is_undone(
        setup in ops(&[0o500, 0o555, 0o700, 0o777]),
        step in ops(&[0, 0o100, 0o300, 0o444, 0o555, 0o755]),
    ) {
        let sandbox = Sandbox::new(&[]);
        scramble(&sandbox, &setup);
        round_trip(&sandbox, &json!({ "path": "t", "follow": false }), || scramble(&sandbox, &step), "random");
    }
}
