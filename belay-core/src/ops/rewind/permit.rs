//! Asks policy about an undo. A rewind is powerful, and so is not exempt: policy can pause an undo for a person's
//! approval.

use std::collections::BTreeMap;

use super::{Class, StepReport};
use crate::base::digest::Digest;
use crate::base::effect::{Effect, Reversibility};
use crate::base::error::{Code, Error};
use crate::base::exact::{Json, Object};
use crate::base::id::{ApprovalId, PlanId};
use crate::base::reference;
use crate::contract::{Contract, PinnedContracts, ToolCall};
use crate::exec;
use crate::lang::expr::Scope;
use crate::ledger::Payload;
use crate::ledger::event::PolicyEvaluated;
use crate::machine::{Cx, Draft};
use crate::model::call::Plan;
use crate::model::verdict::{ApprovalState, Verdict};
use crate::records::approval::ApprovalRequest;

use crate::policy::{Budget, CallKind, Case, Judgement};
use crate::session::rules::Rules;
use crate::session::secret::{Redactor, ValueRole};

/// What policy says of all the undo calls that a step has left.
#[derive(Debug)]
pub(super) struct UndoPermit<'a> {
    step: u64,
    calls: &'a [ToolCall],
    effects: Vec<Effect>,
    judgement: Judgement,
}

impl<'a> UndoPermit<'a> {
    pub(super) fn new(
        cx: &Cx<'_>,
        step: u64,
        calls: &'a [ToolCall],
        pinned: &mut PinnedContracts,
        rules: &Rules,
    ) -> Result<Self, Error> {
        let mut permit = Self { step, calls, effects: Vec::new(), judgement: Judgement::default() };
        let context = exec::context(cx, step);
        let no_state = Json::Object(Object::new());
        for call in calls {
            let mut scope = Scope::new(&call.args, &no_state, context, &rules.limits);
            scope.functions = Some(rules.host_contracts.functions());
            let mut contracts = pinned.all(&call.tool)?;
            if contracts.is_empty() {
                contracts.push(Contract::undeclared(reference::split(&call.tool).0).into());
            }
            for contract in contracts {
                let (effects, _) = contract.measure(&scope);

                let case = Case {
                    contract: &contract,
                    kind: CallKind::Mutation,
                    effects: &effects,
                    unknown: &[],
                    not_undoable: None,
                    scope: &scope,
                    usage: &cx.state.usage,
                    tallies: &[],
                    budget: Budget::EMPTY,
                };
                permit.judgement.merge(rules.policy.judge_undo(&case));
                permit.effects.extend(effects);
            }
        }
        Ok(permit)
    }

    /// Returns the approval that the undo uses, if it needs one, or why it cannot run now. With a
    /// draft, it records the verdict and asks for the approval that is missing.
    pub(super) fn authorize(
        self,
        cx: &mut Cx<'_>,
        rules: &Rules,
        redactor: &Redactor,
        mut draft: Option<&mut Draft>,
    ) -> Result<Option<ApprovalId>, StepReport> {
        if let Some(draft) = &mut draft {
            draft.push(self.step, PolicyEvaluated { undo: true, ..exec::verdict_event(&self.judgement) });
        }
        let (Verdict::Pause, Some(first)) = (self.judgement.enforced(), self.calls.first()) else { return Ok(None) };
        let explanation = self.judgement.explain();
        let too_large =
            |excess| StepReport::new(Class::Failed, format!("{}: its undo is {excess}", Code::LimitExceeded));
        let mut json = self.calls.iter().map(ToolCall::to_json).collect();
        let calls = Payload::of(&mut json, rules.limits.derived()).map_err(too_large)?;
        let digest = redactor.digest_of(&json, Digest::blake3(calls.bytes()));
        let call = Digest::of_parts(&[&self.step.to_le_bytes(), digest.as_bytes()]);
        let paused = |approval, detail: String| StepReport { approval, ..StepReport::new(Class::Paused, detail) };
        let approval = match (cx.state.approvals.of_call(&call, cx.now), draft) {
            (Some(asked), _) if asked.state == ApprovalState::Approved => {
                return Ok(Some(asked.request.approval_id.clone()));
            }
            (Some(asked), _) if asked.state == ApprovalState::Rejected => {
                let detail =
                    format!("a person rejected its undo; it can be asked for again after {}", asked.request.expires_at);
                return Err(paused(Some(asked.request.approval_id.clone()), detail));
            }
            (Some(asked), _) => asked.request.approval_id.clone(),
            (None, Some(draft)) if cx.state.approvals.pending(cx.now) < rules.limits.pending_approvals_max => {
                let plan = Plan {
                    id: PlanId::generate(cx.entropy),
                    tool: first.tool.clone(),
                    args: serde_json::Value::Null,
                    exact_args: Json::Null,
                    effects: self.effects,
                    unknown: Vec::new(),
                    reversibility: Reversibility::Irreversible,
                    not_undoable: Some("an undo is not undone in its turn".into()),
                    verdict: Verdict::Pause,
                    observed: false,
                    explanation: explanation.clone(),
                    expires_at: cx.now.plus(rules.policy.approval_lifetime()),
                };
                let request = ApprovalRequest {
                    step: self.step,
                    call,
                    previewed: BTreeMap::new(),
                    order: Vec::new(),
                    plan,
                    args: draft.store(&redactor.redact(ValueRole::Elsewhere, &calls)),
                    snapshots: BTreeMap::new(),
                    is_undo: true,
                    is_redo: false,
                    is_read: false,
                    keyless_call: None,
                };
                request.add_to(cx, &rules.policy, draft)
            }
            (None, _) => return Err(paused(None, format!("its undo needs an approval: {}", explanation.headline))),
        };
        Err(paused(
            Some(approval.clone()),
            format!("its undo needs an approval: {}; approve {approval} and rewind again", explanation.headline),
        ))
    }
}
