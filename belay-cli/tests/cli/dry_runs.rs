//! The wrap file's `sql_db`.

use serde_json::json;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection};

use crate::fixture::Desk;
use crate::postgres::owned_schema;

const CONTRACT: &str = r#"
belay_contract: "0.2"
tool: mail
reversibility: irreversible
effects: [{ type: delete, resource: person }]
sql: { statement: "DELETE FROM people WHERE age < :age", params: { age: $args.to } }
"#;
const POLICY: &str = "
belay_policy: '0.1'
tools: [{ match: mail, verdict: allow }]
caps: [{ match: { effect: delete }, max_count: 1, over: deny }]";
const PEOPLE: &str = "CREATE TABLE people (age integer); INSERT INTO people VALUES (10), (20), (30)";

/// Returns all that the commands printed.
fn plan_and_run(desk: &Desk, db: &str) -> String {
    desk.write("contracts.yaml", CONTRACT);
    desk.write("policy.yaml", POLICY);
    let wrap = format!("wrap --contracts contracts.yaml --policy policy.yaml --sql-db {db} -- python3 server.py");
    let (wrapped, planned) = (desk.belay(&wrap).expect(0), desk.belay(r#"plan mail --args {"to":25}"#).expect(1));
    assert!(planned.out.contains("delete 2 person (as read just now)"), "{}", planned.out);
    let mut host = desk.host();
    assert_eq!(host.call("mail", json!({ "to": 99 }))["status"], "refused");
    assert_eq!(host.call("mail", json!({ "to": 15 }))["status"], "done");
    assert_eq!(desk.read("mail.json"), json!([15]));
    assert!(!host.ask("tools/list", json!({})).to_string().contains("belay.sql"));
    [wrapped.out, wrapped.err, planned.out, planned.err].concat()
}

#[tokio::test]
async fn plan_and_run_count_in_a_file_and_leave_it_as_it_was() {
    let desk = Desk::bare();
    let path = desk.path("app.db");
    let mut own = SqliteConnectOptions::new().filename(&path).create_if_missing(true).connect().await.unwrap();
    sqlx::raw_sql(PEOPLE).execute(&mut own).await.unwrap();
    let before = std::fs::read(&path).unwrap();
    plan_and_run(&desk, "app.db");
    assert_eq!(std::fs::read(&path).unwrap(), before);

    // A proxy that is killed while its statement runs changes nothing, and holds no lock.
    let endless = "UPDATE people SET age = CASE WHEN age < 15 THEN 0 ELSE (
        WITH RECURSIVE n (i) AS (SELECT :age UNION ALL SELECT 1 FROM n) SELECT count(*) FROM n) END";
    desk.write("contracts.yaml", CONTRACT.replace("DELETE FROM people WHERE age < :age", endless));
    let mut config = desk.read("belay.wrap.json");
    config["sql_timeout_ms"] = 20.into();
    desk.write("belay.wrap.json", config.to_string());
    assert!(desk.belay(r#"plan mail --args {"to":25}"#).expect(1).out.contains("stopped at its time-out"));
    config["sql_timeout_ms"] = 600_000.into();
    desk.write("belay.wrap.json", config.to_string());
    let mut host = desk.host();
    host.send(json!({ "id": 9, "method": "tools/call", "params": { "name": "mail", "arguments": { "to": 1 } } }));
    desk.await_file("app.db-journal");
    host.proxy.kill().unwrap();
    drop(host);
    assert_eq!(
        sqlx::query("UPDATE people SET age = age WHERE age > 0").execute(&mut own).await.unwrap().rows_affected(),
        3
    );
    own.close().await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn plan_and_run_count_on_a_server_and_never_print_its_password() {
    let ((schema, url), desk) = (owned_schema().await, Desk::bare());
    schema.run(&format!("SET ROLE $name; {PEOPLE}")).await;
    let printed = plan_and_run(&desk, url.as_str());
    assert!(printed.contains("holds the password of `sql_db`") && !printed.contains("hunter2"), "{printed}");
    assert_eq!(schema.number("SELECT count(*) FROM people").await, 3);

    let config = desk.read("belay.wrap.json").to_string();
    for (password, code, words) in [("hunter22", 1, "give the right password"), ("hunter2/", 2, "malformed")] {
        desk.write("belay.wrap.json", config.replace("hunter2", password));
        let ran = desk.belay(r#"plan mail --args {"to":25}"#).expect(code);
        let printed = ran.out + &ran.err;
        assert!(printed.contains(words) && !printed.contains("hunter2"), "{printed}");
    }
}
