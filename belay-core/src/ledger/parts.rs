//! Values that several events and records hold. Their serde names are part of the stored format.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::effect::{EffectType, Measure, Quantity};
use crate::base::id::SessionId;

/// Identifies a step across sessions.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) struct StepRef {
    pub(crate) session: SessionId,
    pub(crate) step: u64,
}

impl StepRef {
    /// Stands for a step of another scope, which this one must learn nothing of. No real step has the number 0.
    pub(crate) fn concealed() -> Self {
        Self { session: SessionId::concealed(), step: 0 }
    }
}

impl std::fmt::Display for StepRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.step == 0 {
            return f.write_str("a step of another scope");
        }
        write!(f, "step {} of session {}", self.step, self.session)
    }
}

/// What the access rules say, as the ledger keeps it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Access {
    pub(crate) allowed: bool,
    /// Such as `access[2]`; or `access`, if no rule matched.
    pub(crate) rule: Arc<str>,
}

/// Something that a principal's budget counts across sessions.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Meter {
    /// The calls that cannot be undone, which the quota limits.
    Irreversible,
    /// One quantity of one type of effect on one resource, which a cap `per: identity` limits.
    Effect(EffectType, Arc<str>, Measure),
}

/// One meter in one window, as a call found it. The ledger keeps these, so that a charge can be
/// given back by a process that has another policy.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Tally {
    pub(crate) meter: Meter,
    /// What the principal had used in the window before the call.
    pub(crate) used: Quantity,
    /// What the call is charged if it runs.
    pub(crate) wanted: Quantity,
    /// The length of the window, in seconds.
    pub(crate) window: u64,
}
