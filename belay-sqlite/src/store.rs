//! The public type: a [`Store`] that sends commits to the queue and reads to the readers.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use belay::store::sql::{Location, NO_RUNTIME, Queue};
use belay::store::{Commit, Digest, Listed, Notifications, Notifier, Page, Record, StoreError};
use belay::{Error, SealingKey, SessionId, Store};
use tokio::runtime::Handle;

use crate::files::companion;
use crate::open::{IfMissing, OpenError, Opened};
use crate::read::Readers;
use crate::write::SqliteWriter;
use crate::{erase, errors, open};

/// Keeps the ledger in one SQLite file. Clones are cheap, and share their connections.
///
/// A commit is synced to disk before it returns, and concurrent commits share one sync. One whose
/// future is dropped, or whose process dies, is written whole or not at all. Several processes on one
/// machine may use the same file. Every method must be called inside a tokio runtime.
///
/// While the file, its `-wal` or its `-shm` is deleted, moved or replaced, every commit and read fails.
#[derive(Clone)]
pub struct SqliteStore(Arc<Shared>);

struct Shared {
    path: PathBuf,
    queue: Arc<Queue<SqliteWriter>>,
    readers: Readers,
    notifier: Notifier,
}

impl SqliteStore {
    /// Opens the ledger at `path`, and creates it if the file is missing or empty.
    ///
    /// `path` names a file and is never read as a URL. On Unix a new file has mode 0600. If this is
    /// dropped or the process dies midway, it may leave a blank database, which the next call fills.
    ///
    /// # Errors
    /// [`StoreUnavailable`](belay::Code::StoreUnavailable) if the file cannot be created or opened, is not
    /// a database, has been cut short, belongs to another program or is in a newer format. In the last
    /// four cases it is left as it is.
    pub async fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open_as(path.as_ref(), IfMissing::Create).await
    }

    /// Opens the ledger at `path`, and never creates one, so that a mistyped path cannot pass for an
    /// empty ledger. It is safe to drop at any point.
    ///
    /// # Errors
    /// As for [`SqliteStore::open`], and if the file is missing or empty.
    pub async fn open_existing(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open_as(path.as_ref(), IfMissing::Refuse).await
    }

    /// Finishes the commits under way, moves the write-ahead log into the file, and releases it.
    ///
    /// This closes every clone, and later calls on any of them fail. If nothing else has the database
    /// open, the one file then holds the whole ledger and may be copied. No commit depends on this:
    /// nothing is lost if it is dropped midway or never called, and it may be called again.
    ///
    /// # Errors
    /// [`StoreUnavailable`](belay::Code::StoreUnavailable) if the log could not be moved. Its commits are safe in the
    /// `-wal` file.
    pub async fn close(&self) -> Result<(), Error> {
        let unavailable = |why: &str| Location::new(self.0.path.display()).unavailable("close", why);
        let runtime = Handle::try_current().map_err(|_| unavailable(NO_RUNTIME))?;
        let readers = self.0.readers.close().await;
        let writer = self.0.queue.close(&runtime).await.close().await;
        writer.and(readers).map_err(|error| unavailable(&errors::explain(&error)))
    }

    async fn open_as(path: &Path, if_missing: IfMissing) -> Result<Self, Error> {
        let opening = async {
            Handle::try_current().map_err(|_| NO_RUNTIME)?;
            let Opened { path, mut connection, files } = open::ledger(path, if_missing).await?;
            let files = Arc::new(files.with_companions(&path)?.with_layout(&mut connection).await?);
            let location = Location::new(path.display());
            let queue =
                Queue::new(location.clone(), SqliteWriter::new(location.clone(), connection, files.clone()).await?);
            let readers = Readers::open(&path, location, files).await?;
            Ok(Self(Arc::new(Shared { path, queue, readers, notifier: Notifier::default() })))
        };
        opening.await.map_err(|refusal: OpenError| Location::new(path.display()).unavailable("open", refusal.explain()))
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn commit(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
        let awaited = commit.append.as_ref().filter(|_| commit.is_awaited).map(|append| append.session.clone());
        self.0.queue.commit(commit).await?;
        if let Some(session) = awaited {
            self.0.notifier.notify(&session);
        }
        Ok(())
    }

    async fn events(&self, session: &SessionId, after: u64, limit: usize) -> Result<Page, StoreError> {
        self.0.readers.events(session, after, limit).await
    }

    async fn record(&self, key: &str) -> Result<Option<Record>, StoreError> {
        self.0.readers.record(key).await
    }

    async fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<(String, Record)>, StoreError> {
        self.0.readers.scan(prefix, after, limit).await
    }

    async fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>, StoreError> {
        self.0.readers.blob(digest).await
    }

    async fn sessions(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<Listed>, StoreError> {
        self.0.readers.sessions(after, limit).await
    }

    async fn erase(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
        self.commit(commit).await
    }

    async fn blobs(&self, after: Option<Digest>, limit: usize) -> Result<Vec<Digest>, StoreError> {
        self.0.readers.blobs(after, limit).await
    }

    async fn compact(&self) -> Result<(), StoreError> {
        // A read fails if the store is closed, or if the path names another file by now.
        self.0.readers.blobs(None, 0).await?;
        erase::compact(&self.0.path)
            .await
            .map_err(|why| Location::new(self.0.path.display()).not_compacted(why.explain()))
    }

    /// The key is in the file `DB.key`, beside the ledger.
    fn sealing_key(&self, create: bool) -> Result<Option<SealingKey>, Error> {
        let path = companion(&self.0.path, ".key");
        if create || path.exists() { belay::load_or_create_sealing_key(path).map(Some) } else { Ok(None) }
    }

    /// It tells only of the commits of this store and its clones, since SQLite cannot wake another process.
    async fn listen(&self) -> Option<Notifications> {
        Some(self.0.notifier.listen_in_process())
    }
}

impl fmt::Debug for SqliteStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SqliteStore").field("path", &self.0.path).finish_non_exhaustive()
    }
}
