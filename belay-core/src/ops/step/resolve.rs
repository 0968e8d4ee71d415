//! Settles an indeterminate step, or its lost undo call, on a person's word.

use serde_json::Value;

use super::execution::{Execution, Purpose};
use crate::base::error::{Code, Error};
use crate::base::principal::Principal;
use crate::ledger::event::{CompensationReviewed, Means, StepResolved};
use crate::ledger::{Note, Payload};
use crate::machine::{Cx, Draft, Job, Machine, Suspend};
use crate::ops::rewind;
use crate::records::claim;
use crate::session::rules::Rules;

/// What a person has found out about a call whose answer was lost.
#[derive(Clone, Debug)]
pub struct Resolution {
    applied: bool,
    result: Option<Value>,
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
    pub fn with_result(self, result: Value) -> Self {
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
    result: Result<Option<Value>, Error>,
    stage: Stage,
}

enum Stage {
    Finding,
    Step(Box<Execution>),
    /// The word on an undo call is on its way to the store.
    Undo,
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
        let word = StepResolved { applied, by: Some(by.name().into()), call: None, means: Means::Operator, reason };
        let limits = rules.limits.clone();
        Self::new(Resolving { rules, step, by, word, result: result.transpose(), stage: Stage::Finding }, &limits)
    }
}

impl Job for Resolving {
    type Output = ();

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<(), Suspend> {
        let (step, session) = (self.step, cx.session);
        if let Stage::Step(execution) = &mut self.stage {
            drop(execution.run(cx, &self.rules)?);
            let message =
                format!("step {step} of session {session} was settled or sent again meanwhile; look at it again");
            return if execution.is_recorded() {
                Ok(())
            } else {
                Err(Error::new(Code::InvalidRequest, message).into())
            };
        }
        if let (Stage::Undo, Some(_)) = (std::mem::replace(&mut self.stage, Stage::Finding), cx.take_commit_proof()) {
            return Ok(());
        }
        cx.catch_up()?;
        let (state, result) = (cx.state, self.result.clone()?);
        self.by.check_is_not(&state.identity.initiated_by, "say what came of it")?;
        if let Some(lost) = state.lost_undos.get(&step) {
            if state.is_being_rewound(cx.now) {
                return Err(rewind::in_progress(session).into());
            }
            self.stage = Stage::Undo;
            return Err(Suspend::Commit(Draft::of(step, StepResolved { call: Some(lost.call), ..self.word.clone() })));
        }
        if state.stale_undos.contains(&step) {
            self.stage = Stage::Undo;
            let reviewed = CompensationReviewed { by: self.by.name().into(), reason: self.word.reason.clone() };
            return Err(Suspend::Commit(Draft::of(step, reviewed)));
        }
        claim::mark_if_overdue(cx)?;
        let invalid = |message: String| Err(Error::new(Code::InvalidRequest, message).into());
        let open = match (state.indeterminate.get(&step), state.open_step(step)) {
            (Some(open), _) => open,
            (None, Some(flying)) => {
                return invalid(format!(
                    "step {step} may be running until {}; wait, or if its process has died, resume or rewind the session first",
                    flying.deadline
                ));
            }
            (None, None) => {
                return invalid(format!(
                    "step {step} of session {session} is not in doubt; there is nothing to resolve"
                ));
            }
        };
        let mut execution = Execution::rebuild(cx, open, Purpose::Inquire, &self.rules)?;
        if self.word.applied && result.is_none() && execution.needs_result() {
            return invalid(format!(
                "the undo of `{}` is built from its result; give that too, or give `{{}}` to record the step as one that cannot be undone",
                open.tool
            ));
        }
        execution.accept(self.word.clone(), result.unwrap_or_default());
        self.stage = Stage::Step(Box::new(execution));
        self.run(cx)
    }
}
