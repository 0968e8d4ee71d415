//! `LISTEN` and `NOTIFY` between stores that share a database, as two processes would.

use std::time::Duration;

use belay::search::Query;
use belay::store::{Commit, Notification, Notifications, StoreError};
use belay::watch::EventKind;
use belay::{ApprovalState, Call, ContractSet, Governor, Outcome, Principal, Store, Tools, Value, json};
use belay_fixtures::commits::{append, commit, id};
use belay_fixtures::schema::{CONNECTIONS, Schema, eventually};
use belay_postgres::PostgresStore;
use futures_util::StreamExt as _;
use futures_util::future::join_all;

const CONTRACTS: &str = "{ belay_contract: '0.2', tool: wire, reversibility: irreversible, effects: [] }";

fn awaited(session: &str, after: u64) -> Commit {
    let mut commit = append(session, after, &["{}"]);
    commit.is_awaited = true;
    commit
}

async fn next(notifications: &mut Notifications) -> Option<Notification> {
    tokio::time::timeout(Duration::from_secs(60), notifications.next()).await.expect("nothing was heard")
}

fn of(session: &str) -> Option<Notification> {
    Some(Notification::Commit(id(session)))
}

/// Selects among the connections of the test's own stores.
fn listening(what: &str) -> String {
    format!("SELECT {what} FROM {CONNECTIONS} AND query LIKE 'LISTEN %'")
}

fn governor(store: PostgresStore) -> Governor {
    let tools = Tools::new().mutation("wire", |_: Value| async { Ok(()) });
    let contracts = ContractSet::from_yaml(CONTRACTS).unwrap();
    Governor::builder().contracts(contracts).transport(tools).store(store).build().unwrap()
}

/// Notifications come in the order of their commits, so one that should not have been sent would come first.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn only_an_awaited_commit_that_is_written_to_this_ledger_is_heard() {
    let (schema, elsewhere) = (Schema::new(), Schema::new());
    let url = crate::roles::appender(&schema).await;
    let (listener, writer) = (PostgresStore::connect(&url).await.unwrap(), PostgresStore::connect(&url).await.unwrap());
    let mut heard = listener.listen().await.unwrap();

    commit(&writer, append("plain", 0, &["{}"])).await.unwrap();
    assert_eq!(commit(&writer, awaited("late", 5)).await, Err(StoreError::Conflict));
    commit(&elsewhere.open().await, awaited("foreign", 0)).await.unwrap();
    // The first is written alone, and the others as one batch.
    let batch = [awaited("a", 0), append("b", 0, &["{}"]), awaited("c", 5), awaited("d", 0), append("e", 0, &["{}"])];
    let results = join_all(batch.map(|each| commit(&writer, each))).await;
    assert_eq!(results, [Ok(()), Ok(()), Err(StoreError::Conflict), Ok(()), Ok(())]);
    commit(&writer, awaited("last", 0)).await.unwrap();

    for session in ["a", "d", "last"] {
        assert_eq!(next(&mut heard).await, of(session));
    }
    assert_eq!(schema.number("SELECT count(*) FROM commits").await, 6);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn listeners_share_one_connection_from_the_first_until_the_store_is_closed_or_dropped() {
    let schema = Schema::new();
    let connections = async || schema.number(&format!("SELECT count(*) FROM {CONNECTIONS}")).await;
    let store = schema.open().await;
    commit(&store, awaited("s", 0)).await.unwrap();
    assert_eq!(connections().await, 1);

    let clone = store.clone();
    let (first, second) = tokio::join!(store.listen(), clone.listen());
    assert_eq!(connections().await, 2);
    store.close().await.unwrap();
    for mut heard in [first.unwrap(), second.unwrap()] {
        assert_eq!(next(&mut heard).await, None);
    }
    assert!(store.listen().await.is_none());
    eventually(async || connections().await == 0).await;

    let mut heard = schema.open().await.listen().await.unwrap();
    assert_eq!(next(&mut heard).await, None);
    eventually(async || connections().await == 0).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_lost_connection_is_made_again_and_every_listener_is_woken() {
    let schema = Schema::new();
    let (store, writer) = (schema.open().await, schema.open().await);
    let mut listeners = [store.listen().await.unwrap(), store.listen().await.unwrap()];
    for after in 0..2 {
        assert_eq!(schema.number(&listening("count(pg_terminate_backend(pid, 30000))")).await, 1);
        for heard in &mut listeners {
            assert_eq!(next(heard).await, Some(Notification::Missed));
        }
        commit(&writer, awaited("s", after)).await.unwrap();
        for heard in &mut listeners {
            assert_eq!(next(heard).await, of("s"));
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_listener_that_cannot_connect_is_woken_once_it_can() {
    let schema = Schema::new();
    let store = PostgresStore::connect(crate::roles::appender(&schema).await).await.unwrap();
    schema.run("ALTER ROLE $name NOLOGIN").await;
    let mut heard = store.listen().await.unwrap();
    commit(&store, awaited("unheard", 0)).await.unwrap();

    schema.run("ALTER ROLE $name LOGIN").await;
    assert_eq!(next(&mut heard).await, Some(Notification::Missed));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_decision_in_another_process_notifies_a_wait_and_a_watch_even_after_a_lost_connection() {
    let schema = Schema::new();
    let store = schema.open().await;
    let (here, there) = (governor(store.clone()), governor(schema.open().await));
    let dana = || Principal::new("dana").unwrap();
    let mut watch = here.operator(dana()).watch(Query::new(), None);
    let mut heard = store.listen().await.unwrap();
    for _ in 0..2 {
        let session = here.start(Principal::new("bot").unwrap()).await.unwrap();
        let Outcome::Pending(pending) = session.govern(Call::new("wire", json!({}))).await.unwrap() else { panic!() };
        assert_eq!(next(&mut heard).await, of(session.id().as_str()));

        let decided = async {
            loop {
                let event = watch.next().await.unwrap();
                if matches!(event.kind, EventKind::ApprovalDecided { .. }) {
                    return event.session;
                }
            }
        };
        let operator = there.operator(dana());
        let ended = tokio::join!(session.wait(&pending.approval), decided, operator.approve(&pending.approval));
        assert_eq!(ended, (Ok(ApprovalState::Approved), session.id().clone(), Ok(())));
        assert_eq!(next(&mut heard).await, of(session.id().as_str()));

        assert_eq!(schema.number(&listening("count(pg_terminate_backend(pid, 30000))")).await, 1);
        assert_eq!(next(&mut heard).await, Some(Notification::Missed));
    }
}
