//! What cannot be done exactly is refused, and `Rejected` means that nothing changed.

use super::Op::*;
use super::*;
use crate::Code;

#[test]
fn a_root_must_be_a_directory() {
    let sandbox = Sandbox::new(&[Write("f", b"")]);
    let cases =
        [(vec![], "no root"), (vec![sandbox.at("gone")], "not exist"), (vec![sandbox.at("f")], "not a directory")];
    for (roots, words) in cases {
        let error = Files::new(roots).unwrap_err();
        assert!(error.code() == Code::InvalidRequest && error.to_string().contains(words), "{error}");
    }
}

#[test]
fn bad_calls_are_rejected() {
    let sandbox = Sandbox::new(&[]);
    for (tool, args, words) in [
        (SNAPSHOT, json!(["f"]), "JSON object"),
        (SNAPSHOT, json!({}), "needs the field `path`"),
        (SNAPSHOT, json!({ "path": 1 }), "must be a string"),
        (SNAPSHOT, json!({ "path": "f", "folow": false }), "unknown field \"folow\""),
        (SNAPSHOT, json!({ "path": "f", "follow": null }), "true or false"),
        (SNAPSHOT, json!({ "path": "f", "resolve": "mcp" }), "mcp-filesystem"),
        (SNAPSHOT, json!({ "path": "f", "resolve": "mcp-filesystem", "follow": false }), "always follows"),
        (RESTORE, json!({}), "needs the field `snapshot`"),
        (RESTORE, json!({ "snapshot": null }), "JSON object"),
        (RESTORE, json!({ "snapshot": { "isError": true } }), "unknown field"),
        (RESTORE, json!({ "snapshot": sandbox.snapshot("f").unwrap(), "force": true }), "unknown field"),
        ("belay.files.other", json!({}), "no tool"),
    ] {
        assert_rejected(sandbox.call(tool, args), words);
    }
}

#[test]
fn a_call_outside_a_runtime_is_not_sent() {
    use futures_util::FutureExt;
    let result = Sandbox::new(&[]).files.call(&Request::new(SNAPSHOT, json!({ "path": "f" }))).now_or_never();
    assert!(matches!(result, Some(Err(CallError::NotSent(_)))), "{result:?}");
}

#[test]
fn the_size_limit_bounds_the_json_exactly() {
    for bytes in [[b'a'; 500], [0; 500], [0xff; 500]] {
        let mut sandbox = Sandbox::new(&[Write("t/f", &bytes)]);
        let size = sandbox.snapshot("t").unwrap().to_string().len() as u64;
        sandbox.files = sandbox.files.clone().snapshot_bytes_max(size);
        sandbox.snapshot("t").unwrap();
        sandbox.files = sandbox.files.clone().snapshot_bytes_max(size - 1);
        assert_rejected(sandbox.snapshot("t"), "snapshot_bytes_max");
    }
}

#[test]
fn a_tree_past_a_limit_is_refused_before_any_file_is_read() {
    let mut sandbox = Sandbox::new(&[Write("t/a", b"a"), Chmod("t/a", 0), Write("u/a/b", b""), Write("u/c", b"")]);
    fs::File::create(sandbox.at("t/sparse")).unwrap().set_len(1 << 34).unwrap();
    assert_rejected(sandbox.snapshot("t"), "larger than");
    sandbox.apply(&[Mkdir(&"d/".repeat(258))]);
    assert_rejected(sandbox.snapshot("d"), "levels deep");
    sandbox.files.limits.entries_max = 3;
    sandbox.snapshot("u").unwrap();
    sandbox.files.limits.entries_max = 2;
    assert_rejected(sandbox.snapshot("u"), "more than 2 entries");
}

#[test]
fn special_files_are_never_opened() {
    let sandbox = Sandbox::new(&[Write("t/fifo", b"")]);
    let start = sandbox.disk();
    let before = sandbox.snapshot("t").unwrap();
    sandbox.apply(&[Remove("t/fifo")]);
    assert!(std::process::Command::new("mkfifo").arg(sandbox.at("t/fifo")).status().unwrap().success());
    std::os::unix::net::UnixListener::bind(sandbox.at("t/socket")).unwrap();
    for path in ["t", "t/fifo", "t/socket"] {
        assert_rejected(sandbox.snapshot(path), "special file");
    }
    sandbox.restore(&before).unwrap();
    assert_eq!(sandbox.disk(), start);
}

/// Other systems may not allow such names at all.
#[cfg(target_os = "linux")]
#[test]
fn a_name_that_is_not_utf8_is_refused_by_a_snapshot_and_removed_by_a_restore() {
    use std::os::unix::ffi::OsStrExt;
    let odd = std::ffi::OsStr::from_bytes(b"\xff");
    let sandbox = Sandbox::new(&[Mkdir("name"), Mkdir("target")]);
    let start = sandbox.disk();
    let before = sandbox.snapshot(".").unwrap();
    fs::write(sandbox.at("name").join(odd), "a").unwrap();
    symlink(odd, sandbox.at("target/l")).unwrap();
    for path in ["name", "target", "target/l"] {
        assert_rejected(sandbox.snapshot(path), "not UTF-8");
    }
    sandbox.restore(&before).unwrap();
    assert_eq!(sandbox.disk(), start);
}

