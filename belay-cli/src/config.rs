//! The wrap file: which servers to govern, under which contracts, and where their ledger is.
//!
//! Relative paths start at the file, because hosts launch servers from anywhere.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use belay::{ContractSet, Policy, Principal, SealingKey, Value};
use serde::{Deserialize, Serialize};

use crate::http_tools::Http;
use crate::ledger::Location;
use crate::paths::{absolute, folder_of, read_text};
use crate::result::{Result, invalid};
use crate::service::Service;
use crate::variables;

pub(crate) const FILE_NAME: &str = "belay.wrap.json";
const VERSION: &str = "0.1";
/// The JSON of a snapshot is held in memory several times over, and is one value in the ledger.
pub(crate) const SNAPSHOT_JSON_BYTES_MAX: u64 = 256 << 20;
const SNAPSHOT_BYTES_MAX: u64 = 64 << 30;
const SERVERS_MAX: usize = 256;

/// The content of a wrap file. It is not `Debug`, since `db` may hold a password.
#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) belay_wrap: String,
    #[serde(skip_serializing_if = "UpstreamConfig::is_empty")]
    pub(crate) upstream: UpstreamConfig,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) servers: BTreeMap<String, UpstreamConfig>,
    #[serde(skip_serializing_if = "Http::is_empty")]
    pub(crate) http: Http,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) plain_names: bool,
    pub(crate) contracts: Vec<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) packs: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) policy: Option<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) file_roots: Vec<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) snapshot_bytes_max: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) sql_db: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) sql_timeout_ms: Option<NonZeroU32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) sql_lock_timeout_ms: Option<NonZeroU32>,
    pub(crate) unsafe_passthrough: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) external_tools: Vec<String>,
    pub(crate) db: PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) sealing_key: Option<PathBuf>,
    pub(crate) initiated_by: Option<String>,
    pub(crate) on_behalf_of: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) roles: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) scopes: Vec<String>,
    #[serde(skip_serializing_if = "Service::is_empty")]
    pub(crate) serve: Service,
    /// The absolute path of the folder that the file is in.
    #[serde(skip)]
    pub(crate) folder: PathBuf,
    /// The absolute path of the file, if this was loaded from one.
    #[serde(skip)]
    pub(crate) path: Option<PathBuf>,
    /// The policy file that a flag named. It is protected from the agent like the files that the wrap file names.
    #[serde(skip)]
    pub(crate) policy_flag: OnceLock<PathBuf>,
}

/// The wrap file's `upstream` section, or an entry of its `servers`: a command or a URL.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, deny_unknown_fields, expecting = "struct Server")]
pub(crate) struct UpstreamConfig {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) command: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) args: Vec<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) env: BTreeMap<String, String>,
    /// A file that the host reads into Belay's environment for this server. Belay only keeps its variables from the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) host_env_file: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cwd: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) url: Option<String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) headers: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) start_timeout_ms: Option<u32>,
    /// This and the two below are for an entry of `servers`. Those of `upstream` are at the top of the file.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) contracts: Vec<PathBuf>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) packs: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) file_roots: Vec<PathBuf>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            belay_wrap: VERSION.into(),
            upstream: UpstreamConfig::default(),
            servers: BTreeMap::new(),
            http: Http::default(),
            plain_names: false,
            contracts: Vec::new(),
            packs: Vec::new(),
            policy: None,
            file_roots: Vec::new(),
            snapshot_bytes_max: None,
            sql_db: None,
            sql_timeout_ms: None,
            sql_lock_timeout_ms: None,
            unsafe_passthrough: Vec::new(),
            external_tools: Vec::new(),
            db: "belay.db".into(),
            sealing_key: None,
            initiated_by: None,
            on_behalf_of: None,
            roles: Vec::new(),
            scopes: Vec::new(),
            serve: Service::default(),
            folder: PathBuf::new(),
            path: None,
            policy_flag: OnceLock::new(),
        }
    }
}

