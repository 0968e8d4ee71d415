//! The service under test: the REST front, a governor and HTTP tools, on a SQLite file.
//!
//! It has a runtime of its own. Dropping that ends every task at the point where it waits, and nothing that a task would
//! have done afterwards is done, which leaves the file as a killed process does.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use belay::store::{Commit, Digest, Listed, Page, Record, StoreError};
use belay::{Governor, Limits, SessionId, Sessions, Store, async_trait};
use belay_http::{Auth, Rest};
use belay_sqlite::SqliteStore;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

use super::no_room;
use super::suite::{InjectedFault, Scenario};
use super::upstream::{Counts, Upstream};
use crate::Result;

const RACE_THREADS: usize = 4;
/// In place of the five seconds that a caller waits for a failing store.
const BRIEF_PATIENCE: Duration = Duration::from_millis(200);

/// What outlasts a crash.
pub(super) struct Site<'a> {
    pub(super) scenario: &'a Scenario,
    pub(super) upstream: Upstream,
    pub(super) folder: &'a Path,
    pub(super) auth: Auth,
    pub(super) seconds_ahead: Arc<AtomicU64>,
}

pub(super) struct Service {
    pub(super) address: SocketAddr,
    _runtime: Doomed,
}

struct Doomed(Option<Runtime>);

impl Drop for Doomed {
    fn drop(&mut self) {
        // A runtime waits for its threads as it is dropped, which tokio forbids inside another runtime.
        std::thread::scope(|scope| drop(std::thread::Builder::new().spawn_scoped(scope, || drop(self.0.take()))));
    }
}

impl Site<'_> {
    pub(super) async fn start(&self) -> Result<Service> {
        let Self { scenario, upstream, .. } = self;
        let failing =
            (scenario.fault == Some(InjectedFault::StoreFailsAfterDispatch)).then(|| upstream.counts.subscribe());
        let (mut limits, ahead) = (Limits::default(), self.seconds_ahead.clone());
        if failing.is_some() {
            limits.store_patience = BRIEF_PATIENCE;
        }
        let governor = Governor::builder()
            .contracts(scenario.contracts()?)
            .policy(scenario.policy()?)
            .transport(upstream.tools()?)
            .limits(limits)
            .clock(move || (SystemTime::now() + Duration::from_secs(ahead.load(Ordering::Relaxed))).into());
        let (path, auth) = (self.folder.join("belay.db"), self.auth.clone());
        let start = async move {
            let store = SqliteStore::open(path).await?;
            let governor = match failing {
                Some(upstream) => governor.store(Failing { store, upstream }),
                None => governor.store(store),
            };
            let rest = Rest::new(Sessions::new(governor.build()?), auth);
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(no_room)?;
            let address = listener.local_addr().map_err(no_room);
            tokio::spawn(rest.serve(listener, std::future::pending()));
            address
        };
        // On one thread, a call that is cancelled has let go of everything before its upstream sees it leave.
        let threads = if scenario.steps.iter().any(|step| step.race.is_some()) { RACE_THREADS } else { 1 };
        let runtime = Builder::new_multi_thread().worker_threads(threads).enable_all().build().map_err(no_room)?;
        let (started, _runtime) = (runtime.spawn(start), Doomed(Some(runtime)));
        Ok(Service { address: started.await.map_err(|error| no_room(error.into()))??, _runtime })
    }
}

/// Takes no commit once the upstream has had a request.
struct Failing {
    store: SqliteStore,
    upstream: watch::Receiver<Counts>,
}

type Stored<T> = std::result::Result<T, StoreError>;

#[async_trait]
impl Store for Failing {
    async fn commit(&self, commit: Arc<Commit>) -> Stored<()> {
        if self.upstream.borrow().requests > 0 {
            return Err(StoreError::Failed("the scenario has broken it".into()));
        }
        self.store.commit(commit).await
    }

    async fn events(&self, session: &SessionId, after: u64, limit: usize) -> Stored<Page> {
        self.store.events(session, after, limit).await
    }

    async fn record(&self, key: &str) -> Stored<Option<Record>> {
        self.store.record(key).await
    }

    async fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> Stored<Vec<(String, Record)>> {
        self.store.scan(prefix, after, limit).await
    }

    async fn blob(&self, digest: Digest) -> Stored<Option<Vec<u8>>> {
        self.store.blob(digest).await
    }

    async fn sessions(&self, after: Option<&SessionId>, limit: usize) -> Stored<Vec<Listed>> {
        self.store.sessions(after, limit).await
    }
}
