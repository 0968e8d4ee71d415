//! What an HTTP server's refusals and oversized answers say about a call.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{AppendHeaders, IntoResponse as _, Response};
use axum::routing::post;
use belay::{CallError, Code, Value, json};
use belay_rmcp_adapter::{Logins, Upstream, UpstreamBuilder};
use sha2::{Digest as _, Sha256};
use tempfile::TempDir;
use tokio::net::TcpListener;

use crate::fixture::{PATIENCE, call};

/// A status, headers, and a body in which `ID` stands for the request's id.
type Scripted = (u16, Vec<(&'static str, &'static str)>, String);

/// A legacy server that answers calls from a script, and with a result once that has run out.
#[derive(Default)]
struct Seen {
    script: VecDeque<Scripted>,
    requests: Vec<(String, HeaderMap)>,
    /// The statuses and bodies with which GET is answered, before it gets 405.
    streams: VecDeque<(StatusCode, String)>,
}

struct Server {
    seen: Arc<Mutex<Seen>>,
    url: String,
}

impl Server {
    async fn start() -> Self {
        let seen = Arc::<Mutex<Seen>>::default();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let tokens = json!({ "access_token": "second-token", "token_type": "bearer" }).to_string();
        let token = post(|| async { ([("content-type", "application/json")], tokens) });
        let router =
            Router::new().route("/mcp", post(answer).get(stream)).route("/token", token).with_state(seen.clone());
        tokio::spawn(axum::serve(listener, router).into_future());
        Self { seen, url }
    }

    fn script(&self, status: u16, headers: &[(&'static str, &'static str)], body: impl Into<String>) {
        self.seen.lock().unwrap().script.push_back((status, headers.to_vec(), body.into()));
    }

    /// Returns one header of each request with this method.
    fn headers(&self, method: &str, name: &str) -> Vec<String> {
        let seen = self.seen.lock().unwrap();
        let requests = seen.requests.iter().filter(|(seen, _)| seen == method);
        requests.map(|(_, headers)| headers[name].to_str().unwrap().to_owned()).collect()
    }

    fn count(&self, method: &str) -> usize {
        self.headers(method, "host").len()
    }

    /// Stores a login in `folder`, as an earlier run would have left it.
    fn logged_in(&self, folder: &TempDir) -> UpstreamBuilder {
        let name: String = Sha256::digest(&self.url).iter().map(|byte| format!("{byte:02x}")).collect();
        let stored = json!({
            "client": { "id": "belay", "posts_secret": false },
            "token_endpoint": self.url.replace("/mcp", "/token"),
            "resource": self.url,
            "tokens": { "access": "first-token", "refresh": "refresh-token" },
        });
        std::fs::write(folder.path().join(name + ".json"), stored.to_string()).unwrap();
        Upstream::http(&self.url).logins(Logins::new(folder.path()))
    }
}

async fn answer(State(seen): State<Arc<Mutex<Seen>>>, headers: HeaderMap, body: Bytes) -> Response {
    let request: Value = serde_json::from_slice(&body).unwrap();
    let method = request["method"].as_str().unwrap();
    let mut seen = seen.lock().unwrap();
    seen.requests.push((method.to_owned(), headers));
    if method == "tools/call"
        && let Some((status, headers, body)) = seen.script.pop_front()
    {
        let body = body.replacen("\"id\":ID", &format!("\"id\":{}", request["id"]), 1);
        return (StatusCode::from_u16(status).unwrap(), AppendHeaders(headers), axum::body::Body::from(body))
            .into_response();
    }
    let result = match method {
        "initialize" => json!({ "protocolVersion": "2025-06-18", "capabilities": { "tools": {} } }),
        "tools/list" => json!({ "tools": [] }),
        "tools/call" => json!({ "content": [] }),
        "server/discover" => return StatusCode::BAD_REQUEST.into_response(),
        _ => return StatusCode::ACCEPTED.into_response(),
    };
    ([("mcp-session-id", "s1")], json!({ "jsonrpc": "2.0", "id": request["id"], "result": result }).to_string())
        .into_response()
}

async fn stream(State(seen): State<Arc<Mutex<Seen>>>) -> Response {
    let next = seen.lock().unwrap().streams.pop_front();
    let (status, body) = next.unwrap_or((StatusCode::METHOD_NOT_ALLOWED, String::new()));
    (status, [("content-type", "text/event-stream")], body).into_response()
}

