//! Finds the steps that the last rewind undid, and what has become of them since.
//!
//! The *last rewind* is the latest that undid anything. One that was run again with the same choice of steps, with no
//! mutation in between, counts as one rewind with its repeats.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use crate::base::time::Timestamp;
use crate::ledger::event::StepCompensated;
use crate::ledger::{Entry, Event};
use crate::session::recorded_step::{RecordedStep, StepStatus};

#[derive(Default)]
pub(super) struct History {
    /// The steps that have had an intent.
    steps: BTreeMap<u64, RecordedStep>,
    /// For each rewind, the steps that it undid or sent an undo call for.
    rewinds: Vec<BTreeSet<u64>>,
    /// The `to_step` and the `only` of the latest rewind, unless a mutation has begun since.
    choice: Option<(Option<u64>, Vec<u64>)>,

    last_step: u64,
}

/// A step that the last rewind undid.
pub(super) struct UndoneStep {
    pub(super) recorded: RecordedStep,
    /// The step of an earlier redo that has made its call again, or may have.
    pub(super) redone_as: Option<RecordedStep>,
}

impl History {
    pub(super) fn extend(&mut self, entries: Vec<(Entry, Timestamp)>) {
        for (Entry { step, event }, at) in entries {
            self.follow_rewinds(step, &event);
            let Some(step) = step else { continue };
            if step > self.last_step {
                self.last_step = step;
                self.steps.insert(step, RecordedStep::new(step, at));
            }
            let Some(recorded) = self.steps.get_mut(&step) else { continue };
            recorded.apply(event, at);
            if recorded.first_commit.is_some() && recorded.intent.is_none() {
                self.steps.remove(&step);
            }
        }
    }

    fn follow_rewinds(&mut self, step: Option<u64>, event: &Event) {
        match event {
            Event::RewindRequested(requested) => {
                let choice = Some((requested.to_step, requested.only.clone()));
                if self.choice != choice {
                    self.rewinds.push(BTreeSet::new());
                }
                self.choice = choice;
            }
            Event::StepJournaled(_) => self.choice = None,
            // What a person has undone alone is not a rewind's work.
            Event::StepCompensated(StepCompensated { by: Some(_), .. }) => {
                if let Some(step) = step.filter(|step| !self.is_taken_back(*step)) {
                    for rewind in &mut self.rewinds {
                        rewind.remove(&step);
                    }
                }
            }
            Event::CompensationStarted(_) | Event::StepCompensated(_) => {
                if let Some(rewind) = self.rewinds.last_mut() {
                    rewind.extend(step);
                }
            }
            _ => {}
        }
    }

    pub(super) fn tool_of(&self, step: u64) -> Option<&str> {
        self.steps.get(&step).map(|recorded| &*recorded.tool)
    }

    /// Says whether a step is undone, or an undo call of it has had an effect or may have.
    fn is_taken_back(&self, step: u64) -> bool {
        self.steps
            .get(&step)
            .is_some_and(|it| matches!(it.status, StepStatus::Compensated | StepStatus::UndoUnfinished))
    }

    /// Returns the steps that the last rewind took back, wholly or in part.
    pub(super) fn undone(&self) -> BTreeSet<u64> {
        let taken_back =
            |steps: &BTreeSet<u64>| steps.iter().copied().filter(|step| self.is_taken_back(*step)).collect();
        self.rewinds.iter().rev().map(taken_back).find(|steps: &BTreeSet<u64>| !steps.is_empty()).unwrap_or_default()
    }

    /// Takes the undone steps out, oldest first.
    pub(super) fn take_undone(&mut self) -> Vec<UndoneStep> {
        let undone = self.undone();
        let Self { steps, .. } = mem::take(self);
        let (undone, others): (Vec<_>, Vec<_>) =
            steps.into_values().partition(|recorded| undone.contains(&recorded.step));
        let attempts = others.into_iter().filter(RecordedStep::may_have_effect);
        let mut by_original: BTreeMap<_, _> =
            attempts.filter_map(|recorded| Some((recorded.intent.as_ref()?.redoes?, recorded))).collect();
        undone
            .into_iter()
            .map(|recorded| UndoneStep { redone_as: by_original.remove(&recorded.step), recorded })
            .collect()
    }
}
