//! An MCP server that is kept available: one connection at a time, opened again when it has ended.
//!
//! A connection is opened only before a request, never in the middle of one, so nothing is resent.

use std::fmt;
use std::sync::{Arc, Mutex};

use belay::exact::Json;
use belay::{Code, Error};
use futures_util::FutureExt as _;
use futures_util::future::{self, BoxFuture};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::connection::{Connection, ServerInfo};
use super::delivery::LinkError;
use super::inbox::{Events, Inbox};
use super::link::{Outgoing, Wire, detach};
use super::served::Listing;
use super::server_subscriptions::{self, ServerSubscriptions};
use super::settings::Settings;
use crate::protocol::{LISTS, Notification, Object, lock};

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

    pub(super) fn start(settings: Settings) -> Self {
        let closed = CancellationToken::new();
        let close_when_dropped = Arc::new(closed.clone().drop_guard());
        let shared = Shared {
            settings,
            events: Arc::new(Events::new()),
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

    pub(crate) fn is_running(&self) -> bool {
        self.0.usable().is_some()
    }

    /// Starts the server again if it has ended.
    pub(crate) async fn ensure_connected(&self) -> Result<(), Error> {
        self.connection().await.map(drop)
    }

    pub(crate) async fn request(&self, outgoing: Outgoing<'_>) -> Result<Object, LinkError> {
        self.connection().await.map_err(|error| LinkError::NotSent(error.to_string()))?.link.request(outgoing).await
    }

    /// Returns the entries that all pages of `method` hold under `key`.
    pub(crate) async fn list(&self, method: &str, key: &str) -> Result<Vec<Json>, LinkError> {
        self.connection().await.map_err(|error| LinkError::NotSent(error.to_string()))?.link.list(method, key).await
    }

    pub(super) fn current(&self) -> Option<Arc<Connection>> {
        lock(&self.0.current).clone()
    }

    pub(super) async fn connection(&self) -> Result<Arc<Connection>, Error> {
        if let Some(connection) = self.0.usable() {
            return Ok(connection);
        }
        self.attempt().await?;
        self.current().ok_or_else(|| self.0.closed_error())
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
    fn usable(&self) -> Option<Arc<Connection>> {
        lock(&self.current).clone().filter(|connection| connection.is_usable())
    }

    async fn reconnect(&self) -> Result<(), Error> {
        let Self { settings, events, closed, .. } = self;
        if closed.is_cancelled() {
            return Err(self.closed_error());
        }
        if self.usable().is_some() {
            return Ok(());
        }
        // Two copies of a server must not work on the same files.
        let old = lock(&self.current).clone();
        if let Some(Wire::Pipes(pipes)) = old.as_ref().map(|old| &old.link.wire) {
            pipes.gone().await;
        }
        let new = Arc::new(open(settings, events, closed).await?);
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
