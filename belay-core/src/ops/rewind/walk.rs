//! Goes through a session's steps, newest first, and holds back those that would be undone blind.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;

use super::check::LoadedUndo;
use super::forecast::Forecast;
use super::history::{History, RecordedStep, UndoStatus};
use super::lease::ReleasedKeys;
use super::undo::Undoing;
use super::{Class, Run, StepReport};
use crate::base::digest::Digest;
use crate::exec::capture_set::{CaptureSet, fingerprint};
use crate::machine::{Cx, Suspend};

pub(super) struct Walk {
    steps: BTreeMap<u64, RecordedStep>,
    current: Option<Current>,
    /// The step at which the rewind stopped.
    stopped_at: Option<u64>,
    /// The capture calls of steps in doubt. An older step that shares one would be undone blind.
    doubted: BTreeSet<Digest>,
    /// The capture calls of steps whose lost undo call may yet land, on top of the undo of a later step.
    threatened: BTreeMap<Digest, u64>,
    forecast: Forecast,
}

enum Current {
    Real(Box<Undoing>),
    Dry(Box<LoadedUndo>),
}

impl Walk {
    pub(super) fn new(cx: &Cx<'_>, history: &mut History, run: &mut Run) -> Result<Self, Suspend> {
        let mut threatened = BTreeMap::new();
        for (step, recorded) in history.steps.iter().rev() {
            if recorded.progress.lost.as_ref().is_some_and(|lost| !run.rules.limits.is_past(lost.deadline, cx.now)) {
                threatened.extend(watched(cx, recorded, run)?.iter().map(|(_, call)| (fingerprint(call), *step)));
            }
        }
        let steps = mem::take(history).into_steps_to_undo();
        Ok(Self {
            steps,
            current: None,
            stopped_at: None,
            doubted: BTreeSet::new(),
            threatened,
            forecast: Forecast::default(),
        })
    }

    pub(super) fn is_calling(&self) -> bool {
        matches!(&self.current, Some(Current::Real(undoing)) if undoing.is_calling())
    }

    /// Says why a step must be left alone for now.
    fn obstacle(&self, step: u64, loaded: &LoadedUndo) -> Option<String> {
        loaded.capture_set.iter().chain(loaded.made.iter()).map(|(_, call)| fingerprint(call)).find_map(|call| {
            match self.threatened.get(&call) {
                _ if self.doubted.contains(&call) => Some("a later step on the same thing is indeterminate".into()),
                Some(earlier) if *earlier < step => Some(format!(
                    "a lost undo call of step {earlier} may yet land on the same thing; resolve that, or wait"
                )),
                _ => None,
            }
        })
    }

    /// Deals with the newest step that is left.
    pub(super) fn step(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Result<Option<StepReport>, Suspend> {
        let Some((&step, recorded)) = self.steps.last_key_value() else { return Ok(None) };
        let mut report = match &recorded.undo_status {
            UndoStatus::Compensated(how) => StepReport { already: true, ..StepReport::compensated(how) },
            UndoStatus::Irreversible(reason) => StepReport::new(Class::Irreversible, reason.as_str()),
            UndoStatus::Unknown(reason) => {
                self.doubted.extend(watched(cx, recorded, run)?.iter().map(|(_, call)| fingerprint(call)));
                StepReport::new(
                    Class::Indeterminate,
                    format!(
                        "it may or may not have taken effect ({}); check by hand, and `resolve` the step",
                        reason.as_str()
                    ),
                )
            }
            UndoStatus::Undoable(_) if self.stopped_at.is_some() && !run.request.dry_run => {
                StepReport::new(Class::WouldCompensate, "")
            }
            UndoStatus::Undoable(undo) => {
                let report = match &mut self.current {
                    Some(Current::Real(undoing)) => undoing.run(cx, run)?,
                    Some(Current::Dry(loaded)) => self.forecast.step(cx, step, recorded, loaded, run)?,
                    None if let Some(differs) = run.server_mismatch(cx, step) => StepReport::new(
                        Class::Failed,
                        format!("nothing was sent, because it went to another server: {differs}"),
                    ),
                    None => match LoadedUndo::new(cx, recorded, undo, run) {
                        Err(Suspend::Fail(error)) => StepReport::new(Class::Failed, error.to_string()),
                        Err(halt) => return Err(halt),
                        Ok(loaded) if let Some(obstacle) = self.obstacle(step, &loaded) => {
                            self.doubted.extend(loaded.capture_set.iter().map(|(_, call)| fingerprint(call)));
                            StepReport::new(Class::NotReached, obstacle)
                        }
                        Ok(loaded) => {
                            self.current = Some(if run.request.dry_run {
                                Current::Dry(loaded.into())
                            } else {
                                Current::Real(
                                    Undoing::new(ReleasedKeys { step, key: recorded.key, call: recorded.call }, loaded)
                                        .into(),
                                )
                            });
                            return self.step(cx, run);
                        }
                    },
                };
                let loaded = self.current.iter().map(|current| match current {
                    Current::Real(undoing) => undoing.loaded(),
                    Current::Dry(loaded) => loaded,
                });
                // A lost undo call may yet land, whatever else has stopped this rewind from settling it.
                let in_doubt = |loaded: &&LoadedUndo| match report.class {
                    Class::Compensated | Class::WouldCompensate => false,
                    class => class == Class::Indeterminate || loaded.lost.is_some(),
                };
                let watched = loaded.filter(in_doubt).flat_map(|loaded| loaded.capture_set.iter());
                self.doubted.extend(watched.map(|(_, call)| fingerprint(call)));
                if !run.request.skip_and_continue
                    && matches!(report.class, Class::Indeterminate | Class::Conflict | Class::Failed | Class::Paused)
                {
                    self.stopped_at.get_or_insert(step);
                }
                report
            }
        };
        if let (Class::WouldCompensate, Some(stopped_at)) = (report.class, self.stopped_at) {
            report = StepReport::new(
                Class::NotReached,
                format!("the rewind stops at step {stopped_at}, unless it is told to skip and continue"),
            );
        }
        report.step = step;
        report.tool = recorded.tool.clone();
        self.current = None;
        self.steps.pop_last();
        cx.forget_blobs();
        Ok(Some(report))
    }
}

/// Where its secrets cannot be opened, a step's captures are known by their views.
fn watched(cx: &Cx<'_>, recorded: &RecordedStep, run: &mut Run) -> Result<CaptureSet, Suspend> {
    let calls = cx.reveal(&recorded.captures, &run.rules).or_else(|_| cx.load(&recorded.captures))?;
    Ok(CaptureSet::read_back(recorded.contract(&mut run.pinned)?, calls))
}
