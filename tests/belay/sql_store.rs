//! A whole SQL store, written with only the public parts of `belay::store::sql`, passes the store suite.
//!
//! It is the plainest store that keeps the promises, and is meant to be copied. `belay-sqlite` is the fast one.

use std::path::Path;
use std::sync::Arc;

use belay::store::sql::{self, Location, PURGE_EVERY, Queue, RecordRow, Writer, clamp, keyed_record, purge_limit};
use belay::store::{Commit, Digest, Head, Listed, Page, Record, StoreError, Write};
use belay::{SessionId, Store, async_trait};
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use sqlx::{SqliteConnection, SqlitePool, query, query_as, query_scalar};

belay::store_suite!({
    let folder = tempfile::tempdir().unwrap();
    (PlainStore::create(&folder.path().join("plain.db")).await, folder)
});

const TABLES: &str = "
    CREATE TABLE sessions (id TEXT PRIMARY KEY, count INTEGER NOT NULL, hash BLOB NOT NULL, updated INTEGER NOT NULL);
    CREATE TABLE commits (session_id TEXT, position INTEGER, lines BLOB NOT NULL, PRIMARY KEY (session_id, position));
    CREATE TABLE records (key TEXT PRIMARY KEY, version INTEGER NOT NULL, expires INTEGER, value BLOB NOT NULL);
    CREATE TABLE blobs (digest TEXT PRIMARY KEY, bytes BLOB NOT NULL)";

const EVENTS: &str = "
    SELECT count, hash, NULL FROM sessions WHERE id = ?1
    UNION ALL
    SELECT position, NULL, lines FROM commits
    WHERE session_id = ?1 AND ?3 > 0 AND position <= ?2 + ?3
      AND position >= coalesce((SELECT max(position) FROM commits WHERE session_id = ?1 AND position <= ?2), 0)";

const SCAN: &str = "
    SELECT key, version, expires, value FROM records
    WHERE substr(key, 1, length(?1)) = ?1 AND (?2 IS NULL OR key > ?2)
    ORDER BY key LIMIT ?3";

struct PlainStore {
    location: Location,
    pool: SqlitePool,
    queue: Arc<Queue<PlainWriter>>,
}

impl PlainStore {
    async fn create(path: &Path) -> Self {
        let options = SqliteConnectOptions::new().filename(path).create_if_missing(true);
        let pool = SqlitePool::connect_with(options.journal_mode(SqliteJournalMode::Wal)).await.unwrap();
        sqlx::raw_sql(TABLES).execute(&pool).await.unwrap();
        let location = Location::new(path.display());
        let writer = PlainWriter { location: location.clone(), pool: pool.clone(), batches: 0 };
        let queue = Queue::new(location.clone(), writer);
        Self { location, pool, queue }
    }
}

#[async_trait]
impl Store for PlainStore {
    async fn commit(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
        self.queue.commit(commit).await
    }

    async fn events(&self, session: &SessionId, after: u64, limit: usize) -> Result<Page, StoreError> {
        let after = clamp(after);
        let select = query_as(EVENTS).bind(session.as_str()).bind(after).bind(clamp(limit));
        let rows = select.fetch_all(&self.pool).await.map_err(|error| self.location.read_failed(error))?;
        sql::page(&self.location, session, after, limit, rows)
    }

    async fn record(&self, key: &str) -> Result<Option<Record>, StoreError> {
        let select = query_as("SELECT key, version, expires, value FROM records WHERE key = ?").bind(key);
        let row: Option<RecordRow<String>> =
            select.fetch_optional(&self.pool).await.map_err(|error| self.location.read_failed(error))?;
        Ok(row.map(keyed_record).map(|(_, record)| record))
    }

    async fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<(String, Record)>, StoreError> {
        let select = query_as(SCAN).bind(prefix).bind(after).bind(clamp(limit));
        let rows = select.fetch_all(&self.pool).await.map_err(|error| self.location.read_failed(error))?;
        Ok(rows.into_iter().map(keyed_record).collect())
    }

    async fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>, StoreError> {
        let select = query_scalar("SELECT bytes FROM blobs WHERE digest = ?").bind(digest.to_string());
        select.fetch_optional(&self.pool).await.map_err(|error| self.location.read_failed(error))
    }

