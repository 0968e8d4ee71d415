//! The upgrade of a ledger of format 1 on PostgreSQL, which has two steps.

use belay_fixtures::formats::checks;
use belay_fixtures::schema::Schema;
use belay_postgres::PostgresStore;

use crate::postgres::restore;

const ADVISORY: &str = "
    SELECT count(*) FROM pg_proc WHERE pronamespace = '$name'::regnamespace AND prosrc LIKE '%pg_advisory%'";

/// Kills the upgrade in its last statement, with its first step committed.
async fn interrupted() -> (PostgresStore, Schema) {
    let (store, schema) = restore(&crate::released()[0]).await;
    let holder = schema.run("BEGIN; SELECT FROM belay_format FOR UPDATE").await;
    let upgrading = tokio::spawn(PostgresStore::connect(format!("{}&application_name={}", schema.url, schema.name)));
    schema.await_blocked(1).await;
    let kill = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
                WHERE application_name = '$name' AND wait_event_type = 'Lock'";
    assert_eq!(schema.number(kill).await, 1);
    drop((upgrading.await.unwrap(), holder));
    assert_eq!(schema.number("SELECT sum(version) FROM belay_format").await, 1);
    (store, schema)
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_upgrade_that_is_killed_loses_nothing() {
    checks::all(&crate::released()[0], interrupted).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_next_start_finishes_the_upgrade_and_commits_then_take_no_advisory_lock() {
    let finished = async || {
        let (_, schema) = interrupted().await;
        assert_eq!(schema.number(ADVISORY).await, 1);
        let store = schema.open().await;
        assert_eq!(schema.number("SELECT sum(version) FROM belay_format").await, 2);
        assert_eq!(schema.number(ADVISORY).await, 0);
        (store, schema)
    };
    checks::all(&crate::released()[0], finished).await;
}
