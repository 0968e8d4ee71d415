//! A store in this process's memory.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::Bound;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use belay_core::store::{Append, Blob, Commit, Head, Listed, Page, Record, Removal, StoreError, Write};
use belay_core::{Digest, Error, SealingKey, SessionId, Timestamp};

use super::interface::Store;
use super::{Notifications, Notifier};
use crate::random::random;

/// Keeps everything in memory, and loses it when the process ends. Clones share their contents.
///
/// This is the store of a [`Governor`](crate::Governor) that was given none. It suits tests and
/// short-lived agents: it keeps every event, and so grows by about 1.3 KB with each mutation.
#[derive(Clone, Default)]
pub struct MemoryStore(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    sessions: BTreeMap<SessionId, StoredSession>,
    records: BTreeMap<String, Record>,
    expiries: BTreeSet<(Timestamp, String)>,
    blobs: BTreeMap<Digest, Blob>,
    sealing_key: Option<SealingKey>,
    notifier: Notifier,
}

#[derive(Default)]
struct StoredSession {
    head: Head,
    updated: Timestamp,
    /// Has a lock of its own, so that copying events holds up no other session. Take that lock before releasing the
    /// lock on [`Contents`], so that the events agree with `head`.
    events: Arc<Mutex<EventLog>>,
}

/// A session's events, packed into chunks that grow in size. An allocation for each commit would be slower: on any
/// thread but the main one, glibc makes a system call for each page by which its heap grows.
#[derive(Default)]
struct EventLog(Vec<Chunk>);

struct Chunk {
    /// How many events the session has, up to the end of this chunk.
    end: u64,
    /// Events with a line feed between them.
    lines: Vec<u8>,
}

/// The most bytes that a new chunk reserves. A larger commit gets a chunk of its own size.
const CHUNK_BYTES_MAX: usize = 64 << 10;

impl EventLog {
    fn append(&mut self, Append { head, lines, .. }: &Append) {
        if let Some(last) = self.0.last_mut()
            && lines.len() < last.lines.capacity() - last.lines.len()
        {
            last.lines.push(b'\n');
            last.lines.extend_from_slice(lines);
            last.end = head.count;
            return;
        }
        let doubled = self.0.last().map_or(0, |last| last.lines.capacity().min(CHUNK_BYTES_MAX / 2) * 2);
        let mut chunk = Chunk { end: head.count, lines: Vec::with_capacity(doubled.max(lines.len())) };
        chunk.lines.extend_from_slice(lines);
        self.0.push(chunk);
    }

    fn rewrite(&mut self, removal: &Removal) {
        let mut position = 1;
        for chunk in &mut self.0 {
            if let Some(lines) = removal.rewrite(position, &chunk.lines) {
                chunk.lines = lines;
            }
            position = chunk.end + 1;
        }
    }

    /// Returns the events that follow the first `count`.
    fn after(&self, count: u64) -> impl Iterator<Item = &[u8]> {
        let (earlier, wanted) = self.0.split_at(self.0.partition_point(|chunk| chunk.end <= count));
        let skip = count - earlier.last().map_or(0, |chunk| chunk.end);
        wanted.iter().flat_map(|chunk| Append::split(&chunk.lines)).skip(usize::try_from(skip).unwrap_or(usize::MAX))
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
    fn passes_checks(&self, commit: &Commit) -> bool {
        let head = |session: &SessionId| self.sessions.get(session).map(|stored| stored.head).unwrap_or_default();
        let version = |key: &str| self.records.get(key).map_or(0, |record| record.version);
        let removed = commit.removal.as_ref().and_then(|removal| removal.session.as_ref());
        commit.append.as_ref().is_none_or(|append| head(&append.session) == append.expected)
            && removed.is_none_or(|(session, expected)| head(session) == *expected)
            && commit.records.iter().all(|change| version(&change.key) == change.expected)
    }

    fn remove(&mut self, key: &str) {
        if let Some((key, Record { expires: Some(expires), .. })) = self.records.remove_entry(key) {
            self.expiries.remove(&(expires, key));
        }
    }

    fn take_out(&mut self, removal: &Removal, appended: Option<&Append>) {
        if let Some(stored) = appended.and_then(|append| self.sessions.get(&append.session)) {
            lock(&stored.events).rewrite(removal);
        }
        if let Some((session, _)) = &removal.session {
            self.sessions.remove(session);
        }
        for digest in &removal.blobs {
            self.blobs.remove(digest);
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
        if !contents.passes_checks(&commit) {
            return Err(StoreError::Conflict);
        }
        for change in &commit.records {
            match &change.write {
                Write::Keep => {}
                Write::Delete => contents.remove(&change.key),
                Write::Put(record) => {
                    contents.remove(&change.key);
                    if let Some(expires) = record.expires {
                        contents.expiries.insert((expires, change.key.clone()));
                    }
                    contents.records.insert(change.key.clone(), record.clone());
                }
            }
        }
        for blob in &commit.blobs {
            contents.blobs.entry(blob.digest()).or_insert_with(|| blob.clone());
        }
        contents.drop_expired(commit.at);
        if let Some(removal) = &commit.removal {
            contents.take_out(removal, commit.append.as_ref());
        }
        if let Some(append) = &commit.append {
            // A listener reads only once the locks are free.
            if commit.is_awaited {
                contents.notifier.notify(&append.session);
            }
            let stored = contents.sessions.entry(append.session.clone()).or_default();
            stored.head = append.head;
            stored.updated = commit.at;
            let events = stored.events.clone();
            let mut events = lock(&events);
            drop(contents);
            events.append(append);
        }
        Ok(())
    }

    async fn events(&self, session: &SessionId, after: u64, limit: usize) -> Result<Page, StoreError> {
        let contents = self.lock();
        let Some(stored) = contents.sessions.get(session) else { return Ok(Page::default()) };
        let head = stored.head;
        let events = stored.events.clone();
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
        let found = contents.sessions.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        Ok(found
            .take(limit)
            .map(|(id, stored)| Listed { id: id.clone(), head: stored.head, updated: stored.updated })
            .collect())
    }

    async fn erase(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
        self.commit(commit).await
    }

    async fn blobs(&self, after: Option<Digest>, limit: usize) -> Result<Vec<Digest>, StoreError> {
        let contents = self.lock();
        let found = contents.blobs.range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        Ok(found.take(limit).map(|(digest, _)| *digest).collect())
    }

    async fn listen(&self) -> Option<Notifications> {
        Some(self.lock().notifier.listen())
    }

    /// The key is random, and ends with the store.
    fn sealing_key(&self, _create: bool) -> Result<Option<SealingKey>, Error> {
        let new = SealingKey::from_bytes(random()?);
        Ok(Some(self.lock().sealing_key.get_or_insert(new).clone()))
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").field("sessions", &self.lock().sessions.len()).finish_non_exhaustive()
    }
}
