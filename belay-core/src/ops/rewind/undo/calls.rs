//! Sends each undo call after its intent, and settles one whose answer is lost.

use super::{CallOut, LostUndoCall, Phase, Undoing, contract_of_call, failure_detail, timeout};
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::exact::{Json, Object};
use crate::base::id::ApprovalId;
use crate::exec;
use crate::exec::inquiry::{LostCall, Settlement};
use crate::exec::snapshot::Snapshot;
use crate::lang::expr::Scope;
use crate::ledger::event::{
    Cause, CompensationExecuted, CompensationFailed, CompensationOvertaken, CompensationStarted, ResolvedBy,
    StepResolved,
};
use crate::ledger::{Payload, Stored};
use crate::machine::{Cx, DurableIntent, PollResult};
use crate::model::call_error::CallError;
use crate::model::origin::{CallKey, Purpose};
use crate::model::tool::Request;
use crate::ops::rewind::check::{self};
use crate::ops::rewind::lease::{HEARTBEAT, Lease};
use crate::ops::rewind::{Class, Run, StepReport};
use crate::records::claim;
use crate::records::overlap::{self};
use crate::session::open::OpenUndo;
use crate::session::secret::ValueRole;
use std::task::{Poll, ready};

impl Undoing {
    /// Returns the call at `at`, if the ledger has its intent and no outcome.
    pub(super) fn open_call<'a>(&self, cx: &Cx<'a>, at: usize) -> Option<&'a OpenUndo> {
        cx.state.open_undos.get(&self.step).filter(|open| open.call == at)
    }

    pub(super) fn commit_intent(
        &mut self,
        cx: &mut Cx<'_>,
        at: usize,
        approval: Option<ApprovalId>,
        run: &mut Run,
    ) -> PollResult<Phase> {
        let step = self.step;
        let call = &self.loaded.undo.calls[at];
        let deadline = cx.now.plus(timeout(self.step, call, run)?);
        let earlier_sending = self.open_call(cx, at);
        // The rewind that sent the lost call may have recorded its answer since the history was read.
        if earlier_sending.is_none() && self.loaded.lost.as_ref().is_some_and(|lost| lost.call == at) {
            let detail = "the answer to its undo has just come in; rewind again to go on from there";
            return Poll::Ready(Ok(Phase::Finished(StepReport::new(Class::Indeterminate, detail))));
        }

        let mut draft = ready!(run.lease.draft_as_holder(cx))?;
        ready!(claim::mark_undoing(cx, step, self.released.key, &mut draft))?;
        let limits = &run.rules.limits;
        if let Some(versions) = &self.versions {
            let met = ready!(versions.enter(cx, step, deadline, limits, &mut draft))?;
            if let Some(other) = met.filter(|other| other.session != *cx.session) {
                let cause = format!("{other} has been at work on the same thing during the check");
                // What that step wrote is in no snapshot, so `force` could not save it.
                let report = if run.request.force {
                    StepReport::new(Class::Failed, format!("nothing was sent, because {cause}; rewind again"))
                } else {
                    check::conflict(&cause, Vec::new())
                };
                return Poll::Ready(Ok(Phase::Finished(report)));
            }
        } else {
            for thing in self.loaded.capture_set.things(cx, &self.loaded.redactor) {
                ready!(overlap::enter(cx, thing, None, step, deadline, limits, &mut draft))?;
            }
        }

        // A lost call is sent again under its key. One that was answered and did nothing needs a new key, or the
        // upstream would only repeat its answer.
        let key = earlier_sending.and_then(|earlier| earlier.key).unwrap_or_else(|| {
            let numbers = [step, at as u64, self.loaded.restarts].map(u64::to_le_bytes).concat();
            Digest::of_parts(&[cx.session.as_str().as_bytes(), &numbers])
        });
        let started = CompensationStarted {
            approval_id: approval.clone(),
            call: at,
            deadline,
            held_until: Lease::renewed_until(cx),
            key: Some(key),
            tool: call.tool.clone(),
        };
        draft.push(step, started);
        let request = Request {
            idempotency_key: Some(key.to_string().into()),
            expected: self.may_overwrite.clone(),
            ..call.request()
        };
        cx.work_on(step, Some(CallKey::Undo(key)));
        Poll::Ready(Ok(Phase::Journaling {
            at,
            approval,
            commit: cx.commit_intent(draft, step, Purpose::Undo, request),
        }))
    }

    pub(super) fn dispatch(
        &mut self,
        cx: &mut Cx<'_>,
        at: usize,
        intent: DurableIntent,
        run: &mut Run,
    ) -> Result<Phase, Error> {
        let may_send = |open: &&OpenUndo| {
            cx.now < open.deadline && !cx.was_caller_answered() && run.lease.is_held_and_unexpired(cx)
        };
        let Some(open) = self.open_call(cx, at).filter(may_send) else {
            let error = CallError::not_sent("the store confirmed its intent too late");
            return Ok(self.record_reply(cx, at, Err(error), run));
        };
        let timeout = timeout(self.step, &self.loaded.undo.calls[at], run)?;
        let time_left = cx.now.until(open.deadline).min(timeout);
        let wait = time_left.min(HEARTBEAT);
        Ok(Phase::Calling(CallOut { at, time_left: time_left - wait, timeout }, cx.dispatch(intent, wait)))
    }

    pub(super) fn receive_error(
        &mut self,
        cx: &Cx<'_>,
        at: usize,
        error: CallError,
        run: &mut Run,
    ) -> Result<Phase, Error> {
        let call = &self.loaded.undo.calls[at];
        let contract = contract_of_call(self.step, call, run)?;
        let limits = &run.rules.limits;
        let error = error.rejected_if(|error| {
            self.loaded.contract.undo_is_rejected_by(&call.tool, error, limits)
                || contract.is_some_and(|contract| contract.is_rejected_by(error, limits))
        });
        let is_from_tool = matches!(error, CallError::Rejected(_)) || error.is_tool_error();
        if is_from_tool && self.seen_before(at).is_some() {
            return Ok(Phase::Rechecking { at, error });
        }
        Ok(self.record_reply(cx, at, Err(error), run))
    }

    /// Says what the snapshots in `now` make of the error that the call at `at` was answered with.
    pub(super) fn judge_error(&self, at: usize, error: CallError, now: &[Snapshot], run: &Run) -> CallError {
        let Some(seen) = self.seen_before(at) else { return error };
        let limits = &run.rules.limits;
        if self.loaded.capture_set.shows_change(seen, now, limits) {
            return CallError::lost(format!("it answered with an error, yet something changed: {error}"));
        }
        // The last call has to bring the captures back. An earlier one may have an effect that they cannot see.
        let would_show = at + 1 == self.loaded.undo.calls.len() && self.loaded.saw_step(limits);
        if would_show && self.loaded.capture_set.shows_no_change(seen, now, limits) {
            error.into_rejection()
        } else {
            error
        }
    }

    /// Puts what came of the call at `at` in the outbox.
    pub(super) fn record_reply(
        &mut self,
        cx: &Cx<'_>,
        at: usize,
        reply: Result<Json, CallError>,
        run: &mut Run,
    ) -> Phase {
        let step = self.step;
        let tool = self.loaded.undo.calls[at].tool.clone();
        let lease = &mut run.lease;
        let may_have_acted = matches!(reply, Ok(_) | Err(CallError::Lost(_)));
        if may_have_acted && !self.loaded.is_file_restore && !lease.is_held_and_unexpired(cx) {
            lease.outbox.overtaken_call =
                Some((step, CompensationOvertaken { call: at, rewind: lease.number, tool: tool.clone() }));
        }
        let may_be_running =
            reply.as_ref().is_err_and(|error| matches!(error, CallError::Lost(_)) && !error.is_tool_error());
        let is_resent = cx.state.open_undos.get(&step).is_some_and(OpenUndo::is_resent);
        if !may_be_running && !is_resent {
            lease.outbox.leaving = Some((step, self.loaded.capture_set.things(cx, &self.loaded.redactor)));
        }
        match reply {
            Ok(mut result) => {
                let Stored { blob, inline: result } = match Payload::of(&mut result, run.rules.limits.result()) {
                    Ok(payload) => {
                        self.loaded.redactor.learn(ValueRole::Elsewhere, &result);
                        lease.outbox.draft.store(&self.loaded.redactor.redact(ValueRole::Private, &payload))
                    }
                    Err(_) => Stored::default(),
                };
                lease.outbox.draft.push(step, CompensationExecuted { blob, call: at, result, step_seq: step, tool });
                Phase::DraftingIntent { at: at + 1, approval: None }
            }
            Err(error) => self.record_error(cx, at, self.loaded.redactor.error(error), is_resent, run),
        }
    }

    pub(super) fn record_error(
        &mut self,
        cx: &Cx<'_>,
        at: usize,
        error: CallError,
        is_resent: bool,
        run: &mut Run,
    ) -> Phase {
        let step = self.step;
        let tool = &self.loaded.undo.calls[at].tool;
        // A resend that fails says nothing of the sending before it.
        let is_unknown = is_resent || matches!(error, CallError::Lost(_));
        let report = match &error {
            _ if is_unknown && self.loaded.is_file_restore => {
                let detail = format!("its undo `{tool}` has not finished: {error}; rewind again to go on from there");
                StepReport::new(Class::Failed, detail)
            }
            CallError::Lost(cause) => check::lost(tool, cause),
            _ if is_resent => check::lost(tool, &format!("sending it again failed: {error}")),
            _ => StepReport::new(Class::Failed, failure_detail(tool, &error.to_string())),
        };
        let code = if is_unknown { Code::StepIndeterminate } else { Code::CompensationFailed };
        let tool_error = error.is_tool_error() && !is_resent;
        // The code says whether the call is known to have failed. `no_effect` is only for one that reported success.
        let failed = CompensationFailed {
            call: Some(at),
            error: Cause {
                upstream_status: error.status(),
                ..Cause::new(code, &self.loaded.redactor.without_contents(&report.detail))
            },
            no_effect: false,
            tool: Some(self.tool.clone()),
            rewind: run.lease.number,
            step_seq: step,
            tool_error,
        };
        run.lease.outbox.draft.push(step, failed);
        match self.open_call(cx, at).cloned() {
            Some(mut lost) if is_unknown && !self.loaded.is_file_restore => {
                if tool_error {
                    lost.mark_answered();
                    self.tool_error = error.to_string();
                }
                // After an error, the same call at once would most likely get the same error.
                self.start_inquiry(LostUndoCall { lost, may_resend: !tool_error, is_own: true, report })
            }
            _ if !is_unknown && at > 0 => Phase::InterruptedCreated(report),
            _ => Phase::Finished(report),
        }
    }

    pub(super) fn start_inquiry(&mut self, call: LostUndoCall) -> Phase {
        if self.inquired == Some(call.lost.call) {
            return Phase::Finished(call.report);
        }
        self.inquired = Some(call.lost.call);
        Phase::Inquiring(Box::new(call))
    }

    /// Settles a lost call by the contract of the undo's own tool.
    pub(super) fn inquire(&mut self, cx: &mut Cx<'_>, lost: LostUndoCall, run: &mut Run) -> PollResult<Phase> {
        let LostUndoCall { lost, may_resend, is_own, report } = lost;
        let at = lost.call;
        let Some(call) = self.loaded.undo.calls.get(at).cloned() else {
            return Poll::Ready(Ok(Phase::Finished(report)));
        };
        let Some(contract) = contract_of_call(self.step, &call, run)? else {
            return Poll::Ready(Ok(Phase::Finished(report)));
        };
        cx.work_on(self.step, lost.key.map(CallKey::Undo));
        let no_state = Json::Object(Object::new());
        let mut scope = Scope::new(&call.args, &no_state, exec::context(cx, self.step), &run.rules.limits);
        let host_contracts = run.rules.host_contracts.clone();
        scope.functions = Some(host_contracts.functions());
        let lost = LostCall { contract: &contract, scope, may_run_until: lost.deadline, has_twin: false, may_resend };
        if self.inquiry.is_about_to_read(&lost) {
            ready!(run.lease.flush(cx))?;
        }
        let applied = match ready!(self.inquiry.run(cx, lost, &run.rules.limits)) {
            Settlement::Applied(_) => true,
            Settlement::NotApplied(_) => false,
            Settlement::Resend if is_own => return Poll::Ready(Ok(Phase::DraftingIntent { at, approval: None })),
            Settlement::Resend => return Poll::Ready(self.ask_policy(cx, at, run)),
            Settlement::Unknown => return Poll::Ready(Ok(Phase::Finished(report))),
        };

        self.record_settled(at, applied, ResolvedBy::Reconcile, run);
        self.loaded.settle(applied);
        let next = if !is_own {
            if self.loaded.is_all_sent() { Phase::Comparing } else { Phase::CheckingCreated }
        } else if applied {
            Phase::DraftingIntent { at: at + 1, approval: None }
        } else if may_resend {
            Phase::DraftingIntent { at, approval: None }
        } else {
            let report =
                StepReport { class: Class::Failed, detail: failure_detail(&call.tool, &self.tool_error), ..report };
            if at > 0 { Phase::InterruptedCreated(report) } else { Phase::Finished(report) }
        };
        Poll::Ready(Ok(next))
    }

    pub(super) fn record_settled(&self, at: usize, applied: bool, means: ResolvedBy, run: &mut Run) {
        run.lease.outbox.draft.push(self.step, StepResolved { applied, by: None, call: Some(at), means, reason: None });
        run.lease.outbox.found_unapplied = (!applied).then_some((self.step, at));
    }
}
