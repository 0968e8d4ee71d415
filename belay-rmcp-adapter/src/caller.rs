//! What travels with one client request, from the proxy to the upstream and back.
//!
//! For a tool call it is the attachment of the governed call, so none of it is recorded.

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;

use rmcp::ErrorData;
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::protocol::{Level, Note, Object, hop};

/// Notifications that may wait for a slow client. Later ones are dropped, and answers never are.
const NOTES_MAX: usize = 1024;

pub(crate) struct Caller {
    /// The client's `_meta`, without the keys of its hop and without Belay's own.
    pub(crate) meta: Object,
    pub(crate) route: NotificationRoute,
    pub(crate) cancelled: CancellationToken,
    /// The client will not read the answer.
    pub(crate) left: CancellationToken,
    /// Set once the call has reached the transport.
    pub(crate) dispatched: AtomicBool,
    /// The server's own words, if it said no: an `isError` result, or a protocol error.
    pub(crate) rejection: OnceLock<Result<Object, ErrorData>>,
}

/// Where the notifications about one request go.
#[derive(Clone)]
pub(crate) struct NotificationRoute {
    pub(crate) progress_token: Option<Value>,
    pub(crate) logs: Logs,
    pub(crate) notes: mpsc::Sender<Note>,
}

/// Which log messages a client wants.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Logs {
    /// A legacy client that has set no level gets what the server sends.
    #[default]
    Any,
    From(Level),
    Off,
}

impl Caller {
    pub(crate) fn new(mut meta: Object, logs: Logs, cancelled: CancellationToken) -> (Self, mpsc::Receiver<Note>) {
        let (notes, heard) = mpsc::channel(NOTES_MAX);
        let route = NotificationRoute { progress_token: meta.remove(hop::PROGRESS), logs, notes };
        meta.retain(|key, _| !hop::ALL.contains(&key.as_str()) && !key.starts_with("belay/"));
        let dispatched = AtomicBool::new(false);
        (Self { meta, route, cancelled, left: CancellationToken::new(), dispatched, rejection: OnceLock::new() }, heard)
    }
}

impl Logs {
    pub(crate) fn admit(self, log: &Note) -> bool {
        match self {
            Self::Any => true,
            Self::From(least) => Level::parse(log.params.get("level")).is_none_or(|level| level >= least),
            Self::Off => false,
        }
    }
}
