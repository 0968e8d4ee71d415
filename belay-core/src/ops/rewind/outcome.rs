//! Says what the snapshots from after an undo show. The last phases of [`undo`](super::undo) ask in this order:
//!
//! 1. If a [compared field](super::check) is not as it was before the step, the undo has **failed**. So it has if what
//!    the step created is just as it was, or if the contract's `verification` read says so.
//! 2. If any other field that the step or its undo changed is not back, the step is **incomplete**.
//! 3. Otherwise it is compensated: **verified** if some snapshot or read showed the undo, and **unchecked** if none
//!    could.

use std::collections::BTreeSet;

use super::check::LoadedUndo;
use super::conflict::OwnChanges;
use super::{Class, StepReport};
use crate::base::exact::Json;
use crate::base::limits::Limits;
use crate::contract::shows_null;
use crate::contract::{Capture, Leftover, UndoCheck};
use crate::exec::capture_set::of_capture;
use crate::exec::snapshot::Snapshot;
use crate::ledger::Note;
use crate::ledger::event::StepCompensated;
use crate::model::report::Intervention;

impl LoadedUndo {
    /// Reports what the step or its undo changed, and is not as it was before. What only others have changed is
    /// theirs, unless the undo has written over it. `around_undo` has the snapshots from right before the undo and
    /// right after it.
    pub(super) fn not_back(&self, now: &Json, around_undo: [&Json; 2], own_changes: &OwnChanges) -> Option<StepReport> {
        let [before_undo, after_undo] = around_undo;
        let by_step = [&self.before, &self.after];
        // Fields that someone else had changed since the step, and that the undo has changed again.
        let mut leftovers = Vec::new();
        if !self.is_forced && !self.is_file_restore {
            let by_others = [&self.after, before_undo];
            let since_undo_began = [before_undo, now];
            leftovers =
                self.capture_set.leftovers(&[since_undo_began, around_undo], &[by_others], |call| own_changes.of(call));
        }
        let overwrote = if leftovers.is_empty() { "and " } else { "wrote over a change made since the step, and " };
        // Fields that the step or its undo changed, and that were not back after the undo and are not back now.
        let not_back_now = [&self.before, now];
        let not_back_then = [&self.before, after_undo];
        let not_restored = self.capture_set.leftovers(&[not_back_now, not_back_then], &[by_step, around_undo], |_| &[]);
        if leftovers.is_empty() && not_restored.is_empty() {
            return None;
        }
        let advice = self.advice(&not_restored).unwrap_or_default();
        leftovers.extend(not_restored);
        let differences = leftovers.into_iter().map(|(_, leftover)| leftover.difference).collect();
        let detail = format!(
            "its undo ran, {overwrote}did not put everything back; mend that by hand, and rewind again{advice}"
        );
        Some(StepReport {
            differences: self.capture_set.redacted(differences, &self.redactor),
            ..StepReport::new(Class::Incomplete, detail)
        })
    }

    /// Returns the end of a sentence that gives the line which would exempt these fields, if there are any.
    fn advice(&self, leftovers: &[(&Capture, Leftover)]) -> Option<String> {
        let (capture, _) = leftovers.first()?;
        let own = leftovers.iter().filter(|(of, leftover)| of.name == capture.name && !leftover.field.is_empty());
        let fields: BTreeSet<_> = own.map(|(_, leftover)| leftover.field.as_str()).collect();
        if fields.is_empty() {
            return Some(String::new());
        }
        let fields = Vec::from_iter(fields).join(", ");
        Some(self.redactor.text(format!(
            ". If the server sets such a field by itself, name it in the capture `{}` for later sessions: `ignore: [{fields}]`",
            capture.name
        )))
    }

