//! What one call may still spend: its time, its retries, and the permit of its current attempt.
//!
//! Undo calls, reconcile reads and the captures after a call have none of this, so nothing here holds them back.

use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use crate::base::digest::Digest;
use crate::base::error::Code;
use crate::base::time::{Timestamp, millis};
use crate::contract::Contract;
use crate::ledger::event::{Attempt, CallRetried};
use crate::machine::{Cx, Draft};
use crate::model::call_error::CallError;
use crate::model::outcome::Problem;
use crate::policy::BucketRequest;
use crate::session::fact::Fact;
use crate::session::reliability::{CircuitPermit, Health};
use crate::session::rules::Rules;

#[derive(Debug, Default)]
pub(crate) struct RetryState {
    /// Set by the first attempt, so that the wait for the session's turn does not count.
    deadline: Option<Timestamp>,
    permit: Option<CircuitPermit>,
    retries: u32,
    pause: Option<Duration>,
    /// The failed attempts that the ledger does not have yet.
    failed: Vec<Attempt>,
}

/// Whether an attempt is at the call itself, or at one of its captures.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum AttemptKind {
    Capture,
    Call,
}

impl RetryState {
    /// Checks the deadline and the circuit of `tool`, before an attempt for the call of `contract`. Returns the time left.
    pub(crate) fn admit(
        &mut self,
        cx: &Cx<'_>,
        rules: &Rules,
        contract: &Contract,
        tool: &Arc<str>,
    ) -> Result<Duration, Problem> {
        self.permit = None;
        let time_left = self.time_left(cx, rules, contract)?;
        let Some(rule) = rules.policy.circuit(tool) else { return Ok(time_left) };
        let permit = rules.controls.admit(rule, tool, cx.now, |fact| cx.report(fact)).map_err(|wait| {
            let message = format!(
                "`{}` was held back, because `{}` keeps failing (circuits[{}]); try again in {} ms",
                contract.tool,
                rule.group.as_ref().unwrap_or(tool),
                rule.position,
                millis(wait)
            );
            Problem { retry_after: Some(wait), ..Problem::new(Code::CircuitOpen, message) }
        })?;
        self.permit = Some(permit);
        Ok(time_left)
    }

    /// Returns the time that the call still has, and starts its clock if nothing has yet.
    pub(crate) fn time_left(&mut self, cx: &Cx<'_>, rules: &Rules, contract: &Contract) -> Result<Duration, Problem> {
        let timeout = contract.timeout.unwrap_or(rules.limits.deadline);
        let time_left = cx.now.until(*self.deadline.get_or_insert(cx.now.plus(timeout))).min(timeout);
        if time_left.is_zero() {
            let message = format!(
                "the {timeout:?} that `{}` has ran out before it could be sent; try again, or have its `timeout_ms` raised",
                contract.tool
            );
            return Err(Problem::new(Code::DeadlineExceeded, message));
        }
        Ok(time_left)
    }

    /// Returns when the call's time is up. Before any attempt is admitted, that is long ago.
    pub(crate) fn deadline(&self) -> Timestamp {
        self.deadline.unwrap_or_default()
    }

    /// Tells the circuit how the admitted attempt ended.
    pub(crate) fn observe(&mut self, cx: &Cx<'_>, kind: AttemptKind, failure: Option<Code>) {
        let Some(permit) = self.permit.take() else { return };
        let health = match failure {
            Some(code) if code.is_outage() => Health::DownAt(cx.now),
            // If a capture counted, an upstream that can read and not write would never open its circuit.
            None if kind == AttemptKind::Call => Health::Up,
            _ => Health::Unclear,
        };
        permit.settle(health, |fact| cx.report(fact));
    }

    /// Says whether to try again after [`RetryState::pause`]. Call it only where a repeat is safe. If only
    /// time is lacking, `error` is made to say so.
    pub(crate) fn retry(
        &mut self,
        cx: &mut Cx<'_>,
        rules: &Rules,
        contract: &Contract,
        tool: &Arc<str>,
        error: &mut CallError,
    ) -> bool {
        let code = error.code();
        let time_left = cx.now.until(self.deadline());
        if self.retries >= contract.retry.retries_max || !code.is_transient() || time_left.is_zero() {
            return false;
        }
        let delay = contract.retry.delay(self.retries, cx.entropy.version());
        let delay = delay.max(error.retry_after().unwrap_or_default());
        if delay >= time_left {
            let reason = error.reason_mut();
            reason.text.push_str(&format!("; no time is left to wait out this {code}"));
            reason.code = Some(Code::DeadlineExceeded);
            return false;
        }
        let budget = BucketRequest {
            key: Digest::of_parts(&[tool.as_bytes()]),
            rate: rules.policy.retry_budget(),
            shared: false,
        };
        let granted = rules.controls.take(&[budget], cx.now).is_ok();
        cx.report(Fact::Retry(if granted { "granted" } else { "over_budget" }));
        if granted {
            self.retries += 1;
            self.pause = Some(delay);
            self.failed.push(Attempt {
                code,
                pause_ms: millis(delay),
                tool: tool.clone(),
                upstream_status: error.status(),
            });
        }
        granted
    }

    /// Sleeps through the backoff before a retry, if one is due.
    pub(crate) fn pause(&mut self, cx: &Cx<'_>) -> Poll<()> {
        match self.pause.take() {
            Some(pause) => cx.sleep(pause),
            None => Poll::Ready(()),
        }
    }

    pub(crate) fn has_tried(&self, tool: &str) -> bool {
        self.failed.iter().any(|attempt| *attempt.tool == *tool)
    }

    /// Leaves out the last failed attempt, because the step's own event tells of it.
    pub(crate) fn forget_last_failure(&mut self) {
        self.failed.pop();
    }

    /// Adds the failed attempts to a draft, ahead of the event that ends it.
    pub(crate) fn record(&self, step: Option<u64>, draft: &mut Draft) {
        if !self.failed.is_empty() {
            draft.push_before_last(step, CallRetried { attempts: self.failed.clone() });
        }
    }

    /// Call once the attempts so far are over, and on record.
    pub(crate) fn close(&mut self) {
        self.permit = None;
        self.failed.clear();
    }
}
