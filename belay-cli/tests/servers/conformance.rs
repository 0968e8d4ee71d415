//! The official MCP conformance suite on a fixture server, directly and through the proxy.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::process::{Child, Command, Stdio};

use serde_json::Value;

use crate::client::{PATIENCE, lines};
use crate::installed::{node_program, node_script};
use crate::site::{BELAY, Site};

const SCENARIOS: usize = 32;

/// A server that says on standard error where it listens.
struct Listening {
    child: Child,
    url: String,
}

impl Listening {
    fn start(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let log = lines(child.stderr.take().unwrap());
        let mut server = Self { child, url: String::new() };
        while server.url.is_empty() {
            let line = log.recv_timeout(PATIENCE).expect("the server has ended, or is silent");
            eprintln!("{line}");
            server.url = line.strip_prefix("listening on ").unwrap_or_default().to_owned();
        }
        server
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// The id and the status of each check in a scenario.
type Checks = BTreeSet<(String, String)>;

fn run_suite(site: &Site, url: &str, results: &str) -> BTreeMap<String, Checks> {
    let suite = node_program("conformance");
    let args = [&suite, "server", "--url", url, "--suite", "all", "--output-dir", results];
    eprintln!("{}", String::from_utf8_lossy(&site.command("node", &args).output().unwrap().stdout));
    let scenarios = fs::read_dir(site.path(results)).unwrap().map(|entry| {
        let folder = entry.unwrap().path();
        let checks: Vec<Value> = serde_json::from_slice(&fs::read(folder.join("checks.json")).unwrap()).unwrap();
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        // `INFO` is the suite's log of the traffic.
        let judged = checks.iter().filter(|check| check["status"] != "INFO");
        // The folder is named `server-SCENARIO-2030-01-01T00-00-00-000Z`.
        let name = folder.file_name().unwrap().to_str().unwrap().strip_prefix("server-").unwrap();
        let scenario = name.rsplitn(7, '-').last().unwrap().to_owned();
        (scenario, judged.map(|check| (text(&check["id"]), text(&check["status"]))).collect())
    });
    scenarios.collect()
}

fn worst(checks: &Checks) -> &'static str {
    let has = |wanted: &&str| checks.iter().any(|(_, status)| status == wanted);
    ["FAILURE", "WARNING", "SUCCESS"].into_iter().find(has).unwrap_or("NOTHING")
}

#[test]
#[ignore = "needs scripts/install-servers"]
fn every_scenario_passes_alike_directly_and_through_the_proxy() {
    let site = Site::new();
    let fixture = Listening::start(node_script("fixture-server.cjs"));
    let direct = run_suite(&site, &fixture.url, "direct");
    assert_eq!(direct.len(), SCENARIOS);
    let ends = direct.iter().map(|(scenario, checks)| (scenario.as_str(), worst(checks)));
    let unsound: Vec<_> = ends.filter(|(_, status)| *status != "SUCCESS").collect();
    assert_eq!(unsound, [], "{direct:#?}");

    site.belay(&["wrap", "--url", &fixture.url]);
    let proxy = Listening::start(site.command(BELAY, &["run", "--listen", "127.0.0.1:0"]));
    let proxied = run_suite(&site, &proxy.url, "proxied");
    assert_eq!(proxied.len(), SCENARIOS);
    let differing: Vec<_> = proxied.iter().filter(|(scenario, checks)| direct[*scenario] != **checks).collect();
    assert!(differing.is_empty(), "{differing:#?}");
}
