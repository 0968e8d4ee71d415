//! The built-in functions. Patterns are literals, so that they are compiled once, at load.

use std::borrow::Cow;

use globset::{GlobBuilder, GlobSet};
use regex::{Regex, RegexBuilder};
use rust_decimal::Decimal;
use serde_json::Value;

use super::Node;
use super::eval::{Evaluated, Gap, Scope, contains, number};
use super::file_path::{resolved, within};
use crate::json;
use crate::source::choices;

const NAMES: [&str; 11] =
    ["coalesce", "len", "sum", "exists", "starts_with", "contains", "matches", "extract", "concat", "glob", "within"];
const REGEX_BYTES_MAX: usize = 1 << 20;

#[derive(Clone, Debug)]
pub(super) enum Function {
    Coalesce,
    Len,
    Sum,
    Exists,
    StartsWith,
    Contains,
    Matches(Regex),
    Extract(Regex),
    Concat,
    Glob(GlobSet),
    Within,
}

impl Function {
    pub(super) fn compile(name: &str, arguments: &[Node]) -> Result<Self, String> {
        let pattern = || match arguments {
            [_, Node::Literal(Value::String(pattern))] => Ok(pattern),
            _ => Err(format!("`{name}` takes a value and a pattern in quotes")),
        };
        let regex = || {
            let regex = RegexBuilder::new(pattern()?).size_limit(REGEX_BYTES_MAX).build();
            regex.map_err(|error| {
                format!("the pattern is broken ({})", error.to_string().lines().last().unwrap_or_default())
            })
        };
        let glob = || {
            let glob = GlobBuilder::new(&resolved(pattern()?)).literal_separator(true).backslash_escape(true).build();
            glob.and_then(|glob| GlobSet::new([glob]))
                .map_err(|error| format!("the pattern is broken ({})", error.kind()))
        };
        let (one, two, several) =
            ((1..=1, "one argument"), (2..=2, "two arguments"), (2..=usize::MAX, "two or more arguments"));
        let (function, (arity, in_words)) = match name {
            "coalesce" => (Self::Coalesce, several),
            "len" => (Self::Len, one),
            "sum" => (Self::Sum, one),
            "exists" => (Self::Exists, one),
            "starts_with" => (Self::StartsWith, two),
            "contains" => (Self::Contains, two),
            "matches" => (Self::Matches(regex()?), two),
            "extract" => (Self::Extract(regex()?), two),
            "concat" => (Self::Concat, several),
            "glob" => (Self::Glob(glob()?), two),
            "within" => (Self::Within, two),
            _ => return Err(format!("there is no function `{name}`; {}", choices(name, &NAMES))),
        };
        if arity.contains(&arguments.len()) { Ok(function) } else { Err(format!("`{name}` takes {in_words}")) }
    }

    pub(super) fn call<'a>(&self, arguments: &'a [Node], scope: &Scope<'a>) -> Evaluated<'a> {
        let argument = |at: usize| arguments.get(at).map_or(Ok(Cow::Owned(Value::Null)), |node| node.eval(scope));
        Ok(Cow::Owned(match self {
            Self::Coalesce => return coalesce(arguments, scope),
            Self::Len => length(&*argument(0)?)?.into(),
            Self::Sum => sum(&*argument(0)?)?,
            Self::Exists => match argument(0) {
                Err(Gap::Missing(_)) => false.into(),
                other => other.map(|_| true)?.into(),
            },
            Self::StartsWith => text(&*argument(0)?)?.starts_with(text(&*argument(1)?)?).into(),
            Self::Contains => contains(&*argument(0)?, &*argument(1)?)?.into(),
            Self::Matches(regex) => regex.is_match(text(&*argument(0)?)?).into(),
            Self::Extract(regex) => extract(regex, text(&*argument(0)?)?, scope)?,
            Self::Concat => concat(arguments, scope)?,
            Self::Glob(glob) => glob.is_match(resolved(text(&*argument(0)?)?)).into(),
            Self::Within => within(text(&*argument(0)?)?, text(&*argument(1)?)?)?.into(),
        }))
    }
}

fn unexpected(wanted: &str, found: &Value) -> Gap {
    Gap::Invalid(format!("expected {wanted}, found {}", json::kind(found)))
}

fn text(value: &Value) -> Result<&str, Gap> {
    value.as_str().ok_or_else(|| unexpected("text", value))
}

pub(super) fn list(value: &Value) -> Result<&[Value], Gap> {
    value.as_array().map(Vec::as_slice).ok_or_else(|| unexpected("a list", value))
}

/// Returns the first value that is there and not null; failing that, null if one was null.
fn coalesce<'a>(arguments: &'a [Node], scope: &Scope<'a>) -> Evaluated<'a> {
    let mut fallback = None;
    for argument in arguments {
        match argument.eval(scope) {
            Ok(null) if null.is_null() => fallback = Some(Ok(null)),
            missing @ Err(Gap::Missing(_)) => fallback = fallback.or(Some(missing)),
            settled => return settled,
        }
    }
    fallback.unwrap_or(Ok(Cow::Owned(Value::Null)))
}

fn length(value: &Value) -> Result<usize, Gap> {
    match value {
        Value::Array(items) => Ok(items.len()),
        Value::Object(members) => Ok(members.len()),
        Value::String(text) => Ok(text.chars().count()),
        other => Err(unexpected("a list, an object or text", other)),
    }
}

fn sum(value: &Value) -> Result<Value, Gap> {
    let add =
        |total: Decimal, item| total.checked_add(number(item)?).ok_or_else(|| Gap::Invalid("the sum overflows".into()));
    list(value)?.iter().try_fold(Decimal::ZERO, add).map(json::from_decimal)
}

/// Returns the first group, or the whole match if the pattern has no group.
fn extract(regex: &Regex, text: &str, scope: &Scope<'_>) -> Result<Value, Gap> {
    let found = regex.captures(text).and_then(|groups| groups.get(usize::from(groups.len() > 1)));
    let found = found.ok_or_else(|| Gap::Missing(format!("a match of {regex}")))?;
    scope.spend(found.len()).map(|()| found.as_str().into())
}

/// Joins lists into a list, or text and numbers into text.
fn concat(arguments: &[Node], scope: &Scope<'_>) -> Result<Value, Gap> {
    let parts = arguments.iter().map(|node| scope.own(node.eval(scope)?)).collect::<Result<Vec<_>, _>>()?;
    let mut joined = if parts.first().is_some_and(Value::is_array) { Value::Array(Vec::new()) } else { "".into() };
    for part in parts {
        match (&mut joined, part) {
            (Value::Array(joined), Value::Array(part)) => joined.extend(part),
            (Value::String(joined), Value::String(part)) => joined.push_str(&part),
            (Value::String(joined), number @ Value::Number(_)) => {
                joined.push_str(&json::canonical_json(&number).unwrap_or_default())
            }
            (joined, part) => return Err(unexpected(json::kind(joined), &part)),
        }
    }
    Ok(joined)
}
