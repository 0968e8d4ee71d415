//! Starting a child, and leaving nothing of it behind.

#![cfg(unix)]

use std::process::Stdio;
use std::time::Duration;

use belay::{Code, Value, json};
use belay_rmcp_adapter::Upstream;
use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader};
use tokio::process::Command;

use crate::fixture::{Server, call, child_in, govern, until};

const PROXY_FOLDER: &str = "BELAY_TEST_PROXY_FOLDER";

/// A process that has ended may linger as a zombie, where nobody reaps orphans.
fn is_running(pid: &str) -> bool {
    let is_zombie = |stat: String| stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('Z'));
    let id = rustix::process::Pid::from_raw(pid.parse().unwrap()).unwrap();
    rustix::process::test_kill_process(id).is_ok()
        && !std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(is_zombie)
}

async fn all_end(server: &Server) {
    assert!(!server.pids().is_empty());
    until("the server's processes to end", || !server.pids().iter().any(|pid| is_running(pid))).await;
}

#[tokio::test]
async fn a_failed_start_names_its_cause() {
    for (fault, cause) in [("exit", "exit status: 7"), ("rubbish", "\"Welcome!\""), ("flood", "lines in a row")] {
        let server = Server::new("legacy");
        server.fault("start", fault);
        let error = server.child().connect().await.unwrap_err();
        assert_eq!(error.code(), Code::UpstreamUnavailable);
        assert!(error.to_string().contains(cause), "{fault}: {error}");
        all_end(&server).await;
    }
    let server = Server::new("legacy");
    server.fault("start", "hang");
    for (builder, cause) in [
        (server.child().start_timeout(Duration::from_millis(300)), "did not answer the handshake within 300ms"),
        (server.child().current_dir(server.folder().join("absent")), "working directory"),
        (Upstream::child(server.folder().join("absent"), ["x"]), "not found"),
        (Upstream::child(server.folder().join("fault.start"), ["x"]), "not executable"),
    ] {
        let error = builder.connect().await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_child_may_print_a_banner_and_gets_its_variables_and_folder() {
    let server = Server::new("legacy");
    server.fault("start", "banner");
    let upstream = server.child().env("COLOUR", "red").current_dir(server.folder()).connect().await.unwrap();
    let seen = call(&upstream, "env", json!({})).await.unwrap().result;
    assert_eq!(seen["env"]["COLOUR"], "red");
    assert_eq!(seen["dir"], json!(server.folder().canonicalize().unwrap()));
}

#[tokio::test]
async fn closing_or_dropping_ends_a_stubborn_server_and_its_children() {
    for closes in [true, false] {
        let server = Server::new("modern");
        server.fault("start", "stubborn");
        let upstream = server.child().connect().await.unwrap();
        assert_eq!(server.pids().iter().filter(|pid| is_running(pid)).count(), 2);
        if closes {
            upstream.close().await;
            assert!(!is_running(&server.pids()[0]));
        } else {
            drop(upstream);
        }
        all_end(&server).await;
    }
}

/// The test runs a second copy of itself as the proxy.
#[tokio::test]
async fn a_proxy_process_keeps_its_variables_and_leaves_no_orphans_when_killed() {
    if let Some(folder) = std::env::var_os(PROXY_FOLDER) {
        println!();
        return govern(child_in(folder.as_ref(), "legacy")).await.1.serve_stdio().await.unwrap();
    }
    let server = Server::new("legacy");
    server.fault("start", "stubborn");
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--nocapture", "a_proxy_process_keeps"]).env(PROXY_FOLDER, server.folder()).env("COLOUR", "red");
    let mut proxy = command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let request = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "env" } });
    proxy.stdin.as_mut().unwrap().write_all(format!("{request}\n").as_bytes()).await.unwrap();
    let mut lines = BufReader::new(proxy.stdout.take().unwrap()).lines();
    let answer = loop {
        if let Ok(answer) = serde_json::from_str::<Value>(&lines.next_line().await.unwrap().unwrap()) {
            break answer;
        }
    };
    let env = &answer["result"]["structuredContent"]["env"];
    assert_eq!((&env["COLOUR"], &env[PROXY_FOLDER]), (&json!("red"), &Value::Null));

    proxy.kill().await.unwrap();
    all_end(&server).await;
}
