//! Governs MCP servers with Belay.
