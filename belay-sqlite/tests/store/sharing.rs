//! Several handles, processes and runtimes on one file.

use std::env;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use belay::Store;
use belay::store::StoreError;
use belay_sqlite::SqliteStore;
use futures_util::FutureExt;
use futures_util::future::join_all;
use sqlx::Connection;
use tokio::runtime::Builder;

use crate::fixture::{File, append, commit, events, id, with_record};

const ROLE: &str = "BELAY_TEST_CHILD";

/// Appends `count` events to the one session `s`, each with a record, whatever else is writing to it.
async fn contend(store: &SqliteStore, name: &str, count: usize, landed: impl Fn()) {
    for n in 0..count {
        let mark = format!("\"{name}-{n}\"");
        loop {
            let after = store.events(&id("s"), 0, 0).await.unwrap().head.count;
            match commit(store, with_record(append("s", after, &[&mark]), &mark, None)).await {
                Err(StoreError::Conflict) => {}
                result => break result.unwrap(),
            }
        }
        landed();
    }
}

/// Returns the length of the chain that [`contend`] wrote, having checked that it is whole.
async fn whole_length(file: &File) -> i64 {
    let length = file.number("SELECT count FROM sessions").await;
    for query in [
        "SELECT max(position) FROM events",
        "SELECT count(*) FROM records",
        "SELECT count(DISTINCT event) FROM events JOIN records ON key = event",
    ] {
        assert_eq!(file.number(query).await, length, "{query}");
    }
    length
}

/// Runs the test `name` again in a process of its own, in which [`is_child`] holds.
fn spawn(name: &str, file: &File) -> Child {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", &format!("sharing::{name}"), "--nocapture"]).env(ROLE, "1");
    command.current_dir(file.dir.path()).stdout(Stdio::piped()).spawn().unwrap()
}

fn is_child() -> bool {
    env::var_os(ROLE).is_some()
}

#[tokio::test(flavor = "multi_thread")]
async fn two_handles_that_race_lose_no_commit() {
    let file = File::new();
    let stores = [file.open().await, file.open().await];
    let tasks = (0..6).map(|n| {
        let store = stores[n % 2].clone();
        tokio::spawn(async move { contend(&store, &n.to_string(), 25, || {}).await })
    });
    join_all(tasks).await.into_iter().for_each(Result::unwrap);
    assert_eq!(whole_length(&file).await, 150);
}

#[tokio::test(flavor = "multi_thread")]
async fn many_handles_may_create_one_file_at_once() {
    for _ in 0..15 {
        let file = File::new();
        let tasks = (0..6).map(|n| {
            let path = file.path.clone();
            tokio::spawn(async move {
                let store = SqliteStore::open(path).await.unwrap();
                contend(&store, &n.to_string(), 1, || {}).await;
                store.close().await.unwrap();
            })
        });
        join_all(tasks).await.into_iter().for_each(Result::unwrap);
        assert_eq!(whole_length(&file).await, 6);
    }
}

#[tokio::test]
async fn many_processes_may_create_and_write_one_file_at_once() {
    if is_child() {
        let store = SqliteStore::open("belay.db").await.unwrap();
        return contend(&store, &std::process::id().to_string(), 10, || {}).await;
    }
    for _ in 0..5 {
        let file = File::new();
        let children = [(); 4].map(|()| spawn("many_processes_may_create_and_write_one_file_at_once", &file));
        for output in children.map(|child| child.wait_with_output().unwrap()) {
            assert!(output.status.success());
        }
        assert_eq!(whole_length(&file).await, 40);
    }
}

