//! What a call will do, in numbers.

use std::fmt;
use std::iter::Sum;
use std::ops::Add;
use std::sync::Arc;

use rust_decimal::Decimal;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::base::exact;

/// The kind of thing that a call does.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EffectType {
    /// Makes something new.
    Create,
    /// Changes something.
    Update,
    /// Removes something.
    Delete,
    /// Sends a message.
    Send,
    /// Moves money.
    Spend,
    /// Runs something.
    Execute,
    /// Changes nothing.
    Read,
}

/// Where an effect's numbers come from, weakest first.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Basis {
    /// The contract and the arguments alone.
    Contract,
    /// A capture.
    DryRun,
    /// The contract's `sql`, run in a transaction that was rolled back.
    SqlSimulator,
    /// The tool's own preview mode.
    NativeDryRun,
}

/// One thing that a call will do. A quantity is `None` if it is undeclared or unknown.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Effect {
    /// How much money.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<Money>,
    /// Where the numbers come from.
    pub basis: Basis,
    /// How many things.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<Quantity>,
    /// Whether the numbers come from the contract and the arguments alone, with nothing read from a tool.
    pub estimate: bool,
    /// How many people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recipients: Option<Quantity>,
    /// What it is done to.
    pub resource: Arc<str>,
    /// What is done.
    #[serde(rename = "type")]
    pub kind: EffectType,
}

/// An amount in one currency.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Money {
    /// The currency's code, in upper case.
    pub currency: String,
    /// The amount.
    pub value: Quantity,
}

/// An exact decimal that is never negative. In JSON it is text, such as `"19.99"`.
#[derive(Clone, Copy, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct Quantity(Decimal);

impl Quantity {
    pub(crate) fn new(number: Decimal) -> Option<Self> {
        (number >= Decimal::ZERO).then(|| Self(number.abs()))
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        exact::decimal_text(text).and_then(Self::new)
    }

    /// Subtracts, and stops at zero.
    pub(crate) fn minus(self, other: Self) -> Self {
        Self::new(self.0.saturating_sub(other.0)).unwrap_or_default()
    }

    pub(crate) fn decimal(self) -> Decimal {
        self.0
    }

    /// Returns the nearest float.
    pub fn to_f64(self) -> f64 {
        f64::try_from(self.0).unwrap_or(f64::MAX)
    }
}

impl From<u64> for Quantity {
    fn from(number: u64) -> Self {
        Self(number.into())
    }
}

/// Saturates, so that a total which overflows is still over every cap.
impl Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sum for Quantity {
    fn sum<I: Iterator<Item = Self>>(quantities: I) -> Self {
        quantities.fold(Self::default(), Add::add)
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.normalize().fmt(f)
    }
}

impl fmt::Debug for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&String::deserialize(deserializer)?)
            .ok_or_else(|| de::Error::custom("expected a decimal, 0 or more"))
    }
}

impl fmt::Display for EffectType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Reads like "delete 512 crm.record" or "spend 19.99 EUR on shop.card".
impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.amount, self.count) {
            (Some(amount), _) => write!(f, "{} {} {} on {}", self.kind, amount.value, amount.currency, self.resource)?,
            (None, Some(count)) => write!(f, "{} {count} {}", self.kind, self.resource)?,
            (None, None) => write!(f, "{} {}", self.kind, self.resource)?,
        }
        if let Some(count) = self.recipients {
            let plural = if count == 1.into() { "" } else { "s" };
            write!(f, " to {count} recipient{plural}")?;
        }
        Ok(())
    }
}

/// Whether a tool's calls can be undone.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reversibility {
    /// Always. The contract has an `undo`.
    Reversible,
    /// While its `conditions` hold.
    Conditional,
    /// Never.
    #[default]
    Irreversible,
}

/// Which of an effect's quantities is meant.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Measure {
    Count,
    Recipients,
    /// In this currency.
    Amount(String),
}

impl Measure {
    /// Returns this quantity of an effect, or `None` if it is undeclared, unknown or in another currency.
    pub(crate) fn of(&self, effect: &Effect) -> Option<Quantity> {
        match self {
            Self::Count => effect.count,
            Self::Recipients => effect.recipients,
            Self::Amount(currency) => {
                effect.amount.as_ref().filter(|money| money.currency == *currency).map(|money| money.value)
            }
        }
    }
}
