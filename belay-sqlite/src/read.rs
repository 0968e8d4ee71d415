//! Reads, on connections of their own, so that none waits for a writer.
//!
//! Each read is one statement, and so one snapshot.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use belay::SessionId;
use belay::store::sql::{self, CLOSED, EventsRow, Location, RESTORE_FROM_BACKUP, SessionRow, clamp, keyed_record};
use belay::store::{Digest, Listed, Page, Record, StoreError};
use sqlx::query::QueryAs;
use sqlx::sqlite::{SqliteArguments, SqliteRow};
use sqlx::{Connection, FromRow, Sqlite, SqliteConnection};
use tokio::sync::Mutex;

use crate::files::LedgerFiles;
use crate::{errors, open};

const CONNECTIONS: usize = 4;

/// The head, then the rows from the one that holds event `?2` to the last that `?3` events can need.
/// The first page starts below every integer, so that a row put before the first is not passed over.
///
/// Those rows come joined as one, behind a list of their positions and lengths, because sqlx wakes
/// another thread for each row.
const EVENTS: &str = "
    SELECT count, hash, NULL FROM sessions WHERE id = ?1
    UNION ALL
    SELECT 0, CAST(group_concat(position || ' ' || octet_length(lines), ',') AS BLOB),
           CAST(coalesce(group_concat(lines, ''), '') AS BLOB)
    FROM commits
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

/// The connections that read. sqlx's pool is not used: it pings, spawns and sets a timer around every query.
pub(crate) struct Readers {
    location: Location,
    files: Arc<LedgerFiles>,
    /// `None` once closed.
    connections: Vec<Mutex<Option<SqliteConnection>>>,
    next: AtomicUsize,
}

impl Readers {
    /// Connects now, while the path still names the file that was checked.
    pub(crate) async fn open(path: &Path, location: Location, files: Arc<LedgerFiles>) -> Result<Self, sqlx::Error> {
        let mut connections = Vec::new();
        for _ in 0..CONNECTIONS {
            connections.push(Mutex::new(Some(open::reader(path).await?)));
        }
        Ok(Self { location, files, connections, next: AtomicUsize::new(0) })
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
        if let Some((_, Some(list), Some(joined))) = rows.pop_if(|(.., lines)| lines.is_some()) {
            let damaged = || {
                self.location
                    .damaged(format_args!("a row of session {session} has no usable position; {RESTORE_FROM_BACKUP}"))
            };
            split_rows(&list, &joined, &mut rows).ok_or_else(damaged)?;
        }
        sql::page(&self.location, session, after, limit, rows)
    }

    pub(crate) async fn record(&self, key: &str) -> Result<Option<Record>, StoreError> {
        let query = sqlx::query_as("SELECT key, version, expires, value FROM records WHERE key = ?").bind(key);
        Ok(self.fetch(query).await?.pop().map(|row| keyed_record::<String>(row).1))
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

    pub(crate) async fn blobs(&self, after: Option<Digest>, limit: usize) -> Result<Vec<Digest>, StoreError> {
        let after = after.map(|digest| digest.to_string()).unwrap_or_default();
        let query = sqlx::query_as("SELECT digest FROM blobs WHERE digest > ? ORDER BY digest LIMIT ?");
        let rows: Vec<(String,)> = self.fetch(query.bind(after).bind(clamp(limit))).await?;
        rows.iter().map(|(name,)| sql::digest(&self.location, name)).collect()
    }

    pub(crate) async fn sessions(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<Listed>, StoreError> {
        let query = sqlx::query_as(SESSIONS).bind(after.map_or("", SessionId::as_str)).bind(clamp(limit));
        let rows: Vec<SessionRow> = self.fetch(query).await?;
        rows.into_iter().map(|row| sql::listed(&self.location, row)).collect()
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
        let connection = slot.as_mut().ok_or_else(|| self.location.read_failed(CLOSED))?;
        self.files.check(connection).await.map_err(|why| self.location.read_failed(why))?;
        query.fetch_all(connection).await.map_err(|error| self.location.read_failed(errors::explain(&error)))
    }
}

/// Takes apart the joined row of [`EVENTS`], and adds its commits to `rows`. Gives `None` if `list` is malformed.
fn split_rows(list: &[u8], mut joined: &[u8], rows: &mut Vec<EventsRow>) -> Option<()> {
    for entry in str::from_utf8(list).ok()?.split(',') {
        let (position, length) = entry.split_once(' ')?;
        let lines = joined.split_off(..length.parse().ok()?)?;
        rows.push((position.parse().ok()?, None, Some(lines.to_vec())));
    }
    Some(())
}
