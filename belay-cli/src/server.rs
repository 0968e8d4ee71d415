//! Turns a wrap file into a running server and the transports around it.

use std::path::Path;
use std::time::Duration;

use belay::{Builder, ContractSet, Governor, Limits, Policy};
use belay_rmcp_adapter::Upstream;

use crate::config::{Config, SNAPSHOT_JSON_BYTES_MAX};
use crate::http_tools::{environment, expand};
use crate::ledger::{Ledger, Location};
use crate::result::{Result, invalid};

/// The variables with the credentials of a ledger on PostgreSQL. A server that had these could rewrite the record of
/// its own calls.
const POSTGRES_SECRETS: [&str; 4] = ["PGPASSWORD", "PGPASSFILE", "PGSSLCERT", "PGSSLKEY"];

impl Config {
    /// Starts the server, or connects to it, if there is one.
    pub(crate) async fn connect(&self) -> Result<Option<Upstream>> {
        if !self.has_upstream() {
            return Ok(None);
        }
        let server = &self.upstream;
        let mut builder = match &server.command {
            Some(command) => {
                let folder = self.working_folder();
                let is_path = Path::new(command).components().count() > 1;
                let program = if is_path { folder.join(command) } else { command.into() };
                let mut builder = Upstream::child(program, &server.args).current_dir(folder);
                if matches!(self.ledger(), Ok(Location::Postgres(_))) {
                    for name in POSTGRES_SECRETS {
                        builder = builder.env_remove(name);
                    }
                }
                // With the credentials of the HTTP tools, a server could call those ungoverned.
                for name in self.http.variables() {
                    builder = builder.env_remove(name);
                }
                for (name, value) in &server.env {
                    builder = builder.env(name, value);
                }
                builder
            }
            None => {
                let mut builder = Upstream::http(server.url.as_deref().unwrap_or_default());
                for (name, value) in &server.headers {
                    let with_context = |cause| invalid(format!("the upstream: its header {name:?} {cause}"));
                    builder = builder.header(name, expand(value, environment).map_err(with_context)?);
                }
                builder
            }
        };
        if let Some(ms) = server.start_timeout_ms {
            builder = builder.start_timeout(Duration::from_millis(ms.into()));
        }
        builder.connect().await.map(Some)
    }

    /// Checks the settings of the transports, the sealing key and `serve.auth`, and starts nothing.
    pub(crate) fn check_parts(&self) -> Result<()> {
        self.with_dry_runs(Governor::builder()).map(drop)?;
        self.files()?;
        self.sealing_key(false)?;
        self.serve.auth(&self.folder)?;
        self.check_http_tools()
    }

    /// Checks the HTTP tools without their credentials, which may be set only where the proxy runs.
    pub(crate) fn check_http_tools(&self) -> Result<()> {
        self.http.check(&self.folder)
    }

    /// Returns a builder that has this config's transports, passthrough tools and sealing key.
    pub(crate) fn builder(&self, upstream: Option<&Upstream>) -> Result<Builder> {
        let files = self.files()?;
        let mut builder = self.builder_without_files(upstream)?;
        if let Some(files) = files {
            builder = builder.transport(files);
        }
        self.with_sealing_key(builder)
    }

    /// Like [`Config::builder`], for undo calls. It creates a sealing key if there is none, since the snapshots that a
    /// rewind takes are sealed too.
    pub(crate) fn builder_for_undo(&self, upstream: Option<&Upstream>) -> Result<Builder> {
        // Where no key can be written, the steps that need none can still be undone.
        let _ = self.sealing_key(true);
        self.builder(upstream)
    }

    /// Like [`Config::builder`], for making new calls. It also checks that snapshots are of the files that the server
    /// will change.
    pub(crate) async fn builder_for_agent(
        &self,
        upstream: Option<&Upstream>,
        contracts: ContractSet,
    ) -> Result<Builder> {
        let builder = match self.files_of_server(upstream).await? {
            Some(files) => self.with_sealing_key(self.builder_without_files(upstream)?.transport(files))?,
            None => self.builder(upstream)?,
        };
        Ok(builder.contracts(contracts))
    }

    /// Returns the governor of an agent's calls, under the contracts of the files and of the registry. It creates a
    /// sealing key if there is none.
    pub(crate) async fn governor(
        &self,
        upstream: Option<&Upstream>,
        store: &Ledger,
        files: &ContractSet,
        policy: Policy,
    ) -> Result<Governor> {
        self.builder_on_ledger(upstream, store, files).await?.policy(policy).build()
    }

    /// Returns all of [`Config::governor`] but the policy.
    pub(crate) async fn builder_on_ledger(
        &self,
        upstream: Option<&Upstream>,
        store: &Ledger,
        files: &ContractSet,
    ) -> Result<Builder> {
        let contracts = store.registry().await?.contracts(files)?;
        self.sealing_key(true)?;
        Ok(self.builder_for_agent(upstream, contracts).await?.store(store.clone()))
    }

    /// Declares the tools that callers run themselves, which only those of `serve` can. The builder must get their
    /// contracts too.
    pub(crate) fn with_external_tools(&self, builder: Builder) -> Builder {
        self.external_tools.iter().fold(builder, Builder::external_tool)
    }

    /// Returns a builder with no tools, for an operator. The sealing key is optional there: what needs it says so.
    pub(crate) fn builder_for_operator(&self) -> Builder {
        self.with_sealing_key(Governor::builder()).unwrap_or_default()
    }

    fn with_sealing_key(&self, builder: Builder) -> Result<Builder> {
        Ok(match self.sealing_key(false)? {
            Some(key) => builder.sealing_key(key),
            None => builder,
        })
    }

    fn builder_without_files(&self, upstream: Option<&Upstream>) -> Result<Builder> {
        // A snapshot is a tool's result, so the limit on results must leave room for it.
        let mut limits = Limits::default();
        let snapshot_bytes = self.snapshot_bytes_max.unwrap_or_default().min(SNAPSHOT_JSON_BYTES_MAX);
        limits.result_bytes_max = limits.result_bytes_max.max(snapshot_bytes as usize);
        let mut builder = Governor::builder().limits(limits);
        for tool in &self.unsafe_passthrough {
            builder = builder.unsafe_passthrough(tool);
        }
        if let Some(upstream) = upstream {
            builder = builder.transport(upstream.clone());
        }
        self.with_dry_runs(builder.transport(self.http.tools(&self.folder)?))
    }
}
