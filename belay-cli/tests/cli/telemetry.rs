//! What a running `belay serve` tells Prometheus, its log and a collector, and what it keeps from them.

use std::fs;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{StatusCode, Uri};
use serde_json::{Value, json};
use sqlx::Connection as _;

use crate::fixture::{Desk, signal};
use crate::serving::{Served, token};

const DASHBOARD: &str = include_str!("../../../deploy/grafana/dashboards/belay.json");
const PROMQL: [&str; 5] = ["by", "histogram_quantile", "increase", "rate", "sum"];
/// It is in every argument, result, key, principal, path and unknown name here.
const PRIVATE: &str = "hush";
/// It is in the names of the tools, which only a span may hold.
const TOOL: &str = "zebra";
const METRICS_TOKEN: &str = "hush-0123456789abcdef";
const CONTRACTS: &str = r#"
- { belay_contract: "0.2", tool: zebra_read, reversibility: irreversible, effects: &read [{ type: read, resource: a, count: 1 }] }
- { belay_contract: "0.2", tool: zebra_down, reversibility: irreversible, effects: *read }
- belay_contract: "0.2"
  tool: zebra_write
  reversibility: irreversible
  input_schema: { type: object, properties: { text: { type: string } } }
  effects: [{ type: update, resource: a, count: 1 }]
"#;

struct Watched {
    served: Served,
    desk: Desk,
    token: String,
    /// The bodies that reached `/v1/traces`.
    exported: Arc<Mutex<Vec<u8>>>,
}

impl Watched {
    /// One server of the test's is both the tools and the collector.
    async fn start(exports: bool) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (peer, exported) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(Mutex::new(Vec::new())));
        let collected = exported.clone();
        let answer = async move |uri: Uri, body: Bytes| {
            if uri.path() == "/v1/traces" {
                collected.lock().unwrap().extend(body);
                return (StatusCode::OK, [("content-type", "application/x-protobuf")], "");
            }
            let status = if uri.path().ends_with("down") { StatusCode::BAD_GATEWAY } else { StatusCode::OK };
            (status, [("content-type", "application/json")], r#"{"text": "hush-result"}"#)
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());

        let desk = Desk::bare();
        let bind = |path| json!({ "url": format!("{peer}/hush-{path}"), "allow_http": true, "allow_addresses": ["127.0.0.1"] });
        let config = json!({
            "contracts": ["contracts.yaml"],
            "policy": "policy.yaml",
            "http": { "tools": { "zebra_read": bind("read"), "zebra_write": bind("write"), "zebra_down": bind("down") } },
            "serve": { "metrics_token": "metrics.token" },
        });
        desk.write("belay.wrap.json", config.to_string());
        desk.write("contracts.yaml", CONTRACTS);
        desk.write("policy.yaml", "{ defaults: { irreversible: allow }, circuits: [{ match: '*', failures: 1 }] }");
        desk.write("metrics.token", format!("{METRICS_TOKEN}\n"));
        let token = token(&desk, "hush-subject --role hush-role");
        let mut command = desk.command("serve --dev --listen 127.0.0.1:0 --log debug");
        command.env_clear().envs(exports.then_some(("OTEL_EXPORTER_OTLP_ENDPOINT", peer)));
        Self { served: Served::spawn(&desk, &mut command), desk, token, exported }
    }

    fn call(&self, tool: &str, text: Value) -> (u16, String) {
        let key = (tool == "zebra_write").then_some("hush-key");
        let body = json!({ "tool": tool, "arguments": { "text": text }, "idempotency_key": key });
        self.served.ask("POST /v1/sessions/hush-session/calls", &self.token, body)
    }

    /// Returns the request id of its first call.
    async fn drive(&self) -> String {
        let (status, first) = self.call("zebra_read", "hush-text".into());
        assert!(status == 200 && first.contains("hush-result"), "{first}");
        for (tool, text, status) in [
            ("zebra_write", json!("hush-text"), 200),
            ("zebra_write", json!("hush-text"), 200),
            ("zebra_write", json!("hush-other"), 409),
            ("zebra_write", json!(["hush-text"]), 422),
            ("zebra_down", json!("hush-text"), 503),
            ("zebra_down", json!("hush-text"), 503),
            ("hush_tool", json!("hush-text"), 404),
        ] {
            let answer = self.call(tool, text);
            assert_eq!(answer.0, status, "{tool}: {}", answer.1);
        }
        assert_eq!(self.served.ask("POST /v1/execute", &self.token, "{ hush").0, 422);
        assert_eq!(self.served.ask("GET /v1/tools?hush", &format!("{}hush", self.token), "").0, 401);
        assert_eq!(self.served.ask("GET /hush", &self.token, "").0, 404);
        assert_eq!(self.served.ask("GET /metrics", &self.token, "").0, 401);

        let ledger = format!("sqlite:{}", self.desk.path("belay.db").display());
        let mut ledger = sqlx::SqliteConnection::connect(&ledger).await.unwrap();
        let breaks = "CREATE TRIGGER broken BEFORE UPDATE ON sessions BEGIN SELECT RAISE(ABORT, 'broken'); END";
        sqlx::raw_sql(breaks).execute(&mut ledger).await.unwrap();
        assert_eq!(self.call("hush_tool", "hush-text".into()).0, 503);
        serde_json::from_str::<Value>(&first).unwrap()["request_id"].as_str().unwrap().into()
    }

    fn stop(&mut self) {
        signal(&self.served.child, "TERM");
        assert!(self.served.child.wait().unwrap().success());
    }

    fn assert_discreet(&self, text: &str) {
        for private in self.token.split('.').chain([PRIVATE]) {
            assert!(!text.contains(private), "{private} is in {text}");
        }
    }
}

