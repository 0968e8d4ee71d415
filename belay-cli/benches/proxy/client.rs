//! An MCP client on a child's standard input and output, with one request in flight.

use std::io::{BufRead as _, BufReader, Write as _};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};

use crate::Result;

pub(crate) struct Client {
    pub(crate) child: Child,
    output: BufReader<ChildStdout>,
    requests: u64,
}

impl Client {
    /// Returns once the tools are listed.
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| format!("cannot run {:?}: {error}", command.get_program()))?;
        let output = BufReader::new(child.stdout.take().ok_or("the child has no output")?);
        let mut client = Self { child, output, requests: 0 };
        let about = json!({ "name": "bench", "version": "1" });
        client
            .ask("initialize", json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": about }))?;
        client.send(&json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }))?;
        client.ask("tools/list", json!({}))?;
        Ok(client)
    }

    /// Returns the tool's structured result, which only a call that ran has.
    pub(crate) fn call(&mut self, tool: &str, arguments: Value) -> Result<Value> {
        let mut result = self.ask("tools/call", json!({ "name": tool, "arguments": arguments }))?;
        let structured = result.get_mut("structuredContent").map(Value::take);
        structured.ok_or_else(|| format!("`{tool}` did not run: {result}").into())
    }

    fn ask(&mut self, method: &str, params: Value) -> Result<Value> {
        self.requests += 1;
        self.send(&json!({ "jsonrpc": "2.0", "id": self.requests, "method": method, "params": params }))?;
        for line in (&mut self.output).lines() {
            let mut message: Value = serde_json::from_str(&line?)?;
            if message["id"] == self.requests {
                let result = message.get_mut("result").map(Value::take);
                return result.ok_or_else(|| format!("`{method}` failed: {message}").into());
            }
        }
        Err(format!("the server ended before it answered `{method}`").into())
    }

    fn send(&mut self, message: &Value) -> Result<()> {
        Ok(self.child.stdin.as_mut().ok_or("the child has no input")?.write_all(format!("{message}\n").as_bytes())?)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // This closes its input first, at which it ends.
        let _ = self.child.wait();
    }
}
