//! A ledger whose files are deleted, moved or replaced while it is open.

use std::fs;
use std::future::ready;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use belay::{Call, Code, ContractSet, Error, Governor, Outcome, Principal, Session, Store, Tools, Value, json};
use belay_sqlite::SqliteStore;

use crate::fixture::File;

const CONTRACTS: &str = "{ belay_contract: '0.2', tool: add, reversibility: reversible,
    effects: [{ type: create, resource: row, count: 1 }], undo: { tool: add, args: {} } }";

struct Agent {
    session: Session,
    calls: Arc<AtomicUsize>,
}

impl Agent {
    /// Has made one call.
    async fn on(store: &SqliteStore) -> Self {
        let calls = Arc::new(AtomicUsize::new(0));
        let counted = calls.clone();
        let tools = Tools::new().mutation("add", move |_: Value| ready(Ok(counted.fetch_add(1, Ordering::SeqCst))));
        let builder = Governor::builder().contracts(ContractSet::from_yaml(CONTRACTS).unwrap());
        let governor = builder.store(store.clone()).transport(tools).build().unwrap();
        let agent = Self { session: governor.start(Principal::new("agent").unwrap()).await.unwrap(), calls };
        assert!(matches!(agent.add().await, Ok(Outcome::Done(_))));
        agent
    }

    async fn add(&self) -> Result<Outcome, Error> {
        self.session.govern(Call::new("add", json!({ "row": self.calls() }))).await
    }

    fn calls(&self) -> usize {
        self.calls.load(Ordering::SeqCst)
    }

    async fn is_stopped(&self, cause: &str) {
        let error = self.add().await.unwrap_err();
        assert_eq!((error.code(), self.calls()), (Code::StoreUnavailable, 1), "{error}");
        assert!(error.to_string().contains(cause) && error.to_string().contains("put it back"), "{error}");
    }
}

fn replace(path: &Path) {
    let copy = path.with_file_name("copy");
    fs::copy(path, &copy).unwrap();
    fs::rename(copy, path).unwrap();
}

#[tokio::test]
async fn no_tool_is_called_and_nothing_is_read_once_any_of_the_files_is_lost() {
    type Harm = fn(&Path);
    let harms: [(Harm, &str); 3] = [
        (|path| fs::remove_file(path).unwrap(), "deleted or moved"),
        (|path| fs::rename(path, path.with_file_name("moved")).unwrap(), "deleted or moved"),
        (replace, "replaced"),
    ];
    for name in ["belay.db", "belay.db-wal", "belay.db-shm"] {
        for (harm, cause) in harms {
            let file = File::new();
            let store = file.open().await;
            let agent = Agent::on(&store).await;
            harm(&file.dir.path().join(name));
            agent.is_stopped(cause).await;
            assert!(store.record("halt").await.unwrap_err().to_string().contains(name));
        }
    }
}

#[tokio::test]
async fn a_file_that_is_emptied_in_place_stops_the_store() {
    let file = File::new();
    let agent = Agent::on(&file.open().await).await;
    fs::write(&file.path, "").unwrap();
    agent.is_stopped("written over").await;
}

#[tokio::test]
async fn a_link_that_is_pointed_at_another_ledger_stops_the_store() {
    let [file, other] = [File::new(), File::new()];
    other.open().await.close().await.unwrap();
    let link = file.dir.path().join("current");
    std::os::unix::fs::symlink(file.dir.path(), &link).unwrap();
    let agent = Agent::on(&SqliteStore::open(link.join("belay.db")).await.unwrap()).await;
    fs::remove_file(&link).unwrap();
    std::os::unix::fs::symlink(other.dir.path(), &link).unwrap();
    agent.is_stopped("replaced").await;
}

#[tokio::test]
async fn work_goes_on_when_the_file_is_put_back() {
    let file = File::new();
    let agent = Agent::on(&file.open().await).await;
    let moved = file.dir.path().join("moved");
    fs::rename(&file.path, &moved).unwrap();
    agent.is_stopped("moved").await;
    fs::rename(&moved, &file.path).unwrap();
    assert!(matches!(agent.add().await, Ok(Outcome::Done(_))));
    assert_eq!(file.number("SELECT count(*) FROM events WHERE type = 'step_committed'").await, 2);
}

#[tokio::test]
async fn closing_saves_the_commits_of_a_deleted_log() {
    let file = File::new();
    let store = file.open().await;
    Agent::on(&store).await;
    fs::remove_file(file.dir.path().join("belay.db-wal")).unwrap();
    store.close().await.unwrap();
    assert_eq!(file.number("SELECT count(*) FROM events WHERE type = 'step_committed'").await, 1);
}

#[tokio::test]
async fn closing_a_deleted_ledger_leaves_its_successor_alone() {
    let file = File::new();
    let old = file.open().await;
    Agent::on(&old).await;
    for name in ["belay.db", "belay.db-wal", "belay.db-shm"] {
        fs::remove_file(file.dir.path().join(name)).unwrap();
    }
    let agent = Agent::on(&file.open().await).await;
    old.close().await.unwrap();
    assert!(matches!(agent.add().await, Ok(Outcome::Done(_))));
    assert_eq!(file.number("SELECT count(*) FROM events WHERE type = 'step_committed'").await, 2);
}
