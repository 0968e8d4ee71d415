//! A store in this process's memory.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::ops::Bound;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use belay_core::{SessionId, Timestamp};

use super::{Append, Blob, Commit, Digest, Head, Listed, Page, Record, Store, StoreError, Write};

/// Keeps everything in memory, and loses it when the process ends. Clones share their contents.
///
/// This is the store of a [`Governor`](crate::Governor) that was given none. It suits tests and
/// short-lived agents: it keeps every event, and so grows by about 3 KB with each mutation.
#[derive(Clone, Default)]
pub struct MemoryStore(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    chains: BTreeMap<SessionId, Chain>,
    records: BTreeMap<String, Record>,
    expiries: BTreeSet<(Timestamp, String)>,
    blobs: HashMap<Digest, Blob>,
}

#[derive(Default)]
struct Chain {
    head: Head,
    updated: Timestamp,
    /// Locked before [`Contents`] is let go, so that it agrees with the head and copying holds up no other session.
    events: Arc<Mutex<Events>>,
}

/// Runs of lines, each with the count of events that the chain had at its end. An allocation for each
/// commit would, on any thread but the first, cost glibc a system call for each page.
#[derive(Default)]
struct Events(Vec<(u64, Vec<u8>)>);

/// The most room that is set aside for lines to come.
const RUN_BYTES_MAX: usize = 64 << 10;

impl Events {
    fn append(&mut self, Append { head, lines, .. }: &Append) {
        match self.0.last_mut() {
            Some((end, run)) if lines.len() < run.capacity() - run.len() => {
                run.push(b'\n');
                run.extend_from_slice(lines);
                *end = head.count;
            }
            last => {
                let room = last.map_or(0, |(_, run)| run.capacity().min(RUN_BYTES_MAX / 2) * 2);
                let mut run = Vec::with_capacity(room.max(lines.len()));
                run.extend_from_slice(lines);
                self.0.push((head.count, run));
            }
        }
    }

    fn after(&self, count: u64) -> impl Iterator<Item = &[u8]> {
        let (earlier, wanted) = self.0.split_at(self.0.partition_point(|(end, _)| *end <= count));
        let skip = count - earlier.last().map_or(0, |(end, _)| *end);
        wanted.iter().flat_map(|(_, run)| Append::split(run)).skip(usize::try_from(skip).unwrap_or(usize::MAX))
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl MemoryStore {
    /// Makes an empty store.
    pub fn new() -> Self {
        Self::default()
    }

    fn lock(&self) -> MutexGuard<'_, Contents> {
        lock(&self.0)
    }
}

impl Contents {
    fn admits(&self, commit: &Commit) -> bool {
        let head = |session: &SessionId| self.chains.get(session).map(|chain| chain.head).unwrap_or_default();
        let version = |key: &str| self.records.get(key).map_or(0, |record| record.version);
        commit.append.iter().all(|append| head(&append.session) == append.expected)
            && commit.records.iter().all(|change| version(&change.key) == change.expected)
    }

    fn remove(&mut self, key: &str) {
        if let Some((key, Record { expires: Some(expires), .. })) = self.records.remove_entry(key) {
            self.expiries.remove(&(expires, key));
        }
    }

    fn drop_expired(&mut self, now: Timestamp) {
        while self.expiries.first().is_some_and(|(expires, _)| *expires < now) {
            if let Some((_, key)) = self.expiries.pop_first() {
                self.records.remove(&key);
            }
        }
    }
}

#[async_trait]
impl Store for MemoryStore {
    async fn commit(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
        let mut contents = self.lock();
        if !contents.admits(&commit) {
            return Err(StoreError::Conflict);
        }
        for change in &commit.records {
            match &change.write {
                Write::Keep => {}
                Write::Delete => contents.remove(&change.key),
                Write::Put(record) => {
                    contents.remove(&change.key);
                    contents.expiries.extend(record.expires.map(|expires| (expires, change.key.clone())));
                    contents.records.insert(change.key.clone(), record.clone());
                }
            }
        }
        for blob in &commit.blobs {
            contents.blobs.entry(blob.digest()).or_insert_with(|| blob.clone());
        }
        contents.drop_expired(commit.at);
        if let Some(append) = &commit.append {
            let chain = contents.chains.entry(append.session.clone()).or_default();
            chain.head = append.head;
            chain.updated = commit.at;
            let events = chain.events.clone();
            let mut events = lock(&events);
            drop(contents);
            events.append(append);
        }
        Ok(())
    }

    async fn events(&self, session: &SessionId, after: u64, limit: usize) -> Result<Page, StoreError> {
        let contents = self.lock();
        let Some(chain) = contents.chains.get(session) else { return Ok(Page::default()) };
        let (head, events) = (chain.head, chain.events.clone());
        let events = lock(&events);
        drop(contents);
        Ok(Page { head, events: events.after(after).take(limit).map(<[u8]>::to_vec).collect() })
    }

    async fn record(&self, key: &str) -> Result<Option<Record>, StoreError> {
        Ok(self.lock().records.get(key).cloned())
    }

    async fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<(String, Record)>, StoreError> {
        let start = after.filter(|after| *after >= prefix).map_or(Bound::Included(prefix), Bound::Excluded);
        let contents = self.lock();
        let found = contents.records.range::<str, _>((start, Bound::Unbounded));
        let found = found.take_while(|(key, _)| key.starts_with(prefix)).take(limit);
        Ok(found.map(|(key, record)| (key.clone(), record.clone())).collect())
    }

    async fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>, StoreError> {
        let blob = self.lock().blobs.get(&digest).cloned();
        Ok(blob.map(|blob| blob.bytes().to_vec()))
    }

    async fn sessions(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<Listed>, StoreError> {
        let contents = self.lock();
        let found = contents.chains.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        Ok(found
            .take(limit)
            .map(|(id, chain)| Listed { id: id.clone(), head: chain.head, updated: chain.updated })
            .collect())
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").field("sessions", &self.lock().chains.len()).finish_non_exhaustive()
    }
}
