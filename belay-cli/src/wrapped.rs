//! One server of a wrap file, with its own contracts and the way to reach it.
//!
//! The server in `upstream` has no name, and has the `contracts`, `packs` and `file_roots` at the top of the file.

use std::path::{Path, PathBuf};
use std::time::Duration;

use belay::{ContractSet, Error, Limits, Source};
use belay_rmcp_adapter::{Pack, Upstream, UpstreamBuilder};

use crate::config::{Config, UpstreamConfig};
use crate::http_tools::{environment, expand, variables_in};
use crate::ledger::Location;
use crate::paths::read_named;
use crate::result::{Result, invalid};
use crate::variables;

const ENV_FILE_BYTES_MAX: usize = 4 << 20;
/// The variables with the credentials of a ledger on PostgreSQL. A server that had these could rewrite the record of
/// its own calls.
const POSTGRES_SECRETS: [&str; 4] = ["PGPASSWORD", "PGPASSFILE", "PGSSLCERT", "PGSSLKEY"];

/// Any program may need these, so they are not taken for a secret of the server that refers to them.
const ORDINARY_VARIABLES: [&str; 18] = [
    "APPDATA",
    "HOME",
    "HTTPS_PROXY",
    "HTTP_PROXY",
    "LANG",
    "LOCALAPPDATA",
    "LOGNAME",
    "NO_PROXY",
    "PATH",
    "PWD",
    "SHELL",
    "SYSTEMROOT",
    "TEMP",
    "TERM",
    "TMPDIR",
    "USER",
    "USERNAME",
    "USERPROFILE",
];

#[derive(Clone, Copy)]
pub(crate) struct Wrapped<'a> {
    pub(crate) config: &'a Config,
    /// Its key in `servers`.
    pub(crate) name: Option<&'a str>,
    pub(crate) upstream: &'a UpstreamConfig,
    pub(crate) contracts: &'a [PathBuf],
    pub(crate) packs: &'a [String],
    pub(crate) file_roots: &'a [PathBuf],
}

impl Config {
    /// Returns what is at the top of the file. It has no server unless [`Config::has_upstream`].
    pub(crate) fn unnamed(&self) -> Wrapped<'_> {
        let Self { upstream, contracts, packs, file_roots, .. } = self;
        Wrapped { config: self, name: None, upstream, contracts, packs, file_roots }
    }

    /// Lists the entries of `servers`, in order of name.
    pub(crate) fn named(&self) -> impl Iterator<Item = (&str, Wrapped<'_>)> {
        self.servers.iter().map(|(name, upstream)| {
            let UpstreamConfig { contracts, packs, file_roots, .. } = upstream;
            (name.as_str(), Wrapped { config: self, name: Some(name), upstream, contracts, packs, file_roots })
        })
    }

    /// Finds a server by its name. Without a name, it is the one in `upstream`, or else the only one.
    pub(crate) fn server(&self, name: Option<&str>) -> Result<Wrapped<'_>> {
        if name.is_none() && (self.has_upstream() || self.servers.is_empty()) {
            return Ok(self.unnamed());
        }
        let is_meant = |known: &str| name.map_or(self.servers.len() == 1, |name| name == known);
        if let Some((_, server)) = self.named().find(|(known, _)| is_meant(known)) {
            return Ok(server);
        }
        let known = Vec::from_iter(self.servers.keys().map(String::as_str)).join("`, `");
        Err(invalid(match name {
            None => format!("the wrap file has the servers `{known}`; choose one with --name"),
            Some(name) if known.is_empty() => format!("there is no server {name:?}; the wrap file has no `servers`"),
            Some(name) => format!("there is no server {name:?}; the wrap file has `{known}`"),
        }))
    }
}

