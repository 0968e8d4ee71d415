//! Keeps a caller that has stopped waiting from acting twice.
//!
//! The commit that ends a step says whether its caller hears of it. The caller may leave while that commit is on
//! its way, so that is looked at again afterwards, and put right before the session's next mutation has its turn.

use super::{Phase, Step};
use crate::base::digest::Digest;
use crate::base::error::Error;
use crate::ledger::StepRef;
use crate::machine::{Cx, Draft, Suspend};
use crate::model::outcome::Outcome;
use crate::records::attempts::{self, AttemptStatus};

/// That a step took effect, which the ledger takes the caller to have heard.
#[derive(Clone, Debug)]
pub(super) struct Acknowledgement {
    /// Names the doubt record of its call.
    pub(super) call: Digest,
    pub(super) of: StepRef,
}

impl Step {
    /// Gives the outcome, once the ledger is right about who has heard it.
    pub(super) fn deliver(&mut self, cx: &mut Cx<'_>, outcome: Outcome) -> Result<Outcome, Suspend> {
        if cx.is_heard() || self.ack.is_none() {
            self.ack = None;
            return Ok(outcome);
        }
        self.phase = Phase::Undelivered(outcome);
        self.record_unheard(cx)
    }

    pub(super) fn record_unheard(&mut self, cx: &mut Cx<'_>) -> Result<Outcome, Suspend> {
        // A rewind may be taking the step back, and the next try must not be told that it stands.
        let is_settled = cx.take_commit_proof().is_some() || cx.state.fenced;
        if let Some(Acknowledgement { call, of }) = self.ack.clone().filter(|_| !is_settled) {
            let mut draft = Draft::default();
            draft.records.push(attempts::restate(cx, call, of, AttemptStatus::applied_unacked(cx.now))?);
            return Err(Suspend::Commit(draft));
        }
        self.ack = None;
        match std::mem::replace(&mut self.phase, Phase::Deciding) {
            Phase::Undelivered(outcome) => Ok(outcome),
            _ => Err(Error::impossible("the call has been answered").into()),
        }
    }
}
