//! Notices when steps of two sessions work on one thing at the same time.
//!
//! A step's snapshots are taken before and after its call. Another session's write in between is in one of them
//! and not in the other, so it would pass for the step's own work, and the step's undo would write over it.
//!
//! A *thing* is what one capture call shows, and is named by that call's digest.
//! Each thing has a record of the steps that are at work on it. A step reads the record before its first
//! snapshot, adds itself with its intent, and leaves with its outcome. Nobody waits for anybody: a step that has met
//! another is only marked, and a rewind reports it as a conflict. A step's undo is listed in the same way, and is
//! not sent if it meets another's work between its check and its intent.

use std::collections::BTreeMap;
use std::task::{Poll, ready};

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::limits::Limits;
use crate::base::time::Timestamp;
use crate::ledger::StepRef;
use crate::machine::{Cx, Draft, PollResult, Slot};
use crate::session::open::OpenStep;

/// A step that is dropped from a longer list finds that out as it leaves, and counts as overlapped.
const WORKERS_MAX: usize = 64;

#[derive(Debug, Default, Deserialize, Serialize)]
struct Activity {
    workers: Vec<Worker>,
    /// The step that wrote the record last.
    last: Option<StepRef>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    last_scope: Option<String>,
}

#[derive(Debug, Deserialize, Serialize)]
struct Worker {
    by: StepRef,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    scope: Option<String>,
    /// From then on, its call is not running any more.
    until: Timestamp,
    /// A step of another session that was at work at the same time.
    met: Option<StepRef>,
}

/// The version that the record of each capture call had before the step's snapshot was taken.
#[derive(Debug, Default)]
pub(crate) struct Versions(BTreeMap<Digest, u64>);

impl Versions {
    /// Call before the capture is made.
    pub(crate) fn note(&mut self, cx: &Cx<'_>, thing: Digest) -> PollResult<()> {
        let version = ready!(slot(cx, thing))?.version();
        self.0.entry(thing).or_insert(version);
        Poll::Ready(Ok(()))
    }

    /// Makes the draft of an intent list its step on each thing. Returns a step that it has met, if there is one.
    pub(crate) fn enter(
        &self,
        cx: &mut Cx<'_>,
        step: u64,
        until: Timestamp,
        limits: &Limits,
        draft: &mut Draft,
    ) -> PollResult<Option<StepRef>> {
        let mut met = None;
        for (thing, version) in &self.0 {
            met = met.or(ready!(enter(cx, *thing, Some(*version), step, until, limits, draft))?);
        }
        Poll::Ready(Ok(met))
    }
}

/// Lists a step on one thing. `version` is that of the thing's record before the step's snapshot was taken.
pub(crate) fn enter(
    cx: &mut Cx<'_>,
    thing: Digest,
    version: Option<u64>,
    step: u64,
    until: Timestamp,
    limits: &Limits,
    draft: &mut Draft,
) -> PollResult<Option<StepRef>> {
    let by = StepRef::here(cx, step);
    let mut slot = ready!(slot(cx, thing))?;
    let mut activity = slot.value.take().unwrap_or_default();
    let passed_through = activity.last(cx).filter(|_| version.is_some_and(|version| version != slot.version()));
    let met = activity.meet(cx, &by, limits).or(passed_through);
    activity.workers.retain(|worker| worker.by != by);
    if activity.workers.len() >= WORKERS_MAX {
        activity.workers.remove(0);
    }
    activity.workers.push(Worker::new(cx, step, until, met.clone()));
    activity.write(cx, slot, &by, limits, draft);
    Poll::Ready(Ok(met))
}

/// Says whether a step that is still listed has met another so far.
pub(crate) fn has_met(cx: &Cx<'_>, things: &[Digest], step: u64) -> PollResult<bool> {
    let by = StepRef::here(cx, step);
    for thing in things {
        let workers = ready!(slot(cx, *thing))?.value.unwrap_or_default().workers;
        if workers.iter().any(|worker| worker.by == by && worker.met.is_some()) {
            return Poll::Ready(Ok(true));
        }
    }
    Poll::Ready(Ok(false))
}

