//! Writes a batch of commits in one transaction, as if they ran one after another.
//!
//! Each statement is a round trip to the connection's thread, so a commit is spelled as rows for the
//! triggers of `write.sql`, and a batch is one INSERT that commits by itself. A failed check undoes
//! that whole statement. The batch then runs again in an explicit transaction, a statement for each
//! commit, where a failed check undoes that commit alone.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use belay::store::sql::{self, CLOSED, OVERLAP, PURGE_EVERY, Place, purge_limit};
use belay::store::{Blob, Commit, Record, StoreError, Write};
use serde_json::Value;
use sqlx::query::Query;
use sqlx::sqlite::SqliteArguments;
use sqlx::{AssertSqlSafe, Connection, Executor, SqlSafeStr, SqlStr, Sqlite, SqliteConnection};

use crate::fault;
use crate::files::LedgerFiles;

/// The most parts in one statement. A power of two.
const PARTS_MAX: usize = 512;

/// The one connection of a store that writes.
pub(crate) struct Writer {
    place: Place,
    files: Arc<LedgerFiles>,
    connection: Option<SqliteConnection>,
    batches: u64,
    /// Set while a transaction may be open, as after a rollback that failed. A bare INSERT would
    /// then join it, and report success for something that was never committed.
    unsettled: bool,
}

impl Writer {
    pub(crate) async fn new(
        place: Place,
        mut connection: SqliteConnection,
        files: Arc<LedgerFiles>,
    ) -> Result<Self, sqlx::Error> {
        sqlx::raw_sql(include_str!("write.sql")).execute(&mut connection).await?;
        // A table that has gone missing shows here, and not at the first commit.
        connection.prepare(insert_sql(1)).await?;
        Ok(Self { place, files, connection: Some(connection), batches: 0, unsettled: false })
    }

    /// Moves the log into the file, as far as other processes' reads allow, and disconnects.
    pub(crate) async fn close(&mut self) -> Result<(), sqlx::Error> {
        let Some(mut connection) = self.connection.take() else { return Ok(()) };
        // SQLite checkpoints on close too, but does not say when that fails.
        let checkpoint = sqlx::raw_sql("PRAGMA main.wal_checkpoint(PASSIVE)").execute(&mut connection).await;
        connection.close().await.and(checkpoint.map(drop))
    }
}

impl sql::Writer for Writer {
    /// One part is left over for a purge.
    const PARTS_MAX: usize = PARTS_MAX - 1;

    fn parts(commit: &Commit) -> usize {
        parts(commit, false).count()
    }

    fn is_settled(&self) -> bool {
        !self.unsettled
    }

    async fn write(&mut self, commits: &[Arc<Commit>]) -> Vec<Result<(), StoreError>> {
        if self.connection.is_none() {
            return vec![Err(self.place.unwritten(CLOSED)); commits.len()];
        }
        if let Err(why) = self.files.check() {
            return vec![Err(self.place.unwritten(why)); commits.len()];
        }
        let mut outcomes = self.write_batch(commits).await;
        // A commit may have waited seconds for the lock. If the file went meanwhile, no tool may be called on it.
        if let Err(why) = self.files.check() {
            for outcome in outcomes.iter_mut().filter(|outcome| outcome.is_ok()) {
                *outcome = Err(self.place.uncertain(&why));
            }
        }
        outcomes
    }
}

impl Writer {
    async fn write_batch(&mut self, commits: &[Arc<Commit>]) -> Vec<Result<(), StoreError>> {
        let all = |outcome| vec![outcome; commits.len()];
        let place = &self.place;
        let Some(connection) = &mut self.connection else { return all(Err(place.unwritten(CLOSED))) };
        let purge = self.batches.is_multiple_of(PURGE_EVERY);
        self.batches += 1;
        let parts_of = |index: usize| parts(&commits[index], purge && index == 0);

        let batch: Vec<_> = (0..commits.len()).flat_map(parts_of).collect();
        if batch.len() <= PARTS_MAX && !self.unsettled {
            let Err(error) = insert(&batch).execute(&mut *connection).await else { return all(Ok(())) };
            match own_fault(place, &error) {
                None => return all(Err(fault::at_commit(place, &error))),
                Some(fault) if commits.len() == 1 => return all(Err(fault)),
                Some(_) => {}
            }
        }

        self.unsettled = true;
        let each: Vec<Vec<_>> = (0..commits.len()).map(|index| parts_of(index).collect()).collect();
        let outcomes = one_by_one(place, connection, &each).await;
        self.unsettled = outcomes.is_err();
        outcomes.unwrap_or_else(|error| all(Err(error)))
    }
}

