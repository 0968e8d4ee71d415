//! When a store deletes expired records, and how many.

use belay_core::store::{Commit, Record, Write};

/// One batch in this many is due for a purge, whatever its commits hold. See [`purge_limit`].
pub const PURGE_EVERY: u64 = 256;
/// How many more expired records a purge may delete than its commit adds.
const PURGE_EXTRA: usize = 64;

/// Says how many records that expired before [`Commit::at`] to delete along with a commit, or `None` for no purge.
/// Pass `due` as true for one batch in every [`PURGE_EVERY`].
///
/// A commit that adds expiring records always purges, and may delete more records than it adds. So expired records
/// cannot pile up, and a commit that only appends events seldom pays for a purge.
pub fn purge_limit(commit: &Commit, due: bool) -> Option<usize> {
    let expiring = written_records(commit).filter(|record| record.expires.is_some()).count();
    (due || expiring > 0).then_some(expiring + PURGE_EXTRA)
}

/// Returns the records that a commit creates or replaces.
pub(super) fn written_records(commit: &Commit) -> impl Iterator<Item = &Record> {
    commit.records.iter().filter_map(|change| match &change.write {
        Write::Put(record) => Some(record),
        Write::Keep | Write::Delete => None,
    })
}
