//! The RFC 8785 form of one contract. Its SHA-256 is the contract's fingerprint.

use serde_json::Value;

use crate::lang::source::{Diagnostic, Located as _};

pub(crate) fn canonical(written: &Value) -> Result<String, Diagnostic> {
    check_numbers(written)?;
    serde_json_canonicalizer::to_string(written).map_err(|error| Diagnostic::new(error.to_string()))
}

/// Refuses the numbers that RFC 8785 would silently round. It turns every number into a double, so from 2^53 on two
/// contracts could share a fingerprint. From 1e21 on it writes an exponent, which nobody takes for an exact integer, so
/// those numbers are allowed.
pub(super) fn check_numbers(value: &Value) -> Result<(), Diagnostic> {
    match value {
        Value::Number(number) if number.as_f64().is_none_or(|float| (2_f64.powi(53)..1e21).contains(&float.abs())) => {
            Err(Diagnostic::new("a fingerprint would round this number; keep integers within ±9007199254740991"))
        }
        Value::Array(items) => items.iter().enumerate().try_for_each(|(at, item)| check_numbers(item).at(at)),
        Value::Object(members) => members.iter().try_for_each(|(key, member)| check_numbers(member).at(key.as_str())),
        _ => Ok(()),
    }
}
