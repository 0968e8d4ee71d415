//! The life of one call.
//!
//! The [`Gate`] decides, `record` drafts the decision, and an [`Execution`] takes a mutation from its
//! durable intent to its outcome. A mutation costs two commits, as does a [metered] read, and anything else one.

mod access;
mod answer_repeat;
mod dedup;
mod dry_run;
mod execution;
mod gate;
mod metered;
mod narrow;
mod paths;
mod plan_token;
mod prepared;
mod preview;
mod record;
mod recover;
mod replay;
mod resolve;
mod throttle;
mod unheard;

use std::mem;
use std::sync::Arc;

use serde_json::Value;

use self::dedup::Repeat;
use self::execution::Execution;
pub(crate) use self::execution::Purpose;
use self::gate::{Admitted, Disposition, Gate, GateDecision, Stop};
pub(crate) use self::prepared::evaluated;
pub(crate) use self::recover::Recovery;
pub use self::replay::Replay;
pub use self::resolve::Resolution;
use self::throttle::CallJob;
use self::unheard::Acknowledgement;
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::exec::capture_set::CaptureSet;
use crate::exec::retry_state::Role;
use crate::ledger::Payload;
use crate::machine::{CancelSafety, Cx, Draft, Input, Job, Machine, Suspend};
use crate::model::call::Call;
use crate::model::outcome::{Outcome, Problem};
use crate::model::tool::Reply;
use crate::session::rules::{Catalog, Owner};

struct Step {
    gate: Gate,
    phase: Phase,
    /// A read's answer, with the arguments that it answers. It is withheld until it is on record.
    read: Option<(Arc<Value>, Answer)>,
    /// An earlier try of this call has been looked into. That is done once.
    has_inquired: bool,
    /// Whether the event that links this request to the earlier try is committed.
    is_linked: bool,
    /// What the answer tells the caller of an effect.
    ack: Option<Acknowledgement>,
}

/// A read's reply with the digest that the ledger keeps of it, or why it failed.
type Answer = Result<(Reply, Digest), Problem>;

enum Phase {
    Deciding,
    /// The event that links this request to an earlier try is on its way to the store.
    LinkingToEarlierTry,
    /// A read was allowed on the chain of this length, and has been sent.
    Reading(u64, Box<GateDecision>),
    /// The record of this outcome is on its way to the store.
    Answering(Outcome),
    /// The intent of this step is on its way to the store.
    Journaling {
        step: u64,
        capture_set: CaptureSet,
    },
    Executing(Box<Execution>),
    Metered(u64, metered::Stage),
    /// The caller has left, and that it never heard this outcome is on its way to the store.
    Undelivered(Outcome),
}

impl Machine<Outcome> {
    /// Governs one call. An error as the answer means that no mutation was dispatched.
    pub fn govern(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Self {
        Step::machine(owner, catalog, call)
    }
}

impl CallJob for Step {
    fn new(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Self {
        Self {
            gate: Gate::new(owner, catalog, call),
            phase: Phase::Deciding,
            read: None,
            has_inquired: false,
            is_linked: false,
            ack: None,
        }
    }

    fn refused(problem: Problem) -> Result<Outcome, Error> {
        Ok(Outcome::Refused(problem))
    }
}

impl Job for Step {
    type Output = Outcome;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Outcome, Suspend> {
        if let Phase::Executing(execution) = &mut self.phase {
            let outcome = execution.run(cx, &self.gate.owner.rules)?;
            if !execution.leaves_open(&outcome) {
                self.ack = execution.take_ack();
                return self.deliver(cx, outcome);
            }
            self.gate.forget();
            self.phase = Phase::Deciding;
        }
        match self.phase {
            Phase::Undelivered(_) => return self.record_unheard(cx),
            Phase::Metered(_, metered::Stage::Charging) if cx.take_commit_proof().is_none() => {
                self.phase = Phase::Deciding
            }
            Phase::Metered(step, stage) => return self.run_metered(cx, step, stage),
            _ => {}
        }
        let mut decided = None;
        match (mem::replace(&mut self.phase, Phase::Deciding), cx.take_commit_proof()) {
            (Phase::Answering(mut outcome), Some(_)) => {
                if let (Outcome::Done(done), Some((_, Ok((reply, _))))) = (&mut outcome, self.read.take()) {
                    done.result = reply.result;
                    done.verbatim = reply.verbatim;
                }
                return self.deliver(cx, outcome);
            }
            (Phase::Journaling { step, capture_set }, Some(durable)) => {
                let narrowed = self.gate.is_narrowed();
                let mut execution =
                    Execution::new(step, self.gate.take_prepared().map_err(Error::from)?, narrowed, capture_set);
                let retry_state = mem::take(&mut self.gate.retry_state);
                let next =
                    execution.start(cx, durable, retry_state, self.gate.attachment.take(), &self.gate.owner.rules);
                self.phase = Phase::Executing(Box::new(execution));
                return next;
            }
            (Phase::Reading(at, decision), _) => {
                let answered = self.absorb_read(cx)?;
                // If the session has moved on, the read is judged again, as it may have been closed or taken over.
                decided = (answered && at == cx.head.count).then_some(*decision);
            }
            _ if cx.answered() => {
                return Err(
                    Error::new(Code::StoreUnavailable, "the caller has been told that the call did not run").into()
                );
            }
            (Phase::LinkingToEarlierTry, Some(_)) => self.is_linked = true,
            _ => {}
        }
        self.ack = None;
        // Mutations take turns from their captures to their outcome, so that snapshots cannot interleave.
        if self.gate.mutates() {
            cx.turn()?;
        }
        cx.yield_if_requested()?;
        let step = cx.state.next_step();
        let (phase, mut draft) = match self.decide(cx, step, decided) {
            Ok((phase @ Phase::Executing(_), _)) => {
                self.phase = phase;
                return self.run(cx);
            }
            Ok(next) => next,
            Err(Stop::Suspend(suspend)) => return Err(suspend),
            Err(Stop::Refused(problem)) => {
                let draft = self.gate.refusal(Some(step), &problem);
                (Phase::Answering(Outcome::Refused(problem.at(step))), draft)
            }
        };
        if matches!(phase, Phase::Answering(_)) {
            self.gate.retry_state.record(Some(step), &mut draft);
        }
        self.add_request_info(cx, step, &phase, &mut draft);
        self.phase = phase;
        Err(Suspend::Commit(draft))
    }

