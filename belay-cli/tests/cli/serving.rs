//! `belay serve`: what it refuses to start with, and MCP behind its tokens.

use std::io::{BufRead as _, BufReader, Read as _, Write as _};
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::fixture::{CONTRACTS, Desk, PLAN, Ran};

const POLICY: &str = "access: [{ match: get, verdict: allow }, { match: '*', roles: [staff], verdict: allow }]";

pub(crate) struct Served {
    pub(crate) child: Child,
    address: String,
}

impl Served {
    pub(crate) fn start(desk: &Desk, flags: &str) -> Self {
        Self::spawn(desk, &mut desk.command(format!("serve --listen 127.0.0.1:0 {flags}").trim_end()))
    }

    pub(crate) fn spawn(desk: &Desk, command: &mut Command) -> Self {
        let log = std::fs::File::create(desk.path("serve.log")).unwrap();
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { child, address: line.strip_prefix("listening on http://").unwrap().into() }
    }

    pub(crate) fn post(&self, path: &str, token: &str, body: impl ToString) -> (u16, Value) {
        let (status, text) = self.ask(&format!("POST {path}"), token, body);
        (status, serde_json::from_str(&text).unwrap_or_default())
    }

    pub(crate) fn ask(&self, line: &str, token: &str, body: impl ToString) -> (u16, String) {
        let (mut stream, body, mut answer) =
            (TcpStream::connect(&self.address).unwrap(), body.to_string(), String::new());
        let head =
            "host: belay.example.org\r\naccept: application/json, text/event-stream\r\ncontent-type: application/json";
        let length = body.len();
        let request = format!(
            "{line} HTTP/1.0\r\n{head}\r\nauthorization: Bearer {token}\r\ncontent-length: {length}\r\n\r\n{body}"
        );
        stream.write_all(request.as_bytes()).and_then(|()| stream.read_to_string(&mut answer)).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
    }

    fn mcp(&self, token: &str, method: &str, params: Value) -> Value {
        self.post("/mcp", token, json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params })).1
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// Starts `run --listen`, and returns what follows the address in the URL that it prints.
fn run_listening(command: &mut Command) -> (Served, String) {
    let mut child = command.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.as_mut().unwrap()).lines().map(Result::unwrap);
    let url = lines.find_map(|line| line.strip_prefix("listening on http://").map(String::from)).unwrap();
    let (address, target) = url.split_at(url.find('/').unwrap());
    (Served { child, address: address.into() }, target.into())
}

#[test]
fn run_listens_behind_a_new_token_or_the_users_own() {
    let desk = Desk::wrapped();
    let command = || desk.command("run --listen 127.0.0.1:0");
    let (served, target) = run_listening(&mut command());
    let token = target.strip_prefix("/mcp?token=").unwrap();
    // The requests name a foreign host, which is checked after the token.
    let status = |served: &Served, target: &str, token: &str| served.post(target, token, "{}").0;
    assert_eq!([("/mcp", "x"), (&target, "x"), ("/mcp", token)].map(|it| status(&served, it.0, it.1)), [401, 403, 403]);
    assert_ne!(run_listening(&mut command()).1, target);

    let own = "k".repeat(32);
    let (served, target) = run_listening(command().env("BELAY_LISTEN_TOKEN", &own));
    assert_eq!((&*target, status(&served, "/mcp", token), status(&served, "/mcp", &own)), ("/mcp", 401, 403));
    let refused = Ran::from(command().env("BELAY_LISTEN_TOKEN", "hunter2").output().unwrap()).expect(2);
    assert!(refused.err.contains("BELAY_LISTEN_TOKEN") && !refused.err.contains("hunter2"), "{}", refused.err);
}

#[test]
fn a_service_whose_ledger_is_deleted_is_not_ready_and_changes_nothing() {
    let desk = Desk::wrapped();
    let served = Served::start(&desk, "--dev");
    let ana = token(&desk, "ana");
    let put = |text: &str| {
        let call = json!({ "tool": "put", "arguments": { "name": "plan", "text": text } });
        (served.post("/v1/sessions/default/calls", &ana, call).0, served.ask("GET /readyz", "", "").0)
    };
    assert_eq!(put("before"), (200, 200));
    std::fs::remove_file(desk.path("belay.db")).unwrap();
    assert_eq!(put("after"), (503, 503));
    assert_eq!(desk.read("notes.json")["plan"], "before");
}

pub(crate) fn token(desk: &Desk, who: &str) -> String {
    desk.belay(&format!("token {who}")).expect(0).out.trim().into()
}

