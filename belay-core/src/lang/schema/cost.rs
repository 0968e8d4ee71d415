//! Works out what checking one value against a schema can cost, before the validator starts.
//!
//! A schema that is small can still cost any amount on a small value: a rule that applies itself twice
//! to each member doubles the work at each level of the value. The validator remembers what a rule said
//! of a value, so a verdict costs each rule once. An explanation costs it once for each path to it.
//!
//! The estimate assumes that every rule fails and that none is skipped.

use crate::base::exact::{Json, Object};
use std::collections::BTreeMap;

use super::graph::{Graph, ROOT, RuleId};

/// The most times that a rule is applied to a part of one value.
pub(super) const APPLIED_MAX: usize = 20_000_000;
/// The most rules that are applied inside one another. The validator takes stack for each.
pub(super) const NESTED_MAX: usize = 1_024;
/// The most errors that an explanation may have to hold.
const ERRORS_MAX: usize = 250_000;
/// About what one error takes.
const ERROR_BYTES: usize = 400;

/// The ways in which a rule comes to be applied to one part of the value.
#[derive(Clone, Copy, Default)]
struct PathCounts {
    /// How many paths through the schema lead to the rule.
    count: usize,
    /// The most rules on any of those paths.
    nested: usize,
    /// Whether any of those paths passes through an `anyOf` or a `oneOf`.
    is_alternative: bool,
}

/// The rules that are still to be applied to one part of the value, ordered by
/// [`Rule::chain`](super::graph::Rule::chain). Taking the last one first visits each rule after all those that apply
/// it.
type PendingRules = BTreeMap<(usize, RuleId), PathCounts>;

/// What the validator will be asked for: only whether the value fits, or all of its errors.
#[derive(Clone, Copy, PartialEq)]
enum Goal {
    Verdict,
    Explanation,
}

/// The running totals of one estimate.
struct Estimate<'a> {
    graph: &'a Graph,
    goal: Goal,
    /// How many times a rule would be applied.
    applied: usize,
    /// How many errors would be held, where a large error counts as several.
    errors: usize,
}

impl Graph {
    /// Says whether the validator can tell within the limits whether the value fits.
    pub(super) fn can_judge(&self, value: &Json) -> bool {
        let (parts, levels) = extent(value);
        let is_plainly_small =
            self.runs.saturating_mul(parts) <= APPLIED_MAX && self.chain_max.saturating_mul(levels) <= NESTED_MAX;
        is_plainly_small || self.is_within_limits(value, Goal::Verdict)
    }

    /// Says whether the validator can gather all of the value's errors within the limits.
    pub(super) fn can_explain(&self, value: &Json) -> bool {
        self.is_within_limits(value, Goal::Explanation)
    }

    fn is_within_limits(&self, value: &Json, goal: Goal) -> bool {
        let mut estimate = Estimate { graph: self, goal, applied: 0, errors: 0 };
        let mut pending = PendingRules::new();
        let start = PathCounts { count: 1, ..PathCounts::default() };
        estimate.reach(&mut pending, &[ROOT], start).and_then(|()| estimate.visit(value, pending, 0)).is_some()
    }
}

