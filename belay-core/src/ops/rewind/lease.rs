//! A running rewind's lease on its session, and the events that it has yet to commit.
//!
//! A session has one rewind at a time. Each intent and heartbeat renews the lease, so a rewind that died blocks the next
//! only for seconds. If a rewind stalls, its lease expires and another can take over. The first then sends nothing more,
//! and only records the replies to calls that it had already sent.

use std::collections::BTreeMap;
use std::task::{Poll, ready};
use std::time::Duration;

use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::id::SessionId;
use crate::base::limits::Limits;
use crate::base::time::Timestamp;
use crate::ledger::event::{CompensationFailed, CompensationOvertaken};
use crate::ledger::event::{SessionFenced, SessionReopened};
use crate::ledger::{Event, StepRef};
use crate::machine::{CommitStatus, Cx, Draft, Handle, PollResult};
use crate::records::overlap::{self, Leaving};
use crate::records::{attempts, claim};
use crate::session::open::OpenUndo;

pub(crate) const LEASE_DURATION: Duration = Duration::from_secs(10);

/// How often a rewind that is waiting for a tool renews its lease.
pub(super) const HEARTBEAT: Duration = Duration::from_secs(3);

/// How long a step in flight gets to end.
const GRACE: Duration = Duration::from_secs(5);
pub(crate) const POLL: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub(super) struct Lease {
    /// The fencing token: which of the session's rewinds this is, from 1.
    pub(super) number: u64,
    pub(super) outbox: Outbox,
    /// A step whose undo call ran at the same time as another session's step on the same thing, and that other step.
    pub(super) overlapped: Option<(u64, StepRef)>,
    /// The commit that [`Lease::flush`] has out.
    flush: Option<Handle<CommitStatus>>,
    limits: Limits,
}

/// What has happened and is not yet on record. It goes with the next commit, and always before a tool is called.
#[derive(Debug, Default)]
pub(super) struct Outbox {
    pub(super) draft: Draft,
    /// The steps that the draft records as undone. Their calls may then be made again.
    pub(super) released: Vec<ReleasedKeys>,
    /// The step whose undo call the draft ends, and the [things](overlap) that it worked on.
    pub(super) leaving: Option<(u64, Vec<Digest>)>,
    /// The step and position of a lost undo call that the draft settles as not applied.
    pub(super) found_unapplied: Option<(u64, usize)>,
    /// An undo call of this step may have taken effect after the lease had expired. That goes on record if another
    /// rewind or a person has gone on without it.
    pub(super) overtaken_call: Option<(u64, CompensationOvertaken)>,
}

/// A step, and what names its two records of deduplication.
#[derive(Clone, Copy, Debug)]
pub(super) struct ReleasedKeys {
    pub(super) step: u64,
    pub(super) key: Option<Digest>,
    pub(super) keyless_call: Digest,
}

impl Lease {
    pub(super) fn new(limits: Limits) -> Self {
        Self { limits, ..Self::default() }
    }

    /// Says whether, by the events that this process has seen, no other rewind has taken over.
    pub(super) fn is_held(&self, cx: &Cx<'_>) -> bool {
        cx.state.rewinds == self.number && cx.state.rewind_held_until.is_some()
    }

    /// Says whether no other rewind can have taken over. A process that was suspended has not seen the other's
    /// events, so only the clock can tell.
    pub(super) fn is_held_and_unexpired(&self, cx: &Cx<'_>) -> bool {
        let lasts = |until| cx.now.plus(self.limits.clock_skew_max.min(LEASE_DURATION / 2)) < until;
        self.is_held(cx) && cx.state.rewind_held_until.is_some_and(lasts)
    }

    /// Returns when a lease expires that is taken or renewed now.
    pub(super) fn renewed_until(cx: &Cx<'_>) -> Timestamp {
        cx.now.plus(LEASE_DURATION)
    }

    /// Waits until the outbox is in the store.
    pub(super) fn flush(&mut self, cx: &mut Cx<'_>) -> PollResult<()> {
        let draft = ready!(self.draft_outbox(cx))?;
        if !draft.has_events() {
            return Poll::Ready(Ok(()));
        }
        self.flush = Some(cx.commit(draft));
        Poll::Pending
    }

    /// Takes the reply to a flush. Call it first on each run.
    pub(super) fn receive_flush(&mut self, cx: &mut Cx<'_>) -> Poll<()> {
        if let Some(commit) = self.flush {
            if ready!(cx.reply(commit)) == CommitStatus::Landed {
                self.clear_outbox();
            }
            self.flush = None;
        }
        Poll::Ready(())
    }

    /// Returns the outbox, to which the caller adds what only the lease's holder may write. Once that has landed, it
    /// calls [`Lease::clear_outbox`]. A rewind that has lost its lease or its caller records what it did, and fails.
    pub(super) fn draft_as_holder(&mut self, cx: &mut Cx<'_>) -> PollResult<Draft> {
        if self.is_held(cx) && !cx.was_caller_answered() {
            return self.draft_outbox(cx);
        }
        ready!(self.flush(cx))?;
        let message = format!(
            "this rewind of session {} stalled, and was overtaken; rewind again to see where it stands",
            cx.session
        );
        Poll::Ready(Err(Error::new(Code::RewindInProgress, message)))
    }

