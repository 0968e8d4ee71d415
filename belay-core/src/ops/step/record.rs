//! Drafts what the ledger is to say of the gate's decision.

use std::sync::Arc;

use super::gate::{Clearance, Decision, Gate};
use super::repeat::Guard;
use super::subject::Subject;
use super::{Phase, Step, metered};
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::id::{ApprovalId, PlanId};
use crate::exec::watch::Watch;
use crate::ledger::event::{Cause, ReadStarted, ResultRecorded, StepFailed, StepJournaled, ToolCalled};
use crate::ledger::{Note, Stored};
use crate::machine::{Cx, Draft, Halt};
use crate::model::outcome::{Outcome, Pending, Problem};
use crate::ops::approval::Petition;
use crate::policy::Kind;

impl Step {
    pub(super) fn act(&mut self, cx: &mut Cx<'_>, step: u64, decision: Decision) -> Result<(Phase, Draft), Halt> {
        let rules = &self.gate.owner.rules;
        let subject = self.gate.subject().map_err(Error::from)?;
        let answer = self.read.as_ref().filter(|(args, _)| Arc::ptr_eq(args, &subject.args)).map(|(_, answer)| answer);
        let Decision { mut judged, clearance, call, guard, plan } = decision;
        let is_metered = matches!(clearance, Clearance::Run(Some(_))) || judged.judgement.metered;
        let is_charged = guard.is_some() || answer.map_or(is_metered, Result::is_ok);
        let runs = matches!(clearance, Clearance::Run(_)) && is_charged;
        judged.account.close(cx, &judged.judgement.tallies, runs)?;
        let plan_id = plan.unwrap_or_else(|| PlanId::generate(cx.entropy));
        let begin = |judged| {
            let mut draft = subject.draft(Some(step), plan_id.clone(), judged);
            subject.record_snapshots(step, &mut draft);
            draft
        };
        let (outcome, mut draft, guard) =
            match (clearance, guard, answer) {
                (Clearance::Run(approval), Some(guard), _) => {
                    let mut draft = subject.draft(Some(step), plan_id, judged);
                    let watch = journal(cx, step, &self.gate, (call, guard, approval), &mut draft)?;
                    return Ok((Phase::Journaling { step, watch }, draft));
                }
                (Clearance::Run(approval_id), None, None) if is_metered => {
                    let mut draft = begin(judged);
                    draft.push(step, ReadStarted { approval_id });
                    return Ok((Phase::Metered(step, metered::Stage::Charging), draft));
                }
                (clearance @ Clearance::Run(_), guard @ None, None) => {
                    self.phase = Phase::Reading(
                        cx.head.count,
                        Box::new(Decision { judged, clearance, call, guard, plan: Some(plan_id) }),
                    );
                    return Err(self.gate.send_read(cx)?);
                }
                (Clearance::Run(approval_id), None, Some(Ok((_, digest)))) => {
                    let mut draft = begin(judged);
                    draft.push(
                        step,
                        ResultRecorded { approval_id, blob: None, digest: Some(*digest), omitted: None, result: None },
                    );
                    (Outcome::Done(self.read_done(step).map_err(Error::from)?), draft, None)
                }
                (Clearance::Run(_), None, Some(Err(problem))) => {
                    let mut draft = begin(judged);
                    draft.push(step, failed(subject, problem));
                    (Outcome::Failed(problem.clone().at(step)), draft, None)
                }
                (Clearance::Refuse(problem), guard, _) => {
                    let mut draft = begin(judged);
                    draft.push(step, failed(subject, &problem));
                    (Outcome::Refused(problem.at(step)), draft, guard)
                }
                (Clearance::Ask { previewed, changed }, guard, _) => {
                    let plan = subject.plan(&judged, plan_id.clone(), cx.now.plus(rules.policy.approvals_last()));
                    let (expires_at, explanation, mut draft) =
                        (plan.expires_at, plan.explanation.clone(), begin(judged));
                    let (args, snapshots) = (subject.store_args(&mut draft), subject.stored_snapshots(&mut draft));
                    let doubt = Some(guard.as_ref().map_or(call, |guard| guard.keyless_call));
                    let approval = Petition { step, call, previewed, plan, args, snapshots, is_undo: false, doubt }
                        .file(cx, &rules.policy, &mut draft);
                    (Outcome::Pending(Pending { step, approval, expires_at, explanation, changed }), draft, guard)
                }
                (Clearance::Wait(request), guard, _) => {
                    let (approval, expires_at, explanation) =
                        (request.approval_id.clone(), request.expires_at, judged.judgement.explain());
                    let mut draft = begin(judged);
                    draft.push(step, request);
                    (
                        Outcome::Pending(Pending { step, approval, expires_at, explanation, changed: Vec::new() }),
                        draft,
                        guard,
                    )
                }
            };
        guard.into_iter().for_each(|guard| guard.hold(&mut draft));
        Ok((Phase::Answering(outcome), draft))
    }
}

/// Completes the draft of an intent. That one commit also uses up the approval, claims the key and
/// charges the budgets, so that none of them can be spent twice.
fn journal(
    cx: &mut Cx<'_>,
    step: u64,
    gate: &Gate,
    (call, guard, approval_id): (Digest, Guard, Option<ApprovalId>),
    draft: &mut Draft,
) -> Result<Watch, Halt> {
    let (subject, narrowed, rules) = (gate.subject().map_err(Error::from)?, gate.is_narrowed(), &gate.owner.rules);

    let too_large =
        |excess| Error::new(Code::LimitExceeded, format!("the arguments of the captures are {excess}; capture less"));
    let (watch, captures) = subject.watch(&subject.scope(cx, step, &rules.limits), &rules.limits).map_err(too_large)?;
    let Stored { blob, inline: captures } = captures.map(|payload| draft.store(&payload)).unwrap_or_default();
    let deadline = gate.effort.deadline();
    subject.versions.enter(cx, step, deadline, &rules.limits, draft)?;
    let key = guard.key.as_ref().map(|key| key.digest);
    let key_generation = guard.key.as_ref().map(|key| key.generation);
    let unsafe_passthrough = subject.kind == Kind::Passthrough;
    draft.push(
        step,
        StepJournaled {
            approval_id,
            blob,
            call: guard.keyless_call,
            captures,
            deadline,
            key,
            key_generation,
            narrowed,
            unsafe_passthrough,
        },
    );
    subject.record_snapshots(step, draft);
    draft.push(step, ToolCalled { tool: subject.contract.tool.clone() });
    guard.claim(cx, step, call, deadline, rules, draft);
    Ok(watch)
}

/// The event for a failure of a step whose arguments are in its plan.
pub(super) fn failed(subject: &Subject, problem: &Problem) -> StepFailed {
    // Policy's own words quote no tool.
    let detail = if problem.explanation.is_some() {
        problem.message.as_str().into()
    } else {
        subject.veil.quoting(&problem.message)
    };
    StepFailed {
        args: None,
        blob: None,
        error: Cause { detail: Note::new(&detail), ..Cause::of(problem) },
        tool: subject.contract.tool.clone(),
    }
}
