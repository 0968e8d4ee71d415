//! Goes through a session's mutations, newest first, and reports on each.
//!
//! A step that has no undo to try, because it is irreversible or its own outcome is unknown, is reported and passed.
//! What comes of an undo that is tried may [stop the rewind](stops_rewind). Either way, an older step is held back as
//! not reached if a call that is in doubt concerns the same thing.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::task::{Poll, ready};

use super::check::{LoadedUndo, contract_of};
use super::forecast::Forecast;
use super::lease::ReleasedKeys;
use super::order::UndoOrder;
use super::undo::Undoing;
use super::{Class, Run, StepReport};
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::time::Timestamp;
use crate::exec::capture_set::{CaptureSet, fingerprint};
use crate::ledger::event::Moment;
use crate::ledger::{Entry, Note, StepRef, Stored};
use crate::machine::{Cx, PollResult};
use crate::model::report::Intervention;
use crate::session::open::OpenUndo;
use crate::session::recorded_step::{RecordedStep, StepStatus, UndoStatus};
use crate::session::state::State;

/// The steps that matter to a rewind, collected from the session's events.
#[derive(Debug, Default)]
pub(super) struct History {
    steps: BTreeMap<u64, RecordedStep>,
    last_kept_step: u64,
    /// The undo calls of earlier rewinds that have no outcome, by step.
    open_undos: BTreeMap<u64, OpenUndo>,
    order: UndoOrder,
}

impl History {
    /// `state` is the fold of the very events that will be added.
    pub(super) fn new(last_kept_step: u64, state: &State) -> Self {
        Self {
            steps: BTreeMap::new(),
            last_kept_step,
            open_undos: state.open_undos.clone(),
            order: UndoOrder::default(),
        }
    }

    pub(super) fn extend(&mut self, entries: Vec<(Entry, Timestamp)>) {
        for (Entry { step, event }, at) in entries {
            let Some(step) = step else { continue };
            self.order.follow(step, &event);
            let recorded = self.steps.entry(step).or_insert_with(|| RecordedStep::new(step, at));
            recorded.apply(event, at);
            let has_outcome = recorded.first_commit.is_some() && recorded.status != StepStatus::InFlight;
            let is_to_be_undone = step > self.last_kept_step && recorded.may_have_effect();
            // Any other step matters only if a call of its own, or of its undo, may have landed late or still may. That
            // includes one which was settled as not applied, because the tool's answer may come after all.
            let may_land_late = recorded.was_indeterminate || self.open_undos.contains_key(&step);
            if has_outcome && !is_to_be_undone && !may_land_late {
                self.steps.remove(&step);
            }
        }
    }

    /// Fails if one of these steps has nothing to undo. Its number is then most likely a mistake.
    pub(super) fn check_chosen(&self, chosen: &[u64]) -> Result<(), Error> {
        let Some(step) = chosen.iter().find(|step| !self.steps.get(step).is_some_and(RecordedStep::may_have_effect))
        else {
            return Ok(());
        };
        let message =
            format!("step {step} changed nothing, so there is nothing to undo; check the number in the session's log");
        Err(Error::new(Code::InvalidRequest, message))
    }
}

pub(super) struct Walk {
    /// The steps that are left.
    steps: BTreeMap<u64, RecordedStep>,
    open_undos: BTreeMap<u64, OpenUndo>,
    /// The work on the newest of them.
    current: Option<Current>,
    /// The step at which the rewind stopped.
    stopped_at: Option<u64>,
    /// The capture calls of later steps that are in doubt. Nobody knows what state those things are in.
    in_doubt: BTreeSet<Digest>,
    /// The capture calls of steps whose lost undo call may yet land, on top of the undo of a later step.
    threatened: BTreeMap<Digest, u64>,
    /// The capture calls of the steps that are kept and whose answer was lost or late, each with the step that may have
    /// acted last, and until when.
    kept_late: BTreeMap<Digest, (Timestamp, u64)>,
    /// The capture calls of the later steps that stay, each with the oldest such step. Those were not chosen, or were
    /// chosen and could not be undone.
    kept_later: BTreeMap<Digest, u64>,
    /// The chosen step that was reported last, if it stays and is not in `kept_later` yet.
    left_standing: Option<Box<RecordedStep>>,
    order: UndoOrder,
    forecast: Forecast,
}

