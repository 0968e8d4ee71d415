//! The places at which a process dies or waits, and a store that passes through them.

use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use belay::store::{Commit, Digest, Listed, Page, Record, StoreError};
use belay::{SessionId, Store, async_trait, json};
use rustix::process::{Signal, getpid, kill_process};

use super::orders::{Death, Point};

pub(super) struct Fate {
    death: Option<Death>,
    passed: AtomicUsize,
}

impl Fate {
    pub(super) fn new(death: Option<Death>) -> Self {
        Self { death, passed: AtomicUsize::new(0) }
    }

    /// The process signals itself, so that a busy machine cannot make a kill miss its point.
    pub(super) fn pass(&self, here: Point) {
        let Some(Death { point, nth, delay }) = self.death else { return };
        if point != here || self.passed.fetch_add(1, Ordering::Relaxed) != nth {
            return;
        }
        if delay.is_zero() {
            die();
        }
        thread::spawn(move || {
            thread::sleep(delay);
            die()
        });
    }
}

pub(super) fn die() -> ! {
    kill_process(getpid(), Signal::KILL).unwrap();
    loop {
        thread::park();
    }
}

/// Holds one client until the test unlocks a file.
pub(super) struct Gate {
    file: PathBuf,
    client: usize,
    shut: AtomicBool,
}

impl Gate {
    pub(super) fn new(file: PathBuf, client: usize) -> Self {
        Self { file, client, shut: AtomicBool::new(false) }
    }

    pub(super) fn shut(&self) {
        self.shut.store(true, Ordering::Relaxed);
    }

    pub(super) async fn pass(&self) {
        if self.shut.swap(false, Ordering::Relaxed) {
            let file = File::open(&self.file).unwrap();
            super::say(self.client, &json!({ "status": "held" }));
            tokio::task::spawn_blocking(move || file.lock_shared()).await.unwrap().unwrap();
        }
    }
}

/// Changes when the real store is called, and never what it is asked or what it answers.
pub(super) struct Hooked {
    pub(super) store: Arc<dyn Store>,
    pub(super) fate: Arc<Fate>,
    pub(super) gate: Arc<Gate>,
}

#[async_trait]
impl Store for Hooked {
    async fn commit(&self, commit: Arc<Commit>) -> Result<(), StoreError> {
        self.gate.pass().await;
        self.fate.pass(Point::Committing);
        let result = self.store.commit(commit).await;
        self.fate.pass(Point::Committed);
        result
    }

    async fn events(&self, session: &SessionId, after: u64, limit: usize) -> Result<Page, StoreError> {
        self.store.events(session, after, limit).await
    }

    async fn record(&self, key: &str) -> Result<Option<Record>, StoreError> {
        self.store.record(key).await
    }

    async fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> Result<Vec<(String, Record)>, StoreError> {
        self.store.scan(prefix, after, limit).await
    }

    async fn blob(&self, digest: Digest) -> Result<Option<Vec<u8>>, StoreError> {
        self.store.blob(digest).await
    }

    async fn sessions(&self, after: Option<&SessionId>, limit: usize) -> Result<Vec<Listed>, StoreError> {
        self.store.sessions(after, limit).await
    }
}
