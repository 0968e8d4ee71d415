//! Evaluates expressions.
//!
//! A missing path is not null. It is an [`EvalError`] that spreads through the expression, unless
//! `and`, `or`, `coalesce` or `exists` can answer without it.

use std::borrow::Cow;
use std::cell::Cell;
use std::cmp::Ordering;
use std::fmt;

use rust_decimal::Decimal;
use serde_json::json;

use super::{ArithmeticOperator, Comparison, Expr, Node, Path, Root, Segment};
use crate::base::exact::Json;
use crate::base::limits::Limits;
use crate::base::time::Timestamp;

/// How many comparisons one unit of a scope's fuel pays for. With the default limits, that allows a search of one list
/// of 18,000 numbers for each element of another.
const STEPS_PER_FUEL: usize = 4;

/// Why an expression has no value. The text never shows a value, which may be a secret.
#[derive(Clone, Debug, Eq, PartialEq)]
pub(crate) enum EvalError {
    /// This path leads to nothing.
    Missing(String),
    /// A value has the wrong type, or a limit was passed.
    Invalid(String),
    /// A `require` failed, for this reason in the author's words.
    Unmet(String),
    /// The expression reads `$result`, and the call has not been made yet.
    Later,
}

impl fmt::Display for EvalError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(path) => write!(f, "`{path}` is missing"),
            Self::Invalid(text) | Self::Unmet(text) => f.write_str(text),
            Self::Later => f.write_str("it depends on the result"),
        }
    }
}

pub(super) type Evaluated<'a> = Result<Cow<'a, Json>, EvalError>;

/// What `$context` holds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Context<'a> {
    pub(crate) session: &'a str,
    pub(crate) step: u64,
    pub(crate) now: Timestamp,
    pub(crate) principal: &'a str,
    pub(crate) scope: Option<&'a str>,
}

/// The values that an expression can see.
#[derive(Clone, Debug)]
pub(crate) struct Scope<'a> {
    pub(crate) args: &'a Json,
    /// The snapshots, by the names of their captures.
    pub(crate) state: &'a Json,
    /// `None` before the call.
    pub(crate) result: Option<&'a Json>,
    /// `$item`, `$error` or `$snapshot`. No place allows more than one of them.
    pub(crate) local: &'a Json,
    pub(crate) context: Context<'a>,
    /// Whether the values are views with their secrets redacted. In a template, what cannot be worked out from them is
    /// null.
    pub(crate) redacted: bool,
    /// What the dry run of the contract's `sql` found, if one was made. No expression can read it.
    pub(crate) rows: Option<&'a Result<u64, String>>,
    /// Where the call's path arguments lead, for `glob` and `within` in a policy's rules.
    pub(crate) real_paths: &'a [super::RealPath],
    /// What `code(...)` calls. Only a contract with code has any.
    pub(crate) functions: Option<&'a super::Functions>,
    /// How much more work may be done, which bounds both time and memory. Copying a value costs its size in bytes, and
    /// searching a value inside a loop costs less.
    fuel: Cell<usize>,
    /// Whether this is the scope of one `$item`.
    in_loop: bool,
}

impl<'a> Scope<'a> {
    pub(crate) fn new(args: &'a Json, state: &'a Json, context: Context<'a>, limits: &Limits) -> Self {
        Self {
            args,
            state,
            result: None,
            local: &Json::Null,
            context,
            redacted: false,
            rows: None,
            real_paths: &[],
            functions: None,
            fuel: Cell::new(limits.derived().bytes),
            in_loop: false,
        }
    }

    /// A scope with nothing but `$error` or `$snapshot`.
    pub(crate) fn of_local(local: &'a Json, limits: &Limits) -> Self {
        Self { local, ..Self::new(&Json::Null, &Json::Null, Context::default(), limits) }
    }

