//! JSON Schemas for arguments and results. A reference never leads outside the schema.

mod cost;
mod graph;
mod instance;
mod lenient;
mod secrets;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use jsonschema::paths::{Location, LocationSegment};
use jsonschema::{PatternOptions, ValidationError, Validator};
use serde_json::Value;

use self::cost::{APPLIED_MAX, NESTED_MAX};
use self::graph::Graph;
use self::instance::Exact;
use crate::base::error::SchemaIssue;
use crate::base::exact::Json;
use crate::base::json::{self, Sorted};
use crate::base::limits::Bound;

const BOUND: Bound = Bound { name: "the limit on a schema", bytes: 1 << 20, depth: 64 };
const ISSUES_SHOWN_MAX: usize = 5;
/// Only a pattern with a look-around or a back-reference backtracks. The others take linear time.
const BACKTRACKS_MAX: usize = 100_000;
const ISSUES_MAX: usize = 32;
/// A value with more parts than this is too large to gather all of its errors.
const EXPLAINED_VALUES_MAX: usize = 50_000;
const TEXT_BYTES_MAX: usize = 400;

/// A compiled JSON Schema. It is cheap to clone.
#[derive(Clone, Debug)]
pub(crate) struct Schema(Arc<CompiledSchema>);

/// The contents of a [`Schema`], which its clones share.
#[derive(Debug)]
struct CompiledSchema {
    validator: Validator<Exact>,
    /// Predicts what the validator would spend on a value, so that a costly check is refused before it starts.
    graph: Graph,
    written: Value,
    /// The names of the members that it marks as secret, sorted.
    secrets: Vec<String>,
}

impl Schema {
    /// Compiles a tool's own schema. Its dialect says whether `format` is checked.
    pub(crate) fn compile(schema: &Value) -> Result<Self, String> {
        Self::build(schema, false)
    }

    /// Compiles as much of a server's schema as can be, since the server has the last word on its own arguments. What it
    /// marks as secret stays so.
    pub(crate) fn of_server(schema: &Value) -> Result<Self, String> {
        Self::check_size(schema)?;
        Self::compile(schema).or_else(|_| Self::build_part(schema, &lenient::usable_part(schema), false))
    }

    /// Compiles a contract's schema, in which `format` is always checked: whoever writes one there means it as a rule.
    pub(crate) fn with_formats(schema: &Value) -> Result<Self, String> {
        Self::build(schema, true)
    }

    pub(crate) fn written(&self) -> Value {
        self.0.written.clone()
    }

    /// Says whether it has `format: password` or `writeOnly` for a member of this name, anywhere.
    pub(crate) fn marks_secret(&self, name: &str) -> bool {
        self.0.secrets.binary_search_by(|marked| marked.as_str().cmp(name)).is_ok()
    }

    pub(crate) fn marks_any_secret(&self) -> bool {
        !self.0.secrets.is_empty()
    }

    fn check_size(schema: &Value) -> Result<(), String> {
        json::write_bounded(&Sorted::new(schema, BOUND.depth), BOUND).map_err(|_| {
            format!("the schema is over {} bytes or {} levels deep; simplify it", BOUND.bytes, BOUND.depth)
        })?;
        Ok(())
    }

    fn build(schema: &Value, formats: bool) -> Result<Self, String> {
        Self::check_size(schema)?;
        Self::build_part(schema, schema, formats)
    }

    /// `part` is what is checked of `schema`.
    fn build_part(schema: &Value, part: &Value, formats: bool) -> Result<Self, String> {
        let graph = Graph::of(part)?;
        let options = jsonschema::options_for::<Exact>()
            .offline()
            .with_pattern_options(PatternOptions::fancy_regex().backtrack_limit(BACKTRACKS_MAX));
        let options = if formats { options.should_validate_formats(true) } else { options };
        let validator = options.build(part).map_err(|error| {
            let remedy = match error.kind() {
                jsonschema::error::ValidationErrorKind::Referencing(_) => "copy what it refers to into `$defs`",
                _ => "correct it",
            };
            format!("this is not a usable JSON Schema ({}); {remedy}", place(&error, &error.to_string()))
        })?;
        Ok(Self(Arc::new(CompiledSchema {
            validator,
            graph,
            written: schema.clone(),
            secrets: secrets::marked(schema),
        })))
    }

    /// The error names places and rules, and never a value, which may be a secret.
    pub(crate) fn check(&self, value: &Json) -> Result<(), String> {
        if !self.0.graph.can_judge(value) {
            return Err(format!(
                "checking it would apply over {APPLIED_MAX} rules of the schema, or {NESTED_MAX} inside one another; \
                 try with a smaller value, or simplify the schema"
            ));
        }
        if self.0.validator.is_valid(value) {
            return Ok(());
        }
        let errors = self.errors(value, ISSUES_SHOWN_MAX);
        if errors.is_empty() {
            return Err(
                "the parts and rules that may be at fault are too many to say which; try with a smaller value".into()
            );
        }
        let issues = errors.iter().map(|issue| place(issue, &issue.masked_with("the value").to_string()));
        Err(issues.collect::<Vec<_>>().join("; "))
    }

    /// Returns up to `count` errors. The validator gathers all errors before it returns any, so if they may be too
    /// many, only the first is asked for. If the schema has `anyOf` or `oneOf`, not even that is safe, because one
    /// error can hold all the others.
    fn errors<'a>(&'a self, value: &'a Json, count: usize) -> Vec<ValidationError<'a>> {
        let CompiledSchema { validator, graph, .. } = &*self.0;
        let (parts, _) = cost::extent(value);
        if parts <= EXPLAINED_VALUES_MAX && graph.can_explain(value) {
            validator.iter_errors(value).take(count).collect()
        } else if graph.rules.iter().all(|rule| rule.alternatives.is_empty()) && graph.can_judge(value) {
            validator.validate(value).err().into_iter().collect()
        } else {
            Vec::new()
        }
    }

    pub(crate) fn issues(&self, value: &Json) -> Box<[SchemaIssue]> {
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

fn cut(text: &str) -> String {
    text[..text.floor_char_boundary(TEXT_BYTES_MAX)].to_owned()
}

/// Puts the place of `error` in front of `text`.
fn place(error: &ValidationError<'_>, text: &str) -> String {
    let text = match error.instance_path().as_str() {
        "" => text.to_owned(),
        path => format!("at `{path}`, {text}"),
    };
    cut(&text)
}
