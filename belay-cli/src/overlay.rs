//! A store that reads a ledger's records and writes only to memory.
//!
//! A plan made on it sees halts, used budgets and pinned tools as a real call would, and leaves
//! the ledger as it is.

use std::collections::HashSet;
use std::sync::Arc;

use belay::store::{Change, Commit, Digest, Listed, Notifications, Page, Record, Write};
use belay::{Error, SealingKey};
use belay::{MemoryStore, SessionId, Store, async_trait};
use tokio::sync::Mutex;

use crate::ledger::{Ledger, StoreResult};

pub(crate) struct Overlay {
    ledger: Ledger,
    memory: MemoryStore,
    /// The keys that were looked up in the ledger. From then on, memory alone answers for them.
    copied: Mutex<HashSet<String>>,
}

impl Overlay {
    pub(crate) fn new(ledger: Ledger) -> Self {
        Self { ledger, memory: MemoryStore::new(), copied: Mutex::default() }
    }

    async fn copy(&self, key: &str) -> StoreResult<()> {
        let mut copied = self.copied.lock().await;
        if copied.contains(key) {
            return Ok(());
        }
        if let Some(record) = self.ledger.record(key).await? {
            let mut commit = Commit::default();
            commit.records.push(Change { key: key.into(), expected: 0, write: Write::Put(record) });
            self.memory.commit(Arc::new(commit)).await?;
        }
        copied.insert(key.into());
        Ok(())
    }
}

#[async_trait]
impl Store for Overlay {
    async fn commit(&self, commit: Arc<Commit>) -> StoreResult<()> {
        // These are the chunks of a large file, which only a restore would read.
        if commit.append.is_none() && commit.records.is_empty() {
            return Ok(());
        }
        for change in &commit.records {
            self.copy(&change.key).await?;
        }
        self.memory.commit(commit).await
    }

    async fn events(&self, session: &SessionId, after: u64, limit: usize) -> StoreResult<Page> {
        let page = self.memory.events(session, after, limit).await?;
        if page.head.count > 0 { Ok(page) } else { self.ledger.events(session, after, limit).await }
    }

    async fn record(&self, key: &str) -> StoreResult<Option<Record>> {
        self.copy(key).await?;
        self.memory.record(key).await
    }

    async fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> StoreResult<Vec<(String, Record)>> {
        for (key, _) in self.ledger.scan(prefix, after, limit).await? {
            self.copy(&key).await?;
        }
        self.memory.scan(prefix, after, limit).await
    }

    async fn blob(&self, digest: Digest) -> StoreResult<Option<Vec<u8>>> {
        match self.memory.blob(digest).await? {
            Some(bytes) => Ok(Some(bytes)),
            None => self.ledger.blob(digest).await,
        }
    }

    async fn sessions(&self, after: Option<&SessionId>, limit: usize) -> StoreResult<Vec<Listed>> {
        self.memory.sessions(after, limit).await
    }

    /// A ledger with no key file has sealed nothing yet, so any key will do.
    fn sealing_key(&self, create: bool) -> Result<Option<SealingKey>, Error> {
        self.memory.sealing_key(create)
    }

    async fn listen(&self) -> Option<Notifications> {
        self.memory.listen().await
    }
}
