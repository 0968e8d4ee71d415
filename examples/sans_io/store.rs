//! What the driver needs of a store, and a store in memory. A store keeps bytes, and interprets none of them.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use belay_core::store::{Append, Commit, Head, Listed, Page, Record, Removal, StoreError, Write};
use belay_core::{Digest, SessionId, Timestamp};

/// One method for each action on the store.
///
/// The driver cannot interrupt a blocking call, so a store that does I/O must itself give up after
/// `Limits::store_deadline`.
pub(crate) trait Store: Send + Sync {
    /// Makes all of the changes, durably, or none. The error says what is known:
    ///
    /// - `Conflict`: a head or a record was not as expected, and nothing was written.
    /// - `Failed`: nothing was written, for another reason.
    /// - `Uncertain`: it may have been written, as after a time-out or a broken connection. The machine then sends the
    ///   same commit again, and if that conflicts, reads the chain to see whether it was with itself.
    fn commit(&self, commit: &Commit) -> Result<(), StoreError>;

    /// Returns the lines after the first `after`, and the head as it was at the same instant.
    fn events(&self, session: &SessionId, after: u64, limit: usize) -> Result<Page, StoreError>;

    fn record(&self, key: &str) -> Result<Option<Record>, StoreError>;

    /// Returns records in the order of their keys.
    fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<(String, Record)>, StoreError>;

    fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>, StoreError>;

    /// Returns sessions in the order of their ids.
    fn sessions(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<Listed>, StoreError>;
}

/// Loses everything when the process ends. It keeps expired records, as a store may.
#[derive(Default)]
pub(crate) struct MemoryStore(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    chains: BTreeMap<SessionId, Chain>,
    records: BTreeMap<String, Record>,
    blobs: BTreeMap<Digest, Vec<u8>>,
}

#[derive(Default)]
struct Chain {
    head: Head,
    updated: Timestamp,
    lines: Vec<Vec<u8>>,
}

impl MemoryStore {
    fn contents(&self) -> Result<MutexGuard<'_, Contents>, StoreError> {
        self.0.lock().map_err(|_| StoreError::Damaged("a thread panicked while it was using the store".into()))
    }
}

impl Store for MemoryStore {
    fn commit(&self, commit: &Commit) -> Result<(), StoreError> {
        let mut contents = self.contents()?;
        if !contents.is_as_expected(commit) {
            return Err(StoreError::Conflict);
        }
        contents.write(commit);
        if let Some(removal) = &commit.removal {
            contents.remove(removal, commit.append.as_ref());
        }
        Ok(())
    }

    fn events(&self, session: &SessionId, after: u64, limit: usize) -> Result<Page, StoreError> {
        let contents = self.contents()?;
        let Some(chain) = contents.chains.get(session) else { return Ok(Page::default()) };
        let lines = chain.lines.iter().skip(usize::try_from(after).unwrap_or(usize::MAX));
        Ok(Page { head: chain.head, events: lines.take(limit).cloned().collect() })
    }

    fn record(&self, key: &str) -> Result<Option<Record>, StoreError> {
        Ok(self.contents()?.records.get(key).cloned())
    }

    fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<(String, Record)>, StoreError> {
        let contents = self.contents()?;
        let found = contents.records.iter().filter(|(key, _)| key.starts_with(prefix) && Some(key.as_str()) > after);
        Ok(found.take(limit).map(|(key, record)| (key.clone(), record.clone())).collect())
    }

    fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.contents()?.blobs.get(&digest).cloned())
    }

    fn sessions(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<Listed>, StoreError> {
        let contents = self.contents()?;
        let found = contents.chains.iter().filter(|(id, _)| Some(*id) > after).take(limit);
        Ok(found.map(|(id, chain)| Listed { id: id.clone(), head: chain.head, updated: chain.updated }).collect())
    }
}

impl Contents {
    fn is_as_expected(&self, commit: &Commit) -> bool {
        let head = |session: &SessionId| self.chains.get(session).map(|chain| chain.head).unwrap_or_default();
        let version = |key: &str| self.records.get(key).map_or(0, |record| record.version);
        let removed = commit.removal.as_ref().and_then(|removal| removal.session.as_ref());
        commit.append.as_ref().is_none_or(|append| head(&append.session) == append.expected)
            && commit.records.iter().all(|change| version(&change.key) == change.expected)
            && removed.is_none_or(|(session, expected)| head(session) == *expected)
    }

    fn write(&mut self, commit: &Commit) {
        if let Some(append) = &commit.append {
            let chain = self.chains.entry(append.session.clone()).or_default();
            chain.lines.extend(Append::split(&append.lines).map(<[u8]>::to_vec));
            chain.head = append.head;
            chain.updated = commit.at;
        }
        for change in &commit.records {
            match &change.write {
                Write::Put(record) => drop(self.records.insert(change.key.clone(), record.clone())),
                Write::Delete => drop(self.records.remove(&change.key)),
                Write::Keep => {}
            }
        }
        for blob in &commit.blobs {
            self.blobs.entry(blob.digest()).or_insert_with(|| blob.bytes().to_vec());
        }
    }

    /// Only an erasure asks for this. A store that cannot do it must refuse the whole commit.
    fn remove(&mut self, removal: &Removal, append: Option<&Append>) {
        if let Some(chain) = append.and_then(|append| self.chains.get_mut(&append.session)) {
            for (position, line) in (1..).zip(&mut chain.lines) {
                if let Some(replacement) = removal.lines.get(&position) {
                    line.clone_from(replacement);
                }
            }
        }
        if let Some((session, _)) = &removal.session {
            self.chains.remove(session);
        }
        for digest in &removal.blobs {
            self.blobs.remove(digest);
        }
    }
}
