//! Caps: limits on counts, amounts and recipients. A quantity that is unknown counts as over the limit.

use std::fmt;

use super::narrowing::Narrowing;
use super::pattern::Matcher;
use super::quota::spell_window;
use super::{Case, Judgement};
use crate::base::effect::{Effect, EffectType, Measure, Quantity};
use crate::contract::EffectRule;
use crate::ledger::Meter;
use crate::model::verdict::Verdict;

/// One rule of `caps`, compiled.
#[derive(Debug)]
pub(super) struct Cap {
    pub(super) matcher: Matcher,
    /// The maximum of each quantity that the cap limits.
    pub(super) limits: Vec<(Measure, Quantity)>,
    pub(super) span: Span,
    /// The verdict for a call that is over a limit.
    pub(super) over: Verdict,
    /// Whether it is no error if no contract has the matcher's resource.
    pub(super) optional: bool,
}

/// The calls over which a cap adds up its quantities.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Span {
    Call,
    Session,
    /// All of the principal's sessions, over this many seconds.
    Identity(u64),
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Call => f.write_str("a call"),
            Self::Session => f.write_str("a session"),
            Self::Identity(window) => write!(f, "in {}", spell_window(*window)),
        }
    }
}

impl Cap {
    /// A contract's `max_batch`.
    pub(super) fn batch(max: Quantity) -> Self {
        Self {
            matcher: Matcher { kind: None, resource: None },
            limits: vec![(Measure::Count, max)],
            span: Span::Call,
            over: Verdict::Deny,
            optional: false,
        }
    }

    /// Adds a finding to `out` for each limit that the call is over. `rule` gives the cap's name, and `if_unknown` is
    /// the mildest verdict for a quantity that is unknown. The types of the effects at fault are added to `stopped`.
    pub(super) fn judge(
        &self,
        rule: impl Fn() -> String,
        case: &Case<'_>,
        if_unknown: Verdict,
        out: &mut Judgement,
        stopped: &mut Vec<EffectType>,
    ) {
        for (measure, max) in &self.limits {
            let covered = || self.covered(measure, case);
            let Some((_, first)) = covered().next() else { continue };
            let limit = || format!("the cap is {} {}", spell(measure, *max), self.span);
            if let Some((_, effect)) = covered().find(|(_, effect)| measure.of(effect).is_none()) {
                let (what, advice) = match (measure, &effect.amount) {
                    (Measure::Amount(currency), Some(_)) => {
                        ("in another currency", Some(format!("give the amount in {currency}")))
                    }
                    (Measure::Amount(_), None) => ("with an unknown amount", None),
                    (Measure::Recipients, _) => ("to an unknown number of recipients", None),
                    (Measure::Count, _) => ("with an unknown count", None),
                };
                out.add(
                    self.over.max(if_unknown),
                    "cap",
                    rule(),
                    format!("would {effect}, {what}; {}", limit()),
                    advice,
                );
                stopped.extend(covered().map(|(_, effect)| effect.kind));
                continue;
            }
            let wanted: Quantity = covered().filter_map(|(_, effect)| measure.of(effect)).sum();
            let counts = |meter: &Meter| self.counts(measure, meter);
            let used = match self.span {
                Span::Call => Quantity::default(),
                Span::Session => case.usage.used(&self.matcher, measure),
                Span::Identity(window) => case.used(counts, window),
            };
            if used + wanted <= *max {
                continue;
            }
            let mut detail =
                format!("would {}", covered().map(|(_, effect)| effect.to_string()).collect::<Vec<_>>().join(" and "));
            if *measure == Measure::Count && first.amount.is_some() {
                detail += &format!(", which counts as {wanted}");
            }
            detail += &format!("; {}", limit());
            if self.span != Span::Call {
                detail += &format!(", of which {} is used", spell(measure, used));
            }
            let left = max.minus(used);
            let mut frees = None;
            if let Span::Identity(window) = self.span {
                frees = case.budget.frees(counts, (used + wanted).minus(*max), window, case.scope.context.now);
                detail += &format!(" and {} is left", spell(measure, left));
                if let Some(frees) = frees {
                    detail += &format!("; this call fits from {frees}");
                }
            }
            let narrowing = Narrowing::find(case, measure, left, |declared| self.covers(measure, declared));
            let advice = if left == Quantity::default() {
                (self.span == Span::Session).then(|| "nothing is left of this session's budget".into())
            } else {
                Some(narrowing.advice(&spell(measure, left)))
            };
            let wait = frees.map(|frees| format!("call again after {frees}"));
            let advice = match (advice, wait) {
                (Some(narrow), Some(wait)) => Some(format!("{narrow}, or {wait}")),
                (narrow, wait) => narrow.or(wait),
            };
            let found = out.add(self.over, "cap", rule(), detail, advice);
            found.frees_at = frees;
            narrowing.describe(found);
            stopped.extend(covered().map(|(_, effect)| effect.kind));
        }
    }

    pub(super) fn applies(&self, case: &Case<'_>) -> bool {
        self.limits.iter().any(|(measure, _)| self.covered(measure, case).next().is_some())
    }

    /// Lists the effects of a call that one of the limits adds up.
    pub(super) fn covered<'a>(
        &self,
        measure: &Measure,
        case: &Case<'a>,
    ) -> impl Iterator<Item = (&'a EffectRule, &'a Effect)> {
        let effects = case.contract.effects.iter().zip(case.effects);
        effects.filter(move |(declared, _)| self.covers(measure, declared))
    }

    /// Says whether any of the limits adds up an effect that a contract declares.
    pub(super) fn limits_any_of(&self, effect: &EffectRule) -> bool {
        self.limits.iter().any(|(measure, _)| self.covers(measure, effect))
    }

    /// Says whether the cap's `max_amount` adds up an effect that a contract declares.
    pub(super) fn limits_amount_of(&self, effect: &EffectRule) -> bool {
        self.limits.iter().any(|(measure, _)| matches!(measure, Measure::Amount(_)) && self.covers(measure, effect))
    }

    /// Says whether one of the limits adds up this meter.
    pub(super) fn counts(&self, measure: &Measure, meter: &Meter) -> bool {
        matches!(meter, Meter::Effect(kind, resource, of) if of == measure && self.matcher.matches(*kind, resource))
    }

    /// Says whether the limit on `measure` adds up an effect. A cap that names no type of effect skips those that do
    /// not declare the quantity and need not have it: a delete has no amount, and a read need not be counted.
    fn covers(&self, measure: &Measure, effect: &EffectRule) -> bool {
        let always_has_it = match measure {
            Measure::Count => effect.kind != EffectType::Read,
            Measure::Recipients => effect.kind == EffectType::Send,
            Measure::Amount(_) => effect.kind == EffectType::Spend,
        };
        self.matcher.matches(effect.kind, &effect.resource)
            && (always_has_it || self.matcher.kind.is_some() || effect.declares(measure))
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
