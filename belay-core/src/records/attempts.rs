//! The record that holds a call back while an earlier try of it is unsettled, whatever key a retry invents.
//!
//! There is one for each call of each principal. It lists the steps of that call which are in flight, are
//! indeterminate, took effect without their caller hearing so, or were rejected by a person.

use std::task::{Poll, ready};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::error::Code;
use crate::base::time::Timestamp;
use crate::ledger::{Note, StepRef};
use crate::machine::{Cx, PollResult, Slot};
use crate::model::outcome::Problem;
use crate::model::store::{Change, Write};
use crate::session::open::OpenStep;

/// How long a blind retry is expected: a day, and an hour for clocks that disagree.
const UNACKED_KEPT: Duration = Duration::from_secs(25 * 3_600);

/// A step is listed from its intent on, because a process that dies cannot say so afterwards.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct EarlierAttempt {
    pub(crate) by: StepRef,
    #[serde(rename = "standing")]
    pub(crate) status: AttemptStatus,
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
    fn new(cx: &Cx<'_>, by: StepRef, status: AttemptStatus) -> Self {
        Self { by, status, person: Some(person(cx).into()) }
    }

    /// Drops the person's name and any reason. The entry then holds the call back for everyone.
    pub(crate) fn anonymise(&mut self) {
        self.person = None;
        if let AttemptStatus::Rejected { reason, .. } = &mut self.status {
            *reason = None;
        }
    }

    fn is_repeated_by(&self, step: &StepRef) -> bool {
        matches!(&self.status, AttemptStatus::Errored { repeated_by: Some(repeat), .. } if repeat == step)
    }

    fn has_lapsed(&self, now: Timestamp) -> bool {
        self.status.ends().is_some_and(|until| until <= now)
    }

    /// One agent may make the same call for two people, and neither's is a repeat of the other's.
    fn concerns(&self, cx: &Cx<'_>) -> bool {
        self.person.as_deref().is_none_or(|known| known == person(cx)) && !self.has_lapsed(cx.now)
    }
}

fn person<'a>(cx: &Cx<'a>) -> &'a str {
    cx.state.identity.on_behalf_of.as_deref().unwrap_or_default()
}

pub(crate) const PREFIX: &str = "doubt/";

pub(crate) fn key(call: Digest) -> String {
    call.record_key(PREFIX)
}

/// Returns the entries that speak of the session's own agent and person.
pub(crate) fn concerning<'a>(cx: &Cx<'_>, slot: &'a Slot<Vec<EarlierAttempt>>) -> Vec<&'a EarlierAttempt> {
    slot.value.iter().flatten().filter(|attempt| attempt.concerns(cx)).collect()
}

/// Returns the refusal of a call that a person has rejected, in whichever session.
pub(crate) fn rejection(attempts: &[&EarlierAttempt]) -> Option<Problem> {
    attempts.iter().find_map(|attempt| match &attempt.status {
        AttemptStatus::Rejected { reason, .. } => Some(rejected(reason.as_ref())),
        _ => None,
    })
}

pub(crate) fn rejected(reason: Option<&Note>) -> Problem {
    let reason = reason.map_or_else(String::new, |reason| format!(" ({})", reason.as_str()));
    Problem::new(Code::ApprovalRejected, format!("a person rejected this call{reason}; do not repeat it"))
}

/// The version of a record that lists one step and nothing else. That step can delete the record without reading it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct SoleEntry {
    version: u64,
}

/// Lists a step that is getting its intent. A person has let it repeat any step that is listed with an error.
pub(crate) fn add(
    cx: &mut Cx<'_>,
    mut slot: Slot<Vec<EarlierAttempt>>,
    step: u64,
    status: AttemptStatus,
) -> (Change, Option<SoleEntry>) {
    let by = StepRef::here(cx, step);
    let mut attempts = slot.value.take().unwrap_or_default();
    let is_alone = attempts.is_empty();
    for attempt in attempts.iter_mut().filter(|attempt| attempt.concerns(cx)) {
        if let AttemptStatus::Errored { repeated_by, .. } = &mut attempt.status {
            *repeated_by = Some(by.clone());
        }
    }
    attempts.push(EarlierAttempt::new(cx, by, status));
    let change = write(cx, slot, attempts);
    let sole_entry = match &change.write {
        Write::Put(record) if is_alone => Some(SoleEntry { version: record.version }),
        _ => None,
    };
    (change, sole_entry)
}

