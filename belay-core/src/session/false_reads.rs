//! Finds contracts that declare a mutation to be a read.
//!
//! A read runs with no intent, no pause and no undo, and also during a halt. This is checked for a
//! governor's own contracts and not when a set loads, so that a ledger's pinned contracts always open.

use std::collections::BTreeMap;

use crate::base::error::{Code, Error};
use crate::base::reference;
use crate::contract::{Contract, ContractSet};
use crate::model::tool::{self, ToolInfo};

/// Checks the contracts against each other, and against as many of the tools as are known.
pub(crate) fn check(contracts: &ContractSet, tools: &[ToolInfo]) -> Result<(), Error> {
    let by_name: BTreeMap<&str, &ToolInfo> = tools.iter().map(|tool| (tool.name.as_str(), tool)).collect();
    let offered = |name: &str, version: Option<&str>| tool::route(name, version, |name| by_name.get(name).copied());
    for contract in contracts.iter().filter(|contract| contract.is_read(false)) {
        if offered(&contract.tool, contract.version.as_deref()).is_some_and(is_registered_as_mutation) {
            let cause = "the host registered it as a mutation; declare what it changes, or register it as a read";
            return Err(refusal(contract, cause));
        }
        for undo in contract.undo_tools() {
            let (name, version) = reference::split(undo);
            // A read that is declared `reversible` may name itself as its undo, which shows no mutation.
            if *name != *contract.tool && changes_things(contracts, undo, offered(name, version)) {
                let cause = format!(
                    "its undo, `{undo}`, is no read; declare what it changes, or remove the undo and say `irreversible`"
                );
                return Err(refusal(contract, &cause));
            }
        }
    }
    Ok(())
}

/// Says whether the host itself registered the tool as a mutation. A pinned tool was described by its upstream, whose
/// `read_only` is only a hint that a contract may overrule.
fn is_registered_as_mutation(tool: &ToolInfo) -> bool {
    tool.read_only == Some(false) && tool.pin.is_none()
}

/// Says whether the tool `name` is a mutation, by its contract or else by its transport's listing. A tool of which
/// nothing is known is taken for a read.
fn changes_things(contracts: &ContractSet, name: &str, offered: Option<&ToolInfo>) -> bool {
    let may_be_read = offered.is_none_or(|tool| tool.read_only == Some(true));
    match contracts.get(name).or_else(|| contracts.get(reference::split(name).0)) {
        Some(contract) => !contract.is_read(may_be_read),
        None => !may_be_read,
    }
}

fn refusal(contract: &Contract, cause: &str) -> Error {
    Error::new(Code::ContractInvalid, format!("the contracts make `{}` a read, but {cause}", contract.key()))
}
