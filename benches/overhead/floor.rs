//! The least that one mutation could cost, measured on its real links with none of Belay's code.

use std::hint::black_box;
use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqliteJournalMode, SqliteSynchronous};
use sqlx::{ConnectOptions as _, Executor as _, PgConnection};

use crate::Result;

#[derive(Deserialize, Serialize)]
struct Link<'a> {
    belay_format: u64,
    data: Data<'a>,
    at: &'a str,
    prev_hash: &'a str,
    data_hash: &'a str,
    events: Vec<(&'a str, u64, Chained<'a>)>,
}

#[derive(Deserialize, Serialize)]
struct Data<'a> {
    payloads: Vec<Payload<'a>>,
    salt: &'a str,
}

#[derive(Deserialize, Serialize)]
#[serde(untagged)]
enum Chained<'a> {
    Plan { effects: [Effect<'a>; 1], plan_id: &'a str, reversibility: &'a str, tool: &'a str },
    Verdict { reasons: Vec<&'a str>, verdict: &'a str },
    Intent { deadline: &'a str },
    Called { tool: &'a str },
    Compensation { reversible: bool },
    Empty {},
}

#[derive(Deserialize, Serialize)]
#[serde(untagged)]
enum Payload<'a> {
    Plan { args: Args<'a> },
    Intent { call: &'a str },
    Result { result: Key<'a> },
    Compensation { undo: Undo<'a> },
    Empty {},
}

#[derive(Deserialize, Serialize)]
struct Args<'a> {
    key: &'a str,
    value: u64,
}

#[derive(Deserialize, Serialize)]
struct Key<'a> {
    key: &'a str,
}

#[derive(Deserialize, Serialize)]
struct Effect<'a> {
    basis: &'a str,
    count: &'a str,
    estimate: bool,
    resource: &'a str,
    #[serde(rename = "type")]
    kind: &'a str,
}

#[derive(Deserialize, Serialize)]
struct Undo<'a> {
    #[serde(borrow)]
    calls: [UndoCall<'a>; 1],
}

#[derive(Deserialize, Serialize)]
struct UndoCall<'a> {
    args: Args<'a>,
    tool: &'a str,
}

/// Serialises and hashes the links from plain structs, into a buffer that is used again.
pub(crate) struct Hashing<'a> {
    links: Vec<Link<'a>>,
    buffer: Vec<u8>,
}

impl<'a> Hashing<'a> {
    pub(crate) fn new(written: &'a [Vec<u8>]) -> Result<Self> {
        let mut links = Vec::new();
        for bytes in written {
            let link = serde_json::from_slice(bytes)?;
            if serde_json::to_vec(&link)? != *bytes {
                return Err(format!("the floor's structs do not give {}", String::from_utf8_lossy(bytes)).into());
            }
            links.push(link);
        }
        Ok(Self { links, buffer: Vec::new() })
    }

    pub(crate) fn run(&mut self) -> Result<()> {
        for link in black_box(&self.links) {
            self.buffer.clear();
            serde_json::to_writer(&mut self.buffer, link)?;
            black_box(Sha256::digest(&self.buffer));
        }
        Ok(())
    }
}

/// Inserts the intent's bytes and then the outcome's, each durably, into a table with no index.
pub(crate) struct Inserting {
    connection: SqliteConnection,
    commits: [Vec<u8>; 2],
}

impl Inserting {
    pub(crate) async fn new(lines: &[Vec<u8>], path: &Path) -> Result<Self> {
        let options = SqliteConnectOptions::new().filename(path).create_if_missing(true);
        let options = options.journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Full);
        let mut connection = options.disable_statement_logging().connect().await?;
        connection.execute("CREATE TABLE commits (lines BLOB NOT NULL)").await?;
        Ok(Self { connection, commits: commits(lines)? })
    }

    pub(crate) async fn run(&mut self) -> Result<()> {
        for lines in &self.commits {
            sqlx::query("INSERT INTO commits VALUES (?)").bind(lines).execute(&mut self.connection).await?;
        }
        Ok(())
    }
}

/// The same on PostgreSQL, in the schema that the connection searches.
pub(crate) struct InsertingRemotely {
    connection: PgConnection,
    commits: [Vec<u8>; 2],
}

impl InsertingRemotely {
    pub(crate) async fn new(lines: &[Vec<u8>], mut connection: PgConnection) -> Result<Self> {
        connection.execute("SET synchronous_commit = on; CREATE TABLE floor (lines bytea NOT NULL)").await?;
        Ok(Self { connection, commits: commits(lines)? })
    }

    pub(crate) async fn run(&mut self) -> Result<()> {
        for lines in &self.commits {
            sqlx::query("INSERT INTO floor VALUES ($1)").bind(lines).execute(&mut self.connection).await?;
        }
        Ok(())
    }
}

fn commits(lines: &[Vec<u8>]) -> Result<[Vec<u8>; 2]> {
    Ok(lines.to_vec().try_into().map_err(|_| "a mutation is not two commits")?)
}
