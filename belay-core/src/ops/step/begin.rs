//! `begin`: a call from its request to its first commit.
//!
//! For a mutation that may run, that commit is the write-ahead intent. Any other call ends here: a read, a refusal, a
//! pause and the answer to a repeat are all recorded before they are answered. If the commit conflicts, the call is
//! decided again.

use std::sync::Arc;
use std::task::{Poll, ready};

use super::dedup::{MutationChecks, Repeat};
use super::gate::{Admitted, Disposition, Gate, GateDecision, GateMode};
use super::mutation::{Acknowledgement, Mutation, Occasion};
use super::permit::Delegation;

use super::read::{MeteredRead, ReadResult};
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::id::{ApprovalId, PlanId};
use crate::base::permit_id::PermitId;
use crate::exec::capture_set::CaptureSet;
use crate::exec::pinned;
use crate::ledger::event::ApprovalRequested;
use crate::ledger::event::ReadPermit;
use crate::ledger::event::{ReadStarted, StepJournaled, StepReplayed, ToolCalled};
use crate::ledger::{StepRef, Stored};
use crate::machine::{CancelSafety, Carrying, CommitStatus, Cx, Draft, DurableIntent, Handle, PollResult, ReadReply};
use crate::model::call::Call;
use crate::model::origin::Purpose;
use crate::model::outcome::{Done, Outcome, Pending, Problem};
use crate::model::stop::Stop;
use crate::model::tool::{ExactReply, Request};
use crate::policy::CallKind;
use crate::records::approval::ApprovalRequest;
use crate::records::attempts::SoleEntry;
use crate::records::claim::CachedResult;
use crate::session::owner::Owner;
use crate::session::rules::{Catalog, Rules};

pub(crate) struct Begin {
    gate: Gate,
    phase: Phase,
    /// What a read has answered. It is withheld from the caller until it is on record.
    read: Option<ReadResult>,
    /// An earlier try of this call has been looked into. That is done once.
    has_inquired: bool,
    /// The event that links this request to the earlier try is committed.
    is_linked: bool,
}

/// How `begin` ends.
pub(crate) enum BeginResult {
    /// The mutation's intent is in the store. It has to be dispatched and finished.
    Journaled(DurableIntent, Box<Mutation>),
    /// The host is to run the read, whose start is in the store.
    ReadDelegated(Box<Delegation>),
    /// There is nothing to dispatch, and the outcome is in the store.
    Answered(Answer),
    /// The call repeats this indeterminate step, which its contract may be able to settle.
    RepeatsLost(Box<Mutation>),
}

/// A recorded outcome, on its way to the caller.
pub(crate) struct Answer {
    pub(crate) outcome: Outcome,
    /// Set if the outcome tells of an effect, and the ledger takes the caller to have heard it.
    pub(crate) ack: Option<Acknowledgement>,
    /// The digest that the ledger keeps of a read's result.
    pub(crate) result_digest: Option<Digest>,
}

enum Phase {
    /// Re-run from the top until the gate has a decision.
    Deciding,
    /// The intent is on its way to the store.
    Journaling(Carrying<Option<DurableIntent>, (CaptureSet, Option<SoleEntry>)>),
    /// The outcome of a call with no dispatch is on its way to the store. With `has_ack`, see [`Answer::ack`].
    Answering {
        commit: Carrying<CommitStatus, Answer>,
        has_ack: bool,
    },
    /// A read has been sent. It was allowed when the session had this many events.
    Reading(Carrying<ReadReply, Box<GateDecision>>, u64),
    /// The charge for the metered read of this step is on its way to the store.
    Charging(Handle<CommitStatus>, u64),
    Metered(MeteredRead),
    /// The event that links this request to an earlier try is on its way to the store.
    Linking(Handle<CommitStatus>),
    Ended(Option<BeginResult>),
}

