//! The read that tells whether a call with a lost answer was applied.

use std::sync::Arc;

use super::{ToolCall, as_object};
use crate::base::exact::Json;
use crate::lang::expr::{Expr, Scope, Template};
use crate::model::call_error::CallError;
use crate::model::tool::Request;

/// A contract's `reconcile` read.
#[derive(Clone, Debug)]
pub(crate) struct Reconcile {
    pub(super) tool: Arc<str>,
    pub(super) args: Template,
    pub(super) applied_if: Expr,
    /// The part of the read's result that stands in for the call's.
    pub(super) result: Option<Expr>,
}

/// What a `reconcile` read says of the call with the lost answer.
#[derive(Debug)]
pub(crate) enum ReconcileFinding {
    /// The call took effect. The read's result stands in for the call's.
    Applied(Json),
    NotApplied,
    /// The read failed, or the predicate cannot be evaluated.
    Unclear,
}

impl Reconcile {
    /// Returns the read to send, or `None` if its arguments cannot be filled in.
    pub(crate) fn request(&self, scope: &Scope<'_>) -> Option<Request> {
        ToolCall::fill(&self.tool, &self.args, scope).ok().map(|call| call.request())
    }

    pub(crate) fn read(&self, reply: Result<Json, CallError>, scope: Scope<'_>) -> ReconcileFinding {
        let Ok(result) = reply else { return ReconcileFinding::Unclear };
        let seen = as_object(result.clone());
        // Rebinding shortens the scope's lifetime to that of `seen`.
        let mut scope = scope;
        scope.result = Some(&seen);
        // A missing path is unclear and not false. It may be misspelt, and "not applied" would let the call run twice.
        match self.applied_if.test(&scope) {
            Ok(true) => match &self.result {
                Some(part) => {
                    part.eval(&scope).map_or(ReconcileFinding::Unclear, |it| ReconcileFinding::Applied(it.into_owned()))
                }
                None => ReconcileFinding::Applied(result),
            },
            Ok(false) => ReconcileFinding::NotApplied,
            Err(_) => ReconcileFinding::Unclear,
        }
    }
}