impl Config {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let name = path.display();
        if path.try_exists().is_ok_and(|exists| !exists) {
            return Err(invalid(format!("there is no {name}; make one with `belay wrap`, or name it with -c")));
        }
        let text = &read_text(path)?;
        if text.trim().is_empty() {
            return Err(invalid(format!("{name}: the file is empty; remove it, and make one with `belay wrap`")));
        }
        let config: Self = serde_json::from_str(text).map_err(|error| {
            let said = error.to_string();
            let remedy = if error.is_data() {
                "correct it"
            } else {
                "it must be plain JSON, with no comments or trailing commas, and `\\\\` for a backslash"
            };
            invalid(format!(
                "{name}:{}: {}; {remedy}",
                error.line(),
                said.split(" at line ").next().unwrap_or_default()
            ))
        })?;
        // Parse again, strictly, to refuse repeated keys. With serde, the later of two bindings for one tool silently
        // wins.
        let written =
            belay::parse_json(text.as_bytes()).map_err(|error| invalid(format!("{name}: {error}; correct it")))?;
        if let Some(key) = lone_backslash("", &written, false) {
            return Err(invalid(format!(
                "{name}: in `{key}`, a backslash and the letter after it read as a control character; write `\\\\` or `/` in a path"
            )));
        }
        if config.belay_wrap != VERSION {
            return Err(invalid(format!(
                "{name}: `belay_wrap` is {:?}; write \"{VERSION}\", or use a newer Belay",
                config.belay_wrap
            )));
        }
        config.check_servers().map_err(|error| invalid(format!("{name}: {error}")))?;
        if config.snapshot_bytes_max.is_some_and(|bytes| !(1..=SNAPSHOT_BYTES_MAX).contains(&bytes)) {
            return Err(invalid(format!("{name}: give `snapshot_bytes_max` a number from 1 to {SNAPSHOT_BYTES_MAX}")));
        }
        Ok(Self { folder: folder_of(path)?, path: Some(absolute(path)?), ..config })
    }

    /// Checks what is written in `upstream` and `servers`, and looks at no other file.
    pub(crate) fn check_servers(&self) -> Result<()> {
        let Self { upstream, servers, .. } = self;
        if !(upstream.contracts.is_empty() && upstream.packs.is_empty() && upstream.file_roots.is_empty()) {
            return Err(invalid("the upstream's `contracts`, `packs` and `file_roots` go beside it; move them out"));
        }
        if self.has_upstream() || (servers.is_empty() && self.http.is_empty() && self.external_tools.is_empty()) {
            upstream.check().map_err(invalid)?;
        }
        if !self.has_upstream() && !servers.is_empty() && !self.packs.is_empty() {
            return Err(invalid("`packs` is for an `upstream`, and there is none; move it into an entry of `servers`"));
        }
        if servers.len() > SERVERS_MAX {
            return Err(invalid(format!("there are more than {SERVERS_MAX} servers; spread them over several files")));
        }
        for (name, server) in self.named() {
            belay::named::check_name(name)?;
            server.upstream.check().map_err(|problem| server.blame(invalid(problem)))?;
            for template in server.upstream.templates() {
                // A variable may be set only where the proxy runs, so just the spelling is checked.
                let filled = variables::fill(template, |_| Some(String::new()));
                filled.map_err(|cause| server.blame(invalid(format!("one of its settings {cause}"))))?;
            }
        }
        Ok(())
    }

    pub(crate) fn has_upstream(&self) -> bool {
        !self.upstream.is_empty()
    }

    pub(crate) fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.folder.join(path)
    }

    pub(crate) fn ledger(&self) -> Result<Location> {
        Location::new(&self.db, &self.folder)
    }

    /// Takes a value from the command line, where a relative path starts at the current folder.
    pub(crate) fn set_ledger(&mut self, db: &Path) -> Result<()> {
        self.db = match Location::new(db, Path::new(""))? {
            Location::File(path) => absolute(path)?,
            Location::Postgres(_) => db.to_owned(),
        };
        Ok(())
    }

    pub(crate) fn sealing_key_path(&self) -> Result<PathBuf> {
        Ok(match (&self.sealing_key, self.ledger()?) {
            (Some(path), _) => self.resolve(path),
            (None, Location::File(ledger)) => {
                // A new key goes beside the file that a link leads to, so that every path to the ledger finds it.
                let beside_link = ledger.with_added_extension("key");
                match ledger.canonicalize() {
                    Ok(real) if !beside_link.exists() => real.with_added_extension("key"),
                    _ => beside_link,
                }
            }
            (None, Location::Postgres(_)) => self.resolve("belay.key"),
        })
    }

    /// Reads the sealing key, if there is one. With `create`, a missing one is made.
    pub(crate) fn sealing_key(&self, create: bool) -> Result<Option<SealingKey>> {
        let path = self.sealing_key_path()?;
        (create || path.exists()).then(|| belay::load_or_create_sealing_key(path)).transpose()
    }

    /// Loads the contracts of all servers. Those of a named one are for `NAME__tool`.
    pub(crate) fn contracts(&self) -> Result<ContractSet> {
        let mut all = self.unnamed().contracts()?;
        for (name, server) in self.named() {
            let own = server.contracts().and_then(|contracts| contracts.named(name));
            all = all.join(&own.map_err(|error| server.blame(error))?)?;
        }
        Ok(all)
    }

    /// Loads the policy. A file named on the command line takes precedence over the wrap file's.
    pub(crate) fn policy(&self, flag: Option<&Path>) -> Result<Policy> {
        if let Some(flag) = flag {
            let flag = absolute(flag)?;
            self.policy_flag.get_or_init(|| flag);
        }
        let path = flag.map(Path::to_owned).or_else(|| self.policy.as_ref().map(|path| self.resolve(path)));
        path.map_or_else(|| Ok(Policy::default()), belay::load_policy)
    }

    pub(crate) fn agent(&self) -> Result<Principal> {
        let with_context = |key: &'static str| move |error| invalid(format!("`{key}`: {error}"));
        let agent =
            Principal::new(self.initiated_by.as_deref().unwrap_or("agent")).map_err(with_context("initiated_by"))?;
        let agent = agent.with_roles(&self.roles)?.with_scopes(&self.scopes)?;
        match self.on_behalf_of.clone().or_else(|| whoami::username().ok()) {
            Some(person) => agent.on_behalf_of(person).map_err(with_context("on_behalf_of")),
            None => Ok(agent),
        }
    }
}

