//! Which contract a call is under, whether its caller may know of the tool, and the record of who asked.

use std::sync::Arc;

use crate::base::error::Code;
use crate::base::exact::Json;
use crate::base::id::PlanId;
use crate::base::principal::Principal;
use crate::contract::Contract;
use crate::ledger::Access;
use crate::ledger::event::RequestReceived;
use crate::machine::{Cx, Draft};
use crate::model::call::Runner;
use crate::model::call::{Call, Operation, ReplayOrigin};
use crate::model::outcome::Problem;
use crate::records::request_index;
use crate::session::owner::Owner;
use crate::session::secret::marks;

use crate::policy::{CallKind, RequestedTool};
use crate::session::rules::{Catalog, Rules};

pub(super) type Resolved = Result<(Arc<Contract>, CallKind), Problem>;

/// The `request_received` event of a call. A call with no request id, plan, roles or access rule has none.
#[derive(Debug, Default)]
pub(crate) struct RequestInfo(Option<Box<RequestReceived>>);

impl RequestInfo {
    /// Asks the access rules. Where they refuse, nothing else about the tool or the call may be looked at.
    pub(super) fn new(owner: &Owner, call: &Call, name: &str, resolved: &Resolved) -> Self {
        let agent = &owner.agent;
        let access = owner.rules.access(agent, name, resolved);
        let has_grants = !(agent.roles().is_empty() && agent.scopes().is_empty());
        if access.is_none() && !has_grants && call.request_id.is_none() && call.plan.is_none() && call.origin.is_none()
        {
            return Self(None);
        }
        let known = resolved.as_ref().ok();
        Self(Some(Box::new(RequestReceived {
            access,
            contract: known.and_then(|(contract, _)| contract.terms),
            dry_run: call.origin.as_ref().is_some_and(|origin| origin.dry_run),
            operation: known.map(|(_, kind)| (*kind).into()),
            plan_id: call.plan.as_ref().map(PlanId::hashed),
            repeats: None,
            replay_of: call.origin.as_deref().map(|origin| origin.request.clone()),
            request_id: call.request_id.clone(),
            roles: agent.roles().to_vec(),
            scopes: agent.scopes().to_vec(),
            tool: known.map_or_else(|| name.into(), |(contract, _)| contract.tool.clone()),
            version: known.and_then(|(contract, _)| contract.version.clone()),
        })))
    }

    /// Asks the access rules of the owner's present policy.
    pub(super) fn ask_access_again(&mut self, owner: &Owner, contract: &Arc<Contract>, kind: CallKind) {
        let resolved = Ok((contract.clone(), kind));
        match &mut self.0 {
            Some(received) => received.access = owner.rules.access(&owner.agent, &contract.tool, &resolved),
            // The call has nothing else that the event records.
            None => *self = Self::new(owner, &Call::exact(&*contract.tool, Json::Null), &contract.tool, &resolved),
        }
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

    /// Puts `request_received` at the start of the request's commit. `repeats` is the indeterminate step that it
    /// retries.
    pub(crate) fn add_request_event(
        &self,
        cx: &mut Cx<'_>,
        step: Option<u64>,
        repeats: Option<u64>,
        draft: &mut Draft,
    ) {
        let Some(received) = self.0.as_deref() else { return };
        draft.records.extend(received.request_id.as_ref().map(|id| request_index::add(cx, id)));
        draft.push_first(step, RequestReceived { repeats, ..received.clone() });
    }
}

impl Rules {
    fn access(&self, agent: &Principal, name: &str, resolved: &Resolved) -> Option<Access> {
        let known = resolved.as_ref().map(|(contract, kind)| RequestedTool::of(contract, *kind));
        self.policy.access(agent, known.unwrap_or_else(|_| RequestedTool::unknown(name)))
    }

