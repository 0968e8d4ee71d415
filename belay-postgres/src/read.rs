//! Reads, on connections of their own, so that none waits for a writer.
//!
//! Each read is one statement, and so one snapshot. Connections are made when they are first needed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use belay::SessionId;
use belay::store::sql::{self, CLOSED, RecordRow, clamp, keyed_record};
use belay::store::{Digest, Listed, Page, Record, StoreError};
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::QueryAs;
use sqlx::{FromRow, Postgres};
use tokio::sync::Mutex;

use crate::address::Address;
use crate::connection::{ANSWER_TIMEOUT, ConnectionSlot, within};
use crate::errors;

const CONNECTIONS: usize = 4;

/// The head, then the rows from the one that holds event `$2` to the last that `$3` events can need.
/// The first page starts at the lowest integer, so that a row put before the first is not passed over.
const EVENTS: &str = "
    SELECT count, hash, NULL::bytea FROM $schema.sessions WHERE id = $1
    UNION ALL
    SELECT position, NULL, lines FROM $schema.commits
    WHERE session_id = $1 AND $3 > 0
      AND position >= coalesce(
          (SELECT position FROM $schema.commits WHERE session_id = $1 AND position <= $2 AND $2 > 0
           ORDER BY position DESC LIMIT 1),
          '-9223372036854775808'::bigint)
      AND position <= least(9223372036854775807 - $3, coalesce(
          (SELECT position - 1 FROM $schema.commits WHERE session_id = $1 AND position > $2 ORDER BY position LIMIT 1),
          $2)) + $3";

const RECORD: &str = "SELECT key, version, expires, value FROM $schema.records WHERE key = $1";

const SCAN: &str =
    "SELECT key, version, expires, value FROM $schema.records WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3";

const BLOB: &str = "SELECT bytes FROM $schema.blobs WHERE digest = $1";

const BLOBS: &str = "SELECT digest FROM $schema.blobs WHERE digest > $1 ORDER BY digest LIMIT $2";

/// Ids come from the events too, one index seek for each, so that deleting a head hides no session.
const SESSIONS: &str = "
    WITH RECURSIVE chains (id) AS (
        SELECT min(session_id) FROM $schema.commits WHERE session_id > $1
        UNION ALL
        SELECT (SELECT min(session_id) FROM $schema.commits WHERE session_id > chains.id)
        FROM chains WHERE id IS NOT NULL
    ), ids (id) AS (
        (SELECT id FROM chains WHERE id IS NOT NULL LIMIT $2)
        UNION
        (SELECT id FROM $schema.sessions WHERE id > $1 ORDER BY id LIMIT $2)
    )
    SELECT id, coalesce(count, 0), hash, coalesce(updated, 0) FROM ids LEFT JOIN $schema.sessions USING (id)
    ORDER BY id LIMIT $2";

/// The connections that read. sqlx's pool is not used: it pings and spawns around every query, and hides why a
/// connection failed.
pub(crate) struct Readers {
    address: Arc<Address>,
    /// `None` once closed.
    slots: [Mutex<Option<ConnectionSlot>>; CONNECTIONS],
    next: AtomicUsize,
}

impl Readers {
    pub(crate) fn new(address: Arc<Address>) -> Self {
        let slots = std::array::from_fn(|_| Mutex::new(Some(ConnectionSlot::new(Arc::clone(&address)))));
        Self { address, slots, next: AtomicUsize::new(0) }
    }

    pub(crate) async fn close(&self) {
        for slot in &self.slots {
            let taken = slot.lock().await.take();
            if let Some(mut slot) = taken {
                slot.close().await;
            }
        }
    }

    pub(crate) async fn events(&self, session: &SessionId, after: u64, limit: usize) -> Result<Page, StoreError> {
        let after = clamp(after);
        let rows = self.fetch(EVENTS, |query| query.bind(session.as_str()).bind(after).bind(clamp(limit))).await?;
        sql::page(&self.address.location, session, after, limit, rows)
    }

    pub(crate) async fn record(&self, key: &str) -> Result<Option<Record>, StoreError> {
        let mut rows: Vec<RecordRow<Vec<u8>>> = self.fetch(RECORD, |query| query.bind(key.as_bytes())).await?;
        Ok(rows.pop().map(|row| keyed_record(row).1))
    }

    pub(crate) async fn scan(
        &self,
        prefix: &str,
        after: Option<&str>,
        limit: usize,
    ) -> Result<Vec<(String, Record)>, StoreError> {
        // Nothing sorts between a key and that key followed by NUL, and no UTF-8 text has the byte FF.
        let from = after.map_or_else(Vec::new, |after| [after.as_bytes(), &[0]].concat()).max(prefix.into());
        let to = [prefix.as_bytes(), &[0xff]].concat();
        let rows = self.fetch(SCAN, |query| query.bind(&from).bind(&to).bind(clamp(limit))).await?;
        let damaged = |_| self.address.location.damaged("the key of a record is not UTF-8; restore it from a backup");
        let records = rows.into_iter().map(keyed_record);
        records.map(|(key, record)| Ok((String::from_utf8(key).map_err(damaged)?, record))).collect()
    }

    pub(crate) async fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.fetch(BLOB, |query| query.bind(digest.to_string())).await?.pop().map(|(bytes,)| bytes))
    }

    pub(crate) async fn blobs(&self, after: Option<Digest>, limit: usize) -> Result<Vec<Digest>, StoreError> {
        let after = after.map(|digest| digest.to_string()).unwrap_or_default();
        let rows: Vec<(String,)> = self.fetch(BLOBS, |query| query.bind(&after).bind(clamp(limit))).await?;
        rows.iter().map(|(name,)| sql::digest(&self.address.location, name)).collect()
    }

    pub(crate) async fn sessions(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<Listed>, StoreError> {
        let after = after.map_or("", SessionId::as_str);
        let rows = self.fetch(SESSIONS, |query| query.bind(after).bind(clamp(limit))).await?;
        rows.into_iter().map(|row| sql::listed(&self.address.location, row)).collect()
    }

    /// Tries once more on a new connection if an old one turns out to be lost.
    async fn fetch<'q, T>(
        &self,
        text: &str,
        bind: impl Fn(RowsQuery<'q, T>) -> RowsQuery<'q, T>,
    ) -> Result<Vec<T>, StoreError>
    where
        T: for<'row> FromRow<'row, PgRow> + Send + Unpin,
    {
        let mut guard = match self.slots.iter().find_map(|slot| slot.try_lock().ok()) {
            Some(free) => free,
            None => self.slots[self.next.fetch_add(1, Ordering::Relaxed) % CONNECTIONS].lock().await,
        };
        let slot = guard.as_mut().ok_or_else(|| self.address.location.read_failed(CLOSED))?;
        let read_failed = |error| self.address.location.read_failed(errors::explain(&error));
        loop {
            let was_connected = slot.is_connected();
            let mut connection = slot.take().await.map_err(read_failed)?;
            let query = bind(sqlx::query_as(self.address.sql(text)));
            match within(ANSWER_TIMEOUT, query.fetch_all(&mut connection)).await {
                Ok(rows) => {
                    slot.give_back(connection);
                    return Ok(rows);
                }
                Err(error) if was_connected && !errors::is_refusal(&error) => {}
                Err(error) => return Err(read_failed(error)),
            }
        }
    }
}

type RowsQuery<'q, T> = QueryAs<'q, Postgres, T, PgArguments>;
