//! A person's decision on an approval.

use std::sync::Arc;

use serde_json::Value;

use super::{ApprovalRecord, ApprovalState, not_found};
use crate::base::error::{Code, Error};
use crate::base::id::ApprovalId;
use crate::base::json;
use crate::base::principal::Principal;
use crate::contract::Contract;
use crate::ledger::event::ApprovalResolved;
use crate::ledger::{Note, Payload, StepRef};
use crate::machine::{Cx, Draft, Job, Machine, Suspend};
use crate::ops::lifecycle;
use crate::records::attempts::{self, AttemptStatus};
use crate::session::rules::Rules;
use crate::session::secret::{self, Redactor, ValueRole};

/// What a person says to a paused call.
#[derive(Clone, Debug)]
pub struct Decision {
    state: ApprovalState,
    narrow: Option<Value>,
    reason: Option<String>,
}

impl Decision {
    /// Lets the call run once, as it is.
    pub fn approve() -> Self {
        Self { state: ApprovalState::Approved, narrow: None, reason: None }
    }

    /// Lets the call run once, with a JSON merge patch (RFC 7396) applied to its arguments.
    ///
    /// The agent repeats its original call. The patched one is planned afresh: a deny still denies,
    /// a pause counts as answered, and the agent is told what really ran.
    pub fn narrow(patch: Value) -> Self {
        Self { narrow: Some(patch), ..Self::approve() }
    }

    /// Refuses the call in every session of its agent, until the approval would have expired.
    pub fn reject() -> Self {
        Self { state: ApprovalState::Rejected, ..Self::approve() }
    }

    /// Gives a reason for the ledger. The agent is told the reason for a rejection.
    #[must_use]
    pub fn reason(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }
}

struct Deciding {
    rules: Rules,
    id: ApprovalId,
    by: Principal,
    state: ApprovalState,
    narrow: Result<Option<Payload>, Error>,
    reason: Option<Note>,
    /// The decision is on its way to the store.
    sent: bool,
}

impl Machine<()> {
    /// Records a decision. The journal is that of the approval's session.
    pub fn decide(id: ApprovalId, by: Principal, decision: Decision, rules: &Rules) -> Self {
        let limits = &rules.limits;
        let narrow = decision.narrow.map(|mut patch| {
            let is_object = patch.is_object();
            match Payload::of(&mut patch, limits.args()) {
                Ok(payload) if is_object => Ok(payload),
                Ok(_) => Err(Error::new(
                    Code::InvalidRequest,
                    "a narrowing is a JSON object with the arguments to change, such as {\"ids\": [1, 2]}",
                )),
                Err(excess) => {
                    Err(Error::new(Code::LimitExceeded, format!("the narrowing is {excess}; make it smaller")))
                }
            }
        });
        let reason = decision.reason.as_deref().map(Note::new);
        Self::new(
            Deciding {
                rules: rules.clone(),
                id,
                by,
                state: decision.state,
                narrow: narrow.transpose(),
                reason,
                sent: false,
            },
            limits,
        )
    }
}

impl Job for Deciding {
    type Output = ();

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<(), Suspend> {
        if cx.take_commit_proof().is_some() && self.sent {
            return Ok(());
        }
        self.sent = false;
        cx.catch_up()?;
        let (slot, mut filed) = ApprovalRecord::find(cx, &self.id)?;
        self.check(cx, &filed)?;
        let role = self.role(cx, &filed)?;
        let mut draft = Draft::default();
        let patch = self.narrow.clone()?.map(|patch| self.redact(cx, &filed, patch)).transpose()?;
        filed.narrow = patch.map(|patch| draft.store(&patch));
        let narrow = filed.narrow.clone().unwrap_or_default();
        let approval = &mut filed.approval;
        approval.state = self.state;
        approval.decided_by = Some(self.by.name().into());
        approval.reason = self.reason.as_ref().map(|reason| reason.as_str().into());
        let resolved = ApprovalResolved {
            approval_id: self.id.clone(),
            approved_by: self.by.name().into(),
            blob: narrow.blob,
            narrow: narrow.inline,
            plan_id: approval.plan.id.clone(),
            reason: self.reason.clone(),
            role,
            state: self.state,
        };
        draft.passthrough = filed.passthrough.then_some(approval.step);
        draft.push(approval.step, resolved);
        if let Some(call) = filed.doubt.filter(|_| self.state == ApprovalState::Rejected) {
            let standing = AttemptStatus::Rejected { until: approval.plan.expires_at, reason: self.reason.clone() };
            draft.records.push(attempts::restate(cx, call, StepRef::here(cx, approval.step), standing)?);
        }
        let expires = slot.expires;
        draft.records.push(slot.put(&filed, expires, cx.entropy));
        self.sent = true;
        Err(Suspend::Commit(draft))
    }
}

