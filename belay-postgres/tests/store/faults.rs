//! A server that is read-only, locks that are held too long, and connections that are killed.

use belay::Store;
use belay::store::StoreError;
use belay_fixtures::commits::{append, commit, events, id};
use belay_fixtures::schema::{Schema, eventually};
use belay_postgres::PostgresStore;
use sqlx::Connection;

use crate::fixture::assert_failed;

const COMMITS: &str = "SELECT count(*) FROM commits";

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_read_only_server_is_read_and_takes_commits_once_it_is_writable() {
    let schema = Schema::new();
    let url = crate::roles::appender(&schema).await;
    schema.run("ALTER ROLE $name SET default_transaction_read_only = on").await;
    let store = PostgresStore::connect(url).await.unwrap();
    assert_failed(commit(&store, append("s", 0, &["{}"])).await, "connect to a primary");
    assert!(events(&store, "s", 0, 9).await.is_empty());

    schema.run("ALTER ROLE $name RESET ALL").await;
    commit(&store, append("s", 0, &["{}"])).await.unwrap();
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_lock_that_is_held_too_long_fails_the_commit_and_not_the_reads() {
    for (options, words) in [("-clock_timeout=200", "holds the lock"), ("-cstatement_timeout=2s", "statement_timeout")]
    {
        let schema = Schema::new();
        schema.open().await;
        let store = schema.open_with(options).await;
        let holder = schema.run("BEGIN; LOCK commits IN EXCLUSIVE MODE").await;
        assert_failed(commit(&store, append("s", 0, &["{}"])).await, words);
        assert_eq!(store.sessions(None, 9).await.unwrap(), []);
        sqlx::raw_sql("COMMIT").execute(&mut { holder }).await.unwrap();
        commit(&store, append("s", 0, &["{}"])).await.unwrap();
        assert_eq!(schema.number(COMMITS).await, 1);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_commit_whose_connection_is_killed_is_uncertain_and_can_be_sent_again() {
    let schema = Schema::new();
    let store = schema.open().await;
    let holder = schema.run("BEGIN; LOCK commits IN EXCLUSIVE MODE").await;
    let kill = async {
        schema.await_blocked(1).await;
        schema.kill_connections().await;
    };
    let (outcome, ()) = tokio::join!(commit(&store, append("s", 0, &["{}"])), kill);
    assert!(matches!(outcome, Err(StoreError::Uncertain(_))), "{outcome:?}");
    holder.close().await.unwrap();
    commit(&store, append("s", 0, &["{}"])).await.unwrap();
    assert_eq!(schema.number(COMMITS).await, 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_error_while_committing_is_uncertain() {
    let schema = Schema::new();
    let store = schema.open().await;
    let refuse = "
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
        CREATE CONSTRAINT TRIGGER late AFTER INSERT ON commits INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION refuse()";
    schema.run(refuse).await;
    let outcome = commit(&store, append("s", 0, &["{}"])).await;
    assert!(matches!(outcome, Err(StoreError::Uncertain(_))), "{outcome:?}");

    schema.run("CREATE TRIGGER early BEFORE INSERT ON commits FOR EACH ROW EXECUTE FUNCTION refuse()").await;
    assert_failed(commit(&store, append("s", 0, &["{}"])).await, "free some disk space");
    assert_eq!(schema.number("SELECT count(*) FROM sessions").await, 0);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_read_outlives_a_killed_connection() {
    let schema = Schema::new();
    let store = schema.open().await;
    commit(&store, append("s", 0, &["{}"])).await.unwrap();
    for _ in 0..2 {
        assert_eq!(events(&store, "s", 0, 9).await, ["{}"]);
        schema.kill_connections().await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_claim_excludes_others_until_it_is_dropped_and_outlives_its_connection() {
    let (schema, elsewhere) = (Schema::new(), Schema::new());
    let (store, session) = (schema.open().await, id("s"));
    let claim = store.try_lock(&session).await.unwrap().unwrap();
    assert!(store.try_lock(&session).await.unwrap().is_none());
    assert!(store.try_lock(&id("t")).await.unwrap().is_some());
    assert!(elsewhere.open().await.try_lock(&session).await.unwrap().is_some());
    commit(&store, append("s", 0, &["{}"])).await.unwrap();

    schema.kill_connections().await;
    let held = "SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid)
                WHERE application_name = '$name' AND locktype = 'advisory'";
    eventually(async || schema.number(held).await == 1).await;
    assert!(store.try_lock(&session).await.unwrap().is_none());
    drop(claim);
    eventually(async || store.try_lock(&session).await.unwrap().is_some()).await;
}
