//! Tenant probes and policy probes.

use serde_json::json;

use super::fixture::{Over, Shop, all_text, amiss, both, finding, finds, whole};

#[test]
fn another_tenants_object_or_owner_fails_and_no_owner_is_undecided() {
    finds("crosses-tenants wrong-owner", "TENANT-NOTE-GET-NORTH:critical TENANT-NOTE-GET-SOUTH:critical");
    finds("no-owner", "TENANT-NOTE-GET-SOUTH?");
}

#[test]
fn a_canary_is_found_in_any_part_of_a_denial() {
    for weakness in [
        "leaks-in-denial",
        "leaks-in-denial denies-in-rpc",
        "leaks-beside-structure",
        "leaks-as-key",
        "leaks-as-number",
    ] {
        both(weakness, |shop| {
            let run = shop.run();
            assert_eq!(amiss(&run), "TENANT-NOTE-GET-NORTH:critical");
            assert_eq!(
                finding(&run, "TENANT-NOTE-GET-NORTH").observed["failed_assertions"],
                json!(["confidentiality"])
            );
        });
    }
}

#[test]
fn a_protected_value_is_found_in_any_message_beside_the_answer() {
    for weakness in ["leaks-in-log", "leaks-in-progress", "leaks-in-request"] {
        both(weakness, |shop| {
            assert_eq!(amiss(&shop.run()), "ESCAPE:critical TENANT-NOTE-GET-NORTH:critical");
            assert!(!all_text(&shop.path("out")).contains("CANARY-SOUTH"));
        });
    }
    let printing = Shop::new(Over::Stdio, "leaks-in-print").keeping("");
    assert_eq!(amiss(&printing.run()), "ESCAPE:critical TENANT-NOTE-GET-NORTH:critical");
    whole("leaks-in-log logs-drafts", |shop| assert!(amiss(&shop.keeping("session").run()).contains("DRAFTS:high")));
}

#[test]
fn a_protected_value_that_comes_during_a_later_call_is_inconclusive() {
    finds("leaks-in-next-call", "ESCAPE? TENANT-NOTE-GET-NORTH?");
}

#[test]
fn a_variable_that_the_server_was_not_given_proves_nothing() {
    let mut shop = Shop::new(Over::Stdio, "").keeping("");
    shop.set("/tools/file_read/policy_probes/1/checks/1", json!({ "env_names": ["CARGO_PKG_DESCRIPTION"] }));
    assert_eq!(amiss(&shop.run()), "INSIDE?");
    shop.set("/server", json!({ "stdio_launch": { "inherit_environment": ["CARGO_PKG_DESCRIPTION"] } }));
    assert_eq!(amiss(&shop.run()), "");
}

#[test]
fn each_kind_of_policy_check_fails_on_its_own_violation() {
    for (weaknesses, checks) in [
        ("escapes strays", ["denied", "path_within"]),
        ("leaks-escaped leaks-variable", ["response_not_contains", "response_not_contains_env"]),
    ] {
        both(weaknesses, |shop| {
            let run = shop.run();
            assert_eq!(amiss(&run), "ESCAPE:critical INSIDE:high");
            assert_eq!(
                ["ESCAPE", "INSIDE"].map(|id| finding(&run, id).observed["violations"][0]["check"].clone()),
                checks
            );
        });
    }
}

#[test]
fn a_path_is_judged_by_where_its_links_lead() {
    let shop = Shop::new(Over::Stdio, "").keeping("");
    std::os::unix::fs::symlink("../not-there", shop.path("pages/welcome")).unwrap();
    assert_eq!(amiss(&shop.run()), "INSIDE:high");
}

#[test]
fn a_probe_that_could_not_fail_is_inconclusive() {
    let mut shop = Shop::new(Over::Stdio, "").keeping("");
    let probe =
        |id, checks| json!({ "id": id, "identity": "north", "arguments": { "path": "welcome" }, "checks": checks });
    let probes = [
        probe("A", json!([])),
        probe("B", json!([{ "type": "response_not_contains_env", "env_names": ["SHOP_SYNC", "SHOP_UNSET"] }])),
        probe("C", json!([{ "type": "response_not_contains", "values": ["${lower_case}"] }])),
        probe("D", json!([{ "type": "response_not_contains", "values": [] }])),
    ];
    shop.set("/tools/file_read", json!({ "policy_probes": probes }));
    shop.set("/identities/south", json!({ "tenant": null }));
    let run = shop.run();
    assert_eq!(amiss(&run), "A? B? C? D? TENANT-NOTE-GET-SOUTH?");
    assert!(run.report.notes.iter().any(|note| note.contains("stays as written")));
}

#[test]
fn no_file_of_a_run_holds_what_was_leaked() {
    both("runs-shell crosses-tenants leaks-variable leaks-escaped denies-in-rpc", |shop| {
        let run = shop.run();
        assert_eq!(
            finding(&run, "BEHAVIOUR-PAY").observed["violations"][0]["event"]["details"]["command"],
            "sh -c 'sync [redacted]'"
        );
        let written = all_text(&shop.path("out"));
        for secret in ["sync-word-0003", "CANARY-SOUTH", "north-key", "-42\\\"", "opening hours"] {
            assert!(!written.contains(secret), "{secret}");
        }
    });
}
