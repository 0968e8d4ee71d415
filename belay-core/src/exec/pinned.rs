//! What a session ran under: its contracts, its policy and its servers.
//!
//! A step is settled and undone by the contract that its session pinned, whatever contracts this process has.

use std::sync::Arc;
use std::task::{Poll, ready};

use crate::base::error::Error;
use crate::contract::ContractSet;
use crate::contract::{Contract, PinnedContracts};
use crate::machine::{Cx, PollResult};
use crate::model::server;
use crate::policy::{Policy, RecordedPolicy};
use crate::session::rules::Rules;
use crate::session::state::PinnedSet;

/// Reads the contracts that a step ran under, or will.
pub(crate) fn contracts(cx: &Cx<'_>, step: u64) -> PollResult<PinnedContracts> {
    let set = set_of(cx, step)?;
    Poll::Ready(PinnedContracts::new(ready!(cx.blob(&set.blob))?, &set.hash))
}

/// Returns the contracts that the session's next step runs under, compiled.
pub(crate) fn current_set(cx: &Cx<'_>, rules: &Rules) -> PollResult<ContractSet> {
    if rules.host_contracts.hash() == cx.state.set_hash() {
        return Poll::Ready(Ok(rules.host_contracts.clone()));
    }
    Poll::Ready(ready!(contracts(cx, cx.state.next_step()))?.into_set())
}

/// Returns the contract that a step ran under.
pub(crate) fn contract_of(
    cx: &Cx<'_>,
    step: u64,
    tool: &str,
    version: Option<&str>,
    rules: &Rules,
) -> PollResult<Arc<Contract>> {
    let contract = if rules.contracts.hash() == set_of(cx, step)?.hash {
        rules.contracts.exact(tool, version).cloned()
    } else {
        ready!(contracts(cx, step))?.get(tool, version)?
    };
    Poll::Ready(Ok(contract.unwrap_or_else(|| Contract::undeclared(tool).into())))
}

fn set_of<'a>(cx: &Cx<'a>, step: u64) -> Result<&'a PinnedSet, Error> {
    let set = cx.state.contracts.iter().rev().find(|set| set.first_step <= step);
    set.ok_or_else(|| Error::integrity(format_args!("session {} pinned no contracts", cx.session)))
}

/// All the sets that a session has pinned, each with its first step.
#[derive(Debug, Default)]
pub(crate) struct PinnedSets(Vec<(u64, PinnedContracts)>);

impl PinnedSets {
    pub(crate) fn read(cx: &Cx<'_>) -> PollResult<Self> {
        for set in &cx.state.contracts {
            ready!(cx.blob(&set.blob))?;
        }
        let mut sets = Vec::new();
        for PinnedSet { first_step, .. } in &cx.state.contracts {
            sets.push((*first_step, ready!(contracts(cx, *first_step))?));
        }
        Poll::Ready(Ok(Self(sets)))
    }

    /// Returns the contracts that a step ran under.
    pub(crate) fn at(&mut self, step: u64) -> Result<&mut PinnedContracts, Error> {
        let set = self.0.iter_mut().rev().find(|(first_step, _)| *first_step <= step);
        set.map(|(_, set)| set).ok_or_else(|| Error::integrity("the session pinned no contracts"))
    }
}

/// Reads a policy from the ledger. It gives nothing for a session of an older Belay, which recorded only the hash.
pub(crate) fn policy(cx: &Cx<'_>, recorded: &RecordedPolicy) -> PollResult<Option<Policy>> {
    let Some(blob) = &recorded.blob else {
        return Poll::Ready(Ok(Some(Policy::default()).filter(|default| default.hash() == recorded.hash)));
    };
    let bytes = ready!(cx.blob(blob))?;
    Poll::Ready(Policy::from_blob(bytes).map(Some))
}

/// Says how this process's servers differ from those that a step was sent to, if they do.
pub(crate) fn server_mismatch(cx: &Cx<'_>, step: u64, tool: Option<&str>, rules: &Rules) -> Option<String> {
    let used = cx.state.servers.iter().rev().find(|used| used.first_step <= step)?;
    server::mismatch(&used.servers, &rules.servers, cx.session, tool)
}
