//! A contract's captures, and what their answers show.

use std::sync::Arc;

use super::holds_for;
use super::undo::shows_nothing;
use crate::base::error::Code;
use crate::base::exact::Json;
use crate::base::limits::Limits;
use crate::lang::expr::{Expr, Path, Segment, Template};
use crate::model::call_error::CallError;

/// One of a contract's captures: a read whose answer, the snapshot, shows the state that a call will change.
#[derive(Clone, Debug)]
pub(crate) struct Capture {
    /// The name under which expressions see the snapshot, as `$state.<name>`.
    pub(crate) name: Arc<str>,
    pub(crate) tool: Arc<str>,
    pub(crate) args: Template,
    /// Whether this calls the tool's own preview mode. Such a capture is made only before the call.
    pub(crate) dry_run: bool,
    /// Whether the same call shows another thing in each scope.
    pub(crate) per_scope: bool,
    /// Whether a tool's error counts as a snapshot, as in format 0.1. Such a snapshot can show that something changed,
    /// but never that nothing did.
    pub(super) keeps_errors: bool,
    /// Whether this is the contract's `verification` read, serving as a capture.
    pub(super) is_verification: bool,
    /// A predicate on `$error` that holds if the error means that there is no such thing. The snapshot is then null.
    pub(super) absent_if: Option<Expr>,
    pub(super) compare: Compare,
    /// The fields that no comparison looks at, each as a dotted path such as `meta.updated_at`.
    pub(super) ignore: Vec<String>,
}

/// The part of a snapshot that conflict checks, verification and approvals look at.
#[derive(Clone, Debug)]
pub(super) enum Compare {
    Nothing,
    Whole,
    /// The paths that the undo reads. The rest is only checked to be back, once the undo has run.
    Paths(Vec<Path>),
    /// The value of the contract's `compare` expression.
    Expr(Expr),
}

impl Capture {
    /// Says whether the capture is made again after the call and at rewind.
    pub(crate) fn is_watched(&self) -> bool {
        !self.dry_run && !matches!(self.compare, Compare::Nothing)
    }

    /// Says whether the contract names the part that matters, with `compare`.
    pub(crate) fn is_narrowed(&self) -> bool {
        matches!(self.compare, Compare::Expr(_))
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

    /// Turns the tool's reply into a snapshot. An error that does not count as a snapshot is returned as it is.
    pub(crate) fn read(&self, reply: Result<Json, CallError>, limits: &Limits) -> Result<Json, CallError> {
        Ok(match reply {
            Ok(value) => as_object(value),
            Err(error @ CallError::Rejected(_)) if holds_for(self.absent_if.as_ref(), &error, limits) => Json::Null,
            Err(error) if self.is_verification && error.code() == Code::UpstreamNotFound => Json::Null,
            Err(CallError::Rejected(_)) if self.keeps_errors => error_snapshot(),
            Err(error) => return Err(error),
        })
    }

    /// Says whether a snapshot only stands for an error, which may have been an outage.
    pub(crate) fn is_error(&self, snapshot: &Json) -> bool {
        self.keeps_errors && *snapshot == error_snapshot()
    }

    /// Says whether a snapshot shows that there is no such thing.
    pub(crate) fn is_absent(&self, snapshot: &Json) -> bool {
        shows_null(snapshot) || (self.is_verification && shows_nothing(unwrapped(snapshot)))
    }

    pub(crate) fn is_verification(&self) -> bool {
        self.is_verification
    }
}

/// Says whether a snapshot is that of an absent thing, or of a read that answered with null.
pub(crate) fn shows_null(snapshot: &Json) -> bool {
    unwrapped(snapshot).is_null()
}

/// Takes off the object that [`as_object`] may have added.
fn unwrapped(snapshot: &Json) -> &Json {
    let has_one_member = snapshot.as_object().is_some_and(|members| members.len() == 1);
    snapshot.get("value").filter(|_| has_one_member).unwrap_or(snapshot)
}

fn error_snapshot() -> Json {
    Json::from_iter([("isError", true)])
}

/// Expressions see a result that is not an object as `{"value": ...}`.
pub(crate) fn as_object(result: Json) -> Json {
    if result.is_object() { result } else { Json::from_iter([("value", result)]) }
}