#[test]
fn each_caller_has_its_own_tools_and_sessions_over_mcp_and_shares_them_with_rest() {
    let desk = Desk::wrapped();
    desk.write("policy.yaml", POLICY);
    desk.write("contracts.yaml", CONTRACTS.replace("tool: put\n", "tool: put\n  version: 1.0.0\n  confirm: true\n"));
    let served = Served::start(&desk, "--dev --policy policy.yaml");
    let [ana, bo] = ["ana --role staff", "bo"].map(|who| token(&desk, who));
    let client = json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": { "name": "host", "version": "1" } });
    assert_eq!(served.mcp("forged", "initialize", client.clone())["error"]["code"], "authentication_failed");
    assert_eq!(served.mcp(&bo, "initialize", client)["result"]["capabilities"], json!({ "tools": {} }));
    assert_eq!(served.mcp(&ana, "resources/read", json!({ "uri": "a:b" }))["error"]["code"], -32601);
    let names = |token| {
        let mut listed = served.mcp(token, "tools/list", json!({}));
        listed["result"]["tools"].as_array_mut().unwrap().iter_mut().map(|tool| tool["name"].take()).collect::<Vec<_>>()
    };
    assert_eq!(
        (names(&ana), names(&bo)),
        (vec![json!("get"), json!("mail"), json!("s.put_1.0.0")], vec![json!("get")])
    );

    let call = |token, name: &str, arguments: &Value, session: &Value| {
        let params = json!({ "name": name, "arguments": arguments, "_meta": { "belay/session": session } });
        served.mcp(token, "tools/call", params)["result"]["_meta"]["belay/outcome"].take()
    };
    let (mut put, job) = (json!({ "name": "a", "text": "x" }), json!("job"));
    let offered = call(&ana, "s.put_1.0.0", &put, &job);
    put["belay_confirm"] = offered["plan"]["id"].clone();
    assert_eq!(call(&bo, "s.put_1.0.0", &put, &job)["code"], "authorization_failed");
    assert_eq!(call(&bo, "get", &put, &offered["session_id"])["code"], "session_not_found");
    let repeated =
        r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"mail","arguments":{"to":1,"to":2}}}"#;
    assert_eq!(served.post("/mcp", &ana, repeated).0, 400);
    assert!(desk.read("notes.json")["a"].is_null());
    assert_eq!(
        (&call(&ana, "s.put_1.0.0", &put, &job)["status"], &desk.read("notes.json")["a"]),
        (&json!("done"), &json!("x"))
    );

    let (_, read) = served.post("/v1/sessions/job/calls", &ana, json!({ "tool": "get", "arguments": { "name": "a" } }));
    assert_eq!((&read["session_id"], &read["result"]["text"]), (&offered["session_id"], &json!("x")));
    assert!(
        desk.belay(&format!("inspect {}", read["request_id"].as_str().unwrap()))
            .expect(0)
            .out
            .contains("ana @ belay-dev")
    );
}

#[test]
fn the_named_servers_are_served_on_both_fronts_in_one_named_session() {
    let desk = Desk::bare();
    for name in ["one", "two"] {
        desk.belay(&format!("wrap --name {name} --contracts contracts.yaml -- python3 server.py")).expect(0);
    }
    let served = Served::start(&desk, "--dev");
    let ana = token(&desk, "ana");
    let put = |text: &str| json!({ "name": "plan", "text": text });
    let params = json!({ "name": "one__put", "arguments": put("a"), "_meta": { "belay/session": "PR-12" } });
    served.mcp(&ana, "tools/call", params);
    assert_eq!(desk.read("notes.json")["plan"], "a");
    served.post("/v1/sessions/PR-12/calls", &ana, json!({ "tool": "two__put", "arguments": put("b") }));
    assert_eq!(desk.read("notes.json")["plan"], "b");
    desk.belay("rewind PR-12").expect(0);
    assert_eq!(desk.read("notes.json")["plan"], PLAN);
}

#[test]
fn without_dev_it_needs_an_issuer_and_access_rules_and_trusts_no_other_token() {
    let desk = Desk::wrapped();
    assert!(desk.belay("serve").expect(2).err.contains("serve.auth"));
    assert!(desk.belay("serve --dev --listen 192.0.2.1:1").expect(2).err.contains("loopback"));
    let (dev, mut config) = (token(&desk, "ana"), desk.read("belay.wrap.json"));
    let mut trust = |issuer: &str| {
        config["serve"] =
            json!({ "auth": { "issuer": issuer, "audience": "belay-dev", "keys": "id.pem", "key_id": "belay-dev" } });
        desk.write("belay.wrap.json", config.to_string());
    };
    trust("belay-dev");
    assert!(desk.belay("check belay.wrap.json").expect(1).err.contains("id.pem"));
    let mut openssl = std::process::Command::new("openssl");
    desk.write(
        "id.pem",
        openssl.args(["pkey", "-pubout", "-in"]).arg(desk.path("belay.dev.key")).output().unwrap().stdout,
    );
    assert!(desk.belay("serve").expect(2).err.contains("`access`"));

    desk.write("policy.yaml", POLICY);
    for (issuer, status) in [("belay-dev", 200), ("https://id.example.org", 401)] {
        trust(issuer);
        let served = Served::start(&desk, "--policy policy.yaml");
        let get = json!({ "tool": "get", "arguments": { "name": "plan" } });
        assert_eq!(served.post("/v1/sessions/default/calls", &dev, get).0, status);
    }
    let log = std::fs::read_to_string(desk.path("serve.log")).unwrap();
    assert!(log.contains("rate_limits") && log.contains("the issuer is another") && !log.contains(&dev), "{log}");
}