    async fn sessions(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<Listed>, StoreError> {
        let select = query_as("SELECT id, count, hash, updated FROM sessions WHERE id > ? ORDER BY id LIMIT ?")
            .bind(after.map_or("", SessionId::as_str))
            .bind(clamp(limit));
        let rows = select.fetch_all(&self.pool).await.map_err(|error| self.location.read_failed(error))?;
        rows.into_iter().map(|row| sql::listed(&self.location, row)).collect()
    }
}

struct PlainWriter {
    location: Location,
    pool: SqlitePool,
    batches: u64,
}

impl Writer for PlainWriter {
    const PARTS_MAX: usize = 256;

    fn parts(commit: &Commit) -> usize {
        1 + commit.records.len() + commit.blobs.len()
    }

    fn can_write_in_one_statement(&self) -> bool {
        false
    }

    async fn write(&mut self, commits: &[Arc<Commit>]) -> Vec<Result<(), StoreError>> {
        match self.write_in_transaction(commits).await {
            Ok(results) => results,
            Err(error) => vec![Err(error); commits.len()],
        }
    }
}

impl PlainWriter {
    async fn write_in_transaction(
        &mut self,
        commits: &[Arc<Commit>],
    ) -> Result<Vec<Result<(), StoreError>>, StoreError> {
        let is_purge_due = self.batches.is_multiple_of(PURGE_EVERY);
        self.batches += 1;
        let failed = |error: sqlx::Error| self.location.write_failed(error);
        // The write lock is taken before the checks, so that no other process can make them stale.
        let mut transaction = self.pool.begin_with("BEGIN IMMEDIATE").await.map_err(failed)?;
        let mut results = Vec::new();
        for commit in commits {
            if passes_checks(&mut transaction, commit).await.map_err(failed)? {
                apply(&mut transaction, commit, is_purge_due).await.map_err(failed)?;
                results.push(Ok(()));
            } else {
                results.push(Err(StoreError::Conflict));
            }
        }
        transaction.commit().await.map_err(|error| self.location.uncertain(error))?;
        Ok(results)
    }
}

async fn passes_checks(connection: &mut SqliteConnection, commit: &Commit) -> Result<bool, sqlx::Error> {
    if let Some(append) = &commit.append {
        let select = query_as("SELECT count, hash FROM sessions WHERE id = ?").bind(append.session.as_str());
        let head: Option<(u64, Vec<u8>)> = select.fetch_optional(&mut *connection).await?;
        let is_expected = match head {
            Some((count, hash)) => count == append.expected.count && hash == append.expected.hash.as_bytes(),
            None => append.expected == Head::default(),
        };
        if !is_expected {
            return Ok(false);
        }
    }
    for change in &commit.records {
        let select = query_scalar("SELECT version FROM records WHERE key = ?").bind(&change.key);
        let version: Option<u64> = select.fetch_optional(&mut *connection).await?;
        if version.unwrap_or(0) != change.expected {
            return Ok(false);
        }
    }
    Ok(true)
}

async fn apply(connection: &mut SqliteConnection, commit: &Commit, is_purge_due: bool) -> Result<(), sqlx::Error> {
    if let Some(append) = &commit.append {
        query("REPLACE INTO sessions VALUES (?, ?, ?, ?)")
            .bind(append.session.as_str())
            .bind(append.head.count.cast_signed())
            .bind(append.head.hash.as_bytes().as_slice())
            .bind(commit.at.as_micros())
            .execute(&mut *connection)
            .await?;
        query("INSERT INTO commits VALUES (?, ?, ?)")
            .bind(append.session.as_str())
            .bind(append.expected.count.cast_signed() + 1)
            .bind(&append.lines)
            .execute(&mut *connection)
            .await?;
    }
    for change in &commit.records {
        let statement = match &change.write {
            Write::Keep => continue,
            Write::Delete => query("DELETE FROM records WHERE key = ?").bind(&change.key),
            Write::Put(record) => query("REPLACE INTO records VALUES (?, ?, ?, ?)")
                .bind(&change.key)
                .bind(record.version.cast_signed())
                .bind(record.expires.map(|expires| expires.as_micros()))
                .bind(&record.value),
        };
        statement.execute(&mut *connection).await?;
    }
    for blob in &commit.blobs {
        let insert = query("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING");
        insert.bind(blob.digest().to_string()).bind(blob.bytes()).execute(&mut *connection).await?;
    }
    if let Some(limit) = purge_limit(commit, is_purge_due) {
        let delete = query("DELETE FROM records WHERE key IN (SELECT key FROM records WHERE expires < ? LIMIT ?)");
        delete.bind(commit.at.as_micros()).bind(clamp(limit)).execute(&mut *connection).await?;
    }
    Ok(())
}
