//! The first stage of a call: whether its caller may know of the tool, and the record of who asked.

use std::sync::Arc;

use super::gate::resolve;
use super::replay::Origin;
use crate::contract::Contract;
use crate::ledger::event::RequestReceived;
use crate::machine::{Cx, Draft};
use crate::policy::{Access, Kind, Target};
use crate::{Call, Catalog, Code, Owner, PlanId, Problem, inspect};

pub(super) type Resolved = Result<(Arc<Contract>, Kind), Problem>;

/// What the ledger is to say of a request. A call that uses none of it has none.
#[derive(Debug, Default)]
pub(super) struct Receipt(Option<Box<RequestReceived>>);

impl Receipt {
    /// Asks the access rules. Where they refuse, nothing else about the tool or the call may be looked at.
    pub(super) fn new(owner: &Owner, call: &Call, name: &str, resolved: &Resolved) -> Self {
        let (agent, access) = (&owner.agent, owner.access(name, resolved));
        let has_grants = !(agent.roles().is_empty() && agent.scopes().is_empty());
        if access.is_none() && !has_grants && call.request_id.is_none() && call.plan.is_none() && call.origin.is_none()
        {
            return Self(None);
        }
        let known = resolved.as_ref().ok();
        Self(Some(Box::new(RequestReceived {
            access,
            contract: known.and_then(|(contract, _)| contract.digest),
            dry_run: call.origin.as_ref().is_some_and(|origin| origin.dry_run),
            operation: known.map(|(_, kind)| (*kind).into()),
            plan_id: call.plan.as_ref().map(PlanId::hashed),
            repeats: None,
            replay_of: call.origin.as_deref().map(Origin::request),
            request_id: call.request_id.clone(),
            roles: agent.roles().to_vec(),
            scopes: agent.scopes().to_vec(),
            tool: known.map_or_else(|| name.into(), |(contract, _)| contract.tool.clone()),
            version: known.and_then(|(contract, _)| contract.version.clone()),
        })))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Returns the tool's name for the ledger, and the one answer that every caller without access gets.
    pub(super) fn refusal(&self) -> Option<(Arc<str>, Problem)> {
        let received = self.0.as_ref().filter(|it| it.access.as_ref().is_some_and(|access| !access.allowed))?;
        let message = "there is no such tool that this caller may use; use another tool, or ask for access";
        Some((received.tool.clone(), Problem::new(Code::AuthorizationFailed, message)))
    }

    /// Puts the receipt at the start of the request's commit. `repeats` is the step in doubt that it takes up.
    pub(super) fn stamp(&self, cx: &mut Cx<'_>, step: Option<u64>, repeats: Option<u64>, draft: &mut Draft) {
        let Some(received) = self.0.as_deref() else { return };
        draft.records.extend(received.request_id.as_ref().map(|id| inspect::index_request(cx, id)));
        draft.push_first(step, RequestReceived { repeats, ..received.clone() });
    }
}

impl Owner {
    fn access(&self, name: &str, resolved: &Resolved) -> Option<Access> {
        let known = resolved.as_ref().map(|(contract, kind)| Target::of(contract, *kind));
        self.rules.policy.access(&self.agent, known.unwrap_or_else(|_| Target::unknown(name)))
    }

    /// Says whether the agent may know of a tool, by the same decision that its calls get.
    pub(crate) fn may_use(&self, tool: &str, catalog: &Catalog) -> bool {
        self.access(tool, &resolve(tool, "", &self.rules, catalog)).is_none_or(|access| access.allowed)
    }

    /// Says whether a tool's contract has `confirm: true`, whoever may use it.
    pub fn needs_confirmation(&self, tool: &str) -> bool {
        self.rules.contracts.get(tool).is_some_and(|contract| contract.confirm)
    }
}
