//! `finish`: a mutation from its tool's reply to the commit of its outcome.
//!
//! The captures are repeated, the reply is judged, and the undo calls are built. They are fixed now, so that the
//! caller hears at once if the step cannot be undone, and so that a rewind sends just what the ledger shows. One commit
//! then records all of that.

use std::mem;
use std::task::{Poll, ready};

use super::mutation::{Acknowledgement, Mutation, Occasion};
use super::prepared::PreparedCall;
use crate::base::error::Code;
use crate::base::exact::{Form, Json};
use crate::base::limits::Limits;
use crate::contract::{Undo, as_object};
use crate::exec::capture_set::CaptureSet;
use crate::exec::snapshot::Snapshot;
use crate::lang::expr::Scope;
use crate::ledger::event::StepFailed;
use crate::ledger::event::{
    CompensationRegistered, Moment, ResolvedBy, ResultRecorded, SessionFenced, StepCommitted, StepIndeterminate,
    StepResolved,
};
use crate::ledger::{Note, Payload, StepRef, Stored};
use crate::machine::{Carrying, CommitStatus, Cx, Draft, PollResult};
use crate::model::call_error::{CallError, Reason};
use crate::model::outcome::Problem;
use crate::model::tool::ExactReply;
use crate::records::account;
use crate::records::attempts::{self, AttemptOutcome};
use crate::records::claim::ClaimStatus;
use crate::records::claim::{self, CachedResult};
use crate::records::overlap::{self, Leaving};
use crate::records::session_secrets;
use crate::session::open::OpenStep;
use crate::session::rules::Rules;
use crate::session::secret::{self, ValueRole};

pub(super) struct Finish {
    phase: Phase,
    /// Until the reply has been judged, this is indeterminate.
    ending: Ending,
    /// The snapshots from after the call.
    after: Vec<Snapshot>,
    /// The tool's error, if only unchanged snapshots say that the call had no effect.
    error_cleared_by_snapshots: Option<CallError>,
}

enum Phase {
    /// The tool has answered, and the captures are being repeated.
    Snapshotting(Result<ExactReply, CallError>),
    /// The captures of what the step has created, which only its result can name, are being made.
    SnapshottingCreated,
    /// Re-run from the top until the records that the commit changes are at hand.
    Drafting,
    Committing(Carrying<CommitStatus, Option<Acknowledgement>>),
}

/// What one sending of the call means for its step.
pub(super) enum Ending {
    Applied(Box<Applied>),
    /// The call is known to have changed nothing.
    Failed(Problem),
    /// The call may have taken effect. With `is_running`, its answer may still come.
    Indeterminate {
        reason: Reason,
        is_running: bool,
    },
}

/// A call that took effect.
pub(super) struct Applied {
    pub(super) reply: ExactReply,
    /// The result for the ledger, or why it cannot be kept.
    result: Result<Payload, String>,
    verbatim: Option<Payload>,
    /// The undo calls, redacted already; or why there are none.
    pub(super) undo: Result<Payload, String>,
    created: CaptureSet,
    created_snapshots: Vec<Snapshot>,
}

pub(super) struct Finished {
    pub(super) ending: Ending,
    /// False if the ledger had nothing to learn from this ending, because someone else had got further with the step.
    pub(super) is_recorded: bool,
    pub(super) ack: Option<Acknowledgement>,
}

impl Finish {
    /// Finishes a call whose tool has answered, or whose transport has failed.
    pub(super) fn replied(mutation: &Mutation, reply: Result<ExactReply, CallError>, limits: &Limits) -> Self {
        let PreparedCall { contract, redactor, .. } = &*mutation.prepared;
        match reply.map_err(|error| error.rejected_if(|error| contract.is_rejected_by(error, limits))) {
            Err(error @ CallError::NotSent(_)) => Self::unsent(mutation, error),
            // `Lost` means that the call may have taken effect. That covers both an error which the tool answered with,
            // where snapshots can tell more, and this case, with no answer at all, where the call may still be running.
            Err(error @ CallError::Lost(_)) if !error.is_tool_error() => {
                let reason = error.reason_with_text(redactor.text(error.to_string()));
                Self::ended(Ending::Indeterminate { reason, is_running: false })
            }
            answer => Self::answered(answer),
        }
    }

