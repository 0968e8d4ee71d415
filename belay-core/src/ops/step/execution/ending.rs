//! What a tool's answer means for its step, and the commit that says so.

use std::borrow::Cow;

use super::{Execution, Purpose, Stage};
use crate::base::json::{self, Sorted};
use crate::contract::{Undo, as_object};
use crate::exec::capture_set::CaptureSet;
use crate::exec::snapshot::Snapshot;
use crate::lang::expr::Scope;
use crate::ledger::event::{
    CompensationRegistered, Means, Moment, ResultRecorded, SessionFenced, StepCommitted, StepIndeterminate,
};
use crate::ledger::{Note, Payload, StepRef, Stored};
use crate::machine::{Cx, Draft, Suspend};
use crate::model::call_error::{CallError, Reason};
use crate::model::outcome::Problem;
use crate::model::tool::Reply;
use crate::ops::step::prepared::PreparedCall;
use crate::ops::step::record::failed;
use crate::ops::step::unheard::Acknowledgement;
use crate::records::account;
use crate::records::attempts::{self, Settled};
use crate::records::claim::{self, Recorded};
use crate::records::overlap::{self, Leaving};
use crate::session::rules::Rules;
use crate::session::secret::ValueRole;
use crate::session::state::OpenStep;

pub(super) enum Ending {
    Committed { reply: Reply, kept: Box<CommittedData> },
    Failed(Problem),
    Indeterminate { reason: Reason, overdue: bool },
}

/// What the ledger gets of a step that ran, or why it cannot.
pub(super) struct CommittedData {
    result: Result<Payload, String>,
    verbatim: Option<Payload>,
    /// It is concealed already.
    pub(super) undo: Result<Payload, String>,
    /// The captures of what the step has made, which only its result can name.
    pub(super) made: CaptureSet,
    pub(super) made_snapshots: Vec<Snapshot>,
}

impl Execution {
    /// Ends a sending that changed nothing. A resend that fails says nothing of the one before it.
    pub(super) fn failure(&self, error: CallError) -> Ending {
        let error = self.prepared.redactor.error(error);
        if self.resent {
            Ending::Indeterminate { reason: error.retold(format!("sending it again failed: {error}")), overdue: false }
        } else {
            Ending::Failed(error.problem(&self.prepared.contract.tool))
        }
    }

    /// Ends a sending that the tool answered with an error. The step has failed only if there is evidence for that.
    fn conclude_error(&mut self, error: CallError, after: &[Snapshot], rules: &Rules) -> Ending {
        let PreparedCall { contract, state, redactor, .. } = &*self.prepared;
        let doubt = |lead: &str| {
            let error = redactor.error(error.clone());
            Ending::Indeterminate { reason: error.retold(format!("{lead}: {error}")), overdue: false }
        };
        let has_changed = self.capture_set.shows_change(state, after, &rules.limits);
        let is_tool_error = error.is_tool_error();
        // A `reconcile` read is made for this very question, and the captures may be of something else. That of
        // Belay's file tools looks at nothing but what the captures show.
        let captures_decide = contract.reconciles_by_files()
            || (contract.reconcile.is_none() && self.capture_set.would_show_effect(state));
        let is_unchanged = captures_decide && self.capture_set.shows_no_change(state, after, &rules.limits);
        let ending = if has_changed {
            doubt("it answered with an error, yet something changed")
        } else if !is_tool_error || (is_unchanged && !self.resent) {
            self.cleared_error = is_tool_error.then(|| redactor.error(error.clone()));
            return self.failure(error.into_rejection());
        } else {
            doubt("it answered with an error, which may have come after its effect")
        };
        self.tool_error = is_tool_error.then(|| redactor.error(error));
        ending
    }

    /// Takes back a failure that rests on the captures, if another session wrote meanwhile. That write may have hidden
    /// the step's own.
    pub(super) fn distrust_overlapped_captures(&mut self, cx: &Cx<'_>) -> Result<(), Suspend> {
        let (Some(error), Stage::Recording(ending, _)) = (&self.cleared_error, &mut self.stage) else { return Ok(()) };
        if overlap::has_met(cx, &self.capture_set.things(&self.prepared.redactor), self.step)? {
            let text = format!("it answered with an error while another session worked on the same thing: {error}");
            *ending = Ending::Indeterminate { reason: error.retold(text), overdue: false };
            self.tool_error = self.cleared_error.take();
        }
        Ok(())
    }

