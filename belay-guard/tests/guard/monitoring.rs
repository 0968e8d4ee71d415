//! Alerts, judged by what a webhook on loopback receives.

use std::collections::VecDeque;
use std::fs;
use std::future::pending;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use belay_guard::{Cycle, Monitor, RunOptions, Severity, history};
use serde_json::{Value, json};
use tempfile::TempDir;

/// Has one tool, which answers everyone with the contents of a file.
const SERVER: &str = r#"
while read -r line; do
  id=$(expr "$line" : '.*"id":\([^,}]*\)') || [ "$id" = 0 ] || continue
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}';;
    *'"tools/list"'*) result='{"tools":[{"name":"look","inputSchema":{"type":"object"}}]}';;
    *) result=$(cat "$1");;
  esac
  echo "{\"jsonrpc\":\"2.0\",\"id\":$id,\"result\":$result}"
done
"#;

struct Watch {
    folder: TempDir,
    url: String,
    received: Arc<Mutex<Vec<Value>>>,
    /// The statuses to answer with, before 200.
    answers: Arc<Mutex<VecDeque<u16>>>,
}

impl Watch {
    /// The server lets in two identities that the contract does not.
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/hush-hook", listener.local_addr().unwrap());
        let watch =
            Self { folder: tempfile::tempdir().unwrap(), url, received: Arc::default(), answers: Arc::default() };
        let (received, answers) = (watch.received.clone(), watch.answers.clone());
        std::thread::spawn(move || {
            for mut stream in listener.incoming().map(|stream| BufReader::new(stream.unwrap())) {
                let head: Vec<_> =
                    (&mut stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
                let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
                let mut body = vec![0; length.parse().unwrap()];
                stream.read_exact(&mut body).unwrap();
                received.lock().unwrap().push(serde_json::from_slice(&body).unwrap());
                let status = answers.lock().unwrap().pop_front().unwrap_or(200);
                write!(stream.get_mut(), "HTTP/1.1 {status} \r\nlocation: /moved\r\nconnection: close\r\n\r\n")
                    .unwrap();
            }
        });
        watch.write("answer", r#"{"content":[]}"#);
        watch.contract(|_| {});
        watch
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.folder.path().join(name), text).unwrap();
    }

    fn contract(&self, change: impl FnOnce(&mut Value)) {
        let args = json!(["-c", SERVER, "server", self.folder.path().join("answer")]);
        let mut contract = json!({
            "version": 1,
            "server": { "name": "gate", "transport": "stdio", "command": "sh", "args": args },
            "identities": { "a": {}, "b": {} },
            "tools": { "look": { "permitted_identities": [], "read_only": true } },
            "safety": { "allowed_stdio_commands": ["sh"] },
            "reports": { "formats": [] },
            "alerts": { "enabled": true, "webhook_url": self.url },
        });
        change(&mut contract);
        self.write("contract.yaml", &contract.to_string());
    }

    fn monitor(&self) -> Monitor {
        let path = |name| self.folder.path().join(name);
        Monitor::new(path("contract.yaml"), RunOptions::default().output(path("runs")).database(path("db")))
    }

    /// Returns the ids that were posted in one cycle.
    async fn cycle(&self, monitor: &mut Monitor) -> (Vec<String>, Cycle) {
        self.received.lock().unwrap().clear();
        let cycle = monitor.cycle(pending()).await;
        let received = self.received.lock().unwrap();
        (received.iter().map(|alert| alert["finding"]["test_id"].as_str().unwrap().into()).collect(), cycle)
    }

    async fn posted(&self) -> Vec<String> {
        self.cycle(&mut self.monitor()).await.0
    }
}

const BOTH: [&str; 2] = ["AUTH-LOOK-A", "AUTH-LOOK-B"];

