//! Drafts what the ledger is to say of the gate's decision.

use std::sync::Arc;

use super::dedup::DedupChecks;
use super::gate::{Disposition, Gate, GateDecision};
use super::prepared::PreparedCall;
use super::{Phase, Step, metered};
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::id::{ApprovalId, PlanId};
use crate::exec::capture_set::CaptureSet;
use crate::ledger::event::{Cause, ReadStarted, ResultRecorded, StepFailed, StepJournaled, ToolCalled};
use crate::ledger::{Note, Stored};
use crate::machine::{Cx, Draft, Suspend};
use crate::model::outcome::{Outcome, Pending, Problem};
use crate::ops::approval::ApprovalRequest;
use crate::policy::Kind;

impl Step {
    pub(super) fn act(
        &mut self,
        cx: &mut Cx<'_>,
        step: u64,
        decision: GateDecision,
    ) -> Result<(Phase, Draft), Suspend> {
        let rules = &self.gate.owner.rules;
        let prepared = self.gate.prepared().map_err(Error::from)?;
        let answer = self.read.as_ref().filter(|(args, _)| Arc::ptr_eq(args, &prepared.args)).map(|(_, answer)| answer);
        let GateDecision { mut judged, disposition, call, dedup, plan } = decision;
        let is_metered = matches!(disposition, Disposition::Run(Some(_))) || judged.judgement.metered;
        let is_charged = dedup.is_some() || answer.map_or(is_metered, Result::is_ok);
        let runs = matches!(disposition, Disposition::Run(_)) && is_charged;
        judged.account.close(cx, &judged.judgement.tallies, runs)?;
        let plan_id = plan.unwrap_or_else(|| PlanId::generate(cx.entropy));
        let begin = |judged| {
            let mut draft = prepared.draft(Some(step), plan_id.clone(), judged);
            prepared.record_snapshots(step, &mut draft);
            draft
        };
        let (outcome, mut draft, dedup) = match (disposition, dedup, answer) {
            (Disposition::Run(approval), Some(dedup), _) => {
                let mut draft = prepared.draft(Some(step), plan_id, judged);
                let capture_set = journal(cx, step, &self.gate, (call, dedup, approval), &mut draft)?;
                return Ok((Phase::Journaling { step, capture_set }, draft));
            }
            (Disposition::Run(approval_id), None, None) if is_metered => {
                let mut draft = begin(judged);
                draft.push(step, ReadStarted { approval_id });
                return Ok((Phase::Metered(step, metered::Stage::Charging), draft));
            }
            (disposition @ Disposition::Run(_), dedup @ None, None) => {
                self.phase = Phase::Reading(
                    cx.head.count,
                    Box::new(GateDecision { judged, disposition, call, dedup, plan: Some(plan_id) }),
                );
                return Err(self.gate.send_read(cx)?);
            }
            (Disposition::Run(approval_id), None, Some(Ok((_, digest)))) => {
                let mut draft = begin(judged);
                draft.push(
                    step,
                    ResultRecorded { approval_id, blob: None, digest: Some(*digest), omitted: None, result: None },
                );
                (Outcome::Done(self.read_done(step).map_err(Error::from)?), draft, None)
            }
            (Disposition::Run(_), None, Some(Err(problem))) => {
                let mut draft = begin(judged);
                draft.push(step, failed(prepared, problem));
                (Outcome::Failed(problem.clone().at(step)), draft, None)
            }
            (Disposition::Refuse(problem), dedup, _) => {
                let mut draft = begin(judged);
                draft.push(step, failed(prepared, &problem));
                (Outcome::Refused(problem.at(step)), draft, dedup)
            }
            (Disposition::Ask { previewed, changed }, dedup, _) => {
                let plan = prepared.plan(&judged, plan_id.clone(), cx.now.plus(rules.policy.approvals_last()));
                let (expires_at, explanation, mut draft) = (plan.expires_at, plan.explanation.clone(), begin(judged));
                let (args, snapshots) = (prepared.store_args(&mut draft), prepared.stored_snapshots(&mut draft));
                let doubt = Some(dedup.as_ref().map_or(call, |dedup| dedup.keyless_call));
                let approval = ApprovalRequest { step, call, previewed, plan, args, snapshots, is_undo: false, doubt }
                    .file(cx, &rules.policy, &mut draft);
                (Outcome::Pending(Pending { step, approval, expires_at, explanation, changed }), draft, dedup)
            }
            (Disposition::Wait(request), dedup, _) => {
                let (approval, expires_at, explanation) =
                    (request.approval_id.clone(), request.expires_at, judged.judgement.explain());
                let mut draft = begin(judged);
                draft.push(step, request);
                (
                    Outcome::Pending(Pending { step, approval, expires_at, explanation, changed: Vec::new() }),
                    draft,
                    dedup,
                )
            }
        };
        if let Some(dedup) = dedup {
            dedup.hold(&mut draft);
        }
        Ok((Phase::Answering(outcome), draft))
    }
}

/// Completes the draft of an intent. That one commit also uses up the approval, claims the key and
/// charges the budgets, so that none of them can be spent twice.
fn journal(
    cx: &mut Cx<'_>,
    step: u64,
    gate: &Gate,
    (call, dedup, approval_id): (Digest, DedupChecks, Option<ApprovalId>),
    draft: &mut Draft,
) -> Result<CaptureSet, Suspend> {
    let (prepared, narrowed, rules) = (gate.prepared().map_err(Error::from)?, gate.is_narrowed(), &gate.owner.rules);

    let too_large =
        |excess| Error::new(Code::LimitExceeded, format!("the arguments of the captures are {excess}; capture less"));
    let (capture_set, captures) =
        prepared.capture_set(&prepared.scope(cx, step, &rules.limits), &rules.limits).map_err(too_large)?;
    let Stored { blob, inline: captures } = captures.map(|payload| draft.store(&payload)).unwrap_or_default();
    let deadline = gate.retry_state.deadline();
    prepared.versions.enter(cx, step, deadline, &rules.limits, draft)?;
    let key = dedup.key.as_ref().map(|key| key.digest);
    let key_generation = dedup.key.as_ref().map(|key| key.generation);
    let unsafe_passthrough = prepared.kind == Kind::Passthrough;
    draft.push(
        step,
        StepJournaled {
            approval_id,
            blob,
            call: dedup.keyless_call,
            captures,
            deadline,
            key,
            key_generation,
            narrowed,
            repeats_error: dedup.repeats_error,
            unsafe_passthrough,
        },
    );
    prepared.record_snapshots(step, draft);
    draft.push(step, ToolCalled { tool: prepared.contract.tool.clone() });
    dedup.claim(cx, step, call, deadline, rules, draft);
    Ok(capture_set)
}

/// The event for a failure of a step whose arguments are in its plan.
pub(super) fn failed(prepared: &PreparedCall, problem: &Problem) -> StepFailed {
    // Policy's own words quote no tool.
    let detail = if problem.explanation.is_some() {
        problem.message.as_str().into()
    } else {
        prepared.redactor.quoting(&problem.message)
    };
    StepFailed {
        args: None,
        blob: None,
        error: Cause { detail: Note::new(&detail), ..Cause::of(problem) },
        tool: prepared.contract.tool.clone(),
    }
}
