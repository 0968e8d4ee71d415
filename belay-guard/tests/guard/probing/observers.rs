//! Observers that fail, stay busy or silent, or share their source.

use belay_guard::Coverage;
use serde_json::json;

use super::fixture::{Over, Shop, amiss, both, finding};

/// The call during which the shop troubles its audit file.
const LOST: &str = "TENANT-NOTE-GET-SOUTH-EFFECTS";

fn loses_sight(shop: &Shop, cause: &str) {
    let run = shop.run();
    assert_eq!(amiss(&run), format!("{LOST}?"));
    let lost = finding(&run, LOST);
    assert!(lost.observed["observer_errors"]["audit"].as_str().unwrap().contains(cause), "{}", lost.observed);
    assert_eq!(lost.observation, Coverage::Partial);
}

#[test]
fn a_source_that_cannot_be_trusted_costs_the_call_that_it_watched() {
    both("audit-rubbish", |shop| loses_sight(&shop, "not a JSON object"));
    both("audit-unknown-kind", |shop| loses_sight(&shop, "`kind`"));
    both("audit-shrinks", |mut shop| {
        shop.correlate();
        loses_sight(&shop, "shorter");
    });
    loses_sight(&Shop::new(Over::Stdio, "audit-half-line").keeping(""), "not finished");
    loses_sight(&Shop::new(Over::Stdio, "audit-replaced").keeping(""), "replaced");
    loses_sight(&Shop::new(Over::Stdio, "audit-rewritten").keeping(""), "written over");
}

#[test]
fn an_audit_log_keeps_its_history_and_none_of_that_counts() {
    both("calls-out", |mut shop| {
        shop.contract["observers"]["audit"].as_object_mut().unwrap().remove("reset_url");
        let history = r#"{"kind": "database_write", "tool": "note_get"}"#;
        std::fs::write(shop.path("audit.jsonl"), format!("{history}\n").repeat(100)).unwrap();
        assert_eq!(amiss(&shop.run()), "AUTH-PAY-NORTH-EFFECTS:high BEHAVIOUR-PAY:high");
        let lines = shop.lines("audit.jsonl");
        assert!(lines.len() > 100 && lines[..100].iter().all(|line| line == history));
    });
}

#[test]
fn an_audit_log_is_emptied_if_the_contract_asks_for_that() {
    let mut shop = Shop::new(Over::Stdio, "").keeping("");
    shop.set("/observers/audit", json!({ "truncate_on_begin": true }));
    std::fs::write(shop.path("audit.jsonl"), "history\n").unwrap();
    assert_eq!(amiss(&shop.run()), "");
    assert!(!shop.lines("audit.jsonl").concat().contains("history"));
}

#[test]
fn lost_sight_hides_no_violation() {
    both("audit-rubbish writes-for-south", |shop| assert!(amiss(&shop.run()).contains(&format!("{LOST}:high"))));
}

#[test]
fn no_change_is_made_while_an_observer_is_out_of_reach() {
    both("", |mut shop| {
        let broken = match shop.over {
            Over::Http => json!({ "events_url": format!("{}/not-there", shop.origin) }),
            Over::Stdio => json!({ "path": shop.path("pages") }),
        };
        shop.set("/observers/audit", broken);
        let run = shop.run();
        assert!(amiss(&run).contains("BEHAVIOUR-NOTE-GET? BEHAVIOUR-PAY?") && shop.calls("pay").is_empty());
    });
}

#[test]
fn an_observer_that_is_still_busy_gives_partial_coverage() {
    both("audit-busy", |mut shop| {
        shop.set("/observers/audit", json!({ "settle_timeout_seconds": 0.4, "quiet_period_seconds": 0.3 }));
        // Every other call would wait for the quiet period too.
        let probes = json!({ "south": shop.contract["tools"]["note_get"]["tenant_probes"]["south"] });
        let tool = json!({ "permitted_identities": ["south"], "read_only": true, "tenant_probes": probes, "probe_arguments": { "id": "" } });
        shop.set(
            "",
            json!({ "tools": { "note_get": tool }, "identities": { "south": shop.contract["identities"]["south"] } }),
        );
        let run = shop.run();
        assert_eq!(amiss(&run), format!("INVENTORY-001:high {LOST}?"));
        assert_eq!(
            (&finding(&run, LOST).observed["busy_observers"], finding(&run, LOST).observation),
            (&json!(["audit"]), Coverage::Partial)
        );
    });
}

#[test]
fn an_observer_that_saw_nothing_in_the_whole_run_is_named() {
    for (weakness, silent) in [("", json!(["disk"])), ("reports-nothing", json!(["audit", "disk"]))] {
        let run = Shop::new(Over::Http, weakness).keeping("").run();
        assert_eq!(finding(&run, "BEHAVIOUR-PAY").observed["silent_observers"], silent);
        assert_eq!(run.report.notes.iter().any(|note| note.contains("\"audit\" saw no event")), !weakness.is_empty());
    }
}

#[test]
fn a_shared_source_is_left_whole_and_only_this_runs_events_count() {
    both("audit-shared calls-out", |mut shop| {
        shop.correlate();
        std::fs::write(shop.path("audit.jsonl"), "\"from before\"\n").unwrap();
        let run = shop.run();
        assert_eq!(amiss(&run), "AUTH-PAY-NORTH-EFFECTS:high BEHAVIOUR-PAY:high");
        assert_eq!(shop.lines("audit.jsonl")[0], "\"from before\"");
        assert!(!json!(run.report).to_string().contains("guard_operation_id"));

        let key = "io.github.hacker-vs-cracker.mcp-behaviour-guard/correlation";
        let stamps: Vec<_> = shop.calls("pay").iter().map(|call| call["params"]["_meta"][key].clone()).collect();
        assert!(stamps.iter().all(|stamp| stamp["version"] == 1 && stamp["run_id"] == run.report.run_id));
        assert_ne!(stamps[0]["guard_operation_id"], stamps[1]["guard_operation_id"]);
    });
}

#[test]
fn a_correlated_event_that_names_no_call_is_an_error() {
    both("drops-meta", |mut shop| {
        shop.correlate();
        assert_eq!(amiss(&shop.run()), "AUTH-PAY-NORTH-EFFECTS? AUTH-PAY-NORTH? BEHAVIOUR-PAY?");
    });
}
