//! A server's tools as it listed them, indexed by name.

use belay::exact::Json;
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Default)]
pub(crate) struct ServerTools {
    entries: Vec<Json>,
    positions: HashMap<String, usize>,
}

/// The last listing that a governor was given.
#[derive(Clone, Default)]
pub(crate) struct Listing {
    /// How many listings governors have been given.
    pub(crate) number: u64,
    /// The value of `Events::tool_changes` just before it was requested.
    pub(crate) changes: u64,
    /// The newest listing, even if no governor has it, and the value of `Events::tool_changes` just before it was
    /// requested.
    pub(super) seen: (u64, Arc<ServerTools>),
    pub(crate) tools: Arc<ServerTools>,
}

impl ServerTools {
    pub(crate) fn new(entries: Vec<Json>) -> Self {
        // Backwards, so that a name that is listed twice means its first entry.
        let named = entries.iter().enumerate().rev().filter_map(|(at, tool)| Some((tool["name"].as_str()?.into(), at)));
        Self { positions: named.collect(), entries }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Json> {
        self.entries.iter()
    }

    pub(crate) fn find(&self, name: &str) -> Option<&Json> {
        self.entries.get(*self.positions.get(name)?)
    }
}
