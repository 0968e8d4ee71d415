//! The conflicts that [`check`](super::check) does not see, because they are not in the fields that it compares.
//!
//! Say that a step sets a ticket's `status` and `owner`, and its undo reads only the old `status`. A later change to
//! `status` is found there. A later change to `owner` is found here. So is an edit to something that the step created,
//! and another session's step that ran at the same time.

use std::collections::BTreeMap;

use super::check::{LoadedUndo, UndoDecision, conflict};
use super::{Run, StepReport};
use crate::base::digest::Digest;
use crate::base::exact::Json;
use crate::base::limits::Limits;
use crate::contract::{ToolCall, changed_fields};
use crate::exec::capture_set::{fingerprint, of_capture};
use crate::exec::snapshot::Snapshot;
use crate::model::report::Class;

/// The fields, such as a revision, that the later steps of this rewind or their undo calls have left changed, by
/// capture call. To an older step, those are nobody else's change.
#[derive(Debug, Default)]
pub(super) struct OwnChanges(BTreeMap<Digest, Vec<String>>);

impl OwnChanges {
    /// `around_undo` has the snapshots from right before the step's undo and right after it.
    pub(super) fn note(&mut self, loaded: &LoadedUndo, around_undo: [&Json; 2]) {
        for (capture, call) in loaded.capture_set.iter() {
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

impl LoadedUndo {
    /// Looks again at a decision that would send an undo call. `now` and `created` are the snapshots of the two capture
    /// sets.
    pub(super) fn reconsider(
        &self,
        decision: UndoDecision,
        now: &[Snapshot],
        created: &[Snapshot],
        run: &Run,
    ) -> UndoDecision {
        if self.is_unfinished_file_restore() || self.undo.calls.is_empty() {
            return decision;
        }
        if let Some(later) = self.kept_later.filter(|_| !run.request.force) {
            let cause = format!("step {later} has worked on the same thing since, and stays");
            let detail = format!("{cause}; undo that too, or rewind with `force` to write over it");
            match decision {
                UndoDecision::Send { .. } => return UndoDecision::Stop(StepReport::new(Class::Conflict, detail)),
                UndoDecision::Stop(report) if report.class == Class::Conflict => {
                    return UndoDecision::Stop(StepReport { detail, ..report });
                }
                _ => {}
            }
        }
        // It goes on record as forced even if the later step wrote the same value, or no rewind would know of the order.
        if let (Some(_), UndoDecision::Send { from, .. }) = (self.kept_later, &decision) {
            return UndoDecision::Send { from: *from, forced: true };
        }
        let change_to_created = || self.change_to_created(created, &run.own_changes, &run.rules.limits);
        let (from, found) = match decision {
            UndoDecision::Send { from: 0, forced: false } => {
                (0, self.overlap().or_else(|| self.written_field(now, &run.own_changes)).or_else(change_to_created))
            }
            UndoDecision::Send { from, forced: false } => (from, change_to_created()),
            UndoDecision::Lost { untouched } => {
                return UndoDecision::Lost { untouched: untouched && change_to_created().is_none() };
            }
            other => return other,
        };
        match found {
            None => decision,
            Some(_) if run.request.force => UndoDecision::Send { from, forced: true },
            Some(report) => UndoDecision::Stop(report),
        }
    }

    fn overlap(&self) -> Option<StepReport> {
        let other = self.overlapped.as_ref()?;
        let cause =
            format!("{other} worked on the same thing at the same time, and this undo could take its work back too");
        Some(conflict(&cause, Vec::new()))
    }

    /// Finds a later change to a field that the step changed. The undo may write it without reading its old value.
    fn written_field(&self, now: &[Snapshot], own_changes: &OwnChanges) -> Option<StepReport> {
        let now = self.capture_set.by_name(now);
        let since_step = [&self.after, &now];
        let by_step = [&self.before, &self.after];
        let changed = self.capture_set.leftovers(&[since_step], &[by_step], |call| own_changes.of(call));
        let differences: Vec<_> = changed.into_iter().map(|(_, leftover)| leftover.difference).collect();
        let differences = self.capture_set.redacted(differences, &self.redactor);
        (!differences.is_empty()).then(|| conflict("it has been changed since the step", differences))
    }

    fn change_to_created(&self, now: &[Snapshot], own_changes: &OwnChanges, limits: &Limits) -> Option<StepReport> {
        let unknown = |why: &str| {
            let cause = format!("there is no telling whether what the step made has been changed since: {why}");
            Some(conflict(&cause, Vec::new()))
        };
        let mut differences = Vec::new();
        for ((capture, call), now) in self.created.iter().zip(now) {
            let Some(after) = self.last_seen_created.get(&capture.name).or(self.after.get(&capture.name)) else {
                return unknown(&format!("the ledger has no `{}` snapshot to compare with", capture.name));
            };
            match now {
                Err(why) => return unknown(why),
                Ok((now, _)) if capture.is_error(now) && !capture.is_error(after) => {
                    return unknown(&format!("`{}` answers with an error", call.tool));
                }
                // An undo call that has been sent may be why it is gone, and then there is no edit left to lose.
                Ok((now, _)) if (self.done > 0 || self.lost.is_some()) && capture.is_absent(now) => {}
                Ok((now, _)) => {
                    differences.extend(capture.ignoring(own_changes.of(call)).differences(after, now, limits))
                }
            }
        }
        let differences = self.created.redacted(differences, &self.redactor);
        (!differences.is_empty()).then(|| conflict("what the step made has been changed since", differences))
    }
}