/// An `Err` is the outcome of every commit. That includes those that had conflicted, since what they
/// conflicted with may have been a neighbour that is now undone.
async fn one_by_one(
    place: &Place,
    connection: &mut SqliteConnection,
    commits: &[Vec<Part<'_>>],
) -> Result<Vec<Result<(), StoreError>>, StoreError> {
    let unwritten = |error| place.unwritten(fault::explain(&error));
    let mut transaction = connection.begin_with("BEGIN IMMEDIATE").await.map_err(unwritten)?;
    let mut outcomes = Vec::with_capacity(commits.len());
    for parts in commits {
        let mut outcome = Ok(());
        for (index, parts) in parts.chunks(PARTS_MAX).enumerate() {
            let Err(error) = insert(parts).execute(&mut *transaction).await else { continue };
            // Every check is in a commit's first statement, so no savepoint is needed to undo it.
            outcome = Err(own_fault(place, &error).filter(|_| index == 0).ok_or_else(|| unwritten(error))?);
            break;
        }
        outcomes.push(outcome);
    }
    transaction.commit().await.map_err(|error| fault::at_commit(place, &error))?;
    Ok(outcomes)
}

/// Picks out the errors that are one commit's own, and that undo their statement and nothing more.
fn own_fault(place: &Place, error: &sqlx::Error) -> Option<StoreError> {
    if fault::is_overlap(error) {
        return Some(place.unwritten(OVERLAP));
    }
    fault::is_conflict(error).then_some(StoreError::Conflict)
}

/// One row for the view `parts`.
enum Part<'a> {
    Start(&'a Commit),
    Put(&'a str, &'a Record),
    Delete(&'a str),
    Blob(&'a Blob),
    Purge { commit: &'a Commit, limit: usize },
}

fn parts(commit: &Commit, purge: bool) -> impl Iterator<Item = Part<'_>> {
    let writes = commit.records.iter().filter_map(|change| match &change.write {
        Write::Keep => None,
        Write::Put(record) => Some(Part::Put(&change.key, record)),
        Write::Delete => Some(Part::Delete(&change.key)),
    });
    let purge = purge_limit(commit, purge).map(|limit| Part::Purge { commit, limit });
    [Part::Start(commit)].into_iter().chain(writes).chain(commit.blobs.iter().map(Part::Blob)).chain(purge)
}

/// The columns of the view `parts`.
#[derive(Default)]
struct Row<'a> {
    /// Picks the trigger in `write.sql`. It is a number because binding text allocates.
    kind: i32,
    name: Option<Cow<'a, str>>,
    time: Option<i64>,
    number: Option<i64>,
    bytes: Option<&'a [u8]>,
    hash: Option<&'a [u8; 32]>,
    expected_count: Option<i64>,
    expected_hash: Option<&'a [u8; 32]>,
    checks: Option<String>,
}

impl Part<'_> {
    fn row(&self) -> Row<'_> {
        let row = |kind, name| Row { kind, name: Some(name), ..Row::default() };
        match *self {
            Self::Start(commit) => {
                let append = commit.append.as_ref();
                Row {
                    kind: 1,
                    name: append.map(|append| append.session.as_str().into()),
                    time: Some(commit.at.as_micros()),
                    number: append.map(|append| append.head.count.cast_signed()),
                    bytes: append.map(|append| append.lines.as_slice()),
                    hash: append.map(|append| append.head.hash.as_bytes()),
                    expected_count: append.map(|append| append.expected.count.cast_signed()),
                    expected_hash: append.map(|append| append.expected.hash.as_bytes()),
                    checks: checks(commit),
                }
            }
            Self::Put(key, record) => Row {
                time: record.expires.map(|expires| expires.as_micros()),
                number: Some(record.version.cast_signed()),
                bytes: Some(&record.value),
                ..row(2, key.into())
            },
            Self::Delete(key) => row(3, key.into()),
            Self::Blob(blob) => Row { bytes: Some(blob.bytes()), ..row(4, blob.digest().to_string().into()) },
            Self::Purge { commit, limit } => Row {
                kind: 5,
                time: Some(commit.at.as_micros()),
                number: Some(i64::try_from(limit).unwrap_or(i64::MAX)),
                ..Row::default()
            },
        }
    }
}

/// Spells the expected versions as a JSON object. As one value, any number of them fit in one row.
fn checks(commit: &Commit) -> Option<String> {
    let checks = commit.records.iter().map(|change| format!("{}:{}", Value::from(&*change.key), change.expected));
    (!commit.records.is_empty()).then(|| format!("{{{}}}", checks.collect::<Vec<_>>().join(",")))
}

/// Builds the statement for 1 to [`PARTS_MAX`] parts.
fn insert(parts: &[Part<'_>]) -> Query<'static, Sqlite, SqliteArguments> {
    parts.iter().map(Part::row).fold(sqlx::query(insert_sql(parts.len())), |query, row| {
        let query = query.bind(row.kind).bind(row.name).bind(row.time).bind(row.number).bind(row.bytes);
        query.bind(row.hash).bind(row.expected_count).bind(row.expected_hash).bind(row.checks)
    })
}

/// Rounds up to a power of two, so that a few prepared statements serve every batch. Rows that are
/// left unbound are NULL, and fire no trigger.
fn insert_sql(rows: usize) -> SqlStr {
    static TEXTS: LazyLock<Vec<Arc<str>>> = LazyLock::new(|| {
        let text =
            |power| format!("INSERT INTO parts VALUES {}", vec!["(?,?,?,?,?,?,?,?,?)"; 1_usize << power].join(","));
        (0..=PARTS_MAX.ilog2()).map(|power| text(power).into()).collect()
    });
    AssertSqlSafe(Arc::clone(&TEXTS[rows.next_power_of_two().ilog2() as usize])).into_sql_str()
}
