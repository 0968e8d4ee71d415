//! One step, as a fold over its events. Rewinds, the log and counterfactuals all read steps through it.
//!
//! [`State`](super::state::State) keeps only what the next call needs. This keeps all that is known of one step, and is
//! built on demand from the stored events. The verifier has a fold of its own, so that it shares no bug with this one.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::effect::Effect;
use crate::base::error::Code;
use crate::base::id::{ApprovalId, PlanId};
use crate::base::time::Timestamp;
use crate::ledger::event::CompensationRebuilt;
use crate::ledger::event::{
    CompensationFailed, Moment, PlanCreated, PolicyEvaluated, RequestReceived, StateCaptured, StepCompensated,
    StepFailed, StepJournaled, StepResolved,
};
use crate::ledger::{Event, Note, StepRef, Stored};
use crate::model::origin::CallKey;

const ERASED: &str = "its data was erased, so it cannot be undone";

#[derive(Debug)]
pub(crate) struct RecordedStep {
    pub(crate) step: u64,
    /// When it was first recorded.
    pub(crate) at: Timestamp,
    pub(crate) tool: Arc<str>,
    pub(crate) args: Stored,
    pub(crate) request: Option<Box<RequestReceived>>,
    /// Without its arguments. A call that was refused early has no plan.
    pub(crate) plan: Option<Box<PlanCreated>>,
    /// Policy's verdict on the call, and not on its undo.
    pub(crate) verdict: Option<Box<PolicyEvaluated>>,
    /// Only a mutation that was allowed has one.
    pub(crate) intent: Option<Box<StepJournaled>>,
    /// `None` until the last event of the step's first commit.
    pub(crate) first_commit: Option<FirstCommit>,
    pub(crate) status: StepStatus,
    /// The cause of its status, in words for a person.
    pub(crate) detail: Option<String>,
    /// The code of a refusal or a failure.
    pub(crate) code: Option<Code>,
    /// The approval that it asked for, or ran under.
    pub(crate) approval: Option<ApprovalId>,
    /// Each verdict on the call or its undo that `mode: observe` did not enforce, in words.
    pub(crate) observed: Vec<String>,
    pub(crate) snapshots: SnapshotLog,
    pub(crate) result: Stored,
    pub(crate) was_indeterminate: bool,
    /// Its arguments, its snapshots or its undo have been erased.
    pub(crate) is_erased: bool,
    /// The latest time at which its call may have taken effect.
    pub(crate) may_act_until: Timestamp,
    /// Another session's step that worked on the same thing at the same time.
    pub(crate) overlapped: Option<StepRef>,
    pub(crate) undo_status: UndoStatus,
    pub(crate) undo_progress: UndoProgress,
    pub(crate) mended: Option<Mended>,
}

/// That an operator has had a step's undo rebuilt.
#[derive(Debug)]
pub(crate) struct Mended {
    pub(crate) by: String,
    /// The mended contract, as JSON text.
    pub(crate) contract: String,
    /// The world as the wrong undo left it, if that has run and was seen to leave something behind.
    left_behind: Snapshots,
    /// Each undo that was replaced, and how many of its calls were done.
    replaced: Vec<(Stored, usize)>,
}

/// What a step's first commit decided.
#[derive(Debug)]
pub(crate) enum FirstCommit {
    Dispatched,
    Read,
    Paused {
        plan_id: PlanId,
        expires_at: Timestamp,
    },
    Replayed,
    /// It was refused, or it was a read that failed.
    Failed,
}

/// Where a call stands.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StepStatus {
    /// It was only planned. A session's log has no such entry, and a look-up by request id may.
    Planned,
    /// It only read.
    Read,
    /// It ran, and a rewind can take it back.
    Undoable,
    /// It ran, and has no undo.
    Irreversible,
    /// It ran, and has been taken back.
    Compensated,
    /// It ran, and a rewind has begun to take it back and not finished.
    UndoUnfinished,
    /// It was answered with an earlier step's result.
    Replayed,
    /// It was paused for a person. If they approved, it ran as a later step.
    Paused,
    /// It did not run.
    Refused,
    /// The tool said no, or was never reached.
    Failed,
    /// It was dispatched and has no outcome yet, or its process died.
    InFlight,
    /// It may have run.
    Indeterminate,
}

impl fmt::Display for StepStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Whether a mutation can be taken back.
#[derive(Debug)]
pub(crate) enum UndoStatus {
    /// It has no outcome: it is indeterminate for this reason, or with none still in flight.
    Unknown(Option<Note>),
    Irreversible(Note),
    /// With its undo calls.
    Undoable(Stored),
    Compensated(StepCompensated),
}

