//! Short ways to build commits. The tests of `belay-postgres` use them too.

use std::sync::Arc;

use belay::store::{Append, Change, Commit, Digest, Head, Record, StoreError, Write};
use belay::{SessionId, Store, Timestamp};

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

pub(crate) async fn commit(store: &impl Store, commit: Commit) -> Result<(), StoreError> {
    store.commit(Arc::new(commit)).await
}

pub(crate) async fn events(store: &impl Store, session: &str, after: u64, limit: usize) -> Vec<String> {
    let page = store.events(&id(session), after, limit).await.unwrap();
    page.events.into_iter().map(|event| String::from_utf8(event).unwrap()).collect()
}
