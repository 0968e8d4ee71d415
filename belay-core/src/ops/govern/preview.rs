//! Plans a call without making it. A plan is no step, so its events have no step's number.

use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use super::throttle::{self, CallJob};
use crate::base::error::Error;
use crate::base::id::PlanId;
use crate::machine::{CommitOnce, Cx, Draft, Job, Machine, PollResult};
use crate::model::call::{Call, Plan};
use crate::model::outcome::Problem;
use crate::model::stop::Stop;
use crate::ops::step::{Gate, GateMode};
use crate::records::plan_token::{PlanToken, Terms};
use crate::session::owner::Owner;
use crate::session::rules::Catalog;
use crate::session::secret::ValueRole;

const PLAN_LIFETIME: Duration = Duration::from_secs(600);

struct Previewing {
    gate: Gate,
    commit: CommitOnce<Result<Plan, Problem>>,
}

impl Machine<Plan> {
    /// Works out what a call would do and what policy says of it. Only captures are called.
    ///
    /// A call that would be refused before it has a plan gives that refusal as the error.
    pub fn plan(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Self {
        throttle::machine::<Previewing>(owner, catalog, call)
    }
}

impl CallJob for Previewing {
    fn new(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Self {
        Self { gate: Gate::new(owner, catalog, call, GateMode::Preview), commit: CommitOnce::default() }
    }

    fn refused(problem: Problem) -> Result<Plan, Error> {
        Err(problem.into())
    }
}

impl Job for Previewing {
    type Output = Plan;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<Plan> {
        let answer = ready!(self.commit.run(cx, |cx| draft_answer(cx, &mut self.gate)))?;
        Poll::Ready(answer.map_err(Error::from))
    }

    fn tool(&self) -> Option<(&str, bool)> {
        self.gate.tool()
    }
}

fn draft_answer(cx: &mut Cx<'_>, gate: &mut Gate) -> PollResult<(Result<Plan, Problem>, Draft)> {
    let (answer, mut draft) = match ready!(draft_plan(cx, gate)) {
        Ok((plan, draft)) => (Ok(plan), draft),
        Err(Stop::Refused(problem)) => {
            let draft = gate.draft_refusal(None, &problem);
            (Err(problem), draft)
        }
        Err(Stop::Failed(error)) => return Poll::Ready(Err(error)),
    };
    gate.retry_state.record(None, &mut draft);
    gate.request_info.add_request_event(cx, None, None, &mut draft);
    Poll::Ready(Ok((answer, draft)))
}

fn draft_plan(cx: &mut Cx<'_>, gate: &mut Gate) -> PollResult<(Plan, Draft), Stop> {
    let admitted = ready!(gate.admit(cx))?;
    let decision = ready!(gate.decide(cx, admitted))?;
    let prepared = gate.prepared()?;
    let mut plan = prepared.plan(&decision.judged, PlanId::token(cx.entropy), cx.now.plus(PLAN_LIFETIME));
    let previewed = prepared.previewed(&decision.judged, &gate.owner.rules.limits);
    let terms = Terms { call: decision.call, contract: prepared.contract.terms, extended: false, previewed };
    let mut draft = prepared.draft_plan(None, plan.id.hashed(), decision.judged);
    draft.records.push(PlanToken::issue(cx, &plan, &terms));
    if let Some(checks) = decision.checks {
        draft.records.extend(checks.into_checks());
    }
    plan.set_args(prepared.redactor.without_secrets(ValueRole::Args, (*prepared.args).clone()));
    Poll::Ready(Ok((plan, draft)))
}
