//! Settles an undo call that has no answer, by the contract of the undo's own tool.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::Run;
use crate::base::error::Error;
use crate::base::time::Timestamp;
use crate::contract::{Contract, Reading, ToolCall};
use crate::lang::expr::{Context, Scope};
use crate::ledger::event::{Means, StepResolved};
use crate::machine::{Cx, Suspend};
use crate::session::state::LostUndo;

#[derive(Debug)]
pub(super) struct Inquiry {
    lost: LostUndo,
    /// Sending the call again would write over nobody's change.
    may_resend: bool,
    /// When the reconcile read was sent.
    asked_at: Option<Timestamp>,
}

pub(super) enum InquiryResult {
    Known { applied: bool },
    Resend,
    Nothing,
}

impl Inquiry {
    pub(super) fn new(lost: LostUndo, may_resend: bool) -> Self {
        Self { lost, may_resend, asked_at: None }
    }

    pub(super) fn may_resend(&self) -> bool {
        self.may_resend
    }

    pub(super) fn call(&self) -> usize {
        self.lost.call
    }

    pub(super) fn run(
        &mut self,
        cx: &mut Cx<'_>,
        run: &mut Run,
        step: u64,
        call: &ToolCall,
    ) -> Result<InquiryResult, Suspend> {
        let Some(contract) = contract(call, run)? else { return Ok(InquiryResult::Nothing) };
        let (limits, no_state) = (&run.rules.limits, Value::Object(Map::new()));
        let context =
            Context { session: cx.session.as_str(), step, now: cx.now, principal: &cx.state.identity.initiated_by };
        let scope = Scope::new(&call.args, &no_state, context, limits);
        match (&contract.reconcile, self.asked_at) {
            (Some(reconcile), None) => {
                if let Some(request) = reconcile.request(&scope) {
                    run.lease.flush(cx)?;
                    self.asked_at = Some(cx.now);
                    return Err(Suspend::Read(request, contract.timeout.unwrap_or(limits.deadline)));
                }
            }
            (Some(reconcile), Some(at)) => match reconcile.read(cx.reply(), scope) {
                Reading::Applied(_) => return Ok(InquiryResult::Known { applied: true }),
                Reading::NotApplied if limits.is_past(self.lost.deadline, at) => {
                    return Ok(InquiryResult::Known { applied: false });
                }
                Reading::NotApplied | Reading::Unclear => {}
            },
            (None, _) => {}
        }
        Ok(if contract.idempotent && self.may_resend { InquiryResult::Resend } else { InquiryResult::Nothing })
    }
}

/// An undo names no version, so a tool with several contracts is not taken to have any.
pub(super) fn contract(call: &ToolCall, run: &mut Run) -> Result<Option<Arc<Contract>>, Error> {
    Ok(<[_; 1]>::try_from(run.pinned.all(&call.tool)?).ok().map(|[only]| only))
}

pub(super) fn resolved(call: usize, applied: bool, means: Means) -> StepResolved {
    StepResolved { applied, by: None, call: Some(call), means, reason: None }
}
