//! The totals, baselines and budget of one version of a session, kept by the code that a live one uses.

use super::opening::Opening;
use crate::base::effect::Effect;
use crate::base::time::Timestamp;
use crate::ledger::{Entry, Event, Tally};
use crate::policy::Budget;
use crate::session::state::State;

#[derive(Default)]
pub(super) struct Timeline {
    pub(super) state: State,
    /// This session's own share of its principal's budget.
    pub(super) budget: Budget,
}

impl Timeline {
    /// Takes a step as it was recorded. If it ran, it is charged by `tallies`.
    pub(super) fn open(&mut self, opening: &Opening, tallies: &[Tally]) {
        for mut entry in opening.entries.iter().cloned() {
            match &mut entry.event {
                Event::PolicyEvaluated(evaluated) => evaluated.budgets = tallies.to_vec(),
                Event::StepJournaled(_) | Event::ReadStarted(_) | Event::ResultRecorded(_) => {
                    self.budget.charge(tallies, opening.recorded.at)
                }
                _ => {}
            }
            self.state.apply(entry, opening.recorded.at);
        }
    }

    /// Takes a call that was never made. It has no outcome, so it is charged and trains nothing.
    pub(super) fn suppose(&mut self, effects: &[Effect], tallies: &[Tally], at: Timestamp) {
        self.state.usage.charge(effects);
        self.budget.charge(tallies, at);
    }

    /// Takes a later event. The outcome of a step that did not run here changes nothing.
    pub(super) fn follow(&mut self, entry: &Entry, at: Timestamp) {
        let step = entry.step.unwrap_or(0);
        match (&entry.event, self.state.open_step(step), self.state.settled_unapplied.get(&step)) {
            (Event::StepFailed(_), Some(open), _) => self.budget.refund(&open.tallies, open.began_at),
            (Event::StepFailed(_), ..) if let Some(read) = self.state.open_reads.get(&step) => {
                self.budget.refund(&read.tallies, read.began_at)
            }
            (Event::StepIndeterminate(_), _, Some(open)) => self.budget.charge(&open.tallies, at),
            _ => {}
        }
        self.state.apply(entry.clone(), at);
    }
}
