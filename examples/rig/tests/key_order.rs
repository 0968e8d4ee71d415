//! Rig turns on serde_json's `preserve_order`, under which an object keeps its keys as they came. Nothing that
//! Belay stores, hashes or compares may change with that.

use std::future::ready;
use std::path::Path;
use std::sync::{Arc, Mutex};

use belay::{Call, ContractSet, Governor, Rewind, Store as _, Tools, Value, json};
use belay_fixtures::commits::expanded;
use belay_fixtures::formats::fixture::{Fixture, principal};
use belay_fixtures::formats::{checks, generate};

fn is_sorted(value: &Value) -> bool {
    match value {
        Value::Object(members) => members.keys().is_sorted() && members.values().all(is_sorted),
        Value::Array(items) => items.iter().all(is_sorted),
        _ => true,
    }
}

#[test]
fn the_feature_is_on() {
    assert!(!is_sorted(&json!({ "b": 1, "a": 2 })));
}

/// They were written without the feature, and the checks give their arguments out of order.
#[tokio::test]
async fn keys_approvals_plans_and_hashes_of_the_released_ledgers_still_hold() {
    for fixture in Fixture::all(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/formats")) {
        checks::bundle_is_authentic(&fixture);
        checks::all(&fixture, async || fixture.sqlite().await).await;
    }
}

#[tokio::test]
async fn new_events_are_written_with_sorted_keys() {
    let folder = tempfile::tempdir().unwrap();
    let fixture = generate::create(&folder.path().join("new")).await.unwrap();
    checks::bundle_is_authentic(&fixture);
    checks::all(&fixture, async || fixture.sqlite().await).await;

    let (store, _copy) = fixture.sqlite().await;
    let sessions = store.sessions(None, 10).await.unwrap();
    assert_eq!(sessions.len(), 4);
    for session in sessions {
        for event in expanded(&store, &session.id).await {
            assert!(is_sorted(&serde_json::from_slice(&event).unwrap()), "{}", String::from_utf8_lossy(&event));
        }
    }
}

#[tokio::test]
async fn another_order_is_the_same_to_a_schema_a_key_and_a_conflict_check() {
    let contract = "
        belay_contract: '0.2'
        tool: move
        input_schema: { properties: { to: { enum: [{ x: 1, y: 2 }] } } }
        idempotency_key: $args.to
        reversibility: reversible
        effects: [{ type: update, resource: rook, count: 1 }]
        capture: { tool: look, as: before }
        undo: { tool: move, args: { to: $state.before } }";
    let places = Arc::new(Mutex::new(vec![json!({ "y": 0, "x": 0 })]));
    let (seen, moved) = (places.clone(), places.clone());
    let tools = Tools::new().read("look", move |_: Value| ready(Ok(seen.lock().unwrap().last().cloned()))).mutation(
        "move",
        move |args: Value| {
            moved.lock().unwrap().push(args["to"].clone());
            ready(Ok(()))
        },
    );
    let governor = Governor::builder().contracts(ContractSet::from_yaml(contract).unwrap()).transport(tools);
    let governor = governor.build().unwrap();
    let session = governor.start(principal("bot")).await.unwrap();
    for to in [json!({ "y": 2, "x": 1 }), json!({ "x": 1, "y": 2 })] {
        assert_eq!(session.govern(Call::new("move", json!({ "to": to }))).await.unwrap().status(), "done");
    }
    let report = governor.operator(principal("dana")).rewind(session.id(), Rewind::all()).await.unwrap();
    assert!(report.is_fully_rewound(), "{report}");
    assert_eq!(
        Value::from(places.lock().unwrap().clone()),
        json!([{ "x": 0, "y": 0 }, { "x": 1, "y": 2 }, { "x": 0, "y": 0 }])
    );
}
