use std::fs::{self, File};
use std::path::Path;

use serde_json::json;

use crate::fixture::{CONTRACTS, Desk, Host};

const MARKER: &str = "otter";

fn holders(folder: &Path) -> Vec<String> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            found.extend(holders(&path));
        } else if String::from_utf8_lossy(&fs::read(&path).unwrap()).contains(MARKER) {
            found.push(path.file_name().unwrap().to_string_lossy().into_owned());
        }
    }
    found
}

#[test]
fn a_secret_is_in_no_file_and_no_output_and_the_undo_restores_it() {
    let desk = Desk::wrapped();
    desk.write(
        "contracts.yaml",
        CONTRACTS.replace("  capture:", "  redact: [$args.text, $state.note.text]\n  capture:"),
    );
    desk.write(
        "policy.yaml",
        "tools: [{ match: put, when: \"$args.name == 'key'\", verdict: pause }]\nbelay_policy: '0.2'",
    );
    desk.write("notes.json", json!({ "key": "old-otter" }).to_string());
    let mut said = String::new();
    let mut belay = |line: &str, code| {
        let ran = desk.belay(line).expect(code);
        said.extend([&*ran.out, &*ran.err]);
    };

    let mut host =
        Host::start(desk.command("run --policy policy.yaml").stderr(File::create(desk.path("proxy.log")).unwrap()));
    let approval = host.put("key", "new-otter")["approval_id"].as_str().unwrap().to_owned();
    belay("approvals list", 0);
    belay(&format!("approvals approve {approval} --by dana --narrow {}", json!({ "text": "better-otter" })), 0);
    belay(&format!("approvals show {approval}"), 0);
    assert_eq!(host.put("key", "new-otter")["status"], "done");
    assert_eq!(desk.read("notes.json")["key"], "better-otter");
    assert_eq!(host.put("large", &MARKER.repeat(5_000))["status"], "done");
    // The proxy still has the ledger open, so its journal is there to be searched.
    assert!(desk.path("belay.db-wal").exists());
    assert_eq!(holders(&desk.path("")), ["notes.json"]);
    drop(host);

    belay(&format!("plan put --args {}", json!({ "name": "key", "text": "planned-otter" })), 0);
    desk.write("notes.json", json!({ "key": "their-otter", "large": MARKER.repeat(5_000) }).to_string());
    belay("rewind last --full", 1);
    fs::rename(desk.path("belay.db.key"), desk.path("kept.key")).unwrap();
    belay("rewind last --force", 1);
    assert_eq!(desk.read("notes.json"), json!({ "key": "their-otter" }));
    fs::rename(desk.path("kept.key"), desk.path("belay.db.key")).unwrap();
    belay("rewind last --force --json", 0);
    assert_eq!(desk.read("notes.json"), json!({ "key": "old-otter" }));

    for line in
        ["show last --full", "show last --json", "keygen signing", "verify-export last --key signing -o bundle.json"]
    {
        belay(line, 0);
    }
    belay("verify-evidence bundle.json --pubkey signing.pub", 0);
    assert!(said.contains("redacted:") && said.contains("sealing key") && !said.contains(MARKER), "{said}");
    assert_eq!(holders(&desk.path("")), ["notes.json"]);
}

#[test]
fn check_warns_of_a_secret_that_is_written_into_a_contract() {
    let desk = Desk::bare();
    desk.write(
        "contracts.yaml",
        CONTRACTS.replace("text: $state.note.text", "text: $state.note.text, api_key: hunter2"),
    );
    assert!(desk.belay("check contracts.yaml").expect(0).err.contains("`api_key` is named like a secret"));
}

#[test]
fn a_password_is_hidden_until_a_person_asks_and_survives_a_new_key() {
    let desk = Desk::wrapped();
    desk.write("notes.json", json!({ "login": { "password": "old-otter" } }).to_string());
    let outcome = desk.host().call("put", json!({ "name": "login", "text": { "password": "new-otter" } }));
    assert_eq!(outcome["status"], "done");
    assert_eq!(holders(&desk.path("")), ["notes.json"]);
    assert!(!desk.belay("show last --full").expect(0).out.contains(MARKER));

    let old_key = fs::read(desk.path("belay.db.key")).unwrap();
    desk.belay("rotate-key").expect(0);
    assert!(fs::read(desk.path("belay.db.key")).unwrap() != old_key && !desk.path("belay.db.key.new").exists());

    // As a rotation leaves it that is cut off before its last step.
    fs::rename(desk.path("belay.db.key"), desk.path("belay.db.key.new")).unwrap();
    fs::remove_dir_all(desk.path("belay.db.key.old")).unwrap();
    desk.write("belay.db.key", &old_key);
    desk.belay("rotate-key").expect(0);

    let kept = fs::read_dir(desk.path("belay.db.key.old")).unwrap().next().unwrap().unwrap();
    assert_eq!(fs::read(kept.path()).unwrap(), old_key);
    assert!(desk.belay("show last --full --reveal").expect(0).out.contains("new-otter"));
    desk.belay("rewind last").expect(0);
    assert_eq!(desk.read("notes.json"), json!({ "login": { "password": "old-otter" } }));
}

#[test]
fn a_ledger_whose_key_is_lost_goes_on_only_when_a_person_says_so() {
    let desk = Desk::wrapped();
    let put =
        |password: &str| format!("execute put --args {}", json!({ "name": "login", "text": { "password": password } }));
    desk.belay(&put("first-otter")).expect(0);
    fs::remove_file(desk.path("belay.db.key")).unwrap();
    assert!(desk.belay(&put("second-otter")).expect(2).err.contains("another sealing key"));
    let wrong_key = fs::read(desk.path("belay.db.key")).unwrap();
    desk.belay("rotate-key").expect(2);
    assert!(!desk.path("belay.db.key.new").exists());
    assert_eq!(desk.belay("rotate-key --lost --json").expect(0).json()["lost"], true);
    assert_ne!(fs::read(desk.path("belay.db.key")).unwrap(), wrong_key);
    desk.belay(&put("second-otter")).expect(0);
    desk.belay("rewind last").expect(0);
    assert_eq!(desk.read("notes.json")["login"]["password"], "first-otter");
}

#[test]
fn a_credential_in_a_servers_url_or_command_line_is_not_stored_or_shown() {
    let desk = Desk::bare();
    let server = "python3 server.py https://example.org/s/0otter9Xy/mcp ghp_otter0123456789abcdef";
    desk.belay(&format!("wrap --contracts contracts.yaml -- {server}")).expect(0);
    assert_eq!(desk.host().put("plan", "changed")["status"], "done");
    let listed = desk.belay("tools list").expect(0).out;
    assert!(listed.contains("https://example.org/s/#") && !listed.contains(MARKER), "{listed}");
    assert_eq!(holders(&desk.path("")), ["belay.wrap.json"]);
}
