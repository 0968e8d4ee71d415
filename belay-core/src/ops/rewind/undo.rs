//! Undoes one step: checks for a conflict, asks policy, journals and makes each undo call, and verifies.
//!
//! Each undo call has an intent of its own, as a mutation does. Its result goes to the lease's outbox, and is committed
//! before any other tool is called.

use serde_json::Value;
use std::mem;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use super::check::{self, LoadedUndo, UndoDecision};
use super::lease::{HEARTBEAT, Lease, ReleasedKeys};
use super::permit::UndoPermit;
use super::{Class, Run, StepReport};
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::exact::{Json, Object};
use crate::base::id::ApprovalId;
use crate::base::time::Timestamp;
use crate::contract::{Contract, ToolCall, UndoCheck};
use crate::exec;
use crate::exec::capture_set::snapshots_in;
use crate::exec::inquiry::{Inquiry, LostCall, Settlement};
use crate::exec::snapshot::Snapshot;
use crate::lang::expr::Scope;
use crate::ledger::event::{
    Cause, CompensationExecuted, CompensationFailed, CompensationOvertaken, CompensationStarted, Moment, ResolvedBy,
    RewindContinued, StepCompensated, StepResolved,
};
use crate::ledger::{Note, Payload, Stored};
use crate::machine::{CommitStatus, Cx, DispatchReply, DurableIntent, Handle, PollResult, ReadReply};
use crate::model::call_error::CallError;
use crate::model::tool::Request;
use crate::records::claim;
use crate::records::overlap::{self, Versions};
use crate::session::secret::ValueRole;
use crate::session::state::OpenUndo;

#[derive(Debug)]
pub(super) struct Undoing {
    step: u64,
    released: ReleasedKeys,
    loaded: LoadedUndo,
    phase: Phase,
    inquiry: Inquiry,
    /// The position of the lost call that this rewind has looked into. That is done once.
    inquired: Option<usize>,
    /// The position of the first call after the last check, and what that check saw, by name.
    seen: Option<(usize, Json)>,
    /// The same snapshots, as they would be recorded.
    seen_snapshots: Vec<Snapshot>,
    /// What the step created, as the round of captures that is under way has found it.
    created_snapshots: Vec<Snapshot>,
    /// Why a forced rewind has no snapshot that it could save.
    unsaved: Option<String>,
    /// The tool's words, if this rewind's last call was answered with an error.
    tool_error: String,
    /// What the undo calls may write over.
    may_overwrite: Option<Arc<Vec<Value>>>,
    /// Tells the first intent after a check whether another session has been at work since the check began.
    versions: Option<Versions>,
}

/// `at` is the position of a call among the step's undo calls.
#[derive(Clone, Debug)]
enum Phase {
    // The check for conflicts.
    CheckingCreated,
    NotingVersions,
    /// What the captures show may be as old as `asked_at`.
    Checking {
        asked_at: Timestamp,
    },

    // Each undo call.
    DraftingIntent {
        at: usize,
        approval: Option<ApprovalId>,
    },
    Journaling {
        at: usize,
        approval: Option<ApprovalId>,
        commit: Handle<Option<DurableIntent>>,
    },
    Calling(CallOut, Handle<DispatchReply>),
    /// The call is still running, and the lease is due to be renewed.
    DraftingHeartbeat(CallOut),
    CommittingHeartbeat(CallOut, Handle<CommitStatus>),
    /// The call was answered with an error, and the captures are being repeated to see whether it had an effect.
    Rechecking {
        at: usize,
        error: CallError,
    },
    /// Nobody knows what came of a call.
    Inquiring(Box<LostUndoCall>),
    /// A call failed after others worked. What they left is recorded, for the next rewind to check against.
    InterruptedCreated(StepReport),
    Interrupted(StepReport),

    // The check that all is back. Each phase has what the ones before it have shown.
    Comparing,
    ComparingCreated(UndoCheck),
    /// The contract's `verification` read is to be sent, if it has one.
    Verifying(UndoCheck),
    AwaitingVerification(UndoCheck, Handle<ReadReply>),

    Finished(StepReport),
}

/// The snapshots of a check for conflicts.
struct ConflictCheck {
    asked_at: Timestamp,
    now: Vec<Snapshot>,
    created: Vec<Snapshot>,
}

