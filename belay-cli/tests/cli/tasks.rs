//! Sessions with names, and `rewind --since`.

use std::fs::File;

use serde_json::{Value, json};

use crate::fixture::{Desk, Host, PLAN};

fn put(desk: &Desk, session: &str, name: &str, text: &str) -> Value {
    let args = json!({ "name": name, "text": text });
    desk.belay(&format!("execute put --session {session} --args {args} --json")).expect(0).json()
}

#[test]
fn a_name_stands_for_its_session_in_every_command() {
    let desk = Desk::wrapped();
    let id = put(&desk, "PR-12", "a", "1")["session_id"].take();
    put(&desk, "other", "kept", "1");
    let mut host = Host::start(&mut desk.command("run --session PR-12"));
    assert_eq!(host.put("b", "1")["session_id"], id);
    assert!(desk.belay("run --session PR-12").expect(2).err.contains("another `belay run`"));
    assert_eq!(host.put("c", "1")["status"], "done");
    drop(host);

    assert!(desk.belay("sessions").expect(0).out.contains(&format!("{}  PR-12", id.as_str().unwrap())));
    assert!(desk.belay("show PR-12").expect(0).out.contains("(PR-12)"));
    desk.belay("rewind PR-12").expect(0);
    assert_eq!(desk.read("notes.json"), json!({ "plan": PLAN, "kept": "1" }));
}

#[test]
fn a_name_that_two_agents_have_is_refused() {
    let desk = Desk::wrapped();
    put(&desk, "PR-12", "a", "1");
    put(&desk, "PR-12 --initiated-by second", "b", "1");
    assert!(desk.belay("rewind PR-12").expect(2).err.contains("several agents"));
    assert_eq!(desk.read("notes.json"), json!({ "plan": PLAN, "a": "1", "b": "1" }));
}

#[test]
fn a_named_session_keeps_its_approval_while_other_tasks_run() {
    let desk = Desk::wrapped();
    let mail = r#"execute mail --session PR-12 --args {"to":["a"]} --json"#;
    let paused = desk.belay(mail).expect(1).json();
    desk.host().put("a", "1");
    desk.belay("rewind last").expect(0);
    desk.belay(&format!("approvals approve {}", paused["approval_id"].as_str().unwrap())).expect(0);
    desk.belay(mail).expect(0);
    assert_eq!(desk.read("mail.json"), json!([["a"]]));
}

#[test]
fn arguments_come_from_a_file_or_standard_input() {
    let desk = Desk::wrapped();
    desk.write("a.json", r#"{"name": "a", "text": "it's \"so\""}"#);
    desk.write("b.json", r#"{"name": "b", "text": "2"}"#);
    desk.write("list.json", "[]");
    desk.belay("execute put --args-file a.json").expect(0);
    let piped = desk.command("execute put --args-file -").stdin(File::open(desk.path("b.json")).unwrap()).output();
    assert!(piped.unwrap().status.success());
    for flags in ["list.json", "none.json", "-", "a.json --args {}"] {
        desk.belay(&format!("execute put --args-file {flags}")).expect(2);
    }
    assert_eq!(desk.read("notes.json"), json!({ "plan": PLAN, "a": "it's \"so\"", "b": "2" }));
}

/// Two sessions take turns on one note, so neither can be rewound before the other.
fn interleaved() -> Desk {
    let desk = Desk::wrapped();
    for (session, text) in [("one", "1"), ("two", "2"), ("one", "3"), ("two", "4")] {
        put(&desk, session, "plan", text);
    }
    desk
}

#[test]
fn interleaved_sessions_are_rewound_newest_step_first() {
    let desk = interleaved();
    put(&desk, "theirs --initiated-by second", "kept", "1");
    desk.belay("rewind --since 10m --dry-run").expect(0);
    assert_eq!(desk.read("notes.json")["plan"], "4");

    let said = desk.belay("rewind --since 10m").expect(0).out;
    assert!(said.contains("2 sessions of agent: fully rewound: 4 undone.") && !said.contains("was undone"), "{said}");
    assert_eq!(desk.read("notes.json"), json!({ "plan": PLAN, "kept": "1" }));
    assert!(desk.belay("rewind --since 10m").expect(0).out.contains("nothing to undo"));
    desk.belay("rewind --since 10m --agent secnod").expect(2);
    desk.belay("rewind --since 10m --agent second").expect(0);
    assert_eq!(desk.read("notes.json"), json!({ "plan": PLAN }));
    desk.belay("verify").expect(0);
}

#[test]
fn steps_from_before_the_time_stay() {
    let desk = interleaved();
    let third = desk.belay("show one --json").expect(0).json()["steps"][1]["at"].take();
    desk.belay(&format!("rewind --since {}", third.as_str().unwrap())).expect(0);
    assert_eq!(desk.read("notes.json")["plan"], "2");
}

#[test]
fn a_conflict_in_one_session_stops_the_older_steps_of_all() {
    let desk = Desk::wrapped();
    for (session, name) in [("one", "a"), ("two", "b"), ("three", "c")] {
        put(&desk, session, name, "1");
    }
    desk.write("notes.json", json!({ "a": "1", "b": "edited", "c": "1" }).to_string());
    let classes = |flags: &str| {
        let report = desk.belay(&format!("rewind --since 10m --json{flags}")).expect(1).json();
        Vec::from_iter(report["parts"].as_array().unwrap().iter().map(|part| part["steps"][0]["class"].clone()))
    };
    assert_eq!(classes(" --dry-run"), ["would_compensate", "conflict", "not_reached"]);
    assert_eq!(classes(""), ["compensated", "conflict", "not_reached"]);
    assert_eq!(desk.read("notes.json"), json!({ "a": "1", "b": "edited" }));
    assert_eq!(classes(" --skip-and-continue"), ["conflict", "compensated"]);
    assert_eq!(desk.read("notes.json"), json!({ "b": "edited" }));
    desk.belay("rewind --since 10m --force").expect(0);
    assert_eq!(desk.read("notes.json"), json!({}));
}

#[test]
fn an_edit_between_two_sessions_is_a_conflict_also_in_a_dry_run() {
    let desk = Desk::wrapped();
    put(&desk, "one", "plan", "1");
    desk.write("notes.json", json!({ "plan": "edited" }).to_string());
    put(&desk, "two", "plan", "2");
    desk.belay("rewind --since 10m --dry-run").expect(1);
    desk.belay("rewind --since 10m").expect(1);
    assert_eq!(desk.read("notes.json")["plan"], "edited");
}
