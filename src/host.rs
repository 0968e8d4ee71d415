//! What all the handles of one governor share: the store, the transports, and the open journals.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use belay_core::{CallError, Error, Journal, Machine, Reply, Request, Rules, SessionId, Timestamp};
use futures_util::FutureExt as _;
use tokio::sync::OnceCell;

use crate::driver;
use crate::news::News;
use crate::random::{Random, random_from};
use crate::router::{Group, Router, Routes};
use crate::store::Store;
use crate::timeout::within;

pub(crate) type Clock = Box<dyn Fn() -> Timestamp + Send + Sync>;

pub(crate) struct Host {
    pub(crate) rules: Rules,
    pub(crate) store: Box<dyn Store>,
    pub(crate) news: News,
    pub(crate) router: Arc<Router>,
    clock: Clock,
    /// `None` means the operating system's random bytes.
    random: Option<Random>,
    /// Sessions and operators in one process share a journal, so that neither rereads the ledger.
    journals: Mutex<HashMap<SessionId, Weak<SharedJournal>>>,
    /// Set once the ledger is known to say from when its index of activity is complete.
    index_started: OnceCell<()>,
}

/// One session's journal, which all the handles on that session in this process share.
pub(crate) struct SharedJournal {
    pub(crate) host: Arc<Host>,
    pub(crate) session: SessionId,
    pub(crate) journal: tokio::sync::Mutex<Journal>,
}

impl Host {
    pub(crate) fn new(
        rules: Rules,
        store: Box<dyn Store>,
        transports: Vec<Group>,
        clock: Clock,
        random: Option<Random>,
    ) -> Self {
        Self {
            router: Arc::new(Router::new(transports, rules.limits().deadline)),
            rules,
            store,
            news: News::default(),
            clock,
            random,

            journals: Mutex::default(),
            index_started: OnceCell::new(),
        }
    }

    pub(crate) fn now(&self) -> Timestamp {
        (self.clock)()
    }

    /// Returns the journal of an existing session, or, given `None`, the journal of a new session.
    pub(crate) fn journal(self: &Arc<Self>, session: Option<&SessionId>) -> Result<Arc<SharedJournal>, Error> {
        let seed = random_from(self.random.as_ref())?;
        let mut journals = self.journals();
        if let Some(shared) = session.and_then(|session| journals.get(session)?.upgrade()) {
            return Ok(shared);
        }
        let journal = match session {
            Some(session) => Journal::of(session.clone(), seed),
            None => Journal::new(seed),
        };
        let shared =
            Arc::new(SharedJournal { host: self.clone(), session: journal.session().clone(), journal: journal.into() });
        journals.insert(shared.session.clone(), Arc::downgrade(&shared));
        Ok(shared)
    }

    /// Runs a machine that belongs to no session.
    pub(crate) async fn run<T: Send + 'static>(self: &Arc<Self>, machine: Machine<T>) -> Result<T, Error> {
        driver::run(self.journal(None)?, None, machine).await
    }

    /// A failure only makes searches slower, and the next session tries again.
    pub(crate) async fn start_index(self: &Arc<Self>) {
        let start = || self.run(Machine::start_index(self.rules.limits())).boxed();
        self.index_started.get_or_try_init(start).await.ok();
    }

    fn journals(&self) -> MutexGuard<'_, HashMap<SessionId, Weak<SharedJournal>>> {
        self.journals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Checks the policy and the contracts against the tools that are listed.
    pub(crate) fn check(&self, routes: &Routes) -> Result<(), Error> {
        if routes.is_complete {
            self.rules.check_with_tools(&routes.tools)
        } else {
            self.rules.check_with_some_tools(&routes.tools)
        }
    }

    /// Lists the tools ahead of a rewind, so that no listing comes between an undo call's intent and its sending. A named
    /// server is only asked, and not waited for. A failure is left for each step to report.
    pub(crate) async fn prefetch_routes(&self) {
        self.router.routes_so_far().await.ok();
    }

    /// Sends a mutation. If the tools must be listed first and that takes longer than `wait`, the mutation is not
    /// sent, because its intent is then past its deadline.
    pub(crate) async fn dispatch(self: &Arc<Self>, request: &Request, wait: Duration) -> Result<Reply, CallError> {
        let Some(listed) = within(wait, self.router.routes_for(request.tool())).await else {
            return Err(CallError::not_sent("its tools were not listed in time"));
        };
        listed.map_err(CallError::not_sent)?;
        self.call(request).await
    }

    pub(crate) async fn call(self: &Arc<Self>, request: &Request) -> Result<Reply, CallError> {
        #[cfg(feature = "files")]
        let prepare = |request: &Request| crate::files::with_ledger(request, self);
        #[cfg(not(feature = "files"))]
        let prepare = |_: &Request| None;
        self.router.call(request, prepare).await
    }
}

impl Drop for SharedJournal {
    fn drop(&mut self) {
        let mut journals = self.host.journals();
        if journals.get(&self.session).is_some_and(|known| known.strong_count() == 0) {
            journals.remove(&self.session);
        }
    }
}
