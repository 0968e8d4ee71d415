//! What a session ran under: its contracts, its policy and its servers.
//!
//! A step is settled and undone by the contract that its session pinned, whatever contracts this process has.

use std::sync::Arc;
use std::task::{Poll, ready};

use crate::base::error::Error;
use crate::contract::{Contract, PinnedContracts};
use crate::machine::{Cx, PollResult};
use crate::model::server;
use crate::policy::{Policy, RecordedPolicy};
use crate::session::rules::Rules;
use crate::session::state::OpenStep;

/// Reads the contracts that the session started with.
pub(crate) fn contracts(cx: &Cx<'_>) -> PollResult<PinnedContracts> {
    let Some(blob) = cx.state.contracts else {
        return Poll::Ready(Err(Error::integrity(format_args!("session {} pinned no contracts", cx.session))));
    };
    let bytes = ready!(cx.blob(&blob))?;
    Poll::Ready(PinnedContracts::new(bytes, &cx.state.identity.set_hash))
}

/// Returns the contract that an open step ran under.
pub(crate) fn contract_of(cx: &Cx<'_>, open: &OpenStep, rules: &Rules) -> PollResult<Arc<Contract>> {
    let version = open.version.as_deref();
    let contract = if rules.contracts.hash() == cx.state.identity.set_hash {
        rules.contracts.exact(&open.tool, version).cloned()
    } else {
        ready!(contracts(cx))?.get(&open.tool, version)?
    };
    Poll::Ready(Ok(contract.unwrap_or_else(|| Contract::undeclared(&open.tool).into())))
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
pub(crate) fn server_mismatch(cx: &Cx<'_>, step: u64, rules: &Rules) -> Option<String> {
    let used = cx.state.servers.iter().rev().find(|used| used.first_step <= step)?;
    server::mismatch(&used.servers, &rules.servers, cx.session)
}
