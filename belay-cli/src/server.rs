//! Turns a wrap file into the transports around its servers.

use belay::{Builder, ContractSet, Governor, Limits, Policy};

use crate::config::{Config, SNAPSHOT_JSON_BYTES_MAX};
use crate::ledger::Ledger;
use crate::result::Result;
use crate::upstreams::{Unusable, Upstreams};

impl Config {
    /// Checks the settings of the transports, the sealing key and `serve.auth`, and starts nothing.
    pub(crate) fn check_parts(&self) -> Result<()> {
        self.with_dry_runs(Governor::builder()).map(drop)?;
        self.unnamed().files()?;
        for (_, server) in self.named() {
            server.check_folders().and_then(|()| server.files()).map_err(|error| server.blame(error))?;
        }
        self.sealing_key(false)?;
        self.serve.auth(&self.folder)?;
        self.check_http_tools()
    }

    /// Checks the HTTP tools without their credentials, which may be set only where the proxy runs.
    pub(crate) fn check_http_tools(&self) -> Result<()> {
        self.http.check(&self.folder)
    }

    /// Returns a builder that has this config's transports, passthrough tools and sealing key.
    pub(crate) fn builder(&self, upstreams: &Upstreams) -> Result<Builder> {
        let files = self.unnamed().files()?;
        let mut builder = self.builder_without_files(upstreams)?;
        if let Some(files) = files {
            builder = builder.transport(files);
        }
        for (name, server) in self.named() {
            // A server whose folders are unusable was not started, and has been warned of.
            if let Ok(Some(files)) = server.files() {
                builder = builder.named(name, files);
            }
        }
        self.with_sealing_key(builder)
    }

    /// Like [`Config::builder`], for undo calls. It creates a sealing key if there is none, since the snapshots that a
    /// rewind takes are sealed too.
    pub(crate) fn builder_for_undo(&self, upstreams: &Upstreams) -> Result<Builder> {
        // Where no key can be written, the steps that need none can still be undone.
        let _ = self.sealing_key(true);
        self.builder(upstreams)
    }

    /// Like [`Config::builder`], for making new calls. It also checks that snapshots are of the files that the server
    /// will change.
    pub(crate) async fn builder_for_agent(&self, upstreams: &Upstreams, contracts: ContractSet) -> Result<Builder> {
        let mut builder = self.builder_without_files(upstreams)?;
        if let Some(files) = self.unnamed().files_for_agent(upstreams.unnamed.as_ref()).await? {
            builder = builder.transport(files);
        }
        for (name, server) in self.named() {
            if let Some(Ok(upstream)) = upstreams.get(name)
                && let Some(files) = server.files_for_agent(Some(upstream)).await?
            {
                builder = builder.named(name, files);
            }
        }
        Ok(self.with_sealing_key(builder)?.contracts(contracts))
    }

    /// Returns the governor of an agent's calls, under the contracts of the files and of the registry. It creates a
    /// sealing key if there is none.
    pub(crate) async fn governor(
        &self,
        upstreams: &Upstreams,
        store: &Ledger,
        files: &ContractSet,
        policy: Policy,
    ) -> Result<Governor> {
        self.builder_on_ledger(upstreams, store, files).await?.policy(policy).build()
    }

    /// Returns all of [`Config::governor`] but the policy.
    pub(crate) async fn builder_on_ledger(
        &self,
        upstreams: &Upstreams,
        store: &Ledger,
        files: &ContractSet,
    ) -> Result<Builder> {
        let contracts = store.registry().await?.contracts(files)?;
        self.sealing_key(true)?;
        Ok(self.builder_for_agent(upstreams, contracts).await?.store(store.clone()))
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

    fn builder_without_files(&self, upstreams: &Upstreams) -> Result<Builder> {
        // A snapshot is a tool's result, so the limit on results must leave room for it.
        let mut limits = Limits::default();
        let snapshot_bytes = self.snapshot_bytes_max.unwrap_or_default().min(SNAPSHOT_JSON_BYTES_MAX);
        limits.result_bytes_max = limits.result_bytes_max.max(snapshot_bytes as usize);
        let mut builder = Governor::builder().limits(limits);
        for tool in &self.unsafe_passthrough {
            builder = builder.unsafe_passthrough(tool);
        }
        if let Some(upstream) = &upstreams.unnamed {
            builder = builder.transport(upstream.clone());
        }
        for name in self.servers.keys() {
            match upstreams.get(name) {
                Some(Ok(upstream)) => builder = builder.named(name, upstream.clone()),
                Some(Err(error)) => builder = builder.named(name, Unusable(error.clone())),
                None => {}
            }
        }
        self.with_dry_runs(builder.transport(self.http.tools(&self.folder)?))
    }
}
