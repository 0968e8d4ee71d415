//! The built-in functions. Patterns are literals, so that they are compiled once, at load.

use std::borrow::Cow;
use std::cmp::Ordering;

use regex::{Regex, RegexBuilder};
use rust_decimal::Decimal;

use super::Node;
use super::eval::{EvalError, Evaluated, Scope, contains, number};
use super::file_path::{Glob, within};
use crate::base::exact::Json;
use crate::lang::source::choices;

const NAMES: [&str; 17] = [
    "coalesce",
    "len",
    "sum",
    "exists",
    "starts_with",
    "contains",
    "matches",
    "extract",
    "concat",
    "glob",
    "within",
    "if",
    "sorted",
    "unique",
    "flatten",
    "excluding",
    "require",
];
const REGEX_BYTES_MAX: usize = 1 << 20;

/// A built-in function. A variant holds the argument that was compiled with it, such as a pattern.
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
    Glob(Glob),
    Within,
    If,
    Sorted,
    Unique,
    Flatten,
    Excluding,
    Require(String),
    /// One of the host's own functions.
    Code(String),
}

impl Function {
    pub(super) fn compile(name: &str, arguments: &[Node]) -> Result<Self, String> {
        let pattern = || match arguments {
            [_, Node::Literal(Json::String(pattern))] => Ok(pattern),
            _ => Err(format!("`{name}` takes a value and a pattern in quotes")),
        };
        let regex = || {
            let regex = RegexBuilder::new(pattern()?).size_limit(REGEX_BYTES_MAX).build();
            regex.map_err(|error| match error {
                regex::Error::CompiledTooBig(_) => format!(
                    "the pattern compiles to more than {REGEX_BYTES_MAX} bytes; repeat less, or write `[a-zA-Z0-9_]` for `\\w`, which has the letters of every script"
                ),
                error => format!("the pattern is broken ({})", error.to_string().lines().last().unwrap_or_default()),
            })
        };
        let one = (1..=1, "one argument");
        let two = (2..=2, "two arguments");
        let three = (3..=3, "three arguments");
        let several = (2..=usize::MAX, "two or more arguments");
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
            "glob" => (Self::Glob(Glob::new(pattern()?)?), two),
            "within" => (Self::Within, two),
            "if" => (Self::If, three),
            "sorted" => (Self::Sorted, one),
            "unique" => (Self::Unique, one),
            "flatten" => (Self::Flatten, one),
            "excluding" => (Self::Excluding, three),
            "require" => match arguments {
                [_, Node::Literal(Json::String(reason))] => (Self::Require(reason.to_string()), two),
                _ => return Err("`require` takes a predicate and, in quotes, what to say if it does not hold".into()),
            },
            "code" => match arguments {
                [Node::Literal(Json::String(function)), ..] => (Self::Code(function.to_string()), several),
                _ => return Err("`code` takes the name of a function in quotes, and then its arguments".into()),
            },
            _ => return Err(format!("there is no function `{name}`; {}", choices(name, &NAMES))),
        };
        if arity.contains(&arguments.len()) { Ok(function) } else { Err(format!("`{name}` takes {in_words}")) }
    }

    /// Returns the directory that a call of `glob` or `within` compares a path with.
    pub(super) fn directory(&self, arguments: &[Node], scope: &Scope<'_>) -> Option<String> {
        match self {
            Self::Glob(glob) => Some(glob.directory().to_owned()),
            Self::Within => arguments.get(1)?.eval(scope).ok()?.as_str().map(String::from),
            _ => None,
        }
    }

    pub(super) fn call<'a>(&self, arguments: &'a [Node], scope: &Scope<'a>) -> Evaluated<'a> {
        let argument = |at: usize| arguments.get(at).map_or(Ok(Cow::Owned(Json::Null)), |node| node.eval(scope));
        let scanned = |at: usize| argument(at).and_then(|value| scope.scan(&value).map(|()| value));
        Ok(Cow::Owned(match self {
            Self::Coalesce => return coalesce(arguments, scope),
            Self::Len => (length(&*argument(0)?, scope)? as u64).into(),
            Self::Sum => sum(&*scanned(0)?)?,
            Self::Exists => match argument(0) {
                Err(EvalError::Missing(_)) => false.into(),
                other => other.map(|_| true)?.into(),
            },
            Self::StartsWith => text(&*argument(0)?)?.starts_with(text(&*scanned(1)?)?).into(),
            Self::Contains => contains(&*argument(0)?, &*argument(1)?, scope)?.into(),
            Self::Matches(regex) => regex.is_match(text(&*scanned(0)?)?).into(),
            Self::Extract(regex) => extract(regex, &*scanned(0)?, scope)?,
            Self::Concat => concat(arguments, scope)?,
            Self::Glob(glob) => glob.matches(text(&*scanned(0)?)?, scope.real_paths)?.into(),
            Self::Within => within(text(&*scanned(0)?)?, text(&*scanned(1)?)?, scope.real_paths)?.into(),
            Self::If => return argument(if truth(&*argument(0)?)? { 1 } else { 2 }),
            Self::Require(reason) => match argument(0).and_then(|holds| truth(&holds)) {
                Ok(false) | Err(EvalError::Missing(_)) => return Err(EvalError::Unmet(reason.clone())),
                other => other?.into(),
            },
            Self::Code(name) => call_host(name, arguments.get(1..).unwrap_or_default(), scope)?,
            Self::Sorted => copy(sorted(list(&*argument(0)?)?), scope)?,
            Self::Unique => copy(unique(list(&*scanned(0)?)?), scope)?,
            Self::Flatten => copy(flatten(list(&*scanned(0)?)?)?, scope)?,
            Self::Excluding => {
                copy(excluding(list(&*scanned(0)?)?, text(&*argument(1)?)?, list(&*scanned(2)?)?)?, scope)?
            }
        }))
    }
}