    pub(super) fn conclude(
        &mut self,
        cx: &Cx<'_>,
        reply: Result<Reply, CallError>,
        after: &[Snapshot],
        rules: &Rules,
    ) -> Ending {
        let Reply { mut result, verbatim } = match reply {
            Ok(reply) => reply,
            Err(error) => return self.conclude_error(error, after, rules),
        };
        let (PreparedCall { contract, redactor, .. }, limits) = (&mut *self.prepared, &rules.limits);
        let kept = Payload::of(&mut result, limits.result()).map_err(|excess| format!("the result is {excess}"));
        redactor.learn(ValueRole::Result, &result);
        // A repeat of the key is owed the real answer, where there is a key to seal it with.
        let repeatable = cx.state.open_step(self.step).is_some_and(|open| open.key.is_some()) && redactor.keep();
        let bound = limits.derived();
        let kept_verbatim = verbatim
            .as_ref()
            .filter(|_| repeatable)
            .and_then(|value| Payload::of_typed(&Sorted::new(value, bound.depth), bound).ok());
        let (contract, redactor) = (contract.clone(), &self.prepared.redactor);
        // The schema is that of the tool's own answer, and not of what stands in for it.
        let schema = contract.output_schema.as_ref().filter(|_| self.resolved.is_none());
        let fits = |result| schema.iter().try_for_each(|schema| schema.check(result));
        let usable = contract
            .reversible()
            .and_then(|()| self.prepared.require_snapshots())
            .and_then(|()| contract.check_unwrapped(None, &result))
            .and_then(|()| kept.as_ref().map(drop).map_err(String::clone));
        let usable = usable.and_then(|()| {
            fits(&result).map_err(|issues| format!("the result does not fit its schema: {}", redactor.text(issues)))
        });

        let wrapped = !result.is_object();
        let mut seen = as_object(result);
        let mut made = CaptureSet::of_made(contract.clone(), &Default::default());
        let undo = usable.and_then(|()| {
            let mut scope = self.prepared.scope(cx, self.step, limits);
            scope.result = Some(&seen);
            let serialise =
                |undo: &Undo| Payload::of_typed(undo, bound).map_err(|excess| format!("the undo is {excess}"));
            let undo = contract.build_undo(&scope)?;
            let real = serialise(&undo)?;
            made = CaptureSet::of_made(contract.clone(), &undo.captures);
            let shadow = |views: &Scope<'_>| serialise(&contract.build_undo(views).ok()?).ok();
            Ok(self.prepared.redact_derived(real, &scope, limits, shadow))
        });
        let result = if wrapped { json::take(&mut seen, "value") } else { seen };
        Ending::Committed {
            reply: Reply { result, verbatim },
            kept: CommittedData { result: kept, verbatim: kept_verbatim, undo, made, made_snapshots: Vec::new() }
                .into(),
        }
    }

