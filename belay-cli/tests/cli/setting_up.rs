//! `wrap`, `check`, `draft-contracts`, `plan` and `completions`.

use std::process::Command;

use serde_json::json;

use crate::fixture::{CONTRACTS, Desk, Host};

#[test]
fn the_entry_that_wrap_prints_works_from_any_folder() {
    let desk = Desk::bare();
    let wrapped = desk
        .belay("wrap --json --contracts contracts.yaml -o elsewhere/notes.json -- python3 server.py")
        .expect(0)
        .json();
    let entry = &wrapped["host"]["mcpServers"]["governed"];
    let args = entry["args"].as_array().unwrap().iter().map(|arg| arg.as_str().unwrap());
    Host::start(Command::new(entry["command"].as_str().unwrap()).args(args).current_dir(std::env::temp_dir()))
        .put("plan", "new");
    assert_eq!(desk.read("notes.json"), json!({ "plan": "new" }));
    assert!(desk.path("elsewhere/belay.db").is_file());
}

#[test]
fn each_way_of_naming_a_server_leads_to_it() {
    for server in [".", "--command python3 --arg -u --arg server.py"] {
        let desk = Desk::bare();
        desk.belay(&format!("wrap {server} --contracts contracts.yaml")).expect(0);
        desk.host().put("plan", server);
        assert_eq!(desk.read("notes.json")["plan"], server);
    }
}

#[test]
fn wrap_writes_nothing_when_anything_is_wrong() {
    for (flags, words) in [
        ("--contracts missing.yaml -- python3", "missing.yaml: it cannot be read"),
        ("--contracts notes.json -- python3", "notes.json:1:"),
        ("--pack filesytem -- python3", "filesystem"),
        ("--pack filesystem -- python3 . no-such-folder", "no-such-folder is not there"),
        ("--pack filesystem -- python3 server.py", "none of the server's arguments is a folder"),
        ("--url localhost", "must start with http"),
        ("-- ./server.py", "make it executable"),
        ("-o belay.db --db belay.db -- python3", "the same path"),
        ("-- no-such-program", "there is no program \"no-such-program\""),
        ("--contracts contracts.yaml", "no server is named"),
        ("--db mysql://sam:hunter2@localhost/db -- python3", "or a postgres:// URL"),
        ("--db postgres://sam:hunter2/x@localhost/db -- python3", "percent-encode"),
    ] {
        let desk = Desk::bare();
        let ran = desk.belay(&format!("wrap {flags}")).expect(2);
        assert!(ran.err.contains(words) && !ran.err.contains("hunter2") && ran.out.is_empty(), "{flags}: {}", ran.err);
        assert!(!desk.path("belay.wrap.json").exists() && !desk.path("belay.db").exists(), "{flags}");
    }
}

#[test]
fn wrap_takes_the_folder_that_holds_its_own_files_without_a_warning() {
    let desk = Desk::bare();
    assert_eq!(desk.belay("wrap --pack filesystem -- python3 server.py .").expect(0).err, "");
}

#[test]
fn the_filesystem_pack_refuses_a_server_whose_folders_it_cannot_confirm() {
    let desk = Desk::bare();
    desk.belay("wrap --pack filesystem -- python3 server.py .").expect(0);
    assert!(desk.belay("run").expect(2).err.contains("does not list its folders"));
}

#[test]
fn a_wrap_file_saved_on_windows_works() {
    let desk = Desk::bare();
    let config = json!({ "belay_wrap": "0.1", "upstream": { "command": "python3", "args": ["server.py"] }, "contracts": ["contracts.yaml"], "on_behalf_of": null });
    desk.write("belay.wrap.json", format!("\u{feff}{config:#}").replace('\n', "\r\n"));
    desk.host().put("plan", "new");
    assert_eq!(desk.read("notes.json")["plan"], "new");
}

