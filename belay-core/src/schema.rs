//! JSON Schemas for arguments and results. A reference never leads outside the schema.

use std::sync::Arc;

use jsonschema::paths::{Location, LocationSegment};
use jsonschema::{PatternOptions, ValidationError, Validator};
use percent_encoding::percent_decode_str;
use serde::Serialize;
use serde_json::Value;

use crate::json::{self, Sorted};
use crate::limits::Bound;

const BOUND: Bound = Bound { name: "the limit on a schema", bytes: 1 << 20, depth: 64 };
const ISSUES_SHOWN_MAX: usize = 5;
/// Only a pattern with a look-around or a back-reference backtracks. The others take linear time.
const BACKTRACKS_MAX: usize = 100_000;
const ISSUES_MAX: usize = 32;
const EXPLAINED_VALUES_MAX: usize = 50_000;
const REFERRED_RULES_MAX: usize = 250_000;
const TEXT_BYTES_MAX: usize = 400;

/// One place where a value does not fit a schema. It never holds the value.
#[derive(Clone, Debug, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct SchemaIssue {
    /// The keys and indexes that lead to the value.
    pub instance_path: Vec<Value>,
    /// Those that lead to the rule.
    pub schema_path: Vec<Value>,
    /// The rule's keyword, or `maxIssues` in the entry that ends a list of more than 32.
    pub validator: String,
    /// What is wrong.
    pub message: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Schema(Arc<(Validator, Value)>);

impl Schema {
    /// For a tool's own schema, which is read as its dialect says.
    pub(crate) fn compile(schema: &Value) -> Result<Self, String> {
        Self::build(schema, false)
    }

    /// For a contract's schema: whoever writes a `format` there means it as a rule.
    pub(crate) fn with_formats(schema: &Value) -> Result<Self, String> {
        Self::build(schema, true)
    }

    pub(crate) fn written(&self) -> Value {
        self.0.1.clone()
    }

    fn build(schema: &Value, formats: bool) -> Result<Self, String> {
        json::write_bounded(&Sorted::new(schema, BOUND.depth), BOUND).map_err(|_| {
            format!("the schema is over {} bytes or {} levels deep; simplify it", BOUND.bytes, BOUND.depth)
        })?;
        if refers_to_too_much(schema) {
            return Err(format!("its `$ref`s go in a circle, or make over {REFERRED_RULES_MAX} rules; simplify it"));
        }
        let options = jsonschema::options()
            .offline()
            .with_pattern_options(PatternOptions::fancy_regex().backtrack_limit(BACKTRACKS_MAX));
        let options = if formats { options.should_validate_formats(true) } else { options };
        let validator = options.build(schema).map_err(|error| {
            let remedy = match error.kind() {
                jsonschema::error::ValidationErrorKind::Referencing(_) => "copy what it refers to into `$defs`",
                _ => "correct it",
            };
            format!("this is not a usable JSON Schema ({}); {remedy}", place(&error, &error.to_string()))
        })?;
        Ok(Self(Arc::new((validator, schema.clone()))))
    }

    /// The error names places and rules, and never a value, which may be a secret.
    pub(crate) fn check(&self, value: &Value) -> Result<(), String> {
        if self.0.0.is_valid(value) {
            return Ok(());
        }
        let errors = self.errors(value, ISSUES_SHOWN_MAX);
        if errors.is_empty() {
            return Err(format!(
                "it has more than {EXPLAINED_VALUES_MAX} parts, too many to say which; try with fewer"
            ));
        }
        let issues = errors.iter().map(|issue| place(issue, &issue.masked_with("the value").to_string()));
        Err(issues.collect::<Vec<_>>().join("; "))
    }

    /// The validator gathers all errors before it gives any, at some 400 bytes each. So of a large value only the
    /// first is asked for, and none under a schema with alternatives, where that one would hold all the others.
    fn errors<'a>(&'a self, value: &'a Value, count: usize) -> Vec<ValidationError<'a>> {
        let (validator, written) = &*self.0;
        if parts(value).nth(EXPLAINED_VALUES_MAX).is_none() {
            validator.iter_errors(value).take(count).collect()
        } else if parts(written).any(|part| part.get("anyOf").or(part.get("oneOf")).is_some()) {
            Vec::new()
        } else {
            validator.validate(value).err().into_iter().collect()
        }
    }

    pub(crate) fn issues(&self, value: &Value) -> Box<[SchemaIssue]> {
        let path = |location: &Location| -> Vec<Value> {
            let part = |part| match part {
                LocationSegment::Index(at) => at.into(),
                LocationSegment::Property(key) => cut(&key).into(),
            };
            location.iter().map(part).collect()
        };
        let mut errors = self.errors(value, ISSUES_MAX + 1);
        let more = errors.drain(errors.len().min(ISSUES_MAX)..).next().map(|_| SchemaIssue {
            instance_path: Vec::new(),
            schema_path: Vec::new(),
            validator: "maxIssues".into(),
            message: "there are more".into(),
        });
        errors.sort_by_cached_key(|error| (error.instance_path().to_string(), error.schema_path().to_string()));
        let issue = |error: &ValidationError<'_>| SchemaIssue {
            instance_path: path(error.instance_path()),
            schema_path: path(error.schema_path()),
            validator: error.kind().keyword().into(),
            message: cut(&error.masked_with("the value").to_string()),
        };
        errors.iter().map(issue).chain(more).collect()
    }
}