    /// Finishes a call that never left.
    pub(super) fn unsent(mutation: &Mutation, error: CallError) -> Self {
        Self::ended(mutation.without_effect(error))
    }

    /// Finishes an indeterminate step on someone's word. `result` counts only if they say that it was applied.
    pub(super) fn resolved(mutation: &mut Mutation, word: StepResolved, result: Json) -> Self {
        let tool = &mutation.prepared.contract.tool;
        let finish = if word.applied {
            Self::answered(Ok(result.into()))
        } else if let Some(error) = mutation.tool_error.take() {
            Self::ended(Ending::Failed(error.into_rejection().problem(tool)))
        } else {
            let witness = word.by.as_deref().unwrap_or("its contract's `reconcile` read");
            let message =
                format!("`{tool}` did not take effect, says {witness}; make the call again if it is still wanted");
            Self::ended(Ending::Failed(Problem::new(Code::UpstreamUnavailable, message)))
        };
        mutation.resolved = Some(word);
        finish
    }

    /// Records an ending that needs no snapshots.
    pub(super) fn ended(ending: Ending) -> Self {
        Self { phase: Phase::Drafting, ending, after: Vec::new(), error_cleared_by_snapshots: None }
    }

    fn answered(answer: Result<ExactReply, CallError>) -> Self {
        Self { phase: Phase::Snapshotting(answer), ..Self::ended(Ending::default()) }
    }

    pub(super) fn run(&mut self, cx: &mut Cx<'_>, mutation: &mut Mutation, rules: &Rules) -> PollResult<Finished> {
        let limits = &rules.limits;
        loop {
            self.phase = match &mut self.phase {
                Phase::Snapshotting(answer) => {
                    self.after =
                        ready!(mutation.capture_set.take_snapshots(cx, &mut mutation.prepared.redactor, limits));
                    self.ending = match answer {
                        Ok(reply) => {
                            Ending::Applied(mutation.take_result_and_build_undo(cx, mem::take(reply), limits).into())
                        }
                        Err(error) => {
                            let error = error.clone();
                            self.judge_error(cx, mutation, error, limits)
                        }
                    };
                    Phase::SnapshottingCreated
                }
                Phase::SnapshottingCreated => {
                    if let Ending::Applied(applied) = &mut self.ending {
                        let redactor = &mut mutation.prepared.redactor;
                        applied.created_snapshots = ready!(applied.created.take_snapshots(cx, redactor, limits));
                    }
                    Phase::Drafting
                }
                Phase::Drafting => {
                    ready!(self.distrust_overlapped_snapshots(cx, mutation))?;
                    match ready!(self.draft(cx, mutation, limits))? {
                        Some((mut draft, ack)) => {
                            session_secrets::remember(cx, &mutation.prepared.redactor, rules, &mut draft);
                            Phase::Committing(cx.commit(draft).carrying(ack))
                        }
                        None => {
                            let ending = mem::take(&mut self.ending);
                            return Poll::Ready(Ok(Finished { ending, is_recorded: false, ack: None }));
                        }
                    }
                }
                Phase::Committing(commit) => match ready!(commit.reply(cx)) {
                    (CommitStatus::Landed, ack) => {
                        let ending = mem::take(&mut self.ending);
                        return Poll::Ready(Ok(Finished { ending, is_recorded: true, ack }));
                    }
                    (CommitStatus::Conflicted, _) => Phase::Drafting,
                },
            };
        }
    }

