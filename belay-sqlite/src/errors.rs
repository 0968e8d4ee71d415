//! Turns SQLite's errors into a cause, a remedy, and what is known about the stored data.
//!
//! An error counts as "nothing was written" only if its code is on a list of those that SQLite
//! raises before it starts to commit. Any other may have come after the commit reached the log.

use belay::store::StoreError;
use belay::store::sql::{Location, RESTORE_FROM_BACKUP};

// From <https://www.sqlite.org/rescode.html>. An extended code has its primary code in the low byte.
const ERROR: u32 = 1;
const PERM: u32 = 3;
pub(crate) const BUSY: u32 = 5;
pub(crate) const LOCKED: u32 = 6;
pub(crate) const READONLY: u32 = 8;
pub(crate) const INTERRUPT: u32 = 9;
const IOERR: u32 = 10;
const CORRUPT: u32 = 11;
const FULL: u32 = 13;
pub(crate) const CANTOPEN: u32 = 14;
const TOOBIG: u32 = 18;
const CONSTRAINT: u32 = 19;
pub(crate) const NOTADB: u32 = 26;
const READONLY_ROLLBACK: u32 = 776;
const CONSTRAINT_PRIMARYKEY: u32 = 1555;
const CONSTRAINT_TRIGGER: u32 = 1811;

fn code(error: &sqlx::Error) -> Option<u32> {
    error.as_database_error()?.code()?.parse().ok()
}

pub(crate) fn primary(error: &sqlx::Error) -> Option<u32> {
    code(error).map(|code| code & 0xff)
}

pub(crate) fn is_busy(error: &sqlx::Error) -> bool {
    primary(error) == Some(BUSY)
}

pub(crate) fn is_not_a_database(error: &sqlx::Error) -> bool {
    primary(error) == Some(NOTADB)
}

/// Says whether a check in `write.sql` stopped the statement.
pub(crate) fn is_conflict(error: &sqlx::Error) -> bool {
    error.as_database_error().is_some_and(|error| error.message() == "belay: conflict")
}

/// Says whether events are stored where the session's head says that there are none.
pub(crate) fn is_overlap(error: &sqlx::Error) -> bool {
    code(error) == Some(CONSTRAINT_PRIMARYKEY)
}

/// Gives the cause, then the remedy.
pub(crate) fn explain(error: &sqlx::Error) -> String {
    if code(error) == Some(READONLY_ROLLBACK) {
        return "a write to it was cut short, and it was left as it is; open it once with `sqlite3` to roll that back"
            .to_owned();
    }
    let remedy = match primary(error) {
        Some(BUSY | LOCKED) => "end the transaction that another program holds open on it, then try again",
        Some(PERM | READONLY | CANTOPEN) => {
            "check that this user may write to the file, its `-wal` and `-shm` files, and its directory"
        }
        Some(FULL) => "free some disk space, then try again",
        Some(IOERR) => "check the disk and its free space, then try again",
        Some(TOOBIG) => "keep each value under 1 GB",
        Some(CORRUPT | NOTADB) => RESTORE_FROM_BACKUP,
        Some(ERROR | CONSTRAINT) => "undo any change made to its tables by hand, or restore it from a backup",
        _ => "open the store again, and verify the ledger",
    };
    match error.as_database_error() {
        Some(cause) => format!("{} (SQLite code {}); {remedy}", cause.message(), code(error).unwrap_or_default()),
        None => format!("{error}; {remedy}"),
    }
}

/// Classifies the error of a statement that would have committed.
pub(crate) fn at_commit(location: &Location, error: &sqlx::Error) -> StoreError {
    if code(error).is_some_and(precedes_commit) {
        location.write_failed(explain(error))
    } else {
        location.uncertain(explain(error))
    }
}

fn precedes_commit(code: u32) -> bool {
    // Somebody else's trigger may stop a statement with RAISE(FAIL), which keeps what came before.
    code != CONSTRAINT_TRIGGER && matches!(code & 0xff, ERROR | BUSY | LOCKED | READONLY | TOOBIG | CONSTRAINT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_error_from_before_the_commit_means_that_nothing_was_written() {
        let busy_snapshot = 517;
        let no_memory = 7;
        let failed_sync = 1034;
        for code in [BUSY, busy_snapshot, READONLY, TOOBIG, CONSTRAINT_PRIMARYKEY] {
            assert!(precedes_commit(code), "{code}");
        }
        for code in [IOERR, failed_sync, FULL, CORRUPT, no_memory, CONSTRAINT_TRIGGER] {
            assert!(!precedes_commit(code), "{code}");
        }
        assert!(matches!(at_commit(&Location::new("x"), &sqlx::Error::WorkerCrashed), StoreError::Uncertain(_)));
    }
}
