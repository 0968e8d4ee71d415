//! Wrappers of the example's store: one that tampers, and one that the library can use.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use belay::async_trait;
use belay_core::store::{Blob, Commit, Listed, Page, Record, StoreError};
use belay_core::{Digest, SessionId};

use crate::store::Store;

type OnCommit = dyn Fn(&dyn Store, &Commit) -> Result<(), StoreError> + Send + Sync;

pub(crate) struct Tampered {
    store: Arc<dyn Store>,
    on_commit: Box<OnCommit>,
    /// The one session to list.
    only: Option<SessionId>,
}

impl Tampered {
    /// Has `on_commit` make each commit, or not.
    pub(crate) fn commits(
        store: Arc<dyn Store>,
        on_commit: impl Fn(&dyn Store, &Commit) -> Result<(), StoreError> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self { store, on_commit: Box::new(on_commit), only: None })
    }

    pub(crate) fn listing_only(store: Arc<dyn Store>, session: SessionId) -> Arc<Self> {
        Arc::new(Self { store, on_commit: Box::new(|store, commit| store.commit(commit)), only: Some(session) })
    }
}

impl Store for Tampered {
    fn commit(&self, commit: &Commit) -> Result<(), StoreError> {
        (self.on_commit)(&*self.store, commit)
    }

    fn events(&self, session: &SessionId, after: u64, limit: usize) -> Result<Page, StoreError> {
        self.store.events(session, after, limit)
    }

    fn record(&self, key: &str) -> Result<Option<Record>, StoreError> {
        self.store.record(key)
    }

    fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<(String, Record)>, StoreError> {
        self.store.scan(prefix, after, limit)
    }

    fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>, StoreError> {
        self.store.blob(digest)
    }

    fn sessions(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<Listed>, StoreError> {
        let Some(only) = &self.only else { return self.store.sessions(after, limit) };
        Ok(self.store.sessions(after, usize::MAX)?.into_iter().filter(|listed| listed.id == *only).collect())
    }
}

/// A blocking store as a [`belay::Store`].
pub(crate) struct Async {
    store: Arc<dyn Store>,
    /// No machine lists blobs, so the example's store cannot. These are all that it may have.
    offered_blobs: Mutex<BTreeSet<Digest>>,
}

impl Async {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        Self { store, offered_blobs: Mutex::default() }
    }
}

#[async_trait]
impl belay::Store for Async {
    async fn commit(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
        self.offered_blobs.lock().unwrap().extend(commit.blobs.iter().map(Blob::digest));
        self.store.commit(&commit)
    }

    async fn events(&self, session: &SessionId, after: u64, limit: usize) -> Result<Page, StoreError> {
        self.store.events(session, after, limit)
    }

    async fn record(&self, key: &str) -> Result<Option<Record>, StoreError> {
        self.store.record(key)
    }

    async fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<(String, Record)>, StoreError> {
        self.store.scan(prefix, after, limit)
    }

    async fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>, StoreError> {
        self.store.blob(digest)
    }

    async fn sessions(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<Listed>, StoreError> {
        self.store.sessions(after, limit)
    }

    async fn erase(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
        self.store.commit(&commit)
    }

    async fn blobs(&self, after: Option<Digest>, limit: usize) -> Result<Vec<Digest>, StoreError> {
        let offered = self.offered_blobs.lock().unwrap();
        let is_wanted = |digest: &Digest| Some(*digest) > after && self.store.blob(*digest).unwrap().is_some();
        Ok(offered.iter().copied().filter(is_wanted).take(limit).collect())
    }
}
