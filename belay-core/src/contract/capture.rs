//! Turns a capture's answer into a snapshot, and compares snapshots.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::difference::{self, Difference};
use crate::expr::{Edition, Expr, Path, Scope, Segment, Template};
use crate::ledger::Payload;
use crate::secret::{Place, Veil};
use crate::{CallError, Limits, json};

/// One of a contract's captures.
#[derive(Clone, Debug)]
pub(crate) struct Capture {
    pub(crate) name: Arc<str>,
    pub(crate) tool: Arc<str>,
    pub(crate) args: Template,
    pub(crate) dry_run: bool,
    pub(super) edition: Edition,
    pub(super) absent_if: Option<Expr>,
    pub(super) compare: Compare,
}

/// The part of a snapshot that conflict checks, verification and approvals look at.
#[derive(Clone, Debug)]
pub(super) enum Compare {
    Nothing,
    Whole,
    /// The paths that the undo reads.
    Paths(Vec<Path>),
    Expr(Expr),
}

/// What a capture saw, with its form for the ledger; or why it saw nothing.
pub(crate) type Snapshot = Result<(Value, Payload), String>;

impl Capture {
    /// Says whether the capture is made again after the call and at rewind.
    pub(crate) fn is_watched(&self) -> bool {
        !self.dry_run && !matches!(self.compare, Compare::Nothing)
    }

    /// Says whether each compared part lies within one of these `$state` paths.
    pub(super) fn is_covered_by(&self, paths: &[&Path]) -> bool {
        let covered = |part: &[Segment]| {
            paths.iter().any(|path| {
                path.reads_capture(&self.name) && part.starts_with(path.segments.get(1..).unwrap_or_default())
            })
        };
        match &self.compare {
            Compare::Nothing => true,
            Compare::Whole => covered(&[]),
            Compare::Paths(parts) => parts.iter().all(|part| covered(part.segments.get(1..).unwrap_or_default())),
            Compare::Expr(expr) => expr.paths().iter().all(|part| covered(&part.segments)),
        }
    }

    pub(crate) fn snapshot(&self, reply: Result<Value, CallError>, veil: &mut Veil, limits: &Limits) -> Snapshot {
        let mut value = match reply {
            Ok(value) => as_object(value),
            Err(CallError::Rejected(_)) if self.edition == Edition::V1 => json!({ "isError": true }),
            Err(CallError::Rejected(message)) if self.means_absent(&message, limits) => Value::Null,
            Err(error) => return Err(format!("`{}` failed: {}", self.tool, veil.error(error))),
        };
        let payload = Payload::of(&mut value, limits.result());
        veil.learn(Place::Snapshot(&self.name), &value);
        Ok((value, payload.map_err(|excess| format!("the answer of `{}` is {excess}", self.tool))?))
    }

    fn means_absent(&self, message: &str, limits: &Limits) -> bool {
        let error = json!({ "message": message });
        self.absent_if.as_ref().is_some_and(|absent| absent.test(&Scope::of_local(&error, limits)) == Ok(true))
    }

    /// Returns the compared parts of a snapshot, by name. A part that it lacks is `None`.
    pub(crate) fn parts<'a>(&'a self, snapshot: &'a Value, limits: &Limits) -> Vec<(String, Option<Cow<'a, Value>>)> {
        let whole = || format!("$state.{}", self.name);
        match &self.compare {
            Compare::Nothing => Vec::new(),
            Compare::Whole => vec![(whole(), Some(Cow::Borrowed(snapshot)))],
            Compare::Paths(paths) => {
                paths.iter().map(|path| (path.to_string(), path.within_snapshot(snapshot))).collect()
            }
            Compare::Expr(expr) => {
                let part = expr.eval(&Scope::of_local(snapshot, limits)).ok();
                vec![(expr.to_string().replace("$snapshot", &whole()), part)]
            }
        }
    }

    /// Lists where the compared parts of two snapshots differ.
    pub(crate) fn differences(&self, expected: &Value, found: &Value, limits: &Limits) -> Vec<Difference> {
        let mut differences = Vec::new();
        if json::same(expected, found) {
            return differences;
        }
        let (expected_parts, found_parts) = (self.parts(expected, limits), self.parts(found, limits));
        // A `compare` that names nothing in either snapshot may be misspelt, and cannot show that all is well.
        let unseen = expected_parts.iter().chain(&found_parts).all(|(_, part)| part.is_none());
        if unseen && matches!(self.compare, Compare::Expr(_)) {
            difference::collect(&format!("$state.{}", self.name), Some(expected), Some(found), &mut differences);
        }
        for ((path, expected), (_, found)) in expected_parts.iter().zip(&found_parts) {
            difference::collect(path, expected.as_deref(), found.as_deref(), &mut differences);
        }
        differences
    }
}

/// Expressions see a result that is not an object as `{"value": ...}`.
pub(crate) fn as_object(result: Value) -> Value {
    if result.is_object() { result } else { Value::from_iter([("value", result)]) }
}
