//! What a running `belay serve` tells Prometheus, its log and a collector, and what it keeps from them.

use std::fs::{self, File};
use std::io::{BufRead as _, BufReader, Read as _, Write as _};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{StatusCode, Uri};
use serde_json::{Value, json};
use sqlx::Connection as _;

use crate::fixture::{Desk, signal};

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

struct Served {
    desk: Desk,
    child: Child,
    address: String,
    token: String,
    /// The bodies that reached `/v1/traces`.
    exported: Arc<Mutex<Vec<u8>>>,
}

impl Served {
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
        let token = desk.belay("token hush-subject --role hush-role").expect(0).out.trim().to_owned();

        let mut command = desk.command("serve --dev --listen 127.0.0.1:0 --log debug --json");
        command.env_clear().envs(exports.then_some(("OTEL_EXPORTER_OTLP_ENDPOINT", peer)));
        let mut child = command.stdout(Stdio::piped()).stderr(File::create(desk.path("log")).unwrap()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next();
        let line = line.unwrap_or_else(|| panic!("{:?}", fs::read_to_string(desk.path("log")))).unwrap();
        let address =
            serde_json::from_str::<Value>(&line).unwrap()["listening"].as_str().unwrap().replace("http://", "");
        Self { desk, child, address, token, exported }
    }

    fn ask(&self, line: &str, token: &str, body: &str) -> (u16, String) {
        let (mut stream, mut answer) = (TcpStream::connect(&self.address).unwrap(), String::new());
        let headers = format!("Host: {}\r\nAuthorization: Bearer {token}\r\nConnection: close", self.address);
        let request = format!("{line} HTTP/1.1\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(request.as_bytes()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
    }

    fn call(&self, tool: &str, text: Value) -> (u16, String) {
        let key = (tool == "zebra_write").then_some("hush-key");
        let body = json!({ "tool": tool, "arguments": { "text": text }, "idempotency_key": key });
        self.ask("POST /v1/sessions/hush-session/calls", &self.token, &body.to_string())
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
        assert_eq!(self.ask("POST /v1/execute", &self.token, "{ hush").0, 422);
        assert_eq!(self.ask("GET /v1/tools?hush", &format!("{}hush", self.token), "").0, 401);
        assert_eq!(self.ask("GET /hush", &self.token, "").0, 404);
        assert_eq!(self.ask("GET /metrics", &self.token, "").0, 401);

        let ledger = format!("sqlite:{}", self.desk.path("belay.db").display());
        let mut ledger = sqlx::SqliteConnection::connect(&ledger).await.unwrap();
        let breaks = "CREATE TRIGGER broken BEFORE UPDATE ON sessions BEGIN SELECT RAISE(ABORT, 'broken'); END";
        sqlx::raw_sql(breaks).execute(&mut ledger).await.unwrap();
        assert_eq!(self.call("hush_tool", "hush-text".into()).0, 503);
        serde_json::from_str::<Value>(&first).unwrap()["request_id"].as_str().unwrap().into()
    }

    fn stop(&mut self) {
        signal(&self.child, "TERM");
        assert!(self.child.wait().unwrap().success());
    }

    fn assert_discreet(&self, text: &str) {
        for private in self.token.split('.').chain([PRIVATE]) {
            assert!(!text.contains(private), "{private} is in {text}");
        }
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// The metrics and labels in a query or a legend.
fn names(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with(|c: char| c.is_ascii_alphabetic()) && !PROMQL.contains(word))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn all_that_the_dashboard_uses_is_exported_and_nothing_private_is() {
    let mut served = Served::start(false).await;
    assert!(served.ask("GET /metrics", METRICS_TOKEN, "").1.contains("\nbelay_store_failures_total 0\n"));
    let request = served.drive().await;
    let (status, metrics) = served.ask("GET /metrics", METRICS_TOKEN, "");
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
    served.assert_discreet(&metrics);

    served.stop();
    let log = fs::read_to_string(served.desk.path("log")).unwrap();
    served.assert_discreet(&log);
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
    assert!(served.exported.lock().unwrap().is_empty());
}

/// Protobuf keeps text as it is, so the bytes can be searched.
#[cfg(feature = "otlp")]
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn spans_reach_a_collector_and_hold_nothing_private() {
    let mut served = Served::start(true).await;
    let request = served.drive().await;
    served.stop();
    let exported = String::from_utf8_lossy(&served.exported.lock().unwrap()).into_owned();
    for text in
        ["service.name", "belay.request", "belay.call", "belay.attempt", "zebra_write", "circuit_open", &request]
    {
        assert!(exported.contains(text), "{text} is not in {exported:?}");
    }
    served.assert_discreet(&exported);
}
