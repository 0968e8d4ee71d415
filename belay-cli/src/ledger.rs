//! Opens the ledger, in a file or on a server, and marks which of its sessions have a live proxy.

use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use belay::store::{Commit, Digest, Listed, Notifications, Page, Record, StoreError};
use belay::{Governor, Principal, Registry, SessionId, Store, async_trait};
use belay_postgres::{PostgresStore, SessionLock};
use belay_sqlite::SqliteStore;

use crate::result::{Result, invalid};

/// Where a ledger is. It cannot be displayed, since a URL may hold a password.
pub(crate) enum Location {
    File(PathBuf),
    Postgres(String),
}

/// An open ledger, which displays as its path, or its URL without the password.
#[derive(Clone)]
pub(crate) enum Ledger {
    Sqlite(SqliteStore, PathBuf),
    Postgres(PostgresStore),
}

/// A proxy's lock on a session. The operating system or PostgreSQL releases it however the process ends.
pub(crate) enum Ownership {
    File { path: PathBuf, _lock: File },
    Postgres { _lock: SessionLock },
}

impl Location {
    /// Reads a value of `db`. A relative path starts at `folder`.
    pub(crate) fn new(db: &Path, folder: &Path) -> Result<Self> {
        let text = db.to_string_lossy();
        let scheme = text.split_once(':').map(|(scheme, _)| scheme.to_ascii_lowercase());
        if matches!(scheme.as_deref(), Some("postgres" | "postgresql")) {
            Ok(Self::Postgres(text.into_owned()))
        } else if text.contains("://") || text.contains("password=") {
            Err(invalid("the ledger is in no form that Belay knows; give the path of a file, or a postgres:// URL"))
        } else {
            Ok(Self::File(folder.join(db)))
        }
    }

    pub(crate) fn file(&self) -> Option<&Path> {
        if let Self::File(path) = self { Some(path) } else { None }
    }

    /// Creates the ledger if it is missing.
    pub(crate) async fn open(&self) -> Result<Ledger> {
        Ok(match self {
            Self::File(path) => Ledger::Sqlite(SqliteStore::open(path).await?, path.clone()),
            Self::Postgres(url) => Ledger::Postgres(PostgresStore::connect(url).await?),
        })
    }

    /// For commands that create no ledger: a file that is not there yet has nothing registered.
    pub(crate) async fn registry(&self) -> Result<Registry> {
        match self.open_if_created().await? {
            Some(ledger) => ledger.registry().await,
            None => Ok(Registry::default()),
        }
    }

    /// Returns `None` for a file that is not there yet.
    pub(crate) async fn open_if_created(&self) -> Result<Option<Ledger>> {
        if self.file().is_some_and(|path| path.try_exists().is_ok_and(|exists| !exists)) {
            return Ok(None);
        }
        self.open_existing().await.map(Some)
    }

    pub(crate) async fn open_existing(&self) -> Result<Ledger> {
        Ok(match self {
            Self::File(path) => Ledger::Sqlite(SqliteStore::open_existing(path).await?, path.clone()),
            Self::Postgres(url) => Ledger::Postgres(PostgresStore::connect_existing(url).await?),
        })
    }
}

/// Says whether text looks like a URL with a password. It need not be well formed.
pub(crate) fn has_password(text: &str) -> bool {
    let Some((_, rest)) = text.split_once("://") else { return false };
    rest.contains("password=") || rest.rsplit_once('@').is_some_and(|(user, _)| user.contains(':'))
}

impl Ledger {
    pub(crate) async fn close(&self) -> Result<()> {
        match self {
            Self::Sqlite(store, _) => store.close().await,
            Self::Postgres(store) => store.close().await,
        }
    }

    pub(crate) async fn registry(&self) -> Result<Registry> {
        Governor::builder().store(self.clone()).build()?.operator(Principal::new("reader")?).registry().await
    }

    /// Returns `None` if a live proxy has the session.
    pub(crate) async fn own(&self, session: &SessionId) -> Result<Option<Ownership>> {
        match self {
            Self::Sqlite(_, path) => lock_beside(path, session),
            Self::Postgres(store) => Ok(store.try_lock(session).await?.map(|_lock| Ownership::Postgres { _lock })),
        }
    }

    fn store(&self) -> &dyn Store {
        match self {
            Self::Sqlite(store, _) => store,
            Self::Postgres(store) => store,
        }
    }
}

impl fmt::Display for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(_, path) => path.display().fmt(f),
            Self::Postgres(store) => store.fmt(f),
        }
    }
}

pub(crate) type StoreResult<T> = std::result::Result<T, StoreError>;

/// It offers no sealing key, because the wrap file says where that is.
#[async_trait]
impl Store for Ledger {
    async fn commit(&self, commit: Arc<Commit>) -> StoreResult<()> {
        self.store().commit(commit).await
    }

    async fn events(&self, session: &SessionId, after: u64, limit: usize) -> StoreResult<Page> {
        self.store().events(session, after, limit).await
    }

    async fn record(&self, key: &str) -> StoreResult<Option<Record>> {
        self.store().record(key).await
    }

    async fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> StoreResult<Vec<(String, Record)>> {
        self.store().scan(prefix, after, limit).await
    }

    async fn blob(&self, digest: Digest) -> StoreResult<Option<Vec<u8>>> {
        self.store().blob(digest).await
    }

    async fn sessions(&self, after: Option<&SessionId>, limit: usize) -> StoreResult<Vec<Listed>> {
        self.store().sessions(after, limit).await
    }

    async fn erase(&self, commit: Arc<Commit>) -> StoreResult<()> {
        self.store().erase(commit).await
    }

    async fn blobs(&self, after: Option<Digest>, limit: usize) -> StoreResult<Vec<Digest>> {
        self.store().blobs(after, limit).await
    }

    async fn compact(&self) -> StoreResult<()> {
        self.store().compact().await
    }

    async fn listen(&self) -> Option<Notifications> {
        self.store().listen().await
    }
}

fn lock_beside(ledger: &Path, session: &SessionId) -> Result<Option<Ownership>> {
    let mut folder = ledger.canonicalize().unwrap_or_else(|_| ledger.to_owned()).into_os_string();
    folder.push("-owners");
    let path = Path::new(&folder).join(session.as_str());
    let failed = |error: std::io::Error| {
        invalid(format!(
            "cannot lock {} ({error}); keep the ledger in a local folder that you may write to",
            path.display()
        ))
    };
    let file = fs::create_dir_all(&folder).and_then(|()| File::create(&path)).map_err(failed)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(Ownership::File { path, _lock: file })),
        Err(fs::TryLockError::WouldBlock) => Ok(None),
        Err(fs::TryLockError::Error(error)) => Err(failed(error)),
    }
}

impl Drop for Ownership {
    fn drop(&mut self) {
        if let Self::File { path, .. } = self {
            // A file that stays behind holds no lock, and does no harm.
            let _ = fs::remove_file(path);
        }
    }
}
