//! Reads the ledger for people: which sessions there are, and what was done in one. Nothing here
//! writes.

mod agents;
mod log;
mod request;

use std::time::Duration;

use serde::Serialize;

pub use self::log::{CaptureChange, LoggedStep, StepData, StepStatus};
pub use self::request::RecordedCall;
pub(crate) use self::request::index_request;
use crate::base::id::SessionId;
use crate::base::limits::Limits;
use crate::base::principal::Principal;
use crate::base::time::Timestamp;
use crate::contract::ContractSet;
use crate::ledger::{Envelope, Event};
use crate::machine::{Cx, Input, Job, Machine, Suspend};
use crate::model::store::Listed;

/// How long after its last event a session is still worth taking up.
const FRESH: Duration = Duration::from_secs(3_600);

/// Where a session stands.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Summary {
    /// The session.
    pub id: SessionId,
    /// Its agent.
    pub initiated_by: String,
    /// The person that the agent works for.
    pub on_behalf_of: Option<String>,
    /// The hash of the contracts that it pinned.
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
    /// The one among them that is in flight, unless its process has died.
    pub in_flight: Option<u64>,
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
}

impl Summary {
    /// Says whether it waits for a person: to decide an approval, or to say what came of a call.
    pub fn needs_attention(&self) -> bool {
        self.pending_approvals + self.unsettled.len() + self.lost_undos.len() + self.stale_undos.len() > 0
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
    /// a session for, or `None` once it has one.
    pub fn take_up(&self, wanted: Option<&ContractSet>) -> TakeUp {
        let fits = wanted.is_some_and(|contracts| contracts.hash() == self.set_hash);
        match (self.is_unfinished(), fits, self.in_flight.is_some()) {
            (true, true, _) => TakeUp::Continue,
            (true, false, true) => TakeUp::Settle,
            _ => TakeUp::Leave,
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

struct Summarising;

impl Machine<Summary> {
    /// Sums up the journal's session.
    pub fn summary(limits: &Limits) -> Self {
        Self::new(Summarising, limits)
    }
}

impl Job for Summarising {
    type Output = Summary;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Summary, Suspend> {
        cx.catch_up()?;
        Ok(Summary::of(cx))
    }
}

impl Summary {
    pub(crate) fn of(cx: &Cx<'_>) -> Self {
        let state = cx.state;
        Self {
            id: cx.session.clone(),
            initiated_by: state.identity.initiated_by.clone(),
            on_behalf_of: state.identity.on_behalf_of.clone(),
            set_hash: state.identity.set_hash.clone(),
            started_at: state.started_at,
            last_mutation_at: state.last_mutation_at,
            steps: state.last_step,
            committed: state.committed,
            compensated: state.compensated,
            undoable: state.reversible.saturating_sub(state.compensated),
            stale_undos: state.stale_undos.iter().copied().collect(),
            unsettled: state.indeterminate.values().chain(&state.in_flight).map(|open| open.step).collect(),
            in_flight: state.in_flight.as_ref().map(|open| open.step),
            lost_undos: state.lost_undos.keys().copied().filter(|_| !state.is_being_rewound(cx.now)).collect(),
            pending_approvals: state.approvals.pending(cx.now),
            unused_approvals: state.approvals.approved(cx.now),
            fenced: state.fenced,
            closed: state.closed,
        }
    }
}

#[derive(Default)]
struct ListingSessions {
    /// Leaves out the sessions that have been idle for this long.
    idle_max: Option<Duration>,
    found: Vec<Listed>,
    after: Option<SessionId>,
}

impl Machine<Vec<Listed>> {
    /// Lists all sessions, the one written to last first. Any journal will do.
    pub fn sessions(limits: &Limits) -> Self {
        Self::new(ListingSessions::default(), limits)
    }
}

impl Job for ListingSessions {
    type Output = Vec<Listed>;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Vec<Listed>, Suspend> {
        match cx.input() {
            Some(Input::Sessions(page)) if page.is_empty() => {
                self.found.sort_by_key(|listed| std::cmp::Reverse(listed.updated));
                return Ok(std::mem::take(&mut self.found));
            }
            Some(Input::Sessions(page)) => {
                self.after = page.last().map(|listed| listed.id.clone());
                let is_wanted = |listed: &Listed| self.idle_max.is_none_or(|max| cx.now < listed.updated.plus(max));
                self.found.extend(page.into_iter().filter(is_wanted));
            }
            _ => {}
        }
        Err(Suspend::Sessions(self.after.clone()))
    }
}

struct Recalling {
    agent: Principal,
    listing: ListingSessions,
    /// The fresh sessions not yet ruled out, newest last.
    candidates: Option<Vec<SessionId>>,
    found: Vec<SessionId>,
}

impl Machine<Vec<SessionId>> {
    /// Finds the agent's sessions that were active in the last hour, newest
    /// first. Any journal will do.
    pub fn recent_sessions(agent: Principal, limits: &Limits) -> Self {
        let listing = ListingSessions { idle_max: Some(FRESH), ..ListingSessions::default() };
        Self::new(Recalling { agent, listing, candidates: None, found: Vec::new() }, limits)
    }
}

impl Job for Recalling {
    type Output = Vec<SessionId>;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Vec<SessionId>, Suspend> {
        let candidates = match &mut self.candidates {
            Some(candidates) => candidates,
            None => self.candidates.insert(self.listing.run(cx)?.into_iter().rev().map(|listed| listed.id).collect()),
        };
        if let Some(Input::Page(page)) = cx.input() {
            let first = page.events.first().and_then(|event| Envelope::parse(event).ok()?.entry().ok()?);
            let session = candidates.pop();
            if let Some(Event::SessionStarted(started)) = first.map(|entry| entry.event)
                && started.identity.initiated_by == self.agent.name()
                && started.identity.on_behalf_of.as_deref() == self.agent.person()
            {
                self.found.extend(session);
            }
        }
        match candidates.last() {
            Some(session) => Err(Suspend::FirstEvent(session.clone())),
            None => Ok(std::mem::take(&mut self.found)),
        }
    }
}
