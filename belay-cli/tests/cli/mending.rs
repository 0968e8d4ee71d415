//! `belay rebuild-undo` and `belay mark-undone`.

use serde_json::json;

use crate::fixture::{CONTRACTS, Desk, PLAN};

#[test]
fn a_wrong_undo_is_rebuilt_from_the_mended_contract() {
    let desk = Desk::wrapped();
    desk.write("contracts.yaml", CONTRACTS.replace("text: $state.note.text", "text: wrong"));
    desk.host().put("plan", "new");
    let failed = desk.belay("rewind last --db belay.db").expect(1);
    assert_eq!(desk.read("notes.json")["plan"], "wrong");

    desk.write("contracts.yaml", "[]");
    assert!(desk.belay("rebuild-undo last 1").expect(2).err.contains("the wrap file has no contract"));
    desk.write("contracts.yaml", CONTRACTS);
    desk.belay("rebuild-undo last 1 --by agent").expect(2);
    let rebuilt = desk.belay(&format!("{} --by sam", failed.suggested("rebuild-undo"))).expect(0);
    // Nothing shows that it was the wrong undo, and not a person, that wrote what is there now.
    assert!(desk.belay(rebuilt.suggested("rewind")).expect(1).out.contains(r#"undo: put name="plan" text="one\n"#));
    desk.belay("rewind last").expect(1);
    assert_eq!(desk.read("notes.json")["plan"], "wrong");

    assert!(desk.belay("rewind last --force").expect(0).out.contains("sam had its undo rebuilt"));
    assert_eq!(desk.read("notes.json")["plan"], PLAN);
    assert_eq!(desk.belay("rewind last --json").expect(0).json()["steps"][0]["intervention"]["rebuilt_by"], "sam");
    assert!(desk.belay("show last").expect(0).out.contains("sam had the undo of step 1 rebuilt"));
    desk.belay("verify").expect(0);
}

#[test]
fn an_undo_that_is_rebuilt_before_it_has_run_needs_no_force() {
    let desk = Desk::wrapped();
    desk.write("contracts.yaml", CONTRACTS.replace("text: $state.note.text", "text: wrong"));
    desk.host().put("plan", "new");
    assert!(desk.belay("rewind last --dry-run").expect(0).out.contains(r#"undo: put name="plan" text="wrong""#));
    desk.write("contracts.yaml", CONTRACTS);
    assert_eq!(desk.belay("rebuild-undo last 1 --json").expect(0).json()["rebuilt"], true);
    assert_eq!(desk.read("notes.json")["plan"], "new");
    desk.belay("rewind last").expect(0);
    assert_eq!(desk.read("notes.json")["plan"], PLAN);
}

#[test]
fn a_step_that_was_undone_by_hand_gets_no_undo_call_and_is_never_called_verified() {
    let desk = Desk::wrapped();
    let mut host = desk.host();
    host.put("a", "x");
    host.put("plan", "new");
    desk.write("notes.json", r#"{"a": "x", "plan": "mended by hand"}"#);
    desk.belay("mark-undone last 2 --by agent").expect(2);
    desk.belay("mark-undone last 2 --by sam --reason from-backup\u{1b}[2J").expect(0);
    assert!(desk.belay("mark-undone last 2").expect(2).err.contains("undone already"));

    let said = desk.belay("rewind last --force").expect(0).out + &desk.belay("show last").expect(0).out;
    assert!(said.contains("undone by hand, says sam: from-backup") && !said.contains('\u{1b}'), "{said}");
    assert!(said.contains("sam marked step 2 as undone by hand: from-backup"), "{said}");
    assert_eq!(desk.read("notes.json"), json!({ "plan": "mended by hand" }));
    assert_eq!(desk.belay("rewind last --json").expect(0).json()["fully_verified"], false);
    desk.belay("verify").expect(0);

    desk.belay("erase last --yes").expect(0);
    let erased = desk.belay("show last").expect(0).out;
    assert!(erased.contains("sam marked step 2") && !erased.contains("from-backup"), "{erased}");
}
