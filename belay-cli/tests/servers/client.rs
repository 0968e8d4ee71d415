//! A bare MCP client on a child's standard streams, with no SDK between the test and the bytes.

use std::io::{BufRead as _, BufReader, Read, Write as _};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

/// How long silence may last before a test fails instead of hanging.
pub(crate) const PATIENCE: Duration = Duration::from_secs(180);

pub(crate) struct Client {
    child: Child,
    lines: Receiver<String>,
    last_id: u64,
}

impl Client {
    pub(crate) fn start(mut command: Command) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (lines, log) = (lines(child.stdout.take().unwrap()), lines(child.stderr.take().unwrap()));
        // Printed from here, the log is shown only for a test that fails.
        thread::spawn(move || log.iter().for_each(|line| eprintln!("{line}")));
        let mut client = Self { child, lines, last_id: 0 };
        let info = json!({ "name": "test", "version": "1" });
        client
            .request("initialize", json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": info }));
        client.send(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }));
        client
    }

    pub(crate) fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.ask(method, params);
        loop {
            let mut answer = self.answer();
            if answer["id"] == id {
                assert!(answer["error"].is_null(), "{method}: {answer}");
                return answer["result"].take();
            }
        }
    }

    pub(crate) fn tools(&mut self) -> Vec<Value> {
        self.request("tools/list", json!({}))["tools"].as_array().unwrap().clone()
    }

    /// Calls a tool, and checks that Belay gives the outcome this status.
    pub(crate) fn expect(&mut self, status: &str, tool: &str, args: Value) -> Value {
        let result = self.request("tools/call", json!({ "name": tool, "arguments": args }));
        assert_eq!(result["_meta"]["belay/outcome"]["status"], status, "{tool} {args}: {result}");
        assert_eq!(result["isError"] == true, status != "done", "{tool} {args}: {result}");
        result
    }

    pub(crate) fn done(&mut self, tool: &str, args: Value) -> Value {
        self.expect("done", tool, args)
    }

    /// Returns the id of the approval that the call waits for.
    pub(crate) fn paused(&mut self, tool: &str, args: Value) -> String {
        let result = self.expect("pending_approval", tool, args);
        result["_meta"]["belay/outcome"]["approval_id"].as_str().unwrap().to_owned()
    }

    /// Sends all the calls before it reads any answer, and checks that each is done.
    pub(crate) fn done_at_once(&mut self, tool: &str, all_args: impl Iterator<Item = Value>) {
        let sent = all_args.map(|args| self.ask("tools/call", json!({ "name": tool, "arguments": args }))).count();
        for _ in 0..sent {
            let answer = self.answer();
            assert_eq!(answer["result"]["_meta"]["belay/outcome"]["status"], "done", "{answer}");
        }
    }

    fn ask(&mut self, method: &str, params: Value) -> u64 {
        self.last_id += 1;
        self.send(&json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params }));
        self.last_id
    }

    fn send(&mut self, message: &Value) {
        self.child.stdin.as_mut().unwrap().write_all(format!("{message}\n").as_bytes()).unwrap();
    }

    /// Returns the next message that is not a notification.
    fn answer(&self) -> Value {
        loop {
            let line = self.lines.recv_timeout(PATIENCE).expect("the server has ended, or is silent");
            let message: Value = serde_json::from_str(&line).unwrap();
            if message["method"].is_null() {
                return message;
            }
        }
    }
}

/// Ends the server as a host does, by closing its input.
impl Drop for Client {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        while self.lines.recv_timeout(PATIENCE).is_ok() {}
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Reads a pipe to its end on another thread, so that the writer never blocks.
pub(crate) fn lines(pipe: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || BufReader::new(pipe).lines().map_while(Result::ok).for_each(|line| drop(sender.send(line))));
    receiver
}
