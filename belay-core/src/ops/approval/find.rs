//! Looks approvals up, lists them, and waits for one to be decided.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Approval, ApprovalRecord, ApprovalState, PREFIX, not_found};
use crate::base::id::ApprovalId;
use crate::base::limits::Limits;
use crate::machine::{Cx, Input, Job, Machine, Slot, Suspend};

const POLL_MIN: Duration = Duration::from_millis(5);
const POLL_MAX: Duration = Duration::from_millis(250);

struct Lookup {
    id: ApprovalId,
    with_snapshots: bool,
}

impl Machine<Approval> {
    /// Reads one approval, of any session. Any journal will do.
    pub fn approval(id: ApprovalId, limits: &Limits) -> Self {
        Self::new(Lookup { id, with_snapshots: true }, limits)
    }

    /// Reads less, which is enough to find the session to [decide](Machine::decide) in.
    pub fn approval_without_snapshots(id: ApprovalId, limits: &Limits) -> Self {
        Self::new(Lookup { id, with_snapshots: false }, limits)
    }
}

impl Job for Lookup {
    type Output = Approval;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Approval, Suspend> {
        ApprovalRecord::find(cx, &self.id)?.1.open(cx, self.with_snapshots)
    }
}

#[derive(Default)]
struct ListingApprovals {
    found: Vec<Approval>,
    unopened: VecDeque<ApprovalRecord>,
    after: Option<String>,
}

impl Machine<Vec<Approval>> {
    /// Lists the pending approvals of all sessions, oldest first. Any journal will do.
    pub fn approvals(limits: &Limits) -> Self {
        Self::new(ListingApprovals::default(), limits)
    }
}

impl Job for ListingApprovals {
    type Output = Vec<Approval>;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Vec<Approval>, Suspend> {
        if let Some(Input::Records(records)) = cx.input() {
            if records.is_empty() {
                self.found.sort_by_key(|approval| (approval.requested_at, approval.step));
                return Ok(std::mem::take(&mut self.found));
            }
            for (key, record) in records {
                let filed = Slot::<ApprovalRecord>::read(key.clone(), Some(&record))?.value;
                self.unopened.extend(filed.filter(|filed| filed.state(cx.now) == ApprovalState::Pending));
                self.after = Some(key);
            }
        }
        while let Some(filed) = self.unopened.front() {
            self.found.push(filed.open(cx, false)?);
            self.unopened.pop_front();
            cx.forget_blobs();
        }
        Err(Suspend::Scan(PREFIX, self.after.clone()))
    }
}

struct AwaitingDecision {
    id: ApprovalId,
    pause: Duration,
}

impl Machine<ApprovalState> {
    /// Waits until one of the session's approvals is decided, in any process, or expires.
    pub fn wait(id: ApprovalId, limits: &Limits) -> Self {
        Self::new(AwaitingDecision { id, pause: POLL_MIN }, limits)
    }
}

impl Job for AwaitingDecision {
    type Output = ApprovalState;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<ApprovalState, Suspend> {
        let (_, filed) = ApprovalRecord::find(cx, &self.id)?;
        match filed.state(cx.now) {
            _ if filed.approval.session != *cx.session => Err(not_found(&self.id).into()),
            ApprovalState::Pending => {
                self.pause = (self.pause * 2).min(POLL_MAX);
                Err(Suspend::Sleep(self.pause))
            }
            decided => Ok(decided),
        }
    }
}
