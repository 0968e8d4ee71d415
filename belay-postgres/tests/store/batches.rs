//! Group commit, and the locks between stores.

use belay::store::{Blob, Change, Commit, StoreError, Write};
use belay_fixtures::commits::{append, commit, with_record};
use belay_fixtures::schema::Schema;
use futures_util::future::join_all;
use sqlx::Connection;

use crate::fixture::assert_failed;

fn checking(mut commit: Commit, key: &str) -> Commit {
    commit.records.push(Change { key: key.into(), expected: 0, write: Write::Keep });
    commit
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn concurrent_commits_share_a_transaction() {
    let schema = Schema::new();
    let store = schema.open().await;
    let outcomes = join_all((0..100).map(|n| commit(&store, append(&format!("s{n}"), 0, &["{}"])))).await;
    assert!(outcomes.iter().all(Result::is_ok));
    assert_eq!(schema.number("SELECT count(*) FROM commits").await, 100);
    assert!(schema.number("SELECT count(DISTINCT xmin::text) FROM commits").await <= 2);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_damaged_session_fails_alone() {
    let schema = Schema::new();
    let store = schema.open().await;
    schema.run("INSERT INTO commits VALUES ('damaged', 1, '{}')").await;
    let mut outcomes = join_all(["a", "b", "damaged", "c"].map(|name| commit(&store, append(name, 0, &["{}"])))).await;
    assert_failed(outcomes.remove(2), "beyond its recorded head");
    assert_eq!(outcomes, [Ok(()), Ok(()), Ok(())]);
    assert_eq!(schema.number("SELECT count(*) FROM sessions").await, 3);
}

/// The first commit is held after its check. One of thousands of records locks in another way.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_check_of_an_absent_record_holds_off_another_stores_write_and_not_its_check() {
    for extra in [0, 2_000] {
        let schema = Schema::new();
        let (one, other) = (schema.open().await, schema.open().await);
        let holder = schema.run("BEGIN; LOCK commits IN EXCLUSIVE MODE").await;
        let first = with_record(checking(append("s", 0, &["{}"]), "a"), "b", None);
        let first = (0..extra).fold(first, |first, n| checking(first, &format!("k{n}")));
        let second = async {
            schema.await_blocked(1).await;
            if extra == 0 {
                commit(&other, checking(Commit::default(), "a")).await.unwrap();
            }
            commit(&other, with_record(checking(Commit::default(), "b"), "a", None)).await
        };
        let release = async {
            schema.await_blocked(2).await;
            holder.close().await.unwrap();
        };
        assert_eq!(tokio::join!(commit(&one, first), second, release), (Ok(()), Err(StoreError::Conflict), ()));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostgreSQL"]
async fn stores_that_write_in_opposite_orders_do_not_deadlock() {
    let schema = Schema::new();
    let stores = [schema.open().await, schema.open().await];
    for round in 0..20 {
        let names: Vec<_> = (0..100).map(|n| format!("{round}-{n}")).collect();
        let orders = [names.clone(), names.into_iter().rev().collect()];
        let race = |add: fn(Commit, &String) -> Commit| {
            let commits = orders.iter().map(move |names| names.iter().fold(Commit::default(), add));
            join_all(stores.iter().zip(commits).map(|(store, it)| commit(store, it)))
        };
        let records = race(|it, name| with_record(it, name, None)).await;
        assert!(records.contains(&Ok(())) && records.contains(&Err(StoreError::Conflict)), "{records:?}");
        let blobs = race(|mut it, name| {
            it.blobs.push(Blob::new(name.clone().into()));
            it
        });
        assert_eq!(blobs.await, [Ok(()), Ok(())]);
    }
}
