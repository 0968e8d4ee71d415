//! A temporary database file, and short ways to build commits.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use belay::store::{Append, Change, Commit, Digest, Head, Record, StoreError, Write};
use belay::{SessionId, Store, Timestamp};
use belay_sqlite::SqliteStore;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, SqliteConnection};
use tempfile::TempDir;

pub(crate) struct File {
    pub(crate) dir: TempDir,
    pub(crate) path: PathBuf,
}

impl File {
    pub(crate) fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { path: dir.path().join("belay.db"), dir }
    }

    pub(crate) async fn open(&self) -> SqliteStore {
        SqliteStore::open(&self.path).await.unwrap()
    }

    /// Connects as another program would.
    pub(crate) async fn connect(&self) -> SqliteConnection {
        SqliteConnectOptions::new().filename(&self.path).create_if_missing(true).connect().await.unwrap()
    }

    pub(crate) async fn run(&self, sql: &'static str) {
        let mut connection = self.connect().await;
        sqlx::raw_sql(sql).execute(&mut connection).await.unwrap();
        connection.close().await.unwrap();
    }

    pub(crate) async fn number(&self, sql: &'static str) -> i64 {
        let mut connection = self.connect().await;
        let number = sqlx::query_scalar(sql).fetch_one(&mut connection).await.unwrap();
        connection.close().await.unwrap();
        number
    }

    /// Takes the write lock, until the connection is closed.
    pub(crate) async fn lock(&self) -> SqliteConnection {
        let mut connection = self.connect().await;
        sqlx::raw_sql("BEGIN IMMEDIATE").execute(&mut connection).await.unwrap();
        connection
    }

    /// Every file in the directory, with its bytes.
    pub(crate) fn bytes(&self) -> BTreeMap<OsString, Vec<u8>> {
        let entries = fs::read_dir(self.dir.path()).unwrap().map(Result::unwrap);
        entries.map(|entry| (entry.file_name(), fs::read(entry.path()).unwrap())).collect()
    }

    /// Counts the frames of the write-ahead log that end a transaction. Each stands for one sync.
    pub(crate) fn transactions(&self) -> usize {
        let log = fs::read(self.dir.path().join("belay.db-wal")).unwrap();
        let page_bytes = u32::from_be_bytes(log[8..12].try_into().unwrap()) as usize;
        log[32..].chunks_exact(24 + page_bytes).filter(|frame| frame[4..8] != [0; 4]).count()
    }
}

pub(crate) fn id(name: &str) -> SessionId {
    name.parse().unwrap()
}

pub(crate) fn head(count: u64) -> Head {
    let mut hash = [0; 32];
    hash[..8].copy_from_slice(&count.to_le_bytes());
    Head { count, hash: Digest::from_bytes(hash) }
}

pub(crate) fn append(session: &str, after: u64, events: &[&str]) -> Commit {
    let mut commit = Commit::default();
    let end = head(after + events.len() as u64);
    commit.append = Some(Append::new(id(session), head(after), end, events.join("\n").into_bytes()));
    commit
}

/// Adds the creation of a record to `commit`.
pub(crate) fn with_record(mut commit: Commit, key: &str, expires: Option<i64>) -> Commit {
    let record = Record { version: 1, value: key.into(), expires: expires.map(Timestamp::from_micros) };
    commit.records.push(Change { key: key.to_owned(), expected: 0, write: Write::Put(record) });
    commit
}

pub(crate) async fn commit(store: &SqliteStore, commit: Commit) -> Result<(), StoreError> {
    store.commit(Arc::new(commit)).await
}

pub(crate) async fn events(store: &SqliteStore, session: &str, after: u64, limit: usize) -> Vec<String> {
    let page = store.events(&id(session), after, limit).await.unwrap();
    page.events.into_iter().map(|event| String::from_utf8(event).unwrap()).collect()
}
