//! What is turned away at the door, and how the service ends.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use belay::{MemoryStore, Principal, Sessions, json};
use belay_http::{Auth, Rest};
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::{TcpListener, TcpStream};

use crate::service::{Client, OPEN, OPENAPI, Service, Switched, asking, governor, key};

const EXECUTE: &str = "POST /v1/execute";

#[tokio::test]
async fn every_documented_route_exists_and_asks_for_what_the_document_says() {
    let service =
        Service::on(OPEN, MemoryStore::new(), &Arc::default(), |it| it.metrics("s".repeat(16), String::new)).await;
    let (ana, nobody) = (service.client("ana", &[]), Client { address: service.address, headers: String::new() });
    for (path, methods) in OPENAPI["paths"].as_object().unwrap() {
        let path = path.replace(['{', '}'], "");
        for method in ["get", "post", "put", "delete"] {
            let line = format!("{} {path}", method.to_uppercase());
            let expected = methods.get(method).map_or(405, |it| if it["security"] == json!([]) { 200 } else { 401 });
            assert_eq!(nobody.send(&line, "").await.status, expected, "{line}");
            if expected == 401 {
                assert_eq!(ana.send(&line, "").await.status == 403, path.starts_with("/v1/operator/"), "{line}");
            }
        }
    }
    assert_eq!(nobody.get("/openapi.json").await.body, *OPENAPI);
    nobody.get("/v2/execute").await.is("404 invalid_request");
}

