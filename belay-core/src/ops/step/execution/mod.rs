//! A mutation from its durable intent to its outcome.
//!
//! From here on nothing is an error. The step ends as committed, failed or indeterminate, and is
//! failed only when it is known to have changed nothing. An indeterminate step's execution is rebuilt
//! to be [settled](settle).

mod ending;
mod retry;
mod settle;

use std::mem;

use self::ending::Ending;
use super::prepared::PreparedCall;
use super::unheard::Acknowledgement;
use crate::base::error::{Code, Error};
use crate::base::time::Timestamp;
use crate::exec::capture_set::CaptureSet;
use crate::exec::retry_state::{RetryState, Role};
use crate::exec::snapshot::Snapshot;
use crate::ledger::event::StepResolved;
use crate::machine::{CancelSafety, Cx, Durable, Input, Job, Suspend};
use crate::model::call_error::{CallError, Reason};
use crate::model::outcome::{Done, Outcome, Problem};
use crate::model::tool::{Attachment, Reply, Request};
use crate::ops::rewind::{Rewind, Rewinding};
use crate::records::claim;
use crate::session::rules::Rules;
use crate::session::state::OpenStep;

pub(super) struct Execution {
    step: u64,
    prepared: Box<PreparedCall>,
    narrowed: bool,
    capture_set: CaptureSet,
    attachment: Option<Attachment>,
    purpose: Purpose,
    stage: Stage,
    /// How many resends the step had had when this execution last acted. It knows nothing of later ones.
    resends: u32,
    /// The call that is out, or was, is a resend.
    resent: bool,
    /// What stands in for the tool's own answer.
    resolved: Option<StepResolved>,
    /// When the reconcile read was sent that found the call not applied.
    absent_at: Option<Timestamp>,
    /// The ledger has this execution's ending, and not someone else's.
    recorded: bool,
    /// Why this execution's last sending has no known outcome.
    lost: Reason,
    /// What is left of the agent's call. One that is rebuilt from the ledger has none, and so no retries.
    retry_state: RetryState,
    /// The call that was just lost is to be resent for the agent who is waiting.
    again: bool,
    /// What the tool answered, if that was an error which may have followed its effect.
    tool_error: Option<CallError>,
    /// The same, while only unchanged captures say that it had no effect.
    cleared_error: Option<CallError>,
    /// Another try of the call may be what the reconcile read finds.
    has_twin: bool,
    /// What the outcome that is being recorded takes the caller to hear.
    ack: Option<Acknowledgement>,
}

/// Who has started an execution.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Purpose {
    /// The agent, with a new call.
    Call,
    /// The agent, by making an indeterminate call again under the same key, or again with none.
    Repeat,
    /// A resume or an operator.
    Recover,
    /// A rewind, a person's word or a call that is only alike, which send nothing again.
    Inquire,
}

enum Stage {
    Calling,
    /// The call never left, and its intent is good for another attempt.
    Pausing(Durable, CallError),
    /// The tool has answered, and the captures are being repeated.
    Looking(Result<Reply, CallError>),
    /// The step has taken effect, and the captures that need its result are being made.
    Following(Ending, Vec<Snapshot>),
    Recording(Ending, Vec<Snapshot>),
    /// The step is on record as indeterminate, and the tool may still answer.
    Overdue {
        waiting: bool,
    },
    Settling(settle::Stage),
    /// The step failed in a saga.
    Rewinding(Problem, Box<Rewinding>),
    Finished,
}

impl Execution {
    pub(super) fn new(step: u64, prepared: Box<PreparedCall>, narrowed: bool, capture_set: CaptureSet) -> Self {
        Self {
            step,
            prepared,
            narrowed,
            capture_set,
            attachment: None,
            purpose: Purpose::Call,
            stage: Stage::Calling,
            resends: 0,
            resent: false,
            resolved: None,
            absent_at: None,
            recorded: false,
            lost: Reason::default(),
            retry_state: RetryState::default(),
            again: false,
            tool_error: None,
            cleared_error: None,
            has_twin: false,
            ack: None,
        }
    }

    /// Sends the call whose intent has just landed.
    pub(super) fn start(
        &mut self,
        cx: &mut Cx<'_>,
        durable: Durable,
        retry_state: RetryState,
        attachment: Option<Attachment>,
        rules: &Rules,
    ) -> Result<Outcome, Suspend> {
        self.retry_state = retry_state;
        self.attachment = attachment;
        self.stage = self.dispatch(cx, durable, rules)?;
        self.run(cx, rules)
    }

