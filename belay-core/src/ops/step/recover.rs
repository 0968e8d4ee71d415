//! Settles those of a session's indeterminate steps that their contracts can.

use std::ops::Bound;

use super::execution::{Execution, Purpose};
use crate::base::principal::Principal;
use crate::machine::{CancelSafety, Cx, Job, Machine, Suspend};
use crate::ops::inspect::Summary;
use crate::ops::lifecycle;
use crate::policy::{Kind, Target};
use crate::records::claim;
use crate::session::rules::Rules;

/// Takes the steps one by one, oldest first.
pub(crate) struct Recovery {
    purpose: Purpose,
    /// The steps up to this one are dealt with, or out of scope.
    after: u64,
    execution: Option<Box<Execution>>,
    agent: Option<Principal>,
    /// An operator says that this process's servers are the session's, whatever their settings.
    pub(crate) server_moved: bool,
}

impl Recovery {
    pub(crate) fn new(purpose: Purpose, after: u64) -> Self {
        Self { purpose, after, execution: None, agent: None, server_moved: false }
    }

    /// Keeps an agent that resumes its session from sending again a call that it no longer has access to.
    pub(crate) fn asked_by(self, agent: Principal) -> Self {
        Self { agent: Some(agent), ..self }
    }

    /// If it returns when it is not [cancel-safe](Recovery::cancel_safety), a call that it sent again is
    /// overdue, and running it further waits for that.
    pub(crate) fn run(&mut self, cx: &mut Cx<'_>, rules: &Rules) -> Result<(), Suspend> {
        loop {
            if let Some(execution) = &mut self.execution {
                drop(execution.run(cx, rules)?);
                if execution.cancel_safety() != CancelSafety::Nothing {
                    self.after = u64::MAX;
                    return Ok(());
                }
                self.execution = None;
                cx.forget_blobs();
            }
            let mut later = cx.state.indeterminate.range((Bound::Excluded(self.after), Bound::Unbounded));
            let Some((_, open)) = later.next() else { return Ok(()) };
            let recalled = lifecycle::contract(cx, open, rules).and_then(|contract| {
                let bars = |agent| rules.policy.bars(agent, Target::of(&contract, Kind::Mutation));
                let purpose = self.agent.as_ref().and_then(bars).map_or(self.purpose, |_| Purpose::Inquire);
                let is_reachable = self.server_moved || lifecycle::server_mismatch(cx, open.step, rules).is_none();
                (contract.can_settle() && is_reachable)
                    .then(|| Execution::rebuild(cx, open, purpose, rules))
                    .transpose()
            });
            self.execution = match recalled {
                Ok(execution) => execution.map(Box::new),
                // A step whose data is lost stays indeterminate, and must not hold up the others.
                Err(Suspend::Fail(_)) => None,
                Err(halt) => return Err(halt),
            };
            self.after = open.step;
        }
    }

    pub(crate) fn cancel_safety(&self) -> CancelSafety {
        self.execution.as_ref().map_or(CancelSafety::Nothing, |execution| execution.cancel_safety())
    }
}

struct Recovering {
    rules: Rules,
    recovery: Option<Recovery>,
}

impl Machine<Summary> {
    /// Settles what it can of the journal's session without taking it over, and sums up what is left.
    pub fn recover(rules: Rules) -> Self {
        Self::new(Recovering { rules: rules.clone(), recovery: None }, &rules.limits)
    }
}

impl Job for Recovering {
    type Output = Summary;

    fn run(&mut self, cx: &mut Cx<'_>) -> Result<Summary, Suspend> {
        if self.recovery.is_none() {
            cx.take_commit_proof();
            cx.catch_up()?;
            claim::mark_if_overdue(cx)?;
        }
        self.recovery.get_or_insert(Recovery::new(Purpose::Recover, 0)).run(cx, &self.rules)?;
        Ok(Summary::of(cx))
    }

    fn cancel_safety(&self) -> CancelSafety {
        self.recovery.as_ref().map_or(CancelSafety::Nothing, Recovery::cancel_safety)
    }
}