/// Says whether a person has let a step that ended in a tool's error be repeated. Once that repeat has taken effect,
/// the step is no longer listed.
pub(crate) fn was_repeated(cx: &Cx<'_>, open: &OpenStep) -> PollResult<bool> {
    let by = StepRef::here(cx, open.step);
    let (_, attempts) = ready!(read(cx, open.call))?;
    let own = attempts.iter().find(|attempt| attempt.by == by);
    Poll::Ready(Ok(own.is_none_or(|own| matches!(own.status, AttemptStatus::Errored { repeated_by: Some(_), .. }))))
}

/// What became of a step.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum AttemptOutcome {
    Applied,
    /// It took effect, and its caller will not hear so.
    AppliedUnacked,
    NotApplied,
}

/// Brings the record in line with a step whose outcome is now known.
///
/// With `sole_entry` the record is not read. If anyone has changed it, the commit conflicts, so pass that only once.
pub(crate) fn record_outcome(
    cx: &mut Cx<'_>,
    open: &OpenStep,
    outcome: AttemptOutcome,
    sole_entry: Option<SoleEntry>,
) -> PollResult<Change> {
    if let Some(SoleEntry { version }) = sole_entry
        && outcome != AttemptOutcome::AppliedUnacked
    {
        return Poll::Ready(Ok(Change { key: key(open.call), expected: version, write: Write::Delete }));
    }
    let by = StepRef::here(cx, open.step);
    let (slot, mut attempts) = ready!(read(cx, open.call))?;
    attempts.retain(|attempt| attempt.by != by);
    if outcome != AttemptOutcome::NotApplied {
        attempts.retain(|attempt| !attempt.is_repeated_by(&by));
    }
    if outcome == AttemptOutcome::AppliedUnacked {
        attempts.push(EarlierAttempt::new(cx, by, AttemptStatus::applied_unacked(cx.now)));
    }
    Poll::Ready(Ok(write(cx, slot, attempts)))
}

/// Changes what the record says of a step.
pub(crate) fn set_status(cx: &mut Cx<'_>, call: Digest, by: StepRef, status: AttemptStatus) -> PollResult<Change> {
    let (slot, mut attempts) = ready!(read(cx, call))?;
    attempts.retain(|attempt| attempt.by != by);
    attempts.push(EarlierAttempt::new(cx, by, status));
    Poll::Ready(Ok(write(cx, slot, attempts)))
}

/// Takes steps of this session off the record, if it lists any of them.
pub(crate) fn remove(cx: &mut Cx<'_>, call: Digest, steps: &[u64]) -> PollResult<Option<Change>> {
    let (slot, mut attempts) = ready!(read(cx, call))?;
    let listed = attempts.len();
    attempts.retain(|EarlierAttempt { by, .. }| by.session != *cx.session || !steps.contains(&by.step));
    Poll::Ready(Ok((attempts.len() < listed).then(|| write(cx, slot, attempts))))
}

fn read(cx: &Cx<'_>, call: Digest) -> PollResult<(Slot<Vec<EarlierAttempt>>, Vec<EarlierAttempt>)> {
    let mut slot = ready!(cx.record::<Vec<EarlierAttempt>>(key(call)))?;
    let attempts = slot.value.take().unwrap_or_default();
    Poll::Ready(Ok((slot, attempts)))
}

pub(crate) fn write(cx: &mut Cx<'_>, slot: Slot<Vec<EarlierAttempt>>, mut attempts: Vec<EarlierAttempt>) -> Change {
    attempts.retain(|attempt| !attempt.has_lapsed(cx.now));
    if attempts.is_empty() {
        return slot.delete();
    }
    let expires = attempts.iter().try_fold(cx.now, |latest, attempt| Some(latest.max(attempt.status.ends()?)));
    slot.put(&attempts, expires, cx.entropy)
}
