//! Contracts: what each tool does, and how to undo it.

mod capture;
mod compare;
mod compile;
mod definition;
mod file;
mod fingerprint;
mod literals;
mod measure;
mod named;
mod paths;
mod pinned;
mod reconcile;
mod retry;
mod secrets;
mod set;
mod sql;
#[cfg(test)]
mod tests;
mod undo;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::capture::{Capture, as_object, shows_null};
pub(crate) use self::compare::{Leftover, changed_fields};
pub(crate) use self::fingerprint::canonical;
pub(crate) use self::measure::{EffectRule, currency_code};
pub(crate) use self::paths::{PathAccess, PathRule};
pub(crate) use self::pinned::PinnedContracts;
pub(crate) use self::reconcile::{Reconcile, ReconcileFinding};
pub use self::set::ContractSet;
pub(crate) use self::sql::Sql;
pub(crate) use self::undo::{ToolCall, Undo, UndoCheck};
use self::undo::{UndoRule, VerificationRule};
use crate::base::digest::Digest;
use crate::base::effect::{EffectType, Quantity, Reversibility};
use crate::base::limits::Limits;
use crate::base::reference::{NAME_BYTES_MAX, key};
use crate::contract::retry::Retry;
use crate::lang::expr::{Expr, Path, Scope};
use crate::lang::schema::Schema;
use crate::model::call_error::CallError;

/// A compiled contract.
#[derive(Clone, Debug, Default)]
pub(crate) struct Contract {
    pub(crate) tool: Arc<str>,
    pub(crate) version: Option<Arc<str>>,
    pub(crate) summary: Option<String>,
    pub(crate) reversibility: Reversibility,
    pub(crate) effects: Vec<EffectRule>,
    /// The captures that are made before the call.
    pub(crate) captures: Vec<Capture>,
    /// The arguments that name files.
    pub(crate) paths: Vec<PathRule>,
    /// The captures of what the call has created, which often only its result can name. They are first made after the
    /// call, so no expression sees their snapshots.
    pub(crate) created: Vec<Capture>,
    pub(crate) sql: Option<Sql>,
    pub(crate) idempotency_key: Option<Expr>,
    /// Whether the tool tolerates a repeat, so that a call with a lost answer may be sent again.
    pub(crate) idempotent: bool,
    pub(crate) reconcile: Option<Reconcile>,
    /// Where the secrets are in the arguments, the result and the snapshots.
    pub(crate) redact: Vec<Path>,
    pub(crate) input_schema: Option<Schema>,
    pub(crate) output_schema: Option<Schema>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) retry: Retry,
    /// The most that the counts of one call may add up to.
    pub(crate) max_batch: Option<Quantity>,
    /// Whether a call runs only when it names a plan.
    pub(crate) confirm: bool,
    /// The contract's fingerprint. A stand-in for a missing contract has none.
    pub(crate) digest: Option<Digest>,
    /// The digest of its [terms](fingerprint::terms), which is what plans, approvals and replays depend on.
    pub(crate) terms: Option<Digest>,
    /// Whether its expressions call the host's functions.
    pub(crate) has_code: bool,
    /// Whether some contract of the set uses this tool in a capture, which implies that the tool only reads.
    pub(crate) used_as_capture: bool,
    /// The predicates that must all hold for a step to have an undo.
    conditions: Vec<Expr>,
    /// A predicate on `$error` that holds only if the tool has changed nothing.
    rejected_if: Option<Expr>,
    undo: Vec<UndoRule>,
    verification: Option<VerificationRule>,
}

impl Contract {
    /// Stands in for a tool that has no contract: irreversible, with unknown effects.
    pub(crate) fn undeclared(tool: &str) -> Self {
        Self { tool: tool.into(), ..Self::default() }
    }

    /// Stands in for a tool that has no contract and is hinted read-only.
    pub(crate) fn hinted_read(tool: &str) -> Self {
        Self { effects: vec![EffectRule::without_quantities(EffectType::Read, tool)], ..Self::undeclared(tool) }
    }

    /// Says whether the tool only reads. The effects decide, and not `reversibility`, because contract files give reads
    /// any reversibility. The transport's hint counts only if the contract declares no effects.
    pub(crate) fn is_read(&self, hinted_read_only: bool) -> bool {
        if self.effects.is_empty() {
            hinted_read_only || self.used_as_capture
        } else {
            self.effects.iter().all(|effect| effect.kind == EffectType::Read)
        }
    }

    /// Says whether a call with a lost answer can be settled with no person.
    pub(crate) fn can_settle(&self) -> bool {
        self.idempotent || self.reconcile.is_some()
    }

    /// Says whether the contract vouches that its tool has changed nothing when it answers with this error.
    pub(crate) fn is_rejected_by(&self, error: &CallError, limits: &Limits) -> bool {
        holds_for(self.rejected_if.as_ref(), error, limits)
    }

    /// Says whether a capture is given a redacted value.
    pub(crate) fn is_secret(&self, capture: &Capture) -> bool {
        self.redact.iter().any(|secret| capture.args.paths().iter().any(|path| secrets::overlap(secret, path)))
    }

    /// Says whether a digest that was recorded for a contract stands for the terms of this one. Belay 0.1 recorded the
    /// fingerprint.
    pub(crate) fn has_terms(&self, recorded: Option<Digest>) -> bool {
        recorded == self.terms || recorded == self.digest
    }

    /// Returns the contract's name in a set: `tool`, or `tool@version`.
    pub(crate) fn key(&self) -> String {
        key(&self.tool, self.version.as_deref())
    }
}

/// Tests a predicate on `$error`. A predicate that is absent, or cannot be evaluated, does not hold.
fn holds_for(predicate: Option<&Expr>, error: &CallError, limits: &Limits) -> bool {
    predicate.is_some_and(|predicate| predicate.test(&Scope::of_local(&error.to_json(), limits)) == Ok(true))
}