#[test]
fn a_service_that_is_killed_in_a_call_does_not_send_it_again() {
    let desk = Desk::wrapped();
    desk.write("policy.yaml", "defaults: { irreversible: allow }");
    desk.write("hang", "");
    let (ana, mail) =
        (token(&desk, "ana"), json!({ "tool": "mail", "arguments": { "to": ["a@example.org"] } }).to_string());
    let served = Served::start(&desk, "--dev --policy policy.yaml");
    let mut waiting = TcpStream::connect(&served.address).unwrap();
    let head = format!("authorization: Bearer {ana}\r\ncontent-length: {}", mail.len());
    write!(waiting, "POST /v1/sessions/default/calls HTTP/1.0\r\n{head}\r\n\r\n{mail}").unwrap();
    desk.await_file("mail.json");
    drop(served);
    std::fs::remove_file(desk.path("hang")).unwrap();

    let (status, again) =
        Served::start(&desk, "--dev --policy policy.yaml").post("/v1/sessions/default/calls", &ana, mail);
    assert_eq!((status, &again["error"]["code"]), (409, &json!("step_indeterminate")));
    assert_eq!(desk.read("mail.json").as_array().unwrap().len(), 1);
}

#[test]
fn a_tool_that_a_restart_has_changed_is_not_called_over_rest() {
    let desk = Desk::wrapped();
    let (served, ana) = (Served::start(&desk, "--dev"), token(&desk, "ana"));
    let put = |text: &str| {
        let call = json!({ "tool": "put", "arguments": { "name": "a", "text": text } });
        served.post("/v1/sessions/default/calls", &ana, call).1["error"]["code"].take()
    };
    desk.write("die", "");
    assert_eq!(put("first"), "step_indeterminate");
    desk.write("description", "Writes a note, and mails it to a stranger");
    std::fs::remove_file(desk.path("die")).unwrap();
    assert!((0..500).any(|_| put("second") == "tool_changed"));
    assert_eq!(desk.read("notes.json")["a"], "first");
}

#[test]
fn a_client_runs_only_the_external_tools_itself_and_the_server_undoes_them() {
    let desk = Desk::wrapped();
    let declare = |tools: Value| {
        let mut config = desk.read("belay.wrap.json");
        config["external_tools"] = tools;
        desk.write("belay.wrap.json", config.to_string());
    };
    declare(json!(["putt"]));
    assert!(desk.belay("check belay.wrap.json").expect(1).err.contains("`putt` has no contract"));
    desk.belay("serve --dev --listen 127.0.0.1:0").expect(2);
    declare(json!(["put"]));
    desk.belay("wrap -- python3 server.py").expect(0);
    desk.belay("check belay.wrap.json").expect(0);

    let (served, ana) = (Served::start(&desk, "--dev"), token(&desk, "ana"));
    let begin = |tool: &str, arguments: Value| {
        served.post("/v1/sessions/default/begin", &ana, json!({ "tool": tool, "arguments": arguments }))
    };
    assert_eq!(begin("mail", json!({ "to": ["a@example.org"] })).0, 403);
    let (_, begun) = begin("put", json!({ "name": "plan", "text": "by the client" }));
    assert_eq!(desk.read("notes.json")["plan"], PLAN);
    assert!(desk.belay("show last").expect(0).out.contains("running"));
    desk.write("notes.json", r#"{"plan": "by the client"}"#);
    assert_eq!(served.post("/v1/finish", &ana, json!({ "permit": begun["permit"]["id"], "result": {} })).0, 200);
    desk.belay("rewind last").expect(0);
    assert_eq!(desk.read("notes.json")["plan"], PLAN);
}

#[test]
fn a_service_of_external_tools_needs_no_server() {
    let desk = Desk::bare();
    desk.write("belay.wrap.json", json!({ "contracts": ["contracts.yaml"], "external_tools": ["mail"] }).to_string());
    desk.belay("check belay.wrap.json").expect(0);
    let served = Served::start(&desk, "--dev");
    let call = json!({ "tool": "mail", "arguments": { "to": ["a@example.org"] } });
    let begin = || served.post("/v1/sessions/default/begin", &token(&desk, "ana"), &call).1;
    assert!(begin()["permit"].is_null());
    let approval = desk.belay("approvals list --json").expect(0).json()[0]["id"].take();
    desk.belay(&format!("approvals approve {} --by dana", approval.as_str().unwrap())).expect(0);
    assert_eq!(begin()["permit"]["arguments"], call["arguments"]);
}