    /// Judges an error that the tool answered with. A tool may fail after its effect, so the step has failed only if
    /// the tool or its contract calls the error a rejection, or the snapshots prove that nothing changed.
    fn judge_error(&mut self, cx: &Cx<'_>, mutation: &mut Mutation, error: CallError, limits: &Limits) -> Ending {
        let PreparedCall { contract, state: before, redactor, .. } = &*mutation.prepared;
        let capture_set = &mutation.capture_set;
        // A `reconcile` read is made for this very question, and the captures may be of something else. That of
        // Belay's file tools looks at nothing but what the captures show.
        let snapshots_decide =
            contract.reconciles_by_files() || (contract.reconcile.is_none() && capture_set.would_show_effect(before));
        // After a permit's deadline, a later step may have written the old value back unnoticed.
        let is_late =
            mutation.is_delegated && cx.state.open_step(mutation.step).is_none_or(|open| open.deadline <= cx.now);
        let are_snapshots_its_own = !mutation.is_resent && !is_late;
        let is_rejection = matches!(error, CallError::Rejected(_));
        let why_unknown = if capture_set.shows_change(before, &self.after, limits) {
            "it answered with an error, yet something changed"
        } else if is_rejection {
            return mutation.without_effect(error.into_rejection());
        } else if snapshots_decide && are_snapshots_its_own && capture_set.shows_no_change(before, &self.after, limits)
        {
            self.error_cleared_by_snapshots = Some(redactor.error(error.clone()));
            return mutation.without_effect(error.into_rejection());
        } else {
            "it answered with an error, which may have come after its effect"
        };
        let error = redactor.error(error);
        let reason = error.reason_with_text(format!("{why_unknown}: {error}"));
        mutation.tool_error = (!is_rejection).then_some(error);
        Ending::Indeterminate { reason, is_running: false }
    }

    /// Takes back a failure that rests on the snapshots, if another session wrote meanwhile. That write may have hidden
    /// the step's own.
    fn distrust_overlapped_snapshots(&mut self, cx: &Cx<'_>, mutation: &mut Mutation) -> PollResult<()> {
        if let Some(error) = &self.error_cleared_by_snapshots
            && ready!(overlap::has_met(
                cx,
                &mutation.capture_set.things(cx, &mutation.prepared.redactor),
                mutation.step
            ))?
        {
            let text = format!("it answered with an error while another session worked on the same thing: {error}");
            self.ending = Ending::Indeterminate { reason: error.reason_with_text(text), is_running: false };
            mutation.tool_error = self.error_cleared_by_snapshots.take();
        }
        Poll::Ready(Ok(()))
    }

    /// Drafts the outcome's commit, unless the ledger says all that there is to say already.
    fn draft(
        &self,
        cx: &mut Cx<'_>,
        mutation: &mut Mutation,
        limits: &Limits,
    ) -> PollResult<Option<(Draft, Option<Acknowledgement>)>> {
        let step = mutation.step;
        let mut draft = Draft::default();
        let open = match (cx.state.open_step(step), cx.state.settled_unapplied.get(&step), &self.ending) {
            (Some(open), ..) => open,
            // The tool's own answer outweighs anyone's word.
            (None, Some(open), Ending::Applied(_)) if mutation.resolved.is_none() => {
                draft.push(
                    step,
                    StepIndeterminate::because("the tool answered after the step was settled as not applied"),
                );
                ready!(account::charge_again(cx, &open.tallies, &mut draft))?;
                open
            }
            _ => return Poll::Ready(Ok(None)),
        };
        mutation.retry_state.record(Some(step), &mut draft);
        draft.passthrough = open.passthrough.then_some(step);

        // An error says that the call is over only if no earlier sending of it was lost.
        let is_over = mutation.tool_error.is_some() && (!mutation.is_resent || open.tool_error);
        if !self.is_news(cx, mutation, open, is_over, limits) {
            return Poll::Ready(Ok(None));
        }
        let mut ack = None;
        match &self.ending {
            Ending::Applied(applied) => {
                ack = ready!(mutation.draft_applied(cx, open, applied, &self.after, limits, &mut draft))?;
            }
            Ending::Indeterminate { reason, is_running } => {
                let redactor = &mutation.prepared.redactor;
                // After a resend that failed, a change may be anyone's, and a rewind would take it for the step's.
                // The same goes for a permit that is finished after its deadline.
                let is_late = mutation.is_delegated && open.deadline <= cx.now;
                if !mutation.is_resent && !is_late {
                    mutation.capture_set.record(step, Moment::After, &self.after, redactor, &mut draft);
                }
                if is_over {
                    ready!(mutation.leave_overlap_records(cx, Leaving::Unsettled, limits, &mut draft))?;
                }
                let event = StepIndeterminate {
                    reason: Note::new(&redactor.redact_tool_message(reason)),
                    running_until: is_running.then(|| cx.now.plus(limits.late_answer)),
                    tool_error: is_over,
                    ..StepIndeterminate::of(reason)
                };
                ready!(claim::mark_indeterminate(cx, open, event, &mut draft))?;
            }
            Ending::Failed(problem) => ready!(mutation.draft_failed(cx, open, problem, limits, &mut draft))?,
        }
        Poll::Ready(Ok(Some((draft, ack))))
    }

