//! The read that tells whether a call with a lost answer was applied.

use std::sync::Arc;

use serde_json::Value;

use super::{ToolCall, as_object};
use crate::lang::expr::{Expr, Scope, Template};
use crate::model::call_error::CallError;
use crate::model::tool::Request;

#[derive(Clone, Debug)]
pub(crate) struct Reconcile {
    pub(super) tool: Arc<str>,
    pub(super) args: Template,
    pub(super) applied_if: Expr,
}

#[derive(Debug)]
pub(crate) enum Reading {
    /// With the read's result, which stands in for the call's.
    Applied(Value),
    NotApplied,
    /// The read failed, or the predicate cannot be evaluated.
    Unclear,
}

impl Reconcile {
    pub(crate) fn request(&self, scope: &Scope<'_>) -> Option<Request> {
        ToolCall::fill(&self.tool, &self.args, scope).ok().map(|call| call.request())
    }

    pub(crate) fn read(&self, reply: Option<Result<Value, CallError>>, scope: Scope<'_>) -> Reading {
        let Some(Ok(result)) = reply else { return Reading::Unclear };
        let (seen, mut scope) = (as_object(result.clone()), scope);
        scope.result = Some(&seen);
        // A path that is missing may be misspelt, and "not applied" would have the call made again.
        match self.applied_if.test(&scope) {
            Ok(true) => Reading::Applied(result),
            Ok(false) => Reading::NotApplied,
            Err(_) => Reading::Unclear,
        }
    }
}
