//! A set of contracts, its hash, and the form in which the ledger keeps it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde_json::{Map, Value};

use super::compile::compile;
use super::file::ContractFile;
use super::fingerprint;
use super::secrets;
use super::{Contract, Reversibility, definition, key};
use crate::base::alias::Aliases;
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::exact;
use crate::base::exact::Json;
use crate::base::limits::Limits;
use crate::base::{json, reference};
use crate::lang::expr::Functions;
use crate::lang::source::{self, Diagnostic, Located as _, Location, OneOrMany, Source};
use crate::model::store::Blob;

/// The contracts that govern a session. It is checked and compiled as it loads, and cheap to clone.
///
/// ```
/// let contracts = belay_core::ContractSet::from_yaml(
///     r#"
/// belay_contract: "0.2"
/// tool: charge
/// reversibility: reversible
/// effects: [{ type: spend, resource: card, amount: { value: $args.amount, currency: EUR } }]
/// undo: { tool: refund, args: { id: $result.id } }
/// "#,
/// )?;
/// assert_eq!(contracts.tools().collect::<Vec<_>>(), ["charge"]);
/// # Ok::<(), belay_core::Error>(())
/// ```
#[derive(Clone)]
pub struct ContractSet(Arc<CompiledSet>);

/// The contents of a [`ContractSet`], which its clones share.
struct CompiledSet {
    /// By `tool`, or `tool@version`.
    by_key: BTreeMap<String, Arc<Contract>>,
    /// The tools that have exactly one contract, which has a version.
    by_bare_name: BTreeMap<Arc<str>, Arc<Contract>>,
    hash: Arc<str>,
    /// The canonical JSON of all the contracts. `hash` is its hash, and each session stores it.
    pinned: Blob,
    /// The digest of the terms of all the contracts.
    terms: Digest,
    aliases: Aliases,
    functions: Functions,
}

/// A contract on its way into a set, with the file and the place that it came from.
struct LoadedContract<'a> {
    contract: Contract,
    /// The contract as it was written, with its defaults filled in. This is the form that is hashed.
    hashed: Value,
    source: Source<'a>,
    place: Vec<Location>,
}

impl ContractSet {
    /// Loads one contract, a list, or several documents, from YAML or JSON.
    ///
    /// # Errors
    /// If a contract is broken. The message gives the line and the remedy.
    pub fn from_yaml(text: &str) -> Result<Self, Error> {
        Self::from_sources([Source::new("contracts", text.as_bytes())], &Limits::default())
    }

