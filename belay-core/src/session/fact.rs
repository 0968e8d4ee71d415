//! What a machine tells its driver on the way, for telemetry.

use crate::base::error::Code;
use crate::ledger::Event;
use crate::model::verdict::ApprovalState;

/// Something that has happened. It holds only fixed words, and so never users' data, a name or an id.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Fact {
    /// An idempotency key was found `new`, `reused`, `in_progress` or in `conflict`.
    Claim(&'static str),
    /// A call was `paused`, for the first time or again; or its approval was `approved` or `rejected`.
    Approval(&'static str),
    /// A retry was `granted`, or was `over_budget`.
    Retry(&'static str),
    /// A rewind ended as `fully_rewound` or `incomplete`.
    Rewind(&'static str),
    /// A circuit became `closed`, `open` or `half_open`.
    Circuit {
        /// What it was, unless it is new.
        from: Option<&'static str>,
        /// What it is.
        to: &'static str,
    },
}

impl Fact {
    /// Returns what an event that has reached the store is news of.
    pub(crate) fn of(event: &Event) -> Option<Self> {
        Some(match event {
            Event::StepJournaled(intent) if intent.key.is_some() => Self::Claim("new"),
            Event::StepReplayed(_) => Self::Claim("reused"),
            Event::StepFailed(failed) if failed.error.code == Code::IdempotencyInProgress => Self::Claim("in_progress"),
            Event::StepFailed(failed) if failed.error.code == Code::IdempotencyConflict => Self::Claim("conflict"),
            Event::ApprovalRequested(_) => Self::Approval("paused"),
            Event::ApprovalResolved(it) if it.state == ApprovalState::Approved => Self::Approval("approved"),
            Event::ApprovalResolved(it) if it.state == ApprovalState::Rejected => Self::Approval("rejected"),
            Event::RewindCompleted(it) => Self::Rewind(if it.fully_rewound { "fully_rewound" } else { "incomplete" }),
            _ => return None,
        })
    }
}
