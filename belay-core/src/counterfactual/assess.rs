//! Plans and judges one recorded call again, and notes whatever that takes which the ledger lacks.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::branch::Branch;
use super::opening::Opening;
use crate::contract::{Capture, Contract, Reversibility, ToolCall};
use crate::expr::{Context, Path, Root, Scope};
use crate::json::{self, Sorted};
use crate::ledger::event::StateCaptured;
use crate::machine::{Cx, Halt};
use crate::policy::{Budget, Case, Judgement, Kind, Tally};
use crate::{Digest, Effect, Policy, secret};

pub(super) struct Assessed {
    pub(super) contract: Arc<Contract>,
    pub(super) kind: Kind,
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
    pub(super) judgement: Judgement,
    /// There was a policy to ask.
    pub(super) was_judged: bool,
    /// Why `judgement` may not be what policy would have said.
    pub(super) doubt: Option<&'static str>,
}

const NO_POLICY: &str = "the session's policy is not at hand, and the ledger has only its hash";
const NO_CONTRACT: &str = "it was refused before it had a plan, and the ledger does not show how it would be governed";
const NOT_TAKEN: &str = "it needs snapshots that were never taken";
const STALE: &str = "it depends on snapshots of a world that the branch would not have had";
const REDACTED: &str = "a rule or a quantity reads a redacted value";
const TOTALS: &str = "it depends on totals that an earlier unknown step may have added to";
const OTHER_WINDOW: &str = "other sessions had used the same budget, and that is on record for another window only";

impl Branch {
    /// Changes nothing that matters until all its blobs are at hand, so it may halt and be asked again.
    pub(super) fn assess(
        &mut self,
        cx: &Cx<'_>,
        opening: &Opening,
        policy: Option<&Policy>,
        other_args: Option<&Value>,
    ) -> Result<Assessed, Halt> {
        let (recorded_args, state) = load(cx, opening)?;
        let (contract, kind, mut doubt) = self.contract(opening)?;
        let args = other_args.unwrap_or(&recorded_args);
        let rewritten = !json::same(args, &recorded_args);
        let principal = &cx.state.identity.initiated_by;
        let context = Context { session: cx.session.as_str(), step: opening.step, now: opening.at, principal };
        let [scope, recorded] =
            [args, &recorded_args].map(|args| Scope::new(args, &state, context, &self.rules.limits));

        // The recorded plan was made from the real values, so it is used wherever it still applies.
        let plan = opening.plan().filter(|_| !rewritten);
        let (effects, unknown) = match plan {
            Some(plan) => (plan.effects.clone(), plan.unknown.iter().cloned().map(Into::into).collect()),
            None => contract.foresee(&scope, kind == Kind::Mutation),
        };
        let not_undoable = match plan {
            Some(plan) => plan.not_undoable.clone().map(String::from),
            None => {
                contract.reversible().and_then(|()| contract.check_undo(&scope)).err().filter(|_| kind != Kind::Read)
            }
        };

        let rule_paths = || policy.into_iter().flat_map(|policy| policy.paths(&contract.tool));
        let paths = || rule_paths().chain(contract.effects.iter().flat_map(|effect| effect.paths()));
        let redacts = !contract.redact.is_empty();
        let is_hidden = |path: &Path| {
            redacts
                && path.root != Root::Context
                && secret::hides(if path.root == Root::Args { args } else { &state }, &path.segments)
        };
        let was_taken = |capture: &Capture| {
            let fill = |scope| ToolCall::fill(&capture.tool, &capture.args, scope).ok();
            let usable = |seen: &StateCaptured| seen.name == capture.name && seen.error.is_none();
            opening.snapshots().any(usable) && fill(&scope) == fill(&recorded)
        };
        let untaken = plan.is_none() && !contract.captures.iter().all(was_taken);
        let unseen = (untaken || (self.world_differs && !contract.captures.is_empty())).then_some(if untaken {
            NOT_TAKEN
        } else {
            STALE
        });
        doubt = doubt.or(paths().any(is_hidden).then_some(REDACTED));
        doubt = doubt.or(unseen.filter(|_| paths().any(|path| path.root == Root::State)));
        // Whether it can be undone is itself read from snapshots, and from arguments that may be hidden.
        let hidden_undo = redacts && plan.is_none() && secret::hides(args, &[]);
        let shaky_undo = unseen
            .or(hidden_undo.then_some(REDACTED))
            .filter(|_| kind != Kind::Read && contract.reversibility != Reversibility::Irreversible);

        let case = Case {
            contract: &contract,
            kind,
            effects: &effects,
            unknown: &unknown,
            not_undoable: not_undoable.as_deref(),
            scope: &scope,
            usage: &self.branch.state.usage,
            tallies: &[],
            budget: Budget::EMPTY,
        };
        let (mut judgement, mut forbidden) = (Judgement::default(), None);
        if let Some(policy) = policy {
            let recorded = opening.evaluated().map_or(&[][..], |evaluated| &evaluated.budgets);
            let judge = |case: Case<'_>| {
                let (tallies, elsewhere) = self.tallies(policy, &case, recorded);
                (policy.judge(&Case { tallies: &tallies, ..case }), elsewhere)
            };
            let elsewhere;
            (judgement, elsewhere) = judge(case);
            let flipped = Case { not_undoable: case.not_undoable.xor(Some("")), ..case };
            doubt = doubt.or(shaky_undo.filter(|_| {
                judge(flipped).0.verdict() != judgement.verdict() || policy.rests_on(&flipped, &self.unsure)
            }));
            doubt = doubt.or(policy.rests_on(&case, &self.unsure).then_some(TOTALS));
            doubt = doubt.or((elsewhere == Elsewhere::Unusable).then_some(OTHER_WINDOW));
            forbidden = policy.deny_early(&contract, &scope).filter(|_| !rule_paths().any(is_hidden));
            if elsewhere == Elsewhere::Unrecorded && forbidden.is_none() {
                self.report.assume("other sessions used none of a budget that the session's own policy did not keep; the ledger of this one does not show what they used");
            }
        }
        self.unsure.quota |= shaky_undo.is_some() && forbidden.is_none();

