//! Starts Belay's entry, and the servers behind it, with the command, variables and folder that the host would use.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use belay::{Error, Value};
use belay_rmcp_adapter::{Upstream, UpstreamBuilder};

use super::entry::{fixed, in_home, pairs, read_env_file, text, texts};
use super::places::{Host, Place};
use super::references::{Piece, input_variable};
use super::secrets::Secrets;
use crate::config;
use crate::variables;
use crate::wrapped::Wrapped;

/// All that Claude Desktop and Codex pass on from their own environment, on Unix.
const DESKTOP_VARIABLES: [&str; 6] = ["HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"];
const CODEX_VARIABLES: [&str; 10] =
    ["HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER"];
/// A first start may be a download, and ending that midway leaves the cache of `npx` broken.
const PATIENCE: Duration = Duration::from_secs(600);

/// An entry with its references resolved. It is not `Debug`, since it holds secrets.
pub(crate) struct Launch {
    host: Host,
    command: String,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    folder: PathBuf,
}

pub(crate) struct Tool {
    pub(crate) name: String,
    /// Whether its hints let it run with no contract.
    pub(crate) is_read: bool,
}

/// Why a server's tools are not known.
pub(crate) enum Unstartable {
    /// It needs an input that only VS Code has, and that this variable can stand in for.
    NeedsInput(String),
    /// The cause, and a remedy.
    Broken(String),
}

impl Launch {
    /// The error gives the cause and the remedy.
    pub(crate) fn new(place: &Place, entry: &Value) -> Result<Self, String> {
        let mut env = match text(entry, "envFile")? {
            Some(written) => read_env_file(place, written)?,
            None => BTreeMap::new(),
        };
        for name in texts(entry, "env_vars")? {
            env.extend(std::env::var(&name).ok().map(|value| (name, value)));
        }
        for (name, written) in pairs(entry, "env")? {
            env.extend(resolve(place, &written)?.map(|value| (name, value)));
        }
        let mut args = Vec::new();
        for arg in texts(entry, "args")? {
            args.push(resolve(place, &arg)?.ok_or("its `args` need a variable that is not set; set it")?);
        }
        let command = fixed(place, text(entry, "command")?.unwrap_or_default())?;
        let folder = match (text(entry, "cwd")?, place.host) {
            (Some(folder), _) => place.project.join(in_home(place, &fixed(place, folder)?)),
            (None, Host::ClaudeDesktop) => PathBuf::from("/"),
            (None, _) => place.project.clone(),
        };
        Ok(Self { host: place.host, command, args, env, folder })
    }

    pub(crate) fn wrap_file(&self) -> PathBuf {
        let after_flag = self.args.iter().skip_while(|arg| *arg != "-c" && *arg != "--config").nth(1);
        let joined = self.args.iter().find_map(|arg| arg.strip_prefix("--config="));
        self.folder.join(after_flag.map(String::as_str).or(joined).unwrap_or(config::FILE_NAME))
    }

    pub(crate) fn names_policy(&self) -> bool {
        self.args.iter().any(|arg| arg.starts_with("--policy"))
    }

    /// Starts the entry itself, and returns its tools.
    pub(crate) async fn tools(&self) -> Result<Vec<Tool>, String> {
        let is_path = self.command.contains(std::path::is_separator);
        let program = if is_path { self.folder.join(&self.command) } else { PathBuf::from(&self.command) };
        if is_path && !program.exists() {
            return Err(format!(
                "there is no program {}; set its `command` to where `belay` is now",
                program.display()
            ));
        }
        let mut builder = self.restrict(Upstream::child(program, &self.args).current_dir(&self.folder), &self.env);
        for (name, value) in &self.env {
            builder = builder.env(name, value);
        }
        list(builder).await.map_err(|error| Secrets::of(self.env.values().cloned()).redact(&error))
    }

    /// Starts one server of the wrap file by itself, to learn its tools or why it fails.
    pub(crate) async fn tools_of(&self, wrapped: Wrapped<'_>) -> Result<Vec<Tool>, Unstartable> {
        let broken = |error: Error| Unstartable::Broken(error.to_string());
        let mut server = wrapped.upstream.clone();
        let mut secrets = Secrets::of(server.templates().cloned());
        if wrapped.name.is_some() {
            let is_unknown = |name: &&str| name.starts_with(&input_variable("")) && self.variable(name).is_none();
            if let Some(input) = server.templates().flat_map(|value| variables::names(value)).find(is_unknown) {
                return Err(Unstartable::NeedsInput(input.to_owned()));
            }
            secrets.fill(&mut server, |name| self.variable(name)).map_err(|cause| {
                Unstartable::Broken(format!("it {cause} for {}, and have the entry pass it on", self.host.title()))
            })?;
        }
        if let Some(path) = self.env.get("PATH").filter(|_| server.command.is_some()) {
            server.env.entry("PATH".into()).or_insert_with(|| path.clone());
        }
        let wrapped = Wrapped { upstream: &server, ..wrapped };
        wrapped.check_folders().map_err(broken)?;
        let builder = self.restrict(wrapped.upstream_builder().map_err(broken)?, &server.env);
        list(builder).await.map_err(|error| Unstartable::Broken(secrets.redact(&error)))
    }

    /// Returns a variable as Belay would see it.
    fn variable(&self, name: &str) -> Option<String> {
        self.env.get(name).cloned().or_else(|| std::env::var(name).ok().filter(|_| self.inherits(name)))
    }

    fn inherits(&self, name: &str) -> bool {
        match self.host {
            Host::ClaudeDesktop if cfg!(unix) => DESKTOP_VARIABLES.contains(&name),
            Host::Codex if cfg!(unix) => CODEX_VARIABLES.contains(&name),
            _ => true,
        }
    }

    /// Withholds the variables of this terminal that the host would not pass on.
    fn restrict(&self, builder: UpstreamBuilder, own: &BTreeMap<String, String>) -> UpstreamBuilder {
        let names = std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
        let withheld = names.filter(|name| !self.inherits(name) && !own.contains_key(name));
        withheld.fold(builder, UpstreamBuilder::env_remove)
    }
}

async fn list(builder: UpstreamBuilder) -> Result<Vec<Tool>, Error> {
    let upstream = builder.start_timeout(PATIENCE).connect().await?;
    let tools = upstream.describe().await;
    upstream.close().await;
    let tool = |tool: &Value| {
        let hints = &tool["annotations"];
        let is_read = hints["readOnlyHint"] == true && hints["destructiveHint"] != true;
        Some(Tool { name: tool["name"].as_str()?.to_owned(), is_read })
    };
    Ok(tools?.iter().filter_map(tool).collect())
}

/// Resolves a value of the settings. Returns `None` if it needs something that this terminal does not have.
fn resolve(place: &Place, written: &str) -> Result<Option<String>, String> {
    let value_of = |piece| match piece {
        Piece::Text(text) => Some(text),
        Piece::Variable { name, default, .. } => std::env::var(name).ok().or(default.map(String::from)),
        Piece::Input { id, .. } => std::env::var(input_variable(id)).ok(),
    };
    Ok(place.pieces(written)?.into_iter().map(value_of).collect())
}