/// What earlier rewinds have done to a step.
#[derive(Debug, Default)]
pub(crate) struct UndoProgress {
    /// How many of its undo calls are known to be done.
    pub(crate) done: usize,
    /// Its only call was answered, and seen to do nothing.
    pub(crate) no_effect: bool,
    /// It is a person or a `reconcile` read, and not the tool, that says that the last of those calls took effect.
    pub(crate) vouched: bool,
    /// How often the undo was begun again after a call of it had been answered.
    pub(crate) restarts: u64,
}

/// All the snapshots of a step, in the order in which they were recorded.
#[derive(Clone, Debug, Default)]
pub(crate) struct SnapshotLog(Vec<StateCaptured>);

/// Snapshots by the name of their capture.
pub(crate) type Snapshots = Vec<(Arc<str>, Stored)>;

impl SnapshotLog {
    /// Returns each capture's latest snapshot of this kind. A capture whose latest try failed is left out.
    pub(crate) fn latest(&self, moment: Moment) -> Snapshots {
        let mut snapshots = Snapshots::new();
        for captured in self.0.iter().filter(|captured| captured.moment == moment) {
            snapshots.retain(|(name, _)| *name != captured.name);
            if let Ok(stored) = captured.stored() {
                snapshots.push((captured.name.clone(), stored));
            }
        }
        snapshots
    }

    /// Returns every snapshot of this kind, oldest first.
    pub(crate) fn all(&self, moment: Moment) -> Snapshots {
        let of_moment = self.0.iter().filter(|captured| captured.moment == moment);
        of_moment.filter_map(|captured| Some((captured.name.clone(), captured.stored().ok()?))).collect()
    }
}

impl RecordedStep {
    pub(crate) fn new(step: u64, at: Timestamp) -> Self {
        Self {
            step,
            at,
            tool: Arc::default(),
            args: Stored::default(),
            request: None,
            plan: None,
            verdict: None,
            intent: None,
            first_commit: None,
            status: StepStatus::Refused,
            detail: None,
            code: None,
            approval: None,
            observed: Vec::new(),
            snapshots: SnapshotLog::default(),
            result: Stored::default(),
            mended: None,
            was_indeterminate: false,
            is_erased: false,
            may_act_until: at,
            overlapped: None,
            undo_status: UndoStatus::Unknown(None),
            undo_progress: UndoProgress::default(),
        }
    }

