//! Evaluates expressions.
//!
//! A missing path is not null. It is a [`EvalError`] that spreads through the expression, unless
//! `and`, `or`, `coalesce` or `exists` can answer without it.

use std::borrow::Cow;
use std::cell::Cell;
use std::cmp::Ordering;

use rust_decimal::Decimal;
use serde_json::{Value, json};

use super::{Comparison, Expr, Node, Operator, Path, Root, Segment};
use crate::base::json;
use crate::base::limits::Limits;
use crate::base::time::Timestamp;

/// With the default limits, one list of 18,000 numbers can be searched for each element of another.
const STEPS_PER_FUEL: usize = 4;

/// Why an expression has no value. The text never shows a value, which may be a secret.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
pub(crate) enum EvalError {
    #[error("`{0}` is missing")]
    Missing(String),
    #[error("{0}")]
    Invalid(String),
    /// A `require` failed, for this reason in the author's words.
    #[error("{0}")]
    Unmet(String),
    /// It reads `$result`, and the call has not been made yet.
    #[error("it depends on the result")]
    Later,
}

pub(super) type Evaluated<'a> = Result<Cow<'a, Value>, EvalError>;

/// What `$context` holds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Context<'a> {
    pub(crate) session: &'a str,
    pub(crate) step: u64,
    pub(crate) now: Timestamp,
    pub(crate) principal: &'a str,
}

/// The values that an expression can see.
#[derive(Clone, Debug)]
pub(crate) struct Scope<'a> {
    pub(crate) args: &'a Value,
    pub(crate) state: &'a Value,
    pub(crate) result: Option<&'a Value>,
    /// `$item`, `$error` or `$snapshot`. No place allows more than one of them.
    pub(crate) local: &'a Value,
    pub(crate) context: Context<'a>,
    /// The values are views with their secrets redacted. What cannot be worked out from them is null.
    pub(crate) redacted: bool,
    /// What the dry run of the contract's `sql` found, if one was made. No expression can read it.
    pub(crate) rows: Option<&'a Result<u64, String>>,
    /// Where the call's path arguments lead, for `glob` and `within` in a policy's rules.
    pub(crate) real_paths: &'a [super::RealPath],
    /// Bounds both time and memory. Copying a value spends its size, and looking through one in a loop spends less.
    fuel: Cell<usize>,
    in_loop: bool,
}

impl<'a> Scope<'a> {
    pub(crate) fn new(args: &'a Value, state: &'a Value, context: Context<'a>, limits: &Limits) -> Self {
        Self {
            args,
            state,
            result: None,
            local: &Value::Null,
            context,
            redacted: false,
            rows: None,
            real_paths: &[],
            fuel: Cell::new(limits.derived().bytes),
            in_loop: false,
        }
    }

    /// A scope with nothing but `$error` or `$snapshot`.
    pub(crate) fn of_local(local: &'a Value, limits: &Limits) -> Self {
        Self { local, ..Self::new(&Value::Null, &Value::Null, Context::default(), limits) }
    }

    /// Runs `work` with `item` as `$item`, on this scope's fuel.
    pub(crate) fn with_item<T>(
        &self,
        item: &Value,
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

    /// Pays for looking through a value. In a loop, one long list could else be searched for each element of another.
    pub(super) fn scan(&self, value: &Value) -> Result<(), EvalError> {
        if !self.in_loop {
            return Ok(());
        }
        self.spend(steps(value) / STEPS_PER_FUEL).map_err(|_| {
            EvalError::Invalid(
                "a large value is searched once for each of too many elements; send fewer at a time".into(),
            )
        })
    }

    pub(super) fn own(&self, value: Cow<'_, Value>) -> Result<Value, EvalError> {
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
                let Context { session, step, now, principal } = self.context;
                let context =
                    json!({ "session_id": session, "step_seq": step, "timestamp": now, "principal": principal });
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
fn weight(value: &Value) -> usize {
    match value {
        Value::String(text) => 2 + text.len(),
        Value::Array(items) => 1 + items.iter().map(|item| 1 + weight(item)).sum::<usize>(),
        Value::Object(members) => 1 + members.iter().map(|(key, member)| 4 + key.len() + weight(member)).sum::<usize>(),
        _ => 1,
    }
}

/// About how many comparisons it takes to look through a value.
fn steps(value: &Value) -> usize {
    1 + match value {
        Value::String(text) => text.len() / 16,
        Value::Array(items) => items.iter().map(steps).sum(),
        Value::Object(members) => members.values().map(steps).sum(),
        _ => 0,
    }
}

/// Walks down `segments`. Under `[*]`, an element that lacks the rest of the path makes the whole
/// missing, so that none is dropped unseen; with `holes` it becomes null instead.
fn follow<'v>(mut value: &'v Value, segments: &[Segment], holes: bool) -> Option<Cow<'v, Value>> {
    for (at, segment) in segments.iter().enumerate() {
        value = match segment {
            Segment::Key(key) => value.get(key)?,
            Segment::Index(index) => value.get(index)?,
            Segment::Every => {
                let pick = |item| {
                    follow(item, &segments[at + 1..], holes).map(Cow::into_owned).or(holes.then_some(Value::Null))
                };
                return value.as_array()?.iter().map(pick).collect::<Option<Value>>().map(Cow::Owned);
            }
        };
    }
    Some(Cow::Borrowed(value))
}

impl Path {
    /// Returns what this `$state` path reads of one capture's snapshot, for comparing.
    pub(crate) fn within_snapshot<'v>(&self, snapshot: &'v Value) -> Option<Cow<'v, Value>> {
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