/// An undo call that has been sent.
#[derive(Clone, Copy, Debug)]
struct CallOut {
    at: usize,
    /// How much longer it is waited for, after the wait that is under way.
    time_left: Duration,
    timeout: Duration,
}

#[derive(Clone, Debug)]
struct LostUndoCall {
    lost: OpenUndo,
    /// Sending the call again would write over nobody's change.
    may_resend: bool,
    /// This rewind sent it, and so has checked the world and asked policy already.
    is_own: bool,
    /// What is reported if nothing can be found out.
    report: StepReport,
}

impl Undoing {
    pub(super) fn new(released: ReleasedKeys, loaded: LoadedUndo) -> Self {
        Self {
            step: released.step,
            released,
            loaded,
            phase: Phase::CheckingCreated,
            inquiry: Inquiry::default(),
            inquired: None,
            seen: None,
            seen_snapshots: Vec::new(),
            created_snapshots: Vec::new(),
            unsaved: None,
            tool_error: String::new(),
            may_overwrite: None,
            versions: None,
        }
    }

    pub(super) fn loaded(&self) -> &LoadedUndo {
        &self.loaded
    }

    /// Says whether an undo call is out, whose answer must reach the ledger.
    pub(super) fn is_calling(&self) -> bool {
        matches!(
            self.phase,
            Phase::Calling(..)
                | Phase::DraftingHeartbeat(_)
                | Phase::CommittingHeartbeat(..)
                | Phase::Rechecking { .. }
        )
    }