#[tokio::test]
async fn a_stranger_is_refused_before_its_body_is_read() {
    let service = Service::start(OPEN).await;
    let stranger = Client { address: service.address, headers: "authorization: Bearer a.b.c\r\n".into() };
    for rest in ["content-length: 9\r\n\r\n{", "content-length: 99999999\r\n\r\n", "content-length: 1\r\n\r\n{"] {
        let heard = stranger.raw(EXECUTE, rest).await;
        assert!(heard.head.contains("www-authenticate: bearer"), "{heard:?}");
        let body = heard.is("401 authentication_failed");
        assert!(body["tool"].is_null() && body.get("execution_id").is_none());
    }
    let mut kept = TcpStream::connect(service.address).await.unwrap();
    kept.write_all(b"POST /v1/execute HTTP/1.1\r\ncontent-length: 9\r\n\r\n").await.unwrap();
    let mut answer = String::new();
    assert!(kept.read_to_string(&mut answer).await.is_ok() && answer.contains("connection: close"), "{answer}");
    assert!(service.governor.operator(Principal::new("x").unwrap()).sessions().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_bad_body_gets_its_status_and_reaches_no_tool() {
    let limited = |rest: Rest| rest.body_bytes_max(1_000).body_timeout(Duration::from_millis(500));
    let service = Service::on(OPEN, MemoryStore::new(), &Arc::default(), limited).await;
    let (ana, sound) = (service.client("ana", &[]), asking("bank.balance", json!({ "n": 1 })).to_string());
    let chunk = format!("{:x}\r\n{:600}\r\n", 600, "");
    for (rest, gist) in [
        ("content-length: 1001\r\n\r\n".into(), "413 invalid_request"),
        (format!("transfer-encoding: chunked\r\n\r\n{chunk}{chunk}"), "413 invalid_request"),
        ("transfer-encoding: chunked\r\n\r\nzz\r\n".into(), "400 invalid_request"),
        ("content-length: 9\r\n\r\n{".into(), "408 invalid_request"),
        ("content-length: -1\r\n\r\n".into(), "400 "),
        ("content-length: 2\r\ncontent-length: 3\r\n\r\n{}".into(), "400 "),
    ] {
        assert_eq!(ana.raw(EXECUTE, &rest).await.gist(), gist, "{rest}");
    }
    let deep = format!("{}{}", "[".repeat(200), "]".repeat(200));
    for (right, wrong) in [
        ("\"n\":1", "\"n\":1,\"n\":2"),
        ("\"n\":1", &format!("\"n\":{deep}")),
        ("\"n\":1", "\"n\":hunter2"),
        ("{\"n\":1}", "\"hunter2\""),
        ("\"arguments\"", "\"hunter2\":1,\"arguments\""),
        ("\"1.0.0\"", "\"1.0\""),
        ("\"1.0.0\"", "\"latest\""),
        ("\"balance\"", "\"x.balance\""),
        ("\"name\"", "\"more\":\"x\",\"name\""),
        (&sound, "[{},{}]"),
        (&sound, ""),
    ] {
        let body = ana.send(EXECUTE, &sound.replace(right, wrong)).await.is("422 invalid_request");
        assert!(!body.to_string().contains("hunter2"));
    }
    assert_eq!(service.world.calls(), [""; 0]);
    ana.send(EXECUTE, &format!("\u{feff}{sound:997}")).await.is("200 success");
}

#[tokio::test]
async fn a_caller_past_its_rate_is_told_when_to_return_and_others_go_on() {
    let service = Service::start(&format!("{OPEN}rate_limits: [{{ calls: 1, every: 1h, burst: 2 }}]")).await;
    let (ana, read) = (service.client("ana", &[]), asking("bank.balance", json!({})));
    ana.post("/v1/execute", asking("bank.none", json!({}))).await.is("404 tool_not_found");
    ana.post("/v1/execute", read.clone()).await.is("200 success");
    for (path, body) in [("/v1/execute", read.clone()), ("/v1/mutations/preview", asking("bank.charge", json!({})))] {
        let heard = ana.post(path, body).await;
        assert!(heard.head.contains("retry-after: 300\r"), "{heard:?}");
        assert_eq!(heard.is("429 rate_limited")["error"]["retry_after_ms"], 300_000);
    }
    ana.call("another", "bank.balance", json!({})).await.is("429 rate_limited");
    service.client("bo", &[]).post("/v1/execute", read).await.is("200 success");
    assert_eq!(service.world.calls().len(), 2);
    for gist in ["201 success", "201 success", "429 rate_limited"] {
        ana.post("/v1/sessions", json!({})).await.is(gist);
    }
}

#[tokio::test]
async fn a_caller_without_access_spends_nobody_elses_tokens() {
    let policy =
        "access: [{ match: '*', roles: [staff], verdict: allow }]\nrate_limits: [{ per: all, calls: 1, every: 1h }]";
    let service = Service::start(policy).await;
    for gist in ["403 authorization_failed", "429 rate_limited"] {
        service.client("bo", &[]).call("default", "bank.balance", json!({})).await.is(gist);
    }
    service.client("ana", &["staff"]).call("default", "bank.balance", json!({})).await.is("200 success");
}

#[tokio::test]
async fn without_its_ledger_the_service_calls_nothing_and_names_no_database() {
    let store = Switched::default();
    let service = Service::on(OPEN, store.clone(), &Arc::default(), |it| it).await;
    let ana = service.client("ana", &[]);
    let previewed = ana.preview("bank.charge", json!({ "cents": 1 })).await;
    store.1.store(true, Ordering::SeqCst);
    assert_eq!((ana.get("/readyz").await.status, ana.get("/healthz").await.status), (503, 200));
    let heard = ana.confirm(&previewed, "k").await;
    assert!(heard.head.contains("retry-after: 1\r"));
    heard.is("503 mutation_state_unavailable");
    let own = ana.call("default", "bank.charge@1.0.0", json!({ "cents": 1 })).await.is("503 store_unavailable");
    assert!(!own.to_string().contains("db.internal"));
    service.client("bo", &[]).post("/v1/execute", asking("bank.balance", json!({}))).await.is("503 audit_unavailable");
    assert_eq!(service.world.calls(), [""; 0]);
    store.1.store(false, Ordering::SeqCst);
    ana.confirm(&previewed, "k").await.is("200 success");
}

#[tokio::test]
async fn metrics_need_their_own_secret_and_are_off_by_default() {
    let with = |rest: Rest| rest.metrics("0123456789abcdef", || "up 1\n".into());
    let service = Service::on(OPEN, MemoryStore::new(), &Arc::default(), with).await;
    let bearing =
        |token: &str| Client { address: service.address, headers: format!("authorization: bearer {token}\r\n") };
    assert_eq!(bearing("0123456789abcdef").get("/metrics").await.bytes, b"up 1\n");
    bearing("0123456789abcde").get("/metrics").await.is("401 authentication_failed");
    service.client("olga", &["operator"]).get("/metrics").await.is("401 authentication_failed");
    let plain = Service::start(OPEN).await;
    assert_eq!(plain.client("ana", &[]).get("/metrics").await.status, 404);
}

#[tokio::test]
async fn stopping_lets_calls_land_also_when_their_caller_has_left() {
    for leaves in [false, true] {
        let service = Service::start(OPEN).await;
        let ana = service.client("ana", &[]);
        let Service { address, world, governor, stop, serving } = service;
        let (gate, body) = (world.gate.write().await, r#"{"tool":"bank.charge@1.0.0","arguments":{"cents":1}}"#);
        let request = format!("content-length: {}\r\n\r\n{body}", body.len());
        let stream = ana.open("POST /v1/sessions/default/calls", request).await;
        world.acted.notified().await;
        let stream = Some(stream).filter(|_| !leaves);
        stop.send(()).unwrap();
        while TcpStream::connect(address).await.is_ok() {}
        tokio::time::sleep(Duration::from_millis(50)).await;
        assert!(!serving.is_finished());
        drop(gate);
        serving.await.unwrap();
        let operator = governor.operator(Principal::new("olga").unwrap());
        assert_eq!(operator.summary(&operator.sessions().await.unwrap()[0].id).await.unwrap().committed, 1);
        if let Some(mut stream) = stream {
            let mut answer = String::new();
            stream.read_to_string(&mut answer).await.unwrap();
            assert!(answer.contains("\"success\""), "{answer}");
        }
    }
}

#[tokio::test]
async fn a_host_mounts_the_routes_and_puts_its_own_behind_the_door() {
    let world = Arc::default();
    let sessions = Sessions::new(governor(OPEN, MemoryStore::new(), &world));
    let who = async |axum::Extension(caller): axum::Extension<Principal>| caller.name().to_owned();
    let own = axum::Router::new().route("/who", axum::routing::get(who)).fallback(async || "open");
    let rest = Rest::new(sessions, Auth::development(&key())).with_routes(own).operator_role("ops");
    let (app, listener) =
        (axum::Router::new().nest("/{tenant}", rest.router().unwrap()), TcpListener::bind("127.0.0.1:0"));
    let listener = listener.await.unwrap();
    let ana = Client::new(listener.local_addr().unwrap(), "ana", &["operator"]);
    tokio::spawn(axum::serve(listener, app).into_future());

    ana.post("/t/v1/sessions/job/calls", json!({ "tool": "bank.balance" })).await.is("200 success");
    ana.get("/t/v1/sessions/job").await.is("200 success");
    ana.get("/t/v1/operator/halts").await.is("403 authorization_failed");
    assert_eq!(ana.get("/t/who").await.bytes, b"ana @ belay-dev");
    let nobody = Client { headers: String::new(), ..ana };
    nobody.get("/t/who").await.is("401 authentication_failed");
    assert_eq!((nobody.get("/t/other").await.status, world.calls().len()), (404, 1));
}