    /// Says what it proves that the captures are as they were before the step. `before_undo` is what they showed
    /// right before the undo.
    pub(super) fn checked_by_captures(&self, now: &Json, before_undo: &Json, limits: &Limits) -> UndoCheck {
        if self.unchanged {
            return UndoCheck::Verified;
        }
        if self.capture_set.is_empty() {
            let why = if self.undo.calls.is_empty() { "had no call to make, and " } else { "" };
            return UndoCheck::Unchecked(format!("its contract {why}gives nothing to check with"));
        }
        let captures = || self.capture_set.iter().map(|(capture, _)| capture);
        if let Some(capture) = captures().find(|capture| now.get(&capture.name).is_some_and(|it| capture.is_error(it)))
        {
            return UndoCheck::Unchecked(format!("`{}` answered with an error, which may be an outage", capture.tool));
        }
        let saw_undo = |capture: &Capture| {
            of_capture(capture, [before_undo, now])
                .is_some_and(|[then, now]| !capture.differences(then, now, limits).is_empty())
        };
        if self.saw_step(limits) || captures().any(saw_undo) {
            return UndoCheck::Verified;
        }
        UndoCheck::Unchecked("its captures saw no change from the step, so they cannot show the undo".into())
    }

    /// Says whether the captures show what the step did, and so would show what its undo does.
    pub(super) fn saw_step(&self, limits: &Limits) -> bool {
        self.capture_set.iter().any(|(capture, _)| {
            of_capture(capture, [&self.before, &self.after]).is_some_and(|pair| capture.has_changed(pair, limits))
        })
    }

    /// Says whether the contract has captures of its own for what the step created. If not, the verification is that.
    pub(super) fn has_captures_of_created(&self) -> bool {
        self.created.iter().any(|(capture, _)| !capture.is_verification())
    }

    /// Says whether what the step created is gone. The error says that the undo has left it just as it was.
    pub(super) fn is_created_gone(&self, now: &[Snapshot], limits: &Limits) -> Result<bool, String> {
        let now = self.created.by_name(now);
        let pairs = || self.created.iter().map(|(capture, _)| (capture, of_capture(capture, [&self.after, &now])));
        let is_same = |(capture, pair): (&Capture, Option<[&Json; 2]>)| {
            pair.is_some_and(|pair| !shows_null(pair[0]) && !capture.has_changed(pair, limits))
        };
        if pairs().all(is_same) {
            return Err("what the step made is just as it was".into());
        }
        let is_gone = |(_, pair): (&Capture, Option<[&Json; 2]>)| {
            pair.is_some_and(|[after, now]| !shows_null(after) && shows_null(now))
        };
        Ok(pairs().all(is_gone))
    }

    /// Says whether the verification's read gave this same answer before the undo, and so cannot show the undo.
    pub(super) fn read_the_same_before(&self, found: &Json) -> bool {
        let mut reads = self.created.iter().filter(|(capture, _)| capture.is_verification());
        let found = crate::contract::as_object(found.clone());
        reads.any(|(capture, _)| self.after.get(&capture.name).is_some_and(|after| after.is_same(&found)))
    }
}

impl StepReport {
    pub(super) fn compensated(compensated: &StepCompensated) -> Self {
        let StepCompensated { stray_until, verified, ref unchecked, ref by, .. } = *compensated;
        if let Some(by) = by {
            let reason = unchecked.as_ref().map(|reason| format!(": {}", reason.as_str())).unwrap_or_default();
            let report = Self::new(Class::Compensated, format!("unchecked: undone by hand, says {by}{reason}"));
            return Self { intervention: Some(Box::new(Intervention::UndoneBy(by.clone()))), ..report };
        }
        let detail = match stray_until {
            Some(until) => format!(
                "unchecked: a call was sent twice, and the first could land until {until}; look again after that"
            ),
            None if verified => "verified".into(),
            None => format!(
                "unchecked: {}",
                unchecked.as_ref().map_or("its contract gives nothing to check with", Note::as_str)
            ),
        };
        Self { verified, ..Self::new(Class::Compensated, detail) }
    }
}
