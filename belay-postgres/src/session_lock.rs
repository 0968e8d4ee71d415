//! Marks a session as some live process's own, with an advisory lock on a connection kept for that.

use std::sync::Arc;
use std::time::Duration;

use belay::SessionId;
use sqlx::PgConnection;
use tokio::task::JoinHandle;

use crate::address::{Address, Lock};
use crate::connection::{self, ANSWER_TIMEOUT, within};

const CHECK_EVERY: Duration = Duration::from_secs(2);

/// One process's hold on a session, from [`PostgresStore::try_lock`](crate::PostgresStore::try_lock).
/// The server lets go of it soon after this is dropped or the process ends.
#[derive(Debug)]
#[must_use = "the lock ends when this is dropped"]
pub struct SessionLock(JoinHandle<()>);

impl SessionLock {
    pub(crate) async fn take(address: Arc<Address>, session: &SessionId) -> Result<Option<Self>, sqlx::Error> {
        let number = address.lock(Lock::Session(session.as_str()));
        let held = lock(&address, number).await?;
        Ok(held.map(|connection| Self(tokio::spawn(keep(address, number, connection)))))
    }
}

impl Drop for SessionLock {
    fn drop(&mut self) {
        self.0.abort();
    }
}

async fn lock(address: &Address, number: i64) -> Result<Option<PgConnection>, sqlx::Error> {
    let mut connection = connection::connect(address).await?;
    let query = sqlx::query_scalar("SELECT pg_catalog.pg_try_advisory_lock($1)").bind(number);
    let taken: bool = within(ANSWER_TIMEOUT, query.fetch_one(&mut connection)).await?;
    Ok(taken.then_some(connection))
}

/// Keeps the lock for as long as this task runs. A lock ends with its connection, as in a restart of the server, so the
/// task checks the connection and takes the lock again.
async fn keep(address: Arc<Address>, number: i64, connection: PgConnection) {
    let mut held = Some(connection);
    loop {
        tokio::time::sleep(CHECK_EVERY).await;
        if let Some(connection) = &mut held
            && connection::is_alive(connection).await
        {
            continue;
        }
        held = lock(&address, number).await.ok().flatten();
    }
}
