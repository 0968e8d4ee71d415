//! A wrapped notes server in a scratch folder, and a host that talks to it.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Output, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

pub(crate) const CONTRACTS: &str = r#"
- belay_contract: "0.2"
  tool: put
  reversibility: reversible
  effects: [{ type: update, resource: note, count: 1 }]
  capture: { as: note, tool: get, args: { name: $args.name } }
  undo: { tool: put, args: { name: $args.name, text: $state.note.text } }
- belay_contract: "0.2"
  tool: mail
  reversibility: irreversible
  effects: [{ type: send, resource: mail, recipients: $args.to }]
"#;

/// The note `plan`, as every desk starts with it.
pub(crate) const PLAN: &str = "one\ntwo\nthree\n";

pub(crate) struct Desk(TempDir);

pub(crate) struct Ran {
    pub(crate) code: i32,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl Desk {
    pub(crate) fn bare() -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        desk.write("server.py", include_str!("server.py"));
        desk.write("contracts.yaml", CONTRACTS);
        desk.write("notes.json", json!({ "plan": PLAN }).to_string());
        desk
    }

    pub(crate) fn wrapped() -> Self {
        let desk = Self::bare();
        desk.belay("wrap --contracts contracts.yaml --on-behalf-of dana -- python3 server.py").expect(0);
        desk
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    pub(crate) fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        fs::write(self.path(name), text).unwrap();
    }

    /// Null if there is no such file.
    pub(crate) fn read(&self, name: &str) -> Value {
        fs::read(self.path(name)).map(|bytes| serde_json::from_slice(&bytes).unwrap()).unwrap_or_default()
    }

    /// By name, with no content for a folder.
    pub(crate) fn files(&self) -> BTreeMap<String, Option<Vec<u8>>> {
        let entries = fs::read_dir(self.path("")).unwrap().map(Result::unwrap);
        entries.map(|entry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).ok())).collect()
    }

    /// Presses Ctrl-C once the command has made a scratch ledger here.
    pub(crate) fn interrupt(&self, command: &mut Command) -> Ran {
        let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let is_scratch =
            |name: &String| name.starts_with("belay-scratch-") && self.path(name).join("belay.db").exists();
        await_that("a scratch ledger is made", || self.files().keys().any(is_scratch));
        signal(&child, "INT");
        child.wait_with_output().unwrap().into()
    }

    /// Waits for the server to make a file.
    pub(crate) fn await_file(&self, name: &str) {
        await_that(name, || self.path(name).exists());
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_belay"));
        command.args(line.split(' ')).current_dir(self.path("")).env_remove("CLICOLOR_FORCE");
        command
    }

    pub(crate) fn belay(&self, line: &str) -> Ran {
        self.command(line).stdin(Stdio::null()).output().unwrap().into()
    }

    pub(crate) fn host(&self) -> Host {
        Host::start(&mut self.command("run"))
    }
}

fn await_that(what: &str, holds: impl Fn() -> bool) {
    let held = (0..3_000).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(10));
        holds()
    });
    assert!(held, "{what}");
}

pub(crate) fn signal(child: &Child, name: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]).status().unwrap().success());
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code().unwrap(), out, err }
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn expect(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}\n{}", self.out, self.err);
        self
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap()
    }

    /// The code of the error that `--json` has printed.
    pub(crate) fn error_code(&self) -> Value {
        serde_json::from_str::<Value>(&self.err).unwrap()["error"]["code"].take()
    }

    /// The command line that the output suggests, and that starts with `start`.
    #[track_caller]
    pub(crate) fn suggested(&self, start: &str) -> &str {
        let at = self.out.find(&format!("belay {start}")).unwrap_or_else(|| panic!("{}", self.out));
        self.out[at + "belay ".len()..].split([',', '(', '`', '\n']).next().unwrap().trim_end()
    }

    /// The output, without what differs from run to run.
    pub(crate) fn steady(&self) -> String {
        let word = |word: &str| match word.trim_end_matches(|c: char| !c.is_alphanumeric()) {
            id if id.starts_with("s_") || id.starts_with("ap_") => word.replace(id, "ID"),
            _ => word.to_owned(),
        };
        let line =
            |line: &str| line.split(", started ").next().unwrap().split(' ').map(word).collect::<Vec<_>>().join(" ");
        self.out.lines().map(line).collect::<Vec<_>>().join("\n")
    }
}

pub(crate) struct Host {
    pub(crate) proxy: Child,
    replies: BufReader<ChildStdout>,
    asked: u64,
}

impl Host {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut proxy = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let mut host = Self { replies: BufReader::new(proxy.stdout.take().unwrap()), proxy, asked: 0 };
        host.ask("initialize", json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "host", "version": "1" } }));
        host.send(json!({ "method": "notifications/initialized" }));
        host
    }

    pub(crate) fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        writeln!(self.proxy.stdin.as_mut().unwrap(), "{message}").unwrap();
    }

    pub(crate) fn ask(&mut self, method: &str, params: Value) -> Value {
        self.asked += 1;
        self.send(json!({ "id": self.asked, "method": method, "params": params }));
        let mut replies =
            (&mut self.replies).lines().map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
        replies.find(|reply| reply["id"] == self.asked).unwrap()["result"].take()
    }

    /// Returns Belay's account of the call.
    pub(crate) fn call(&mut self, tool: &str, args: Value) -> Value {
        self.ask("tools/call", json!({ "name": tool, "arguments": args }))["_meta"]["belay/outcome"].take()
    }

    pub(crate) fn put(&mut self, name: &str, text: &str) -> Value {
        self.call("put", json!({ "name": name, "text": text }))
    }

    pub(crate) fn mail(&mut self) -> Value {
        self.call("mail", json!({ "to": ["a@example.org", "b@example.org"] }))
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        drop(self.proxy.stdin.take());
        self.proxy.wait().unwrap();
    }
}