    /// Runs `work` with `item` as `$item`, on this scope's fuel.
    pub(crate) fn with_item<T>(
        &self,
        item: &Json,
        work: impl FnOnce(&Scope<'_>) -> Result<T, EvalError>,
    ) -> Result<T, EvalError> {
        self.spend(1)?;
        let inner = Scope { local: item, in_loop: true, ..self.clone() };
        let outcome = work(&inner);
        self.fuel.set(inner.fuel.get());
        outcome
    }

    pub(super) fn spend(&self, bytes: usize) -> Result<(), EvalError> {
        let left = self.fuel.get().checked_sub(bytes);
        self.fuel.set(left.unwrap_or(0));
        left.map(drop).ok_or_else(|| {
            EvalError::Invalid("the value is larger than `result_bytes_max` and `args_bytes_max` together".into())
        })
    }

    /// Spends fuel for searching a value, but only inside a loop. Otherwise, searching one long list for each element
    /// of another could take quadratic time.
    pub(super) fn scan(&self, value: &Json) -> Result<(), EvalError> {
        if !self.in_loop {
            return Ok(());
        }
        self.spend(steps(value) / STEPS_PER_FUEL).map_err(|_| {
            EvalError::Invalid(
                "a large value is searched once for each of too many elements; send fewer at a time".into(),
            )
        })
    }

    /// Makes a value owned, and spends fuel if that takes a copy.
    pub(super) fn to_owned_value(&self, value: Cow<'_, Json>) -> Result<Json, EvalError> {
        if let Cow::Borrowed(value) = value {
            self.spend(weight(value))?;
        }
        Ok(value.into_owned())
    }

    fn resolve(&self, path: &Path) -> Evaluated<'a> {
        let missing = || EvalError::Missing(path.to_string());
        let root = match path.root {
            Root::Args => self.args,
            Root::State => self.state,
            Root::Result => self.result.ok_or(EvalError::Later)?,
            Root::Item | Root::Error | Root::Snapshot => self.local,
            Root::Context => {
                let Context { session, step, now, principal, scope } = self.context;
                let context = json!({ "session_id": session, "step_seq": step, "timestamp": now, "principal": principal, "scope": scope });
                let context = Json::from(context);
                return Ok(Cow::Owned(follow(&context, &path.segments, false).ok_or_else(missing)?.into_owned()));
            }
        };
        let Some(value) = follow(root, &path.segments, false) else {
            if path.segments.contains(&Segment::Every) {
                self.scan(root)?;
            }
            return Err(missing());
        };
        if let Cow::Owned(gathered) = &value {
            self.spend(weight(gathered))?;
        }
        Ok(value)
    }
}

/// A lower bound on a value's size as JSON.
fn weight(value: &Json) -> usize {
    match value {
        Json::String(text) => 2 + text.len(),
        Json::Array(items) => 1 + items.iter().map(|item| 1 + weight(item)).sum::<usize>(),
        Json::Object(members) => 1 + members.iter().map(|(key, member)| 4 + key.len() + weight(member)).sum::<usize>(),
        _ => 1,
    }
}

/// About how many comparisons it takes to look through a value.
fn steps(value: &Json) -> usize {
    1 + match value {
        Json::String(text) => text.len() / 16,
        Json::Array(items) => items.iter().map(steps).sum(),
        Json::Object(members) => members.values().map(steps).sum(),
        _ => 0,
    }
}

/// Walks down `segments`. Under `[*]`, an element that lacks the rest of the path makes the whole path missing, so that
/// no element is silently dropped. With `null_if_missing`, that element becomes null instead.
fn follow<'v>(mut value: &'v Json, segments: &[Segment], null_if_missing: bool) -> Option<Cow<'v, Json>> {
    for (at, segment) in segments.iter().enumerate() {
        value = match segment {
            Segment::Key(key) => value.get(key)?,
            Segment::Index(index) => value.as_array()?.get(*index)?,
            Segment::Every => {
                let pick = |item| {
                    follow(item, &segments[at + 1..], null_if_missing)
                        .map(Cow::into_owned)
                        .or(null_if_missing.then_some(Json::Null))
                };
                return value.as_array()?.iter().map(pick).collect::<Option<Json>>().map(Cow::Owned);
            }
        };
    }
    Some(Cow::Borrowed(value))
}

impl Path {
    /// Returns what this `$state` path reads of one capture's snapshot, for comparing.
    pub(crate) fn within_snapshot<'v>(&self, snapshot: &'v Json) -> Option<Cow<'v, Json>> {
        follow(snapshot, self.segments.get(1..).unwrap_or_default(), true)
    }
}

impl Expr {
    pub(crate) fn eval<'a>(&'a self, scope: &Scope<'a>) -> Evaluated<'a> {
        self.node.eval(scope)
    }

    /// Evaluates a predicate, and keeps "cannot tell" apart from false.
    pub(crate) fn test(&self, scope: &Scope<'_>) -> Result<bool, EvalError> {
        self.node.test(scope)
    }

    /// Evaluates a filter of undo calls or of elements. A missing path is an error and not false, since nobody would
    /// notice what was left out. In a redacted view paths are expected to be missing, so there it is false.
    pub(crate) fn selects(&self, scope: &Scope<'_>) -> Result<bool, EvalError> {
        match self.test(scope) {
            Err(EvalError::Missing(_)) if scope.redacted => Ok(false),
            other => other,
        }
    }
}

impl Node {
    pub(super) fn eval<'a>(&'a self, scope: &Scope<'a>) -> Evaluated<'a> {
        Ok(Cow::Owned(match self {
            Self::Literal(value) => return Ok(Cow::Borrowed(value)),
            Self::Path(path) => return scope.resolve(path),
            Self::Call(function, arguments) => return function.call(arguments, scope),
            Self::List(items) => {
                items.iter().map(|item| scope.to_owned_value(item.eval(scope)?)).collect::<Result<_, _>>()?
            }
            Self::Not(inner) => (!inner.test(scope)?).into(),
            Self::All(parts) => short_circuit(parts, false, scope)?.into(),
            Self::Any(parts) => short_circuit(parts, true, scope)?.into(),
            Self::Compare(sides, comparison) => compare(sides, *comparison, scope)?.into(),
            Self::Arithmetic(..) => Json::from(self.number(scope)?),
        }))
    }

