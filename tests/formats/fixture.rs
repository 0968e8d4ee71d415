//! A fixture's folder, and what it says of its ledger.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use belay::{ApprovalId, Builder, Governor, PlanId, Principal, SessionId, Store, Value};
use belay_sqlite::SqliteStore;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::world::World;

/// `facts.json`: what a host would have kept outside the ledger, and the world as the sessions left it.
#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Facts {
    /// The writer's clock, in microseconds since 1970.
    pub(crate) written_at: i64,
    pub(crate) closed: SessionId,
    pub(crate) waiting: SessionId,
    pub(crate) rewound: SessionId,
    pub(crate) crashed: SessionId,
    pub(crate) pending_approval: ApprovalId,
    pub(crate) used_approval: ApprovalId,
    pub(crate) plan: PlanId,
    pub(crate) world: Value,
}

pub(crate) struct Fixture(pub(crate) PathBuf);

pub(crate) fn principal(name: &str) -> Principal {
    Principal::new(name).unwrap()
}

impl Fixture {
    /// Lists the numbered folders in `folder`.
    pub(crate) fn all(folder: &Path) -> Vec<Self> {
        let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
        let all: Vec<_> = paths.filter(|path| path.is_dir()).map(Self).collect();
        assert!(all.iter().any(|fixture| fixture.0.ends_with("1")), "the fixture of format 1 is gone");
        all
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub(crate) fn facts(&self) -> Facts {
        serde_json::from_slice(&fs::read(self.file("facts.json")).unwrap()).unwrap()
    }

    /// Opens a copy, since a store writes to its file and beside it.
    pub(crate) async fn sqlite(&self) -> (SqliteStore, TempDir) {
        let folder = tempfile::tempdir().unwrap();
        let copy = folder.path().join("ledger.db");
        // `fs::copy` would keep the mode of a read-only checkout.
        fs::write(&copy, fs::read(self.file("ledger.db")).unwrap()).unwrap();
        (SqliteStore::open_existing(copy).await.unwrap(), folder)
    }

    /// The clock stands still at `now`, so that nothing depends on the day of the test or on its speed.
    pub(crate) fn governor(&self, store: impl Store, world: &Arc<World>, now: i64) -> Builder {
        Governor::builder()
            .contracts(belay::load_contracts([self.file("contracts.yaml")]).unwrap())
            .policy(belay::load_policy(self.file("policy.yaml")).unwrap())
            .sealing_key(belay::load_sealing_key(self.file("sealing.key")).unwrap())
            .store(store)
            .transport(world.clone())
            .clock(move || belay::Timestamp::from_micros(now))
    }
}
