//! A JSON number with all of its digits.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;

use rust_decimal::Decimal;

/// A number as it was written, however long. It displays as that text.
#[derive(Clone)]
pub struct Number(Repr);

#[derive(Clone)]
enum Repr {
    Unsigned(u64),
    Negative(i64),
    /// Finite. It is written as Python writes it.
    Float(f64),
    /// Any other text that JSON allows for a number.
    Literal(Box<str>),
}

/// A number's value, as `0.digits × 10^exponent`. `digits` has no zero at either end, so zero has none at all.
#[derive(Eq, PartialEq)]
struct Scientific {
    is_negative: bool,
    digits: String,
    exponent: i64,
}

impl Number {
    /// Returns it if it is written as an integer, and fits.
    pub fn as_u64(&self) -> Option<u64> {
        if let Repr::Unsigned(number) = self.0 { Some(number) } else { None }
    }

    /// Returns it if it is written as an integer, and fits.
    pub fn as_i64(&self) -> Option<i64> {
        match self.0 {
            Repr::Unsigned(number) => number.try_into().ok(),
            Repr::Negative(number) => Some(number),
            Repr::Float(_) | Repr::Literal(_) => None,
        }
    }

    /// Returns the nearest float, which is infinite for a number beyond their range.
    pub fn to_f64(&self) -> f64 {
        match &self.0 {
            Repr::Unsigned(number) => *number as f64,
            Repr::Negative(number) => *number as f64,
            Repr::Float(number) => *number,
            Repr::Literal(text) => text.parse().unwrap_or(f64::NAN),
        }
    }

    /// Takes text that is a number in JSON's grammar.
    pub(super) fn from_literal(text: &str) -> Self {
        Self(match (text.parse(), text.parse()) {
            (Ok(number), _) => Repr::Unsigned(number),
            (_, Ok(number @ ..0)) => Repr::Negative(number),
            _ => Repr::Literal(text.into()),
        })
    }

    pub(crate) fn from_f64(number: f64) -> Option<Self> {
        number.is_finite().then_some(Self(Repr::Float(number)))
    }

    pub(super) fn from_decimal(number: Decimal) -> Self {
        Self::from_literal(&number.normalize().to_string())
    }

    /// Returns the exact value, or `None` if that has more than 28 digits.
    pub(crate) fn to_decimal(&self) -> Option<Decimal> {
        match self.0 {
            Repr::Unsigned(number) => Some(number.into()),
            Repr::Negative(number) => Some(number.into()),
            Repr::Float(_) | Repr::Literal(_) => self.scientific().to_decimal(),
        }
    }

    /// Returns the text of a number that no primitive spells in that way.
    pub(super) fn literal(&self) -> Option<&str> {
        if let Repr::Literal(text) = &self.0 { Some(text) } else { None }
    }

    pub(crate) fn is_zero(&self) -> bool {
        self.compare(&0_u64.into()).is_eq()
    }

    /// Says whether its value is whole, however it is written.
    pub(crate) fn is_whole(&self) -> bool {
        self.is_short_integer() || self.scientific().is_whole()
    }

    fn is_short_integer(&self) -> bool {
        matches!(self.0, Repr::Unsigned(_) | Repr::Negative(_))
    }

    pub(super) fn is_long_integer(&self) -> bool {
        self.literal().is_some_and(|text| text != "-0" && !text.contains(['.', 'e', 'E']))
    }

    /// Says whether a `serde_json::Number` holds it, and the canonical form of that is this spelling.
    pub(super) fn is_plain(&self) -> bool {
        self.literal().is_none_or(|text| Self::from_f64(self.to_f64()).is_some_and(|float| float.to_string() == text))
    }

    /// Returns `5` for `5.0`, and `None` for a number that is not whole or is written as an integer.
    pub(crate) fn as_plain_integer(&self) -> Option<Self> {
        if self.is_short_integer() {
            return None;
        }
        let whole = self.to_decimal().filter(Decimal::is_integer)?;
        i64::try_from(whole).ok().map(Self::from)
    }

    /// Returns the nearest float, or `None` if there is none or it has this very value.
    pub(crate) fn rounded(&self) -> Option<Self> {
        self.literal()?;
        Self::from_f64(self.to_f64()).filter(|float| float.compare(self).is_ne())
    }

    /// Returns `1.5` for `1.50`, and a number with more digits than a float as it was written.
    pub(crate) fn to_plain_text(&self) -> String {
        let is_float = !self.is_long_integer() && self.canonical().literal().is_none();
        if is_float { self.canonical().to_string() } else { self.to_string() }
    }

    /// Orders two numbers by their exact values.
    pub(crate) fn compare(&self, other: &Self) -> Ordering {
        match (&self.0, &other.0) {
            (Repr::Unsigned(a), Repr::Unsigned(b)) => a.cmp(b),
            (Repr::Negative(a), Repr::Negative(b)) => a.cmp(b),
            (Repr::Negative(_), Repr::Unsigned(_)) => Ordering::Less,
            (Repr::Unsigned(_), Repr::Negative(_)) => Ordering::Greater,
            // Adding zero makes -0 plain 0.
            (Repr::Float(a), Repr::Float(b)) => (a + 0.0).total_cmp(&(b + 0.0)),
            _ => self.scientific().compare(&other.scientific()),
        }
    }

