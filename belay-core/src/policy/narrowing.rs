//! Works out how far an argument must be narrowed for a call to pass a limit.
//!
//! A limit is in the effect's unit, and the argument may be in another, as with `$args.cents / 100`.
//! So a value is estimated and the call is measured again with it. No value is advised untried.

use rust_decimal::Decimal;

use super::Case;
use crate::base::effect::{Measure, Quantity};
use crate::base::exact::Json;
use crate::contract::EffectRule;
use crate::lang::expr::{Path, Root, Segment};
use crate::model::verdict::Dimension;

/// What would let a call through.
pub(super) struct Narrowing {
    limit: Quantity,
    /// The argument to narrow, as a dotted path, if one can be named.
    argument: Option<String>,
    /// The largest value that passes, in the unit of the argument if there is one.
    at_most: Option<Quantity>,
}

/// The quantity that a rule limits: one measure, added up over some of a contract's effects.
struct CappedTotal<'a> {
    case: &'a Case<'a>,
    measure: &'a Measure,
    /// Picks the effects that are added up.
    counts: &'a dyn Fn(&EffectRule) -> bool,
}

impl Narrowing {
    /// `counts` picks the effects that add up to more than `limit`.
    pub(super) fn find(
        case: &Case<'_>,
        measure: &Measure,
        limit: Quantity,
        counts: impl Fn(&EffectRule) -> bool,
    ) -> Self {
        let rules = || case.contract.effects.iter().filter(|rule| counts(rule));
        let Some(first) = rules().find_map(|rule| rule.argument(measure)) else {
            return Self { limit, argument: None, at_most: Some(limit) };
        };
        if limit == Quantity::default() {
            return Self { limit, argument: Some(first.into()), at_most: Some(limit) };
        }
        let total = CappedTotal { case, measure, counts: &counts };
        let paths = rules().flat_map(EffectRule::paths);
        let mut paths = paths.filter(|path| path.root == Root::Args && path.first_key() == Some(first));
        let found = paths.find_map(|path| {
            let keys = leading_keys(path);
            Some((keys.join("."), total.largest_passing(&keys, limit.decimal())?))
        });
        let (argument, at_most) = found.unzip();
        Self { limit, argument, at_most }
    }

    /// `limit` is the limit with its unit, such as "100 EUR".
    pub(super) fn advice(&self, limit: &str) -> String {
        match (&self.argument, self.at_most) {
            (Some(argument), Some(at_most)) if at_most != self.limit => {
                format!("narrow `{argument}` to at most {at_most}")
            }
            (Some(argument), _) => format!("narrow `{argument}` to at most {limit}"),
            (None, _) => format!("narrow the request to at most {limit}"),
        }
    }

    /// Writes the argument and its limit into a rule's finding.
    pub(super) fn describe(self, dimension: &mut Dimension) {
        dimension.argument = self.argument;
        dimension.at_most = self.at_most;
    }
}

impl CappedTotal<'_> {
    /// Returns the largest size of the argument at `keys` that keeps the total within `limit`, if
    /// the total grows in step with it.
    fn largest_passing(&self, keys: &[&str], limit: Decimal) -> Option<Quantity> {
        let given = keys.iter().try_fold(self.case.scope.args, |value, key| value.get(key))?;
        let size = match given {
            // How many of a list's items fit an amount depends on which ones are kept.
            Json::Array(_) if matches!(self.measure, Measure::Amount(_)) => return None,
            Json::Array(items) => items.len().into(),
            number => number.to_decimal()?,
        };
        let total_at = |size| self.with_argument(keys, resized(given, size)?);
        let base = total_at(Decimal::ZERO)?;
        let growth = total_at(size)?.checked_sub(base)?;
        let room = limit.checked_sub(base)?;
        // An amount that is the argument itself may be given to the cent. Otherwise the argument
        // keeps its own precision, so that a number of cents stays whole.
        let is_amount_itself = growth == size && matches!(self.measure, Measure::Amount(_));
        let places = if is_amount_itself { room.scale().max(size.scale()) } else { size.scale() };
        let estimate = room.checked_mul(size)?.checked_div(growth)?.trunc_with_scale(places);
        let next = estimate.checked_add(Decimal::try_new(1, places).ok()?)?;
        let is_largest = total_at(estimate)? <= limit && total_at(next)? > limit;
        Quantity::new(estimate).filter(|_| is_largest)
    }

    fn with_argument(&self, keys: &[&str], value: Json) -> Option<Decimal> {
        let mut args = self.case.scope.args.clone();
        *keys.iter().try_fold(&mut args, |value, key| value.get_mut(key))? = value;
        let mut scope = self.case.scope.clone();
        scope.args = &args;
        let (effects, _) = self.case.contract.measure(&scope);
        let counted = self.case.contract.effects.iter().zip(&effects).filter(|(rule, _)| (self.counts)(rule));
        let total: Option<Quantity> = counted.map(|(_, effect)| self.measure.of(effect)).sum();
        total.map(Quantity::decimal)
    }
}

/// Returns the keys of a path, up to its first index or `[*]`.
fn leading_keys(path: &Path) -> Vec<&str> {
    let keys = path.segments.iter().map_while(|segment| match segment {
        Segment::Key(key) => Some(key.as_str()),
        Segment::Index(_) | Segment::Every => None,
    });
    keys.collect()
}

/// Returns an argument like `given` with another size: a list is cut to that length, and a number is replaced.
fn resized(given: &Json, size: Decimal) -> Option<Json> {
    match given {
        Json::Array(items) => Some(items.get(..usize::try_from(size).ok()?)?.to_vec().into()),
        Json::String(_) => Some(size.to_string().into()),
        _ => Some(Json::from(size)),
    }
}