    /// Drafts the outcome's commit, unless the ledger says all that there is to say already.
    pub(super) fn draft_outcome(
        &self,
        cx: &mut Cx<'_>,
        rules: &Rules,
    ) -> Result<Option<(Draft, Option<Acknowledgement>)>, Suspend> {
        let (state, step) = (cx.state, self.step);
        let Stage::Recording(ending, after) = &self.stage else { return Ok(None) };
        let mut draft = Draft::default();
        let open = match (state.open_step(step), state.dismissed.get(&step), ending) {
            (Some(open), ..) => open,
            (None, Some(open), Ending::Committed { .. }) if self.resolved.is_none() => {
                draft.push(
                    step,
                    StepIndeterminate::because("the tool answered after the step was settled as not applied"),
                );
                account::charge_again(cx, &open.tallies, &mut draft)?;
                open
            }
            _ => return Ok(None),
        };
        self.retry_state.record(Some(step), &mut draft);
        draft.passthrough = open.passthrough.then_some(step);
        // An error says that the call is over only if no earlier sending of it was lost.
        let tool_error = self.tool_error.is_some() && (!self.resent || open.tool_error);
        let things = self.capture_set.things(&self.prepared.redactor);
        let mut ack = None;
        match ending {
            Ending::Committed { kept, .. } => {
                ack = self.commit(cx, open, kept, after, &mut draft)?;
                let overlapped = overlap::leave(cx, &things, step, Leaving::Settled, &rules.limits, &mut draft)?;
                draft.push(step, StepCommitted { overlapped });
            }
            _ if open.resends != self.resends => return Ok(None),
            Ending::Indeterminate { overdue: false, .. } if state.indeterminate.contains_key(&step) && !tool_error => {
                return Ok(None);
            }
            Ending::Indeterminate { reason, overdue } => {
                // After a resend that failed, a change may be anyone's, and a rewind would take it for the step's.
                if !self.resent {
                    self.capture_set.record(step, Moment::After, after, &self.prepared.redactor, &mut draft);
                }
                if tool_error {
                    overlap::leave(cx, &things, step, Leaving::Unsettled, &rules.limits, &mut draft)?;
                }
                let running_until = overdue.then(|| cx.now.plus(rules.limits.late_answer));
                claim::mark_indeterminate(
                    cx,
                    open,
                    StepIndeterminate {
                        reason: Note::new(&self.prepared.redactor.quoting(reason)),
                        running_until,
                        tool_error,
                        ..StepIndeterminate::of(reason)
                    },
                    &mut draft,
                )?;
            }
            Ending::Failed(_) if self.absent_at.is_some_and(|at| !rules.limits.is_past(open.quiet_at, at)) => {
                return Ok(None);
            }
            Ending::Failed(problem) => {
                draft.records.extend(claim::release(cx, open)?);
                draft.records.push(attempts::settle(cx, open, Settled::NotApplied)?);
                overlap::leave(cx, &things, step, Leaving::Settled, &rules.limits, &mut draft)?;
                account::refund(cx, &open.tallies, open.began_at, &mut draft)?;
                if let Some(resolved) = &self.resolved {
                    draft.push(step, resolved.clone());
                }
                draft.push(step, failed(&self.prepared, problem));
                // Fencing in the same commit keeps a saga from going on, even if its process dies now.
                if state.auto_compensate && !state.fenced && self.purpose == Purpose::Call && !cx.answered() {
                    draft.push(None, SessionFenced { by: state.identity.initiated_by.clone() });
                }
            }
        }
        Ok(Some((draft, ack)))
    }

    /// Drafts all that a step which took effect records, but for its last event.
    fn commit(
        &self,
        cx: &mut Cx<'_>,
        open: &OpenStep,
        kept: &CommittedData,
        after: &[Snapshot],
        draft: &mut Draft,
    ) -> Result<Option<Acknowledgement>, Suspend> {
        let (step, redactor) = (self.step, &self.prepared.redactor);
        let result = kept.result.as_ref().map(|real| redactor.redact(ValueRole::Result, real));
        let [(result, omitted), (undo, reason)] =
            [result, kept.undo.as_ref().map(Cow::Borrowed)].map(|part| match part {
                Ok(payload) => (draft.store(&payload), None),
                Err(why) => (Stored::default(), Some(Note::new(why))),
            });
        if open.key.is_some() {
            let recorded = Recorded {
                result: result.clone(),
                verbatim: kept.verbatim.as_ref().map(|real| draft.store(&redactor.redact(ValueRole::Private, real))),
                narrowed: self.narrowed.then(|| open.args.clone()),
                not_undoable: reason.clone(),
                recovered: self.resolved.is_some(),
            };
            let agent = &cx.state.identity.initiated_by;
            draft.records.extend(claim::complete(cx, open, recorded, || self.prepared.call_digest(agent))?);
        }
        let is_heard = matches!(self.purpose, Purpose::Call | Purpose::Repeat) && cx.is_heard();

        let settled = if is_heard { Settled::Applied } else { Settled::AppliedUnheard };
        draft.records.push(attempts::settle(cx, open, settled)?);
        if let Some(resolved) = &self.resolved {
            draft.push(step, resolved.clone());
        }
        draft.push(
            step,
            ResultRecorded { approval_id: None, blob: result.blob, digest: None, omitted, result: result.inline },
        );
        // Long after the call, a snapshot may show other people's work, which a rewind would take for the step's.
        let reconciled = self.resolved.as_ref().is_some_and(|resolved| resolved.means == Means::Reconcile);
        let is_exact = reconciled && self.prepared.contract.reconciles_by_files();
        if self.resolved.is_none() || cx.now < open.first_deadline || is_exact {
            self.capture_set.record(step, Moment::After, after, redactor, draft);
            kept.made.record(step, Moment::After, &kept.made_snapshots, redactor, draft);
        }
        draft.push(
            step,
            CompensationRegistered { blob: undo.blob, reversible: reason.is_none(), reason, undo: undo.inline },
        );
        Ok(is_heard.then(|| Acknowledgement { call: open.call, of: StepRef::here(cx, step) }))
    }
}