    fn test(&self, scope: &Scope<'_>) -> Result<bool, EvalError> {
        Ok(match &*self.eval(scope)? {
            Json::Null => false,
            Json::Bool(truth) => *truth,
            Json::Number(number) => !number.is_zero(),
            Json::String(text) => !text.is_empty(),
            Json::Array(items) => !items.is_empty(),
            Json::Object(members) => !members.is_empty(),
        })
    }

    /// Keeps a calculation in decimals from end to end.
    fn number(&self, scope: &Scope<'_>) -> Result<Decimal, EvalError> {
        let Self::Arithmetic(first, rest) = self else { return number(&*self.eval(scope)?) };
        rest.iter().try_fold(first.number(scope)?, |left, (operator, right)| {
            let right = right.number(scope)?;
            let result = match operator {
                ArithmeticOperator::Add => left.checked_add(right),
                ArithmeticOperator::Subtract => left.checked_sub(right),
                ArithmeticOperator::Multiply => left.checked_mul(right),
                ArithmeticOperator::Divide => left.checked_div(right),
            };
            result.ok_or_else(|| EvalError::Invalid("the calculation overflows or divides by zero".into()))
        })
    }
}

pub(super) fn number(value: &Json) -> Result<Decimal, EvalError> {
    value
        .to_decimal()
        .ok_or_else(|| EvalError::Invalid(format!("expected a number of at most 28 digits, found {}", value.kind())))
}

/// Evaluates `or` if `decisive` is true, and `and` if it is false. One part with the decisive value decides the whole,
/// even if other parts have no value.
fn short_circuit(parts: &[Node], decisive: bool, scope: &Scope<'_>) -> Result<bool, EvalError> {
    let mut answer = Ok(!decisive);
    for part in parts {
        match (part.test(scope), &answer) {
            (Ok(truth), _) if truth == decisive => return Ok(decisive),
            // A part that waits for the result may still decide the whole, so `Later` outranks the other errors.
            (Err(error @ EvalError::Later), _) | (Err(error), Ok(_) | Err(EvalError::Missing(_))) => {
                answer = Err(error)
            }
            _ => {}
        }
    }
    answer
}

fn compare([left, right]: &[Node; 2], comparison: Comparison, scope: &Scope<'_>) -> Result<bool, EvalError> {
    let (left, right) = match (left.eval(scope), right.eval(scope)) {
        (Ok(left), Ok(right)) => (left, right),
        (Err(EvalError::Missing(_)), _) | (_, Err(EvalError::Missing(_)))
            if comparison == Comparison::UnequalOrMissing =>
        {
            return Ok(true);
        }
        (Err(error), _) | (_, Err(error)) => return Err(error),
    };
    if comparison != Comparison::In {
        scope.scan(&left)?;
    }
    let order = || order(&left, &right);
    Ok(match comparison {
        Comparison::Equal => left.is_same(&right),
        Comparison::Unequal | Comparison::UnequalOrMissing => !left.is_same(&right),
        Comparison::Less => order()?.is_lt(),
        Comparison::LessOrEqual => order()?.is_le(),
        Comparison::Greater => order()?.is_gt(),
        Comparison::GreaterOrEqual => order()?.is_ge(),
        Comparison::In => contains(&right, &left, scope)?,
    })
}

/// Orders numbers by value, also where they come as text, and any other two texts by their characters.
fn order(left: &Json, right: &Json) -> Result<Ordering, EvalError> {
    match (left, right) {
        (Json::String(left), Json::String(right)) if !(looks_numeric(left) && looks_numeric(right)) => {
            Ok(left.cmp(right))
        }
        (Json::Number(left), Json::Number(right)) => Ok(left.compare(right)),
        _ => Ok(number(left)?.cmp(&number(right)?)),
    }
}

/// Says whether a tool might read the text as a number. This accepts more spellings than Belay can read, such as `1e9`
/// and `10,000`. Comparing those is then an error, whereas by their characters they would be less than `900`.
fn looks_numeric(text: &str) -> bool {
    text.replace([',', '_'], "").trim().parse::<f64>().is_ok()
}

pub(super) fn contains(whole: &Json, part: &Json, scope: &Scope<'_>) -> Result<bool, EvalError> {
    if !whole.is_object() {
        scope.scan(whole)?;
    }
    match (whole, part) {
        (Json::Array(items), _) => Ok(items.iter().any(|item| item.is_same(part))),
        (Json::String(text), Json::String(part)) => Ok(text.contains(part.as_str())),
        (Json::Object(members), Json::String(key)) => Ok(members.get_exact(key).is_some()),
        _ => Err(EvalError::Invalid(format!("cannot look for {} in {}", part.kind(), whole.kind()))),
    }
}
