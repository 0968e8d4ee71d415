//! Says whether a paused call could still run if it were approved, so that nobody approves or waits in vain.

use std::task::{Poll, ready};

use crate::base::error::{Code, Error};
use crate::exec::pinned;
use crate::machine::{Cx, PollResult};
use crate::records::approval::{Approval, ApprovalRecord};
use crate::session::rules::Rules;

/// Fails, with the reason, if the approval's call can no longer run.
pub(super) fn check_can_run(cx: &Cx<'_>, record: &ApprovalRecord, rules: &Rules) -> PollResult<()> {
    let Approval { id, step, plan, is_undo, .. } = &record.approval;
    check_session(cx, record)?;
    // Only a process that has the Rust tool can tell whether that has changed.
    if !is_undo && rules.host_contracts.get(&plan.tool).is_some_and(|contract| contract.has_code) {
        let contract = ready!(pinned::contract_of(cx, *step, &plan.tool, None, rules))?;
        rules.check_code(&contract).map_err(|error| error.context(format_args!("the call of {id} cannot run")))?;
    }
    Poll::Ready(Ok(()))
}

/// Makes the checks that need nothing but the session's state.
pub(super) fn check_session(cx: &Cx<'_>, record: &ApprovalRecord) -> Result<(), Error> {
    let Approval { id, session, plan, is_undo, is_redo, .. } = &record.approval;
    let state = cx.state;

    let (code, why) = if *is_undo {
        return Ok(());
    } else if state.approvals.find(id).is_none() {
        (Code::ApprovalNotFound, "its session has replaced it or given it up; list the pending approvals again".into())
    } else if state.approvals.find(id).is_some_and(|open| open.is_void) {
        (Code::ContractDrift, format!("the contract of `{}` has changed since; the agent has to ask again", plan.tool))
    } else if *is_redo {
        return Ok(());
    } else if state.closed {
        (Code::SessionClosed, format!("session {session} is closed; reject it, or let it expire"))
    } else if state.fenced && !state.is_fenced_briefly(cx.now) && !record.is_read {
        (Code::SessionFenced, format!("session {session} was rewound; reopen the session first, or reject the call"))
    } else {
        return Ok(());
    };
    Err(Error::new(code, format!("the call of {id} cannot run: {why}")))
}