    /// Loads several files as one set.
    ///
    /// # Errors
    /// If a file is past a limit, a contract is broken, or two are for the same tool and version.
    /// The message gives the file, the line and the remedy.
    pub fn from_sources<'a>(sources: impl IntoIterator<Item = Source<'a>>, limits: &Limits) -> Result<Self, Error> {
        limits.check()?;
        let mut set: BTreeMap<String, LoadedContract<'_>> = BTreeMap::new();
        for source in sources {
            for (place, item) in source::items(source.documents(Code::ContractInvalid, limits)?) {
                let blame = |diagnostic| source.blame(&place, diagnostic, Code::ContractInvalid, limits);
                let (contract, hashed) = load(&item, limits).map_err(blame)?;
                super::literals::check(&item).map_err(blame)?;
                let key = contract.key();
                if let Some(first) = set.get(&key) {
                    let first = first.source.position(&first.place, limits);
                    return Err(blame(Diagnostic::new(format!(
                        "`{key}` has a contract already, at {first}; keep one of the two"
                    ))));
                }
                set.insert(key, LoadedContract { contract, hashed, source, place });
            }
        }
        let mutation_tools = mutation_tools(set.values().map(|loaded| &loaded.contract));
        for LoadedContract { contract, source, place, .. } in set.values() {
            check_reads(contract, &mutation_tools)
                .map_err(|diagnostic| source.blame(place, diagnostic, Code::ContractInvalid, limits))?;
        }
        Ok(Self::assemble(set.into_values().map(|loaded| (loaded.contract, loaded.hashed)), Functions::default()))
    }

    /// Makes a set of contracts that a program has written, each with `code: true`. Their expressions call `functions`
    /// as `code('name', ...)`. The typed tools of the `belay` crate are built on this.
    ///
    /// # Errors
    /// If a contract is broken, or two are for the same tool and version.
    pub fn with_code(contracts: impl IntoIterator<Item = Value>, functions: Functions) -> Result<Self, Error> {
        let named =
            contracts.into_iter().map(|written| (written["tool"].as_str().unwrap_or_default().to_owned(), written));
        Self::load_written(named, functions)
    }

    /// Returns one set with the contracts of both.
    ///
    /// # Errors
    /// If both have a contract for the same tool and version, or one's capture is a mutation by the other.
    pub fn join(&self, other: &Self) -> Result<Self, Error> {
        if other.0.by_key.is_empty() {
            return Ok(self.clone());
        }
        if self.0.by_key.is_empty() {
            return Ok(other.clone());
        }
        let mut functions = self.0.functions.clone();
        functions.extend(&other.0.functions);
        Self::load_written(self.written().into_iter().chain(other.written()), functions)
    }

    /// Makes a set of contracts that were loaded before, each in the form that is hashed.
    pub(crate) fn from_written(written: &Map<String, Value>) -> Result<Self, Error> {
        Self::load_written(written.clone(), Functions::default())
    }

    /// Each contract comes with the name by which an error calls it.
    pub(super) fn load_written(
        written: impl IntoIterator<Item = (String, Value)>,
        functions: Functions,
    ) -> Result<Self, Error> {
        let blame =
            |key: &str, diagnostic: Diagnostic| Error::new(Code::ContractInvalid, format!("`{key}`: {diagnostic}"));
        let mut loaded = BTreeMap::new();
        for (name, item) in written {
            let (contract, hashed) = load(&item, &Limits::widest()).map_err(|diagnostic| blame(&name, diagnostic))?;
            if loaded.insert(contract.key(), (contract, hashed)).is_some() {
                return Err(blame(&name, Diagnostic::new("it has two contracts; keep one of them")));
            }
        }
        let mutation_tools = mutation_tools(loaded.values().map(|(contract, _)| contract));
        for (key, (contract, _)) in &loaded {
            check_reads(contract, &mutation_tools).map_err(|diagnostic| blame(key, diagnostic))?;
        }
        Ok(Self::assemble(loaded.into_values(), functions))
    }

    /// Returns one contract in the form that is hashed, as text.
    pub(crate) fn written_text(&self, contract: &Contract) -> String {
        self.written().get(&contract.key()).map(Value::to_string).unwrap_or_default()
    }

    /// Returns each contract in the form that is hashed, by its name in the set.
    pub(crate) fn written(&self) -> Map<String, Value> {
        match json::parse(self.0.pinned.bytes()) {
            Ok(Value::Object(written)) => written,
            _ => Map::new(),
        }
    }

    pub(super) fn assemble(contracts: impl IntoIterator<Item = (Contract, Value)>, functions: Functions) -> Self {
        let (contracts, hashed): (Vec<_>, Vec<_>) = contracts.into_iter().unzip();
        let hashed: Map<_, _> = contracts.iter().map(Contract::key).zip(hashed).collect();
        let captures = contracts.iter().flat_map(|contract| &contract.captures).filter(|capture| !capture.dry_run);
        let capture_tools: BTreeSet<_> = captures.map(|capture| capture.tool.clone()).collect();
        let mut by_key = BTreeMap::new();
        let mut versions: BTreeMap<Arc<str>, Vec<Arc<Contract>>> = BTreeMap::new();
        for contract in contracts {
            let contract = Arc::new(Contract { used_as_capture: capture_tools.contains(&contract.tool), ..contract });
            if contract.version.is_some() {
                versions.entry(contract.tool.clone()).or_default().push(contract.clone());
            }
            by_key.insert(contract.key(), contract);
        }
        let sole = versions.into_iter().filter_map(|(tool, all)| Some((tool, <[_; 1]>::try_from(all).ok()?)));
        let by_bare_name = sole.map(|(tool, [only])| (tool, only)).collect();
        let pinned = json::to_vec(&json::Sorted::new(&hashed.into(), exact::DEPTH_MAX));
        let hash = format!("sha256:{}", Digest::sha256(&[&pinned])).into();
        let each_terms: Vec<_> =
            by_key.values().flat_map(|contract| *contract.terms.unwrap_or_default().as_bytes()).collect();
        let terms = Digest::blake3(&each_terms);
        let aliases = Aliases::of(by_key.keys().map(String::as_str));
        Self(Arc::new(CompiledSet { by_key, by_bare_name, hash, pinned: Blob::new(pinned), terms, aliases, functions }))
    }

    /// Returns the fingerprint of one contract, as the registry has it.
    pub fn fingerprint(&self, tool: &str) -> Option<Digest> {
        self.get(tool)?.digest
    }

    /// Returns the `set_hash` that every event of a session carries: `sha256:` and 64 hex digits.
    pub fn hash(&self) -> &str {
        &self.0.hash
    }

    /// Lists the tools in order, as `tool@version` where a contract has a version.
    pub fn tools(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.by_key.keys().map(String::as_str)
    }

    /// Returns what the set claims about a tool, or `None` if the tool has no contract. `tool` may leave out the
    /// version if the set has only one.
    ///
    /// The first part is the contract's name, as [`ContractSet::tools`] lists it. The second is the reversibility of a
    /// mutation, or `None` for a read.
    ///
    /// ```
    /// use belay_core::{ContractSet, Reversibility};
    ///
    /// let contracts = ContractSet::from_yaml(
    ///     r#"
    /// belay_contract: "0.2"
    /// tool: send
    /// version: 1.0.0
    /// reversibility: irreversible
    /// effects: [{ type: send, resource: mail, count: 1 }]
    /// "#,
    /// )?;
    /// assert_eq!(contracts.claim("send"), Some(("send@1.0.0".into(), Some(Reversibility::Irreversible))));
    /// # Ok::<(), belay_core::Error>(())
    /// ```
    pub fn claim(&self, tool: &str) -> Option<(String, Option<Reversibility>)> {
        let contract = self.get(tool)?;
        let reversibility = if contract.is_read(false) { None } else { Some(contract.reversibility) };
        Some((contract.key(), reversibility))
    }

    /// Lists every tool that the contracts are for, or that they call in a capture or an undo.
    pub fn tools_needed(&self) -> BTreeSet<&str> {
        let mut tools = BTreeSet::new();
        for contract in self.iter() {
            tools.insert(&*contract.tool);
            tools.extend(contract.captures.iter().map(|capture| &*capture.tool));
            tools.extend(contract.undo_tools());
        }
        tools
    }

    /// Says whether any contract has `redact` paths.
    pub fn has_secrets(&self) -> bool {
        self.iter().any(|contract| !contract.redact.is_empty())
    }

    /// Lists what is allowed and looks like a mistake: a secret that is written into a contract, which the ledger keeps
    /// in the clear.
    pub fn warnings(&self) -> Vec<String> {
        let written = Json::parse(self.0.pinned.bytes()).unwrap_or_default();
        let mut warnings = Vec::new();
        for key in self.0.by_key.keys() {
            for name in secrets::written_out(&written[key.as_str()]) {
                warnings.push(format!(
                    "`{key}`: `{name}` is named like a secret, and contracts are stored in the clear; have the tool read it from its own settings"
                ));
            }
        }
        warnings
    }

    /// Returns the JSON Schema of a contract file, for editors.
    #[cfg(feature = "schemas")]
    pub fn file_schema() -> Value {
        let mut schema = schemars::schema_for!(OneOrMany<ContractFile>);
        schema.insert("title".into(), "Belay contracts".into());
        schema.into()
    }

    /// Finds a contract by `tool@version`, or by `tool` alone if the tool has an unversioned contract or only one
    /// version.
    pub(crate) fn get(&self, tool: &str) -> Option<&Arc<Contract>> {
        self.0.by_key.get(tool).or_else(|| self.0.by_bare_name.get(tool))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Contract> {
        self.0.by_key.values().map(|contract| &**contract)
    }

    pub(crate) fn exact(&self, tool: &str, version: Option<&str>) -> Option<&Arc<Contract>> {
        match version {
            None => self.0.by_key.get(tool),
            Some(_) => self.0.by_key.get(&key(tool, version)),
        }
    }

    /// Lists the versioned contracts of a tool, each as `tool@version`.
    pub(crate) fn versions(&self, tool: &str) -> Vec<&str> {
        let prefix = format!("{tool}@");
        let from = self.0.by_key.range(prefix.clone()..).take_while(|(key, _)| key.starts_with(&prefix));
        from.filter(|(_, contract)| *contract.tool == *tool).map(|(key, _)| key.as_str()).collect()
    }

    pub(crate) fn terms(&self) -> Digest {
        self.0.terms
    }

    pub(crate) fn aliases(&self) -> &Aliases {
        &self.0.aliases
    }

    pub(crate) fn functions(&self) -> &Functions {
        &self.0.functions
    }

    /// Says whether this set has a contract with the terms of `contract`.
    pub(crate) fn has_terms_of(&self, contract: &Contract) -> bool {
        self.exact(&contract.tool, contract.version.as_deref()).is_some_and(|own| own.terms == contract.terms)
    }

    /// Lists the tools that have other terms in `other`, or a contract in only one of the two sets.
    pub(crate) fn changed_in(&self, other: &Self) -> Vec<Arc<str>> {
        let gone = self.iter().filter(|contract| !other.has_terms_of(contract));
        let new = other.iter().filter(|contract| !self.has_terms_of(contract));
        let tools: BTreeSet<_> = gone.chain(new).map(|contract| contract.tool.clone()).collect();
        tools.into_iter().collect()
    }

    pub(crate) fn pinned(&self) -> &Blob {
        &self.0.pinned
    }
}

