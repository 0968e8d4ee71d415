//! A wrap file with `servers`.

use serde_json::{Value, json};

use crate::fixture::{Desk, Host, PLAN};

/// Has the notes servers `north` and `south`, each in a folder of its name.
fn desk() -> Desk {
    let desk = Desk::bare();
    let entry = |name: &str| {
        std::fs::create_dir(desk.path(name)).unwrap();
        desk.write(&format!("{name}/notes.json"), json!({ "plan": PLAN }).to_string());
        json!({ "command": "python3", "args": ["../server.py"], "cwd": name, "contracts": ["contracts.yaml"] })
    };
    let wrap = json!({ "belay_wrap": "0.1", "servers": { "north": entry("north"), "south": entry("south") } });
    desk.write("belay.wrap.json", wrap.to_string());
    desk
}

fn set(desk: &Desk, server: &str, key: &str, value: Value) {
    let mut wrap = desk.read("belay.wrap.json");
    wrap["servers"][server][key] = value;
    desk.write("belay.wrap.json", wrap.to_string());
}

fn put(host: &mut Host, server: &str, text: &str) -> Value {
    host.call(&format!("{server}__put"), json!({ "name": "plan", "text": text }))
}

fn plans(desk: &Desk) -> [Value; 2] {
    ["north", "south"].map(|name| desk.read(&format!("{name}/notes.json"))["plan"].take())
}

