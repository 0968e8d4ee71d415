//! What `connect` keeps beside the wrap file, so that `disconnect` can take it back.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::places::{Place, Settings};
use super::{disk, edit};
use crate::config::{Config, UpstreamConfig};
use crate::result::{Result, invalid};

/// It is not `Debug`, since the settings may hold secrets.
#[derive(Deserialize, Serialize)]
pub(super) struct Record {
    /// The settings file as it would be without Belay.
    pub(super) before: String,
    /// The settings file as `connect` left it.
    pub(super) after: String,
    /// By the host's name for the server.
    pub(super) servers: BTreeMap<String, Moved>,
}

/// A server as `connect` put it in the wrap file.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Moved {
    pub(super) name: String,
    pub(super) server: UpstreamConfig,
}

impl Record {
    fn path(place: &Place) -> PathBuf {
        place.folder().join("settings.backup")
    }

    pub(super) fn load(place: &Place) -> Result<Option<Self>> {
        let path = Self::path(place);
        if !path.exists() {
            return Ok(None);
        }
        serde_json::from_str(&disk::read(&path)?).map(Some).map_err(|_| {
            let (path, wrap_file) = (path.display(), place.wrap_file());
            invalid(format!("{path} is damaged; remove it, and copy the servers back from {}", wrap_file.display()))
        })
    }

    pub(super) fn save(&self, place: &Place) -> Result<()> {
        disk::write_private(&Self::path(place), &serde_json::to_string_pretty(self).unwrap_or_default())
    }

    /// Keeps the record under another name, when the entry has been removed by hand. It may have the only copy of the
    /// servers that were behind that entry.
    pub(super) fn set_aside(place: &Place) -> Result<()> {
        let path = Self::path(place);
        std::fs::rename(&path, path.with_added_extension("old")).map_err(|error| disk::unwritable(&path, &error))
    }

    /// Lists the servers that were added to the wrap file by hand, or that it now starts in another way.
    fn edited_in(&self, config: &Config) -> Vec<String> {
        let is_as_moved = |name: &String, now: &UpstreamConfig| {
            let now =
                UpstreamConfig { contracts: Vec::new(), packs: Vec::new(), file_roots: Vec::new(), ..now.clone() };
            self.servers.values().any(|moved| moved.name == *name && moved.server == now)
        };
        config.servers.iter().filter(|(name, now)| !is_as_moved(name, now)).map(|(name, _)| name.clone()).collect()
    }

    /// Returns the settings without Belay's entry, and with each server that the person has not added again.
    pub(super) fn restore(&self, place: &Place, settings: &Settings) -> Result<String> {
        let names = self.servers.keys().map(String::as_str);
        let missing = Vec::from_iter(names.filter(|name| !settings.servers.contains_key(*name)));
        let entry = place.own_entry(&settings.servers);
        edit::restore(place, &settings.text, (&self.before, &self.after), &missing, entry)
    }
}

/// What `disconnect` would do in one place.
#[derive(Serialize)]
pub(crate) struct Restoration {
    #[serde(flatten)]
    pub(crate) place: Place,
    /// The name of Belay's entry, unless it has been removed by hand.
    pub(crate) entry: Option<String>,
    pub(crate) restored: Vec<String>,
    /// The servers that the person has added again. Their entries stay as they are now.
    pub(crate) kept: Vec<String>,
    /// The servers that were edited in the wrap file. The settings do not get those edits.
    pub(crate) edited: Vec<String>,
    #[serde(skip)]
    record: Record,
}

/// Says whether a project's entry runs a wrap file that `connect` made for a project at another path.
fn is_of_moved_project(place: &Place, entry: &serde_json::Value) -> bool {
    let mut args = entry["args"].as_array().into_iter().flatten().filter_map(|arg| arg.as_str());
    place.is_in_project() && args.any(|arg| std::path::Path::new(arg).starts_with(place.home.join(".belay")))
}

impl Restoration {
    /// Returns `None` if the place is not connected.
    pub(crate) fn new(place: &Place) -> Result<Option<Self>> {
        let Some(record) = Record::load(place)? else {
            // A file that cannot be read, and that `connect` never changed, is no concern here.
            return match place.read() {
                Ok(settings) if place.own_entry(&settings.servers).is_some() => Err(invalid(format!(
                    "{} is missing; copy the servers back from {}",
                    Record::path(place).display(),
                    place.wrap_file().display()
                ))),
                Ok(settings)
                    if settings
                        .servers
                        .get(place.usual_entry_name())
                        .is_some_and(|entry| is_of_moved_project(place, entry)) =>
                {
                    Err(invalid(format!(
                        "{}: it was connected in another folder; move the project back there, and disconnect it",
                        place.file.display()
                    )))
                }
                _ => Ok(None),
            };
        };
        let settings = place.read()?;
        let entry = place.own_entry(&settings.servers).map(String::from);
        let (kept, restored) = record.servers.keys().cloned().partition(|name| settings.servers.contains_key(name));
        let edited = Config::load(&place.wrap_file()).map(|config| record.edited_in(&config)).unwrap_or_default();
        Ok(Some(Self { place: place.clone(), entry, restored, kept, edited, record }))
    }

    /// Restores the settings. The wrap file, the contracts and the ledger stay, since a rewind needs them.
    pub(crate) fn apply(&self) -> Result<()> {
        // The file is read again, because hosts write to it while they run.
        let settings = self.place.read()?;
        let restored = self.record.restore(&self.place, &settings)?;
        if restored != settings.text {
            disk::replace(&self.place.file, &settings.text, &restored)?;
        }
        let path = Record::path(&self.place);
        std::fs::remove_file(&path).map_err(|error| disk::unwritable(&path, &error))
    }
}
