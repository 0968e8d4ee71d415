//! Makes a read's answer comparable, by leaving out what changes by itself or has no order. Pure.

use std::cmp::Reverse;

use belay::{Escaped, Value};
use regex::Regex;

/// What the reads of a scene show at one time, in their order.
pub(super) type View = Vec<Value>;

#[derive(Debug, Default)]
pub(super) struct Filter {
    pub(super) only: Option<ValuePath>,
    pub(super) ignore: Vec<ValuePath>,
    pub(super) unordered: Vec<ValuePath>,
    pub(super) mask: Vec<Regex>,
}

/// Keys, indexes and `*`, from the top of an answer.
#[derive(Debug)]
pub(super) struct ValuePath(Vec<String>);

impl Filter {
    /// Gives `None` if the answer has nothing at `only`.
    pub(super) fn apply(&self, mut answer: Value) -> Option<Value> {
        for ValuePath(path) in &self.ignore {
            let Some((last, parent)) = path.split_last() else { continue };
            for holder in find(&mut answer, parent) {
                match holder {
                    Value::Object(members) => members.retain(|key, _| last != "*" && key != last),
                    // An element is blanked, so that the indexes of other paths stay right.
                    list => {
                        for item in find(list, std::slice::from_ref(last)) {
                            *item = Value::Null;
                        }
                    }
                }
            }
        }
        let mut answer = self.masked(answer);
        // The order of a list depends on the order within its elements, so the innermost go first.
        let mut unordered: Vec<_> = self.unordered.iter().collect();
        unordered.sort_by_key(|ValuePath(path)| Reverse(path.len()));
        for ValuePath(path) in unordered {
            for value in find(&mut answer, path) {
                sort(value);
            }
        }

        let Some(ValuePath(only)) = &self.only else { return Some(answer) };
        let mut found = find(&mut answer, only).into_iter().map(Value::take);
        // An empty list would make a misspelt path look like a part of the world that never changes.
        let first = found.next()?;
        Some(if only.iter().any(|step| step == "*") { [first].into_iter().chain(found).collect() } else { first })
    }

    pub(super) fn masked(&self, value: Value) -> Value {
        let mask = |text: String, mask: &Regex| mask.replace_all(&text, "*").into_owned();
        map_text(value, &|text| self.mask.iter().fold(text, mask))
    }
}

impl ValuePath {
    /// Takes `a.*.b` and `a.0`, also as contracts spell them: `$.a[*].b` and `a[0]`. `$` is the whole.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if text == "$" {
            return Ok(Self(Vec::new()));
        }
        let dotted = text.replace('[', ".").replace(']', "");
        let dotted =
            dotted.strip_prefix("$.").or(dotted.strip_prefix('.').filter(|_| text.starts_with('['))).unwrap_or(&dotted);
        let is_odd =
            |step: &str| step.is_empty() || step.trim() != step || step.contains(['"', '\'', '“', '”', '‘', '’']);
        if dotted.split('.').any(is_odd) || Escaped(text).to_string() != text {
            return Err(format!(
                "{text:?} is no path; write it like `items.*.updated_at`, or `$` for the whole answer"
            ));
        }
        Ok(Self(dotted.split('.').map(String::from).collect()))
    }

    pub(super) fn is_whole(&self) -> bool {
        self.0.is_empty()
    }
}

fn find<'a>(value: &'a mut Value, path: &[String]) -> Vec<&'a mut Value> {
    let Some((step, rest)) = path.split_first() else { return vec![value] };
    let below: Vec<_> = match value {
        Value::Object(members) => {
            let selected = members.iter_mut().filter(|(key, _)| step == "*" || *key == step);
            selected.map(|(_, member)| member).collect()
        }
        Value::Array(items) => {
            if step == "*" {
                items.iter_mut().collect()
            } else {
                step.parse().ok().and_then(|at: usize| items.get_mut(at)).into_iter().collect()
            }
        }
        _ => Vec::new(),
    };
    below.into_iter().flat_map(|value| find(value, rest)).collect()
}

fn sort(value: &mut Value) {
    match value {
        Value::Array(items) => items.sort_by_cached_key(Value::to_string),
        Value::String(text) => {
            let mut lines: Vec<_> = text.split('\n').collect();
            lines.sort_unstable();
            *text = lines.join("\n");
        }
        _ => {}
    }
}

/// Changes every text in a value. Keys stay, since two of them could become one.
pub(super) fn map_text(value: Value, change: &impl Fn(String) -> String) -> Value {
    match value {
        Value::String(text) => change(text).into(),
        Value::Array(items) => items.into_iter().map(|item| map_text(item, change)).collect(),
        Value::Object(members) => members.into_iter().map(|(key, member)| (key, map_text(member, change))).collect(),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use belay::json;

    use super::*;

    fn paths(texts: &[&str]) -> Vec<ValuePath> {
        texts.iter().map(|text| ValuePath::parse(text).unwrap()).collect()
    }

    #[test]
    fn what_is_ignored_or_masked_has_no_say_in_the_order() {
        let filter = Filter {
            only: paths(&["rows"]).pop(),
            ignore: paths(&["$.rows[*].at"]),
            unordered: paths(&["rows", "rows.*.tags", "rows.*.log"]),
            mask: vec![Regex::new(r"\d+ms").unwrap()],
        };
        let rows = json!([{ "at": 1, "tags": ["c", "b"] }, { "at": 2, "tags": ["d", "a"] }, { "log": "z 5ms\n9ms y" }]);
        let expected = json!([{ "log": "* y\nz *" }, { "tags": ["a", "d"] }, { "tags": ["b", "c"] }]);
        assert_eq!(filter.apply(json!({ "rows": rows, "took": 3 })), Some(expected));
        assert_eq!(filter.apply(json!({ "took": 3 })), None);
        let misspelt = Filter { only: Some(ValuePath(vec!["rowz".into(), "*".into()])), ..filter };
        assert_eq!(misspelt.apply(json!({ "rows": rows })), None);
    }

    #[test]
    fn a_path_that_could_match_nothing_is_refused() {
        for text in ["", "a..b", ".a", "a. b", "a[\"b\"]", "“a”", "a\u{200b}"] {
            assert!(ValuePath::parse(text).is_err(), "{text}");
        }
        assert_eq!(ValuePath::parse("[*].a[0]").unwrap().0, ["*", "a", "0"]);
    }
}
