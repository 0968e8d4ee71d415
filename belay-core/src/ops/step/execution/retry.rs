//! Tries a mutation again while its caller waits.
//!
//! One that never left is sent again on the same intent, whose proof the machine has handed back. One
//! that was lost can only be [resent](super::settle), after an intent of its own.

use std::mem;

use super::{Execution, Stage};
use crate::machine::{Cx, Suspend};
use crate::model::call_error::{CallError, Reason};
use crate::ops::halting;
use crate::session::rules::Rules;

impl Execution {
    /// Returns the next stage for a sending that provably never left.
    pub(super) fn unsent(&mut self, cx: &mut Cx<'_>, mut error: CallError, rules: &Rules) -> Stage {
        let contract = &self.prepared.contract;
        match cx.unspent() {
            Some(durable) if self.retry_state.retry(cx, rules, contract, &contract.tool, &mut error) => {
                Stage::Pausing(durable, error)
            }
            _ => Stage::Recording(self.failure(error), Vec::new()),
        }
    }

    /// Suspends with the pause and then with the call, unless anyone has stepped in meanwhile.
    pub(super) fn send_again(&mut self, cx: &mut Cx<'_>, rules: &Rules) -> Result<Stage, Suspend> {
        self.retry_state.pause()?;
        cx.catch_up()?;
        let stopped = halting::is_on(cx)? || cx.state.fenced || cx.state.closed;
        let Stage::Pausing(durable, error) = mem::replace(&mut self.stage, Stage::Finished) else {
            return Ok(Stage::Finished);
        };
        let contract = &self.prepared.contract;
        if !stopped
            && self.sendable(cx).is_some()
            && self.retry_state.admit(cx, rules, contract, &contract.tool).is_ok()
        {
            return self.dispatch(cx, durable, rules);
        }
        self.retry_state.unlist_last();
        Ok(Stage::Recording(self.failure(error), Vec::new()))
    }

    /// Says whether a lost call is to be resent for the caller who is waiting. Without `retry` it is
    /// resent once and at once, unless the upstream has asked for a pause.
    pub(super) fn wants_resend(&mut self, cx: &mut Cx<'_>, reason: &Reason, rules: &Rules) -> bool {
        let (contract, mut error) = (&self.prepared.contract, CallError::Lost(reason.clone()));
        if !contract.idempotent {
            return false;
        }
        if contract.retry.retries_max == 0 || !error.code().is_transient() {
            return !self.resent && error.retry_after().is_none_or(|wait| wait.is_zero());
        }
        let granted = self.retry_state.retry(cx, rules, contract, &contract.tool, &mut error);
        self.retry_state.unlist_last();
        granted
    }
}
