//! A mutation from its durable intent on: the dispatch, and then [`Finish`].
//!
//! The step ends as committed, failed or indeterminate, and is failed only when it is known to have changed nothing.
//! If the store fails, the caller gets [an unknown outcome](Execution::unrecorded) in place of the error. Three things
//! can bring the step back to a dispatch or a finish:
//!
//! - A call that provably never left is sent again on the same intent, after a backoff.
//! - A call that outlasts its deadline is recorded as indeterminate, and finished again if the tool answers after all.
//!   Its caller has been answered by then, so the session's later mutations may have run in between.
//! - A call whose answer is lost is [settled](super::settle), which may resend it under an intent of its own.

use std::ops::ControlFlow;
use std::task::{Poll, ready};

use super::begin::Answer;
use super::finish::{Ending, Finish, Finished};
use super::mutation::{Mutation, Occasion};
use super::permit::{Delegation, Work};
use super::settle::{Settle, SettleResult};
use crate::base::error::{Code, Error};
use crate::base::exact::Json;
use crate::base::time::Timestamp;
use crate::exec::retry_state::AttemptKind;
use crate::ledger::event::StepResolved;
use crate::machine::{CancelSafety, Cx, DispatchReply, DurableIntent, Handle, PollResult};
use crate::model::call_error::{CallError, Reason};
use crate::model::outcome::{Done, Outcome, Problem};
use crate::model::tool::{ExactReply, Request};
use crate::records::halt;
use crate::session::open::OpenStep;
use crate::session::rules::Rules;

pub(crate) struct Execution {
    mutation: Box<Mutation>,
    phase: Phase,
    /// Why the last sending has no known outcome, if it has none.
    lost: Reason,
}

enum Phase {
    /// The call is out. With `is_late` it has outlasted its deadline, and this is the last wait for it.
    Calling {
        reply: Handle<DispatchReply>,
        is_late: bool,
    },
    /// The host is to make the call, before this deadline.
    Delegating(Option<DurableIntent>, Timestamp),
    /// The host has made the call.
    Replied(Option<Result<ExactReply, CallError>>),
    /// The call never left, and its intent is good for another attempt.
    BackingOff(Option<DurableIntent>, CallError),
    Finishing(Finish),
    /// The step is on record as indeterminate, and its call is still running.
    Overdue,
    Settling(Settle),
    Ended,
}

/// What an execution comes to.
pub(crate) enum Executed {
    /// With `is_recorded`, the step's last event is this execution's, and not someone else's.
    Ended { answer: Answer, is_recorded: bool },
    /// The outcome is unknown for now. The execution must be run on, since to end it would cut the call off.
    Overdue(Outcome),
    /// The host is to make the call, before this deadline. [`Execution::into_delegation`] has to follow.
    Delegated(Box<Request>, Timestamp),
    /// The step has failed in a saga. The session is fenced, and has to be rewound.
    FailedInSaga(Problem),
}

impl Execution {
    /// Sends the call whose intent has just landed.
    pub(crate) fn dispatch(cx: &mut Cx<'_>, mutation: Box<Mutation>, intent: DurableIntent, rules: &Rules) -> Self {
        let phase = mutation.dispatch(cx, intent, rules);
        Self { mutation, phase, lost: Reason::default() }
    }

    /// Goes on with what came of a call that the host has made.
    pub(crate) fn replied(mutation: Box<Mutation>, reply: Result<ExactReply, CallError>) -> Self {
        Self { mutation, phase: Phase::Replied(Some(reply)), lost: Reason::default() }
    }

    pub(crate) fn into_delegation(mut self, request: Request, deadline: Timestamp) -> Result<Delegation, Error> {
        let id =
            self.mutation.permit.take().ok_or_else(|| Error::impossible("a call that the host runs has no permit"))?;
        Ok(Delegation { id, request, deadline, work: Work::Mutation(self.mutation) })
    }

