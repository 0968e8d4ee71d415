//! What a host has configured, and what its transports offer.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::base::digest::Digest;
use crate::base::error::{Code, Error};

use crate::base::limits::Limits;

use crate::base::reference;
use crate::contract::{Contract, ContractSet};
use crate::lang::schema::Schema;
use crate::model::server::Server;
use crate::model::tool::{self, ToolInfo};
use crate::policy::{Inventory, Policy};
use crate::session::false_reads;
use crate::session::reliability::Controls;
use crate::session::secret::{self, SealingKey};

/// All that a host decides once: contracts, policy and limits. Cheap to clone, and clones share
/// their local rate limits, retry budgets and circuits.
#[derive(Clone, Debug)]
pub struct Rules {
    pub(crate) contracts: ContractSet,
    pub(crate) policy: Policy,
    pub(crate) limits: Limits,
    pub(crate) passthrough: Arc<BTreeSet<String>>,
    pub(crate) process: u64,
    pub(crate) sealing_key: Option<SealingKey>,
    pub(crate) controls: Arc<Controls>,
    /// Each name in the policy was found in some listing of the tools.
    names_confirmed: Arc<AtomicBool>,
    pub(crate) servers: Arc<[Server]>,
}

impl Rules {
    /// Joins the parts. `process` is a random number by which the sessions of one process know each
    /// other: a call that repeats a key in flight there waits for its outcome.
    ///
    /// # Errors
    /// If a limit on depth is set too high to protect the stack.
    pub fn new(contracts: ContractSet, policy: Policy, limits: Limits, process: u64) -> Result<Self, Error> {
        limits.check()?;
        Ok(Self {
            contracts,
            policy,
            limits,
            passthrough: Arc::default(),
            process,
            sealing_key: None,
            controls: Arc::default(),
            names_confirmed: Arc::default(),
            servers: Arc::default(),
        })
    }

    /// Lets these tools run although they have no contract. Their steps are irreversible, do not
    /// pause for that, and are marked `unsafe_passthrough` in each of their events.
    #[must_use]
    pub fn unsafe_passthrough(self, tools: impl IntoIterator<Item = String>) -> Self {
        Self { passthrough: Arc::new(tools.into_iter().collect()), ..self }
    }

    /// Says where calls go. Sessions record that, and are rewound and recovered only through the same servers.
    #[must_use]
    pub fn servers(self, servers: impl IntoIterator<Item = Server>) -> Self {
        Self { servers: servers.into_iter().collect(), ..self }
    }

    /// Sets the key that seals redacted values.
    ///
    /// # Errors
    /// If there is none, and a contract needs one. Its calls would all end in that error.
    pub fn sealing_key(self, sealing_key: Option<SealingKey>) -> Result<Self, Error> {
        for contract in self.contracts.iter() {
            secret::check_key(contract, sealing_key.as_ref())?;
        }
        Ok(Self { sealing_key, ..self })
    }

    /// Checks the policy and the contracts against each other, as far as needs no listing of the
    /// tools. Call it before an agent's session, and not before a rewind.
    ///
    /// # Errors
    /// If a rule would do nothing, or a contract calls a mutation a read.
    pub fn check(&self) -> Result<(), Error> {
        false_reads::check(&self.contracts, &[])?;
        self.policy.check(&Inventory::of_contracts(&self.contracts))
    }

    /// Checks them against all the tools of all transports too. Call it with each listing, before
    /// an agent's call uses that. Once the policy has passed, a tool that goes away is no error.
    ///
    /// # Errors
    /// As for [`Rules::check`].
    pub fn check_with_tools(&self, tools: &[ToolInfo]) -> Result<(), Error> {
        false_reads::check(&self.contracts, tools)?;
        if !self.names_confirmed.load(Ordering::Relaxed) {
            let listing = tools.iter().map(|tool| (tool.name.as_str(), tool.read_only == Some(true)));
            self.policy.check(&Inventory::of_contracts(&self.contracts).with_listing(listing))?;
            self.names_confirmed.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Returns the limits.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Returns the contracts that a new session pins.
    pub fn contracts(&self) -> &ContractSet {
        &self.contracts
    }
}

/// The tools that a host's transports offer, with their schemas compiled.
#[derive(Debug, Default)]
pub struct Catalog(BTreeMap<String, Offered>);

/// What a transport offers under one name.
#[derive(Debug)]
pub(crate) struct Offered {
    pub(crate) read_only: Option<bool>,
    pub(crate) internal: bool,
    /// A broken schema stops only the calls that would be checked against it.
    pub(crate) input_schema: Option<Result<Schema, String>>,
    pub(crate) changed: Option<ChangedTool>,
    pub(crate) address: Option<Digest>,
    pub(crate) pinned: Option<Arc<serde_json::Value>>,
}

impl Catalog {
    /// Takes the listings of all transports. It pins nothing; [`Machine::catalog`](crate::Machine::catalog) does.
    ///
    /// # Errors
    /// If two tools have the same name.
    pub fn new(tools: impl IntoIterator<Item = impl Borrow<ToolInfo>>) -> Result<Self, Error> {
        let mut catalog = BTreeMap::new();
        for tool in tools {
            let ToolInfo { name, read_only, input_schema, internal, address, pin } = tool.borrow();
            if catalog.contains_key(name) {
                return Err(Error::new(
                    Code::InvalidRequest,
                    format!("two tools are called {name:?}; rename or remove one"),
                ));
            }
            let input_schema = input_schema.as_ref().map(Schema::compile);
            let pinned = pin.as_ref().map(|(_, metadata)| metadata.clone().into());
            catalog.insert(
                name.clone(),
                Offered {
                    read_only: *read_only,
                    internal: *internal,
                    input_schema,
                    changed: None,
                    address: *address,
                    pinned,
                },
            );
        }
        Ok(Self(catalog))
    }

    /// Lists the tools that are not as they were pinned.
    pub fn changed(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(_, offered)| offered.changed.is_some()).map(|(name, _)| name.as_str())
    }

    pub(crate) fn mark_changed(&mut self, tool: &str, changed: ChangedTool) {
        if let Some(offered) = self.0.get_mut(tool) {
            offered.changed = Some(changed);
        }
    }

    pub(crate) fn get(&self, tool: &str) -> Option<&Offered> {
        self.0.get(tool)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &Offered)> {
        self.0.iter().map(|(name, offered)| (name.as_str(), offered))
    }

    /// Finds what would get a call under this contract.
    pub(crate) fn serving(&self, contract: &Contract) -> Option<&Offered> {
        tool::route(&contract.tool, contract.version.as_deref(), |name| self.get(name))
    }

    /// Finds what would get a capture or an undo, which may name a version.
    pub(crate) fn reached_by(&self, name: &str) -> Option<&Offered> {
        let (tool, version) = reference::split(name);
        tool::route(tool, version, |name| self.get(name))
    }
}

/// What an upstream offers now, for a tool that is not as it was pinned.
#[derive(Clone, Debug)]
pub(crate) struct ChangedTool {
    /// The key of its pin's record.
    pub(crate) key: String,
    pub(crate) offered: String,
}
