//! Where each host keeps its MCP servers.

use std::env;
use std::path::{Path, PathBuf};

use belay::Value;
use clap::ValueEnum as _;
use serde::Serialize;
use serde_json::Map;
use sha2::{Digest as _, Sha256};

use super::{disk, edit};
use crate::config;
use crate::paths::absolute;
use crate::result::{Result, invalid};

/// An app that starts MCP servers for an agent.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Host {
    ClaudeCode,
    ClaudeDesktop,
    Cursor,
    Vscode,
    Codex,
    Gemini,
}

impl Host {
    pub(crate) fn title(self) -> &'static str {
        match self {
            Self::ClaudeCode => "Claude Code",
            Self::ClaudeDesktop => "Claude Desktop",
            Self::Cursor => "Cursor",
            Self::Vscode => "VS Code",
            Self::Codex => "Codex",
            Self::Gemini => "Gemini CLI",
        }
    }

    /// Returns its name on the command line.
    pub(crate) fn word(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Scope {
    /// For every project.
    User,
    /// In the project's folder, and so perhaps committed.
    Project,
    /// For one project, in the user's file. Only Claude Code has this.
    Local,
}

/// One map of servers in one settings file.
#[derive(Clone, Serialize)]
pub(crate) struct Place {
    pub(crate) host: Host,
    pub(crate) scope: Scope,
    #[serde(serialize_with = "lossy")]
    pub(crate) file: PathBuf,
    /// The keys that lead to the map.
    #[serde(skip)]
    pub(super) keys: Vec<String>,
    #[serde(skip)]
    pub(super) home: PathBuf,
    /// The current folder.
    #[serde(skip)]
    pub(super) project: PathBuf,
}

/// What a place held when it was read. It is not `Debug`, since it may hold secrets.
pub(crate) struct Settings {
    pub(super) text: String,
    pub(crate) servers: Map<String, Value>,
}

impl Place {
    /// Lists the places of one host, or of all, for this user and the current folder. Their files exist.
    pub(crate) fn find(host: Option<Host>) -> Result<Vec<Self>> {
        let home = env::home_dir().filter(|home| home.is_absolute());
        let home = home.ok_or_else(|| invalid("the home folder is not known; set HOME to its full path"))?;
        let project = absolute(".")?;
        let mut places: Vec<Self> = Vec::new();
        for &host in Host::value_variants().iter().filter(|it| host.is_none_or(|host| host == **it)) {
            for (scope, file, keys) in locations(host, &home, &project) {
                // In the home folder, the project's file is the user's.
                let is_repeat = |other: &Self| other.host == host && other.keys == keys && is_same(&other.file, &file);
                if file.exists() && !places.iter().any(is_repeat) {
                    places.push(Self { host, scope, file, keys, home: home.clone(), project: project.clone() });
                }
            }
        }
        Ok(places)
    }

    pub(crate) fn read(&self) -> Result<Settings> {
        let text = disk::read(&self.file)?;
        let servers = self.servers_in(&text)?;
        Ok(Settings { text, servers })
    }

    pub(super) fn servers_in(&self, text: &str) -> Result<Map<String, Value>> {
        let document = edit::parse(&self.file, text)?;
        match self.keys.iter().fold(&document, |value, key| &value[key]) {
            Value::Null => Ok(Map::new()),
            Value::Object(servers) => Ok(servers.clone()),
            _ => Err(invalid(format!(
                "{}: `{}` is not a map from names to servers; make it one",
                self.file.display(),
                self.keys.join(".")
            ))),
        }
    }

    /// Returns the folder for the wrap file, the contracts and the ledger. It is never in the project, because the
    /// wrap file holds whatever secrets the settings had in plain text.
    pub(super) fn folder(&self) -> PathBuf {
        let mut name = self.host.word();
        if self.scope != Scope::User {
            let digest = Sha256::digest(self.project.as_os_str().as_encoded_bytes());
            let digest: String = digest.iter().take(4).map(|byte| format!("{byte:02x}")).collect();
            let scope = if self.scope == Scope::Local { "local" } else { "project" };
            name = format!("{name}-{scope}-{digest}");
        }
        self.home.join(".belay").join(name)
    }

    pub(crate) fn wrap_file(&self) -> PathBuf {
        self.folder().join(config::FILE_NAME)
    }

    /// Finds the entry that `connect` wrote. It is known by its wrap file, so a person may rename it.
    pub(super) fn own_entry<'a>(&self, servers: &'a Map<String, Value>) -> Option<&'a str> {
        let wrap_file = self.wrap_file();
        let is_wrap_file = |arg: &Value| arg.as_str().is_some_and(|arg| is_same(Path::new(arg), &wrap_file));
        let is_own = |entry: &Value| entry["args"].as_array().is_some_and(|args| args.iter().any(is_wrap_file));
        servers.iter().find(|(_, entry)| is_own(entry)).map(|(name, _)| name.as_str())
    }

    /// Each scope has its own name, since a project's entry would hide the user's entry of the same name.
    pub(super) fn usual_entry_name(&self) -> &'static str {
        match self.scope {
            Scope::User => "belay",
            Scope::Project => "belay-project",
            Scope::Local => "belay-local",
        }
    }

    pub(crate) fn title(&self) -> String {
        let scope = if self.scope == Scope::User { "" } else { " in this project" };
        format!("{}{scope}", self.host.title())
    }

    pub(crate) fn is_in_project(&self) -> bool {
        self.scope == Scope::Project
    }

    /// Returns where its servers run. That is one fixed folder, since a rewind must start them in the same one.
    pub(super) fn working_folder(&self) -> &Path {
        if self.scope == Scope::User { &self.home } else { &self.project }
    }
}

