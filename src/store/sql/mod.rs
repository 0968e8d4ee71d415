//! What `belay-sqlite` and `belay-postgres` share: group commit, the wording of errors, the way from
//! rows to pages, and dry runs. It is public for them alone, and may change in any release.

pub mod dry_run;
mod queue;
mod rows;

use std::fmt::{self, Display};
use std::sync::Arc;

use belay_core::{Code, Error};
pub use queue::{Queue, Writer};
pub use rows::{EventsRow, RecordRow, SessionRow, clamp, keyed_record, listed, page};

use super::{Commit, Record, StoreError, Write};

pub const CLOSED: &str = "the store was closed; open it again";
pub const NO_RUNTIME: &str = "no tokio runtime is running; call the store from inside one";
pub const RESTORE: &str = "verify the ledger, and restore it from a backup";
pub const OVERLAP: &str =
    "the session has events beyond its recorded head; verify the ledger, and restore it from a backup";

/// One batch in this many purges, whatever it holds.
pub const PURGE_EVERY: u64 = 256;
/// How many more expired records a purge may drop than its commit adds.
const PURGE_EXTRA: usize = 64;

/// Where a ledger is, as messages name it. It must hold no secret.
#[derive(Clone, Debug)]
pub struct Place(Arc<str>);

impl Place {
    pub fn new(name: impl Display) -> Self {
        Self(name.to_string().into())
    }

    pub fn unavailable(&self, verb: &str, why: impl Display) -> Error {
        Error::new(Code::StoreUnavailable, format!("cannot {verb} `{self}`: {why}"))
    }

    pub fn unread(&self, why: impl Display) -> StoreError {
        StoreError::Failed(format!("cannot read `{self}`: {why}"))
    }

    pub fn damaged(&self, why: impl Display) -> StoreError {
        StoreError::Damaged(format!("in `{self}`, {why}"))
    }

    pub fn unwritten(&self, why: impl Display) -> StoreError {
        StoreError::Failed(format!("nothing was written to `{self}`: {why}"))
    }

    pub fn uncertain(&self, why: impl Display) -> StoreError {
        StoreError::Uncertain(format!("a commit to `{self}` may or may not have been written: {why}"))
    }
}

impl Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Says how many expired records may be dropped after a commit, if any.
///
/// A commit that adds expiring records always purges, and may drop more than it adds. Expired records
/// therefore cannot pile up, and a commit that only appends seldom pays.
pub fn purge_limit(commit: &Commit, due: bool) -> Option<usize> {
    let expiring = puts(commit).filter(|record| record.expires.is_some()).count();
    (due || expiring > 0).then_some(expiring + PURGE_EXTRA)
}

fn puts(commit: &Commit) -> impl Iterator<Item = &Record> {
    commit.records.iter().filter_map(|change| if let Write::Put(record) = &change.write { Some(record) } else { None })
}
