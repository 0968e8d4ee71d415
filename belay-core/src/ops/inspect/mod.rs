//! Reads the ledger for people: which sessions there are, and what was done in one. Nothing here
//! writes.

mod log;
mod request;
mod sessions;
mod unfinished;

use std::task::{Poll, ready};

use serde::Serialize;

pub use self::log::{CaptureChange, LoggedStep, StepData};
pub use self::request::RecordedCall;

use crate::base::digest::Digest;
use crate::base::id::SessionId;
use crate::base::limits::Limits;

use crate::base::time::Timestamp;
use crate::contract::ContractSet;
use crate::machine::{Cx, Machine, from_fn};

/// Where a session stands.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The session.
    pub id: SessionId,
    /// The [name](crate::SessionName::Chosen) that its caller chose.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Its agent.
    pub initiated_by: String,
    /// The person that the agent works for.
    pub on_behalf_of: Option<String>,
    /// Its scope.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// The hash of the contracts that it pinned last.
    pub set_hash: String,
    /// When it started.
    pub started_at: Timestamp,
    /// When it last began a mutation, if it ever did.
    pub last_mutation_at: Option<Timestamp>,
    /// How many calls it has had, of any outcome.
    pub steps: u64,
    /// How many mutations committed.
    pub committed: u64,
    /// How many of those are undone.
    pub compensated: u64,
    /// How many have an undo that has not put everything back yet.
    pub undoable: u64,
    /// The steps that are in flight or indeterminate.
    pub unsettled: Vec<u64>,
    /// The one among them that a transport is running, unless its process has died.
    pub in_flight: Option<u64>,
    /// Those among them that the host is running, under a permit that has not expired.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub open_permits: Vec<u64>,
    /// The steps with an undo call that may or may not have taken effect.
    pub lost_undos: Vec<u64>,
    /// The steps whose undo a stalled rewind sent after it was overtaken. A person has to look at what that left.
    pub stale_undos: Vec<u64>,
    /// How many approvals wait for a person.
    pub pending_approvals: usize,
    /// How many were given and are not used yet.
    pub unused_approvals: usize,
    /// It was rewound, and not reopened.
    pub fenced: bool,
    /// It was closed.
    pub closed: bool,
    #[serde(skip)]
    terms: Option<Digest>,
}

impl Summary {
    /// Says whether it waits for a person: to decide an approval, or to say what came of a call.
    pub fn needs_attention(&self) -> bool {
        let in_doubt = self.unsettled.len().saturating_sub(self.open_permits.len());
        self.pending_approvals + in_doubt + self.lost_undos.len() + self.stale_undos.len() > 0
    }

    /// Says whether it has been rewound, and another rewind would have nothing to send or to settle.
    pub fn is_rewound_as_far_as_possible(&self) -> bool {
        (self.fenced || self.compensated > 0)
            && self.undoable == 0
            && self.unsettled.len() + self.stale_undos.len() == 0
    }

    /// Says whether an agent that restarts would lose something by starting a new session.
    pub fn is_unfinished(&self) -> bool {
        !self.closed && !self.fenced && self.pending_approvals + self.unused_approvals + self.unsettled.len() > 0
    }

    /// Says what an agent that restarts is to do with the session. `wanted` is the contracts that it wants
    /// a session for, or `None` once it has one. Contracts that differ only in their summaries count as the same.
    pub fn take_up(&self, wanted: Option<&ContractSet>) -> TakeUp {
        let fits =
            wanted.is_some_and(|contracts| contracts.hash() == self.set_hash || Some(contracts.terms()) == self.terms);
        if !self.is_unfinished() {
            TakeUp::Leave
        } else if fits {
            TakeUp::Continue
        } else if self.in_flight.is_some() {
            TakeUp::Settle
        } else {
            TakeUp::Leave
        }
    }
}

/// What an agent that restarts does with one of its earlier sessions, if no live process has that.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum TakeUp {
    /// Resume it, and go on in it: it has approvals or unsettled steps.
    Continue,
    /// Resume it, and go on in another. Only resuming puts its call in flight in doubt, and so keeps the
    /// agent from repeating that.
    Settle,
    /// Nothing.
    Leave,
}

impl Machine<Summary> {
    /// Sums up the journal's session.
    pub fn summary(limits: &Limits) -> Self {
        let job = from_fn(|cx| {
            ready!(cx.catch_up_from_snapshot())?;
            Poll::Ready(Ok(Summary::of(cx)))
        });
        Self::new(job, limits)
    }
}

impl Summary {
    pub(crate) fn of(cx: &Cx<'_>) -> Self {
        let state = cx.state;
        Self {
            id: cx.session.clone(),
            name: state.name.clone(),
            initiated_by: state.identity.initiated_by.clone(),
            on_behalf_of: state.identity.on_behalf_of.clone(),
            scope: state.identity.scope.clone(),
            set_hash: state.set_hash().into(),
            terms: state.contracts.last().and_then(|set| set.terms),
            started_at: state.started_at,
            last_mutation_at: state.last_mutation_at,
            steps: state.last_step,
            committed: state.committed,
            compensated: state.compensated,
            undoable: state.reversible.saturating_sub(state.compensated),
            stale_undos: state.stale_undos.iter().copied().collect(),
            unsettled: state.indeterminate.values().chain(&state.in_flight).map(|open| open.step).collect(),
            in_flight: state.dispatched().map(|open| open.step),
            open_permits: state
                .in_flight
                .iter()
                .filter(|open| open.is_delegated() && cx.now < open.deadline)
                .map(|open| open.step)
                .collect(),
            lost_undos: state.open_undos.keys().copied().filter(|_| !state.is_being_rewound(cx.now)).collect(),
            pending_approvals: state.approvals.pending(cx.now),
            unused_approvals: state.approvals.approved(cx.now),
            fenced: state.fenced,
            closed: state.closed,
        }
    }
}
