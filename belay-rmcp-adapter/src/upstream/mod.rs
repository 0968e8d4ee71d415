//! The client side of MCP: connects to a server, over pipes or HTTP, and makes requests of it.
//!
//! From the top: an [`Upstream`] keeps one `Connection` open, which shakes hands over a `Link`. The link sends each
//! request through `pipes` or `http`, and the `Inbox` routes what the server sends back.
//!
//! This side does not use rmcp's client, whose typed messages drop fields, and whose errors do not
//! say whether a request was sent.

mod audience;
mod builder;
mod child;
mod connection;
mod delivery;
mod follow;
mod group;
mod handle;
mod headers;
mod http;
mod in_process;
mod inbox;
mod link;
mod pages;
mod pipes;
pub mod probe;
mod served;
mod server_requests;
mod server_subscriptions;
mod settings;
mod sse;
mod start_up;
mod status;
mod subscription;
mod tools;
mod transcript;

pub use builder::UpstreamBuilder;
pub(crate) use connection::ServerInfo;
pub(crate) use delivery::LinkError;
pub use handle::Upstream;
pub(crate) use link::{Outgoing, detach, identity};
pub(crate) use served::ServerTools;
pub(crate) use subscription::Subscription;
pub(crate) use tools::read_only_hint;
