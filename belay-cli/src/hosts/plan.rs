//! Decides, from the settings alone, what becomes of each server. It starts nothing and writes nothing.

use std::collections::BTreeMap;

use belay::Value;

use super::entry::{Movable, Origin, is_belay, is_disabled, pairs, read_env_file};
use super::places::{Place, Settings};
use super::references::input_variable;
use super::rules::Rules;
use crate::result::Result;

pub(crate) struct Plan {
    pub(crate) place: Place,
    pub(crate) settings: Settings,
    /// The name of Belay's entry, which may not exist yet.
    pub(crate) entry: String,
    /// By the host's name for the server.
    pub(crate) fates: BTreeMap<String, Fate>,
    pub(super) rules: Rules,
}

pub(crate) enum Fate {
    Move(Box<Movable>),
    /// It is `belay run` already.
    Governed,
    /// The host does not start it.
    Disabled,
    /// It stays for this reason.
    Stay(String),
}

impl Plan {
    /// `all` has the other places of the same host.
    pub(crate) fn new(place: &Place, all: &[Place]) -> Result<Self> {
        let settings = place.read()?;
        let rules = if settings.servers.is_empty() { Rules::default() } else { Rules::read(place)? };
        let own = place.own_entry(&settings.servers);
        let entry = own
            .map_or_else(|| unused(place.usual_entry_name(), |name| settings.servers.contains_key(name)), String::from);
        let own_entry = settings.servers.get(&entry).unwrap_or(&Value::Null);
        let is_entry_off = is_disabled(own_entry) || rules.disables(&entry);

        let others = all.iter().filter(|other| other.host == place.host && other.scope != place.scope);
        let others = Vec::from_iter(others.filter_map(|other| Some((other, other.read().ok()?.servers))));
        let mut variables = Variables::of(place, own_entry);
        let mut decide = |name: &str, server: &Value| {
            if let Some((other, _)) = others.iter().find(|(_, servers)| servers.contains_key(name)) {
                return Err(format!(
                    "another `{name}` is in {}, and the host picks one by name; rename or remove one",
                    other.file.display()
                ));
            }
            if let Some(reason) = rules.naming(name) {
                return Err(reason);
            }
            if is_entry_off {
                return Err(format!("the host would not start an entry `{entry}`; enable or allow that name"));
            }
            let movable = Movable::new(place, server)?;
            variables.add(&movable)?;
            Ok(movable)
        };

        let mut fates = BTreeMap::new();
        for (name, server) in &settings.servers {
            let fate = if is_disabled(server) || rules.disables(name) {
                Fate::Disabled
            } else if is_belay(server) || *name == entry {
                Fate::Governed
            } else {
                decide(name, server).map_or_else(Fate::Stay, |movable| Fate::Move(Box::new(movable)))
            };
            fates.insert(name.clone(), fate);
        }
        Ok(Self { place: place.clone(), settings, entry, fates, rules })
    }

    pub(crate) fn has_moves(&self) -> bool {
        self.fates.values().any(|fate| matches!(fate, Fate::Move(_)))
    }
}

/// The variables of Belay's entry. All the servers share it, so each name can have only one source.
struct Variables {
    origins: BTreeMap<String, Origin>,
    env_file: Option<String>,
}

impl Variables {
    fn of(place: &Place, entry: &Value) -> Self {
        let env_file = entry["envFile"].as_str();
        let from_file = env_file.and_then(|written| read_env_file(place, written).ok()).unwrap_or_default();
        let mut origins = BTreeMap::from_iter(from_file.into_iter().map(|(name, value)| (name, Origin::File(value))));
        for (name, written) in pairs(entry, "env").unwrap_or_default() {
            let is_input = name.starts_with(&input_variable(""));
            origins.insert(name, if is_input { Origin::Input(written) } else { Origin::Environment(written) });
        }
        Self { origins, env_file: env_file.map(String::from) }
    }

    fn add(&mut self, movable: &Movable) -> std::result::Result<(), String> {
        if self.env_file.is_some() && movable.env_file.is_some() && self.env_file != movable.env_file {
            return Err("Belay's entry can have one `envFile`, and another server has another; use the same".into());
        }
        let clashes = |name: &String, origin| self.origins.get(name).is_some_and(|known| known.differs_from(origin));
        if let Some((name, _)) = movable.needs.iter().find(|(name, origin)| clashes(name, origin)) {
            return Err(format!("another server gets the variable {name} from another source; use the same"));
        }
        self.origins.extend(movable.needs.clone());
        self.env_file = self.env_file.take().or_else(|| movable.env_file.clone());
        Ok(())
    }
}

/// Returns `name`, or else the first of `name-2`, `name-3` and so on that is not taken.
pub(super) fn unused(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut names = std::iter::once(name.to_owned()).chain((2..u32::MAX).map(|number| format!("{name}-{number}")));
    names.find(|name| !is_taken(name)).unwrap_or_default()
}
