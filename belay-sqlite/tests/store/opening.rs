//! Creating, reopening, refusing and closing a file.

use std::fs;
use std::sync::Arc;

use belay::store::{Blob, StoreError};
use belay::{Code, Store};
use belay_sqlite::SqliteStore;
use futures_util::FutureExt;
use sqlx::Connection;

use crate::fixture::{File, append, commit, events, head, id, with_record};

#[tokio::test]
async fn a_closed_store_is_one_file_that_holds_everything() {
    let (file, copy, blob) = (File::new(), File::new(), Blob::new(vec![0, 255]));
    let store = file.open().await;
    let mut first = with_record(append("s", 0, &["{}", "{ }"]), "k", None);
    first.blobs.push(blob.clone());
    commit(&store, first).await.unwrap();
    store.close().await.unwrap();
    assert_eq!(file.bytes().into_keys().collect::<Vec<_>>(), ["belay.db"]);

    fs::copy(&file.path, &copy.path).unwrap();
    for store in [file.open().await, SqliteStore::open_existing(&copy.path).await.unwrap()] {
        assert_eq!(events(&store, "s", 0, 9).await, ["{}", "{ }"]);
        assert_eq!(store.record("k").await.unwrap().unwrap().value, b"k");
        assert_eq!(store.blob(blob.digest()).await.unwrap().unwrap(), blob.bytes());
        commit(&store, append("s", 2, &["{}"])).await.unwrap();
    }
}

#[tokio::test]
async fn a_store_that_was_never_closed_keeps_its_commits() {
    let file = File::new();
    commit(&file.open().await, append("s", 0, &["{}"])).await.unwrap();
    assert_eq!(file.open().await.events(&id("s"), 0, 0).await.unwrap().head, head(1));
}

#[tokio::test]
async fn close_finishes_the_commits_under_way_and_closes_every_clone() {
    let file = File::new();
    let store = file.open().await;
    for n in 0..600 {
        store.commit(Arc::new(append("s", n, &["{}"]))).now_or_never();
    }
    store.clone().close().await.unwrap();
    assert_eq!(file.number("SELECT count(*) FROM events").await, 600);

    let errors = [commit(&store, append("t", 0, &["{}"])).await.unwrap_err(), store.record("k").await.unwrap_err()];
    for error in errors {
        assert!(matches!(&error, StoreError::Failed(text) if text.contains("closed")), "{error:?}");
    }
    store.close().await.unwrap();
}

#[cfg(unix)]
#[tokio::test]
async fn only_the_owner_may_read_a_new_file_and_its_log() {
    use std::os::unix::fs::PermissionsExt;

    let file = File::new();
    let _store = file.open().await;
    for name in ["belay.db", "belay.db-wal", "belay.db-shm"] {
        assert_eq!(fs::metadata(file.dir.path().join(name)).unwrap().permissions().mode() & 0o777, 0o600, "{name}");
    }
}

#[cfg(unix)]
#[tokio::test]
async fn a_ledger_that_is_made_in_an_empty_file_is_private_too() {
    use std::os::unix::fs::PermissionsExt as _;
    let file = File::new();
    fs::write(&file.path, "").unwrap();
    fs::set_permissions(&file.path, fs::Permissions::from_mode(0o644)).unwrap();
    let _store = file.open().await;
    for name in ["belay.db", "belay.db-wal", "belay.db-shm"] {
        assert_eq!(fs::metadata(file.dir.path().join(name)).unwrap().permissions().mode() & 0o777, 0o600, "{name}");
    }
}

#[tokio::test]
async fn commits_are_written_to_a_log_with_a_full_sync() {
    let file = File::new();
    let store = file.open().await;
    // The setting belongs to a connection, so only a trigger that runs on the writer's can see it.
    file.run(
        "CREATE TABLE seen (synchronous);
         CREATE TRIGGER spy AFTER INSERT ON commits BEGIN INSERT INTO seen SELECT * FROM pragma_synchronous; END",
    )
    .await;
    commit(&store, append("s", 0, &["{}"])).await.unwrap();
    assert_eq!(file.number("SELECT synchronous FROM seen").await, 2);
    assert_eq!(file.number("SELECT journal_mode = 'wal' FROM pragma_journal_mode").await, 1);
    assert_eq!(file.number("PRAGMA user_version").await, 2);
    assert_eq!(file.number("PRAGMA application_id").await, i64::from(u32::from_be_bytes(*b"BLAY")));
}

