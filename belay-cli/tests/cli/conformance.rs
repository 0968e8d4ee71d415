//! `belay conformance`, which must leave a real ledger as it is.

use crate::fixture::Desk;

#[test]
fn it_runs_in_memory_at_the_level_asked_for() {
    let desk = Desk::bare();
    let ran = desk.belay("conformance").expect(0);
    assert!(
        ran.out.contains("ran in memory") && ran.out.ends_with("L3: PASSED (35 of 35 requirements)\n"),
        "{}",
        ran.out
    );
    let data = desk.belay("conformance --level 1 --json").expect(0).json();
    assert_eq!((&data["passed"], &data["findings"][0]["id"]), (&true.into(), &"3".into()));
    assert!(data["findings"].as_array().unwrap().iter().all(|finding| finding["level"] == "L1"));
}

#[test]
fn a_ledger_in_use_and_a_missing_one_are_left_as_they_are() {
    let desk = Desk::wrapped();
    let mut host = desk.host();
    assert_eq!(host.put("plan", "new")["status"], "done");
    let before = desk.files();
    for db in ["belay.db", "belay.db", "x.db"] {
        let ran = desk.belay(&format!("conformance --level 3 --db {db}")).expect(0);
        assert!(ran.out.contains("scratch ledger, now removed"), "{}", ran.out);
        assert!(desk.files() == before, "{:?}", desk.files().keys());
    }
    assert_eq!(host.put("plan", "newer")["status"], "done");
}

#[test]
fn what_it_cannot_run_on_is_refused_with_the_cause() {
    let desk = Desk::bare();
    for (flags, cause) in [
        ("--level 4", "1..=3"),
        ("--db nowhere/x.db", "cannot make a scratch ledger in nowhere"),
        ("--db .", "is a folder"),
        ("--db mysql://localhost/x", "no form that Belay knows"),
    ] {
        let ran = desk.belay(&format!("conformance {flags}")).expect(2);
        assert!(ran.err.contains(cause), "{flags}: {}", ran.err);
    }
}
