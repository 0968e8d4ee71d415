//! The side of a test that sets the scene, gives the orders and judges.

mod audit;
mod ledger;
mod postgres;
mod process;
mod race;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use belay::Value;
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

pub(crate) use self::audit::{Evidence, Step};
pub(crate) use self::ledger::Ledger;
pub(crate) use self::postgres::Server;
pub(crate) use self::process::Process;
pub(crate) use self::race::Race;
use crate::child::orders::Setup;
pub(crate) use crate::child::orders::{Order, add};
use crate::world::World;

/// A ledger that does not exist yet, an empty world, and every answer that a process has given.
pub(crate) struct Site {
    dir: TempDir,
    /// A path or a URL.
    pub(crate) ledger: String,
    /// The schema to drop, if the ledger is on the shared server.
    schema: Option<String>,
    pub(crate) world: World,
    pub(crate) runtime: Runtime,
    told: Mutex<Vec<Value>>,
}

impl Site {
    pub(crate) fn sqlite() -> Self {
        let mut site = Self::at(String::new());
        fs::create_dir(site.dir().join("ledger")).unwrap();
        site.ledger = site.dir().join("ledger/belay.db").to_str().unwrap().to_owned();
        site
    }

    fn at(ledger: String) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let (world, runtime) = (World::at(dir.path()), Builder::new_current_thread().enable_all().build().unwrap());
        fs::create_dir(world.dir()).unwrap();
        Self { dir, ledger, schema: None, world, runtime, told: Mutex::default() }
    }

    pub(crate) fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The SQLite file, or with a suffix one of its companions.
    pub(crate) fn file(&self, suffix: &str) -> PathBuf {
        format!("{}{suffix}", self.ledger).into()
    }

    pub(crate) fn setup(&self) -> Setup {
        Setup { site: self.dir().to_owned(), ledger: self.ledger.clone(), ..Setup::default() }
    }

    pub(crate) fn spawn(&self) -> Process<'_> {
        Process::spawn(self, &self.setup())
    }

    /// Spawns one that soon answers when its store fails. A store that is only slow is still waited for.
    pub(crate) fn spawn_impatient(&self) -> Process<'_> {
        Process::spawn(self, &Setup { store_patience: Some(Duration::from_millis(100)), ..self.setup() })
    }

    /// Asserts every promise, and returns what they were judged on. No step may be in flight.
    #[track_caller]
    pub(crate) fn audit(&self) -> Evidence {
        let evidence = Evidence::gather(self);
        let lies = evidence.lies();
        assert!(lies.is_empty(), "{}", lies.join("\n"));
        self.spawn().expect(Order::Verify, "sound");
        evidence
    }
}

pub(crate) fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// Asserts that the store is reported as unavailable, in a message that has each of the words.
#[track_caller]
pub(crate) fn assert_unavailable(answer: &Value, words: &[&str]) {
    assert!(answer["status"] == "error" && answer["code"] == "store_unavailable", "{answer}");
    assert!(words.iter().all(|word| answer["message"].as_str().unwrap().contains(word)), "{words:?}: {answer}");
}
