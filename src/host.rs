//! What all the handles of one governor share: the store, the transports, and the open journals.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, Weak};
use std::time::Duration;

use belay_core::{
    CallError, Catalog, Code, Error, Journal, Machine, Reply, Request, Rules, SessionId, Timestamp, ToolInfo,
};
use futures_util::FutureExt as _;
use tokio::sync::OnceCell;

use crate::driver;
use crate::news::News;
use crate::random::{Random, random_from};
use crate::store::Store;
use crate::timeout::within;
use crate::transport::Transport;

pub(crate) type Clock = Box<dyn Fn() -> Timestamp + Send + Sync>;

pub(crate) struct Host {
    pub(crate) rules: Rules,
    pub(crate) store: Box<dyn Store>,
    pub(crate) news: News,
    transports: Vec<Box<dyn Transport>>,
    clock: Clock,
    /// `None` means the operating system's random bytes.
    random: Option<Random>,
    /// `None` until the transports are first listed.
    routes: RwLock<Option<Arc<Routes>>>,
    /// Held while the transports are listed, so that an older listing never replaces a newer one.
    listing: tokio::sync::Mutex<()>,
    /// Sessions and operators in one process share a journal, so that neither rereads the ledger.
    journals: Mutex<HashMap<SessionId, Weak<SharedJournal>>>,
    /// Set once the ledger is known to say from when its index of activity is complete.
    index_started: OnceCell<()>,
}

/// One listing of the transports' tools.
pub(crate) struct Routes {
    pub(crate) tools: Vec<ToolInfo>,
    /// Made when an agent first needs it. A rewind needs no catalog, and so pins no tool.
    pub(crate) catalog: OnceCell<Arc<Catalog>>,
    /// The index of each tool's transport in `Host::transports`.
    by_tool: HashMap<String, usize>,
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
        transports: Vec<Box<dyn Transport>>,
        clock: Clock,
        random: Option<Random>,
    ) -> Self {
        Self {
            rules,
            store,
            news: News::default(),
            transports,
            clock,
            random,
            routes: RwLock::default(),
            listing: Default::default(),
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

    fn cached_routes(&self) -> Option<Arc<Routes>> {
        self.routes.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Returns the latest listing of the transports' tools, and makes the first listing if there is none.
    pub(crate) async fn routes(&self) -> Result<Arc<Routes>, Error> {
        if let Some(routes) = self.cached_routes() {
            return Ok(routes);
        }
        let _listing = self.listing.lock().await;
        // Another caller may have listed the tools while this one waited for the lock.
        if let Some(routes) = self.cached_routes() {
            return Ok(routes);
        }
        // Boxed, so that what happens once does not make every call's future large.
        self.list_and_cache().boxed().await
    }

    /// Lists the transports' tools again.
    pub(crate) async fn refresh_routes(&self) -> Result<Arc<Routes>, Error> {
        let _listing = self.listing.lock().await;
        self.list_and_cache().boxed().await
    }

    /// Checks the policy and the contracts against the transports' tools.
    pub(crate) async fn check(&self) -> Result<(), Error> {
        self.rules.check_with_tools(&self.routes().await?.tools)
    }

    /// The caller holds the `listing` lock.
    async fn list_and_cache(&self) -> Result<Arc<Routes>, Error> {
        let mut tools = Vec::new();
        let mut by_tool = HashMap::new();
        for (index, transport) in self.transports.iter().enumerate() {
            let listed = within(self.rules.limits().deadline, catch_panic(async { transport.tools().await })).await;
            let listed = listed.unwrap_or_else(|| Err(CallError::lost("no answer before the deadline")));
            let listed = listed.map_err(|error| {
                Error::new(Code::UpstreamUnavailable, format!("a transport could not list its tools: {error}"))
                    .with_source(error)
            })?;
            by_tool.extend(listed.iter().map(|tool| (tool.name.clone(), index)));
            tools.extend(listed);
        }
        if by_tool.len() < tools.len() {
            // Two tools have the same name. `Catalog::new` fails with the error that says which.
            Catalog::new(&tools)?;
        }
        let routes = Arc::new(Routes { tools, catalog: OnceCell::new(), by_tool });
        *self.routes.write().unwrap_or_else(PoisonError::into_inner) = Some(routes.clone());
        Ok(routes)
    }

    /// Lists the tools ahead of a rewind, so that no listing comes between an undo call's intent and its sending.
    /// A failure is left for each step to report.
    pub(crate) async fn prefetch_routes(&self) -> Option<Arc<Routes>> {
        self.routes().await.ok()
    }

    /// Sends a mutation. If the tools must be listed first and that takes longer than `wait`, the mutation is not
    /// sent, because its intent is then past its deadline.
    pub(crate) async fn dispatch(self: &Arc<Self>, request: &Request, wait: Duration) -> Result<Reply, CallError> {
        let Some(listed) = within(wait, self.routes()).await else {
            return Err(CallError::not_sent("its tools were not listed in time"));
        };
        listed.map_err(CallError::not_sent)?;
        self.call(request).await
    }

    /// The only place where a call reaches a transport.
    pub(crate) async fn call(self: &Arc<Self>, request: &Request) -> Result<Reply, CallError> {
        #[cfg(feature = "files")]
        let with_ledger = crate::files::with_ledger(request, self);
        #[cfg(feature = "files")]
        let request = with_ledger.as_ref().unwrap_or(request);
        let routes = self.routes().await.map_err(CallError::not_sent)?;
        match request.route(|name| routes.by_tool.get(name)).and_then(|index| self.transports.get(*index)) {
            Some(transport) => catch_panic(async { transport.call(request).await }).await,
            None => Err(CallError::not_sent(format!(
                "no transport offers `{}`; add one that does to the governor",
                request.tool()
            ))),
        }
    }
}

/// A tool that panics may have done part of its work, so a panic is a lost answer.
async fn catch_panic<T>(call: impl Future<Output = Result<T, CallError>>) -> Result<T, CallError> {
    AssertUnwindSafe(call).catch_unwind().await.unwrap_or_else(|panic| {
        let message =
            panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
        Err(CallError::lost(format!("it panicked: {}", message.unwrap_or("no message"))))
    })
}

impl Drop for SharedJournal {
    fn drop(&mut self) {
        let mut journals = self.host.journals();
        if journals.get(&self.session).is_some_and(|known| known.strong_count() == 0) {
            journals.remove(&self.session);
        }
    }
}
