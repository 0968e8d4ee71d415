//! Settles an indeterminate step, or its lost undo call, on a person's word.

use std::task::{Poll, ready};

use super::rewind;
use super::step::{Executed, Execution, Mutation, Occasion};
use crate::base::error::{Code, Error};
use crate::base::exact::Json;
use crate::base::principal::Principal;
use crate::ledger::event::{CompensationReviewed, ResolvedBy, StepResolved};
use crate::ledger::{Note, Payload};
use crate::machine::{CommitStatus, Cx, Draft, Handle, Job, Machine, PollResult};
use crate::records::claim;
use crate::records::session_secrets::Recall;
use crate::session::rules::Rules;

/// What a person has found out about a call whose answer was lost.
#[derive(Clone, Debug)]
pub struct Resolution {
    applied: bool,
    result: Option<Json>,
    reason: Option<String>,
}

impl Resolution {
    /// The call took effect.
    pub fn applied() -> Self {
        Self { applied: true, result: None, reason: None }
    }

    /// The call did not take effect, and no longer can.
    pub fn not_applied() -> Self {
        Self { applied: false, ..Self::applied() }
    }

    /// Gives what the tool would have answered, for an undo that is built from `$result`.
    #[must_use]
    pub fn with_result(self, result: serde_json::Value) -> Self {
        self.with_exact_result(result.into())
    }

    /// Does what [`Resolution::with_result`] does, with a result that keeps its order and its digits.
    #[must_use]
    pub fn with_exact_result(self, result: Json) -> Self {
        Self { result: Some(result), ..self }
    }

    /// Gives a reason for the ledger.
    #[must_use]
    pub fn reason(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }
}

struct Resolving {
    rules: Rules,
    step: u64,
    by: Principal,
    word: StepResolved,
    result: Result<Option<Json>, Error>,
    recall: Recall,
    phase: Phase,
}

enum Phase {
    /// Re-run from the top until it is known what the word is about.
    Finding,
    /// The word on a step is being recorded, as the step's outcome.
    FinishingStep(Box<Execution>),
    /// The word on an undo call is on its way to the store.
    CommittingUndo(Handle<CommitStatus>),
}

impl Machine<()> {
    /// Records a person's word on a step of the journal's session, or on its lost undo call.
    pub fn resolve(rules: Rules, by: Principal, step: u64, resolution: Resolution) -> Self {
        let Resolution { applied, result, reason } = resolution;
        let result = result.map(|mut result| match Payload::of(&mut result, rules.limits.result()) {
            Ok(_) if applied => Ok(result),
            Ok(_) => Err(Error::new(Code::InvalidRequest, "a call that was not applied has no result; leave it out")),
            Err(excess) => Err(Error::new(Code::LimitExceeded, format!("the result is {excess}; give less"))),
        });
        let reason = reason.as_deref().map(Note::new);
        let word =
            StepResolved { applied, by: Some(by.name().into()), call: None, means: ResolvedBy::Operator, reason };
        let rules = rules.current().into_owned();
        let limits = rules.limits.clone();
        let result = result.transpose();
        Self::new(
            Resolving { rules, step, by, word, result, recall: Recall::default(), phase: Phase::Finding },
            &limits,
        )
    }
}

impl Job for Resolving {
    type Output = ();

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<()> {
        ready!(self.recall.run_once(cx, &self.rules))?;
        loop {
            self.phase = match &mut self.phase {
                Phase::Finding => ready!(self.find(cx))?,
                Phase::FinishingStep(execution) => {
                    if let Executed::Ended { is_recorded: true, .. } = ready!(execution.run(cx, &self.rules))? {
                        return Poll::Ready(Ok(()));
                    }
                    return invalid(format!(
                        "step {} of session {} was settled or sent again meanwhile; look at it again",
                        self.step, cx.session
                    ));
                }
                Phase::CommittingUndo(commit) => match ready!(cx.reply(*commit)) {
                    CommitStatus::Landed => return Poll::Ready(Ok(())),
                    CommitStatus::Conflicted => Phase::Finding,
                },
            };
        }
    }
}

impl Resolving {
    fn find(&self, cx: &mut Cx<'_>) -> PollResult<Phase> {
        ready!(cx.catch_up())?;
        let Cx { state, session, .. } = *cx;
        let step = self.step;
        let result = self.result.clone()?;
        self.by.check_is_not(&state.identity.initiated_by, "say what came of it")?;
        if let Some(lost) = state.open_undos.get(&step) {
            if state.is_being_rewound(cx.now) {
                return Poll::Ready(Err(rewind::in_progress(session)));
            }
            let word = StepResolved { call: Some(lost.call), ..self.word.clone() };
            return Poll::Ready(Ok(Phase::CommittingUndo(cx.commit(Draft::of(step, word)))));
        }
        if state.stale_undos.contains(&step) {
            let reviewed = CompensationReviewed { by: self.by.name().into(), reason: self.word.reason.clone() };
            return Poll::Ready(Ok(Phase::CommittingUndo(cx.commit(Draft::of(step, reviewed)))));
        }

        ready!(claim::mark_if_overdue(cx, &self.rules.limits))?;
        let Some(open) = state.indeterminate.get(&step) else {
            return invalid(match state.open_step(step) {
                Some(in_flight) => format!(
                    "step {step} may be running until {}; wait, or if its process has died, resume or rewind the session first",
                    in_flight.deadline
                ),
                None => format!("step {step} of session {session} is not in doubt; there is nothing to resolve"),
            });
        };
        let mutation = ready!(Mutation::rebuild(cx, open, Occasion::Inquire, &self.rules))?;
        if self.word.applied && !mutation.has_its_code(&self.rules) {
            return invalid(format!(
                "the undo of `{}` is built by its Rust code; resolve the step in a program that has that tool",
                open.tool
            ));
        }
        if self.word.applied && result.is_none() && mutation.undo_reads_result() {
            return invalid(format!(
                "the undo of `{}` is built from its result; give that too, or give `{{}}` to record the step as one that cannot be undone",
                open.tool
            ));
        }
        let execution = Execution::resolve(Box::new(mutation), self.word.clone(), result.unwrap_or_default());
        Poll::Ready(Ok(Phase::FinishingStep(Box::new(execution))))
    }
}

fn invalid<T>(message: String) -> PollResult<T> {
    Poll::Ready(Err(Error::new(Code::InvalidRequest, message)))
}
