//! Waits for an approval to be decided.
//!
//! It polls, and a driver that hears of a commit to the session cuts the pause short. A notification is only a hint:
//! what counts is read from the store.

use std::task::{Poll, ready};
use std::time::Duration;

use super::runnable::check_session;
use crate::base::error::{Code, Error};
use crate::base::id::ApprovalId;
use crate::base::limits::Limits;
use crate::machine::{Cx, Machine, PollResult, from_fn};
use crate::model::verdict::ApprovalState;
use crate::records::approval::{ApprovalRecord, not_found};

const POLL_MIN: Duration = Duration::from_millis(5);
const POLL_MAX: Duration = Duration::from_millis(250);
/// Behind notifications, polling only makes up for one that is lost.
const POLL_NOTIFIED: Duration = Duration::from_secs(2);

impl Machine<ApprovalState> {
    /// Waits until one of the session's approvals is decided, in any process, or expires.
    pub fn wait(id: ApprovalId, limits: &Limits) -> Self {
        let mut pause = POLL_MIN;
        let job = from_fn(move |cx| {
            let record = ready!(find_own(cx, &id))?;
            match record.state(cx.now) {
                ApprovalState::Pending => sleep(cx, &record, &mut pause),
                decided => Poll::Ready(Ok(decided)),
            }
        });
        Self::new(job, limits)
    }
}

impl Machine<()> {
    /// Waits until it is time to make a paused call again: its approval is decided, or it can no longer run and would
    /// be told why. An approval that expires is the error `approval_expired`.
    pub fn wait_to_repeat(id: ApprovalId, limits: &Limits) -> Self {
        let mut pause = POLL_MIN;
        let job = from_fn(move |cx| {
            let record = ready!(find_own(cx, &id))?;
            ready!(cx.catch_up_from_snapshot())?;
            match record.state(cx.now) {
                ApprovalState::Pending if check_session(cx, &record).is_ok() => sleep(cx, &record, &mut pause),
                ApprovalState::Expired => {
                    let message =
                        format!("nobody decided {id} in time, so the call did not run; make it again to ask anew");
                    Poll::Ready(Err(Error::new(Code::ApprovalExpired, message)))
                }
                _ => Poll::Ready(Ok(())),
            }
        });
        Self::new(job, limits)
    }
}

fn find_own(cx: &Cx<'_>, id: &ApprovalId) -> PollResult<ApprovalRecord> {
    let (_, record) = ready!(ApprovalRecord::find(cx, id))?;
    Poll::Ready(if record.approval.session == *cx.session { Ok(record) } else { Err(not_found(id)) })
}

fn sleep<T>(cx: &Cx<'_>, record: &ApprovalRecord, pause: &mut Duration) -> Poll<T> {
    *pause = if cx.is_notified() { POLL_NOTIFIED } else { (*pause * 2).min(POLL_MAX) };
    cx.sleep(cx.now.until(record.approval.plan.expires_at).min(*pause))
}
