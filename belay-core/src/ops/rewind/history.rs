//! A session's mutations and how far their undo has got, read from its events.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::base::digest::Digest;
use crate::base::effect::Effect;
use crate::base::error::Error;
use crate::contract::{Contract, Pinned};
use crate::ledger::event::{CompensationExecuted, Moment, PlanCreated, StepCompensated, StepResolved};
use crate::ledger::{Entry, Event, Note, StepRef, Stored};
use crate::session::state::{LostUndo, State};

/// Snapshots by the name of their capture. One that could not be taken is left out.
pub(super) type Snapshots = Vec<(Arc<str>, Stored)>;

/// A mutation that changed something, or may have.
#[derive(Debug)]
pub(super) struct RecordedStep {
    pub(super) tool: Arc<str>,
    pub(super) version: Option<Arc<str>>,
    pub(super) effects: Vec<Effect>,
    pub(super) key: Option<Digest>,
    /// Names the doubt record of its call, which may still list it.
    pub(super) call: Digest,
    was_indeterminate: bool,
    /// Another session's step that worked on the same thing at the same time.
    pub(super) overlapped: Option<StepRef>,
    /// Its arguments and result, if they hold a secret, of which the undo may bring up copies.
    pub(super) secrets: Vec<Stored>,
    pub(super) captures: Stored,
    pub(super) before: Snapshots,
    pub(super) after: Snapshots,
    /// What the last forced undo set out to write over.
    pub(super) overwritten: Snapshots,
    pub(super) undo_status: UndoStatus,
    pub(super) progress: UndoProgress,
}

#[derive(Debug)]
pub(super) enum UndoStatus {
    /// It has no outcome, for this reason.
    Unknown(Note),
    Irreversible(Note),
    Undoable(Stored),
    Compensated(StepCompensated),
}

/// What earlier rewinds have done to a step.
#[derive(Debug, Default)]
pub(super) struct UndoProgress {
    /// How many of its undo calls are known to be done.
    pub(super) done: usize,
    /// The next one was sent, and nobody knows what came of it.
    pub(super) lost: Option<LostUndo>,
    /// Its only call was answered, and seen to do nothing.
    pub(super) no_effect: bool,
    /// A person or a reconcile read has said that the last of those calls took effect.
    pub(super) vouched: bool,
    /// The world as it was once those calls were done, if a rewind stopped there and looked.
    pub(super) interrupted: Snapshots,
    /// How often the undo was begun again after a call of it had been answered.
    pub(super) restarts: u64,
    /// The world right before and right after an undo that did not put everything back.
    pub(super) before_undo: Snapshots,
    pub(super) after_undo: Snapshots,
}

#[derive(Debug, Default)]
pub(super) struct History {
    pub(super) steps: BTreeMap<u64, RecordedStep>,
    after_step: u64,
    planned: Option<PlanCreated>,
    /// Steps that were settled as not applied. The tool's answer may come after all.
    dismissed: BTreeMap<u64, RecordedStep>,
    lost_undos: BTreeMap<u64, LostUndo>,
}

impl History {
    /// `state` is the fold of the very events that will be applied.
    pub(super) fn new(after_step: u64, state: &State) -> Self {
        Self { after_step, lost_undos: state.lost_undos.clone(), ..Self::default() }
    }

    pub(super) fn into_steps_to_undo(mut self) -> BTreeMap<u64, RecordedStep> {
        self.steps.retain(|step, _| *step > self.after_step);
        self.steps
    }

