//! Checks whose the schema is, and makes the ledger in it.
//!
//! Nothing is written until the schema is known to be missing or empty, and a ledger that exists is
//! only read, so a standby or a role with few privileges can open it. Any number of processes may do
//! all of this at once.

use sqlx::{Connection, PgConnection};

use crate::address::{Address, Lock};
use crate::fault;

const FORMAT: i32 = 1;

/// Whether the schema exists, whether it holds anything, and whether it has Belay's marker.
const CONTENTS: &str = "
    SELECT count(*) > 0,
        count(*) FILTER (WHERE EXISTS (SELECT FROM pg_catalog.pg_class WHERE relnamespace = n.oid)
                            OR EXISTS (SELECT FROM pg_catalog.pg_proc WHERE pronamespace = n.oid)) > 0,
        count(*) FILTER (WHERE EXISTS (SELECT FROM pg_catalog.pg_class
                                       WHERE relnamespace = n.oid AND relname = 'belay_format')) > 0
    FROM pg_catalog.pg_namespace AS n WHERE nspname = $1::name";

/// What to do when there is no ledger in the schema.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Missing {
    Create,
    Refuse,
}

/// Why a ledger was not opened: the cause and the remedy.
pub(crate) struct Refusal(pub(crate) String);

#[derive(PartialEq)]
enum Contents {
    NoSchema,
    Blank,
    Ledger,
}

pub(crate) async fn ledger(connection: &mut PgConnection, address: &Address, missing: Missing) -> Result<(), Refusal> {
    if inspect(connection, address).await? == Contents::Ledger {
        return Ok(());
    }
    if missing == Missing::Refuse {
        let schema = &address.schema;
        return Err(Refusal(format!(
            "there is no ledger in the schema `{schema}`; check the URL, or create one by running a session first"
        )));
    }
    let mut transaction = connection.begin().await?;
    let lock = sqlx::query("SELECT pg_catalog.pg_advisory_xact_lock($1)").bind(address.lock(Lock::Ledger));
    lock.execute(&mut *transaction).await?;
    // Another process may have made it before this one got the lock.
    let contents = inspect(&mut transaction, address).await?;
    if contents != Contents::Ledger {
        // `IF NOT EXISTS` would need the right to create schemas even where this one exists.
        let create = if contents == Contents::NoSchema { "CREATE SCHEMA $schema;" } else { "" };
        let (tables, write) = (include_str!("schema.sql"), include_str!("write.sql"));
        let mark = format!("INSERT INTO $schema.belay_format VALUES ({FORMAT}, '{}')", address.schema);
        let script = [create, tables, write, &mark].concat();
        sqlx::raw_sql(address.sql(&script)).execute(&mut *transaction).await?;
    }
    Ok(transaction.commit().await?)
}

async fn inspect(connection: &mut PgConnection, address: &Address) -> Result<Contents, Refusal> {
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
        [FORMAT] => check_name(connection, address).await.map(|()| Contents::Ledger),
        [format] if format > FORMAT => Err(Refusal(format!(
            "it is in format {format} and this version of Belay knows format {FORMAT}, so it was left as it is; upgrade Belay"
        ))),
        _ => Err(Refusal(format!(
            "the schema `{}` is another program's, and was left as it is; give Belay its own with `?options=-csearch_path%3DNAME`",
            address.schema
        ))),
    }
}

/// The function `write` spells out its schema, so once renamed it would write to whichever ledger took the name.
async fn check_name(connection: &mut PgConnection, address: &Address) -> Result<(), Refusal> {
    let query = sqlx::query_scalar(address.sql("SELECT schema FROM $schema.belay_format"));
    let made_as: String = query.fetch_one(connection).await?;
    if made_as == address.schema {
        return Ok(());
    }
    Err(Refusal(format!("its schema was made as {made_as:?} and then renamed; give it that name again")))
}

impl From<sqlx::Error> for Refusal {
    fn from(error: sqlx::Error) -> Self {
        Self(fault::explain(&error))
    }
}
