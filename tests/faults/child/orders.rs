//! What a test tells a process. Orders and answers are JSON lines, each with a client's number.

use std::path::PathBuf;
use std::time::Duration;

use belay::{ApprovalId, SessionId, Value, json};
use serde::{Deserialize, Serialize};

/// The variable that holds a [`Setup`], and makes this binary a child.
pub(crate) const SETUP: &str = "BELAY_TEST_CHILD";

/// The file in a site that a test locks to keep clients at the gate.
pub(crate) const GATE: &str = "gate";

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Setup {
    pub(crate) site: PathBuf,
    /// A path or a URL.
    pub(crate) ledger: String,
    /// How far the governors' clock is ahead of the system's.
    pub(crate) ahead: Duration,
    pub(crate) store_patience: Option<Duration>,
    pub(crate) death: Option<Death>,
}

/// The process gets SIGKILL `delay` after it has passed `point` for the `nth` time, counted from 0.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct Death {
    pub(crate) point: Point,
    pub(crate) nth: usize,
    pub(crate) delay: Duration,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub(crate) enum Point {
    Opening,
    Committing,
    Committed,
    Adding,
    Added,
    Removing,
    Removed,
}

/// Each gets one answer, which has a `status`. The first that needs the ledger opens it.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) enum Order {
    Start,
    /// Starts a session under this policy.
    StartUnder(String),
    Resume(SessionId),
    Govern {
        tool: String,
        args: Value,
    },
    Decide {
        approval: ApprovalId,
        by: String,
        approve: bool,
    },
    Rewind,
    Reopen,
    Verify,
    /// The client stops at the gate when it is next about to open or write the ledger, and says `held`.
    Hold(Box<Order>),
    /// No file of the process may grow past this many bytes.
    LimitFiles(Option<u64>),
    /// Closes the ledger.
    Close,
    Die,
}

impl Order {
    pub(super) fn inner(&self) -> &Self {
        if let Self::Hold(order) = self { order } else { self }
    }
}

/// Adds an item, with its name as the idempotency key if the tool takes one.
pub(crate) fn add(tool: &str, item: &str) -> Order {
    Order::Govern { tool: tool.into(), args: json!({ "item": item, "key": item }) }
}
