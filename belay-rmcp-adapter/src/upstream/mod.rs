//! An MCP server that is kept available: one connection at a time, opened again when it has ended.
//!
//! A connection is opened only before a request, never in the middle of one, so nothing is resent.
//! This side does not use rmcp's client, whose typed messages drop fields, and whose errors do not
//! say whether a request left.

mod builder;
mod child;
mod connection;
mod group;
mod headers;
mod http;
mod inbox;
mod link;
mod pages;
pub mod probe;
mod served;
mod server_subscriptions;
mod sse;
mod tools;

use std::ffi::OsString;
use std::fmt;
use std::sync::{Arc, Mutex};

use belay::{Code, Error};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

pub use builder::UpstreamBuilder;
use builder::{Place, Settings};
use connection::Connection;
pub(crate) use connection::ServerInfo;
use inbox::{Events, Inbox};
pub(crate) use link::{Ask, LinkError, identity};
pub(crate) use served::Served;
use server_subscriptions::ServerSubscriptions;
pub(crate) use server_subscriptions::Subscription;
use tools::Listing;
pub(crate) use tools::read_only_hint;

use crate::protocol::{LISTS, Note, Object, lock};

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
pub struct Upstream(Arc<Shared>);

struct Shared {
    settings: Settings,
    events: Arc<Events>,
    current: Mutex<Arc<Connection>>,
    /// Held while a connection is being opened.
    opening: tokio::sync::Mutex<()>,
    closed: CancellationToken,
    server_subscriptions: Mutex<ServerSubscriptions>,
    listing: Mutex<Listing>,
}

impl Upstream {
    /// Describes a server that is a child process, speaking on its standard input and output.
    pub fn child(command: impl Into<OsString>, args: impl IntoIterator<Item = impl Into<OsString>>) -> UpstreamBuilder {
        UpstreamBuilder::new(Place::Command(command.into(), args.into_iter().map(Into::into).collect()))
    }

    /// Describes a server that is reached by Streamable HTTP.
    pub fn http(url: &str) -> UpstreamBuilder {
        UpstreamBuilder::new(Place::Url(url.to_owned()))
    }

    /// Returns the definitions of all its tools, from every page, as the server gives them. The
    /// future may be dropped at any time.
    ///
    /// # Errors
    /// [`Code::UpstreamUnavailable`] if the server gives no list, or one that has no end.
    pub async fn describe(&self) -> Result<Vec<Value>, Error> {
        self.list_tools().await.map_err(|cause| Error::new(Code::UpstreamUnavailable, cause))
    }

    /// Ends the connection for good, and a child's whole process group with it, in about a second
    /// at most. Calls in flight are lost. If the future is dropped, a child ends with the last clone.
    pub async fn close(&self) {
        self.0.closed.cancel();
        // An opening that is under way gives up at once, and ends what it has started.
        let _opened = self.0.opening.lock().await;
        self.current().link.close().await;
    }

    async fn start(settings: Settings) -> Result<Self, Error> {
        let (events, closed) = (Arc::new(Events::new()), CancellationToken::new());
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
    pub(crate) async fn revive(&self) -> Result<(), Error> {
        self.connection().await.map(drop)
    }

    pub(crate) async fn request(&self, ask: Ask<'_>) -> Result<Object, LinkError> {
        self.connection().await.map_err(|error| LinkError::NotSent(error.to_string()))?.link.request(ask).await
    }

    fn current(&self) -> Arc<Connection> {
        lock(&self.0.current).clone()
    }

    async fn connection(&self) -> Result<Arc<Connection>, Error> {
        if let Some(connection) = Some(self.current()).filter(|connection| connection.is_usable()) {
            return Ok(connection);
        }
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
        if let link::Wire::Child(pipes) = &old.link.wire {
            pipes.gone().await;
        }
        // Boxed, so that what happens seldom does not make every call's future large.
        let new = Arc::new(Box::pin(open(settings, events, closed)).await?);
        closed.run_until_cancelled(Box::pin(self.restore_interests(&new))).await;
        // Before the connection is shared, so that whoever finds it usable also finds its tools in doubt.
        for (.., changed) in LISTS {
            events.publish(Note::new(changed, Value::Null));
        }
        *lock(&self.0.current) = new.clone();
        Ok(new)
    }
}

async fn open(settings: &Settings, events: &Arc<Events>, closed: &CancellationToken) -> Result<Connection, Error> {
    let inbox = Arc::new(Inbox::new(events.clone()));
    Connection::open(&settings.target, inbox, settings.start_timeout, closed).await.map_err(|cause| {
        Error::new(Code::UpstreamUnavailable, format!("cannot connect to the MCP server `{}`: {cause}", settings.name))
    })
}

/// Runs the work that a `Drop` cannot wait for. With no runtime left, the connection is gone too.
fn detach(work: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(work);
    }
}

impl fmt::Debug for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Upstream").field(&self.0.settings.name).finish()
    }
}
