//! Checks what a step's undo has left, and records how it ended.

use super::{Phase, Undoing};
use crate::base::error::Code;
use crate::base::time::Timestamp;
use crate::contract::UndoCheck;
use crate::exec::snapshot::Snapshot;
use crate::ledger::Note;
use crate::ledger::event::{Cause, CompensationFailed, Moment, StepCompensated};
use crate::machine::{Cx, ReadReply};
use crate::ops::rewind::{Class, Run, StepReport};

impl Undoing {
    /// Compares the snapshots from after the undo with those from before the step.
    pub(super) fn compare(&self, snapshots: &[Snapshot], run: &mut Run) -> Phase {
        let loaded = &self.loaded;
        let limits = &run.rules.limits;
        let now = loaded.capture_set.by_name(snapshots);
        let around_undo = match &loaded.incomplete {
            Some([before_undo, after_undo]) => [before_undo, after_undo],
            None => [self.seen_before(0).unwrap_or(&loaded.after), &now],
        };
        // Once older steps are undone, the paths that this undo reads are theirs to account for.
        let restored = if loaded.incomplete.is_some() { &now } else { &loaded.before };
        match loaded.capture_set.differences(restored, snapshots, &loaded.redactor, limits) {
            Ok(differences) if differences.is_empty() => {}
            Ok(differences) => {
                let no_effect = self.had_no_effect(snapshots, run);
                let report = self.record_unverified("things are not as they were before the step", no_effect, run);
                return Phase::Finished(StepReport { differences, ..report });
            }
            Err(why) => {
                return Phase::Finished(self.record_unverified(&format!("it could not be checked: {why}"), false, run));
            }
        }
        run.own_changes.note(loaded, around_undo);
        let Some(report) = loaded.not_back(&now, around_undo, &run.own_changes) else {
            return Phase::ComparingCreated(loaded.checked_by_captures(&now, around_undo[0], limits));
        };
        if loaded.incomplete.is_none() {
            self.record_snapshots(Moment::BeforeUndo, &self.seen_snapshots, &[], run);
            self.record_snapshots(Moment::AfterUndo, snapshots, &[], run);
        }
        self.record_failed_check(&report, false, run);
        Phase::Finished(report)
    }

    /// Says whether the undo's only call is seen to have done nothing, so that a later rewind may send it again.
    pub(super) fn had_no_effect(&self, now: &[Snapshot], run: &Run) -> bool {
        // Another session may have written the same value back.
        let is_alone = run.lease.overlapped.as_ref().is_none_or(|(step, _)| *step != self.step);
        let is_as_before = |seen| {
            let differences = self.loaded.capture_set.differences(seen, now, &self.loaded.redactor, &run.rules.limits);
            differences.is_ok_and(|differences| differences.is_empty())
        };
        is_alone && self.loaded.undo.calls.len() == 1 && self.seen_before(0).is_some_and(is_as_before)
    }

    /// Adds what the contract's `verification` read shows to what was `checked` before. The error says why it failed.
    pub(super) fn judge_verification(
        &self,
        checked: UndoCheck,
        reply: ReadReply,
        run: &Run,
    ) -> Result<UndoCheck, String> {
        let Some(verification) = &self.loaded.undo.verification else { return Ok(checked) };
        let is_blind = reply.as_ref().is_ok_and(|reply| self.loaded.read_the_same_before(&reply.result));
        let reply = reply.map(|reply| reply.result).map_err(|error| self.loaded.redactor.error(error));
        let shown = verification.judge(reply, &self.loaded.contract, &run.rules.limits)?;
        Ok(if checked == UndoCheck::Verified {
            checked
        } else if is_blind {
            UndoCheck::Unchecked("its verification gave the same answer before the undo".into())
        } else {
            shown
        })
    }

    /// Records the step as undone. It is `verified` only if something showed that, and no stray call may still land.
    pub(super) fn record_compensated(&self, cx: &Cx<'_>, mut checked: UndoCheck, run: &mut Run) -> StepReport {
        if let Some((_, other)) = run.lease.overlapped.take_if(|(step, _)| *step == self.step) {
            checked = UndoCheck::Unchecked(format!(
                "its undo ran at the same time as {other}, and may have written over that"
            ));
        }
        let may_stray = |until: &Timestamp| !self.loaded.is_file_restore && !run.rules.limits.is_past(*until, cx.now);
        let stray_until = cx.state.late_sends.get(&self.step).copied().filter(may_stray);
        let unchecked = if let UndoCheck::Unchecked(why) = checked { Some(Note::new(&why)) } else { None };
        let compensated = StepCompensated {
            by: None,
            had_no_undo: false,
            tool: Some(self.tool.clone()),
            stray_until,
            verified: unchecked.is_none() && stray_until.is_none(),
            unchecked,
        };
        run.lease.outbox.draft.push(self.step, compensated.clone());
        run.lease.outbox.released.push(self.released);
        StepReport::compensated(&compensated)
    }

    pub(super) fn record_unverified(&self, why: &str, no_effect: bool, run: &mut Run) -> StepReport {
        let report = StepReport::new(Class::Failed, format!("its undo ran, but {why}"));
        self.record_failed_check(&report, no_effect, run);
        report
    }

    pub(super) fn record_failed_check(&self, report: &StepReport, no_effect: bool, run: &mut Run) {
        let failed = CompensationFailed {
            call: None,
            error: Cause::new(Code::VerificationFailed, &report.detail),
            no_effect,
            rewind: run.lease.number,
            step_seq: self.step,
            tool: Some(self.tool.clone()),
            tool_error: false,
        };
        run.lease.outbox.draft.push(self.step, failed);
    }
}
