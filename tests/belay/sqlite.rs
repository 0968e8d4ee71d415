//! The whole path on a real database file.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use belay::Check;
use belay_sqlite::SqliteStore;
use sqlx::Connection as _;
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection};

use crate::fixture::*;

pub(crate) async fn open(world: &World, path: &Path) -> Governor {
    builder(world, tokio::time::Instant::now()).store(SqliteStore::open(path).await.unwrap()).build().unwrap()
}

pub(crate) async fn work(world: &World, path: &Path) -> SessionId {
    let session = open(world, path).await.start(agent()).await.unwrap();
    for call in [set("colour", "blue"), set("text", "x".repeat(9_000)), charge(10, "r1")] {
        done(session.govern(call).await.unwrap());
    }
    session.id().clone()
}

#[tokio::test]
async fn a_reopened_file_resumes_replays_and_rewinds() {
    let (world, folder) = (World::default(), tempfile::tempdir().unwrap());
    let path = folder.path().join("belay.db");
    let id = work(&world, &path).await;
    let governor = open(&world, &path).await;
    assert!(done(governor.resume(&id, agent()).await.unwrap().govern(charge(10, "r1")).await.unwrap()).replayed);
    assert!(governor.operator(person()).rewind(&id, Rewind::all()).await.unwrap().is_fully_rewound());
    assert_eq!((world.entries(), world.count("charge"), world.count("refund")), (json!({}), 1, 1));
    assert!(governor.verify().await.unwrap().is_sound());
}

#[tokio::test]
async fn an_erasure_leaves_nothing_in_the_file_or_its_log_and_another_process_goes_on() {
    let (world, folder) = (World::default(), tempfile::tempdir().unwrap());
    let path = folder.path().join("belay.db");
    let holds = |text: &str| {
        // Another program reads them, since closing a file here would drop this process's locks on it.
        let found = std::process::Command::new("grep").args(["-rqF", text]).arg(folder.path()).status();
        found.unwrap().success()
    };
    let running = open(&world, &path).await.start(agent()).await.unwrap();
    done(running.govern(set("colour", "blue")).await.unwrap());
    let governor = open(&world, &path).await;
    let session = governor.start(agent()).await.unwrap();
    for number in 0..30 {
        let letter = format!("ada@example.com {}", noise(number, 200_000));
        done(session.govern(set(&format!("letter-{number}"), letter)).await.unwrap());
    }
    done(session.govern(charge(10, "ada@example.com")).await.unwrap());
    done(running.govern(set("colour", "green")).await.unwrap());
    assert!(holds("ada@example.com") && path.metadata().unwrap().len() > 1 << 20);

    let selection = belay::erasure::Selection::Matching("ada@example.com".into());
    assert_eq!(governor.operator(person()).erase(selection).await.unwrap().steps(), 31);
    assert!(!holds("ada@example.com") && holds("green") && path.metadata().unwrap().len() < 1 << 20);
    done(running.govern(set("colour", "white")).await.unwrap());
    assert!(governor.verify().await.unwrap().is_sound());
}

#[tokio::test]
async fn a_file_edited_with_sql_neither_verifies_nor_rewinds() {
    for (sql, check) in [
        ("UPDATE commits SET lines = replace(lines, 'blue', 'grey')", Check::Chain),
        ("DELETE FROM commits WHERE position = 3", Check::Chain),
        ("DELETE FROM commits WHERE position = (SELECT max(position) FROM commits)", Check::Chain),
        (
            "INSERT INTO commits SELECT session_id, (SELECT count + 1 FROM sessions), lines
             FROM commits WHERE position = 3",
            Check::Chain,
        ),
        ("UPDATE sessions SET count = count - 1", Check::Chain),
        ("DELETE FROM commits", Check::Chain),
        ("DELETE FROM sessions", Check::Chain),
        ("UPDATE blobs SET bytes = x'7b7d'", Check::Blobs),
        ("DELETE FROM blobs", Check::Blobs),
    ] {
        let (world, folder) = (World::default(), tempfile::tempdir().unwrap());
        let path = folder.path().join("belay.db");
        let id = work(&world, &path).await;
        let mut connection =
            SqliteConnection::connect_with(&SqliteConnectOptions::new().filename(&path)).await.unwrap();
        sqlx::query(sql).execute(&mut connection).await.unwrap();
        let (governor, calls) = (open(&world, &path).await, world.shop().requests.len());
        let found = governor.verify().await.unwrap();
        assert_eq!(found.faults.first().map(|fault| fault.check), Some(check), "{sql}: {found}");
        assert_eq!(
            governor.operator(person()).rewind(&id, Rewind::all()).await.unwrap_err().code(),
            Code::LedgerIntegrityError,
            "{sql}"
        );
        assert_eq!(world.shop().requests.len(), calls, "{sql}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_operator_elsewhere_approves_and_fences_an_agent_that_never_rests() {
    let (world, folder) = (World::default(), tempfile::tempdir().unwrap());
    let path = folder.path().join("belay.db");
    let (session, elsewhere) = (open(&world, &path).await.start(agent()).await.unwrap(), open(&world, &path).await);
    let Outcome::Pending(pending) = session.govern(mail(&["a"])).await.unwrap() else { panic!("it did not pause") };
    let (id, busy) = (session.id().clone(), Arc::new(AtomicBool::new(false)));
    let agent = tokio::spawn({
        let busy = busy.clone();
        async move {
            for n in 0..3_000 {
                match session.govern(set("n", n)).await.unwrap() {
                    Outcome::Done(_) => busy.store(n > 3, Ordering::Relaxed),
                    other => return Some((n, refused(other))),
                }
            }
            None
        }
    });
    while !busy.load(Ordering::Relaxed) && !agent.is_finished() {
        tokio::task::yield_now().await;
    }
    let operator = elsewhere.operator(person());
    operator.approve(&pending.approval).await.unwrap();
    let report = operator.rewind(&id, Rewind::all()).await.unwrap();
    let (steps, code) = agent.await.unwrap().expect("the operator got in only once the agent had stopped");
    assert_eq!((code, report.steps.len(), world.entries()), (Code::SessionFenced, steps, json!({})));
    assert!(elsewhere.verify().await.unwrap().is_sound());
}