    /// Looks into an indeterminate step by the means that its contract gives.
    pub(crate) fn settle(mutation: Box<Mutation>) -> Self {
        Self { mutation, phase: Phase::Settling(Settle::new(false)), lost: Reason::default() }
    }

    /// Finishes an indeterminate step on a person's word.
    pub(crate) fn resolve(mut mutation: Box<Mutation>, word: StepResolved, result: Json) -> Self {
        let phase = Phase::Finishing(Finish::resolved(&mut mutation, word, result));
        Self { mutation, phase, lost: Reason::default() }
    }

    pub(crate) fn run(&mut self, cx: &mut Cx<'_>, rules: &Rules) -> PollResult<Executed> {
        let step = self.mutation.step;
        cx.work_on(step, cx.state.open_step(step).or(cx.state.settled_unapplied.get(&step)).map(OpenStep::call_key));
        loop {
            let mutation = &mut *self.mutation;
            self.phase = match &mut self.phase {
                &mut Phase::Calling { reply, is_late } => {
                    let reply = ready!(cx.reply(reply));
                    mutation.receive(cx, reply, is_late, rules)
                }
                Phase::Delegating(intent, deadline) => {
                    let intent = intent.take().ok_or_else(|| Error::impossible("the permit has been given"))?;
                    return Poll::Ready(Ok(Executed::Delegated(Box::new(intent.into_request()), *deadline)));
                }
                Phase::Replied(reply) => {
                    let reply = reply.take().ok_or_else(|| Error::impossible("the reply has been taken"))?;
                    mutation.receive(cx, DispatchReply::Ended(reply), false, rules)
                }
                Phase::BackingOff(intent, error) => {
                    let may_retry = ready!(mutation.back_off(cx, rules))?;
                    match intent.take() {
                        Some(intent) if may_retry => mutation.dispatch(cx, intent, rules),
                        _ => {
                            mutation.retry_state.forget_last_failure();
                            Phase::Finishing(Finish::unsent(mutation, error.clone()))
                        }
                    }
                }
                Phase::Finishing(finish) => {
                    let finished = ready!(finish.run(cx, mutation, rules))?;
                    match self.after_finish(cx, finished, rules) {
                        ControlFlow::Continue(settle) => Phase::Settling(settle),
                        ControlFlow::Break(executed) => {
                            self.phase =
                                if matches!(executed, Executed::Overdue(_)) { Phase::Overdue } else { Phase::Ended };
                            return Poll::Ready(Ok(executed));
                        }
                    }
                }
                Phase::Overdue => {
                    Phase::Calling { reply: cx.await_dispatched(rules.limits.late_answer), is_late: true }
                }
                Phase::Settling(settle) => match ready!(settle.run(cx, mutation, rules))? {
                    SettleResult::Known(finish) => Phase::Finishing(finish),
                    SettleResult::Resend(intent) => mutation.dispatch(cx, intent, rules),
                    SettleResult::StaysIndeterminate => {
                        self.phase = Phase::Ended;
                        let answer = self.unknown_as_recorded(cx).into();
                        return Poll::Ready(Ok(Executed::Ended { answer, is_recorded: false }));
                    }
                },
                Phase::Ended => return Poll::Ready(Err(Error::impossible("the step has ended"))),
            };
        }
    }