    fn cancel_safety(&self) -> CancelSafety {
        match &self.phase {
            Phase::Journaling { .. } => CancelSafety::Intent,
            Phase::Answering(_) if self.ack.is_some() => CancelSafety::Intent,
            Phase::Undelivered(_) => CancelSafety::Outcome,
            Phase::Executing(execution) => execution.cancel_safety(),
            _ => CancelSafety::Nothing,
        }
    }

    fn is_call(&self) -> bool {
        true
    }

    fn tool(&self) -> Option<(&str, bool)> {
        self.gate.tool()
    }

    fn fail(&mut self, error: Error) -> Result<Outcome, Error> {
        match &mut self.phase {
            Phase::Executing(execution) if !execution.only_inquires() => Ok(execution.fail(error)),
            Phase::Undelivered(outcome) => Ok(outcome.clone()),
            _ => Err(Error::new(error.code(), format!("nothing was changed: {error}"))),
        }
    }
}

impl Step {
    /// Adds to a step's first commit who asked, and what becomes of the plan that they named.
    fn add_request_info(&mut self, cx: &mut Cx<'_>, step: u64, phase: &Phase, draft: &mut Draft) {
        self.gate.request_info.add_request_event(cx, Some(step), None, draft);
        match (self.gate.plan_token.take(), phase) {
            (Some(plan_token), Phase::Journaling { .. } | Phase::Metered(..) | Phase::Answering(Outcome::Done(_))) => {
                plan_token.spend(draft)
            }
            (Some(plan_token), Phase::Answering(Outcome::Pending(it))) => plan_token.extend(cx, it.expires_at, draft),
            _ => {}
        }
    }

    fn decide(&mut self, cx: &mut Cx<'_>, step: u64, decided: Option<GateDecision>) -> Result<(Phase, Draft), Stop> {
        let decision = match decided {
            Some(decision) => decision,
            None => {
                let admitted = self.gate.admit(cx, false)?;
                if let Some(execution) = self.inquire(cx, &admitted)? {
                    return Ok((Phase::Executing(execution.into()), Draft::default()));
                }
                match admitted {
                    Admitted {
                        repeat: repeat @ (Repeat::Done(..) | Repeat::AppliedUnacked(_)),
                        dedup: Some(dedup),
                        ..
                    } => return self.answer_repeat(cx, step, repeat, dedup),
                    admitted => self.gate.decide(cx, admitted, false)?,
                }
            }
        };
        let decision = self.check_if_sendable(cx, decision)?;
        Ok(self.act(cx, step, decision)?)
    }

    /// Stops a call that is about to be sent, if its time is up or its circuit is open.
    fn check_if_sendable(&mut self, cx: &Cx<'_>, mut decision: GateDecision) -> Result<GateDecision, Problem> {
        let args = &self.gate.prepared()?.args;
        let answered = self.read.as_ref().is_some_and(|(read, _)| Arc::ptr_eq(read, args));
        if let (Disposition::Run(_), false) = (&decision.disposition, answered)
            && let Err(problem) = self.gate.check_deadline_and_circuit(cx)
        {
            let prepared = self.gate.prepared()?;
            // A refusal says that the tool was not called, which is not true of a read between two attempts.
            if decision.dedup.is_none() && self.gate.retry_state.has_tried(&prepared.contract.tool) {
                self.read = Some((prepared.args.clone(), Err(problem)))
            } else {
                decision.disposition = Disposition::Refuse(problem)
            }
        }
        Ok(decision)
    }

    /// Returns whether the read has its answer, and is not to be tried again.
    fn absorb_read(&mut self, cx: &mut Cx<'_>) -> Result<bool, Error> {
        let Some(Input::Reply(mut reply)) = cx.input() else { return Ok(false) };
        self.gate.retry_state.observe(cx, Role::Call, reply.as_ref().err().map(|error| error.code()));
        if let Err(error) = &mut reply {
            let contract = self.gate.prepared()?.contract.clone();
            if self.gate.retry_state.retry(cx, &self.gate.owner.rules, &contract, &contract.tool, error) {
                return Ok(false);
            }
        }
        let prepared = self.gate.prepared()?;
        let tool = &prepared.contract.tool;
        let read = reply.map_err(|error| prepared.redactor.error(error).problem(tool)).and_then(|mut reply| {
            let payload = Payload::of(&mut reply.result, self.gate.owner.rules.limits.result());
            let payload = payload.map_err(|excess| {
                Problem::new(Code::LimitExceeded, format!("the result of `{tool}` is {excess}; ask for less"))
            })?;
            let misfit = |issues| {
                Problem::new(
                    Code::OutputValidationFailed,
                    format!("the result of `{tool}` does not fit its schema: {issues}"),
                )
            };
            prepared
                .contract
                .output_schema
                .iter()
                .try_for_each(|schema| schema.check(&reply.result))
                .map_err(misfit)?;
            Ok((reply, prepared.redactor.digest(payload.digest())))
        });
        self.read = Some((prepared.args.clone(), read));
        Ok(true)
    }
}
