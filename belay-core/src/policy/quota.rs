//! The rules that reach across sessions: the quota, and what caps `per: identity` count.

use super::cap::Span;
use super::{Budget, CallKind, Case, Judgement, Policy};
use crate::base::effect::Quantity;
use crate::ledger::{Meter, Tally};
use crate::model::verdict::Verdict;

/// The settings of `defaults.quota`: a limit on one principal's calls that cannot be undone.
#[derive(Debug)]
pub(super) struct Quota {
    pub(super) max: u64,
    /// In seconds.
    pub(super) window: u64,
    pub(super) verdict: Verdict,
}

impl Policy {
    /// Says whether a call meets such a rule. Only then is its principal's budget read.
    pub(crate) fn needs_budget(&self, case: &Case<'_>) -> bool {
        self.quota(case).is_some()
            || self.0.caps.iter().any(|cap| matches!(cap.span, Span::Identity(_)) && cap.applies(case))
    }

    /// Reads each meter that those rules look at for this call.
    pub(crate) fn tallies(&self, case: &Case<'_>, budget: &Budget) -> Vec<Tally> {
        let mut tallies = Vec::<Tally>::new();
        let mut add = |meter: Meter, window| {
            if tallies.iter().all(|known| (&known.meter, known.window) != (&meter, window)) {
                let used = budget.used(&meter, window, case.scope.context.now);
                let wanted = wanted(&meter, case);
                tallies.push(Tally { meter, used, wanted, window });
            }
        };
        if let Some(quota) = &self.quota(case) {
            add(Meter::Irreversible, quota.window);
        }
        for cap in &self.0.caps {
            let Span::Identity(window) = cap.span else { continue };
            for (measure, _) in cap.limits.iter().filter(|(measure, _)| cap.covered(measure, case).next().is_some()) {
                let own = cap
                    .covered(measure, case)
                    .map(|(_, effect)| Meter::Effect(effect.kind, effect.resource.clone(), measure.clone()));
                let others = budget.meters().filter(|meter| cap.counts(measure, meter)).cloned();
                for meter in own.chain(others) {
                    add(meter, window);
                }
            }
        }
        tallies
    }

    /// Returns the quota, if there is one and this call counts against it.
    pub(super) fn quota(&self, case: &Case<'_>) -> Option<&Quota> {
        self.0.quota.as_ref().filter(|_| case.kind != CallKind::Read && case.not_undoable.is_some())
    }

    pub(super) fn judge_quota(&self, case: &Case<'_>, out: &mut Judgement) {
        let Some(&Quota { max, window, verdict }) = self.quota(case) else { return };
        let picks = |meter: &Meter| *meter == Meter::Irreversible;
        let used = case.used(picks, window);
        if used < max.into() {
            return;
        }
        let mut detail = format!(
            "this call cannot be undone; the quota of such calls is {max} in {}, and with {used} used, none is left",
            spell_window(window)
        );
        let frees = case.budget.frees(picks, (used + 1.into()).minus(max.into()), window, case.scope.context.now);
        if let Some(frees) = frees {
            detail += &format!(" until {frees}");
        }
        let advice = frees.map(|frees| format!("call again after {frees}"));
        out.add(verdict, "quota", "defaults.quota".into(), detail, advice).frees_at = frees;
    }
}

impl Case<'_> {
    /// Adds up what the principal has used of some meters.
    pub(super) fn used(&self, picks: impl Fn(&Meter) -> bool, window: u64) -> Quantity {
        self.tallies.iter().filter(|tally| tally.window == window && picks(&tally.meter)).map(|tally| tally.used).sum()
    }
}

/// Returns what a call would be charged on a meter.
fn wanted(meter: &Meter, case: &Case<'_>) -> Quantity {
    let Meter::Effect(kind, resource, measure) = meter else { return 1.into() };
    let alike = case.effects.iter().filter(|effect| effect.kind == *kind && effect.resource == *resource);
    alike.filter_map(|effect| measure.of(effect)).sum()
}

pub(super) fn spell_window(seconds: u64) -> String {
    let units = [(86_400, 'd'), (3_600, 'h'), (60, 'm')];
    let (length, unit) = units.into_iter().find(|(length, _)| seconds.is_multiple_of(*length)).unwrap_or((1, 's'));
    format!("{}{unit}", seconds / length)
}
