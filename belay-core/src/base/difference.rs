//! Shows where two JSON values differ.

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;
use serde_json::Value;

use crate::base::escape::Escaped;
use crate::base::json;

/// The most differences that are listed for one comparison.
pub(crate) const DIFFERENCES_MAX: usize = 20;
const SHOWN_CHARS_MAX: usize = 60;

/// One place where the world is not as the ledger expects it. For a contract with `redact`, both
/// values are left out.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// The place, such as `$state.before.fields.name`.
    pub path: String,
    /// What should be there; `None` if nothing should.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<Value>,
    /// What is there; `None` if nothing is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub found: Option<Value>,
}

/// Adds the innermost places that differ, up to twenty in all.
pub(crate) fn collect(path: &str, expected: Option<&Value>, found: Option<&Value>, out: &mut Vec<Difference>) {
    if out.len() == DIFFERENCES_MAX {
        return;
    }
    match (expected, found) {
        (None, None) => {}
        (Some(expected), Some(found)) if json::same(expected, found) => {}
        (Some(Value::Object(expected)), Some(Value::Object(found))) => {
            for key in expected.keys().chain(found.keys()).collect::<BTreeSet<_>>() {
                collect(&format!("{path}.{}", key.escape_debug()), expected.get(key), found.get(key), out);
            }
        }
        (Some(Value::Array(expected)), Some(Value::Array(found))) if expected.len() == found.len() => {
            for (at, (expected, found)) in expected.iter().zip(found).enumerate() {
                collect(&format!("{path}[{at}]"), Some(expected), Some(found), out);
            }
        }
        _ => out.push(Difference { path: path.into(), expected: expected.cloned(), found: found.cloned() }),
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let brief = |value: &Option<Value>| {
            let text = value.as_ref().map_or_else(|| "nothing".into(), Value::to_string);
            let cut = text.char_indices().nth(SHOWN_CHARS_MAX).map(|(end, _)| format!("{}...", &text[..end]));
            cut.unwrap_or(text)
        };
        let line = match (&self.expected, &self.found) {
            (None, None) => format!("{} differs", self.path),
            (expected, found) => format!("{}: expected {}, found {}", self.path, brief(expected), brief(found)),
        };
        write!(f, "{}", Escaped(&line))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lines(expected: &Value, found: &Value) -> Vec<String> {
        let mut out = Vec::new();
        collect("$", Some(expected), Some(found), &mut out);
        out.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn the_innermost_places_are_named_and_null_is_not_nothing() {
        let found = lines(&json!({ "a": [1, 2], "b": null, "c": 1 }), &json!({ "a": [1, 3], "c": 1.0 }));
        assert_eq!(found, ["$.a[1]: expected 2, found 3", "$.b: expected null, found nothing"]);
    }

    #[test]
    fn differences_are_bounded_in_number_and_length() {
        assert_eq!(lines(&vec![0; 50].into(), &vec![1; 50].into()).len(), DIFFERENCES_MAX);
        assert_eq!(lines(&"é".repeat(99).into(), &1.into()), [format!("$: expected \"{}..., found 1", "é".repeat(59))]);
    }
}