    pub(crate) fn apply(&mut self, event: Event, at: Timestamp) {
        if self.first_commit.is_none() {
            self.first_commit = FirstCommit::ended_by(&event);
        }
        // The undo of a step that ran has verdicts and approvals too, which say nothing of the step itself.
        let has_run = !matches!(self.status, StepStatus::Refused | StepStatus::Paused | StepStatus::Planned);
        match event {
            Event::RequestReceived(request) => self.request = Some(Box::new(request)),
            Event::PlanCreated(mut plan) => {
                self.tool = plan.tool.clone();
                self.args = Stored { blob: plan.blob.take(), inline: plan.args.take() };
                self.plan = Some(Box::new(plan));
            }
            Event::PolicyEvaluated(evaluated) => self.apply_verdict(evaluated, has_run),
            Event::ApprovalRequested(request) if !has_run => {
                self.status = StepStatus::Paused;
                self.approval = Some(request.approval_id);
                if let Some(from) = request.moved_from {
                    self.detail.get_or_insert_default().push_str(&format!("; asked for in session {from}"));
                }
            }
            Event::ApprovalResolved(resolved) if !has_run => {
                let decision = format!("; {} by {}", resolved.state, resolved.approved_by);
                self.detail.get_or_insert_default().push_str(&decision);
            }
            Event::ApprovalMoved(moved) => self
                .detail
                .get_or_insert_default()
                .push_str(&format!("; its approval has moved to session {}", moved.to)),
            Event::StateCaptured(captured) => self.snapshots.0.push(captured),
            Event::StepReplayed(replayed) => {
                self.tool = replayed.tool;
                let detail = format!("the result of step {} of {}", replayed.of_step, replayed.of_session);
                self.set_status(StepStatus::Replayed, Some(detail));
            }
            Event::ReadStarted(read) => {
                self.set_status(StepStatus::Read, None);
                self.approval = read.approval_id;
            }
            Event::ResultRecorded(read) if !has_run => {
                self.set_status(StepStatus::Read, None);
                self.approval = read.approval_id;
            }
            Event::StepFailed(failed) => self.apply_failure(failed, has_run),

            Event::StepJournaled(intent) => {
                self.set_status(StepStatus::InFlight, None);
                self.approval = intent.approval_id.clone();
                self.may_act_until = intent.deadline;
                self.intent = Some(Box::new(intent));
            }
            Event::StepIndeterminate(event) => {
                self.set_status(StepStatus::Indeterminate, Some(event.reason.as_str().into()));
                let running_until = self.may_act_until.max(event.running_until.unwrap_or_default());
                self.may_act_until = if event.tool_error { at } else { running_until };
                self.undo_status = UndoStatus::Unknown(Some(event.reason));
                self.was_indeterminate = true;
            }
            Event::StepResent(resent) => {
                self.set_status(StepStatus::InFlight, Some("it is being sent again".into()));
                self.may_act_until = self.may_act_until.max(resent.deadline);
            }
            Event::ResultRecorded(recorded) => {
                self.result = Stored { blob: recorded.blob, inline: recorded.result };
            }
            Event::CompensationRegistered(registered) => match registered.reason {
                Some(reason) => {
                    self.set_status(StepStatus::Irreversible, Some(reason.as_str().into()));
                    self.undo_status = UndoStatus::Irreversible(reason);
                }
                None => {
                    self.set_status(StepStatus::Undoable, None);
                    self.undo_status = UndoStatus::Undoable(Stored { blob: registered.blob, inline: registered.undo });
                }
            },
            Event::StepCommitted(committed) => {
                self.may_act_until = self.may_act_until.min(at);
                self.overlapped = committed.overlapped;
            }

            Event::CompensationStarted(started) => {
                self.status = StepStatus::UndoUnfinished;
                let restarts = self.undo_progress.restarts + u64::from(started.call < self.undo_progress.done);
                self.undo_progress = UndoProgress { done: started.call, restarts, ..UndoProgress::default() };
            }
            Event::CompensationExecuted(executed) => self.apply_undo_call_done(executed.call, false),
            Event::StepResolved(StepResolved { call: Some(call), applied, .. }) => {
                let is_untouched = call == 0 && !applied;
                self.set_status(if is_untouched { StepStatus::Undoable } else { StepStatus::UndoUnfinished }, None);
                if applied {
                    self.apply_undo_call_done(call, true);
                }
            }
            Event::CompensationFailed(CompensationFailed { call, error, no_effect, .. }) => {
                // A first call that was turned down left the step as it was.
                if call == Some(0) && error.code == Code::CompensationFailed {
                    self.status = StepStatus::Undoable;
                }
                self.detail = Some(error.detail.into());
                self.undo_progress.no_effect |= no_effect;
            }
            Event::CompensationOvertaken(_) => {
                self.detail = Some("a rewind that had stalled sent its undo after it was overtaken".into());
            }
            Event::CompensationRebuilt(rebuilt) => self.apply_rebuilt(rebuilt),
            Event::StepCompensated(compensated) => {
                self.set_status(
                    StepStatus::Compensated,
                    compensated.by.as_ref().map(|by| format!("by hand, says {by}")),
                );
                self.undo_status = UndoStatus::Compensated(compensated);
            }
            Event::StepErased(_) => self.is_erased = true,
            _ => {}
        }
        if self.is_erased && matches!(self.undo_status, UndoStatus::Undoable(_)) {
            self.set_status(StepStatus::Irreversible, Some(ERASED.into()));
            self.undo_status = UndoStatus::Irreversible(Note::new(ERASED));
        }
    }

    /// Says whether it is a mutation that took effect, or may have.
    pub(crate) fn may_have_effect(&self) -> bool {
        self.intent.is_some() && self.status != StepStatus::Failed
    }

    pub(crate) fn call_key(&self) -> Option<CallKey> {
        let intent = self.intent.as_ref()?;
        Some(CallKey::Step { call: intent.call, key: intent.key, generation: intent.key_generation })
    }

    pub(crate) fn version(&self) -> Option<&str> {
        self.plan.as_ref()?.version.as_deref()
    }

    pub(crate) fn effects(&self) -> &[Effect] {
        self.plan.as_ref().map_or(&[], |plan| &plan.effects)
    }

    /// Returns the calls of the captures that a rewind repeats, by name.
    pub(crate) fn capture_calls(&self) -> Stored {
        self.intent
            .as_ref()
            .map_or_else(Stored::default, |intent| Stored { blob: intent.blob, inline: intent.captures.clone() })
    }

    /// Returns the snapshots that its undo is checked against. A rebuilt undo starts from what the wrong one left.
    pub(crate) fn snapshots_for_undo(&self, moment: Moment) -> Snapshots {
        let mut snapshots = self.snapshots.latest(moment);
        if let Some(Mended { left_behind, .. }) = self.mended.as_ref().filter(|_| moment == Moment::After) {
            snapshots.retain(|(name, _)| left_behind.iter().all(|(other, _)| other != name));
            snapshots.extend(left_behind.iter().cloned());
        }
        snapshots
    }

