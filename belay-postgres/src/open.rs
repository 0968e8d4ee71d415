//! Checks whose the schema is, and makes the ledger in it.
//!
//! Nothing is written until the schema is known to be missing, empty or Belay's own. A ledger that exists needs no
//! change to be used, so a standby or a role with few privileges can open it. Any number of processes may do all of
//! this at once.

use sqlx::{Connection, PgConnection};

use crate::address::{Address, Lock};
use crate::errors;

const FORMAT: i32 = 2;

/// Whether the schema exists, whether it holds anything, and whether it has Belay's marker.
const CONTENTS: &str = "
    SELECT count(*) > 0,
        count(*) FILTER (WHERE EXISTS (SELECT FROM pg_catalog.pg_class WHERE relnamespace = n.oid)
                            OR EXISTS (SELECT FROM pg_catalog.pg_proc WHERE pronamespace = n.oid)) > 0,
        count(*) FILTER (WHERE EXISTS (SELECT FROM pg_catalog.pg_class
                                       WHERE relnamespace = n.oid AND relname = 'belay_format')) > 0
    FROM pg_catalog.pg_namespace AS n WHERE nspname = $1::name";

const LOCK_ROWS: &str = include_str!("lock_rows.sql");
const VIEW: &str = include_str!("events.sql");
const FUNCTION: &str = include_str!("write.sql");

const LOCKS_OF_FORMAT_1: &str = "
    FOR i IN 1 .. cardinality(locks) LOOP
        ignored := CASE WHEN exclusive[i] THEN pg_advisory_xact_lock(locks[i])
                        ELSE pg_advisory_xact_lock_shared(locks[i]) END;
    END LOOP;";

/// What to do when there is no ledger in the schema.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfMissing {
    Create,
    Refuse,
}

/// Why a ledger was not opened: the cause and the remedy.
pub(crate) struct OpenError(pub(crate) String);

#[derive(PartialEq)]
enum Contents {
    NoSchema,
    Blank,
    /// A ledger of format 1. Its view does not know the lines of format 2, and its function takes advisory locks.
    OlderLedger,
    Ledger,
}

pub(crate) async fn ledger(
    connection: &mut PgConnection,
    address: &Address,
    if_missing: IfMissing,
) -> Result<(), OpenError> {
    match (inspect(connection, address).await?, if_missing) {
        (Contents::Ledger, _) | (Contents::OlderLedger, IfMissing::Refuse) => Ok(()),
        (Contents::OlderLedger, IfMissing::Create) => {
            if may_upgrade(connection, address).await? {
                // A long query on the view can hold it up. The ledger works without it, and the next start tries again.
                let _ = upgrade(connection, address).await;
            }
            Ok(())
        }
        (_, IfMissing::Create) => create(connection, address).await,
        (_, IfMissing::Refuse) => Err(OpenError(format!(
            "there is no ledger in the schema `{}`; check the URL, or create one by running a session first",
            address.schema
        ))),
    }
}

async fn create(connection: &mut PgConnection, address: &Address) -> Result<(), OpenError> {
    let mark = format!("INSERT INTO $schema.belay_format VALUES ({FORMAT}, '{}')", address.schema);
    let objects = [include_str!("schema.sql"), LOCK_ROWS, VIEW, FUNCTION, &mark].concat();
    let script = |contents| match contents {
        // `IF NOT EXISTS` would need the right to create schemas even where this one exists.
        Contents::NoSchema => Some(format!("CREATE SCHEMA $schema; {objects}")),
        Contents::Blank => Some(objects),
        Contents::OlderLedger | Contents::Ledger => None,
    };
    change(connection, address, script).await
}

/// A call that waits for the upgrade goes on in the function that it began in, and the old and the new function would
/// not exclude each other. So one that takes both kinds of lock comes in between. The ledger works after either step.
async fn upgrade(connection: &mut PgConnection, address: &Address) -> Result<(), OpenError> {
    let both_locks = [LOCK_ROWS, &FUNCTION.replace("-- $locks_of_format_1", LOCKS_OF_FORMAT_1)].concat();
    let rest = format!("{VIEW} {FUNCTION} UPDATE $schema.belay_format SET version = {FORMAT}");
    for step in [both_locks, rest] {
        change(connection, address, |contents| (contents == Contents::OlderLedger).then_some(step)).await?;
    }
    Ok(())
}

