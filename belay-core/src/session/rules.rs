//! What a host has configured, and what its transports offer.

use std::borrow::Borrow;
use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use crate::base::alias::Aliases;
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::feature::NO_SCHEMAS;
use crate::base::limits::Limits;
use crate::base::reference;
use crate::base::server_name;
use crate::contract::{Contract, ContractSet};
use crate::lang::schema::Schema;
use crate::model::server::Server;
use crate::model::tool::{self, ToolInfo};
use crate::policy::{Inventory, Policy};
use crate::session::false_reads;
use crate::session::reliability::Controls;
use crate::session::secret::{self, SealingKey};

/// All that a host decides once: contracts, policy and limits. Cheap to clone, and clones share
/// their local rate limits, retry budgets and circuits, and any [replacement](Rules::replace_policy) of the policy.
#[derive(Clone, Debug)]
pub struct Rules {
    /// In the rules of a session, the contracts that it has pinned.
    pub(crate) contracts: ContractSet,
    /// The contracts that the host was built with. Only they have the functions of tools that are written in Rust.
    pub(crate) host_contracts: ContractSet,
    /// The policy as it was when these rules were last made [current](Rules::current).
    pub(crate) policy: Policy,
    /// How often the policy had been replaced by then.
    policy_version: u64,
    latest_policy: Arc<LatestPolicy>,
    /// The tools that callers run themselves.
    external: Arc<BTreeSet<String>>,
    pub(crate) limits: Limits,
    pub(crate) passthrough: Arc<BTreeSet<String>>,
    pub(crate) process: u64,
    pub(crate) sealing_key: Option<SealingKey>,
    pub(crate) controls: Arc<Controls>,
    /// Each name in the policy was found in some listing of the tools.
    names_confirmed: Arc<AtomicBool>,
    pub(crate) servers: Arc<[Server]>,
}

#[derive(Debug)]
struct LatestPolicy {
    /// Lets a call see that nothing has changed without taking the lock.
    version: AtomicU64,
    policy: Mutex<Policy>,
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
            host_contracts: contracts.clone(),
            contracts,
            latest_policy: Arc::new(LatestPolicy { version: AtomicU64::new(0), policy: Mutex::new(policy.clone()) }),
            policy,
            policy_version: 0,
            external: Arc::default(),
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

    /// Declares tools that callers run themselves, under a permit. Each needs a contract, and no transport.
    ///
    /// # Errors
    /// If one has no contract.
    pub fn external_tools(self, tools: impl IntoIterator<Item = String>) -> Result<Self, Error> {
        let external: BTreeSet<_> = tools.into_iter().collect();
        let has_contract = |tool: &&String| self.contracts.iter().any(|contract| *contract.tool == ***tool);
        if let Some(tool) = external.iter().find(|tool| !has_contract(tool)) {
            let message = format!("the external tool `{tool}` has no contract; add one, or check the name");
            return Err(Error::new(Code::ContractMissing, message));
        }
        Ok(Self { external: external.into(), ..self })
    }

    /// Says which [named](crate::named) servers there are, so that a rule with a bare name covers that tool on each. Call
    /// it before the rules are cloned.
    ///
    /// # Errors
    /// If no server can have one of the names.
    pub fn named_servers(self, names: &[&str]) -> Result<Self, Error> {
        names.iter().copied().try_for_each(server_name::check_name)?;
        let policy = self.policy.on_servers(names.iter().copied())?;
        let latest = LatestPolicy { version: AtomicU64::new(0), policy: Mutex::new(policy.clone()) };
        Ok(Self { policy, policy_version: 0, latest_policy: Arc::new(latest), ..self })
    }

    /// Gives these rules and all their clones another policy, if it passes [the checks](Rules::check_with_tools). Each
    /// session records it before its next call is judged. `tools` is `None` while a server is not listed.
    ///
    /// # Errors
    /// If a rule would do nothing. The old policy then stays.
    pub fn replace_policy(&self, policy: Policy, tools: Option<&[ToolInfo]>) -> Result<(), Error> {
        let policy = policy.on_servers(self.policy.servers())?;
        policy.check(&tools.map_or_else(|| Inventory::of_contracts(&self.contracts), |tools| self.inventory(tools)))?;
        self.names_confirmed.store(tools.is_some(), Ordering::Relaxed);
        let mut latest = self.latest_policy.policy.lock().unwrap_or_else(PoisonError::into_inner);
        *latest = policy;
        self.latest_policy.version.fetch_add(1, Ordering::Release);
        Ok(())
    }

