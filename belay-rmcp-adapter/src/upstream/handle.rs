//! An MCP server that is kept available: one connection at a time, opened again when it has ended.
//!
//! A connection is opened only before a request, never in the middle of one, so nothing is resent.

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use belay::exact::Json;
use belay::{Code, Error};
use futures_util::FutureExt as _;
use futures_util::future::{self, BoxFuture};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::audience::Audience;
use super::connection::{Connection, ServerInfo};
use super::delivery::LinkError;
use super::inbox::{Events, Inbox};
use super::link::{Outgoing, Wire, detach};
use super::served::Listing;
use super::server_subscriptions::{self, ServerSubscriptions};
use super::settings::Settings;
use crate::input::{Asker, Offers};
use crate::protocol::{LISTS, Notification, Object, TASKS_EXTENSION, lock, notification};

/// How long the requests on an outdated connection have to finish.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
const DRAIN_PAUSE: Duration = Duration::from_millis(5);

/// An MCP server, as a [`belay::Transport`]. Clones share one connection.
///
/// If the server dies, calls in flight are lost, and it is started again for the next call. No call
/// is ever sent twice.
///
/// ```no_run
/// # async fn run() -> Result<(), belay::Error> {
/// let upstream = belay_rmcp_adapter::Upstream::child("python3", ["server.py"]).connect().await?;
/// let governor = belay::Governor::builder().transport(upstream.clone()).build()?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Upstream(pub(super) Arc<Shared>, #[expect(dead_code, reason = "it acts when dropped")] Arc<DropGuard>);

/// One try at connecting, whose result all who wait for it share.
type Attempt = future::Shared<BoxFuture<'static, Result<(), Error>>>;

pub(super) struct Shared {
    pub(super) settings: Settings,
    events: Arc<Events>,
    /// The newest connection, which may have ended.
    current: Mutex<Option<Arc<Connection>>>,
    /// The newest attempt, which may be over.
    attempt: Mutex<Option<Attempt>>,
    /// Cancelled by `close`, and when the last handle is dropped.
    closed: CancellationToken,
    pub(super) server_subscriptions: Mutex<ServerSubscriptions>,
    pub(super) listing: Mutex<Listing>,
}

impl Upstream {
    /// Waits until the server has [started](super::UpstreamBuilder::start), or has failed to. It does not try again.
    /// The future may be dropped at any time.
    ///
    /// # Errors
    /// [`Code::UpstreamUnavailable`] if the latest try at starting or reaching the server failed.
    pub async fn started(&self) -> Result<(), Error> {
        let attempt = lock(&self.0.attempt).clone();
        attempt.unwrap_or_else(|| self.attempt()).await
    }

    /// Ends the connection for good, and a child's whole process group with it, in about a second
    /// at most. Calls in flight are lost. If the future is dropped, a child ends with the last clone.
    pub async fn close(&self) {
        self.0.closed.cancel();
        // An attempt in progress sees `closed`, gives up, and ends the process that it started.
        self.started().await.ok();
        if let Some(connection) = self.current() {
            connection.link.close().await;
        }
    }

    pub(super) fn start(settings: Settings, audience: Audience) -> Self {
        let closed = CancellationToken::new();
        let close_when_dropped = Arc::new(closed.clone().drop_guard());
        let shared = Shared {
            settings,
            events: Arc::new(Events::with_audience(audience)),
            current: Mutex::default(),
            attempt: Mutex::default(),
            closed,
            server_subscriptions: Mutex::default(),
            listing: Mutex::default(),
        };
        let upstream = Self(Arc::new(shared), close_when_dropped);
        drop(upstream.attempt());
        upstream
    }

    pub(crate) fn events(&self) -> &Events {
        &self.0.events
    }

    /// Returns what the server last said of itself, if it has ever started.
    pub(crate) fn server_info(&self) -> Option<ServerInfo> {
        Some(self.current()?.server_info.clone())
    }

    /// Says whether the server can run a tool as a task, or has not started yet.
    pub(crate) fn may_have_tasks(&self) -> bool {
        self.current().is_none_or(|connection| {
            let capabilities = &connection.server_info.capabilities;
            capabilities["tasks"]["requests"]["tools"]["call"].is_object()
                || capabilities["extensions"][TASKS_EXTENSION].is_object()
        })
    }

    pub(crate) fn is_running(&self) -> bool {
        self.0.usable(false).is_some()
    }

    /// Counts a proxy among those that stand in front of the server, until it [leaves](Self::leave).
    pub(crate) fn join(&self, proxy: u64) {
        self.events().audience.join(proxy);
    }

    pub(crate) fn leave(&self, proxy: u64) {
        self.events().audience.leave(proxy);
    }

    /// Notes what a client of that proxy offers. `only` is the way to it, if the proxy has no other client.
    pub(crate) fn introduce(&self, proxy: u64, offers: &Offers, only: Option<&Asker>) {
        self.events().audience.greet(proxy, offers, only);
        if self.current().is_some_and(|connection| connection.is_usable() && connection.is_outdated()) {
            drop(self.attempt());
        }
    }

    /// Tells a server that knows of its client's roots that they have changed.
    pub(crate) fn roots_changed(&self) {
        if let Some(connection) = self.0.usable(false)
            && connection.link.inbox.declared.get().is_some_and(Offers::has_roots)
        {
            connection.link.send(Notification::new(notification::ROOTS_CHANGED, Json::Null).into_message());
        }
    }