    /// Lists its undo and those that this has replaced, each with how many of its calls are done.
    pub(crate) fn undos_sent(&self) -> impl Iterator<Item = (&Stored, usize)> {
        let replaced = self.mended.iter().flat_map(|mended| &mended.replaced).map(|(undo, done)| (undo, *done));
        let present = match &self.undo_status {
            UndoStatus::Undoable(undo) => Some((undo, self.undo_progress.done)),
            _ => None,
        };
        replaced.chain(present)
    }

    /// Lists its arguments and its result, if they hold secrets. An undo may bring up copies of those.
    pub(crate) fn sealed_values(&self) -> impl Iterator<Item = &Stored> + Clone {
        [&self.args, &self.result].into_iter().filter(|stored| stored.is_sealed())
    }

    /// Tells a call that failed from one that was refused.
    pub(crate) fn status_of_failure(code: Code, has_run: bool) -> StepStatus {
        // A read has no event before its outcome, so only the code tells whether it was sent.
        let is_from_tool = code.is_for_transports()
            && !matches!(code, Code::LimitExceeded | Code::DeadlineExceeded | Code::ToolChanged);
        if has_run || is_from_tool { StepStatus::Failed } else { StepStatus::Refused }
    }

    fn set_status(&mut self, status: StepStatus, detail: Option<String>) {
        self.status = status;
        self.detail = detail;
    }

    fn apply_verdict(&mut self, evaluated: PolicyEvaluated, has_run: bool) {
        let headline = evaluated.headline.as_ref().map(Note::as_str);
        if evaluated.observed {
            let subject = if evaluated.undo { "its undo" } else { "it" };
            self.observed.push(format!(
                "policy would {} {subject}: {}",
                evaluated.verdict,
                headline.unwrap_or_default()
            ));
        } else if !has_run {
            self.detail = headline.map(Into::into);
        }
        if self.verdict.is_none() {
            self.verdict = Some(Box::new(evaluated));
        }
    }

    fn apply_failure(&mut self, failed: StepFailed, has_run: bool) {
        let code = failed.error.code;
        self.set_status(Self::status_of_failure(code, has_run), Some(failed.error.detail.into()));
        self.code = Some(code);
        if self.tool.is_empty() {
            self.tool = failed.tool;
            self.args = Stored { blob: failed.blob, inline: failed.args };
        }
    }

    fn apply_rebuilt(&mut self, CompensationRebuilt { blob, by, calls_done, contract, undo, .. }: CompensationRebuilt) {
        let replaced = self.undos_sent().map(|(undo, done)| (undo.clone(), done)).collect();
        let mut left_behind = self.mended.take().map(|earlier| earlier.left_behind).unwrap_or_default();
        let after_undo = self.snapshots.latest(Moment::AfterUndo);
        if calls_done < self.undo_progress.done {
            if calls_done == 0 && !after_undo.is_empty() {
                left_behind = after_undo;
            }
            let is_of_old_undo =
                |moment| matches!(moment, Moment::Interrupted | Moment::BeforeUndo | Moment::AfterUndo);
            self.snapshots.0.retain(|captured| !is_of_old_undo(captured.moment));
            self.undo_progress =
                UndoProgress { done: calls_done, restarts: self.undo_progress.restarts, ..UndoProgress::default() };
        }
        // The new calls need new idempotency keys, or an upstream would answer them as it did the old ones.
        self.undo_progress.restarts += 1;
        let status = if calls_done == 0 { StepStatus::Undoable } else { StepStatus::UndoUnfinished };
        self.set_status(status, Some(format!("{by} had its undo rebuilt")));
        self.undo_status = UndoStatus::Undoable(Stored { blob, inline: undo });
        self.mended = Some(Mended { by, contract, left_behind, replaced });
    }

    fn apply_undo_call_done(&mut self, call: usize, vouched: bool) {
        // The late answer of a rewind that was overtaken says nothing of the calls after it.
        if call != self.undo_progress.done {
            return;
        }
        self.undo_progress.done = call.saturating_add(1);
        self.undo_progress.vouched = vouched;
        // These showed the world before this call.
        self.snapshots.0.retain(|captured| captured.moment != Moment::Interrupted);
    }
}

impl FirstCommit {
    fn ended_by(event: &Event) -> Option<Self> {
        match event {
            Event::ToolCalled(_) => Some(Self::Dispatched),
            Event::ReadStarted(_) | Event::ResultRecorded(_) => Some(Self::Read),
            Event::ApprovalRequested(request) => {
                Some(Self::Paused { plan_id: request.plan_id.clone(), expires_at: request.expires_at })
            }
            Event::StepReplayed(_) => Some(Self::Replayed),
            Event::StepFailed(_) => Some(Self::Failed),
            _ => None,
        }
    }
}