    /// Says whether the ending adds anything to what the ledger says of a step that is still open.
    fn is_news(&self, cx: &Cx<'_>, mutation: &Mutation, open: &OpenStep, is_over: bool, limits: &Limits) -> bool {
        match &self.ending {
            Ending::Applied(_) => true,
            // Someone else has sent the call again since, and this says nothing of that sending.
            _ if open.resends != mutation.resends => false,
            // If the step is marked already, all that is left to tell is that its call is still running, or is over.
            Ending::Indeterminate { is_running, .. } => {
                *is_running || is_over || !cx.state.indeterminate.contains_key(&open.step)
            }
            // A `reconcile` read proves nothing if the ledger has since learnt that the call was still running then.
            Ending::Failed(_) => mutation.found_unapplied_at.is_none_or(|at| limits.is_past(open.may_run_until, at)),
        }
    }
}

impl Default for Ending {
    fn default() -> Self {
        Self::Indeterminate { reason: Reason::default(), is_running: false }
    }
}

impl Mutation {
    /// Ends a sending that changed nothing. If it is a resend, that says nothing of the sending before it.
    fn without_effect(&self, error: CallError) -> Ending {
        let error = self.prepared.redactor.error(error);
        if self.is_resent {
            let reason = error.reason_with_text(format!("sending it again failed: {error}"));
            return Ending::Indeterminate { reason, is_running: false };
        }
        Ending::Failed(error.problem(&self.prepared.contract.tool))
    }

    fn take_result_and_build_undo(
        &mut self,
        cx: &Cx<'_>,
        ExactReply { mut result, verbatim }: ExactReply,
        limits: &Limits,
    ) -> Applied {
        let payload = Payload::of(&mut result, limits.result()).map_err(|excess| format!("the result is {excess}"));
        self.prepared.redactor.learn(ValueRole::Result, &result);
        // A repeat of the key is owed the real answer, where there is a key to seal it with.
        let has_key = cx.state.open_step(self.step).is_some_and(|open| open.key.is_some());
        let keeps_real_answer = has_key && self.prepared.redactor.enable_sealing();
        let verbatim_payload = match &verbatim {
            Some(value) if keeps_real_answer => {
                value.write_bounded(Form::Exact, limits.derived()).map(Payload::from_json).ok()
            }
            _ => None,
        };

        let usable = self.check_result(&result, &payload);
        // Expressions see a result that is no object as `{"value": ...}`.
        let is_wrapped = !result.is_object();
        let mut seen = as_object(result);
        let (undo, created) = match usable.and_then(|()| self.build_undo(cx, &seen, limits)) {
            Ok((undo, created)) => (Ok(undo), created),
            Err(why) => (Err(why), CaptureSet::of_created(self.prepared.contract.clone(), &Default::default())),
        };
        let result = if is_wrapped { seen.take_member("value") } else { seen };
        Applied {
            reply: ExactReply { result, verbatim },
            result: payload,
            verbatim: verbatim_payload,
            undo,
            created,
            created_snapshots: Vec::new(),
        }
    }