    /// Starts the server again if it has ended.
    pub(crate) async fn ensure_connected(&self) -> Result<(), Error> {
        self.connection().await.map(drop)
    }

    pub(crate) async fn request(&self, outgoing: Outgoing<'_>) -> Result<Object, LinkError> {
        self.connection().await.map_err(|error| LinkError::NotSent(error.to_string()))?.link.follow(outgoing).await
    }

    /// Returns the entries that all pages of `method` hold under `key`.
    pub(crate) async fn list(&self, method: &str, key: &str) -> Result<Vec<Json>, LinkError> {
        self.connection().await.map_err(|error| LinkError::NotSent(error.to_string()))?.link.list(method, key).await
    }

    pub(super) fn current(&self) -> Option<Arc<Connection>> {
        lock(&self.0.current).clone()
    }

    pub(super) async fn connection(&self) -> Result<Arc<Connection>, Error> {
        self.connect(false).await
    }

    /// Returns a connection that will not be replaced for as long as it lasts.
    pub(super) async fn connection_for_call(&self) -> Result<Arc<Connection>, Error> {
        self.connect(true).await
    }

    async fn connect(&self, is_for_call: bool) -> Result<Arc<Connection>, Error> {
        if let Some(connection) = self.0.usable(is_for_call) {
            return Ok(connection);
        }
        self.attempt().await?;
        // A server that has ended again at once is not started over and over. Its requests fail as unsent.
        self.0.claim(is_for_call, |_| true).ok_or_else(|| self.0.closed_error())
    }

    /// Returns the attempt in progress, or begins one. It runs as a task, so that a caller that stops waiting does not
    /// end a slow server half way through its start.
    fn attempt(&self) -> Attempt {
        let mut newest = lock(&self.0.attempt);
        if let Some(attempt) = newest.as_ref().filter(|attempt| attempt.peek().is_none()) {
            return attempt.clone();
        }
        let (done, result) = tokio::sync::oneshot::channel();
        let dropped = self.0.closed_error();
        let attempt = result.map(|result| result.unwrap_or(Err(dropped))).boxed().shared();
        let shared = self.0.clone();
        let finished = attempt.clone();
        detach(async move {
            done.send(shared.reconnect().await).ok();
            // Polling it marks the attempt as over, even if nobody waits for it.
            finished.await.ok();
        });
        newest.insert(attempt).clone()
    }
}

impl Shared {
    fn usable(&self, is_for_call: bool) -> Option<Arc<Connection>> {
        self.claim(is_for_call, |connection| connection.is_usable() && !connection.is_outdated())
    }

    /// Marks the connection under the lock, so that none is given a call and replaced as well.
    fn claim(&self, is_for_call: bool, is_fit: impl FnOnce(&Connection) -> bool) -> Option<Arc<Connection>> {
        let current = lock(&self.current);
        let connection = current.as_ref().filter(|connection| is_fit(connection))?;
        connection.has_calls.fetch_or(is_for_call, Ordering::SeqCst);
        Some(connection.clone())
    }

    async fn reconnect(&self) -> Result<(), Error> {
        let Self { settings, events, closed, .. } = self;
        if closed.is_cancelled() {
            return Err(self.closed_error());
        }
        let (old, is_outdated) = {
            let current = lock(&self.current);
            let running = current.as_ref().filter(|connection| connection.is_usable());
            match running {
                Some(connection) if connection.is_outdated() => connection.link.inbox.retired.cancel(),
                Some(_) => return Ok(()),
                None => {}
            }
            (current.clone(), running.is_some())
        };
        if let Some(old) = &old {
            if is_outdated {
                closed.run_until_cancelled(tokio::time::timeout(DRAIN_TIMEOUT, drain(old))).await;
                old.link.close().await;
            }
            // Two copies of a server must not work on the same files.
            if let Wire::Pipes(pipes) = &old.link.wire {
                pipes.gone().await;
            }
        }
        let mut new = open(settings, events, closed).await?;
        // A client has come while the server was starting.
        if new.is_outdated() {
            new.link.close().await;
            new = open(settings, events, closed).await?;
        }
        let new = Arc::new(new);
        closed.run_until_cancelled(server_subscriptions::restore(&self.server_subscriptions, &new)).await;
        // The new server may have other tools. Publish that under the lock, so that no call uses the new connection
        // with the old listing, and whoever hears of it finds the server running.
        let mut current = lock(&self.current);
        for (.., changed) in LISTS {
            events.publish(Notification::new(changed, Json::Null));
        }
        *current = Some(new);
        Ok(())
    }

    fn closed_error(&self) -> Error {
        let message = format!("the connection to `{}` was closed; connect again", self.settings.name);
        Error::new(Code::UpstreamUnavailable, message)
    }
}

/// Waits until no request holds the connection, which leaves the upstream's own reference and the caller's.
async fn drain(connection: &Arc<Connection>) {
    while Arc::strong_count(connection) > 2 {
        tokio::time::sleep(DRAIN_PAUSE).await;
    }
}

async fn open(settings: &Settings, events: &Arc<Events>, closed: &CancellationToken) -> Result<Connection, Error> {
    let inbox = Arc::new(Inbox::new(events.clone()));
    Connection::open(&settings.destination, inbox, settings.start_timeout, closed).await.map_err(|cause| {
        Error::new(Code::UpstreamUnavailable, format!("cannot connect to the MCP server `{}`: {cause}", settings.name))
    })
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Upstream").field(&self.0.settings.name).finish()
    }
}