/// Runs the script for what the schema holds, if there is one, in one transaction.
async fn change(
    connection: &mut PgConnection,
    address: &Address,
    script: impl FnOnce(Contents) -> Option<String>,
) -> Result<(), OpenError> {
    let mut transaction = connection.begin().await?;
    // There may be no row to lock yet.
    let lock = sqlx::query("SELECT pg_catalog.pg_advisory_xact_lock($1)").bind(address.lock(Lock::Ledger));
    lock.execute(&mut *transaction).await?;
    // Another process may have made or upgraded it before this one got the lock.
    let Some(script) = script(inspect(&mut transaction, address).await?) else {
        return Ok(transaction.commit().await?);
    };
    if let Err(error) = sqlx::raw_sql(address.sql(&script)).execute(&mut *transaction).await {
        // Dropping the transaction would keep its lock until the connection is next used.
        transaction.rollback().await?;
        return Err(error.into());
    }
    Ok(transaction.commit().await?)
}

/// Says whether this role owns the ledger, on a server that takes writes.
async fn may_upgrade(connection: &mut PgConnection, address: &Address) -> Result<bool, OpenError> {
    let query = "
        SELECT pg_catalog.current_setting('transaction_read_only') = 'off' AND coalesce((
            SELECT pg_catalog.bool_and(
                pg_catalog.pg_has_role(c.relowner, 'USAGE') AND pg_catalog.has_schema_privilege(n.oid, 'CREATE')
            )
            FROM pg_catalog.pg_class AS c JOIN pg_catalog.pg_namespace AS n ON n.oid = c.relnamespace
            WHERE n.nspname = $1::name AND c.relname IN ('belay_format', 'events')
        ), false)";
    Ok(sqlx::query_scalar(query).bind(&address.schema).fetch_one(connection).await?)
}

async fn inspect(connection: &mut PgConnection, address: &Address) -> Result<Contents, OpenError> {
    let contents: (bool, bool, bool) =
        sqlx::query_as(CONTENTS).bind(&address.schema).fetch_one(&mut *connection).await?;
    let formats: Vec<i32> = match contents {
        (false, ..) => return Ok(Contents::NoSchema),
        (true, false, _) => return Ok(Contents::Blank),
        (true, true, false) => Vec::new(),
        (true, true, true) => {
            sqlx::query_scalar(address.sql("SELECT version FROM $schema.belay_format"))
                .fetch_all(&mut *connection)
                .await?
        }
    };
    match formats[..] {
        [1] => check_name(connection, address).await.map(|()| Contents::OlderLedger),
        [FORMAT] => check_name(connection, address).await.map(|()| Contents::Ledger),
        [format] if format > FORMAT => Err(OpenError(format!(
            "it is in format {format} and this version of Belay knows format {FORMAT}, so it was left as it is; upgrade Belay"
        ))),
        _ => Err(OpenError(format!(
            "the schema `{}` is another program's, and was left as it is; give Belay its own with `?options=-csearch_path%3DNAME`",
            address.schema
        ))),
    }
}

/// Refuses a schema that was renamed. The function `write` has the old name in its text, and so would write to
/// whichever ledger has that name now.
async fn check_name(connection: &mut PgConnection, address: &Address) -> Result<(), OpenError> {
    let query = sqlx::query_scalar(address.sql("SELECT schema FROM $schema.belay_format"));
    let made_as: String = query.fetch_one(connection).await?;
    if made_as == address.schema {
        return Ok(());
    }
    Err(OpenError(format!("its schema was made as {made_as:?} and then renamed; give it that name again")))
}

impl From<sqlx::Error> for OpenError {
    fn from(error: sqlx::Error) -> Self {
        Self(errors::explain(&error))
    }
}
