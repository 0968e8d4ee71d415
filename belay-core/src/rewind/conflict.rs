//! The conflicts that do not show in the paths which an undo reads.

use std::collections::BTreeMap;

use serde_json::Value;

use super::check::{Course, Loaded, conflict};
use super::{Run, StepReport};
use crate::contract::{Snapshot, changed_fields};
use crate::watch::{fingerprint, of_capture};
use crate::{Digest, Limits};

/// The fields, such as a revision, that this rewind's own undo calls have moved on, by capture call. To an older
/// step that made the thing, those are nobody's change.
#[derive(Debug, Default)]
pub(super) struct Bumped(BTreeMap<Digest, Vec<String>>);

impl Bumped {
    /// `around_undo` has the snapshots from right before the step's undo and right after it.
    pub(super) fn note(&mut self, loaded: &Loaded, around_undo: [&Value; 2]) {
        for (capture, call) in loaded.watch.iter() {
            let restored = of_capture(capture, [&loaded.before, around_undo[1]]);
            let Some((restored, undone)) = restored.zip(of_capture(capture, around_undo)) else { continue };
            let fields = changed_fields(restored, &[undone]);
            if !fields.is_empty() {
                let known = self.0.entry(fingerprint(call)).or_default();
                known.extend(fields);
                known.sort();
                known.dedup();
            }
        }
    }
}

impl Loaded {
    /// Looks again at a course that would begin the undo. `now` and `made` are the snapshots of the two watches.
    pub(super) fn reconsider(&self, course: Course, now: &[Snapshot], made: &[Snapshot], run: &Run) -> Course {
        if !matches!(course, Course::Send { from: 0, forced: false })
            || self.is_half_done()
            || self.undo.calls.is_empty()
        {
            return course;
        }
        let found = self
            .overlap()
            .or_else(|| self.written_field(now))
            .or_else(|| self.change_to_made(made, &run.bumped, &run.rules.limits));
        match found {
            None => course,
            Some(_) if run.request.force => Course::Send { from: 0, forced: true },
            Some(report) => Course::Stop(report),
        }
    }

    fn overlap(&self) -> Option<StepReport> {
        let other = self.overlapped.as_ref()?;
        let cause =
            format!("{other} worked on the same thing at the same time, and this undo could take its work back too");
        Some(conflict(&cause, Vec::new()))
    }

    /// Finds a later change to a field that the step changed, and that the undo names without reading its old value.
    fn written_field(&self, now: &[Snapshot]) -> Option<StepReport> {
        let now = self.watch.by_name(now);
        let changed =
            self.watch.leftovers(&[[&self.after, &now]], &[[&self.before, &self.after]], Some(&self.undo.keys()));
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
            let Some(after) = self.after.get(&*capture.name) else {
                return unknown(&format!("the ledger has no `{}` snapshot to compare with", capture.name));
            };
            match now {
                Err(why) => return unknown(why),
                Ok((now, _)) if capture.is_error(now) && !capture.is_error(after) => {
                    return unknown(&format!("`{}` answers with an error", call.tool));
                }
                Ok((now, _)) => {
                    let bumped = bumped.0.get(&fingerprint(call)).map_or(&[][..], Vec::as_slice);
                    differences.extend(capture.ignoring(bumped).differences(after, now, limits));
                }
            }
        }
        let differences = self.made.redacted(differences, &self.veil);
        (!differences.is_empty()).then(|| conflict("what the step made has been changed since", differences))
    }
}
