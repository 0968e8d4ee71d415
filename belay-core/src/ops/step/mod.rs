//! The life of one call.
//!
//! The [`Gate`] decides, `record` drafts the decision, and a [`Flight`] takes a mutation from its
//! durable intent to its outcome. A mutation costs two commits, as does a [metered] read, and anything else one.

mod again;
mod door;
mod dry_run;
mod flight;
mod gate;
mod metered;
mod narrow;
mod paths;
mod preview;
mod record;
mod recover;
mod repeat;
mod replay;
mod resolve;
mod subject;
mod throttle;
mod ticket;
mod unheard;

use std::mem;
use std::sync::Arc;

use serde_json::Value;

use self::flight::Flight;
pub(crate) use self::flight::Purpose;
use self::gate::{Admitted, Clearance, Decision, Gate, Stop};
pub(crate) use self::recover::Recovery;
use self::repeat::Repeat;
pub use self::replay::Replay;
pub use self::resolve::Resolution;

pub(crate) use self::subject::evaluated;
use self::throttle::Asked;
use self::unheard::News;
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::exec::effort::Role;
use crate::exec::watch::Watch;
use crate::ledger::Payload;
use crate::machine::{Cx, Draft, Halt, Input, Job, Machine, Stake};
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
    inquired: bool,
    /// The ledger says that this request has taken up that try.
    noted: bool,
    /// What the answer tells the caller of an effect.
    news: Option<News>,
}

/// A read's reply with the digest that the ledger keeps of it, or why it failed.
type Answer = Result<(Reply, Digest), Problem>;

enum Phase {
    Deciding,
    /// The receipt of a call that takes up an earlier try is on its way to the store.
    Noting,
    /// A read was allowed on the chain of this length, and has been sent.
    Reading(u64, Box<Decision>),
    /// The record of this outcome is on its way to the store.
    Answering(Outcome),
    /// The intent of this step is on its way to the store.
    Journaling {
        step: u64,
        watch: Watch,
    },
    Flying(Box<Flight>),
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

impl Asked for Step {
    fn new(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Self {
        Self {
            gate: Gate::new(owner, catalog, call),
            phase: Phase::Deciding,
            read: None,
            inquired: false,
            noted: false,
            news: None,
        }
    }

    fn refused(problem: Problem) -> Result<Outcome, Error> {
        Ok(Outcome::Refused(problem))
    }
}

impl Job for Step {
    type Output = Outcome;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Outcome, Halt> {
        if let Phase::Flying(flight) = &mut self.phase {
            let outcome = flight.run(cx, &self.gate.owner.rules)?;
            if !flight.leaves_open(&outcome) {
                self.news = flight.take_news();
                return self.deliver(cx, outcome);
            }
            self.gate.forget();
            self.phase = Phase::Deciding;
        }
        match self.phase {
            Phase::Undelivered(_) => return self.record_unheard(cx),
            Phase::Metered(_, metered::Stage::Charging) if cx.landed().is_none() => self.phase = Phase::Deciding,
            Phase::Metered(step, stage) => return self.run_metered(cx, step, stage),
            _ => {}
        }
        let mut decided = None;
        match (mem::replace(&mut self.phase, Phase::Deciding), cx.landed()) {
            (Phase::Answering(mut outcome), Some(_)) => {
                if let (Outcome::Done(done), Some((_, Ok((reply, _))))) = (&mut outcome, self.read.take()) {
                    (done.result, done.verbatim) = (reply.result, reply.verbatim);
                }
                return self.deliver(cx, outcome);
            }
            (Phase::Journaling { step, watch }, Some(durable)) => {
                let narrowed = self.gate.is_narrowed();
                let mut flight = Flight::new(step, self.gate.take_subject().map_err(Error::from)?, narrowed, watch);
                let effort = mem::take(&mut self.gate.effort);
                let next = flight.depart(cx, durable, effort, self.gate.attachment.take(), &self.gate.owner.rules);
                self.phase = Phase::Flying(Box::new(flight));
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
            (Phase::Noting, Some(_)) => self.noted = true,
            _ => {}
        }
        self.news = None;
        // Mutations take turns from their captures to their outcome, so that snapshots cannot interleave.
        if self.gate.mutates() {
            cx.turn()?;
        }
        cx.give_way()?;
        let step = cx.state.next_step();
        let (phase, mut draft) = match self.decide(cx, step, decided) {
            Ok((phase @ Phase::Flying(_), _)) => {
                self.phase = phase;
                return self.run(cx);
            }
            Ok(next) => next,
            Err(Stop::Halt(halt)) => return Err(halt),
            Err(Stop::Refused(problem)) => {
                let draft = self.gate.refusal(Some(step), &problem);
                (Phase::Answering(Outcome::Refused(problem.at(step))), draft)
            }
        };
        if matches!(phase, Phase::Answering(_)) {
            self.gate.effort.record(Some(step), &mut draft);
        }
        self.sign(cx, step, &phase, &mut draft);
        self.phase = phase;
        Err(Halt::Commit(draft))
    }

    fn stake(&self) -> Stake {
        match &self.phase {
            Phase::Journaling { .. } => Stake::Intent,
            Phase::Answering(_) if self.news.is_some() => Stake::Intent,
            Phase::Undelivered(_) => Stake::Outcome,
            Phase::Flying(flight) => flight.stake(),
            _ => Stake::Nothing,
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
            Phase::Flying(flight) if !flight.only_inquires() => Ok(flight.fail(error)),
            Phase::Undelivered(outcome) => Ok(outcome.clone()),
            _ => Err(Error::new(error.code(), format!("nothing was changed: {error}"))),
        }
    }
}

impl Step {
    /// Adds to a step's first commit who asked, and what becomes of the plan that they named.
    fn sign(&mut self, cx: &mut Cx<'_>, step: u64, phase: &Phase, draft: &mut Draft) {
        self.gate.receipt.stamp(cx, Some(step), None, draft);
        match (self.gate.ticket.take(), phase) {
            (Some(ticket), Phase::Journaling { .. } | Phase::Metered(..) | Phase::Answering(Outcome::Done(_))) => {
                ticket.spend(draft)
            }
            (Some(ticket), Phase::Answering(Outcome::Pending(it))) => ticket.extend(cx, it.expires_at, draft),
            _ => {}
        }
    }

