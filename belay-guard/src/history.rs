//! The history of runs and of the alerts that were sent, in SQLite.
//!
//! The tables are those of MCP Behaviour Guard, so that one file can serve both tools. Callers pass in only data
//! that is already redacted.

use std::path::{Path, PathBuf};
use std::time::Duration;

use belay::{Code, Error};
use serde::Serialize;
use serde_json::{Value, json};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions as _, Connection as _, SqliteConnection, query, query_as, query_scalar};

use crate::disk::{create_parent, now};
use crate::error::Result;
use crate::report::{Assessment, Authorization, Finding, Report};

const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

/// A run as [`history`] lists it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PastRun {
    /// The name of the run's directory.
    pub run_id: String,
    /// When it began, in ISO 8601.
    pub started_at: String,
    /// `running`, `passed`, `failed`, `inconclusive` or `not_tested`.
    pub status: String,
    /// The server that was tested, as in [`Report::target`].
    pub target: String,
    /// The contract file that the server was tested against.
    pub contract_path: String,
}

/// Lists up to `limit` runs, newest first, from the file that [`RunOptions::database`](crate::RunOptions::database)
/// names. A file that does not exist has no runs, and is not created. Dropping the future changes no run's record.
///
/// # Errors
/// If the file is not a history of runs, or cannot be read.
pub async fn history(database: impl AsRef<Path>, limit: u32) -> Result<Vec<PastRun>> {
    if !database.as_ref().exists() {
        return Ok(Vec::new());
    }
    let mut history = History::open(database.as_ref()).await?;
    let select = "SELECT run_id, started_at, status, target, contract_path FROM runs ORDER BY started_at DESC LIMIT ?";
    let rows = query_as(select).bind(limit).fetch_all(&mut history.connection).await;
    let run = |(run_id, started_at, status, target, contract_path)| PastRun {
        run_id,
        started_at,
        status,
        target,
        contract_path,
    };
    let runs = history.checked(rows)?.into_iter().map(run).collect();
    history.close().await;
    Ok(runs)
}

pub(crate) struct History {
    path: PathBuf,
    connection: SqliteConnection,
}

impl History {
    /// Creates what is missing. A database that is something else, such as a ledger, is left as it is.
    pub(crate) async fn open(path: &Path) -> Result<Self> {
        // SQLite would take some relative paths for a URL or for `:memory:`.
        let absolute = std::path::absolute(path).map_err(|error| unusable(path, error))?;
        create_parent(&absolute).map_err(|error| unusable(path, error))?;
        let options = SqliteConnectOptions::new().filename(absolute).create_if_missing(true).busy_timeout(BUSY_TIMEOUT);
        let connection = options.connect().await.map_err(|error| unusable(path, error))?;
        let mut history = Self { path: path.into(), connection };
        let tables = query_scalar("SELECT name FROM sqlite_master WHERE type = 'table'");
        let tables = tables.fetch_all(&mut history.connection).await;
        let tables: Vec<String> = history.checked(tables)?;
        let has = |table: &str| tables.iter().any(|name| name == table);
        if !(tables.is_empty() || has("runs") && has("findings")) {
            return Err(unusable(path, "it is a database of something else"));
        }
        if !has("alerts") {
            let created = sqlx::raw_sql(include_str!("history.sql")).execute(&mut history.connection).await;
            history.checked(created)?;
        }
        Ok(history)
    }

    /// Waits for SQLite to let go of the file.
    pub(crate) async fn close(self) {
        // All that was written has been committed.
        let _ = self.connection.close().await;
    }

    pub(crate) async fn begin(&mut self, report: &Report, contract_hash: &str) -> Result<()> {
        let insert = "INSERT INTO runs (run_id, target, contract_path, contract_hash, started_at, status) \
                      VALUES (?, ?, ?, ?, ?, 'running')";
        let row = query(insert).bind(&report.run_id).bind(&report.target).bind(&report.contract_path);
        let done = row.bind(contract_hash).bind(report.started_at.to_string()).execute(&mut self.connection).await;
        self.checked(done).map(drop)
    }

    pub(crate) async fn finish(&mut self, report: &Report) -> Result<()> {
        let done = Self::store(&mut self.connection, report).await;
        self.checked(done)
    }

