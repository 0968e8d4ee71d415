//! A server's tools as it listed them, indexed by name.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

#[derive(Default)]
pub(crate) struct ServerTools {
    entries: Vec<Value>,
    positions: HashMap<String, usize>,
}

/// The last listing that a governor was given.
#[derive(Clone, Default)]
pub(crate) struct Listing {
    /// How many listings governors have been given.
    pub(crate) number: u64,
    /// The newest listing, even if no governor has it, and the value of `Events::tool_changes` just before it was
    /// requested.
    pub(super) seen: (u64, Arc<ServerTools>),
    pub(crate) tools: Arc<ServerTools>,
}

impl ServerTools {
    pub(super) fn new(entries: Vec<Value>) -> Self {
        // Backwards, so that a name that is listed twice means its first entry.
        let named = entries.iter().enumerate().rev().filter_map(|(at, tool)| Some((tool["name"].as_str()?.into(), at)));
        Self { positions: named.collect(), entries }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Value> {
        self.entries.iter()
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Value> {
        self.entries.get(*self.positions.get(name)?)
    }
}
