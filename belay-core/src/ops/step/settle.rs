//! Settles an indeterminate step by its contract.
//!
//! The [inquiry](crate::exec::inquiry) is the same as for a lost undo call. This module adds what is particular to a
//! step: it trusts "not applied", and sends the call again, only if the step's own snapshots agree.

use std::task::{Poll, ready};
use std::time::Duration;

use super::finish::Finish;
use super::mutation::{Mutation, Occasion};
use super::prepared::PreparedCall;
use crate::base::exact::Json;
use crate::base::permit_id::PermitId;
use crate::exec::inquiry::{Inquiry, LostCall, Settlement};
use crate::ledger::StepRef;
use crate::ledger::event::{ResolvedBy, StepResent, StepResolved};
use crate::machine::{CancelSafety, Cx, Draft, DurableIntent, Handle, PollResult};
use crate::model::origin::Purpose;
use crate::model::tool::Request;
use crate::records::attempts::{self, AttemptStatus};

use crate::records::halt::{self, HaltStatus};
use crate::session::open::OpenStep;
use crate::session::rules::Rules;

const RESENDS_MAX: u32 = 3;

/// Upstreams that deduplicate by key commonly forget one after a day.
const RESEND_WINDOW: Duration = Duration::from_secs(23 * 3_600);

pub(super) struct Settle {
    phase: Phase,
    /// The agent is waiting for the call that was just lost, and its retries allow another sending.
    caller_wants_resend: bool,
}

enum Phase {
    Starting,
    /// With `has_twin`, see [`LostCall::has_twin`].
    Inquiring {
        inquiry: Inquiry,
        has_twin: bool,
    },
    /// The captures are being repeated, to see whether anything has changed since the step began.
    ComparingSnapshots,
    DraftingResend,
    /// The intent to send the call again is on its way to the store.
    Journaling(Handle<Option<DurableIntent>>),
}

pub(super) enum SettleResult {
    /// The outcome is known, and this records it.
    Known(Finish),
    Resend(DurableIntent),
    StaysIndeterminate,
}

impl Settle {
    pub(super) fn new(caller_wants_resend: bool) -> Self {
        Self { phase: Phase::Starting, caller_wants_resend }
    }

    pub(super) fn run(&mut self, cx: &mut Cx<'_>, mutation: &mut Mutation, rules: &Rules) -> PollResult<SettleResult> {
        let stays = Poll::Ready(Ok(SettleResult::StaysIndeterminate));
        ready!(mutation.retry_state.pause(cx));
        loop {
            // Someone else may settle the step, or send it again, during any wait.
            let open = cx.state.indeterminate.get(&mutation.step).filter(|open| open.resends == mutation.resends);
            self.phase = match (&mut self.phase, open) {
                (Phase::Journaling(commit), _) => match ready!(cx.reply(*commit)) {
                    Some(intent) => {
                        mutation.resends += 1;
                        mutation.is_resent = true;
                        mutation.found_unapplied_at = None;
                        return Poll::Ready(Ok(SettleResult::Resend(intent)));
                    }
                    None => Phase::DraftingResend,
                },
                (_, None) => return stays,
                (Phase::Starting, Some(open)) => {
                    let has_twin = mutation.prepared.contract.reconcile.is_some()
                        && (open.repeats_error || (open.tool_error && ready!(attempts::was_repeated(cx, open))?));
                    Phase::Inquiring { inquiry: Inquiry::default(), has_twin }
                }
                (Phase::Inquiring { inquiry, has_twin }, Some(open)) => {
                    let lost = LostCall {
                        contract: &mutation.prepared.contract,
                        scope: mutation.prepared.scope(cx, mutation.step, &rules.limits),
                        may_run_until: open.may_run_until,
                        has_twin: *has_twin,
                        may_resend: mutation.may_resend(cx, open, self.caller_wants_resend, rules),
                    };
                    match ready!(inquiry.run(cx, lost, &rules.limits)) {
                        Settlement::Applied(result) => return Poll::Ready(Ok(mutation.reconciled(true, result))),
                        Settlement::NotApplied(at) => mutation.found_unapplied_at = Some(at),
                        Settlement::Resend => {}
                        Settlement::Unknown => return stays,
                    }
                    Phase::ComparingSnapshots
                }
                (Phase::ComparingSnapshots, Some(open)) => {
                    let is_unchanged = ready!(mutation.is_unchanged(cx, rules));
                    if is_unchanged && mutation.found_unapplied_at.is_some() {
                        return Poll::Ready(Ok(mutation.reconciled(false, Json::Null)));
                    }
                    // Past the deadline, a change may be someone else's, and the call would write over it.
                    if !is_unchanged && cx.now >= open.first_deadline {
                        return stays;
                    }
                    Phase::DraftingResend
                }
                (Phase::DraftingResend, Some(open)) => {
                    if !mutation.may_resend(cx, open, self.caller_wants_resend, rules) {
                        return stays;
                    }
                    let Some(draft) = ready!(mutation.draft_resend(cx, open, rules))? else { return stays };
                    let request = mutation.resend_request(cx, open);
                    Phase::Journaling(cx.commit_intent(draft, mutation.step, Purpose::Call, request))
                }
            };
        }
    }

