//! A caller that runs its tools itself, between `begin` and `finish`.

use std::sync::Arc;

use belay::{Value, json};

use crate::service::{Client, Heard, OPEN, Service, Switched, World, builder, text};

const CHARGE: &str = "bank.charge@1.0.0";

async fn service(policy: &str, store: &Switched, world: &Arc<World>) -> Service {
    let external = ["bank.charge", "bank.unbound", "bank.balance"];
    let builder = external.into_iter().fold(builder(policy, store.clone(), world), belay::Builder::external_tool);
    Service::of(builder.build().unwrap(), world, |it| it).await
}

async fn start(policy: &str) -> Service {
    service(policy, &Switched::default(), &Arc::default()).await
}

async fn begin(client: &Client, body: Value) -> Heard {
    client.post("/v1/sessions/job/begin", body).await
}

async fn begin_charge(client: &Client, cents: u32) -> Value {
    begin(client, json!({ "tool": CHARGE, "arguments": { "cents": cents } })).await.is("201 permitted")
}

async fn finish(client: &Client, begun: &Value, mut body: Value) -> Heard {
    body["permit"] = begun["permit"]["id"].clone();
    client.post("/v1/finish", body).await
}

async fn rewind(service: &Service, begun: &Value) -> Heard {
    let path = format!("/v1/operator/sessions/{}/rewind", text(&begun["session_id"]));
    service.client("olga", &["operator"]).post(&path, json!({})).await
}

async fn status(client: &Client, step: usize) -> Value {
    client.get("/v1/sessions/job").await.body["steps"][step - 1]["status"].take()
}