#[test]
fn unreadable_is_not_absent() {
    let sandbox = Sandbox::new(&[Write("t/f", b"a"), Chmod("t/f", 0), Write("d/f", b"a"), Chmod("d", 0)]);
    if !sandbox.is_root() {
        for path in ["t", "t/f", "d", "d/f", "d/new"] {
            assert_rejected(sandbox.snapshot(path), "give this process access");
        }
    }
}

#[test]
fn a_flawed_snapshot_changes_nothing() {
    let sandbox = Sandbox::new(&[Write("t/a", b"a"), Link("t/l", "@/outside")]);
    let good = sandbox.snapshot("t").unwrap();
    sandbox.apply(&[Write("t/a", b"b")]);
    let start = sandbox.disk();
    let file = || json!({ "kind": "file", "mode": "644", "text": "x" });
    let top = [
        ("path", json!("t"), "absolute path"),
        ("path", json!(sandbox.at("../outside")), "absolute path"),
        ("path", json!(sandbox.base.join("outside")), "outside the roots"),
        ("existed", json!(false), "disagree"),
        ("content", json!(null), "disagree"),
        ("content", json!({ "kind": "directory", "mode": "755" }), "`entries`"),
        ("parents", json!([null]), "did not exist"),
        ("parents", json!([493]), "octal"),
        ("more", json!(1), "unknown field"),
    ];
    let names = ["..", "../x", "/x", "", ".", "z/", "z//y", "z\0"].map(|name| (name, file(), "plain names"));
    let orphans = ["l/secret", "a/x", "z/x"].map(|name| (name, file(), "its parent"));
    let entries = [
        (json!({ "kind": "fifo" }), "kind"),
        (json!({ "kind": "file", "mode": "644" }), "either"),
        (json!({ "kind": "file", "mode": "644", "text": "", "base64": "" }), "either"),
        (json!({ "kind": "file", "mode": "644", "base64": "!" }), "broken"),
        (json!({ "kind": "file", "mode": "999", "text": "" }), "octal"),
        (json!({ "kind": "file", "mode": "4755", "text": "" }), "owner"),
        (json!({ "kind": "file", "mode": "4755", "owner": "me", "text": "" }), "user ID"),
        (json!({ "kind": "link", "target": "" }), "no link"),
        (json!({ "kind": "directory", "mode": "755", "entries": {} }), "unknown field"),
    ];
    for (field, value, words) in top {
        let mut bad = good.clone();
        bad[field] = value;
        assert_rejected(sandbox.restore(&bad), words);
    }
    for (name, entry, words) in
        names.into_iter().chain(orphans).chain(entries.map(|(entry, words)| ("z", entry, words)))
    {
        let mut bad = good.clone();
        bad["content"]["entries"][name] = entry;
        assert_rejected(sandbox.restore(&bad), words);
    }
    let no_root = json!({ "path": sandbox.base.join("root"), "existed": false, "content": null, "parents": [] });
    assert_rejected(sandbox.restore(&no_root), "is a root");
    assert_eq!(sandbox.disk(), start);
}

#[test]
fn a_parent_that_is_no_longer_a_directory_stops_the_restore() {
    for swap in [Link("p", "@/outside"), Link("p", "q"), Write("p", b"a")] {
        for setup in [Write("p/secret", b"mine"), Mkdir("p")] {
            let sandbox = Sandbox::new(&[setup, Write("q/secret", b"theirs")]);
            let before = sandbox.snapshot("p/secret").unwrap();
            sandbox.apply(&[Remove("p"), swap]);
            let start = sandbox.disk();
            assert_rejected(sandbox.restore(&before), "has become");
            assert_eq!(sandbox.disk(), start);
        }
    }
}

#[test]
fn a_failure_is_lost_only_after_a_change() {
    let sandbox = Sandbox::new(&[Write("t/a", b"a")]);
    let start = sandbox.disk();
    let mut before = sandbox.snapshot("t").unwrap();
    // No file system takes a target this long, so the restore fails after it has passed `a`.
    before["content"]["entries"]["z"] = json!({ "kind": "link", "target": "x".repeat(100_000) });
    assert_rejected(sandbox.restore(&before), "cannot write");
    assert_eq!(sandbox.disk(), start);

    sandbox.apply(&[Write("t/a", b"b"), Chmod("t", 0o555)]);
    let result = sandbox.restore(&before);
    assert!(matches!(&result, Err(CallError::Lost(why)) if why.contains("partly restored")), "{result:?}");
    assert_eq!(sandbox.at("t").metadata().unwrap().mode() & 0o777, 0o555);
}

#[test]
fn a_failed_replacement_leaves_no_temporary_file() {
    let sandbox = Sandbox::new(&[Write("f", b"a"), Chmod("f", 0o644)]);
    let mut before = sandbox.snapshot("f").unwrap();
    if !sandbox.is_root() {
        // Only root may give a file away, so this fails after the bytes are written.
        before["content"] = json!({ "kind": "file", "mode": "4755", "owner": "0:0", "text": "b" });
        let start = sandbox.disk();
        assert_rejected(sandbox.restore(&before), "cannot write");
        assert_eq!(sandbox.disk(), start);
    }
}
