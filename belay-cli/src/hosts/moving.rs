//! Carries out a plan: starts each server once, then writes the contracts, the wrap file, the record and the settings.
//!
//! The settings come last, so after a crash the host has either its own servers or a complete wrap file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use belay::{Value, json};
use serde::Serialize;

use super::entry::{Movable, Origin};
use super::places::Host;
use super::plan::{Fate, Plan, unused};
use super::record::{Moved, Record};
use super::secrets::Secrets;
use super::{disk, edit};
use crate::config::{Config, UpstreamConfig};
use crate::flags::quoted;
use crate::output::Out;
use crate::result::{Result, invalid};
use crate::survey::Survey;
use crate::variables;

/// Leaves room for the tool's own name, where a host allows 64 characters for the whole.
const NAME_CHARS_MAX: usize = 24;
/// Codex waits 10 s by default, which is no more than Belay may wait for a slow server.
const CODEX_START_SECONDS: u32 = 30;
/// Most servers list their tools with any token, so this stands in for an input that only VS Code knows.
const STAND_IN: &str = "unknown";

/// What became of a server that was to move.
#[derive(Serialize)]
#[serde(rename_all = "snake_case", tag = "status")]
pub(crate) enum Outcome {
    Moved {
        /// Its name in the wrap file.
        name: String,
        packs: Vec<String>,
        contracts: Vec<PathBuf>,
    },
    Stayed {
        reason: String,
    },
}

impl Plan {
    /// Moves each server that starts.
    pub(crate) async fn apply(&self, out: &Out) -> Result<BTreeMap<String, Outcome>> {
        let place = &self.place;
        disk::check_writable(&place.file)?;
        let is_connected = self.settings.servers.contains_key(&self.entry);
        let record = Record::load(place)?;
        let mut config = self.wrap_file(is_connected)?;
        let previous = config.servers.clone();
        let mut earlier = previous.clone();
        let mut moved_ever = record.as_ref().filter(|_| is_connected).map(|it| it.servers.clone()).unwrap_or_default();
        if !is_connected {
            // Servers from before a `disconnect` may since have been removed from the settings.
            config.servers.clear();
        }

        let mut entry = self.settings.servers.get(&self.entry).cloned().map_or_else(|| self.new_entry(), Ok)?;
        let mut outcomes = BTreeMap::new();
        let mut drafts = Vec::new();
        for (server, fate) in &self.fates {
            let Fate::Move(movable) = fate else { continue };
            let new_name = || unused(&plain_name(server), |name| config.servers.contains_key(name));
            let name = moved_ever.get(server).map_or_else(new_name, |moved| moved.name.clone());
            let survey = match self.survey(&name, movable, out).await {
                Ok(survey) => survey,
                Err(reason) => {
                    outcomes.insert(server.clone(), Outcome::Stayed { reason });
                    continue;
                }
            };
            let mut upstream = movable.server.clone();
            if let Some(old) = earlier.remove(&name).filter(|old| is_same_server(old, &upstream)) {
                // The person may have worked on these.
                upstream.packs = old.packs;
                upstream.contracts = old.contracts;
                upstream.file_roots = old.file_roots;
            } else {
                upstream.packs.extend(survey.pack.map(|pack| pack.name().to_owned()));
                if let Some(draft) = survey.draft(out).await {
                    let file = |stem: &str| config.resolve(format!("{stem}.yaml"));
                    let is_taken =
                        |stem: &str| file(stem).exists() || drafts.iter().any(|(path, _)| *path == file(stem));
                    let stem = unused(&name, is_taken);
                    drafts.push((file(&stem), draft));
                    upstream.contracts.push(format!("{stem}.yaml").into());
                }
            }
            self.extend_entry(&mut entry, &self.settings.servers[server], movable);
            let contracts = upstream.contracts.iter().map(|file| config.resolve(file)).collect();
            outcomes.insert(
                server.clone(),
                Outcome::Moved { name: name.clone(), packs: upstream.packs.clone(), contracts },
            );
            config.servers.insert(name.clone(), upstream);
            moved_ever.insert(server.clone(), Moved { name, server: movable.server.clone() });
        }
        let moved = outcomes.iter().filter(|(_, outcome)| matches!(outcome, Outcome::Moved { .. }));
        let moved = Vec::from_iter(moved.map(|(server, _)| server.as_str()));
        if moved.is_empty() {
            return Ok(outcomes);
        }

        // The starts may have taken minutes, and hosts write other settings to the same file while they run.
        let settings = place.read()?;
        if settings.servers != self.settings.servers {
            return Err(disk::changed_meanwhile(&place.file));
        }
        let after = edit::replace(place, &settings.text, &moved, &self.entry, &entry)?;
        let before = match &record {
            Some(record) if is_connected => record.restore(place, &settings)?,
            _ => settings.text.clone(),
        };
        for (path, draft) in &drafts {
            disk::write_private(path, draft)?;
        }
        if previous.iter().any(|(name, old)| config.servers.get(name) != Some(old)) {
            let file = |stem: &str| config.resolve(format!("{stem}.json"));
            let copy = file(&unused("earlier.wrap", |stem| file(stem).exists()));
            disk::write_private(&copy, &disk::read(&place.wrap_file())?)?;
            tracing::warn!(target: "belay", "the wrap file had other settings for a server, and is kept as {}", copy.display());
        }
        self.save(&config)?;
        if record.is_some() && !is_connected {
            Record::set_aside(place)?;
        }
        Record { before, after: after.clone(), servers: moved_ever }.save(place)?;
        disk::replace(&place.file, &settings.text, &after)?;
        Ok(outcomes)
    }

