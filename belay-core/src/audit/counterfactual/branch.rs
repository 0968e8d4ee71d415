//! The session as it would have gone, beside the session as it went.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::task::{Poll, ready};

use super::assess::Assessed;
use super::opening::{Opening, RecordedOutcome};
use super::timeline::Timeline;
use super::{BranchStep, Counterfactual, Divergence, WhatIf};
use crate::base::digest::Digest;
use crate::base::error::{Code, Error};
use crate::base::id::PlanId;
use crate::base::time::Timestamp;

use crate::exec::pinned::{self, PinnedSets};
use crate::ledger::event::{PolicyChanged, PolicyEvaluated, SessionResumed, SessionStarted};
use crate::ledger::{Entry, Event};
use crate::machine::{Cx, PollResult};
use crate::model::verdict::Verdict;
use crate::policy::{CallKind, Policy, REPEAT_RULE, RecordedPolicy, RequestedTool, UncertainUsage};
use crate::session::recorded_step::FirstCommit;
use crate::session::rules::Rules;

/// Past this many, every idempotency key counts as one of them.
const KEYS_MAX: usize = 10_000;

pub(super) struct Branch {
    pub(super) pinned: PinnedSets,
    pub(super) rules: Rules,
    pub(super) real: Timeline,
    pub(super) branch: Timeline,
    pub(super) unsure: UncertainUsage,
    /// Some mutation ran, or may have, on one side only.
    pub(super) world_differs: bool,
    pub(super) report: Counterfactual,
    /// The policy that was in force, if it is at hand.
    in_force: Option<Policy>,
    /// The approvals that the branch would not have asked for, until they expire.
    unasked: BTreeMap<PlanId, Unasked>,
    /// The idempotency keys of the calls that may run in the branch only.
    keys: BTreeSet<Digest>,
    overridden: bool,
}

struct Unasked {
    step: u64,
    tool: Arc<str>,
    /// Whether the call would have run instead, if that is known.
    ran: Option<bool>,
    expires_at: Timestamp,
}

/// What the branch makes of a call: its verdict, its outcome and the basis of those; or what is missing.
type BranchDecision = Result<(Option<Verdict>, RecordedOutcome, String), &'static str>;

impl Branch {
    pub(super) fn new(pinned: PinnedSets, rules: Rules) -> Self {
        Self {
            pinned,
            rules,
            real: Timeline::default(),
            branch: Timeline::default(),
            unsure: UncertainUsage::default(),
            world_differs: false,
            report: Counterfactual::default(),
            in_force: None,
            unasked: BTreeMap::new(),
            keys: BTreeSet::new(),
            overridden: false,
        }
    }

    pub(super) fn follow(&mut self, cx: &Cx<'_>, entry: &Entry, at: Timestamp) -> PollResult<()> {
        match &entry.event {
            Event::SessionStarted(SessionStarted { blob, policy_hash, .. })
            | Event::PolicyChanged(PolicyChanged { blob, policy_hash })
            | Event::SessionResumed(SessionResumed { blob, policy_hash, .. }) => {
                self.in_force = if self.rules.policy.hash() == policy_hash {
                    Some(self.rules.policy.clone())
                } else {
                    ready!(pinned::policy(cx, &RecordedPolicy { hash: policy_hash.clone(), blob: *blob }))?
                };
            }
            Event::RewindRequested(_) => self.report.assume("rewinds go as they did; undo calls are not judged again"),
            _ => {}
        }
        self.real.follow(entry, at);
        self.branch.follow(entry, at);
        Poll::Ready(Ok(()))
    }

    pub(super) fn decide(&mut self, cx: &Cx<'_>, opening: &Opening, what_if: &WhatIf) -> PollResult<()> {
        let is_target = what_if.step == Some(opening.recorded.step);
        match opening.evaluated() {
            Some(real) if is_target || what_if.policy.is_some() || !self.report.is_unchanged() => {
                let policy = what_if.policy.clone().or(self.in_force.clone());
                let call =
                    ready!(self.assess(cx, opening, policy.as_ref(), what_if.args.as_ref().filter(|_| is_target)))?;
                let forced = what_if.verdict.filter(|_| is_target);
                self.overridden |= is_target;
                // An override that changes nothing needs no policy to say so.
                let idle = is_target && !call.rewritten && forced.is_none_or(|it| it == real.verdict && !real.observed);
                let decision = if idle {
                    Ok((Some(real.verdict), opening.outcome(), String::new()))
                } else {
                    self.rule(opening, &call, forced)
                };
                self.take(opening, real, call, decision, forced.is_some() && !idle);
            }
            _ => self.pass(cx, opening, what_if),
        }
        self.real.open(opening, opening.tallies());
        Poll::Ready(Ok(()))
    }