enum Current {
    Undoing(Box<Undoing>),
    /// In a dry run.
    Forecasting(Box<LoadedUndo>),
}

impl Walk {
    pub(super) fn new(cx: &Cx<'_>, history: &mut History, run: &mut Run) -> PollResult<Self> {
        let mut threatened = BTreeMap::new();
        for (step, lost) in history.open_undos.iter().rev() {
            if let Some(recorded) = history.steps.get(step)
                && !run.rules.limits.is_past(lost.deadline, cx.now)
            {
                let captures = ready!(captures_of(cx, recorded, run))?;
                threatened.extend(captures.iter().map(|(_, call)| (fingerprint(call), *step)));
            }
        }
        let mut kept_late = BTreeMap::new();
        let request = run.request;
        for (step, recorded) in history.steps.iter().filter(|(step, _)| !request.takes_back(**step)) {
            let is_undone = matches!(recorded.undo_status, UndoStatus::Compensated(_));
            if recorded.was_indeterminate && recorded.may_have_effect() && !is_undone {
                for (_, call) in ready!(captures_of(cx, recorded, run))?.iter() {
                    let latest = kept_late.entry(fingerprint(call)).or_default();
                    *latest = (recorded.may_act_until, *step).max(*latest);
                }
            }
        }
        let History { mut steps, last_kept_step, open_undos, order } = mem::take(history);
        steps.retain(|step, recorded| *step > last_kept_step && recorded.may_have_effect());
        Poll::Ready(Ok(Self {
            steps,
            open_undos,
            current: None,
            stopped_at: None,
            in_doubt: BTreeSet::new(),
            threatened,
            kept_late,
            kept_later: BTreeMap::new(),
            left_standing: None,
            order,
            forecast: Forecast::default(),
        }))
    }

    /// Says whether an undo call is out, whose answer must reach the ledger.
    pub(super) fn is_calling(&self) -> bool {
        matches!(&self.current, Some(Current::Undoing(undoing)) if undoing.is_calling())
    }

