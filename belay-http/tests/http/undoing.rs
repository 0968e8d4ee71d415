//! Undoing chosen steps, redoing them, and mending an undo.

use std::sync::Arc;

use belay::{Value, json};

use crate::service::{Heard, OPEN, Service, Switched, World, text};

/// Charges 1, 2 and 3 cents, and returns the session's id.
async fn charge_thrice(service: &Service) -> Value {
    let mut session = Value::Null;
    for cents in 1..=3 {
        let charged = service.client("ana", &[]).call("job", "bank.charge@1.0.0", json!({ "cents": cents })).await;
        session = charged.is("200 success")["session_id"].take();
    }
    session
}

async fn act(service: &Service, session: &Value, what: &str, body: Value) -> Heard {
    service.client("olga", &["operator"]).post(&format!("/v1/operator/sessions/{}/{what}", text(session)), body).await
}

#[tokio::test]
async fn one_step_is_undone_and_redone_and_the_session_goes_on() {
    let service = Service::start(OPEN).await;
    let session = charge_thrice(&service).await;
    let act = async |what, body| act(&service, &session, what, body).await;
    for wrong in
        [json!({ "only": [] }), json!({ "only": null }), json!({ "only": 2 }), json!({ "only": [2], "to_step": 1 })]
    {
        act("rewind", wrong).await.is("422 invalid_request");
    }
    act("rewind", json!({ "only": [2, 9] })).await.is("404 step_not_found");
    act("redo", json!({})).await.is("422 invalid_request");
    let forecast = act("rewind", json!({ "only": [2], "dry_run": true })).await.is("200 success");
    assert_eq!(forecast["report"]["steps"][0]["calls"], json!([{ "tool": "bank.refund", "args": { "cents": 2 } }]));
    assert_eq!(service.world.calls().len(), 3);

    assert_eq!(act("rewind", json!({ "only": [2] })).await.is("200 success")["report"]["fenced"], false);
    assert_eq!(act("redo", json!({ "dry_run": true })).await.is("200 success")["would_fully_redo"], true);
    assert_eq!(service.world.calls()[3..], [r#"bank.refund {"cents":2}"#]);
    assert_eq!(act("redo", json!({})).await.is("200 success")["fully_redone"], true);
    service.client("ana", &[]).call("job", "bank.charge@1.0.0", json!({ "cents": 4 })).await.is("200 success");
    assert_eq!(service.world.calls()[4..], [r#"bank.charge {"cents":2}"#, r#"bank.charge {"cents":4}"#]);
}

#[tokio::test]
async fn a_redo_that_leaves_a_step_undone_is_no_success() {
    let (store, world) = (Switched::default(), Arc::<World>::default());
    let first = Service::on(OPEN, store.clone(), &world, |it| it).await;
    let session = charge_thrice(&first).await;
    act(&first, &session, "rewind", json!({ "only": [3] })).await.is("200 success");

    let policy = format!("{OPEN}tools: [{{ match: bank.charge, verdict: deny }}]");
    let second = Service::on(&policy, store, &world, |it| it).await;
    let refused = act(&second, &session, "redo", json!({})).await.is("409 not_fully_redone");
    assert_eq!((&refused["fully_redone"], &refused["report"]["steps"][0]["class"]), (&json!(false), &json!("failed")));
    assert_eq!(world.calls()[3..], [r#"bank.refund {"cents":3}"#]);
}

#[tokio::test]
async fn an_undo_is_rebuilt_or_marked_as_done_by_hand() {
    let (store, world) = (Switched::default(), Arc::<World>::default());
    let session = charge_thrice(&Service::on(OPEN, store.clone(), &world, |it| it).await).await;
    *world.edit.lock().unwrap() = Some(("args: { cents: $args.cents }", "args: { amount: $args.cents }"));
    let service = Service::on(OPEN, store, &world, |it| it).await;
    let act = async |what, body| act(&service, &session, what, body).await;
    for what in ["rebuild-undo", "mark-undone"] {
        act(what, json!({ "step": 9 })).await.is("404 step_not_found");
        act(what, json!({})).await.is("422 invalid_request");
    }
    act("rebuild-undo", json!({ "step": 3 })).await.is("200 success");
    act("mark-undone", json!({ "step": 2, "reason": "paid in cash" })).await.is("200 success");

    let steps = act("rewind", json!({})).await.is("200 success")["report"]["steps"].take();
    assert_eq!(steps[0]["intervention"], json!({ "rebuilt_by": "olga @ belay-dev" }));
    assert_eq!(steps[1]["intervention"], json!({ "undone_by": "olga @ belay-dev" }));
    assert_eq!(world.calls()[3..], [r#"bank.refund {"amount":3}"#, r#"bank.refund {"cents":1}"#]);
}
