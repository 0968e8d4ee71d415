//! A server's tools as it listed them, and a way to one of them that does not depend on their number.

use std::collections::HashMap;

use serde_json::Value;

#[derive(Default)]
pub(crate) struct Served {
    entries: Vec<Value>,
    positions: HashMap<String, usize>,
}

impl Served {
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
