//! What a machine reports to its driver while it runs, for metrics and logs.

use crate::base::error::Code;
use crate::ledger::Event;
use crate::model::verdict::ApprovalState;

/// Something that has happened during an operation, for a driver's metrics and logs. A machine passes each fact to the
/// listener that was given to [`Machine::reporting_to`](crate::Machine::reporting_to).
///
/// A fact holds only the fixed words that are listed here, and never users' data, a name or an id. The words are
/// therefore safe as the labels of a metric. A later release may add variants and words, so a listener should ignore
/// those that it does not know.
///
/// Facts about claims, approvals and rewinds are reported once the store has confirmed their events. A process that
/// dies in between reports nothing, so the ledger, and not a count of facts, is the record of what happened.
///
/// ```
/// use belay_core::Fact;
///
/// fn listen(fact: Fact) {
///     match fact {
///         Fact::Approval(outcome) => eprintln!("approval: {outcome}"),
///         Fact::Circuit { to: "open", .. } => eprintln!("an upstream keeps failing"),
///         _ => {}
///     }
/// }
/// # listen(Fact::Approval("paused"));
/// ```
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
#[non_exhaustive]
pub enum Fact {
    /// A call came with an idempotency key.
    ///
    /// - `new`: the call claimed the key, and its intent is stored.
    /// - `reused`: the call was answered with the result of an earlier step.
    /// - `in_progress`: the call was refused, because another has the same key or arguments and is still running.
    /// - `conflict`: the call was refused, because the key was used for another request.
    Claim(&'static str),
    /// A call or an undo needed a person.
    ///
    /// - `paused`: it waits for a decision. Each repeat of a call that still waits is reported too.
    /// - `approved` or `rejected`: the person has decided.
    Approval(&'static str),
    /// A request to a tool failed, and its contract allows another attempt.
    ///
    /// - `granted`: the retry budget had room for the attempt.
    /// - `over_budget`: the retry budget is used up, so the attempt is not made.
    Retry(&'static str),
    /// A rewind has ended.
    ///
    /// - `fully_rewound`: every step in its scope is undone.
    /// - `incomplete`: at least one step is not.
    Rewind(&'static str),
    /// A circuit breaker was created, or has changed its state. The states are `closed`, `open` and `half_open`.
    Circuit {
        /// The previous state, or `None` for a circuit that was just created.
        from: Option<&'static str>,
        /// The new state.
        to: &'static str,
    },
}

impl Fact {
    /// Returns the fact to report for an event that the store has confirmed, if there is one.
    pub(crate) fn of(event: &Event) -> Option<Self> {
        Some(match event {
            Event::StepJournaled(intent) if intent.key.is_some() => Self::Claim("new"),
            Event::StepReplayed(_) => Self::Claim("reused"),
            Event::StepFailed(failed) if failed.error.code == Code::IdempotencyInProgress => Self::Claim("in_progress"),
            Event::StepFailed(failed) if failed.error.code == Code::IdempotencyConflict => Self::Claim("conflict"),
            Event::ApprovalRequested(_) => Self::Approval("paused"),
            Event::ApprovalResolved(resolved) => match resolved.state {
                ApprovalState::Approved => Self::Approval("approved"),
                ApprovalState::Rejected => Self::Approval("rejected"),
                ApprovalState::Pending | ApprovalState::Expired => return None,
            },
            Event::RewindCompleted(completed) if completed.fully_rewound => Self::Rewind("fully_rewound"),
            Event::RewindCompleted(_) => Self::Rewind("incomplete"),
            _ => return None,
        })
    }
}
