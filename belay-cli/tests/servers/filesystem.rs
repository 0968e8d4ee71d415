//! The `filesystem` pack against the official server.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt as _, PermissionsExt as _, symlink};
use std::path::PathBuf;

use serde_json::{Value, json};

use crate::client::Client;
use crate::installed::node_program;
use crate::site::{BELAY, Site, assert_covers};
use crate::tree::tree;

/// Wraps the server on two directories. The first holds all that is hard to put back.
fn site() -> Site {
    let site = Site::new();
    site.write("one/plain.txt", "b a\n");
    site.write("one/empty", "");
    site.write("one/binary", (0..=255).collect::<Vec<u8>>());
    site.write("one/latin1.txt", b"caf\xe9 au lait\n");
    site.write("one/crlf.txt", "\u{feff}first\r\nsecond\r\n");
    site.write("one/cafe\u{301}.txt", "decomposed\n");
    site.write("one/run.sh", "echo old\n");
    site.write("one/folder/deep/secret", b"\xff\x00");
    site.write("two/other.txt", "other\n");
    fs::create_dir(site.path("one/folder/void")).unwrap();
    for (path, mode) in [("one/run.sh", 0o4750), ("one/folder/deep/secret", 0o600), ("one/folder/deep", 0o700)] {
        fs::set_permissions(site.path(path), Permissions::from_mode(mode)).unwrap();
    }
    for (link, target) in [("link", "plain.txt"), ("folder/across", "../../two"), ("folder/dangling", "nowhere")] {
        symlink(target, site.path("one").join(link)).unwrap();
    }
    let server = node_program("server-filesystem");
    site.wrap(&["--pack", "filesystem"], &["node", &server, &site.name("one"), &site.name("two")]);
    site
}

fn state(site: &Site) -> BTreeMap<PathBuf, String> {
    tree(&site.path("one")).into_iter().chain(tree(&site.path("two"))).collect()
}

