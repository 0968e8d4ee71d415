//! Looks approvals up, and lists them.

use std::collections::VecDeque;
use std::task::{Poll, ready};

use crate::base::id::ApprovalId;
use crate::base::limits::Limits;
use crate::machine::{Cx, Job, Machine, PollResult, RecordPages, from_fn};
use crate::model::verdict::ApprovalState;
use crate::records::approval::{Approval, ApprovalRecord, PREFIX};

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
            self.unloaded.extend(
                records.filter(|record| record.state(cx.now) == ApprovalState::Pending && record.is_visible(cx)),
            );
        }
        self.found.sort_by_key(|approval| (approval.requested_at, approval.step));
        Poll::Ready(Ok(std::mem::take(&mut self.found)))
    }
}
