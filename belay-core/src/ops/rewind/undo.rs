//! Undoes one step: check for a conflict, ask policy, journal and make each call, and verify.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::check::{self, LoadedUndo, UndoDecision};
use super::lease::{HEARTBEAT, Lease, ReleasedKeys};
use super::lost::{self, Inquiry, InquiryResult};
use super::permit::UndoPermit;
use super::{Class, Run, StepReport};
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::id::ApprovalId;
use crate::base::time::Timestamp;
use crate::contract::{Checked, ToolCall};
use crate::exec::capture_set::snapshots_in;
use crate::exec::snapshot::Snapshot;
use crate::ledger::event::{
    Cause, CompensationExecuted, CompensationFailed, CompensationOvertaken, CompensationStarted, Means, Moment,
    RewindContinued, StepCompensated,
};
use crate::ledger::{Note, Payload, Stored};
use crate::machine::{Cx, Input, Suspend};
use crate::model::call_error::CallError;
use crate::model::tool::Request;
use crate::records::claim;
use crate::records::overlap::{self, Versions};
use crate::session::secret::ValueRole;
use crate::session::state::LostUndo;

#[derive(Debug)]
pub(super) struct Undoing {
    step: u64,
    released: ReleasedKeys,
    loaded: LoadedUndo,
    stage: Stage,
    /// The lost call that this rewind has looked into. That is done once.
    inquired: Option<usize>,
    checking_since: Option<Timestamp>,
    /// The snapshots from right before the call at this position.
    seen: Option<(usize, Value)>,
    /// The same, as they would be recorded.
    seen_snapshots: Vec<Snapshot>,
    /// What the step made, as the check that is under way has found it.
    made: Option<Vec<Snapshot>>,
    /// Why a forced rewind has no snapshot that it could save.
    unsaved: Option<String>,
    /// The tool's words, if this rewind's last call was answered with an error.
    refusal: String,
    /// What the undo calls may write over.
    expected: Option<Arc<Vec<Value>>>,
    /// Tells the first intent after a check whether another session has been at work since the check began.
    versions: Option<Versions>,
}

#[derive(Debug)]
enum Stage {
    Checking,
    /// With `sent`, the intent of the call at position `at` is on its way to the store.
    Journaling {
        at: usize,
        approval: Option<ApprovalId>,
        sent: bool,
    },
    Calling {
        at: usize,
        left: Duration,
        timeout: Duration,
    },
    /// A call was answered with an error, and the captures are being repeated.
    Rechecking {
        at: usize,
        error: CallError,
    },
    /// A call has no answer. With `fresh` this rewind made it, and so has checked the world and asked policy.
    Inquiring {
        inquiry: Box<Inquiry>,
        fresh: bool,
        report: StepReport,
    },
    /// A call failed after others worked. What they left is recorded, for the next rewind to check against.
    Interrupted(StepReport),
    Comparing,
    /// The captures have shown this much, and those of what the step made are being repeated.
    Following(Checked),
    Confirming {
        checked: Checked,
        asked: bool,
    },
    Finished(StepReport),
}

impl Undoing {
    pub(super) fn new(released: ReleasedKeys, loaded: LoadedUndo) -> Self {
        Self {
            step: released.step,
            released,
            loaded,
            stage: Stage::Checking,
            inquired: None,
            checking_since: None,
            seen: None,
            seen_snapshots: Vec::new(),
            made: None,
            unsaved: None,
            refusal: String::new(),
            expected: None,
            versions: None,
        }
    }

    pub(super) fn loaded(&self) -> &LoadedUndo {
        &self.loaded
    }

    /// Says whether an undo call is out, whose answer must reach the ledger.
    pub(super) fn is_calling(&self) -> bool {
        matches!(self.stage, Stage::Calling { .. } | Stage::Rechecking { .. })
    }