impl Deciding {
    /// A patch may set a secret, and the agent's call then needs its real value.
    fn redact(&self, cx: &mut Cx<'_>, filed: &ApprovalRecord, patch: Payload) -> Result<Payload, Suspend> {
        let contracts = lifecycle::pinned(cx)?.all(&filed.approval.plan.tool)?;
        let redact = contracts.iter().flat_map(|contract| contract.redact.clone()).collect();
        let all_versions = Arc::new(Contract::redacting(&filed.approval.plan.tool, redact));
        let value = json::parse(patch.bytes()).unwrap_or_default();
        if !secret::is_in_args(&all_versions, &value) {
            return Ok(patch);
        }
        let mut redactor = Redactor::new(cx, &all_versions, &self.rules)?;
        if !redactor.keep() {
            let message = "the narrowing sets a redacted argument, and there is no sealing key to keep it with; leave that argument out";
            return Err(Error::new(Code::SealingKeyInvalid, message).into());
        }
        redactor.learn(ValueRole::Args, &value);
        Ok(redactor.redact(ValueRole::Args, &patch).into_owned())
    }

    /// Returns the role that lets this person decide, if the approval asks for one. The roles are those that
    /// the chain bound to it, whatever policy this process has.
    fn role(&self, cx: &Cx<'_>, filed: &ApprovalRecord) -> Result<Option<String>, Error> {
        let wanted = cx.state.approvals.find(&self.id).map_or(&filed.approval.roles, |asked| &asked.request.roles);
        let held = wanted.iter().find(|role| self.by.roles().contains(role));
        if held.is_some() || wanted.is_empty() {
            return Ok(held.cloned());
        }
        let message = format!(
            "approval {} needs the role `{}`, which `{}` does not have; ask someone who does",
            self.id,
            wanted.join("` or `"),
            self.by.name()
        );
        Err(Error::new(Code::AuthorizationFailed, message))
    }

    fn check(&self, cx: &Cx<'_>, filed: &ApprovalRecord) -> Result<(), Error> {
        let (id, approval, agent) = (&self.id, &filed.approval, &cx.state.identity.initiated_by);
        if approval.session != *cx.session {
            return Err(not_found(id));
        }
        self.by.check_is_not(agent, "decide on it")?;
        let (code, message) = match filed.state(cx.now) {
            ApprovalState::Expired => (
                Code::ApprovalExpired,
                format!("approval {id} expired at {}; repeating the call asks for a new one", approval.plan.expires_at),
            ),
            state @ (ApprovalState::Approved | ApprovalState::Rejected) => {
                let by = approval.decided_by.as_deref().unwrap_or_default();
                (
                    Code::ApprovalDecided,
                    format!("approval {id} was {state} already, by {by}; a decision cannot be changed"),
                )
            }
            ApprovalState::Pending if approval.is_undo && !matches!(self.narrow, Ok(None)) => {
                (Code::InvalidRequest, "an undo cannot be narrowed; approve it or reject it".into())
            }
            ApprovalState::Pending => return Ok(()),
        };
        Err(Error::new(code, message))
    }
}
