//! A person's decision on an approval.

use serde_json::Value;

use super::{ApprovalState, Filed, not_found};
use crate::ledger::event::ApprovalResolved;
use crate::ledger::{Note, Payload};
use crate::machine::{Cx, Draft, Halt, Job};
use crate::{ApprovalId, Code, Error, Limits, Machine, Principal};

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

    /// Refuses the call until the approval would have expired.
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
    id: ApprovalId,
    by: Principal,
    state: ApprovalState,
    narrow: Result<Option<Payload>, Error>,
    reason: Option<Note>,
}

impl Machine<()> {
    /// Records a decision. The journal is that of the approval's session.
    pub fn decide(id: ApprovalId, by: Principal, decision: Decision, limits: &Limits) -> Self {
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
        Self::new(Deciding { id, by, state: decision.state, narrow: narrow.transpose(), reason }, limits)
    }
}

impl Job for Deciding {
    type Output = ();

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<(), Halt> {
        if cx.landed().is_some() {
            return Ok(());
        }
        cx.catch_up()?;
        let (slot, mut filed) = Filed::find(cx, &self.id)?;
        self.check(cx, &filed)?;
        let mut draft = Draft::default();
        filed.narrow = self.narrow.as_ref().map_err(Error::clone)?.as_ref().map(|patch| draft.store(patch));
        let narrow = filed.narrow.clone().unwrap_or_default();
        let approval = &mut filed.approval;
        (approval.state, approval.decided_by) = (self.state, Some(self.by.name().into()));
        approval.reason = self.reason.as_ref().map(|reason| reason.as_str().into());
        let resolved = ApprovalResolved {
            approval_id: self.id.clone(),
            approved_by: self.by.name().into(),
            blob: narrow.blob,
            narrow: narrow.inline,
            plan_id: approval.plan.id.clone(),
            reason: self.reason.clone(),
            state: self.state,
        };
        draft.push(approval.step, resolved);
        let expires = slot.expires;
        draft.records.push(slot.put(&filed, expires, cx.entropy));
        Err(Halt::Commit(draft))
    }
}

impl Deciding {
    fn check(&self, cx: &Cx<'_>, filed: &Filed) -> Result<(), Error> {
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
