//! Goes through the undone steps, oldest first, and makes the call of each again.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::{Poll, ready};

use super::history::UndoneStep;
use super::stale::StaleValues;
use super::{RedoClass, RedoStep, Run};
use crate::base::error::{Code, Error};
use crate::base::exact::Json;
use crate::base::principal::Principal;
use crate::base::reference;
use crate::ledger::event::{Moment, RewindContinued};
use crate::machine::{CancelSafety, Cx, Draft, Job, PollResult};
use crate::model::call::{Call, Operation};
use crate::model::outcome::Outcome;
use crate::model::report::PlannedCall;
use crate::ops::govern::Governing;
use crate::ops::rewind::lease::LEASE_DURATION;
use crate::ops::rewind::load;
use crate::ops::step::RedoOf;
use crate::session::owner::Owner;
use crate::session::recorded_step::{RecordedStep, UndoStatus};
use crate::session::secret::marks;

pub(super) struct Walk {
    left: VecDeque<UndoneStep>,
    /// The call of the first of them, and the result that it had the first time.
    current: Option<(Box<Governing>, Json)>,
    stopped_at: Option<u64>,
    stale: StaleValues,
}

impl Walk {
    pub(super) fn new(steps: Vec<UndoneStep>) -> Self {
        Self { left: steps.into(), current: None, stopped_at: None, stale: StaleValues::default() }
    }

    /// Says whether a call is out, whose answer must reach the ledger.
    pub(super) fn is_calling(&self) -> bool {
        self.current.as_ref().is_some_and(|(governing, _)| governing.cancel_safety() == CancelSafety::OutcomePending)
    }

    /// Deals with the oldest step that is left, and returns its report.
    pub(super) fn next(&mut self, cx: &mut Cx<'_>, run: &Run) -> PollResult<Option<RedoStep>> {
        let Some(undone) = self.left.pop_front() else { return Poll::Ready(Ok(None)) };
        let Poll::Ready(report) = self.report_on(cx, &undone, run) else {
            self.left.push_front(undone);
            return Poll::Pending;
        };
        let report = report?;
        if !matches!(report.class, RedoClass::Redone | RedoClass::WouldRedo) {
            self.stopped_at.get_or_insert(report.step);
        }
        self.current = None;
        cx.forget_blobs();
        Poll::Ready(Ok(Some(report)))
    }

    fn report_on(&mut self, cx: &mut Cx<'_>, undone: &UndoneStep, run: &Run) -> PollResult<RedoStep> {
        let recorded = &undone.recorded;
        if let Some(again) = &undone.redone_as {
            return self.report_earlier_redo(cx, recorded, again, run);
        }
        if !matches!(recorded.undo_status, UndoStatus::Compensated(_)) {
            let detail = "its undo has run, or may have, and the step is not known to be undone; rewind until it is, and redo again";
            return Poll::Ready(Ok(report(recorded, RedoClass::Failed, detail)));
        }
        if let Some(stopped_at) = self.stopped_at {
            return Poll::Ready(Ok(report(
                recorded,
                RedoClass::NotReached,
                format!("the redo stops at step {stopped_at}"),
            )));
        }
        if self.current.is_none() {
            match ready!(self.prepare(cx, recorded, run)) {
                Ok(Some(report)) => return Poll::Ready(Ok(report)),
                Ok(None) => {}
                Err(error) => return Poll::Ready(Ok(report(recorded, RedoClass::Failed, error.to_string()))),
            }
        }
        let (governing, old_result) = self.current.as_mut().ok_or_else(|| Error::impossible("the redo has no call"))?;
        let mut outcome = ready!(governing.run(cx))?;
        // A call that has outlasted its deadline is still running, and to go on would cut it off.
        while governing.cancel_safety() != CancelSafety::Safe {
            outcome = ready!(governing.run(cx))?;
        }
        if let Outcome::Done(done) = &outcome {
            self.stale.note(recorded.step, old_result, &done.exact_result());
        }
        let differences = governing.begin.gate().redo.as_mut().map(|redo| mem::take(&mut redo.differences));
        Poll::Ready(Ok(RedoStep { differences: differences.unwrap_or_default(), ..report_outcome(recorded, outcome) }))
    }

