//! Shows where two JSON values differ.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::escape::Escaped;
use crate::base::exact::Json;

/// The most differences that are listed for one comparison.
pub(crate) const DIFFERENCES_MAX: usize = 20;
const SHOWN_CHARS_MAX: usize = 60;

/// One place where the world is not as the ledger expects it. For a contract with `redact`, both
/// values are left out.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(from = "WrittenDifference")]
#[non_exhaustive]
pub struct Difference {
    /// The place, such as `$state.before.fields.name`.
    pub path: String,
    /// What should be there; `None` if nothing should.
    #[serde(skip)]
    pub expected: Option<Value>,
    /// What is there; `None` if nothing is.
    #[serde(skip)]
    pub found: Option<Value>,
    /// `expected`, with its order and its digits.
    #[serde(rename = "expected", skip_serializing_if = "Option::is_none")]
    pub exact_expected: Option<Json>,
    /// `found`, with its order and its digits.
    #[serde(rename = "found", skip_serializing_if = "Option::is_none")]
    pub exact_found: Option<Json>,
}

#[derive(Deserialize)]
struct WrittenDifference {
    path: String,
    #[serde(default, deserialize_with = "super::exact::present")]
    expected: Option<Json>,
    #[serde(default, deserialize_with = "super::exact::present")]
    found: Option<Json>,
}

impl From<WrittenDifference> for Difference {
    fn from(WrittenDifference { path, expected, found }: WrittenDifference) -> Self {
        Self::new(path, expected.as_ref(), found.as_ref())
    }
}

impl Difference {
    pub(crate) fn new(path: String, expected: Option<&Json>, found: Option<&Json>) -> Self {
        Self {
            path,
            expected: expected.map(Json::to_value),
            found: found.map(Json::to_value),
            exact_expected: expected.cloned(),
            exact_found: found.cloned(),
        }
    }
}

/// Adds the innermost places that differ, up to twenty in all.
pub(crate) fn collect(path: &str, expected: Option<&Json>, found: Option<&Json>, out: &mut Vec<Difference>) {
    if out.len() == DIFFERENCES_MAX {
        return;
    }
    match (expected, found) {
        (None, None) => {}
        (Some(expected), Some(found)) if expected.is_same(found) => {}
        (Some(Json::Object(expected)), Some(Json::Object(found))) => {
            for key in expected.keys().chain(found.keys()).collect::<BTreeSet<_>>() {
                collect(&format!("{path}.{}", key.escape_debug()), expected.get_exact(key), found.get_exact(key), out);
            }
        }
        (Some(Json::Array(expected)), Some(Json::Array(found))) if expected.len() == found.len() => {
            for (at, (expected, found)) in expected.iter().zip(found).enumerate() {
                collect(&format!("{path}[{at}]"), Some(expected), Some(found), out);
            }
        }
        _ => out.push(Difference::new(path.into(), expected, found)),
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let brief = |value: &Option<Json>| {
            let text = value.as_ref().map_or_else(|| "nothing".into(), Json::to_string);
            let cut = text.char_indices().nth(SHOWN_CHARS_MAX).map(|(end, _)| format!("{}...", &text[..end]));
            cut.unwrap_or(text)
        };
        let line = match (&self.exact_expected, &self.exact_found) {
            (None, None) => format!("{} differs", self.path),
            (expected, found) => format!("{}: expected {}, found {}", self.path, brief(expected), brief(found)),
        };
        write!(f, "{}", Escaped(&line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::exact::json;

    fn lines(expected: &Json, found: &Json) -> Vec<String> {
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
        assert_eq!(lines(&json!(vec![0; 50]), &json!(vec![1; 50])).len(), DIFFERENCES_MAX);
        assert_eq!(lines(&"é".repeat(99).into(), &json!(1)), [format!("$: expected \"{}..., found 1", "é".repeat(59))]);
    }
}
