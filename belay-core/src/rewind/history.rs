//! A session's mutations and how far their undo has got, read from its events.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::ledger::event::{Moment, PlanCreated};
use crate::ledger::{Entry, Event, Note, Stored};
use crate::{Code, Digest, Effect};

/// Snapshots by the name of their capture. One that could not be taken is left out.
pub(super) type Snapshots = Vec<(Arc<str>, Stored)>;

/// A mutation that changed something, or may have.
#[derive(Debug)]
pub(super) struct Past {
    pub(super) tool: Arc<str>,
    pub(super) version: Option<Arc<str>>,
    pub(super) effects: Vec<Effect>,
    pub(super) key: Option<Digest>,
    pub(super) captures: Stored,
    pub(super) before: Snapshots,
    pub(super) after: Snapshots,
    /// What the last forced undo set out to write over.
    pub(super) overwritten: Snapshots,
    pub(super) fate: Fate,
    pub(super) progress: Progress,
}

#[derive(Debug)]
pub(super) enum Fate {
    /// It has no outcome, for this reason.
    Unknown(Note),
    Irreversible(Note),
    Undoable(Stored),
    Compensated {
        verified: bool,
    },
}

/// What earlier rewinds have done to a step.
#[derive(Debug, Default)]
pub(super) struct Progress {
    /// How many of its undo calls are known to be done.
    pub(super) done: usize,
    /// The next one was sent, and nobody knows what came of it.
    pub(super) lost: bool,
    /// The world as it was once those calls were done, if a rewind stopped there and looked.
    pub(super) interrupted: Snapshots,
}

#[derive(Debug)]
pub(super) struct History {
    pub(super) steps: BTreeMap<u64, Past>,
    after_step: u64,
    planned: Option<PlanCreated>,
}

impl History {
    pub(super) fn new(after_step: u64) -> Self {
        Self { steps: BTreeMap::new(), after_step, planned: None }
    }

    pub(super) fn apply(&mut self, Entry { step, event }: Entry) {
        let Some(step) = step.filter(|step| *step > self.after_step) else { return };
        match (event, self.steps.get_mut(&step)) {
            (Event::PlanCreated(plan), _) => self.planned = Some(plan),
            (Event::StepJournaled(intent), _) => {
                let (tool, version, effects) =
                    self.planned.take().map(|plan| (plan.tool, plan.version, plan.effects)).unwrap_or_default();
                let (captures, fate) = (
                    Stored { blob: intent.blob, inline: intent.captures },
                    Fate::Unknown(Note::new("it is still in flight")),
                );
                let (before, after, overwritten, progress) = Default::default();
                self.steps.insert(
                    step,
                    Past {
                        tool,
                        version,
                        effects,
                        key: intent.key,
                        captures,
                        before,
                        after,
                        overwritten,
                        fate,
                        progress,
                    },
                );
            }
            (Event::StepFailed(_), _) => drop(self.steps.remove(&step)),
            (event, Some(past)) => past.apply(event),
            (_, None) => {}
        }
    }
}

impl Past {
    fn apply(&mut self, event: Event) {
        match event {
            Event::StateCaptured(captured) => {
                let snapshots = match captured.moment {
                    Moment::Before => &mut self.before,
                    Moment::After => &mut self.after,
                    Moment::Interrupted => &mut self.progress.interrupted,
                    Moment::Overwritten => &mut self.overwritten,
                };
                snapshots.retain(|(name, _)| *name != captured.name);
                if captured.error.is_none() {
                    snapshots.push((captured.name, Stored { blob: captured.blob, inline: captured.snapshot }));
                }
            }
            Event::StepIndeterminate(event) => self.fate = Fate::Unknown(event.reason),
            Event::CompensationRegistered(registered) => {
                self.fate = match registered.reason {
                    Some(reason) => Fate::Irreversible(reason),
                    None => Fate::Undoable(Stored { blob: registered.blob, inline: registered.undo }),
                }
            }
            Event::CompensationStarted(started) => (self.progress.done, self.progress.lost) = (started.call, true),
            Event::CompensationExecuted(executed) => {
                self.progress = Progress { done: executed.call.saturating_add(1), ..Progress::default() }
            }
            Event::CompensationFailed(failed) if failed.call.is_some() => {
                self.progress.lost = failed.error.code == Code::StepIndeterminate
            }
            Event::StepCompensated(compensated) => self.fate = Fate::Compensated { verified: compensated.verified },
            _ => {}
        }
    }
}
