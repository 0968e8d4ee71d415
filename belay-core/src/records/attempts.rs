//! The record that holds a call back while an earlier try of it is unsettled, whatever key a retry invents.
//!
//! There is one for each call of each principal. It lists the steps of that call which are in flight, are
//! indeterminate, took effect unheard, or were rejected by a person.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::error::Code;
use crate::base::time::Timestamp;
use crate::ledger::{Note, StepRef};
use crate::machine::{Cx, Slot, Suspend};
use crate::model::outcome::Problem;
use crate::model::store::{Change, Write};
use crate::session::state::OpenStep;

/// How long a blind retry is expected: a day, and an hour for clocks that disagree.
const UNACKED_KEPT: Duration = Duration::from_secs(25 * 3_600);

/// A step is listed from its intent on, because a process that dies cannot say so afterwards.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct EarlierAttempt {
    pub(crate) by: StepRef,
    pub(crate) standing: AttemptStatus,
    /// Whom the agent worked for; empty for nobody. An entry of format 1 does not say, and holds for everyone.
    #[serde(default)]
    person: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AttemptStatus {
    /// After its deadline this is as good as indeterminate.
    InFlight {
        deadline: Timestamp,
        #[serde(default)]
        process: u64,
    },
    Indeterminate,
    /// It is indeterminate, and over: the tool answered with this error. A person may approve a repeat, and once
    /// that has taken effect this entry holds nothing back any more.
    Errored {
        error: Note,
        repeated_by: Option<StepRef>,
    },
    /// It took effect, and its caller had stopped waiting. The next try is told so.
    #[serde(rename = "untold")]
    AppliedUnacked {
        until: Timestamp,
    },
    /// It was paused, and a person said no.
    Rejected {
        until: Timestamp,
        reason: Option<Note>,
    },
}

impl AttemptStatus {
    pub(crate) fn applied_unacked(now: Timestamp) -> Self {
        Self::AppliedUnacked { until: now.plus(UNACKED_KEPT) }
    }

    fn ends(&self) -> Option<Timestamp> {
        match self {
            Self::AppliedUnacked { until } | Self::Rejected { until, .. } => Some(*until),
            Self::InFlight { .. } | Self::Indeterminate | Self::Errored { .. } => None,
        }
    }
}

impl EarlierAttempt {
    fn new(cx: &Cx<'_>, by: StepRef, standing: AttemptStatus) -> Self {
        Self { by, standing, person: Some(person(cx).into()) }
    }

    fn has_lapsed(&self, now: Timestamp) -> bool {
        self.standing.ends().is_some_and(|until| until <= now)
    }

    /// One agent may make the same call for two people, and neither's is a repeat of the other's.
    fn concerns(&self, cx: &Cx<'_>) -> bool {
        self.person.as_deref().is_none_or(|known| known == person(cx)) && !self.has_lapsed(cx.now)
    }
}

fn person<'a>(cx: &Cx<'a>) -> &'a str {
    cx.state.identity.on_behalf_of.as_deref().unwrap_or_default()
}

pub(crate) fn key(call: Digest) -> String {
    call.under("doubt/")
}

/// Lists the entries that speak of the session's own agent and person.
pub(crate) fn concerning<'a>(cx: &Cx<'_>, slot: &'a Slot<Vec<EarlierAttempt>>) -> Vec<&'a EarlierAttempt> {
    slot.value.iter().flatten().filter(|doubt| doubt.concerns(cx)).collect()
}

/// Returns the refusal of a call that a person has rejected, in whichever session.
pub(crate) fn rejection(doubts: &[&EarlierAttempt]) -> Option<Problem> {
    doubts.iter().find_map(|doubt| match &doubt.standing {
        AttemptStatus::Rejected { reason, .. } => Some(rejected(reason.as_ref())),
        _ => None,
    })
}

pub(crate) fn rejected(reason: Option<&Note>) -> Problem {
    let reason = reason.map_or_else(String::new, |reason| format!(" ({})", reason.as_str()));
    Problem::new(Code::ApprovalRejected, format!("a person rejected this call{reason}; do not repeat it"))
}

