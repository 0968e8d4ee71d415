//! The product's data, in SQLite. Each query is confined to one tenant.

use std::path::Path;

use belay::{CallError, Request};
use serde::{Deserialize, Serialize};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePool, SqliteQueryResult};
use sqlx::{query, query_as, query_scalar};

#[derive(Clone)]
pub(crate) struct Desk {
    pub(crate) pool: SqlitePool,
}

/// The data of one tenant.
pub(crate) struct Tenant<'a> {
    pool: &'a SqlitePool,
    name: &'a str,
}

/// Names the web request that a call was made for. The host attaches it, and the access log keeps it.
pub(crate) struct TraceId(pub(crate) &'static str);

#[derive(Deserialize, Serialize)]
pub(crate) struct Customer {
    pub(crate) name: String,
    pub(crate) address: String,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Ticket {
    pub(crate) subject: String,
    pub(crate) status: String,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Refund {
    pub(crate) id: i64,
    pub(crate) ticket: i64,
    pub(crate) cents: u32,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum DeskError {
    #[error("the session belongs to no tenant")]
    NoTenant,
    #[error("there is no {0} {1}")]
    NotFound(&'static str, i64),
    #[error("the mail cannot be read")]
    BadMail(#[from] serde_json::Error),
    #[error("the database has failed")]
    Database(#[from] sqlx::Error),
}

/// Tells Belay what each error says about the rows. The caller can still get the error itself from the outcome.
impl From<DeskError> for CallError {
    fn from(error: DeskError) -> Self {
        error.classify().with_source(error)
    }
}

impl DeskError {
    pub(crate) fn classify(&self) -> CallError {
        match self {
            Self::NoTenant | Self::NotFound(..) | Self::BadMail(_) => CallError::rejected(self),
            // The statement may have committed.
            Self::Database(_) => CallError::tool_error(self),
        }
    }
}

type Result<T> = std::result::Result<T, DeskError>;

impl Desk {
    /// Makes a database with two tenants, `acme` and `globex`.
    pub(crate) async fn create(file: &Path) -> Result<Self> {
        let options = SqliteConnectOptions::new().filename(file).journal_mode(SqliteJournalMode::Wal);
        let pool = SqlitePool::connect_with(options.create_if_missing(true)).await?;
        sqlx::raw_sql(include_str!("schema.sql")).execute(&pool).await?;
        Ok(Self { pool })
    }

    /// Opens the data of the tenant that a request is for, and logs that. The tenant is the session's scope and no
    /// argument, so a model cannot name another.
    pub(crate) async fn tenant<'a>(&'a self, request: &'a Request) -> Result<Tenant<'a>> {
        let name = request.scope().ok_or(DeskError::NoTenant)?;
        query("INSERT INTO access_log VALUES (?, ?, ?, ?, ?, ?, ?)")
            .bind(name)
            .bind(request.session().as_str())
            .bind(request.principal())
            .bind(request.step().cast_signed())
            .bind(format!("{:?}", request.purpose()))
            .bind(request.tool())
            .bind(request.attachment::<TraceId>().map(|trace| trace.0))
            .execute(&self.pool)
            .await?;
        Ok(Tenant { pool: &self.pool, name })
    }

    /// Returns each row but those of the access log, as a line of text.
    pub(crate) async fn dump(&self) -> Result<Vec<String>> {
        let rows = "
            SELECT format('%s customer %d: %s, %s', tenant, id, name, address) FROM customers
            UNION ALL SELECT format('%s ticket %d: %s (%s)', tenant, id, subject, status) FROM tickets
            UNION ALL SELECT format('%s refund %d: %d cents for ticket %d', tenant, id, cents, ticket) FROM refunds
            UNION ALL SELECT format('%s mail %d to %s: %s', tenant, id, recipient, text) FROM mail
            ORDER BY 1";
        Ok(query_scalar(rows).fetch_all(&self.pool).await?)
    }
}

impl Tenant<'_> {
    pub(crate) async fn customer(&self, id: i64) -> Result<Option<Customer>> {
        let select = query_as("SELECT name, address FROM customers WHERE tenant = ? AND id = ?");
        let row = select.bind(self.name).bind(id).fetch_optional(self.pool).await?;
        Ok(row.map(|(name, address)| Customer { name, address }))
    }

    pub(crate) async fn set_address(&self, id: i64, address: &str) -> Result<()> {
        let update = query("UPDATE customers SET address = ? WHERE tenant = ? AND id = ?");
        found(&update.bind(address).bind(self.name).bind(id).execute(self.pool).await?, "customer", id)
    }

    pub(crate) async fn ticket(&self, id: i64) -> Result<Option<Ticket>> {
        let select = query_as("SELECT subject, status FROM tickets WHERE tenant = ? AND id = ?");
        let row = select.bind(self.name).bind(id).fetch_optional(self.pool).await?;
        Ok(row.map(|(subject, status)| Ticket { subject, status }))
    }

    pub(crate) async fn set_status(&self, id: i64, status: &str) -> Result<()> {
        let update = query("UPDATE tickets SET status = ? WHERE tenant = ? AND id = ?");
        found(&update.bind(status).bind(self.name).bind(id).execute(self.pool).await?, "ticket", id)
    }

    pub(crate) async fn refund(&self, id: i64) -> Result<Option<Refund>> {
        let select = query_as("SELECT ticket, cents FROM refunds WHERE tenant = ? AND id = ?");
        let row = select.bind(self.name).bind(id).fetch_optional(self.pool).await?;
        Ok(row.map(|(ticket, cents)| Refund { id, ticket, cents }))
    }

    pub(crate) async fn refund_by_key(&self, call_key: Option<String>) -> Result<Option<Refund>> {
        let select = query_as("SELECT id, ticket, cents FROM refunds WHERE tenant = ? AND call_key = ?");
        let row = select.bind(self.name).bind(call_key).fetch_optional(self.pool).await?;
        Ok(row.map(|(id, ticket, cents)| Refund { id, ticket, cents }))
    }

    pub(crate) async fn add_refund(&self, ticket: i64, cents: u32, call_key: Option<String>) -> Result<Refund> {
        let insert = query(
            "INSERT INTO refunds (tenant, ticket, cents, call_key)
             SELECT tenant, id, ?, ? FROM tickets WHERE tenant = ? AND id = ?",
        );
        let done = insert.bind(cents).bind(call_key).bind(self.name).bind(ticket).execute(self.pool).await?;
        found(&done, "ticket", ticket)?;
        Ok(Refund { id: done.last_insert_rowid(), ticket, cents })
    }

    pub(crate) async fn remove_refund(&self, id: i64) -> Result<()> {
        let delete = query("DELETE FROM refunds WHERE tenant = ? AND id = ?");
        found(&delete.bind(self.name).bind(id).execute(self.pool).await?, "refund", id)
    }

    pub(crate) async fn add_mail(&self, recipient: &str, text: &str) -> Result<i64> {
        let insert = query("INSERT INTO mail (tenant, recipient, text) VALUES (?, ?, ?)");
        Ok(insert.bind(self.name).bind(recipient).bind(text).execute(self.pool).await?.last_insert_rowid())
    }
}

fn found(done: &SqliteQueryResult, what: &'static str, id: i64) -> Result<()> {
    if done.rows_affected() == 0 { Err(DeskError::NotFound(what, id)) } else { Ok(()) }
}
