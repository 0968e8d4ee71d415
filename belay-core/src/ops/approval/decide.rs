//! A person's decision on an approval.

use super::runnable::check_can_run;
use std::sync::Arc;
use std::task::{Poll, ready};

use crate::base::error::{Code, Error};
use crate::base::exact::Json;
use crate::base::id::ApprovalId;
use crate::base::principal::Principal;
use crate::contract::Contract;
use crate::exec::pinned;
use crate::ledger::event::ApprovalResolved;
use crate::ledger::{Note, Payload, StepRef};
use crate::machine::{Cx, Draft, Machine, PollResult, once};
use crate::model::verdict::ApprovalState;
use crate::records::approval::{ApprovalRecord, not_found};
use crate::records::session_secrets::Recall;

use crate::records::attempts::{self, AttemptStatus};
use crate::session::rules::Rules;
use crate::session::secret::{Redactor, ValueRole};

/// What a person says to a paused call.
#[derive(Clone, Debug)]
pub struct Decision {
    state: ApprovalState,
    narrow: Option<Json>,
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
    pub fn narrow(patch: serde_json::Value) -> Self {
        Self::narrow_exact(patch.into())
    }

    /// Does what [`Decision::narrow`] does, with a patch that keeps its order and its digits.
    pub fn narrow_exact(patch: Json) -> Self {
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
        let deciding =
            Deciding { rules: rules.clone(), id, by, state: decision.state, narrow: narrow.transpose(), reason };
        let mut recall = Recall::default();
        let job = once(move |cx| {
            if matches!(deciding.narrow, Ok(Some(_))) {
                ready!(recall.run_once(cx, &deciding.rules))?;
            }
            deciding.draft(cx).map_ok(|draft| ((), draft))
        });
        Self::new(job, limits)
    }
}

impl Deciding {
    fn draft(&self, cx: &mut Cx<'_>) -> PollResult<Draft> {
        ready!(cx.catch_up_from_snapshot())?;
        let (slot, mut record) = ready!(ApprovalRecord::find(cx, &self.id))?;
        self.check(cx, &record)?;
        if self.state == ApprovalState::Approved {
            self.check_may_approve(cx)?;
            ready!(check_can_run(cx, &record, &self.rules))?;
        }
        let role = self.role(cx, &record)?;
        let mut draft = Draft::default();
        // The record is outside the chain, so a patch that is in it already is nobody's decision.
        record.narrow = None;
        if let Some(patch) = self.narrow.clone()? {
            let redacted = ready!(self.redact(cx, &record, patch))?;
            record.narrow = Some(draft.store(&redacted));
        }
        let narrow = record.narrow.clone().unwrap_or_default();
        let approval = &mut record.approval;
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
            tool: Some(approval.plan.tool.clone()),
        };
        draft.passthrough = record.passthrough.then_some(approval.step);
        draft.push(approval.step, resolved);
        if let Some(call) = record.keyless_call.filter(|_| self.state == ApprovalState::Rejected) {
            let status = AttemptStatus::Rejected { until: approval.plan.expires_at, reason: self.reason.clone() };
            draft.records.push(ready!(attempts::set_status(cx, call, StepRef::here(cx, approval.step), status))?);
        }
        let expires = slot.expires;
        draft.records.push(slot.put(&record, expires, cx.entropy));
        Poll::Ready(Ok(draft))
    }

    /// A patch may set a secret, and the agent's call then needs its real value.
    fn redact(&self, cx: &mut Cx<'_>, record: &ApprovalRecord, patch: Payload) -> PollResult<Payload> {
        let contracts = ready!(pinned::contracts(cx, record.approval.step))?.all(&record.approval.plan.tool)?;
        let redact = contracts.iter().flat_map(|contract| contract.redact.clone()).collect();
        let all_versions = Arc::new(Contract::redacting(&record.approval.plan.tool, redact));
        let value = Json::parse(patch.bytes()).unwrap_or_default();
        let mut redactor = Redactor::new(all_versions.clone(), None);
        redactor.set_earlier_secrets(cx.local.secrets.detector());
        redactor.learn(ValueRole::Args, &value);
        // The call's own view shows what else is hidden in it, such as a member that the tool's schema marks.
        redactor.learn_like(&value, &ready!(cx.view(&record.args))?);
        if redactor.view(ValueRole::Args, value.clone()) == value {
            return Poll::Ready(Ok(patch));
        }

        ready!(redactor.unlock(cx, &all_versions, &self.rules))?;
        if !redactor.enable_sealing() {
            let message = "the narrowing sets a redacted argument, and there is no sealing key to keep it with; leave that argument out";
            return Poll::Ready(Err(Error::new(Code::SealingKeyInvalid, message)));
        }
        Poll::Ready(Ok(redactor.redact(ValueRole::Args, &patch).into_owned()))
    }

    /// Returns the role that lets this person decide, if the approval asks for one. The roles are those that
    /// the chain bound to it, whatever policy this process has.
    fn role(&self, cx: &Cx<'_>, record: &ApprovalRecord) -> Result<Option<String>, Error> {
        let wanted = cx.state.approvals.find(&self.id).map_or(&record.approval.roles, |asked| &asked.request.roles);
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

    fn check_may_approve(&self, cx: &Cx<'_>) -> Result<(), Error> {
        let is_forbidden = cx.state.approvals.find(&self.id).is_some_and(|asked| asked.request.no_self_approval);
        if is_forbidden && cx.state.identity.on_behalf_of.as_deref().is_some_and(|person| self.by.is(person)) {
            let message = format!(
                "the agent works for `{}`, and the policy has `self_approval: false`; ask someone else to approve {}",
                self.by.name(),
                self.id
            );
            return Err(Error::new(Code::AuthorizationFailed, message));
        }
        Ok(())
    }

    fn check(&self, cx: &Cx<'_>, record: &ApprovalRecord) -> Result<(), Error> {
        let id = &self.id;
        let approval = &record.approval;
        if approval.session != *cx.session {
            return Err(not_found(id));
        }
        self.by.check_is_not(&cx.state.identity.initiated_by, "decide on it")?;
        let (code, message) = match record.state(cx.now) {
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
