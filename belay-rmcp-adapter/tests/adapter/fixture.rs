//! Runs `server.py` in a scratch folder, and reads what it received.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use belay::{CallError, Governor, Principal, Reply, Request, Transport as _, Value};
use belay_rmcp_adapter::{Proxy, Upstream, UpstreamBuilder};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt as _, BufReader};
use tokio::process::{Child, Command};

pub(crate) const ERAS: [&str; 2] = ["legacy", "modern"];
/// The eras of a server and its client.
pub(crate) const PAIRS: [(&str, &str); 4] =
    [("legacy", "legacy"), ("legacy", "modern"), ("modern", "legacy"), ("modern", "modern")];
/// A value that `serde_json` would change, and Python does not.
pub(crate) const AWKWARD: &str = r#"{"z":18446744073709551617,"a":"\ud83c"}"#;

/// Only there so that a broken test ends.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Server {
    folder: TempDir,
    era: &'static str,
}

impl Server {
    pub(crate) fn new(era: &'static str) -> Self {
        Self { folder: TempDir::new().unwrap(), era }
    }

    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub(crate) fn child(&self) -> UpstreamBuilder {
        child_in(self.folder(), self.era)
    }

    /// Returns the process, which ends when it is dropped, and its URL.
    pub(crate) async fn listen(&self) -> (Child, String) {
        let mut command = Command::new("python3");
        command.arg(beside("server.py")).arg(self.folder()).args([self.era, "http"]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let port = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
        (child, format!("http://127.0.0.1:{port}/mcp"))
    }

    pub(crate) fn fault(&self, part: &str, kind: &str) {
        fs::write(self.folder().join(format!("fault.{part}")), kind).unwrap();
    }

    pub(crate) fn release(&self) {
        fs::write(self.folder().join("release"), "").unwrap();
    }

    /// Returns all that the server received, with no white space.
    pub(crate) fn wire(&self) -> String {
        self.lines("received.jsonl").concat().replace(' ', "")
    }

    pub(crate) fn messages(&self) -> Vec<Value> {
        self.lines("received.jsonl").iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub(crate) fn received(&self, method: &str) -> Vec<Value> {
        self.messages().into_iter().filter(|message| message["method"] == method).collect()
    }

    pub(crate) fn calls(&self, tool: &str) -> Vec<Value> {
        self.received("tools/call").into_iter().filter(|call| call["params"]["name"] == tool).collect()
    }

    pub(crate) fn pids(&self) -> Vec<String> {
        self.lines("pids")
    }

    /// Leaves out a line that is still being written.
    fn lines(&self, file: &str) -> Vec<String> {
        let text = fs::read_to_string(self.folder().join(file)).unwrap_or_default();
        text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n')).map(String::from).collect()
    }
}

pub(crate) fn child_in(folder: &Path, era: &str) -> UpstreamBuilder {
    Upstream::child("python3", [beside("server.py"), folder.into(), era.into()])
}

pub(crate) fn beside(file: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/adapter").join(file)
}

pub(crate) async fn govern(upstream: UpstreamBuilder) -> (Governor, Proxy) {
    let upstream = upstream.connect().await.unwrap();
    let contracts = belay::load_contracts([beside("contracts.yaml")]).unwrap();
    let governor = Governor::builder().contracts(contracts).transport(upstream.clone()).build().unwrap();
    let session = governor.start(Principal::new("agent").unwrap()).await.unwrap();
    (governor, Proxy::new(session, upstream))
}

pub(crate) async fn call(upstream: &Upstream, tool: &str, args: Value) -> Result<Reply, CallError> {
    tokio::time::timeout(PATIENCE, upstream.call(&Request::new(tool, args))).await.expect("the call never ended")
}

pub(crate) async fn until(what: &str, holds: impl Fn() -> bool) {
    let polling = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    assert!(tokio::time::timeout(PATIENCE, polling).await.is_ok(), "waited in vain for {what}");
}
