//! Rules, halts and lists that must not silently do nothing.

use serde_json::json;

use crate::fixture::{Desk, Host};

const PLAN: &str = "one\ntwo\nthree\n";

fn with_policy(yaml: &str) -> Desk {
    let desk = Desk::bare();
    desk.write("policy.yaml", yaml);
    desk.belay("wrap --contracts contracts.yaml --policy policy.yaml -- python3 server.py").expect(0);
    desk
}

/// A desk with a second wrap file, and so a second ledger.
fn with_two_ledgers() -> Desk {
    let desk = Desk::wrapped();
    desk.belay("wrap --contracts contracts.yaml -o second -- python3 -u server.py").expect(0);
    desk
}

#[test]
fn a_deny_that_matches_no_tool_fails_check_and_stops_every_call() {
    let desk = with_policy("tools:\n  - { match: Put, verdict: deny }");
    for files in ["belay.wrap.json", "contracts.yaml policy.yaml"] {
        let said = desk.belay(&format!("check {files}")).expect(1).err;
        assert!(said.contains("policy.yaml:2:") && said.contains("the nearest is `put`"), "{said}");
    }
    desk.belay(r#"execute put --args {"name":"plan","text":"new"}"#).expect(2);
    assert_eq!(desk.host().put("plan", "new")["code"], "policy_invalid");
    assert_eq!(desk.read("notes.json")["plan"], PLAN);
}

#[test]
fn check_asks_the_server_and_takes_no_rule_for_dead_while_it_is_down() {
    let desk = with_policy("tools: [{ match: write_file, verdict: deny }]");
    desk.belay("check belay.wrap.json").expect(1);
    assert!(desk.belay("check contracts.yaml policy.yaml").expect(0).err.contains("name the wrap file too"));
    desk.write("folders", "");
    assert_eq!(desk.belay("check belay.wrap.json").expect(0).err, "");
    desk.write("other.yaml", "tools: [{ match: wipe, verdict: deny }]");
    desk.belay("check belay.wrap.json other.yaml").expect(1);

    std::fs::remove_file(desk.path("server.py")).unwrap();
    assert!(desk.belay("check belay.wrap.json").expect(0).err.contains("nothing is checked against the server"));
    assert_eq!(desk.belay("tools list --json").expect(0).json()["pinned"], json!([]));
}

#[test]
fn wrap_writes_nothing_for_a_cap_that_is_dead() {
    let desk = Desk::bare();
    desk.write("policy.yaml", "caps: [{ match: { resource: notes }, max_count: 1, over: deny }]");
    let ran = desk.belay("wrap --contracts contracts.yaml --policy policy.yaml -- python3 server.py").expect(2);
    assert!(ran.err.contains("the nearest is `note`"), "{}", ran.err);
    assert!(!desk.path("belay.wrap.json").exists() && !desk.path("belay.db").exists());
}

#[test]
fn an_operator_works_on_under_a_policy_with_dead_rules() {
    let desk = with_policy("{}");
    let mut host = desk.host();
    host.put("plan", "new");
    let approval = host.mail()["approval_id"].as_str().unwrap().to_owned();
    drop(host);
    desk.write(
        "policy.yaml",
        "tools: [{ match: '*', verdict: allow }, { match: nothing, verdict: deny }]
caps: [{ match: { resource: nothing }, max_count: 1, over: deny }]",
    );
    desk.belay("run").expect(2);
    for command in [&format!("approvals approve {approval}"), "halt", "show last", "resolve last", "rewind last"] {
        desk.belay(command).expect(0);
    }
    assert_eq!(desk.read("notes.json")["plan"], PLAN);
}

#[test]
fn a_rewind_falls_back_on_the_policy_in_the_ledger() {
    for broken in [None, Some(""), Some("tools: [")] {
        let desk = with_policy(r#"tools: [{ match: put, when: "$args.text != 'new'", verdict: pause }]"#);
        desk.host().put("plan", "new");
        match broken {
            Some(text) => desk.write("policy.yaml", text),
            None => std::fs::remove_file(desk.path("policy.yaml")).unwrap(),
        }
        desk.belay("run").expect(2);
        assert!(desk.belay("rewind last").expect(1).err.contains("using the session's own policy"));
        assert_eq!(desk.read("notes.json")["plan"], "new", "the session's policy pauses the undo");

        let waiting = desk.belay("approvals list --json").expect(0).json();
        desk.belay(&format!("approvals approve {} --by lee", waiting[0]["id"].as_str().unwrap())).expect(0);
        desk.belay("rewind last").expect(0);
        assert_eq!(desk.read("notes.json")["plan"], PLAN);
        desk.belay("verify").expect(0);
    }
}

#[test]
fn wrapping_again_changes_only_what_the_command_gives() {
    let desk = with_policy("tools: [{ match: put, verdict: deny }]");
    let mut config = desk.read("belay.wrap.json");
    config["initiated_by"] = "scribe".into();
    config["sealing_key"] = "my.key".into();
    config["upstream"]["start_timeout_ms"] = 30_000.into();
    config["upstream"]["env"] = json!({ "KEPT": "1", "CHANGED": "1" });
    desk.write("belay.wrap.json", config.to_string());

    let said = desk.belay("wrap --env CHANGED=2 -- python3 server.py").expect(0).out;
    assert!(said.contains("Kept from the earlier file:") && said.contains("`policy`"), "{said}");
    config["upstream"]["env"]["CHANGED"] = "2".into();
    assert_eq!(desk.read("belay.wrap.json"), config);
    assert_eq!(desk.host().put("plan", "new")["code"], "policy_denied");

    desk.belay("wrap --force --contracts contracts.yaml -- python3 -u server.py").expect(0);
    assert_eq!(desk.host().put("plan", "new")["code"], "policy_denied");
    assert_eq!(desk.read("notes.json")["plan"], PLAN);
}

#[test]
fn halting_a_name_that_no_agent_has_is_not_a_success() {
    let desk = Desk::wrapped();
    Host::start(&mut desk.command("run --initiated-by ana")).put("plan", "new");
    assert!(desk.belay("halt --principal anna").expect(1).err.contains("the nearest is `ana`"));
    desk.belay("halt --principal agent").expect(0);
    desk.belay("halt --principal ana").expect(0);
    Host::start(&mut desk.command("run --initiated-by ana")).put("plan", "newer");
    assert_eq!(desk.read("notes.json")["plan"], "new");
}

#[test]
fn a_halt_and_its_lifting_reach_every_ledger_in_the_folder() {
    let desk = with_two_ledgers();
    let mut hosts = [desk.host(), Host::start(&mut desk.command("run -c second"))];
    // The first proxy runs on, on a ledger that no wrap file names any more.
    desk.belay("wrap --force --contracts contracts.yaml -- python3 -B server.py").expect(0);
    assert_eq!(desk.belay("halt --json").expect(0).json().as_array().unwrap().len(), 3);
    for host in &mut hosts {
        assert_eq!(host.put("plan", "new")["code"], "halted");
    }
    assert_eq!(desk.read("notes.json")["plan"], PLAN);

    desk.belay("halt --lift").expect(0);
    desk.belay("halt --db belay.db").expect(0);
    hosts[1].put("plan", "second");
    hosts[0].put("plan", "first");
    assert_eq!(desk.read("notes.json")["plan"], "second");
}

#[test]
fn an_approval_in_another_ledger_of_the_folder_is_listed_and_decided() {
    let desk = with_two_ledgers();
    let mut host = Host::start(&mut desk.command("run -c second"));
    let approval = host.mail()["approval_id"].as_str().unwrap().to_owned();
    let listed = desk.belay("approvals list").expect(0).out;
    assert!(listed.contains(&approval) && listed.contains("belay-2.db"), "{listed}");
    desk.belay(&format!("approvals show {approval}")).expect(0);
    desk.belay(&format!("approvals approve {approval}")).expect(0);
    host.mail();
    assert_eq!(desk.read("mail.json").as_array().unwrap().len(), 1);
}

#[test]
fn a_ledger_that_cannot_be_reached_gives_no_all_clear_and_holds_up_no_other() {
    let remote = r#"{ "belay_wrap": "0.1", "upstream": { "command": "a" }, "db": "postgres:///app" }"#;
    for (text, words) in [(r#"{ "belay_wrap": "0.1", "#, "other.json:1"), (remote, "chmod 600")] {
        let desk = Desk::wrapped();
        desk.write("other.json", text);
        #[cfg(unix)]
        std::fs::set_permissions(desk.path("other.json"), std::os::unix::fs::PermissionsExt::from_mode(0o644)).unwrap();
        let listed = desk.belay("approvals list").expect(2);
        assert!(listed.out.is_empty() && listed.err.contains(words), "{}", listed.err);
        assert!(desk.belay("halt").expect(2).err.contains("may not be halted"));
        desk.host().put("plan", "new");
        assert_eq!(desk.read("notes.json")["plan"], PLAN);
    }
}

#[test]
fn a_plan_sees_a_used_budget_and_a_halt_and_uses_up_nothing() {
    let desk = with_policy("caps: [{ max_count: 1, per: identity, window: 1d, over: deny }]");
    let plan = r#"plan put --args {"name":"plan","text":"newer"}"#;
    desk.belay(plan).expect(0);
    desk.belay("halt").expect(0);
    assert!(desk.belay(plan).expect(1).err.contains("halted all changes"));
    desk.belay("halt --lift").expect(0);

    desk.host().put("plan", "new");
    assert!(desk.belay(plan).expect(1).out.contains("of which 1 is used"));
    assert_eq!(desk.read("notes.json")["plan"], "new");
    assert_eq!(desk.belay("sessions --json").expect(0).json().as_array().unwrap().len(), 1);
}

#[test]
fn a_session_with_no_policy_in_the_ledger_rewinds_under_an_empty_file_and_not_under_none() {
    let fixture = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/formats/1");
    let desk = Desk::bare();
    desk.write("old.db", std::fs::read(fixture.join("ledger.db")).unwrap());
    desk.write("facts.json", std::fs::read(fixture.join("facts.json")).unwrap());
    let config =
        json!({ "upstream": { "command": "python3", "args": ["server.py"] }, "db": "old.db", "policy": "policy.yaml" });
    desk.write("belay.wrap.json", config.to_string());
    let rewind = format!("rewind {}", desk.read("facts.json")["rewound"].as_str().unwrap());

    assert!(desk.belay(&rewind).expect(2).err.contains("only the hash of this session's policy"));
    desk.write("policy.yaml", "");
    assert!(desk.belay(&rewind).expect(0).err.contains("using the default policy"));
}
