//! The record that lists the halts that are on.
//!
//! Every intent checks it in its own commit. So once a halt is in the store no intent follows it, and a call reads
//! nothing to find that out.

use std::fmt;
use std::task::{Poll, ready};

use serde::{Deserialize, Serialize};

use crate::base::error::Code;
use crate::base::principal::Principal;
use crate::base::time::Timestamp;
use crate::machine::{Cx, PollResult, Slot};
use crate::model::outcome::Problem;
use crate::model::store::{Change, Write};

const KEY: &str = "halt";

/// A halt, or the lifting of one.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct HaltOrder {
    /// Whose mutations it is about; see [`HaltOrder::covers`]. Without one, everyone's.
    pub principal: Option<String>,
    /// The scope that it holds in. Without one, it holds in all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// An operator who is confined to that scope gave it. Such a person can lift no other halt.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_confined: bool,
    /// It lifts a halt.
    pub lifts: bool,
    /// Who gave it.
    pub by: String,
    /// Why. The agent is told.
    pub reason: Option<String>,
    /// When.
    pub at: Timestamp,
}

impl HaltOrder {
    /// Says whether it is about the agent with this [name](Principal::name). An order for `ana` is
    /// also about `ana` of any issuer, and one for `ana @ issuer` is about that principal alone.
    pub fn covers(&self, agent: &str) -> bool {
        self.principal.as_deref().is_none_or(|named| names(named, agent))
    }

    pub(crate) fn holds_in(&self, scope: Option<&str>) -> bool {
        self.scope.is_none() || self.scope.as_deref() == scope
    }
}

/// Says whether an order for `named` is about `agent`.
pub(crate) fn names(named: &str, agent: &str) -> bool {
    named == agent || named == Principal::recorded(agent, &[], &[]).subject()
}

/// Reads like "dana halted the changes of `bot` (runaway loop)".
impl fmt::Display for HaltOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.by, if self.lifts { "lifted the halt on" } else { "halted" })?;
        match &self.principal {
            Some(principal) => write!(f, " the changes of `{principal}`")?,
            None => f.write_str(" all changes")?,
        }
        if let Some(scope) = &self.scope {
            write!(f, " in `{scope}`")?;
        }
        if let Some(reason) = &self.reason {
            write!(f, " ({reason})")?;
        }
        Ok(())
    }
}

/// Whether the session's agent may change anything.
#[derive(Debug)]
pub(crate) enum HaltStatus {
    /// It may, and an intent must be committed with this check.
    Clear(Change),
    Halted(Problem),
}

pub(crate) fn slot(cx: &Cx<'_>) -> PollResult<Slot<Vec<HaltOrder>>> {
    cx.record(KEY.into())
}

/// The record is taken to be as this journal last saw it until a commit conflicts, so a halt of other agents costs a
/// session one conflict.
pub(crate) fn status(cx: &mut Cx<'_>) -> PollResult<HaltStatus> {
    if !cx.has_conflicted()
        && let Some(expected) = cx.local.halt_version
    {
        return Poll::Ready(Ok(HaltStatus::Clear(Change { key: KEY.into(), expected, write: Write::Keep })));
    }
    let mut slot = ready!(slot(cx))?;
    let identity = &cx.state.identity;
    let halts = slot.value.take().unwrap_or_default();
    if let Some(halt) =
        halts.iter().find(|halt| halt.covers(&identity.initiated_by) && halt.holds_in(identity.scope.as_deref()))
    {
        cx.local.halt_version = None;
        let message = format!("{halt}, so this call did not run; reads still work; tell your user");
        return Poll::Ready(Ok(HaltStatus::Halted(Problem::new(Code::Halted, message))));
    }
    cx.local.halt_version = Some(slot.version());
    Poll::Ready(Ok(HaltStatus::Clear(slot.check())))
}

/// Reads the record afresh, for a call that is sent with no commit to carry the check.
pub(crate) fn is_on(cx: &mut Cx<'_>) -> PollResult<bool> {
    cx.local.halt_version = None;
    status(cx).map_ok(|status| matches!(status, HaltStatus::Halted(_)))
}
