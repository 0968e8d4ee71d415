//! Writes a batch of commits in one transaction, as if they ran one after another.
//!
//! Each statement is a round trip to the connection's thread, so a commit is encoded as rows for the
//! triggers of `write.sql`, and a batch is one INSERT that commits by itself. A failed check undoes
//! that whole statement. The batch then runs again in an explicit transaction, a statement for each
//! commit, where a failed check undoes that commit alone.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use belay::store::sql::{self, CLOSED, Location, OVERLAP, PURGE_EVERY, purge_limit};
use belay::store::{Blob, Commit, Record, StoreError, Write};
use serde_json::Value;
use sqlx::query::Query;
use sqlx::sqlite::SqliteArguments;
use sqlx::{AssertSqlSafe, Connection, Executor, SqlSafeStr, SqlStr, Sqlite, SqliteConnection};

use crate::files::LedgerFiles;
use crate::{erase, errors, open};

/// The most parts in one statement. A power of two.
const PARTS_MAX: usize = 512;

/// The one connection of a store that writes.
pub(crate) struct SqliteWriter {
    location: Location,
    files: Arc<LedgerFiles>,
    connection: Option<SqliteConnection>,
    batches: u64,
    /// A ledger of an older format is upgraded by its first commit, so that only reading it leaves it as it is.
    is_upgraded: bool,
    /// Set while a transaction may be open, as after a rollback that failed. A bare INSERT would
    /// then join it, and report success for something that was never committed.
    may_be_in_transaction: bool,
}

impl SqliteWriter {
    pub(crate) async fn new(
        location: Location,
        mut connection: SqliteConnection,
        files: Arc<LedgerFiles>,
    ) -> Result<Self, sqlx::Error> {
        sqlx::raw_sql(include_str!("write.sql")).execute(&mut connection).await?;
        // A table that has gone missing shows here, and not at the first commit.
        connection.prepare(insert_sql(1)).await?;
        let is_upgraded = open::is_upgraded(&mut connection).await?;
        Ok(Self {
            location,
            files,
            connection: Some(connection),
            batches: 0,
            is_upgraded,
            may_be_in_transaction: false,
        })
    }

    /// Moves the log into the file, as far as other processes' reads allow, and disconnects.
    pub(crate) async fn close(&mut self) -> Result<(), sqlx::Error> {
        let Some(mut connection) = self.connection.take() else { return Ok(()) };
        // SQLite checkpoints on close too, but does not say when that fails.
        let checkpoint = sqlx::raw_sql("PRAGMA main.wal_checkpoint(PASSIVE)").execute(&mut connection).await;
        connection.close().await.and(checkpoint.map(drop))
    }
}

impl sql::Writer for SqliteWriter {
    /// One part is left over for a purge.
    const PARTS_MAX: usize = PARTS_MAX - 1;

    fn parts(commit: &Commit) -> usize {
        parts(commit, false).count()
    }

    fn can_write_in_one_statement(&self) -> bool {
        self.is_upgraded && !self.may_be_in_transaction
    }

    async fn write(&mut self, commits: &[Arc<Commit>]) -> Vec<Result<(), StoreError>> {
        if let Err(why) = self.check_files().await {
            return vec![Err(self.location.write_failed(why)); commits.len()];
        }
        let mut results = self.write_batch(commits).await;
        // A commit may have waited seconds for the lock. If the file was deleted or replaced meanwhile, the commit
        // must not report success, or a tool would be called with no lasting record.
        if let Err(why) = self.check_files().await {
            for result in results.iter_mut().filter(|result| result.is_ok()) {
                *result = Err(self.location.uncertain(&why));
            }
        }
        results
    }
}

impl SqliteWriter {
    async fn check_files(&mut self) -> Result<(), String> {
        self.files.check(self.connection.as_mut().ok_or(CLOSED)?).await
    }

    async fn write_batch(&mut self, commits: &[Arc<Commit>]) -> Vec<Result<(), StoreError>> {
        let all = |result| vec![result; commits.len()];
        let location = &self.location;
        let Some(connection) = &mut self.connection else { return all(Err(location.write_failed(CLOSED))) };
        if !self.is_upgraded {
            self.may_be_in_transaction = true;
            if let Err(error) = open::upgrade(connection).await {
                return all(Err(location.write_failed(errors::explain(&error))));
            }
            self.is_upgraded = true;
        }
        let purge = self.batches.is_multiple_of(PURGE_EVERY);
        self.batches += 1;
        let parts_of = |index: usize| parts(&commits[index], purge && index == 0);

        let batch: Vec<_> = (0..commits.len()).flat_map(parts_of).collect();
        let has_removal = commits.iter().any(|commit| commit.removal.is_some());
        if batch.len() <= PARTS_MAX && !self.may_be_in_transaction && !has_removal {
            let Err(error) = insert(&batch).execute(&mut *connection).await else { return all(Ok(())) };
            match error_of_one_commit(location, &error) {
                None => return all(Err(errors::at_commit(location, &error))),
                Some(error) if commits.len() == 1 => return all(Err(error)),
                // The error does not say which commit caused it, so each is tried on its own below.
                Some(_) => {}
            }
        }

        self.may_be_in_transaction = true;
        let each: Vec<(_, Vec<_>)> =
            (0..commits.len()).map(|index| (&*commits[index], parts_of(index).collect())).collect();
        let results = one_by_one(location, connection, &each).await;
        self.may_be_in_transaction = results.is_err();
        results.unwrap_or_else(|error| all(Err(error)))
    }
}

/// Writes each commit with its own statements, all in one transaction.
///
/// An outer `Err` applies to every commit. That includes a commit that conflicted, since it may have conflicted with an
/// earlier commit of the batch, which is now rolled back.
async fn one_by_one(
    location: &Location,
    connection: &mut SqliteConnection,
    commits: &[(&Commit, Vec<Part<'_>>)],
) -> Result<Vec<Result<(), StoreError>>, StoreError> {
    let write_failed = |error| location.write_failed(errors::explain(&error));
    let mut transaction = connection.begin_with("BEGIN IMMEDIATE").await.map_err(write_failed)?;
    let mut results = Vec::with_capacity(commits.len());
    for (commit, parts) in commits {
        if !erase::passes_check(&mut transaction, commit).await.map_err(write_failed)? {
            results.push(Err(StoreError::Conflict));
            continue;
        }
        let mut result = Ok(());
        for (index, parts) in parts.chunks(PARTS_MAX).enumerate() {
            let Err(error) = insert(parts).execute(&mut *transaction).await else { continue };
            // Every check is in a commit's first statement, so no savepoint is needed to undo it.
            match error_of_one_commit(location, &error) {
                Some(error) if index == 0 => result = Err(error),
                _ => return Err(write_failed(error)),
            }
            break;
        }
        if result.is_ok() {
            erase::take_out(&mut transaction, commit).await.map_err(write_failed)?;
        }
        results.push(result);
    }
    transaction.commit().await.map_err(|error| errors::at_commit(location, &error))?;
    Ok(results)
}

/// Recognises the errors that a single commit causes. They undo their statement, and leave the transaction open.
fn error_of_one_commit(location: &Location, error: &sqlx::Error) -> Option<StoreError> {
    if errors::is_overlap(error) {
        return Some(location.write_failed(OVERLAP));
    }
    errors::is_conflict(error).then_some(StoreError::Conflict)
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

/// Encodes the expected versions as a JSON object. As one value, any number of them fit in one row.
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
