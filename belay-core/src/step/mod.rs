//! The life of one call.
//!
//! The [`Gate`] decides, this module records the decision, and a [`Flight`] takes a mutation from its
//! durable intent to its outcome. A mutation costs two commits, and anything else one.

mod door;
mod dry_run;
mod flight;
mod gate;
mod preview;
mod recover;
mod repeat;
mod replay;
mod resolve;
mod subject;
mod throttle;
mod ticket;

use std::mem;
use std::sync::Arc;

use serde_json::Value;

use self::flight::Flight;
pub(crate) use self::flight::Purpose;
use self::gate::{Admitted, Clearance, Decision, Gate, Stop};
pub(crate) use self::recover::Recovery;
use self::repeat::{Guard, Repeat};
pub(crate) use self::replay::Origin;
pub use self::replay::Replay;
pub use self::resolve::Resolution;

use self::subject::Subject;
pub(crate) use self::subject::evaluated;
use self::throttle::Asked;
use crate::approval::Petition;
use crate::claim::{Recorded, StepRef};
use crate::ledger::event::{Cause, ResultRecorded, StepFailed, StepJournaled, StepReplayed, ToolCalled};
use crate::ledger::{Note, Payload, Stored};
use crate::machine::{Cx, Draft, Halt, Input, Job, Stake};
use crate::policy::Kind;
use crate::reliability::Role;
use crate::watch::Watch;
use crate::{
    ApprovalId, Call, Catalog, Code, Digest, Done, Error, Machine, Outcome, Owner, Pending, PlanId, Problem, Reply,
    Request,
};

struct Step {
    gate: Gate,
    phase: Phase,
    /// A read's answer, with the arguments that it answers. It is withheld until it is on record.
    read: Option<(Arc<Value>, Answer)>,
    /// An earlier try of this call has been looked into. That is done once.
    inquired: bool,
    /// The ledger says that this request has taken up that try.
    noted: bool,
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
                return Ok(outcome);
            }
            self.gate.forget();
            self.phase = Phase::Deciding;
        }
        let mut decided = None;
        match (mem::replace(&mut self.phase, Phase::Deciding), cx.landed()) {
            (Phase::Answering(mut outcome), Some(_)) => {
                if let (Outcome::Done(done), Some((_, Ok((reply, _))))) = (&mut outcome, self.read.take()) {
                    (done.result, done.verbatim) = (reply.result, reply.verbatim);
                }
                return Ok(outcome);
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
                // If the session has moved on, the read is judged again, so that parallel reads cannot overshoot a budget.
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
            _ => Err(Error::new(error.code(), format!("nothing was changed: {error}"))),
        }
    }
}

