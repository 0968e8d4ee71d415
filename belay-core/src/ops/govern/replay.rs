//! Makes a recorded read again, as a new step of today's caller, and says whether its answer has changed.

use std::sync::Arc;
use std::task::{Poll, ready};

use super::Governing;
use super::throttle::{self, CallJob};
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::id::RequestId;
use crate::machine::{Cx, Draft, Job, Machine, PollResult, once};
use crate::model::call::{Call, Operation, ReplayOrigin};
use crate::model::outcome::{Outcome, Problem};
use crate::model::stop::Stop;
use crate::ops::inspect::RecordedCall;
use crate::ops::step::{Disposition, Gate, GateMode};
use crate::records::plan_token;
use crate::session::owner::Owner;
use crate::session::recorded_step::StepStatus;
use crate::session::rules::Catalog;

/// What came of making a recorded read again.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Replay {
    /// The outcome of the new step.
    pub outcome: Outcome,
    /// Whether the result, or the code of the failure, differs from the recorded one. Nothing if the call was not made.
    pub drifted: Option<bool>,
}

fn call(recorded: &RecordedCall, request_id: Option<RequestId>, dry_run: bool) -> Call {
    let RecordedCall { call, version, operation, contract, exact_args: args, .. } = recorded;
    let has_answer = !call.erased && matches!(call.status, StepStatus::Read | StepStatus::Failed);
    let was_read = *operation == Some(Operation::Read) && has_answer;
    let answer = (recorded.result_digest, call.code);
    let origin = ReplayOrigin { request: recorded.request_id.clone(), contract: *contract, was_read, answer, dry_run };
    let tool = version.as_ref().map_or_else(|| call.tool.to_string(), |version| format!("{}@{version}", call.tool));
    Call { request_id, origin: Some(Box::new(origin)), ..Call::exact(tool, args.clone()) }
}

struct Replaying {
    governing: Governing,
    /// The digest of the recorded result, or the code of the recorded failure.
    recorded: (Option<Digest>, Option<Code>),
}

impl Machine<Replay> {
    /// Governs a recorded read again. It is refused if it is no read now, or its contract has changed.
    pub fn replay(owner: Arc<Owner>, catalog: Arc<Catalog>, recorded: &RecordedCall, id: Option<RequestId>) -> Self {
        throttle::machine::<Replaying>(owner, catalog, call(recorded, id, false))
    }
}

impl CallJob for Replaying {
    fn new(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Self {
        let recorded = call.origin.as_ref().map(|origin| origin.answer).unwrap_or_default();
        Self { governing: Governing::new(owner, catalog, call), recorded }
    }

    fn refused(problem: Problem) -> Result<Replay, Error> {
        Ok(Replay { outcome: Outcome::Refused(problem), drifted: None })
    }
}

impl Job for Replaying {
    type Output = Replay;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<Replay> {
        let outcome = ready!(self.governing.run(cx))?;
        let drifted = match &outcome {
            Outcome::Done(_) => Some(self.recorded != (self.governing.result_digest, None)),
            Outcome::Failed(problem) => Some(self.recorded != (None, Some(problem.code))),
            _ => None,
        };
        Poll::Ready(Ok(Replay { outcome, drifted }))
    }

    fn is_call(&self) -> bool {
        true
    }
}

impl Machine<Option<Problem>> {
    /// Says what would stop a replay. It calls no tool, not even a capture, takes no step and spends nothing.
    pub fn replay_dry_run(owner: Arc<Owner>, catalog: Arc<Catalog>, recorded: &RecordedCall) -> Self {
        let mut gate = Gate::new(owner.clone().current(), catalog, call(recorded, None, true), GateMode::Preview);
        let job = once(move |cx| {
            let (problem, mut draft) = match ready!(check_replay(cx, &mut gate)) {
                Ok(()) => (None, Draft::default()),
                Err(Stop::Refused(problem)) => (Some(problem.clone()), gate.draft_refusal(None, &problem)),
                Err(Stop::Failed(error)) => return Poll::Ready(Err(error)),
            };
            gate.request_info.add_request_event(cx, None, None, &mut draft);
            Poll::Ready(Ok((problem, draft)))
        });
        Self::new(job, &owner.rules.limits)
    }
}

fn check_replay(cx: &mut Cx<'_>, gate: &mut Gate) -> PollResult<(), Stop> {
    let admitted = ready!(gate.admit(cx))?;
    let contract = &gate.prepared()?.contract;
    if contract.confirm {
        return Poll::Ready(Err(plan_token::unconfirmed(contract).into()));
    }
    // Policy's verdict may rest on snapshots, and none may be taken.
    if !contract.captures.is_empty() {
        return Poll::Ready(Ok(()));
    }
    let decision = ready!(gate.decide(cx, admitted))?;
    Poll::Ready(match decision.disposition {
        Disposition::Run(_) => Ok(()),
        Disposition::Refuse(problem) => Err(problem.into()),
        Disposition::Ask { .. } | Disposition::Wait(_) => {
            let message = format!("the call would wait for a person: {}", decision.judged.judgement.explain());
            Err(Problem::new(Code::ApprovalRequired, message).into())
        }
    })
}
