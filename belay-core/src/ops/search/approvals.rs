//! Finds approvals, decided or not. Their records are kept until a day after they expire.

use std::task::{Poll, ready};

use super::text::Needle;
use super::{Found, PageBuilder, Query};
use crate::base::error::{Code, Error};
use crate::base::limits::Limits;
use crate::machine::{Cx, Job, Machine, PollResult, RecordPages, from_fn};
use crate::model::verdict::ApprovalState;
use crate::records::approval::{self, Approval, ApprovalRecord};

impl Machine<Found<Approval>> {
    /// Finds one page of approvals, without their snapshots. With `state`, only those that stand so. The query's text
    /// is looked for in the arguments. Any journal will do.
    pub fn find_approvals(query: Query, state: Option<ApprovalState>, limits: &Limits) -> Self {
        let mut job = FindingApprovals::new(query, state);
        Self::new(from_fn(move |cx| job.as_mut().map_err(|error| error.clone())?.run(cx)), limits)
    }
}

struct FindingApprovals {
    query: Query,
    state: Option<ApprovalState>,
    needle: Option<Needle>,
    page: PageBuilder<Approval>,
    records: RecordPages,
    unloaded: Vec<ApprovalRecord>,
}

impl FindingApprovals {
    fn new(query: Query, state: Option<ApprovalState>) -> Result<Self, Error> {
        if query.status.is_some() {
            return Err(Error::new(Code::InvalidRequest, "only a step has a status; give an approval's state instead"));
        }
        let page = PageBuilder::new(&query)?;
        let records = RecordPages::new(approval::PREFIX);
        Ok(Self { needle: query.needle()?, query, state, page, records, unloaded: Vec::new() })
    }
}

impl Job for FindingApprovals {
    type Output = Found<Approval>;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<Self::Output> {
        loop {
            while let Some(record) = self.unloaded.last() {
                let asked = &record.approval;
                let position = (asked.requested_at, asked.id.to_string());
                let is_wanted = self.state.is_none_or(|state| state == record.state(cx.now))
                    && self.query.wants_agent(cx, &asked.initiated_by, asked.scope.as_deref())
                    && self.query.wants_tool(&asked.plan.tool);
                if is_wanted && self.page.has_room_at(&position) {
                    let approval = ready!(record.load_without_snapshots(cx))?;
                    cx.forget_blobs();
                    if self.needle.as_ref().is_none_or(|needle| needle.is_in(&approval.plan.exact_args)) {
                        self.page.add(position, approval);
                    }
                }
                self.unloaded.pop();
            }
            let Some(slots) = ready!(self.records.next(cx))? else { return Poll::Ready(Ok(self.page.finish())) };
            self.unloaded = slots.into_iter().filter_map(|slot| slot.value).collect();
        }
    }
}