    pub(super) fn run(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Result<StepReport, Suspend> {
        loop {
            self.stage = match &mut self.stage {
                Stage::Checking => self.check(cx, run)?,
                Stage::Journaling { at, .. } if *at >= self.loaded.undo.calls.len() => Stage::Comparing,
                Stage::Journaling { .. } => self.journal(cx, run)?,
                Stage::Calling { .. } => self.wait(cx, run)?,
                Stage::Rechecking { at, error } => {
                    let (at, error) = (*at, error.clone());
                    let now = self.take_snapshots(cx, run)?;
                    let error = self.classify_error(at, error, &now, run);
                    self.receive(cx, at, Err(error), run)
                }
                Stage::Inquiring { .. } => self.inquire(cx, run)?,
                Stage::Interrupted(report) => {
                    let report = report.clone();
                    self.record_interruption(cx, run)?;
                    Stage::Finished(report)
                }
                Stage::Comparing => self.compare(cx, run)?,
                Stage::Following(checked) => {
                    let checked = checked.clone();
                    self.follow(cx, checked, run)?
                }
                Stage::Confirming { checked, .. } => {
                    let checked = checked.clone();
                    Stage::Finished(self.confirm(cx, checked, run)?)
                }
                Stage::Finished(report) => return Ok(report.clone()),
            };
        }
    }

    /// What has happened goes on record before any wait for a tool.
    fn take_snapshots(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Result<Vec<Snapshot>, Suspend> {
        if !self.loaded.capture_set.is_empty() {
            run.lease.flush(cx)?;
        }
        self.loaded.capture_set.take_snapshots(cx, &mut self.loaded.redactor, &run.rules.limits)
    }

    fn take_snapshots_of_made(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Result<Vec<Snapshot>, Suspend> {
        if !self.loaded.made.is_empty() {
            run.lease.flush(cx)?;
        }
        self.loaded.made.take_snapshots(cx, &mut self.loaded.redactor, &run.rules.limits)
    }

    fn note_versions(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Result<(), Suspend> {
        let mut versions = Versions::default();
        for thing in self.loaded.capture_set.things(&self.loaded.redactor) {
            // The end of the last undo call changes the record too.
            run.lease.flush(cx)?;
            versions.note(cx, thing)?;
        }
        self.versions = Some(versions);
        Ok(())
    }

    fn check(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Result<Stage, Suspend> {
        // What a forced undo writes over is saved first, and a digest would not bring it back.
        let in_full = run.request.force && self.unsaved.is_none();
        self.loaded.capture_set.in_full = in_full;
        self.loaded.made.in_full = in_full;
        if self.made.is_none() {
            self.made = Some(if self.loaded.may_send() { self.take_snapshots_of_made(cx, run)? } else { Vec::new() });
        }
        if self.checking_since.is_none() && self.loaded.may_send() {
            self.note_versions(cx, run)?;
        }
        // What a capture shows may be as old as the moment when it was asked for.
        let asked_at = *self.checking_since.get_or_insert(cx.now);
        let now = self.take_snapshots(cx, run)?;
        self.checking_since = None;
        self.loaded.capture_set.in_full = false;
        self.loaded.made.in_full = false;
        let made = self.made.take().unwrap_or_default();
        if in_full && let Some(why) = now.iter().find_map(|snapshot| snapshot.as_ref().err()) {
            // It may only be too large to keep, and have no conflict that would need forcing.
            self.unsaved = Some(why.clone());
            return Ok(Stage::Checking);
        }
        let is_over = |at| self.loaded.lost.as_ref().is_some_and(|lost| run.rules.limits.is_past(lost.deadline, at));
        let was_over = is_over(asked_at);
        if is_over(cx.now) && !was_over {
            return Ok(Stage::Checking);
        }
        let decision = self.loaded.decision(asked_at, &now, run.request.force, &run.rules.limits);
        let (at, forced) = match self.loaded.reconsider(decision, &now, &made, run) {
            UndoDecision::Send { from, forced } => (from, forced),
            UndoDecision::Verify => return Ok(Stage::Comparing),
            UndoDecision::Lost { untouched } => {
                let report = self.loaded.doubt();
                let Some(lost) = self.loaded.lost.clone() else { return Ok(Stage::Finished(report)) };
                return Ok(self.begin_inquiry(lost, untouched, false, report));
            }
            UndoDecision::Stop(report) => return Ok(Stage::Finished(report)),
        };
        if let Some(why) = self.unsaved.as_ref().filter(|_| forced) {
            let detail = format!("nothing was sent, because what it would write over cannot be saved: {why}");
            return Ok(Stage::Finished(StepReport::new(Class::Failed, detail)));
        }
        let resumes = self.loaded.is_half_done();
        // Before its deadline the lost call is only sent again, and nothing is said of what came of it.
        if let Some(lost) = self.loaded.lost.take_if(|_| was_over && !resumes) {
            run.lease.outbox.push(self.step, lost::resolved(lost.call, false, Means::Capture));
            run.lease.found_unapplied = Some((self.step, lost.call));
        }
        self.loaded.restarts += u64::from(at < self.loaded.done);
        let next = self.permit(cx, run, at)?;
        let seen = self.loaded.capture_set.by_name(&now);
        // Half-done work hides a person's change from the captures, so the tool has to tell the two apart.
        self.expected = Some(if resumes && !forced {
            snapshots_in(&[&self.loaded.after, &self.loaded.saved])
        } else {
            snapshots_in(&[&seen])
        });
        self.seen = (!now.is_empty()).then_some((at, seen));
        if forced && !matches!(next, Stage::Finished(_)) {
            self.loaded.is_forced = true;
            let LoadedUndo { capture_set, made: made_set, redactor, .. } = &self.loaded;
            capture_set.record(self.step, Moment::Overwritten, &now, redactor, &mut run.lease.outbox);
            made_set.record(self.step, Moment::Overwritten, &made, redactor, &mut run.lease.outbox);
        }
        self.seen_snapshots = now;
        Ok(next)
    }

    fn record_interruption(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Result<(), Suspend> {
        if self.made.is_none() {
            self.made = Some(self.take_snapshots_of_made(cx, run)?);
        }
        let now = self.take_snapshots(cx, run)?;
        let made = self.made.take().unwrap_or_default();
        let LoadedUndo { capture_set, made: made_set, redactor, .. } = &self.loaded;
        capture_set.record(self.step, Moment::Interrupted, &now, redactor, &mut run.lease.outbox);
        made_set.record(self.step, Moment::Interrupted, &made, redactor, &mut run.lease.outbox);
        Ok(())
    }

    /// Says what the captures make of the error that the call at `at` was answered with.
    fn classify_error(&self, at: usize, error: CallError, now: &[Snapshot], run: &Run) -> CallError {
        let seen = self.seen.as_ref().filter(|(before, _)| *before == at);
        if seen.is_some_and(|(_, seen)| self.loaded.capture_set.shows_change(seen, now, &run.rules.limits)) {
            return CallError::lost(format!("it answered with an error, yet something changed: {error}"));
        }
        // The last call has to bring the captures back. An earlier one may have an effect that they cannot see.
        let would_show = at + 1 == self.loaded.undo.calls.len() && self.loaded.saw_step(&run.rules.limits);
        let is_unchanged =
            |(_, seen): &(usize, Value)| self.loaded.capture_set.shows_no_change(seen, now, &run.rules.limits);
        if would_show && self.seen.as_ref().is_some_and(is_unchanged) { error.into_rejection() } else { error }
    }

    /// Says whether the world is as it was right before the call at `at`, if that can be told.
    fn is_as_seen(&self, at: usize, now: &[Snapshot], run: &Run) -> Option<bool> {
        let (_, seen) = self.seen.as_ref().filter(|(before, _)| *before == at)?;
        Some(self.loaded.capture_set.differences(seen, now, &self.loaded.redactor, &run.rules.limits).ok()?.is_empty())
    }

    fn permit(&self, cx: &mut Cx<'_>, run: &mut Run, at: usize) -> Result<Stage, Suspend> {
        let calls = self.loaded.undo.calls.get(at..).unwrap_or_default();
        let permit = UndoPermit::new(cx, self.step, calls, &mut run.pinned, &run.rules)?;
        Ok(match permit.authorize(cx, &run.rules, &self.loaded.redactor, Some(&mut run.lease.outbox)) {
            Ok(approval) => Stage::Journaling { at, approval, sent: false },
            Err(report) => Stage::Finished(report),
        })
    }

    fn begin_inquiry(&mut self, lost: LostUndo, may_resend: bool, fresh: bool, report: StepReport) -> Stage {
        if self.inquired.replace(lost.call) == Some(lost.call) {
            return Stage::Finished(report);
        }
        Stage::Inquiring { inquiry: Inquiry::new(lost, may_resend).into(), fresh, report }
    }

    fn inquire(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Result<Stage, Suspend> {
        let Stage::Inquiring { inquiry, fresh, report } = &mut self.stage else { return Err(wrong_stage()) };
        let (at, fresh) = (inquiry.call(), *fresh);
        let Some(call) = &self.loaded.undo.calls.get(at).cloned() else { return Ok(Stage::Finished(report.clone())) };

        let send = |at| Ok(Stage::Journaling { at, approval: None, sent: false });
        match inquiry.run(cx, run, self.step, call)? {
            InquiryResult::Nothing => Ok(Stage::Finished(report.clone())),
            InquiryResult::Resend if fresh => send(at),
            InquiryResult::Resend => self.permit(cx, run, at),
            InquiryResult::Known { applied } => {
                run.lease.outbox.push(self.step, lost::resolved(at, applied, Means::Reconcile));
                run.lease.found_unapplied = (!applied).then_some((self.step, at));
                self.loaded.settle(applied);
                if !fresh {
                    return Ok(if self.loaded.is_all_sent() { Stage::Comparing } else { Stage::Checking });
                }
                if applied || inquiry.may_resend() {
                    return send(at + usize::from(applied));
                }
                let report =
                    StepReport { class: Class::Failed, detail: failed(&call.tool, &self.refusal), ..report.clone() };
                Ok(if at > 0 { Stage::Interrupted(report) } else { Stage::Finished(report) })
            }
        }
    }

    fn journal(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Result<Stage, Suspend> {
        let Stage::Journaling { at, approval, sent } = &mut self.stage else { return Err(wrong_stage()) };
        let (at, call) = (*at, &self.loaded.undo.calls[*at]);
        let (timeout, started) =
            (timeout(call, run)?, cx.state.lost_undos.get(&self.step).filter(|lost| lost.call == at));
        let Some(durable) = run.lease.commit_proof.take().filter(|_| *sent) else {
            *sent = false;
            // The rewind that sent the lost call may have recorded its answer since the history was read.
            if started.is_none() && self.loaded.lost.as_ref().is_some_and(|lost| lost.call == at) {
                let detail = "the answer to its undo has just come in; rewind again to go on from there";
                return Ok(Stage::Finished(StepReport::new(Class::Indeterminate, detail)));
            }
            let mut draft = run.lease.proceed(cx)?;
            claim::mark_undoing(cx, self.step, self.released.key, &mut draft)?;
            let (approval_id, deadline, held_until) = (approval.clone(), cx.now.plus(timeout), Lease::held_until(cx));
            let limits = &run.rules.limits;
            if let Some(versions) = &self.versions {
                let met = versions.enter(cx, self.step, deadline, limits, &mut draft)?;
                if let Some(other) = met.filter(|other| other.session != *cx.session && !run.request.force) {
                    let cause = format!("{other} has been at work on the same thing during the check");
                    return Ok(Stage::Finished(check::conflict(&cause, Vec::new())));
                }
            } else {
                for thing in self.loaded.capture_set.things(&self.loaded.redactor) {
                    overlap::enter(cx, thing, None, self.step, deadline, limits, &mut draft)?;
                }
            }
            // A call that was answered and did nothing needs a new key, or the upstream would only repeat its answer.
            let parts = [self.step, at as u64, self.loaded.restarts].map(u64::to_le_bytes).concat();
            let key =
                started.and_then(|lost| lost.key).or(Some(Digest::of_parts(&[cx.session.as_str().as_bytes(), &parts])));
            draft.push(
                self.step,
                CompensationStarted { approval_id, call: at, deadline, held_until, key, tool: call.tool.clone() },
            );
            *sent = true;
            return Err(Suspend::Commit(draft));
        };
        self.versions = None;
        let Some(started) =
            started.filter(|started| cx.now < started.deadline && !cx.answered() && run.lease.is_current(cx))
        else {
            return Ok(self.receive(cx, at, Err(CallError::not_sent("the store confirmed its intent too late")), run));
        };
        let idempotency_key = started.key.map(|key| key.to_string().into());
        let request = Request { idempotency_key, expected: self.expected.clone(), ..call.request() };
        let left = cx.now.until(started.deadline).min(timeout);
        let wait = left.min(HEARTBEAT);
        self.stage = Stage::Calling { at, left: left - wait, timeout };
        Err(Suspend::Dispatch(durable, request, wait))
    }

    fn wait(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Result<Stage, Suspend> {
        let Stage::Calling { at, left, timeout } = &mut self.stage else { return Err(wrong_stage()) };
        let (at, timeout) = (*at, *timeout);
        match cx.input() {
            Some(Input::Reply(Err(error))) => {
                let call = &self.loaded.undo.calls[at];
                let (of_tool, limits) = (lost::contract(call, run)?, &run.rules.limits);
                let error = error.rejected_if(|error| {
                    self.loaded.contract.undo_is_rejected_by(&call.tool, error, limits)
                        || of_tool.is_some_and(|contract| contract.is_rejected_by(error, limits))
                });
                let is_answer = matches!(error, CallError::Rejected(_)) || error.is_tool_error();
                if is_answer && self.seen.as_ref().is_some_and(|(before, _)| *before == at) {
                    return Ok(Stage::Rechecking { at, error });
                }
                return Ok(self.receive(cx, at, Err(error), run));
            }
            Some(Input::Reply(Ok(reply))) => return Ok(self.receive(cx, at, Ok(reply.result), run)),
            Some(_) if left.is_zero() => return Ok(self.receive(cx, at, Err(CallError::silent(timeout)), run)),
            _ => {}
        }
        if run.lease.commit_proof.take().is_none() && run.lease.is_held(cx) && !cx.answered() {
            let mut draft = run.lease.proceed(cx)?;
            draft.push(None, RewindContinued { held_until: Lease::held_until(cx) });
            return Err(Suspend::Commit(draft));
        }
        let wait = HEARTBEAT.min(*left);
        *left -= wait;
        Err(Suspend::Await(wait))
    }

    fn receive(&mut self, cx: &Cx<'_>, at: usize, reply: Result<Value, CallError>, run: &mut Run) -> Stage {
        let may_have_acted = matches!(reply, Ok(_) | Err(CallError::Lost(_)));
        if may_have_acted && !self.loaded.is_resumable && !run.lease.is_current(cx) {
            let tool = self.loaded.undo.calls[at].tool.clone();
            run.lease.late = Some((self.step, CompensationOvertaken { call: at, rewind: run.lease.number, tool }));
        }
        let is_running =
            reply.as_ref().is_err_and(|error| matches!(error, CallError::Lost(_)) && !error.is_tool_error());
        let is_resent = cx.state.lost_undos.get(&self.step).is_some_and(LostUndo::is_resent);
        if !is_running && !is_resent {
            run.lease.leaving = Some((self.step, self.loaded.capture_set.things(&self.loaded.redactor)));
        }
        let (step, tool, rewind, outbox) =
            (self.step, &self.loaded.undo.calls[at].tool, run.lease.number, &mut run.lease.outbox);
        let started = cx.state.lost_undos.get(&step).filter(|lost| lost.call == at);
        let error = match reply {
            Ok(mut result) => {
                let kept = Payload::of(&mut result, run.rules.limits.result());
                let Stored { blob, inline: result } = kept
                    .map(|payload| outbox.store(&self.loaded.redactor.redact(ValueRole::Private, &payload)))
                    .unwrap_or_default();
                outbox.push(step, CompensationExecuted { blob, call: at, result, step_seq: step, tool: tool.clone() });
                return Stage::Journaling { at: at + 1, approval: None, sent: false };
            }
            Err(error) => self.loaded.redactor.error(error),
        };

        let is_open = is_resent || matches!(error, CallError::Lost(_));
        let report = match &error {
            _ if is_open && self.loaded.is_resumable => {
                let detail = format!("its undo `{tool}` has not finished: {error}; rewind again to go on from there");
                StepReport::new(Class::Failed, detail)
            }
            CallError::Lost(cause) => check::lost(tool, cause),
            _ if is_resent => check::lost(tool, &format!("sending it again failed: {error}")),
            _ => StepReport::new(Class::Failed, failed(tool, &error.to_string())),
        };
        let code = if is_open { Code::StepIndeterminate } else { Code::CompensationFailed };
        let tool_error = error.is_tool_error() && !is_resent;
        let cause = Cause { upstream_status: error.status(), ..Cause::new(code, &report.detail) };
        outbox.push(
            step,
            CompensationFailed { call: Some(at), error: cause, no_effect: false, rewind, step_seq: step, tool_error },
        );
        match started.cloned() {
            Some(mut lost) if is_open && !self.loaded.is_resumable => {
                if tool_error {
                    lost.end();
                    self.refusal = error.to_string();
                }
                // After an error, the same call at once would most likely get the same error.
                self.begin_inquiry(lost, !tool_error, true, report)
            }
            _ if !is_open && at > 0 => Stage::Interrupted(report),
            _ => Stage::Finished(report),
        }
    }

    fn compare(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> Result<Stage, Suspend> {
        let snapshots = self.take_snapshots(cx, run)?;
        let (loaded, limits) = (&self.loaded, &run.rules.limits);
        let now = loaded.capture_set.by_name(&snapshots);
        let seen = self.seen.as_ref().filter(|(at, _)| *at == 0).map(|(_, seen)| seen);
        let around_undo = match &loaded.incomplete {
            Some([before_undo, after_undo]) => [before_undo, after_undo],
            None => [seen.unwrap_or(&loaded.after), &now],
        };
        // Once older steps are undone, the paths that this undo reads are theirs to account for.
        let restored = if loaded.incomplete.is_some() { &now } else { &loaded.before };
        match loaded.capture_set.differences(restored, &snapshots, &loaded.redactor, limits) {
            Ok(differences) if differences.is_empty() => {}
            Ok(differences) => {
                // Another session may have written the same value back.
                let is_alone = run.lease.overlapped.as_ref().is_none_or(|(step, _)| *step != self.step);
                let no_effect =
                    is_alone && loaded.undo.calls.len() == 1 && self.is_as_seen(0, &snapshots, run) == Some(true);
                let report = self.unverified("things are not as they were before the step", no_effect, run);
                return Ok(Stage::Finished(StepReport { differences, ..report }));
            }
            Err(why) => {
                return Ok(Stage::Finished(self.unverified(&format!("it could not be checked: {why}"), false, run)));
            }
        }
        run.own_changes.note(loaded, around_undo);
        let Some(report) = loaded.not_back(&now, around_undo, &run.own_changes) else {
            return Ok(Stage::Following(loaded.checked_by_captures(&now, around_undo[0], limits)));
        };
        if loaded.incomplete.is_none() {
            let outbox = &mut run.lease.outbox;
            loaded.capture_set.record(self.step, Moment::BeforeUndo, &self.seen_snapshots, &loaded.redactor, outbox);
            loaded.capture_set.record(self.step, Moment::AfterUndo, &snapshots, &loaded.redactor, outbox);
        }
        self.record_failed_check(&report, false, run);
        Ok(Stage::Finished(report))
    }

    fn follow(&mut self, cx: &mut Cx<'_>, mut checked: Checked, run: &mut Run) -> Result<Stage, Suspend> {
        if self.loaded.captures_made() {
            let now = self.take_snapshots_of_made(cx, run)?;
            match self.loaded.is_made_gone(&now, &run.rules.limits) {
                Ok(true) => checked = Checked::Verified,
                Ok(false) => {}
                Err(why) => return Ok(Stage::Finished(self.unverified(&why, false, run))),
            }
        }
        Ok(Stage::Confirming { checked, asked: false })
    }

    fn confirm(&mut self, cx: &mut Cx<'_>, mut checked: Checked, run: &mut Run) -> Result<StepReport, Suspend> {
        if let Some(verification) = &self.loaded.undo.verification {
            let Some(reply) = cx.reply().filter(|_| matches!(self.stage, Stage::Confirming { asked: true, .. })) else {
                run.lease.flush(cx)?;
                self.stage = Stage::Confirming { checked, asked: true };
                return Err(Suspend::Read(verification.call.request(), timeout(&verification.call, run)?));
            };
            let is_blind = reply.as_ref().is_ok_and(|found| self.loaded.read_the_same_before(found));
            let reply = reply.map_err(|error| self.loaded.redactor.error(error));
            match verification.judge(reply, &self.loaded.contract, &run.rules.limits) {
                Err(why) => return Ok(self.unverified(&why, false, run)),
                Ok(_) if checked == Checked::Verified => {}
                Ok(_) if is_blind => {
                    checked = Checked::Unchecked("its verification gave the same answer before the undo".into());
                }
                Ok(shown) => checked = shown,
            }
        }
        if let Some((_, other)) = run.lease.overlapped.take_if(|(step, _)| *step == self.step) {
            checked =
                Checked::Unchecked(format!("its undo ran at the same time as {other}, and may have written over that"));
        }
        let may_stray = |until: &Timestamp| !self.loaded.is_resumable && !run.rules.limits.is_past(*until, cx.now);
        let stray_until = cx.state.late_sends.get(&self.step).copied().filter(may_stray);
        let unchecked = if let Checked::Unchecked(why) = checked { Some(Note::new(&why)) } else { None };
        let compensated =
            StepCompensated { stray_until, verified: unchecked.is_none() && stray_until.is_none(), unchecked };
        run.lease.outbox.push(self.step, compensated.clone());
        run.lease.released.push(self.released);
        Ok(StepReport::compensated(&compensated))
    }

    fn unverified(&self, why: &str, no_effect: bool, run: &mut Run) -> StepReport {
        let report = StepReport::new(Class::Failed, format!("its undo ran, but {why}"));
        self.record_failed_check(&report, no_effect, run);
        report
    }

    fn record_failed_check(&self, report: &StepReport, no_effect: bool, run: &mut Run) {
        let error = Cause::new(Code::VerificationFailed, &report.detail);
        let (rewind, step_seq) = (run.lease.number, self.step);
        run.lease
            .outbox
            .push(self.step, CompensationFailed { call: None, error, no_effect, rewind, step_seq, tool_error: false });
    }
}

fn failed(tool: &str, error: &str) -> String {
    format!("its undo `{tool}` failed: {error}; rewind again once that is mended")
}

fn wrong_stage() -> Suspend {
    Error::impossible("an undo is at another stage").into()
}

fn timeout(call: &ToolCall, run: &mut Run) -> Result<Duration, Error> {
    Ok(run
        .pinned
        .all(&call.tool)?
        .iter()
        .filter_map(|contract| contract.timeout)
        .max()
        .unwrap_or(run.rules.limits.deadline))
}
