//! Turns a wrap file into a running server and the transports around it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use belay::{Builder, ContractSet, Governor, Limits, Policy};
use belay_rmcp_adapter::Upstream;

use crate::config::Config;
use crate::http_tools::{environment, expand};
use crate::ledger::{Ledger, Location};
use crate::{Result, invalid};

/// What opens a ledger on PostgreSQL. A server that had these could rewrite the record of its own calls.
const POSTGRES_SECRETS: [&str; 4] = ["PGPASSWORD", "PGPASSFILE", "PGSSLCERT", "PGSSLKEY"];

impl Config {
    pub(crate) fn working_folder(&self) -> PathBuf {
        self.upstream.cwd.as_ref().map_or_else(|| self.folder.clone(), |cwd| self.resolve(cwd))
    }

    /// Starts the server, or connects to it, if there is one.
    pub(crate) async fn connect(&self) -> Result<Option<Upstream>> {
        if !self.has_upstream() {
            return Ok(None);
        }
        let server = &self.upstream;
        let builder = match &server.command {
            Some(command) => {
                let folder = self.working_folder();
                let is_path = Path::new(command).components().count() > 1;
                let builder =
                    Upstream::child(if is_path { folder.join(command) } else { command.into() }, &server.args);
                let secrets = POSTGRES_SECRETS.iter().filter(|_| matches!(self.ledger(), Ok(Location::Postgres(_))));
                // With the credentials of the HTTP tools, a server could call those ungoverned.
                let builder = secrets
                    .copied()
                    .chain(self.http.variables())
                    .fold(builder, |builder, name| builder.env_remove(name));
                server.env.iter().fold(builder.current_dir(folder), |builder, (name, value)| builder.env(name, value))
            }
            None => {
                let builder = Upstream::http(server.url.as_deref().unwrap_or_default());
                server.headers.iter().try_fold(builder, |builder, (name, value)| {
                    let blame = |flaw| invalid(format!("the upstream: its header {name:?} {flaw}"));
                    expand(value, environment).map(|value| builder.header(name, value)).map_err(blame)
                })?
            }
        };
        let builder = match server.start_timeout_ms {
            Some(ms) => builder.start_timeout(Duration::from_millis(ms.into())),
            None => builder,
        };
        builder.connect().await.map(Some)
    }

    /// Checks what a builder is made from, and starts nothing.
    pub(crate) fn check_parts(&self) -> Result<()> {
        self.with_dry_runs(Governor::builder()).map(drop)?;
        self.files().and(self.sealing_key(false)).and(self.auth()).and(self.check_http_tools())
    }

    /// Returns a builder that has this config's transports, passthrough tools and sealing key.
    pub(crate) fn builder(&self, upstream: Option<&Upstream>) -> Result<Builder> {
        let builder = self.files()?.into_iter().fold(self.builder_without_files(upstream)?, Builder::transport);
        Ok(self.sealing_key(false)?.into_iter().fold(builder, Builder::sealing_key))
    }

    /// The same for making new calls, whose snapshots must be of the files that the server will change.
    pub(crate) async fn builder_for_agent(
        &self,
        upstream: Option<&Upstream>,
        contracts: ContractSet,
    ) -> Result<Builder> {
        let builder = match self.files_of_server(upstream).await? {
            Some(files) => self.builder_without_files(upstream)?.transport(files),
            None => self.builder(upstream)?,
        };
        Ok(self
            .sealing_key(contracts.has_secrets())?
            .into_iter()
            .fold(builder, Builder::sealing_key)
            .contracts(contracts))
    }

    /// Returns the governor of an agent's calls, under the contracts of the files and of the registry.
    pub(crate) async fn governor(
        &self,
        upstream: Option<&Upstream>,
        store: &Ledger,
        files: &ContractSet,
        policy: Policy,
    ) -> Result<Governor> {
        let contracts = store.registry().await?.contracts(files)?;
        self.builder_for_agent(upstream, contracts).await?.policy(policy).store(store.clone()).build()
    }

    fn builder_without_files(&self, upstream: Option<&Upstream>) -> Result<Builder> {
        // A snapshot is a tool's result, so the limit on results must leave room for it.
        let mut limits = Limits::default();
        limits.result_bytes_max = limits.result_bytes_max.max(self.snapshot_bytes_max.unwrap_or_default());
        let builder =
            self.unsafe_passthrough.iter().fold(Governor::builder().limits(limits), Builder::unsafe_passthrough);
        self.with_dry_runs(
            upstream.into_iter().cloned().fold(builder, Builder::transport).transport(self.http_tools()?),
        )
    }
}
