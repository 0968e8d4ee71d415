//! Counts the rows of a contract's statement in a user's database, and commits nothing.
//!
//! Each count has a connection of its own, so the server rolls back however the count ends. The text is sent as a
//! prepared statement, so the server refuses a second statement in it. It runs inside a transaction block, which no
//! function can commit.

use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use belay::store::sql::dry_run::{CHECK_STATEMENT, Dialect, DryRuns, LOCKED, Query, TOO_SLOW, Verb};
use belay::{CallError, Code, Error, Reply, Request, ToolInfo, Transport};
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, Connection, PgConnection};

use crate::connection::{CONNECT_TIMEOUT, within};
use crate::{address, errors, parameters};

/// `client_connection_check_interval` makes the server notice, in the middle of a statement, that its client has gone.
/// Older servers lack that setting, and some systems refuse it. There the statement runs until its time-out.
const SETTINGS: &str = "
    SELECT pg_catalog.set_config(name, wanted, true)
    FROM pg_catalog.pg_settings JOIN (VALUES
        ('statement_timeout', $1), ('lock_timeout', $2), ('idle_in_transaction_session_timeout', '10s'),
        ('standard_conforming_strings', 'on'),
        ('client_connection_check_interval', CASE WHEN pg_catalog.version() ~ 'linux' THEN '100ms' ELSE '0' END)
    ) AS ours (name, wanted) USING (name)";

/// Serves the `sql` of contracts from a PostgreSQL database: the tool's, not the ledger.
///
/// The statement runs in a transaction that is always rolled back, also if the future is dropped or
/// the process dies. `docs/sql.md` says what is counted, and what a rollback does not take back.
///
/// ```
/// # fn main() -> Result<(), belay::Error> {
/// let dry_run = belay_postgres::PostgresDryRun::new("postgres://crm@localhost/crm")?;
/// let governor = belay::Governor::builder().transport(dry_run).build()?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct PostgresDryRun {
    options: PgConnectOptions,
    runs: DryRuns,
}

impl PostgresDryRun {
    /// Names the database. It is connected to for each count.
    ///
    /// # Errors
    /// [`Code::InvalidRequest`] if the URL is malformed. No message quotes it.
    pub fn new(url: impl AsRef<str>) -> Result<Self, Error> {
        let options = address::options(url.as_ref(), |options| Ok(options.to_owned()))
            .map_err(|why| Error::new(Code::InvalidRequest, format!("the URL for dry runs cannot be used: {why}")))?;
        // Without a cache, prepared statements have no name, so none is left behind on a pooler's connection.
        Ok(Self { options: options.statement_cache_capacity(0), runs: DryRuns::default() })
    }

    /// Stops a statement after this long: 5 seconds by default, and from 1 ms to 1 hour.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.runs.timeout = DryRuns::clamp_timeout(timeout);
        self
    }

    /// Waits this long for each lock: 1 second by default, and from 1 ms to 1 hour.
    #[must_use]
    pub fn lock_timeout(mut self, timeout: Duration) -> Self {
        self.runs.lock_timeout = DryRuns::clamp_timeout(timeout);
        self
    }

    async fn count(&self, query: Query<'_>) -> Result<u64, String> {
        let connected = within(CONNECT_TIMEOUT, self.options.connect()).await;
        let mut connection = connected.map_err(|error| errors::explain(&error))?;
        // The server enforces `timeout`. This longer time-out is for a server that has stopped answering.
        let rows = within(self.runs.timeout + CONNECT_TIMEOUT, self.run(&mut connection, &query)).await;
        // The rollback is awaited, so that the tool finds the rows unlocked. If it fails, losing the connection rolls
        // back.
        let end = async {
            sqlx::raw_sql("ROLLBACK").execute(&mut connection).await?;
            connection.close().await
        };
        let _ = within(CONNECT_TIMEOUT, end).await;
        rows.map_err(|error| explain(&error))
    }

    async fn run(&self, connection: &mut PgConnection, query: &Query<'_>) -> Result<u64, sqlx::Error> {
        let selects = query.statement.verb() == Verb::Select;
        sqlx::raw_sql(if selects { "BEGIN READ ONLY" } else { "BEGIN" }).execute(&mut *connection).await?;
        let timeout = self.runs.timeout.as_millis().to_string();
        let lock_timeout = self.runs.lock_timeout.as_millis().to_string();
        sqlx::query(SETTINGS).bind(timeout).bind(lock_timeout).execute(&mut *connection).await?;
        let (sql, arguments) = parameters::bind(connection, query).await?;
        if selects {
            let rows: i64 = sqlx::query_scalar_with(AssertSqlSafe(sql), arguments).fetch_one(connection).await?;
            return Ok(rows.unsigned_abs());
        }
        Ok(sqlx::query_with(AssertSqlSafe(sql), arguments).execute(connection).await?.rows_affected())
    }
}

/// Leaves out the error's detail, which shows the values of rows.
fn explain(error: &sqlx::Error) -> String {
    let Some(cause) = errors::from_server(error) else { return errors::explain(error) };
    let remedy = match cause.code() {
        "57014" => return TOO_SLOW.into(),
        "55P03" | "40P01" => return LOCKED.into(),
        "25006" | "42501" => "connect as a role that may run it, or use a SELECT that only reads",
        "42P08" | "42P18" => "give the parameter a type, as in `:name::text`",
        _ => CHECK_STATEMENT,
    };
    format!("{} (SQLSTATE {}); {remedy}", cause.message(), cause.code())
}

#[async_trait]
impl Transport for PostgresDryRun {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        Ok(DryRuns::tools())
    }

    async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        self.runs.serve(request, Dialect::Postgres, |query| self.count(query)).await
    }
}

/// Leaves out the options, which hold the password.
impl fmt::Debug for PostgresDryRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresDryRun").field("runs", &self.runs).finish_non_exhaustive()
    }
}