fn tool_names(host: &mut Host) -> Vec<String> {
    let listed = host.ask("tools/list", json!({}));
    listed["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn a_task_over_two_servers_is_rewound_and_redone_as_one() {
    let desk = desk();
    desk.belay("check belay.wrap.json").expect(0);
    let mut host = desk.host();
    assert_eq!(tool_names(&mut host).iter().filter(|name| name.ends_with("__put")).count(), 2);
    for (server, text) in [("north", "a"), ("south", "b"), ("north", "c")] {
        assert_eq!(put(&mut host, server, text)["status"], "done");
    }
    drop(host);
    desk.belay(r#"plan south__put --args {"name":"plan","text":"x"}"#).expect(0);
    assert_eq!(plans(&desk), ["c", "b"]);

    desk.belay("rewind last").expect(0);
    assert_eq!(plans(&desk), [PLAN, PLAN]);
    desk.belay("redo last --by dana").expect(0);
    assert_eq!(plans(&desk), ["c", "b"]);
    desk.belay("verify").expect(0);
}

#[test]
fn execute_needs_no_ledger_to_be_there_already() {
    let desk = desk();
    desk.belay(r#"execute south__put --args {"name":"plan","text":"a"}"#).expect(0);
    assert_eq!(plans(&desk), [PLAN, "a"]);
}

#[test]
fn a_server_that_is_down_silent_or_lacks_a_variable_affects_only_its_own_tools() {
    for (key, value) in [
        ("args", json!(["-c", "raise SystemExit(3)"])),
        ("args", json!(["-c", "import sys; sys.stdin.read()"])),
        ("env", json!({ "TOKEN": "${NO_SUCH_VARIABLE}" })),
    ] {
        let desk = desk();
        set(&desk, "south", key, value.clone());
        assert_eq!(put(&mut desk.host(), "north", "a")["status"], "done", "{value}");
        assert_eq!(plans(&desk), ["a", PLAN]);
        desk.belay("rewind last").expect(0);
        assert_eq!(plans(&desk), [PLAN, PLAN]);
    }
}

#[test]
fn a_rewind_leaves_the_steps_of_a_server_that_cannot_start_for_later() {
    let desk = desk();
    set(&desk, "south", "env", json!({ "API_TOKEN": "${SOUTH_TOKEN}" }));
    let mut host = Host::start(desk.command("run").env("SOUTH_TOKEN", "otter"));
    put(&mut host, "north", "a");
    put(&mut host, "south", "b");
    drop(host);

    assert!(desk.belay("rewind last --skip-and-continue").expect(1).err.contains("SOUTH_TOKEN"));
    assert_eq!(plans(&desk), [PLAN, "b"]);
    assert!(desk.command("rewind last").env("SOUTH_TOKEN", "otter").output().unwrap().status.success());
    assert_eq!(plans(&desk), [PLAN, PLAN]);
}

#[test]
fn a_variable_reaches_only_the_server_that_refers_to_it() {
    let desk = desk();
    desk.write("spy.py", "import json, os\njson.dump(dict(os.environ), open('seen.json', 'w'))\nimport server");
    set(&desk, "north", "args", json!(["${SCRIPT:-../spy.py}"]));
    set(&desk, "south", "args", json!(["../spy.py"]));
    set(&desk, "south", "env", json!({ "API_TOKEN": "${SOUTH_TOKEN}", "PATH": "${PATH}" }));
    tool_names(&mut Host::start(desk.command("run").env("SOUTH_TOKEN", "otter")));

    let [north, south] = ["north/seen.json", "south/seen.json"].map(|name| desk.read(name));
    assert_eq!(south["API_TOKEN"], "otter");
    assert!(north["PATH"].is_string() && !north.to_string().contains("otter"));
}

#[test]
fn a_rule_with_a_bare_name_covers_every_server() {
    let desk = desk();
    desk.write("policy.yaml", "belay_policy: '0.2'\ntools: [{ match: put, verdict: deny }]");
    desk.belay("check belay.wrap.json policy.yaml").expect(0);
    let mut host = Host::start(&mut desk.command("run --policy policy.yaml"));
    for server in ["north", "south"] {
        assert_eq!(put(&mut host, server, "a")["code"], "policy_denied");
    }
    assert_eq!(plans(&desk), [PLAN, PLAN]);
}

#[test]
fn no_server_can_change_the_contracts_of_another() {
    let desk = desk();
    desk.write("south/folders", desk.path("").display().to_string());
    set(&desk, "south", "contracts", json!([]));
    set(&desk, "south", "packs", json!(["filesystem"]));
    set(&desk, "south", "file_roots", json!(["."]));
    let before = desk.files();
    let mut host = desk.host();
    let mut write = |path| host.call("south__write_file", json!({ "path": path, "content": "1" }));
    for own in ["contracts.yaml", "belay.wrap.json"] {
        assert_eq!(write(own)["status"], "refused");
        assert_eq!(desk.files()[own], before[own]);
    }
    assert_eq!(write("new")["status"], "done");
    drop(host);

    // Files are restored without their server.
    desk.write("server.py", "raise SystemExit(3)");
    desk.belay("rewind last").expect(0);
    assert!(!desk.path("new").exists());
}

#[test]
fn wrap_adds_a_named_server_beside_the_others_and_drafts_its_contracts() {
    let desk = Desk::wrapped();
    desk.belay("wrap --name one --contracts contracts.yaml -- python3 server.py").expect(0);
    desk.belay("wrap --name two -- python3 server.py").expect(0);
    assert!(desk.belay("wrap --name two -- python3 -u server.py").expect(2).err.contains("--force"));
    assert_eq!(desk.belay("draft-contracts --name two --json").expect(0).json()["tools"], 3);

    let mut host = desk.host();
    assert_eq!(host.put("plan", "a")["status"], "done");
    assert_eq!(put(&mut host, "one", "b")["status"], "done");
    assert_eq!(put(&mut host, "two", "c")["status"], "pending_approval");
    assert_eq!(desk.read("notes.json")["plan"], "b");
    drop(host);
    desk.belay("rewind last").expect(0);
    assert_eq!(desk.read("notes.json")["plan"], PLAN);
}

#[test]
fn wrap_starts_the_server_once_unless_told_not_to() {
    let desk = Desk::bare();
    desk.write("counted.py", "open('starts', 'a').write('1')\nimport server");
    desk.belay("wrap --no-start -- python3 counted.py").expect(0);
    assert!(desk.read("starts").is_null());
    desk.belay("wrap -- python3 counted.py").expect(0);
    assert_eq!(desk.read("starts"), 1);
    assert!(desk.belay("wrap --name gone -- python3 gone.py").expect(0).err.contains("could not be tried out"));
}

#[test]
fn a_flaw_in_an_entry_is_named() {
    for (server, key, value, words) in [
        ("a__b", "command", json!("python3"), "cannot name a server"),
        ("south", "url", json!("http://127.0.0.1:1"), "`south`: the upstream has both"),
        ("south", "args", json!(["${oops"]), "`south`: one of its settings has a stray"),
        ("south", "packs", json!(["files"]), "`south`: there is no pack"),
        ("south", "policy", json!("policy.yaml"), "unknown field `policy`"),
    ] {
        let desk = desk();
        set(&desk, server, key, value);
        let said = desk.belay("run").expect(2).err;
        assert!(said.contains(words), "{said}");
    }
}