    pub(super) fn clear_outbox(&mut self) {
        self.outbox = Outbox::default();
    }

    fn draft_outbox(&mut self, cx: &mut Cx<'_>) -> PollResult<Draft> {
        let mut draft = self.outbox.draft.clone();
        // What an overtaken rewind has concluded may be out of date, and is for the next one to find.
        // Only the answers to its own calls stay true whatever that one has done since.
        if !self.is_held(cx) {
            draft.records.clear();
            draft.retain_events(is_answer_to_undo_call);
            self.record_overtaken_call(cx, &mut draft);
            return Poll::Ready(Ok(draft));
        }
        if let Some((step, call)) = self.outbox.found_unapplied
            && cx.state.open_undos.get(&step).is_none_or(|lost| lost.call != call)
        {
            let message =
                format!("the answer to an undo of step {step} has just come in; rewind again to go on from there");
            return Poll::Ready(Err(Error::new(Code::RewindInProgress, message)));
        }
        self.record_overtaken_call(cx, &mut draft);
        if let Some((step, things)) = &self.outbox.leaving
            && let Some(other) = ready!(overlap::leave(cx, things, *step, Leaving::Settled, &self.limits, &mut draft))?
        {
            self.overlapped = Some((*step, other));
        }
        let mut steps_by_call: BTreeMap<Digest, Vec<u64>> = BTreeMap::new();
        for released in &self.outbox.released {
            draft.records.extend(ready!(claim::release_undone(cx, released.step, released.key))?);
            steps_by_call.entry(released.keyless_call).or_default().push(released.step);
        }
        for (call, steps) in steps_by_call {
            draft.records.extend(ready!(attempts::remove(cx, call, &steps))?);
        }
        Poll::Ready(Ok(draft))
    }

    fn record_overtaken_call(&self, cx: &Cx<'_>, draft: &mut Draft) {
        let Some((step, late)) = &self.outbox.overtaken_call else { return };
        let lost = cx.state.open_undos.get(step);
        // While the lease is held, no other rewind has sent the call, and only a person can have settled it.
        let is_ours = |lost: &OpenUndo| self.is_held(cx) || lost.is_sent_by(self.number);
        if !lost.is_some_and(|lost| lost.call == late.call && is_ours(lost)) {
            draft.push(*step, late.clone());
        }
    }
}

fn is_answer_to_undo_call(event: &Event) -> bool {
    matches!(
        event,
        Event::CompensationExecuted(_) | Event::CompensationFailed(CompensationFailed { call: Some(_), .. })
    )
}

pub(crate) fn in_progress(session: &SessionId) -> Error {
    Error::new(Code::RewindInProgress, format!("session {session} is being rewound; wait until that has ended"))
}

/// Says whether another holds the lease, and is still worth waiting for. Waiting out one lease lets a rewind follow one
/// that was killed, with no second try by hand.
pub(crate) fn must_wait(cx: &Cx<'_>, waited: Duration) -> Result<bool, Error> {
    let is_leased = cx.state.is_being_rewound(cx.now);
    if is_leased && waited <= LEASE_DURATION {
        return Ok(true);
    }
    if is_leased || cx.was_caller_answered() { Err(in_progress(cx.session)) } else { Ok(false) }
}

/// Starts the draft that takes the lease, with a fence unless the session has one that lasts as long.
pub(crate) fn draft_fence(cx: &Cx<'_>, by: &str, temporary: bool) -> Draft {
    let is_fenced = if temporary { cx.state.fenced } else { cx.state.is_fenced_for_good() };
    if is_fenced { Draft::default() } else { Draft::of(None, SessionFenced { by: by.into(), temporary }) }
}

/// Lifts a temporary fence, in the draft that releases the lease. If an undo call is lost, the fence is made to last,
/// since the agent must not build on a thing that the call may yet land on.
pub(crate) fn end_temporary_fence(cx: &Cx<'_>, by: &str, has_lost_undo: bool, draft: &mut Draft) {
    if cx.state.is_fence_temporary && has_lost_undo {
        draft.push(None, SessionFenced { by: by.into(), temporary: false });
    } else if cx.state.is_fence_temporary {
        draft.push(None, SessionReopened { by: by.into() });
    }
}

/// Says whether an undo call has no outcome and may still land, such as that of a rewind which died.
pub(crate) fn may_undo_land(cx: &Cx<'_>, limits: &Limits) -> bool {
    cx.state.open_undos.values().any(|lost| !limits.is_past(lost.deadline, cx.now))
}

/// Waits until no dispatched step is in flight, nor a step under a permit for which `matters` holds. One that does not
/// end in time becomes indeterminate.
pub(crate) fn drain(
    cx: &mut Cx<'_>,
    waited: &mut Duration,
    limits: &Limits,
    matters: impl Fn(u64) -> bool,
) -> PollResult<()> {
    ready!(cx.catch_up())?;
    let Some(open) = cx.state.in_flight.iter().find(|open| !open.is_delegated() || matters(open.step)) else {
        return Poll::Ready(Ok(()));
    };
    if *waited < GRACE && cx.now < open.deadline {
        *waited += POLL;
        return cx.sleep(POLL);
    }
    claim::give_up_on(cx, open, "it was still in flight when the session was rewound", limits)
}