        let key = contract.idempotency_key.as_ref().and_then(|key| key.eval(&scope).ok()).filter(|key| !key.is_null());
        let key = key.map(|key| {
            Digest::of_parts(&[contract.tool.as_bytes(), &json::to_vec(&Sorted::new(&key, json::DEPTH_MAX))])
        });
        Ok(Assessed {
            misfit: contract.input_schema.as_ref().filter(|_| rewritten).and_then(|schema| schema.check(args).err()),
            may_be_irreversible: not_undoable.is_some() || shaky_undo.is_some(),
            doubt: if policy.is_some() { doubt } else { Some(NO_POLICY) },
            contract: contract.clone(),
            kind,
            effects,
            rewritten,
            key,
            forbidden,
            judgement,
            was_judged: policy.is_some(),
        })
    }

    fn contract(&mut self, opening: &Opening) -> Result<(Arc<Contract>, Kind, Option<&'static str>), Halt> {
        let (tool, plan) = (opening.call().0, opening.plan());
        let found = match plan {
            Some(plan) => self.pinned.get(&tool, plan.version.as_deref())?,
            None => <[_; 1]>::try_from(self.pinned.all(&tool)?).ok().map(|[only]| only),
        };
        // A plan tells a read by its effects, or by having none and no doubt about that.
        let reads = plan.is_some_and(|plan| plan.unknown.is_empty() && plan.not_undoable.is_none());
        Ok(match found {
            Some(contract) => {
                let doubt = (plan.is_none() && contract.effects.is_empty()).then_some(NO_CONTRACT);
                (contract.clone(), if contract.is_read(reads) { Kind::Read } else { Kind::Mutation }, doubt)
            }
            None if reads => (Contract::hinted_read(&tool).into(), Kind::Read, None),
            None => (Contract::undeclared(&tool).into(), Kind::Passthrough, plan.is_none().then_some(NO_CONTRACT)),
        })
    }

    /// Reads the branch's own budget, and adds what the step's record says that other sessions had used.
    fn tallies(&self, policy: &Policy, case: &Case<'_>, recorded: &[Tally]) -> (Vec<Tally>, Elsewhere) {
        let (mut tallies, now) = (policy.tallies(case, &self.branch.budget), case.scope.context.now);
        let own = |then: &Tally| self.real.budget.used(&then.meter, then.window, now);
        let elsewhere = tallies.iter().map(|tally| {
            let mut alike = recorded.iter().filter(|then| then.meter == tally.meter);
            match alike.clone().any(|then| then.window == tally.window) {
                true => Elsewhere::Recorded,
                false if alike.any(|then| then.used > own(then)) => Elsewhere::Unusable,
                false => Elsewhere::Unrecorded,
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
fn load(cx: &Cx<'_>, opening: &Opening) -> Result<(Value, Value), Halt> {
    let args = opening.call().1;
    let snapshots: Vec<_> = opening.snapshots().filter_map(|seen| Some((&seen.name, seen.stored().ok()?))).collect();
    cx.fetch(snapshots.iter().map(|(_, stored)| stored).chain([&args]))?;
    let state = snapshots.iter().map(|(name, stored)| Ok((name.to_string(), cx.load(stored)?)));
    Ok((cx.load(&args)?, state.collect::<Result<Map<_, _>, Halt>>()?.into()))
}
