//! Snapshots of the MCP settings of a host, such as an editor, and what has changed since one.

mod hide;
mod parse;
mod permissions;
mod servers;
mod unsalted;

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::hide::{Scheme, SecretHasher};
use crate::digest::hash;
use crate::disk;
use crate::error::{Result, invalid};

/// The top-level settings that say what servers may do. The last two are Codex's.
const CONTROLS: [&str; 4] = ["sandbox", "inputs", "sandbox_mode", "approval_policy"];

const FORMAT_VERSION: u8 = 3;

/// What a snapshot holds of a file. A file is compared with a snapshot in that snapshot's layout.
#[derive(Clone, Copy, PartialEq)]
enum Layout {
    /// Formats 1 and 2 have the servers and [`CONTROLS`].
    ServersAndControls,
    /// Format 3 also has the host's permissions, and Zed's nested `command` as a plain one.
    WithPermissions,
}

/// The MCP settings of a host at one time, with every value that may be secret replaced by a digest.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct HostSnapshot {
    format_version: u8,
    captured_at: String,
    host: String,
    source: String,
    /// How secrets were hashed. `None` in format 1.
    digests: Option<Scheme>,
    servers: BTreeMap<String, Value>,
    #[serde(default)]
    host_controls: BTreeMap<String, Value>,
    #[serde(default)]
    bypassing_belay: Vec<String>,
    fingerprint: String,
}

/// How a host's settings differ from a snapshot. It serializes as `host-config-diff.json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct HostDrift {
    /// Whether a server or a control was added, removed or changed.
    pub drift_detected: bool,
    added_servers: Vec<String>,
    removed_servers: Vec<String>,
    changed_servers: BTreeMap<String, Value>,
    host_controls_changed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    host_controls: Option<Value>,
    /// The servers that the host now uses other than through `belay run`. That is no drift.
    pub bypassing_belay: Vec<String>,
    /// False for a snapshot of format 1, which kept nothing of a value under a secret's name.
    pub secrets_compared: bool,
    /// False for a snapshot of format 1 or 2, which kept none of the host's permissions, such as `mcp.allowed`.
    pub permissions_compared: bool,
}

/// What a file says, with its secrets.
struct Settings {
    servers: BTreeMap<String, Value>,
    controls: BTreeMap<String, Value>,
}

impl Settings {
    /// `all` is the content of the file at `path`.
    fn new(path: &Path, all: &Value, layout: Layout) -> Result<Self> {
        let blame = |cause: &str| invalid(format!("{}: {cause}", path.display()));
        let servers = servers::find(all, layout).map_err(|cause| blame(&cause))?;
        let mut controls = match layout {
            Layout::ServersAndControls => BTreeMap::new(),
            Layout::WithPermissions => permissions::find(all),
        };
        if servers.is_none() && controls.is_empty() {
            return Err(blame(
                "it has no `servers`, `mcpServers` or `mcp_servers`; name the file with the host's MCP settings",
            ));
        }
        controls.extend(CONTROLS.into_iter().filter_map(|key| Some((key.into(), all.get(key)?.clone()))));
        Ok(Self { servers: servers.unwrap_or_default(), controls })
    }

    fn bypassing_belay(&self) -> Vec<String> {
        self.servers.iter().filter(|(_, entry)| servers::bypasses_belay(entry)).map(|(name, _)| name.clone()).collect()
    }

    fn servers_not_in(&self, other: &Self) -> Vec<String> {
        self.servers.keys().filter(|name| !other.servers.contains_key(*name)).cloned().collect()
    }

    fn map(&self, entry: impl Fn(&Value) -> Value, control: impl Fn(&str, &Value) -> Value) -> Self {
        Self {
            servers: self.servers.iter().map(|(name, value)| (name.clone(), entry(value))).collect(),
            controls: self.controls.iter().map(|(name, value)| (name.clone(), control(name, value))).collect(),
        }
    }

    fn hidden(&self, scheme: &Scheme) -> Result<Self> {
        let hasher = SecretHasher::new(scheme);
        let control = |name: &str, value: &Value| {
            if CONTROLS.contains(&name) {
                hasher.structure(value, false)
            } else {
                hasher.permission(value, &self.servers)
            }
        };
        let hidden = self.map(|entry| hasher.entry(entry), control);
        hasher.finish()?;
        Ok(hidden)
    }
}

