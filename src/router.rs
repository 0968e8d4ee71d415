//! Lists the transports' tools, and takes each request to its transport.
//!
//! The transports without a name are listed together, and all must answer. Each named server is listed in a task of its
//! own, so that one which is down or slow holds up only the calls to it.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use belay_core::{CallError, Catalog, Code, Error, Reply, Request, ToolInfo, named};
use futures_util::FutureExt as _;
use futures_util::future::join_all;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout_at};

use crate::timeout::within;
use crate::transport::Transport;

/// How long a list of all tools waits for a named server.
const PATIENCE: Duration = Duration::from_secs(10);
/// The place of the transports without a name, in [`Router::groups`].
const UNNAMED: usize = 0;

pub(crate) struct Router {
    groups: Vec<Group>,
    state: RwLock<State>,
    /// How long a transport has to list its tools.
    deadline: Duration,
}

/// The transports of one named server, or all those without a name.
pub(crate) struct Group {
    pub(crate) name: Option<String>,
    pub(crate) transports: Vec<Box<dyn Transport>>,
    /// Held while they are listed, so that an older listing never replaces a newer one.
    listing: tokio::sync::Mutex<()>,
}

struct State {
    /// One for each group.
    listings: Vec<Listing>,
    /// `None` until the transports without a name are first listed.
    routes: Option<Arc<Routes>>,
}

#[derive(Default)]
struct Listing {
    /// Each with the place of its transport in the group.
    tools: Vec<(ToolInfo, usize)>,
    failure: Option<Error>,
    /// How many listings have ended.
    count: u64,
    running_since: Option<Instant>,
}

/// The tools of all transports, as they were last listed.
pub(crate) struct Routes {
    pub(crate) tools: Vec<ToolInfo>,
    /// No named server is missing from them.
    pub(crate) is_complete: bool,
    /// Made when an agent first needs it. A rewind needs no catalog, and so pins no tool.
    pub(crate) catalog: OnceCell<Arc<Catalog>>,
    /// The place of each tool's group, and of its transport in that.
    by_tool: HashMap<String, (usize, usize)>,
}

impl Group {
    /// Puts transports into their groups, with the unnamed one first.
    pub(crate) fn all_of(transports: Vec<(Option<String>, Box<dyn Transport>)>) -> Vec<Self> {
        let empty = |name| Self { name, transports: Vec::new(), listing: Default::default() };
        let mut groups = vec![empty(None)];
        for (name, transport) in transports {
            match groups.iter_mut().find(|group| group.name == name) {
                Some(group) => group.transports.push(transport),
                None => groups.push(Self { transports: vec![transport], ..empty(name) }),
            }
        }
        groups
    }
}

impl Listing {
    fn is_whole(&self) -> bool {
        self.count > 0 && self.failure.is_none()
    }
}

impl Router {
    pub(crate) fn new(groups: Vec<Group>, deadline: Duration) -> Self {
        let listings = groups.iter().map(|_| Listing::default()).collect();
        Self { groups, state: RwLock::new(State { listings, routes: None }), deadline }
    }

