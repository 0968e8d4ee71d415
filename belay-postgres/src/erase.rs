//! Takes erased data out of the tables, and then out of their files.
//!
//! The function `write` only ever adds. These statements run with the caller's own rights, so a role that may only call
//! that function cannot erase.

use std::sync::Arc;
use std::time::{Duration, Instant};

use belay::store::sql::CLOSED;
use belay::store::{Commit, Removal, StoreError};
use sqlx::{Connection, PgConnection};
use tokio::sync::Mutex;

use crate::address::Address;
use crate::connection::{self, ANSWER_TIMEOUT, ConnectionSlot, within};
use crate::{errors, write};

const LINES_PER_STATEMENT: usize = 256;

/// The rows that hold the lines at the positions `$2`.
const ROWS: &str = "
    SELECT position, lines FROM $schema.commits WHERE session_id = $1 AND position = ANY (ARRAY(
        SELECT (SELECT max(position) FROM $schema.commits WHERE session_id = $1 AND position <= line)
        FROM unnest($2::bigint[]) AS line
    ))";

const REWRITE: &str = "
    UPDATE $schema.commits SET lines = new.lines FROM unnest($2::bigint[], $3::bytea[]) AS new (position, lines)
    WHERE session_id = $1 AND commits.position = new.position";

/// `VACUUM` passes over another role's table with no more than a warning.
const OWNS_TABLES: &str = "
    SELECT pg_catalog.bool_and(pg_catalog.pg_has_role(c.relowner, 'USAGE'))
    FROM pg_catalog.pg_class AS c JOIN pg_catalog.pg_namespace AS n ON n.oid = c.relnamespace
    WHERE n.nspname = $1::name AND c.relname IN ('commits', 'records', 'blobs')";

/// Whether a transaction, a standby or a slot may still need rows from before the transaction `$1`. `VACUUM` would copy
/// those rows to the new files, and say nothing.
const HAS_OLDER_READER: &str = "
    SELECT EXISTS (
        SELECT FROM (
            SELECT backend_xid FROM pg_catalog.pg_stat_activity WHERE datname = pg_catalog.current_database()
            UNION ALL
            SELECT backend_xmin FROM pg_catalog.pg_stat_activity
            WHERE (datname IS NULL OR datname = pg_catalog.current_database()) AND backend_type IS DISTINCT FROM 'autovacuum worker'
            UNION ALL
            SELECT xmin FROM pg_catalog.pg_replication_slots
        ) AS needed (oldest)
        WHERE pg_catalog.age(oldest) > pg_catalog.age(($1 % 4294967296)::text::xid)
    )";
const OLDER_READER: &str = "a transaction, a standby or a replication slot has been reading since before the erasure";
const READER_WAIT_MAX: Duration = Duration::from_secs(30);
const READER_PAUSE: Duration = Duration::from_millis(50);

/// The planner's statistics hold samples of values, so they are gathered again too.
const VACUUM: &str = "VACUUM (FULL, ANALYZE) $schema.commits, $schema.records, $schema.blobs";

/// The connection that erases. It is made when it is first needed.
pub(crate) struct Eraser {
    address: Arc<Address>,
    /// `None` once closed.
    slot: Mutex<Option<ConnectionSlot>>,
}

impl Eraser {
    pub(crate) fn new(address: Arc<Address>) -> Self {
        Self { slot: Mutex::new(Some(ConnectionSlot::new(Arc::clone(&address)))), address }
    }

    pub(crate) async fn close(&self) {
        let taken = self.slot.lock().await.take();
        if let Some(mut slot) = taken {
            slot.close().await;
        }
    }

    pub(crate) async fn erase(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
        let location = &self.address.location;
        let write_failed = |error| location.write_failed(errors::explain(&error));
        let mut slot = self.slot.lock().await;
        let slot = slot.as_mut().ok_or_else(|| location.write_failed(CLOSED))?;
        let mut connection = slot.take().await.map_err(write_failed)?;

        let mut transaction = within(ANSWER_TIMEOUT, connection.begin()).await.map_err(write_failed)?;
        if !within(ANSWER_TIMEOUT, self.write(&mut transaction, commit)).await.map_err(write_failed)? {
            // Dropping the connection rolls the transaction back.
            return Err(StoreError::Conflict);
        }
        let committed = within(ANSWER_TIMEOUT, transaction.commit()).await;
        committed.map_err(|error| location.uncertain(errors::explain(&error)))?;
        slot.give_back(connection);
        Ok(())
    }