    async fn store(connection: &mut SqliteConnection, report: &Report) -> sqlx::Result<()> {
        let mut transaction = connection.begin_with("BEGIN IMMEDIATE").await?;
        let end = report.finished_at.to_string();
        for call in &report.invocations {
            let insert = "INSERT INTO invocations (run_id, test_id, tool, identity, allowed, duration_ms, payload_json, \
                          created_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
            let row = query(insert).bind(&report.run_id).bind(&call.test_id).bind(&call.tool).bind(&call.identity);
            let row = row.bind(call.authorization == Authorization::Allow).bind(call.duration_ms);
            row.bind(json!(call).to_string()).bind(&end).execute(&mut *transaction).await?;
        }
        for finding in &report.findings {
            let insert = "INSERT INTO findings (run_id, test_id, category, severity, status, payload_json, created_at) \
                          VALUES (?, ?, ?, ?, ?, ?, ?)";
            let row = query(insert).bind(&report.run_id).bind(&finding.test_id).bind(&finding.category);
            let row = row.bind(finding.severity.to_string()).bind(finding.status.to_string());
            row.bind(json!(finding).to_string()).bind(&end).execute(&mut *transaction).await?;
        }
        let status = match report.assessment {
            Assessment::Pass => "passed".into(),
            Assessment::Fail => "failed".into(),
            other => other.to_string(),
        };
        let update = query("UPDATE runs SET finished_at = ?, status = ?, summary_json = ? WHERE run_id = ?");
        let update = update.bind(&end).bind(status).bind(json!(report).to_string()).bind(&report.run_id);
        update.execute(&mut *transaction).await?;
        transaction.commit().await
    }

    /// Closes the row of a run whose report could not be written.
    pub(crate) async fn abandon(&mut self, run_id: &str) -> Result<()> {
        let update = query("UPDATE runs SET finished_at = ?, status = 'inconclusive' WHERE run_id = ?");
        let done = update.bind(now().to_string()).bind(run_id).execute(&mut self.connection).await;
        self.checked(done).map(drop)
    }

    /// Returns how many hours ago an alert was last sent, if it is on record.
    pub(crate) async fn hours_since_alert(&mut self, fingerprint: &str) -> Result<Option<f64>> {
        let select = "SELECT (julianday(?) - julianday(last_sent_at)) * 24 FROM alerts WHERE fingerprint = ?";
        let hours =
            query_scalar(select).bind(now().to_string()).bind(fingerprint).fetch_optional(&mut self.connection).await;
        self.checked(hours).map(Option::flatten)
    }

    /// `payload` has the `run_id`, and the `scope` by which alerts are cleared.
    pub(crate) async fn record_alert(&mut self, fingerprint: &str, finding: &Finding, payload: &Value) -> Result<()> {
        let upsert = "INSERT INTO alerts (fingerprint, run_id, test_id, severity, first_sent_at, last_sent_at, payload_json) \
                      VALUES (?1, ?2, ?3, ?4, ?5, ?5, ?6) ON CONFLICT (fingerprint) \
                      DO UPDATE SET run_id = ?2, last_sent_at = ?5, payload_json = ?6, send_count = send_count + 1";
        let row = query(upsert).bind(fingerprint).bind(payload["run_id"].as_str().unwrap_or_default());
        let row = row.bind(&finding.test_id).bind(finding.severity.to_string()).bind(now().to_string());
        let done = row.bind(payload.to_string()).execute(&mut self.connection).await;
        self.checked(done).map(drop)
    }

    /// Forgets the alerts of a scope, apart from those that are `current`.
    pub(crate) async fn clear_alerts(&mut self, scope: &str, current: &[String]) -> Result<()> {
        let delete = "DELETE FROM alerts WHERE json_extract(payload_json, '$.scope') = ? \
                      AND fingerprint NOT IN (SELECT value FROM json_each(?))";
        let done = query(delete).bind(scope).bind(json!(current).to_string()).execute(&mut self.connection).await;
        self.checked(done).map(drop)
    }

    fn checked<T>(&self, result: sqlx::Result<T>) -> Result<T> {
        result.map_err(|error| match error.as_database_error() {
            Some(error) => unusable(&self.path, error.message()),
            None => unusable(&self.path, error),
        })
    }
}

fn unusable(path: &Path, cause: impl std::fmt::Display) -> Error {
    let message = format!("cannot use {} as the history of runs ({cause}); name another database", path.display());
    Error::new(Code::StoreUnavailable, message)
}
