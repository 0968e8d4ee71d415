//! Stores on a test's schema, and ways to watch and disturb their connections.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use belay::store::{Commit, Digest, Listed, Page, Record, StoreError};
use belay::{SessionId, Store, async_trait};
use belay_postgres::PostgresStore;
use url::Url;

use crate::schema::Schema;

/// The connections of the stores that [`Schema::open`] made.
pub(crate) const CONNECTIONS: &str = "pg_stat_activity WHERE application_name = '$name'";

impl Schema {
    /// In a database of its own, which sorts as English does.
    pub(crate) async fn in_latin1() -> Self {
        let mut schema = Self::new();
        let locale = "LOCALE 'C' LOCALE_PROVIDER icu ICU_LOCALE 'en'";
        schema.run(&format!("CREATE DATABASE $name TEMPLATE template0 ENCODING 'LATIN1' {locale}")).await;
        schema.url.set_path(&schema.name);
        schema
    }

    pub(crate) async fn open(&self) -> PostgresStore {
        self.open_with("").await
    }

    pub(crate) async fn open_with(&self, options: &str) -> PostgresStore {
        let mut url = self.url.clone();
        url.query_pairs_mut().append_pair("application_name", &self.name).append_pair("options", options);
        PostgresStore::connect(url).await.unwrap()
    }

    pub(crate) async fn kill_connections(&self) {
        self.run(&format!("SELECT pg_terminate_backend(pid, 30000) FROM {CONNECTIONS}")).await;
    }

    /// Waits until this many of the stores' connections wait for a lock.
    pub(crate) async fn await_blocked(&self, count: i64) {
        let sql = format!("SELECT count(*) FROM {CONNECTIONS} AND wait_event_type = 'Lock'");
        eventually(async || self.number(&sql).await == count).await;
    }
}

pub(crate) async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..3_000 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("it never came about");
}

#[track_caller]
pub(crate) fn assert_failed<T: std::fmt::Debug>(result: Result<T, StoreError>, words: &str) {
    assert!(matches!(&result, Err(StoreError::Failed(why)) if why.contains(words)), "{result:?}");
}

/// Two stores on one ledger. Commits go to each in turn, so only the server can keep them apart.
pub(crate) struct Pair([PostgresStore; 2], AtomicUsize);

impl Pair {
    pub(crate) async fn connect(url: &Url) -> Self {
        let connect = async || PostgresStore::connect(url).await.unwrap();
        Self([connect().await, connect().await], AtomicUsize::new(0))
    }
}

#[async_trait]
impl Store for Pair {
    async fn commit(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
        self.0[self.1.fetch_add(1, Ordering::Relaxed) % 2].commit(commit).await
    }

    async fn events(&self, session: &SessionId, after: u64, limit: usize) -> Result<Page, StoreError> {
        self.0[0].events(session, after, limit).await
    }

    async fn record(&self, key: &str) -> Result<Option<Record>, StoreError> {
        self.0[0].record(key).await
    }

    async fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<(String, Record)>, StoreError> {
        self.0[0].scan(prefix, after, limit).await
    }

    async fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>, StoreError> {
        self.0[0].blob(digest).await
    }

    async fn sessions(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<Listed>, StoreError> {
        self.0[0].sessions(after, limit).await
    }
}
