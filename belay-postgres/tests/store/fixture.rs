//! An assertion on failed commits, and a store that stands for two processes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use belay::store::{Commit, Digest, Listed, Notifications, Page, Record, StoreError};
use belay::{SessionId, Store, async_trait};
use belay_postgres::PostgresStore;
use url::Url;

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

    async fn erase(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
        self.0[1].erase(commit).await
    }

    async fn blobs(&self, after: Option<Digest>, limit: usize) -> Result<Vec<Digest>, StoreError> {
        self.0[0].blobs(after, limit).await
    }

    async fn listen(&self) -> Option<Notifications> {
        self.0[0].listen().await
    }
}