fn call_host<'a>(name: &str, arguments: &'a [Node], scope: &Scope<'a>) -> Result<Json, EvalError> {
    let missing = || EvalError::Invalid(format!("`{name}` is a part of a Rust tool that this process does not have"));
    let function = scope.functions.and_then(|functions| functions.get(name)).ok_or_else(missing)?;
    let values = arguments.iter().map(|argument| argument.eval(scope)).collect::<Result<Vec<_>, _>>()?;
    function(&values.iter().map(Cow::as_ref).collect::<Vec<_>>()).map_err(EvalError::Invalid)
}

fn unexpected(wanted: &str, found: &Json) -> EvalError {
    EvalError::Invalid(format!("expected {wanted}, found {}", found.kind()))
}

fn text(value: &Json) -> Result<&str, EvalError> {
    value.as_str().ok_or_else(|| unexpected("text", value))
}

fn truth(value: &Json) -> Result<bool, EvalError> {
    value.as_bool().ok_or_else(|| unexpected("true or false", value))
}

pub(super) fn list(value: &Json) -> Result<&[Json], EvalError> {
    value.as_array().map(Vec::as_slice).ok_or_else(|| unexpected("a list", value))
}

/// Returns the first value that is there and not null; failing that, null if one was null.
fn coalesce<'a>(arguments: &'a [Node], scope: &Scope<'a>) -> Evaluated<'a> {
    let mut fallback = None;
    for argument in arguments {
        match argument.eval(scope) {
            Ok(null) if null.is_null() => fallback = Some(Ok(null)),
            missing @ Err(EvalError::Missing(_)) => fallback = fallback.or(Some(missing)),
            settled => return settled,
        }
    }
    fallback.unwrap_or(Ok(Cow::Owned(Json::Null)))
}

fn length(value: &Json, scope: &Scope<'_>) -> Result<usize, EvalError> {
    match value {
        Json::Array(items) => Ok(items.len()),
        Json::Object(members) => Ok(members.len()),
        Json::String(text) => scope.scan(value).map(|()| text.chars().count()),
        other => Err(unexpected("a list, an object or text", other)),
    }
}

fn sum(value: &Json) -> Result<Json, EvalError> {
    let add = |total: Decimal, item| {
        total.checked_add(number(item)?).ok_or_else(|| EvalError::Invalid("the sum overflows".into()))
    };
    list(value)?.iter().try_fold(Decimal::ZERO, add).map(Json::from)
}

/// Returns the first group, or the whole match if the pattern has no group.
fn extract(regex: &Regex, value: &Json, scope: &Scope<'_>) -> Result<Json, EvalError> {
    if matches!(value, Json::String(text) if !text.is_well_formed()) {
        return Err(EvalError::Invalid("the text holds half of a character, which `extract` would change".into()));
    }
    let found = regex.captures(text(value)?).and_then(|groups| groups.get(usize::from(groups.len() > 1)));
    let found = found.ok_or_else(|| EvalError::Missing(format!("a match of {regex}")))?;
    scope.spend(found.len()).map(|()| found.as_str().into())
}

/// Joins lists into a list, or text and numbers into text.
fn concat(arguments: &[Node], scope: &Scope<'_>) -> Result<Json, EvalError> {
    let parts = arguments.iter().map(|node| scope.to_owned_value(node.eval(scope)?)).collect::<Result<Vec<_>, _>>()?;
    let mut joined = if parts.first().is_some_and(Json::is_array) { Json::Array(Vec::new()) } else { "".into() };
    for part in parts {
        match (&mut joined, part) {
            (Json::Array(joined), Json::Array(part)) => joined.extend(part),
            (Json::String(joined), Json::String(part)) => joined.push(&part),
            (Json::String(joined), Json::Number(number)) => joined.push(&number.to_plain_text().into()),
            (joined, part) => return Err(unexpected(joined.kind(), &part)),
        }
    }
    Ok(joined)
}

fn copy(items: Vec<&Json>, scope: &Scope<'_>) -> Result<Json, EvalError> {
    items.into_iter().map(|item| scope.to_owned_value(Cow::Borrowed(item))).collect()
}

fn sorted(items: &[Json]) -> Vec<&Json> {
    let mut items: Vec<_> = items.iter().collect();
    items.sort_by(|a, b| order(a, b));
    items
}

