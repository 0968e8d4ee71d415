//! An MCP server that is kept available: one connection at a time, opened again when it has ended.
//!
//! A connection is opened only before a request, never in the middle of one, so nothing is resent.

use std::fmt;
use std::sync::{Arc, Mutex};

use belay::{Code, Error};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::connection::{Connection, ServerInfo};
use super::delivery::LinkError;
use super::inbox::{Events, Inbox};
use super::link::{Outgoing, Wire};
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
pub struct Upstream(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub(super) settings: Settings,
    events: Arc<Events>,
    current: Mutex<Arc<Connection>>,
    /// Held while a connection is being opened.
    opening: tokio::sync::Mutex<()>,
    closed: CancellationToken,
    pub(super) server_subscriptions: Mutex<ServerSubscriptions>,
    pub(super) listing: Mutex<Listing>,
}

impl Upstream {
    /// Ends the connection for good, and a child's whole process group with it, in about a second
    /// at most. Calls in flight are lost. If the future is dropped, a child ends with the last clone.
    pub async fn close(&self) {
        self.0.closed.cancel();
        // Wait for any reconnection in progress. It sees `closed`, gives up, and ends the process that it started.
        let _opened = self.0.opening.lock().await;
        self.current().link.close().await;
    }

    pub(super) async fn start(settings: Settings) -> Result<Self, Error> {
        let events = Arc::new(Events::new());
        let closed = CancellationToken::new();
        let connection = open(&settings, &events, &closed).await?;
        Ok(Self(Arc::new(Shared {
            settings,
            events,
            current: Mutex::new(Arc::new(connection)),
            opening: tokio::sync::Mutex::default(),
            closed,
            server_subscriptions: Mutex::default(),
            listing: Mutex::default(),
        })))
    }

    pub(crate) fn events(&self) -> &Events {
        &self.0.events
    }

    pub(crate) fn server_info(&self) -> ServerInfo {
        self.current().server_info.clone()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.current().is_usable()
    }

    /// Starts the server again if it has ended.
    pub(crate) async fn ensure_connected(&self) -> Result<(), Error> {
        self.connection().await.map(drop)
    }

    pub(crate) async fn request(&self, outgoing: Outgoing<'_>) -> Result<Object, LinkError> {
        self.connection().await.map_err(|error| LinkError::NotSent(error.to_string()))?.link.request(outgoing).await
    }

    pub(super) fn current(&self) -> Arc<Connection> {
        lock(&self.0.current).clone()
    }

    pub(super) async fn connection(&self) -> Result<Arc<Connection>, Error> {
        let current = self.current();
        if current.is_usable() {
            return Ok(current);
        }
        drop(current);
        let Shared { settings, events, closed, .. } = &*self.0;
        let _opening = self.0.opening.lock().await;
        let old = self.current();
        if closed.is_cancelled() {
            let message = format!("the connection to `{}` was closed; connect again", settings.name);
            return Err(Error::new(Code::UpstreamUnavailable, message));
        }
        if old.is_usable() {
            return Ok(old);
        }
        // Two copies of a server must not work on the same files.
        if let Wire::Pipes(pipes) = &old.link.wire {
            pipes.gone().await;
        }
        // Boxed, so that this rare path does not enlarge the future of every call.
        let new = Arc::new(Box::pin(open(settings, events, closed)).await?);
        closed.run_until_cancelled(Box::pin(server_subscriptions::restore(&self.0.server_subscriptions, &new))).await;
        // The new server may have other tools. Publish that first, so that no call uses the new connection with the old
        // listing.
        for (.., changed) in LISTS {
            events.publish(Notification::new(changed, Value::Null));
        }
        *lock(&self.0.current) = new.clone();
        Ok(new)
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
