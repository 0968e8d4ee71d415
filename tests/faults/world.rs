//! What the tools have done, kept by the tools: one synced, append-only file for each item.
//!
//! Nothing here refuses a repeat, so an effect that is sent twice shows twice.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Write as _};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) enum Effect {
    /// With the idempotency key that the call came with.
    Added(Option<String>),
    Removed,
}

pub(crate) struct World(PathBuf);

impl World {
    pub(crate) fn at(site: &Path) -> Self {
        Self(site.join("world"))
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.0
    }

    /// One write that crosses no page, so that a kill cannot tear it.
    pub(crate) fn record(&self, item: &str, effect: &Effect) {
        let mut file = File::options().append(true).create(true).open(self.0.join(item)).unwrap();
        file.write_all((serde_json::to_string(effect).unwrap() + "\n").as_bytes()).unwrap();
        file.sync_data().unwrap();
    }

    pub(crate) fn effects(&self, item: &str) -> Vec<Effect> {
        match fs::read_to_string(self.0.join(item)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            text => text.unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect(),
        }
    }

    pub(crate) fn all(&self) -> BTreeMap<String, Vec<Effect>> {
        let items = fs::read_dir(&self.0).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        items.map(|item| (item.clone(), self.effects(&item))).collect()
    }
}
