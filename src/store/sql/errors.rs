//! The wording of a store's errors, so that all stores say the same thing in the same way.

use std::fmt::{self, Display};
use std::sync::Arc;

use belay_core::store::StoreError;
use belay_core::{Code, Error};

/// The cause and the remedy, for a store that is used after it was closed.
pub const CLOSED: &str = "the store was closed; open it again";
/// The cause and the remedy, for a store that is used outside a tokio runtime.
pub const NO_RUNTIME: &str = "no tokio runtime is running; call the store from inside one";
/// The remedy for a database that is corrupt.
pub const RESTORE_FROM_BACKUP: &str = "verify the ledger, and restore it from a backup";
/// The cause and the remedy, for an append that finds the expected head, and yet finds a row at its position.
pub const OVERLAP: &str =
    "the session has events beyond its recorded head; verify the ledger, and restore it from a backup";

/// Where a ledger is, as error messages name it: a path, or a URL without its password.
///
/// Its methods make the errors of a store. In each, `why` gives the cause and then the remedy.
///
/// ```
/// use belay::store::sql::{CLOSED, Location};
///
/// let error = Location::new("belay.db").write_failed(CLOSED);
/// assert_eq!(error.to_string(), "nothing was written to `belay.db`: the store was closed; open it again");
/// ```
#[derive(Clone, Debug)]
pub struct Location(Arc<str>);

impl Location {
    /// Names a ledger. The name is shown to users, so it must hold no secret.
    pub fn new(name: impl Display) -> Self {
        Self(name.to_string().into())
    }

    /// Makes the [`Code::StoreUnavailable`] error of an operation outside the trait. `verb` names it, such as `open`.
    pub fn unavailable(&self, verb: &str, why: impl Display) -> Error {
        Error::new(Code::StoreUnavailable, format!("cannot {verb} `{self}`: {why}"))
    }

    /// Makes the [`StoreError::Failed`] of a read.
    pub fn read_failed(&self, why: impl Display) -> StoreError {
        StoreError::Failed(format!("cannot read `{self}`: {why}"))
    }

    /// Makes the [`StoreError::Damaged`] of a read that found rows which no commit could have left.
    pub fn damaged(&self, why: impl Display) -> StoreError {
        StoreError::Damaged(format!("in `{self}`, {why}"))
    }

    /// Makes the [`StoreError::Failed`] of a commit. Use it only if it is certain that nothing was written.
    pub fn write_failed(&self, why: impl Display) -> StoreError {
        StoreError::Failed(format!("nothing was written to `{self}`: {why}"))
    }

    /// Makes the [`StoreError::Failed`] of [`Store::compact`](crate::Store::compact).
    pub fn not_compacted(&self, why: impl Display) -> StoreError {
        StoreError::Failed(format!(
            "the data is gone from the tables of `{self}`, but may still be in its files: {why}; erase again to finish"
        ))
    }

    /// Makes the [`StoreError::Uncertain`] of a commit that may have been written.
    pub fn uncertain(&self, why: impl Display) -> StoreError {
        StoreError::Uncertain(format!("a commit to `{self}` may or may not have been written: {why}"))
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