    fn decide(&mut self, cx: &mut Cx<'_>, step: u64, decided: Option<Decision>) -> Result<(Phase, Draft), Stop> {
        let decision = match decided {
            Some(decision) => decision,
            None => {
                let admitted = self.gate.admit(cx, false)?;
                if let Some(flight) = self.inquire(cx, &admitted)? {
                    return Ok((Phase::Flying(flight.into()), Draft::default()));
                }
                match admitted {
                    Admitted {
                        repeat: repeat @ (Repeat::Done(..) | Repeat::Untold(_)), guard: Some(guard), ..
                    } => return self.recount(cx, step, repeat, guard),
                    admitted => self.gate.decide(cx, admitted, false)?,
                }
            }
        };
        let decision = self.clear(cx, decision)?;
        Ok(self.act(cx, step, decision)?)
    }

    /// Stops a call that is about to be sent, if its time is up or its circuit is open.
    fn clear(&mut self, cx: &Cx<'_>, mut decision: Decision) -> Result<Decision, Problem> {
        let args = &self.gate.subject()?.args;
        let answered = self.read.as_ref().is_some_and(|(read, _)| Arc::ptr_eq(read, args));
        if let (Clearance::Run(_), false) = (&decision.clearance, answered)
            && let Err(problem) = self.gate.clear(cx)
        {
            let subject = self.gate.subject()?;
            // A refusal says that the tool was not called, which is not true of a read between two attempts.
            match decision.guard.is_none() && self.gate.effort.has_tried(&subject.contract.tool) {
                true => self.read = Some((subject.args.clone(), Err(problem))),
                false => decision.clearance = Clearance::Refuse(problem),
            }
        }
        Ok(decision)
    }

    /// Returns whether the read has its answer, and is not to be tried again.
    fn absorb_read(&mut self, cx: &mut Cx<'_>) -> Result<bool, Error> {
        let Some(Input::Reply(mut reply)) = cx.input() else { return Ok(false) };
        self.gate.effort.observe(cx, Role::Call, reply.as_ref().err().map(|error| error.code()));
        if let Err(error) = &mut reply {
            let contract = self.gate.subject()?.contract.clone();
            if self.gate.effort.retry(cx, &self.gate.owner.rules, &contract, &contract.tool, error) {
                return Ok(false);
            }
        }
        let subject = self.gate.subject()?;
        let tool = &subject.contract.tool;
        let read = reply.map_err(|error| subject.veil.error(error).problem(tool)).and_then(|mut reply| {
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
            subject.contract.output_schema.iter().try_for_each(|schema| schema.check(&reply.result)).map_err(misfit)?;
            Ok((reply, subject.veil.digest(payload.digest())))
        });
        self.read = Some((subject.args.clone(), read));
        Ok(true)
    }
}