fn locations(host: Host, home: &Path, project: &Path) -> Vec<(Scope, PathBuf, Vec<String>)> {
    let (user_file, project_file) = match host {
        Host::ClaudeCode => (claude_state(home), Some(".mcp.json")),
        Host::ClaudeDesktop => (app_settings(home).join("Claude/claude_desktop_config.json"), None),
        Host::Cursor => (home.join(".cursor/mcp.json"), Some(".cursor/mcp.json")),
        Host::Vscode => (app_settings(home).join("Code/User/mcp.json"), Some(".vscode/mcp.json")),
        Host::Codex => (folder_or("CODEX_HOME", home.join(".codex")).join("config.toml"), Some(".codex/config.toml")),
        Host::Gemini => (home.join(".gemini/settings.json"), Some(".gemini/settings.json")),
    };
    let key = match host {
        Host::Vscode => "servers",
        Host::Codex => "mcp_servers",
        _ => "mcpServers",
    };
    let mut found = vec![(Scope::User, user_file.clone(), vec![key.into()])];
    if host == Host::ClaudeCode {
        found.push((Scope::Local, user_file, vec!["projects".into(), claude_project_key(project), key.into()]));
    }
    found.extend(project_file.map(|file| (Scope::Project, project.join(file), vec![key.into()])));
    found
}

pub(super) fn claude_state(home: &Path) -> PathBuf {
    folder_or("CLAUDE_CONFIG_DIR", home.to_owned()).join(".claude.json")
}

pub(super) fn claude_project_key(project: &Path) -> String {
    project.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/")
}

/// Returns the folder in which desktop apps keep their settings.
fn app_settings(home: &Path) -> PathBuf {
    if cfg!(target_os = "macos") {
        home.join("Library/Application Support")
    } else if cfg!(windows) {
        folder_or("APPDATA", home.join("AppData/Roaming"))
    } else {
        folder_or("XDG_CONFIG_HOME", home.join(".config"))
    }
}

pub(super) fn folder_or(variable: &str, default: PathBuf) -> PathBuf {
    env::var_os(variable).filter(|folder| !folder.is_empty()).map_or(default, PathBuf::from)
}

fn is_same(one: &Path, other: &Path) -> bool {
    one == other || one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

fn lossy<S: serde::Serializer>(path: &Path, serializer: S) -> std::result::Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}
