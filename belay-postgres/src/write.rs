//! Writes a batch of commits in one round trip: a call of the function in `write.sql`, which commits
//! by itself.
//!
//! The server sends the function's row before it commits. An error with no row before it therefore
//! proves that nothing was written. Any other end, short of success, leaves that unknown.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use belay::store::sql::{self, OVERLAP, PURGE_EVERY, purge_limit};
use belay::store::{Commit, Record, StoreError, Write};
use futures_util::TryStreamExt;
use sqlx::postgres::PgArguments;
use sqlx::query::QueryScalar;
use sqlx::{PgConnection, Postgres, SqlStr};

use crate::address::{Address, Lock};
use crate::connection::{ANSWER_TIMEOUT, ConnectionSlot, within};
use crate::errors;

const CALL: &str = "$schema.write($1,$2,$3,$4,$5,$6,$7,$8,$9,$10,$11,$12,$13,$14,$15,$16,$17,$18,$19)";
/// Notifies the channel `$20` of the sessions of those commits among the numbers `$21` that have passed. The server
/// delivers that only once the transaction has committed.
const NOTIFY: &str = "
    SELECT pg_catalog.count(pg_catalog.pg_notify($20, ($3)[number]))
    FROM pg_catalog.unnest($21) AS awaited (number) WHERE passed[number]";
/// A commit that needs more locks than this takes one lock on the whole ledger instead.
const LOCKS_MAX: usize = 256;

/// `write.sql` picks a lock's row by the bits of its number above these.
const BITS_WITHIN_ROW: u32 = 52;

type CommitResult = Result<(), StoreError>;

/// The one connection of a store that writes.
pub(crate) struct PostgresWriter {
    address: Arc<Address>,
    slot: ConnectionSlot,
    statements: Statements,
    batches: u64,
}

/// The two ways to call the function. A transaction that notifies takes a lock on the whole server while it commits, so
/// only a batch with an awaited commit does.
pub(crate) struct Statements {
    write: SqlStr,
    write_and_notify: SqlStr,
}

enum WriteError {
    /// One commit found events beyond its session's head. The error does not say which commit.
    Overlap,
    /// An error that applies to every commit of the batch.
    Batch(StoreError),
}

impl PostgresWriter {
    pub(crate) fn new(address: Arc<Address>, connection: PgConnection) -> Self {
        let mut slot = ConnectionSlot::new(Arc::clone(&address));
        slot.give_back(connection);
        Self { statements: Statements::new(&address), address, slot, batches: 0 }
    }

    pub(crate) async fn close(&mut self) {
        self.slot.close().await;
    }

    /// Says of each commit whether it passed its checks.
    async fn send(&mut self, commits: &[Arc<Commit>]) -> Result<Vec<bool>, WriteError> {
        let location = &self.address.location;
        let write_failed = |error| WriteError::Batch(location.write_failed(errors::explain(&error)));
        let mut connection = self.slot.take().await.map_err(write_failed)?;
        let query = self.statements.bind(&self.address, commits, self.batches.is_multiple_of(PURGE_EVERY));
        self.batches += 1;

        let mut passed = None;
        let ended = within(ANSWER_TIMEOUT, async {
            let mut rows = query.fetch(&mut connection);
            while let Some(row) = rows.try_next().await? {
                passed = Some(row);
            }
            Ok(())
        });
        // After any error but an overlap the connection is dropped, so that the next batch finds a new primary or new
        // settings.
        match (ended.await, passed) {
            (Ok(()), Some(passed)) if passed.len() == commits.len() => {
                self.slot.give_back(connection);
                Ok(passed)
            }
            (Ok(()), _) => Err(WriteError::Batch(location.uncertain("its function `write` was changed; restore it"))),
            (Err(error), None) if errors::is_overlap(&error) => {
                self.slot.give_back(connection);
                Err(WriteError::Overlap)
            }
            (Err(error), None) if errors::is_refusal(&error) => Err(write_failed(error)),
            (Err(error), _) => Err(WriteError::Batch(location.uncertain(errors::explain(&error)))),
        }
    }

    fn results(&self, sent: Result<Vec<bool>, WriteError>, count: usize) -> Vec<CommitResult> {
        match sent {
            Ok(passed) => passed.into_iter().map(|passed| passed.then_some(()).ok_or(StoreError::Conflict)).collect(),
            Err(WriteError::Overlap) => vec![Err(self.address.location.write_failed(OVERLAP)); count],
            Err(WriteError::Batch(error)) => vec![Err(error); count],
        }
    }
}

impl sql::Writer for PostgresWriter {
    const PARTS_MAX: usize = LOCKS_MAX;

    fn parts(commit: &Commit) -> usize {
        1 + commit.records.len()
    }

    fn can_write_in_one_statement(&self) -> bool {
        self.slot.is_connected()
    }

    async fn write(&mut self, commits: &[Arc<Commit>]) -> Vec<CommitResult> {
        let sent = self.send(commits).await;
        if commits.len() == 1 || !matches!(sent, Err(WriteError::Overlap)) {
            return self.results(sent, commits.len());
        }
        // One damaged session must not stop the others.
        let mut results = Vec::new();
        for commit in commits.chunks(1) {
            let sent = self.send(commit).await;
            results.extend(self.results(sent, 1));
        }
        results
    }
}