#[tokio::test]
async fn a_finding_is_sent_once_and_again_if_it_was_fixed_and_comes_back() {
    let watch = Watch::new();
    let (posted, cycle) = watch.cycle(&mut watch.monitor()).await;
    assert_eq!(posted, BOTH);
    let (alert, report) = (watch.received.lock().unwrap()[0].clone(), cycle.run.unwrap().report);
    assert!(alert["text"].as_str().unwrap().starts_with("Belay Guard: CRITICAL AUTH-LOOK-A on gate (stdio:sh): "));
    assert_eq!((&alert["run_id"], &alert["finding"]), (&json!(report.run_id), &json!(report.ranked()[0])));
    assert!(watch.posted().await.is_empty());

    watch.contract(|contract| contract["tools"]["look"]["permitted_identities"] = json!(["a"]));
    assert!(watch.posted().await.is_empty());
    watch.contract(|_| {});
    assert_eq!(watch.posted().await, ["AUTH-LOOK-A"]);
    assert_eq!(history(watch.folder.path().join("db"), 3).await.unwrap().len(), 3);
}

#[tokio::test]
async fn repeats_follow_the_contract_and_another_server_with_the_same_target_is_not_one() {
    let watch = Watch::new();
    watch.posted().await;
    for (key, value, count) in
        [("repeat_after_hours", json!(1), 0), ("repeat_after_hours", json!("1e-9"), 2), ("only_new", json!(false), 2)]
    {
        watch.contract(|contract| contract["alerts"][key] = value);
        assert_eq!(watch.posted().await.len(), count, "{key}");
    }
    watch.contract(|contract| contract["server"]["name"] = json!("other"));
    assert_eq!(watch.posted().await, BOTH);
}

#[tokio::test]
async fn flags_beat_the_contract() {
    let watch = Watch::new();
    // The outcome is unknown, which is of medium severity.
    watch.write("answer", r#"{"content":[],"isError":true}"#);
    assert!(watch.posted().await.is_empty());
    watch.contract(|contract| contract["alerts"]["enabled"] = json!(false));
    let mut monitor = watch.monitor().minimum_severity(Severity::Medium);
    assert!(watch.cycle(&mut monitor).await.0.is_empty());
    let posted = watch.cycle(&mut monitor.webhook_url(watch.url.clone()).unwrap()).await.0;
    assert!(posted.iter().filter(|id| id.starts_with("AUTH")).eq(BOTH));
}

#[tokio::test]
async fn a_webhook_that_fails_costs_no_alert_and_its_url_is_not_shown() {
    let watch = Watch::new();
    watch.answers.lock().unwrap().extend([307, 503]);
    let (posted, cycle) = watch.cycle(&mut watch.monitor()).await;
    assert_eq!(posted, ["AUTH-LOOK-A", "AUTH-LOOK-B", "AUTH-LOOK-B"]);
    let faults = format!("{:?}", cycle.faults);
    assert!(faults.contains("AUTH-LOOK-A (it answered 307") && !faults.contains("hush"), "{faults}");
    assert_eq!(watch.posted().await, ["AUTH-LOOK-A"]);
}

#[tokio::test]
async fn a_cycle_that_cannot_start_is_an_alert_and_clears_no_other() {
    let watch = Watch::new();
    let mut monitor = watch.monitor().minimum_severity(Severity::Critical);
    watch.cycle(&mut monitor).await;
    for _ in 0..2 {
        watch.write("contract.yaml", "version: [");
        assert_eq!(watch.cycle(&mut monitor).await.0, ["MONITOR-001"]);
        assert!(watch.cycle(&mut monitor).await.0.is_empty());
        watch.contract(|_| {});
        assert!(watch.cycle(&mut monitor).await.0.is_empty());
    }
}

#[tokio::test]
async fn a_history_that_is_no_database_is_left_alone_and_the_webhook_hears_of_it() {
    let (watch, text) = (Watch::new(), "some notes of the user's, which are long enough to be read as a header");
    watch.write("db", text);
    let (posted, cycle) = watch.cycle(&mut watch.monitor()).await;
    assert_eq!(posted, ["MONITOR-001"]);
    assert!(cycle.run.unwrap_err().to_string().contains("as the history of runs"));
    assert_eq!(fs::read_to_string(watch.folder.path().join("db")).unwrap(), text);
}

#[tokio::test]
async fn a_run_that_is_cut_short_alerts_nobody() {
    let watch = Watch::new();
    let cycle = watch.monitor().minimum_severity(Severity::Info).cycle(async {}).await;
    assert!(cycle.stopped && cycle.run.is_ok() && watch.received.lock().unwrap().is_empty());
}
