//! Shows MCP servers to a client, with every tool call going through a session.
//!
//! The proxy terminates MCP on each side, so the client and the server may speak different revisions. `stdio` and
//! `http` read a client's requests, and both hand them to `dispatch`, which is the only way to the server.

mod access;
mod callers;
mod calls;
mod client;
mod client_subscriptions;
mod confirm;
mod declared;
mod departures;
mod dispatch;
mod envelope;
mod handler;
mod held;
mod http;
mod limits;
mod listing;
mod named;
mod relay;
mod rounds;
mod running;
mod shape;
mod stdio;
mod tasks;
mod token;

use belay::{Error, Session, Sessions};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;

use crate::upstream::Upstream;
use callers::Callers;
use named::Servers;
use relay::Relay;
pub use token::Token;

/// An MCP server that stands in front of another, and governs its tools.
///
/// A client cannot tell it from the server until a call is stopped. Each tool result gains
/// `_meta["belay/outcome"]`. The [crate's documentation](crate) has an example.
///
/// A future that serves may be dropped at any time. A mutation that was dispatched runs on and is
/// recorded, if the runtime and the upstream last that long; otherwise its step is indeterminate.
/// Serving closes neither the session nor the upstream.
#[derive(Clone, Debug)]
pub struct Proxy {
    session: Session,
    upstream: Option<Upstream>,
    named: Vec<(String, Upstream)>,
    plain_names: bool,
}

impl Proxy {
    /// Makes a proxy. `upstream` must be a transport of the governor that started `session`. The
    /// tools of its other transports are served too, and with `None` only those.
    pub fn new(session: Session, upstream: impl Into<Option<Upstream>>) -> Self {
        Self { session, upstream: upstream.into(), named: Vec::new(), plain_names: false }
    }

    /// Adds a server, whose tools and prompts are listed as `NAME__tool`. The governor must have `upstream` as a
    /// transport of the same name. While it is down or slow, the other servers are served without it.
    #[must_use]
    pub fn server(mut self, name: impl Into<String>, upstream: Upstream) -> Self {
        self.named.push((name.into(), upstream));
        self
    }

    /// Lists exact versions under their [plain names](belay::Reference::plain_name), for clients that
    /// refuse a dot. A call may use either name in any case.
    #[must_use]
    pub fn plain_names(self, plain_names: bool) -> Self {
        Self { plain_names, ..self }
    }

    /// Serves one client on this process's standard input and output. It returns at the end of the
    /// input, once calls in flight have finished or two seconds have passed.
    ///
    /// A read of standard input may keep a runtime from shutting down, so a program that drops this
    /// future should end with [`std::process::exit`].
    ///
    /// # Errors
    /// If the input cannot be read or the output cannot be written. A client that goes away is no error.
    pub async fn serve_stdio(&self) -> Result<(), Error> {
        let (input, output) = rmcp::transport::io::stdio_pipes();
        self.serve(input, output).await
    }

    /// Does what [`Proxy::serve_stdio`] does, on any pair of byte streams.
    ///
    /// # Errors
    /// As for [`Proxy::serve_stdio`].
    pub async fn serve(&self, input: impl AsyncRead + Unpin, output: impl AsyncWrite + Unpin) -> Result<(), Error> {
        let relay = self.relay();
        relay.watch_during(stdio::serve(relay.clone(), input, output)).await
    }

    /// Serves Streamable HTTP at `/mcp`, until the future is dropped. All clients share the session.
    /// A request is refused unless it has the token, as `?token=` in its URL or as a bearer token, and
    /// its `Host`, and its `Origin` if it has one, are loopback names.
    ///
    /// # Errors
    /// [`belay::Code::InvalidRequest`] if the listener is not on a loopback address, since plain HTTP
    /// would show the token to the network.
    pub async fn serve_http_with_token(&self, listener: TcpListener, token: Token) -> Result<(), Error> {
        let relay = self.relay();
        relay.watch_during(http::serve(relay.clone(), listener, Some(token))).await
    }

    /// Does what [`Proxy::serve_http_with_token`] does, and asks for no token: every process on this
    /// machine, of any user, can then act as the session's agent.
    ///
    /// # Errors
    /// As for [`Proxy::serve_http_with_token`].
    pub async fn serve_http(&self, listener: TcpListener) -> Result<(), Error> {
        let relay = self.relay();
        relay.watch_during(http::serve(relay.clone(), listener, None)).await
    }

    fn relay(&self) -> std::sync::Arc<Relay> {
        let servers = Servers::new(self.upstream.clone(), self.named.clone());
        Relay::new(Callers::One(self.session.clone()), servers, self.plain_names)
    }
}

/// The proxy as a route for many authenticated callers, each in [sessions](Sessions) of its own.
///
/// It keeps no state for a client but the calls that wait for its input. It serves only tools, and none of a server's
/// resources, prompts or logs. A request names a session other than its default in the `Belay-Session` header, or in
/// `_meta["belay/session"]`, which comes first.
#[derive(Clone, Debug)]
#[must_use]
pub struct SharedProxy {
    sessions: Sessions,
    upstream: Option<Upstream>,
    named: Vec<(String, Upstream)>,
    plain_names: bool,
}

impl SharedProxy {
    /// Makes a proxy. `upstream` is as for [`Proxy::new`].
    pub fn new(sessions: Sessions, upstream: impl Into<Option<Upstream>>) -> Self {
        Self { sessions: sessions.upgrading(), upstream: upstream.into(), named: Vec::new(), plain_names: false }
    }

    /// As [`Proxy::server`].
    pub fn server(mut self, name: impl Into<String>, upstream: Upstream) -> Self {
        self.named.push((name.into(), upstream));
        self
    }

    /// As [`Proxy::plain_names`].
    pub fn plain_names(self, plain_names: bool) -> Self {
        Self { plain_names, ..self }
    }

    /// Returns the route `/mcp`. A layer in front of it must give each request its caller's
    /// [`Principal`](belay::Principal) as an extension, as `Rest::with_routes` of `belay-http` does.
    /// A request without one can neither list nor call a tool.
    ///
    /// While the route lives, a task has the governor check the server's tools whenever they may have
    /// changed. So call this within a tokio runtime.
    pub fn router(self) -> axum::Router {
        let servers = Servers::new(self.upstream, self.named);
        http::shared(Relay::new(Callers::Authenticated(self.sessions), servers, self.plain_names))
    }
}
