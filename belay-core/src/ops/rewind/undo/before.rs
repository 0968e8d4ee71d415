//! Looks at the world before a step's undo, and decides whether and from which call it may go on.

use super::{ConflictCheck, LostUndoCall, Phase, Undoing};
use crate::base::error::Error;
use crate::base::exact::Json;
use crate::base::time::Timestamp;
use crate::exec::capture_set::snapshots_in;
use crate::ledger::event::{Moment, ResolvedBy};
use crate::machine::{Cx, PollResult};
use crate::ops::rewind::check::UndoDecision;
use crate::ops::rewind::permit::UndoPermit;
use crate::ops::rewind::{Class, Run, StepReport};
use crate::records::overlap::Versions;
use std::task::{Poll, ready};

impl Undoing {
    pub(super) fn note_versions(&self, cx: &mut Cx<'_>, run: &mut Run) -> PollResult<Versions> {
        let mut versions = Versions::default();
        for thing in self.loaded.capture_set.things(cx, &self.loaded.redactor) {
            // The end of the last undo call changes the record too.
            ready!(run.lease.flush(cx))?;
            ready!(versions.note(cx, thing))?;
        }
        Poll::Ready(Ok(versions))
    }

    /// Says whether new snapshots would be of more use than those of this check. Each reason comes up once at most.
    pub(super) fn must_check_again(&mut self, cx: &Cx<'_>, check: &ConflictCheck, run: &Run) -> bool {
        let was_in_full = self.loaded.capture_set.in_full;
        self.keep_snapshots_in_full(false);
        // A snapshot may only be too large to keep. A digest can then still show that there is no conflict to force.
        if was_in_full
            && let Some(why) = check.now.iter().chain(&check.created).find_map(|snapshot| snapshot.as_ref().err())
        {
            self.unsaved = Some(why.clone());
            return true;
        }
        // Snapshots from after a lost call's deadline prove more.
        !self.is_lost_call_over(check.asked_at, run) && self.is_lost_call_over(cx.now, run)
    }

    pub(super) fn is_lost_call_over(&self, at: Timestamp, run: &Run) -> bool {
        self.loaded.lost.as_ref().is_some_and(|lost| run.rules.limits.is_past(lost.deadline, at))
    }

    /// Decides whether and where the undo may go on.
    pub(super) fn check(&mut self, cx: &mut Cx<'_>, check: ConflictCheck, run: &mut Run) -> Result<Phase, Error> {
        let decision = self.loaded.decision(check.asked_at, &check.now, run.request.force, &run.rules.limits);
        Ok(match self.loaded.reconsider(decision, &check.now, &check.created, run) {
            UndoDecision::Send { from, forced } => self.prepare_to_send(cx, from, forced, check, run)?,
            UndoDecision::Verify => Phase::Comparing,
            UndoDecision::Lost { untouched } => {
                let report = self.loaded.lost_report();
                match self.loaded.lost.clone() {
                    Some(lost) => {
                        self.start_inquiry(LostUndoCall { lost, may_resend: untouched, is_own: false, report })
                    }
                    None => Phase::Finished(report),
                }
            }
            UndoDecision::Stop(report) => Phase::Finished(report),
        })
    }

    /// Asks policy about the calls from `at` on, and saves what they would write over if they are forced.
    pub(super) fn prepare_to_send(
        &mut self,
        cx: &mut Cx<'_>,
        at: usize,
        is_forced: bool,
        check: ConflictCheck,
        run: &mut Run,
    ) -> Result<Phase, Error> {
        let ConflictCheck { asked_at, now, created } = check;
        if is_forced && let Some(why) = &self.unsaved {
            let detail = format!("nothing was sent, because what it would write over cannot be saved: {why}");
            return Ok(Phase::Finished(StepReport::new(Class::Failed, detail)));
        }
        let is_unfinished_file_restore = self.loaded.is_unfinished_file_restore();
        // Before its deadline the lost call is only sent again, and nothing is said of what came of it.
        let is_found_unapplied = self.is_lost_call_over(asked_at, run) && !is_unfinished_file_restore;
        if let Some(lost) = self.loaded.lost.take_if(|_| is_found_unapplied) {
            self.record_settled(lost.call, false, ResolvedBy::Capture, run);
        }
        self.loaded.restarts += u64::from(at < self.loaded.done);
        let next = self.ask_policy(cx, at, run)?;
        let seen = self.loaded.capture_set.by_name(&now);
        // Half-done work hides a person's change from the captures, so the tool has to tell the two apart.
        self.may_overwrite = Some(if is_unfinished_file_restore && !is_forced {
            snapshots_in(&[&self.loaded.after, self.loaded.overwritten.as_ref().unwrap_or(&Json::Null)])
        } else {
            snapshots_in(&[&seen])
        });
        self.seen = (!now.is_empty()).then_some((at, seen));
        if is_forced && !matches!(next, Phase::Finished(_)) {
            self.loaded.is_forced = true;
            self.record_snapshots(Moment::Overwritten, &now, &created, run);
        }
        self.seen_snapshots = now;
        Ok(next)
    }

    /// Asks about all the calls from `at` on.
    pub(super) fn ask_policy(&self, cx: &mut Cx<'_>, at: usize, run: &mut Run) -> Result<Phase, Error> {
        let calls = self.loaded.undo.calls.get(at..).unwrap_or_default();
        let permit = UndoPermit::new(cx, self.step, calls, run.pinned.at(self.step)?, &run.rules)?;
        Ok(match permit.authorize(cx, &run.rules, &self.loaded.redactor, Some(&mut run.lease.outbox.draft)) {
            Ok(approval) => Phase::DraftingIntent { at, approval },
            Err(report) => Phase::Finished(report),
        })
    }

    /// Returns what the captures showed right before the call at `at`, if they were made then.
    pub(super) fn seen_before(&self, at: usize) -> Option<&Json> {
        self.seen.as_ref().filter(|(before, _)| *before == at).map(|(_, seen)| seen)
    }
}
