//! Group commit, judged by the transactions in the write-ahead log.

use belay::store::{Blob, Commit, StoreError, Write};
use belay_sqlite::SqliteStore;
use futures_util::FutureExt;
use sqlx::Connection;

use crate::fixture::{File, append, commit, events, with_record};

/// Queues `commits` in order, behind one that waits for the lock. Returns their outcomes and how
/// many transactions they took.
async fn queued(file: &File, store: &SqliteStore, commits: Vec<Commit>) -> (Vec<Result<(), StoreError>>, usize) {
    let (before, lock) = (file.transactions(), file.lock().await);
    let commits = [append("ahead", 0, &["{}"])].into_iter().chain(commits);
    let mut pending: Vec<_> = commits.map(|each| Box::pin(commit(store, each))).collect();
    for commit in &mut pending {
        assert!(commit.now_or_never().is_none());
    }
    lock.close().await.unwrap();
    let mut outcomes = Vec::new();
    for commit in pending {
        outcomes.push(commit.await);
    }
    (outcomes.split_off(1), file.transactions() - before - 1)
}

#[tokio::test]
async fn concurrent_commits_share_a_transaction_of_bounded_size() {
    for (count, transactions) in [(1, 1), (3, 1), (300, 1), (511, 1), (512, 2), (1_100, 3)] {
        let file = File::new();
        let commits = (0..count).map(|n| append(&format!("s{n}"), 0, &["{}"])).collect();
        assert_eq!(queued(&file, &file.open().await, commits).await, (vec![Ok(()); count], transactions));
        assert_eq!(file.number("SELECT count(*) FROM events").await, count as i64 + 1);
    }
}

#[tokio::test]
async fn a_batch_is_bounded_in_bytes() {
    let file = File::new();
    // The same blob each time, so that the log stays too short to be started again.
    let mut large = with_record(Commit::default(), "a", None);
    large.blobs.push(Blob::new(vec![7; 3 << 20]));
    let mut second = large.clone();
    second.records[0].key = "b".to_owned();
    assert_eq!(queued(&file, &file.open().await, vec![large, second]).await, (vec![Ok(()); 2], 2));
}

#[tokio::test]
async fn a_batch_runs_in_order_and_a_conflict_does_not_split_it() {
    let file = File::new();
    let store = file.open().await;
    let commits = vec![
        append("s", 1, &["too early"]),
        with_record(append("s", 0, &["1"]), "k", None),
        with_record(append("s", 1, &["taken key"]), "k", None),
        append("s", 1, &["2", "3"]),
        append("s", 1, &["too late"]),
        append("s", 3, &["4"]),
    ];
    let lost = || Err(StoreError::Conflict);
    assert_eq!(queued(&file, &store, commits).await, (vec![lost(), Ok(()), lost(), Ok(()), lost(), Ok(())], 1));
    assert_eq!(events(&store, "s", 0, 9).await, ["1", "2", "3", "4"]);
}

#[tokio::test]
async fn a_damaged_session_fails_alone() {
    let file = File::new();
    let store = file.open().await;
    commit(&store, append("s", 0, &["old"])).await.unwrap();
    file.run("DELETE FROM sessions").await;
    let commits = vec![append("a", 0, &["{}"]), append("s", 0, &["new"]), append("b", 0, &["{}"])];
    let (outcomes, _) = queued(&file, &store, commits).await;
    assert!(
        matches!(&outcomes[..], [Ok(()), Err(StoreError::Failed(text)), Ok(())] if text.contains("beyond its recorded head")),
        "{outcomes:?}"
    );
    assert_eq!(events(&store, "s", 0, 9).await, ["old"]);
}

#[tokio::test]
async fn a_batch_that_breaks_midway_fails_whole_and_the_store_goes_on() {
    let file = File::new();
    let store = file.open().await;
    file.run("CREATE TRIGGER fault BEFORE INSERT ON records BEGIN SELECT RAISE(ABORT, 'no room'); END").await;
    let commits = vec![append("s", 0, &["1"]), append("s", 0, &["2"]), with_record(Commit::default(), "k", None)];
    let (outcomes, transactions) = queued(&file, &store, commits).await;
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Err(StoreError::Failed(_)))), "{outcomes:?}");
    assert_eq!(transactions, 0);

    commit(&store, append("s", 0, &["3"])).await.unwrap();
    assert_eq!(file.number("SELECT count(*) FROM events WHERE session_id = 's' AND event = '3'").await, 1);
}

#[tokio::test]
async fn an_error_that_may_follow_a_write_is_uncertain() {
    let file = File::new();
    let store = file.open().await;
    file.run("CREATE TRIGGER fault AFTER INSERT ON records BEGIN SELECT RAISE(FAIL, 'too late'); END").await;
    let outcome = commit(&store, with_record(append("s", 0, &["{}"]), "k", None)).await;
    assert!(matches!(outcome, Err(StoreError::Uncertain(_))), "{outcome:?}");
    assert_eq!(file.number("SELECT count(*) FROM events").await, 1);
}

#[tokio::test]
async fn a_caller_that_stops_polling_holds_up_nobody() {
    let file = File::new();
    let store = file.open().await;
    let lock = file.lock().await;
    let mut stalled = Box::pin(commit(&store, append("s", 0, &["1"])));
    assert!(stalled.as_mut().now_or_never().is_none());
    lock.close().await.unwrap();

    commit(&store, append("s", 1, &["2"])).await.unwrap();
    commit(&store, append("s", 2, &["3"])).await.unwrap();
    assert_eq!(stalled.await, Ok(()));
}

#[tokio::test]
async fn a_version_that_cannot_be_stored_is_refused() {
    let file = File::new();
    let store = file.open().await;
    for version in [0, 1 << 63] {
        let mut bad = with_record(append("s", 0, &["{}"]), "k", None);
        if let Write::Put(record) = &mut bad.records[0].write {
            record.version = version;
        }
        assert!(matches!(commit(&store, bad).await, Err(StoreError::Failed(_))), "{version}");
    }
    assert_eq!(file.number("SELECT count(*) FROM events").await, 0);
}

#[tokio::test]
#[ignore = "waits out the busy time-out"]
async fn a_lock_that_is_never_released_fails_the_commit() {
    let file = File::new();
    let store = file.open().await;
    let lock = file.lock().await;
    let outcome = commit(&store, append("s", 0, &["1"])).await;
    assert!(matches!(&outcome, Err(StoreError::Failed(text)) if text.contains("locked")), "{outcome:?}");
    lock.close().await.unwrap();
    commit(&store, append("s", 0, &["2"])).await.unwrap();
}
