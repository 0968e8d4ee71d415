//! The first commit of a step: what was asked, and what was decided.

use crate::base::error::Code;
use crate::base::principal::Principal;
use crate::base::time::Timestamp;
use crate::ledger::event::{Moment, PlanCreated, PolicyEvaluated, RequestReceived};
use crate::ledger::{Entry, Tally};
use crate::model::verdict::Verdict;
use crate::policy::RequestedTool;
use crate::session::recorded_step::{FirstCommit, RecordedStep, Snapshots};

pub(super) struct Opening {
    /// The fold of the entries.
    pub(super) recorded: RecordedStep,
    /// They are kept too, for the [timelines](super::timeline) in which the step goes as it did.
    pub(super) entries: Vec<Entry>,
}

/// What a decision comes to.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum RecordedOutcome {
    Runs,
    Paused,
    Refused,
}

impl Opening {
    pub(super) fn new(step: u64, at: Timestamp, first: Entry) -> Self {
        let mut opening = Self { recorded: RecordedStep::new(step, at), entries: Vec::new() };
        opening.push(first);
        opening
    }

    pub(super) fn push(&mut self, entry: Entry) {
        self.recorded.apply(entry.event.clone(), self.recorded.at);
        self.entries.push(entry);
    }

    pub(super) fn is_whole(&self) -> bool {
        self.recorded.first_commit.is_some()
    }

    pub(super) fn plan(&self) -> Option<&PlanCreated> {
        self.recorded.plan.as_deref()
    }

    /// Returns the session's agent as it was at this step. A step with no `request_received` had no roles or scopes.
    pub(super) fn caller(&self, name: &str) -> Principal {
        match &self.recorded.request {
            Some(request) => Principal::recorded(name, &request.roles, &request.scopes),
            None => Principal::recorded(name, &[], &[]),
        }
    }

    /// Returns what access rules were asked about, or would have been, if the step has a `request_received`.
    pub(super) fn target(&self) -> Option<RequestedTool<'_>> {
        let RequestReceived { tool, operation, version, .. } = self.recorded.request.as_deref()?;
        Some(
            operation.map_or(RequestedTool::unknown(tool), |it| RequestedTool {
                tool,
                known: Some((it, version.as_deref())),
            }),
        )
    }

    pub(super) fn evaluated(&self) -> Option<&PolicyEvaluated> {
        self.recorded.verdict.as_deref()
    }

    pub(super) fn tallies(&self) -> &[Tally] {
        self.evaluated().map_or(&[], |evaluated| &evaluated.budgets)
    }

    pub(super) fn snapshots(&self) -> Snapshots {
        self.recorded.snapshots.latest(Moment::Before)
    }

    pub(super) fn outcome(&self) -> RecordedOutcome {
        let was_stopped = self.evaluated().is_none_or(|found| found.verdict != Verdict::Allow && !found.observed);
        match (&self.recorded.first_commit, self.recorded.code) {
            (Some(FirstCommit::Paused { .. }), _) => RecordedOutcome::Paused,
            (_, Some(Code::PolicyDenied | Code::ApprovalRejected)) => RecordedOutcome::Refused,
            (_, Some(Code::LimitExceeded)) if was_stopped => RecordedOutcome::Refused,
            // Any other failure of a step with a plan is that of a call which policy let through.
            _ if self.plan().is_some() => RecordedOutcome::Runs,
            _ => RecordedOutcome::Refused,
        }
    }

    pub(super) fn was_approved(&self) -> bool {
        let used_approval = self.recorded.intent.as_ref().is_some_and(|intent| intent.approval_id.is_some());
        let was_paused = self.evaluated().is_some_and(|found| found.verdict == Verdict::Pause && !found.observed);
        used_approval || (was_paused && self.outcome() == RecordedOutcome::Runs)
    }
}
