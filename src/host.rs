//! What all the handles of one governor share: the store, the transports, and the open journals.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, RwLock, Weak};
use std::time::Duration;

use belay_core::{
    CallError, Catalog, Code, Error, Journal, Machine, Reply, Request, RequestId, Rules, SessionId, Timestamp, ToolInfo,
};
use futures_util::FutureExt as _;
use tokio::sync::OnceCell;

use crate::driver::{self, within};
use crate::{Store, Transport};

pub(crate) type Clock = Box<dyn Fn() -> Timestamp + Send + Sync>;
pub(crate) type Random = Box<dyn Fn(&mut [u8]) + Send + Sync>;

pub(crate) struct Host {
    pub(crate) rules: Rules,
    pub(crate) store: Box<dyn Store>,
    transports: Vec<Box<dyn Transport>>,
    clock: Clock,
    /// `None` is the system's.
    random: Option<Random>,
    routes: RwLock<Option<Arc<Routes>>>,
    /// Held while the transports are listed, so that an older listing never replaces a newer one.
    listing: tokio::sync::Mutex<()>,
    /// Sessions and operators in one process share a journal, so that neither rereads the ledger.
    journals: Mutex<HashMap<SessionId, Weak<Shared>>>,
}

/// One listing of the transports' tools.
pub(crate) struct Routes {
    tools: Vec<ToolInfo>,
    /// Made when an agent first needs it. A rewind does not, and so pins nothing.
    catalog: OnceCell<Arc<Catalog>>,
    /// The position of each tool's transport.
    by_tool: HashMap<String, usize>,
}

/// One session's journal.
pub(crate) struct Shared {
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
            transports,
            clock,
            random,
            routes: RwLock::default(),
            listing: Default::default(),
            journals: Mutex::default(),
        }
    }

    pub(crate) fn now(&self) -> Timestamp {
        (self.clock)()
    }

    /// Returns the journal of an existing session, or with `None` of a new one.
    pub(crate) fn journal(self: &Arc<Self>, session: Option<&SessionId>) -> Result<Arc<Shared>, Error> {
        let seed = random_from(self.random.as_ref())?;
        let mut journals = self.journals();
        if let Some(shared) = session.and_then(|session| journals.get(session)?.upgrade()) {
            return Ok(shared);
        }
        let journal = session.map_or_else(|| Journal::new(seed), |session| Journal::of(session.clone(), seed));
        let shared =
            Arc::new(Shared { host: self.clone(), session: journal.session().clone(), journal: journal.into() });
        journals.insert(shared.session.clone(), Arc::downgrade(&shared));
        Ok(shared)
    }

    fn journals(&self) -> MutexGuard<'_, HashMap<SessionId, Weak<Shared>>> {
        self.journals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn listed(&self) -> Option<Arc<Routes>> {
        self.routes.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Lists the transports' tools if that has not been done yet, or `again`.
    async fn routes(&self, again: bool) -> Result<Arc<Routes>, Error> {
        if let Some(routes) = self.listed().filter(|_| !again) {
            return Ok(routes);
        }
        let _listing = self.listing.lock().await;
        if let Some(routes) = self.listed().filter(|_| !again) {
            return Ok(routes);
        }
        // Boxed, so that what happens once does not make every call's future large.
        let routes = Arc::new(self.list().boxed().await?);
        *self.routes.write().unwrap_or_else(PoisonError::into_inner) = Some(routes.clone());
        Ok(routes)
    }

    pub(crate) async fn catalog(self: &Arc<Self>, again: bool) -> Result<Arc<Catalog>, Error> {
        let routes = self.routes(again).await?;
        if let Some(catalog) = routes.catalog.get() {
            return Ok(catalog.clone());
        }
        let make = async || {
            self.rules.check_with_tools(&routes.tools)?;
            driver::run(self.journal(None)?, None, Machine::catalog(routes.tools.clone(), self.rules.limits()))
                .await
                .map(Arc::new)
        };
        routes.catalog.get_or_try_init(make).boxed().await.cloned()
    }

    pub(crate) async fn check(&self) -> Result<(), Error> {
        self.rules.check_with_tools(&self.routes(false).await?.tools)
    }

    async fn list(&self) -> Result<Routes, Error> {
        let (mut tools, mut by_tool) = (Vec::new(), HashMap::new());
        for (at, transport) in self.transports.iter().enumerate() {
            let listed = within(self.rules.limits().deadline, contain(async { transport.tools().await })).await;
            let listed = listed.unwrap_or_else(|| Err(CallError::lost("no answer before the deadline")));
            let listed = listed.map_err(|error| {
                Error::new(Code::UpstreamUnavailable, format!("a transport could not list its tools: {error}"))
            })?;
            by_tool.extend(listed.iter().map(|tool| (tool.name.clone(), at)));
            tools.extend(listed);
        }
        if by_tool.len() < tools.len() {
            // It gives the error that names the tool.
            Catalog::new(&tools)?;
        }
        Ok(Routes { tools, catalog: OnceCell::new(), by_tool })
    }

    /// Lists the tools ahead of a rewind, so that no listing comes between an undo call's intent and its sending.
    /// A failure is left for each step to report.
    pub(crate) async fn prepare(&self) {
        self.routes(false).await.ok();
    }

    /// Sends a mutation, unless the tools have yet to be listed and that takes longer than its intent is good for.
    pub(crate) async fn dispatch(&self, request: &Request, good_for: Duration) -> Result<Reply, CallError> {
        let listed = within(good_for, self.routes(false)).await;
        listed.ok_or_else(|| CallError::not_sent("its tools were not listed in time"))?.map_err(CallError::not_sent)?;
        self.call(request).await
    }

    /// The only place where a call reaches a transport.
    pub(crate) async fn call(&self, request: &Request) -> Result<Reply, CallError> {
        let routes = self.routes(false).await.map_err(CallError::not_sent)?;
        match request.route(|name| routes.by_tool.get(name)).and_then(|at| self.transports.get(*at)) {
            Some(transport) => contain(async { transport.call(request).await }).await,
            None => Err(CallError::not_sent(format!(
                "no transport offers `{}`; add one that does to the governor",
                request.tool()
            ))),
        }
    }
}

/// A tool that panics may have done part of its work, so a panic is a lost answer.
async fn contain<T>(call: impl Future<Output = Result<T, CallError>>) -> Result<T, CallError> {
    AssertUnwindSafe(call).catch_unwind().await.unwrap_or_else(|panic| {
        let said = panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
        Err(CallError::lost(format!("it panicked: {}", said.unwrap_or("no message"))))
    })
}

impl Drop for Shared {
    fn drop(&mut self) {
        let mut journals = self.host.journals();
        if journals.get(&self.session).is_some_and(|known| known.strong_count() == 0) {
            journals.remove(&self.session);
        }
    }
}

/// Makes a random id for [`Call::request_id`](crate::Call::request_id).
///
/// # Errors
/// If the system gives no random bytes.
pub fn new_request_id() -> Result<RequestId, Error> {
    random().map(RequestId::from_seed)
}

pub(crate) fn random_from<const N: usize>(source: Option<&Random>) -> Result<[u8; N], Error> {
    let Some(fill) = source else { return random() };
    let mut bytes = [0; N];
    fill(&mut bytes);
    Ok(bytes)
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    let failed = |error| {
        Error::new(
            Code::InvalidRequest,
            format!("the system gives no random bytes ({error}); allow this process to ask for them"),
        )
    };
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(failed)
}
