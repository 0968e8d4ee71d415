//! What a verdict depends on, for a counterfactual that may not know all of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::cap::Span;
use super::usage::{amounts, counts};
use super::{CallKind, Case, Policy};
use crate::base::effect::{EffectType, Measure};
use crate::contract::Contract;
use crate::lang::expr::{Expr, Path};
use crate::model::verdict::Verdict;

/// The totals and baselines that a counterfactual cannot be sure of, because it does not know whether some earlier
/// steps would have run.
#[derive(Debug, Default)]
pub(crate) struct UncertainUsage {
    /// The type and the resource of each effect of those steps.
    effects: BTreeSet<(EffectType, Arc<str>)>,
    /// The tools of those steps.
    tools: BTreeSet<Arc<str>>,
    /// How many of those steps have an amount.
    amounts: u64,
    /// Whether any of those steps may count against the quota.
    pub(crate) quota: bool,
}

impl UncertainUsage {
    pub(crate) fn add(&mut self, contract: &Contract, may_be_irreversible: bool) {
        self.effects.extend(contract.effects.iter().map(|effect| (effect.kind, effect.resource.clone())));
        self.tools.insert(contract.tool.clone());
        if contract.effects.iter().any(|effect| effect.declares(&Measure::Amount(String::new()))) {
            self.amounts += 1;
        }
        self.quota |= may_be_irreversible;
    }
}

impl Policy {
    /// Lists what the `when`s of a tool's rules read.
    pub(crate) fn paths(&self, tool: &str) -> impl Iterator<Item = &Path> {
        let rules = self.0.tools.iter().filter(move |rule| rule.pattern.matches(tool));
        rules.flat_map(|rule| &rule.when).flat_map(|when| when.paths())
    }

    /// Lists the `when`s of a tool's rules.
    pub(crate) fn conditions(&self, tool: &str) -> impl Iterator<Item = &Expr> {
        self.0.tools.iter().filter(move |rule| rule.pattern.matches(tool)).flat_map(|rule| &rule.when)
    }

    /// Says whether some call of a tool could be denied before it has a plan.
    pub(crate) fn may_forbid(&self, tool: &str) -> bool {
        !self.0.observes && self.0.tools.iter().any(|rule| rule.verdict == Verdict::Deny && rule.pattern.matches(tool))
    }

    /// Says whether the verdict on a call could depend on a total or a baseline that is in `unsure`.
    pub(crate) fn depends_on(&self, case: &Case<'_>, unsure: &UncertainUsage) -> bool {
        let mut totals = self.0.caps.iter().filter(|cap| cap.span != Span::Call && cap.applies(case));
        // No mean is below 0 and no deviation below 1, so a count up to the z-score passes with any baseline.
        let stands_out = self.anomaly(&case.contract.tool).is_some_and(|anomaly| {
            case.kind == CallKind::Mutation
                && counts(case.effects).any(|(_, count)| count.to_f64() > anomaly.z_score_max)
        });
        totals.any(|cap| unsure.effects.iter().any(|(kind, resource)| cap.matcher.matches(*kind, resource)))
            || (unsure.quota && self.quota(case).is_some())
            || (stands_out && unsure.tools.contains(&case.contract.tool))
            || self.rests_on_amounts(case, unsure)
    }

    /// An unknown amount matters once there may be enough samples for the anomaly rule to judge amounts.
    fn rests_on_amounts(&self, case: &Case<'_>, unsure: &UncertainUsage) -> bool {
        let Some(anomaly) = self.anomaly(&case.contract.tool).filter(|_| unsure.amounts > 0) else { return false };
        amounts(case.effects).any(|(_, _, money)| {
            let known = case.usage.amounts(&money.currency, |tool| anomaly.watches(tool));
            known.samples + unsure.amounts >= anomaly.samples_min
        })
    }
}
