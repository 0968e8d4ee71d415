//! One connection, which is made again when it is lost.
//!
//! Whoever uses the connection takes it out, and gives it back only after a whole answer. A connection that
//! broke, timed out or was dropped midway is therefore never used again.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use belay::store::sql::NO_RUNTIME;
use sqlx::{ConnectOptions, Connection, PgConnection};
use tokio::runtime::Handle;

use crate::address::Address;

pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer than `statement_timeout`, so that a server that still answers says why it gave up.
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// A connection that was idle for this long is pinged before use, since a commit that is sent on a dead connection
/// ends as uncertain.
const IDLE_MAX: Duration = Duration::from_secs(10);

/// The URL's `options` may choose the time-outs. The keepalives make the server free a dead host's locks.
pub(crate) const SETTINGS: &str = "
    SELECT pg_catalog.set_config(name, wanted, false)
    FROM pg_catalog.pg_settings JOIN (VALUES
        ('lock_timeout', '10s'), ('statement_timeout', '30s'), ('idle_in_transaction_session_timeout', '30s'),
        ('tcp_keepalives_idle', '30'), ('tcp_keepalives_interval', '10'), ('tcp_keepalives_count', '3'), ('jit', 'off')
    ) AS ours (name, wanted) USING (name)
    WHERE source <> 'client';
    SET default_transaction_isolation = 'read committed'";

/// Holds a connection between uses, and the time at which it was given back.
pub(crate) struct ConnectionSlot {
    address: Arc<Address>,
    idle: Option<(PgConnection, Instant)>,
}

impl ConnectionSlot {
    pub(crate) fn new(address: Arc<Address>) -> Self {
        Self { address, idle: None }
    }

    pub(crate) fn is_connected(&self) -> bool {
        self.idle.is_some()
    }

    pub(crate) async fn take(&mut self) -> Result<PgConnection, sqlx::Error> {
        require_runtime()?;
        if let Some((mut connection, since)) = self.idle.take()
            && (since.elapsed() < IDLE_MAX || is_alive(&mut connection).await)
        {
            return Ok(connection);
        }
        // Boxed, or every commit's future would be as large as a TLS handshake.
        Box::pin(connect(&self.address)).await
    }

    pub(crate) fn give_back(&mut self, connection: PgConnection) {
        self.idle = Some((connection, Instant::now()));
    }

    pub(crate) async fn close(&mut self) {
        if let Some((connection, _)) = self.idle.take() {
            // Nothing is lost if closing fails.
            let _ = within(CONNECT_TIMEOUT, connection.close()).await;
        }
    }
}

pub(crate) async fn connect(address: &Address) -> Result<PgConnection, sqlx::Error> {
    require_runtime()?;
    within(CONNECT_TIMEOUT, async {
        let mut connection = address.options.connect().await?;
        sqlx::raw_sql(SETTINGS).execute(&mut connection).await?;
        Ok(connection)
    })
    .await
}

/// Sockets and timers panic outside a tokio runtime.
fn require_runtime() -> Result<(), sqlx::Error> {
    Handle::try_current().map(drop).map_err(|_| sqlx::Error::InvalidArgument(NO_RUNTIME.into()))
}

pub(crate) async fn is_alive(connection: &mut PgConnection) -> bool {
    within(CONNECT_TIMEOUT, connection.ping()).await.is_ok()
}

pub(crate) async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, sqlx::Error>>,
) -> Result<T, sqlx::Error> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
        let why = format!("the server did not answer in {} seconds", limit.as_secs());
        Err(io::Error::new(io::ErrorKind::TimedOut, why).into())
    })
}
