//! The service under test: the REST routes, a governor and HTTP tools, on a SQLite file.
//!
//! It has a runtime of its own. Dropping that ends every task at the point where it waits, and nothing that a task would
//! have done afterwards is done, which leaves the file as a killed process does.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};

use belay::store::{Commit, Digest, Listed, Notifications, Page, Record, StoreError};
use belay::{Governor, Limits, SessionId, Sessions, Store, async_trait};
use belay_http::{Auth, Rest};
use belay_sqlite::SqliteStore;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

use super::suite::{InjectedFault, Scenario};
use super::upstream::{Counts, MockUpstream, cannot_serve};
use crate::ledger::StoreResult;
use crate::result::Result;

const RACE_THREADS: usize = 4;
/// How long a failing store is retried. The default of five seconds would only slow the scenario down.
const STORE_RETRY_TIMEOUT: Duration = Duration::from_millis(200);

/// The parts of a scenario that survive a crash of the service, and from which it is started again.
pub(super) struct Environment<'a> {
    pub(super) scenario: &'a Scenario,
    pub(super) upstream: MockUpstream,
    pub(super) folder: &'a Path,
    pub(super) auth: Auth,
    pub(super) seconds_ahead: Arc<AtomicU64>,
}

pub(super) struct RunningService {
    pub(super) address: SocketAddr,
    _runtime: RuntimeGuard,
}

/// Owns a runtime, and can be dropped from async code.
struct RuntimeGuard(Option<Runtime>);

impl Drop for RuntimeGuard {
    fn drop(&mut self) {
        // A runtime waits for its threads as it is dropped, which tokio forbids inside another runtime.
        std::thread::scope(|scope| drop(std::thread::Builder::new().spawn_scoped(scope, || drop(self.0.take()))));
    }
}

impl Environment<'_> {
    pub(super) async fn start(&self) -> Result<RunningService> {
        let Self { scenario, upstream, .. } = self;
        let failing =
            (scenario.fault == Some(InjectedFault::StoreFailsAfterDispatch)).then(|| upstream.counts.subscribe());
        let mut limits = Limits::default();
        let ahead = self.seconds_ahead.clone();
        if failing.is_some() {
            limits.store_patience = STORE_RETRY_TIMEOUT;
        }
        let governor = Governor::builder()
            .contracts(scenario.contracts()?)
            .policy(scenario.policy()?)
            .transport(upstream.tools()?)
            .limits(limits)
            .clock(move || (SystemTime::now() + Duration::from_secs(ahead.load(Ordering::Relaxed))).into());
        let path = self.folder.join("belay.db");
        let auth = self.auth.clone();
        let start = async move {
            let store = SqliteStore::open(path).await?;
            let governor = match failing {
                Some(upstream) => governor.store(FailingStore { store, upstream }),
                None => governor.store(store),
            };
            let rest = Rest::new(Sessions::new(governor.build()?), auth);
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(cannot_serve)?;
            let address = listener.local_addr().map_err(cannot_serve);
            tokio::spawn(rest.serve(listener, std::future::pending()));
            address
        };
        // With one thread, a cancelled call has released its locks before the upstream sees its connection close, so
        // the next step does not race with it.
        let threads = if scenario.steps.iter().any(|step| step.race.is_some()) { RACE_THREADS } else { 1 };
        let runtime = Builder::new_multi_thread().worker_threads(threads).enable_all().build().map_err(cannot_serve)?;
        let started = runtime.spawn(start);
        let _runtime = RuntimeGuard(Some(runtime));
        Ok(RunningService { address: started.await.map_err(|error| cannot_serve(error.into()))??, _runtime })
    }
}

/// A store that fails every commit once the upstream has had a request.
struct FailingStore {
    store: SqliteStore,
    upstream: watch::Receiver<Counts>,
}

#[async_trait]
impl Store for FailingStore {
    async fn commit(&self, commit: Arc<Commit>) -> StoreResult<()> {
        if self.upstream.borrow().requests > 0 {
            return Err(StoreError::Failed("the scenario has broken it".into()));
        }
        self.store.commit(commit).await
    }

    async fn events(&self, session: &SessionId, after: u64, limit: usize) -> StoreResult<Page> {
        self.store.events(session, after, limit).await
    }

    async fn record(&self, key: &str) -> StoreResult<Option<Record>> {
        self.store.record(key).await
    }

    async fn scan(&self, prefix: &str, after: Option<&str>, limit: usize) -> StoreResult<Vec<(String, Record)>> {
        self.store.scan(prefix, after, limit).await
    }

    async fn blob(&self, digest: Digest) -> StoreResult<Option<Vec<u8>>> {
        self.store.blob(digest).await
    }

    async fn sessions(&self, after: Option<&SessionId>, limit: usize) -> StoreResult<Vec<Listed>> {
        self.store.sessions(after, limit).await
    }

    async fn listen(&self) -> Option<Notifications> {
        self.store.listen().await
    }
}