    /// Returns these rules with the latest policy.
    pub(crate) fn current(&self) -> Cow<'_, Self> {
        if self.latest_policy.version.load(Ordering::Acquire) == self.policy_version {
            return Cow::Borrowed(self);
        }
        let latest = self.latest_policy.policy.lock().unwrap_or_else(PoisonError::into_inner);
        let policy_version = self.latest_policy.version.load(Ordering::Acquire);
        Cow::Owned(Self { policy: latest.clone(), policy_version, ..self.clone() })
    }

    pub(crate) fn is_external(&self, contract: &Contract) -> bool {
        self.external.contains(&*contract.tool)
    }

    /// Fails if a contract was made by a Rust tool that this process does not have, or has with other terms.
    pub(crate) fn check_code(&self, contract: &Contract) -> Result<(), Error> {
        if !contract.has_code || self.host_contracts.has_terms_of(contract) {
            return Ok(());
        }
        let message = format!(
            "`{}` is written in Rust, and this process does not have it as the session pinned it; have the session upgraded, or use a new one",
            contract.tool
        );
        Err(Error::new(Code::ContractDrift, message))
    }

    fn inventory<'a>(&'a self, tools: &'a [ToolInfo]) -> Inventory<'a> {
        let listing = tools.iter().map(|tool| (tool.name.as_str(), tool.read_only == Some(true)));
        Inventory::of_contracts(&self.contracts).with_listing(listing)
    }

    /// Says where calls go. Sessions record that, and are rewound and recovered only through the same servers.
    #[must_use]
    pub fn servers(self, servers: impl IntoIterator<Item = Server>) -> Self {
        Self { servers: servers.into_iter().collect(), ..self }
    }

    /// Sets the key that seals redacted values.
    ///
    /// # Errors
    /// If there is none, and a contract needs one. Its calls would all end in that error. Also if there is one, and
    /// the feature `sealing` is off.
    pub fn sealing_key(self, sealing_key: Option<SealingKey>) -> Result<Self, Error> {
        if sealing_key.is_some() {
            secret::check_cipher()?;
        }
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
            self.current().policy.check(&self.inventory(tools))?;
            self.names_confirmed.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Does what [`Rules::check_with_tools`] does, while a named server is not listed. A rule may be for one of its tools.
    ///
    /// # Errors
    /// If a contract calls a mutation a read.
    pub fn check_with_some_tools(&self, tools: &[ToolInfo]) -> Result<(), Error> {
        false_reads::check(&self.contracts, tools)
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
pub struct Catalog {
    by_name: BTreeMap<String, Offered>,
    pub(crate) aliases: Aliases,
}

/// What a transport offers under one name.
#[derive(Debug)]
pub(crate) struct Offered {
    pub(crate) read_only: Option<bool>,
    pub(crate) description: Option<String>,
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
    /// If two tools have the same name, or one has a schema and the feature `schemas` is off.
    pub fn new(tools: impl IntoIterator<Item = impl Borrow<ToolInfo>>) -> Result<Self, Error> {
        let mut catalog = BTreeMap::new();
        for tool in tools {
            let ToolInfo { name, read_only, description, input_schema, internal, address, pin } = tool.borrow();
            if catalog.contains_key(name) {
                return Err(Self::named_twice(name));
            }
            // Refusing only its calls would record their arguments, of which the schema may mark some as secret.
            if let (Some(_), Some(remedy)) = (input_schema, NO_SCHEMAS) {
                let message = format!("the tool {name:?} has a JSON Schema, which this build cannot check; {remedy}");
                return Err(Error::new(Code::InvalidRequest, message));
            }
            let input_schema =
                input_schema.as_ref().map(if pin.is_some() { Schema::of_server } else { Schema::compile });
            let pinned = pin.as_ref().map(|(_, metadata)| metadata.clone().into());
            catalog.insert(
                name.clone(),
                Offered {
                    read_only: *read_only,
                    description: description.clone(),
                    internal: *internal,
                    input_schema,
                    changed: None,
                    address: *address,
                    pinned,
                },
            );
        }
        Ok(Self { aliases: Aliases::of(catalog.keys().map(String::as_str)), by_name: catalog })
    }

    pub(crate) fn named_twice(name: &str) -> Error {
        Error::new(Code::InvalidRequest, format!("two tools are called {name:?}; rename or remove one"))
    }

    /// Lists the tools that are not as they were pinned.
    pub fn changed(&self) -> impl Iterator<Item = &str> {
        self.by_name.iter().filter(|(_, offered)| offered.changed.is_some()).map(|(name, _)| name.as_str())
    }

    pub(crate) fn mark_changed(&mut self, tool: &str, changed: ChangedTool) {
        if let Some(offered) = self.by_name.get_mut(tool) {
            offered.changed = Some(changed);
        }
    }

    pub(crate) fn get(&self, tool: &str) -> Option<&Offered> {
        self.by_name.get(tool)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &Offered)> {
        self.by_name.iter().map(|(name, offered)| (name.as_str(), offered))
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
