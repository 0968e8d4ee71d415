//! Tools and contracts in Rust, beside one in YAML.

use belay::{Call, Class, Code, Policy, Rewind, json};

use crate::fixture::*;

#[tokio::test]
async fn the_model_gets_a_name_a_description_and_a_schema_for_each_tool() {
    let product = Product::new().await;
    let tools = product.session.tools().await.unwrap();
    let names: Vec<_> = tools.iter().map(|tool| &tool.model_name).collect();
    assert_eq!(names, ["close_ticket", "find_customer", "find_ticket", "issue_refund", "mail_send", "update_address"]);
    assert!(tools.iter().all(|tool| tool.summary.is_some() && tool.parameters()["properties"].is_object()));

    let update = &tools[5];
    assert_eq!(update.summary.as_deref(), Some("Changes where a customer's parcels go."));
    let address = json!({ "type": "string", "minLength": 1, "description": "The street and the number." });
    let properties = json!({ "customer": { "type": "integer", "format": "int64" }, "address": address });
    let schema = json!({ "type": "object", "properties": properties, "required": ["customer", "address"] });
    assert_eq!(update.parameters(), schema);
}

#[tokio::test]
async fn the_list_leaves_out_what_policy_forbids() {
    let product = Product::new().await;
    let policy = Policy::from_yaml("tools: [{ match: issue_refund, verdict: deny }]").unwrap();
    product.governor.set_policy(policy).await.unwrap();
    let tools = product.session.tools().await.unwrap();
    assert_eq!(tools.len(), 5);
    assert!(tools.iter().all(|tool| tool.name != "issue_refund"));
}

#[tokio::test]
async fn the_model_cannot_call_an_undo_tool_or_break_a_schema() {
    let product = Product::new().await;
    run(&product.session, refund(500)).await;
    let cancel = Call::new("cancel_refund", json!({ "refund": 1 }));
    assert_eq!(refuse(&product.session, cancel).await.code, Code::ContractMissing);
    assert_eq!(refuse(&product.session, move_to(1, "")).await.code, Code::InputValidationFailed);
    assert_eq!(product.changes().await, ["acme refund 1: 500 cents for ticket 1"]);
}

#[tokio::test]
async fn another_process_rewinds_typed_steps_from_the_ledger() {
    let product = Product::new().await;
    for call in [move_ana(), close(2), refund(1_999)] {
        run(&product.session, call).await;
    }
    assert_eq!(product.changes().await, [ANA_MOVED, "acme refund 1: 1999 cents for ticket 1", LAMP_CLOSED]);

    let elsewhere = product.elsewhere().await;
    let report = maria(&elsewhere).rewind(product.session.id(), Rewind::all()).await.unwrap();
    assert_eq!(product.changes().await, NOTHING);
    assert!(report.is_fully_verified(), "{report}");
    assert!(elsewhere.verify().await.unwrap().is_sound());
}

#[tokio::test]
async fn a_refund_that_someone_has_edited_is_not_cancelled() {
    let product = Product::new().await;
    run(&product.session, refund(500)).await;
    product.edit("UPDATE refunds SET cents = 700").await;
    let report = product.maria.rewind(product.session.id(), Rewind::all()).await.unwrap();
    assert_eq!(classes(&report), [Class::Conflict]);
    assert_eq!(product.changes().await, ["acme refund 1: 700 cents for ticket 1"]);
}