/// Each method gives `None` as soon as a limit is passed.
impl Estimate<'_> {
    /// `place_bytes` is the length of the path to the value, which each error holds.
    fn visit(&mut self, value: &Json, pending: PendingRules, place_bytes: usize) -> Option<()> {
        if pending.is_empty() {
            return Some(());
        }
        let applied = self.apply(value, pending, place_bytes)?;
        let rules = &self.graph.rules;
        for item in value.as_array().into_iter().flatten() {
            let mut pending = PendingRules::new();
            for (id, paths) in &applied {
                self.reach(&mut pending, &rules[*id].items, *paths)?;
            }
            self.visit(item, pending, place_bytes)?;
        }
        for (name, member) in value.as_object().into_iter().flat_map(Object::iter) {
            let mut for_member = PendingRules::new();
            let mut for_name = PendingRules::new();
            for (id, paths) in &applied {
                let rule = &rules[*id];
                let named = rule.properties.get(name.as_str()).copied();
                self.reach(&mut for_member, named.as_slice(), *paths)?;
                self.reach(&mut for_member, &rule.members, *paths)?;
                self.reach(&mut for_name, &rule.names, *paths)?;
                self.count(1)?;
            }
            self.visit(&Json::Null, for_name, place_bytes + name.len())?;
            self.visit(member, for_member, place_bytes + name.len())?;
        }
        Some(())
    }

    /// Applies the pending rules and all that they apply to the same value. Returns those that go on to its parts.
    fn apply(
        &mut self,
        value: &Json,
        mut pending: PendingRules,
        place_bytes: usize,
    ) -> Option<Vec<(RuleId, PathCounts)>> {
        let mut descending = Vec::new();
        let mut value_bytes = None;
        while let Some(((_, id), paths)) = pending.pop_last() {
            let rule = &self.graph.rules[id];
            if self.goal == Goal::Explanation {
                let mut error_bytes = ERROR_BYTES + place_bytes + paths.nested * size_of::<Json>();
                // The error of an alternative holds a copy of the value.
                if paths.is_alternative {
                    error_bytes += *value_bytes.get_or_insert_with(|| bytes(value));
                }
                let errors = rule.errors.saturating_mul(paths.count).saturating_mul(error_bytes / ERROR_BYTES);
                self.errors = self.errors.saturating_add(errors);
                if self.errors > ERRORS_MAX {
                    return None;
                }
            }
            self.reach(&mut pending, &rule.same_value, paths)?;
            self.reach(&mut pending, &rule.alternatives, PathCounts { is_alternative: true, ..paths })?;
            let descends = match value {
                Json::Array(_) => !rule.items.is_empty(),
                Json::Object(_) => rule.properties.len() + rule.members.len() + rule.names.len() > 0,
                _ => false,
            };
            if descends {
                descending.push((id, paths));
            }
        }
        Some(descending)
    }

    /// Extends the paths to a rule by one step, to each of `targets`.
    fn reach(&mut self, pending: &mut PendingRules, targets: &[RuleId], from: PathCounts) -> Option<()> {
        for &id in targets {
            let rule = &self.graph.rules[id];
            self.count(rule.runs)?;
            let paths = pending.entry((rule.chain, id)).or_default();
            paths.count = paths.count.saturating_add(from.count);
            paths.nested = paths.nested.max(from.nested + 1);
            paths.is_alternative |= from.is_alternative;
            if paths.nested > NESTED_MAX {
                return None;
            }
        }
        Some(())
    }

    fn count(&mut self, applied: usize) -> Option<()> {
        self.applied += applied;
        (self.applied <= APPLIED_MAX).then_some(())
    }
}

/// Counts the values in a value, itself included, and the levels that they are on.
pub(super) fn extent(value: &Json) -> (usize, usize) {
    let add = |(parts, levels): (usize, usize), part| {
        let (inner_parts, inner_levels) = extent(part);
        (parts + inner_parts, levels.max(1 + inner_levels))
    };
    match value {
        Json::Array(items) => items.iter().fold((1, 1), add),
        Json::Object(members) => members.values().fold((1, 1), add),
        _ => (1, 1),
    }
}

/// Estimates the memory that a copy of a value takes.
pub(super) fn bytes(value: &Json) -> usize {
    /// The first node of a map has room for eleven members.
    const MAP_BYTES: usize = 600;
    let inner = match value {
        Json::String(text) => text.len(),
        Json::Array(items) => items.iter().map(bytes).sum(),
        Json::Object(members) => {
            MAP_BYTES + members.iter().map(|(name, member)| name.len() + bytes(member)).sum::<usize>()
        }
        _ => 0,
    };
    size_of::<Json>() + inner
}
