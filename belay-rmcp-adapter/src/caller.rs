//! The context of one client request, which the proxy passes to the upstream and reads again afterwards.
//!
//! For a tool call it is the attachment of the governed call, so none of it is recorded in the ledger.

use belay::exact::Json;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;

use rmcp::ErrorData;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::input::Asker;
use crate::protocol::{LogLevel, Notification, Object, hop};

/// Notifications that may wait for a slow client. Later ones are dropped, and answers never are.
const NOTIFICATIONS_MAX: usize = 1024;

pub(crate) struct Caller {
    /// The client's `_meta`, without the hop-by-hop keys and without Belay's own.
    pub(crate) meta: Object,
    pub(crate) route: NotificationRoute,
    pub(crate) cancelled: CancellationToken,
    /// Cancelled once the client has stopped waiting for the answer.
    pub(crate) client_left: CancellationToken,
    /// Set while the client has been asked for input, and has not come back.
    pub(crate) is_unattended: AtomicBool,
    /// Cancelled once the server has made a task of the call.
    pub(crate) became_task: CancellationToken,
    /// Set once the call has reached the transport.
    pub(crate) dispatched: AtomicBool,
    /// The server's answer, unchanged, if the call failed: an `isError` result, or a protocol error.
    pub(crate) rejection: OnceLock<Result<Object, ErrorData>>,
}

/// Where the notifications about one request go, and the server's requests during it.
#[derive(Clone)]
pub(crate) struct NotificationRoute {
    pub(crate) progress_token: Option<Json>,
    pub(crate) logs: LogFilter,
    pub(crate) notifications: mpsc::Sender<Notification>,
    /// Tells the clients of all proxies apart.
    pub(crate) client: Option<u64>,
    pub(crate) asker: Option<Asker>,
}

/// Which log messages a client wants.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum LogFilter {
    /// A legacy client that has set no level gets what the server sends.
    #[default]
    Any,
    From(LogLevel),
    Off,
}

impl Caller {
    pub(crate) fn new(
        mut meta: Object,
        logs: LogFilter,
        cancelled: CancellationToken,
    ) -> (Self, mpsc::Receiver<Notification>) {
        let (notifications, received) = mpsc::channel(NOTIFICATIONS_MAX);
        let route = NotificationRoute {
            progress_token: meta.remove(hop::PROGRESS),
            logs,
            notifications,
            client: None,
            asker: None,
        };
        meta.retain(|key, _| !hop::ALL.contains(&key.as_str()) && !key.starts_with("belay/"));
        let dispatched = AtomicBool::new(false);
        (
            Self {
                meta,
                route,
                cancelled,
                client_left: CancellationToken::new(),
                is_unattended: AtomicBool::new(false),
                became_task: CancellationToken::new(),
                dispatched,
                rejection: OnceLock::new(),
            },
            received,
        )
    }
}

impl LogFilter {
    pub(crate) fn admit(self, log: &Notification) -> bool {
        match self {
            Self::Any => true,
            Self::From(least) => LogLevel::parse(log.params.get("level")).is_none_or(|level| level >= least),
            Self::Off => false,
        }
    }
}
