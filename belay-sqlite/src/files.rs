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
    /// The greatest length that the database has had. Belay never makes it shorter.
    database_bytes: AtomicU64,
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
        Ok(Self { database, companions: Vec::new(), database_bytes: AtomicU64::new(0) })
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

    /// Checks that each path still leads to the file that was opened. The error gives the cause and the remedy.
    pub(crate) fn check(&self) -> Result<(), String> {
        // Loaded before the `stat`. Otherwise another thread could record a newer and greater length in between, and
        // the file would seem to have shrunk.
        let bytes_before = self.database_bytes.load(Ordering::SeqCst);
        let bytes = self.database.check("the file")?;
        if bytes < bytes_before {
            return Err(format!("the file was cut short or written over while it was open; {REMEDY}"));
        }
        self.database_bytes.fetch_max(bytes, Ordering::SeqCst);
        for file in &self.companions {
            file.check(format_args!("`{}`", file.path.display()))?;
        }
        Ok(())
    }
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
