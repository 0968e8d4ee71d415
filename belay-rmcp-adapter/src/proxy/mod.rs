//! Shows one MCP server to a client, with every tool call going through a session.
//!
//! The protocol ends on each side, so the client and the server may be of different eras. The two
//! fronts, `stdio` and `http`, share one `relay`, which is the only way to the server.

mod audience;
mod calls;
mod confirm;
mod declared;
mod handler;
mod http;

mod relay;
mod shape;
mod stdio;

use belay::{Error, Session};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;

use crate::Upstream;
use relay::Relay;

/// The largest message that a client may send.
const MESSAGE_BYTES_MAX: usize = 16 << 20;
/// How many requests may be in flight.
const REQUESTS_MAX: usize = 1024;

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
    plain_names: bool,
}

impl Proxy {
    /// Makes a proxy. `upstream` must be a transport of the governor that started `session`. The
    /// tools of its other transports are served too, and with `None` only those.
    pub fn new(session: Session, upstream: impl Into<Option<Upstream>>) -> Self {
        Self { session, upstream: upstream.into(), plain_names: false }
    }

    /// Lists exact versions under their [plain names](belay::Reference::plain_name), for clients that
    /// refuse a dot. A call may use either name in any case.
    #[must_use]
    pub fn plain_names(self, plain_names: bool) -> Self {
        Self { plain_names, ..self }
    }

    /// Serves one client on this process's standard input and output. It returns at the end of the
    /// input, once calls in flight have landed or two seconds have passed.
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
        let relay = Relay::new(self.clone());
        relay.watch_during(stdio::serve(relay.clone(), input, output)).await
    }

    /// Serves Streamable HTTP at `/mcp`, until the future is dropped. All clients share the session.
    /// A request is refused unless its `Host`, and its `Origin` if it has one, are loopback names.
    ///
    /// # Errors
    /// [`belay::Code::InvalidRequest`] if the listener is not on a loopback address, since the
    /// proxy does not ask who is calling.
    pub async fn serve_http(&self, listener: TcpListener) -> Result<(), Error> {
        let relay = Relay::new(self.clone());
        relay.watch_during(http::serve(relay.clone(), listener)).await
    }
}
