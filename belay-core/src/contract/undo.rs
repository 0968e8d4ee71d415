//! Makes a step's undo concrete. That happens once, when the step commits, because the values that
//! it is built from may change later.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Contract, Reversibility, as_object, holds_for};
use crate::base::error::Code;
use crate::base::exact::{Json, Object};
use crate::base::limits::Limits;
use crate::base::reference;
use crate::lang::expr::{EvalError, Expr, Path, Root, Scope, Template};
use crate::model::call_error::CallError;
use crate::model::tool::Request;

/// One entry of a contract's `undo`.
#[derive(Clone, Debug)]
pub(super) struct UndoRule {
    pub(super) tool: Arc<str>,
    pub(super) args: Template,
    /// A predicate that says whether the call is made.
    pub(super) when: Option<Expr>,
    /// A list. The call is made once for each element, which it sees as `$item`.
    pub(super) each: Option<Expr>,
    /// A predicate on `$error` that holds only if the undo call has changed nothing.
    pub(super) rejected_if: Option<Expr>,
}

/// A contract's `verification`: the read that checks an undo.
#[derive(Clone, Debug)]
pub(super) struct VerificationRule {
    pub(super) tool: Arc<str>,
    pub(super) args: Template,
    pub(super) expect: Expect<Template>,
    pub(super) absent_if: Option<Expr>,
}

/// What a verification must find.
#[derive(Clone, Debug)]
pub(super) enum Expect<T> {
    Success,
    NotFound,
    Value(T),
}

/// A call with its arguments filled in, as the ledger keeps it: an undo or a capture.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ToolCall {
    pub(crate) args: Arc<Json>,
    pub(crate) tool: Arc<str>,
}

impl ToolCall {
    pub(crate) fn fill(tool: &Arc<str>, args: &Template, scope: &Scope<'_>) -> Result<Self, EvalError> {
        Ok(Self { args: Arc::new(args.fill(scope)?), tool: tool.clone() })
    }

    pub(crate) fn to_json(&self) -> Json {
        Json::from_iter([("args", Json::clone(&self.args)), ("tool", (*self.tool).into())])
    }

    pub(crate) fn read_back(stored: &mut Json) -> Option<Self> {
        Some(Self { args: Arc::new(stored.get_mut("args")?.take()), tool: stored.get("tool")?.as_str()?.into() })
    }

    pub(crate) fn request(&self) -> Request {
        let (tool, version) = reference::split(&self.tool);
        Request { version: version.map(Arc::from), ..Request::exact(tool, self.args.clone()) }
    }
}

/// All that a rewind will send for one step.
#[derive(Clone, Debug, Default)]
pub(crate) struct Undo {
    pub(crate) calls: Vec<ToolCall>,
    /// The calls of the captures of what the step made, by name.
    pub(crate) captures: BTreeMap<String, ToolCall>,
    pub(crate) verification: Option<VerificationCall>,
}

/// A [`VerificationRule`] with its values filled in, as the ledger keeps it.
#[derive(Clone, Debug)]
pub(crate) struct VerificationCall {
    pub(crate) call: ToolCall,
    /// A list of at most one value, so that an expected null differs from no expectation.
    expect: Json,
    /// Whether the read must find nothing.
    not_found: bool,
}

impl Undo {
    pub(crate) fn to_json(&self) -> Json {
        let mut stored = Object::new();
        stored.insert("calls", self.calls.iter().map(ToolCall::to_json).collect::<Json>());
        if !self.captures.is_empty() {
            let by_name = self.captures.iter().map(|(name, call)| (name.as_str(), call.to_json()));
            stored.insert("captures", by_name.collect::<Json>());
        }
        if let Some(VerificationCall { call, expect, not_found }) = &self.verification {
            let members = [("call", call.to_json()), ("expect", expect.clone()), ("not_found", (*not_found).into())];
            stored.insert("verification", Json::from_iter(members));
        }
        stored.into()
    }

    pub(crate) fn read_back(mut stored: Json) -> Option<Self> {
        let calls =
            stored.get_mut("calls")?.as_array_mut()?.iter_mut().map(ToolCall::read_back).collect::<Option<_>>()?;
        let verification = match stored.get_mut("verification") {
            Some(stored) => Some(VerificationCall {
                call: ToolCall::read_back(stored.get_mut("call")?)?,
                expect: stored.take_member("expect"),
                not_found: stored.get("not_found")?.as_bool()?,
            }),
            None => None,
        };
        let mut captures = BTreeMap::new();
        for (name, call) in
            stored.get_mut("captures").and_then(Json::as_object_mut).into_iter().flat_map(Object::iter_mut)
        {
            captures.insert(name.to_string(), ToolCall::read_back(call)?);
        }
        Some(Self { calls, captures, verification })
    }
}