    pub(super) fn apply(&mut self, Entry { step, event }: Entry) {
        // A step that is to be kept still matters if an undo call of its own may land.
        let matters = |step: &u64| *step > self.after_step || self.lost_undos.contains_key(step);
        let Some(step) = step.filter(matters) else { return };
        self.steps.extend(self.dismissed.remove_entry(&step).filter(|_| matches!(event, Event::StepIndeterminate(_))));
        match (event, self.steps.get_mut(&step)) {
            (Event::PlanCreated(plan), _) => self.planned = Some(plan),
            (Event::StepJournaled(intent), _) => {
                let Some(PlanCreated { tool, version, effects, args, blob, .. }) = self.planned.take() else { return };
                let secrets = Some(Stored { blob, inline: args }).into_iter().filter(Stored::is_sealed).collect();
                let (captures, undo_status) = (
                    Stored { blob: intent.blob, inline: intent.captures },
                    UndoStatus::Unknown(Note::new("it is still in flight")),
                );
                let (before, after, overwritten) = Default::default();
                let progress = UndoProgress { lost: self.lost_undos.get(&step).cloned(), ..UndoProgress::default() };
                self.steps.insert(
                    step,
                    RecordedStep {
                        tool,
                        version,
                        effects,
                        key: intent.key,
                        was_indeterminate: false,
                        overlapped: None,
                        call: intent.call,
                        secrets,
                        captures,
                        before,
                        after,
                        overwritten,
                        undo_status,
                        progress,
                    },
                );
            }
            (Event::StepFailed(_), _) => {
                self.dismissed.extend(self.steps.remove_entry(&step).filter(|(_, recorded)| recorded.was_indeterminate))
            }
            (event, Some(recorded)) => recorded.apply(event),
            (_, None) => {}
        }
    }
}

impl RecordedStep {
    pub(super) fn contract(&self, pinned: &mut Pinned) -> Result<Arc<Contract>, Error> {
        Ok(pinned.get(&self.tool, self.version.as_deref())?.unwrap_or_else(|| Contract::undeclared(&self.tool).into()))
    }

    fn apply(&mut self, event: Event) {
        let vouches = matches!(event, Event::StepResolved(_));
        match event {
            Event::StateCaptured(captured) => {
                let snapshots = match captured.moment {
                    Moment::Before => &mut self.before,
                    Moment::After => &mut self.after,
                    Moment::Interrupted => &mut self.progress.interrupted,
                    Moment::Overwritten => &mut self.overwritten,
                    Moment::BeforeUndo => &mut self.progress.before_undo,
                    Moment::AfterUndo => &mut self.progress.after_undo,
                };
                snapshots.retain(|(name, _)| *name != captured.name);
                if captured.error.is_none() {
                    snapshots.push((captured.name, Stored { blob: captured.blob, inline: captured.snapshot }));
                }
            }
            Event::StepIndeterminate(event) => {
                self.undo_status = UndoStatus::Unknown(event.reason);
                self.was_indeterminate = true;
            }
            Event::StepCommitted(committed) => self.overlapped = committed.overlapped,
            Event::CompensationRegistered(registered) => {
                self.undo_status = match registered.reason {
                    Some(reason) => UndoStatus::Irreversible(reason),
                    None => UndoStatus::Undoable(Stored { blob: registered.blob, inline: registered.undo }),
                }
            }
            Event::CompensationStarted(started) => {
                self.progress.restarts += u64::from(started.call < self.progress.done);
                self.progress.done = started.call;
                self.progress.no_effect = false;
                self.progress.vouched = false;
            }
            Event::CompensationFailed(failed) => self.progress.no_effect |= failed.no_effect,
            Event::ResultRecorded(recorded) => self
                .secrets
                .extend(Some(Stored { blob: recorded.blob, inline: recorded.result }).filter(Stored::is_sealed)),
            // The late answer of a rewind that was overtaken says nothing of the calls after it.
            Event::CompensationExecuted(CompensationExecuted { call, .. })
            | Event::StepResolved(StepResolved { call: Some(call), applied: true, .. })
                if call == self.progress.done =>
            {
                self.progress.done = call.saturating_add(1);
                self.progress.vouched = vouches;
                self.progress.interrupted.clear();
            }
            Event::StepCompensated(compensated) => self.undo_status = UndoStatus::Compensated(compensated),
            _ => {}
        }
    }
}
