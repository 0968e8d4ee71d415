//! Contracts that are kept in the store, one for each exact version, and never changed.
//!
//! Each is a record that holds its canonical text and its fingerprint. One more record counts them,
//! so that a deletion shows, and so that registrations take turns.

mod register;

use std::task::{Poll, ready};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::register::Registration;
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::json;
use crate::base::limits::Limits;
use crate::base::reference::Reference;
use crate::base::time::Timestamp;
use crate::contract::{ContractSet, canonical};
use crate::machine::{Cx, Job, Machine, PollResult, Scan, Slot};

const PREFIX: &str = "tool/";
const COUNT: &str = "registry";

/// The registered contracts of a store, as they were when it was read.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Registry(Vec<RegisteredTool>);

/// One version of a tool in a [`Registry`].
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RegisteredTool {
    /// The tool and the version.
    pub reference: Reference,
    /// The SHA-256 of the RFC 8785 form of `definition`.
    pub fingerprint: Digest,
    /// The contract or tool definition, with its defaults filled in.
    pub definition: Value,
    /// Who registered it.
    pub registered_by: String,
    /// When.
    pub registered_at: Timestamp,
}

#[derive(Deserialize, Serialize)]
struct RegistryRecord {
    canonical: String,
    fingerprint: Digest,
    registered_at: Timestamp,
    registered_by: String,
}

impl Registry {
    /// Lists every version of every tool, in the order of their [references](Reference).
    pub fn tools(&self) -> &[RegisteredTool] {
        &self.0
    }

    /// Finds one version.
    pub fn get(&self, reference: &Reference) -> Option<&RegisteredTool> {
        self.0.get(self.0.binary_search_by(|known| known.reference.cmp(reference)).ok()?)
    }

    /// Lists the versions of a tool, lowest first.
    pub fn versions<'a>(&'a self, tool: &str) -> impl Iterator<Item = &'a RegisteredTool> {
        self.0.iter().filter(move |known| known.reference.tool() == tool)
    }

    /// Finds the highest version of a tool, which may be a prerelease.
    pub fn latest(&self, tool: &str) -> Option<&RegisteredTool> {
        self.versions(tool).last()
    }

    /// Returns one set of the registered contracts and those of `files`. A file may repeat a
    /// registered contract.
    ///
    /// # Errors
    /// [`Code::ImmutableToolVersionConflict`] if `files` says something else of a registered version,
    /// and [`Code::ContractInvalid`] if one contract reads with a tool that another says is no read.
    pub fn contracts(&self, files: &ContractSet) -> Result<ContractSet, Error> {
        if self.0.is_empty() {
            return Ok(files.clone());
        }
        let mut written = files.written();
        for known in &self.0 {
            if let Some(other) = written.insert(known.reference.to_string(), known.definition.clone()) {
                known.check_same(canonical_form(&known.reference, &other)?.1)?;
            }
        }
        ContractSet::from_written(&written)
    }
}

impl RegisteredTool {
    fn read(key: &str, entry: RegistryRecord) -> Result<Self, Error> {
        let RegistryRecord { canonical: text, fingerprint, registered_at, registered_by } = entry;
        let name = key.strip_prefix(PREFIX).unwrap_or(key);
        let definition = json::parse(text.as_bytes()).unwrap_or_default();
        if Digest::sha256(&[text.as_bytes()]) != fingerprint || canonical(&definition).ok() != Some(text) {
            return Err(damaged(format!("the registered contract {name:?} does not have its fingerprint")));
        }
        let part = |key: &str| definition[key].as_str();
        let tool = part("tool").map(String::from).or_else(|| Some(format!("{}.{}", part("namespace")?, part("name")?)));
        let reference = name.parse::<Reference>().ok();
        let reference = reference
            .filter(|reference| {
                tool.as_deref() == Some(reference.tool()) && part("version") == Some(reference.version())
            })
            .ok_or_else(|| damaged(format!("the contract that is registered as {name:?} is another tool's")))?;
        Ok(Self { reference, fingerprint, definition, registered_by, registered_at })
    }

    fn check_same(&self, offered: Digest) -> Result<(), Error> {
        let Self { reference, fingerprint, .. } = self;
        if *fingerprint == offered {
            return Ok(());
        }
        let message = format!(
            "`{reference}` is registered with fingerprint {fingerprint}, and this contract has {offered}; a registered version never changes, so give this one a new version"
        );
        Err(Error::new(Code::ImmutableToolVersionConflict, message))
    }
}

/// Returns a contract's canonical text and its fingerprint.
fn canonical_form(reference: &Reference, written: &Value) -> Result<(String, Digest), Error> {
    let text = canonical(written)
        .map_err(|diagnostic| Error::new(Code::ContractInvalid, format!("`{reference}`: {diagnostic}")))?;
    let fingerprint = Digest::sha256(&[text.as_bytes()]);
    Ok((text, fingerprint))
}

fn damaged(what: String) -> Error {
    Error::new(Code::RegistryIntegrityError, format!("{what}; restore the store from a backup"))
}

struct ReadingRegistry(Scan<RegistryRecord>);

impl ReadingRegistry {
    fn new() -> Self {
        Self(Scan::new(PREFIX))
    }

    /// The count is read first, so the scan finds at least that many, whoever registers meanwhile.
    fn read(&mut self, cx: &mut Cx<'_>) -> PollResult<(Slot<usize>, Registry)> {
        let count = ready!(cx.record::<usize>(COUNT.into()))?;
        let entries = ready!(self.0.run(cx))?.into_iter().filter_map(|(key, slot)| Some((key, slot.value?)));
        let mut tools = entries.map(|(key, entry)| RegisteredTool::read(&key, entry)).collect::<Result<Vec<_>, _>>()?;
        if let Some(count) = count.value.filter(|count| tools.len() < *count) {
            return Poll::Ready(Err(damaged(format!(
                "{count} contracts were registered, and {} are left",
                tools.len()
            ))));
        }
        tools.sort_by(|a, b| a.reference.cmp(&b.reference));
        Poll::Ready(Ok((count, Registry(tools))))
    }
}

impl Machine<Registry> {
    /// Reads the registry, and checks each contract against its fingerprint and its key. Any journal will do.
    pub fn registry(limits: &Limits) -> Self {
        Self::new(ReadingRegistry::new(), limits)
    }
}

impl Job for ReadingRegistry {
    type Output = Registry;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<Registry> {
        self.read(cx).map_ok(|(_, registry)| registry)
    }
}