async fn assert_refused(file: &File, why: &str) {
    // The `-shm` file is an index that any reader rebuilds. It holds no data.
    let bytes = || file.bytes().into_iter().filter(|(name, _)| name != "belay.db-shm").collect::<Vec<_>>();
    let before = bytes();
    for result in [SqliteStore::open(&file.path).await, SqliteStore::open_existing(&file.path).await] {
        let error = result.unwrap_err();
        assert_eq!(error.code(), Code::StoreUnavailable);
        assert!(error.to_string().contains(why) && error.to_string().contains("belay.db"), "{error}");
    }
    assert!(bytes() == before, "the files changed");
}

#[tokio::test]
async fn a_newer_format_is_refused_untouched() {
    for change in ["PRAGMA user_version = 3", "PRAGMA user_version = 3; PRAGMA journal_mode = DELETE"] {
        let file = File::new();
        file.open().await.close().await.unwrap();
        file.run(change).await;
        assert_refused(&file, "upgrade Belay").await;
    }
}

#[tokio::test]
async fn another_programs_database_is_refused_untouched() {
    for script in [
        "CREATE TABLE customers (name)",
        "CREATE TABLE sessions (id); PRAGMA user_version = 1",
        "PRAGMA journal_mode = WAL; CREATE TABLE customers (name)",
        "PRAGMA application_id = 7",
        "PRAGMA encoding = 'UTF-16'; CREATE TABLE gone (name); DROP TABLE gone",
    ] {
        let file = File::new();
        file.run(script).await;
        assert_refused(&file, "another program's").await;
        assert_eq!(file.bytes().len(), 1, "{script}");
    }
}

#[tokio::test]
async fn the_log_or_journal_of_a_program_that_crashed_is_left_alone() {
    for (script, why) in [
        ("PRAGMA journal_mode = WAL; CREATE TABLE t (x)", "another program's"),
        ("CREATE TABLE t (x); PRAGMA cache_size = 1; BEGIN; INSERT INTO t VALUES (zeroblob(500000))", "cut short"),
    ] {
        let (live, crashed) = (File::new(), File::new());
        let mut connection = live.connect().await;
        sqlx::raw_sql(script).execute(&mut connection).await.unwrap();
        for (name, bytes) in live.bytes() {
            fs::write(crashed.dir.path().join(name), bytes).unwrap();
        }
        connection.close().await.unwrap();
        assert_refused(&crashed, why).await;
    }
}

#[tokio::test]
async fn a_file_that_is_not_a_database_is_refused_untouched() {
    for text in ["\n".to_owned(), "notes".to_owned(), "notes\n".repeat(5_000)] {
        let file = File::new();
        fs::write(&file.path, text).unwrap();
        assert_refused(&file, "not a SQLite database").await;
    }
}

#[tokio::test]
async fn a_ledger_without_one_of_its_tables_is_refused() {
    let file = File::new();
    file.open().await.close().await.unwrap();
    file.run("DROP TABLE records").await;
    assert!(SqliteStore::open(&file.path).await.unwrap_err().to_string().contains("no such table"));
}

#[tokio::test]
async fn open_existing_creates_nothing() {
    let file = File::new();
    for empty_file in [false, true] {
        if empty_file {
            fs::write(&file.path, "").unwrap();
        }
        let before = file.bytes();
        let error = SqliteStore::open_existing(&file.path).await.unwrap_err();
        assert!(error.to_string().contains("there is no ledger"), "{error}");
        assert_eq!(file.bytes(), before);
    }
    file.open().await;
}

#[tokio::test]
async fn a_path_that_cannot_be_a_file_is_an_error() {
    let file = File::new();
    for path in [file.dir.path().to_owned(), file.dir.path().join("missing/belay.db"), "".into(), "a\0b".into()] {
        assert_eq!(SqliteStore::open(&path).await.unwrap_err().code(), Code::StoreUnavailable, "{path:?}");
    }
    assert!(file.bytes().is_empty());
}

#[test]
fn opening_outside_a_runtime_is_an_error() {
    let error = SqliteStore::open(File::new().path).now_or_never().unwrap().unwrap_err();
    assert!(error.to_string().contains("tokio runtime"), "{error}");
}
