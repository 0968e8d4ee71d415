//! A dry run: what a rewind would do, as far as can be seen without undoing anything.
//!
//! An older step would be checked only after the newer ones are undone. Where a newer step has the
//! same capture, the ledger says what the world will be by then. Where it may touch the same thing
//! through another capture, a difference proves nothing, and no conflict is claimed.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::task::{Poll, ready};

use super::check::{LoadedUndo, UndoDecision};
use crate::base::error::Error;
use crate::base::exact::Json;
use crate::contract::{PinnedContracts, ToolCall, Undo};
use crate::ledger::event::Moment;
use crate::model::report::PlannedCall;
use crate::session::recorded_step::RecordedStep;
use crate::session::recorded_step::UndoStatus;
use crate::session::rules::Catalog;

use super::permit::UndoPermit;
use super::{Class, Run, StepReport};
use crate::base::digest::Digest;
use crate::exec::capture_set::fingerprint;
use crate::exec::snapshot::Snapshot;
use crate::ledger::{Payload, Stored};
use crate::machine::{Cx, PollResult};

#[derive(Debug, Default)]
pub(super) struct Forecast {
    /// What each capture call will see, and how many of `undone` that already allows for.
    restored: BTreeMap<Digest, (Stored, usize)>,
    /// The later steps that would be undone by now.
    undone: Vec<Footprint>,
    /// What the step that is being looked at has made, as it is now.
    created: Option<Vec<Snapshot>>,
}

/// What a step can touch.
#[derive(Debug)]
struct Footprint {
    resources: Vec<Arc<str>>,
    /// Each capture's tool, and the `path` of its snapshot if it has one.
    captures: Vec<(Arc<str>, Option<String>)>,
    /// The tools of the captures that are given a list, and so show several things at once.
    bulk: Vec<Arc<str>>,
}

impl Forecast {
    /// Reports on a step, with the calls that its undo has left to make.
    pub(super) fn step(
        &mut self,
        cx: &mut Cx<'_>,
        recorded: &RecordedStep,
        loaded: &mut LoadedUndo,
        run: &mut Run,
    ) -> PollResult<StepReport> {
        let calls = ready!(planned_calls(cx, recorded, loaded))?;
        Poll::Ready(Ok(StepReport { calls, ..ready!(self.judge(cx, recorded, loaded, run))? }))
    }

    fn judge(
        &mut self,
        cx: &mut Cx<'_>,
        recorded: &RecordedStep,
        loaded: &mut LoadedUndo,
        run: &mut Run,
    ) -> PollResult<StepReport> {
        let limits = &run.rules.limits;
        if self.created.is_none() {
            self.created = Some(if loaded.may_send() {
                ready!(loaded.created.take_snapshots(cx, &mut loaded.redactor, limits))
            } else {
                Vec::new()
            });
        }
        let calls = loaded.capture_set.iter().chain(loaded.created.iter());
        let known: Vec<_> = calls.map(|(_, call)| self.restored.get(&fingerprint(call))).collect();
        ready!(cx.fetch(known.iter().flatten().map(|(stored, _)| stored)))?;
        let mut now = ready!(loaded.capture_set.take_snapshots(cx, &mut loaded.redactor, limits));
        let mut created = self.created.take().unwrap_or_default();
        for (snapshot, (stored, _)) in
            now.iter_mut().chain(&mut created).zip(&known).filter_map(|(snapshot, known)| Some((snapshot, (*known)?)))
        {
            let mut value = ready!(cx.reveal(stored, &run.rules))?;
            *snapshot = Payload::of(&mut value, limits.derived()).map(|payload| (value, payload));
        }
        let footprint = Footprint::of(recorded, loaded);
        let since = known.iter().map(|known| known.map_or(0, |(_, since)| *since)).min().unwrap_or(0);
        let decision = loaded.decision(cx.now, &now, run.request.force, limits);
        let (from, detail) = match loaded.reconsider(decision, &now, &created, run) {
            UndoDecision::Send { from, forced: false } => (from, "nothing is in the way"),
            UndoDecision::Send { from, forced: true } => (from, "it would write over a change made since the step"),
            UndoDecision::Verify if let Some([before_undo, after_undo]) = &loaded.incomplete => {
                run.own_changes.note(loaded, [before_undo, after_undo]);
                match loaded.not_back(&loaded.capture_set.by_name(&now), [before_undo, after_undo], &run.own_changes) {
                    Some(report) => return Poll::Ready(Ok(report)),
                    None => (loaded.undo.calls.len(), "what its undo had left is back"),
                }
            }
            UndoDecision::Verify => {
                match loaded.capture_set.differences(&loaded.before, &now, &loaded.redactor, limits) {
                    Ok(differences) if !differences.is_empty() => {
                        let detail = "its undo ran, but things are not as they were before the step";
                        return Poll::Ready(Ok(StepReport { differences, ..StepReport::new(Class::Failed, detail) }));
                    }
                    _ => (loaded.undo.calls.len(), "its undo has run, and would be checked again"),
                }
            }
            UndoDecision::Stop(report)
                if report.class == Class::Conflict
                    && loaded.overlapped.is_none()
                    && loaded.kept_later.is_none()
                    && self.undone[since..].iter().any(|newer| newer.overlaps(&footprint)) =>
            {
                (recorded.undo_progress.done, "it can be checked for conflicts only once the later steps are undone")
            }
            UndoDecision::Lost { .. } => return Poll::Ready(Ok(loaded.lost_report())),
            UndoDecision::Stop(report) => return Poll::Ready(Ok(report)),
        };
        for call in loaded.undo.calls.get(from..).unwrap_or_default() {
            if let Some(why) = refusal(call, run.pinned.at(recorded.step)?, run.catalog.as_deref())? {
                let detail = loaded.redactor.text(format!("its undo `{}` would fail: {why}", call.tool));
                return Poll::Ready(Ok(StepReport::new(Class::Failed, detail)));
            }
        }
        let permit = UndoPermit::new(
            cx,
            recorded.step,
            loaded.undo.calls.get(from..).unwrap_or_default(),
            run.pinned.at(recorded.step)?,
            &run.rules,
        )?;
        if let Err(report) = permit.authorize(cx, &run.rules, &loaded.redactor, None) {
            return Poll::Ready(Ok(report));
        }
        self.undone.push(footprint);
        let before = recorded.snapshots.latest(Moment::Before);
        for (capture, call) in loaded.capture_set.iter() {
            if let Some((_, stored)) = before.iter().find(|(name, _)| *name == capture.name) {
                self.restored.insert(fingerprint(call), (stored.clone(), self.undone.len()));
            }
        }
        Poll::Ready(Ok(StepReport::new(Class::WouldCompensate, detail)))
    }
}