impl Statements {
    pub(crate) fn new(address: &Address) -> Self {
        Self {
            write: address.sql(&format!("SELECT {CALL}")),
            write_and_notify: address.sql(&format!("SELECT passed, ({NOTIFY}) FROM {CALL} AS passed")),
        }
    }

    /// Returns the query that writes a batch, and says of each commit whether it passed its checks.
    pub(crate) fn bind<'q>(
        &self,
        address: &Address,
        commits: &'q [Arc<Commit>],
        purge: bool,
    ) -> QueryScalar<'q, Postgres, Vec<bool>, PgArguments> {
        let awaited = commits.iter().zip(1_i32..).filter(|(commit, _)| commit.is_awaited && commit.append.is_some());
        let awaited: Vec<_> = awaited.map(|(_, number)| number).collect();
        if awaited.is_empty() {
            return bind_batch(self.write.clone(), address, commits, purge);
        }
        bind_batch(self.write_and_notify.clone(), address, commits, purge).bind(address.channel()).bind(awaited)
    }
}

/// Returns the locks in the order to take them, and whether each is exclusive. A record that is only
/// checked is shared, so that processes which all check one record do not wait for each other.
fn locks(address: &Address, commits: &[Arc<Commit>]) -> (Vec<i64>, Vec<bool>) {
    let mut locks = BTreeMap::new();
    for commit in commits {
        // Updating a head locks it. Only a batch could take several heads in another order than some other batch.
        if let Some(append) = commit.append.as_ref().filter(|_| commits.len() > 1) {
            locks.insert(address.lock(Lock::Head(append.session.as_str())), true);
        }
        for change in &commit.records {
            let is_exclusive = !matches!(change.write, Write::Keep);
            *locks.entry(address.lock(Lock::Record(&change.key))).or_default() |= is_exclusive;
        }
    }
    // Two batches that shared a row, and then both wanted it for themselves, would wait for each other.
    let exclusive = locks.iter().filter(|(_, is_exclusive)| **is_exclusive);
    let exclusive_rows: BTreeSet<_> = exclusive.map(|(lock, _)| lock >> BITS_WITHIN_ROW).collect();
    for (lock, is_exclusive) in &mut locks {
        *is_exclusive = exclusive_rows.contains(&(lock >> BITS_WITHIN_ROW));
    }
    let whole = locks.len() > LOCKS_MAX;
    if whole {
        locks.clear();
    }
    [(address.lock(Lock::Ledger), whole)].into_iter().chain(locks).unzip()
}

/// Encodes a batch as the arguments of `write.sql`, in their order there.
fn bind_batch<'q>(
    statement: SqlStr,
    address: &Address,
    commits: &'q [Arc<Commit>],
    purge: bool,
) -> QueryScalar<'q, Postgres, Vec<bool>, PgArguments> {
    let (locks, exclusive) = locks(address, commits);
    let appends = column(commits, |commit| commit.append.as_ref());
    let changes: Vec<_> = commits.iter().flat_map(|commit| &commit.records).collect();
    let mut blobs: Vec<_> = commits
        .iter()
        .zip(1_i32..)
        .flat_map(|(commit, number)| commit.blobs.iter().map(move |blob| (number, blob)))
        .collect();
    blobs.sort_by_key(|(_, blob)| blob.digest().as_bytes().to_owned());
    let mut changes_so_far = 0;

    sqlx::query_scalar(statement)
        .bind(locks)
        .bind(exclusive)
        .bind(column(&appends, |append| append.map(|append| append.session.as_str())))
        .bind(column(&appends, |append| append.map(|append| append.expected.count.cast_signed())))
        .bind(column(&appends, |append| append.map(|append| append.expected.hash.as_bytes())))
        .bind(column(&appends, |append| append.map(|append| append.head.count.cast_signed())))
        .bind(column(&appends, |append| append.map(|append| append.head.hash.as_bytes())))
        .bind(column(commits, |commit| commit.at.as_micros()))
        .bind(column(&appends, |append| append.map(|append| append.lines.as_slice())))
        .bind(column(commits, |commit| {
            changes_so_far += commit.records.len();
            integer(changes_so_far)
        }))
        .bind(column(&changes, |change| change.key.as_bytes()))
        .bind(column(&changes, |change| change.expected.cast_signed()))
        .bind(column(&changes, |change| match &change.write {
            Write::Keep => None,
            Write::Put(record) => Some(record.version.cast_signed()),
            Write::Delete => Some(0),
        }))
        .bind(column(&changes, |change| put(&change.write)?.expires.map(|expires| expires.as_micros())))
        .bind(column(&changes, |change| put(&change.write).map(|record| record.value.as_slice())))
        .bind(column(&blobs, |(number, _)| *number))
        .bind(column(&blobs, |(_, blob)| blob.digest().to_string()))
        .bind(column(&blobs, |(_, blob)| blob.bytes()))
        .bind(column(commits, |commit| purge_limit(commit, purge).map_or(0, integer)))
}

fn column<'a, Row, Cell>(rows: &'a [Row], cell: impl FnMut(&'a Row) -> Cell) -> Vec<Cell> {
    rows.iter().map(cell).collect()
}

fn put(write: &Write) -> Option<&Record> {
    if let Write::Put(record) = write { Some(record) } else { None }
}

fn integer(number: usize) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}
