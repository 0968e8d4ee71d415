//! Notices that the ledger's files are no longer those that were opened.
//!
//! SQLite goes on writing to a file that was deleted or renamed. No other process would see those
//! commits, and this one would not see their halts. The same holds for the `-wal` file, which has the
//! newest commits, and for the `-shm` file, through which processes find them and take their locks.
//!
//! A check is one `stat` for each file. None is ever opened here: closing it would drop this process's locks.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use sqlx::{Connection, SqliteConnection};

use crate::truncation;

const REMEDY: &str = "put it back as it was, or stop this process and start it again on the ledger that is meant";

/// Names a file that SQLite keeps beside the database, such as its `-wal`.
pub(crate) fn companion(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// The files of one open ledger.
pub(crate) struct LedgerFiles {
    /// The database, by the path that was given. It may lead through links, which can be changed too.
    database: OpenFile,
    companions: Vec<OpenFile>,
    /// The length that the database had at the last check. Only `VACUUM` may make it shorter.
    database_bytes: AtomicU64,
    /// A greater `schema_version` than this shows that there may have been a `VACUUM`.
    schema_version: i64,
    /// The database, with no link in its path.
    real: PathBuf,
}

struct OpenFile {
    path: PathBuf,
    identity: Identity,
}

/// Tells one file from another. No other file can get the same identity while SQLite holds this file open.
#[derive(PartialEq)]
struct Identity {
    #[cfg(unix)]
    device: u64,
    #[cfg(unix)]
    inode: u64,
}

struct Stat {
    identity: Identity,
    bytes: u64,
}

impl LedgerFiles {
    /// Notes which file `path` names. Call it before connecting, so that a swap in between is noticed.
    pub(crate) fn at(path: &Path) -> io::Result<Self> {
        let database = OpenFile::at(std::path::absolute(path)?)?;
        let real = fs::canonicalize(path)?;
        Ok(Self { database, companions: Vec::new(), database_bytes: AtomicU64::new(0), schema_version: 0, real })
    }

    /// Notes the files that SQLite has opened beside the database's `real` path. It keeps them for as
    /// long as any connection is open.
    pub(crate) fn with_companions(mut self, real: &Path) -> io::Result<Self> {
        for suffix in ["-wal", "-shm"] {
            match OpenFile::at(companion(real, suffix)) {
                Ok(file) => self.companions.push(file),
                // A ledger on a read-only disk can do without.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        Ok(self)
    }

    /// Notes how the database stands now, by which a later `VACUUM` is told from damage.
    pub(crate) async fn with_layout(mut self, connection: &mut SqliteConnection) -> Result<Self, sqlx::Error> {
        let (schema_version, pages, page_bytes) = layout(connection).await?;
        // The file is longer than the database while a `VACUUM` is still in the log.
        let is_about_to_shrink = stat(&self.real)?.bytes > pages * page_bytes;
        self.schema_version = schema_version - i64::from(is_about_to_shrink);
        Ok(self)
    }

    /// Checks that each path still leads to the file that was opened. The error gives the cause and the remedy.
    pub(crate) async fn check(&self, connection: &mut SqliteConnection) -> Result<(), String> {
        // Loaded before the `stat`. Otherwise another thread could record a newer and greater length in between, and
        // the file would seem to have shrunk.
        let bytes_before = self.database_bytes.load(Ordering::SeqCst);
        let bytes = self.database.check("the file")?;
        if bytes < bytes_before && !Box::pin(self.was_vacuumed(connection)).await.unwrap_or(false) {
            return Err(format!("the file was cut short or written over while it was open; {REMEDY}"));
        }
        // If another thread has recorded a length meanwhile, that one is as good.
        let _ = self.database_bytes.compare_exchange(bytes_before, bytes, Ordering::SeqCst, Ordering::SeqCst);
        for file in &self.companions {
            file.check(format_args!("`{}`", file.path.display()))?;
        }
        Ok(())
    }

    async fn was_vacuumed(&self, connection: &mut SqliteConnection) -> Result<bool, sqlx::Error> {
        let mut snapshot = connection.begin().await?;
        let (schema_version, pages, page_bytes) = layout(&mut snapshot).await?;
        let is_whole = !truncation::lacks_a_page(&self.real, pages, page_bytes)?;
        snapshot.rollback().await?;
        Ok(is_whole && schema_version > self.schema_version)
    }
}

async fn layout(connection: &mut SqliteConnection) -> Result<(i64, u64, u64), sqlx::Error> {
    let query =
        "SELECT schema_version, page_count, page_size FROM pragma_schema_version, pragma_page_count, pragma_page_size";
    sqlx::query_as(query).fetch_one(connection).await
}

impl OpenFile {
    fn at(path: PathBuf) -> io::Result<Self> {
        let identity = stat(&path)?.identity;
        Ok(Self { path, identity })
    }

    /// Returns the length of the file.
    fn check(&self, name: impl std::fmt::Display) -> Result<u64, String> {
        match stat(&self.path) {
            Ok(found) if found.identity == self.identity => Ok(found.bytes),
            Ok(_) => Err(format!("{name} was replaced while it was open; {REMEDY}")),
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Err(format!("{name} was deleted or moved while it was open; {REMEDY}"))
            }
            Err(error) => Err(format!("{name} can no longer be reached ({error}); {REMEDY}")),
        }
    }
}

fn stat(path: &Path) -> io::Result<Stat> {
    // Since Linux 6.13, asking for a file's times makes its next write record a finer one, which the next sync then has
    // to store as well. That makes a commit half as dear again, so the times are not asked for.
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{AtFlags, CWD, StatxFlags, makedev, statx};
        match statx(CWD, path, AtFlags::empty(), StatxFlags::INO | StatxFlags::SIZE) {
            Ok(file) => {
                let identity =
                    Identity { device: makedev(file.stx_dev_major, file.stx_dev_minor), inode: file.stx_ino };
                return Ok(Stat { identity, bytes: file.stx_size });
            }
            // Old kernels and some sandboxes have no `statx`.
            Err(rustix::io::Errno::NOSYS) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let file = fs::metadata(path)?;
    Ok(Stat { identity: Identity::of(&file), bytes: file.len() })
}

impl Identity {
    #[cfg(unix)]
    fn of(file: &fs::Metadata) -> Self {
        use std::os::unix::fs::MetadataExt as _;
        Self { device: file.dev(), inode: file.ino() }
    }

    /// Windows lets nobody delete or rename a file that SQLite has open.
    #[cfg(not(unix))]
    fn of(_: &fs::Metadata) -> Self {
        Self {}
    }
}
