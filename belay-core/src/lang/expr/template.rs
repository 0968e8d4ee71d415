//! JSON with expressions in it: the `args` of a capture, an undo or a verification.

use std::borrow::Cow;

use serde_json::{Map, Value};

use super::function::list;
use super::{Edition, EvalError, Expr, Grammar, Path, Root, Scope};
use crate::base::exact::Json;
use crate::lang::source::{CURLY_QUOTES, Diagnostic, Located as _};

/// A JSON value in which some parts are expressions.
#[derive(Clone, Debug)]
pub(crate) enum Template {
    Fixed(Json),
    Expr(Expr),
    List(Vec<Template>),
    Object(Vec<(String, Template)>),
    Each(Box<Each>),
}

/// `{ $each, $if, $do }`: a list with one value for each element that passes the filter.
#[derive(Clone, Debug)]
pub(crate) struct Each {
    items: Expr,
    filter: Option<Expr>,
    /// The template for each element. Without it, the element is copied.
    body: Option<Template>,
}

impl Template {
    pub(crate) fn compile(value: &Value, grammar: Grammar<'_>) -> Result<Self, Diagnostic> {
        let v2 = grammar.edition == Edition::V2;
        Ok(match value {
            Value::String(text) if v2 && text.starts_with("$$") => Self::Fixed(text[1..].into()),
            Value::String(text) if text.starts_with('$') => Self::Expr(Expr::compile(text, grammar)?),
            Value::String(text) if is_disguised(text) => {
                let remedy = "an expression starts with `$`; remove the white space or the curly quotes around it";
                return Err(Diagnostic::new(remedy));
            }
            Value::Array(items) => {
                let items = items.iter().enumerate().map(|(at, item)| Self::compile(item, grammar).at(at));
                Self::List(items.collect::<Result<_, _>>()?)
            }
            Value::Object(members) if ["$each", "$do"].iter().any(|key| members.contains_key(*key)) => {
                Self::Each(Box::new(Each::compile(members, grammar)?))
            }
            Value::Object(members) => {
                let member =
                    |(key, value): (&String, _)| Ok((key.clone(), Self::compile(value, grammar).at(key.as_str())?));
                let mut members: Vec<_> = members.iter().map(member).collect::<Result<_, Diagnostic>>()?;
                members.sort_by(|a, b| a.0.cmp(&b.0));
                Self::Object(members)
            }
            scalar => Self::Fixed(scalar.into()),
        })
    }

    /// Builds the value. One missing path fails the whole, so that a tool is never sent a null by accident.
    pub(crate) fn fill(&self, scope: &Scope<'_>) -> Result<Json, EvalError> {
        match self {
            Self::Fixed(value) => scope.to_owned_value(Cow::Borrowed(value)),
            Self::Expr(expr) if scope.redacted => scope.to_owned_value(expr.eval(scope).unwrap_or_default()),
            Self::Expr(expr) => scope.to_owned_value(expr.eval(scope)?),
            Self::List(items) => items.iter().map(|item| item.fill(scope)).collect(),
            Self::Object(members) => {
                let mut filled = Vec::with_capacity(members.len());
                for (key, member) in members {
                    scope.spend(key.len())?;
                    filled.push((key.as_str(), member.fill(scope)?));
                }
                Ok(filled.into_iter().collect())
            }
            Self::Each(each) => {
                let mut filled = Vec::new();
                each.visit(scope, |scope| {
                    let item = || scope.to_owned_value(Cow::Borrowed(scope.local));
                    filled.push(each.body.as_ref().map_or_else(item, |body| body.fill(scope))?);
                    Ok(())
                })?;
                Ok(filled.into())
            }
        }
    }

    /// Finds, before the call, what will keep [`Template::fill`] from working after it.
    pub(crate) fn check(&self, scope: &Scope<'_>) -> Result<(), EvalError> {
        EvalError::unless_later(match self {
            Self::Fixed(_) => Ok(()),
            Self::Expr(expr) => expr.eval(scope).map(drop),
            Self::List(items) => items.iter().try_for_each(|item| item.check(scope)),
            Self::Object(members) => members.iter().try_for_each(|(_, member)| member.check(scope)),
            Self::Each(each) => each.visit(scope, |scope| match &each.body {
                Some(body) => body.check(scope),
                None => Ok(()),
            }),
        })
    }