#[tokio::test]
async fn any_replica_finishes_a_permit_once_and_only_for_its_caller() {
    let (store, world) = (Switched::default(), Arc::default());
    let (first, second) = (service(OPEN, &store, &world).await, service(OPEN, &store, &world).await);
    let charge = json!({ "tool": CHARGE, "arguments": { "cents": 7 }, "idempotency_key": "order-1" });
    let begun = begin(&first.client("ana", &[]), charge.clone()).await.is("201 permitted");
    let permit = &begun["permit"];
    assert_eq!((text(&permit["tool"]), text(&permit["version"])), ("bank.charge", "1.0.0"));
    assert!(permit["idempotency_key"].is_string() && permit["time_left_ms"].as_u64() > Some(0));
    begin(&first.client("ana", &[]), charge.clone()).await.is("409 idempotency_in_progress");

    let (ana, receipt) = (second.client("ana", &[]), json!({ "result": { "receipt": 1 } }));
    finish(&second.client("bo", &["operator"]), &begun, receipt.clone()).await.is("404 permit_not_found");
    let mistaken = json!({ "permit": { "id": format!("{}.1.{}", text(&begun["session_id"]), "0".repeat(64)) } });
    finish(&ana, &mistaken, receipt.clone()).await.is("404 permit_not_found");
    assert_eq!(ana.get("/v1/sessions/job").await.body["session"]["open_permits"], json!([1]));
    assert_eq!(finish(&ana, &begun, receipt).await.is("200 success")["session_id"], begun["session_id"]);
    finish(&ana, &begun, json!({ "result": { "receipt": 2 } })).await.is("404 permit_not_found");

    let repeat = begin(&first.client("ana", &[]), charge).await.is("200 success");
    assert_eq!(
        (&repeat["result"], &repeat["replayed"], repeat.get("permit")),
        (&json!({ "receipt": 1 }), &json!(true), None)
    );
    assert_eq!(world.calls(), [""; 0]);
    rewind(&first, &begun).await.is("200 success");
    assert_eq!(world.calls(), [r#"bank.refund {"cents":7}"#]);
}

#[tokio::test]
async fn a_permit_outlives_the_move_of_its_session_to_another_replica() {
    let (store, world) = (Switched::default(), Arc::default());
    let (first, second) = (service(OPEN, &store, &world).await, service(OPEN, &store, &world).await);
    let (here, there) = (first.client("ana", &[]), second.client("ana", &[]));
    let begun = [begin_charge(&here, 1).await, begin_charge(&there, 2).await];
    for begun in &begun {
        finish(&here, begun, json!({ "result": null })).await.is("200 success");
    }
    rewind(&second, &begun[0]).await.is("200 success");
    assert_eq!(world.calls(), [r#"bank.refund {"cents":2}"#, r#"bank.refund {"cents":1}"#]);
}

#[tokio::test]
async fn the_kind_of_a_failure_says_whether_the_step_is_in_doubt() {
    for (kind, outcome, rewound) in [
        ("not_sent", "failed", "200 success"),
        ("rejected", "failed", "200 success"),
        ("tool_error", "unknown", "409 not_fully_rewound"),
        ("lost", "unknown", "409 not_fully_rewound"),
    ] {
        let service = start(OPEN).await;
        let ana = service.client("ana", &[]);
        let begun = begin_charge(&ana, 1).await;
        let heard = finish(&ana, &begun, json!({ "error": { "kind": kind, "message": "no funds" } })).await;
        assert_eq!(heard.body["error"]["outcome"], outcome, "{kind}");
        rewind(&service, &begun).await.is(rewound);
        assert_eq!(service.world.calls(), [""; 0]);
    }
}

#[tokio::test]
async fn a_finish_that_is_unclear_or_cannot_be_stored_leaves_the_permit_open() {
    let store = Switched::default();
    let service = service(OPEN, &store, &Arc::default()).await;
    let ana = service.client("ana", &[]);
    let begun = begin_charge(&ana, 1).await;
    for wrong in [
        json!({}),
        json!({ "error": null }),
        json!({ "error": { "message": "no kind" } }),
        json!({ "error": { "kind": "failed", "message": "" } }),
        json!({ "result": 1, "error": { "kind": "lost", "message": "" } }),
    ] {
        finish(&ana, &begun, wrong).await.is("422 invalid_request");
    }
    ana.post("/v1/finish", json!({ "permit": "1", "result": 1 })).await.is("422 invalid_request");
    store.1.store(true, std::sync::atomic::Ordering::SeqCst);
    finish(&ana, &begun, json!({ "result": 1 })).await.is("503 store_unavailable");
    store.1.store(false, std::sync::atomic::Ordering::SeqCst);
    finish(&ana, &begun, json!({ "result": 1 })).await.is("200 success");
    assert_eq!(status(&ana, 1).await, "undoable");
}

#[tokio::test]
async fn only_an_external_tool_is_begun_and_a_permit_has_the_arguments_that_were_approved() {
    let service = start(OPEN).await;
    let (ana, olga) = (service.client("ana", &[]), service.client("olga", &["operator"]));
    let tools = ana.get("/v1/tools").await.is("200 success")["tools"].take();
    let listed = |name: &str| tools.as_array().unwrap().iter().find(|tool| tool["name"] == name).unwrap();
    assert_eq!((&listed("bank.wire@1.0.0")["external"], &listed(CHARGE)["external"]), (&json!(false), &json!(true)));
    assert_eq!(listed("bank.balance@1.0.0")["summary"], "Reads");
    assert_eq!(listed(CHARGE)["input_schema"]["properties"]["cents"]["type"], "integer");
    begin(&ana, json!({ "tool": "bank.wire" })).await.is("403 authorization_failed");

    let call = json!({ "tool": listed("bank.unbound@1.0.0")["model_name"], "arguments": { "cents": 900 } });
    let paused = begin(&ana, call.clone()).await.is("409 approval_required");
    let approve = format!("/v1/operator/approvals/{}/approve", text(&paused["error"]["approval_id"]));
    olga.post(&approve, json!({ "narrow": { "cents": 9 } })).await.is("200 success");
    let permit = begin(&ana, call).await.is("201 permitted")["permit"].take();
    assert_eq!((text(&permit["tool"]), &permit["arguments"]), ("bank.unbound", &json!({ "cents": 9 })));
    assert_eq!(service.world.calls(), [""; 0]);
}

#[tokio::test]
async fn arguments_and_results_keep_their_order_and_their_digits() {
    const EXACT: &str = r#"{"z":1.10,"cents":1,"a":123456789012345678901234567890}"#;
    let service = start(OPEN).await;
    let ana = service.client("ana", &[]);
    let has_it = |heard: &Heard| String::from_utf8_lossy(&heard.bytes).contains(EXACT);
    let begun = ana.send("POST /v1/sessions/job/begin", &format!(r#"{{"tool":"{CHARGE}","arguments":{EXACT}}}"#)).await;
    let body = format!(r#"{{"permit":{},"result":{EXACT}}}"#, begun.body["permit"]["id"]);
    let finished = ana.send("POST /v1/finish", &body).await;
    assert!(has_it(&begun) && has_it(&finished), "{} {}", begun.body, finished.body);
}

#[tokio::test]
async fn a_read_is_finished_although_its_caller_is_past_a_rate_limit() {
    let service = start(&format!("{OPEN}rate_limits: [{{ calls: 1, every: 1h }}]")).await;
    let ana = service.client("ana", &[]);
    let begun = begin(&ana, json!({ "tool": "bank.balance" })).await.is("201 permitted");
    begin(&ana, json!({ "tool": "bank.balance" })).await.is("429 rate_limited");
    ana.get("/v1/tools").await.is("200 success");
    ana.get("/v1/tools").await.is("429 rate_limited");
    assert_eq!(finish(&ana, &begun, json!({ "result": { "cents": 5 } })).await.is("200 success")["result"]["cents"], 5);
}

#[tokio::test]
async fn a_client_that_hangs_up_while_its_intent_is_stored_leaves_a_step_that_was_not_sent() {
    let store = Switched::default();
    let service = service(OPEN, &store, &Arc::default()).await;
    let ana = service.client("ana", &[]);
    ana.call("job", "bank.balance", json!({})).await.is("200 success");
    let charge = json!({ "tool": CHARGE, "arguments": { "cents": 1 }, "idempotency_key": "order-1" });
    store.hang_up_while_held(&ana, "POST /v1/sessions/job/begin", &charge).await;

    // Mutations of a session take turns, so this one comes after the first has ended.
    begin(&ana, charge).await.is("201 permitted");
    assert_eq!([status(&ana, 2).await, status(&ana, 3).await], ["failed", "in_flight"]);
}

#[tokio::test]
async fn a_result_is_recorded_although_its_client_hangs_up() {
    let store = Switched::default();
    let service = service(OPEN, &store, &Arc::default()).await;
    let ana = service.client("ana", &[]);
    let begun = begin_charge(&ana, 1).await;
    store.hang_up_while_held(&ana, "POST /v1/finish", &json!({ "permit": begun["permit"]["id"], "result": 1 })).await;

    belay_fixtures::schema::eventually(async || status(&ana, 1).await == "undoable").await;
    rewind(&service, &begun).await.is("200 success");
    assert_eq!(service.world.calls(), [r#"bank.refund {"cents":1}"#]);
}