    pub(super) fn cancel_safety(&self) -> CancelSafety {
        match self.phase {
            Phase::DraftingResend | Phase::Journaling(_) => CancelSafety::IntentPending,
            Phase::Starting | Phase::Inquiring { .. } | Phase::ComparingSnapshots => CancelSafety::Background,
        }
    }
}

impl Mutation {
    fn reconciled(&mut self, applied: bool, result: Json) -> SettleResult {
        let word = StepResolved { applied, by: None, call: None, means: ResolvedBy::Reconcile, reason: None };
        SettleResult::Known(Finish::resolved(self, word, result))
    }

    /// Repeats the captures, and says whether they show just what they did before the step.
    fn is_unchanged(&mut self, cx: &mut Cx<'_>, rules: &Rules) -> Poll<bool> {
        let PreparedCall { state: before, redactor, .. } = &mut *self.prepared;
        let now = ready!(self.capture_set.take_snapshots(cx, redactor, &rules.limits));
        let differences = self.capture_set.differences(before, &now, redactor, &rules.limits);
        Poll::Ready(differences.is_ok_and(|differences| differences.is_empty()))
    }

    fn may_resend(&self, cx: &Cx<'_>, open: &OpenStep, caller_wants_resend: bool, rules: &Rules) -> bool {
        let state = cx.state;
        let is_wanted = match self.occasion {
            Occasion::Call => caller_wants_resend,
            Occasion::Repeat => true,
            // The agent has heard the error, and may have gone another way since.
            Occasion::Recover if open.tool_error => false,
            // Only the host knows how it runs the tool.
            Occasion::Recover if open.is_delegated() => false,
            // Unasked, a call that sets something must not land on top of the session's later work.
            Occasion::Recover => {
                state.last_mutation == open.step || (open.key.is_some() && self.capture_set.is_empty())
            }
            Occasion::Redo | Occasion::Inquire => false,
        };
        is_wanted
            && self.prepared.contract.idempotent
            && open.resends < RESENDS_MAX.max(self.prepared.contract.retry.retries_max)
            && cx.now < open.began_at.plus(RESEND_WINDOW)
            && !(state.fenced || state.closed || state.dispatched().is_some() || cx.was_caller_answered())
            && self.prepared.check_args_and_early_denial(cx, rules).is_ok()
    }

    /// Drafts the intent to send the call again, unless a halt, the deadline or the circuit forbids that.
    fn draft_resend(&mut self, cx: &mut Cx<'_>, open: &OpenStep, rules: &Rules) -> PollResult<Option<Draft>> {
        let HaltStatus::Clear(halt_check) = ready!(halt::status(cx))? else { return Poll::Ready(Ok(None)) };
        let contract = &self.prepared.contract;
        let deadline = if self.occasion == Occasion::Call {
            if self.retry_state.admit(cx, rules, contract, &contract.tool).is_err() {
                return Poll::Ready(Ok(None));
            }
            self.retry_state.deadline()
        } else {
            cx.now.plus(self.prepared.timeout(&rules.limits))
        };
        self.permit = self.is_delegated.then(|| PermitId::generate(cx.session, self.step, cx.entropy));
        let mut draft =
            Draft::of(self.step, StepResent { deadline, permit: self.permit.as_ref().map(PermitId::hashed) });
        draft.passthrough = open.passthrough.then_some(self.step);
        draft.records.push(halt_check);
        if open.tool_error {
            // Nobody may approve a repeat on the grounds that the call is over.
            let status = AttemptStatus::InFlight { deadline, process: Self::process(self.is_delegated, rules) };
            draft.records.push(ready!(attempts::set_status(cx, open.call, StepRef::here(cx, self.step), status))?);
        }
        Poll::Ready(Ok(Some(draft)))
    }

    /// Returns the request as it was first sent, with the same key.
    fn resend_request(&self, cx: &Cx<'_>, open: &OpenStep) -> Request {
        let key = open.call_key().text(cx.session, open.step);
        Request { idempotency_key: Some(key.into()), undoable: open.undoable, ..self.prepared.request() }
    }
}