#[test]
fn files_that_went_through_powershell_work() {
    let desk = Desk::wrapped();
    desk.belay("keygen key").expect(0);
    desk.write("belay.db.key", "ab".repeat(32));
    for name in ["belay.wrap.json", "contracts.yaml", "key", "key.pub", "belay.db.key"] {
        let text = format!("\u{feff}{}", std::fs::read_to_string(desk.path(name)).unwrap().replace('\n', "\r\n"));
        desk.write(name, Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    }
    assert!(desk.belay("check contracts.yaml").expect(0).out.contains("2 contracts"));
    desk.host().put("plan", "new");
    assert_eq!(desk.read("notes.json")["plan"], "new");
    desk.belay("verify-export last --key key -o bundle.json").expect(0);
    desk.belay("verify-evidence bundle.json --pubkey key.pub").expect(0);
}

#[test]
fn a_wrap_file_is_read_whole_or_not_at_all() {
    let desk = Desk::bare();
    let text = r#"{"upstream": {"command": "sh", "args": ["-c", "a\nb"], "cwd": "C:\\temp"}}"#;
    desk.write("belay.wrap.json", text.to_owned() + &" ".repeat((4 << 20) - text.len()));
    desk.belay("check belay.wrap.json").expect(0);
    desk.write("belay.wrap.json", text.to_owned() + &" ".repeat(4 << 20) + "and more");
    assert!(desk.belay("run").expect(2).err.contains("larger than 4194304 bytes"));
}

#[test]
fn a_broken_wrap_file_names_the_cause() {
    let desk = Desk::bare();
    assert!(desk.belay("run").expect(2).err.contains("make one with `belay wrap`"));
    for (text, words) in [
        ("{\n\"upstrem\": {}}", "belay.wrap.json:2: unknown field `upstrem`"),
        ("{\n// mine\n}", "no comments"),
        ("{\"db\": \"a\", \"db\": \"b\"}", "duplicate field `db`"),
        ("{\0}\0", "not UTF-8"),
        ("{}", "no server is named"),
        ("\n", "the file is empty"),
        (r#"{"upstream": {"command": "python3"}, "db": "data\belay.db"}"#, "in `db`, a backslash"),
        (r#"{"upstream": {"command": "python3", "args": ["C:\temp\notes"]}}"#, "in `args`, a backslash"),
        (r#"{"belay_wrap": "9", "upstream": {"command": "python3"}}"#, "use a newer Belay"),
        (r#"{"upstream": {"command": "no-such-program"}}"#, "no-such-program"),
    ] {
        desk.write("belay.wrap.json", text);
        let ran = desk.belay("run").expect(2);
        assert!(ran.err.contains(words) && ran.out.is_empty(), "{text}: {}", ran.err);
    }
}

#[test]
fn check_tells_the_kinds_of_file_apart() {
    let desk = Desk::wrapped();
    desk.write("policy.yaml", "# No belay_contract here.\ntools: [{ match: mail, verdict: deny }]");
    let checked = desk.belay("check --json policy.yaml belay.wrap.json contracts.yaml").expect(0).json();
    let hash = belay::ContractSet::from_yaml(CONTRACTS).unwrap().hash().to_owned();
    assert_eq!([&checked[1]["set_hash"], &checked[2]["set_hash"]], [&hash, &hash]);
    assert!(checked[0]["policy_hash"].is_string());

    desk.write("policy.yaml", "tools: [{ match: mail, when: $args.reversibility, verdict: deny }]");
    desk.belay("check policy.yaml").expect(0);

    desk.write("policy.yaml", "tools:\n  - { match: mail, verdict: denny }");
    assert!(desk.belay("check policy.yaml contracts.yaml").expect(1).err.contains("policy.yaml:2:"));
    desk.belay("check missing.yaml").expect(2);
    desk.write("belay.wrap.json", "");
    desk.belay("check belay.wrap.json").expect(1);
}

#[test]
fn a_draft_lets_reads_through_and_pauses_the_rest() {
    let desk = Desk::bare();
    desk.write("description", "\"Quoted\": \u{1b}[31m\u{202e} \u{1f600}\n- tool: smuggled");
    desk.belay("draft-contracts -o draft.yaml -- python3 server.py").expect(0);
    assert!(std::fs::read_to_string(desk.path("draft.yaml")).unwrap().is_ascii());
    desk.belay("draft-contracts -o contracts.yaml -- python3 server.py").expect(2);
    assert_eq!(std::fs::read_to_string(desk.path("contracts.yaml")).unwrap(), CONTRACTS);

    desk.belay("wrap --contracts draft.yaml -- python3 server.py").expect(0);
    let mut host = desk.host();
    assert_eq!(host.call("get", json!({ "name": "plan" }))["status"], "done");
    assert_eq!(host.put("plan", "new")["status"], "pending_approval");
    assert_eq!(desk.read("notes.json")["plan"], "one\ntwo\nthree\n");
}

#[test]
fn a_plan_changes_neither_the_world_nor_the_ledger() {
    let desk = Desk::wrapped();
    insta::assert_snapshot!(desk.belay(r#"plan mail --args {"to":["a@example.org"]}"#).expect(0).out, @r#"
    tool      mail
    arguments
      {
        "to": [
          "a@example.org"
        ]
      }
    would     send mail to 1 recipient (by its contract)
    undo      none: `mail` is irreversible
    verdict   pause
              defaults.irreversible: `mail` is irreversible
    "#);
    desk.write("policy.yaml", "caps: [{ max_recipients: 0, over: deny }]");
    assert_eq!(
        desk.belay(r#"plan mail --json --policy policy.yaml --args {"to":["a"]}"#).expect(1).json()["verdict"],
        "deny"
    );
    assert!(desk.belay("plan nothing").expect(1).err.contains("has no contract"));
    assert!(desk.read("mail.json").is_null());
    assert_eq!(desk.belay("sessions --json").expect(0).json(), json!([]));
}

#[test]
fn completions_know_the_commands() {
    assert!(Desk::bare().belay("completions bash").expect(0).out.contains("draft-contracts"));
}

#[test]
fn wrap_destroys_no_file_and_gives_each_server_its_own_ledger() {
    let desk = Desk::wrapped();
    desk.host().put("plan", "new");
    let kept = || ["belay.db", "belay.wrap.json"].map(|name| std::fs::read(desk.path(name)).unwrap());
    let before = kept();
    desk.belay("wrap --force -o belay.db -- python3 server.py").expect(2);
    assert!(desk.belay("wrap -- python3 other.py").expect(2).err.contains("is for another server"));
    assert!(kept() == before);

    desk.belay("wrap -o other.json -- python3 other.py").expect(0);
    desk.belay("rewind last -c other.json").expect(2);
    desk.belay("wrap --contracts contracts.yaml -- python3 server.py").expect(0);
    desk.belay("rewind last").expect(0);
    assert_eq!(desk.read("notes.json")["plan"], "one\ntwo\nthree\n");
}

#[test]
fn a_usage_error_is_json_when_json_is_asked_for() {
    let ran = Desk::bare().belay("show --json").expect(2);
    assert_eq!(serde_json::from_str::<serde_json::Value>(&ran.err).unwrap()["error"]["code"], "invalid_request");
}