/// Makes calls that must each change something, and checks that a rewind leaves no trace of them.
fn assert_rewinds(site: &Site, calls: &[(&str, Value)]) {
    let (start, mut agent) = (state(site), site.connect());
    for (tool, args) in calls {
        let before = state(site);
        agent.done(tool, args.clone());
        assert_ne!(state(site), before, "{tool} {args} changed nothing");
    }
    drop(agent);
    let end = state(site);
    site.rewind(&["--dry-run"], &vec!["would_compensate"; calls.len()]);
    assert_eq!(state(site), end);
    site.rewind_fully(calls.len());
    assert_eq!(state(site), start);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn one_write_is_undone_and_redone_and_then_all_is_rewound() {
    let site = site();
    let (start, mut agent) = (state(&site), site.connect());
    for call in [write("plain.txt"), write("new.txt"), rename("binary", "moved")] {
        make(&mut agent, call);
    }
    let forecast = site.belay(&["rewind", "last", "--only", "1,2", "--dry-run"]);
    let undos = [("restore", "one/plain.txt"), ("remove", "one/new.txt")];
    assert!(undos.iter().all(|(act, path)| forecast.contains(&format!("{act} {}\n", site.name(path)))), "{forecast}");
    site.rewind(&["--only", "1"], &["compensated"]);
    assert_eq!([site.read("one/plain.txt"), site.read("one/new.txt")], ["b a\n", "written to new.txt\n"]);
    make(&mut agent, write("later.txt"));
    site.belay(&["redo", "last"]);
    assert_eq!(site.read("one/plain.txt"), "written to plain.txt\n");
    site.rewind_fully(5);
    assert_eq!(state(&site), start);
}

fn write(path: &str) -> (&'static str, Value) {
    ("write_file", json!({ "path": path, "content": format!("written to {path}\n") }))
}

fn edit(path: &str, old: &str, new: &str) -> (&'static str, Value) {
    ("edit_file", json!({ "path": path, "edits": [{ "oldText": old, "newText": new }] }))
}

fn create(path: &str) -> (&'static str, Value) {
    ("create_directory", json!({ "path": path }))
}

fn rename(source: &str, destination: &str) -> (&'static str, Value) {
    ("move_file", json!({ "source": source, "destination": destination }))
}

fn make(agent: &mut Client, (tool, args): (&str, Value)) {
    agent.done(tool, args);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn the_pack_covers_exactly_the_servers_tools() {
    let site = Site::new();
    assert_covers("filesystem", site.command("node", &[&node_program("server-filesystem"), &site.name("")]));
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn reads_run_and_leave_nothing_to_undo() {
    let site = site();
    let mut agent = site.connect();
    for tool in ["read_file", "read_text_file", "read_media_file", "get_file_info"] {
        agent.done(tool, json!({ "path": "plain.txt" }));
    }
    for tool in ["list_directory", "list_directory_with_sizes", "directory_tree"] {
        agent.done(tool, json!({ "path": "folder/deep" }));
    }
    agent.done("read_multiple_files", json!({ "paths": ["plain.txt", "empty"] }));
    agent.done("search_files", json!({ "path": ".", "pattern": "*.txt" }));
    agent.done("list_allowed_directories", json!({}));
    make(&mut agent, write("new.txt"));
    site.rewind_fully(1);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn writes_rewind_to_the_byte_and_the_mode() {
    let paths = ["plain.txt", "empty", "binary", "latin1.txt", "crlf.txt", "run.sh", "folder/deep/secret", "new.txt"];
    assert_rewinds(&site(), &paths.map(write));
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn each_spelling_of_a_path_rewinds_the_file_that_the_server_wrote() {
    let site = site();
    let paths = [
        &site.name("two/other.txt"),
        "link",
        "./folder/../plain.txt",
        "folder/across/other.txt",
        "folder/across/new.txt",
        "folder/across/../beside.txt",
        "../two/relative.txt",
        "~/one/home.txt",
        "caf\u{e9}.txt",
        "$args.path",
    ];
    assert_rewinds(&site, &paths.map(write));
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn edits_rewind_with_the_damage_that_their_diff_hides() {
    let edits = [
        edit("plain.txt", "a", "b"),
        edit("link", "b b", "c"),
        edit("crlf.txt", "second", "last"),
        edit("latin1.txt", "lait", "sucre"),
        edit("run.sh", "old", "new"),
    ];
    assert_rewinds(&site(), &edits);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn new_directories_rewind_with_their_new_parents() {
    let calls = [create("a/b/c"), write("a/b/c/file"), write("a/file"), create("folder/across/x/y"), create("a/d/")];
    assert_rewinds(&site(), &calls);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn moves_of_files_directories_and_links_rewind() {
    let calls = [
        rename("binary", "folder/binary"),
        write("binary"),
        rename("run.sh", "../two/run.sh"),
        rename("link", "target.txt"),
        rename("caf\u{e9}.txt", "cafe.txt"),
        rename("folder", "moved"),
        write("moved/deep/secret"),
        rename("moved", "moved/across/moved"),
    ];
    assert_rewinds(&site(), &calls);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn edits_sent_at_once_all_land_and_rewind() {
    let site = site();
    let start = state(&site);
    site.connect().done_at_once("edit_file", (0..20).map(|_| edit("plain.txt", "a", "xa").1));
    assert_eq!(site.read("one/plain.txt"), format!("b {}a\n", "x".repeat(20)));
    site.rewind_fully(20);
    assert_eq!(state(&site), start);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn calls_that_the_server_refuses_are_not_steps_to_undo() {
    let site = site();
    let (start, mut agent) = (state(&site), site.connect());
    make(&mut agent, write("new.txt"));
    for (tool, args) in
        [write("absent/file"), edit("plain.txt", "absent", ""), rename("binary", "empty"), create("plain.txt")]
    {
        agent.expect("failed", tool, args.clone());
        agent.expect("failed", tool, args);
    }
    // No snapshot can be taken outside the roots, so only the server's words show that nothing happened.
    let (tool, args) = write("../outside.txt");
    site.approve(&agent.paused(tool, args.clone()));
    agent.expect("failed", tool, args);
    site.rewind_fully(1);
    assert_eq!(state(&site), start);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_dry_run_never_makes_a_rewind_write() {
    let site = site();
    let (start, (tool, mut args)) = (state(&site), edit("crlf.txt", "first", "1st"));
    args["dryRun"] = true.into();
    site.connect().done(tool, args.clone());
    site.rewind_fully(1);
    assert_eq!(state(&site), start);

    site.connect().done(tool, args);
    site.write("one/crlf.txt", "a person's\n");
    site.rewind(&["--force"], &["compensated"]);
    assert_eq!(site.read("one/crlf.txt"), "a person's\n");
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn creating_a_directory_that_exists_lays_no_claim_to_what_it_holds() {
    let site = site();
    make(&mut site.connect(), create("folder"));
    site.write("one/folder/deep/secret", "a person's\n");
    let edited = state(&site);
    site.rewind_fully(1);
    assert_eq!(state(&site), edited);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_later_edit_conflicts_until_the_rewind_is_forced() {
    for (call, touched) in [
        (write("binary"), "one/binary"),
        (edit("link", "a", "c"), "one/plain.txt"),
        (create("a/b"), "one/a/b/theirs"),
        (rename("folder", "moved"), "one/moved/deep/secret"),
        (rename("folder", "folder/across/moved"), "two/moved/deep/secret"),
        (rename("binary", "moved"), "one/binary"),
    ] {
        let site = site();
        let start = state(&site);
        make(&mut site.connect(), call);
        site.write(touched, "a person's\n");
        let edited = state(&site);
        site.rewind(&[], &["conflict"]);
        assert_eq!(state(&site), edited, "{touched}");
        site.rewind(&["--force"], &["compensated"]);
        assert_eq!(state(&site), start, "{touched}");
    }
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_new_parent_that_holds_a_persons_file_stays_and_is_reported() {
    let site = site();
    make(&mut site.connect(), create("a/b"));
    site.write("one/a/theirs", "a person's\n");
    site.rewind(&[], &["failed"]);
    assert!(!site.path("one/a/b").exists());
    assert_eq!(site.read("one/a/theirs"), "a person's\n");
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_link_that_leads_elsewhere_since_the_step_conflicts() {
    let site = site();
    make(&mut site.connect(), write("link"));
    fs::rename(site.path("one/plain.txt"), site.path("one/copy.txt")).unwrap();
    site.write("one/plain.txt", "a person's\n");
    fs::remove_file(site.path("one/link")).unwrap();
    symlink("copy.txt", site.path("one/link")).unwrap();
    site.rewind(&[], &["conflict"]);
    assert_eq!(site.read("one/plain.txt"), "a person's\n");
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn what_could_not_be_put_back_is_paused() {
    let site = site();
    let mut agent = site.connect();
    fs::File::create(site.path("one/huge")).unwrap().set_len(9 << 30).unwrap();
    for (tool, args) in [write("huge"), rename("huge", "moved"), rename("../two", "two"), write("../outside.txt")] {
        agent.paused(tool, args);
    }
    assert_eq!(site.path("one/huge").metadata().unwrap().len(), 9 << 30);
    assert_eq!(site.read("two/other.txt"), "other\n");
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn what_was_moved_comes_back_as_the_same_file() {
    let site = site();
    fs::hard_link(site.path("one/binary"), site.path("two/twin")).unwrap();
    let facts = |path| site.path(path).metadata().map(|it| (it.ino(), it.nlink(), it.modified().unwrap())).unwrap();
    let paths = ["one/binary", "one/folder/deep/secret"];
    let start = paths.map(facts);
    assert_rewinds(&site, &[rename("binary", "moved"), rename("folder", "../two/folder")]);
    assert_eq!(paths.map(facts), start);
}

/// Sets one key of a wrap file.
fn configure(site: &Site, key: &str, value: Value) {
    let mut config: Value = serde_json::from_str(&site.read("belay.wrap.json")).unwrap();
    config[key] = value;
    site.write("belay.wrap.json", config.to_string());
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn the_wrap_file_sets_the_snapshot_limit_and_a_file_may_grow_past_it() {
    let site = site();
    configure(&site, "snapshot_bytes_max", 1_000.into());
    site.write("one/large", "x".repeat(2_000));
    site.connect().paused("write_file", write("large").1);
    assert_rewinds(&site, &[("write_file", json!({ "path": "plain.txt", "content": "x".repeat(2_000) }))]);
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_path_rule_judges_the_file_that_the_server_would_use() {
    let site = site();
    let rule =
        json!({ "match": "*_file", "when": "within(coalesce($args.path, $args.source), '../two')", "verdict": "deny" });
    site.write("policy.json", json!({ "belay_policy": "0.2", "tools": [rule] }).to_string());
    configure(&site, "policy", "policy.json".into());
    // The server follows a link that leaves its folders and comes back.
    symlink(site.path("two"), site.path("outside")).unwrap();
    symlink("../outside", site.path("one/detour")).unwrap();
    let (start, mut agent) = (state(&site), site.connect());
    for path in ["folder/across/other.txt", "../two/other.txt", "~/two/other.txt", "detour/other.txt"] {
        for (tool, args) in [write(path), rename(path, "taken"), ("read_text_file", json!({ "path": path }))] {
            assert_denied(&mut agent, tool, args);
        }
    }
    assert_eq!(state(&site), start);
    make(&mut agent, write("folder/across/../beside.txt"));
}

fn assert_denied(agent: &mut Client, tool: &str, args: Value) {
    let result = agent.request("tools/call", json!({ "name": tool, "arguments": args }));
    assert!(result["_meta"]["belay/outcome"].to_string().contains("policy_denied"), "{tool} {args}: {result}");
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn a_project_can_be_wrapped_in_its_own_folder() {
    let site = Site::new();
    site.write("notes.txt", "old\n");
    site.write("conf/policy.yaml", "belay_policy: \"0.2\"\n");
    site.write("flag.yaml", "belay_policy: \"0.2\"\ndefaults: { conditional_unmet: allow }\n");
    site.write("belay.db.key", "0".repeat(64));
    let server = node_program("server-filesystem");
    site.wrap(&["--pack", "filesystem", "--policy", "conf/policy.yaml"], &["node", &server, "."]);
    let mut agent = Client::start(site.command(BELAY, &["run", "--policy", "flag.yaml"]));
    // Another server is wrapped while the agent is at work.
    site.wrap(
        &["-o", "memory.json", "--db", "memory.db", "--pack", "memory"],
        &["node", &node_program("server-memory")],
    );
    symlink("belay.db", site.path("link")).unwrap();
    fs::hard_link(site.path("belay.db.key"), site.path("twin")).unwrap();

    let secrets = ["belay.db", "./belay.db-wal", "conf/../belay.db-shm", "belay.db.key", "link", "twin", "memory.db"];
    let settings = ["belay.wrap.json", "~/conf/policy.yaml", "flag.yaml", "memory.json"];
    let start = settings.map(|path| site.read(path.trim_start_matches("~/")));
    for path in secrets.iter().chain(&settings) {
        for (tool, args) in [write(path), edit(path, "", "x"), rename(path, "moved"), rename("notes.txt", path)] {
            assert_denied(&mut agent, tool, args);
        }
    }
    for (tool, args) in [rename("conf", "moved"), create("belay.db-journal"), write("belay.dev.key")] {
        assert_denied(&mut agent, tool, args);
    }
    for path in secrets {
        assert_denied(&mut agent, "read_media_file", json!({ "path": path }));
        assert_denied(&mut agent, "read_multiple_files", json!({ "paths": ["notes.txt", path] }));
    }
    assert_eq!(settings.map(|path| site.read(path.trim_start_matches("~/"))), start);
    assert!(!site.path("moved").exists());

    for tool in ["list_directory", "list_directory_with_sizes", "directory_tree", "get_file_info"] {
        agent.done(tool, json!({ "path": "." }));
    }
    agent.done("search_files", json!({ "path": ".", "pattern": "**/*.txt" }));
    agent.done("read_text_file", json!({ "path": "conf/policy.yaml" }));
    for call in [create("."), write("notes.txt"), rename("notes.txt", "conf/notes.txt")] {
        make(&mut agent, call);
    }
    drop(agent);
    site.rewind(&[], &["compensated"; 3]);
    assert_eq!(site.read("notes.txt"), "old\n");
}