    /// Evaluates a filter of calls or elements. A missing path fails it, since nobody would notice what was left
    /// out. Only in a redacted view is that to be expected.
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
            Self::List(items) => items.iter().map(|item| scope.own(item.eval(scope)?)).collect::<Result<_, _>>()?,
            Self::Not(inner) => (!inner.test(scope)?).into(),
            Self::All(parts) => settle(parts, false, scope)?.into(),
            Self::Any(parts) => settle(parts, true, scope)?.into(),
            Self::Compare(sides, comparison) => compare(sides, *comparison, scope)?.into(),
            Self::Arithmetic(..) => json::from_decimal(self.number(scope)?),
        }))
    }

    fn test(&self, scope: &Scope<'_>) -> Result<bool, EvalError> {
        Ok(match &*self.eval(scope)? {
            Value::Null => false,
            Value::Bool(truth) => *truth,
            Value::Number(number) => number.as_f64() != Some(0.0),
            Value::String(text) => !text.is_empty(),
            Value::Array(items) => !items.is_empty(),
            Value::Object(members) => !members.is_empty(),
        })
    }

    /// Keeps a calculation in decimals from end to end.
    fn number(&self, scope: &Scope<'_>) -> Result<Decimal, EvalError> {
        let Self::Arithmetic(first, rest) = self else { return number(&*self.eval(scope)?) };
        rest.iter().try_fold(first.number(scope)?, |left, (operator, right)| {
            let right = right.number(scope)?;
            let result = match operator {
                Operator::Add => left.checked_add(right),
                Operator::Subtract => left.checked_sub(right),
                Operator::Multiply => left.checked_mul(right),
                Operator::Divide => left.checked_div(right),
            };
            result.ok_or_else(|| EvalError::Invalid("the calculation overflows or divides by zero".into()))
        })
    }
}

pub(super) fn number(value: &Value) -> Result<Decimal, EvalError> {
    json::decimal(value).ok_or_else(|| {
        EvalError::Invalid(format!("expected a number of at most 28 digits, found {}", json::kind(value)))
    })
}

/// `or` is settled by one true part and `and` by one false part, whatever the others are.
fn settle(parts: &[Node], decisive: bool, scope: &Scope<'_>) -> Result<bool, EvalError> {
    let mut answer = Ok(!decisive);
    for part in parts {
        match (part.test(scope), &answer) {
            (Ok(truth), _) if truth == decisive => return Ok(decisive),
            // A part that waits for the result may still settle it, so that gap outranks the others.
            (Err(gap @ EvalError::Later), _) | (Err(gap), Ok(_) | Err(EvalError::Missing(_))) => answer = Err(gap),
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
        (Err(gap), _) | (_, Err(gap)) => return Err(gap),
    };
    if comparison != Comparison::In {
        scope.scan(&left)?;
    }
    let order = || order(&left, &right);
    Ok(match comparison {
        Comparison::Equal => json::same(&left, &right),
        Comparison::Unequal | Comparison::UnequalOrMissing => !json::same(&left, &right),
        Comparison::Less => order()?.is_lt(),
        Comparison::LessOrEqual => order()?.is_le(),
        Comparison::Greater => order()?.is_gt(),
        Comparison::GreaterOrEqual => order()?.is_ge(),
        Comparison::In => contains(&right, &left, scope)?,
    })
}

/// Orders numbers by value, also where they come as text, and any other two texts by their characters.
fn order(left: &Value, right: &Value) -> Result<Ordering, EvalError> {
    match (left, right) {
        (Value::String(left), Value::String(right)) if !(looks_numeric(left) && looks_numeric(right)) => {
            Ok(left.cmp(right))
        }
        _ => Ok(number(left)?.cmp(&number(right)?)),
    }
}

/// Says whether a tool might read the text as a number. That is more than Belay reads as one: `1e9`
/// or `10,000` then has no order, where by its characters it would be less than `900`.
fn looks_numeric(text: &str) -> bool {
    text.replace([',', '_'], "").trim().parse::<f64>().is_ok()
}

pub(super) fn contains(whole: &Value, part: &Value, scope: &Scope<'_>) -> Result<bool, EvalError> {
    if !whole.is_object() {
        scope.scan(whole)?;
    }
    match (whole, part) {
        (Value::Array(items), _) => Ok(items.iter().any(|item| json::same(item, part))),
        (Value::String(text), Value::String(part)) => Ok(text.contains(part.as_str())),
        (Value::Object(members), Value::String(key)) => Ok(members.contains_key(key)),
        _ => Err(EvalError::Invalid(format!("cannot look for {} in {}", json::kind(part), json::kind(whole)))),
    }
}