/// The result of a check of an undo that did not fail.
#[derive(Clone, Debug, Eq, PartialEq)]
pub(crate) enum UndoCheck {
    /// The check shows that the undo worked.
    Verified,
    /// The check shows nothing either way, for this reason.
    Unchecked(String),
}

impl VerificationCall {
    /// Compares the reply to the verification read with what is expected. The error says how the verification failed.
    pub(crate) fn judge(
        &self,
        reply: Result<Json, CallError>,
        contract: &Contract,
        limits: &Limits,
    ) -> Result<UndoCheck, String> {
        let tool = &self.call.tool;
        let absent_if = contract.verification.as_ref().and_then(|rule| rule.absent_if.as_ref());
        let found = match reply {
            Ok(found) => found,
            Err(error @ CallError::Rejected(_)) if self.not_found => {
                if error.code() == Code::UpstreamNotFound || holds_for(absent_if, &error, limits) {
                    return Ok(UndoCheck::Verified);
                }
                if error.code() != Code::UpstreamRejected {
                    return Err(format!("the verification `{tool}` failed: {error}"));
                }
                return Ok(UndoCheck::Unchecked(format!(
                    "the verification `{tool}` answered with an error, and has no `absent_if` to say that this one means absence: {error}"
                )));
            }
            Err(error) => return Err(format!("the verification `{tool}` failed: {error}")),
        };
        let passes = match self.expect.as_array().and_then(|expect| expect.first()) {
            Some(expected) if expected.is_object() => includes(&as_object(found), expected),
            Some(expected) => found.is_same(expected),
            None => !self.not_found || shows_nothing(&found),
        };
        if !passes {
            return Err(format!("the verification `{tool}` did not find what the contract expects"));
        }
        Ok(UndoCheck::Verified)
    }
}

/// Says whether `found` has everything that `expected` has. An object may have further members.
fn includes(found: &Json, expected: &Json) -> bool {
    match (found, expected) {
        (Json::Object(found), Json::Object(expected)) => {
            expected.iter().all(|(key, expected)| found.get_exact(key).is_some_and(|found| includes(found, expected)))
        }
        _ => found.is_same(expected),
    }
}

/// Says whether an answer is one that `expect: not_found` accepts.
pub(super) fn shows_nothing(value: &Json) -> bool {
    match value {
        Json::Null => true,
        Json::String(text) => text.is_empty(),
        Json::Array(items) => items.is_empty(),
        Json::Object(members) => members.is_empty() || members.get("existed") == Some(&false.into()),
        Json::Bool(_) | Json::Number(_) => false,
    }
}

impl UndoRule {
    /// Visits the scope of each call that the rule makes.
    fn visit(
        &self,
        scope: &Scope<'_>,
        mut visit: impl FnMut(&Scope<'_>) -> Result<(), EvalError>,
    ) -> Result<(), EvalError> {
        let mut once = |scope: &Scope<'_>| {
            if let Some(when) = &self.when
                && !when.selects(scope)?
            {
                return Ok(());
            }
            visit(scope)
        };
        let Some(each) = &self.each else { return once(scope) };
        // A `when` that does not look at the items may be there to guard the list itself.
        match self.when.as_ref().filter(|when| !when.reads(Root::Item)) {
            Some(when) if !when.selects(scope)? => Ok(()),
            _ => each.for_each(scope, once),
        }
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &Path> {
        self.when.iter().chain(&self.each).flat_map(Expr::paths).chain(self.args.paths())
    }
}

impl Contract {
    pub(crate) fn undo_tools(&self) -> impl Iterator<Item = &str> {
        self.undo.iter().map(|rule| &*rule.tool)
    }

    /// Says whether the contract vouches that an undo call to `tool` has changed nothing when it gives this error.
    pub(crate) fn undo_is_rejected_by(&self, tool: &str, error: &CallError, limits: &Limits) -> bool {
        self.undo.iter().any(|rule| *rule.tool == *tool && holds_for(rule.rejected_if.as_ref(), error, limits))
    }

    pub(crate) fn undo_reads(&self, capture: &str) -> bool {
        self.undo.iter().flat_map(UndoRule::paths).any(|path| path.reads_capture(capture))
    }

    pub(crate) fn undo_reads_result(&self) -> bool {
        let conditions = self.conditions.iter().flat_map(Expr::paths);
        let verification = self.verification.iter().flat_map(|rule| rule.args.paths());
        let created = self.created.iter().flat_map(|capture| capture.args.paths());
        self.undo
            .iter()
            .flat_map(UndoRule::paths)
            .chain(conditions)
            .chain(verification)
            .chain(created)
            .any(|path| path.root == Root::Result)
    }

