//! The public type: a [`Store`] that sends commits to the queue and reads to the readers.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use belay::store::sql::{NO_RUNTIME, Queue};
use belay::store::{Commit, Digest, Listed, Notifications, Page, Record, StoreError};
use belay::{Code, Error, SessionId, Store};
use tokio::runtime::Handle;

use crate::address::Address;
use crate::connection::{self, ANSWER_TIMEOUT, within};
use crate::erase::Eraser;
use crate::errors;
use crate::listen::Listener;
use crate::open::{self, IfMissing, OpenError};
use crate::read::Readers;
use crate::session_lock::SessionLock;
use crate::write::PostgresWriter;

/// Keeps the ledger in one schema of a PostgreSQL database. Clones are cheap, and share their connections.
///
/// A commit is durable before it returns, and concurrent commits share one transaction. One whose
/// future is dropped, or whose process dies, is written whole or not at all. A lost connection is made
/// again by the next call. Every method must be called inside a tokio runtime with I/O and time enabled.
///
/// It displays as the URL of its ledger, without the password.
#[derive(Clone)]
pub struct PostgresStore(Arc<Shared>);

struct Shared {
    address: Arc<Address>,
    queue: Arc<Queue<PostgresWriter>>,
    readers: Readers,
    eraser: Eraser,
    listener: Listener,
}

impl PostgresStore {
    /// Connects to the ledger at `url`, and creates it if its schema is missing or empty.
    ///
    /// The schema is `belay`, unless the URL has `?options=-csearch_path%3DNAME`. What the URL leaves out
    /// comes from variables such as `PGPASSWORD`, and from `~/.pgpass`. If this is dropped or the process
    /// dies midway, the ledger is made whole or not at all.
    ///
    /// # Errors
    /// [`Code::InvalidRequest`] if the URL is malformed. [`Code::StoreUnavailable`] if the server cannot be
    /// reached or refuses, or if the schema belongs to another program or is in a newer format. In the last
    /// two cases it is left as it is.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, Error> {
        Self::connect_as(url.as_ref(), IfMissing::Create).await
    }

    /// Connects to the ledger at `url`, and never creates one, so that a mistyped URL cannot pass for an
    /// empty ledger. It is safe to drop at any point.
    ///
    /// # Errors
    /// As for [`PostgresStore::connect`], and if the schema is missing or empty.
    pub async fn connect_existing(url: impl AsRef<str>) -> Result<Self, Error> {
        Self::connect_as(url.as_ref(), IfMissing::Refuse).await
    }

    /// Locks a session for this process, or gives `None` if it is locked already.
    ///
    /// Processes that resume unfinished sessions use this to tell a dead process's session from a live
    /// one's. It stops no commit. A lock has a connection of its own, and lapses while that is lost.
    ///
    /// # Errors
    /// [`Code::StoreUnavailable`] if the server cannot be reached or refuses.
    pub async fn try_lock(&self, session: &SessionId) -> Result<Option<SessionLock>, Error> {
        let lock = SessionLock::take(Arc::clone(&self.0.address), session).await;
        lock.map_err(|error| self.0.address.location.unavailable("lock a session in", errors::explain(&error)))
    }

    /// Finishes the commits under way, and disconnects.
    ///
    /// This closes every clone, and later reads and commits on any of them fail. No commit depends on this:
    /// nothing is lost if it is dropped midway or never called, and it may be called again.
    ///
    /// # Errors
    /// [`Code::StoreUnavailable`] if it is called outside a tokio runtime.
    pub async fn close(&self) -> Result<(), Error> {
        let runtime = Handle::try_current().map_err(|_| self.0.address.location.unavailable("close", NO_RUNTIME))?;
        self.0.listener.close().await;
        self.0.readers.close().await;
        self.0.eraser.close().await;
        self.0.queue.close(&runtime).await.close().await;
        Ok(())
    }

    async fn connect_as(url: &str, if_missing: IfMissing) -> Result<Self, Error> {
        Self::open(Arc::new(parse(url)?), if_missing).await
    }

    pub(crate) async fn open(address: Arc<Address>, if_missing: IfMissing) -> Result<Self, Error> {
        let opening = async {
            let mut connection = connection::connect(&address).await?;
            within(ANSWER_TIMEOUT, async { Ok(open::ledger(&mut connection, &address, if_missing).await) }).await??;
            Ok(connection)
        };
        let connection = Box::pin(opening).await.map_err(|OpenError(why)| address.location.unavailable("open", why))?;
        let queue = Queue::new(address.location.clone(), PostgresWriter::new(Arc::clone(&address), connection));
        let readers = Readers::new(Arc::clone(&address));
        let eraser = Eraser::new(Arc::clone(&address));
        let listener = Listener::new(Arc::clone(&address));
        Ok(Self(Arc::new(Shared { address, queue, readers, eraser, listener })))
    }
}

pub(crate) fn parse(url: &str) -> Result<Address, Error> {
    Address::parse(url).map_err(|why| Error::new(Code::InvalidRequest, format!("cannot use the ledger's URL: {why}")))
}

#[async_trait]
impl Store for PostgresStore {
    async fn commit(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
        self.0.queue.commit(commit).await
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

    /// It needs the rights to update and delete rows, which the append-only role does not have.
    async fn erase(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
        self.0.eraser.erase(commit).await
    }

    async fn blobs(&self, after: Option<Digest>, limit: usize) -> Result<Vec<Digest>, StoreError> {
        self.0.readers.blobs(after, limit).await
    }

    /// It rewrites the tables, which only their owner may do. The server's write-ahead log is not within its reach.
    async fn compact(&self) -> Result<(), StoreError> {
        self.0.eraser.compact().await
    }

    /// The first call opens one more connection, which all listeners share until the store is closed or dropped.
    async fn listen(&self) -> Option<Notifications> {
        self.0.listener.listen().await
    }
}

impl fmt::Display for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.address.location.fmt(f)
    }
}

impl fmt::Debug for PostgresStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PostgresStore").field("url", &self.to_string()).finish_non_exhaustive()
    }
}
