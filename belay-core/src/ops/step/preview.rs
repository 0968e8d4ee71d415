//! Plans a call without making it.

use std::sync::Arc;
use std::time::Duration;

use super::gate::{Gate, Stop};
use super::plan_token::{PlanToken, Terms};
use super::throttle::CallJob;
use crate::base::error::Error;
use crate::base::id::PlanId;
use crate::machine::{Cx, Job, Machine, Suspend};
use crate::model::call::{Call, Plan};
use crate::model::outcome::Problem;
use crate::session::rules::{Catalog, Owner};
use crate::session::secret::ValueRole;

const PLANS_LAST: Duration = Duration::from_secs(600);

struct Preview {
    gate: Gate,
    /// The answer, once its record is on the way to the store.
    answer: Option<Result<Plan, Problem>>,
}

impl Machine<Plan> {
    /// Works out what a call would do and what policy says of it. Only captures are called.
    ///
    /// A call that would be refused before it has a plan gives that refusal as the error.
    pub fn plan(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Self {
        Preview::machine(owner, catalog, call)
    }
}

impl CallJob for Preview {
    fn new(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Self {
        Self { gate: Gate::new(owner, catalog, call), answer: None }
    }

    fn refused(problem: Problem) -> Result<Plan, Error> {
        Err(problem.into())
    }
}

impl Job for Preview {
    type Output = Plan;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Plan, Suspend> {
        if let Some((answer, _)) = self.answer.take().zip(cx.take_commit_proof()) {
            return answer.map_err(|problem| Suspend::Fail(problem.into()));
        }
        // A preview is no step, so its events have no step's number.
        let (answer, mut draft) = match self
            .gate
            .admit(cx, true)
            .and_then(|admitted| self.gate.decide(cx, admitted, true))
        {
            Ok(decision) => {
                let prepared = self.gate.prepared().map_err(|problem| Suspend::Fail(problem.into()))?;
                let plan = prepared.plan(&decision.judged, PlanId::token(cx.entropy), cx.now.plus(PLANS_LAST));
                let previewed = prepared.previewed(&decision.judged, &self.gate.owner.rules.limits);
                let terms =
                    Terms { call: decision.call, contract: prepared.contract.digest, extended: false, previewed };
                let mut draft = prepared.draft(None, plan.id.hashed(), decision.judged);
                draft.records.push(PlanToken::issue(cx, &plan, &terms));
                if let Some(dedup) = decision.dedup {
                    dedup.hold(&mut draft);
                }
                (Ok(Plan { args: prepared.redactor.view(ValueRole::Args, (*prepared.args).clone()), ..plan }), draft)
            }
            Err(Stop::Suspend(suspend)) => return Err(suspend),
            Err(Stop::Refused(problem)) => {
                let draft = self.gate.refusal(None, &problem);
                (Err(problem), draft)
            }
        };
        self.gate.retry_state.record(None, &mut draft);
        self.gate.request_info.add_request_event(cx, None, None, &mut draft);
        self.answer = Some(answer);
        Err(Suspend::Commit(draft))
    }

    fn tool(&self) -> Option<(&str, bool)> {
        self.gate.tool()
    }
}