    fn report_earlier_redo(
        &mut self,
        cx: &Cx<'_>,
        recorded: &RecordedStep,
        again: &RecordedStep,
        run: &Run,
    ) -> PollResult<RedoStep> {
        let step = again.step;
        // The history does not count the undo call of a rewind that had stalled, nor that of a step which is erased.
        let may_be_undone = again.undo_progress.done > 0 || cx.state.stale_undos.contains(&step);
        let found = match again.undo_status {
            UndoStatus::Unknown(_) => {
                let detail = format!(
                    "its call may or may not have taken effect as step {step}; check by hand, and `resolve` that"
                );
                report(recorded, RedoClass::Indeterminate, detail)
            }
            UndoStatus::Compensated(_) => report(
                recorded,
                RedoClass::Failed,
                format!("it was redone as step {step}, which has been undone by hand since"),
            ),
            _ if may_be_undone => {
                let detail =
                    format!("it was redone as step {step}, whose undo has run since, or may have; check by hand");
                report(recorded, RedoClass::Indeterminate, detail)
            }
            UndoStatus::Irreversible(_) | UndoStatus::Undoable(_) => {
                // A result that cannot be read counts as changed in every part.
                let old = ready!(cx.reveal(&recorded.result, &run.rules)).unwrap_or_default();
                let new = ready!(cx.reveal(&again.result, &run.rules)).unwrap_or_default();
                self.stale.note(recorded.step, &old, &new);
                RedoStep { already: true, ..report(recorded, RedoClass::Redone, format!("as step {step}")) }
            }
        };
        Poll::Ready(Ok(RedoStep { new_step: Some(step), ..found }))
    }

    /// Sets up the step's call, or returns the report on a step whose call is not to be made.
    fn prepare(&mut self, cx: &mut Cx<'_>, recorded: &RecordedStep, run: &Run) -> PollResult<Option<RedoStep>> {
        let stop = |class, detail: String| Poll::Ready(Ok(Some(report(recorded, class, detail))));
        let rules = &run.rules;
        let step = recorded.step;
        if recorded.is_erased {
            return stop(RedoClass::Failed, "its data was erased, so its call cannot be made again".into());
        }
        if cx.state.stale_undos.contains(&step) {
            return stop(
                RedoClass::Failed,
                "a rewind that had stalled sent its undo late; check by hand, and `resolve` the step".into(),
            );
        }
        if let UndoStatus::Compensated(undone) = &recorded.undo_status
            && let Some(until) = undone.stray_until.filter(|until| !rules.limits.is_past(*until, cx.now))
        {
            return stop(
                RedoClass::Failed,
                format!("a call that was sent twice could land until {until}; redo again after that"),
            );
        }
        let args = ready!(cx.reveal(&recorded.args, rules))?;
        if marks::hides(&args, &[]) {
            return stop(RedoClass::Failed, "the ledger has its arguments only in redacted form".into());
        }
        let tool = reference::key(&recorded.tool, recorded.version());
        if rules.contracts.get(&tool).is_some_and(|contract| run.catalog.serving(contract).is_none()) {
            return stop(RedoClass::Failed, "no transport offers its tool; have the agent make the call again".into());
        }
        if run.request.dry_run {
            let call = Some(PlannedCall { tool: recorded.tool.clone(), args: ready!(cx.view(&recorded.args))? });
            let would_redo = report(recorded, RedoClass::WouldRedo, "it is checked and judged when its turn comes");
            return Poll::Ready(Ok(Some(RedoStep { call, ..would_redo })));
        }
        if let Some(earlier) = self.stale.find_in(&args).filter(|_| !run.request.force) {
            let cause =
                format!("its arguments have a value that step {earlier} returned then and not now, such as an old id");
            return stop(
                RedoClass::Conflict,
                format!("{cause}; look at it, and redo with `force` to send them as they are"),
            );
        }
        let [before, after] = [Moment::Before, Moment::After].map(|moment| recorded.snapshots.latest(moment));
        let values = before.iter().chain(&after).map(|(_, stored)| stored).chain([&recorded.args]);
        let redo = RedoOf {
            step,
            lease: run.lease,
            set_hash: run.set_hash.clone(),
            sealed: values.filter(|stored| stored.is_sealed()).cloned().collect(),
            key: recorded.intent.as_ref().and_then(|intent| intent.key),
            before: ready!(load(cx, &before, rules))?,
            after: ready!(load(cx, &after, rules))?,
            force: run.request.force,
            differences: Vec::new(),
        };
        let old_result = ready!(cx.reveal(&recorded.result, rules))?;
        ready!(renew_lease(cx, run));

        // The call is still the agent's, and has no more access than the agent had.
        let (roles, scopes) = recorded.request.as_ref().map_or((&[][..], &[][..]), |it| (&it.roles, &it.scopes));
        let agent = Principal::of_session(&cx.state.identity, roles, scopes);
        let owner = Arc::new(Owner::new(cx.session, cx.state.epoch, rules.clone(), agent));
        let call = Call::exact(tool, args).only(Operation::Mutation);
        let mut governing = Box::new(Governing::new(owner, run.catalog.clone(), call));
        governing.begin.gate().redo = Some(Box::new(redo));
        self.current = Some((governing, old_result));
        Poll::Ready(Ok(None))
    }
}