    fn wrap_file(&self, is_connected: bool) -> Result<Config> {
        let path = self.place.wrap_file();
        if is_connected || path.exists() {
            return Config::load(&path);
        }
        // The models behind these hosts refuse a dot in the name of a tool.
        let initiated_by = Some(self.place.host.word());
        Ok(Config { folder: self.place.folder(), initiated_by, plain_names: true, ..Config::default() })
    }

    /// Writes the wrap file, if `belay run` would accept its servers and their contracts.
    fn save(&self, config: &Config) -> Result<()> {
        config.check_servers()?;
        for (_, server) in config.named() {
            server.contracts().map_err(|error| server.blame(error))?;
        }
        let text = serde_json::to_string_pretty(config)
            .map_err(|error| invalid(format!("a path cannot be written as JSON ({error}); rename it")))?;
        disk::write_private(&self.place.wrap_file(), &(text + "\n"))
    }

    /// Starts a server to learn its tools. The error is the reason why it stays.
    async fn survey(&self, name: &str, movable: &Movable, out: &Out) -> std::result::Result<Survey, String> {
        let value_of = |variable: &str| match movable.needs.get(variable) {
            Some(Origin::File(value)) => Some(value.clone()),
            _ => std::env::var(variable).ok(),
        };
        let is_unknown =
            |name: &str| matches!(movable.needs.get(name), Some(Origin::Input(_))) && value_of(name).is_none();
        let mut server = movable.server.clone();
        // A first start may be a download, which the host's own limit would cut short.
        server.start_timeout_ms = None;
        server.headers.retain(|_, value| !variables::names(value).any(is_unknown));
        for value in server.env.values_mut().filter(|value| variables::names(value).any(is_unknown)) {
            STAND_IN.clone_into(value);
        }
        let remedy = |input: &str| format!("only VS Code has its input; set {input} for one run of `belay connect`");
        if let Some(input) = server.templates().flat_map(|value| variables::names(value)).find(|it| is_unknown(it)) {
            return Err(remedy(input));
        }

        let mut secrets = Secrets::default();
        secrets.fill(&mut server, value_of).map_err(|cause| format!("it {cause}"))?;
        let servers = BTreeMap::from([(name.to_owned(), server)]);
        let login_file = self.place.folder().join(format!("login-{name}.json"));
        let config =
            Config { folder: self.place.folder(), path: Some(login_file.clone()), servers, ..Config::default() };
        let survey = async { config.server(Some(name))?.survey(out).await }.await;
        // The error then suggests `belay login`, which needs a wrap file that has the URL.
        if survey.as_ref().is_err_and(|error| error.to_string().contains(&quoted(&login_file))) {
            let server = json!({ "url": movable.server.url });
            let wrap = json!({ "belay_wrap": config.belay_wrap, "servers": { name: server } });
            disk::write_private(&login_file, &format!("{wrap:#}\n")).map_err(|error| error.to_string())?;
        }
        let survey = survey.map_err(|error| match movable.needs.keys().find(|name| is_unknown(name)) {
            Some(input) => format!("{} (without it: {})", remedy(input), secrets.redact(&error)),
            None => secrets.redact(&error),
        })?;
        self.rules.naming_tool(&survey.tools).map_or(Ok(survey), Err)
    }

