//! A session's calls, one entry each. Arguments and snapshots may be large, and are read apart.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;

use crate::base::difference::{self, Difference};
use crate::base::effect::Effect;
use crate::base::error::Code;
use crate::base::id::ApprovalId;
use crate::base::limits::Limits;
use crate::base::time::Timestamp;
use crate::ledger::event::{Moment, StepResolved};
use crate::ledger::{Entry, Event, Stored};
use crate::machine::{Cx, Job, Machine, Reader, Suspend};

/// One call of a session, and where it stands now.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct LoggedStep {
    /// Its number in the session.
    pub step: u64,
    /// When it was first recorded.
    pub at: Timestamp,
    /// The tool.
    pub tool: Arc<str>,
    /// Where it stands.
    pub status: StepStatus,
    /// What it was planned to do.
    pub effects: Vec<Effect>,
    /// The cause of a pause, a refusal, a failure or a doubt; or why it has no undo.
    pub detail: Option<String>,
    /// The code of a refusal or a failure.
    pub code: Option<Code>,
    /// The approval that it asked for, or ran under.
    pub approval: Option<ApprovalId>,
    /// What `mode: observe` let pass: each verdict on the call or its undo that was not enforced.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub observed: Vec<String>,
    #[serde(skip)]
    pub(super) args: Stored,
    #[serde(skip)]
    snapshots: BTreeMap<Arc<str>, [Option<Stored>; 2]>,
    #[serde(skip)]
    overwritten: Vec<(Arc<str>, Stored)>,
}

/// Where a call stands.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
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

/// The users' data of one step.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct StepData {
    /// The arguments; null if they were past a limit.
    pub args: Value,
    /// What each capture saw before the call and after it.
    pub changes: Vec<CaptureChange>,
    /// What forced rewinds wrote over, oldest first. `before` is what the step had left, and `after` is what
    /// someone had made of that.
    pub overwritten: Vec<CaptureChange>,
}

/// One capture, before and after a call.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct CaptureChange {
    /// The capture's name.
    pub name: Arc<str>,
    /// Its snapshot before.
    pub before: Value,
    /// Its snapshot after.
    pub after: Value,
}

impl CaptureChange {
    /// Lists up to twenty places that differ, with the earlier value as the expected one.
    pub fn differences(&self) -> Vec<Difference> {
        let mut differences = Vec::new();
        difference::collect(&self.name, Some(&self.before), Some(&self.after), &mut differences);
        differences
    }
}

#[derive(Default)]
struct Logging {
    reader: Option<Reader>,
    steps: BTreeMap<u64, LoggedStep>,
}

impl Machine<Vec<LoggedStep>> {
    /// Lists the calls of the journal's session, oldest first.
    pub fn log(limits: &Limits) -> Self {
        Self::new(Logging::default(), limits)
    }
}

impl Job for Logging {
    type Output = Vec<LoggedStep>;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Vec<LoggedStep>, Suspend> {
        cx.catch_up()?;
        self.reader.get_or_insert(Reader::new(cx.head)).read(cx, |Entry { step, event }, at| {
            if let Some(step) = step {
                self.steps.entry(step).or_insert_with(|| LoggedStep::new(step, at)).apply(event);
            }
        })?;
        Ok(std::mem::take(&mut self.steps).into_values().collect())
    }
}

impl LoggedStep {
    pub(super) fn new(step: u64, at: Timestamp) -> Self {
        let (tool, effects, detail, code, approval, observed, args, snapshots) = Default::default();
        Self {
            step,
            at,
            tool,
            status: StepStatus::Refused,
            effects,
            detail,
            code,
            approval,
            observed,
            args,
            snapshots,
            overwritten: Vec::new(),
        }
    }

