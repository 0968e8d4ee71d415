//! `belay rewind --only`, and the calls that a dry run shows.

use serde_json::json;

use crate::fixture::{CONTRACTS, Desk, PLAN};

#[test]
fn chosen_steps_are_undone_and_the_agent_goes_on() {
    let desk = Desk::wrapped();
    let mut host = desk.host();
    for name in ["a", "b", "c", "d", "e"] {
        host.put(name, "x");
    }
    insta::assert_snapshot!(desk.belay("rewind last --only 2").expect(0).steady(), @r#"
        2  undone       put name="b" text="x"

    Step 2 of session ID: fully rewound: 1 undone.
    The session stays open.
    "#);
    assert_eq!(host.put("f", "x")["status"], "done");
    assert_eq!(desk.read("notes.json"), json!({ "plan": PLAN, "a": "x", "c": "x", "d": "x", "e": "x", "f": "x" }));

    let report = desk.belay("rewind last --only 1,5 --only 3 --json").expect(0).json();
    assert_eq!((&report["fully_rewound"], &report["fenced"]), (&json!(true), &json!(false)));
    assert_eq!(desk.read("notes.json"), json!({ "plan": PLAN, "d": "x", "f": "x" }));
    desk.belay("verify").expect(0);
}

#[test]
fn a_session_that_was_fenced_stays_so_and_the_report_says_it() {
    let desk = Desk::wrapped();
    let mut host = desk.host();
    host.put("a", "x");
    host.put("b", "x");
    assert!(desk.belay("rewind last --to-step 1").expect(0).out.contains("can change nothing more"));
    assert!(desk.belay("rewind last --only 1").expect(0).out.contains("can change nothing more"));
    assert_eq!(host.put("c", "x")["code"], "session_fenced");
    assert_eq!(desk.read("notes.json"), json!({ "plan": PLAN }));
}

#[test]
fn a_wrong_step_number_is_an_error_that_changes_nothing() {
    let desk = Desk::wrapped();
    let mut host = desk.host();
    host.put("a", "x");
    host.call("get", json!({ "name": "a" }));
    for line in [
        "rewind last --only 1,3",
        "rewind last --only 0",
        "rewind last --only 3 --dry-run",
        "rewind last --to-step 3",
        "show last --step 3",
        "rebuild-undo last 3",
        "mark-undone last 3",
    ] {
        assert_eq!(desk.belay(&format!("{line} --json")).expect(2).error_code(), "step_not_found", "{line}");
    }
    assert!(desk.belay("rewind last --only 1,2").expect(2).err.contains("step 2 changed nothing"));
    for flags in ["--only 1-2", "--only 1,", "--only=", "--only 1 --to-step 0"] {
        desk.belay(&format!("rewind last {flags}")).expect(2);
    }
    host.put("b", "x");
    assert_eq!(desk.read("notes.json"), json!({ "plan": PLAN, "a": "x", "b": "x" }));
}

#[test]
fn a_later_step_on_the_same_thing_is_a_conflict() {
    let desk = Desk::wrapped();
    let mut host = desk.host();
    host.put("plan", "first");
    host.put("plan", "second");
    let refused = desk.belay("rewind last --only 1").expect(1).out;
    assert!(refused.contains("step 2 has worked on the same thing") && !refused.contains("nothing more"), "{refused}");
    assert_eq!(desk.read("notes.json")["plan"], "second");
    desk.belay("rewind last --only 1,2").expect(0);
    assert_eq!(desk.read("notes.json")["plan"], PLAN);
}

#[test]
fn the_number_of_a_chosen_step_never_leads_to_an_earlier_session() {
    let desk = Desk::wrapped();
    desk.host().put("a", "x");
    desk.host().put("b", "x");
    desk.belay("rewind last --only 1").expect(0);
    for line in ["rewind last --only 1", "rewind last --only 1 --dry-run"] {
        assert!(desk.belay(line).expect(0).out.contains(r#"was undone   put name="b""#), "{line}");
    }
    assert_eq!(desk.read("notes.json"), json!({ "plan": PLAN, "a": "x" }));
}

#[test]
fn a_dry_run_shows_what_an_undo_would_write_and_nothing_that_acts_on_a_terminal() {
    let desk = Desk::wrapped();
    let old = format!("\u{1b}[2J\u{202e}\u{9b}{}end", "long ".repeat(40));
    desk.write("notes.json", json!({ "plan": old }).to_string());
    desk.host().put("plan", "new");
    for (flags, is_whole) in [("--dry-run", false), ("--dry-run --full", true), ("--dry-run --json", true)] {
        let out = desk.belay(&format!("rewind last {flags}")).expect(0).out;
        assert!(out.is_ascii() && !out.contains('\u{1b}') && out.contains("[2J"), "{out}");
        assert_eq!(out.contains("long end"), is_whole, "{out}");
    }
    let calls = &desk.belay("rewind last --dry-run --json").json()["steps"][0]["calls"];
    assert_eq!(*calls, json!([{ "tool": "put", "args": { "name": "plan", "text": old } }]));
    assert_eq!(desk.read("notes.json")["plan"], "new");
}

#[test]
fn no_dry_run_shows_a_secret() {
    let desk = Desk::wrapped();
    let redacting = CONTRACTS.replace("  capture:", "  redact: [$args.text, $state.note.text]\n  capture:");
    desk.write("contracts.yaml", redacting);
    desk.write("notes.json", r#"{"key": "old-otter"}"#);
    desk.host().put("key", "new-otter");
    for (command, left) in [("rewind", "old-otter"), ("redo", "new-otter")] {
        for flags in ["--dry-run --full", "--dry-run --json", "--full"] {
            let out = desk.belay(&format!("{command} last {flags}")).expect(0).out;
            assert!(out.contains("redacted") && !out.contains("otter"), "{out}");
        }
        assert_eq!(desk.read("notes.json")["key"], left);
    }
}
