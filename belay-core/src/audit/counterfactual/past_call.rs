//! A call as the ledger shows it: its plan, and how far its data can be trusted in the branch.

use super::opening::Opening;
use crate::base::digest::Digest;
use crate::base::effect::{Effect, Reversibility};
use crate::contract::{Capture, Contract, ToolCall};
use crate::lang::expr::{Path, Root, Scope};
use crate::ledger::event::PlanCreated;
use crate::policy::CallKind;
use crate::session::secret::marks;

const NOT_TAKEN: &str = "it needs snapshots that were never taken";
const STALE: &str = "it depends on snapshots of a world that the branch would not have had";
const NOT_COUNTED: &str = "it needs an SQL dry run that was never made";
const STALE_COUNT: &str = "its rows were counted in a world that the branch would not have had";
const UNRESOLVED: &str = "its verdict depends on where a path led at the time";
const REDACTED: &str = "its verdict depends on a redacted value";

pub(super) struct PastCall<'a> {
    pub(super) opening: &'a Opening,
    pub(super) contract: &'a Contract,
    pub(super) kind: CallKind,
    /// With the branch's arguments, and with the recorded ones.
    pub(super) scope: Scope<'a>,
    pub(super) recorded: Scope<'a>,
    /// The two differ.
    pub(super) rewritten: bool,
    pub(super) world_differs: bool,
}

impl PastCall<'_> {
    /// The recorded plan was made from the real values, so it is used wherever it still applies.
    fn recorded_plan(&self) -> Option<&PlanCreated> {
        self.opening.plan().filter(|_| !self.rewritten)
    }

    /// Returns the effects, what is unknown of them, and why the call could not be undone.
    pub(super) fn plan(&self) -> (Vec<Effect>, Vec<String>, Option<String>) {
        let not_undoable = self.opening.plan().and_then(|plan| plan.not_undoable.clone()).map(String::from);
        if let Some(plan) = self.recorded_plan() {
            return (plan.effects.clone(), plan.unknown.iter().cloned().map(Into::into).collect(), not_undoable);
        }
        let (effects, unknown) = self.contract.estimate_effects(&self.scope, self.kind == CallKind::Mutation);
        let why = |scope| self.contract.reversible().and_then(|()| self.contract.check_undo(scope)).err();
        // A cause that did not lie in the arguments, such as an undo that nobody offers, still holds.
        let not_undoable = why(&self.scope).or(not_undoable.filter(|_| why(&self.recorded).is_none()));
        (effects, unknown, not_undoable.filter(|_| self.kind != CallKind::Read))
    }

    pub(super) fn key(&self) -> Option<Digest> {
        let key = self.contract.idempotency_key.as_ref()?.eval(&self.scope).ok().filter(|key| !key.is_null())?;
        Some(Digest::of_parts(&[self.contract.tool.as_bytes(), &key.to_canonical()]))
    }

    pub(super) fn hides(&self, path: &Path) -> bool {
        let view = match path.root {
            Root::Args => self.scope.args,
            Root::State => self.scope.state,
            _ => return false,
        };
        marks::hides(view, &path.segments)
    }

    /// Says why some of these paths may not lead to what the branch would have seen.
    pub(super) fn doubt_on<'p>(&self, mut paths: impl Iterator<Item = &'p Path>) -> Option<&'static str> {
        paths.find_map(|path| {
            if self.hides(path) {
                Some(REDACTED)
            } else {
                self.doubt_on_snapshots().filter(|_| path.root == Root::State)
            }
        })
    }

    /// Says why a rule that reads these paths cannot be judged again, if one of them names a file.
    pub(super) fn doubt_on_files<'p>(&self, mut paths: impl Iterator<Item = &'p Path>) -> Option<&'static str> {
        paths.any(|path| self.contract.names_file(path)).then_some(UNRESOLVED)
    }

    /// Whether a call can be undone is worked out from its snapshots and its arguments.
    pub(super) fn doubt_on_undo(&self) -> Option<&'static str> {
        let is_hidden = |root| self.hides(&Path { root, segments: Vec::new() });
        let hidden = self.recorded_plan().is_none() && (is_hidden(Root::Args) || is_hidden(Root::State));
        let has_undo = self.kind != CallKind::Read && self.contract.reversibility != Reversibility::Irreversible;
        self.doubt_on_snapshots().or(hidden.then_some(REDACTED)).filter(|_| has_undo)
    }

    /// Says why the recorded count of the contract's `sql` may not be the branch's.
    pub(super) fn doubt_on_rows(&self) -> Option<&'static str> {
        self.contract.sql.as_ref()?;
        if self.recorded_plan().is_none() { Some(NOT_COUNTED) } else { self.world_differs.then_some(STALE_COUNT) }
    }

    fn doubt_on_snapshots(&self) -> Option<&'static str> {
        let was_taken = |capture: &Capture| {
            let fill = |scope| ToolCall::fill(&capture.tool, &capture.args, scope).ok();
            self.opening.snapshots().iter().any(|(name, _)| *name == capture.name)
                && fill(&self.scope) == fill(&self.recorded)
        };
        if self.recorded_plan().is_none() && !self.contract.captures.iter().all(was_taken) {
            return Some(NOT_TAKEN);
        }
        (self.world_differs && !self.contract.captures.is_empty()).then_some(STALE)
    }
}
