//! Looks approvals up, lists them, and waits for one to be decided.

use std::collections::VecDeque;
use std::task::{Poll, ready};
use std::time::Duration;

use crate::base::id::ApprovalId;
use crate::base::limits::Limits;
use crate::machine::{Cx, Job, Machine, PollResult, RecordPages, from_fn};
use crate::model::verdict::ApprovalState;
use crate::records::approval::{Approval, ApprovalRecord, PREFIX, not_found};

const POLL_MIN: Duration = Duration::from_millis(5);
const POLL_MAX: Duration = Duration::from_millis(250);

impl Machine<Approval> {
    /// Reads one approval, of any session. Any journal will do.
    pub fn approval(id: ApprovalId, limits: &Limits) -> Self {
        let job = from_fn(move |cx| {
            let (_, record) = ready!(ApprovalRecord::find(cx, &id))?;
            record.load(cx)
        });
        Self::new(job, limits)
    }

    /// Reads less, which is enough to find the session to [decide](Machine::decide) in.
    pub fn approval_without_snapshots(id: ApprovalId, limits: &Limits) -> Self {
        let job = from_fn(move |cx| {
            let (_, record) = ready!(ApprovalRecord::find(cx, &id))?;
            record.load_without_snapshots(cx)
        });
        Self::new(job, limits)
    }
}

struct ListingApprovals {
    pages: RecordPages,
    /// The pending approvals of the last page whose arguments are still to be loaded.
    unloaded: VecDeque<ApprovalRecord>,
    found: Vec<Approval>,
}

impl Machine<Vec<Approval>> {
    /// Lists the pending approvals of all sessions, oldest first. Any journal will do.
    pub fn approvals(limits: &Limits) -> Self {
        Self::new(
            ListingApprovals { pages: RecordPages::new(PREFIX), unloaded: VecDeque::new(), found: Vec::new() },
            limits,
        )
    }
}

impl Job for ListingApprovals {
    type Output = Vec<Approval>;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<Vec<Approval>> {
        loop {
            while let Some(record) = self.unloaded.front() {
                self.found.push(ready!(record.load_without_snapshots(cx))?);
                self.unloaded.pop_front();
                cx.forget_blobs();
            }
            let Some(slots) = ready!(self.pages.next::<ApprovalRecord>(cx))? else { break };
            let records = slots.into_iter().filter_map(|slot| slot.value);
            self.unloaded.extend(records.filter(|record| record.state(cx.now) == ApprovalState::Pending));
        }
        self.found.sort_by_key(|approval| (approval.requested_at, approval.step));
        Poll::Ready(Ok(std::mem::take(&mut self.found)))
    }
}

impl Machine<ApprovalState> {
    /// Waits until one of the session's approvals is decided, in any process, or expires.
    pub fn wait(id: ApprovalId, limits: &Limits) -> Self {
        let mut pause = POLL_MIN;
        let job = from_fn(move |cx| {
            let (_, record) = ready!(ApprovalRecord::find(cx, &id))?;
            if record.approval.session != *cx.session {
                return Poll::Ready(Err(not_found(&id)));
            }
            match record.state(cx.now) {
                ApprovalState::Pending => {
                    pause = (pause * 2).min(POLL_MAX);
                    cx.sleep(pause)
                }
                decided => Poll::Ready(Ok(decided)),
            }
        });
        Self::new(job, limits)
    }
}