    pub(super) fn apply(&mut self, event: Event) {
        let ran = !matches!(self.status, StepStatus::Refused | StepStatus::Paused | StepStatus::Planned);
        match event {
            Event::PlanCreated(plan) => {
                self.tool = plan.tool;
                self.effects = plan.effects;
                self.args = Stored { blob: plan.blob, inline: plan.args };
            }
            Event::PolicyEvaluated(found) if found.observed => {
                let (what, why) = (if found.undo { "its undo" } else { "it" }, found.headline.map(String::from));
                self.observed.push(format!("policy would {} {what}: {}", found.verdict, why.unwrap_or_default()));
            }
            Event::PolicyEvaluated(verdict) if !ran => self.detail = verdict.headline.map(Into::into),
            Event::ApprovalRequested(request) if !ran => {
                self.status = StepStatus::Paused;
                self.approval = Some(request.approval_id);
            }
            Event::ApprovalResolved(resolved) if !ran => self
                .detail
                .get_or_insert_default()
                .push_str(&format!("; {} by {}", resolved.state, resolved.approved_by)),
            Event::StepJournaled(intent) => {
                self.status = StepStatus::InFlight;
                self.detail = None;
                self.approval = intent.approval_id;
            }
            Event::StateCaptured(captured)
                if captured.error.is_none() && matches!(captured.moment, Moment::Before | Moment::After) =>
            {
                let snapshot = Stored { blob: captured.blob, inline: captured.snapshot };
                self.snapshots.entry(captured.name).or_default()[usize::from(captured.moment == Moment::After)] =
                    Some(snapshot);
            }
            Event::StateCaptured(captured) if captured.error.is_none() && captured.moment == Moment::Overwritten => {
                self.overwritten.push((captured.name, Stored { blob: captured.blob, inline: captured.snapshot }));
            }
            Event::ReadStarted(read) => {
                self.status = StepStatus::Read;
                self.detail = None;
                self.approval = read.approval_id;
            }
            Event::CompensationOvertaken(_) => {
                self.detail = Some("a rewind that had stalled sent its undo after it was overtaken".into());
            }
            Event::ResultRecorded(read) if !ran => {
                self.status = StepStatus::Read;
                self.detail = None;
                self.approval = read.approval_id;
            }
            Event::CompensationRegistered(undo) => {
                self.status = if undo.reversible { StepStatus::Undoable } else { StepStatus::Irreversible };
                self.detail = undo.reason.map(Into::into);
            }
            Event::StepFailed(failed) => {
                let code = failed.error.code;
                let called =
                    ran || (code.is_for_transports() && !matches!(code, Code::LimitExceeded | Code::DeadlineExceeded));
                self.status = if called { StepStatus::Failed } else { StepStatus::Refused };
                self.code = Some(code);
                self.detail = Some(failed.error.detail.into());
                if self.tool.is_empty() {
                    self.tool = failed.tool;
                    self.args = Stored { blob: failed.blob, inline: failed.args };
                }
            }
            Event::StepIndeterminate(doubt) => {
                self.status = StepStatus::Indeterminate;
                self.detail = Some(doubt.reason.into());
            }
            Event::StepResent(_) => {
                self.status = StepStatus::InFlight;
                self.detail = Some("it is being sent again".into());
            }
            Event::StepResolved(StepResolved { call: Some(call), applied, .. }) => {
                self.status = if call == 0 && !applied { StepStatus::Undoable } else { StepStatus::UndoUnfinished };
                self.detail = None;
            }
            Event::StepReplayed(replay) => {
                self.status = StepStatus::Replayed;
                self.tool = replay.tool;
                self.detail = Some(format!("the result of step {} of {}", replay.of_step, replay.of_session));
            }
            Event::CompensationStarted(_) => self.status = StepStatus::UndoUnfinished,
            Event::CompensationFailed(failed) => {
                // A first call that was turned down left the step as it was.
                if failed.call == Some(0) && failed.error.code == Code::CompensationFailed {
                    self.status = StepStatus::Undoable;
                }
                self.detail = Some(failed.error.detail.into());
            }
            Event::StepCompensated(_) => {
                self.status = StepStatus::Compensated;
                self.detail = None;
            }
            _ => {}
        }
    }
}

struct LoadingStepData(LoggedStep);

impl Machine<StepData> {
    /// Reads a step's arguments and snapshots. Any journal will do.
    pub fn step_data(step: LoggedStep, limits: &Limits) -> Self {
        Self::new(LoadingStepData(step), limits)
    }
}

impl Job for LoadingStepData {
    type Output = StepData;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<StepData, Suspend> {
        let pairs = || {
            self.0
                .snapshots
                .iter()
                .filter_map(|(name, [before, after])| Some((name, before.as_ref()?, after.as_ref()?)))
        };
        let left = |name: &Arc<str>| self.0.snapshots.get(name)?[1].as_ref();
        cx.fetch(pairs().flat_map(|(_, before, after)| [before, after]).chain([&self.0.args]))?;
        cx.fetch(self.0.overwritten.iter().flat_map(|(name, found)| left(name).into_iter().chain([found])))?;
        let changes = pairs().map(|(name, before, after)| {
            Ok(CaptureChange { name: name.clone(), before: cx.load(before)?, after: cx.load(after)? })
        });
        let overwritten = self.0.overwritten.iter().map(|(name, found)| {
            let before = left(name).map(|left| cx.load(left)).transpose()?.unwrap_or_default();
            Ok(CaptureChange { name: name.clone(), before, after: cx.load(found)? })
        });
        Ok(StepData {
            args: cx.load(&self.0.args)?,
            changes: changes.collect::<Result<_, Suspend>>()?,
            overwritten: overwritten.collect::<Result<_, Suspend>>()?,
        })
    }
}
