//! Says where two views differ. Pure.
//!
//! Lists and lines are matched by content and not by position, so one lost element is one difference.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use belay::{Value, json};
use serde::Serialize;

use super::samples::Read;
use crate::redact::Redactor;

const DIFFERENCES_MAX: usize = 20;
const SHOWN_CHARS_MAX: usize = 300;

/// One place at which two views differ. Values are JSON, cut to a length that suits a report.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub(super) struct ViewDifference {
    read: String,
    path: String,
    before: Option<String>,
    after: Option<String>,
}

/// With no redactor, only the reads' names are given: a key can be a secret as well as a value.
pub(super) fn between(
    reads: &[Read],
    before: &[Value],
    after: &[Value],
    redactor: Option<&Redactor>,
) -> Vec<ViewDifference> {
    let mut all = Vec::new();
    for (at, (read, (before, after))) in reads.iter().zip(before.iter().zip(after)).enumerate() {
        let read = format!("read {}, {}", at + 1, read.call.tool);
        match redactor {
            Some(redactor) => Collector { read, redactor, all: &mut all }.compare("$", Some(before), Some(after)),
            None if before != after => all.push(ViewDifference { read, path: "$".into(), before: None, after: None }),
            None => {}
        }
    }
    all
}

struct Collector<'a> {
    read: String,
    redactor: &'a Redactor,
    all: &'a mut Vec<ViewDifference>,
}

impl Collector<'_> {
    fn compare(&mut self, path: &str, before: Option<&Value>, after: Option<&Value>) {
        match (before, after) {
            _ if before == after => {}
            (Some(Value::Object(before)), Some(Value::Object(after))) => {
                for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
                    self.compare(&format!("{path}.{key}"), before.get(key), after.get(key));
                }
            }
            (Some(Value::Array(before)), Some(Value::Array(after))) => self.lists(path, before, after, true),
            (Some(Value::String(before)), Some(Value::String(after)))
                if before.contains('\n') || after.contains('\n') =>
            {
                let [before, after] = [before, after].map(|text| text.split('\n').map(Value::from).collect::<Vec<_>>());
                self.lists(path, &before, &after, false);
            }
            _ => self.push(path, before, after),
        }
    }

    fn lists(&mut self, path: &str, before: &[Value], after: &[Value], indexed: bool) {
        match (unmatched(before, after).as_slice(), unmatched(after, before).as_slice()) {
            ([], []) => self.push(&format!("{path} (its order)"), Some(&json!(before)), Some(&json!(after))),
            ([(at, old)], [(_, new)]) if indexed => self.compare(&format!("{path}[{at}]"), Some(old), Some(new)),
            ([(_, old)], [(_, new)]) => self.push(path, Some(old), Some(new)),
            (lost, added) => {
                for (_, item) in lost {
                    self.push(path, Some(item), None);
                }
                for (_, item) in added {
                    self.push(path, None, Some(item));
                }
            }
        }
    }

    fn push(&mut self, path: &str, before: Option<&Value>, after: Option<&Value>) {
        if self.all.len() < DIFFERENCES_MAX {
            // The redactor gets the path as a key, so that it can recognise a value under a name such as `password`.
            let shown = |value: &Value| {
                let keyed = self.redactor.value(&json!({ path: value }));
                keyed.as_object().and_then(|keyed| keyed.values().next()).map(|value| brief(&value.to_string()))
            };
            let [before, after] = [before, after].map(|value| value.and_then(shown));
            self.all.push(ViewDifference {
                read: self.read.clone(),
                path: brief(&self.redactor.text(path)),
                before,
                after,
            });
        }
    }
}

/// Returns the elements of `list` that `other` lacks, or has fewer of, with their positions.
fn unmatched<'a>(list: &'a [Value], other: &[Value]) -> Vec<(usize, &'a Value)> {
    let mut spare: HashMap<&Value, usize> = HashMap::new();
    for item in other {
        *spare.entry(item).or_default() += 1;
    }
    let mut unmatched = Vec::new();
    for (at, item) in list.iter().enumerate() {
        match spare.get_mut(item) {
            Some(count) if *count > 0 => *count -= 1,
            _ => unmatched.push((at, item)),
        }
    }
    unmatched
}

pub(super) fn brief(text: &str) -> String {
    text.char_indices().nth(SHOWN_CHARS_MAX).map_or_else(|| text.into(), |(end, _)| format!("{}...", &text[..end]))
}

impl fmt::Display for ViewDifference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { read, path, before, after } = self;
        match (before, after) {
            (Some(before), Some(after)) => write!(f, "{read}: {path} was {before}, and is {after}"),
            (Some(before), None) => write!(f, "{read}: {path} lost {before}"),
            (None, Some(after)) => write!(f, "{read}: {path} gained {after}"),
            (None, None) => write!(f, "{read}: it differs; values are left out, as a contract has `redact`"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lines(before: Value, after: Value) -> Vec<String> {
        let mut all = Vec::new();
        Collector { read: "r".into(), redactor: &Redactor::new([]), all: &mut all }.compare(
            "$",
            Some(&before),
            Some(&after),
        );
        all.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn lists_and_lines_differ_by_their_content_and_then_by_their_order() {
        assert_eq!(lines(json!([1, 2, 2, 3]), json!([1, 2, 3])), ["r: $ lost 2"]);
        assert_eq!(lines(json!([0, { "a": 1 }]), json!([0, { "a": null }])), ["r: $[1].a was 1, and is null"]);
        assert_eq!(lines(json!("a\nb"), json!("a\nc\nb")), ["r: $ gained \"c\""]);
        assert_eq!(lines(json!([1, 2]), json!([2, 1])), ["r: $ (its order) was [1,2], and is [2,1]"]);
        assert_eq!(lines(json!(vec![0; 50]), json!([])).len(), DIFFERENCES_MAX);
    }
}
