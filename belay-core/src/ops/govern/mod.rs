//! Governs one call: `begin`, a dispatch, and `finish`.
//!
//! The parts are in [`step`](super::step). This module joins them, rewinds a saga whose step has failed, and makes sure
//! that the ledger is right about whether the caller heard the outcome. Before all that, [`throttle`] applies the
//! policy's rate limits, if it has any.
//!
//! `Poll` and `ready!` involve no futures here. `Pending` means that the job has asked its machine for I/O, and the
//! machine calls `run` again once that is done. Within a phase, the code then runs again from the top, so nothing that
//! it computes counts until it is committed.

mod preview;
mod replay;
mod throttle;

use std::sync::Arc;
use std::task::{Poll, ready};

pub use self::replay::Replay;
use self::throttle::CallJob;
use super::rewind::{Rewind, Rewinding};
use super::step::{Acknowledgement, Answer, Begin, Begun, Executed, Execution};
use crate::base::digest::Digest;
use crate::base::error::Error;
use crate::machine::{CancelSafety, CommitOnce, Cx, Draft, Job, Machine, PollResult};
use crate::model::call::Call;
use crate::model::outcome::{Outcome, Problem};
use crate::records::attempts::{self, AttemptStatus};
use crate::session::owner::Owner;
use crate::session::rules::Catalog;

impl Machine<Outcome> {
    /// Governs one call. An error as the answer means that no mutation was dispatched.
    pub fn govern(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Self {
        throttle::machine::<Governing>(owner, catalog, call)
    }
}

struct Governing {
    begin: Begin,
    phase: Phase,
    /// The digest that the ledger keeps of a read's result.
    result_digest: Option<Digest>,
}

enum Phase {
    /// From the request to the durable intent.
    Beginning,
    /// From the dispatch to the recorded outcome.
    Executing(Box<Execution>),
    /// The step has failed in a saga, which now takes its earlier steps back.
    RewindingSaga(Box<Problem>, Box<Rewinding>),
    /// The step took effect, and its caller left while the outcome was being committed.
    RecordingUnheard(Box<Outcome>, Acknowledgement, CommitOnce<()>),
    Ended,
}

impl Job for Governing {
    type Output = Outcome;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<Outcome> {
        loop {
            let answer = match &mut self.phase {
                Phase::Beginning => match ready!(self.begin.run(cx))? {
                    Begun::Answered(answer) => answer,
                    Begun::Journaled(intent, mutation) => {
                        let execution = Execution::dispatch(cx, mutation, intent, self.begin.rules());
                        self.phase = Phase::Executing(Box::new(execution));
                        continue;
                    }
                    Begun::RepeatsLost(mutation) => {
                        self.phase = Phase::Executing(Box::new(Execution::settle(mutation)));
                        continue;
                    }
                },
                Phase::Executing(execution) => match ready!(execution.run(cx, self.begin.rules()))? {
                    // The caller is answered now, and the execution goes on waiting for the tool.
                    Executed::Overdue(outcome) => return Poll::Ready(Ok(outcome)),
                    Executed::Ended { answer, .. } if execution.is_answer_to_call(&answer.outcome) => answer,
                    // It looked into an earlier try, and the call itself is still to be decided.
                    Executed::Ended { .. } => {
                        self.begin.start_over();
                        self.phase = Phase::Beginning;
                        continue;
                    }
                    Executed::FailedInSaga(problem) => {
                        let agent = cx.state.identity.initiated_by.clone();
                        let rewinding = Rewinding::new(self.begin.rules().clone(), agent, Rewind::all());
                        self.phase = Phase::RewindingSaga(Box::new(problem), Box::new(rewinding));
                        continue;
                    }
                },
                Phase::RewindingSaga(problem, rewinding) => {
                    let report = ready!(rewinding.run(cx))?;
                    let message = format!("{}; the session was then rewound: {}", problem.message, report.summary());
                    Outcome::Failed(Problem { message, rewind: Some(Box::new(report)), ..Problem::clone(problem) })
                        .into()
                }
                Phase::RecordingUnheard(outcome, ack, commit) => {
                    ready!(commit.run(cx, |cx| draft_unheard(cx, ack).map_ok(|draft| ((), draft))))?;
                    Outcome::clone(outcome).into()
                }
                Phase::Ended => return Poll::Ready(Err(Error::impossible("the call has been answered"))),
            };

            let Answer { outcome, ack, result_digest } = answer;
            self.result_digest = result_digest;
            // This is put right while the call still has the session's turn, so before a retry of it can be decided.
            if let Some(ack) = ack.filter(|_| !cx.is_caller_waiting()) {
                self.phase = Phase::RecordingUnheard(Box::new(outcome), ack, CommitOnce::default());
                continue;
            }
            self.phase = Phase::Ended;
            return Poll::Ready(Ok(outcome));
        }
    }

    fn cancel_safety(&self) -> CancelSafety {
        match &self.phase {
            Phase::Beginning => self.begin.cancel_safety(),
            Phase::Executing(execution) => execution.cancel_safety(),
            Phase::RewindingSaga(_, rewinding) => match rewinding.cancel_safety() {
                CancelSafety::OutcomePending => CancelSafety::OutcomePending,
                _ => CancelSafety::Background,
            },
            Phase::RecordingUnheard(..) => CancelSafety::OutcomePending,
            Phase::Ended => CancelSafety::Safe,
        }
    }

    fn is_call(&self) -> bool {
        true
    }

    fn tool(&self) -> Option<(&str, bool)> {
        self.begin.tool()
    }

    /// Once a call may have been sent, nothing is an error any more.
    fn fail(&mut self, error: Error) -> Result<Outcome, Error> {
        match &self.phase {
            Phase::Executing(execution) if !execution.only_inquires() => Ok(execution.unrecorded(&error)),
            Phase::RewindingSaga(problem, _) => {
                let message = format!("{}; rewinding the session then stopped: {error}", problem.message);
                Ok(Outcome::Failed(Problem { message, ..Problem::clone(problem) }))
            }
            Phase::RecordingUnheard(outcome, ..) => Ok(Outcome::clone(outcome)),
            Phase::Beginning | Phase::Executing(_) | Phase::Ended => Err(throttle::nothing_changed(&error)),
        }
    }
}

impl CallJob for Governing {
    fn new(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Self {
        Self { begin: Begin::new(owner, catalog, call), phase: Phase::Beginning, result_digest: None }
    }

    fn refused(problem: Problem) -> Result<Outcome, Error> {
        Ok(Outcome::Refused(problem))
    }
}

/// Drafts that a step took effect unheard, so that the caller's retry is refused with `already_applied`.
fn draft_unheard(cx: &mut Cx<'_>, ack: &Acknowledgement) -> PollResult<Draft> {
    // A rewind may be taking the step back, and the retry must not be told that it stands.
    if cx.state.fenced {
        return Poll::Ready(Ok(Draft::default()));
    }
    let status = AttemptStatus::applied_unacked(cx.now);
    let change = ready!(attempts::set_status(cx, ack.keyless_call, ack.step.clone(), status))?;
    Poll::Ready(Ok(Draft::of_records([change])))
}
