//! A session's calls, one entry each. Arguments and snapshots may be large, and are read apart.

use std::collections::BTreeMap;

use std::sync::Arc;
use std::task::{Poll, ready};

use serde::Serialize;
use serde_json::Value;

use crate::base::difference::{self, Difference};
use crate::base::effect::Effect;
use crate::base::error::Code;
use crate::base::exact::Json;
use crate::base::id::ApprovalId;
use crate::base::limits::Limits;
use crate::base::time::Timestamp;
use crate::ledger::event::Moment;
use crate::ledger::{Entry, Stored};
use crate::machine::{Cx, EventPages, Job, Machine, PollResult, from_fn};
use crate::session::recorded_step::{RecordedStep, SnapshotLog, StepStatus};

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
    /// The undone step that an operator has redone with this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redoes: Option<u64>,
    /// Its data has been erased.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub erased: bool,
    #[serde(skip)]
    args: Stored,
    #[serde(skip)]
    snapshots: SnapshotLog,
}

impl From<RecordedStep> for LoggedStep {
    fn from(recorded: RecordedStep) -> Self {
        Self {
            step: recorded.step,
            at: recorded.at,
            tool: recorded.tool,
            status: recorded.status,
            effects: recorded.plan.map(|plan| plan.effects).unwrap_or_default(),
            detail: recorded.detail,
            code: recorded.code,
            approval: recorded.approval,
            observed: recorded.observed,
            redoes: recorded.intent.and_then(|intent| intent.redoes),
            erased: recorded.is_erased,
            args: recorded.args,
            snapshots: recorded.snapshots,
        }
    }
}

/// The users' data of one step.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct StepData {
    /// The arguments; null if they were past a limit.
    #[serde(skip)]
    pub args: Value,
    /// `args`, with its order and its digits.
    #[serde(rename = "args")]
    pub exact_args: Json,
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
    #[serde(skip)]
    pub before: Value,
    /// `before`, with its order and its digits.
    #[serde(rename = "before")]
    pub exact_before: Json,
    /// Its snapshot after.
    #[serde(skip)]
    pub after: Value,
    /// `after`, with its order and its digits.
    #[serde(rename = "after")]
    pub exact_after: Json,
}

impl CaptureChange {
    /// Lists up to twenty places that differ, with the earlier value as the expected one.
    pub fn differences(&self) -> Vec<Difference> {
        let mut differences = Vec::new();
        difference::collect(&self.name, Some(&self.exact_before), Some(&self.exact_after), &mut differences);
        differences
    }
}

#[derive(Default)]
struct Logging {
    pages: Option<EventPages>,
    steps: BTreeMap<u64, RecordedStep>,
}

impl Machine<Vec<LoggedStep>> {
    /// Lists the calls of the journal's session, oldest first.
    pub fn log(limits: &Limits) -> Self {
        Self::new(Logging::default(), limits)
    }
}

impl Job for Logging {
    type Output = Vec<LoggedStep>;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<Vec<LoggedStep>> {
        ready!(cx.catch_up())?;
        let pages = self.pages.get_or_insert_with(|| EventPages::new(cx.head));
        while let Some(entries) = ready!(pages.next(cx))? {
            for (Entry { step, event }, at) in entries {
                let Some(step) = step else { continue };
                self.steps.entry(step).or_insert_with(|| RecordedStep::new(step, at)).apply(event, at);
            }
        }
        Poll::Ready(Ok(std::mem::take(&mut self.steps).into_values().map(LoggedStep::from).collect()))
    }
}

impl Machine<StepData> {
    /// Reads a step's arguments and snapshots. Any journal will do.
    pub fn step_data(step: LoggedStep, limits: &Limits) -> Self {
        Self::new(from_fn(move |cx| load_data(cx, &step)), limits)
    }
}

impl Machine<Json> {
    /// Reads only the arguments of a logged step. Any journal will do.
    pub fn step_args(step: &LoggedStep, limits: &Limits) -> Self {
        let args = step.args.clone();
        Self::new(from_fn(move |cx| cx.load(&args)), limits)
    }
}

fn load_data(cx: &Cx<'_>, step: &LoggedStep) -> PollResult<StepData> {
    let before = BTreeMap::from_iter(step.snapshots.latest(Moment::Before));
    let after = BTreeMap::from_iter(step.snapshots.latest(Moment::After));
    let overwritten = step.snapshots.all(Moment::Overwritten);
    let null = Stored::default();
    let changes: Vec<_> = before.iter().filter_map(|(name, before)| Some((name, [before, after.get(name)?]))).collect();
    let overwritten: Vec<_> =
        overwritten.iter().map(|(name, found)| (name, [after.get(name).unwrap_or(&null), found])).collect();
    ready!(cx.fetch(changes.iter().flat_map(|(_, pair)| *pair).chain([&step.args])))?;
    ready!(cx.fetch(overwritten.iter().flat_map(|(_, pair)| *pair)))?;
    let args = ready!(cx.load(&step.args))?;
    Poll::Ready(Ok(StepData {
        args: args.to_value(),
        exact_args: args,
        changes: ready!(load_changes(cx, &changes))?,
        overwritten: ready!(load_changes(cx, &overwritten))?,
    }))
}

fn load_changes(cx: &Cx<'_>, pairs: &[(&Arc<str>, [&Stored; 2])]) -> PollResult<Vec<CaptureChange>> {
    let mut changes = Vec::new();
    for &(name, [before, after]) in pairs {
        let before = ready!(cx.load(before))?;
        let after = ready!(cx.load(after))?;
        changes.push(CaptureChange {
            name: name.clone(),
            before: before.to_value(),
            after: after.to_value(),
            exact_before: before,
            exact_after: after,
        });
    }
    Poll::Ready(Ok(changes))
}
