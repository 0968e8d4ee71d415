//! Governs one call: `begin`, a dispatch, and `finish`.
//!
//! The parts are in [`step`](super::step). This module joins them: [`conclusion`] takes a call from its first commit to
//! its answer, and [`permit`] splits that in two for a host that runs the tool itself. Before all that, [`throttle`]
//! applies the policy's rate limits, if it has any.
//!
//! `Poll` and `ready!` involve no futures here. `Pending` means that the job has asked its machine for I/O, and the
//! machine calls `run` again once that is done. Within a phase, the code then runs again from the top, so nothing that
//! it computes counts until it is committed.

mod conclusion;
mod permit;
mod preview;
mod replay;
mod throttle;

use std::sync::Arc;
use std::task::{Poll, ready};

use self::conclusion::{Concluded, Conclusion};
pub use self::permit::{Begun, Permit};
pub use self::replay::Replay;
use self::throttle::CallJob;
use super::step::{Begin, BeginResult, Delegation, Execution};
use crate::base::digest::Digest;
use crate::base::error::Error;
use crate::machine::{CancelSafety, Cx, Job, Machine, PollResult};
use crate::model::call::Call;
use crate::model::outcome::{Outcome, Problem};
use crate::session::owner::Owner;
use crate::session::rules::Catalog;

impl Machine<Outcome> {
    /// Governs one call. An error as the answer means that no mutation was dispatched.
    pub fn govern(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Self {
        throttle::machine::<Governing>(owner, catalog, call)
    }
}

pub(crate) struct Governing {
    pub(crate) begin: Begin,
    /// `None` until the call's first commit.
    conclusion: Option<Conclusion>,
    /// The digest that the ledger keeps of a read's result.
    result_digest: Option<Digest>,
}

/// How far a call gets in one machine.
enum Governed {
    Answered(Outcome),
    Delegated(Box<Delegation>),
}

impl Governing {
    pub(crate) fn new(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Self {
        Self { begin: Begin::new(owner, catalog, call), conclusion: None, result_digest: None }
    }

    fn advance(&mut self, cx: &mut Cx<'_>) -> PollResult<Governed> {
        loop {
            let conclusion = match &mut self.conclusion {
                Some(conclusion) => conclusion,
                None => self.conclusion.insert(match ready!(self.begin.run(cx))? {
                    BeginResult::Answered(answer) => {
                        self.result_digest = answer.result_digest;
                        Conclusion::answering(answer)
                    }
                    BeginResult::Journaled(intent, mutation) => {
                        Conclusion::executing(Execution::dispatch(cx, mutation, intent, self.begin.rules()))
                    }
                    BeginResult::RepeatsLost(mutation) => Conclusion::executing(Execution::settle(mutation)),
                    BeginResult::ReadDelegated(delegation) => return Poll::Ready(Ok(Governed::Delegated(delegation))),
                }),
            };
            match ready!(conclusion.run(cx, self.begin.rules()))? {
                Concluded::Governed(governed) => return Poll::Ready(Ok(governed)),
                Concluded::Undecided => {
                    self.begin.start_over();
                    self.conclusion = None;
                }
            }
        }
    }
}

impl Job for Governing {
    type Output = Outcome;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<Outcome> {
        Poll::Ready(ready!(self.advance(cx))?.into_outcome())
    }

    fn cancel_safety(&self) -> CancelSafety {
        self.conclusion.as_ref().map_or_else(|| self.begin.cancel_safety(), Conclusion::cancel_safety)
    }

    fn is_call(&self) -> bool {
        true
    }

    fn tool(&self) -> Option<(&str, bool)> {
        self.begin.tool()
    }

    /// Once a call may have been sent, nothing is an error any more.
    fn fail(&mut self, error: Error) -> Result<Outcome, Error> {
        let outcome = self.conclusion.as_ref().and_then(|conclusion| conclusion.outcome_despite(&error));
        outcome.ok_or_else(|| throttle::nothing_changed(&error))
    }
}

impl CallJob for Governing {
    fn new(owner: Arc<Owner>, catalog: Arc<Catalog>, call: Call) -> Self {
        Self::new(owner, catalog, call)
    }

    fn refused(problem: Problem) -> Result<Outcome, Error> {
        Ok(Outcome::Refused(problem))
    }
}

impl Governed {
    /// For a machine that gives out no permit.
    fn into_outcome(self) -> Result<Outcome, Error> {
        match self {
            Self::Answered(outcome) => Ok(outcome),
            Self::Delegated(_) => Err(Error::impossible("a call got a permit that nobody has asked for")),
        }
    }
}
