//! Governs MCP servers with Belay.

mod pack;

pub use pack::Pack;
