//! A raw MCP client of either era, attached to a proxy by a pair of streams.

use belay::{Error, Governor, Value, json};
use belay_rmcp_adapter::Proxy;
use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader, DuplexStream, Lines, duplex};
use tokio::task::JoinHandle;

use crate::fixture::{PATIENCE, Server, govern};

pub(crate) const HOP: &str = "io.modelcontextprotocol/";

pub(crate) struct Client {
    pub(crate) input: DuplexStream,
    output: Lines<BufReader<DuplexStream>>,
    pub(crate) serving: JoinHandle<Result<(), Error>>,
    /// The answer to `initialize` or `server/discover`.
    pub(crate) greeting: Value,
    /// All that came and has not been asked for yet.
    pub(crate) heard: Vec<Value>,
    is_modern: bool,
    capabilities: Value,
    last_id: u64,
}

/// Puts a proxy between a server and a client of the given eras.
pub(crate) async fn rig(server: &'static str, client: &str) -> (Server, Governor, Client) {
    let server = Server::new(server);
    let (governor, proxy) = govern(server.child()).await;
    (server, governor, Client::attach(proxy, client).await)
}

pub(crate) fn outcome(result: &Value) -> &Value {
    &result["_meta"]["belay/outcome"]
}

impl Client {
    pub(crate) async fn attach(proxy: Proxy, era: &str) -> Self {
        Self::offering(proxy, era, if era == "modern" { json!({ "roots": {} }) } else { json!({}) }).await
    }

    pub(crate) async fn offering(proxy: Proxy, era: &str, capabilities: Value) -> Self {
        let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": capabilities });
        let ((input, read), (write, output)) = (duplex(1 << 16), duplex(1 << 16));
        let serving = tokio::spawn(async move { proxy.serve(read, write).await });
        let (output, is_modern) = (BufReader::new(output).lines(), era == "modern");
        let mut client =
            Self { input, output, serving, greeting: Value::Null, heard: vec![], is_modern, capabilities, last_id: 0 };
        client.greeting = if is_modern {
            client.ask("server/discover", json!({})).await
        } else {
            client.ask("initialize", hello).await
        };
        client
    }

    pub(crate) async fn write(&mut self, line: impl ToString) {
        self.input.write_all(format!("{}\n", line.to_string()).as_bytes()).await.unwrap();
    }

    pub(crate) async fn send(&mut self, method: &str, mut params: Value) -> u64 {
        self.last_id += 1;
        if self.is_modern {
            params["_meta"][format!("{HOP}protocolVersion")] = "2026-07-28".into();
            params["_meta"][format!("{HOP}clientCapabilities")] = self.capabilities.clone();
        }
        self.write(json!({ "jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params })).await;
        self.last_id
    }

    pub(crate) async fn start(&mut self, tool: &str, args: Value) -> u64 {
        self.send("tools/call", json!({ "name": tool, "arguments": args })).await
    }

    pub(crate) async fn cancel(&mut self, id: u64) {
        let params = json!({ "requestId": id });
        self.write(json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": params })).await;
    }

    pub(crate) async fn line(&mut self) -> String {
        let line = tokio::time::timeout(PATIENCE, self.output.next_line()).await.expect("the proxy is silent");
        line.unwrap().expect("the proxy has ended")
    }

    pub(crate) async fn hear(&mut self, is_wanted: impl Fn(&Value) -> bool) -> Value {
        loop {
            if let Some(at) = self.heard.iter().position(&is_wanted) {
                return self.heard.remove(at);
            }
            let line = self.line().await;
            self.heard.push(serde_json::from_str(&line).unwrap());
        }
    }

    pub(crate) async fn note(&mut self, method: &str) -> Value {
        self.hear(|message| message["method"] == format!("notifications/{method}")).await["params"].take()
    }

    /// Waits for a request of the proxy's.
    pub(crate) async fn question(&mut self, method: &str) -> Value {
        self.hear(|message| message["method"] == method).await
    }

    pub(crate) async fn reply(&mut self, question: &Value, result: Value) {
        self.write(json!({ "jsonrpc": "2.0", "id": question["id"], "result": result })).await;
    }

    /// Returns the result, or else the error.
    pub(crate) async fn finish(&mut self, id: u64) -> Value {
        let answer = self.hear(|message| message["id"] == id && message["method"].is_null()).await;
        answer.get("result").unwrap_or(&answer["error"]).clone()
    }

    pub(crate) async fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = self.send(method, params).await;
        self.finish(id).await
    }

    pub(crate) async fn call(&mut self, tool: &str, args: Value) -> Value {
        let id = self.start(tool, args).await;
        self.finish(id).await
    }

    pub(crate) async fn tools(&mut self) -> Vec<String> {
        let listed = self.ask("tools/list", json!({})).await;
        listed["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap().to_owned()).collect()
    }
}
