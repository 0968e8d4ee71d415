//! Making a ledger, and refusing what is not one.

use belay::store::StoreError;
use belay::{Code, Store};
use belay_fixtures::commits::{append, commit, events};
use belay_fixtures::schema::{CONNECTIONS, Schema, eventually};
use belay_postgres::PostgresStore;
use futures_util::FutureExt;
use futures_util::future::join_all;

use crate::fixture::assert_failed;

const RELATIONS: &str = "SELECT count(*) FROM pg_class WHERE relnamespace = '$name'::regnamespace";

async fn refusal(url: impl AsRef<str>) -> String {
    let error = PostgresStore::connect(url).await.unwrap_err();
    assert_eq!(error.code(), Code::StoreUnavailable);
    format!("{error} {error:?}")
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn connect_existing_creates_nothing() {
    let schema = Schema::new();
    assert!(PostgresStore::connect_existing(&schema.url).await.unwrap_err().to_string().contains("there is no ledger"));
    assert_eq!(schema.number("SELECT count(*) FROM pg_namespace WHERE nspname = '$name'").await, 0);
    commit(&schema.open().await, append("s", 0, &["{}"])).await.unwrap();
    assert_eq!(events(&PostgresStore::connect_existing(&schema.url).await.unwrap(), "s", 0, 9).await, ["{}"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn many_stores_make_one_ledger_at_once() {
    let schema = Schema::new();
    let start = async |number| commit(&schema.open().await, append(&format!("s{number}"), 0, &["{}"])).await.unwrap();
    join_all((0..8).map(start)).await;
    assert_eq!(schema.number("SELECT count(*) FROM sessions").await, 8);
    assert_eq!(schema.number("SELECT count(*) FROM belay_format").await, 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn another_programs_schema_and_a_newer_format_are_left_as_they_are() {
    let foreign = Schema::new();
    foreign.run("CREATE SCHEMA $name; CREATE TABLE customers (id int)").await;
    assert!(refusal(&foreign.url).await.contains("another program's"));
    assert_eq!(foreign.number(RELATIONS).await, 1);

    let newer = Schema::new();
    newer.open().await;
    newer.run("UPDATE belay_format SET version = 3").await;
    assert!(refusal(&newer.url).await.contains("upgrade Belay"));
    assert_eq!(newer.number("SELECT sum(version) FROM belay_format").await, 3);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_refusal_gives_the_remedy_and_never_the_password() {
    let schema = Schema::new();
    let url = crate::roles::appender(&schema).await;
    let (mut wrong_password, mut no_database) = (url.clone(), url.clone());
    wrong_password.set_password(Some("hunter22")).unwrap();
    no_database.set_path(&schema.name);
    for (url, words) in [(wrong_password, "PGPASSWORD"), (no_database, "createdb")] {
        let said = refusal(url).await;
        assert!(said.contains(words) && !said.contains("hunter2"), "{said}");
    }
    let store = PostgresStore::connect(url).await.unwrap();
    assert!(!format!("{store} {store:?}").contains("hunter2"));
}

#[tokio::test]
async fn a_server_that_hangs_up_is_an_error() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("postgres://u:hunter2@{}/d", listener.local_addr().unwrap());
    std::thread::spawn(move || listener.accept().map(drop));
    let said = refusal(url).await;
    assert!(said.contains("check that the") && !said.contains("hunter2"), "{said}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn closing_disconnects_every_clone() {
    let schema = Schema::new();
    let store = schema.open().await;
    store.record("k").await.unwrap();
    store.clone().close().await.unwrap();
    assert_failed(commit(&store, append("s", 0, &["{}"])).await, "closed");
    assert_failed(store.record("k").await, "closed");
    eventually(async || schema.number(&format!("SELECT count(*) FROM {CONNECTIONS}")).await == 0).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_renamed_ledger_is_refused() {
    let (old, new) = (Schema::new(), Schema::new());
    old.open().await;
    old.run(&format!("ALTER SCHEMA $name RENAME TO {}", new.name)).await;
    assert!(refusal(&new.url).await.contains("renamed"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_store_fails_outside_a_runtime_and_goes_on_in_another() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let schema = Schema::new();
    let store = runtime().block_on(schema.open());
    let first = || commit(&store, append("s", 0, &["{}"]));
    assert_failed(first().now_or_never().unwrap(), "no tokio runtime");
    assert_failed(store.record("k").now_or_never().unwrap(), "no tokio runtime");
    // The connection went with its runtime, and may still have carried the first try.
    assert!(matches!(runtime().block_on(first()), Err(StoreError::Uncertain(_))));
    assert!(matches!(runtime().block_on(first()), Ok(()) | Err(StoreError::Conflict)));
    assert_eq!(runtime().block_on(events(&store, "s", 0, 9)), ["{}"]);
}
