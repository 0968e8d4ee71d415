//! Counts the rows of a contract's statement in a user's database, and changes nothing.
//!
//! Each count has a connection of its own, on which SQLite turns any commit into a rollback. Closing
//! it rolls back, and it is closed however the count ends.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use belay::store::sql::dry_run::{CHECK_STATEMENT, Dialect, DryRuns, LOCKED, Parameter, Query, TOO_SLOW, Verb};
use belay::{CallError, Code, Error, Reply, Request, ToolInfo, Transport, Value};
use sqlx::sqlite::{SqliteArguments, SqliteConnectOptions};
use sqlx::{Arguments, AssertSqlSafe, ConnectOptions, Connection, SqliteConnection};

use crate::errors;

/// How many steps of SQLite's virtual machine pass between checks of the time-out.
const STEPS_PER_CHECK: i32 = 1_000;
/// Changed pages stay in memory up to 64 MiB. Until then the file is not written, and others can read it.
const SPILL_KIB: &str = "-65536";

/// Serves the `sql` of contracts from a SQLite file: the tool's database, not the ledger.
///
/// The statement runs in a transaction that is always rolled back, also if the future is dropped or
/// the process dies. `docs/sql.md` says what is counted.
///
/// ```
/// # fn main() -> Result<(), belay::Error> {
/// let governor = belay::Governor::builder().transport(belay_sqlite::SqliteDryRun::new("crm.db")?).build()?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct SqliteDryRun {
    path: PathBuf,
    runs: DryRuns,
}

impl SqliteDryRun {
    /// Names the file. It is opened for each count, and never created.
    ///
    /// # Errors
    /// [`Code::InvalidRequest`] if the path is empty.
    pub fn new(path: impl AsRef<Path>) -> Result<Self, Error> {
        // SQLite cannot take an absolute path for a `file:` URL or `:memory:`.
        let path = std::path::absolute(path).map_err(|error| {
            Error::new(Code::InvalidRequest, format!("the database for dry runs has no path ({error}); give one"))
        })?;
        Ok(Self { path, runs: DryRuns::default() })
    }

    /// Stops a statement after this long: 5 seconds by default, and from 1 ms to 1 hour.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.runs.timeout = DryRuns::clamp_timeout(timeout);
        self
    }

    /// Waits this long for another writer: 1 second by default, and from 1 ms to 1 hour.
    #[must_use]
    pub fn lock_timeout(mut self, timeout: Duration) -> Self {
        self.runs.lock_timeout = DryRuns::clamp_timeout(timeout);
        self
    }

    async fn count(&self, query: Query<'_>) -> Result<u64, String> {
        let mut arguments = SqliteArguments::default();
        for (parameter, value) in &query.values {
            bind(&mut arguments, parameter, value)?;
        }
        let sql = query.statement.render(|at| format!("?{}", at + 1));
        let rows = self.run(query.statement.verb(), sql, arguments).await.map_err(|error| self.explain(&error))?;
        rows.ok_or_else(|| "only triggers changed rows, as on a view, and those are not counted; use a SELECT".into())
    }

    async fn run(&self, verb: Verb, sql: String, arguments: SqliteArguments) -> Result<Option<u64>, sqlx::Error> {
        let options = SqliteConnectOptions::new().filename(&self.path).foreign_keys(true);
        let options = options.busy_timeout(self.runs.lock_timeout).pragma("cache_spill", SPILL_KIB);
        let mut connection = options.disable_statement_logging().connect().await?;
        // The statement runs on the connection's thread. That thread holds a weak reference to `alive`, and so notices
        // when this future is dropped.
        let alive = Arc::new(());
        let rows = async {
            connection.lock_handle().await?.set_commit_hook(|| false);
            // A deferred transaction that must write does not always wait for the lock.
            let begin = if verb == Verb::Select { "PRAGMA query_only = ON; BEGIN" } else { "BEGIN IMMEDIATE" };
            sqlx::raw_sql(begin).execute(&mut connection).await?;
            let caller = Arc::downgrade(&alive);
            let deadline = Instant::now() + self.runs.timeout;
            let go_on = move || caller.strong_count() > 0 && Instant::now() < deadline;
            connection.lock_handle().await?.set_progress_handler(STEPS_PER_CHECK, go_on);
            rows(&mut connection, verb, sql, arguments).await
        };
        let rows = rows.await;
        // Closing is awaited, so that the tool finds the database unlocked.
        let closed = connection.close().await;
        rows.and_then(|rows| closed.map(|()| rows))
    }

    fn explain(&self, error: &sqlx::Error) -> String {
        let cause = error.as_database_error().map_or_else(|| error.to_string(), |cause| cause.message().to_owned());
        match errors::primary(error) {
            Some(errors::INTERRUPT) => TOO_SLOW.into(),
            Some(errors::BUSY | errors::LOCKED) => LOCKED.into(),
            Some(errors::CANTOPEN | errors::NOTADB) => format!("{cause}; check the path `{}`", self.path.display()),
            Some(errors::READONLY) => format!("{cause}; let this user write to it and its folder, or use a SELECT"),
            _ => format!("{cause}; {CHECK_STATEMENT}"),
        }
    }
}

