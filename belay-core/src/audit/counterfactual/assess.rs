//! Judges one recorded call again, and notes whatever that takes which the ledger lacks.

use std::sync::Arc;
use std::task::{Poll, ready};

use super::branch::Branch;
use super::opening::Opening;
use super::past_call::PastCall;
use crate::base::digest::Digest;
use crate::base::effect::Effect;
use crate::base::error::Error;
use crate::base::exact::{Json, Object};
use crate::contract::{Contract, EffectRule};
use crate::exec;
use crate::lang::expr::{Context, Scope};
use crate::ledger::Tally;
use crate::machine::{Cx, PollResult};
use crate::policy::{Budget, CallKind, Case, Judgement, Policy, RequestedTool};

pub(super) struct Assessed {
    pub(super) contract: Arc<Contract>,
    pub(super) kind: CallKind,
    pub(super) effects: Vec<Effect>,
    pub(super) may_be_irreversible: bool,
    /// The arguments are not the recorded ones.
    pub(super) rewritten: bool,
    /// Why they do not fit the contract's schema.
    pub(super) misfit: Option<String>,
    /// Stands for its idempotency key.
    pub(super) key: Option<Digest>,
    /// It is denied whatever its snapshots and the totals are.
    pub(super) forbidden: Option<Judgement>,
    /// What policy says, if there is one to ask.
    pub(super) judgement: Option<Judgement>,
    /// Why `judgement` may not be what policy would have said.
    pub(super) doubt: Option<&'static str>,
}

const NO_POLICY: &str = "the session's policy is not at hand, and the ledger has only its hash";
const NO_CONTRACT: &str = "it was refused before it had a plan, and the ledger does not show how it would be governed";
const TOTALS: &str = "it depends on totals that an earlier unknown step may have added to";
const OTHER_WINDOW: &str = "other sessions had used the same budget, and that is on record for another window only";
const ALONE: &str = "other sessions used none of a budget for which this session's ledger does not show their use";

impl Assessed {
    /// Returns what policy would have said, or why that is unknown.
    pub(super) fn certain(&self) -> Result<&Judgement, &'static str> {
        let trusted = self.judgement.as_ref().filter(|_| self.doubt.is_none());
        self.forbidden.as_ref().or(trusted).ok_or(self.doubt.unwrap_or(NO_POLICY))
    }
}

impl Branch {
    /// It changes nothing until all its blobs are at hand, so it may be re-run.
    pub(super) fn assess(
        &mut self,
        cx: &Cx<'_>,
        opening: &Opening,
        policy: Option<&Policy>,
        other_args: Option<&Json>,
    ) -> PollResult<Assessed> {
        let (recorded_args, state) = ready!(load(cx, opening))?;
        let (contract, kind, unclear) = self.contract(opening)?;
        let args = other_args.unwrap_or(&recorded_args);

        let principal = &cx.state.identity.initiated_by;
        let context = Context { now: opening.recorded.at, ..exec::context(cx, opening.recorded.step) };
        let [scope, recorded] = [args, &recorded_args].map(|args| {
            let mut scope = Scope::new(args, &state, context, &self.rules.limits);
            scope.functions = Some(self.rules.host_contracts.functions());
            scope
        });
        let rewritten = !args.is_same(&recorded_args);
        let call = PastCall {
            opening,
            contract: &contract,
            kind,
            scope,
            recorded,
            rewritten,
            world_differs: self.world_differs,
        };
        let (effects, unknown, not_undoable) = call.plan();
        let shaky_undo = call.doubt_on_undo();

        let mut judgement = None;
        let mut forbidden = None;
        let mut doubt = Some(NO_POLICY);
        if let Some(policy) = policy {
            let case = Case {
                contract: &contract,
                kind,
                effects: &effects,
                unknown: &unknown,
                not_undoable: not_undoable.as_deref(),
                scope: &call.scope,
                usage: &self.branch.state.usage,
                tallies: &[],
                budget: Budget::EMPTY,
            };
            let (found, elsewhere) = self.judge(policy, case, opening);
            // Doubt on the undo matters only if the other answer would change something.
            let flipped = Case { not_undoable: case.not_undoable.xor(Some("")), ..case };
            let matters = || {
                self.judge(policy, flipped, opening).0.verdict() != found.verdict()
                    || policy.depends_on(&flipped, &self.unsure)
            };
            let unresolved = call.doubt_on_files(policy.paths(&contract.tool));
            doubt = unclear
                .or(unresolved)
                .or(call
                    .doubt_on(policy.paths(&contract.tool).chain(contract.effects.iter().flat_map(EffectRule::paths))))
                .or(call.doubt_on_rows())
                .or(shaky_undo.filter(|_| matters()))
                .or(policy.depends_on(&case, &self.unsure).then_some(TOTALS))
                .or((elsewhere == Elsewhere::Unusable).then_some(OTHER_WINDOW));
            let is_legible = unresolved.is_none() && policy.paths(&contract.tool).all(|path| !call.hides(path));
            let target = opening.target().or(unclear.is_none().then(|| RequestedTool::of(&contract, kind)));
            forbidden = target
                .and_then(|target| policy.access_denial(&opening.caller(principal), target))
                .or_else(|| policy.deny_early(&contract, &call.scope).filter(|_| is_legible));
            judgement = Some(found);
            if elsewhere == Elsewhere::Unrecorded && forbidden.is_none() {
                self.report.assume(ALONE);
            }
        }
        self.unsure.quota |= shaky_undo.is_some() && forbidden.is_none();
        Poll::Ready(Ok(Assessed {
            misfit: contract.input_schema.as_ref().filter(|_| rewritten).and_then(|schema| schema.check(args).err()),
            may_be_irreversible: not_undoable.is_some() || shaky_undo.is_some(),
            key: call.key(),
            contract: contract.clone(),
            kind,
            effects,
            rewritten,
            forbidden,
            judgement,
            doubt,
        }))
    }

