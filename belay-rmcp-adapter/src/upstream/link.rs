//! One connection to a server: sends each request once, and says what is known of its fate.
//!
//! A request is [`LinkError::NotSent`] only if its [`SendState`] was withdrawn before a byte of it left, or
//! if the wire has proof that the server did not take it. Every other silence is [`LinkError::Lost`].

use std::fmt;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, OnceLock};

use rmcp::ErrorData;
use serde_json::{Value, json};

use super::child::Pipes;
use super::http::Endpoint;
use super::inbox::{Answer, Inbox};
use crate::caller::{Caller, Logs};
use crate::protocol::{MODERN, Note, Object, hop, note, object};

/// Why a request has no result.
#[derive(Debug)]
pub(crate) enum LinkError {
    NotSent(String),
    /// The server answered with a protocol error.
    Answered(ErrorData),
    Lost(String),
}

/// One request to make.
pub(crate) struct Ask<'a> {
    pub(crate) method: &'a str,
    pub(crate) params: Object,
    pub(crate) caller: Option<&'a Caller>,
    /// The server is never asked to cancel it.
    pub(crate) must_finish: bool,
    /// A tool's input schema, which says which arguments are also HTTP headers.
    pub(crate) schema: Option<&'a Value>,
}

pub(super) enum Wire {
    Child(Pipes),
    Http(Arc<Endpoint>),
}

pub(super) struct Link {
    pub(super) inbox: Arc<Inbox>,
    pub(super) wire: Wire,
    /// The revision of MCP, once it is agreed.
    pub(super) version: Arc<OnceLock<String>>,
}

/// Settles the race between sending a request and giving up on it: exactly one of the two wins.
#[derive(Clone, Default)]
pub(super) struct SendState(Arc<AtomicU8>);

impl SendState {
    const WAITING: u8 = 0;
    const SENT: u8 = 1;
    const WITHDRAWN: u8 = 2;

    /// Says whether the request may be sent.
    pub(super) fn punch(&self) -> bool {
        self.0.compare_exchange(Self::WAITING, Self::SENT, Ordering::SeqCst, Ordering::SeqCst).is_ok()
    }

    /// Records that sending failed before the first byte.
    pub(super) fn refund(&self) {
        self.0.store(Self::WITHDRAWN, Ordering::SeqCst);
    }

    /// Says whether the request has not left, and now never will.
    fn withdraw(&self) -> bool {
        self.0.compare_exchange(Self::WAITING, Self::WITHDRAWN, Ordering::SeqCst, Ordering::SeqCst) != Err(Self::SENT)
    }
}

impl<'a> Ask<'a> {
    pub(crate) fn new(method: &'a str, params: Value) -> Self {
        Self { method, params: object(params), caller: None, must_finish: false, schema: None }
    }
}

impl Link {
    pub(super) fn is_modern(&self) -> bool {
        self.version.get().is_some_and(|version| version == MODERN)
    }

    /// Makes one request. If the future is dropped, the server is asked to cancel it.
    pub(super) async fn request(&self, ask: Ask<'_>) -> Answer {
        let Ask { method, params, caller, must_finish, schema } = ask;
        // Captures and undo calls are those that have no caller.
        let exact = method == "tools/call" && (must_finish || caller.is_none());
        let (id, mut answered) = self.inbox.open(caller.map(|caller| caller.route.clone()), exact);
        let mut flight = Flight { link: self, id, send_state: SendState::default(), cancels: !must_finish };
        let mut message = json!({ "jsonrpc": "2.0", "id": id, "method": method });
        message["params"] = self.stamp(params, id, caller).into();

        let cancelled = async {
            match caller.filter(|_| !must_finish) {
                Some(caller) => caller.cancelled.cancelled().await,
                None => std::future::pending().await,
            }
        };
        let carried = async {
            match &self.wire {
                Wire::Child(pipes) => pipes.carry(message, flight.send_state.clone()).await,
                Wire::Http(endpoint) => endpoint.carry(id, message, schema, &flight.send_state).await,
            }
        };
        let answer = tokio::select! {
            biased;
            answer = &mut answered => answer.unwrap_or_else(|_| Err(LinkError::Lost(self.inbox.cause().to_owned()))),
            () = self.inbox.ended.cancelled() => Err(LinkError::Lost(self.inbox.cause().to_owned())),
            () = cancelled => Err(LinkError::Lost("the client cancelled the call".to_owned())),
            fault = carried => Err(fault),
        };
        match answer.or_else(|fault| answered.try_recv().unwrap_or(Err(fault))) {
            Err(LinkError::Lost(cause)) if flight.send_state.withdraw() => Err(LinkError::NotSent(cause)),
            lost @ Err(LinkError::Lost(_)) => lost,
            settled => {
                flight.cancels = false;
                settled
            }
        }
    }

