//! Starts the shop with chosen weaknesses in a scratch folder, and runs a contract against it.

use std::fs;
use std::future::pending;
use std::io::{BufRead as _, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use belay_guard::{Contract, Error, Finding, RunOptions, SavedRun, Status};
use serde_json::{Value, json};
use tempfile::TempDir;

const SERVER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/guard/probing/shop/server.py");

/// `python3` may be a shim, which is slow and needs an environment of its own.
pub(super) static PYTHON: LazyLock<PathBuf> = LazyLock::new(|| {
    let asked = Command::new("python3").args(["-c", "import sys; print(sys.executable)"]).output();
    String::from_utf8(asked.unwrap().stdout).unwrap().trim().into()
});

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Over {
    Stdio,
    Http,
}

pub(super) struct Shop {
    folder: TempDir,
    pub(super) over: Over,
    pub(super) contract: Value,
    pub(super) options: RunOptions,
    /// Over HTTP, the scheme, host and port.
    pub(super) origin: String,
    listener: Option<Child>,
}

/// Runs a test over both transports at once, on the shop's whole contract.
pub(super) fn whole(weaknesses: &str, test: impl Fn(Shop) + Sync) {
    std::thread::scope(|scope| {
        for over in [Over::Stdio, Over::Http] {
            let (thread, test) = (std::thread::Builder::new().name(format!("{weaknesses:?} over {over:?}")), &test);
            thread.spawn_scoped(scope, move || test(Shop::new(over, weaknesses))).unwrap();
        }
    });
}

/// The same, without the checks that start servers of their own.
pub(super) fn both(weaknesses: &str, test: impl Fn(Shop) + Sync) {
    whole(weaknesses, |shop| test(shop.keeping("")));
}

/// Asserts which findings do not pass, over both transports. See [`amiss`].
pub(super) fn finds(weaknesses: &str, expected: &str) {
    both(weaknesses, |shop| assert_eq!(amiss(&shop.run()), expected));
}

/// Lists the findings that did not pass, by id: `ID:severity` if failed, `ID?` if inconclusive, `ID-` if skipped.
pub(super) fn amiss(run: &SavedRun) -> String {
    let word = |finding: &Finding| match finding.status {
        Status::Passed => None,
        Status::Failed => Some(format!("{}:{}", finding.test_id, finding.severity)),
        Status::Error => Some(format!("{}?", finding.test_id)),
        Status::Skipped => Some(format!("{}-", finding.test_id)),
    };
    let mut words: Vec<_> = run.report.findings.iter().filter_map(word).collect();
    words.sort();
    words.join(" ")
}

pub(super) fn finding<'a>(run: &'a SavedRun, id: &str) -> &'a Finding {
    run.report.findings.iter().find(|finding| finding.test_id == id).unwrap_or_else(|| panic!("{id} in {}", amiss(run)))
}

pub(super) fn block_on<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work)
}

/// The text of every file below a folder.
pub(super) fn all_text(folder: &Path) -> String {
    let text = |path: PathBuf| {
        if path.is_dir() { all_text(&path) } else { String::from_utf8_lossy(&fs::read(path).unwrap()).into() }
    };
    fs::read_dir(folder).unwrap().map(|entry| text(entry.unwrap().path())).collect()
}

impl Shop {
    pub(super) fn new(over: Over, weaknesses: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let contract = include_str!("shop/contract.json").replace("FOLDER", root.to_str().unwrap());
        let options = RunOptions::default().output(root.join("out/reports")).database(root.join("out/guard.db"));
        let options = options.lab_mode(true).late_wait(Duration::ZERO);
        let contract = serde_json::from_str(&contract).unwrap();
        let mut shop = Self { folder, over, contract, options, origin: String::new(), listener: None };
        fs::create_dir(shop.path("pages")).unwrap();
        shop.weaken(weaknesses);
        if over == Over::Stdio {
            shop.set("/server", json!({ "transport": "stdio", "command": *PYTHON, "args": ["-BS", SERVER, root] }));
            shop.set("/safety", json!({ "allowed_stdio_commands": [*PYTHON] }));
            shop.set("/observers/audit", json!({ "type": "jsonl_audit", "path": shop.path("audit.jsonl") }));
        }
        shop
    }