/// The metrics and labels in a query or a legend.
fn names(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with(|c: char| c.is_ascii_alphabetic()) && !PROMQL.contains(word))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn all_that_the_dashboard_uses_is_exported_and_nothing_private_is() {
    let mut watched = Watched::start(false).await;
    assert!(watched.served.ask("GET /metrics", METRICS_TOKEN, "").1.contains("\nbelay_store_failures_total 0\n"));
    let request = watched.drive().await;
    let (status, metrics) = watched.served.ask("GET /metrics", METRICS_TOKEN, "");
    assert_eq!(status, 200);
    let counted: Vec<_> = metrics.lines().filter(|line| !line.ends_with(" 0")).collect();
    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    assert_eq!(panels.len(), 7);
    for target in panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap()) {
        let [query, legend] = ["expr", "legendFormat"].map(|key| target[key].as_str().unwrap());
        let (used, labels): (Vec<_>, Vec<_>) = names(query).partition(|name| name.starts_with("belay_"));
        let [metric] = used[..] else { panic!("{query}") };
        let has_labels = |line: &str| labels.iter().all(|label| line.replace('{', ",").contains(&format!(",{label}=")));
        let is_series = |line: &&str| line.split(['{', ' ']).next() == Some(metric) && has_labels(line);
        assert!(counted.iter().any(is_series), "{query} finds nothing in\n{metrics}");
        assert!(legend.split("{{").skip(1).all(|part| labels.contains(&names(part).next().unwrap())), "{legend}");
    }
    let route = r#"belay_http_requests_total{route="/v1/sessions/{session}/calls",outcome="success"} 3"#;
    assert!(counted.contains(&route) && counted.contains(&r#"belay_circuits{state="open"} 1"#), "{metrics}");
    assert!(!metrics.contains(TOOL) && !metrics.contains(&request), "{metrics}");
    watched.assert_discreet(&metrics);

    watched.stop();
    let log = fs::read_to_string(watched.desk.path("serve.log")).unwrap();
    watched.assert_discreet(&log);
    let mut lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let answered = lines.iter().find(|line| line["span"]["request_id"] == *request).unwrap();
    assert!(answered["fields"]["message"] == "belay.answered" && answered["fields"]["status"] == 200, "{answered}");
    for event in ["belay.unauthenticated", "belay.circuit", "belay.claim", "the store failed"] {
        assert!(lines.iter().any(|line| line["fields"]["message"] == event), "{event} is not in\n{log}");
    }
    for line in &mut lines {
        line["span"]["tool"].take();
        assert!(!line.to_string().contains(TOOL), "{line}");
    }
    assert!(watched.exported.lock().unwrap().is_empty());
}

/// Protobuf keeps text as it is, so the bytes can be searched.
#[cfg(feature = "otlp")]
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn spans_reach_a_collector_and_hold_nothing_private() {
    let mut watched = Watched::start(true).await;
    let request = watched.drive().await;
    watched.stop();
    let exported = String::from_utf8_lossy(&watched.exported.lock().unwrap()).into_owned();
    for text in
        ["service.name", "belay.request", "belay.call", "belay.attempt", "zebra_write", "circuit_open", &request]
    {
        assert!(exported.contains(text), "{text} is not in {exported:?}");
    }
    watched.assert_discreet(&exported);
}
