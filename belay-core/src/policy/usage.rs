//! What a session has used so far. Its size depends on the contracts, and not on the session's length.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::pattern::Matcher;
use crate::base::effect::{Effect, EffectType, Measure, Money, Quantity};

/// Running totals and baselines. They are kept by effect and not by cap, so that they follow from
/// the ledger alone, whatever policy is in force later.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct Usage {
    /// What the session has been charged, by type of effect and by resource.
    #[serde(with = "as_pairs")]
    totals: BTreeMap<(EffectType, Arc<str>), Total>,
    /// The counts of the committed steps, by type of effect and by tool.
    #[serde(with = "as_pairs")]
    baselines: BTreeMap<(EffectType, Arc<str>), Baseline>,
    /// The amounts of the committed steps, by currency and then by tool, since the anomaly rule may exclude a tool.
    amounts: BTreeMap<String, BTreeMap<Arc<str>, Amounts>>,
}

/// The amounts of committed steps in one currency.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(super) struct Amounts {
    pub(super) samples: u64,
    pub(super) largest: Quantity,
}

/// The sums of the quantities of one type of effect on one resource.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
struct Total {
    count: Quantity,
    recipients: Quantity,
    /// By currency.
    amounts: BTreeMap<String, Quantity>,
}

/// Welford's running mean and variance.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(super) struct Baseline {
    pub(super) samples: u64,
    pub(super) mean: f64,
    /// The sum of the squared differences from the mean.
    squares: f64,
}

/// Writes a map as a list of pairs, because the keys of a JSON object can only be text.
mod as_pairs {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub(super) fn serialize<K: Serialize, V: Serialize, S: Serializer>(
        map: &BTreeMap<K, V>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(map)
    }

    pub(super) fn deserialize<'de, K, V, D>(deserializer: D) -> Result<BTreeMap<K, V>, D::Error>
    where
        K: Deserialize<'de> + Ord,
        V: Deserialize<'de>,
        D: Deserializer<'de>,
    {
        Vec::deserialize(deserializer).map(BTreeMap::from_iter)
    }
}

impl Usage {
    pub(crate) fn charge(&mut self, effects: &[Effect]) {
        self.adjust(effects, |total, quantity| total + quantity);
    }

    pub(crate) fn refund(&mut self, effects: &[Effect]) {
        self.adjust(effects, Quantity::minus);
    }

    fn adjust(&mut self, effects: &[Effect], by: impl Fn(Quantity, Quantity) -> Quantity) {
        for effect in effects {
            let total = self.totals.entry((effect.kind, effect.resource.clone())).or_default();
            total.count = by(total.count, effect.count.unwrap_or_default());
            total.recipients = by(total.recipients, effect.recipients.unwrap_or_default());
            if let Some(money) = &effect.amount {
                let amount = total.amounts.entry(money.currency.clone()).or_default();
                *amount = by(*amount, money.value);
            }
        }
    }

    /// Adds a committed step to its tool's baselines.
    pub(crate) fn train(&mut self, tool: &Arc<str>, effects: &[Effect]) {
        for (kind, count) in counts(effects) {
            let baseline = self.baselines.entry((kind, tool.clone())).or_default();
            let delta = count.to_f64() - baseline.mean;
            baseline.samples += 1;
            baseline.mean += delta / baseline.samples as f64;
            baseline.squares += delta * (count.to_f64() - baseline.mean);
        }
        for (position, _, money) in amounts(effects) {
            let known = self.amounts.entry(money.currency.clone()).or_default().entry(tool.clone()).or_default();
            known.largest = known.largest.max(money.value);
            // A step is one sample, however many of its effects have this currency.
            if amounts(&effects[..position]).all(|(_, _, earlier)| earlier.currency != money.currency) {
                known.samples += 1;
            }
        }
    }

    /// Sums up the amounts in one currency of the tools that `counts` picks.
    pub(super) fn amounts(&self, currency: &str, counts: impl Fn(&str) -> bool) -> Amounts {
        let mut all = Amounts::default();
        for (_, own) in self.amounts.get(currency).into_iter().flatten().filter(|(tool, _)| counts(tool)) {
            all.samples += own.samples;
            all.largest = all.largest.max(own.largest);
        }
        all
    }

    pub(super) fn used(&self, matcher: &Matcher, measure: &Measure) -> Quantity {
        let matching = self.totals.iter().filter(|((kind, resource), _)| matcher.matches(*kind, resource));
        matching.fold(Quantity::default(), |sum, (_, total)| {
            sum + match measure {
                Measure::Count => total.count,
                Measure::Recipients => total.recipients,
                Measure::Amount(currency) => total.amounts.get(currency).copied().unwrap_or_default(),
            }
        })
    }

    pub(super) fn baseline(&self, tool: &Arc<str>, kind: EffectType) -> Baseline {
        self.baselines.get(&(kind, tool.clone())).copied().unwrap_or_default()
    }
}

impl Baseline {
    /// Returns the standard deviation, but at least 1 and at least a quarter of the mean. Without those floors, a count
    /// of 2 after ten counts of 1 would be an anomaly.
    pub(super) fn deviation(&self) -> f64 {
        let variance = self.squares / self.samples.saturating_sub(1).max(1) as f64;
        variance.sqrt().max(1.0).max(self.mean / 4.0)
    }
}

/// Adds up a call's known counts for each type of effect that changes something.
pub(super) fn counts(effects: &[Effect]) -> impl Iterator<Item = (EffectType, Quantity)> {
    let firsts = effects
        .iter()
        .enumerate()
        .filter(|(at, effect)| effects[..*at].iter().all(|earlier| earlier.kind != effect.kind));
    firsts.filter(|(_, first)| first.kind != EffectType::Read).filter_map(|(_, first)| {
        let alike = effects.iter().filter(|effect| effect.kind == first.kind);
        Some((first.kind, alike.filter_map(|effect| effect.count).reduce(|sum, count| sum + count)?))
    })
}

/// Lists the effects that move a known amount, each with its position.
pub(super) fn amounts(effects: &[Effect]) -> impl Iterator<Item = (usize, &Effect, &Money)> {
    let changes = effects.iter().enumerate().filter(|(_, effect)| effect.kind != EffectType::Read);
    changes.filter_map(|(position, effect)| Some((position, effect, effect.amount.as_ref()?)))
}
