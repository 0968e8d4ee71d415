//! What is particular to SQLite.

use std::fs;
use std::path::PathBuf;

use belay_sqlite::SqliteDryRun;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, SqliteConnection};
use tempfile::TempDir;

use super::*;

pub(super) struct Sqlite(TempDir);

impl Sqlite {
    fn path(&self) -> PathBuf {
        self.0.path().join("app.db")
    }

    async fn connect(&self, patience: Duration) -> SqliteConnection {
        let options = SqliteConnectOptions::new().filename(self.path()).create_if_missing(true);
        options.pragma("synchronous", "OFF").busy_timeout(patience).connect().await.unwrap()
    }

    async fn script(&self, sql: &str) -> SqliteConnection {
        let mut connection = self.connect(LONG).await;
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut connection).await.unwrap();
        connection
    }

    fn files(&self) -> Vec<Vec<u8>> {
        fs::read_dir(self.0.path()).unwrap().map(|entry| fs::read(entry.unwrap().path()).unwrap()).collect()
    }
}

impl Database for Sqlite {
    async fn new() -> Self {
        let db = Self(tempfile::tempdir().unwrap());
        let trigger = "CREATE TRIGGER audit AFTER DELETE ON records BEGIN INSERT INTO audit VALUES (old.id); END";
        db.script(&format!("{TABLES}; {trigger}")).await.close().await.unwrap();
        db
    }

    fn with_timeouts(&self, timeout: Duration, lock_timeout: Duration) -> impl Transport {
        SqliteDryRun::new(self.path()).unwrap().timeout(timeout).lock_timeout(lock_timeout)
    }

    async fn run(&self, sql: &str) -> impl Sized {
        self.script(sql).await
    }

    async fn number(&self, sql: &str) -> i64 {
        sqlx::query_scalar(AssertSqlSafe(sql)).fetch_one(&mut self.connect(LONG).await).await.unwrap()
    }

    async fn is_locked(&self) -> bool {
        sqlx::raw_sql("BEGIN IMMEDIATE; ROLLBACK").execute(&mut self.connect(Duration::ZERO).await).await.is_err()
    }
}

#[tokio::test]
async fn the_file_keeps_every_byte_and_gets_no_neighbour() {
    for mode in ["DELETE", "WAL"] {
        let db = Sqlite::new().await;
        db.script(&format!("PRAGMA journal_mode = {mode}")).await.close().await.unwrap();
        let before = db.files();
        // Five times the size of SQLite's cache.
        assert_eq!(db.count("UPDATE records SET name = zeroblob(1000000)", json!({})).await, Ok(10));
        assert_eq!(db.count("SELECT * FROM records", json!({})).await, Ok(10));
        assert!(db.files() == before, "{mode}");
    }
}

#[tokio::test]
async fn a_missing_file_is_not_made_and_another_is_left_alone() {
    let db = Sqlite(tempfile::tempdir().unwrap());
    assert_fails(db.count("DELETE FROM records", json!({})).await, "check the path");
    assert!(db.files().is_empty());
    fs::write(db.path(), "id,year\n1,2011\n").unwrap();
    assert_fails(db.count("DELETE FROM records", json!({})).await, "not a database");
    assert_eq!(db.files(), [b"id,year\n1,2011\n"]);
}

#[tokio::test]
async fn a_list_is_json_and_a_huge_integer_is_not_rounded() {
    let db = Sqlite::new().await;
    let listed = "DELETE FROM [records] WHERE `name` IN (SELECT value FROM json_each(:v))";
    assert_eq!(db.count(listed, json!({ "v": ["r1", "r2", "other"] })).await, Ok(2));
    assert_fails(db.count("DELETE FROM records WHERE id = :v", json!({ "v": u64::MAX })).await, "too large");
}

#[tokio::test]
async fn a_delete_that_only_a_trigger_carries_out_is_not_zero() {
    let db = Sqlite::new().await;
    db.run(
        "CREATE VIEW people AS SELECT * FROM records;
         CREATE TRIGGER gone INSTEAD OF DELETE ON people BEGIN DELETE FROM records WHERE id = old.id; END",
    )
    .await;
    assert_fails(db.count("DELETE FROM people WHERE id < 3", json!({})).await, "only triggers");
    db.assert_untouched().await;
}