/// Runs the statement and counts its rows. Gives `None` if only triggers changed rows, which SQLite counts as zero.
async fn rows(
    connection: &mut SqliteConnection,
    verb: Verb,
    sql: String,
    arguments: SqliteArguments,
) -> Result<Option<u64>, sqlx::Error> {
    if verb == Verb::Select {
        return sqlx::query_scalar_with(AssertSqlSafe(sql), arguments).fetch_one(connection).await.map(Some);
    }
    let direct = sqlx::query_with(AssertSqlSafe(sql), arguments).execute(&mut *connection).await?.rows_affected();
    let all: u64 = sqlx::query_scalar("SELECT total_changes()").fetch_one(connection).await?;
    Ok((direct > 0 || all == 0).then_some(direct))
}

fn bind(arguments: &mut SqliteArguments, parameter: &Parameter<'_>, value: &Value) -> Result<(), String> {
    let name = parameter.name;
    let bound = match value {
        Value::Null => arguments.add(None::<i64>),
        Value::Bool(flag) => arguments.add(flag),
        Value::String(text) => arguments.add(text),
        Value::Number(number) if number.is_i64() => arguments.add(number.as_i64()),
        Value::Number(number) if number.is_f64() => arguments.add(number.as_f64()),
        Value::Number(_) => return Err(format!("`:{name}` is too large for SQLite's integers; pass it as text")),
        _ if parameter.read_as_json => arguments.add(value.to_string()),
        // As text, `id IN (:ids)` would match nothing and count as zero.
        _ => {
            return Err(format!(
                "`:{name}` is a list or an object; write `IN (SELECT value FROM json_each(:{name}))` or `json(:{name})`"
            ));
        }
    };
    bound.map_err(|error| format!("`:{name}` cannot be bound: {error}; {CHECK_STATEMENT}"))
}

#[async_trait]
impl Transport for SqliteDryRun {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        Ok(DryRuns::tools())
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        self.runs.serve(request, Dialect::Sqlite, |query| self.count(query)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn text_that_got_past_the_lexer_could_still_commit_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("app.db");
        let mut own = SqliteConnectOptions::new().filename(&path).create_if_missing(true).connect().await.unwrap();
        sqlx::raw_sql("CREATE TABLE t (a); INSERT INTO t VALUES (1)").execute(&mut own).await.unwrap();
        for sql in ["DELETE FROM t; COMMIT", "ROLLBACK; DELETE FROM t", "END; DROP TABLE t"] {
            let ran = SqliteDryRun::new(&path).unwrap().run(Verb::Delete, sql.into(), Default::default()).await;
            let left: i64 = sqlx::query_scalar("SELECT count(*) FROM t").fetch_one(&mut own).await.unwrap();
            assert!(ran.is_err() && left == 1, "{sql}: {ran:?}");
        }
    }
}
