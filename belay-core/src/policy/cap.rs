//! Caps: limits on counts, amounts and recipients. Doubt about a quantity is the worst case.

use super::pattern::Matcher;
use super::{Case, Judgement, Verdict};
use crate::contract::{EffectRule, Measure};
use crate::effect::{Effect, EffectType, Quantity};

#[derive(Debug)]
pub(super) struct Cap {
    pub(super) matcher: Matcher,
    pub(super) limits: Vec<(Measure, Quantity)>,
    pub(super) per_session: bool,
    pub(super) over: Verdict,
}

impl Cap {
    /// A contract's `max_batch`.
    pub(super) fn batch(max: Quantity) -> Self {
        Self {
            matcher: Matcher { kind: None, resource: None },
            limits: vec![(Measure::Count, max)],
            per_session: false,
            over: Verdict::Deny,
        }
    }

    /// Adds what the cap finds. `stopped` gets the types of the effects that it stopped.
    pub(super) fn judge(
        &self,
        rule: impl Fn() -> String,
        case: &Case<'_>,
        doubt: Verdict,
        out: &mut Judgement,
        stopped: &mut Vec<EffectType>,
    ) {
        for (measure, max) in &self.limits {
            let covered = || {
                case.contract
                    .effects
                    .iter()
                    .zip(case.effects)
                    .filter(|(declared, effect)| self.covers(measure, declared, effect))
            };
            let Some((_, first)) = covered().next() else { continue };
            let limit = || {
                format!("the cap is {} a {}", spell(measure, *max), if self.per_session { "session" } else { "call" })
            };
            if let Some((_, effect)) = covered().find(|(_, effect)| measure.of(effect).is_none()) {
                let (what, advice) = match (measure, &effect.amount) {
                    (Measure::Amount(currency), Some(_)) => {
                        ("in another currency", Some(format!("give the amount in {currency}")))
                    }
                    (Measure::Amount(_), None) => ("with an unknown amount", None),
                    (Measure::Recipients, _) => ("to an unknown number of recipients", None),
                    (Measure::Count, _) => ("with an unknown count", None),
                };
                out.add(self.over.max(doubt), "cap", rule(), format!("would {effect}, {what}; {}", limit()), advice);
                stopped.extend(covered().map(|(_, effect)| effect.kind));
                continue;
            }
            let wanted = covered()
                .filter_map(|(_, effect)| measure.of(effect))
                .fold(Quantity::default(), |sum, more| sum + more);
            let used = if self.per_session { case.usage.used(&self.matcher, measure) } else { Quantity::default() };
            if used + wanted <= *max {
                continue;
            }
            let mut detail =
                format!("would {}", covered().map(|(_, effect)| effect.to_string()).collect::<Vec<_>>().join(" and "));
            if *measure == Measure::Count && first.amount.is_some() {
                detail += &format!(", which counts as {wanted}");
            }
            detail += &format!("; {}", limit());
            if self.per_session {
                detail += &format!(", of which {} is used", spell(measure, used));
            }
            let left = max.minus(used);
            let argument = covered().find_map(|(declared, _)| declared.argument(measure));
            let advice = match argument {
                _ if left == Quantity::default() => {
                    self.per_session.then(|| "nothing is left of this session's budget".into())
                }
                Some(argument) => Some(format!("narrow `{argument}` to at most {}", spell(measure, left))),
                None => Some(format!("narrow the request to at most {}", spell(measure, left))),
            };
            out.add(self.over, "cap", rule(), detail, advice);
            stopped.extend(covered().map(|(_, effect)| effect.kind));
        }
    }

    /// A cap that names no type of effect leaves alone the effects that have no such quantity by
    /// nature: a delete has no amount, and a read need not be counted.
    fn covers(&self, measure: &Measure, declared: &EffectRule, effect: &Effect) -> bool {
        let by_nature = match measure {
            Measure::Count => effect.kind != EffectType::Read,
            Measure::Recipients => effect.kind == EffectType::Send,
            Measure::Amount(_) => effect.kind == EffectType::Spend,
        };
        self.matcher.matches(effect.kind, &effect.resource)
            && (by_nature || self.matcher.kind.is_some() || declared.declares(measure))
    }
}

fn spell(measure: &Measure, quantity: Quantity) -> String {
    match measure {
        Measure::Count => quantity.to_string(),
        Measure::Recipients if quantity == 1.into() => "1 recipient".into(),
        Measure::Recipients => format!("{quantity} recipients"),
        Measure::Amount(currency) => format!("{quantity} {currency}"),
    }
}
