//! `show`, `sessions`, `rewind`, `reopen` and `verify`.

use serde_json::json;

use crate::fixture::Desk;

#[test]
fn show_reads_like_a_log_of_changes() {
    let desk = Desk::wrapped();
    let mut host = desk.host();
    host.call("get", json!({ "name": "plan" }));
    host.put("plan", "one\n2\nthree\n");
    host.put("title", "\u{1b}[2J\u{202e}");
    host.mail();
    host.call("wipe", json!({}));
    insta::assert_snapshot!(desk.belay("show last").expect(0).steady(), @r#"
    Session ID, by agent for dana

        1  read         get name="plan"
        2  changed      put name="plan" text="one\n2\nthree\n"
           note.text (- was, + now)
           @@ -1,3 +1,3 @@
            one
           -two
           +2
            three
        3  changed      put name="title" text="\u001b[2J\u{202e}"
           note.text: was null, now "\u001b[2J\u{202e}"
        4  paused       mail to=["a@example.org","b@example.org"]
           approval ID: `mail` is irreversible
        5  refused      wipe
           `wipe` has no contract, so it was not called; use another tool, or have a contract added for it

    5 calls, 2 changes, 0 undone.
    2 can be undone; see how with `belay rewind ID --dry-run`.
    "#);
    let all = desk.belay("show last --json").expect(0);
    assert!(all.out.is_ascii() && all.json()["steps"][2]["args"]["text"] == "\u{1b}[2J\u{202e}");
    let shown = desk.belay("show last --json --step 2").expect(0).json();
    assert_eq!(shown["steps"][0]["changes"][0]["after"], json!({ "text": "one\n2\nthree\n" }));
}

#[test]
fn a_dry_run_says_what_conflicts_and_force_writes_over_it() {
    let desk = Desk::wrapped();
    let mut host = desk.host();
    host.put("plan", "one\n2\nthree\n");
    host.put("title", "Draft");
    let edited = json!({ "plan": "one\n2\nthree\nfour\n", "title": "Draft" });
    desk.write("notes.json", edited.to_string());

    insta::assert_snapshot!(desk.belay("rewind last --dry-run").expect(1).steady(), @r#"
        2  would undo   put name="title" text="Draft"
           undo: put name="title" text=null
           nothing is in the way
        1  conflict     put name="plan" text="one\n2\nthree\n"
           undo: put name="plan" text="one\ntwo\nthree\n"
           it has been changed since the step; look at it, and rewind with `force` to write over it
           $state.note.text (- expected, + found)
           @@ -2,2 +2,3 @@
            2
            three
           +four

    Session ID: would not be fully rewound: 1 to undo, 1 conflict.
    This was a dry run: nothing was changed.
    "#);
    assert_eq!(desk.read("notes.json"), edited);
    assert_eq!(desk.belay("rewind last --json").expect(1).json()["fully_rewound"], false);
    assert_eq!(desk.read("notes.json"), json!({ "plan": edited["plan"] }));
    desk.belay("rewind last --force").expect(0);
    assert_eq!(desk.read("notes.json"), json!({ "plan": "one\ntwo\nthree\n" }));
}

#[test]
fn a_rewound_session_changes_nothing_until_it_is_reopened() {
    let desk = Desk::wrapped();
    let mut host = desk.host();
    host.put("a", "kept");
    host.put("b", "undone");
    desk.belay("rewind last --to-step 1").expect(0);
    assert_eq!(host.put("c", "refused")["code"], "session_fenced");
    desk.belay("reopen last").expect(0);
    host.put("d", "new");
    assert_eq!(desk.read("notes.json"), json!({ "plan": "one\ntwo\nthree\n", "a": "kept", "d": "new" }));
}

#[test]
fn last_is_the_session_that_changed_something_last() {
    let desk = Desk::wrapped();
    desk.belay("rewind last").expect(2);
    let [older, newer] = ["a", "b"].map(|name| desk.host().put(name, "x")["session_id"].as_str().unwrap().to_owned());
    desk.host().call("get", json!({ "name": "a" }));
    desk.belay(&format!("rewind {}", &older[2..12])).expect(0);
    assert_eq!(desk.belay("show last --json").expect(0).json()["session"]["id"], newer);
    assert_eq!(desk.read("notes.json"), json!({ "plan": "one\ntwo\nthree\n", "b": "x" }));
    assert!(desk.belay("show s_").expect(2).err.contains("3 sessions start with"));
}

#[test]
fn a_rewind_needs_no_contract_file_and_admits_a_missing_server() {
    let desk = Desk::wrapped();
    desk.host().put("plan", "new");
    std::fs::remove_file(desk.path("contracts.yaml")).unwrap();
    std::fs::rename(desk.path("server.py"), desk.path("away")).unwrap();
    assert!(desk.belay("rewind last").expect(1).err.contains("steps that need the server cannot be undone"));
    std::fs::rename(desk.path("away"), desk.path("server.py")).unwrap();
    desk.belay("rewind last").expect(0);
    assert_eq!(desk.read("notes.json")["plan"], "one\ntwo\nthree\n");
}

#[test]
fn verify_finds_an_edit_and_never_passes_a_missing_ledger() {
    let desk = Desk::wrapped();
    desk.host().put("plan", "periwinkle");
    assert!(desk.belay("verify belay.db").expect(0).out.contains("chain: OK\ncoherence: OK"));
    desk.belay("verify missing.db").expect(2);
    assert!(!desk.path("missing.db").exists());

    let mut bytes = std::fs::read(desk.path("belay.db")).unwrap();
    let found: Vec<_> = (0..bytes.len()).filter(|at| bytes[*at..].starts_with(b"periwinkle")).collect();
    found.into_iter().for_each(|at| bytes[at] = b'P');
    desk.write("belay.db", bytes);
    assert!(desk.belay("verify").expect(1).out.contains("chain: FAILED"));
    desk.belay("sessions").expect(1);
    desk.belay("rewind last").expect(2);
    assert_eq!(desk.read("notes.json")["plan"], "periwinkle");
}

#[test]
fn a_second_rewind_claims_no_new_work_and_names_the_sessions_that_stand() {
    let desk = Desk::wrapped();
    let [older, newer] = ["a", "b"].map(|name| desk.host().put(name, "x")["session_id"].as_str().unwrap().to_owned());
    let first = desk.belay("rewind last").expect(0).out;
    assert!(!first.contains("was undone") && first.contains(&older), "{first}");
    assert!(desk.belay(&format!("rewind {newer}")).expect(0).out.contains("was undone"));
    assert_eq!(desk.read("notes.json")["a"], "x");
}

#[test]
fn a_lost_line_break_shows_in_a_difference() {
    let desk = Desk::wrapped();
    desk.host().put("plan", "one\ntwo\nthree");
    assert!(desk.belay("show last").expect(0).out.contains("+three (no line break at the end)"));
}

#[cfg(unix)]
#[test]
fn one_interrupt_does_not_cut_an_undo_off() {
    use std::io::{BufRead as _, BufReader};
    use std::process::{Command, Stdio};

    let desk = Desk::wrapped();
    desk.host().put("plan", "new");
    desk.write("hold", "");
    let mut rewind = desk.command("rewind last").stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    desk.await_file("held");
    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", rewind.id())]).status().unwrap().success());
    let said = BufReader::new(rewind.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    std::fs::remove_file(desk.path("hold")).unwrap();
    assert!(rewind.wait().unwrap().success() && said.contains("goes on to its end"), "{said}");
    assert_eq!(desk.read("notes.json")["plan"], "one\ntwo\nthree\n");
}