impl Step {
    /// Adds to a step's first commit who asked, and what becomes of the plan that they named.
    fn sign(&mut self, cx: &mut Cx<'_>, step: u64, phase: &Phase, draft: &mut Draft) {
        self.gate.receipt.stamp(cx, Some(step), None, draft);
        match (self.gate.ticket.take(), phase) {
            (Some(ticket), Phase::Journaling { .. } | Phase::Answering(Outcome::Done(_))) => ticket.spend(draft),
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

    /// Takes up this session's indeterminate step, if the call repeats one that its contract can settle.
    fn inquire(&mut self, cx: &mut Cx<'_>, admitted: &Admitted) -> Result<Option<Flight>, Stop> {
        let (Repeat::Doubted(by), Some(guard)) = (&admitted.repeat, &admitted.guard) else { return Ok(None) };
        let due = !self.inquired && by.session == *cx.session && self.gate.subject()?.contract.can_settle();
        let Some(open) = cx.state.indeterminate.get(&by.step).filter(|_| due) else { return Ok(None) };
        if !self.noted && !self.gate.receipt.is_empty() {
            let mut draft = Draft::default();
            self.gate.receipt.stamp(cx, None, Some(open.step), &mut draft);
            self.phase = Phase::Noting;
            return Err(Halt::Commit(draft).into());
        }
        // Under another key this may be a retry or a new request, and the step's outcome is no answer to the latter.
        let purpose = if guard.key == open.key { Purpose::Repeat } else { Purpose::Inquire };
        let flight = Flight::recall(cx, open, purpose, &self.gate.owner.rules)?;
        self.inquired = true;
        Ok(Some(flight))
    }

    /// Drafts the record of a decision.
    fn act(&mut self, cx: &mut Cx<'_>, step: u64, decision: Decision) -> Result<(Phase, Draft), Halt> {
        let rules = &self.gate.owner.rules;
        let subject = self.gate.subject().map_err(Error::from)?;
        let answer = self.read.as_ref().filter(|(args, _)| Arc::ptr_eq(args, &subject.args)).map(|(_, answer)| answer);
        let Decision { mut judged, clearance, call, guard, plan } = decision;
        let runs = matches!(clearance, Clearance::Run(_)) && (guard.is_some() || matches!(answer, Some(Ok(_))));
        judged.account.close(cx, &judged.judgement.tallies, runs)?;
        let plan_id = plan.unwrap_or_else(|| PlanId::generate(cx.entropy));
        let tool = subject.contract.tool.clone();
        let request = || Request {
            attachment: self.gate.attachment.clone(),
            version: subject.contract.version.clone(),
            ..Request::new(tool.clone(), subject.args.clone())
        };
        let begin = |judged| {
            let mut draft = subject.draft(Some(step), plan_id.clone(), judged);
            subject.record_snapshots(step, &mut draft);
            draft
        };
        let (outcome, mut draft, guard) = match (clearance, guard, answer) {
            (Clearance::Run(approval), Some(guard), _) => {
                let mut draft = subject.draft(Some(step), plan_id, judged);
                let watch = journal(cx, step, &self.gate, (call, guard, approval), &mut draft)?;
                return Ok((Phase::Journaling { step, watch }, draft));
            }
            (clearance @ Clearance::Run(_), guard @ None, None) => {
                self.phase = Phase::Reading(
                    cx.head.count,
                    Box::new(Decision { judged, clearance, call, guard, plan: Some(plan_id) }),
                );
                let left = cx.now.until(self.gate.effort.deadline()).min(subject.timeout(&rules.limits));
                return Err(Halt::Read(request(), left));
            }
            (Clearance::Run(approval_id), None, Some(Ok((_, digest)))) => {
                let mut draft = begin(judged);
                draft.push(
                    step,
                    ResultRecorded { approval_id, blob: None, digest: Some(*digest), omitted: None, result: None },
                );
                let narrowed = self.gate.is_narrowed().then(|| (*subject.args).clone());
                (
                    Outcome::Done(Done {
                        step,
                        result: Value::Null,
                        verbatim: None,
                        replayed: false,
                        recovered: false,
                        narrowed,
                        not_undoable: None,
                    }),
                    draft,
                    None,
                )
            }
            (Clearance::Run(_), None, Some(Err(problem))) => {
                let mut draft = begin(judged);
                draft.push(step, failed(subject, problem));
                (Outcome::Failed(problem.clone().at(step)), draft, None)
            }
            (Clearance::Refuse(problem), guard, _) => {
                let mut draft = begin(judged);
                draft.push(step, failed(subject, &problem));
                (Outcome::Refused(problem.at(step)), draft, guard)
            }
            (Clearance::Ask { previewed, changed }, guard, _) => {
                let plan = subject.plan(&judged, plan_id.clone(), cx.now.plus(rules.policy.approvals_last()));
                let (expires_at, explanation, mut draft) = (plan.expires_at, plan.explanation.clone(), begin(judged));
                let (args, snapshots) = (subject.store_args(&mut draft), subject.stored_snapshots(&mut draft));
                let approval = Petition { step, call, previewed, plan, args, snapshots, is_undo: false }.file(
                    cx,
                    &rules.policy,
                    &mut draft,
                );
                (Outcome::Pending(Pending { step, approval, expires_at, explanation, changed }), draft, guard)
            }
            (Clearance::Wait(request), guard, _) => {
                let (approval, expires_at, explanation) =
                    (request.approval_id.clone(), request.expires_at, judged.judgement.explain());
                let mut draft = begin(judged);
                draft.push(step, request);
                (
                    Outcome::Pending(Pending { step, approval, expires_at, explanation, changed: Vec::new() }),
                    draft,
                    guard,
                )
            }
        };
        guard.into_iter().for_each(|guard| guard.hold(&mut draft));
        Ok((Phase::Answering(outcome), draft))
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

    /// Answers a call with what an earlier try of it did.
    fn recount(&self, cx: &mut Cx<'_>, step: u64, repeat: Repeat, guard: Guard) -> Result<(Phase, Draft), Stop> {
        let refusal = repeat.refusal(&self.gate.subject()?.contract.tool);
        let (of, (outcome, mut draft)) = match (&repeat, refusal) {
            (Repeat::Done(of, recorded), _) => (of, self.replay(cx, step, of.clone(), recorded)?),
            (Repeat::Untold(of), Some(problem)) => {
                (of, (Outcome::Refused(problem.clone().at(step)), self.gate.refusal(Some(step), &problem)))
            }
            _ => return Err(Error::new(Code::InvalidRequest, "the call repeats no earlier one").into()),
        };
        guard.tell(cx, of, &mut draft);
        Ok((Phase::Answering(outcome), draft))
    }

    fn replay(&self, cx: &Cx<'_>, step: u64, of: StepRef, recorded: &Recorded) -> Result<(Outcome, Draft), Halt> {
        let [narrowed, verbatim] = [&recorded.narrowed, &recorded.verbatim]
            .map(|part| part.as_ref().map(|stored| cx.reveal(stored, &self.gate.owner.rules)).transpose());
        let not_undoable = recorded.not_undoable.as_ref().map(|why| why.as_str().into());
        let done = Done {
            step,
            result: cx.reveal(&recorded.result, &self.gate.owner.rules)?,
            verbatim: verbatim?,
            replayed: true,
            recovered: recorded.recovered,
            narrowed: narrowed?,
            not_undoable,
        };
        let subject = self.gate.subject().map_err(Error::from)?;
        let tool = subject.contract.tool.clone();
        let mut draft = Draft::of(step, StepReplayed { of_session: of.session, of_step: of.step, tool });
        draft.passthrough = (subject.kind == Kind::Passthrough).then_some(step);
        Ok((Outcome::Done(done), draft))
    }
}

/// Completes the draft of an intent. That one commit also uses up the approval, claims the key and
/// charges the budgets, so that none of them can be spent twice.
fn journal(
    cx: &mut Cx<'_>,
    step: u64,
    gate: &Gate,
    (call, guard, approval_id): (Digest, Guard, Option<ApprovalId>),
    draft: &mut Draft,
) -> Result<Watch, Error> {
    let (subject, narrowed, rules) = (gate.subject()?, gate.is_narrowed(), &gate.owner.rules);

    let too_large =
        |excess| Error::new(Code::LimitExceeded, format!("the arguments of the captures are {excess}; capture less"));
    let (watch, captures) = subject.watch(&subject.scope(cx, step, &rules.limits), &rules.limits).map_err(too_large)?;
    let Stored { blob, inline: captures } = captures.map(|payload| draft.store(&payload)).unwrap_or_default();
    let (key, deadline) = (guard.key, gate.effort.deadline());
    let unsafe_passthrough = subject.kind == Kind::Passthrough;
    draft.push(
        step,
        StepJournaled {
            approval_id,
            blob,
            call: guard.keyless_call,
            captures,
            deadline,
            key,
            narrowed,
            unsafe_passthrough,
        },
    );
    subject.record_snapshots(step, draft);
    draft.push(step, ToolCalled { tool: subject.contract.tool.clone() });
    guard.claim(cx, step, call, deadline, rules, draft);
    Ok(watch)
}

/// The event for a failure of a step whose arguments are in its plan.
fn failed(subject: &Subject, problem: &Problem) -> StepFailed {
    // Policy's own words quote no tool.
    let detail = if problem.explanation.is_some() {
        problem.message.as_str().into()
    } else {
        subject.veil.quoting(&problem.message)
    };
    StepFailed {
        args: None,
        blob: None,
        error: Cause { detail: Note::new(&detail), ..Cause::of(problem) },
        tool: subject.contract.tool.clone(),
    }
}
