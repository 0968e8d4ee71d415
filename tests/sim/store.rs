//! A `MemoryStore` at the far end of a connection that is slow and breaks.

use std::sync::Arc;

use belay::store::{Commit, Digest, Listed, Page, Record, StoreError};
use belay::{MemoryStore, SessionId, Store, async_trait};
use futures_util::FutureExt as _;
use tokio::time::Instant;

use crate::faults::Fault::{
    CommitFailed, CommitSlow, CommitUncertainLanded, CommitUncertainLate, CommitUncertainLost, ReadFailed, StoreOutage,
};
use crate::faults::ms;
use crate::process::Link;
use crate::sim::pass;

/// Longer than the store's deadline and a rewind's hold.
const STALL_MAX_MS: u64 = 16_000;

impl Link {
    fn store_latency(&self) -> u64 {
        let mut state = self.sim.state();
        let longest = state.mix.store_latency_ms;
        state.rng.u64(..=longest)
    }

    /// Two look-ups bear on no invariant: the start of the index, and the secrets, of which no run has any. They meet
    /// faults only in the runs that erase, so that the rare seeds in `main.rs` keep their timing.
    fn has_slow_look_ups(&self) -> bool {
        self.sim.state().erases
    }

    fn stall(&self) -> u64 {
        self.sim.below(self.sim.pick(&[50, 3_000, STALL_MAX_MS]))
    }

    /// Puts a commit on the wire. It arrives whatever becomes of its sender.
    fn send_commit(&self, commit: Arc<Commit>, delay: u64) -> impl Future<Output = Result<(), StoreError>> {
        let link = self.clone();
        let arrival = tokio::spawn(async move {
            pass(delay).await;
            let mut state = link.sim.state();
            let result = state.store.commit(commit.clone()).now_or_never().unwrap();
            match &result {
                Ok(()) => {
                    commit.append.iter().for_each(|append| state.stored(&link, append));
                    commit.removal.iter().for_each(|removal| state.removed(removal));
                }
                Err(_) => state.saw("commit conflicted"),
            }
            result
        });
        arrival.map(Result::unwrap)
    }

    async fn try_commit(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
        let fault = self.sim.state().strike(&[
            CommitFailed,
            CommitUncertainLost,
            CommitUncertainLanded,
            CommitUncertainLate,
            CommitSlow,
            StoreOutage,
        ]);
        if fault.is_some() {
            self.sim.state().note_store_fault();
        }
        if fault == Some(StoreOutage) {
            let until = Instant::now() + ms(self.stall());
            self.sim.state().outage_until = until;
        }
        let uncertain = || Err(StoreError::Uncertain("connection reset".into()));
        let down = Instant::now() < self.sim.state().outage_until;
        match fault {
            _ if down => Err(StoreError::Failed("the store is down".into())),
            Some(CommitFailed) => Err(StoreError::Failed("disk full".into())),
            Some(CommitUncertainLost) => uncertain(),
            Some(CommitUncertainLanded) => self.send_commit(commit, self.store_latency()).map(|_| uncertain()).await,
            Some(CommitUncertainLate) => {
                drop(self.send_commit(commit, self.stall()));
                uncertain()
            }
            Some(CommitSlow) if self.sim.one_in(2) => self.send_commit(commit, self.stall()).await,
            Some(CommitSlow) => {
                let result = self.send_commit(commit, self.store_latency()).await;
                pass(self.stall()).await;
                result
            }
            _ => self.send_commit(commit, self.store_latency()).await,
        }
    }

    /// The answer may be stale by the time that it arrives.
    async fn read<T>(&self, read: impl AsyncFnOnce(MemoryStore) -> Result<T, StoreError>) -> Result<T, StoreError> {
        self.await_point().await;
        let (failed, store) = {
            let mut state = self.sim.state();
            (state.strike(&[ReadFailed]).is_some(), state.store.clone())
        };
        let answer = if failed { Err(StoreError::Failed("connection reset".into())) } else { read(store).await };
        pass(self.store_latency()).await;
        self.await_point().await;
        answer
    }
}

#[async_trait]
impl Store for Link {
    async fn commit(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
        self.await_point().await;
        let result = self.try_commit(commit).await;
        pass(self.store_latency()).await;
        self.await_point().await;
        result.inspect_err(|error| self.sim.state().log(format_args!("{self} hears of its commit: {error}")))
    }

    async fn events(&self, session: &SessionId, after: u64, limit: usize) -> Result<Page, StoreError> {
        self.read(async |store| store.events(session, after, limit).await).await
    }

    async fn record(&self, key: &str) -> Result<Option<Record>, StoreError> {
        if key == "active-since" && !self.has_slow_look_ups() {
            return Ok(Some(Record { version: 1, value: b"\"1970-01-01T00:00:00Z\"".into(), expires: None }));
        }
        self.read(async |store| store.record(key).await).await
    }

    async fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<(String, Record)>, StoreError> {
        if prefix == "secret/" && !self.has_slow_look_ups() {
            return Ok(Vec::new());
        }
        self.read(async |store| store.scan(prefix, after, limit).await).await
    }

    async fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>, StoreError> {
        self.read(async |store| store.blob(digest).await).await
    }

    async fn sessions(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<Listed>, StoreError> {
        self.read(async |store| store.sessions(after, limit).await).await
    }

    async fn erase(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
        self.commit(commit).await
    }

    async fn blobs(&self, after: Option<Digest>, limit: usize) -> Result<Vec<Digest>, StoreError> {
        self.read(async |store| store.blobs(after, limit).await).await
    }
}