    /// Says why no undo can be built on this result, if none can.
    fn check_result(&self, result: &Json, payload: &Result<Payload, String>) -> Result<(), String> {
        let PreparedCall { contract, redactor, .. } = &*self.prepared;
        contract.reversible()?;
        self.prepared.require_snapshots()?;
        contract.check_unwrapped(None, result)?;
        payload.as_ref().map_err(String::clone)?;
        // The schema is that of the tool's own answer, and not of what stands in for it.
        if let (Some(schema), None) = (&contract.output_schema, &self.resolved) {
            schema
                .check(result)
                .map_err(|issues| format!("the result does not fit its schema: {}", redactor.text(issues)))?;
        }
        Ok(())
    }

    /// Returns the undo in its form for the ledger, and the captures of what the step created.
    fn build_undo(&self, cx: &Cx<'_>, result: &Json, limits: &Limits) -> Result<(Payload, CaptureSet), String> {
        let contract = &self.prepared.contract;
        let mut scope = self.prepared.scope(cx, self.step, limits);
        scope.result = Some(result);
        let serialise = |undo: &Undo| {
            Payload::of(&mut undo.to_json(), limits.derived()).map_err(|excess| format!("the undo is {excess}"))
        };
        let undo = contract.build_undo(&scope)?;
        let real = serialise(&undo)?;
        let build_redacted = |views: &Scope<'_>| serialise(&contract.build_undo(views).ok()?).ok();
        let stored = self.prepared.redact_derived(real.clone(), &scope, limits, build_redacted);
        if !self.prepared.redactor.is_empty() && !stored.keeps(&real) {
            return Err(secret::missing("its undo needs a secret from its result").to_string());
        }
        Ok((stored, CaptureSet::of_created(contract.clone(), &undo.captures)))
    }