    /// Sends a notification, and returns once it is sure to come before any later request.
    pub(super) async fn notify(&self, event: Note) {
        match &self.wire {
            Wire::Child(pipes) => pipes.tell(&event.into_message()),
            Wire::Http(endpoint) => endpoint.tell(event.into_message()).await,
        }
    }

    /// Ends the connection, and returns when nothing is left of it.
    pub(super) async fn close(&self) {
        self.inbox.end("Belay closed the connection to the server");
        match &self.wire {
            Wire::Child(pipes) => pipes.gone().await,
            Wire::Http(endpoint) => endpoint.leave().await,
        }
    }

    /// Adds the caller's `_meta`, and that of this hop.
    fn stamp(&self, mut params: Object, id: u64, caller: Option<&Caller>) -> Object {
        let mut meta = caller.map(|caller| caller.meta.clone()).unwrap_or_default();
        meta.extend(params.remove("_meta").map(object).unwrap_or_default());
        if caller.is_some_and(|caller| caller.route.progress_token.is_some()) {
            meta.insert(hop::PROGRESS.to_owned(), id.into());
        }
        if self.is_modern() {
            meta.extend(object(json!({ hop::VERSION: MODERN, hop::CAPABILITIES: {}, hop::CLIENT: identity() })));
            if let Some(Logs::From(level)) = caller.map(|caller| caller.route.logs) {
                meta.insert(hop::LOG_LEVEL.to_owned(), level.name().into());
            }
        }
        if !meta.is_empty() {
            params.insert("_meta".to_owned(), meta.into());
        }
        params
    }
}

/// What Belay calls itself.
pub(crate) fn identity() -> Value {
    json!({ "name": "belay", "version": env!("CARGO_PKG_VERSION") })
}

impl Drop for Link {
    fn drop(&mut self) {
        self.inbox.end("Belay dropped the connection to the server");
    }
}

/// An open request, which is tidied away however its future ends.
struct Flight<'a> {
    link: &'a Link,
    id: u64,
    send_state: SendState,
    cancels: bool,
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        self.link.inbox.forget(self.id);
        if self.send_state.withdraw() || !self.cancels || self.link.inbox.ended.is_cancelled() {
            return;
        }
        let message = Note::new(note::CANCELLED, json!({ "requestId": self.id })).into_message();
        match &self.link.wire {
            Wire::Child(pipes) => pipes.tell(&message),
            // Closing the stream was the cancellation.
            Wire::Http(_) if self.link.is_modern() => {}
            Wire::Http(endpoint) => {
                let endpoint = endpoint.clone();
                super::detach(async move { endpoint.tell(message).await });
            }
        }
    }
}

impl fmt::Display for LinkError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotSent(cause) | Self::Lost(cause) => f.write_str(cause),
            Self::Answered(error) => write!(f, "the server answered with error {}: {}", error.code.0, error.message),
        }
    }
}

impl From<LinkError> for ErrorData {
    fn from(fault: LinkError) -> Self {
        match fault {
            LinkError::Answered(error) => error,
            LinkError::NotSent(cause) | LinkError::Lost(cause) => Self::internal_error(cause, None),
        }
    }
}
