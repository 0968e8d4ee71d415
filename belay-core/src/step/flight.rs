//! A mutation from its durable intent to its outcome.
//!
//! From here on nothing is an error. The step ends as committed, failed or indeterminate, and is
//! failed only when it is known to have changed nothing.

use std::mem;

use super::subject::Subject;
use super::{call_failure, failed};
use crate::claim::{self, Recorded};
use crate::contract::{Snapshot, as_object};
use crate::json::{self, Sorted};
use crate::ledger::event::{CompensationRegistered, Moment, ResultRecorded, SessionFenced, StepCommitted};
use crate::ledger::{Note, Payload, Stored};
use crate::machine::{Cx, Draft, Durable, Halt, Input, Job, Stake};
use crate::rewind::Rewinding;
use crate::watch::Watch;
use crate::{CallError, Code, Done, Error, Outcome, Problem, Reply, Request, Rewind, Rules};

pub(super) struct Flight {
    step: u64,
    subject: Subject,
    narrowed: bool,
    watch: Watch,
    stage: Stage,
}

enum Stage {
    Calling,
    /// The tool has answered, and the captures are being repeated.
    Looking(Result<Reply, CallError>),
    Recording(Ending, Vec<Snapshot>),
    /// The step is on record as indeterminate, and the tool may still answer.
    Overdue {
        waiting: bool,
    },
    /// The step failed in a saga.
    Rewinding(Problem, Box<Rewinding>),
    Landed,
}

enum Ending {
    Committed { reply: Reply, kept: Result<Payload, String>, undo: Result<Payload, String> },
    Failed(Problem),
    Indeterminate { reason: String, overdue: bool },
}

impl Flight {
    pub(super) fn new(step: u64, subject: Subject, narrowed: bool, watch: Watch) -> Self {
        Self { step, subject, narrowed, watch, stage: Stage::Calling }
    }

    pub(super) fn depart(
        &mut self,
        cx: &mut Cx<'_>,
        durable: Durable,
        request: Request,
        rules: &Rules,
    ) -> Result<Outcome, Halt> {
        // The store took so long that the caller has been told that nothing ran. That must stay true.
        // Nor may a step begin once a resume or a rewind has given up on it.
        if cx.answered() || cx.state.indeterminate.contains_key(&self.step) {
            let unsent = CallError::not_sent("the store confirmed its intent too late");
            self.stage =
                Stage::Recording(Ending::Failed(call_failure(&self.subject.contract.tool, &unsent)), Vec::new());
            return self.run(cx, rules);
        }
        Err(Halt::Dispatch(durable, request, self.subject.timeout(&rules.limits)))
    }

    pub(super) fn run(&mut self, cx: &mut Cx<'_>, rules: &Rules) -> Result<Outcome, Halt> {
        loop {
            self.stage = match &mut self.stage {
                Stage::Overdue { waiting: waiting @ false } => {
                    *waiting = true;
                    return Err(Halt::Await(rules.limits.late_answer));
                }
                Stage::Calling | Stage::Overdue { .. } => self.receive(cx.input(), rules),
                Stage::Looking(reply) => {
                    let after = self.watch.look(cx, &rules.limits)?;
                    let reply = mem::replace(reply, Ok(Reply::default()));
                    Stage::Recording(self.conclude(cx, reply, &after, rules), after)
                }
                Stage::Recording(..) => {
                    if cx.landed().is_none() {
                        self.record(cx, rules)?;
                    }
                    match self.finish(cx, rules) {
                        Some(outcome) => return Ok(outcome),
                        None => continue,
                    }
                }
                Stage::Rewinding(problem, rewinding) => {
                    let report = rewinding.run(cx)?;
                    let message = format!("{}; the session was then rewound: {}", problem.message, report.summary());
                    let problem = Problem { message, rewind: Some(Box::new(report)), ..problem.clone() };
                    self.stage = Stage::Landed;
                    return Ok(Outcome::Failed(problem));
                }
                Stage::Landed => return Err(Error::new(Code::InvalidRequest, "the step has ended").into()),
            };
        }
    }

