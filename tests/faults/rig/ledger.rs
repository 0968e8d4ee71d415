//! A store of either kind, opened from a path or a URL.

use std::sync::Arc;

use belay::{Error, Store};
use belay_postgres::PostgresStore;
use belay_sqlite::SqliteStore;

pub(crate) enum Ledger {
    Sqlite(SqliteStore),
    Postgres(PostgresStore),
}

impl Ledger {
    pub(crate) async fn open(location: &str) -> Result<Self, Error> {
        if location.contains("://") {
            PostgresStore::connect(location).await.map(Self::Postgres)
        } else {
            SqliteStore::open(location).await.map(Self::Sqlite)
        }
    }

    pub(crate) fn store(&self) -> Arc<dyn Store> {
        match self {
            Self::Sqlite(store) => Arc::new(store.clone()),
            Self::Postgres(store) => Arc::new(store.clone()),
        }
    }

    pub(crate) async fn close(&self) -> Result<(), Error> {
        match self {
            Self::Sqlite(store) => store.close().await,
            Self::Postgres(store) => store.close().await,
        }
    }
}