/// Returns the undo calls that are left, as the ledger shows them.
fn planned_calls(cx: &Cx<'_>, recorded: &RecordedStep, loaded: &LoadedUndo) -> PollResult<Box<[PlannedCall]>> {
    let UndoStatus::Undoable(stored) = &recorded.undo_status else { return Poll::Ready(Ok(Box::default())) };
    let view = Undo::read_back(ready!(cx.view(stored))?).unwrap_or_default();
    let planned = |(at, call): (usize, &ToolCall)| {
        // An undo that is hidden whole has no calls in its view.
        let args = view.calls.get(at).map_or(Json::Null, |shown| Json::clone(&shown.args));
        PlannedCall { tool: call.tool.clone(), args }
    };
    Poll::Ready(Ok(loaded.undo.calls.iter().enumerate().skip(loaded.done).map(planned).collect()))
}

/// Says why a tool would not take an undo call, if that can be seen without sending it.
fn refusal(call: &ToolCall, pinned: &mut PinnedContracts, catalog: Option<&Catalog>) -> Result<Option<String>, Error> {
    let offered = catalog.map(|catalog| catalog.reached_by(&call.tool));
    if matches!(offered, Some(None)) {
        return Ok(Some("no transport here offers it; add one that does".into()));
    }
    // A contract's schema may be narrower than the tool's, to hold the agent back. It counts only for want of the other.
    let own_schema = offered.flatten().and_then(|offered| offered.input_schema.clone()?.ok());
    let declared = <[_; 1]>::try_from(pinned.all(&call.tool)?).ok().and_then(|[only]| only.input_schema.clone());
    let issues = own_schema.or(declared).and_then(|schema| schema.check(&call.args).err());
    Ok(issues.map(|issues| {
        format!("the arguments do not fit its schema ({issues}); mend the contract, and rebuild the undo")
    }))
}

impl Footprint {
    fn of(recorded: &RecordedStep, loaded: &LoadedUndo) -> Self {
        let path = |name: &str| Some(loaded.before.get(name)?.get("path")?.as_str()?.to_owned());
        let has_list = |args: &Json| args.as_object().is_some_and(|args| args.values().any(Json::is_array));
        Self {
            bulk: loaded
                .capture_set
                .iter()
                .filter(|(_, call)| has_list(&call.args))
                .map(|(_, call)| call.tool.clone())
                .collect(),
            resources: recorded.effects().iter().map(|effect| effect.resource.clone()).collect(),
            captures: loaded
                .capture_set
                .iter()
                .map(|(capture, call)| (call.tool.clone(), path(&capture.name)))
                .collect(),
        }
    }

    /// One capture tool with other arguments shows another thing, unless the two are nested paths or lists.
    fn overlaps(&self, other: &Self) -> bool {
        let pairs = || self.captures.iter().flat_map(|ours| other.captures.iter().map(move |theirs| (ours, theirs)));
        let nested = pairs().any(|((_, ours), (_, theirs))| {
            ours.as_ref()
                .zip(theirs.as_ref())
                .is_some_and(|(a, b)| Path::new(a).starts_with(b) || Path::new(b).starts_with(a))
        });
        let comparable = pairs().next().is_some() && pairs().all(|((ours, _), (theirs, _))| ours == theirs);
        let in_bulk = self.bulk.iter().any(|tool| other.bulk.contains(tool));
        nested || in_bulk || (!comparable && self.resources.iter().any(|resource| other.resources.contains(resource)))
    }
}
