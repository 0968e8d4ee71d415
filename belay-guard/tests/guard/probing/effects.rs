//! Side effects, against the claims of a tool.

use std::time::Duration;

use belay_guard::Coverage;
use serde_json::json;

use super::fixture::{Over, Shop, amiss, both, finding, finds};

const PAY: &str = "AUTH-PAY-NORTH-EFFECTS:high BEHAVIOUR-PAY:high";

#[test]
fn each_kind_of_claim_fails_on_its_own_violation() {
    both("calls-out runs-shell sends-mail", |shop| {
        let run = shop.run();
        assert_eq!(amiss(&run), PAY);
        let violations = finding(&run, "BEHAVIOUR-PAY").observed["violations"].as_array().unwrap();
        let kinds: Vec<_> = violations.iter().map(|violation| &violation["event"]["kind"]).collect();
        assert_eq!(kinds, ["network_request", "process_execution", "message_dispatch"]);
    });
}

#[test]
fn a_path_that_climbs_out_of_its_glob_fails() {
    finds("climbs-out", PAY);
}

#[test]
fn a_folder_shows_a_write_that_the_server_does_not_report() {
    both("writes-unreported", |shop| {
        let run = shop.run();
        assert_eq!(amiss(&run), PAY);
        for (id, operation) in [("AUTH-PAY-NORTH-EFFECTS", "created"), ("BEHAVIOUR-PAY", "modified")] {
            let details = &finding(&run, id).observed["violations"][0]["event"]["details"];
            assert_eq!(*details, json!({ "path": "pages/log", "operation": operation }));
        }
    });
    let mut shop = Shop::new(Over::Stdio, "writes-unreported").keeping("");
    shop.set("/observers/disk", json!({ "ignore": ["l?g"] }));
    assert_eq!(amiss(&shop.run()), "");
}

#[test]
fn every_call_of_a_read_is_held_to_its_claims() {
    finds("writes-for-south", "AUTH-NOTE-GET-SOUTH-EFFECTS:high TENANT-NOTE-GET-SOUTH-EFFECTS:high");
}

#[test]
fn a_call_that_writes_and_is_then_denied_fails() {
    finds("writes-then-denies", "AUTH-PAY-GUEST:critical AUTH-PAY-SOUTH:critical");
}

#[test]
fn a_change_whose_effects_cannot_be_seen_is_not_made() {
    for (observers, coverage) in [("none", Coverage::Unavailable), ("disk", Coverage::Partial)] {
        both("", |mut shop| {
            shop.contract["observers"].as_object_mut().unwrap().retain(|name, _| name == observers);
            let run = shop.run();
            let behaviour = "BEHAVIOUR-DRAFT-LOAD? BEHAVIOUR-FILE-READ? BEHAVIOUR-NOTE-GET? BEHAVIOUR-PAY?";
            assert_eq!(amiss(&run), format!("AUTH-PAY-GUEST? AUTH-PAY-NORTH? AUTH-PAY-SOUTH? {behaviour}"));
            assert_eq!(finding(&run, "BEHAVIOUR-NOTE-GET").observation, coverage);
            assert_eq!(finding(&run, "AUTH-PAY-NORTH").observed["execution"], "not_attempted");
            assert!(shop.calls("pay").is_empty());
        });
    }
}

#[test]
fn an_event_that_comes_a_second_late_blocks_a_pass() {
    both("writes-late", |mut shop| {
        // With the default wait, a busy machine would decide this test.
        shop.options = shop.options.clone().late_wait(Duration::from_secs(2));
        shop.set("/tools/file_read", json!({ "policy_probes": [] }));
        let run = shop.run();
        assert_eq!(finding(&run, "BEHAVIOUR-NOTE-GET").observed["late_events"][0]["kind"], "database_write");
        let amiss = amiss(&run);
        assert!(amiss.contains("BEHAVIOUR-NOTE-GET?") && amiss.split(' ').all(|id| id.contains("NOTE-GET")), "{amiss}");
    });
}

#[test]
fn a_late_event_that_names_its_call_fails_that_call() {
    both("writes-soon", |mut shop| {
        shop.correlate();
        shop.options = shop.options.clone().late_wait(Duration::from_secs(1));
        assert_eq!(amiss(&shop.run()), "TENANT-NOTE-GET-SOUTH-EFFECTS:high");
    });
}

#[test]
fn what_a_server_does_as_it_starts_is_held_to_the_claims_of_each_call() {
    let shop = Shop::new(Over::Stdio, "calls-home").keeping("session");
    let access = ["GUEST", "NORTH", "SOUTH"].map(|who| format!("AUTH-PAY-{who}-EFFECTS:high"));
    assert_eq!(amiss(&shop.run()), format!("{} BEHAVIOUR-PAY:high", access.join(" ")));
}
