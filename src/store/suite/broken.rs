//! Shows that the suite can fail: each test plants one fault in a sound store, and a case finds it.

use std::sync::Arc;

use async_trait::async_trait;
use belay_core::store::{Commit, Listed, Page, Record, StoreError, Write};
use belay_core::{Digest, SessionId, Timestamp};
use tokio::task::yield_now;

use super::cases;
use crate::store::interface::Store;
use crate::store::memory::MemoryStore;

#[derive(Clone, Copy, PartialEq)]
enum PlantedBug {
    ReencodesEvents,
    IgnoresHeadHash,
    WritesBlobsFirst,
    WritesBlobsLast,
    ChecksBeforeLocking,
    ExpiresEarly,
    ReadsHeadFirst,
    FoldsCaseOfPrefix,
}

struct Broken(MemoryStore, PlantedBug);

#[async_trait]
impl Store for Broken {
    async fn commit(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
        let mut commit = Commit::clone(&commit);
        let mut blobs = Commit::default();
        match (self.1, &mut commit.append) {
            (PlantedBug::IgnoresHeadHash, Some(append)) => {
                append.expected.hash = self.0.events(&append.session, 0, 0).await?.head.hash;
            }
            (PlantedBug::WritesBlobsFirst, _) => {
                blobs.blobs = commit.blobs.clone();
                self.0.commit(Arc::new(blobs)).await?;
            }
            (PlantedBug::WritesBlobsLast, _) => {
                blobs.blobs = std::mem::take(&mut commit.blobs);
                self.0.commit(Arc::new(commit)).await?;
                yield_now().await;
                commit = blobs;
            }
            (PlantedBug::ChecksBeforeLocking, _) => {
                let mut checks = Commit::default();
                checks.records = commit.records.extract_if(.., |it| matches!(it.write, Write::Keep)).collect();
                self.0.commit(Arc::new(checks)).await?;
                yield_now().await;
            }
            (PlantedBug::ExpiresEarly, _) => commit.at = Timestamp::from_micros(commit.at.as_micros() + 1),
            _ => {}
        }
        self.0.commit(Arc::new(commit)).await
    }

    async fn events(&self, session: &SessionId, after: u64, limit: usize) -> Result<Page, StoreError> {
        let mut page = self.0.events(session, after, limit).await?;
        if self.1 == PlantedBug::ReadsHeadFirst {
            for _ in 0..1_000 {
                yield_now().await;
            }
            page.events = self.0.events(session, after, limit).await?.events;
        }
        if self.1 == PlantedBug::ReencodesEvents {
            for event in &mut page.events {
                *event = serde_json::from_slice::<serde_json::Value>(event).unwrap().to_string().into_bytes();
            }
        }
        Ok(page)
    }

    async fn record(&self, key: &str) -> Result<Option<Record>, StoreError> {
        self.0.record(key).await
    }

    async fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<(String, Record)>, StoreError> {
        let prefix = if self.1 == PlantedBug::FoldsCaseOfPrefix { prefix.to_lowercase() } else { prefix.to_owned() };
        self.0.scan(&prefix, after, limit).await
    }

    async fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>, StoreError> {
        self.0.blob(digest).await
    }

    async fn sessions(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<Listed>, StoreError> {
        self.0.sessions(after, limit).await
    }
}

/// These run on one thread, so that each race goes the same way every time.
macro_rules! caught {
    ($($test:ident: $fault:ident, $case:ident, $message:literal;)+) => {$(
        #[tokio::test]
        #[should_panic(expected = $message)]
        async fn $test() {
            cases::$case(Arc::new(Broken(MemoryStore::new(), PlantedBug::$fault))).await;
        }
    )+};
}

caught! {
    reencoding_is_caught: ReencodesEvents, events_come_back_byte_for_byte, "came back changed";
    an_unchecked_hash_is_caught: IgnoresHeadHash, an_append_needs_the_exact_head, "took the wrong head";
    a_partial_commit_is_caught: WritesBlobsFirst, a_commit_is_all_or_nothing, "left something behind";
    a_losers_blob_is_caught: WritesBlobsFirst, one_append_wins_a_head, "do not match its outcome";
    a_torn_commit_is_caught: WritesBlobsLast, a_dropped_commit_is_all_or_nothing, "do not match its outcome";
    write_skew_is_caught: ChecksBeforeLocking, a_checked_record_excludes_a_concurrent_write, "expected one winner";
    early_expiry_is_caught: ExpiresEarly, a_record_is_never_dropped_early, "dropped early";
    a_torn_read_is_caught: ReadsHeadFirst, a_page_and_its_head_are_one_snapshot, "different moments";
    a_loose_prefix_is_caught: FoldsCaseOfPrefix, a_scan_takes_its_prefix_literally, "wrong keys";
}