    /// Drafts that the step took effect: its result, its snapshots and its undo. Its key answers with the result from
    /// now on.
    fn draft_applied(
        &mut self,
        cx: &mut Cx<'_>,
        open: &OpenStep,
        applied: &Applied,
        after: &[Snapshot],
        limits: &Limits,
        draft: &mut Draft,
    ) -> PollResult<Option<Acknowledgement>> {
        let step = self.step;
        let redactor = &self.prepared.redactor;
        let mut keeps_result = true;
        let (result, omitted) = match &applied.result {
            Ok(payload) => {
                let redacted = redactor.redact(ValueRole::Result, payload);
                keeps_result = redactor.is_empty() || redactor.is_declared() || redacted.keeps(payload);
                (draft.store(&redacted), None)
            }
            Err(why) => (Stored::default(), Some(Note::new(why))),
        };
        let (undo, not_undoable) = match &applied.undo {
            Ok(payload) => (draft.store(payload), None),
            Err(why) => (Stored::default(), Some(Note::new(why))),
        };
        if open.key.is_some() {
            let cached = CachedResult {
                result: result.clone(),
                verbatim: applied.verbatim.as_ref().map(|real| draft.store(&redactor.redact(ValueRole::Private, real))),
                narrowed: self.is_narrowed.then(|| open.args.clone()),
                not_undoable: not_undoable.clone(),
                recovered: self.resolved.is_some(),
            };
            let agent = &cx.state.identity.scoped_name();
            // A repeat must not be given marks for an answer.
            let status = if keeps_result { ClaimStatus::Done(cached.into()) } else { ClaimStatus::Erased };
            draft.records.extend(ready!(claim::complete(cx, open, status, || self.prepared.call_digest(agent)))?);
        }
        let is_heard = match self.occasion {
            Occasion::Call | Occasion::Repeat => cx.is_caller_waiting(),
            // No agent is waiting, or would retry.
            Occasion::Redo => true,
            Occasion::Recover | Occasion::Inquire => false,
        };
        let outcome = if is_heard { AttemptOutcome::Applied } else { AttemptOutcome::AppliedUnacked };
        draft.records.push(ready!(attempts::record_outcome(cx, open, outcome, self.sole_entry.take()))?);

        if let Some(resolved) = &self.resolved {
            draft.push(step, resolved.clone());
        }
        draft.push(
            step,
            ResultRecorded {
                approval_id: None,
                blob: result.blob,
                digest: None,
                omitted,
                result: result.inline,
                tool: None,
            },
        );
        // Long after the call, a snapshot may show other people's work, which a rewind would take for the step's. But
        // the `reconcile` read of Belay's file tools has just found exactly what the step wrote.
        let is_reconciled = self.resolved.as_ref().is_some_and(|resolved| resolved.means == ResolvedBy::Reconcile);
        let is_exact = is_reconciled && self.prepared.contract.reconciles_by_files();
        // A host may finish its permit long after the tool has answered.
        let is_fresh = self.resolved.is_none() && (!self.is_delegated || cx.now < open.deadline);
        if is_fresh || cx.now < open.first_deadline || is_exact {
            self.capture_set.record(step, Moment::After, after, redactor, draft);
            applied.created.record(step, Moment::After, &applied.created_snapshots, redactor, draft);
        }
        let reversible = not_undoable.is_none();
        draft.push(
            step,
            CompensationRegistered { blob: undo.blob, reversible, reason: not_undoable, undo: undo.inline },
        );
        let overlapped = ready!(self.leave_overlap_records(cx, Leaving::Settled, limits, draft))?;
        draft.push(step, StepCommitted { overlapped, tool: Some(open.tool.clone()) });
        let needs_ack = is_heard && self.occasion != Occasion::Redo;
        Poll::Ready(Ok(needs_ack.then(|| Acknowledgement { keyless_call: open.call, step: StepRef::here(cx, step) })))
    }

    /// Drafts that the step changed nothing. Its key is freed, and its charges are refunded.
    fn draft_failed(
        &mut self,
        cx: &mut Cx<'_>,
        open: &OpenStep,
        problem: &Problem,
        limits: &Limits,
        draft: &mut Draft,
    ) -> PollResult<()> {
        draft.records.extend(ready!(claim::release(cx, open))?);
        draft.records.push(ready!(attempts::record_outcome(
            cx,
            open,
            AttemptOutcome::NotApplied,
            self.sole_entry.take()
        ))?);
        ready!(self.leave_overlap_records(cx, Leaving::Settled, limits, draft))?;
        ready!(account::refund(cx, &open.tallies, open.began_at, draft))?;
        if let Some(resolved) = &self.resolved {
            draft.push(self.step, resolved.clone());
        }
        draft.push(self.step, StepFailed { was_sent: true, ..self.prepared.failure_event(problem) });
        // Fencing in the same commit keeps a saga from going on, even if its process dies now.
        if cx.state.auto_compensate && !cx.state.is_fenced_for_good() && self.is_unanswered_call(cx) {
            draft.push(None, SessionFenced { by: cx.state.identity.initiated_by.clone(), temporary: false });
        }
        Poll::Ready(Ok(()))
    }

    /// Drafts that the step is no longer at work on what its captures show. Returns another session's step that was at
    /// work there at the same time, if one was.
    fn leave_overlap_records(
        &self,
        cx: &mut Cx<'_>,
        leaving: Leaving,
        limits: &Limits,
        draft: &mut Draft,
    ) -> PollResult<Option<StepRef>> {
        let things = self.capture_set.things(cx, &self.prepared.redactor);
        overlap::leave(cx, &things, self.step, leaving, limits, draft)
    }
}