    /// Takes a step that is not judged again: it comes before the override, or never got to policy.
    fn pass(&mut self, cx: &Cx<'_>, opening: &Opening, what_if: &WhatIf) {
        use Code::{AlreadyApplied, CaptureFailed, IdempotencyConflict, SessionFenced, StepIndeterminate};
        let follows = matches!(
            opening.recorded.code,
            Some(AlreadyApplied | CaptureFailed | IdempotencyConflict | SessionFenced | StepIndeterminate)
        ) || matches!(opening.recorded.code, Some(Code::PlanExpired | Code::PlanMismatch));
        let caller = opening.caller(&cx.state.identity.initiated_by);
        let target = opening.target().unwrap_or(RequestedTool::unknown(&opening.recorded.tool));
        let barred = what_if.policy.as_ref().map(|policy| policy.access_denial(&caller, target).is_some());
        let missing = match opening.recorded.first_commit {
            _ if opening.recorded.code == Some(Code::AuthorizationFailed) => (barred == Some(false))
                .then_some("its caller would have had access, and the ledger lacks the arguments of a call without it"),
            Some(FirstCommit::Replayed) if barred == Some(true) => {
                Some("it was answered with an earlier result, which the access rules may have kept from its caller")
            }
            Some(FirstCommit::Replayed) if self.world_differs => {
                Some("it was answered with an earlier result, which the branch may not have had")
            }
            Some(FirstCommit::Replayed)
                if what_if.policy.as_ref().is_some_and(|policy| policy.may_forbid(&opening.recorded.tool)) =>
            {
                Some("it was answered with an earlier result, and the ledger lacks the arguments that a rule needs")
            }
            _ => (follows && self.world_differs).then_some("it was refused because of what earlier steps had done"),
        };
        self.branch.open(opening, opening.tallies());
        let Some(missing) = missing else {
            self.report.unchanged += 1;
            return;
        };
        for contract in
            self.pinned.at(opening.recorded.step).and_then(|set| set.all(&opening.recorded.tool)).unwrap_or_default()
        {
            self.unsure.add(&contract, true);
        }
        self.report.add(unknown(opening, missing));
    }

    fn rule(&self, opening: &Opening, call: &Assessed, forced: Option<Verdict>) -> BranchDecision {
        let unasked = opening.plan().and_then(|plan| self.unasked.get(&plan.plan_id));
        let rejected = opening.recorded.code == Some(Code::ApprovalRejected);
        let repeats = opening.evaluated().is_some_and(|real| real.reasons.iter().any(|rule| rule == REPEAT_RULE));
        if let Some(Unasked { step, ran: Some(true), .. }) = unasked {
            return Ok((
                None,
                RecordedOutcome::Refused,
                format!("it would not be repeated, having run as step {step}"),
            ));
        }
        if let Some(issues) = &call.misfit {
            return Ok((None, RecordedOutcome::Refused, format!("the arguments do not fit its schema: {issues}")));
        }
        let (verdict, enforced, basis) = match forced {
            Some(forced) => (forced, forced, "the override".into()),
            None => call.certain().map(|found| (found.verdict(), found.enforced(), found.explain().headline))?,
        };
        let is_taken = |key| self.keys.len() >= KEYS_MAX || self.keys.contains(&key);
        let outcome = match enforced {
            Verdict::Deny if call.forbidden.is_some() || forced.is_some() => RecordedOutcome::Refused,
            _ if call.key.is_some_and(is_taken) => {
                return Err("an earlier step of the branch may have used its idempotency key");
            }
            Verdict::Deny => RecordedOutcome::Refused,
            _ if unasked.is_some_and(|it| it.ran.is_none())
                || (rejected && self.unasked.values().any(|it| it.tool == call.contract.tool)) =>
            {
                return Err("it rests on an approval that the branch may not have asked for");
            }
            _ if rejected && forced.is_none() && !call.rewritten => RecordedOutcome::Refused,
            // The pause of a repeat is not policy's, so another policy leaves it as it was.
            _ if repeats && forced.is_none() && !call.rewritten => {
                if self.world_differs {
                    return Err("it repeats a step that ended in an error, which the branch may not have had");
                }
                return Ok((Some(Verdict::Pause), opening.outcome(), basis));
            }
            Verdict::Allow => RecordedOutcome::Runs,
            Verdict::Pause if opening.was_approved() && unasked.is_none() && !call.rewritten => RecordedOutcome::Runs,
            Verdict::Pause
                if opening.recorded.code == Some(Code::LimitExceeded)
                    && opening.outcome() == RecordedOutcome::Refused =>
            {
                RecordedOutcome::Refused
            }
            Verdict::Pause => RecordedOutcome::Paused,
        };
        Ok((Some(verdict), outcome, basis))
    }

