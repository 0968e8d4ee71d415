//! SQL dry runs on real databases, whose rows are read through a connection of the test's own.

mod counting;
mod governing;
mod postgres;
mod sqlite;

use std::time::Duration;

use belay::{CallError, Request, Transport, Value, json};

const SHORT: Duration = Duration::from_millis(50);
const LONG: Duration = Duration::from_secs(3_600);

/// Ten records from 2011 to 2020. Notes go with record 1, and an invoice holds on to record 10.
const TABLES: &str = "
    CREATE TABLE records (id bigint PRIMARY KEY, year integer, name text);
    WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 10)
        INSERT INTO records SELECT i, 2010 + i, 'r' || i FROM n;
    CREATE TABLE notes (record bigint REFERENCES records ON DELETE CASCADE);
    INSERT INTO notes VALUES (1), (1), (1);
    CREATE TABLE invoices (record bigint REFERENCES records);
    INSERT INTO invoices VALUES (10);
    CREATE TABLE audit (record bigint)";

/// Changes some rows, and then never ends.
const ENDLESS: &str = "UPDATE records SET year = CASE WHEN id < 3 THEN 0 ELSE (
    WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT 1 FROM n) SELECT count(*) FROM n) END";

/// A database with [`TABLES`], and a trigger that writes each deleted record to `audit`.
trait Database {
    async fn new() -> Self;

    fn with_timeouts(&self, timeout: Duration, lock_timeout: Duration) -> impl Transport;

    /// Runs statements, and returns the connection that ran them.
    async fn run(&self, sql: &str) -> impl Sized;

    async fn number(&self, sql: &str) -> i64;

    /// Says whether a transaction holds a lock on `records`.
    async fn is_locked(&self) -> bool;

    fn dry_run(&self) -> impl Transport {
        self.with_timeouts(LONG, LONG)
    }

    async fn count(&self, statement: &str, params: Value) -> Result<u64, String> {
        count(&self.dry_run(), statement, params).await
    }

    async fn assert_untouched(&self) {
        let sum = "SELECT (SELECT count(*) FROM records WHERE year = 2010 + id AND name = 'r' || id) * 100
            + (SELECT count(*) FROM notes) * 10 + (SELECT count(*) FROM audit)";
        assert_eq!(self.number(sum).await, 1030);
    }

    async fn await_locked(&self, wanted: bool) {
        for _ in 0..3_000 {
            if self.is_locked().await == wanted {
                return;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        panic!("`is_locked` never became {wanted}");
    }
}

async fn count(transport: &impl Transport, statement: &str, params: Value) -> Result<u64, String> {
    let request = Request::new("belay.sql.count", json!({ "statement": statement, "params": params }));
    let reply = transport.call(&request).await.map_err(|error: CallError| error.to_string())?;
    Ok(reply.result["count"].as_u64().unwrap())
}

#[track_caller]
fn assert_fails(counted: Result<u64, String>, words: &str) {
    assert!(counted.as_ref().is_err_and(|why| why.contains(words)), "{counted:?} lacks {words:?}");
}

/// Makes two tests of each function, one for each database.
macro_rules! on_both {
    ($($name:ident),* $(,)?) => {$(
        mod $name {
            use crate::dry_runs::{Database, postgres::Postgres, sqlite::Sqlite};

            #[tokio::test]
            async fn sqlite() {
                super::$name(Sqlite::new().await).await;
            }

            #[tokio::test]
            #[ignore = "needs PostgreSQL"]
            async fn postgres() {
                super::$name(Postgres::new().await).await;
            }
        }
    )*};
}
use on_both;