    /// Ends the execution, unless the step is indeterminate and can be settled while its caller waits.
    fn after_finish(&mut self, cx: &mut Cx<'_>, finished: Finished, rules: &Rules) -> ControlFlow<Executed, Settle> {
        let Finished { ending, is_recorded, ack } = finished;
        let mutation = &mut *self.mutation;
        let step = mutation.step;
        mutation.retry_state.close();
        let outcome = match ending {
            Ending::Applied(applied) => {
                let narrowed = mutation.is_narrowed.then(|| Json::clone(&mutation.prepared.args));
                let mut done = Done::new(step, applied.reply, narrowed);
                done.replayed = !matches!(mutation.occasion, Occasion::Call | Occasion::Redo) && !mutation.is_resent;
                done.recovered = mutation.resolved.is_some();
                done.not_undoable = applied.undo.err();
                Outcome::Done(done)
            }
            // Another sending of the call, or someone's word, says more than this failure does.
            Ending::Failed(_) if !is_recorded && !cx.state.settled_unapplied.contains_key(&step) => {
                self.unknown_as_recorded(cx)
            }
            // A permit may be finished again by its id, and that must not rewind a saga which has been reopened since.
            Ending::Failed(problem) if mutation.is_delegated && !is_recorded => Outcome::Failed(problem.at(step)),
            Ending::Failed(problem) if cx.state.auto_compensate && mutation.is_unanswered_call(cx) => {
                return ControlFlow::Break(Executed::FailedInSaga(problem.at(step)));
            }
            Ending::Failed(problem) => Outcome::Failed(problem.at(step)),
            Ending::Indeterminate { reason, is_running } => {
                self.lost = reason;
                if is_running {
                    return ControlFlow::Break(Executed::Overdue(self.unknown(&self.lost)));
                }
                if mutation.is_unanswered_call(cx) {
                    // After an error the tool would most likely give the same again, so that is for the agent to ask.
                    let wants_resend = mutation.tool_error.is_none() && mutation.wants_resend(cx, &self.lost, rules);
                    if wants_resend || (!mutation.is_resent && mutation.prepared.contract.can_settle()) {
                        return ControlFlow::Continue(Settle::new(wants_resend));
                    }
                }
                self.unknown(&self.lost)
            }
        };
        ControlFlow::Break(Executed::Ended { answer: Answer { ack, ..outcome.into() }, is_recorded })
    }

    pub(crate) fn cancel_safety(&self) -> CancelSafety {
        match &self.phase {
            Phase::Ended => CancelSafety::Safe,
            Phase::Settling(settle) => settle.cancel_safety(),
            // The step is on record as indeterminate, which stays true if this is never written.
            _ if self.mutation.resolved.is_some() => CancelSafety::Background,
            _ => CancelSafety::OutcomePending,
        }
    }

    pub(crate) fn only_inquires(&self) -> bool {
        self.mutation.occasion == Occasion::Inquire
    }

    /// Says whether this execution's outcome answers the agent's call. If the call repeats an earlier step, it does so
    /// only if that step took effect or was sent again.
    pub(crate) fn is_answer_to_call(&self, outcome: &Outcome) -> bool {
        match self.mutation.occasion {
            Occasion::Call | Occasion::Redo => true,
            Occasion::Repeat => self.mutation.is_resent || matches!(outcome, Outcome::Done(_)),
            Occasion::Recover | Occasion::Inquire => false,
        }
    }

    /// Returns the outcome for when the ledger cannot be brought up to date.
    pub(crate) fn unrecorded(&self, error: &Error) -> Outcome {
        self.unknown(&format!("its outcome could not be recorded: {error}"))
    }

    fn unknown_as_recorded(&self, cx: &Cx<'_>) -> Outcome {
        let reason = cx.state.open_step(self.mutation.step).and_then(|open| open.indeterminate_reason.as_ref());
        self.unknown(reason.map_or("it was settled elsewhere meanwhile", |reason| reason.as_str()))
    }

    fn unknown(&self, reason: &str) -> Outcome {
        let message = format!(
            "`{}` may or may not have taken effect ({reason}); do not repeat it, and ask a person to check",
            self.mutation.prepared.contract.tool
        );
        Outcome::Unknown(Problem::new(Code::StepIndeterminate, message).caused_by(&self.lost).at(self.mutation.step))
    }
}