/// How a step stops working on its things.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Leaving {
    /// It has its outcome.
    Settled,
    /// Its call is over, and it may yet be found to have taken effect.
    Unsettled,
}

/// Makes a draft say that a step's call is over. Returns a step that it overlapped, if there is one.
pub(crate) fn leave(
    cx: &mut Cx<'_>,
    things: &[Digest],
    step: u64,
    leaving: Leaving,
    limits: &Limits,
    draft: &mut Draft,
) -> PollResult<Option<StepRef>> {
    let by = StepRef::here(cx, step);
    let mut overlapped = None;
    for thing in things {
        let mut slot = ready!(slot(cx, *thing))?;
        let mut activity = slot.value.take().unwrap_or_default();
        let met = match activity.workers.iter().position(|worker| worker.by == by) {
            Some(at) => activity.workers.remove(at).met,
            None => activity.last(cx).filter(|last| last.session != by.session),
        };
        // A call that has outlasted its deadline has met those who began after that.
        let met = met.or(activity.meet(cx, &by, limits));
        if leaving == Leaving::Unsettled {
            activity.workers.push(Worker::new(cx, step, Timestamp::default(), met.clone()));
        }
        activity.write(cx, slot, &by, limits, draft);
        overlapped = overlapped.or(met);
    }
    Poll::Ready(Ok(overlapped))
}

impl Worker {
    fn new(cx: &Cx<'_>, step: u64, until: Timestamp, met: Option<StepRef>) -> Self {
        Self { by: StepRef::here(cx, step), scope: cx.state.identity.scope.clone(), until, met }
    }
}

/// Returns a step as it may be named between this session and one of `other_scope`.
fn as_seen_across(cx: &Cx<'_>, step: &StepRef, other_scope: Option<&str>) -> StepRef {
    if cx.state.identity.scope.as_deref() == other_scope { step.clone() } else { StepRef::concealed() }
}

impl Activity {
    fn last(&self, cx: &Cx<'_>) -> Option<StepRef> {
        self.last.as_ref().map(|last| as_seen_across(cx, last, self.last_scope.as_deref()))
    }

    /// Marks the steps that other sessions have at work, and returns one of them. A session's own mutations take
    /// turns, and its rewind knows of one that is in doubt. Only those under a permit count as another session's would.
    fn meet(&mut self, cx: &Cx<'_>, by: &StepRef, limits: &Limits) -> Option<StepRef> {
        let now = cx.now;
        // A step may get its outcome long after its call was over, and must then still learn whom it had met.
        self.workers.retain(|worker| worker.met.is_some() || !limits.is_past(worker.until, now));
        let has_permit = |step| cx.state.open_step(step).is_some_and(OpenStep::is_delegated);
        let is_independent = |other: &StepRef| other.session != by.session || (other != by && has_permit(other.step));
        let is_at_work = |worker: &Worker| is_independent(&worker.by) && !limits.is_past(worker.until, now);
        let mut met = None;
        for other in self.workers.iter_mut().filter(|worker| is_at_work(worker)) {
            other.met.get_or_insert_with(|| as_seen_across(cx, by, other.scope.as_deref()));
            met.get_or_insert_with(|| as_seen_across(cx, &other.by, other.scope.as_deref()));
        }
        met
    }

    fn write(mut self, cx: &mut Cx<'_>, slot: Slot<Self>, by: &StepRef, limits: &Limits, draft: &mut Draft) {
        self.last = Some(by.clone());
        self.last_scope.clone_from(&cx.state.identity.scope);
        // It must outlast any step that has read it and has not got its intent yet, and any late answer.
        let quiet = self.workers.iter().map(|worker| worker.until).fold(cx.now, Timestamp::max);
        let holds_overlap = self.workers.iter().any(|worker| worker.met.is_some());
        let expires = (!holds_overlap).then(|| quiet.plus(limits.deadline.max(limits.late_answer)));
        // One commit may end an undo call and begin the next, and the later change replaces the earlier.
        draft.records.retain(|change| change.key != slot.key());
        draft.records.push(slot.put(&self, expires, cx.entropy));
    }
}

fn slot(cx: &Cx<'_>, thing: Digest) -> PollResult<Slot<Activity>> {
    cx.record(thing.record_key("busy/"))
}
