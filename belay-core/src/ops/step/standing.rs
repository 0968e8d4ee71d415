//! The gate's checks of the session itself, whatever the call's arguments are.

use std::task::{Poll, ready};
use std::time::Duration;

use super::prepared::PreparedCall;
use crate::base::error::{Code, Error};
use crate::base::limits::Limits;
use crate::ledger::event::PolicyChanged;
use crate::machine::{Cx, Draft, PollResult};
use crate::model::call::Runner;
use crate::model::outcome::Problem;
use crate::model::stop::Stop;
use crate::policy::{CallKind, Policy};
use crate::records::{claim, halt};

/// How often a call that waits for a rewind of chosen steps looks whether that has ended.
const FENCE_POLL: Duration = Duration::from_millis(20);

/// Waits until the ledger has the policy that is about to judge a call.
pub(super) fn record_policy(cx: &mut Cx<'_>, policy: &Policy) -> Poll<()> {
    if cx.state.policy.hash == policy.hash() {
        return Poll::Ready(());
    }
    let mut draft = Draft::default();
    let blob = policy.store(&mut draft.blobs);
    draft.push(None, PolicyChanged { blob, policy_hash: policy.hash().into() });
    cx.commit_and_rerun(draft)
}

/// Checks that the session takes calls of this kind now.
pub(super) fn check_session(cx: &Cx<'_>, kind: CallKind) -> PollResult<(), Stop> {
    let state = cx.state;
    if state.closed {
        return Poll::Ready(Err(Problem::new(Code::SessionClosed, "the session is closed; start a new one").into()));
    }
    if kind == CallKind::Read || !state.fenced {
        return Poll::Ready(Ok(()));
    }
    if state.is_fenced_briefly(cx.now) {
        ready!(cx.catch_up_from_snapshot())?;
        return cx.sleep(FENCE_POLL);
    }
    let message = if state.is_fence_temporary {
        "an operator's undo or redo in this session is slow or has stopped, so this call did not run; try again later, or have an operator reopen the session"
    } else {
        "the session was rewound, and makes no changes until an operator reopens it; it can still read"
    };
    Poll::Ready(Err(Problem::new(Code::SessionFenced, message).into()))
}

/// Checks that the session's steps in flight leave room for another mutation.
pub(super) fn check_steps_in_flight(cx: &mut Cx<'_>, runner: Runner, limits: &Limits) -> PollResult<(), Stop> {
    ready!(claim::mark_if_overdue(cx, limits))?;
    // This call has the turn, so a dispatched step is one whose outcome the store has not taken.
    if let Some(open) = cx.state.dispatched() {
        // An operator's redo in another process may have ended since.
        ready!(cx.catch_up_from_snapshot())?;
        let message = format!(
            "the outcome of step {} is not in the store yet, so nothing else is changed; try again shortly",
            open.step
        );
        return Poll::Ready(Err(Error::new(Code::StoreUnavailable, message).into()));
    }
    let max = limits.open_permits_max;
    if runner != Runner::Transport && cx.state.in_flight.len() >= max {
        let message = format!("{max} permits are open already (`open_permits_max`); finish some of them");
        return Poll::Ready(Err(Problem::new(Code::LimitExceeded, message).into()));
    }
    Poll::Ready(Ok(()))
}

/// Reads go on during a halt. But a halt must not rest on a server's word that a tool with no contract only reads.
pub(super) fn check_read_during_halt(cx: &mut Cx<'_>, read: &PreparedCall) -> PollResult<(), Stop> {
    let rests_on_hint = read.contract.digest.is_none() && read.is_described_by_upstream();
    if rests_on_hint && ready!(halt::is_on(cx))? {
        let message = "changes are halted, and only its server says that this tool changes nothing, so it did not run; reads that have a contract still work; tell your user";
        return Poll::Ready(Err(Problem::new(Code::Halted, message).into()));
    }
    Poll::Ready(Ok(()))
}
