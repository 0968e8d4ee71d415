//! The records that keep a call from taking effect twice, across sessions and processes.
//!
//! A *claim* holds an idempotency key from a step's intent on. A *doubt* lists the steps of one
//! call that have no outcome, whatever key a retry of it invents. Both change in the same commit as
//! the step that they speak of.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ledger::event::StepIndeterminate;
use crate::ledger::{Note, Stored};
use crate::machine::{Cx, Draft, Halt, Slot};
use crate::state::OpenStep;
use crate::{Digest, SessionId, Timestamp};

/// A day, and an hour for clocks that disagree.
const RESULTS_KEPT: Duration = Duration::from_secs(25 * 3_600);

#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) struct StepRef {
    pub(crate) session: SessionId,
    pub(crate) step: u64,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Claim {
    pub(crate) by: StepRef,
    /// Stands for the arguments that the key was first used with.
    pub(crate) call: Digest,
    pub(crate) progress: Progress,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Progress {
    InFlight { deadline: Timestamp, process: u64 },
    Indeterminate,
    Done(Recorded),
}

/// A step is listed from its intent on, because a process that dies cannot say so afterwards.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Doubt {
    pub(crate) by: StepRef,
    /// Until then the step may simply be in flight. `None` once it is on record as indeterminate.
    pub(crate) deadline: Option<Timestamp>,
}

/// What a repeat of a finished step is told.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Recorded {
    pub(crate) result: Stored,
    pub(crate) verbatim: Option<Stored>,
    pub(crate) narrowed: Option<Stored>,
    pub(crate) not_undoable: Option<Note>,
}

pub(crate) fn claim_key(key: Digest) -> String {
    key.under("key/")
}

pub(crate) fn doubt_key(call: Digest) -> String {
    call.under("doubt/")
}

/// Returns the claim on a key, if that step still holds it.
pub(crate) fn held_by(cx: &Cx<'_>, step: u64, key: Option<Digest>) -> Result<Option<(Slot<Claim>, Claim)>, Halt> {
    let Some(key) = key else { return Ok(None) };
    let mut slot = cx.record::<Claim>(claim_key(key))?;
    let claim = slot.value.take().filter(|claim| claim.by.session == *cx.session && claim.by.step == step);
    Ok(claim.map(|claim| (slot, claim)))
}

/// Brings the records in line with a step that is now known to have run, or with `None` not to have.
pub(crate) fn settle(cx: &mut Cx<'_>, open: &OpenStep, ran: Option<Recorded>, draft: &mut Draft) -> Result<(), Halt> {
    if let Some((slot, claim)) = held_by(cx, open.step, open.key)? {
        let expires = cx.now.plus(RESULTS_KEPT);
        draft.records.push(match ran {
            Some(recorded) => {
                slot.put(&Claim { progress: Progress::Done(recorded), ..claim }, Some(expires), cx.entropy)
            }
            None => slot.delete(),
        });
    }
    let (slot, others) = other_doubts(cx, open)?;
    draft.records.push(if others.is_empty() { slot.delete() } else { slot.put(&others, None, cx.entropy) });
    Ok(())
}

fn other_doubts(cx: &Cx<'_>, open: &OpenStep) -> Result<(Slot<Vec<Doubt>>, Vec<Doubt>), Halt> {
    let mut slot = cx.record::<Vec<Doubt>>(doubt_key(open.call))?;
    let mut doubts = slot.value.take().unwrap_or_default();
    doubts.retain(|Doubt { by, .. }| by.session != *cx.session || by.step != open.step);
    Ok((slot, doubts))
}

/// Records that the step in flight may or may not have taken effect.
pub(crate) fn mark_indeterminate(
    cx: &mut Cx<'_>,
    open: &OpenStep,
    reason: &str,
    draft: &mut Draft,
) -> Result<(), Halt> {
    if let Some((slot, claim)) = held_by(cx, open.step, open.key)? {
        draft.records.push(slot.put(&Claim { progress: Progress::Indeterminate, ..claim }, None, cx.entropy));
    }
    let (slot, mut doubts) = other_doubts(cx, open)?;
    doubts.push(Doubt { by: StepRef { session: cx.session.clone(), step: open.step }, deadline: None });
    draft.records.push(slot.put(&doubts, None, cx.entropy));
    draft.passthrough = open.passthrough.then_some(open.step);
    draft.push(open.step, StepIndeterminate { reason: Note::new(reason) });
    Ok(())
}