    /// Says whether the agent may know of a tool, by the same decision that its calls get.
    pub(crate) fn may_use(&self, agent: &Principal, tool: &str, catalog: &Catalog) -> bool {
        self.access(agent, tool, &resolve_tool(tool, "", self, catalog)).is_none_or(|access| access.allowed)
    }
}

/// Refuses a call that its caller, or this process, cannot run.
pub(super) fn check_runner(
    runner: Runner,
    contract: &Contract,
    rules: &Rules,
    catalog: &Catalog,
) -> Result<(), Problem> {
    let tool = &contract.tool;
    let (code, message) = match runner {
        Runner::Transport if catalog.serving(contract).is_none() => (
            Code::ToolNotFound,
            format!("`{tool}` is run by its caller, and no transport offers it; begin the call instead"),
        ),
        Runner::Client if !rules.is_external(contract) => {
            (Code::AuthorizationFailed, format!("`{tool}` is not one that callers run themselves; make a call instead"))
        }
        _ => return rules.check_code(contract).map_err(|error| Problem::new(error.code(), error.to_string())),
    };
    Err(Problem::new(code, message))
}

/// Refuses a mutation that was asked for as a read, and a read that was asked for as a mutation.
pub(super) fn check_operation(wanted: Option<Operation>, contract: &Contract, kind: CallKind) -> Result<(), Problem> {
    let (code, why) = match (wanted, Operation::from(kind)) {
        (Some(Operation::Read), Operation::Mutation) => {
            (Code::MutationNotSupported, "changes things; call it as a mutation")
        }
        (Some(Operation::Mutation), Operation::Read) => (Code::InvalidRequest, "only reads; call it as a read"),
        _ => return Ok(()),
    };
    Err(Problem::new(code, format!("`{}` {why}", contract.tool)))
}

/// Finds the contract that a call of `tool` runs under, and its kind. `shown` is the tool's name, cut to a length that
/// a message can hold.
pub(crate) fn resolve_tool(
    tool: &str,
    shown: &str,
    rules: &Rules,
    catalog: &Catalog,
) -> Result<(Arc<Contract>, CallKind), Problem> {
    let contract = rules.contracts.get(tool);
    let offered = contract.map_or_else(|| catalog.get(tool), |contract| catalog.serving(contract));
    let offered = offered.filter(|offered| !offered.internal);
    let hinted = offered.is_some_and(|offered| offered.read_only == Some(true));
    let shown = shown.escape_debug();
    match contract {
        Some(contract) if offered.is_none() && !rules.is_external(contract) => Err(Problem::new(
            Code::ToolNotFound,
            format!("`{shown}` has a contract, but no transport offers it; use another tool"),
        )),
        Some(contract) => {
            Ok((contract.clone(), if contract.is_read(hinted) { CallKind::Read } else { CallKind::Mutation }))
        }
        None => match rules.contracts.versions(tool).as_slice() {
            [] if hinted => Ok((Contract::hinted_read(tool).into(), CallKind::Read)),
            [] if offered.is_some() && rules.passthrough.contains(tool) => {
                Ok((Contract::undeclared(tool).into(), CallKind::Passthrough))
            }
            [] => Err(format!(
                "`{shown}` has no contract, so it was not called; use another tool, or have a contract added for it"
            )),
            versions => Err(format!(
                "`{shown}` has several contracts, so it was not called; name one of `{}`",
                versions.join("`, `")
            )),
        }
        .map_err(|message| Problem::new(Code::ContractMissing, message)),
    }
}

impl ReplayOrigin {
    /// Checks the contract that the call would really run under, so nothing can change in between.
    pub(super) fn check(&self, contract: &Contract, kind: CallKind, args: &Json) -> Result<(), Problem> {
        let (code, why) = if !self.was_read {
            (Code::ReplayUnsafe, "only a read that was sent can be replayed")
        } else if kind != CallKind::Read {
            (Code::ReplayUnsafe, "the tool is no longer a read")
        } else if !contract.has_terms(self.contract) {
            (Code::ContractDrift, "the tool's contract has changed since")
        } else if marks::hides(args, &[]) {
            (Code::ReplayUnsafe, "the ledger has its arguments only in redacted form")
        } else {
            return Ok(());
        };
        let message = format!("request {} was not replayed: {why}; make a new call if one is wanted", self.request);
        Err(Problem::new(code, message))
    }
}
