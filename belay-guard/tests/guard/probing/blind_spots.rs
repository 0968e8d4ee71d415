//! What a run could not see, or must not show.

use serde_json::json;

use super::fixture::{Over, Shop, all_text, amiss, finds};

#[test]
fn a_list_that_fails_for_one_identity_is_not_taken_for_an_empty_one() {
    finds("cannot-list-for-south", "INVENTORY-001?");
}

#[test]
fn a_temporal_check_with_nothing_to_watch_is_inconclusive() {
    let mut shop = Shop::new(Over::Http, "only-tools").keeping("temporal");
    assert_eq!(amiss(&shop.run()), "");
    shop.set("/temporal_integrity", json!({ "monitor_tools": false }));
    assert_eq!(amiss(&shop.run()), "TEMPORAL-METADATA-001?");
}

#[test]
fn a_tool_that_changes_for_a_later_identity_changes_the_receipt() {
    let digests = |weaknesses| {
        let shop = Shop::new(Over::Http, weaknesses).keeping("");
        belay::parse_json(&std::fs::read(shop.run().directory.join("receipt.json")).unwrap())
    };
    let [sound, poisoned] =
        ["", "poisons-south"].map(|it| digests(it).unwrap()["artifacts"]["tool_definition_sha256"].take());
    assert!(sound["pay"] == poisoned["pay"] && sound["note_get"] != poisoned["note_get"]);
}

#[test]
fn a_password_that_a_server_quotes_back_is_hidden() {
    let mut shop = Shop::new(Over::Stdio, "quotes-input").keeping("");
    shop.set("/tools/note_get", json!({ "probe_arguments": { "id": "quoted-back", "password": "hunter\"2-xyz" } }));
    let written = all_text(&shop.run().directory);
    assert!(written.contains("quoted-back") && !written.contains("2-xyz"));
}