/// Returns each element once, sorted.
fn unique(items: &[Json]) -> Vec<&Json> {
    let mut items = sorted(items);
    items.dedup_by(|a, b| order(a, b).is_eq());
    items
}

fn flatten(lists: &[Json]) -> Result<Vec<&Json>, EvalError> {
    Ok(lists.iter().map(list).collect::<Result<Vec<_>, _>>()?.into_iter().flatten().collect())
}

/// Returns the elements whose member `key` is none of `values`.
fn excluding<'v>(items: &'v [Json], key: &str, values: &[Json]) -> Result<Vec<&'v Json>, EvalError> {
    let values = sorted(values);
    let mut kept = Vec::new();
    for item in items {
        let member = item.get(key).ok_or_else(|| EvalError::Missing("the member that `excluding` looks at".into()))?;
        if values.binary_search_by(|value| order(value, member)).is_err() {
            kept.push(item);
        }
    }
    Ok(kept)
}

/// Orders all values: by kind, and then by content. The order of an object's members plays no part.
fn order(a: &Json, b: &Json) -> Ordering {
    match (a, b) {
        (Json::Bool(a), Json::Bool(b)) => a.cmp(b),
        (Json::String(a), Json::String(b)) => a.cmp(b),
        (Json::Number(a), Json::Number(b)) => a.compare(b),
        (Json::Array(a), Json::Array(b)) => {
            let first_unequal = a.iter().zip(b).map(|(a, b)| order(a, b)).find(|order| order.is_ne());
            first_unequal.unwrap_or(a.len().cmp(&b.len()))
        }
        (Json::Object(a), Json::Object(b)) => {
            let pairs = a.sorted().zip(b.sorted());
            let first_unequal =
                pairs.map(|(a, b)| a.0.cmp(b.0).then_with(|| order(a.1, b.1))).find(|order| order.is_ne());
            first_unequal.unwrap_or(a.len().cmp(&b.len()))
        }
        _ => a.kind().cmp(b.kind()),
    }
}

#[cfg(test)]
mod tests {

    use super::super::{Context, Edition, Expr, Grammar, Root};
    use super::*;
    use crate::base::exact::json;
    use crate::base::limits::Limits;

    fn eval(text: &str, args: &Json) -> Result<Json, EvalError> {
        let limits = Limits::default();
        let grammar =
            Grammar { edition: Edition::V2, limits: &limits, roots: &[Root::Args], captures: None, in_each: false };
        let expr = Expr::compile(text, grammar).unwrap();
        expr.eval(&Scope::new(args, &Json::Null, Context::default(), &limits)).map(Cow::into_owned)
    }

    #[test]
    fn lists_are_sorted_thinned_and_flattened() {
        let args = json!({ "rows": [{ "k": "b", "v": [2] }, { "k": "a", "v": [1, 3] }, { "k": "b", "v": [] }] });
        for (text, want) in [
            ("sorted([10, 9, 1.5, 9])", json!([1.5, 9, 9, 10])),
            ("sorted([['a', 'b'], ['b'], ['a']])", json!([["a"], ["a", "b"], ["b"]])),
            ("sorted([1, 'a', null, true]) == sorted([true, null, 1, 'a'])", json!(true)),
            ("sorted($args.rows)", json!([args["rows"][1], args["rows"][2], args["rows"][0]])),
            ("unique($args.rows[*].k)", json!(["a", "b"])),
            ("len(unique([1, 1.0, 9007199254740992, 9007199254740993]))", json!(3)),
            ("flatten($args.rows[*].v)", json!([2, 1, 3])),
            ("excluding($args.rows, 'k', ['z', 'b'])", json!([args["rows"][1]])),
            ("excluding($args.rows, 'k', [])", args["rows"].clone()),
        ] {
            assert_eq!(eval(text, &args), Ok(want), "{text}");
        }
    }

    #[test]
    fn if_evaluates_only_the_side_that_it_takes() {
        assert_eq!(eval("if(true, 1, $args.absent)", &json!({})), Ok(json!(1)));
        assert_eq!(eval("if(false, $args.absent, 2)", &json!({})), Ok(json!(2)));
    }

    #[test]
    fn require_gives_its_reason_unless_the_predicate_holds() {
        assert_eq!(eval("require(1 < 2, 'why')", &json!({})), Ok(json!(true)));
        for text in ["require(2 < 1, 'why')", "require($args.absent < 1, 'why')"] {
            assert_eq!(eval(text, &json!({})), Err(EvalError::Unmet("why".into())), "{text}");
        }
    }

    #[test]
    fn doubt_gives_no_value() {
        let args = json!({ "rows": [{ "k": 1 }, {}] });
        for text in ["if($args.absent, 1, 2)", "excluding($args.rows, 'k', [1])"] {
            assert!(matches!(eval(text, &args), Err(EvalError::Missing(_))), "{text}");
        }
        for text in ["if('yes', 1, 2)", "sorted('ba')", "unique(1)", "flatten([[1], 2])"] {
            assert!(matches!(eval(text, &args), Err(EvalError::Invalid(_))), "{text}");
        }
    }
}
