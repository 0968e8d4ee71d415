//! Reads all the records under a prefix, page by page.

use std::collections::BTreeMap;
use std::mem;

use serde::de::DeserializeOwned;

use super::{Cx, Input, Slot, Suspend};

pub(crate) struct Scan<T> {
    prefix: &'static str,
    found: BTreeMap<String, Slot<T>>,
}

impl<T: DeserializeOwned> Scan<T> {
    pub(crate) fn new(prefix: &'static str) -> Self {
        Self { prefix, found: BTreeMap::new() }
    }

    /// Suspends until it has them all. The run after that starts afresh.
    pub(crate) fn run(&mut self, cx: &mut Cx<'_>) -> Result<BTreeMap<String, Slot<T>>, Suspend> {
        match cx.input() {
            Some(Input::Records(records)) if records.is_empty() => return Ok(mem::take(&mut self.found)),
            Some(Input::Records(records)) => {
                for (key, record) in records {
                    self.found.insert(key.clone(), Slot::read(key, Some(&record))?);
                }
            }
            _ => {}
        }
        Err(Suspend::Scan(self.prefix, self.found.last_key_value().map(|(key, _)| key.clone())))
    }
}
