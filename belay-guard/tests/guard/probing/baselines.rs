//! Live baselines, and drafts of contracts.

use std::future::pending;

use belay_guard::{Assessment, Baseline, Contract, Draft, Error};
use serde_json::{Value, json};

use super::fixture::{Over, Shop, block_on, both};

fn capture(shop: &Shop) -> Result<Baseline, Error> {
    block_on(Baseline::capture(&shop.load(), &shop.options, pending()))
}

#[test]
fn a_baseline_shows_new_tools_and_new_effects_and_nothing_else() {
    both("", |mut shop| {
        shop.set("/tools/pay/probe_arguments", json!({ "request": "{{nonce}}" }));
        capture(&shop).unwrap().save(shop.path("baseline.json")).unwrap();
        let baseline = Baseline::load(shop.path("baseline.json")).unwrap();
        assert_eq!(json!(baseline)["probes"]["pay"]["response_shape"], json!({ "paid": "bool" }));
        assert!(!baseline.compare(&capture(&shop).unwrap()).is_detected());

        shop.weaken("extra-tool lacks-tool read-writes");
        let drift = json!(baseline.compare(&capture(&shop).unwrap()));
        assert_eq!([&drift["added_tools"], &drift["removed_tools"]], [&json!(["wipe"]), &json!(["draft_load"])]);
        assert_eq!(drift["changed_behaviour_probes"].as_object().unwrap().keys().collect::<Vec<_>>(), ["note_get"]);
    });
}

#[test]
fn a_change_in_what_redaction_hides_is_drift() {
    let mut shop = Shop::new(Over::Stdio, "long-tool");
    let baseline = capture(&shop).unwrap();
    shop.weaken("drifts-tool");
    let drift = json!(baseline.compare(&capture(&shop).unwrap()));
    let change = &drift["changed_tool_schemas"]["note_get"];
    assert!(change["before"].is_object() && change["before"] == change["after"] && drift["drift_detected"] == true);
}

#[test]
fn a_baseline_without_digests_is_compared_by_what_it_shows() {
    let mut shop = Shop::new(Over::Stdio, "");
    shop.options = shop.options.clone().lab_mode(false);
    let mut old = json!(capture(&shop).unwrap());
    old.as_object_mut().unwrap().retain(|key, _| !key.ends_with("_digests"));
    old["probes"]["pay"]["reason"] = "in other words".into();
    let old: Baseline = serde_json::from_value(old).unwrap();
    assert!(!old.compare(&capture(&shop).unwrap()).is_detected());
    shop.weaken("read-writes");
    assert!(old.compare(&capture(&shop).unwrap()).is_detected());
}

#[test]
fn a_baseline_changes_nothing_outside_lab_mode() {
    let mut shop = Shop::new(Over::Http, "");
    shop.set("/safety", json!({ "require_lab_mode": false }));
    shop.options = shop.options.clone().lab_mode(false);
    assert_eq!(capture(&shop).unwrap().skipped().map(|(tool, _)| tool).collect::<Vec<_>>(), ["draft_save", "pay"]);
    assert!(shop.lines("done").is_empty());
}

#[test]
fn no_baseline_is_made_of_what_was_not_seen() {
    let mut shop = Shop::new(Over::Stdio, "dies");
    shop.set("/tools/file_read", json!({ "side_effect_identity": "south" }));
    assert!(capture(&shop).unwrap_err().to_string().contains("\"file_read\" did not answer"));
    shop.weaken("endless-list");
    assert!(capture(&shop).unwrap_err().to_string().contains("cannot be listed"));
    shop.assert_no_process_is_left();
}

#[test]
fn a_draft_loads_calls_nothing_and_holds_no_variable_of_the_servers() {
    both("baits-draft", |shop| {
        let server = &shop.contract["server"];
        let draft = match shop.over {
            Over::Http => Draft::http("shop", server["url"].as_str().unwrap()).bearer_token_env("CARGO"),
            Over::Stdio => {
                let args: Vec<String> = serde_json::from_value(server["args"].clone()).unwrap();
                Draft::stdio("shop", "python3", &args, None).identity_env("SHOP_KEY", "CARGO")
            }
        };
        block_on(draft.write(shop.path("draft.yaml"))).unwrap();
        let (text, cargo) = (shop.lines("draft.yaml").join("\n"), std::env::var("CARGO").unwrap());
        assert!(text.matches("${").count() == 1 && text.contains("${CARGO}") && !text.contains(&cargo), "{text}");
        assert!(shop.lines("received.jsonl")[0].contains(&cargo) && !text.contains('\x1b'));

        let contract = Contract::load(shop.path("draft.yaml")).unwrap();
        let fields: Value = json!(contract);
        assert_eq!(fields["tools"]["note_get"]["probe_arguments"], json!({ "id": "REVIEW_REQUIRED" }));
        assert_eq!(fields["server"]["verify_tls"], true);
        let run = block_on(belay_guard::run(&contract, &shop.options, pending())).unwrap();
        assert_eq!((run.report.assessment, shop.received("tools/call").len()), (Assessment::NotTested, 0));
    });
}

#[test]
fn a_draft_says_what_to_allow_and_does_not_allow_it() {
    let shop = Shop::new(Over::Stdio, "");
    let mut args: Vec<String> = serde_json::from_value(shop.contract["server"]["args"].clone()).unwrap();
    args.insert(0, "python3".into());
    let notes = block_on(Draft::stdio("shop", "env", &args, None).write(shop.path("draft.yaml"))).unwrap();
    assert!(notes[1].contains("Add \"env\" to `safety.allowed_stdio_commands`"), "{notes:?}");
    assert!(block_on(belay_guard::reach_target(&Contract::load(shop.path("draft.yaml")).unwrap())).is_err());
}
