//! What a tool's answer means for its step, and the commit that says so.

use super::{Flight, Purpose, Stage};
use crate::claim::{self, Recorded, Settled};
use crate::contract::{Snapshot, as_object};
use crate::json::{self, Sorted};
use crate::ledger::event::{
    CompensationRegistered, Moment, ResultRecorded, SessionFenced, StepCommitted, StepIndeterminate,
};
use crate::ledger::{Note, Payload, Stored};
use crate::machine::{Cx, Draft, Halt};
use crate::state::OpenStep;
use crate::step::{call_failure, failed};
use crate::{CallError, Problem, Reply, Rules};

pub(super) enum Ending {
    Committed { reply: Reply, kept: Result<Payload, String>, undo: Result<Payload, String> },
    Failed(Problem),
    Indeterminate { reason: String, overdue: bool },
}

impl Flight {
    /// Ends a sending that changed nothing. A resend that fails says nothing of the one before it.
    pub(super) fn failure(&self, error: &CallError) -> Ending {
        match self.resent {
            true => Ending::Indeterminate { reason: format!("sending it again failed: {error}"), overdue: false },
            false => Ending::Failed(call_failure(&self.subject.contract.tool, error)),
        }
    }

    pub(super) fn conclude(
        &self,
        cx: &Cx<'_>,
        reply: Result<Reply, CallError>,
        after: &[Snapshot],
        rules: &Rules,
    ) -> Ending {
        let (contract, limits) = (&self.subject.contract, &rules.limits);
        let Reply { mut result, verbatim } = match reply {
            Ok(reply) => reply,
            Err(error) => {
                return match self.watch.differences(&self.subject.state, after, limits).unwrap_or_default().is_empty() {
                    true => self.failure(&error),
                    false => Ending::Indeterminate {
                        reason: format!("it answered with an error, yet something changed: {error}"),
                        overdue: false,
                    },
                };
            }
        };
        let kept = Payload::of(&mut result, limits.result()).map_err(|excess| format!("the result is {excess}"));
        // The schema is that of the tool's own answer, and not of what stands in for it.
        let schema = contract.output_schema.as_ref().filter(|_| self.resolved.is_none());
        let fits = |result| schema.iter().try_for_each(|schema| schema.check(result));
        let usable = contract
            .reversible()
            .and_then(|()| self.subject.blind())
            .and_then(|()| kept.as_ref().map(drop).map_err(String::clone));
        let usable = usable
            .and_then(|()| fits(&result).map_err(|issues| format!("the result does not fit its schema: {issues}")));

        let wrapped = !result.is_object();
        let mut seen = as_object(result);
        let undo = usable.and_then(|()| {
            let mut scope = self.subject.scope(cx, self.step, limits);
            scope.result = Some(&seen);
            Payload::of_typed(&contract.build_undo(&scope)?, limits.derived())
                .map_err(|excess| format!("the undo is {excess}"))
        });
        let result = if wrapped { json::take(&mut seen, "value") } else { seen };
        Ending::Committed { reply: Reply { result, verbatim }, kept, undo }
    }

    /// Halts with the outcome's commit, unless the ledger says all that there is to say already.
    pub(super) fn record(&self, cx: &mut Cx<'_>, rules: &Rules) -> Result<(), Halt> {
        let (state, step) = (cx.state, self.step);
        let Stage::Recording(ending, after) = &self.stage else { return Ok(()) };
        let mut draft = Draft::default();
        let open = match (state.open_step(step), state.dismissed.get(&step), ending) {
            (Some(open), ..) => open,
            (None, Some(open), Ending::Committed { .. }) if self.resolved.is_none() => {
                draft.push(
                    step,
                    StepIndeterminate::because("the tool answered after the step was settled as not applied"),
                );
                open
            }
            _ => return Ok(()),
        };
        draft.passthrough = open.passthrough.then_some(step);
        match ending {
            Ending::Committed { reply, kept, undo } => {
                self.commit(cx, open, (reply, kept, undo), after, rules, &mut draft)?
            }
            _ if open.resends != self.resends => return Ok(()),
            Ending::Indeterminate { overdue: false, .. } if state.indeterminate.contains_key(&step) => return Ok(()),
            Ending::Indeterminate { reason, overdue } => {
                self.watch.record(step, Moment::After, after, &mut draft);
                let running_until = overdue.then(|| cx.now.plus(rules.limits.late_answer));
                claim::mark_indeterminate(
                    cx,
                    open,
                    StepIndeterminate { reason: Note::new(reason), running_until },
                    &mut draft,
                )?;
            }
            Ending::Failed(_) if self.absent_at.is_some_and(|at| !rules.limits.is_past(open.quiet_at, at)) => {
                return Ok(());
            }
            Ending::Failed(problem) => {
                claim::settle(cx, open, Settled::NotApplied, &mut draft)?;
                self.resolved.iter().for_each(|resolved| draft.push(step, resolved.clone()));
                draft.push(step, failed(open.tool.clone(), problem));
                // Fencing in the same commit keeps a saga from going on, even if its process dies now.
                if state.auto_compensate && !state.fenced && self.purpose == Purpose::Call && !cx.answered() {
                    draft.push(None, SessionFenced { by: state.identity.initiated_by.clone() });
                }
            }
        }
        Err(Halt::Commit(draft))
    }

    fn commit(
        &self,
        cx: &mut Cx<'_>,
        open: &OpenStep,
        (reply, kept, undo): (&Reply, &Result<Payload, String>, &Result<Payload, String>),
        after: &[Snapshot],
        rules: &Rules,
        draft: &mut Draft,
    ) -> Result<(), Halt> {
        let step = self.step;
        let [(result, omitted), (undo, reason)] = [kept, undo].map(|part| match part {
            Ok(payload) => (draft.store(payload), None),
            Err(why) => (Stored::default(), Some(Note::new(why))),
        });
        let recorded = open.key.map(|_| {
            let bound = rules.limits.derived();
            let verbatim = reply
                .verbatim
                .as_ref()
                .and_then(|value| Payload::of_typed(&Sorted::new(value, bound.depth), bound).ok());
            Box::new(Recorded {
                result: result.clone(),
                verbatim: verbatim.map(|payload| draft.store(&payload)),
                narrowed: self.narrowed.then(|| open.args.clone()),
                not_undoable: reason.clone(),
                recovered: self.resolved.is_some(),
            })
        });
        let told = matches!(self.purpose, Purpose::Call | Purpose::Repeat { same_key: true }) && !cx.answered();
        // A tool that tolerates a repeat, and has no key to tell one by, may simply be called again.
        let harmless = self.subject.contract.idempotent && open.key.is_none();
        claim::settle(cx, open, Settled::Applied { recorded, untold: !told && !harmless }, draft)?;
        self.resolved.iter().for_each(|resolved| draft.push(step, resolved.clone()));
        draft.push(
            step,
            ResultRecorded { approval_id: None, blob: result.blob, digest: None, omitted, result: result.inline },
        );
        // Long after the call, a snapshot may show other people's work, which a rewind would take for the step's.
        if self.resolved.is_none() || cx.now < open.first_deadline {
            self.watch.record(step, Moment::After, after, draft);
        }
        draft.push(
            step,
            CompensationRegistered { blob: undo.blob, reversible: reason.is_none(), reason, undo: undo.inline },
        );
        draft.push(step, StepCommitted {});
        Ok(())
    }
}