    /// Returns one spelling for all the numbers that are equal to this one. It is Python's, if a float has the value.
    pub(super) fn canonical(&self) -> Cow<'_, Self> {
        if self.literal().is_none() {
            return Cow::Borrowed(self);
        }
        let float = Self::from_f64(self.to_f64()).filter(|float| float.compare(self).is_eq());
        Cow::Owned(float.unwrap_or_else(|| {
            let Scientific { is_negative, digits, exponent } = self.scientific();
            let sign = if is_negative { "-" } else { "" };
            Self(Repr::Literal(format!("{sign}0.{digits}e{exponent}").into()))
        }))
    }

    fn scientific(&self) -> Scientific {
        match &self.0 {
            Repr::Float(number) => Scientific::of_float(*number),
            Repr::Literal(text) => Scientific::of(text),
            Repr::Unsigned(_) | Repr::Negative(_) => Scientific::of(&self.to_string()),
        }
    }
}

impl Scientific {
    fn of(text: &str) -> Self {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let padded = [whole, fraction].concat();
        let digits = padded.trim_matches('0');
        if digits.is_empty() {
            return Self { is_negative: false, digits: String::new(), exponent: 0 };
        }
        let leading_zeros = padded.len() - padded.trim_start_matches('0').len();
        let shift = whole.len() as i64 - leading_zeros as i64;
        let exponent = exponent.parse::<i64>().unwrap_or(0).saturating_add(shift);
        Self { is_negative: mantissa.starts_with('-'), digits: digits.into(), exponent }
    }

    fn of_float(number: f64) -> Self {
        // serde_json finds the same shortest digits as Python, ties included, which `{:e}` does not.
        Self::of(&serde_json::to_string(&number).unwrap_or_default())
    }

    fn is_whole(&self) -> bool {
        self.exponent >= self.digits.len() as i64
    }

    fn compare(&self, other: &Self) -> Ordering {
        let magnitude = |number: &Self| (!number.digits.is_empty(), number.exponent);
        let by_size = magnitude(self).cmp(&magnitude(other)).then_with(|| self.digits.cmp(&other.digits));
        match (self.is_negative, other.is_negative) {
            (false, false) => by_size,
            (true, true) => by_size.reverse(),
            (is_negative, other_is_negative) => other_is_negative.cmp(&is_negative),
        }
    }

    fn to_decimal(&self) -> Option<Decimal> {
        if self.digits.is_empty() {
            return Some(Decimal::ZERO);
        }
        let zeros = self.exponent.checked_sub(self.digits.len() as i64)?;
        let digits: i128 = self.digits.parse().ok()?;
        let mantissa = digits.checked_mul(10_i128.checked_pow(zeros.max(0).try_into().ok()?)?)?;
        let scale = zeros.min(0).unsigned_abs().try_into().ok()?;
        Decimal::try_from_i128_with_scale(if self.is_negative { -mantissa } else { mantissa }, scale).ok()
    }
}

/// Reads text that spells a number in plain digits. Returns `None` if a decimal cannot hold it.
pub(crate) fn decimal_text(text: &str) -> Option<Decimal> {
    let plain = text.strip_prefix('-').unwrap_or(text).bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    // The length keeps a long run of zeros from costing time or stack.
    if !plain || text.len() > 64 {
        return None;
    }
    Some(Decimal::from_str_exact(text).ok()?.normalize())
}

/// Writes a float as Python's `repr` does.
fn write_float(number: f64, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let Scientific { digits, exponent, .. } = Scientific::of_float(number);
    let sign = if number.is_sign_negative() { "-" } else { "" };
    let power = exponent - 1;
    let width = power.unsigned_abs() as usize;
    match (digits.split_at_checked(1), power) {
        (None, _) => write!(f, "{sign}0.0"),
        (_, -4..0) => write!(f, "{sign}0.{:0<zeros$}{digits}", "", zeros = width - 1),
        (_, 0..16) => match digits.split_at_checked(width + 1).filter(|(_, fraction)| !fraction.is_empty()) {
            Some((whole, fraction)) => write!(f, "{sign}{whole}.{fraction}"),
            None => write!(f, "{sign}{digits:0<places$}.0", places = width + 1),
        },
        (Some((first, "")), _) => write!(f, "{sign}{first}e{power:+03}"),
        (Some((first, rest)), _) => write!(f, "{sign}{first}.{rest}e{power:+03}"),
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.is_short_integer() == other.is_short_integer() && self.compare(other).is_eq()
    }
}

impl From<u64> for Number {
    fn from(number: u64) -> Self {
        Self(Repr::Unsigned(number))
    }
}

impl From<i64> for Number {
    fn from(number: i64) -> Self {
        Self(u64::try_from(number).map_or(Repr::Negative(number), Repr::Unsigned))
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Repr::Unsigned(number) => write!(f, "{number}"),
            Repr::Negative(number) => write!(f, "{number}"),
            Repr::Float(number) => write_float(*number, f),
            Repr::Literal(text) => f.write_str(text),
        }
    }
}

impl fmt::Debug for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
