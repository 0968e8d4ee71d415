//! What an erasure must leave, because Belay still needs it to keep a promise.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::limits::Limits;
use crate::base::time::Timestamp;
use crate::ledger::{Entry, Event};
use crate::session::state::State;

/// Pruning goes by age alone, so it leaves a session that waits for a person. An erasure is a person's word, and
/// withdraws the approvals of the steps that it takes.
pub(super) const APPROVAL: &str = "its approval is open; reject that, or wait until it is used or expires";

/// Says why none of these steps of a session can be erased now, if that is so.
pub(super) fn session(state: &State, steps: &BTreeSet<u64>, now: Timestamp) -> Option<&'static str> {
    if state.is_being_rewound(now) {
        return Some("it is being rewound; try again when that has ended");
    }
    // The narrowing is then part of the session's state, whichever step it came from.
    let inherits = "an open approval of it has an earlier one's narrowing; decide that approval, and try again";
    state.approvals.steps_with_inherited_narrowing(now).any(|step| !steps.contains(&step)).then_some(inherits)
}

/// Lists a session's open steps, each with the cause and the remedy.
pub(super) fn steps(state: &State, now: Timestamp, limits: &Limits) -> BTreeMap<u64, &'static str> {
    let mut open = BTreeMap::new();
    let mut add = |steps: &mut dyn Iterator<Item = u64>, reason| open.extend(steps.map(|step| (step, reason)));

    let may_yet_answer = state.settled_unapplied.values().filter(|open| now < open.deadline.plus(limits.late_answer));
    add(&mut may_yet_answer.map(|open| open.step), "its tool may yet answer; try again later");

    let calls = state.in_flight.iter().chain(state.indeterminate.values()).map(|open| open.step);
    let undos = state.open_undos.keys().chain(&state.stale_undos).copied();
    add(&mut calls.chain(undos), "a call of it has no known outcome; wait for that, or `resolve` the step");
    open
}

/// Counts the open approvals of these steps.
pub(super) fn count_approvals(state: &State, steps: &BTreeSet<u64>, now: Timestamp) -> u64 {
    state.approvals.open_steps(now).filter(|step| steps.contains(step)).count() as u64
}

/// The steps so far that a rewind could take back.
#[derive(Debug, Default)]
pub(super) struct Undoable(BTreeSet<u64>);

impl Undoable {
    pub(super) fn follow(&mut self, Entry { step, event }: &Entry, is_erased: bool) {
        match (step, event) {
            (Some(step), Event::CompensationRegistered(undo)) if undo.reversible && !is_erased => self.0.insert(*step),
            (Some(step), Event::CompensationRebuilt(_)) if !is_erased => self.0.insert(*step),
            (Some(step), Event::StepCompensated(_) | Event::StepErased(_)) => self.0.remove(step),
            _ => false,
        };
    }

    pub(super) fn count_among(&self, steps: &BTreeSet<u64>) -> u64 {
        self.0.intersection(steps).count() as u64
    }
}
