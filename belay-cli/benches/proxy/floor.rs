//! The two durable commits that a mutation cannot do without, made with none of Belay's code.

use std::path::Path;

use belay::Store as _;
use belay_sqlite::SqliteStore;
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqliteJournalMode, SqliteSynchronous};
use sqlx::{ConnectOptions as _, Executor as _};
use tokio::runtime::{Builder, Runtime};

use crate::Result;

pub(crate) struct Floor {
    connection: SqliteConnection,
    runtime: Runtime,
    /// The bytes of a real mutation's intent and outcome.
    links: [Vec<u8>; 2],
}

impl Floor {
    /// Makes a table with no index beside `ledger`, whose last call must have been a mutation.
    pub(crate) fn beside(ledger: &Path) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let links = runtime.block_on(last_two_links(ledger))?;
        let options = SqliteConnectOptions::new().filename(ledger.with_file_name("floor.db")).create_if_missing(true);
        let options = options.journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Full);
        let mut connection = runtime.block_on(options.disable_statement_logging().connect())?;
        runtime.block_on(connection.execute("CREATE TABLE commits (link BLOB NOT NULL)"))?;
        Ok(Self { connection, runtime, links })
    }

    /// Commits the intent's bytes, makes the call, and commits the outcome's.
    pub(crate) fn around<T>(&mut self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let Self { connection, runtime, links: [intent, outcome] } = self;
        let mut commit = |link: &[u8]| {
            runtime.block_on(sqlx::query("INSERT INTO commits VALUES (?)").bind(link).execute(&mut *connection))
        };
        commit(intent)?;
        let result = call()?;
        commit(outcome)?;
        Ok(result)
    }
}

async fn last_two_links(ledger: &Path) -> Result<[Vec<u8>; 2]> {
    let store = SqliteStore::open_existing(ledger).await?;
    let sessions = store.sessions(None, 1_000).await?;
    let newest = sessions.iter().max_by_key(|listed| listed.updated).ok_or("the ledger has no session")?;
    let page = store.events(&newest.id, newest.head.count.saturating_sub(2), 2).await?;
    store.close().await?;
    Ok(page.events.try_into().map_err(|_| "a mutation is not two commits")?)
}
