//! Short ways to build commits and to read back what they left.

use std::sync::Arc;

use belay_core::store::{Append, Blob, Change, Commit, Head, Page, Record, StoreError, Write};
use belay_core::{Digest, SessionId, Timestamp};

use crate::store::interface::Store;

pub(super) const CONFLICT: Result<(), StoreError> = Err(StoreError::Conflict);

pub(super) fn id(name: &str) -> SessionId {
    name.parse().unwrap()
}

/// A store never hashes, so any digest serves that differs from one count to the next.
pub(super) fn head(count: u64) -> Head {
    let mut hash = [0; 32];
    hash[24..].copy_from_slice(&count.to_be_bytes());
    Head { count, hash: Digest::from_bytes(hash) }
}

pub(super) fn event(mark: impl std::fmt::Display) -> Vec<u8> {
    format!(r#"{{"mark":"{mark}"}}"#).into_bytes()
}

pub(super) fn record(version: u64, value: impl AsRef<[u8]>) -> Record {
    Record { version, value: value.as_ref().to_vec(), expires: None }
}

pub(super) fn blob(bytes: impl AsRef<[u8]>) -> Blob {
    Blob::new(bytes.as_ref().to_vec())
}

/// A commit under construction.
#[derive(Clone, Default)]
pub(super) struct Draft(pub(super) Commit);

pub(super) fn draft() -> Draft {
    Draft::default()
}

impl Draft {
    pub(super) fn at(mut self, micros: i64) -> Self {
        self.0.at = Timestamp::from_micros(micros);
        self
    }

    pub(super) fn append(self, session: &str, after: u64, events: &[Vec<u8>]) -> Self {
        self.append_at(session, head(after), events)
    }

    pub(super) fn append_at(mut self, session: &str, expected: Head, events: &[Vec<u8>]) -> Self {
        let end = head(expected.count + events.len() as u64);
        self.0.append = Some(Append::new(id(session), expected, end, events.join(&b'\n')));
        self
    }

    pub(super) fn change(mut self, key: &str, expected: u64, write: Write) -> Self {
        self.0.records.push(Change { key: key.to_owned(), expected, write });
        self
    }

    pub(super) fn check(self, key: &str, expected: u64) -> Self {
        self.change(key, expected, Write::Keep)
    }

    pub(super) fn put(self, key: &str, expected: u64, record: Record) -> Self {
        self.change(key, expected, Write::Put(record))
    }

    pub(super) fn delete(self, key: &str, expected: u64) -> Self {
        self.change(key, expected, Write::Delete)
    }

    pub(super) fn blob(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.0.blobs.push(blob(bytes));
        self
    }

    pub(super) async fn commit(self, store: &Arc<dyn Store>) -> Result<(), StoreError> {
        store.commit(Arc::new(self.0)).await
    }
}

pub(super) async fn chain(store: &Arc<dyn Store>, session: &str) -> Page {
    store.events(&id(session), 0, usize::MAX).await.unwrap()
}

pub(super) async fn keys(store: &Arc<dyn Store>, prefix: &str, after: Option<&str>, limit: usize) -> Vec<String> {
    store.scan(prefix, after, limit).await.unwrap().into_iter().map(|(key, _)| key).collect()
}

pub(super) async fn has_record(store: &Arc<dyn Store>, key: &str) -> bool {
    store.record(key).await.unwrap().is_some()
}

pub(super) async fn has_blob(store: &Arc<dyn Store>, bytes: impl AsRef<[u8]>) -> bool {
    store.blob(blob(bytes).digest()).await.unwrap().is_some()
}
