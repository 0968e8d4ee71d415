//! The anomaly rule: a count or an amount that is far above those of the session's earlier steps.

use super::narrowing::Narrowing;
use super::pattern::Pattern;
use super::usage::{amounts, counts};
use super::{Case, Judgement, Policy};
use crate::base::effect::{EffectType, Measure, Quantity};
use crate::contract::EffectRule;
use crate::model::verdict::Verdict;

/// An amount may be this many times the largest so far. Amounts vary too widely for a z-score.
const AMOUNT_FACTOR: usize = 10;

/// The settings of `defaults.anomaly`, compiled.
#[derive(Debug)]
pub(super) struct Anomaly {
    /// How many earlier steps there must be before the rule judges a call.
    pub(super) samples_min: u64,
    pub(super) z_score_max: f64,
    pub(super) verdict: Verdict,
    /// The tools that the rule leaves alone.
    pub(super) exclude: Vec<Pattern>,
}

impl Policy {
    pub(super) fn anomaly(&self, tool: &str) -> Option<&Anomaly> {
        self.0.anomaly.as_ref().filter(|anomaly| anomaly.watches(tool))
    }

    /// `stopped` has the types of the effects that a cap has reported already.
    pub(super) fn judge_anomaly(&self, case: &Case<'_>, stopped: &[EffectType], out: &mut Judgement) {
        if let Some(anomaly) = self.anomaly(&case.contract.tool) {
            anomaly.judge_counts(case, stopped, out);
            anomaly.judge_amounts(case, stopped, out);
        }
    }
}

impl Anomaly {
    pub(super) fn watches(&self, tool: &str) -> bool {
        !self.exclude.iter().any(|pattern| pattern.matches(tool))
    }

    fn judge_counts(&self, case: &Case<'_>, stopped: &[EffectType], out: &mut Judgement) {
        let tool = &case.contract.tool;
        for (kind, count) in counts(case.effects).filter(|(kind, _)| !stopped.contains(kind)) {
            let baseline = case.usage.baseline(tool, kind);
            let usual_max = baseline.mean + self.z_score_max * baseline.deviation();
            if baseline.samples < self.samples_min || count.to_f64() <= usual_max {
                continue;
            }
            let detail = format!(
                "would {kind} {count}; the {} earlier calls of `{tool}` averaged {:.1}",
                baseline.samples, baseline.mean
            );
            let limit = Quantity::from(usual_max as u64);
            let is_counted = |rule: &EffectRule| rule.kind == kind && rule.declares(&Measure::Count);
            let narrowing = Narrowing::find(case, &Measure::Count, limit, is_counted);
            self.report(detail, narrowing, &limit.to_string(), out);
        }
    }

    fn judge_amounts(&self, case: &Case<'_>, stopped: &[EffectType], out: &mut Judgement) {
        for (position, effect, money) in amounts(case.effects) {
            let currency = &money.currency;
            let earlier = case.usage.amounts(currency, |tool| self.watches(tool));
            if earlier.samples < self.samples_min || stopped.contains(&effect.kind) {
                continue;
            }
            let limit: Quantity = [earlier.largest; AMOUNT_FACTOR].into_iter().sum();
            if money.value <= limit {
                continue;
            }
            let detail = format!(
                "would {effect}; the largest of the {} earlier amounts was {} {currency}",
                earlier.samples, earlier.largest
            );
            let own_rule = case.contract.effects.get(position);
            let is_own = |rule: &EffectRule| own_rule.is_some_and(|own| std::ptr::eq(own, rule));
            let narrowing = Narrowing::find(case, &Measure::Amount(currency.clone()), limit, is_own);
            self.report(detail, narrowing, &format!("{limit} {currency}"), out);
        }
    }

    fn report(&self, detail: String, narrowing: Narrowing, limit: &str, out: &mut Judgement) {
        let advice = narrowing.advice(limit);
        narrowing.describe(out.add(self.verdict, "anomaly", "defaults.anomaly".into(), detail, Some(advice)));
    }
}
