//! The record that holds an idempotency key, from a step's intent on and across sessions and processes.
//!
//! It changes in the same commit as the step that it speaks of, and so does the record of the call's [attempts].

use std::task::{Poll, ready};

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::limits::Limits;

use crate::base::time::Timestamp;
use crate::ledger::event::StepIndeterminate;
use crate::ledger::{Note, StepRef, Stored};
use crate::machine::{Cx, Draft, PollResult, Slot};
use crate::model::store::Change;
use crate::records::attempts::{self, AttemptStatus};
use crate::session::open::OpenStep;

impl StepRef {
    /// Names a step of the job's own session.
    pub(crate) fn here(cx: &Cx<'_>, step: u64) -> Self {
        Self { session: cx.session.clone(), step }
    }
}

/// Which step holds an idempotency key, and how far that step has got.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Claim {
    pub(crate) by: StepRef,
    /// Stands for the arguments that the key was first used with.
    pub(crate) call: Digest,
    #[serde(rename = "progress")]
    pub(crate) status: ClaimStatus,
    /// How many steps under this key have been undone.
    #[serde(default)]
    pub(crate) generation: u64,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ClaimStatus {
    InFlight {
        deadline: Timestamp,
        process: u64,
    },
    Indeterminate,
    Done(Box<CachedResult>),
    /// An undo call has been sent, so the recorded result may no longer be true.
    Undoing,
    /// The step took effect, and its result has been erased or could not be sealed. The key still stops a repeat.
    Erased,
    /// No step holds the key. The record is kept for its generation.
    Free,
}

/// What a repeat of a finished step is told.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct CachedResult {
    pub(crate) result: Stored,
    pub(crate) verbatim: Option<Stored>,
    pub(crate) narrowed: Option<Stored>,
    pub(crate) not_undoable: Option<Note>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) recovered: bool,
}

pub(crate) const PREFIX: &str = "key/";

pub(crate) fn claim_key(key: Digest) -> String {
    key.record_key(PREFIX)
}

/// Returns the claim on a key, if that step still holds it.
fn held_by(cx: &Cx<'_>, step: u64, key: Option<Digest>) -> PollResult<Option<(Slot<Claim>, Claim)>> {
    let Some(key) = key else { return Poll::Ready(Ok(None)) };
    let mut slot = ready!(cx.record::<Claim>(claim_key(key)))?;
    let claim = slot.value.take().filter(|claim| claim.is_held_by(cx, step));
    Poll::Ready(Ok(claim.map(|claim| (slot, claim))))
}

impl Claim {
    fn is_held_by(&self, cx: &Cx<'_>, step: u64) -> bool {
        self.by.session == *cx.session && self.by.step == step && !self.is_free()
    }

    pub(crate) fn is_free(&self) -> bool {
        matches!(self.status, ClaimStatus::Free)
    }
}

/// Makes a step's key answer with its result from now on. `call` stands for its arguments.
pub(crate) fn complete(
    cx: &mut Cx<'_>,
    open: &OpenStep,
    status: ClaimStatus,
    call: impl FnOnce() -> Digest,
) -> PollResult<Option<Change>> {
    let Some(key) = open.key else { return Poll::Ready(Ok(None)) };
    let mut slot = ready!(cx.record::<Claim>(claim_key(key)))?;
    let claim = match slot.value.take() {
        Some(claim) if claim.is_held_by(cx, open.step) => Claim { status, ..claim },
        Some(claim) if !claim.is_free() => return Poll::Ready(Ok(None)),
        // The step had given its key up, and has turned out to be applied after all.
        free => {
            let generation = free.map_or(0, |claim| claim.generation);
            Claim { by: StepRef::here(cx, open.step), call: call(), status, generation }
        }
    };
    Poll::Ready(Ok(Some(slot.put(&claim, None, cx.entropy))))
}

/// Frees the key of a step that had no effect.
pub(crate) fn release(cx: &mut Cx<'_>, open: &OpenStep) -> PollResult<Option<Change>> {
    let held = ready!(held_by(cx, open.step, open.key))?;
    Poll::Ready(Ok(held.map(|(slot, claim)| {
        if claim.generation == 0 {
            slot.delete()
        } else {
            slot.put(&Claim { status: ClaimStatus::Free, ..claim }, None, cx.entropy)
        }
    })))
}

/// Frees the key of a step that is undone, for the next generation.
pub(crate) fn release_undone(cx: &mut Cx<'_>, step: u64, key: Option<Digest>) -> PollResult<Option<Change>> {
    let held = ready!(held_by(cx, step, key))?;
    Poll::Ready(Ok(held.map(|(slot, claim)| {
        let generation = claim.generation.saturating_add(1);
        slot.put(&Claim { status: ClaimStatus::Free, generation, ..claim }, None, cx.entropy)
    })))
}

/// Makes a draft say that a step may or may not have taken effect, in its events and in both records.
pub(crate) fn mark_indeterminate(
    cx: &mut Cx<'_>,
    open: &OpenStep,
    event: StepIndeterminate,
    draft: &mut Draft,
) -> PollResult<()> {
    if let Some((slot, claim)) = ready!(held_by(cx, open.step, open.key))? {
        draft.records.push(slot.put(&Claim { status: ClaimStatus::Indeterminate, ..claim }, None, cx.entropy));
    }
    let status = if event.tool_error {
        AttemptStatus::Errored { error: event.reason.clone(), repeated_by: None }
    } else {
        AttemptStatus::Indeterminate
    };
    draft.records.push(ready!(attempts::set_status(cx, open.call, StepRef::here(cx, open.step), status))?);
    draft.passthrough = open.passthrough.then_some(open.step);
    draft.push(open.step, StepIndeterminate { tool: Some(open.tool.clone()), ..event });
    Poll::Ready(Ok(()))
}

/// Stops a step's key from being answered with its result.
pub(crate) fn mark_undoing(cx: &mut Cx<'_>, step: u64, key: Option<Digest>, draft: &mut Draft) -> PollResult<()> {
    if let Some((slot, claim @ Claim { status: ClaimStatus::Done(_), .. })) = ready!(held_by(cx, step, key))? {
        draft.records.push(slot.put(&Claim { status: ClaimStatus::Undoing, ..claim }, None, cx.entropy));
    }
    Poll::Ready(Ok(()))
}

/// Waits until each step in flight whose deadline has passed is on record as indeterminate.
pub(crate) fn mark_if_overdue(cx: &mut Cx<'_>, limits: &Limits) -> PollResult<()> {
    let Some(open) = cx.state.in_flight.iter().find(|open| open.deadline <= cx.now) else {
        return Poll::Ready(Ok(()));
    };
    give_up_on(cx, open, "its deadline passed with no outcome on record", limits)
}

/// Waits until a step in flight is on record as indeterminate.
pub(crate) fn give_up_on(cx: &mut Cx<'_>, open: &OpenStep, why: &str, limits: &Limits) -> PollResult<()> {
    // Nobody cuts the host's tool off at the deadline, so it gets the time that a late answer does.
    let running_until = open.is_delegated().then(|| open.deadline.plus(limits.late_answer));
    let event = StepIndeterminate { running_until, ..StepIndeterminate::because(why) };
    let mut draft = Draft::default();
    ready!(mark_indeterminate(cx, open, event, &mut draft))?;
    cx.commit_and_rerun(draft)
}