#[tokio::test]
async fn a_process_that_is_killed_keeps_every_commit_that_returned() {
    if is_child() {
        let store = SqliteStore::open("belay.db").await.unwrap();
        return contend(&store, "child", 100_000, || println!("landed")).await;
    }
    let file = File::new();
    let mut child = spawn("a_process_that_is_killed_keeps_every_commit_that_returned", &file);
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut landed = lines.filter(|line| line.as_ref().unwrap().ends_with("landed"));
    assert_eq!(landed.by_ref().take(50).count(), 50);
    child.kill().unwrap();
    child.wait().unwrap();
    let returned = 50 + landed.count() as i64;

    contend(&SqliteStore::open_existing(&file.path).await.unwrap(), "parent", 1, || {}).await;
    assert!(whole_length(&file).await > returned);
}

/// Relative names are the ones at risk, and only a child may have another working directory.
#[cfg(unix)]
#[tokio::test]
async fn a_path_is_never_read_as_a_url() {
    let names = [":memory:", "a b%20c#é.db", "a.db?mode=memory", "file:b.db?mode=ro", "sqlite:c.db"];
    if is_child() {
        for name in names {
            let store = SqliteStore::open(name).await.unwrap();
            commit(&store, append("s", 0, &["{}"])).await.unwrap();
            store.close().await.unwrap();
        }
        return;
    }
    let file = File::new();
    assert!(spawn("a_path_is_never_read_as_a_url", &file).wait_with_output().unwrap().status.success());
    assert_eq!(file.bytes().into_keys().collect::<Vec<_>>(), names);
    for name in names {
        let store = SqliteStore::open_existing(file.dir.path().join(name)).await.unwrap();
        assert_eq!(events(&store, "s", 0, 9).await, ["{}"], "{name}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_that_is_growing_is_never_taken_for_one_that_was_cut_short() {
    let file = File::new();
    let (_store, mut other) = (file.open().await, file.connect().await);
    // Each transaction leaves new pages that are already free, and every few cause a checkpoint.
    let grow = "BEGIN; INSERT INTO blobs VALUES (hex(randomblob(8)), zeroblob(200000)), ('gone', zeroblob(900000));
                DELETE FROM blobs WHERE digest = 'gone'; COMMIT";
    for _ in 0..40 {
        let (grown, store) = tokio::join!(sqlx::raw_sql(grow).execute(&mut other), file.open());
        grown.unwrap();
        drop(store);
    }
}

#[tokio::test]
async fn opening_and_reading_wait_for_no_writer() {
    let file = File::new();
    let store = file.open().await;
    commit(&store, append("s", 0, &["1"])).await.unwrap();
    let lock = file.lock().await;
    let mut blocked = Box::pin(commit(&store, append("s", 1, &["2"])));
    assert!(blocked.as_mut().now_or_never().is_none());

    for store in [&store, &file.open().await] {
        assert_eq!(events(store, "s", 0, 9).await, ["1"]);
    }
    lock.close().await.unwrap();
    blocked.await.unwrap();
}

#[test]
fn a_store_outlives_a_runtime_that_stops_in_the_middle_of_its_commits() {
    let runtime = || Builder::new_current_thread().build().unwrap();
    let file = File::new();
    let store = runtime().block_on(file.open());
    for round in 0..20 {
        let mark = format!("r{round}");
        let commits =
            (0..4).map(|n| commit(&store, with_record(append(&mark, 0, &["{}"]), &format!("{mark}-{n}"), None)));
        let mut commits = Box::pin(join_all(commits));
        let early = runtime().block_on(async {
            let early = commits.as_mut().now_or_never();
            for _ in 0..round {
                store.record("delay").await.unwrap();
            }
            early
        });
        runtime().block_on(async {
            let outcomes = match early {
                Some(outcomes) => outcomes,
                None => commits.await,
            };
            assert!(!outcomes.iter().any(|outcome| matches!(outcome, Err(StoreError::Failed(_)))), "{outcomes:?}");
            commit(&store, append("later", round, &["{}"])).await.unwrap();
            assert_eq!(file.number("SELECT count FROM sessions WHERE id = 'later'").await, round as i64 + 1);
            assert_eq!(file.number("SELECT count(*) FROM records").await, round as i64 + 1);
        });
    }
}
