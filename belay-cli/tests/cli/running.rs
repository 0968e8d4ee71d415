//! `run`, across restarts.

use serde_json::json;

use crate::fixture::{Desk, Host, PLAN};

#[test]
fn a_restart_starts_a_new_session_in_which_an_open_approval_lets_its_call_run_once() {
    let desk = Desk::wrapped();
    let mut first = desk.host();
    first.put("kept", "1");
    let paused = first.mail();
    drop(first);
    desk.belay(&format!("approvals approve {}", paused["approval_id"].as_str().unwrap())).expect(0);

    let mut second = desk.host();
    let taken = second.put("a", "x")["session_id"].take();
    assert_ne!(taken, paused["session_id"]);
    // The approval has gone to the second session, which has a live proxy.
    assert_eq!(desk.host().mail()["status"], "pending_approval");
    assert!(
        desk.belay(&format!("run --session {}", taken.as_str().unwrap())).expect(2).err.contains("another `belay run`")
    );
    assert_eq!(second.mail()["status"], "done");
    assert_eq!(second.mail()["status"], "pending_approval");
    drop(second);
    desk.belay("rewind last").expect(1);
    assert_eq!(desk.read("notes.json"), json!({ "plan": PLAN, "kept": "1" }));
    assert_eq!(desk.read("mail.json").as_array().unwrap().len(), 1);
    assert_ne!(desk.host().put("a", "y")["session_id"], paused["session_id"]);

    let mut named =
        Host::start(&mut desk.command(&format!("run --session {}", paused["session_id"].as_str().unwrap())));
    assert_eq!(named.put("a", "z")["session_id"], paused["session_id"]);
}

#[test]
fn a_call_cut_off_by_a_kill_is_not_made_again_even_under_other_contracts() {
    let desk = Desk::wrapped();
    desk.write("policy.yaml", "tools: [{ match: mail, verdict: allow }]");
    desk.write("hang", "");
    let mut host = Host::start(&mut desk.command("run --policy policy.yaml"));
    host.send(json!({ "id": 99, "method": "tools/call", "params": { "name": "mail", "arguments": { "to": ["a@example.org", "b@example.org"] } } }));
    desk.await_file("mail.json");
    // A newer session that is unfinished too, as a second window of the host would leave.
    assert_eq!(desk.host().call("mail", json!({ "to": ["c@example.org"] }))["status"], "pending_approval");
    host.proxy.kill().unwrap();
    drop(host);

    std::fs::remove_file(desk.path("hang")).unwrap();
    desk.write("contracts.yaml", crate::fixture::CONTRACTS.replace("resource: note", "resource: memo"));
    assert_eq!(Host::start(&mut desk.command("run --policy policy.yaml")).mail()["code"], "step_indeterminate");
    assert_eq!(desk.read("mail.json").as_array().unwrap().len(), 1);
    assert!(desk.belay("sessions").expect(0).out.contains("1 step with no known outcome"));
    desk.belay("rewind last").expect(1);
}

#[test]
fn several_proxies_create_a_missing_ledger_at_once() {
    let desk = Desk::wrapped();
    std::fs::remove_file(desk.path("belay.db")).unwrap();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(desk.host().call("get", json!({ "name": "plan" }))["status"], "done"));
        }
    });
    assert_eq!(desk.belay("verify --json").expect(0).json()["sessions"], 4);
}

#[test]
fn no_file_is_changed_while_the_server_has_other_folders_than_the_snapshots() {
    let desk = Desk::bare();
    let [one, two] = ["one", "two"].map(|name| desk.path(name));
    [&one, &two].into_iter().for_each(|folder| std::fs::create_dir(folder).unwrap());
    desk.write("folders", format!("{}\n{}", one.display(), two.display()));
    desk.belay("wrap --pack filesystem -- python3 server.py one two").expect(0);
    let mut host = desk.host();
    let mut write = |path| host.call("write_file", json!({ "path": path, "content": "1" }));
    assert_eq!(write("first")["status"], "done");

    desk.write("folders", two.display().to_string());
    assert_eq!(write("second")["code"], "capture_failed");
    assert!(one.join("first").exists() && !two.join("second").exists());
    assert!(desk.belay("run").expect(2).err.contains("snapshots would be taken in"));
}
