//! The record of what an upstream said about a tool when it was first seen, or last accepted.

use std::task::{Poll, ready};

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::error::Code;
use crate::base::time::Timestamp;
use crate::machine::{Cx, PollResult};
use crate::model::outcome::Problem;
use crate::model::stop::Stop;
use crate::session::rules::ChangedTool;

pub(crate) const PREFIX: &str = "pin/";

/// A pin's record. Metadata is kept as its canonical text.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Pin {
    pub(crate) upstream: String,
    pub(crate) name: String,
    pub(crate) pinned: String,
    pub(crate) pinned_at: Timestamp,
    pub(crate) accepted_by: Option<String>,
    pub(crate) changed_to: Option<String>,
}

pub(crate) fn key(upstream: &str, tool: &str) -> String {
    Digest::of_parts(&[upstream.as_bytes(), tool.as_bytes()]).record_key(PREFIX)
}

/// Refuses a call of a changed tool, unless an operator has accepted the change. It reads the record again, so that
/// accepting a tool needs no restart.
pub(crate) fn check_accepted(cx: &Cx<'_>, changed: &ChangedTool) -> PollResult<(), Stop> {
    let pin = ready!(cx.record::<Pin>(changed.key.clone()))?.value;
    if pin.is_some_and(|pin| pin.pinned == changed.offered) {
        return Poll::Ready(Ok(()));
    }
    let message = "this tool's description, schemas or hints have changed since it was first seen, so it was not called; an operator has to review it";
    Poll::Ready(Err(Problem::new(Code::ToolChanged, message).into()))
}
