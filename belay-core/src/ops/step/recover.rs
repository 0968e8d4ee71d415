//! Settles those of a session's indeterminate steps that their contracts can.

use std::ops::Bound;
use std::task::{Poll, ready};

use super::execution::{Executed, Execution};
use super::mutation::{Mutation, Occasion};
use crate::base::principal::Principal;
use crate::exec::pinned;
use crate::machine::{CancelSafety, Cx, PollResult};
use crate::policy::{CallKind, RequestedTool};
use crate::records::session_secrets::Recall;
use crate::session::open::OpenStep;
use crate::session::rules::Rules;

/// Takes the steps one by one, oldest first.
pub(crate) struct Recovery {
    occasion: Occasion,
    /// The steps up to this one are dealt with, or out of scope.
    after: u64,
    execution: Option<Box<Execution>>,
    recall: Recall,
    /// The agent that resumes its session. It may not send again a call that it no longer has access to.
    pub(crate) agent: Option<Principal>,
    /// An operator says that this process's servers are the session's, whatever their settings.
    pub(crate) server_moved: bool,
}

impl Recovery {
    pub(crate) fn new(occasion: Occasion, after: u64) -> Self {
        Self { occasion, after, execution: None, recall: Recall::default(), agent: None, server_moved: false }
    }

    /// If it returns when it is not [cancel-safe](Recovery::cancel_safety), a call that it sent again is
    /// overdue, and running it further waits for that.
    pub(crate) fn run(&mut self, cx: &mut Cx<'_>, rules: &Rules) -> PollResult<()> {
        loop {
            if let Some(execution) = &mut self.execution {
                if let Executed::Overdue(_) = ready!(execution.run(cx, rules))? {
                    self.after = u64::MAX;
                    return Poll::Ready(Ok(()));
                }
                self.execution = None;
                cx.forget_blobs();
            }
            if !cx.state.indeterminate.is_empty() || self.recall.has_begun() {
                ready!(self.recall.run_once(cx, rules))?;
            }
            let mut later = cx.state.indeterminate.range((Bound::Excluded(self.after), Bound::Unbounded));
            let Some((_, open)) = later.next() else { return Poll::Ready(Ok(())) };
            // A step whose data is lost stays indeterminate, and must not hold up the others.
            if let Ok(Some(mutation)) = ready!(self.rebuild(cx, open, rules)) {
                self.execution = Some(Box::new(Execution::settle(Box::new(mutation))));
            }
            self.after = open.step;
        }
    }

    pub(crate) fn cancel_safety(&self) -> CancelSafety {
        self.execution.as_ref().map_or(CancelSafety::Safe, |execution| execution.cancel_safety())
    }

    /// Returns `None` for a step that cannot be settled from here.
    fn rebuild(&self, cx: &Cx<'_>, open: &OpenStep, rules: &Rules) -> PollResult<Option<Mutation>> {
        let contract = ready!(pinned::contract_of(cx, open.step, &open.tool, open.version.as_deref(), rules))?;
        let is_reachable =
            self.server_moved || pinned::server_mismatch(cx, open.step, Some(&open.tool), rules).is_none();
        if !contract.can_settle() || !is_reachable || rules.check_code(&contract).is_err() {
            return Poll::Ready(Ok(None));
        }
        let target = RequestedTool::of(&contract, CallKind::Mutation);
        let is_barred = self.agent.as_ref().is_some_and(|agent| rules.policy.access_denial(agent, target).is_some());
        let occasion = if is_barred { Occasion::Inquire } else { self.occasion };
        Mutation::rebuild(cx, open, occasion, rules).map_ok(Some)
    }
}
