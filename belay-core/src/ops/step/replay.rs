//! Makes a recorded read again, as a new step of today's caller, and says whether its answer has changed.

use std::sync::Arc;

use serde_json::Value;

use super::gate::{Disposition, Gate, Stop};
use super::throttle::CallJob;
use super::{Step, plan_token};
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::id::RequestId;
use crate::contract::Contract;
use crate::machine::{Cx, Draft, Job, Machine, Suspend};
use crate::model::call::{Call, Operation, ReplayOrigin};
use crate::model::outcome::{Outcome, Problem};
use crate::ops::inspect::{RecordedCall, StepStatus};
use crate::policy::Kind;
use crate::session::rules::{Catalog, Owner};
use crate::session::secret;

/// What came of making a recorded read again.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Replay {
    /// The outcome of the new step.
    pub outcome: Outcome,
    /// Whether the result, or the code of the failure, differs from the recorded one. Nothing if the call was not made.
    pub drifted: Option<bool>,
}

impl ReplayOrigin {
    pub(super) fn request(&self) -> RequestId {
        self.request.clone()
    }

    /// Checks the contract that the call would really run under, so nothing can change in between.
    pub(super) fn check(&self, contract: &Contract, kind: Kind, args: &Value) -> Result<(), Problem> {
        let (code, why) = if !self.was_read {
            (Code::ReplayUnsafe, "only a read that was sent can be replayed")
        } else if kind != Kind::Read {
            (Code::ReplayUnsafe, "the tool is no longer a read")
        } else if contract.digest != self.contract {
            (Code::ContractDrift, "the tool's contract has changed since")
        } else if !contract.redact.is_empty() && secret::hides(args, &[]) {
            (Code::ReplayUnsafe, "the ledger has its arguments only in redacted form")
        } else {
            return Ok(());
        };
        let message = format!("request {} was not replayed: {why}; make a new call if one is wanted", self.request);
        Err(Problem::new(code, message))
    }
}

fn call(recorded: &RecordedCall, request_id: Option<RequestId>, dry_run: bool) -> Call {
    let RecordedCall { call, version, operation, contract, args, .. } = recorded;
    let was_read = *operation == Some(Operation::Read) && matches!(call.status, StepStatus::Read | StepStatus::Failed);
    let answer = (recorded.result_digest, call.code);
    let origin = ReplayOrigin { request: recorded.request_id.clone(), contract: *contract, was_read, answer, dry_run };
    let tool = version.as_ref().map_or_else(|| call.tool.to_string(), |version| format!("{}@{version}", call.tool));
    Call { request_id, origin: Some(Box::new(origin)), ..Call::new(tool, args.clone()) }
}

struct Replaying {
    step: Step,
    then: (Option<Digest>, Option<Code>),
}

impl Machine<Replay> {
    /// Governs a recorded read again. It is refused if it is no read now, or its contract has changed.
    pub fn replay(owner: Arc<Owner>, catalog: Arc<Catalog>, recorded: &RecordedCall, id: Option<RequestId>) -> Self {
        Replaying::machine(owner, catalog, call(recorded, id, false))
    }
}

impl CallJob for Replaying {
    fn new(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Self {
        let then = call.origin.as_ref().map(|origin| origin.answer).unwrap_or_default();
        Self { step: Step::new(owner, catalog, call), then }
    }

    fn refused(problem: Problem) -> Result<Replay, Error> {
        Ok(Replay { outcome: Outcome::Refused(problem), drifted: None })
    }
}

impl Job for Replaying {
    type Output = Replay;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Replay, Suspend> {
        // The answer came in an earlier run, and the step gives it up in its last.
        let digest = self.step.read.as_ref().and_then(|(_, answer)| Some(answer.as_ref().ok()?.1));
        let outcome = self.step.run(cx)?;
        let drifted = match &outcome {
            Outcome::Done(_) => Some(self.then != (digest, None)),
            Outcome::Failed(problem) => Some(self.then != (None, Some(problem.code))),
            _ => None,
        };
        Ok(Replay { outcome, drifted })
    }

    fn is_call(&self) -> bool {
        true
    }
}

struct PreviewingReplay {
    gate: Gate,
    /// The answer, once its record is on the way to the store.
    answer: Option<Option<Problem>>,
}

impl Machine<Option<Problem>> {
    /// Says what would stop a replay. It calls no tool, not even a capture, takes no step and spends nothing.
    pub fn replay_dry_run(owner: Arc<Owner>, catalog: Arc<Catalog>, recorded: &RecordedCall) -> Self {
        let gate = Gate::new(owner.clone(), catalog, call(recorded, None, true));
        Self::new(PreviewingReplay { gate, answer: None }, &owner.rules.limits)
    }
}

impl PreviewingReplay {
    fn check(&mut self, cx: &mut Cx<'_>) -> Result<(), Stop> {
        let admitted = self.gate.admit(cx, true)?;
        let contract = &self.gate.prepared()?.contract;
        if contract.confirm {
            return Err(plan_token::unconfirmed(contract).into());
        }
        if !contract.captures.is_empty() {
            return Ok(());
        }
        let decision = self.gate.decide(cx, admitted, true)?;
        match decision.disposition {
            Disposition::Run(_) => Ok(()),
            Disposition::Refuse(problem) => Err(problem.into()),
            Disposition::Ask { .. } | Disposition::Wait(_) => {
                let message = format!("the call would wait for a person: {}", decision.judged.judgement.explain());
                Err(Problem::new(Code::ApprovalRequired, message).into())
            }
        }
    }
}

impl Job for PreviewingReplay {
    type Output = Option<Problem>;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Option<Problem>, Suspend> {
        if let Some((answer, _)) = self.answer.take().zip(cx.take_commit_proof()) {
            return Ok(answer);
        }
        let (answer, mut draft) = match self.check(cx) {
            Ok(()) => (None, Draft::default()),
            Err(Stop::Refused(problem)) => (Some(problem.clone()), self.gate.refusal(None, &problem)),
            Err(Stop::Suspend(suspend)) => return Err(suspend),
        };
        self.gate.request_info.add_request_event(cx, None, None, &mut draft);
        self.answer = Some(answer);
        Err(Suspend::Commit(draft))
    }
}