/// Lists a value and every value inside it.
fn parts(value: &Value) -> impl Iterator<Item = &Value> {
    let mut pile = vec![value];
    std::iter::from_fn(move || {
        let part = pile.pop()?;
        pile.extend(
            part.as_array().into_iter().flatten().chain(part.as_object().into_iter().flat_map(|it| it.values())),
        );
        Some(part)
    })
}

/// Counts, over all `$ref`s that are JSON pointers, the schemas that each applies to the very same value. A few
/// lines of references that double at each level would otherwise take any time and memory, whatever the value.
fn refers_to_too_much(root: &Value) -> bool {
    let target = |schema: &Value| {
        let pointer = schema.get("$ref")?.as_str()?.strip_prefix('#')?;
        root.pointer(&percent_decode_str(pointer).decode_utf8().ok()?)
    };
    let (mut pile, mut seen): (Vec<_>, _) = (parts(root).filter_map(target).collect(), 0);
    while let Some(schema) = pile.pop() {
        pile.extend(target(schema));
        pile.extend(["not", "if", "then", "else"].iter().filter_map(|key| schema.get(key)));
        pile.extend(["allOf", "anyOf", "oneOf"].iter().filter_map(|key| schema.get(key)?.as_array()).flatten());
        seen += 1;
        if seen + pile.len() > REFERRED_RULES_MAX {
            return true;
        }
    }
    false
}

fn cut(text: &str) -> String {
    text[..text.floor_char_boundary(TEXT_BYTES_MAX)].to_owned()
}

fn place(error: &ValidationError<'_>, text: &str) -> String {
    let text = match error.instance_path().as_str() {
        "" => text.to_owned(),
        path => format!("at `{path}`, {text}"),
    };
    cut(&text)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_issue_names_the_place_and_never_the_value() {
        for rule in [json!({ "type": "integer" }), json!({ "enum": [1] }), json!({ "pattern": "^a" }), json!(false)] {
            let schema = Schema::compile(&json!({ "properties": { "pin": rule } })).unwrap();
            let issue = schema.check(&json!({ "pin": "hunter2" })).unwrap_err();
            assert!(issue.contains("/pin") && !issue.contains("hunter2"), "{issue}");
        }
    }

    #[test]
    fn a_large_value_is_judged_in_full_and_explained_in_part() {
        let list = json!({ "type": "array", "items": { "type": "string" } });
        let [plain, either] =
            [&list, &json!({ "anyOf": [list, { "type": "null" }] })].map(|it| Schema::compile(it).unwrap());
        let [most, more] = [EXPLAINED_VALUES_MAX - 1, EXPLAINED_VALUES_MAX].map(|count| json!(vec![1; count]));
        assert_eq!((plain.issues(&most).len(), plain.issues(&more).len()), (ISSUES_MAX + 1, 1));
        assert!(plain.check(&more).unwrap_err().starts_with("at `/0`"));
        assert!(either.check(&more).unwrap_err().contains("too many to say which"));
        assert_eq!(either.check(&json!(vec![""; EXPLAINED_VALUES_MAX])), Ok(()));
    }

    #[test]
    fn a_schema_has_at_most_64_levels() {
        let nested = |depth| Schema::compile(&(1..depth).fold(json!({}), |inner, _| json!({ "items": inner })));
        assert!(nested(64).is_ok() && nested(65).unwrap_err().contains("64 levels"));
    }

    #[test]
    fn a_pattern_that_would_backtrack_for_ever_refuses_the_value() {
        for pattern in ["^(a+)+$", r"^(a|aa)+(?=b)\1$"] {
            let schema = Schema::compile(&json!({ "pattern": pattern })).unwrap();
            assert!(schema.check(&json!(format!("{}!", "a".repeat(200)))).is_err(), "{pattern}");
        }
    }

    #[test]
    fn references_that_double_at_each_level_are_refused() {
        let doubling = |levels: usize| {
            let mut schema = json!({ "$ref": "#/$defs/0", "$defs": { levels.to_string(): { "type": "string" } } });
            for level in 0..levels {
                let next = json!({ "$ref": format!("#/$defs/{}", level + 1) });
                schema["$defs"][level.to_string()] = json!({ "anyOf": [next, next] });
            }
            Schema::compile(&schema)
        };
        assert!(doubling(8).unwrap().check(&json!(1)).is_err());
        assert!(doubling(40).unwrap_err().contains("`$ref`s"));
    }

    #[test]
    fn a_schema_that_refers_to_itself_still_ends() {
        let looped = json!({ "type": "object", "allOf": [{ "$ref": "#" }] });
        assert!(Schema::compile(&looped).and_then(|schema| schema.check(&json!(1))).is_err());
        let tree = Schema::compile(&json!({ "type": "array", "items": { "$ref": "#" } })).unwrap();
        assert_eq!(tree.check(&json!([[[]]])), Ok(()));
        assert!(tree.check(&json!([[1]])).is_err());
    }
}