    /// The store or a pause may have taken so long that the caller has been told that nothing ran, that a
    /// resume or a rewind has given up on the step, or that others would believe the call to be over.
    fn sendable<'a>(&self, cx: &Cx<'a>) -> Option<&'a OpenStep> {
        let ours = cx.state.in_flight.as_ref().filter(|open| open.step == self.step && open.resends == self.resends);
        ours.filter(|open| cx.now < open.deadline && !cx.answered())
    }

    /// Suspends with the call, or returns how to record that it was not made.
    fn dispatch(&mut self, cx: &Cx<'_>, durable: Durable, rules: &Rules) -> Result<Stage, Suspend> {
        let Some(open) = self.sendable(cx) else {
            let unsent = CallError::not_sent("the store confirmed its intent too late");
            return Ok(Stage::Recording(self.failure(unsent), Vec::new()));
        };
        // A tool may tolerate a repeat only by its key, so a call that may be sent again always has one.
        let has_key = open.key.is_some() || self.prepared.contract.idempotent;
        let request = Request {
            idempotency_key: has_key.then(|| claim::forwarded_key(cx.session, open).into()),
            undoable: open.undoable,
            ..self.prepared.request(self.attachment.clone())
        };
        self.stage = Stage::Calling;
        Err(Suspend::Dispatch(durable, request, cx.now.until(open.deadline).min(self.prepared.timeout(&rules.limits))))
    }

    pub(super) fn run(&mut self, cx: &mut Cx<'_>, rules: &Rules) -> Result<Outcome, Suspend> {
        loop {
            self.stage = match &mut self.stage {
                Stage::Overdue { waiting: waiting @ false } => {
                    *waiting = true;
                    return Err(Suspend::Await(rules.limits.late_answer));
                }
                Stage::Calling | Stage::Overdue { .. } => self.receive(cx, rules),
                Stage::Pausing(..) => self.send_again(cx, rules)?,
                Stage::Looking(reply) => {
                    let after = self.capture_set.take_snapshots(cx, &mut self.prepared.redactor, &rules.limits)?;
                    let reply = mem::replace(reply, Ok(Reply::default()));
                    Stage::Following(self.conclude(cx, reply, &after, rules), after)
                }
                Stage::Following(ending, _) => {
                    if let Ending::Committed { kept, .. } = ending {
                        kept.made_snapshots =
                            kept.made.take_snapshots(cx, &mut self.prepared.redactor, &rules.limits)?;
                    }
                    match mem::replace(&mut self.stage, Stage::Finished) {
                        Stage::Following(ending, after) => Stage::Recording(ending, after),
                        other => other,
                    }
                }
                Stage::Recording(..) => {
                    self.recorded = cx.take_commit_proof().is_some();
                    if !self.recorded {
                        self.ack = None;
                        self.distrust_overlapped_captures(cx)?;
                        if let Some((draft, ack)) = self.draft_outcome(cx, rules)? {
                            self.ack = ack;
                            return Err(Suspend::Commit(draft));
                        }
                    }
                    match self.finish(cx, rules) {
                        Some(outcome) => return Ok(outcome),
                        None => continue,
                    }
                }
                &mut Stage::Settling(stage) => match self.settle(cx, stage, rules)? {
                    Some(next) => next,
                    None => {
                        self.stage = Stage::Finished;
                        return Ok(self.unknown(&self.doubt(cx)));
                    }
                },
                Stage::Rewinding(problem, rewinding) => {
                    let report = rewinding.run(cx)?;
                    let message = format!("{}; the session was then rewound: {}", problem.message, report.summary());
                    let problem = Problem { message, rewind: Some(Box::new(report)), ..problem.clone() };
                    self.stage = Stage::Finished;
                    return Ok(Outcome::Failed(problem));
                }
                Stage::Finished => return Err(Error::new(Code::InvalidRequest, "the step has ended").into()),
            };
        }
    }

    pub(super) fn cancel_safety(&self) -> CancelSafety {
        match &self.stage {
            Stage::Finished => CancelSafety::Nothing,
            Stage::Settling(settle::Stage::Journaling) => CancelSafety::Intent,
            Stage::Rewinding(_, rewinding) if rewinding.cancel_safety() == CancelSafety::Outcome => {
                CancelSafety::Outcome
            }
            Stage::Rewinding(..) | Stage::Settling(_) => CancelSafety::Work,
            // The step is on record as indeterminate, which stays true if this is never written.
            _ if self.resolved.is_some() => CancelSafety::Work,
            _ => CancelSafety::Outcome,
        }
    }

    pub(super) fn only_inquires(&self) -> bool {
        self.purpose == Purpose::Inquire
    }

    pub(super) fn take_ack(&mut self) -> Option<Acknowledgement> {
        self.ack.take()
    }

    pub(super) fn is_recorded(&self) -> bool {
        self.recorded
    }

    /// Says whether the agent's repeat has to be decided on after all, since this is no answer to it.
    pub(super) fn leaves_open(&self, outcome: &Outcome) -> bool {
        match self.purpose {
            Purpose::Call => false,
            Purpose::Repeat => !self.resent && !matches!(outcome, Outcome::Done(_)),
            Purpose::Recover | Purpose::Inquire => true,
        }
    }

    /// Says what is known when the ledger cannot be brought up to date.
    pub(super) fn fail(&self, error: Error) -> Outcome {
        match &self.stage {
            Stage::Rewinding(problem, _) => Outcome::Failed(Problem {
                message: format!("{}; rewinding the session then stopped: {error}", problem.message),
                ..problem.clone()
            }),
            _ => self.unknown(&format!("its outcome could not be recorded: {error}")),
        }
    }

    fn doubt(&self, cx: &Cx<'_>) -> String {
        let reason = cx.state.open_step(self.step).and_then(|open| open.doubt.clone());
        reason.map_or_else(|| "it was settled elsewhere meanwhile".into(), Into::into)
    }

    fn unknown(&self, reason: &str) -> Outcome {
        let message = format!(
            "`{}` may or may not have taken effect ({reason}); do not repeat it, and ask a person to check",
            self.prepared.contract.tool
        );
        Outcome::Unknown(Problem::new(Code::StepIndeterminate, message).behind(&self.lost).at(self.step))
    }

    fn receive(&mut self, cx: &mut Cx<'_>, rules: &Rules) -> Stage {
        let reply = if let Some(Input::Reply(reply)) = cx.input() { Some(reply) } else { None };
        let failure =
            reply.as_ref().map_or(Some(Code::UpstreamTimeout), |reply| reply.as_ref().err().map(CallError::code));
        self.retry_state.observe(cx, Role::Call, failure);
        let contract = &self.prepared.contract;
        let classify = |error: CallError| error.rejected_if(|error| contract.is_rejected_by(error, &rules.limits));
        let ending = match reply.map(|reply| reply.map_err(classify)) {
            Some(reply @ (Ok(_) | Err(CallError::Rejected(_)))) => return Stage::Looking(reply),
            Some(Err(error)) if error.is_tool_error() => return Stage::Looking(Err(error)),
            Some(Err(error @ CallError::NotSent(_))) => return self.unsent(cx, error, rules),
            Some(Err(error)) => Ending::Indeterminate {
                reason: error.retold(self.prepared.redactor.text(error.to_string())),
                overdue: false,
            },
            None => {
                let reason = CallError::silent(self.prepared.timeout(&rules.limits)).reason().clone();
                Ending::Indeterminate { reason, overdue: matches!(self.stage, Stage::Calling) }
            }
        };
        Stage::Recording(ending, Vec::new())
    }

    /// Moves on from a recorded ending. Returns the outcome, unless there is more to do first.
    fn finish(&mut self, cx: &mut Cx<'_>, rules: &Rules) -> Option<Outcome> {
        let Stage::Recording(ending, _) = mem::replace(&mut self.stage, Stage::Finished) else { return None };
        if let Ending::Indeterminate { reason, .. } = &ending {
            self.lost = reason.clone();
        }
        self.retry_state.close();
        let awaited = self.purpose == Purpose::Call && !cx.answered();
        match ending {
            Ending::Committed { reply: Reply { result, verbatim }, kept } => Some(Outcome::Done(Done {
                step: self.step,
                result,
                verbatim,
                replayed: self.purpose != Purpose::Call && !self.resent,
                recovered: self.resolved.is_some(),
                narrowed: self.narrowed.then(|| (*self.prepared.args).clone()),
                not_undoable: kept.undo.err(),
            })),
            // Another sending of the call, or someone's word, says more than this failure does.
            Ending::Failed(_) if !self.recorded && !cx.state.dismissed.contains_key(&self.step) => {
                Some(self.unknown(&self.doubt(cx)))
            }
            Ending::Failed(problem) if cx.state.auto_compensate && awaited => {
                let rewinding = Rewinding::new(rules.clone(), cx.state.identity.initiated_by.clone(), Rewind::all());
                self.stage = Stage::Rewinding(problem.at(self.step), Box::new(rewinding));
                None
            }
            Ending::Failed(problem) => Some(Outcome::Failed(problem.at(self.step))),
            // A call that is still running is waited for, since to end the execution would cut it off.
            Ending::Indeterminate { reason, overdue: true } => {
                self.stage = Stage::Overdue { waiting: false };
                Some(self.unknown(&reason))
            }
            Ending::Indeterminate { reason, .. } => {
                // The tool would most likely answer with the same error, so that is for the agent to ask for.
                self.again = awaited && self.tool_error.is_none() && self.wants_resend(cx, &reason, rules);
                if self.again || (awaited && !self.resent && self.prepared.contract.can_settle()) {
                    self.stage = Stage::Settling(settle::Stage::Asking);
                    return None;
                }
                Some(self.unknown(&reason))
            }
        }
    }
}
