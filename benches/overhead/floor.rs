//! The least that one mutation could cost, measured on its real events with none of Belay's code.

use std::hint::black_box;
use std::path::Path;

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqliteJournalMode, SqliteSynchronous};
use sqlx::{ConnectOptions as _, Executor as _, PgConnection};

use crate::Result;

#[derive(Deserialize, Serialize)]
struct Event<'a> {
    at: &'a str,
    event_id: &'a str,
    initiated_by: Option<&'a str>,
    on_behalf_of: Option<&'a str>,
    payload: Payload<'a>,
    prev_hash: &'a str,
    session_id: &'a str,
    set_hash: &'a str,
    step_seq: u64,
    #[serde(rename = "type")]
    kind: &'a str,
}

#[derive(Deserialize, Serialize)]
#[serde(untagged)]
enum Payload<'a> {
    Plan { args: Args<'a>, effects: [Effect<'a>; 1], plan_id: &'a str, reversibility: &'a str, tool: &'a str },
    Verdict { reasons: Vec<&'a str>, verdict: &'a str },
    Intent { call: &'a str, deadline: &'a str },
    Called { tool: &'a str },
    Result { result: Key<'a> },
    Compensation { reversible: bool, undo: Undo<'a> },
    Committed {},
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

/// Serialises and hashes the events from plain structs, into a buffer that is used again.
pub(crate) struct Hashing<'a> {
    events: Vec<Event<'a>>,
    buffer: Vec<u8>,
}

impl<'a> Hashing<'a> {
    pub(crate) fn new(written: &'a [Vec<u8>]) -> Result<Self> {
        let mut events = Vec::new();
        for bytes in written {
            let event = serde_json::from_slice(bytes)?;
            if serde_json::to_vec(&event)? != *bytes {
                return Err(format!("the floor's structs do not give {}", String::from_utf8_lossy(bytes)).into());
            }
            events.push(event);
        }
        Ok(Self { events, buffer: Vec::new() })
    }

    pub(crate) fn run(&mut self) -> Result<()> {
        for event in black_box(&self.events) {
            self.buffer.clear();
            serde_json::to_writer(&mut self.buffer, event)?;
            black_box(Sha256::new().chain_update(&self.buffer).chain_update(event.prev_hash).finalize());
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
    pub(crate) async fn new(events: &[Vec<u8>], path: &Path) -> Result<Self> {
        let options = SqliteConnectOptions::new().filename(path).create_if_missing(true);
        let options = options.journal_mode(SqliteJournalMode::Wal).synchronous(SqliteSynchronous::Full);
        let mut connection = options.disable_statement_logging().connect().await?;
        connection.execute("CREATE TABLE commits (lines BLOB NOT NULL)").await?;
        Ok(Self { connection, commits: commits(events)? })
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
    pub(crate) async fn new(events: &[Vec<u8>], mut connection: PgConnection) -> Result<Self> {
        connection.execute("SET synchronous_commit = on; CREATE TABLE floor (lines bytea NOT NULL)").await?;
        Ok(Self { connection, commits: commits(events)? })
    }

    pub(crate) async fn run(&mut self) -> Result<()> {
        for lines in &self.commits {
            sqlx::query("INSERT INTO floor VALUES ($1)").bind(lines).execute(&mut self.connection).await?;
        }
        Ok(())
    }
}

fn commits(events: &[Vec<u8>]) -> Result<[Vec<u8>; 2]> {
    let called = events.iter().position(|event| event.ends_with(b"\"tool_called\"}")).ok_or("no tool was called")?;
    let (intent, outcome) = events.split_at(called + 1);
    Ok([intent.join(&b'\n'), outcome.join(&b'\n')])
}