impl HostSnapshot {
    /// Reads a host's settings: JSON, with comments or not, or TOML. `host` defaults to the file's stem.
    ///
    /// # Errors
    /// If the file cannot be parsed, has a key twice, or has neither a map of servers nor a permission.
    pub fn capture(file: impl AsRef<Path>, host: Option<&str>) -> Result<Self> {
        let file = file.as_ref();
        let scheme = Scheme::fresh()?;
        let settings = Settings::new(file, &parse::read(file)?, Layout::WithPermissions)?;
        let Settings { servers, controls } = settings.hidden(&scheme)?;
        let host = host.map_or_else(|| file.file_stem().unwrap_or_default().display().to_string(), String::from);
        Ok(Self {
            format_version: FORMAT_VERSION,
            captured_at: disk::now().to_string(),
            source: file.file_name().unwrap_or_default().display().to_string(),
            digests: Some(scheme),
            bypassing_belay: settings.bypassing_belay(),
            fingerprint: hash(&json!({ "host": host, "servers": servers, "host_controls": controls })),
            host,
            servers,
            host_controls: controls,
        })
    }

    /// Reads a snapshot that this crate or MCP Behaviour Guard saved.
    ///
    /// # Errors
    /// If the file is no snapshot, or one of a later format.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let snapshot: Self = disk::parse_json(path, &disk::read(path)?, "a snapshot")?;
        match (snapshot.format_version, &snapshot.digests) {
            (1, None) => Ok(snapshot),
            (2..=FORMAT_VERSION, Some(scheme)) if scheme.is_affordable() => Ok(snapshot),
            _ => Err(invalid(format!("{} is in a format that is not known; take a new snapshot", path.display()))),
        }
    }

    /// Writes it as JSON.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        disk::write_json(path.as_ref(), self)
    }

    /// Returns the names of its servers.
    pub fn servers(&self) -> impl ExactSizeIterator<Item = &str> {
        self.servers.keys().map(String::as_str)
    }

    /// Returns the servers that the host used other than through `belay run`.
    pub fn bypassing_belay(&self) -> &[String] {
        &self.bypassing_belay
    }

    /// Compares a host's settings with this snapshot.
    ///
    /// # Errors
    /// As [`capture`](Self::capture).
    pub fn check(&self, file: impl AsRef<Path>) -> Result<HostDrift> {
        let file = file.as_ref();
        let all = parse::read(file)?;
        let layout = if self.format_version < 3 { Layout::ServersAndControls } else { Layout::WithPermissions };
        let settings = Settings::new(file, &all, layout)?;
        let mut before = Settings { servers: self.servers.clone(), controls: self.host_controls.clone() };
        let mut after = match &self.digests {
            Some(scheme) => settings.hidden(scheme)?,
            None => settings.map(unsalted::entry, |_, control| unsalted::structure(control)),
        };
        let added_servers = after.servers_not_in(&before);
        let removed_servers = before.servers_not_in(&after);
        before.servers.retain(|name, entry| after.servers.get(name).is_some_and(|now| now != entry));
        after.servers.retain(|name, _| before.servers.contains_key(name));
        let host_controls_changed = before.controls != after.controls;
        if !host_controls_changed {
            before.controls = Default::default();
            after.controls = Default::default();
        }
        // Format 1 shows some secrets in plain text, which must not reach the report of the drift.
        if self.digests.is_none() {
            let scheme = Scheme::fresh()?;
            before = before.hidden(&scheme)?;
            after = after.hidden(&scheme)?;
        }
        let changed = before.servers.into_iter().zip(after.servers.into_values());
        let changed_servers: BTreeMap<_, _> =
            changed.map(|((name, was), is)| (name, json!({ "before": was, "after": is }))).collect();
        Ok(HostDrift {
            drift_detected: host_controls_changed
                || added_servers.len() + removed_servers.len() + changed_servers.len() > 0,
            added_servers,
            removed_servers,
            changed_servers,
            host_controls_changed,
            host_controls: host_controls_changed.then(|| json!({ "before": before.controls, "after": after.controls })),
            bypassing_belay: Settings::new(file, &all, Layout::WithPermissions)?.bypassing_belay(),
            secrets_compared: self.digests.is_some(),
            permissions_compared: layout == Layout::WithPermissions,
        })
    }
}

impl HostDrift {
    /// Writes it as JSON.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        disk::write_json(path.as_ref(), self)
    }
}
