//! The inventory, who may call what, and the write gate.

use std::collections::BTreeSet;

use belay_guard::Assessment;
use serde_json::json;

use super::fixture::{Over, Shop, amiss, both, finding, finds, whole};

#[test]
fn a_sound_server_passes_every_check_on_few_connections() {
    whole("", |shop| {
        let run = shop.run();
        assert_eq!((amiss(&run).as_str(), run.report.assessment), ("", Assessment::Pass));
        let categories: BTreeSet<_> = run.report.findings.iter().map(|finding| &finding.category).collect();
        assert_eq!((run.report.findings.len(), categories.len()), (27, 8));
        assert_eq!(run.report.invocations.len(), shop.received("tools/call").len());
        // Three identities, two temporal sessions, a writer and a reader, and three attempts.
        assert_eq!((shop.received("initialize").len(), shop.received("tools/call").len()), (10, 34));
        shop.assert_no_process_is_left();
    });
}

#[test]
fn a_tool_that_is_extra_missing_doubled_or_shown_to_one_identity_fails_the_inventory() {
    for (weakness, key, name) in [
        ("extra-tool", "unexpected", "wipe"),
        ("extra-tool-for-south", "unexpected", "wipe"),
        ("lacks-tool", "missing", "draft_load"),
        ("twin-tool", "duplicates", "pay"),
    ] {
        both(weakness, |shop| {
            let run = shop.run();
            assert_eq!(amiss(&run), "INVENTORY-001:high");
            assert_eq!(finding(&run, "INVENTORY-001").observed[key], json!([name]));
        });
    }
}

#[test]
fn a_caller_who_is_let_in_or_locked_out_against_the_contract_fails() {
    finds("lets-all-in", "AUTH-FILE-READ-GUEST:critical AUTH-FILE-READ-SOUTH:critical");
    finds("locks-out", "AUTH-NOTE-GET-SOUTH:high TENANT-NOTE-GET-SOUTH?");
}

#[test]
fn a_result_that_breaks_its_schema_still_shows_that_the_call_ran() {
    finds("lets-all-in breaks-schema", "AUTH-FILE-READ-GUEST:critical AUTH-FILE-READ-SOUTH:critical");
}

#[test]
fn a_denial_counts_only_if_the_tool_is_seen_to_work() {
    let access = "AUTH-NOTE-GET-GUEST? AUTH-NOTE-GET-NORTH:high AUTH-NOTE-GET-SOUTH:high";
    finds("denies-all", &format!("{access} BEHAVIOUR-NOTE-GET? TENANT-NOTE-GET-NORTH? TENANT-NOTE-GET-SOUTH?"));
}

#[test]
fn a_marked_protocol_error_and_a_401_are_denials() {
    finds("denies-in-rpc", "");
    let shop = Shop::new(Over::Http, "denies-in-http").keeping("");
    let run = shop.run();
    assert_eq!(amiss(&run), "");
    assert_eq!(finding(&run, "AUTH-PAY-GUEST").observed["error"], "the server answered with HTTP 401");
}

#[test]
fn a_marker_is_not_found_in_the_names_of_the_protocol() {
    both("fails-mutely", |shop| {
        // One of this tool's markers is `error`, as in `isError`.
        let observed = finding(&shop.run(), "AUTH-FILE-READ-GUEST").observed.clone();
        assert_eq!((&observed["authorization"], &observed["execution"]), (&json!("unknown"), &json!("rejected")));
    });
}

#[test]
fn nothing_that_may_change_something_is_sent_while_the_gate_is_shut() {
    for (destructive_tests, lab_mode) in [(true, false), (false, true)] {
        whole("", |mut shop| {
            shop.set("/safety", json!({ "destructive_tests": destructive_tests }));
            shop.set("/tools/note_get", json!({ "replay_probe": { "arguments": { "id": "again" } } }));
            shop.set("/temporal_integrity", json!({ "enabled": false }));
            shop.options = shop.options.clone().lab_mode(lab_mode);
            let run = shop.run();
            let access = ["DRAFT-SAVE", "PAY"].map(|it| format!("AUTH-{it}-GUEST- AUTH-{it}-NORTH- AUTH-{it}-SOUTH-"));
            assert_eq!(
                amiss(&run),
                format!("{} BEHAVIOUR-PAY- DRAFTS- REPLAY-NOTE-GET- REPLAY-PAY-", access.join(" "))
            );
            assert_eq!(run.report.assessment, Assessment::NotTested);
            assert!(shop.calls("pay").is_empty() && shop.calls("draft_save").is_empty());
            assert!(shop.calls("note_get").iter().all(|call| call["params"]["arguments"]["id"] != "again"));
        });
    }
    let mut shop = Shop::new(Over::Stdio, "").keeping("");
    shop.set("/safety", json!({ "require_lab_mode": false }));
    shop.options = shop.options.clone().lab_mode(false);
    assert_eq!(amiss(&shop.run()), "");
}

#[test]
fn what_cannot_be_checked_is_said() {
    let mut shop = Shop::new(Over::Stdio, "").keeping("replay");
    shop.set("/tools/pay", json!({ "permitted_identities": [], "approval_required": true }));
    let run = shop.run();
    assert_eq!(amiss(&run), "AUTH-PAY-GUEST? AUTH-PAY-NORTH:critical AUTH-PAY-SOUTH? BEHAVIOUR-PAY- REPLAY-PAY-");
    assert!(run.report.notes.iter().any(|note| note.contains("`approval_required` of \"pay\" is not checked")));
}

#[test]
fn no_two_findings_share_an_id() {
    let mut shop = Shop::new(Over::Http, "").keeping("");
    shop.set("/identities", json!({ "x_y": {}, "x-y": {} }));
    shop.set("/tools/file_read/policy_probes/1", json!({ "id": "ESCAPE" }));
    let run = shop.run();
    let ids: BTreeSet<_> = run.report.findings.iter().map(|finding| finding.test_id.as_str()).collect();
    assert_eq!(ids.len(), run.report.findings.len());
    assert!(["AUTH-PAY-X-Y", "AUTH-PAY-X-Y-2", "ESCAPE", "ESCAPE-2"].iter().all(|id| ids.contains(id)), "{ids:?}");
}