    /// Says whether the undo restores the snapshots: its last call copies from a snapshot, and its calls together copy
    /// everything that the captures compare. Sending such an undo twice does no more than sending it once.
    pub(crate) fn undo_restores(&self) -> bool {
        let copied: Vec<&Path> = self.undo.iter().flat_map(|rule| rule.args.copied_paths()).collect();
        let last_call_restores =
            self.undo.last().is_some_and(|rule| rule.args.copied_paths().iter().any(|path| path.root == Root::State));
        last_call_restores
            && self.captures.iter().filter(|capture| capture.is_watched()).all(|capture| capture.is_covered_by(&copied))
    }

    /// Expressions see an answer that is no object as `{"value": ...}`. This fails if the undo would pass that wrapper
    /// to a tool, which is never what the contract's author meant. `answer` is that of the named capture, or else the
    /// call's own.
    pub(crate) fn check_unwrapped(&self, capture: Option<&str>, answer: &Json) -> Result<(), String> {
        if answer.is_object() {
            return Ok(());
        }
        let is_whole = |path: &&Path| match capture {
            Some(name) => path.reads_capture(name) && path.segments.len() == 1,
            None => path.root == Root::Result && path.segments.is_empty(),
        };
        let Some(path) = self.undo.iter().flat_map(|rule| rule.args.copied_paths()).find(is_whole) else {
            return Ok(());
        };
        let kind = answer.kind();
        Err(format!("the answer is {kind}, which `{path}` wraps in an object; write `{path}.value` in the undo"))
    }

    /// Fails, with the reason, if the contract says `irreversible`.
    pub(crate) fn reversible(&self) -> Result<(), String> {
        if self.reversibility == Reversibility::Irreversible {
            Err(format!("`{}` is irreversible", self.tool))
        } else {
            Ok(())
        }
    }

    /// Checks before the call that the undo can be built, and gives the reason if not. What depends on `$result`
    /// passes, and may still fail after the call.
    pub(crate) fn check_undo(&self, scope: &Scope<'_>) -> Result<(), String> {
        self.check_conditions(scope)?;
        let mut rules = self.undo.iter().map(|rule| rule.visit(scope, |scope| rule.args.check(scope)));
        rules.try_for_each(EvalError::unless_later).map_err(unbuildable)?;
        let Some(rule) = &self.verification else { return Ok(()) };
        let expected = if let Expect::Value(value) = &rule.expect { value.check(scope) } else { Ok(()) };
        rule.args.check(scope).and(expected).map_err(unbuildable)
    }

    /// Builds the undo from a scope that has the result, or says why there is none.
    pub(crate) fn build_undo(&self, scope: &Scope<'_>) -> Result<Undo, String> {
        self.check_conditions(scope)?;
        let mut calls = Vec::new();
        for rule in &self.undo {
            let add = |scope: &Scope<'_>| ToolCall::fill(&rule.tool, &rule.args, scope).map(|call| calls.push(call));
            rule.visit(scope, add).map_err(unbuildable)?;
        }
        let verification = self.verification.as_ref().map(|rule| {
            let expect = if let Expect::Value(value) = &rule.expect { vec![value.fill(scope)?] } else { Vec::new() };
            let call = ToolCall::fill(&rule.tool, &rule.args, scope)?;
            Ok(VerificationCall { call, expect: expect.into(), not_found: matches!(rule.expect, Expect::NotFound) })
        });
        let mut captures = BTreeMap::new();
        // With nothing to send, there is nothing that could write over a later change.
        for capture in self.created.iter().filter(|capture| capture.is_watched() && !calls.is_empty()) {
            let call = ToolCall::fill(&capture.tool, &capture.args, scope).map_err(unbuildable)?;
            captures.insert(capture.name.to_string(), call);
        }
        Ok(Undo { calls, captures, verification: verification.transpose().map_err(unbuildable)? })
    }

    fn check_conditions(&self, scope: &Scope<'_>) -> Result<(), String> {
        // The conditions were tested on the real values, and may not hold for their redacted views.
        if scope.redacted {
            return Ok(());
        }
        for condition in &self.conditions {
            match condition.test(scope) {
                Ok(true) | Err(EvalError::Later) => {}
                Ok(false) => return Err(format!("the condition `{condition}` does not hold")),
                Err(EvalError::Unmet(reason)) => return Err(reason),
                Err(error) => return Err(format!("the condition `{condition}` does not hold: {error}")),
            }
        }
        Ok(())
    }
}

fn unbuildable(error: EvalError) -> String {
    format!("the undo cannot be built: {error}")
}
