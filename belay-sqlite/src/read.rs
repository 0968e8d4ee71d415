//! Reads, on connections of their own, so that none waits for a writer.
//!
//! Each read is one statement, and so one snapshot. Rows that were changed by hand are returned as
//! they are wherever that is possible, since it is for `verify` to say what is wrong with a chain.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use belay::store::{Append, Digest, Head, Listed, Page, Record, StoreError};
use belay::{SessionId, Timestamp};
use sqlx::query::QueryAs;
use sqlx::sqlite::{SqliteArguments, SqliteRow};
use sqlx::{Connection, FromRow, Sqlite, SqliteConnection};
use tokio::sync::Mutex;

use crate::{fault, open};

const CONNECTIONS: usize = 4;

/// The head, then the rows from the one that holds event `?2` to the last that `?3` events can need.
/// Starting one event early means that a line added to the end of that row is not passed over.
/// The first page starts below every integer, for the same reason.
const EVENTS: &str = "
    SELECT count, hash, NULL FROM sessions WHERE id = ?1
    UNION ALL
    SELECT position, NULL, CAST(lines AS BLOB) FROM commits
    WHERE session_id = ?1 AND ?3 > 0
      AND position >= coalesce((SELECT max(position) FROM commits WHERE session_id = ?1 AND position <= ?2 AND ?2 > 0), -1e19)
      AND position < coalesce((SELECT min(position) FROM commits WHERE session_id = ?1 AND position > ?2), ?2 + 1) + ?3";

/// No UTF-8 text has the byte FF, so the prefix followed by it is above every key with that prefix.
const SCAN: &str = "
    SELECT key, version, expires, value FROM records
    WHERE key >= ?1 AND key IS NOT ?2 AND key < ?3 || CAST(x'ff' AS TEXT)
    ORDER BY key LIMIT ?4";

/// Ids come from the events too, one index seek for each, so that deleting a head hides no session.
const SESSIONS: &str = "
    WITH RECURSIVE chains (id) AS (
        SELECT min(session_id) FROM commits WHERE session_id > ?1
        UNION ALL
        SELECT (SELECT min(session_id) FROM commits WHERE session_id > chains.id) FROM chains WHERE id IS NOT NULL
        LIMIT ?2
    ), ids (id) AS (
        SELECT id FROM chains WHERE id IS NOT NULL
        UNION
        SELECT id FROM (SELECT id FROM sessions WHERE id > ?1 ORDER BY id LIMIT ?2)
    )
    SELECT id, coalesce(count, 0), hash, coalesce(updated, 0) FROM ids LEFT JOIN sessions USING (id)
    ORDER BY id LIMIT ?2";

/// A count and a hash, or a position and lines.
type EventsRow = (i64, Option<Vec<u8>>, Option<Vec<u8>>);
type RecordRow = (String, i64, Option<i64>, Vec<u8>);

/// sqlx's pool is not used: it pings, spawns and sets a timer around every query.
pub(crate) struct Readers {
    path: Arc<Path>,
    /// `None` once closed.
    connections: Vec<Mutex<Option<SqliteConnection>>>,
    next: AtomicUsize,
}

impl Readers {
    /// Connects now, while the path still names the file that was checked.
    pub(crate) async fn open(path: Arc<Path>) -> Result<Self, sqlx::Error> {
        let mut connections = Vec::new();
        for _ in 0..CONNECTIONS {
            connections.push(Mutex::new(Some(open::reader(&path).await?)));
        }
        Ok(Self { path, connections, next: AtomicUsize::new(0) })
    }

    pub(crate) async fn close(&self) -> Result<(), sqlx::Error> {
        let mut result = Ok(());
        for slot in &self.connections {
            // The lock is held throughout, so that a second `close` cannot return before the first.
            let mut slot = slot.lock().await;
            if let Some(connection) = slot.take() {
                result = result.and(connection.close().await);
            }
        }
        result
    }

