//! Undoes one step: checks for a conflict, asks policy, journals and makes each undo call, and verifies.
//!
//! Each undo call has an intent of its own, as a mutation does. Its result goes to the lease's outbox, and is committed
//! before any other tool is called.

mod after;
mod before;
mod calls;

use serde_json::Value;
use std::mem;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use super::check::LoadedUndo;
use super::lease::{HEARTBEAT, Lease, ReleasedKeys};
use super::{Run, StepReport};
use crate::base::error::Error;
use crate::base::exact::Json;
use crate::base::id::ApprovalId;
use crate::base::time::Timestamp;
use crate::contract::{Contract, ToolCall, UndoCheck};
use crate::exec::inquiry::Inquiry;
use crate::exec::snapshot::Snapshot;
use crate::ledger::event::{Moment, RewindContinued};
use crate::machine::{CommitStatus, Cx, DispatchReply, DurableIntent, Handle, PollResult, ReadReply};
use crate::model::call_error::CallError;
use crate::model::origin::Purpose;
use crate::records::overlap::Versions;
use crate::session::open::OpenUndo;

#[derive(Debug)]
pub(super) struct Undoing {
    step: u64,
    tool: Arc<str>,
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
    pub(super) fn new(released: ReleasedKeys, tool: Arc<str>, loaded: LoadedUndo) -> Self {
        Self {
            step: released.step,
            tool,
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
                        let wait = timeout(self.step, &verification.call, run)?;
                        Phase::AwaitingVerification(
                            checked,
                            cx.read(Purpose::Verification, verification.call.request(), wait),
                        )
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
fn contract_of_call(step: u64, call: &ToolCall, run: &mut Run) -> Result<Option<Arc<Contract>>, Error> {
    let mut contracts = run.pinned.at(step)?.all(&call.tool)?;
    Ok(if contracts.len() == 1 { contracts.pop() } else { None })
}

fn timeout(step: u64, call: &ToolCall, run: &mut Run) -> Result<Duration, Error> {
    let longest = run.pinned.at(step)?.all(&call.tool)?.iter().filter_map(|contract| contract.timeout).max();
    Ok(longest.unwrap_or(run.rules.limits.deadline))
}
