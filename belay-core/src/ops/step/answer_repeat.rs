//! Answers a call that repeats an earlier one: with its result, or by looking into its doubt.

use super::dedup::{DedupChecks, Repeat};
use super::execution::{Execution, Purpose};
use super::gate::{Admitted, Stop};
use super::unheard::Acknowledgement;
use super::{Phase, Step};
use crate::base::error::Error;
use crate::ledger::StepRef;
use crate::ledger::event::StepReplayed;
use crate::machine::{Cx, Draft, Suspend};
use crate::model::outcome::{Done, Outcome};
use crate::ops::lifecycle;
use crate::policy::Kind;
use crate::records::claim::Recorded;

impl Step {
    /// Takes up this session's indeterminate step, if the call repeats one that its contract can settle.
    pub(super) fn inquire(&mut self, cx: &mut Cx<'_>, admitted: &Admitted) -> Result<Option<Execution>, Stop> {
        let (Repeat::Doubted(by) | Repeat::Errored(by, _), Some(dedup)) = (&admitted.repeat, &admitted.dedup) else {
            return Ok(None);
        };
        let due = !self.has_inquired && by.session == *cx.session && self.gate.prepared()?.contract.can_settle();
        let Some(open) = cx.state.indeterminate.get(&by.step).filter(|_| due) else { return Ok(None) };
        if lifecycle::server_mismatch(cx, open.step, &self.gate.owner.rules).is_some() {
            return Ok(None);
        }
        if !self.is_linked && !self.gate.request_info.is_empty() {
            let mut draft = Draft::default();
            self.gate.request_info.add_request_event(cx, None, Some(open.step), &mut draft);
            self.phase = Phase::LinkingToEarlierTry;
            return Err(Suspend::Commit(draft).into());
        }
        // Under another key this may be a retry or a new request, and the step's outcome is no answer to the latter.
        let key = dedup.key.as_ref().map(|key| key.digest);
        let purpose = if key == open.key { Purpose::Repeat } else { Purpose::Inquire };
        let execution = Execution::rebuild(cx, open, purpose, &self.gate.owner.rules)?;
        self.has_inquired = true;
        Ok(Some(execution))
    }

    /// Answers a call with what an earlier try of it did.
    pub(super) fn answer_repeat(
        &mut self,
        cx: &mut Cx<'_>,
        step: u64,
        repeat: Repeat,
        dedup: DedupChecks,
    ) -> Result<(Phase, Draft), Stop> {
        let refusal = repeat.refusal(&self.gate.prepared()?.contract.tool);
        let (of, (outcome, mut draft)) = match (&repeat, refusal) {
            (Repeat::Done(of, recorded), _) => (of, self.replay(cx, step, of.clone(), recorded)?),
            (Repeat::AppliedUnacked(of), Some(problem)) => {
                (of, (Outcome::Refused(problem.clone().at(step)), self.gate.refusal(Some(step), &problem)))
            }
            _ => return Err(Error::impossible("the call repeats no earlier one").into()),
        };
        let call = dedup.keyless_call;
        self.ack = dedup.acknowledge(cx, of, &mut draft).then(|| Acknowledgement { call, of: of.clone() });
        Ok((Phase::Answering(outcome), draft))
    }

    fn replay(&self, cx: &Cx<'_>, step: u64, of: StepRef, recorded: &Recorded) -> Result<(Outcome, Draft), Suspend> {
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
        let prepared = self.gate.prepared().map_err(Error::from)?;
        let tool = prepared.contract.tool.clone();
        let mut draft = Draft::of(step, StepReplayed { of_session: of.session, of_step: of.step, tool });
        draft.passthrough = (prepared.kind == Kind::Passthrough).then_some(step);
        Ok((Outcome::Done(done), draft))
    }
}