    /// Moves the branch on by a step that was judged again, and reports it.
    fn take(
        &mut self,
        opening: &Opening,
        real: &PolicyEvaluated,
        call: Assessed,
        decision: BranchDecision,
        forced: bool,
    ) {
        let ran = opening.outcome() == RecordedOutcome::Runs;
        let outcome = decision.as_ref().ok().map(|(_, outcome, _)| *outcome);
        let runs = outcome.map(|outcome| outcome == RecordedOutcome::Runs);
        let as_recorded = runs.is_some_and(|runs| runs == ran && !(runs && call.rewritten));
        let tallies = call.judgement.as_ref().map_or(&[][..], |judgement| &judgement.tallies);
        if as_recorded || runs.is_none() {
            self.branch.open(opening, tallies);
        } else if runs == Some(true) {
            self.branch.suppose(&call.effects, tallies, opening.recorded.at);
            self.report.assume("a call that runs only in the branch has no known outcome: it counts against caps and quotas, and trains no baseline");
        }
        if runs.is_none() || (forced && runs == Some(true) && call.doubt.is_some()) {
            self.unsure.add(&call.contract, call.may_be_irreversible);
        }
        if !as_recorded && call.kind != CallKind::Read {
            self.world_differs = true;
            self.keys.extend(call.key.filter(|_| runs != Some(false) && self.keys.len() < KEYS_MAX));
        }
        self.note_approval(opening, &call, outcome);

        let explanation =
            call.forbidden.as_ref().or(call.judgement.as_ref()).filter(|_| !forced).map(|it| it.explain());
        match decision {
            Ok((verdict, outcome, _))
                if (verdict, outcome) == (Some(real.verdict), opening.outcome()) && !call.rewritten =>
            {
                self.report.unchanged += 1
            }
            Ok((verdict, outcome, basis)) => {
                if outcome == RecordedOutcome::Paused {
                    self.report.assume("nobody approves a call that pauses only in the branch");
                }
                let basis =
                    if call.rewritten && !forced { format!("with the other arguments, {basis}") } else { basis };
                let explanation = verdict.and(explanation);
                self.report.add(BranchStep {
                    outcome: Divergence::Diverged,
                    verdict,
                    runs,
                    basis,
                    explanation,
                    ..unknown(opening, "")
                })
            }
            Err(missing) => self.report.add(BranchStep { explanation, ..unknown(opening, missing) }),
        }
    }

    fn note_approval(&mut self, opening: &Opening, call: &Assessed, outcome: Option<RecordedOutcome>) {
        let Some(FirstCommit::Paused { plan_id, expires_at }) = &opening.recorded.first_commit else {
            if let Some(plan) = opening.plan() {
                self.unasked.remove(&plan.plan_id);
            }
            return;
        };
        self.unasked.retain(|_, unasked| opening.recorded.at < unasked.expires_at);
        if outcome == Some(RecordedOutcome::Paused) && !call.rewritten {
            self.unasked.remove(plan_id);
        } else if self.unasked.get(plan_id).is_none_or(|earlier| earlier.ran == Some(false)) {
            let tool = call.contract.tool.clone();
            let ran = outcome.map(|outcome| outcome == RecordedOutcome::Runs);
            self.unasked
                .insert(plan_id.clone(), Unasked { step: opening.recorded.step, tool, ran, expires_at: *expires_at });
        }
    }

    pub(super) fn finish(&mut self, what_if: &WhatIf) -> Result<Counterfactual, Error> {
        match what_if.step.filter(|_| !self.overridden) {
            Some(step) => Err(Error::new(
                Code::InvalidRequest,
                format!("the session has no step {step} that policy judged; name one that it did"),
            )),
            None => Ok(std::mem::take(&mut self.report)),
        }
    }
}

fn unknown(opening: &Opening, missing: &str) -> BranchStep {
    BranchStep {
        step: opening.recorded.step,
        tool: opening.recorded.tool.clone(),
        outcome: Divergence::Unknown,
        was: opening.evaluated().map(|evaluated| evaluated.verdict),
        verdict: None,
        runs: None,
        basis: missing.into(),
        explanation: None,
    }
}
