//! Contracts: what each tool does, and how to undo it.

mod capture;
mod compare;
mod compile;
mod definition;
mod file;
mod fingerprint;
mod literals;
mod measure;
mod paths;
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

pub(crate) use self::capture::{Capture, as_object};
pub(crate) use self::compare::{Leftover, changed_fields};
pub(crate) use self::fingerprint::canonical;
pub(crate) use self::measure::{EffectRule, currency_code};
pub(crate) use self::paths::{PathAccess, PathRule};
pub(crate) use self::reconcile::{Reading, Reconcile};
pub use self::set::ContractSet;
pub(crate) use self::set::Pinned;
pub(crate) use self::sql::Sql;
pub(crate) use self::undo::{Checked, ToolCall, Undo};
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
    pub(crate) captures: Vec<Capture>,
    pub(crate) paths: Vec<PathRule>,
    /// The captures of what the call made. They are not made before it, so no expression sees them.
    pub(crate) made: Vec<Capture>,
    pub(crate) sql: Option<Sql>,
    pub(crate) idempotency_key: Option<Expr>,
    /// The tool tolerates a repeat.
    pub(crate) idempotent: bool,
    pub(crate) reconcile: Option<Reconcile>,
    pub(crate) redact: Vec<Path>,
    pub(crate) input_schema: Option<Schema>,
    pub(crate) output_schema: Option<Schema>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) retry: Retry,
    pub(crate) max_batch: Option<Quantity>,
    /// A call runs only when it names a plan.
    pub(crate) confirm: bool,
    /// Stands for all that is written in it. A stand-in for a missing contract has none.
    pub(crate) digest: Option<Digest>,
    /// Some contract of the set captures with this tool, and so vouches that it only reads.
    pub(crate) used_as_capture: bool,
    conditions: Vec<Expr>,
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
        Self { effects: vec![EffectRule::bare(EffectType::Read, tool)], ..Self::undeclared(tool) }
    }

    /// Reads are known by their effects, since existing files call them reversible or not at will.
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

    /// Returns its name in a set.
    pub(crate) fn key(&self) -> String {
        key(&self.tool, self.version.as_deref())
    }
}

/// Tests a predicate on `$error`. One that is left out or cannot be evaluated is no evidence of anything.
fn holds_for(predicate: Option<&Expr>, error: &CallError, limits: &Limits) -> bool {
    predicate.is_some_and(|predicate| predicate.test(&Scope::of_local(&error.to_value(), limits)) == Ok(true))
}
