//! Finds out what can be known of a call whose answer was lost, be it a step's own call or an undo call.
//!
//! The contract of the call's tool gives two means. Its `reconcile` read may say whether the call was applied. And if
//! it is `idempotent`, the call may be sent again.

use std::task::{Poll, ready};

use crate::base::exact::Json;
use crate::base::limits::Limits;
use crate::base::time::Timestamp;
use crate::contract::{Contract, ReconcileFinding};
use crate::lang::expr::Scope;
use crate::machine::{Cx, Handle, ReadReply};
use crate::model::origin::Purpose;
use crate::model::tool::Request;

/// A call that may or may not have taken effect.
pub(crate) struct LostCall<'a> {
    pub(crate) contract: &'a Contract,
    /// The call's arguments and snapshots, for the `reconcile` read.
    pub(crate) scope: Scope<'a>,
    /// From when no sending of the call is still running. Until then, "not applied" may yet turn false.
    pub(crate) may_run_until: Timestamp,
    /// Another call with the same arguments was made, so an effect that the read finds may be that one's.
    pub(crate) has_twin: bool,
    /// Nothing but the contract speaks against sending the call again.
    pub(crate) may_resend: bool,
}

/// What an inquiry comes to.
#[derive(Debug)]
pub(crate) enum Settlement {
    /// The call took effect. The read's result stands in for the call's own.
    Applied(Json),
    /// The call had not taken effect by this time, and no longer could.
    NotApplied(Timestamp),
    /// Nothing is known, and it is safe to send the call again.
    Resend,
    /// Nothing is known, and only a person can find out.
    Unknown,
}

/// One look into a lost call.
#[derive(Debug, Default)]
pub(crate) struct Inquiry {
    /// The `reconcile` read that is out, and when it was sent.
    read: Option<(Handle<ReadReply>, Timestamp)>,
}

impl Inquiry {
    /// Says whether the next [`Inquiry::run`] will call a tool.
    pub(crate) fn is_about_to_read(&self, lost: &LostCall<'_>) -> bool {
        self.read.is_none() && lost.reconcile_request().is_some()
    }

    pub(crate) fn run(&mut self, cx: &mut Cx<'_>, lost: LostCall<'_>, limits: &Limits) -> Poll<Settlement> {
        if self.read.is_none()
            && let Some(request) = lost.reconcile_request()
        {
            self.read =
                Some((cx.read(Purpose::Reconcile, request, lost.contract.timeout.unwrap_or(limits.deadline)), cx.now));
        }
        if let (Some((read, sent_at)), Some(reconcile)) = (self.read, &lost.contract.reconcile) {
            let reply = ready!(cx.reply(read));
            self.read = None;
            match reconcile.read(reply.map(|reply| reply.result), lost.scope) {
                ReconcileFinding::Applied(result) if !lost.has_twin => return Poll::Ready(Settlement::Applied(result)),
                // What the read shows may be as old as the moment when it was sent.
                ReconcileFinding::NotApplied if limits.is_past(lost.may_run_until, sent_at) => {
                    return Poll::Ready(Settlement::NotApplied(sent_at));
                }
                ReconcileFinding::Applied(_) | ReconcileFinding::NotApplied | ReconcileFinding::Unclear => {}
            }
        }
        Poll::Ready(if lost.contract.idempotent && lost.may_resend { Settlement::Resend } else { Settlement::Unknown })
    }
}

impl LostCall<'_> {
    fn reconcile_request(&self) -> Option<Request> {
        self.contract.reconcile.as_ref()?.request(&self.scope)
    }
}
