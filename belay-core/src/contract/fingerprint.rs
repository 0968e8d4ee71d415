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

/// Returns a contract without the words that are only there to be read, so that editing those changes nothing that
/// depends on the contract. Returns `None` if it has no such words.
pub(super) fn terms(written: &Value) -> Option<Value> {
    let mut terms = written.clone();
    let members = terms.as_object_mut()?;
    // A tool definition has a `description`, where a contract has a `summary`.
    for key in ["summary", "description", "provenance"] {
        members.remove(key);
    }
    for key in ["input_schema", "output_schema"] {
        members.get_mut(key).into_iter().for_each(remove_annotations);
    }
    (terms != *written).then_some(terms)
}

fn remove_annotations(schema: &mut Value) {
    match schema {
        Value::Object(members) => {
            // A property that has one of these names is described by a schema, and not by text.
            members.retain(|key, member| !(member.is_string() && matches!(key.as_str(), "description" | "title")));
            let subschemas = members.iter_mut().filter(|(key, _)| !matches!(key.as_str(), "const" | "enum"));
            subschemas.for_each(|(_, member)| remove_annotations(member));
        }
        Value::Array(items) => items.iter_mut().for_each(remove_annotations),
        _ => {}
    }
}
