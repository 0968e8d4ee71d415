//! Puts a judged call into the forms that people and the ledger get.

use super::{Judged, PreparedCall};
use crate::base::digest::Digest;
use crate::base::error::Code;
use crate::base::exact::Json;
use crate::base::id::PlanId;
use crate::base::json;
use crate::base::limits::Limits;
use crate::base::time::Timestamp;
use crate::exec;
use crate::exec::capture_set::{self};
use crate::ledger::event::{Cause, ConfigOverride, Moment, PlanCreated, StepFailed};
use crate::ledger::{Note, Stored};
use crate::machine::Draft;
use crate::model::call::Plan;
use crate::model::outcome::Problem;
use crate::policy::CallKind;
use crate::session::secret::ValueRole;
use std::collections::BTreeMap;

impl PreparedCall {
    /// Returns the digest of each part of the world that an approval is bound to.
    pub(crate) fn previewed(&self, judged: &Judged, limits: &Limits) -> BTreeMap<String, Digest> {
        let digest = |part: &Json| self.redactor.preview_digest(Digest::blake3(&part.to_canonical()));
        let snapshots =
            self.contract.captures.iter().filter_map(|capture| Some((capture, self.state.get(&capture.name)?)));
        let parts = snapshots.flat_map(|(capture, snapshot)| capture.parts(snapshot, limits));
        let mut previewed: BTreeMap<_, _> = parts.filter_map(|(name, part)| Some((name, digest(&*part?)))).collect();
        previewed.insert("the effects".into(), Digest::blake3(&json::to_vec(&judged.effects)));
        if let Some(Ok(rows)) = &self.rows {
            previewed.insert("the number of rows".into(), digest(&(*rows).into()));
        }
        if let Some(resolved) = self.paths.resolved() {
            let real_paths = resolved.real_paths.iter().map(|path| path.real.as_str()).collect();
            previewed.insert("where its paths lead".into(), digest(&real_paths));
        }
        if let Some(spelling) = self.spelling_of_args() {
            let name = "the order or the digits within its arguments".into();
            previewed.insert(name, self.redactor.preview_digest(Digest::blake3(&spelling)));
        }
        previewed.extend(self.address.map(|address| ("the tool's address".into(), address)));
        previewed.insert("whether it can be undone".into(), digest(&judged.not_undoable.is_some().into()));
        previewed
    }

    /// Returns the plan without its arguments, which callers have in different forms.
    pub(crate) fn plan(&self, judged: &Judged, id: PlanId, expires_at: Timestamp) -> Plan {
        Plan {
            id,
            tool: self.contract.tool.clone(),
            args: serde_json::Value::Null,
            exact_args: Json::Null,
            effects: judged.effects.clone(),
            unknown: judged.unknown.clone(),
            reversibility: self.contract.reversibility,
            not_undoable: judged.not_undoable.clone(),
            verdict: judged.judgement.verdict(),
            observed: judged.judgement.is_observed(),
            explanation: judged.judgement.explain(),
            expires_at,
        }
    }

    /// Starts a draft with the plan, the verdict and the change to the principal's budget.
    pub(crate) fn draft_plan(&self, step: Option<u64>, plan_id: PlanId, judged: Judged) -> Draft {
        let Judged { effects, unknown, not_undoable, judgement, account } = judged;
        let mut draft = Draft::default();
        if step.is_some() {
            draft.records.extend(account.into_change());
        }
        draft.passthrough = (self.kind == CallKind::Passthrough).then_some(step.unwrap_or(0));
        let Stored { blob, inline: args } = self.store_args(&mut draft);
        let plan = PlanCreated {
            args,
            blob,
            effects,
            not_undoable: not_undoable.as_deref().map(Note::new),
            plan_id,
            reversibility: self.contract.reversibility,
            tool: self.contract.tool.clone(),
            unknown: unknown.iter().map(|text| Note::new(text)).collect(),
            version: self.contract.version.clone(),
        };
        draft.push(step, plan);
        draft.push(step, exec::verdict_event(&judgement));
        if self.kind == CallKind::Passthrough {
            let replaces = Code::ContractMissing.to_string();
            draft.push(step, ConfigOverride { replaces, rule: "unsafe_passthrough".into() });
        }
        if let Some((rule, replaces)) = judgement.relaxed {
            draft.push(step, ConfigOverride { replaces: replaces.into(), rule });
        }
        draft
    }

    /// Adds the snapshots from before the call to a draft.
    pub(crate) fn record_snapshots(&self, step: u64, draft: &mut Draft) {
        for (capture, taken) in self.contract.captures.iter().zip(&self.taken) {
            capture_set::record(step, capture, Moment::Before, taken.payload.as_ref(), &self.redactor, draft);
        }
    }

    /// Returns the snapshots by name, for an approver.
    pub(crate) fn stored_snapshots(&self, draft: &mut Draft) -> BTreeMap<String, Stored> {
        let mut snapshots = BTreeMap::new();
        for (capture, taken) in self.contract.captures.iter().zip(&self.taken) {
            if let Ok(payload) = &taken.payload {
                let redacted = self.redactor.redact(ValueRole::Snapshot(&capture.name), payload);
                snapshots.insert(capture.name.to_string(), draft.store(&redacted));
            }
        }
        snapshots
    }

    /// Returns the event for a refusal or a failure of a step whose arguments are in its plan.
    pub(crate) fn failure_event(&self, problem: &Problem) -> StepFailed {
        // Policy's own words quote no tool, so they hold no secret.
        let detail = if problem.explanation.is_some() {
            problem.message.as_str().into()
        } else {
            self.redactor.redact_tool_message(&problem.message)
        };
        StepFailed {
            args: None,
            blob: None,
            error: Cause { detail: Note::new(&detail), ..Cause::of(problem) },
            tool: self.contract.tool.clone(),
            was_sent: false,
        }
    }
}