    pub(super) fn stake(&self) -> Stake {
        match &self.stage {
            Stage::Landed => Stake::Nothing,
            Stage::Rewinding(_, rewinding) if rewinding.stake() == Stake::Outcome => Stake::Outcome,
            Stage::Rewinding(..) => Stake::Work,
            _ => Stake::Outcome,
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

    fn unknown(&self, reason: &str) -> Outcome {
        let message = format!(
            "`{}` may or may not have taken effect ({reason}); do not repeat it, and ask a person to check",
            self.subject.contract.tool
        );
        Outcome::Unknown(Problem::new(Code::StepIndeterminate, message).at(self.step))
    }

    fn receive(&self, input: Option<Input>, rules: &Rules) -> Stage {
        let ending = match input {
            Some(Input::Reply(reply @ (Ok(_) | Err(CallError::Rejected(_))))) => return Stage::Looking(reply),
            Some(Input::Reply(Err(error @ CallError::NotSent(_)))) => {
                Ending::Failed(call_failure(&self.subject.contract.tool, &error))
            }
            Some(Input::Reply(Err(CallError::Lost(reason)))) => Ending::Indeterminate { reason, overdue: false },
            _ => {
                let reason = CallError::silent(self.subject.timeout(&rules.limits)).to_string();
                Ending::Indeterminate { reason, overdue: matches!(self.stage, Stage::Calling) }
            }
        };
        Stage::Recording(ending, Vec::new())
    }

    fn conclude(&self, cx: &Cx<'_>, reply: Result<Reply, CallError>, after: &[Snapshot], rules: &Rules) -> Ending {
        let (contract, limits) = (&self.subject.contract, &rules.limits);
        let Reply { mut result, verbatim } = match reply {
            Ok(reply) => reply,
            Err(error) => {
                return match self.watch.differences(&self.subject.state, after, limits).unwrap_or_default().is_empty() {
                    true => Ending::Failed(call_failure(&contract.tool, &error)),
                    false => Ending::Indeterminate {
                        reason: format!("it answered with an error, yet something changed: {error}"),
                        overdue: false,
                    },
                };
            }
        };
        let kept = Payload::of(&mut result, limits.result()).map_err(|excess| format!("the result is {excess}"));
        let fits = |result| contract.output_schema.iter().try_for_each(|schema| schema.check(result));
        let usable = contract
            .reversible()
            .and_then(|()| self.subject.blind())
            .and_then(|()| kept.as_ref().map(drop).map_err(String::clone));
        let usable = usable
            .and_then(|()| fits(&result).map_err(|issues| format!("the result does not fit its schema: {issues}")));

        let wrapped = !result.is_object();
        let mut seen = as_object(result);
        let undo = usable.and_then(|()| {
            let mut scope = self.subject.scope(cx, self.step, limits);
            scope.result = Some(&seen);
            Payload::of_typed(&contract.build_undo(&scope)?, limits.derived())
                .map_err(|excess| format!("the undo is {excess}"))
        });
        let result = if wrapped { json::take(&mut seen, "value") } else { seen };
        Ending::Committed { reply: Reply { result, verbatim }, kept, undo }
    }

    /// Halts with the outcome's commit, unless the ledger says all that there is to say already.
    fn record(&self, cx: &mut Cx<'_>, rules: &Rules) -> Result<(), Halt> {
        let (state, step) = (cx.state, self.step);
        let (Stage::Recording(ending, after), Some(open)) = (&self.stage, state.open_step(step)) else { return Ok(()) };
        let mut draft = Draft::default();
        draft.passthrough = open.passthrough.then_some(step);
        match ending {
            Ending::Indeterminate { .. } if state.indeterminate.contains_key(&step) => return Ok(()),
            Ending::Indeterminate { reason, .. } => {
                self.watch.record(step, Moment::After, after, &mut draft);
                claim::mark_indeterminate(cx, open, reason, &mut draft)?;
            }
            Ending::Failed(problem) => {
                claim::settle(cx, open, None, &mut draft)?;
                draft.push(step, failed(open.tool.clone(), problem));
                // Fencing in the same commit keeps a saga from going on, even if its process dies now.
                if state.auto_compensate && !state.fenced && !cx.answered() {
                    draft.push(None, SessionFenced { by: state.identity.initiated_by.clone() });
                }
            }
            Ending::Committed { reply, kept, undo } => {
                let [(result, omitted), (undo, reason)] = [kept, undo].map(|part| match part {
                    Ok(payload) => (draft.store(payload), None),
                    Err(why) => (Stored::default(), Some(Note::new(why))),
                });
                let recorded = open.key.map(|_| {
                    let narrowed = self.narrowed.then(|| self.subject.payload.store(&mut Vec::new()));
                    let bound = rules.limits.derived();
                    let verbatim = reply
                        .verbatim
                        .as_ref()
                        .and_then(|value| Payload::of_typed(&Sorted::new(value, bound.depth), bound).ok());
                    Recorded {
                        result: result.clone(),
                        verbatim: verbatim.map(|payload| draft.store(&payload)),
                        narrowed,
                        not_undoable: reason.clone(),
                    }
                });
                claim::settle(cx, open, recorded, &mut draft)?;
                draft.push(
                    step,
                    ResultRecorded {
                        approval_id: None,
                        blob: result.blob,
                        digest: None,
                        omitted,
                        result: result.inline,
                    },
                );
                self.watch.record(step, Moment::After, after, &mut draft);
                draft.push(
                    step,
                    CompensationRegistered { blob: undo.blob, reversible: reason.is_none(), reason, undo: undo.inline },
                );
                draft.push(step, StepCommitted {});
            }
        }
        Err(Halt::Commit(draft))
    }

    /// Moves on from a recorded ending. Returns the outcome, unless a saga has to be rewound first.
    fn finish(&mut self, cx: &Cx<'_>, rules: &Rules) -> Option<Outcome> {
        let Stage::Recording(ending, _) = mem::replace(&mut self.stage, Stage::Landed) else { return None };
        match ending {
            Ending::Committed { reply: Reply { result, verbatim }, undo, .. } => {
                let narrowed = self.narrowed.then(|| (*self.subject.args).clone());
                Some(Outcome::Done(Done {
                    step: self.step,
                    result,
                    verbatim,
                    replayed: false,
                    narrowed,
                    not_undoable: undo.err(),
                }))
            }
            Ending::Failed(problem) if cx.state.auto_compensate && !cx.answered() => {
                let rewinding = Rewinding::new(rules.clone(), cx.state.identity.initiated_by.clone(), Rewind::all());
                self.stage = Stage::Rewinding(problem.at(self.step), Box::new(rewinding));
                None
            }
            Ending::Failed(problem) => Some(Outcome::Failed(problem.at(self.step))),
            Ending::Indeterminate { reason, overdue } => {
                if overdue {
                    self.stage = Stage::Overdue { waiting: false };
                }
                Some(self.unknown(&reason))
            }
        }
    }
}
