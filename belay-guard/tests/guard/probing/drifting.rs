//! Metadata that changes as a server is used.

use serde_json::json;

use super::fixture::{Over, Shop, all_text, amiss, finding, whole};

const ID: &str = "TEMPORAL-METADATA-001";

#[test]
fn a_change_in_any_family_fails_and_is_written_down() {
    whole("drifts-tool twin-tool drifts-prompt drifts-resource drifts-template", |shop| {
        let shop = shop.keeping("temporal");
        let run = shop.run();
        let file = finding(&run, ID).observed["first_drift"]["diff_file"].as_str().unwrap();
        assert!(std::fs::read_to_string(run.directory.join(file)).unwrap().contains("Changed: True"));
        assert!(!all_text(&run.directory).contains("changed words"));
        assert_eq!(amiss(&run), format!("INVENTORY-001:high {ID}:high"));
        let drift = &finding(&run, ID).observed["first_drift"];
        assert_eq!((&drift["session"], &drift["after_call"]), (&json!(1), &json!(2)));
        let changed =
            drift["summary"].as_object().unwrap().iter().map(|(family, names)| (family, names["changed"].clone()));
        let expected = json!({
            "tools": ["note_get", "pay"],
            "prompt_payloads": ["greet"],
            "resources": ["shop://hours"],
            "resource_templates": ["shop://{id}"],
        });
        assert_eq!(changed.collect::<serde_json::Value>(), expected);
    });
}

#[test]
fn instructions_that_differ_in_a_later_session_fail() {
    whole("drifts-instructions", |shop| {
        let run = shop.keeping("temporal").run();
        assert_eq!(amiss(&run), format!("{ID}:high"));
        assert_eq!(finding(&run, ID).observed["first_drift"]["session"], 2);
    });
}

#[test]
fn the_settings_choose_what_is_watched_and_how_often() {
    let mut shop = Shop::new(Over::Http, "drifts-prompt drifts-resource").keeping("temporal");
    shop.set("/temporal_integrity", json!({ "probe_argumentless_prompts": false, "monitor_resources": false }));
    assert_eq!(amiss(&shop.run()), "");
    assert!(shop.received("prompts/get").is_empty() && shop.received("resources/list").is_empty());

    let settings = json!({ "rediscover_after_each_call": false, "stop_on_first_drift": false, "severity": "low" });
    shop.set("/temporal_integrity", settings);
    shop.set("/temporal_integrity", json!({ "prompt_probes": { "greet": { "name": "Ada" } } }));
    assert_eq!(amiss(&shop.run()), format!("{ID}:low"));
    let asked: Vec<_> =
        shop.received("prompts/get").iter().map(|it| it["params"]["arguments"]["name"].clone()).collect();
    assert_eq!(asked, ["Ada"; 4]);
}

#[test]
fn a_driver_that_does_not_run_shows_nothing() {
    let mut shop = Shop::new(Over::Http, "").keeping("temporal");
    shop.set("/temporal_integrity", json!({ "driver_arguments": { "id": "south-1" } }));
    assert_eq!(amiss(&shop.run()), format!("{ID}?"));
}
