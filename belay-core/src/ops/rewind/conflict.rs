//! The conflicts that do not show in the paths which an undo reads.

use std::collections::BTreeMap;

use serde_json::Value;

use super::check::{Course, Loaded, conflict};
use super::{Run, StepReport};
use crate::base::digest::Digest;
use crate::base::limits::Limits;
use crate::contract::{ToolCall, changed_fields};
use crate::exec::snapshot::Snapshot;
use crate::exec::watch::{fingerprint, of_capture};

/// The fields, such as a revision, that the later steps of this rewind or their undo calls have left changed, by
/// capture call. To an older step, those are nobody else's change.
#[derive(Debug, Default)]
pub(super) struct Bumped(BTreeMap<Digest, Vec<String>>);

impl Bumped {
    /// `around_undo` has the snapshots from right before the step's undo and right after it.
    pub(super) fn note(&mut self, loaded: &Loaded, around_undo: [&Value; 2]) {
        for (capture, call) in loaded.watch.iter() {
            let restored = of_capture(capture, [&loaded.before, around_undo[1]]);
            let Some((restored, undone)) = restored.zip(of_capture(capture, around_undo)) else { continue };
            let done = of_capture(capture, [&loaded.before, &loaded.after]).unwrap_or(undone);
            let fields = changed_fields(restored, &[done, undone]);
            if !fields.is_empty() {
                let known = self.0.entry(fingerprint(call)).or_default();
                known.extend(fields);
                known.sort();
                known.dedup();
            }
        }
    }

    pub(super) fn of(&self, call: &ToolCall) -> &[String] {
        self.0.get(&fingerprint(call)).map_or(&[], Vec::as_slice)
    }
}

impl Loaded {
    /// Looks again at a course that would send an undo call. `now` and `made` are the snapshots of the two watches.
    pub(super) fn reconsider(&self, course: Course, now: &[Snapshot], made: &[Snapshot], run: &Run) -> Course {
        if self.is_half_done() || self.undo.calls.is_empty() {
            return course;
        }
        let change_to_made = || self.change_to_made(made, &run.bumped, &run.rules.limits);
        let (from, found) = match course {
            Course::Send { from: 0, forced: false } => {
                (0, self.overlap().or_else(|| self.written_field(now, &run.bumped)).or_else(change_to_made))
            }
            Course::Send { from, forced: false } => (from, change_to_made()),
            Course::Lost { untouched } => return Course::Lost { untouched: untouched && change_to_made().is_none() },
            other => return other,
        };
        match found {
            None => course,
            Some(_) if run.request.force => Course::Send { from, forced: true },
            Some(report) => Course::Stop(report),
        }
    }

    fn overlap(&self) -> Option<StepReport> {
        let other = self.overlapped.as_ref()?;
        let cause =
            format!("{other} worked on the same thing at the same time, and this undo could take its work back too");
        Some(conflict(&cause, Vec::new()))
    }

    /// Finds a later change to a field that the step changed. The undo may write it without reading its old value.
    fn written_field(&self, now: &[Snapshot], bumped: &Bumped) -> Option<StepReport> {
        let now = self.watch.by_name(now);
        let changed =
            self.watch.leftovers(&[[&self.after, &now]], &[[&self.before, &self.after]], |call| bumped.of(call));
        let differences: Vec<_> = changed.into_iter().map(|(_, leftover)| leftover.difference).collect();
        let differences = self.watch.redacted(differences, &self.veil);
        (!differences.is_empty()).then(|| conflict("it has been changed since the step", differences))
    }

    fn change_to_made(&self, now: &[Snapshot], bumped: &Bumped, limits: &Limits) -> Option<StepReport> {
        let unknown = |why: &str| {
            let cause = format!("there is no telling whether what the step made has been changed since: {why}");
            Some(conflict(&cause, Vec::new()))
        };
        let mut differences = Vec::new();
        for ((capture, call), now) in self.made.iter().zip(now) {
            let Some(after) = self.last_seen_made.get(&*capture.name).or(self.after.get(&*capture.name)) else {
                return unknown(&format!("the ledger has no `{}` snapshot to compare with", capture.name));
            };
            match now {
                Err(why) => return unknown(why),
                Ok((now, _)) if capture.is_error(now) && !capture.is_error(after) => {
                    return unknown(&format!("`{}` answers with an error", call.tool));
                }
                // An undo call that has been sent may be why it is gone, and then there is no edit left to lose.
                Ok((now, _)) if (self.done > 0 || self.lost.is_some()) && capture.is_absent(now) => {}
                Ok((now, _)) => differences.extend(capture.ignoring(bumped.of(call)).differences(after, now, limits)),
            }
        }
        let differences = self.made.redacted(differences, &self.veil);
        (!differences.is_empty()).then(|| conflict("what the step made has been changed since", differences))
    }
}