/// Lists a step that is getting its intent. A person has let it repeat any step that is listed with an error.
pub(crate) fn list(cx: &mut Cx<'_>, mut slot: Slot<Vec<EarlierAttempt>>, step: u64, standing: AttemptStatus) -> Change {
    let by = StepRef::here(cx, step);
    let mut doubts = slot.value.take().unwrap_or_default();
    let is_alone = doubts.is_empty();
    for doubt in doubts.iter_mut().filter(|doubt| doubt.concerns(cx)) {
        if let AttemptStatus::Errored { repeated_by, .. } = &mut doubt.standing {
            *repeated_by = Some(by.clone());
        }
    }
    doubts.push(EarlierAttempt::new(cx, by, standing));
    let change = write(cx, slot, doubts);
    *cx.sole_attempt() = match &change.write {
        Write::Put(record) if is_alone => Some((step, record.version)),
        _ => None,
    };
    change
}

/// Says whether a person has let a step that ended in a tool's error be repeated. Once that repeat has taken effect,
/// the step is no longer listed.
pub(crate) fn was_repeated(cx: &Cx<'_>, open: &OpenStep) -> Result<bool, Suspend> {
    let by = StepRef::here(cx, open.step);
    let (_, attempts) = read(cx, open.call)?;
    let own = attempts.iter().find(|attempt| attempt.by == by);
    Ok(own.is_none_or(|own| matches!(own.standing, AttemptStatus::Errored { repeated_by: Some(_), .. })))
}

/// What became of a step.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Settled {
    Applied,
    /// It took effect, and its caller will not hear so.
    AppliedUnheard,
    NotApplied,
}

/// Brings the record in line with a step whose outcome is now known.
pub(crate) fn settle(cx: &mut Cx<'_>, open: &OpenStep, settled: Settled) -> Result<Change, Suspend> {
    // The record need not be read. If anyone has changed it, this conflicts, and the next run reads it.
    if let Some((step, expected)) = cx.sole_attempt().take()
        && step == open.step
        && settled != Settled::AppliedUnheard
    {
        return Ok(Change { key: key(open.call), expected, write: Write::Delete });
    }
    let by = StepRef::here(cx, open.step);
    let (slot, mut doubts) = read(cx, open.call)?;
    doubts.retain(|doubt| doubt.by != by);
    if settled != Settled::NotApplied {
        doubts.retain(
            |doubt| !matches!(&doubt.standing, AttemptStatus::Errored { repeated_by: Some(it), .. } if *it == by),
        );
    }
    if settled == Settled::AppliedUnheard {
        doubts.push(EarlierAttempt::new(cx, by, AttemptStatus::applied_unacked(cx.now)));
    }
    Ok(write(cx, slot, doubts))
}

/// Changes what the record says of a step.
pub(crate) fn restate(cx: &mut Cx<'_>, call: Digest, by: StepRef, standing: AttemptStatus) -> Result<Change, Suspend> {
    let (slot, mut doubts) = read(cx, call)?;
    doubts.retain(|doubt| doubt.by != by);
    doubts.push(EarlierAttempt::new(cx, by, standing));
    Ok(write(cx, slot, doubts))
}

/// Takes steps of this session off the record, if it lists any of them.
pub(crate) fn strike(cx: &mut Cx<'_>, call: Digest, steps: &[u64]) -> Result<Option<Change>, Suspend> {
    let (slot, mut doubts) = read(cx, call)?;
    let listed = doubts.len();
    doubts.retain(|EarlierAttempt { by, .. }| by.session != *cx.session || !steps.contains(&by.step));
    Ok((doubts.len() < listed).then(|| write(cx, slot, doubts)))
}

fn read(cx: &Cx<'_>, call: Digest) -> Result<(Slot<Vec<EarlierAttempt>>, Vec<EarlierAttempt>), Suspend> {
    let mut slot = cx.record::<Vec<EarlierAttempt>>(key(call))?;
    let doubts = slot.value.take().unwrap_or_default();
    Ok((slot, doubts))
}

pub(crate) fn write(cx: &mut Cx<'_>, slot: Slot<Vec<EarlierAttempt>>, mut doubts: Vec<EarlierAttempt>) -> Change {
    doubts.retain(|doubt| !doubt.has_lapsed(cx.now));
    if doubts.is_empty() {
        return slot.delete();
    }
    let expires = doubts.iter().try_fold(cx.now, |latest, doubt| Some(latest.max(doubt.standing.ends()?)));
    slot.put(&doubts, expires, cx.entropy)
}