    fn judge(&self, policy: &Policy, case: Case<'_>, opening: &Opening) -> (Judgement, Elsewhere) {
        let (tallies, elsewhere) = self.tallies(policy, &case, opening.tallies());
        (policy.judge(&Case { tallies: &tallies, ..case }), elsewhere)
    }

    fn contract(&mut self, opening: &Opening) -> Result<(Arc<Contract>, CallKind, Option<&'static str>), Error> {
        let tool = &opening.recorded.tool;
        let plan = opening.plan();
        let found = match plan {
            Some(plan) => self.pinned.at(opening.recorded.step)?.get(tool, plan.version.as_deref())?,
            None => <[_; 1]>::try_from(self.pinned.at(opening.recorded.step)?.all(tool)?).ok().map(|[only]| only),
        };
        // A plan tells a read by its effects, or by having none and no doubt about that.
        let reads = plan.is_some_and(|plan| plan.unknown.is_empty() && plan.not_undoable.is_none());
        Ok(match found {
            Some(contract) => {
                let doubt = (plan.is_none() && contract.effects.is_empty()).then_some(NO_CONTRACT);
                (contract.clone(), if contract.is_read(reads) { CallKind::Read } else { CallKind::Mutation }, doubt)
            }
            None if reads => (Contract::hinted_read(tool).into(), CallKind::Read, None),
            None => (Contract::undeclared(tool).into(), CallKind::Passthrough, plan.is_none().then_some(NO_CONTRACT)),
        })
    }

    /// Reads the branch's own budget, and adds what the step's record says that other sessions had used.
    fn tallies(&self, policy: &Policy, case: &Case<'_>, recorded: &[Tally]) -> (Vec<Tally>, Elsewhere) {
        let mut tallies = policy.tallies(case, &self.branch.budget);
        let now = case.scope.context.now;
        let own = |then: &Tally| self.real.budget.used(&then.meter, then.window, now);
        let elsewhere = tallies.iter().map(|tally| {
            let mut alike = recorded.iter().filter(|then| then.meter == tally.meter);
            if alike.clone().any(|then| then.window == tally.window) {
                Elsewhere::Recorded
            } else if alike.any(|then| then.used > own(then)) {
                Elsewhere::Unusable
            } else {
                Elsewhere::Unrecorded
            }
        });
        let Some(elsewhere) = elsewhere.max() else { return (tallies, Elsewhere::Recorded) };
        for then in recorded {
            let used = (then.used + self.branch.budget.used(&then.meter, then.window, now)).minus(own(then));
            match tallies.iter_mut().find(|tally| (&tally.meter, tally.window) == (&then.meter, then.window)) {
                Some(tally) => tally.used = used,
                None => tallies.push(Tally { used, wanted: 0.into(), ..then.clone() }),
            }
        }
        (tallies, elsewhere)
    }
}

/// What is known of other sessions' use of the budgets that a call meets.
#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
enum Elsewhere {
    Recorded,
    Unrecorded,
    Unusable,
}

/// Returns the arguments and `$state` as the ledger shows them, with their secrets redacted.
fn load(cx: &Cx<'_>, opening: &Opening) -> PollResult<(Json, Json)> {
    let args = &opening.recorded.args;
    let snapshots = opening.snapshots();
    ready!(cx.fetch(snapshots.iter().map(|(_, stored)| stored).chain([args])))?;
    let mut state = Object::new();
    for (name, stored) in &snapshots {
        state.insert(name, ready!(cx.load(stored))?);
    }
    Poll::Ready(Ok((ready!(cx.load(args))?, state.into())))
}