impl Wrapped<'_> {
    pub(crate) fn working_folder(&self) -> PathBuf {
        self.upstream.cwd.as_ref().map_or_else(|| self.config.folder.clone(), |cwd| self.config.resolve(cwd))
    }

    pub(crate) fn packs(&self) -> Result<Vec<Pack>> {
        self.packs.iter().map(|name| Pack::named(name)).collect()
    }

    /// Loads its packs and contract files, under the tools' bare names.
    pub(crate) fn contracts(&self) -> Result<ContractSet> {
        let files = self.contracts.iter().map(|path| read_named(&self.config.resolve(path)));
        let files = files.collect::<Result<Vec<_>>>()?;
        let packs = self.packs()?;
        let sources = packs.iter().map(|pack| pack.source());
        let sources = sources.chain(files.iter().map(|(name, bytes)| Source::new(name, bytes)));
        ContractSet::from_sources(sources, &Limits::default())
    }

    /// Says in an error which server it is about, if that has a name.
    pub(crate) fn blame(&self, error: Error) -> Error {
        match self.name {
            Some(name) => Error::new(error.code(), format!("the server `{name}`: {error}")),
            None => error,
        }
    }

    /// Describes how to reach the server, with references to the environment filled in. It starts nothing.
    pub(crate) fn upstream_builder(&self) -> Result<UpstreamBuilder> {
        let mut builder = match &self.upstream.command {
            Some(command) => self.child(command)?,
            None => self.http()?,
        };
        let UpstreamConfig { args, url, .. } = self.upstream;
        // An argument or a URL that comes from the environment may be a secret, so it must not name the pins.
        if let Some(name) = self.name
            && args.iter().chain(url).any(|text| variables::names(text).next().is_some())
        {
            builder = builder.pin_as(format!("the server `{name}`"));
        }
        // A client's roots would replace the server's folders, and snapshots would then be of other files.
        if self.roots()?.is_empty() {
            builder = builder.with_roots();
        }
        if let Some(ms) = self.upstream.start_timeout_ms {
            builder = builder.start_timeout(Duration::from_millis(ms.into()));
        }
        Ok(builder)
    }

    fn child(&self, command: &str) -> Result<UpstreamBuilder> {
        let folder = self.working_folder();
        let is_path = Path::new(command).components().count() > 1;
        let program = if is_path { folder.join(command) } else { command.into() };
        let mut builder = Upstream::child(program, self.args()?).current_dir(folder);
        for name in self.withheld_variables() {
            builder = builder.env_remove(name);
        }
        for name in self.variables_of_other_files() {
            builder = builder.env_remove(name);
        }
        for (name, value) in &self.upstream.env {
            builder = builder.env(name, self.fill(value, &format!("its variable {name:?}"))?);
        }
        Ok(builder)
    }

    pub(crate) fn args(&self) -> Result<Vec<String>> {
        self.upstream.args.iter().map(|arg| self.fill(arg, "one of its `args`")).collect()
    }

    /// Fills in the references to the environment. What is in `upstream` is taken as it is written.
    pub(crate) fn fill(&self, written: &str, setting: &str) -> Result<String> {
        if self.name.is_none() {
            return Ok(written.to_owned());
        }
        variables::fill(written, |name| std::env::var(name).ok()).map_err(|cause| invalid(format!("{setting} {cause}")))
    }

    fn http(&self) -> Result<UpstreamBuilder> {
        let mut builder = Upstream::http(&self.fill(self.upstream.url.as_deref().unwrap_or_default(), "its `url`")?);
        for (name, value) in &self.upstream.headers {
            let with_context = |cause| invalid(format!("the upstream: its header {name:?} {cause}"));
            let value = match self.name {
                Some(_) => self.fill(value, &format!("its header {name:?}"))?,
                None => expand(value, environment).map_err(with_context)?,
            };
            builder = builder.header(name, value);
        }
        Ok(self.config.with_logins(builder, self.name))
    }

    /// Lists what the host has read from files for other servers alone. A file may have gained a variable since `connect`.
    fn variables_of_other_files(&self) -> Vec<String> {
        let files = self.config.servers.values().filter_map(|server| server.host_env_file.as_ref());
        let others = files.filter(|file| Some(*file) != self.upstream.host_env_file.as_ref());
        let mut names = Vec::new();
        // The host has given nothing from a file that cannot be read.
        for text in others.filter_map(|file| belay::read_text(&self.config.resolve(file), ENV_FILE_BYTES_MAX).ok()) {
            names.extend(dotenvy::from_read_iter(text.as_bytes()).flatten().map(|(name, _)| name));
        }
        names.retain(|name| !ORDINARY_VARIABLES.contains(&name.as_str()));
        names
    }

    /// Lists the variables that the server must not inherit. With the credentials of the HTTP tools or of another
    /// server, it could call those ungoverned.
    fn withheld_variables(&self) -> Vec<&str> {
        let config = self.config;
        let others = config.named().filter(|(name, _)| Some(*name) != self.name);
        let theirs = others.flat_map(|(_, other)| other.upstream.templates()).flat_map(|text| variables::names(text));
        let theirs = theirs.chain(config.upstream.headers.values().flat_map(|value| variables_in(value)));
        let mut withheld: Vec<_> = theirs.filter(|name| !ORDINARY_VARIABLES.contains(name)).collect();
        withheld.extend(config.http.variables());
        if matches!(config.ledger(), Ok(Location::Postgres(_))) {
            withheld.extend(POSTGRES_SECRETS);
        }
        withheld
    }
}
