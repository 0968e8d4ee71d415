//! The records that keep a call from taking effect twice, across sessions and processes.
//!
//! A *claim* holds an idempotency key from a step's intent on. A *doubt* lists the steps of one
//! call whose outcome the agent has not heard, whatever key a retry of it invents. Both change in the same commit as
//! the step that they speak of.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ledger::event::StepIndeterminate;
use crate::ledger::{Note, Stored};
use crate::machine::{Cx, Draft, Halt, Slot};
use crate::state::OpenStep;
use crate::store::{Change, Write};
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
    InFlight {
        deadline: Timestamp,
        process: u64,
    },
    Indeterminate,
    Done(Box<Recorded>),
    /// An undo call has been sent, so the recorded result may no longer be true.
    Undoing,
}

/// A step is listed from its intent on, because a process that dies cannot say so afterwards.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Doubt {
    pub(crate) by: StepRef,
    pub(crate) standing: Standing,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Standing {
    /// After its deadline this is as good as indeterminate.
    InFlight {
        deadline: Timestamp,
    },
    Indeterminate,
    /// It took effect, and that came out when the agent had stopped waiting. Its next try is told so.
    Untold {
        until: Timestamp,
    },
}

pub(crate) enum Settled {
    Applied { recorded: Option<Box<Recorded>>, untold: bool },
    NotApplied,
}

/// What a repeat of a finished step is told.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Recorded {
    pub(crate) result: Stored,
    pub(crate) verbatim: Option<Stored>,
    pub(crate) narrowed: Option<Stored>,
    pub(crate) not_undoable: Option<Note>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) recovered: bool,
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

/// Returns the key for an upstream. It names the step, so that a call that was rewound and is made
/// again is new there too.
pub(crate) fn forwarded_key(key: Digest, session: &SessionId, step: u64) -> String {
    Digest::of_parts(&[key.as_bytes(), session.as_str().as_bytes(), &step.to_le_bytes()]).to_string()
}

/// Adds a step that is getting its intent to the doubt on its call.
pub(crate) fn list(cx: &mut Cx<'_>, mut slot: Slot<Vec<Doubt>>, by: StepRef, deadline: Timestamp) -> Change {
    let (mut doubts, step) = (slot.value.take().unwrap_or_default(), by.step);
    let is_alone = doubts.is_empty();
    doubts.push(Doubt { by, standing: Standing::InFlight { deadline } });
    let change = write_doubts(cx, slot, doubts);
    *cx.sole_doubt() = match &change.write {
        Write::Put(record) if is_alone => Some((step, record.version)),
        _ => None,
    };
    change
}

/// Brings the records in line with a step whose outcome is now known.
pub(crate) fn settle(cx: &mut Cx<'_>, open: &OpenStep, settled: Settled, draft: &mut Draft) -> Result<(), Halt> {
    let until = cx.now.plus(RESULTS_KEPT);
    let (recorded, untold) = match settled {
        Settled::Applied { recorded, untold } => (recorded, untold),
        Settled::NotApplied => (None, false),
    };
    if let Some((slot, claim)) = held_by(cx, open.step, open.key)? {
        draft.records.push(match recorded {
            Some(recorded) => slot.put(&Claim { progress: Progress::Done(recorded), ..claim }, Some(until), cx.entropy),
            None => slot.delete(),
        });
    }
    draft.records.push(match cx.sole_doubt().take() {
        // The record need not be read. If anyone has changed it, this conflicts, and the next run reads it.
        Some((step, expected)) if step == open.step && !untold => {
            Change { key: doubt_key(open.call), expected, write: Write::Delete }
        }
        _ => restate(cx, open.call, &[open.step], untold.then_some(Standing::Untold { until }))?,
    });
    Ok(())
}

/// Changes what the doubt on a call says of some of this session's steps. `None` strikes them off.
pub(crate) fn restate(
    cx: &mut Cx<'_>,
    call: Digest,
    steps: &[u64],
    standing: Option<Standing>,
) -> Result<Change, Halt> {
    let mut slot = cx.record::<Vec<Doubt>>(doubt_key(call))?;
    let mut doubts = slot.value.take().unwrap_or_default();
    doubts.retain(|Doubt { by, .. }| by.session != *cx.session || !steps.contains(&by.step));
    let doubt = |&step| Some(Doubt { by: StepRef { session: cx.session.clone(), step }, standing: standing? });
    doubts.extend(steps.iter().filter_map(doubt));
    Ok(write_doubts(cx, slot, doubts))
}

pub(crate) fn write_doubts(cx: &mut Cx<'_>, slot: Slot<Vec<Doubt>>, mut doubts: Vec<Doubt>) -> Change {
    let ends = |doubt: &Doubt| if let Standing::Untold { until } = doubt.standing { Some(until) } else { None };
    doubts.retain(|doubt| ends(doubt).is_none_or(|until| cx.now < until));
    if doubts.is_empty() {
        return slot.delete();
    }
    let expires = doubts.iter().try_fold(cx.now, |latest, doubt| Some(latest.max(ends(doubt)?)));
    slot.put(&doubts, expires, cx.entropy)
}

/// Records that a step may or may not have taken effect.
pub(crate) fn mark_indeterminate(
    cx: &mut Cx<'_>,
    open: &OpenStep,
    event: StepIndeterminate,
    draft: &mut Draft,
) -> Result<(), Halt> {
    if let Some((slot, claim)) = held_by(cx, open.step, open.key)? {
        draft.records.push(slot.put(&Claim { progress: Progress::Indeterminate, ..claim }, None, cx.entropy));
    }
    draft.records.push(restate(cx, open.call, &[open.step], Some(Standing::Indeterminate))?);
    draft.passthrough = open.passthrough.then_some(open.step);
    draft.push(open.step, event);
    Ok(())
}

/// Stops a step's key from being answered with its result.
pub(crate) fn mark_undoing(cx: &mut Cx<'_>, step: u64, key: Option<Digest>, draft: &mut Draft) -> Result<(), Halt> {
    if let Some((slot, claim @ Claim { progress: Progress::Done(_), .. })) = held_by(cx, step, key)? {
        let expires = slot.expires;
        draft.records.push(slot.put(&Claim { progress: Progress::Undoing, ..claim }, expires, cx.entropy));
    }
    Ok(())
}

/// Halts until the step in flight, if its deadline has passed, is on record as indeterminate.
pub(crate) fn mark_if_overdue(cx: &mut Cx<'_>) -> Result<(), Halt> {
    let Some(open) = cx.state.in_flight.as_ref().filter(|open| open.deadline <= cx.now) else { return Ok(()) };
    let mut draft = Draft::default();
    mark_indeterminate(
        cx,
        open,
        StepIndeterminate::because("its deadline passed with no outcome on record"),
        &mut draft,
    )?;
    Err(Halt::Commit(draft))
}