impl UpstreamConfig {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Lists the settings that may refer to the environment, in an entry of `servers`.
    pub(crate) fn templates(&self) -> impl Iterator<Item = &String> {
        self.args.iter().chain(&self.url).chain(self.env.values()).chain(self.headers.values())
    }

    pub(crate) fn check(&self) -> std::result::Result<(), &'static str> {
        match (&self.command, &self.url) {
            (None, None) => Err("no server is named; give the upstream a `command` or a `url`"),
            (Some(_), Some(_)) => Err("the upstream has both a `command` and a `url`; keep one"),
            (Some(_), None) if !self.headers.is_empty() => Err("`headers` go with a `url`; for a command use `env`"),
            (None, Some(_)) if !self.args.is_empty() || !self.env.is_empty() || self.cwd.is_some() => {
                Err("`args`, `env` and `cwd` go with a `command`; for a URL use `headers`")
            }
            (None, Some(url))
                if !["http://", "https://", "${"].iter().any(|scheme| url.to_ascii_lowercase().starts_with(scheme)) =>
            {
                Err("the `url` must start with http:// or https://")
            }
            _ => Ok(()),
        }
    }
}

/// Finds the key of a Windows path such as `"C:\temp"`, which is valid JSON with a tab in it. Only an argument or a
/// variable may be a script, and so have control characters of its own.
fn lone_backslash<'a>(key: &'a str, value: &'a Value, may_be_script: bool) -> Option<&'a str> {
    match value {
        Value::String(text) => {
            let is_path = matches!(text.as_bytes(), [_, b':', ..0x20 | b'\\', ..] | [b'.', ..0x20 | b'\\', ..]);
            (text.contains(char::is_control) && (is_path || !may_be_script)).then_some(key)
        }
        Value::Array(items) => items.iter().find_map(|item| lone_backslash(key, item, may_be_script)),
        Value::Object(members) => members
            .iter()
            .find_map(|(key, member)| lone_backslash(key, member, may_be_script || key == "args" || key == "env")),
        _ => None,
    }
}