    fn read(&self) -> RwLockReadGuard<'_, State> {
        self.state.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, State> {
        self.state.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn cached(&self) -> Option<Arc<Routes>> {
        self.read().routes.clone()
    }

    /// Returns the routes as they are, once the transports without a name have been listed.
    pub(crate) async fn routes_so_far(self: &Arc<Self>) -> Result<Arc<Routes>, Error> {
        match self.cached() {
            Some(routes) => Ok(routes),
            // Boxed, so that what happens once does not make every call's future large.
            None => self.list_first().boxed().await,
        }
    }

    async fn list_first(self: &Arc<Self>) -> Result<Arc<Routes>, Error> {
        self.start_listing(|listing| listing.count == 0 && listing.running_since.is_none());
        let _listing = self.groups[UNNAMED].listing.lock().await;
        // Another caller may have listed the tools while this one waited for the lock.
        match self.cached() {
            Some(routes) => Ok(routes),
            None => self.list_unnamed().await,
        }
    }

    /// Returns the routes of all the transports that can be listed in good time.
    pub(crate) async fn routes(self: &Arc<Self>) -> Result<Arc<Routes>, Error> {
        let routes = self.routes_so_far().await?;
        if routes.is_complete {
            return Ok(routes);
        }
        self.wait_for_named(self.start_listing(|listing| !listing.is_whole())).boxed().await;
        self.routes_so_far().await
    }

    /// Lists all tools again.
    pub(crate) async fn refresh(self: &Arc<Self>) -> Result<Arc<Routes>, Error> {
        let started = self.start_listing(|_| true);
        {
            let _listing = self.groups[UNNAMED].listing.lock().await;
            self.list_unnamed().boxed().await?;
        }
        self.wait_for_named(started).boxed().await;
        self.routes_so_far().await
    }

    /// Returns routes that have all the tools of this tool's server, or at least that tool.
    pub(crate) async fn routes_for(self: &Arc<Self>, tool: &str) -> Result<Arc<Routes>, Error> {
        let routes = self.routes_so_far().await?;
        if routes.is_complete || routes.by_tool.contains_key(tool) {
            return Ok(routes);
        }
        let Some(at) = self.group_of(tool) else { return Ok(routes) };
        let (count, is_whole) = {
            let listing = &self.read().listings[at];
            (listing.count, listing.is_whole())
        };
        if !is_whole {
            self.list_named(at, count).boxed().await;
        }
        let routes = self.routes_so_far().await?;
        let failure = self.read().listings[at].failure.clone();
        failure.filter(|_| !routes.by_tool.contains_key(tool)).map_or(Ok(routes), Err)
    }

    fn group_of(&self, tool: &str) -> Option<usize> {
        let (server, _) = named::split(tool)?;
        self.groups.iter().position(|group| group.name.as_deref() == Some(server))
    }

    /// Has each named server listed for which `is_due` holds. Returns their tasks, each with how long it is worth waiting for.
    fn start_listing(
        self: &Arc<Self>,
        is_due: impl Fn(&Listing) -> bool,
    ) -> Vec<(tokio::task::JoinHandle<()>, Instant)> {
        let mut tasks = Vec::new();
        for (at, listing) in self.write().listings.iter_mut().enumerate().skip(1).filter(|(_, listing)| is_due(listing))
        {
            // A whole listing that is being renewed may have begun before the change that this one is asked for.
            let seen = listing.count + u64::from(listing.is_whole() && listing.running_since.is_some());
            let until = *listing.running_since.get_or_insert_with(Instant::now) + PATIENCE;
            let router = self.clone();
            tasks.push((tokio::spawn(async move { router.list_named(at, seen).await }), until));
        }
        tasks
    }

    async fn wait_for_named(&self, tasks: Vec<(tokio::task::JoinHandle<()>, Instant)>) {
        // One that is late goes on, and a later list has its tools.
        join_all(tasks.into_iter().map(|(task, until)| timeout_at(until, task))).await;
    }

    /// Lists a named server, unless more than `seen` listings of it have ended by the time that its turn comes.
    async fn list_named(&self, at: usize, seen: u64) {
        let _listing = self.groups[at].listing.lock().await;
        if self.read().listings[at].count > seen {
            return;
        }
        self.write().listings[at].running_since.get_or_insert_with(Instant::now);
        let (tools, failure) = self.list(at).await;
        let mut state = self.write();
        // New routes need a new catalog, which a server that stays down must not make the others pay for.
        let is_still_down = failure.is_some() && !state.listings[at].is_whole() && state.listings[at].tools == tools;
        state.listings[at] = Listing { tools, failure, count: state.listings[at].count + 1, running_since: None };
        if state.routes.is_some() && !is_still_down {
            state.publish();
        }
    }

    /// The caller holds the group's lock. After a failure the earlier routes stay.
    async fn list_unnamed(&self) -> Result<Arc<Routes>, Error> {
        let (tools, failure) = self.list(UNNAMED).await;
        if let Some(failure) = failure {
            return Err(failure);
        }
        if let Some((ToolInfo { name, .. }, _)) = tools.iter().find(|(tool, _)| self.group_of(&tool.name).is_some()) {
            let message =
                format!("the tool {name:?} is named like one of a named server; give that server another name");
            return Err(Error::new(Code::InvalidRequest, message));
        }
        let mut state = self.write();
        state.listings[UNNAMED] = Listing { tools, count: 1, ..Listing::default() };
        Ok(state.publish())
    }

    /// Returns the tools of those of a group's transports that answer, and the first failure.
    async fn list(&self, at: usize) -> (Vec<(ToolInfo, usize)>, Option<Error>) {
        let Group { name, transports, .. } = &self.groups[at];
        let mut tools = Vec::new();
        let mut failure = None;
        for (place, transport) in transports.iter().enumerate() {
            let listed = within(self.deadline, catch_panic(async { transport.tools().await })).await;
            match listed.unwrap_or_else(|| Err(CallError::lost("no answer before the deadline"))) {
                Ok(listed) => tools.extend(listed.into_iter().map(|tool| (tool, place))),
                Err(error) if name.is_none() => return (Vec::new(), Some(unlisted("a transport", error))),
                Err(error) => {
                    let subject = format!("the server `{}`", name.as_deref().unwrap_or_default());
                    failure.get_or_insert_with(|| unlisted(&subject, error));
                }
            }
        }
        if let Some(server) = name {
            // Such a tool would not have its server's name first, and so escape the rules on that.
            tools.retain(|(tool, _)| tool.internal || !named::is_reserved(&tool.name));
            for (tool, _) in &mut tools {
                tool.name = named::qualify(server, &tool.name);
            }
        }
        match Catalog::check_listing(tools.iter().map(|(tool, _)| tool)) {
            Ok(()) => (tools, failure),
            Err(error) => (Vec::new(), Some(error)),
        }
    }

    /// The only place where a call reaches a transport. `prepare` sees the request as the transport will.
    pub(crate) async fn call(
        self: &Arc<Self>,
        request: &Request,
        prepare: impl FnOnce(&Request) -> Option<Request>,
    ) -> Result<Reply, CallError> {
        let routes = self.routes_for(request.tool()).await.map_err(CallError::not_sent)?;
        let Some(&(at, place)) = request.route(|name| routes.by_tool.get(name)) else {
            let message = format!("no transport offers `{}`; add one that does to the governor", request.tool());
            return Err(CallError::not_sent(message));
        };
        let bare_name = named::split(request.tool()).filter(|_| at != UNNAMED);
        let bare = bare_name.map(|(_, tool)| request.clone().for_tool(tool));
        let request = bare.as_ref().unwrap_or(request);
        let prepared = prepare(request);
        let transport = &self.groups[at].transports[place];
        catch_panic(async { transport.call(prepared.as_ref().unwrap_or(request)).await }).await
    }
}

impl State {
    fn publish(&mut self) -> Arc<Routes> {
        let mut tools = Vec::new();
        let mut by_tool = HashMap::new();
        for (at, listing) in self.listings.iter().enumerate() {
            for (tool, place) in &listing.tools {
                by_tool.insert(tool.name.clone(), (at, *place));
                tools.push(tool.clone());
            }
        }
        let is_complete = self.listings.iter().all(Listing::is_whole);
        self.routes.insert(Arc::new(Routes { tools, is_complete, catalog: OnceCell::new(), by_tool })).clone()
    }
}

fn unlisted(subject: &str, error: CallError) -> Error {
    Error::new(Code::UpstreamUnavailable, format!("{subject} could not list its tools: {error}")).with_source(error)
}

/// A tool that panics may have done part of its work, so a panic is a lost answer.
async fn catch_panic<T>(call: impl Future<Output = Result<T, CallError>>) -> Result<T, CallError> {
    AssertUnwindSafe(call).catch_unwind().await.unwrap_or_else(|panic| {
        let message =
            panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
        Err(CallError::lost(format!("it panicked: {}", message.unwrap_or("no message"))))
    })
}
