//! The flags that several commands share.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use belay::exact::Json;
use belay::{Code, Error, Operator, Principal, SessionId, SessionName, Timestamp};

use crate::config::{self, Config, UpstreamConfig};
use crate::ledger::{Ledger, Location, has_password};
use crate::paths;
use crate::result::{Result, invalid};

#[derive(clap::Args)]
pub(crate) struct ConfigFlag {
    /// The wrap file
    #[arg(short, long, value_name = "FILE", default_value = config::FILE_NAME)]
    pub(crate) config: PathBuf,
}

impl ConfigFlag {
    pub(crate) fn load(&self) -> Result<Config> {
        Config::load(&self.config)
    }

    /// Returns what a suggested command needs in order to find the same file.
    pub(crate) fn hint(&self) -> String {
        if self.config.as_os_str() == config::FILE_NAME {
            String::new()
        } else {
            format!(" -c {}", quoted(&self.config))
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct LedgerFlags {
    /// The ledger: a file or a postgres:// URL [default: the wrap file's]
    #[arg(long, value_name = "DB")]
    pub(crate) db: Option<PathBuf>,
    #[command(flatten)]
    pub(crate) config: ConfigFlag,
}

impl LedgerFlags {
    /// Opens a ledger that exists. A mistyped path must not pass for an empty ledger.
    pub(crate) async fn store(&self) -> Result<Ledger> {
        let location = match self.location()? {
            Some(location) => location,
            None => self.config.load()?.ledger()?,
        };
        location.open_existing().await
    }

    /// Returns `None` if no flag names a ledger, and the current folder has neither a wrap file nor a ledger.
    pub(crate) fn location(&self) -> Result<Option<Location>> {
        let default = Config::default().db;
        match &self.db {
            Some(db) => Location::new(db, Path::new("")).map(Some),
            None if self.config.hint().is_empty() && !self.config.config.exists() => {
                Ok(default.exists().then_some(Location::File(default)))
            }
            None => self.config.load()?.ledger().map(Some),
        }
    }

    /// Loads the wrap file with `--db` in place of its own, for commands that start the server.
    pub(crate) fn wrap_file(&self) -> Result<Config> {
        let mut config = self.config.load()?;
        if let Some(db) = &self.db {
            config.set_ledger(db)?;
        }
        Ok(config)
    }

    /// Returns the wrap file, or without a usable one the defaults for this ledger.
    pub(crate) fn wrap_file_or_default(&self) -> Config {
        self.wrap_file()
            .unwrap_or_else(|_| Config { db: self.db.clone().unwrap_or(Config::default().db), ..Config::default() })
    }

    pub(crate) async fn operator(&self, person: Principal) -> Result<Operator> {
        self.operator_of(self.store().await?, person)
    }

    fn operator_of(&self, store: Ledger, person: Principal) -> Result<Operator> {
        Ok(self.wrap_file_or_default().builder_for_operator().store(store).build()?.operator(person))
    }

    /// For commands that record nothing, and so need nobody's name.
    pub(crate) async fn reader(&self) -> Result<Operator> {
        self.reader_of(self.store().await?)
    }

    /// Like [`LedgerFlags::reader`], for a ledger that is open already.
    pub(crate) fn reader_of(&self, store: Ledger) -> Result<Operator> {
        self.operator_of(store, Principal::new("reader")?)
    }

    pub(crate) fn hint(&self) -> String {
        let shown = |db: &Path| if has_password(&db.to_string_lossy()) { "URL".into() } else { quoted(db) };
        self.config.hint() + &self.db.as_ref().map_or_else(String::new, |db| format!(" --db {}", shown(db)))
    }
}

#[derive(clap::Args)]
pub(crate) struct ByFlag {
    /// Who does this, for the ledger [default: your user name]
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
}

impl ByFlag {
    pub(crate) fn person(&self) -> Result<Principal> {
        let name = self.by.clone().or_else(|| whoami::username().ok());
        Principal::new(name.ok_or_else(|| invalid("this user has no name; say who you are with --by"))?)
    }
}

#[derive(clap::Args)]
pub(crate) struct ScopeFlag {
    /// Only the sessions of this scope, such as a tenant
    #[arg(long, value_name = "SCOPE")]
    pub(crate) scope: Option<String>,
}

impl ScopeFlag {
    /// Confines a person to the scope, if one is given, so that their operator finds nothing outside it.
    pub(crate) fn confine(&self, person: Principal) -> Result<Principal> {
        match &self.scope {
            Some(scope) => person.in_scope(scope),
            None => Ok(person),
        }
    }

    pub(crate) fn reader(&self) -> Result<Principal> {
        self.confine(Principal::new("reader")?)
    }
}

#[derive(clap::Args)]
pub(crate) struct IdentityFlags {
    /// The agent's name [default: agent]
    #[arg(long, value_name = "NAME")]
    initiated_by: Option<String>,
    /// The person that the agent works for [default: your user name]
    #[arg(long, value_name = "NAME")]
    on_behalf_of: Option<String>,
}

impl IdentityFlags {
    pub(crate) fn apply(self, config: &mut Config) {
        config.initiated_by = self.initiated_by.or(config.initiated_by.take());
        config.on_behalf_of = self.on_behalf_of.or(config.on_behalf_of.take());
    }
}

/// The four ways to name a server.
#[derive(clap::Args)]
pub(crate) struct ServerFlags {
    /// A folder that holds the server as server.py
    #[arg(value_name = "DIR")]
    dir: Option<PathBuf>,
    /// The program that starts the server
    #[arg(long, value_name = "PROGRAM", conflicts_with_all = ["url", "line"])]
    command: Option<String>,
    /// An argument for --command; may be repeated
    #[arg(long = "arg", value_name = "ARG", allow_hyphen_values = true, requires = "command")]
    args: Vec<String>,
    /// The URL of a server on Streamable HTTP
    #[arg(long, conflicts_with_all = ["dir", "line", "env"])]
    url: Option<String>,
    /// A variable for the server's environment; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    pub(crate) env: Vec<(String, String)>,
    /// The server's command line
    #[arg(last = true, value_name = "COMMAND")]
    line: Vec<String>,
}

impl ServerFlags {
    /// Returns `None` if no server is named.
    pub(crate) fn server(self) -> Result<Option<UpstreamConfig>> {
        let mut line = self.command.into_iter().chain(self.args).chain(self.line).collect::<Vec<_>>();
        if line.is_empty()
            && let Some(dir) = self.dir
        {
            let script = paths::absolute(dir.join("server.py"))?;
            if !script.is_file() {
                return Err(invalid(format!(
                    "there is no {}; put the server's command line after `--`",
                    script.display()
                )));
            }
            line = vec![if cfg!(windows) { "python" } else { "python3" }.into(), script.display().to_string()];
        }
        let mut line = line.into_iter();
        let server = UpstreamConfig {
            command: line.next(),
            args: line.collect(),
            env: self.env.into_iter().collect(),
            url: self.url,
            ..UpstreamConfig::default()
        };
        if server.command.is_none() && server.url.is_none() {
            return Ok(None);
        }
        server.check().map_err(invalid)?;
        Ok(Some(server))
    }
}

fn variable(text: &str) -> std::result::Result<(String, String), &'static str> {
    text.split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("write it as NAME=VALUE")
}

pub(crate) fn json_object(text: &str) -> std::result::Result<Json, String> {
    Some(json(text)?).filter(Json::is_object).ok_or_else(|| "give a JSON object, such as '{\"id\": 7}'".into())
}

pub(crate) fn json(text: &str) -> std::result::Result<Json, String> {
    text.parse::<Json>()
        .map_err(|error| format!("this is not usable JSON ({error}); put it in single quotes, such as '{{\"id\": 7}}'"))
}

/// Reads the value of a flag such as `--since`.
pub(crate) fn time(text: &str) -> Result<Timestamp> {
    Timestamp::parse_relative(text, SystemTime::now().into())
}

/// Finds a session by its name, by its id, by the start of its id, or as `last`: the one that changed something
/// most recently.
pub(crate) async fn find_session(operator: &Operator, name: &str) -> Result<SessionId> {
    if name != "last"
        && let Some(id) = find_named(operator, name).await?
    {
        return Ok(id);
    }
    let sessions = operator.sessions().await?;
    let unknown = |message: String| Error::new(Code::SessionNotFound, message);
    if name == "last" {
        let mut latest = None;
        for listed in sessions {
            // Sessions are listed by their last write, newest first, so none of the rest can have a later mutation.
            if latest.as_ref().is_some_and(|(at, _)| listed.updated < *at) {
                break;
            }
            latest = latest.max(operator.summary(&listed.id).await?.last_mutation_at.map(|at| (at, listed.id)));
        }
        return latest
            .map(|(_, id)| id)
            .ok_or_else(|| unknown("no session has changed anything yet; `belay sessions` lists them all".into()));
    }
    let ids = sessions.into_iter().map(|listed| listed.id);
    let matching: Vec<_> = ids
        .filter(|id| {
            !name.is_empty()
                && [id.as_str(), id.as_str().trim_start_matches("s_")].iter().any(|id| id.starts_with(name))
        })
        .collect();
    match matching.as_slice() {
        [only] => Ok(only.clone()),
        [] => Err(unknown(format!("no session is named or starts with {name:?}; `belay sessions` lists them"))),
        several => Err(invalid(format!("{} sessions start with {name:?}; give more of the id", several.len()))),
    }
}

/// A name that an agent has used several times means its newest session. Each agent has names of its own, so a name
/// that several have used is refused.
async fn find_named(operator: &Operator, name: &str) -> Result<Option<SessionId>> {
    if !matches!(name.parse(), Ok(SessionName::Chosen(_))) {
        return Ok(None);
    }
    let mut named = operator.sessions_named(name).await?.into_iter();
    let Some(newest) = named.next() else { return Ok(None) };
    let ours = operator.summary(&newest).await?;
    for id in named {
        let theirs = operator.summary(&id).await?;
        if (&theirs.initiated_by, &theirs.scope) != (&ours.initiated_by, &ours.scope) {
            return Err(invalid(format!(
                "several agents have a session named {name:?}; give its id, such as {newest} or {id}"
            )));
        }
    }
    Ok(Some(newest))
}

/// Quotes a path for a POSIX shell, where it needs that.
pub(crate) fn quoted(path: &Path) -> String {
    let text = path.display().to_string();
    let plain = text.chars().all(|c| c.is_alphanumeric() || "/._-+:".contains(c));
    if plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
