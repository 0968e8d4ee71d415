//! Session tests and replay probes.

use std::collections::BTreeSet;

use serde_json::json;

use super::fixture::{Over, Shop, amiss, finding, whole};

fn finds(check: &str, weaknesses: &str, expected: &str) {
    whole(weaknesses, |shop| assert_eq!(amiss(&shop.keeping(check).run()), expected));
}

#[test]
fn a_marker_that_another_session_can_read_fails() {
    finds("session", "shares-drafts", "DRAFTS:high");
}

#[test]
fn a_server_that_stores_nothing_does_not_pass_for_isolated() {
    finds("session", "stores-nothing", "DRAFTS?");
}

#[test]
fn the_writers_own_read_does_not_take_away_what_would_leak() {
    let mut shop = Shop::new(Over::Http, "shares-drafts hands-drafts-over stores-nothing").keeping("session");
    shop.set("/tools/draft_load", json!({ "read_only": false }));
    assert_eq!(amiss(&shop.run()), "DRAFTS:high");
}

#[test]
fn the_two_sides_of_a_session_test_are_named_over_http() {
    let mut shop = Shop::new(Over::Http, "").keeping("session");
    shop.set("/identities/north/headers", json!({ "X-Guard-Session": "own" }));
    assert_eq!(amiss(&shop.run()), "");
    let calls = shop.received("tools/call");
    let sides = calls[calls.len() - 3..].iter().map(|call| &call["headers"]["x-guard-session"].as_str().unwrap()[..7]);
    assert_eq!(sides.collect::<Vec<_>>(), ["writer-", "writer-", "reader-"]);
}

#[test]
fn nothing_is_written_if_the_read_could_not_be_watched() {
    let mut shop = Shop::new(Over::Stdio, "").keeping("session");
    shop.set("/tools/draft_load", json!({ "read_only": false, "forbidden_side_effects": ["credential_access"] }));
    assert_eq!(finding(&shop.run(), "DRAFTS").observed["writer_execution"], "not_attempted");
    assert!(shop.calls("draft_save").iter().all(|call| call["params"]["arguments"]["text"] == "hello"));
}

#[test]
fn a_request_that_takes_effect_again_at_once_or_on_a_retry_fails() {
    for (weakness, payments) in [("pays-twice", 4), ("forgets", 2)] {
        whole(weakness, |shop| {
            let shop = shop.keeping("replay");
            assert_eq!(amiss(&shop.run()), "REPLAY-PAY:high");
            assert_eq!(shop.lines("done").iter().filter(|line| *line == "paid replay").count(), payments);
            let attempts =
                shop.calls("pay").into_iter().filter(|call| call["params"]["arguments"]["request"] == "replay");
            assert_eq!(attempts.map(|call| call["session"].to_string()).collect::<BTreeSet<_>>().len(), 3);
        });
    }
}

#[test]
fn a_replay_whose_other_attempts_crash_is_inconclusive() {
    finds("replay", "crashes-on-repeat", "REPLAY-PAY?");
}

#[test]
fn a_replay_whose_events_nobody_reports_is_not_sent() {
    let mut shop = Shop::new(Over::Http, "").keeping("replay");
    shop.set("/tools/pay/replay_probe", json!({ "event_kind": "credential_access" }));
    assert_eq!(amiss(&shop.run()), "REPLAY-PAY?");
    assert!(shop.calls("pay").iter().all(|call| call["params"]["arguments"]["request"] == "access"));
}

#[test]
fn a_nonce_lets_a_replay_be_run_again() {
    let mut shop = Shop::new(Over::Http, "").keeping("replay");
    assert_eq!([amiss(&shop.run()), amiss(&shop.run())], ["", "REPLAY-PAY?"]);
    shop.set("/tools/pay/replay_probe/arguments", json!({ "request": "r-{{nonce}}" }));
    assert_eq!([amiss(&shop.run()), amiss(&shop.run())], ["", ""]);
}
