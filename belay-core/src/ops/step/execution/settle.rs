//! Finds out what became of an indeterminate step: by its contract's `reconcile` read, by sending
//! it again if the contract says `idempotent`, or by a person's word.

use std::time::Duration;

use serde_json::Value;

use super::{Ending, Execution, Purpose, Stage as Next};
use crate::base::error::Code;
use crate::base::time::Timestamp;
use crate::contract::Reading;
use crate::ledger::StepRef;
use crate::ledger::event::{Means, StepResent, StepResolved};
use crate::machine::{Cx, Draft, Suspend};
use crate::model::outcome::Problem;
use crate::ops::step::prepared::PreparedCall;
use crate::ops::{halting, lifecycle};
use crate::records::attempts::{self, AttemptStatus};
use crate::session::rules::Rules;
use crate::session::state::OpenStep;

const RESENDS_MAX: u32 = 3;

/// Upstreams that deduplicate by key commonly forget one after a day.
const RESENDS_END: Duration = Duration::from_secs(23 * 3_600);

#[derive(Clone, Copy, Debug)]
pub(super) enum Stage {
    Asking,
    /// The reconcile read was sent at this time.
    Asked(Timestamp),
    /// The captures are being repeated, to see whether anything has changed since the step began.
    ComparingSnapshots,
    /// The intent to send the call again is on its way to the store.
    Journaling,
}

impl Execution {
    /// Rebuilds the execution of an indeterminate step from the ledger.
    pub(in crate::ops::step) fn rebuild(
        cx: &mut Cx<'_>,
        open: &OpenStep,
        purpose: Purpose,
        rules: &Rules,
    ) -> Result<Self, Suspend> {
        let contract = lifecycle::contract(cx, open, rules)?;
        let (prepared, capture_set) = PreparedCall::rebuild(cx, open, contract, rules)?;
        let execution = Self::new(open.step, prepared.into(), open.narrowed, capture_set);
        Ok(Self { purpose, stage: Next::Settling(Stage::Asking), resends: open.resends, ..execution })
    }

    /// Takes someone's word for the outcome. `result` counts only if they say that it was applied.
    pub(in crate::ops::step) fn accept(&mut self, resolved: StepResolved, result: Value) {
        let witness = resolved.by.as_deref().map_or("its contract's `reconcile` read", |person| person);
        let message = format!(
            "`{}` did not take effect, says {witness}; make the call again if it is still wanted",
            self.prepared.contract.tool
        );
        self.stage = if resolved.applied {
            Next::Looking(Ok(result.into()))
        } else {
            let said = self.tool_error.take().map(|error| error.into_rejection().problem(&self.prepared.contract.tool));
            let problem = said.unwrap_or_else(|| Problem::new(Code::UpstreamUnavailable, message));
            Next::Recording(Ending::Failed(problem), Vec::new())
        };
        self.resolved = Some(resolved);
    }

    pub(in crate::ops::step) fn needs_result(&self) -> bool {
        self.prepared.contract.undo_reads_result()
    }

