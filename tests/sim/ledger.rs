//! The sessions and steps, as the simulator itself reads them from the stored events.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Index;

use belay::{SessionId, Value};

use crate::process::Link;
use crate::world::Purpose;

#[derive(Default)]
pub(crate) struct Ledger {
    /// In the order in which they reached the store. A session goes by its position here.
    pub(crate) sessions: Vec<Chain>,
    /// Who approved each approval.
    pub(crate) decided_by: BTreeMap<String, String>,
}

pub(crate) struct Chain {
    pub(crate) id: SessionId,
    pub(crate) agent: String,
    /// The steps that have an intent.
    pub(crate) steps: BTreeMap<u64, Step>,
    pub(crate) links: u64,
    pub(crate) last_step: u64,
    pub(crate) fenced: bool,
    /// A whole rewind or a saga's failure has fenced it, and no person has reopened it.
    pub(crate) fenced_for_good: bool,
    pub(crate) reopened_by_hand_at: i64,
    pub(crate) closed: bool,
    pub(crate) pruned: bool,
    /// What the latest rewind was asked to do.
    pub(crate) rewind: Value,
    /// What the redo that holds the session was asked to do.
    pub(crate) redo: Option<Value>,
    /// Counts the redos too.
    pub(crate) rewinds: u64,
    /// The latest of those has not completed.
    pub(crate) is_held: bool,
    pub(crate) has_undone_chosen: bool,
    /// That rewind checks for its next conflict no earlier than this tick.
    pub(crate) checks_from: i64,
    /// The step that it last began to undo.
    pub(crate) undoing: Option<(u64, i64)>,
    pub(crate) plan: Value,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct StepId {
    pub(crate) session: usize,
    pub(crate) step: u64,
}

#[derive(Default)]
pub(crate) struct Step {
    pub(crate) tool: String,
    pub(crate) args: Value,
    pub(crate) approval: Option<String>,
    pub(crate) journaled_at: i64,
    /// The time in its intent, by the clock of the process that wrote it.
    pub(crate) dated_ms: i64,
    pub(crate) status: Status,
    pub(crate) resends: usize,
    /// How many of its intents are for a permit, and how many permits a host has got for it.
    pub(crate) permits_stored: usize,
    pub(crate) permits_given: usize,
    /// The undone step whose call it makes again.
    pub(crate) redoes: Option<StepId>,
    pub(crate) is_forced_redo: bool,
    /// The processes that stored its intents.
    pub(crate) writers: Vec<usize>,
    pub(crate) resolved: bool,
    /// It is indeterminate because its tool answered with an error.
    pub(crate) errored: bool,
    /// A retry has been told that it took effect.
    pub(crate) told: bool,
    /// The process that sent an undo call of it after a stall, when the ledger had gone on without that call.
    pub(crate) stale_sender: Option<Link>,
    /// The ledger admits such a call; and no person has looked at it yet.
    pub(crate) stale_admitted: bool,
    pub(crate) stale_open: bool,
    /// That of its latest sending.
    pub(crate) deadline_ms: i64,
    pub(crate) compensated: bool,
    pub(crate) erased: bool,
    pub(crate) undone_at: i64,
    /// The ticks at which its first and its last snapshot were taken.
    pub(crate) captured_from: Option<i64>,
    pub(crate) captured_until: i64,
    /// The values that forced undos have saved.
    pub(crate) overwritten: Vec<i64>,
    /// The values that were seen when its undo stopped part of the way.
    pub(crate) interrupted: Vec<i64>,
    pub(crate) undo: [UndoCall; 2],
}

#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub(crate) enum Status {
    #[default]
    InFlight,
    Indeterminate,
    Committed,
    Failed,
}

#[derive(Default)]
pub(crate) struct UndoCall {
    pub(crate) intents: usize,
    pub(crate) status: Option<Status>,
    pub(crate) deadline_ms: i64,
    /// A capture was taken to show that a sending did nothing, before that sending's deadline.
    pub(crate) hasty: bool,
    pub(crate) approval: Option<String>,
    pub(crate) forced: bool,
    /// Its rewind is one of chosen steps.
    pub(crate) is_chosen: bool,
    /// Which of the session's rewinds sent it last.
    pub(crate) sender: u64,
    /// The check for a conflict that allowed it was made after this tick.
    pub(crate) checked_after: i64,
}

impl Ledger {
    pub(crate) fn position(&self, session: &str) -> Option<usize> {
        self.sessions.iter().position(|chain| chain.id.as_str() == session)
    }

    pub(crate) fn deadline_ms(&self, purpose: Purpose) -> Option<i64> {
        match purpose {
            Purpose::Read => None,
            Purpose::Step(id) => Some(self[id].deadline_ms),
            Purpose::Undo(id, call) => Some(self[id].undo[call].deadline_ms),
        }
    }

    pub(crate) fn steps(&self) -> impl Iterator<Item = (StepId, &Step)> {
        let chains = self.sessions.iter().enumerate();
        chains.flat_map(|(session, chain)| chain.steps.iter().map(move |(&step, it)| (StepId { session, step }, it)))
    }
}

impl Step {
    pub(crate) fn is_open(&self) -> bool {
        matches!(self.status, Status::InFlight | Status::Indeterminate)
    }

    /// Counts the intents of the step and of its undo.
    pub(crate) fn intents(&self) -> usize {
        1 + self.resends + self.undo.iter().map(|call| call.intents).sum::<usize>()
    }

    /// Returns the undo call that has an intent and no outcome.
    pub(crate) fn lost_undo(&self) -> Option<usize> {
        let last = self.undo.iter().rposition(|call| call.intents > 0).filter(|_| !self.compensated);
        last.filter(|call| matches!(self.undo[*call].status, Some(Status::InFlight | Status::Indeterminate)))
    }

    pub(crate) fn is_half_undone(&self) -> bool {
        self.undo[0].intents > 0 && !self.compensated
    }
}

impl Chain {
    pub(crate) fn new(id: SessionId, agent: String) -> Self {
        let (steps, last_step, fenced, closed, rewind, rewinds, checks_from, undoing, plan) = Default::default();
        Self {
            id,
            agent,
            steps,
            links: 0,
            pruned: false,
            last_step,
            fenced,
            fenced_for_good: false,
            reopened_by_hand_at: 0,
            closed,
            rewind,
            redo: None,
            rewinds,
            is_held: false,
            has_undone_chosen: false,
            checks_from,
            undoing,
            plan,
        }
    }

    /// Says whether the latest rewind was asked to undo this step.
    pub(crate) fn takes_back(&self, step: u64) -> bool {
        match self.rewind["only"].as_array() {
            Some(chosen) => chosen.contains(&step.into()),
            None => step > self.rewind["to_step"].as_u64().unwrap_or(0),
        }
    }
}

impl Index<StepId> for Ledger {
    type Output = Step;

    fn index(&self, id: StepId) -> &Step {
        &self.sessions[id.session].steps[&id.step]
    }
}

impl fmt::Display for StepId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.step {
            0 => write!(f, "S{}", self.session),
            step => write!(f, "S{}.{step}", self.session),
        }
    }
}
