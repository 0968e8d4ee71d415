//! A running rewind's hold on its session, and the events that it has yet to commit.
//!
//! A session has one rewind at a time. The hold lapses unless the rewind keeps writing, so one that
//! died blocks the next for seconds, and one that was overtaken finds out before it sends anything.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::id::SessionId;
use crate::base::limits::Limits;
use crate::base::time::Timestamp;
use crate::ledger::event::{CompensationFailed, CompensationOvertaken};
use crate::ledger::{Event, StepRef};
use crate::machine::{Cx, Draft, Durable, Suspend};
use crate::records::overlap::{self, Leaving};
use crate::records::{attempts, claim};
use crate::session::state::LostUndo;

pub(super) const HOLD: Duration = Duration::from_secs(10);

/// How often a rewind that is waiting for a tool renews its hold.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub(super) struct Lease {
    /// Which of the session's rewinds this is.
    pub(super) number: u64,
    /// What has happened and is not yet on record. It rides with the next commit.
    pub(super) outbox: Draft,
    /// The compensated steps in the outbox, whose calls may now be made again.
    pub(super) released: Vec<ReleasedKeys>,
    /// The step whose undo call the outbox ends, and the things that it worked on.
    pub(super) leaving: Option<(u64, Vec<Digest>)>,
    /// A step whose undo call ran at the same time as another session's step on the same thing, and that other step.
    pub(super) overlapped: Option<(u64, StepRef)>,
    /// The step and position of a lost undo call that the outbox settles as not applied.
    pub(super) found_unapplied: Option<(u64, usize)>,
    pub(super) limits: Limits,
    /// Proof that the commit made last has landed.
    pub(super) commit_proof: Option<Durable>,
    /// An undo call of this step may have taken effect after the hold had lapsed. That goes on record if another
    /// rewind or a person has gone on without it.
    pub(super) late: Option<(u64, CompensationOvertaken)>,
}

/// A step, and the records that speak of it.
#[derive(Clone, Copy, Debug)]
pub(super) struct ReleasedKeys {
    pub(super) step: u64,
    pub(super) key: Option<Digest>,
    pub(super) call: Digest,
}

impl Lease {
    /// Call first on each run: it notes whether the last commit landed.
    pub(super) fn absorb(&mut self, cx: &mut Cx<'_>) {
        self.commit_proof = cx.take_commit_proof();
        if self.commit_proof.is_some() {
            self.outbox = Draft::default();
            self.released.clear();
            self.late = None;
            self.leaving = None;
            self.found_unapplied = None;
        }
    }

    pub(super) fn is_held(&self, cx: &Cx<'_>) -> bool {
        cx.state.rewinds == self.number && cx.state.rewind_held_until.is_some()
    }

    /// Says whether no other rewind can have taken over. A process that was suspended has not seen the other's
    /// events, so only the clock can tell.
    pub(super) fn is_current(&self, cx: &Cx<'_>) -> bool {
        let lasts = |until| cx.now.plus(self.limits.clock_skew_max.min(HOLD / 2)) < until;
        self.is_held(cx) && cx.state.rewind_held_until.is_some_and(lasts)
    }

    pub(super) fn held_until(cx: &Cx<'_>) -> Timestamp {
        cx.now.plus(HOLD)
    }

    /// Suspends until the outbox is in the store.
    pub(super) fn flush(&mut self, cx: &mut Cx<'_>) -> Result<(), Suspend> {
        let draft = self.draft(cx)?;
        if draft.is_empty() { Ok(()) } else { Err(Suspend::Commit(draft)) }
    }

    /// Returns the outbox, to which the caller adds what only the holder may write. A rewind that
    /// has lost its hold or its caller records what it did, and stops.
    pub(super) fn proceed(&mut self, cx: &mut Cx<'_>) -> Result<Draft, Suspend> {
        if self.is_held(cx) && !cx.answered() {
            return self.draft(cx);
        }
        self.flush(cx)?;
        let message = format!(
            "this rewind of session {} stalled, and was overtaken; rewind again to see where it stands",
            cx.session
        );
        Err(Error::new(Code::RewindInProgress, message).into())
    }

    fn admit_late_call(&self, cx: &Cx<'_>, draft: &mut Draft) {
        let Some((step, late)) = &self.late else { return };
        let lost = cx.state.lost_undos.get(step);
        // While the lease is held, no other rewind has sent the call, and only a person can have settled it.
        let is_ours = |lost: &LostUndo| self.is_held(cx) || lost.is_sent_by(self.number);
        if !lost.is_some_and(|lost| lost.call == late.call && is_ours(lost)) {
            draft.push(*step, late.clone());
        }
    }

    fn draft(&mut self, cx: &mut Cx<'_>) -> Result<Draft, Suspend> {
        let mut draft = self.outbox.clone();
        // What an overtaken rewind has concluded may be out of date, and is for the next one to find.
        // Only the answers to its own calls stay true whatever that one has done since.
        if !self.is_held(cx) {
            draft.records.clear();
            draft.retain(|event| {
                matches!(
                    event,
                    Event::CompensationExecuted(_)
                        | Event::CompensationFailed(CompensationFailed { call: Some(_), .. })
                )
            });
            self.admit_late_call(cx, &mut draft);
            return Ok(draft);
        }
        if let Some((step, call)) = self.found_unapplied
            && cx.state.lost_undos.get(&step).is_none_or(|lost| lost.call != call)
        {
            let message =
                format!("the answer to an undo of step {step} has just come in; rewind again to go on from there");
            return Err(Error::new(Code::RewindInProgress, message).into());
        }
        self.admit_late_call(cx, &mut draft);
        if let Some((step, things)) = &self.leaving
            && let Some(other) = overlap::leave(cx, things, *step, Leaving::Settled, &self.limits, &mut draft)?
        {
            self.overlapped = Some((*step, other));
        }
        let mut steps_by_call: BTreeMap<Digest, Vec<u64>> = BTreeMap::new();
        for released in &self.released {
            draft.records.extend(claim::release_undone(cx, released.step, released.key)?);
            steps_by_call.entry(released.call).or_default().push(released.step);
        }
        for (call, steps) in steps_by_call {
            draft.records.extend(attempts::strike(cx, call, &steps)?);
        }
        Ok(draft)
    }
}

pub(crate) fn in_progress(session: &SessionId) -> Error {
    Error::new(Code::RewindInProgress, format!("session {session} is being rewound; wait until that has ended"))
}
