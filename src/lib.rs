//! Makes an AI agent's tool calls declared, previewable, gated and reversible.

#[cfg(feature = "files")]
mod files;
pub mod store;
mod transport;

pub use async_trait::async_trait;
pub use belay_core::{CallError, Code, Error, Principal, Request, SessionId, Timestamp, ToolInfo};
#[cfg(feature = "files")]
pub use files::Files;
pub use store::{MemoryStore, Store};
pub use transport::Transport;