    /// Deals with the newest step that is left, and returns its report.
    pub(super) fn next(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> PollResult<Option<StepReport>> {
        ready!(self.pass_kept_steps(cx, run))?;
        let Some((step, recorded)) = self.steps.pop_last() else { return Poll::Ready(Ok(None)) };
        let Poll::Ready(report) = self.report_on(cx, &recorded, run) else {
            self.steps.insert(step, recorded);
            return Poll::Pending;
        };
        let mut report = report?;
        report.step = step;
        report.tool = recorded.tool.clone();
        if let Some(mended) = recorded.mended.as_ref().filter(|_| report.intervention.is_none()) {
            report.detail = format!("{}; {} had its undo rebuilt from a mended contract", report.detail, mended.by);
            report.intervention = Some(Box::new(Intervention::RebuiltBy(mended.by.clone())));
        }
        let stays = matches!(report.class, Class::Irreversible | Class::Conflict | Class::Failed | Class::Paused);
        if stays && run.request.chosen().is_some() && self.stopped_at.is_none() {
            self.left_standing = Some(Box::new(recorded));
        }
        cx.forget_blobs();
        Poll::Ready(Ok(Some(report)))
    }

    /// Goes past the newest steps that stay, and notes what they have worked on. The snapshots alone would miss one that
    /// wrote the same value as an older step.
    fn pass_kept_steps(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> PollResult<()> {
        if let Some(recorded) = self.left_standing.as_ref().filter(|_| !self.steps.is_empty()) {
            let captures = ready!(captures_of(cx, recorded, run))?;
            self.kept_later.extend(captures.iter().map(|(_, call)| (fingerprint(call), recorded.step)));
            self.left_standing = None;
        }
        while let Some((&step, recorded)) =
            self.steps.last_key_value().filter(|(step, _)| !run.request.takes_back(**step))
        {
            if !matches!(recorded.undo_status, UndoStatus::Compensated(_)) {
                let is_in_doubt =
                    matches!(recorded.undo_status, UndoStatus::Unknown(_)) || self.open_undos.contains_key(&step);
                let captures = ready!(captures_of(cx, recorded, run))?;
                self.kept_later.extend(captures.iter().map(|(_, call)| (fingerprint(call), step)));
                if is_in_doubt {
                    self.distrust(&captures);
                }
            }
            self.steps.pop_last();
            cx.forget_blobs();
        }
        Poll::Ready(Ok(()))
    }

    fn report_on(&mut self, cx: &mut Cx<'_>, recorded: &RecordedStep, run: &mut Run) -> PollResult<StepReport> {
        cx.work_on(recorded.step, recorded.call_key());
        let report = match &recorded.undo_status {
            UndoStatus::Compensated(how) => match ready!(self.brought_back_by(cx, recorded, run))? {
                Some(later) => StepReport::new(
                    Class::Incomplete,
                    format!("it was undone before step {later}, whose undo puts back what it wrote; mend that by hand"),
                ),
                None => StepReport { already: true, ..StepReport::compensated(how) },
            },
            UndoStatus::Irreversible(reason) => StepReport::new(Class::Irreversible, reason.as_str()),
            UndoStatus::Unknown(reason) => {
                self.distrust(&ready!(captures_of(cx, recorded, run))?);
                let reason = reason.as_ref().map_or("it is still in flight", Note::as_str);
                let detail =
                    format!("it may or may not have taken effect ({reason}); check by hand, and `resolve` the step");
                StepReport::new(Class::Indeterminate, detail)
            }
            UndoStatus::Undoable(_) if let Some(stopped_at) = self.stopped_at.filter(|_| !run.request.dry_run) => {
                not_reached(stopped_at)
            }
            UndoStatus::Undoable(undo) => {
                let report = ready!(self.undo(cx, recorded, undo, run))?;
                if stops_rewind(report.class) && !run.request.skip_and_continue {
                    self.stopped_at.get_or_insert(recorded.step);
                }
                // A dry run looks on past the stop, to show what else is in the way.
                match self.stopped_at {
                    Some(stopped_at) if report.class == Class::WouldCompensate => {
                        StepReport { calls: report.calls, ..not_reached(stopped_at) }
                    }
                    _ => report,
                }
            }
        };
        Poll::Ready(Ok(report))
    }

    /// Passes a step that is undone already. Returns a later step whose undo has brought its work back.
    fn brought_back_by(&mut self, cx: &Cx<'_>, recorded: &RecordedStep, run: &mut Run) -> PollResult<Option<u64>> {
        if !self.order.matters() || recorded.is_erased {
            return Poll::Ready(Ok(None));
        }
        let captures = ready!(captures_of(cx, recorded, run))?;
        let is_forced = !recorded.snapshots.latest(Moment::Overwritten).is_empty();
        let later = self.order.brought_back_by(recorded.step, &captures, is_forced);
        self.order.note(recorded.step, &captures, is_forced);
        Poll::Ready(Ok(later))
    }

    fn undo(
        &mut self,
        cx: &mut Cx<'_>,
        recorded: &RecordedStep,
        undo: &Stored,
        run: &mut Run,
    ) -> PollResult<StepReport> {
        let current = match &mut self.current {
            Some(current) => current,
            None => match ready!(self.prepare(cx, recorded, undo, run)) {
                Ok(current) => self.current.insert(current),
                Err(report) => return Poll::Ready(Ok(report)),
            },
        };
        let (report, loaded) = match current {
            Current::Undoing(undoing) => (ready!(undoing.run(cx, run))?, undoing.loaded()),
            Current::Forecasting(loaded) => (ready!(self.forecast.step(cx, recorded, loaded, run))?, &**loaded),
        };
        // A lost undo call may yet land, whatever else has stopped this rewind from settling it.
        let is_in_doubt = match report.class {
            Class::Compensated | Class::WouldCompensate => false,
            class => class == Class::Indeterminate || loaded.lost.is_some(),
        };
        if matches!(report.class, Class::Compensated | Class::WouldCompensate) {
            self.order.note(recorded.step, &loaded.capture_set, loaded.is_forced);
        }
        if is_in_doubt {
            self.in_doubt.extend(loaded.capture_set.iter().map(|(_, call)| fingerprint(call)));
        }
        self.current = None;
        Poll::Ready(Ok(report))
    }

    /// Loads a step's undo from the ledger. The error is the report on a step that cannot be undone now.
    fn prepare(
        &mut self,
        cx: &Cx<'_>,
        recorded: &RecordedStep,
        undo: &Stored,
        run: &mut Run,
    ) -> PollResult<Current, StepReport> {
        let step = recorded.step;
        if let Some(differs) = run.server_mismatch(cx, step, Some(&recorded.tool)) {
            let detail = format!("nothing was sent, because it went to another server: {differs}");
            return Poll::Ready(Err(StepReport::new(Class::Failed, detail)));
        }
        let mut loaded = ready!(LoadedUndo::new(cx, recorded, undo, self.open_undos.get(&step), run))
            .map_err(|error| StepReport::new(Class::Failed, error.to_string()))?;
        if let Some(obstacle) = self.obstacle(step, &loaded) {
            self.distrust(&loaded.capture_set);
            return Poll::Ready(Err(StepReport::new(Class::NotReached, obstacle)));
        }
        if loaded.overlapped.is_none() {
            loaded.overlapped = self.kept_step_that_overlapped(cx, recorded, &loaded, run);
        }
        let things = loaded.capture_set.iter().chain(loaded.created.iter());
        loaded.kept_later = things.filter_map(|(_, call)| self.kept_later.get(&fingerprint(call)).copied()).min();
        if run.request.dry_run {
            return Poll::Ready(Ok(Current::Forecasting(loaded.into())));
        }
        let intent = recorded.intent.as_ref();
        let released = ReleasedKeys {
            step,
            key: intent.and_then(|intent| intent.key),
            keyless_call: intent.map(|intent| intent.call).unwrap_or_default(),
        };
        Poll::Ready(Ok(Current::Undoing(Undoing::new(released, recorded.tool.clone(), loaded).into())))
    }

    /// Finds a step that is to be kept, and whose call may have landed after this step's first snapshot was taken. That
    /// snapshot then lacks the kept step's work, and the undo would take it back too.
    fn kept_step_that_overlapped(
        &self,
        cx: &Cx<'_>,
        recorded: &RecordedStep,
        loaded: &LoadedUndo,
        run: &Run,
    ) -> Option<StepRef> {
        // A step's time starts to run with its first capture.
        let timeout = loaded.contract.timeout.unwrap_or(run.rules.limits.deadline);
        let deadline = recorded.intent.as_ref()?.deadline;
        let mut on_same_thing =
            loaded.capture_set.iter().filter_map(|(_, call)| self.kept_late.get(&fingerprint(call)));
        let (_, step) = on_same_thing.find(|(may_act_until, _)| may_act_until.plus(timeout) > deadline)?;
        Some(StepRef::here(cx, *step))
    }

    /// Says why a step must be left alone for now.
    fn obstacle(&self, step: u64, loaded: &LoadedUndo) -> Option<String> {
        for (_, call) in loaded.capture_set.iter().chain(loaded.created.iter()) {
            let thing = fingerprint(call);
            if self.in_doubt.contains(&thing) {
                return Some("a later step on the same thing is indeterminate".into());
            }
            if let Some(earlier) = self.threatened.get(&thing).filter(|earlier| **earlier < step) {
                return Some(format!(
                    "a lost undo call of step {earlier} may yet land on the same thing; resolve that, or wait"
                ));
            }
        }
        None
    }

    fn distrust(&mut self, captures: &CaptureSet) {
        self.in_doubt.extend(captures.iter().map(|(_, call)| fingerprint(call)));
    }
}

/// Says whether an undo with this result keeps older steps from being undone, unless the rewind is told to skip and
/// continue. An incomplete undo does not: it has run, and has put back all that older undos rely on.
fn stops_rewind(class: Class) -> bool {
    matches!(class, Class::Indeterminate | Class::Conflict | Class::Failed | Class::Paused)
}

fn not_reached(stopped_at: u64) -> StepReport {
    let detail = format!("the rewind stops at step {stopped_at}, unless it is told to skip and continue");
    StepReport::new(Class::NotReached, detail)
}

/// Where its secrets cannot be opened, a step's capture calls are known by their redacted form.
fn captures_of(cx: &Cx<'_>, recorded: &RecordedStep, run: &mut Run) -> PollResult<CaptureSet> {
    let stored = recorded.capture_calls();
    let calls = match ready!(cx.reveal(&stored, &run.rules)) {
        Ok(calls) => calls,
        Err(_) => ready!(cx.view(&stored))?,
    };
    Poll::Ready(Ok(CaptureSet::read_back(contract_of(recorded, &mut run.pinned)?, calls)))
}
