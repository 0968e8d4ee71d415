//! The first commit of a step: what was asked, and what was decided.

use std::sync::Arc;

use crate::base::error::Code;
use crate::base::principal::Principal;
use crate::base::time::Timestamp;
use crate::ledger::event::{PlanCreated, PolicyEvaluated, RequestReceived, StateCaptured};
use crate::ledger::{Entry, Event, Stored, Tally};
use crate::model::verdict::Verdict;
use crate::policy::Target;

pub(super) struct Opening {
    pub(super) step: u64,
    pub(super) at: Timestamp,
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
    fn events(&self) -> impl Iterator<Item = &Event> {
        self.entries.iter().map(|entry| &entry.event)
    }

    pub(super) fn ending(&self) -> Option<&Event> {
        self.entries.last().map(|entry| &entry.event)
    }

    pub(super) fn is_whole(&self) -> bool {
        use Event::{ApprovalRequested, ReadStarted, ResultRecorded, StepFailed, StepReplayed, ToolCalled};
        matches!(
            self.ending(),
            Some(
                ApprovalRequested(_)
                    | ReadStarted(_)
                    | ResultRecorded(_)
                    | StepFailed(_)
                    | StepReplayed(_)
                    | ToolCalled(_)
            )
        )
    }

    pub(super) fn plan(&self) -> Option<&PlanCreated> {
        self.events().find_map(|event| if let Event::PlanCreated(plan) = event { Some(plan) } else { None })
    }

    fn received(&self) -> Option<&RequestReceived> {
        self.events().find_map(|event| if let Event::RequestReceived(it) = event { Some(it) } else { None })
    }

    /// Returns the session's agent as it was at this step. A step with no `request_received` had no roles or scopes.
    pub(super) fn caller(&self, name: &str) -> Principal {
        let (roles, scopes) = self.received().map_or((&[][..], &[][..]), |it| (&it.roles[..], &it.scopes[..]));
        Principal::recorded(name, roles, scopes)
    }

    /// Returns what access rules were asked about, or would have been, if the step has a `request_received`.
    pub(super) fn target(&self) -> Option<Target<'_>> {
        let RequestReceived { tool, operation, version, .. } = self.received()?;
        Some(operation.map_or(Target::unknown(tool), |it| Target { tool, known: Some((it, version.as_deref())) }))
    }

    pub(super) fn evaluated(&self) -> Option<&PolicyEvaluated> {
        self.events().find_map(|event| if let Event::PolicyEvaluated(found) = event { Some(found) } else { None })
    }

    pub(super) fn tallies(&self) -> &[Tally] {
        self.evaluated().map_or(&[], |evaluated| &evaluated.budgets)
    }

    pub(super) fn snapshots(&self) -> impl Iterator<Item = &StateCaptured> {
        self.events().filter_map(|event| if let Event::StateCaptured(seen) = event { Some(seen) } else { None })
    }

    pub(super) fn code(&self) -> Option<Code> {
        if let Some(Event::StepFailed(failed)) = self.ending() { Some(failed.error.code) } else { None }
    }

    /// Returns the tool and its arguments.
    pub(super) fn call(&self) -> (Arc<str>, Stored) {
        match (self.plan(), self.ending()) {
            (Some(plan), _) => (plan.tool.clone(), Stored { blob: plan.blob, inline: plan.args.clone() }),
            (_, Some(Event::StepFailed(it))) => (it.tool.clone(), Stored { blob: it.blob, inline: it.args.clone() }),
            (_, Some(Event::StepReplayed(replay))) => (replay.tool.clone(), Stored::default()),
            _ => Default::default(),
        }
    }

    pub(super) fn fate(&self) -> RecordedOutcome {
        let stopped = self.evaluated().is_none_or(|found| found.verdict != Verdict::Allow && !found.observed);
        match (self.ending(), self.code()) {
            (Some(Event::ApprovalRequested(_)), _) => RecordedOutcome::Paused,
            (_, Some(Code::PolicyDenied | Code::ApprovalRejected)) => RecordedOutcome::Refused,
            (_, Some(Code::LimitExceeded)) if stopped => RecordedOutcome::Refused,
            // Any other failure of a step with a plan is that of a call which policy let through.
            _ if self.plan().is_some() => RecordedOutcome::Runs,
            _ => RecordedOutcome::Refused,
        }
    }

    pub(super) fn was_approved(&self) -> bool {
        self.events().any(|event| match event {
            Event::StepJournaled(intent) => intent.approval_id.is_some(),
            Event::PolicyEvaluated(it) => {
                it.verdict == Verdict::Pause && !it.observed && self.fate() == RecordedOutcome::Runs
            }
            _ => false,
        })
    }
}
