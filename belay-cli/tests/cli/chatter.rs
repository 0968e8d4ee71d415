//! What a server writes to standard error while it starts is shown only if it fails to start.

use std::fs::{self, File};

use belay::json;

use crate::fixture::{Desk, Host};

fn desk_with_server(script: &str) -> Desk {
    let desk = Desk::bare();
    let upstream = json!({ "command": "sh", "args": ["-c", script], "start_timeout_ms": 60_000 });
    let wrap = json!({ "belay_wrap": "0.1", "upstream": upstream, "contracts": ["contracts.yaml"] });
    desk.write("belay.wrap.json", wrap.to_string());
    desk
}

#[test]
fn a_server_that_starts_is_heard_only_from_then_on() {
    // The chatter is more than a pipe holds, so its first line has been read before the server starts.
    let desk = desk_with_server("echo warming up >&2; seq 100000 >&2; python3 server.py; echo last words >&2");
    let mut host = Host::start(desk.command("run").stderr(File::create(desk.path("log")).unwrap()));
    assert_eq!(host.put("plan", "new")["status"], "done");
    drop(host);
    let log = fs::read_to_string(desk.path("log")).unwrap();
    assert!(!log.contains("warming up") && log.contains("last words\n"), "{log}");
}

#[test]
fn a_server_that_fails_to_start_is_heard_with_the_end_of_its_chatter() {
    let desk = desk_with_server("seq 100000 >&2; printf 'no such module' >&2; exit 3");
    let said = desk.belay("execute get").expect(2).err;
    assert!(said.contains("\n100000\nno such module\n") && said.contains("exit status: 3"), "{said}");
    assert!(said.starts_with("(only the last 16 KiB") && said.len() < 17 << 10, "{}", said.len());
}