    pub(super) fn run(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> PollResult<StepReport> {
        loop {
            self.phase = match self.phase.clone() {
                Phase::CheckingCreated => {
                    // What is saved must not share a link with the step before, or erasing that step would take it too.
                    if run.request.force {
                        ready!(run.lease.flush(cx))?;
                    }
                    // What a forced undo writes over is saved first, and a digest would not bring it back.
                    self.keep_snapshots_in_full(run.request.force && self.unsaved.is_none());
                    if self.loaded.may_send() {
                        self.created_snapshots = ready!(self.take_snapshots_of_created(cx, run))?;
                        Phase::NotingVersions
                    } else {
                        Phase::Checking { asked_at: cx.now }
                    }
                }
                Phase::NotingVersions => {
                    self.versions = Some(ready!(self.note_versions(cx, run))?);
                    Phase::Checking { asked_at: cx.now }
                }
                Phase::Checking { asked_at } => {
                    let now = ready!(self.take_snapshots(cx, run))?;
                    let check = ConflictCheck { asked_at, now, created: mem::take(&mut self.created_snapshots) };
                    if self.must_check_again(cx, &check, run) {
                        Phase::CheckingCreated
                    } else {
                        self.check(cx, check, run)?
                    }
                }

                Phase::DraftingIntent { at, .. } if at >= self.loaded.undo.calls.len() => Phase::Comparing,
                Phase::DraftingIntent { at, approval } => ready!(self.commit_intent(cx, at, approval, run))?,
                Phase::Journaling { at, approval, commit } => match ready!(cx.reply(commit)) {
                    Some(intent) => {
                        run.lease.clear_outbox();
                        self.versions = None;
                        self.dispatch(cx, at, intent, run)?
                    }
                    None => Phase::DraftingIntent { at, approval },
                },
                Phase::Calling(call, reply) => match ready!(cx.reply(reply)) {
                    DispatchReply::Ended(Ok(reply)) => self.record_reply(cx, call.at, Ok(reply.result), run),
                    DispatchReply::Ended(Err(error)) | DispatchReply::Unsent(_, error) => {
                        self.receive_error(cx, call.at, error, run)?
                    }
                    DispatchReply::Silence if call.time_left.is_zero() => {
                        self.record_reply(cx, call.at, Err(CallError::timed_out(call.timeout)), run)
                    }
                    DispatchReply::Silence => Phase::DraftingHeartbeat(call),
                },
                Phase::DraftingHeartbeat(call) if !run.lease.is_held(cx) || cx.was_caller_answered() => {
                    call.wait_longer(cx)
                }
                Phase::DraftingHeartbeat(call) => {
                    let mut draft = ready!(run.lease.draft_as_holder(cx))?;
                    draft.push(None, RewindContinued { held_until: Lease::renewed_until(cx) });
                    Phase::CommittingHeartbeat(call, cx.commit(draft))
                }
                Phase::CommittingHeartbeat(call, commit) => match ready!(cx.reply(commit)) {
                    CommitStatus::Landed => {
                        run.lease.clear_outbox();
                        call.wait_longer(cx)
                    }
                    CommitStatus::Conflicted => Phase::DraftingHeartbeat(call),
                },
                Phase::Rechecking { at, error } => {
                    let now = ready!(self.take_snapshots(cx, run))?;
                    let error = self.judge_error(at, error, &now, run);
                    self.record_reply(cx, at, Err(error), run)
                }
                Phase::Inquiring(lost) => ready!(self.inquire(cx, *lost, run))?,
                Phase::InterruptedCreated(report) => {
                    self.created_snapshots = ready!(self.take_snapshots_of_created(cx, run))?;
                    Phase::Interrupted(report)
                }
                Phase::Interrupted(report) => {
                    let now = ready!(self.take_snapshots(cx, run))?;
                    let created = mem::take(&mut self.created_snapshots);
                    self.record_snapshots(Moment::Interrupted, &now, &created, run);
                    Phase::Finished(report)
                }

                Phase::Comparing => {
                    let now = ready!(self.take_snapshots(cx, run))?;
                    self.compare(&now, run)
                }
                Phase::ComparingCreated(checked) if !self.loaded.has_captures_of_created() => Phase::Verifying(checked),
                Phase::ComparingCreated(checked) => {
                    let now = ready!(self.take_snapshots_of_created(cx, run))?;
                    match self.loaded.is_created_gone(&now, &run.rules.limits) {
                        Ok(true) => Phase::Verifying(UndoCheck::Verified),
                        Ok(false) => Phase::Verifying(checked),
                        Err(why) => Phase::Finished(self.record_unverified(&why, false, run)),
                    }
                }
                Phase::Verifying(checked) => match &self.loaded.undo.verification {
                    Some(verification) => {
                        ready!(run.lease.flush(cx))?;
                        let wait = timeout(&verification.call, run)?;
                        Phase::AwaitingVerification(checked, cx.read(verification.call.request(), wait))
                    }
                    None => Phase::Finished(self.record_compensated(cx, checked, run)),
                },
                Phase::AwaitingVerification(checked, read) => {
                    let reply = ready!(cx.reply(read));
                    Phase::Finished(match self.judge_verification(checked, reply, run) {
                        Ok(checked) => self.record_compensated(cx, checked, run),
                        Err(why) => self.record_unverified(&why, false, run),
                    })
                }

                Phase::Finished(report) => return Poll::Ready(Ok(report)),
            };
        }
    }

    fn take_snapshots(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> PollResult<Vec<Snapshot>> {
        if !self.loaded.capture_set.is_empty() {
            ready!(run.lease.flush(cx))?;
        }
        self.loaded.capture_set.take_snapshots(cx, &mut self.loaded.redactor, &run.rules.limits).map(Ok)
    }

    fn take_snapshots_of_created(&mut self, cx: &mut Cx<'_>, run: &mut Run) -> PollResult<Vec<Snapshot>> {
        if !self.loaded.created.is_empty() {
            ready!(run.lease.flush(cx))?;
        }
        self.loaded.created.take_snapshots(cx, &mut self.loaded.redactor, &run.rules.limits).map(Ok)
    }

    fn keep_snapshots_in_full(&mut self, in_full: bool) {
        self.loaded.capture_set.in_full = in_full;
        self.loaded.created.in_full = in_full;
    }

    fn record_snapshots(&self, moment: Moment, now: &[Snapshot], created: &[Snapshot], run: &mut Run) {
        let loaded = &self.loaded;
        loaded.capture_set.record(self.step, moment, now, &loaded.redactor, &mut run.lease.outbox.draft);
        loaded.created.record(self.step, moment, created, &loaded.redactor, &mut run.lease.outbox.draft);
    }
}

/// The check for conflicts.
impl Undoing {
    fn note_versions(&self, cx: &mut Cx<'_>, run: &mut Run) -> PollResult<Versions> {
        let mut versions = Versions::default();
        for thing in self.loaded.capture_set.things(&self.loaded.redactor) {
            // The end of the last undo call changes the record too.
            ready!(run.lease.flush(cx))?;
            ready!(versions.note(cx, thing))?;
        }
        Poll::Ready(Ok(versions))
    }

    /// Says whether new snapshots would be of more use than those of this check. Each reason comes up once at most.
    fn must_check_again(&mut self, cx: &Cx<'_>, check: &ConflictCheck, run: &Run) -> bool {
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

    fn is_lost_call_over(&self, at: Timestamp, run: &Run) -> bool {
        self.loaded.lost.as_ref().is_some_and(|lost| run.rules.limits.is_past(lost.deadline, at))
    }

    /// Decides whether and where the undo may go on.
    fn check(&mut self, cx: &mut Cx<'_>, check: ConflictCheck, run: &mut Run) -> Result<Phase, Error> {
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
    fn prepare_to_send(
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
    fn ask_policy(&self, cx: &mut Cx<'_>, at: usize, run: &mut Run) -> Result<Phase, Error> {
        let calls = self.loaded.undo.calls.get(at..).unwrap_or_default();
        let permit = UndoPermit::new(cx, self.step, calls, &mut run.pinned, &run.rules)?;
        Ok(match permit.authorize(cx, &run.rules, &self.loaded.redactor, Some(&mut run.lease.outbox.draft)) {
            Ok(approval) => Phase::DraftingIntent { at, approval },
            Err(report) => Phase::Finished(report),
        })
    }

    /// Returns what the captures showed right before the call at `at`, if they were made then.
    fn seen_before(&self, at: usize) -> Option<&Json> {
        self.seen.as_ref().filter(|(before, _)| *before == at).map(|(_, seen)| seen)
    }
}

/// Each undo call.
impl Undoing {
    /// Returns the call at `at`, if the ledger has its intent and no outcome.
    fn open_call<'a>(&self, cx: &Cx<'a>, at: usize) -> Option<&'a OpenUndo> {
        cx.state.open_undos.get(&self.step).filter(|open| open.call == at)
    }

    fn commit_intent(
        &mut self,
        cx: &mut Cx<'_>,
        at: usize,
        approval: Option<ApprovalId>,
        run: &mut Run,
    ) -> PollResult<Phase> {
        let step = self.step;
        let call = &self.loaded.undo.calls[at];
        let deadline = cx.now.plus(timeout(call, run)?);
        let earlier_sending = self.open_call(cx, at);
        // The rewind that sent the lost call may have recorded its answer since the history was read.
        if earlier_sending.is_none() && self.loaded.lost.as_ref().is_some_and(|lost| lost.call == at) {
            let detail = "the answer to its undo has just come in; rewind again to go on from there";
            return Poll::Ready(Ok(Phase::Finished(StepReport::new(Class::Indeterminate, detail))));
        }

        let mut draft = ready!(run.lease.draft_as_holder(cx))?;
        ready!(claim::mark_undoing(cx, step, self.released.key, &mut draft))?;
        let limits = &run.rules.limits;
        if let Some(versions) = &self.versions {
            let met = ready!(versions.enter(cx, step, deadline, limits, &mut draft))?;
            if let Some(other) = met.filter(|other| other.session != *cx.session) {
                let cause = format!("{other} has been at work on the same thing during the check");
                // What that step wrote is in no snapshot, so `force` could not save it.
                let report = if run.request.force {
                    StepReport::new(Class::Failed, format!("nothing was sent, because {cause}; rewind again"))
                } else {
                    check::conflict(&cause, Vec::new())
                };
                return Poll::Ready(Ok(Phase::Finished(report)));
            }
        } else {
            for thing in self.loaded.capture_set.things(&self.loaded.redactor) {
                ready!(overlap::enter(cx, thing, None, step, deadline, limits, &mut draft))?;
            }
        }

        // A lost call is sent again under its key. One that was answered and did nothing needs a new key, or the
        // upstream would only repeat its answer.
        let key = earlier_sending.and_then(|earlier| earlier.key).unwrap_or_else(|| {
            let numbers = [step, at as u64, self.loaded.restarts].map(u64::to_le_bytes).concat();
            Digest::of_parts(&[cx.session.as_str().as_bytes(), &numbers])
        });
        let started = CompensationStarted {
            approval_id: approval.clone(),
            call: at,
            deadline,
            held_until: Lease::renewed_until(cx),
            key: Some(key),
            tool: call.tool.clone(),
        };
        draft.push(step, started);
        let request = Request {
            idempotency_key: Some(key.to_string().into()),
            expected: self.may_overwrite.clone(),
            ..call.request()
        };
        Poll::Ready(Ok(Phase::Journaling { at, approval, commit: cx.commit_intent(draft, step, request) }))
    }

    fn dispatch(&mut self, cx: &mut Cx<'_>, at: usize, intent: DurableIntent, run: &mut Run) -> Result<Phase, Error> {
        let may_send = |open: &&OpenUndo| {
            cx.now < open.deadline && !cx.was_caller_answered() && run.lease.is_held_and_unexpired(cx)
        };
        let Some(open) = self.open_call(cx, at).filter(may_send) else {
            let error = CallError::not_sent("the store confirmed its intent too late");
            return Ok(self.record_reply(cx, at, Err(error), run));
        };
        let timeout = timeout(&self.loaded.undo.calls[at], run)?;
        let time_left = cx.now.until(open.deadline).min(timeout);
        let wait = time_left.min(HEARTBEAT);
        Ok(Phase::Calling(CallOut { at, time_left: time_left - wait, timeout }, cx.dispatch(intent, wait)))
    }

    fn receive_error(&mut self, cx: &Cx<'_>, at: usize, error: CallError, run: &mut Run) -> Result<Phase, Error> {
        let call = &self.loaded.undo.calls[at];
        let contract = contract_of_call(call, run)?;
        let limits = &run.rules.limits;
        let error = error.rejected_if(|error| {
            self.loaded.contract.undo_is_rejected_by(&call.tool, error, limits)
                || contract.is_some_and(|contract| contract.is_rejected_by(error, limits))
        });
        let is_from_tool = matches!(error, CallError::Rejected(_)) || error.is_tool_error();
        if is_from_tool && self.seen_before(at).is_some() {
            return Ok(Phase::Rechecking { at, error });
        }
        Ok(self.record_reply(cx, at, Err(error), run))
    }

    /// Says what the snapshots in `now` make of the error that the call at `at` was answered with.
    fn judge_error(&self, at: usize, error: CallError, now: &[Snapshot], run: &Run) -> CallError {
        let Some(seen) = self.seen_before(at) else { return error };
        let limits = &run.rules.limits;
        if self.loaded.capture_set.shows_change(seen, now, limits) {
            return CallError::lost(format!("it answered with an error, yet something changed: {error}"));
        }
        // The last call has to bring the captures back. An earlier one may have an effect that they cannot see.
        let would_show = at + 1 == self.loaded.undo.calls.len() && self.loaded.saw_step(limits);
        if would_show && self.loaded.capture_set.shows_no_change(seen, now, limits) {
            error.into_rejection()
        } else {
            error
        }
    }

    /// Puts what came of the call at `at` in the outbox.
    fn record_reply(&mut self, cx: &Cx<'_>, at: usize, reply: Result<Json, CallError>, run: &mut Run) -> Phase {
        let step = self.step;
        let tool = self.loaded.undo.calls[at].tool.clone();
        let lease = &mut run.lease;
        let may_have_acted = matches!(reply, Ok(_) | Err(CallError::Lost(_)));
        if may_have_acted && !self.loaded.is_file_restore && !lease.is_held_and_unexpired(cx) {
            lease.outbox.overtaken_call =
                Some((step, CompensationOvertaken { call: at, rewind: lease.number, tool: tool.clone() }));
        }
        let may_be_running =
            reply.as_ref().is_err_and(|error| matches!(error, CallError::Lost(_)) && !error.is_tool_error());
        let is_resent = cx.state.open_undos.get(&step).is_some_and(OpenUndo::is_resent);
        if !may_be_running && !is_resent {
            lease.outbox.leaving = Some((step, self.loaded.capture_set.things(&self.loaded.redactor)));
        }
        match reply {
            Ok(mut result) => {
                let Stored { blob, inline: result } = match Payload::of(&mut result, run.rules.limits.result()) {
                    Ok(payload) => {
                        self.loaded.redactor.learn(ValueRole::Elsewhere, &result);
                        lease.outbox.draft.store(&self.loaded.redactor.redact(ValueRole::Private, &payload))
                    }
                    Err(_) => Stored::default(),
                };
                lease.outbox.draft.push(step, CompensationExecuted { blob, call: at, result, step_seq: step, tool });
                Phase::DraftingIntent { at: at + 1, approval: None }
            }
            Err(error) => self.record_error(cx, at, self.loaded.redactor.error(error), is_resent, run),
        }
    }

    fn record_error(&mut self, cx: &Cx<'_>, at: usize, error: CallError, is_resent: bool, run: &mut Run) -> Phase {
        let step = self.step;
        let tool = &self.loaded.undo.calls[at].tool;
        // A resend that fails says nothing of the sending before it.
        let is_unknown = is_resent || matches!(error, CallError::Lost(_));
        let report = match &error {
            _ if is_unknown && self.loaded.is_file_restore => {
                let detail = format!("its undo `{tool}` has not finished: {error}; rewind again to go on from there");
                StepReport::new(Class::Failed, detail)
            }
            CallError::Lost(cause) => check::lost(tool, cause),
            _ if is_resent => check::lost(tool, &format!("sending it again failed: {error}")),
            _ => StepReport::new(Class::Failed, failure_detail(tool, &error.to_string())),
        };
        let code = if is_unknown { Code::StepIndeterminate } else { Code::CompensationFailed };
        let tool_error = error.is_tool_error() && !is_resent;
        // The code says whether the call is known to have failed. `no_effect` is only for one that reported success.
        let failed = CompensationFailed {
            call: Some(at),
            error: Cause {
                upstream_status: error.status(),
                ..Cause::new(code, &self.loaded.redactor.without_contents(&report.detail))
            },
            no_effect: false,
            rewind: run.lease.number,
            step_seq: step,
            tool_error,
        };
        run.lease.outbox.draft.push(step, failed);
        match self.open_call(cx, at).cloned() {
            Some(mut lost) if is_unknown && !self.loaded.is_file_restore => {
                if tool_error {
                    lost.mark_answered();
                    self.tool_error = error.to_string();
                }
                // After an error, the same call at once would most likely get the same error.
                self.start_inquiry(LostUndoCall { lost, may_resend: !tool_error, is_own: true, report })
            }
            _ if !is_unknown && at > 0 => Phase::InterruptedCreated(report),
            _ => Phase::Finished(report),
        }
    }

    fn start_inquiry(&mut self, call: LostUndoCall) -> Phase {
        if self.inquired == Some(call.lost.call) {
            return Phase::Finished(call.report);
        }
        self.inquired = Some(call.lost.call);
        Phase::Inquiring(Box::new(call))
    }

    /// Settles a lost call by the contract of the undo's own tool.
    fn inquire(&mut self, cx: &mut Cx<'_>, lost: LostUndoCall, run: &mut Run) -> PollResult<Phase> {
        let LostUndoCall { lost, may_resend, is_own, report } = lost;
        let at = lost.call;
        let Some(call) = self.loaded.undo.calls.get(at).cloned() else {
            return Poll::Ready(Ok(Phase::Finished(report)));
        };
        let Some(contract) = contract_of_call(&call, run)? else { return Poll::Ready(Ok(Phase::Finished(report))) };
        let no_state = Json::Object(Object::new());
        let scope = Scope::new(&call.args, &no_state, exec::context(cx, self.step), &run.rules.limits);
        let lost = LostCall { contract: &contract, scope, may_run_until: lost.deadline, has_twin: false, may_resend };
        if self.inquiry.is_about_to_read(&lost) {
            ready!(run.lease.flush(cx))?;
        }
        let applied = match ready!(self.inquiry.run(cx, lost, &run.rules.limits)) {
            Settlement::Applied(_) => true,
            Settlement::NotApplied(_) => false,
            Settlement::Resend if is_own => return Poll::Ready(Ok(Phase::DraftingIntent { at, approval: None })),
            Settlement::Resend => return Poll::Ready(self.ask_policy(cx, at, run)),
            Settlement::Unknown => return Poll::Ready(Ok(Phase::Finished(report))),
        };

        self.record_settled(at, applied, ResolvedBy::Reconcile, run);
        self.loaded.settle(applied);
        let next = if !is_own {
            if self.loaded.is_all_sent() { Phase::Comparing } else { Phase::CheckingCreated }
        } else if applied {
            Phase::DraftingIntent { at: at + 1, approval: None }
        } else if may_resend {
            Phase::DraftingIntent { at, approval: None }
        } else {
            let report =
                StepReport { class: Class::Failed, detail: failure_detail(&call.tool, &self.tool_error), ..report };
            if at > 0 { Phase::InterruptedCreated(report) } else { Phase::Finished(report) }
        };
        Poll::Ready(Ok(next))
    }

    fn record_settled(&self, at: usize, applied: bool, means: ResolvedBy, run: &mut Run) {
        run.lease.outbox.draft.push(self.step, StepResolved { applied, by: None, call: Some(at), means, reason: None });
        run.lease.outbox.found_unapplied = (!applied).then_some((self.step, at));
    }
}

/// The check that all is back.
impl Undoing {
    /// Compares the snapshots from after the undo with those from before the step.
    fn compare(&self, snapshots: &[Snapshot], run: &mut Run) -> Phase {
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
    fn had_no_effect(&self, now: &[Snapshot], run: &Run) -> bool {
        // Another session may have written the same value back.
        let is_alone = run.lease.overlapped.as_ref().is_none_or(|(step, _)| *step != self.step);
        let is_as_before = |seen| {
            let differences = self.loaded.capture_set.differences(seen, now, &self.loaded.redactor, &run.rules.limits);
            differences.is_ok_and(|differences| differences.is_empty())
        };
        is_alone && self.loaded.undo.calls.len() == 1 && self.seen_before(0).is_some_and(is_as_before)
    }

    /// Adds what the contract's `verification` read shows to what was `checked` before. The error says why it failed.
    fn judge_verification(&self, checked: UndoCheck, reply: ReadReply, run: &Run) -> Result<UndoCheck, String> {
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
    fn record_compensated(&self, cx: &Cx<'_>, mut checked: UndoCheck, run: &mut Run) -> StepReport {
        if let Some((_, other)) = run.lease.overlapped.take_if(|(step, _)| *step == self.step) {
            checked = UndoCheck::Unchecked(format!(
                "its undo ran at the same time as {other}, and may have written over that"
            ));
        }
        let may_stray = |until: &Timestamp| !self.loaded.is_file_restore && !run.rules.limits.is_past(*until, cx.now);
        let stray_until = cx.state.late_sends.get(&self.step).copied().filter(may_stray);
        let unchecked = if let UndoCheck::Unchecked(why) = checked { Some(Note::new(&why)) } else { None };
        let compensated =
            StepCompensated { stray_until, verified: unchecked.is_none() && stray_until.is_none(), unchecked };
        run.lease.outbox.draft.push(self.step, compensated.clone());
        run.lease.outbox.released.push(self.released);
        StepReport::compensated(&compensated)
    }

    fn record_unverified(&self, why: &str, no_effect: bool, run: &mut Run) -> StepReport {
        let report = StepReport::new(Class::Failed, format!("its undo ran, but {why}"));
        self.record_failed_check(&report, no_effect, run);
        report
    }

    fn record_failed_check(&self, report: &StepReport, no_effect: bool, run: &mut Run) {
        let failed = CompensationFailed {
            call: None,
            error: Cause::new(Code::VerificationFailed, &report.detail),
            no_effect,
            rewind: run.lease.number,
            step_seq: self.step,
            tool_error: false,
        };
        run.lease.outbox.draft.push(self.step, failed);
    }
}

impl CallOut {
    fn wait_longer(self, cx: &mut Cx<'_>) -> Phase {
        let wait = HEARTBEAT.min(self.time_left);
        Phase::Calling(Self { time_left: self.time_left - wait, ..self }, cx.await_dispatched(wait))
    }
}

fn failure_detail(tool: &str, error: &str) -> String {
    format!("its undo `{tool}` failed: {error}; rewind again once that is mended")
}

/// Returns the contract of an undo call's own tool. An undo names no version, so a tool with several contracts is not
/// taken to have any.
fn contract_of_call(call: &ToolCall, run: &mut Run) -> Result<Option<Arc<Contract>>, Error> {
    let mut contracts = run.pinned.all(&call.tool)?;
    Ok(if contracts.len() == 1 { contracts.pop() } else { None })
}

fn timeout(call: &ToolCall, run: &mut Run) -> Result<Duration, Error> {
    let longest = run.pinned.all(&call.tool)?.iter().filter_map(|contract| contract.timeout).max();
    Ok(longest.unwrap_or(run.rules.limits.deadline))
}
