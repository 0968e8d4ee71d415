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
fn check_warns_of_a_name_like_a_secret() {
    let desk = Desk::bare();
    desk.write("contracts.yaml", CONTRACTS.replace("$args.to", "$args.api_key"));
    assert!(desk.belay("check contracts.yaml").expect(0).err.contains("`$args.api_key` is named like a secret"));
}
