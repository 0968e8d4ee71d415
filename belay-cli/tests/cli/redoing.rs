//! `belay redo`

use serde_json::json;

use crate::fixture::{Desk, PLAN};

/// Returns a desk whose agent has written `plan` twice, and whose session was rewound.
fn rewound() -> Desk {
    let desk = Desk::wrapped();
    let mut host = desk.host();
    host.put("plan", "blue");
    host.put("plan", "green");
    desk.belay("rewind last --by dana").expect(0);
    desk
}

#[test]
fn a_redo_takes_a_rewind_back_and_can_be_rewound() {
    let desk = rewound();
    insta::assert_snapshot!(desk.belay("redo last --dry-run").expect(0).steady(), @r#"
        1  would redo   put name="plan" text="blue"
           it is checked and judged when its turn comes
        2  would redo   put name="plan" text="green"
           it is checked and judged when its turn comes

    Session ID: would be tried in full: 2 to redo.
    This was a dry run: nothing was changed.
    "#);
    assert_eq!(desk.belay("redo last --dry-run --json").expect(0).json()["would_fully_redo"], true);
    assert_eq!(desk.read("notes.json")["plan"], PLAN);

    insta::assert_snapshot!(desk.belay("redo last --by sam").expect(0).steady(), @r#"
        1  redone       put name="plan" text="blue"
           as step 3
        2  redone       put name="plan" text="green"
           as step 4

    Session ID: fully redone: 2 redone.
    The agent can change nothing more in it, until `belay reopen ID`.
    "#);
    assert_eq!(desk.read("notes.json")["plan"], "green");
    desk.belay("rewind last --by dana").expect(0);
    assert_eq!(desk.read("notes.json")["plan"], PLAN);
    desk.belay("verify").expect(0);
}

#[test]
fn a_second_redo_makes_no_call() {
    let desk = rewound();
    desk.belay("redo last").expect(0);
    desk.write("notes.json", r#"{"plan": "by a person"}"#);
    assert!(desk.belay("redo last --force").expect(0).out.contains("was redone"));
    assert_eq!(desk.read("notes.json")["plan"], "by a person");
}

#[test]
fn show_and_log_say_what_was_rewound_and_redone() {
    let desk = Desk::wrapped();
    let mut host = desk.host();
    host.put("a", "x");
    host.put("b", "x");
    desk.belay("rewind last --only 2 --by dana").expect(0);
    assert!(!desk.belay("redo last --by sam").expect(0).out.contains("nothing more"));
    host.put("c", "x");
    desk.belay("rewind last --to-step 3 --force --by dana").expect(0);
    assert!(desk.belay("show last").expect(0).out.contains("The session is fenced"));
    desk.belay("reopen last --by sam").expect(0);
    assert_eq!(desk.read("notes.json"), json!({ "plan": PLAN, "a": "x", "b": "x" }));

    insta::assert_snapshot!(desk.belay("show last").expect(0).steady(), @r#"
    Session ID, by agent for dana

        1  changed      put name="a" text="x"
           note.text: was null, now "x"
        2  undone       put name="b" text="x"
           note.text: was null, now "x"
        -  dana began a rewind of step 2, holding the agent's changes meanwhile; done in full
        -  sam began a redo of step 2, holding the agent's changes meanwhile; done in full
        3  changed      put name="b" text="x"
           redoes step 2
           note.text: was null, now "x"
        4  undone       put name="c" text="x"
           note.text: was null, now "x"
        -  dana began a forced rewind of the steps after 3, which fenced the session; done in full
        -  sam reopened the session

    4 calls, 4 changes, 2 undone.
    2 can be undone; see how with `belay rewind ID --dry-run`.
    "#);
    let shown = desk.belay("show last --json").expect(0).json();
    assert_eq!((&shown["steps"][2]["redoes"], &shown["history"][1]["event"]), (&json!(2), &json!("redo_requested")));
    assert!(desk.belay("log").expect(0).out.contains("put name=\"b\" text=\"x\"  (redoes step 2)\n"));
    assert!(desk.belay("log --csv").expect(0).out.lines().nth(3).unwrap().ends_with(",\"2\""));
}

#[test]
fn a_change_since_the_rewind_is_written_over_only_with_force_and_a_rewind_brings_it_back() {
    let desk = rewound();
    desk.write("notes.json", r#"{"plan": "by a person"}"#);
    let refused = desk.belay("redo last").expect(1).out;
    assert!(["conflict", "by a person", "not reached"].iter().all(|word| refused.contains(word)), "{refused}");
    assert_eq!(desk.belay("redo last --json").expect(1).json()["fully_redone"], false);
    assert!(desk.belay("show last").expect(0).out.contains("began a redo of steps 1-2; not done in full"));
    assert_eq!(desk.read("notes.json")["plan"], "by a person");

    desk.belay("redo last --force").expect(0);
    assert_eq!(desk.read("notes.json")["plan"], "green");
    desk.belay("rewind last").expect(0);
    assert_eq!(desk.read("notes.json")["plan"], "by a person");
}

#[test]
fn a_paused_redo_names_the_command_that_lets_it_go_on() {
    let desk = rewound();
    let policy = "belay_policy: '0.2'\ntools: [{ match: put, when: \"$args.text == 'green'\", verdict: pause }]";
    desk.write("policy.yaml", policy);
    let paused = desk.belay("redo last --policy policy.yaml --db belay.db").expect(1);
    assert_eq!(desk.read("notes.json")["plan"], "blue");
    assert!(desk.belay("approvals list").expect(0).out.contains("asked by a redo"));

    let approved = desk.belay(paused.suggested("approvals approve")).expect(0);
    assert!(approved.out.contains("at the next `belay redo s_"), "{}", approved.out);
    desk.belay("redo last --policy policy.yaml").expect(0);
    assert_eq!(desk.read("notes.json")["plan"], "green");
}

#[test]
fn a_redo_whose_answer_is_lost_names_the_step_to_resolve() {
    let desk = rewound();
    desk.write("die", "");
    let lost = desk.belay("redo last").expect(1);
    std::fs::remove_file(desk.path("die")).unwrap();
    desk.belay("redo last").expect(1);
    assert_eq!(desk.read("notes.json")["plan"], "blue");
    desk.belay(lost.suggested("resolve")).expect(0);
    desk.belay("redo last").expect(0);
    assert_eq!(desk.read("notes.json")["plan"], "green");
}

#[test]
fn nothing_is_redone_for_the_agent_or_under_a_halt_a_denial_or_a_broken_policy() {
    let desk = rewound();
    desk.belay("redo last --by agent").expect(2);
    desk.write("policy.yaml", "belay_policy: '0.2'\ntools: [{ match: put, verdict: deny }]");
    desk.belay("redo last --policy policy.yaml").expect(1);
    desk.write("policy.yaml", "tools: [");
    desk.belay("redo last --policy policy.yaml").expect(2);
    desk.belay("halt").expect(0);
    desk.belay("redo last").expect(1);
    assert_eq!(desk.read("notes.json")["plan"], PLAN);
}

#[test]
fn a_redo_needs_a_rewind_and_the_server_and_no_contract_file() {
    let desk = Desk::wrapped();
    desk.host().put("plan", "new");
    assert!(desk.belay("redo last").expect(2).err.contains("nothing to redo"));
    desk.belay("rewind last").expect(0);
    std::fs::remove_file(desk.path("contracts.yaml")).unwrap();
    std::fs::rename(desk.path("server.py"), desk.path("away")).unwrap();
    desk.belay("redo last").expect(2);
    std::fs::rename(desk.path("away"), desk.path("server.py")).unwrap();
    desk.belay("redo last").expect(0);
    assert_eq!(desk.read("notes.json")["plan"], "new");
}
