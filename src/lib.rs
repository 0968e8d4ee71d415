//! Makes an AI agent's tool calls declared, previewable, gated and reversible.

pub mod store;
mod transport;

pub use async_trait::async_trait;
pub use belay_core::{CallError, Code, Error, Principal, Request, SessionId, Timestamp, ToolInfo};
pub use store::{MemoryStore, Store};
pub use transport::Transport;