    pub(crate) async fn events(&self, session: &SessionId, after: u64, limit: usize) -> Result<Page, StoreError> {
        let after = clamp(after);
        let query = sqlx::query_as(EVENTS).bind(session.as_str()).bind(after).bind(clamp(limit));
        let mut rows: Vec<EventsRow> = self.fetch(query).await?;
        rows.sort_by_key(|(position, ..)| *position);

        let mut page = Page::default();
        for (number, hash, lines) in rows {
            let Some(lines) = lines else {
                page.head = self.head(session.as_str(), number, hash)?;
                continue;
            };
            let read = if after > 0 && number <= after { after.abs_diff(number).saturating_add(1) } else { 0 };
            // A row that claims a place on this page and does not fit would be skipped by the next.
            if page.events.len() == limit && number <= after + clamp(limit) {
                let why = format!("events of session {session} overlap at position {number}; restore it from a backup");
                return Err(fault::damaged(&self.path, why));
            }
            let events = Append::split(&lines).skip(usize::try_from(read).unwrap_or(usize::MAX));
            page.events.extend(events.take(limit - page.events.len()).map(<[u8]>::to_vec));
        }
        Ok(page)
    }

    pub(crate) async fn record(&self, key: &str) -> Result<Option<Record>, StoreError> {
        let query = sqlx::query_as("SELECT key, version, expires, value FROM records WHERE key = ?").bind(key);
        Ok(self.fetch(query).await?.pop().map(|row| keyed_record(row).1))
    }

    pub(crate) async fn scan(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<(String, Record)>, StoreError> {
        // One lower bound, since SQLite would seek to either of two and filter by the other.
        let from = after.unwrap_or_default().max(prefix);
        let query = sqlx::query_as(SCAN).bind(from).bind(after).bind(prefix).bind(clamp(limit));
        Ok(self.fetch(query).await?.into_iter().map(keyed_record).collect())
    }

    pub(crate) async fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>, StoreError> {
        let query = sqlx::query_as("SELECT bytes FROM blobs WHERE digest = ?").bind(digest.to_string());
        Ok(self.fetch(query).await?.pop().map(|(bytes,)| bytes))
    }

    pub(crate) async fn sessions(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<Listed>, StoreError> {
        let query = sqlx::query_as(SESSIONS).bind(after.map_or("", SessionId::as_str)).bind(clamp(limit));
        let rows: Vec<(String, i64, Option<Vec<u8>>, i64)> = self.fetch(query).await?;
        rows.into_iter()
            .map(|(id, count, hash, updated)| {
                let head = self.head(&id, count, hash)?;
                let id = id.parse().map_err(|_| self.damaged("id", &id))?;
                Ok(Listed { id, head, updated: Timestamp::from_micros(updated) })
            })
            .collect()
    }

    /// If this is dropped, sqlx ends the statement before the connection runs its next.
    async fn fetch<T>(&self, query: QueryAs<'_, Sqlite, T, SqliteArguments>) -> Result<Vec<T>, StoreError>
    where
        T: for<'row> FromRow<'row, SqliteRow> + Send + Unpin,
    {
        let mut slot = match self.connections.iter().find_map(|slot| slot.try_lock().ok()) {
            Some(free) => free,
            None => self.connections[self.next.fetch_add(1, Ordering::Relaxed) % CONNECTIONS].lock().await,
        };
        let connection = slot.as_mut().ok_or_else(|| fault::unread(&self.path, fault::CLOSED))?;
        query.fetch_all(connection).await.map_err(|error| fault::unread(&self.path, fault::explain(&error)))
    }

    fn head(&self, session: &str, count: i64, hash: Option<Vec<u8>>) -> Result<Head, StoreError> {
        let hash = hash.map_or(Some(Digest::default()), |bytes| bytes.try_into().ok().map(Digest::from_bytes));
        let head = u64::try_from(count).ok().zip(hash).map(|(count, hash)| Head { count, hash });
        head.ok_or_else(|| self.damaged("head", session))
    }

    fn damaged(&self, what: &str, session: &str) -> StoreError {
        fault::damaged(&self.path, format!("the {what} of session {session:?} is damaged; restore it from a backup"))
    }
}

fn keyed_record((key, version, expires, value): RecordRow) -> (String, Record) {
    (key, Record { version: version.cast_unsigned(), value, expires: expires.map(Timestamp::from_micros) })
}

/// Caps a number at one that no table reaches, and of which two can be added in SQL.
fn clamp(number: impl TryInto<i64>) -> i64 {
    number.try_into().unwrap_or(i64::MAX).min(i64::MAX / 4)
}