/// The empty set: only tools that are hinted read-only can be called.
impl Default for ContractSet {
    fn default() -> Self {
        Self::assemble([], Functions::default())
    }
}

impl fmt::Debug for ContractSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ContractSet").field("hash", &self.hash()).field("contracts", &self.tools().len()).finish()
    }
}

pub(super) fn load(item: &Value, limits: &Limits) -> Result<(Contract, Value), Diagnostic> {
    let (contract, hashed) = if definition::is_definition(item) {
        definition::load(item, limits)?
    } else {
        let (file, hashed) = source::read::<ContractFile>(item)?;
        (compile(&file, limits)?, hashed)
    };
    let digest = digest_of(&hashed);
    let terms = fingerprint::terms(&hashed).as_ref().map_or(digest, digest_of);
    Ok((Contract { digest: Some(digest), terms: Some(terms), ..contract }, hashed))
}

fn digest_of(written: &Value) -> Digest {
    // A contract with a number that RFC 8785 would round cannot be registered, and still needs a digest.
    let exact = |_| json::to_vec(&json::Sorted::new(written, exact::DEPTH_MAX));
    Digest::sha256(&[&super::canonical(written).map_or_else(exact, String::into_bytes)])
}

fn mutation_tools<'a>(contracts: impl Iterator<Item = &'a Contract>) -> BTreeSet<&'a str> {
    contracts.filter(|contract| !contract.is_read(true)).map(|contract| &*contract.tool).collect()
}

/// Captures, verifications and reconcile reads are made with no intent on record, so they must only read.
fn check_reads(contract: &Contract, mutation_tools: &BTreeSet<&str>) -> Result<(), Diagnostic> {
    let check = |tool: &str| {
        let writes = mutation_tools.contains(tool) || mutation_tools.contains(reference::split(tool).0);
        Diagnostic::when(writes, "tool", &format!("`{tool}` changes things, says its contract; name a read"))
    };
    source::each(
        "capture",
        &contract.captures,
        |_, capture| if capture.dry_run { Ok(()) } else { check(&capture.tool) },
    )?;
    if let Some(reconcile) = &contract.reconcile {
        check(&reconcile.tool).at("reconcile")?;
    }
    if let Some(verification) = &contract.verification {
        check(&verification.tool).at("verification")?;
    }
    contract.created.iter().try_for_each(|capture| check(&capture.tool)).at("capture")
}
