//! Works out a call's effects from its arguments and captures.

use std::sync::Arc;

use super::Contract;
use crate::base::effect::{Basis, Effect, EffectType, Measure, Money, Quantity};
use crate::base::exact::Json;
use crate::lang::expr::{EvalError, Expr, Path, Root, Scope, Template};

const CURRENCY_BYTES_MAX: usize = 16;

/// One of a contract's `effects`.
#[derive(Clone, Debug)]
pub(crate) struct EffectRule {
    pub(crate) kind: EffectType,
    pub(crate) resource: Arc<str>,
    pub(super) count: Option<Formula>,
    pub(super) recipients: Option<Formula>,
    /// The amount's value and its currency.
    pub(super) amount: Option<(Formula, Template)>,
    pub(super) basis: Basis,
}

/// How one quantity of an effect is worked out.
#[derive(Clone, Debug)]
pub(super) enum Formula {
    Fixed(Quantity),
    Expr(Expr),
    /// A redacted value, which may count only as the length of a list.
    Length(Expr),
    /// What the dry run of the contract's `sql` found.
    Rows,
}

impl EffectRule {
    pub(super) fn without_quantities(kind: EffectType, resource: &str) -> Self {
        Self { kind, resource: resource.into(), count: None, recipients: None, amount: None, basis: Basis::Contract }
    }

    fn formula(&self, measure: &Measure) -> Option<&Formula> {
        match measure {
            Measure::Count => self.count.as_ref(),
            Measure::Recipients => self.recipients.as_ref(),
            Measure::Amount(_) => self.amount.as_ref().map(|(value, _)| value),
        }
    }

    /// Says whether the contract gives this quantity. For an amount, the currency in `measure` is ignored.
    pub(crate) fn declares(&self, measure: &Measure) -> bool {
        self.formula(measure).is_some()
    }

    /// Lists every path that the effect's quantities read.
    pub(crate) fn paths(&self) -> impl Iterator<Item = &Path> {
        let formulas = self.count.iter().chain(&self.recipients).chain(self.amount.iter().map(|(value, _)| value));
        formulas.flat_map(Formula::paths).chain(self.amount.iter().flat_map(|(_, currency)| currency.paths()))
    }

    /// Returns the argument that a quantity comes from, which is what a caller can change.
    pub(crate) fn argument(&self, measure: &Measure) -> Option<&str> {
        self.formula(measure)?.paths().iter().filter(|path| path.root == Root::Args).find_map(|path| path.first_key())
    }

    /// Works out the effect for one call, and adds a message to `unknown` for each quantity that cannot be worked out.
    fn measure(&self, scope: &Scope<'_>, unknown: &mut Vec<String>) -> Effect {
        let mut note_unknown = |what: &str, error: EvalError| {
            // The size of a read matters only to a cap, and a cap checks for unknown quantities itself.
            if self.kind != EffectType::Read {
                unknown.push(format!("the {what} of \"{} {}\" is unknown: {error}", self.kind, self.resource));
            }
        };
        let amount = self.amount.as_ref().map(|(value, currency)| money(value, currency, scope));
        let amount = amount.and_then(|amount| amount.map_err(|error| note_unknown("amount", error)).ok());
        let [count, recipients] = [("count", &self.count), ("number of recipients", &self.recipients)]
            .map(|(what, formula)| formula.as_ref()?.eval(scope, true).map_err(|error| note_unknown(what, error)).ok());
        if self.count.is_none() && self.recipients.is_none() && self.amount.is_none() {
            note_unknown("size", EvalError::Invalid("the contract gives no count, amount or recipients".into()));
        }
        let uncounted = count.is_none() && matches!(self.count, Some(Formula::Rows));
        let basis = if uncounted { Basis::Contract } else { self.basis };
        let resource = self.resource.clone();
        Effect { amount, basis, count, estimate: basis == Basis::Contract, recipients, resource, kind: self.kind }
    }
}

impl Formula {
    pub(super) fn paths(&self) -> &[Path] {
        match self {
            Self::Fixed(_) | Self::Rows => &[],
            Self::Expr(expr) | Self::Length(expr) => expr.paths(),
        }
    }

    /// If `lists_count` is true, a list counts as its length.
    fn eval(&self, scope: &Scope<'_>, lists_count: bool) -> Result<Quantity, EvalError> {
        let expr = match self {
            Self::Fixed(quantity) => return Ok(*quantity),
            Self::Rows => {
                return match scope.rows {
                    Some(Ok(rows)) => Ok((*rows).into()),
                    Some(Err(why)) => Err(EvalError::Invalid(format!("the SQL dry run failed: {why}"))),
                    None => Err(EvalError::Invalid("no SQL dry run was made".into())),
                };
            }
            Self::Expr(expr) | Self::Length(expr) => expr,
        };
        let invalid = |what: &str| EvalError::Invalid(format!("`{expr}` is {what}"));
        match &*expr.eval(scope)? {
            Json::Array(items) if lists_count => Ok((items.len() as u64).into()),
            _ if matches!(self, Self::Length(_)) => Err(invalid("redacted, and not a list")),
            value => {
                let number = value.to_decimal().ok_or_else(|| invalid("not a number of at most 28 digits"))?;
                Quantity::new(number).ok_or_else(|| invalid("negative"))
            }
        }
    }
}

fn money(value: &Formula, currency: &Template, scope: &Scope<'_>) -> Result<Money, EvalError> {
    let currency = currency.fill(scope)?.as_str().and_then(currency_code);
    let currency = currency.ok_or_else(|| EvalError::Invalid("the currency is not a code such as EUR".into()))?;
    Ok(Money { currency, value: value.eval(scope, false)? })
}

/// Returns a currency's code in upper case, or `None` if `text` is no such code.
pub(crate) fn currency_code(text: &str) -> Option<String> {
    let plain = (1..=CURRENCY_BYTES_MAX).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    plain.then(|| text.to_ascii_uppercase())
}

impl Contract {
    /// Returns one effect for each rule, and what could not be worked out.
    pub(crate) fn measure(&self, scope: &Scope<'_>) -> (Vec<Effect>, Vec<String>) {
        let mut unknown = Vec::new();
        let effects = self.effects.iter().map(|rule| rule.measure(scope, &mut unknown)).collect();
        (effects, unknown)
    }

    /// Measures a call for its plan, in which a mutation that declares no effects is of unknown size.
    pub(crate) fn estimate_effects(&self, scope: &Scope<'_>, mutates: bool) -> (Vec<Effect>, Vec<String>) {
        let (effects, mut unknown) = self.measure(scope);
        if effects.is_empty() && mutates {
            unknown.push(format!("the contract of `{}` declares no effects", self.tool));
        }
        (effects, unknown)
    }
}
