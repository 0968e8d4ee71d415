//! Keeps a caller that has stopped waiting from acting twice.
//!
//! The commit that ends a step says whether its caller hears of it. The caller may leave while that commit is on
//! its way, so that is looked at again afterwards, and put right before the session's next mutation has its turn.

use super::{Phase, Step};
use crate::base::digest::Digest;
use crate::ledger::StepRef;
use crate::machine::{Cx, Draft, Halt};
use crate::model::outcome::Outcome;
use crate::records::doubt::{self, Standing};

/// That a step took effect, which the ledger takes the caller to have heard.
#[derive(Clone, Debug)]
pub(super) struct News {
    /// Names the doubt record of its call.
    pub(super) call: Digest,
    pub(super) of: StepRef,
}

impl Step {
    /// Gives the outcome, once the ledger is right about who has heard it.
    pub(super) fn deliver(&mut self, cx: &mut Cx<'_>, outcome: Outcome) -> Result<Outcome, Halt> {
        if cx.is_heard() || self.news.is_none() {
            self.news = None;
            return Ok(outcome);
        }
        self.phase = Phase::Undelivered(outcome);
        self.record_unheard(cx)
    }

    pub(super) fn record_unheard(&mut self, cx: &mut Cx<'_>) -> Result<Outcome, Halt> {
        // A rewind may be taking the step back, and the next try must not be told that it stands.
        let is_settled = cx.landed().is_some() || cx.state.fenced;
        if let Some(News { call, of }) = self.news.clone().filter(|_| !is_settled) {
            let mut draft = Draft::default();
            draft.records.push(doubt::restate(cx, call, of, Standing::untold(cx.now))?);
            return Err(Halt::Commit(draft));
        }
        self.news = None;
        match std::mem::replace(&mut self.phase, Phase::Deciding) {
            Phase::Undelivered(outcome) => Ok(outcome),
            _ => Err(crate::base::error::Error::new(
                crate::base::error::Code::InvalidRequest,
                "the call has been answered",
            )
            .into()),
        }
    }
}
