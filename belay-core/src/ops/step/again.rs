//! Answers a call that repeats an earlier one: with its result, or by looking into its doubt.

use super::flight::{Flight, Purpose};
use super::gate::{Admitted, Stop};
use super::repeat::{Guard, Repeat};
use super::unheard::News;
use super::{Phase, Step};
use crate::base::error::{Code, Error};
use crate::ledger::StepRef;
use crate::ledger::event::StepReplayed;
use crate::machine::{Cx, Draft, Halt};
use crate::model::outcome::{Done, Outcome};
use crate::ops::lifecycle;
use crate::policy::Kind;
use crate::records::claim::Recorded;

impl Step {
    /// Takes up this session's indeterminate step, if the call repeats one that its contract can settle.
    pub(super) fn inquire(&mut self, cx: &mut Cx<'_>, admitted: &Admitted) -> Result<Option<Flight>, Stop> {
        let (Repeat::Doubted(by) | Repeat::Errored(by, _), Some(guard)) = (&admitted.repeat, &admitted.guard) else {
            return Ok(None);
        };
        let due = !self.inquired && by.session == *cx.session && self.gate.subject()?.contract.can_settle();
        let Some(open) = cx.state.indeterminate.get(&by.step).filter(|_| due) else { return Ok(None) };
        if lifecycle::server_mismatch(cx, open.step, &self.gate.owner.rules).is_some() {
            return Ok(None);
        }
        if !self.noted && !self.gate.receipt.is_empty() {
            let mut draft = Draft::default();
            self.gate.receipt.stamp(cx, None, Some(open.step), &mut draft);
            self.phase = Phase::Noting;
            return Err(Halt::Commit(draft).into());
        }
        // Under another key this may be a retry or a new request, and the step's outcome is no answer to the latter.
        let key = guard.key.as_ref().map(|key| key.digest);
        let purpose = if key == open.key { Purpose::Repeat } else { Purpose::Inquire };
        let flight = Flight::recall(cx, open, purpose, &self.gate.owner.rules)?;
        self.inquired = true;
        Ok(Some(flight))
    }

    /// Answers a call with what an earlier try of it did.
    pub(super) fn recount(
        &mut self,
        cx: &mut Cx<'_>,
        step: u64,
        repeat: Repeat,
        guard: Guard,
    ) -> Result<(Phase, Draft), Stop> {
        let refusal = repeat.refusal(&self.gate.subject()?.contract.tool);
        let (of, (outcome, mut draft)) = match (&repeat, refusal) {
            (Repeat::Done(of, recorded), _) => (of, self.replay(cx, step, of.clone(), recorded)?),
            (Repeat::Untold(of), Some(problem)) => {
                (of, (Outcome::Refused(problem.clone().at(step)), self.gate.refusal(Some(step), &problem)))
            }
            _ => return Err(Error::new(Code::InvalidRequest, "the call repeats no earlier one").into()),
        };
        let call = guard.keyless_call;
        self.news = guard.tell(cx, of, &mut draft).then(|| News { call, of: of.clone() });
        Ok((Phase::Answering(outcome), draft))
    }

    fn replay(&self, cx: &Cx<'_>, step: u64, of: StepRef, recorded: &Recorded) -> Result<(Outcome, Draft), Halt> {
        let [narrowed, verbatim] = [&recorded.narrowed, &recorded.verbatim]
            .map(|part| part.as_ref().map(|stored| cx.reveal(stored, &self.gate.owner.rules)).transpose());
        let not_undoable = recorded.not_undoable.as_ref().map(|why| why.as_str().into());
        let done = Done {
            step,
            result: cx.reveal(&recorded.result, &self.gate.owner.rules)?,
            verbatim: verbatim?,
            replayed: true,
            recovered: recorded.recovered,
            narrowed: narrowed?,
            not_undoable,
        };
        let subject = self.gate.subject().map_err(Error::from)?;
        let tool = subject.contract.tool.clone();
        let mut draft = Draft::of(step, StepReplayed { of_session: of.session, of_step: of.step, tool });
        draft.passthrough = (subject.kind == Kind::Passthrough).then_some(step);
        Ok((Outcome::Done(done), draft))
    }
}