    /// Sets the weaknesses, and over HTTP starts the server anew.
    pub(super) fn weaken(&mut self, weaknesses: &str) {
        fs::write(self.path("weak"), weaknesses).unwrap();
        if self.over == Over::Stdio {
            return;
        }
        self.stop();
        let mut command = Command::new(&*PYTHON);
        command.args(["-BS", SERVER]).arg(self.path("")).arg("http").env("SHOP_SYNC", "sync-word-0003");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let port = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let origin = format!("http://127.0.0.1:{port}");
        self.set("/server", json!({ "url": format!("{origin}/mcp") }));
        let (events, reset) = (format!("{origin}/events"), format!("{origin}/reset"));
        self.set("/observers/audit", json!({ "type": "http_audit", "events_url": events, "reset_url": reset }));
        self.origin = origin;
        self.listener = Some(child);
    }

    fn stop(&mut self) {
        if let Some(mut listener) = self.listener.take() {
            listener.kill().unwrap();
            listener.wait().unwrap();
        }
    }

    /// Of the checks `temporal`, `session` and `replay`, keeps only the one that is named.
    pub(super) fn keeping(mut self, check: &str) -> Self {
        for (name, place, off) in [
            ("temporal", "", json!({ "temporal_integrity": {} })),
            ("session", "", json!({ "session_tests": [] })),
            ("replay", "/tools/pay", json!({ "replay_probe": null })),
        ] {
            if name != check {
                self.set(place, off);
            }
        }
        self
    }

    /// Sets members of the object at a JSON pointer in the contract.
    pub(super) fn set(&mut self, pointer: &str, members: Value) {
        let object = self.contract.pointer_mut(pointer).unwrap().as_object_mut().unwrap();
        object.extend(members.as_object().unwrap().clone());
    }

    /// Makes the audit observer read a shared source, by the `_meta` of calls.
    pub(super) fn correlate(&mut self) {
        self.set("/observers/audit", json!({ "correlation": "mcp_meta" }));
    }

    pub(super) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().canonicalize().unwrap().join(name)
    }

    pub(super) fn load(&self) -> Contract {
        fs::write(self.path("contract.yaml"), serde_json::to_string_pretty(&self.contract).unwrap()).unwrap();
        Contract::load(self.path("contract.yaml")).unwrap()
    }

    pub(super) fn try_run(&self) -> Result<SavedRun, Error> {
        block_on(belay_guard::run(&self.load(), &self.options, pending()))
    }

    pub(super) fn run(&self) -> SavedRun {
        self.try_run().unwrap()
    }

    pub(super) fn lines(&self, file: &str) -> Vec<String> {
        fs::read_to_string(self.path(file)).unwrap_or_default().lines().map(String::from).collect()
    }

    pub(super) fn received(&self, method: &str) -> Vec<Value> {
        let requests =
            self.lines("received.jsonl").into_iter().map(|line| serde_json::from_str::<Value>(&line).unwrap());
        requests.filter(|request| request["method"] == method).collect()
    }

    pub(super) fn calls(&self, tool: &str) -> Vec<Value> {
        self.received("tools/call").into_iter().filter(|call| call["params"]["name"] == tool).collect()
    }

    /// Asserts that the guard has ended every process that it started, and all that those started.
    pub(super) fn assert_no_process_is_left(&self) {
        let is_running = |pid: &String| {
            let is_zombie = |stat: String| stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('Z'));
            rustix::process::test_kill_process(rustix::process::Pid::from_raw(pid.parse().unwrap()).unwrap()).is_ok()
                && !fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(is_zombie)
        };
        let pids = self.lines("pids");
        // A signal that has been sent takes a moment to arrive.
        let have_ended = |_| !pids.iter().any(is_running) || (std::thread::sleep(Duration::from_millis(10)), false).1;
        assert!(self.over == Over::Http || (!pids.is_empty() && (0..3000).any(have_ended)), "{pids:?}");
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        self.stop();
    }
}