/// Waits until at least half of a lease is left. One that lapses during a long call is not renewed, and whoever takes it
/// then treats that call as any other in flight.
fn renew_lease(cx: &mut Cx<'_>, run: &Run) -> Poll<()> {
    let is_running_out = cx.state.rewind_held_until.is_some_and(|until| cx.now.until(until) < LEASE_DURATION / 2);
    if cx.state.rewinds != run.lease || !is_running_out {
        return Poll::Ready(());
    }
    cx.commit_and_rerun(Draft::of(None, RewindContinued { held_until: cx.now.plus(LEASE_DURATION) }))
}

fn report(recorded: &RecordedStep, class: RedoClass, detail: impl Into<String>) -> RedoStep {
    RedoStep::new(recorded.step, recorded.tool.clone(), class, detail)
}

fn report_outcome(recorded: &RecordedStep, outcome: Outcome) -> RedoStep {
    let step = outcome.step();
    let found = match outcome {
        Outcome::Done(done) if done.replayed => {
            report(recorded, RedoClass::Redone, "its call had been made again under the same idempotency key")
        }
        Outcome::Done(done) => {
            let mut detail = format!("as step {step}");
            if done.narrowed.is_some() {
                detail.push_str(", narrowed by its approver");
            }
            if let Some(why) = done.not_undoable {
                detail.push_str(&format!(", which cannot be undone: {why}"));
            }
            if !recorded.snapshots.latest(Moment::Overwritten).is_empty() {
                detail.push_str("; the change that its forced undo wrote over is not brought back");
            }
            report(recorded, RedoClass::Redone, detail)
        }
        Outcome::Pending(pending) => {
            let detail = format!(
                "its call needs an approval: {}; approve {} and redo again",
                pending.explanation.headline, pending.approval
            );
            RedoStep { approval: Some(pending.approval), ..report(recorded, RedoClass::Paused, detail) }
        }
        Outcome::Refused(problem) if problem.code == Code::RedoConflict => {
            report(recorded, RedoClass::Conflict, problem.message)
        }
        Outcome::Refused(problem) | Outcome::Failed(problem) => report(recorded, RedoClass::Failed, problem.message),
        Outcome::Unknown(problem) => report(recorded, RedoClass::Indeterminate, problem.message),
    };
    RedoStep { new_step: Some(step), ..found }
}
