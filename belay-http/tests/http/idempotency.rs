//! The `Idempotency-Key` header, and retries that have none.

use belay::{Value, json};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};

use crate::service::{Client, OPEN, Service};

const CALLS: &str = "/v1/sessions/default/calls";

fn with_key(client: &Client, header: &str) -> Client {
    Client { headers: format!("{}Idempotency-Key: {header}\r\n", client.headers), ..client.clone() }
}

fn charge(cents: u32) -> Value {
    json!({ "tool": "bank.charge@1.0.0", "arguments": { "cents": cents } })
}

#[tokio::test]
async fn a_key_is_the_same_bare_in_quotes_or_in_the_body() {
    let service = Service::start(OPEN).await;
    let ana = service.client("ana", &[]);
    for (calls, (key, headers)) in
        [("order-1", ["order-1", r#""order-1""#, r#""order-1";v=2"#]), (r#"a "b", \c"#, [r#""a \"b\", \\c""#; 3])]
            .into_iter()
            .enumerate()
    {
        for header in headers {
            with_key(&ana, header).post(CALLS, charge(5)).await.is("200 success");
        }
        let mut keyed = charge(5);
        keyed["idempotency_key"] = key.into();
        assert_eq!(ana.post(CALLS, keyed.clone()).await.is("200 success")["replayed"], true);
        with_key(&ana, headers[1]).post(CALLS, keyed).await.is("200 success");
        with_key(&ana, headers[0]).post(CALLS, charge(6)).await.is("409 idempotency_conflict");
        assert_eq!(service.world.calls().len(), calls + 1);
    }
}

#[tokio::test]
async fn a_call_whose_key_is_unclear_is_not_made() {
    let service = Service::start(OPEN).await;
    let ana = service.client("ana", &[]);
    for header in ["", "\"\"", "\"a", "\"a\"b", r#""a\b""#, "a, b", r#""a", "b""#, "é", "a\r\nIdempotency-Key: b"] {
        with_key(&ana, header).post(CALLS, charge(5)).await.is("400 invalid_request");
    }
    let mut keyed = charge(5);
    keyed["idempotency_key"] = "b".into();
    with_key(&ana, "a").post(CALLS, keyed).await.is("422 invalid_request");
    assert!(service.world.calls().is_empty());
}

#[tokio::test]
async fn a_confirmation_may_have_its_key_in_the_header() {
    let service = Service::start(OPEN).await;
    let ana = service.client("ana", &[]);
    let previewed = ana.preview("bank.charge", json!({ "cents": 5 })).await;
    ana.post("/v1/mutations/confirm", previewed.clone()).await.is("422 invalid_request");
    with_key(&ana, "other").confirm(&previewed, "k").await.is("422 invalid_request");
    assert!(service.world.calls().is_empty());

    with_key(&ana, "\"k\"").post("/v1/mutations/confirm", previewed.clone()).await.is("200 success");
    assert_eq!(ana.confirm(&previewed, "k").await.is("200 success")["replayed"], true);
    assert_eq!(service.world.calls().len(), 1);
}

#[tokio::test]
async fn a_caller_that_hung_up_is_told_that_its_call_took_effect() {
    let service = Service::start(OPEN).await;
    let ana = service.client("ana", &[]);
    let gate = service.world.gate.write().await;
    let body = charge(5).to_string();
    let mut stream = ana.open(&format!("POST {CALLS}"), format!("content-length: {}\r\n\r\n{body}", body.len())).await;
    service.world.acted.notified().await;
    stream.shutdown().await.unwrap();
    // The service closes its side once it has seen the caller go.
    assert_eq!(stream.read_to_end(&mut Vec::new()).await.unwrap(), 0);
    drop(gate);

    with_key(&ana, "new").post(CALLS, charge(5)).await.is("409 already_applied");
    assert_eq!(service.world.calls().len(), 1);
}