    fn new_entry(&self) -> Result<Value> {
        let program = this_program()?;
        let wrap_file = self.place.wrap_file();
        let (Some(program), Some(wrap_file)) = (program.to_str(), wrap_file.to_str()) else {
            return Err(invalid("the path of this program or of the home folder is not UTF-8; rename it"));
        };
        let mut entry = json!({ "command": program, "args": ["run", "-c", wrap_file] });
        match self.place.host {
            Host::ClaudeCode | Host::Cursor | Host::Vscode => entry["type"] = "stdio".into(),
            Host::Codex => entry["startup_timeout_sec"] = CODEX_START_SECONDS.into(),
            Host::ClaudeDesktop | Host::Gemini => {}
        }
        Ok(entry)
    }

    /// Adds to Belay's entry what the host must go on doing for one server.
    fn extend_entry(&self, entry: &mut Value, original: &Value, movable: &Movable) {
        for (name, origin) in &movable.needs {
            let (Origin::Environment(written) | Origin::Input(written)) = origin else { continue };
            if self.place.host == Host::Codex {
                let mut names = entry["env_vars"].as_array().cloned().unwrap_or_default();
                if !names.iter().any(|known| known == name) {
                    names.push(name.as_str().into());
                }
                entry["env_vars"] = names.into();
            } else {
                let mut variables = entry["env"].as_object().cloned().unwrap_or_default();
                variables.entry(name).or_insert_with(|| written.as_str().into());
                entry["env"] = variables.into();
            }
        }
        if let Some(file) = &movable.env_file {
            entry["envFile"] = file.as_str().into();
        }
        if original["required"] == true {
            entry["required"] = true.into();
        }
        // The entry needs the longest of its servers' time limits, and a shorter one would cut the others short.
        let defaults = [("startup_timeout_sec", 0.0), ("tool_timeout_sec", 60.0), ("timeout", 600_000.0)];
        for (key, default) in defaults {
            if original[key].as_f64().is_some_and(|limit| limit > entry[key].as_f64().unwrap_or(default)) {
                entry[key] = original[key].clone();
            }
        }
    }
}

/// Prefers the path that is on `PATH`. A package manager keeps that link, but moves its target at each upgrade.
fn this_program() -> Result<PathBuf> {
    let real = std::env::current_exe()
        .map_err(|error| invalid(format!("the path of this program is not known ({error}); install it anew")))?;
    let folders = std::env::var_os("PATH").unwrap_or_default();
    let mut links = std::env::split_paths(&folders).map(|folder| folder.join("belay"));
    let link = links.find(|link| link.is_absolute() && link.canonicalize().is_ok_and(|target| target == real));
    Ok(link.unwrap_or(real))
}

fn is_same_server(one: &UpstreamConfig, other: &UpstreamConfig) -> bool {
    one.command == other.command && one.args == other.args && one.url == other.url
}

/// Turns a host's name for a server into one that can start the name of a tool.
fn plain_name(name: &str) -> String {
    if name.len() <= NAME_CHARS_MAX && belay::named::check_name(name).is_ok() {
        return name.to_owned();
    }
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let mut plain = Vec::from_iter(words).join("-");
    plain.truncate(NAME_CHARS_MAX);
    let plain = plain.trim_end_matches('-');
    let candidates = [plain.to_owned(), format!("server-{plain}")];
    candidates
        .into_iter()
        .find(|name| !name.ends_with('-') && belay::named::check_name(name).is_ok())
        .unwrap_or("server".into())
}