fn error_with_id(message: &str) -> String {
    format!(r#"{{"jsonrpc":"2.0","id":ID,"error":{{"code":-32000,"message":"{message}"}}}}"#)
}

async fn failure(upstream: &Upstream) -> CallError {
    call(upstream, "mail", json!({})).await.unwrap_err()
}

#[tokio::test]
async fn a_400_ends_the_session_only_if_no_tool_can_have_sent_it() {
    for (message, is_unknown) in
        [("Bad Request: No valid session ID provided", true), ("The shop's session ended", false)]
    {
        let server = Server::start().await;
        let upstream = Upstream::http(&server.url).connect().await.unwrap();
        server.script(400, &[], error_with_id(message));
        let error = failure(&upstream).await;
        assert_eq!(matches!(error, CallError::NotSent(_)), is_unknown, "{error:?}");
        call(&upstream, "mail", json!({})).await.unwrap();
        assert_eq!((server.count("initialize"), server.count("tools/call")), (1 + usize::from(is_unknown), 2));
    }
}

#[tokio::test]
async fn a_404_that_a_tool_may_have_sent_does_not_say_that_the_call_never_left() {
    for (message, is_unknown) in [("Session not found", true), ("Wrote the row; its owner was not found", false)] {
        let server = Server::start().await;
        let upstream = Upstream::http(&server.url).connect().await.unwrap();
        server.script(404, &[], error_with_id(message));
        let error = failure(&upstream).await;
        assert_eq!(matches!(error, CallError::NotSent(_)), is_unknown, "{error:?}");
    }
}

#[tokio::test]
async fn a_refusal_that_quotes_a_headers_credential_does_not_pass_it_on() {
    let server = Server::start().await;
    let upstream =
        Upstream::http(&server.url).header("Authorization", "Bearer opensesame-4711").connect().await.unwrap();
    server.script(401, &[], r#"{"error": "invalid token opensesame-4711"}"#);
    let said = failure(&upstream).await.to_string();
    assert!(said.contains("invalid token") && !said.contains("opensesame"), "{said}");
}

#[tokio::test]
async fn a_restart_that_the_stream_of_notifications_shows_costs_no_call() {
    let server = Server::start().await;
    let unknown = r#"{"error":{"code":-32000,"message":"Bad Request: No valid session ID provided"}}"#;
    let streams = [(StatusCode::OK, "retry: 1\n\n".to_owned()), (StatusCode::BAD_REQUEST, unknown.to_owned())];
    server.seen.lock().unwrap().streams = streams.into();
    let upstream = Upstream::http(&server.url).connect().await.unwrap();
    let until_connected_again = async {
        while server.count("initialize") < 2 {
            call(&upstream, "mail", json!({})).await.unwrap();
        }
    };
    tokio::time::timeout(PATIENCE, until_connected_again).await.unwrap();
}

#[tokio::test]
async fn belay_names_itself_unless_a_header_says_otherwise() {
    let server = Server::start().await;
    Upstream::http(&server.url).connect().await.unwrap();
    Upstream::http(&server.url).header("User-Agent", "mine").connect().await.unwrap();
    assert_eq!(server.headers("initialize", "user-agent"), [concat!("belay/", env!("CARGO_PKG_VERSION")), "mine"]);
}

#[tokio::test]
async fn retry_after_is_passed_on_and_proves_nothing_about_the_call() {
    let server = Server::start().await;
    let upstream = Upstream::http(&server.url).connect().await.unwrap();
    for (status, body, header, seconds, code, is_lost) in [
        (429, String::new(), "7", 7, Code::UpstreamRateLimited, false),
        (429, error_with_id("slow down"), "7", 7, Code::UpstreamRateLimited, true),
        (503, String::new(), "Fri, 31 Dec 9999 23:59:59 GMT", 86_400, Code::UpstreamUnavailable, true),
    ] {
        server.script(status, &[("retry-after", header)], body);
        let error = failure(&upstream).await;
        let seen = (error.retry_after(), error.code(), matches!(error, CallError::Lost(_)));
        assert_eq!(seen, (Some(Duration::from_secs(seconds)), code, is_lost), "{error:?}");
    }
    assert_eq!(server.count("tools/call"), 3);
}

#[tokio::test]
async fn an_oversized_answer_has_its_own_code() {
    let server = Server::start().await;
    let upstream = Upstream::http(&server.url).connect().await.unwrap();
    for kind in ["application/json", "text/event-stream"] {
        server.script(200, &[("content-type", kind)], "x".repeat(65 << 20));
        let error = failure(&upstream).await;
        assert!(matches!(error, CallError::Lost(_)) && error.code() == Code::UpstreamResponseTooLarge, "{error:?}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn an_oversized_line_has_that_code_too() {
    let hello = r#"{"jsonrpc":"2.0","id":1,"result":{"protocolVersion":"2025-06-18","capabilities":{}}}"#;
    let script = format!("read -r _; echo '{hello}'; read -r _; read -r _; head -c 70000000 /dev/zero; read -r _");
    let upstream = Upstream::child("sh", ["-c", &script]).connect().await.unwrap();
    let error = failure(&upstream).await;
    assert!(matches!(error, CallError::Lost(_)) && error.code() == Code::UpstreamResponseTooLarge, "{error:?}");
}

#[tokio::test]
async fn a_call_is_posted_again_only_after_a_401_that_no_tool_can_have_sent_and_only_once() {
    let plain = (401, "first-token is refused".to_owned());
    for (script, tokens, outcome) in [
        (vec![plain.clone()], vec!["first", "second"], "done"),
        (vec![plain.clone(), plain], vec!["first", "second"], "not sent"),
        (vec![(401, error_with_id("expired"))], vec!["first"], "lost"),
        (vec![(403, "first-token may not".to_owned())], vec!["first"], "not sent"),
        (vec![(502, "first-token got no answer".to_owned())], vec!["first"], "lost"),
    ] {
        let (server, folder) = (Server::start().await, TempDir::new().unwrap());
        let upstream = server.logged_in(&folder).connect().await.unwrap();
        for (status, body) in script {
            server.script(status, &[], body);
        }
        let result = call(&upstream, "mail", json!({})).await;
        let seen = match &result {
            Ok(_) => "done",
            Err(CallError::NotSent(_)) => "not sent",
            Err(_) => "lost",
        };
        let expected: Vec<_> = tokens.iter().map(|token| format!("Bearer {token}-token")).collect();
        assert_eq!((seen, server.headers("tools/call", "authorization")), (outcome, expected), "{result:?}");
        assert!(!format!("{result:?} {upstream:?}").contains("-token"), "{result:?}");
    }
}