impl Mutation {
    /// Returns the step if its call may still be sent. The store or a backoff may have taken so long that the caller
    /// has been told that nothing ran, that a resume or a rewind has given up on the step, or that its deadline has
    /// passed and others take the call to be over.
    fn sendable<'a>(&self, cx: &Cx<'a>) -> Option<&'a OpenStep> {
        let open = cx.state.in_flight.iter().rfind(|open| open.step == self.step)?;
        (open.resends == self.resends && cx.now < open.deadline && !cx.was_caller_answered()).then_some(open)
    }

    fn dispatch(&self, cx: &mut Cx<'_>, intent: DurableIntent, rules: &Rules) -> Phase {
        debug_assert_eq!(intent.step(), self.step, "the intent is another step's");
        let Some(open) = self.sendable(cx).filter(|open| open.step == intent.step()) else {
            let error = CallError::not_sent("the store confirmed its intent too late");
            return Phase::Finishing(Finish::unsent(self, error));
        };
        if self.is_delegated && !cx.is_caller_waiting() {
            return Phase::Finishing(Finish::unsent(
                self,
                CallError::not_sent("its caller left before it got the permit"),
            ));
        }
        if self.is_delegated {
            return Phase::Delegating(Some(intent), open.deadline);
        }
        let wait = cx.now.until(open.deadline).min(self.prepared.timeout(&rules.limits));
        Phase::Calling { reply: cx.dispatch(intent, wait), is_late: false }
    }

    fn receive(&mut self, cx: &mut Cx<'_>, reply: DispatchReply, is_late: bool, rules: &Rules) -> Phase {
        let failure = match &reply {
            DispatchReply::Ended(Ok(_)) => None,
            DispatchReply::Ended(Err(error)) | DispatchReply::Unsent(_, error) => Some(error.code()),
            DispatchReply::Silence => Some(Code::UpstreamTimeout),
        };
        self.retry_state.observe(cx, AttemptKind::Call, failure);
        match reply {
            DispatchReply::Ended(reply) => Phase::Finishing(Finish::replied(self, reply, &rules.limits)),
            DispatchReply::Unsent(intent, mut error) => {
                let contract = &self.prepared.contract;
                if self.retry_state.retry(cx, rules, contract, &contract.tool, &mut error) {
                    Phase::BackingOff(Some(*intent), error)
                } else {
                    Phase::Finishing(Finish::unsent(self, error))
                }
            }
            DispatchReply::Silence => {
                let reason = CallError::timed_out(self.prepared.timeout(&rules.limits)).reason().clone();
                Phase::Finishing(Finish::ended(Ending::Indeterminate { reason, is_running: !is_late }))
            }
        }
    }

    /// Sleeps through the backoff, and says whether the call may then be sent: nobody has halted, fenced or closed the
    /// session meanwhile, and the deadline and the circuit allow it.
    fn back_off(&mut self, cx: &mut Cx<'_>, rules: &Rules) -> PollResult<bool> {
        ready!(self.retry_state.pause(cx));
        ready!(cx.catch_up())?;
        let is_stopped = ready!(halt::is_on(cx))? || cx.state.fenced || cx.state.closed;
        let contract = &self.prepared.contract;
        let may_retry = !is_stopped
            && self.sendable(cx).is_some()
            && self.retry_state.admit(cx, rules, contract, &contract.tool).is_ok();
        Poll::Ready(Ok(may_retry))
    }

    /// Says whether a lost call is to be resent for the caller who is waiting. Without `retry` in its contract it is
    /// resent once and at once, unless the upstream has asked for a pause.
    fn wants_resend(&mut self, cx: &mut Cx<'_>, reason: &Reason, rules: &Rules) -> bool {
        let contract = &self.prepared.contract;
        if !contract.idempotent || self.is_delegated {
            return false;
        }
        let mut error = CallError::Lost(reason.clone());
        if contract.retry.retries_max == 0 || !error.code().is_transient() {
            return !self.is_resent && error.retry_after().is_none_or(|wait| wait.is_zero());
        }
        let is_granted = self.retry_state.retry(cx, rules, contract, &contract.tool, &mut error);
        self.retry_state.forget_last_failure();
        is_granted
    }
}