impl Begin {
    pub(crate) fn new(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Self {
        let gate = Gate::new(owner, catalog, call, GateMode::Run);
        Self { gate, phase: Phase::Deciding, read: None, has_inquired: false, is_linked: false }
    }

    pub(crate) fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<BeginResult> {
        loop {
            self.phase = match &mut self.phase {
                Phase::Deciding => ready!(self.decide(cx, None))?,
                Phase::Journaling(commit) => match ready!(commit.reply(cx)) {
                    (Some(intent), (capture_set, sole_entry)) => {
                        let mutation = Mutation::new(intent.step(), &mut self.gate, capture_set, sole_entry)?;
                        Phase::Ended(Some(BeginResult::Journaled(intent, Box::new(mutation))))
                    }
                    (None, _) => Phase::Deciding,
                },
                Phase::Answering { commit, .. } => match ready!(commit.reply(cx)) {
                    (CommitStatus::Landed, mut answer) => {
                        if let Some(read) = self.read.take() {
                            answer.result_digest = read.release_to(&mut answer.outcome);
                        }
                        Phase::Ended(Some(BeginResult::Answered(answer)))
                    }
                    (CommitStatus::Conflicted, _) => Phase::Deciding,
                },
                Phase::Reading(read, allowed_at) => {
                    let (reply, decision) = ready!(read.reply(cx));
                    // If the session has moved on, the read is judged again, as it may have been closed or taken over.
                    let mut decision = (*allowed_at == cx.head.count).then_some(*decision);
                    self.phase = Phase::Deciding;
                    match self.gate.receive_read(cx, reply)? {
                        Some(result) => self.read = Some(result),
                        // So is one that is to be tried again.
                        None => decision = None,
                    }
                    ready!(self.decide(cx, decision))?
                }
                &mut Phase::Charging(commit, step) => match ready!(cx.reply(commit)) {
                    CommitStatus::Landed if self.gate.is_delegated() => Phase::Ended(Some(BeginResult::ReadDelegated(
                        Delegation::of_read(cx, &mut self.gate, step)?.into(),
                    ))),
                    CommitStatus::Landed => Phase::Metered(MeteredRead::send(cx, &self.gate, step)?),
                    CommitStatus::Conflicted => Phase::Deciding,
                },
                Phase::Metered(read) => {
                    let (outcome, result_digest) = ready!(read.run(cx, &mut self.gate))?;
                    Phase::Ended(Some(BeginResult::Answered(Answer { outcome, ack: None, result_digest })))
                }
                Phase::Linking(commit) => {
                    self.is_linked = ready!(cx.reply(*commit)) == CommitStatus::Landed;
                    Phase::Deciding
                }
                Phase::Ended(begun) => {
                    return Poll::Ready(begun.take().ok_or_else(|| Error::impossible("the call has begun already")));
                }
            };
        }
    }

    /// Decides the call anew, after an earlier try of it has been looked into.
    pub(crate) fn start_over(&mut self) {
        self.gate.forget();
        self.phase = Phase::Deciding;
    }

    pub(crate) fn cancel_safety(&self) -> CancelSafety {
        match self.phase {
            Phase::Journaling(_) | Phase::Answering { has_ack: true, .. } => CancelSafety::IntentPending,
            _ => CancelSafety::Safe,
        }
    }

    pub(crate) fn gate(&mut self) -> &mut Gate {
        &mut self.gate
    }

    pub(crate) fn owner(&self) -> &Arc<Owner> {
        &self.gate.owner
    }

    pub(crate) fn rules(&self) -> &Rules {
        &self.gate.owner.rules
    }

    pub(crate) fn tool(&self) -> Option<(&str, bool)> {
        self.gate.tool()
    }

    /// Asks the gate, unless `decided` still holds, and starts the commit or the read that follows from its decision.
    fn decide(&mut self, cx: &mut Cx<'_>, decided: Option<GateDecision>) -> PollResult<Phase> {
        if cx.was_caller_answered() {
            let message = "the caller has been told that the call did not run";
            return Poll::Ready(Err(Error::new(Code::StoreUnavailable, message)));
        }
        // A mutation keeps the turn from its captures until it is answered, so that snapshots do not interleave.
        if self.gate.is_mutation() {
            ready!(cx.turn());
        }
        ready!(cx.yield_if_requested())?;
        let step = cx.state.next_step();
        let next = match decided {
            Some(decision) => ready!(self.act_on(cx, step, decision)),
            None => ready!(self.ask_gate(cx, step)),
        };
        Poll::Ready(match next {
            Ok(phase) => Ok(phase),
            Err(Stop::Refused(problem)) => {
                let draft = self.gate.draft_refusal(Some(step), &problem);
                Ok(self.commit_answer(cx, step, Outcome::Refused(problem.at(step)).into(), draft))
            }
            Err(Stop::Failed(error)) => Err(error),
        })
    }

    fn ask_gate(&mut self, cx: &mut Cx<'_>, step: u64) -> PollResult<Phase, Stop> {
        let mut admitted = ready!(self.gate.admit(cx))?;
        if let Some(phase) = ready!(self.look_into_earlier_try(cx, &admitted))? {
            return Poll::Ready(Ok(phase));
        }
        // An operator's redo tells the agent nothing, so the agent's own retry must still be stopped.
        let tells_agent = matches!(admitted.repeat, Repeat::AppliedUnacked(_)) && self.gate.redo.is_none();
        if (tells_agent || matches!(admitted.repeat, Repeat::Done(..)))
            && let Some(checks) = admitted.checks.take()
        {
            return self.answer_repeat(cx, step, &admitted.repeat, checks);
        }
        let decision = ready!(self.gate.decide(cx, admitted))?;
        self.act_on(cx, step, decision)
    }

    fn act_on(&mut self, cx: &mut Cx<'_>, step: u64, mut decision: GateDecision) -> PollResult<Phase, Stop> {
        self.check_deadline_and_circuit(cx, &mut decision)?;
        ready!(decision.judged.account.wait_if_contended(cx))?;
        match &decision.disposition {
            Disposition::Run(approval) if self.gate.is_mutation() => {
                self.commit_intent(cx, step, approval.clone(), decision)
            }
            Disposition::Run(approval) => Poll::Ready(self.run_read(cx, step, approval.clone(), decision)),
            Disposition::Refuse(_) | Disposition::Ask { .. } | Disposition::Wait(_) => {
                Poll::Ready(self.commit_refusal_or_pause(cx, step, decision))
            }
        }
    }

    /// Stops a call that is about to be sent, if its time is up or its circuit is open.
    fn check_deadline_and_circuit(&mut self, cx: &Cx<'_>, decision: &mut GateDecision) -> Result<(), Problem> {
        let prepared = self.gate.prepared()?;
        let is_answered = self.read.as_ref().is_some_and(|read| read.answers(prepared));
        if is_answered || !matches!(decision.disposition, Disposition::Run(_)) {
            return Ok(());
        }
        let Err(problem) = self.gate.check_deadline_and_circuit(cx) else { return Ok(()) };
        let prepared = self.gate.prepared()?;
        // A refusal says that the tool was not called, which is not true of a read between two attempts.
        if prepared.kind == CallKind::Read && self.gate.retry_state.has_tried(&prepared.contract.tool) {
            self.read = Some(ReadResult::failed(prepared, problem));
        } else {
            decision.disposition = Disposition::Refuse(problem);
        }
        Ok(())
    }

    /// Commits a mutation's intent, with its plan, its verdict and its snapshots. The same commit uses up the approval,
    /// claims the idempotency key, charges the budgets and checks that no halt is on, so none of that can be raced.
    fn commit_intent(
        &mut self,
        cx: &mut Cx<'_>,
        step: u64,
        approval: Option<ApprovalId>,
        decision: GateDecision,
    ) -> PollResult<Phase, Stop> {
        let GateDecision { mut judged, call, checks, plan, .. } = decision;
        let checks = checks.ok_or_else(|| Error::impossible("a mutation was not checked for earlier tries"))?;
        judged.account.charge(cx, &judged.judgement.tallies);
        let plan_id = plan.unwrap_or_else(|| PlanId::generate(cx.entropy));
        let permit = self.new_permit(cx, step);
        let prepared = self.gate.prepared()?;
        let rules = &self.gate.owner.rules;
        let undoable = judged.not_undoable.is_none();
        let mut draft = prepared.draft_plan(Some(step), plan_id, judged);

        let (capture_set, captures) =
            prepared.capture_set(&prepared.scope(cx, step, &rules.limits), &rules.limits).map_err(|excess| {
                Error::new(Code::LimitExceeded, format!("the arguments of the captures are {excess}; capture less"))
            })?;
        let Stored { blob, inline: captures } = captures.map(|payload| draft.store(&payload)).unwrap_or_default();
        let deadline = self.gate.retry_state.deadline();
        // Lists the step as at work on what its captures show, so that another session at work there is noticed.
        ready!(prepared.versions.enter(cx, step, deadline, &rules.limits, &mut draft))?;
        let key = checks.key.as_ref().map(|key| key.digest);
        let key_generation = checks.key.as_ref().map(|key| key.generation);
        let is_approved = approval.is_some();
        let journaled = StepJournaled {
            approval_id: approval,
            blob,
            call: checks.keyless_call,
            captures,
            deadline,
            key,
            key_generation,
            narrowed: self.gate.is_narrowed(),
            permit,
            redoes: self.gate.redo.as_ref().map(|redo| redo.step),
            repeats_error: checks.repeats_error,
            unsafe_passthrough: prepared.kind == CallKind::Passthrough,
        };
        draft.push(step, journaled);
        prepared.record_snapshots(step, &mut draft);
        // Despite its name, this event is part of the intent, and no proof that the call left.
        draft.push(step, ToolCalled { tool: prepared.contract.tool.clone() });

        // A tool may tolerate a repeat only by its key, so a call that may be sent again always has one.
        let idempotency_key =
            (key.is_some() || prepared.contract.idempotent).then(|| checks.call_key().text(cx.session, step).into());
        let request = Request { idempotency_key, undoable, is_approved, ..prepared.request() };
        let sole_entry = checks.claim(cx, step, call, deadline, Mutation::process(permit.is_some(), rules), &mut draft);
        self.add_request_and_spend_plan(cx, step, &mut draft);
        Poll::Ready(Ok(Phase::Journaling(
            cx.commit_intent(draft, step, Purpose::Call, request).carrying((capture_set, sole_entry)),
        )))
    }

    /// Makes a permit if the host runs the tool, and returns its hash.
    fn new_permit(&mut self, cx: &mut Cx<'_>, step: u64) -> Option<Digest> {
        self.gate.permit = self.gate.is_delegated().then(|| PermitId::generate(cx.session, step, cx.entropy));
        self.gate.permit.as_ref().map(PermitId::hashed)
    }

    /// Sends a read, or records it if it has been answered. A metered read is charged before it is sent, as is one that
    /// the host runs. Any other is charged if it succeeds.
    fn run_read(
        &mut self,
        cx: &mut Cx<'_>,
        step: u64,
        approval: Option<ApprovalId>,
        mut decision: GateDecision,
    ) -> Result<Phase, Stop> {
        let permit = self.new_permit(cx, step);
        let prepared = self.gate.prepared()?;
        let result = self.read.as_ref().filter(|read| read.answers(prepared));
        let is_metered = permit.is_some() || approval.is_some() || decision.judged.judgement.metered;
        if result.map_or(is_metered, ReadResult::is_ok) {
            decision.judged.account.charge(cx, &decision.judged.judgement.tallies);
        }
        let plan_id = decision.plan.get_or_insert_with(|| PlanId::generate(cx.entropy)).clone();
        if result.is_none() && !is_metered {
            let read = self.gate.send_read(cx)?;
            return Ok(Phase::Reading(read.carrying(Box::new(decision)), cx.head.count));
        }

        let is_approved = approval.is_some();
        let mut draft = prepared.draft_plan(Some(step), plan_id, decision.judged);
        prepared.record_snapshots(step, &mut draft);
        let Some(result) = result else {
            let expires_at = self.gate.retry_state.deadline().plus(self.rules().limits.late_answer);
            draft.push(
                step,
                ReadStarted { approval_id: approval, permit: permit.map(|hash| ReadPermit { expires_at, hash }) },
            );
            self.add_request_and_spend_plan(cx, step, &mut draft);
            self.gate.is_approved = is_approved;
            return Ok(Phase::Charging(cx.commit(draft), step));
        };
        result.record(step, approval, prepared, &mut draft);
        let outcome = result.outcome(step, prepared, self.gate.is_narrowed());
        Ok(self.commit_answer(cx, step, outcome.into(), draft))
    }

    fn commit_refusal_or_pause(&mut self, cx: &mut Cx<'_>, step: u64, decision: GateDecision) -> Result<Phase, Stop> {
        let GateDecision { judged, disposition, call, checks, plan } = decision;
        let prepared = self.gate.prepared()?;
        let policy = &self.gate.owner.rules.policy;
        let plan_id = plan.unwrap_or_else(|| PlanId::generate(cx.entropy));
        let plan = prepared.plan(&judged, plan_id.clone(), cx.now.plus(policy.approval_lifetime()));
        let mut draft = prepared.draft_plan(Some(step), plan_id, judged);
        prepared.record_snapshots(step, &mut draft);
        let outcome = match disposition {
            Disposition::Refuse(problem) => {
                draft.push(step, prepared.failure_event(&problem));
                Outcome::Refused(problem.at(step))
            }
            Disposition::Ask { previewed, changed } => {
                let expires_at = plan.expires_at;
                let explanation = plan.explanation.clone();
                let request = ApprovalRequest {
                    step,
                    call,
                    previewed,
                    order: prepared.order_of_args().to_vec(),
                    plan,
                    args: prepared.store_args(&mut draft),
                    snapshots: prepared.stored_snapshots(&mut draft),
                    is_read: prepared.kind == CallKind::Read,
                    is_undo: false,
                    is_redo: self.gate.redo.is_some(),
                    keyless_call: Some(checks.as_ref().map_or(call, |checks| checks.keyless_call)),
                };
                let approval = request.add_to(cx, policy, &mut draft);
                Outcome::Pending(Pending { step, approval, expires_at, explanation, changed })
            }
            Disposition::Wait(request) => {
                let pending = Pending {
                    step,
                    approval: request.approval_id.clone(),
                    expires_at: request.expires_at,
                    explanation: plan.explanation,
                    changed: Vec::new(),
                };
                draft.push(step, ApprovalRequested { repeated: true, ..request });
                Outcome::Pending(pending)
            }
            Disposition::Run(_) => return Err(Error::impossible("a call that may run was held back").into()),
        };
        if let Some(checks) = checks {
            draft.records.extend(checks.into_checks());
        }
        Ok(self.commit_answer(cx, step, outcome.into(), draft))
    }

    /// Commits the only commit of a call that has no dispatch.
    fn commit_answer(&mut self, cx: &mut Cx<'_>, step: u64, answer: Answer, mut draft: Draft) -> Phase {
        self.gate.retry_state.record(Some(step), &mut draft);
        self.gate.request_info.add_request_event(cx, Some(step), None, &mut draft);
        self.gate.remember_secrets(cx, &mut draft);
        match (self.gate.plan_token.take(), &answer.outcome) {
            (Some(plan_token), Outcome::Done(_)) => plan_token.spend(&mut draft),
            (Some(plan_token), Outcome::Pending(pending)) => plan_token.extend(cx, pending.expires_at, &mut draft),
            _ => {}
        }
        Phase::Answering { has_ack: answer.ack.is_some(), commit: cx.commit(draft).carrying(answer) }
    }

    /// Completes the first commit of a call that is going to be sent.
    fn add_request_and_spend_plan(&mut self, cx: &mut Cx<'_>, step: u64, draft: &mut Draft) {
        self.gate.request_info.add_request_event(cx, Some(step), None, draft);
        self.gate.remember_secrets(cx, draft);
        if let Some(plan_token) = self.gate.plan_token.take() {
            plan_token.spend(draft);
        }
    }

    /// Returns the next phase, if the call repeats an indeterminate step of this session that its contract can settle.
    fn look_into_earlier_try(&mut self, cx: &mut Cx<'_>, admitted: &Admitted) -> PollResult<Option<Phase>, Stop> {
        let (Repeat::Indeterminate(earlier) | Repeat::Errored(earlier, _), Some(checks)) =
            (&admitted.repeat, &admitted.checks)
        else {
            return Poll::Ready(Ok(None));
        };
        let rules = &self.gate.owner.rules;
        let is_due = !self.has_inquired
            && earlier.session == *cx.session
            && self.gate.prepared()?.contract.can_settle()
            && pinned::server_mismatch(cx, earlier.step, Some(&self.gate.prepared()?.contract.tool), rules).is_none();
        let Some(open) = cx.state.indeterminate.get(&earlier.step).filter(|_| is_due) else {
            return Poll::Ready(Ok(None));
        };
        if !self.is_linked && !self.gate.request_info.is_empty() {
            let mut draft = Draft::default();
            self.gate.request_info.add_request_event(cx, None, Some(open.step), &mut draft);
            return Poll::Ready(Ok(Some(Phase::Linking(cx.commit(draft)))));
        }
        // Under another key this may be a retry or a new request, and the step's outcome is no answer to the latter.
        let is_same_key = checks.key.as_ref().map(|key| key.digest) == open.key;
        let occasion = if is_same_key && self.gate.redo.is_none() { Occasion::Repeat } else { Occasion::Inquire };
        let mut mutation = ready!(Mutation::rebuild(cx, open, occasion, rules))?;
        if rules.check_code(&mutation.prepared.contract).is_err() {
            return Poll::Ready(Ok(None));
        }
        mutation.is_delegated = self.gate.is_delegated();
        self.has_inquired = true;
        Poll::Ready(Ok(Some(Phase::Ended(Some(BeginResult::RepeatsLost(Box::new(mutation)))))))
    }

    /// Answers a call with what an earlier try of it did.
    fn answer_repeat(
        &mut self,
        cx: &mut Cx<'_>,
        step: u64,
        repeat: &Repeat,
        checks: MutationChecks,
    ) -> PollResult<Phase, Stop> {
        let (earlier, outcome, mut draft) = match (repeat, repeat.refusal(&self.gate.prepared()?.contract.tool)) {
            (Repeat::Done(earlier, cached), _) => {
                let done = ready!(self.cached_outcome(cx, step, cached))?;
                (earlier, Outcome::Done(done), self.draft_replayed(step, earlier)?)
            }
            (Repeat::AppliedUnacked(earlier), Some(problem)) => {
                let draft = self.gate.draft_refusal(Some(step), &problem);
                (earlier, Outcome::Refused(problem.at(step)), draft)
            }
            _ => return Poll::Ready(Err(Error::impossible("the call repeats no earlier one").into())),
        };
        if self.gate.redo.is_some() {
            draft.records.extend(checks.into_checks());
            return Poll::Ready(Ok(self.commit_answer(cx, step, outcome.into(), draft)));
        }
        let ack = Acknowledgement { keyless_call: checks.keyless_call, step: earlier.clone() };
        let is_news = checks.acknowledge(cx, earlier, &mut draft);
        let answer = Answer { ack: is_news.then_some(ack), ..outcome.into() };
        Poll::Ready(Ok(self.commit_answer(cx, step, answer, draft)))
    }

    fn cached_outcome(&self, cx: &Cx<'_>, step: u64, cached: &CachedResult) -> PollResult<Done> {
        let reveal = |stored: &Option<Stored>| match stored {
            Some(stored) => cx.reveal(stored, self.rules()).map_ok(Some),
            None => Poll::Ready(Ok(None)),
        };
        let result = ready!(cx.reveal(&cached.result, self.rules()))?;
        let verbatim = ready!(reveal(&cached.verbatim))?;
        let narrowed = ready!(reveal(&cached.narrowed))?;

        let mut done = Done::new(step, ExactReply { result, verbatim }, narrowed);
        done.replayed = true;
        done.recovered = cached.recovered;
        done.not_undoable = cached.not_undoable.as_ref().map(|why| why.as_str().into());
        Poll::Ready(Ok(done))
    }

    fn draft_replayed(&self, step: u64, earlier: &StepRef) -> Result<Draft, Problem> {
        let prepared = self.gate.prepared()?;
        let tool = prepared.contract.tool.clone();
        let mut draft =
            Draft::of(step, StepReplayed { of_session: earlier.session.clone(), of_step: earlier.step, tool });
        draft.passthrough = (prepared.kind == CallKind::Passthrough).then_some(step);
        Ok(draft)
    }
}

impl From<Outcome> for Answer {
    fn from(outcome: Outcome) -> Self {
        Self { outcome, ack: None, result_digest: None }
    }
}