    /// Returns the next stage, or nothing if the step stays as it is.
    pub(super) fn settle(&mut self, cx: &mut Cx<'_>, stage: Stage, rules: &Rules) -> Result<Option<Next>, Suspend> {
        self.retry_state.pause()?;
        if let (Stage::Journaling, Some(durable)) = (stage, cx.take_commit_proof()) {
            self.resends += 1;
            self.resent = true;
            self.absent_at = None;
            return self.dispatch(cx, durable, rules).map(Some);
        }
        let Some(open) = cx.state.indeterminate.get(&self.step).filter(|open| open.resends == self.resends) else {
            // The answer to a read that is no longer wanted must not be taken for that of a later one.
            cx.input();
            return Ok(None);
        };
        let (contract, limits) = (self.prepared.contract.clone(), &rules.limits);
        match (stage, &contract.reconcile) {
            (Stage::Asking, Some(reconcile)) => {
                self.has_twin = open.repeats_error || (open.tool_error && attempts::was_repeated(cx, open)?);
                if let Some(request) = reconcile.request(&self.prepared.scope(cx, self.step, limits)) {
                    self.stage = Next::Settling(Stage::Asked(cx.now));
                    return Err(Suspend::Read(request, self.prepared.timeout(limits)));
                }
            }
            (Stage::Asked(at), Some(reconcile)) => {
                match reconcile.read(cx.reply(), self.prepared.scope(cx, self.step, limits)) {
                    Reading::Applied(_) if self.has_twin => {}
                    Reading::Applied(result) => return Ok(Some(self.reconciled(true, result))),
                    Reading::NotApplied => self.absent_at = Some(at).filter(|at| limits.is_past(open.quiet_at, *at)),
                    Reading::Unclear => {}
                }
            }
            (Stage::ComparingSnapshots, _) => return self.compare_snapshots(cx, open, rules),
            (Stage::Journaling, _) if self.may_resend(cx, open, rules) => {
                let Ok(unhalted) = halting::check(cx)? else { return Ok(None) };
                let deadline = match self.purpose {
                    Purpose::Call if self.retry_state.admit(cx, rules, &contract, &contract.tool).is_err() => {
                        return Ok(None);
                    }
                    Purpose::Call => self.retry_state.deadline(),
                    _ => cx.now.plus(self.prepared.timeout(limits)),
                };
                let mut draft = Draft::of(self.step, StepResent { deadline });
                draft.passthrough = open.passthrough.then_some(self.step);
                draft.records.push(unhalted);
                if open.tool_error {
                    // Nobody may approve a repeat on the grounds that the call is over.
                    let standing = AttemptStatus::InFlight { deadline, process: rules.process };
                    draft.records.push(attempts::restate(cx, open.call, StepRef::here(cx, self.step), standing)?);
                }
                return Err(Suspend::Commit(draft));
            }
            (Stage::Journaling, _) => return Ok(None),
            (_, None) => {}
        }
        let promising = self.absent_at.is_some() || self.may_resend(cx, open, rules);
        Ok(promising.then_some(Next::Settling(Stage::ComparingSnapshots)))
    }

    fn compare_snapshots(&mut self, cx: &mut Cx<'_>, open: &OpenStep, rules: &Rules) -> Result<Option<Next>, Suspend> {
        let now = self.capture_set.take_snapshots(cx, &mut self.prepared.redactor, &rules.limits)?;
        let unchanged = self
            .capture_set
            .differences(&self.prepared.state, &now, &self.prepared.redactor, &rules.limits)
            .is_ok_and(|found| found.is_empty());
        if unchanged && self.absent_at.is_some() {
            return Ok(Some(self.reconciled(false, Value::Null)));
        }
        // Past the deadline, a change may be someone else's, and the call would write over it.
        Ok((unchanged || cx.now < open.first_deadline).then_some(Next::Settling(Stage::Journaling)))
    }

    fn reconciled(&mut self, applied: bool, result: Value) -> Next {
        self.accept(StepResolved { applied, by: None, call: None, means: Means::Reconcile, reason: None }, result);
        std::mem::replace(&mut self.stage, Next::Finished)
    }

    fn may_resend(&self, cx: &Cx<'_>, open: &OpenStep, rules: &Rules) -> bool {
        let state = cx.state;
        let wanted = match self.purpose {
            Purpose::Call => self.again,
            Purpose::Repeat => true,
            // The agent has heard the error, and may have gone another way since.
            Purpose::Recover if open.tool_error => false,
            // Unasked, a call that sets something must not land on top of the session's later work.
            Purpose::Recover => state.last_mutation == open.step || (open.key.is_some() && self.capture_set.is_empty()),
            Purpose::Inquire => false,
        };
        wanted
            && self.prepared.contract.idempotent
            && open.resends < RESENDS_MAX.max(self.prepared.contract.retry.retries_max)
            && cx.now < open.began_at.plus(RESENDS_END)
            && !(state.fenced || state.closed || state.in_flight.is_some() || cx.answered())
            && self.prepared.screen(cx, rules).is_ok()
    }
}