    /// Says whether the commit passed its checks.
    async fn write(&self, connection: &mut PgConnection, commit: Arc<Commit>) -> Result<bool, sqlx::Error> {
        let commits = [commit];
        let statement = write::Statements::new(&self.address).bind(&self.address, &commits, false);
        if statement.fetch_one(&mut *connection).await? != [true] {
            return Ok(false);
        }
        let [commit] = &commits;
        let Some(removal) = &commit.removal else { return Ok(true) };
        if let Some(append) = &commit.append {
            self.rewrite_lines(connection, append.session.as_str(), removal).await?;
        }
        if let Some((session, head)) = &removal.session {
            let delete = self.address.sql("DELETE FROM $schema.sessions WHERE id = $1 AND count = $2 AND hash = $3");
            let delete = sqlx::query(delete).bind(session.as_str()).bind(head.count.cast_signed());
            if delete.bind(head.hash.as_bytes()).execute(&mut *connection).await?.rows_affected() == 0 {
                return Ok(false);
            }
            let delete = sqlx::query(self.address.sql("DELETE FROM $schema.commits WHERE session_id = $1"));
            delete.bind(session.as_str()).execute(&mut *connection).await?;
        }
        // It runs for no blobs too, so that a role that may not erase is refused whatever the removal holds.
        let digests: Vec<_> = removal.blobs.iter().map(ToString::to_string).collect();
        let delete = sqlx::query(self.address.sql("DELETE FROM $schema.blobs WHERE digest = ANY ($1)"));
        delete.bind(digests).execute(connection).await?;
        Ok(true)
    }

    async fn rewrite_lines(
        &self,
        connection: &mut PgConnection,
        session: &str,
        removal: &Removal,
    ) -> Result<(), sqlx::Error> {
        let wanted: Vec<_> = removal.lines.keys().map(|line| line.cast_signed()).collect();
        for wanted in wanted.chunks(LINES_PER_STATEMENT) {
            let rows = sqlx::query_as(self.address.sql(ROWS)).bind(session).bind(wanted);
            let rows: Vec<(i64, Vec<u8>)> = rows.fetch_all(&mut *connection).await?;
            let rewrite = |(position, lines): &(i64, Vec<u8>)| {
                Some((*position, removal.rewrite(position.cast_unsigned(), lines)?))
            };
            let (positions, lines): (Vec<_>, Vec<_>) = rows.iter().filter_map(rewrite).unzip();
            let update = sqlx::query(self.address.sql(REWRITE)).bind(session).bind(positions).bind(lines);
            update.execute(&mut *connection).await?;
        }
        Ok(())
    }

    /// It has a connection of its own with no time limit, since it takes as long as the tables are large.
    pub(crate) async fn compact(&self) -> Result<(), StoreError> {
        let location = &self.address.location;
        let failed = |error| location.not_compacted(errors::explain(&error));
        let mut connection = connection::connect(&self.address).await.map_err(failed)?;
        let owns_tables = sqlx::query_scalar(OWNS_TABLES).bind(&self.address.schema).fetch_one(&mut connection);
        if !within::<bool>(ANSWER_TIMEOUT, owns_tables).await.map_err(failed)? {
            return Err(location.not_compacted("this role does not own its tables; connect as the ledger's owner"));
        }
        if !within(ANSWER_TIMEOUT, outwait_readers(&mut connection)).await.map_err(failed)? {
            return Err(location.not_compacted(OLDER_READER));
        }
        sqlx::raw_sql("SET statement_timeout = 0").execute(&mut connection).await.map_err(failed)?;
        sqlx::raw_sql(self.address.sql(VACUUM)).execute(&mut connection).await.map_err(failed)?;
        connection.close().await.map_err(failed)
    }
}

/// Says whether all who could still see the erased rows have ended in time.
async fn outwait_readers(connection: &mut PgConnection) -> Result<bool, sqlx::Error> {
    let now: i64 = sqlx::query_scalar("SELECT pg_catalog.txid_current()").fetch_one(&mut *connection).await?;
    let began = Instant::now();
    while sqlx::query_scalar(HAS_OLDER_READER).bind(now).fetch_one(&mut *connection).await? {
        if began.elapsed() > READER_WAIT_MAX {
            return Ok(false);
        }
        tokio::time::sleep(READER_PAUSE).await;
    }
    Ok(true)
}
