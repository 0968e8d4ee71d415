//! The commands on a ledger that is given as a URL.

use belay_fixtures::schema::Schema;
use serde_json::json;

use crate::fixture::{Desk, Host};

/// Returns a schema, and the URL of a role that owns it, whose password is `hunter2`.
pub(crate) async fn owned_schema() -> (Schema, url::Url) {
    let schema = Schema::new();
    let url = schema.role().await;
    schema.run("CREATE SCHEMA $name AUTHORIZATION $name").await;
    (schema, url)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_commands_take_a_url_and_never_print_its_password() {
    let ((schema, url), desk) = (owned_schema().await, Desk::bare());
    let belay = |line: &str, code| {
        let ran = desk.belay(line).expect(code);
        assert!(!ran.out.contains("hunter2") && !ran.err.contains("hunter2"), "{line}: {}{}", ran.out, ran.err);
        ran
    };
    assert!(belay(&format!("verify {url}"), 2).err.contains("there is no ledger"));
    for json in ["", " --json"] {
        let wrapped = belay(&format!("wrap{json} --db {url} --contracts contracts.yaml -- python3 server.py"), 0);
        assert!(wrapped.out.contains(&schema.name) && wrapped.err.contains("holds the ledger's password"));
    }
    let start = desk.read("notes.json");
    let mut host = desk.host();
    assert_eq!(host.put("plan", "a\0漢")["status"], "done");
    let paused = host.mail();
    let (session, approval) = (paused["session_id"].as_str().unwrap(), paused["approval_id"].as_str().unwrap());
    assert!(belay(&format!("run --session {session}"), 2).err.contains("another `belay run`"));
    drop(host);
    let again = desk.host().mail();
    assert_ne!(again["session_id"], session);
    assert_eq!(again["approval_id"], approval);

    let long = url.as_str().replacen("postgres:", "postgresql:", 1);
    for command in ["sessions", "show last", "approvals list", "tools list", "verify", "rewind last --dry-run"] {
        belay(command, 0);
        belay(&format!("{command} --db {long}"), 0);
    }
    belay(&format!("resolve last --db {url}"), 0);
    belay("check belay.wrap.json", 0);
    belay(&format!("approvals reject {approval} --by sam --db {url}"), 0);
    belay(&format!("rewind last --db {url}"), 0);
    assert_eq!(desk.read("notes.json"), start);
    belay(&format!("reopen {session} --db {url}"), 0);
    let verified = belay(&format!("verify {url} --json"), 0).json();
    assert_eq!(verified["events"], schema.number("SELECT count(*) FROM events").await);
    assert!(!desk.path("belay.db").exists());

    let wrong = url.as_str().replace("hunter2", "hunter22");
    assert!(belay(&format!("sessions --db {wrong}"), 2).err.contains("give the right password"));
    for misplaced in ["sessions ", "sessions --json ", "show ", "sessions -c ", "sessions -n=", "sessions --db=x"] {
        belay(&format!("{misplaced}{url}"), 2);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_server_gets_the_ledgers_password_only_if_the_wrap_file_gives_it() {
    let ((_schema, mut url), desk) = (owned_schema().await, Desk::bare());
    url.set_password(None).unwrap();
    let spy = "import json, os\njson.dump(os.environ.get('PGPASSWORD', 'none'), open('seen.json', 'w'))\nimport server";
    desk.write("spy.py", spy);
    let with_password = |line: &str| {
        let mut command = desk.command(line);
        command.env("PGPASSWORD", "hunter2");
        command
    };
    let wrap = |flags: &str| {
        // Wrapping again would keep the variables of the last time.
        std::fs::remove_file(desk.path("belay.wrap.json")).ok();
        let line = format!("wrap --contracts contracts.yaml {flags} -- python3 spy.py");
        assert!(with_password(&line).output().unwrap().status.success(), "{flags}");
    };
    for (flags, seen) in [
        (format!("--db {url}"), "none"),
        (format!("--db {url} --env PGPASSWORD=own"), "own"),
        ("--db belay.db".into(), "hunter2"),
    ] {
        wrap(&flags);
        assert_eq!(Host::start(&mut with_password("run")).put("plan", "x")["status"], "done");
        assert_eq!(desk.read("seen.json"), json!(seen), "{flags}");
    }
    assert!(with_password(&format!("rewind last --db {url}")).output().unwrap().status.success());
    assert_eq!(desk.read("seen.json"), "none");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn conformance_runs_in_a_scratch_schema_and_drops_it() {
    let ((schema, url), desk) = (owned_schema().await, Desk::bare());
    let refused = desk.belay(&format!("conformance --db {url}")).expect(2);
    assert!(
        refused.err.contains("needs CREATE on the database") && !refused.err.contains("hunter2"),
        "{}",
        refused.err
    );

    desk.belay(&format!("wrap --db {url} --contracts contracts.yaml -- python3 server.py")).expect(0);
    let data = desk.belay(&format!("conformance --level 3 --json --db {}", schema.url)).expect(0).json();
    let (_, scratch) = data["scratch"].as_str().unwrap().split_once("search_path%3D").unwrap();
    assert!(scratch.starts_with("belay_scratch_") && !data.to_string().contains(schema.url.password().unwrap_or("\0")));
    assert_eq!(schema.number(&format!("SELECT count(*) FROM pg_namespace WHERE nspname = '{scratch}'")).await, 0);
    assert_eq!(schema.number("SELECT (SELECT count(*) FROM sessions) + (SELECT count(*) FROM records)").await, 0);
}
