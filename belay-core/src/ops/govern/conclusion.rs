//! Takes a call from its first commit to its answer. It rewinds a saga whose step has failed, and makes sure that the
//! ledger is right about whether the caller heard the outcome.

use std::mem;
use std::task::{Poll, ready};

use super::Governed;
use crate::base::error::Error;
use crate::machine::{CancelSafety, CommitOnce, Cx, Draft, Job, PollResult};
use crate::model::outcome::{Outcome, Problem};
use crate::ops::rewind::{Rewind, Rewinding};
use crate::ops::step::{Acknowledgement, Answer, Executed, Execution};
use crate::records::attempts::{self, AttemptStatus};
use crate::session::rules::Rules;

pub(super) enum Conclusion {
    /// From the dispatch to the recorded outcome.
    Executing(Box<Execution>),
    /// The step has failed in a saga, which now takes its earlier steps back.
    RewindingSaga(Box<Problem>, Box<Rewinding>),
    /// The outcome is on record.
    Answering(Option<Answer>),
    /// The step took effect, and its caller left while the outcome was being committed.
    RecordingUnheard(Box<Outcome>, Acknowledgement, CommitOnce<()>),
    Ended,
}

pub(super) enum Concluded {
    Governed(Governed),
    /// It has looked into an earlier try, and the call itself is still to be decided.
    Undecided,
}

impl Conclusion {
    pub(super) fn executing(execution: Execution) -> Self {
        Self::Executing(Box::new(execution))
    }

    pub(super) fn answering(answer: Answer) -> Self {
        Self::Answering(Some(answer))
    }

    pub(super) fn run(&mut self, cx: &mut Cx<'_>, rules: &Rules) -> PollResult<Concluded> {
        let answered = |outcome| Poll::Ready(Ok(Concluded::Governed(Governed::Answered(outcome))));
        let has_ended = || Error::impossible("the call has been answered");
        loop {
            *self = match self {
                Self::Executing(execution) => match ready!(execution.run(cx, rules))? {
                    // The caller is answered now, and the execution goes on waiting for the tool.
                    Executed::Overdue(outcome) => return answered(outcome),
                    Executed::Ended { answer, .. } if execution.is_answer_to_call(&answer.outcome) => {
                        Self::answering(answer)
                    }
                    Executed::Ended { .. } => return Poll::Ready(Ok(Concluded::Undecided)),
                    Executed::Delegated(request, deadline) => {
                        let Self::Executing(execution) = mem::replace(self, Self::Ended) else {
                            return Poll::Ready(Err(has_ended()));
                        };
                        let delegation = Box::new(execution.into_delegation(*request, deadline)?);
                        return Poll::Ready(Ok(Concluded::Governed(Governed::Delegated(delegation))));
                    }
                    Executed::FailedInSaga(problem) => {
                        // It may be a transaction that the host rolls back, and the undo of the earlier steps with it.
                        cx.attach(None);
                        let agent = cx.state.identity.initiated_by.clone();
                        Self::RewindingSaga(Box::new(problem), Box::new(Rewinding::new(rules, agent, Rewind::all())))
                    }
                },
                Self::RewindingSaga(problem, rewinding) => {
                    let report = ready!(rewinding.run(cx))?;
                    let message = format!("{}; the session was then rewound: {}", problem.message, report.summary());
                    let problem = Problem { message, rewind: Some(Box::new(report)), ..Problem::clone(problem) };
                    Self::answering(Outcome::Failed(problem).into())
                }
                Self::Answering(answer) => {
                    let Answer { outcome, ack, .. } = answer.take().ok_or_else(has_ended)?;
                    // This is put right while the call still has the session's turn, so before a retry of it can be
                    // decided.
                    let Some(ack) = ack.filter(|_| !cx.is_caller_waiting()) else {
                        *self = Self::Ended;
                        return answered(outcome);
                    };
                    Self::RecordingUnheard(Box::new(outcome), ack, CommitOnce::default())
                }
                Self::RecordingUnheard(outcome, ack, commit) => {
                    ready!(commit.run(cx, |cx| draft_unheard(cx, ack).map_ok(|draft| ((), draft))))?;
                    Self::answering(Outcome::clone(outcome).into())
                }
                Self::Ended => return Poll::Ready(Err(has_ended())),
            };
        }
    }

    pub(super) fn cancel_safety(&self) -> CancelSafety {
        match self {
            Self::Executing(execution) => execution.cancel_safety(),
            Self::RewindingSaga(_, rewinding) => match rewinding.cancel_safety() {
                CancelSafety::OutcomePending => CancelSafety::OutcomePending,
                _ => CancelSafety::Background,
            },
            Self::RecordingUnheard(..) => CancelSafety::OutcomePending,
            Self::Answering(_) | Self::Ended => CancelSafety::Safe,
        }
    }

    /// Returns what the caller is told in place of an error, if its call may have been sent.
    pub(super) fn outcome_despite(&self, error: &Error) -> Option<Outcome> {
        match self {
            Self::Executing(execution) if !execution.only_inquires() => Some(execution.unrecorded(error)),
            Self::RewindingSaga(problem, _) => {
                let message = format!("{}; rewinding the session then stopped: {error}", problem.message);
                Some(Outcome::Failed(Problem { message, ..Problem::clone(problem) }))
            }
            Self::RecordingUnheard(outcome, ..) => Some(Outcome::clone(outcome)),
            Self::Executing(_) | Self::Answering(_) | Self::Ended => None,
        }
    }
}

/// Drafts that a step took effect unheard, so that the caller's retry is refused with `already_applied`.
fn draft_unheard(cx: &mut Cx<'_>, ack: &Acknowledgement) -> PollResult<Draft> {
    // A rewind may be taking the step back, and the retry must not be told that it stands. A rewind of chosen steps
    // may leave it, and then the retry has to be stopped.
    if cx.state.is_fenced_for_good() {
        return Poll::Ready(Ok(Draft::default()));
    }
    let status = AttemptStatus::applied_unacked(cx.now);
    let change = ready!(attempts::set_status(cx, ack.keyless_call, ack.step.clone(), status))?;
    Poll::Ready(Ok(Draft::of_records([change])))
}
