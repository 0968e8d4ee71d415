//! Adds contracts to the registry, all of them or none.
//!
//! Nothing can be taken out again, so whatever would keep the registry from being loaded or listed
//! is refused here.

use std::collections::BTreeMap;
use std::task::{Poll, ready};

use serde::Serialize;

use super::{PREFIX, ReadingRegistry, RegisteredTool, Registry, RegistryRecord, canonical_form};
use crate::base::error::{Code, Error};
use crate::base::limits::Limits;
use crate::base::principal::Principal;
use crate::base::reference::Reference;
use crate::contract::ContractSet;
use crate::machine::{Cx, Draft, Machine, PollResult, Slot, once};

const TOOLS_MAX: usize = 10_000;

/// What came of registering one contract.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Registration {
    /// What the registry holds now.
    #[serde(flatten)]
    pub tool: RegisteredTool,
    /// The same contract was there before, and nothing was written.
    pub already_registered: bool,
}

struct Registering {
    contracts: ContractSet,
    by: Principal,
    reading: ReadingRegistry,
}

impl Machine<Vec<Registration>> {
    /// Registers all of these contracts, or none. Any journal will do.
    pub fn register(contracts: ContractSet, by: Principal, limits: &Limits) -> Self {
        let mut registering = Registering { contracts, by, reading: ReadingRegistry::new() };
        Self::new(once(move |cx| registering.draft(cx)), limits)
    }
}

impl Registering {
    fn draft(&mut self, cx: &mut Cx<'_>) -> PollResult<(Vec<Registration>, Draft)> {
        let (count, registry) = ready!(self.reading.read(cx))?;
        let mut draft = Draft::default();
        let mut answer = Vec::new();
        let mut all = registry.0.clone();
        for (key, written) in self.contracts.written() {
            let reference = listable(&key, written["version"].is_string())?;
            let (canonical, fingerprint) = canonical_form(&reference, &written)?;
            if let Some(known) = registry.get(&reference) {
                known.check_same(fingerprint)?;
                answer.push(Registration { tool: known.clone(), already_registered: true });
                continue;
            }
            let key = format!("{PREFIX}{reference}");
            let entry =
                RegistryRecord { canonical, fingerprint, registered_at: cx.now, registered_by: self.by.name().into() };
            draft.records.push(Slot::absent(key.clone()).put(&entry, None, cx.entropy));
            let tool = RegisteredTool::read(&key, entry)?;
            all.push(tool.clone());
            answer.push(Registration { tool, already_registered: false });
        }
        answer.sort_by(|a, b| a.tool.reference.cmp(&b.tool.reference));
        if !draft.records.is_empty() {
            draft.records.push(count.put(&all.len(), None, cx.entropy));
            check_together(all)?;
        }
        Poll::Ready(Ok((answer, draft)))
    }
}

fn listable(key: &str, has_version: bool) -> Result<Reference, Error> {
    if !has_version {
        return Err(invalid(format!(
            "`{key}` has no `version`, so it cannot be registered; give it one, such as \"1.0.0\""
        )));
    }
    key.parse::<Reference>().ok().filter(|reference| reference.mcp_name().is_some()).ok_or_else(|| {
        invalid(format!(
            "`{key}` could not be listed over MCP; name the tool with letters, digits, `_`, `-` and `.`, with no `_` last, and keep `s.TOOL_VERSION` within 128 characters"
        ))
    })
}

fn check_together(all: Vec<RegisteredTool>) -> Result<(), Error> {
    if all.len() > TOOLS_MAX {
        let message = format!("a registry holds at most {TOOLS_MAX} contracts; keep the rest in files");
        return Err(Error::new(Code::LimitExceeded, message));
    }
    let mut names = BTreeMap::new();
    for RegisteredTool { reference, .. } in &all {
        if let Some(first) = names.insert(reference.plain_name(), reference) {
            return Err(invalid(format!(
                "`{reference}` and `{first}` would have the same plain name over MCP; rename one"
            )));
        }
    }
    Registry(all).contracts(&ContractSet::default()).map(drop)
}

fn invalid(message: String) -> Error {
    Error::new(Code::ContractInvalid, message)
}
