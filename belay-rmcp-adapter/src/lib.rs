//! Governs MCP servers with Belay.
//!
//! An [`Upstream`] is an MCP server as a [`belay::Transport`]. A [`Proxy`] shows that server to an
//! MCP client, and sends each tool call through a [`belay::Session`]. Both only translate: every
//! decision is the governor's. To test a server, and not to govern it, use [`probe`].
//!
//! ```no_run
//! use belay::{Governor, Principal};
//! use belay_rmcp_adapter::{Proxy, Upstream};
//!
//! # async fn run() -> Result<(), belay::Error> {
//! let upstream = Upstream::child("python3", ["server.py"]).connect().await?;
//! let contracts = belay::load_contracts(["contracts.yaml"])?;
//! let governor = Governor::builder().contracts(contracts).transport(upstream.clone()).build()?;
//! let session = governor.start(Principal::new("assistant")?).await?;
//!
//! let served = Proxy::new(session, upstream.clone()).serve_stdio().await;
//! upstream.close().await;
//! served
//! # }
//! ```

mod caller;
mod draft;
mod http_client;
mod input;
mod lines;
mod oauth;
mod outline;
mod pack;
mod protocol;
mod proxy;
mod upstream;

pub use draft::draft_contracts;
pub use oauth::{LoginOptions, Logins, PendingLogin};
pub use pack::Pack;
pub use proxy::{Proxy, SharedProxy, Token};
pub use upstream::{Upstream, UpstreamBuilder, probe};