    /// Returns the paths whose values the template takes over unchanged.
    pub(crate) fn copied_paths(&self) -> Vec<&Path> {
        match self {
            Self::Fixed(_) | Self::Each(_) => Vec::new(),
            Self::Expr(expr) => expr.as_path().into_iter().collect(),
            Self::List(items) => items.iter().flat_map(Self::copied_paths).collect(),
            Self::Object(members) => members.iter().flat_map(|(_, member)| member.copied_paths()).collect(),
        }
    }

    /// Returns every path that the template reads.
    pub(crate) fn paths(&self) -> Vec<&Path> {
        match self {
            Self::Fixed(_) => Vec::new(),
            Self::Expr(expr) => expr.paths().iter().collect(),
            Self::List(items) => items.iter().flat_map(Self::paths).collect(),
            Self::Object(members) => members.iter().flat_map(|(_, member)| member.paths()).collect(),
            Self::Each(each) => {
                let own = each.filter.iter().chain([&each.items]).flat_map(Expr::paths);
                own.chain(each.body.iter().flat_map(Self::paths)).collect()
            }
        }
    }
}

/// Says whether `text` is a path behind white space or curly quotes. It would be sent as text, so that an undo would
/// write `“$state.old”` in place of the old value.
fn is_disguised(text: &str) -> bool {
    let bare = text.trim_start_matches(|c: char| c.is_whitespace() || CURLY_QUOTES.contains(&c));
    Root::ALL.iter().any(|root| bare.strip_prefix(root.name()).is_some_and(|rest| rest.starts_with(['.', '['])))
}

impl Each {
    fn compile(members: &Map<String, Value>, grammar: Grammar<'_>) -> Result<Self, Diagnostic> {
        if grammar.edition == Edition::V1 {
            return Err(Diagnostic::new("`$each` is not in version 0.1; set the version to \"0.2\""));
        }
        if let Some(key) = members.keys().find(|key| !["$each", "$if", "$do"].contains(&key.as_str())) {
            return Err(Diagnostic::new(format!("`{key}` cannot stand in a mapping; use `$each`, `$if` and `$do`")))
                .at(key.as_str());
        }
        let expr = |key: &str, grammar| match members.get(key) {
            Some(Value::String(text)) => Expr::compile(text, grammar).at(key).map(Some),
            Some(_) => Err(Diagnostic::new("expected an expression in quotes")).at(key),
            None => Ok(None),
        };
        let inner = Grammar { in_each: true, ..grammar };
        Ok(Self {
            items: expr("$each", grammar)?.ok_or_else(|| Diagnostic::new("`$do` needs an `$each` beside it"))?,
            filter: expr("$if", inner)?,
            body: members.get("$do").map(|body| Template::compile(body, inner).at("$do")).transpose()?,
        })
    }

    fn visit(
        &self,
        scope: &Scope<'_>,
        mut visit: impl FnMut(&Scope<'_>) -> Result<(), EvalError>,
    ) -> Result<(), EvalError> {
        self.items.for_each(scope, |scope| {
            if let Some(filter) = &self.filter
                && !filter.selects(scope)?
            {
                return Ok(());
            }
            visit(scope)
        })
    }
}

impl Expr {
    /// Evaluates to a list, and visits each element as `$item`.
    pub(crate) fn for_each(
        &self,
        scope: &Scope<'_>,
        mut visit: impl FnMut(&Scope<'_>) -> Result<(), EvalError>,
    ) -> Result<(), EvalError> {
        list(&*self.eval(scope)?)?.iter().try_for_each(|item| scope.with_item(item, &mut visit))
    }
}

impl EvalError {
    /// Lets a check pass when only the result can decide it.
    pub(crate) fn unless_later(checked: Result<(), Self>) -> Result<(), Self> {
        match checked {
            Err(Self::Later) => Ok(()),
            other => other,
        }
    }
}
