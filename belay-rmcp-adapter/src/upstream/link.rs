//! One connection to a server: sends each request once, and waits for its answer.

use belay::exact::Json;
use std::sync::{Arc, OnceLock};

use serde_json::json;

use super::delivery::{LinkError, SendState};
use super::http::Endpoint;
use super::inbox::{Answer, Inbox};
use super::pipes::Pipes;
use crate::caller::{Caller, LogFilter};
use crate::protocol::{MODERN, Notification, Object, hop, notification, object};

/// One request to make.
pub(crate) struct Outgoing<'a> {
    pub(crate) method: &'a str,
    pub(crate) params: Object,
    pub(crate) caller: Option<&'a Caller>,
    /// If set, the server is never asked to cancel the request.
    pub(crate) must_finish: bool,
    /// A tool's input schema, which says which arguments are also HTTP headers.
    pub(crate) schema: Option<&'a Json>,
}

pub(super) enum Wire {
    Pipes(Pipes),
    Http(Arc<Endpoint>),
}

pub(super) struct Link {
    pub(super) inbox: Arc<Inbox>,
    pub(super) wire: Wire,
    /// The revision of MCP, once it is agreed.
    pub(super) version: Arc<OnceLock<String>>,
}

impl<'a> Outgoing<'a> {
    pub(crate) fn new(method: &'a str, params: impl Into<Json>) -> Self {
        Self { method, params: object(params), caller: None, must_finish: false, schema: None }
    }
}

impl Link {
    pub(super) fn is_modern(&self) -> bool {
        self.version.get().is_some_and(|version| version == MODERN)
    }

    /// Makes one request. If the future is dropped, the server is asked to cancel it.
    pub(super) async fn request(&self, outgoing: Outgoing<'_>) -> Answer {
        complete(self.exchange(outgoing).await?)
    }

    /// Does what [`Link::request`] does, and also returns a result that is not the final one.
    pub(super) async fn exchange(&self, outgoing: Outgoing<'_>) -> Answer {
        let Outgoing { method, params, caller, must_finish, schema } = outgoing;
        let (id, mut answered) = self.inbox.open(method, caller.map(|caller| caller.route.clone()));
        let mut guard = RequestGuard { link: self, id, send_state: SendState::default(), cancels: !must_finish };
        let mut message = Json::from(json!({ "jsonrpc": "2.0", "id": id, "method": method }));
        message["params"] = self.add_meta(params, id, caller).into();

        let cancelled = async {
            match caller {
                Some(caller) if !must_finish => caller.cancelled.cancelled().await,
                _ => std::future::pending().await,
            }
        };
        let sending = async {
            match &self.wire {
                Wire::Pipes(pipes) => pipes.send_request(message, guard.send_state.clone()).await,
                Wire::Http(endpoint) => endpoint.send_request(id, message, schema, &guard.send_state).await,
            }
        };
        let answer = tokio::select! {
            biased;
            answer = &mut answered => answer.unwrap_or_else(|_| Err(LinkError::Lost(self.inbox.cause().to_owned()))),
            () = self.inbox.ended.cancelled() => Err(LinkError::Lost(self.inbox.cause().to_owned())),
            () = cancelled => Err(LinkError::Lost("the client cancelled the call".to_owned())),
            error = sending => Err(error),
        };
        // An answer that has arrived wins over any error, such as the end of the stream that carried it.
        match answer.or_else(|error| answered.try_recv().unwrap_or(Err(error))) {
            Err(error) if error.is_lost() && guard.send_state.try_withdraw() => {
                Err(LinkError::NotSent(error.to_string()))
            }
            Err(error) if error.is_lost() => Err(error),
            settled => {
                guard.cancels = false;
                settled
            }
        }
    }

    /// Sends a notification, and returns once it is sure to come before any later request.
    pub(super) async fn notify(&self, event: Notification) {
        match &self.wire {
            Wire::Pipes(pipes) => pipes.send_one_way(&event.into_message()),
            Wire::Http(endpoint) => endpoint.send_one_way(event.into_message()).await,
        }
    }

    /// Sends a message that gets no answer, and does not wait.
    pub(super) fn send(&self, message: Json) {
        match &self.wire {
            Wire::Pipes(pipes) => pipes.send_one_way(&message),
            Wire::Http(endpoint) => {
                let endpoint = endpoint.clone();
                detach(async move { endpoint.send_one_way(message).await });
            }
        }
    }

    /// Ends the connection, and returns when nothing is left of it.
    pub(super) async fn close(&self) {
        self.inbox.end("Belay closed the connection to the server");
        match &self.wire {
            Wire::Pipes(pipes) => pipes.gone().await,
            Wire::Http(endpoint) => endpoint.end_session().await,
        }
    }

    /// Adds the caller's `_meta`, and the hop-by-hop keys of this connection.
    fn add_meta(&self, mut params: Object, id: u64, caller: Option<&Caller>) -> Object {
        let mut meta = caller.map(|caller| caller.meta.clone()).unwrap_or_default();
        meta.extend(params.remove("_meta").map(object).unwrap_or_default());
        if caller.is_some_and(|caller| caller.route.progress_token.is_some()) {
            meta.insert(hop::PROGRESS, id);
        }
        if self.is_modern() {
            meta.extend(object(json!({ hop::VERSION: MODERN, hop::CLIENT: identity() })));
            let asker = caller.and_then(|caller| caller.route.asker.clone());
            let offers = asker.map(|asker| self.inbox.permitted(asker).offers).unwrap_or_default();
            meta.insert(hop::CAPABILITIES, offers.to_json());
            if let Some(LogFilter::From(level)) = caller.map(|caller| caller.route.logs) {
                meta.insert(hop::LOG_LEVEL, level.name());
            }
        }
        if !meta.is_empty() {
            params.insert("_meta", meta);
        }
        params
    }
}

/// Refuses a result that is not the final one.
pub(super) fn complete(result: Object) -> Answer {
    match result.get("resultType") {
        Some(kind) if kind != "complete" => {
            Err(LinkError::Lost(format!("the server's answer is of type {kind}, which Belay cannot follow to its end")))
        }
        _ => Ok(result),
    }
}

/// What Belay calls itself.
pub(crate) fn identity() -> Json {
    json!({ "name": "belay", "version": env!("CARGO_PKG_VERSION") }).into()
}

impl Drop for Link {
    fn drop(&mut self) {
        self.inbox.end("Belay dropped the connection to the server");
    }
}

/// A drop guard that unregisters a request, and asks the server to cancel it if it was sent and not answered.
struct RequestGuard<'a> {
    link: &'a Link,
    id: u64,
    send_state: SendState,
    cancels: bool,
}

impl Drop for RequestGuard<'_> {
    fn drop(&mut self) {
        self.link.inbox.forget(self.id);
        if self.send_state.try_withdraw() || !self.cancels || self.link.inbox.ended.is_cancelled() {
            return;
        }
        let message = Notification::new(notification::CANCELLED, json!({ "requestId": self.id })).into_message();
        // For a modern server over HTTP, closing the stream was the cancellation.
        if matches!(self.link.wire, Wire::Pipes(_)) || !self.link.is_modern() {
            self.link.send(message);
        }
    }
}

/// Runs the work that a `Drop` cannot wait for. With no runtime left, the connection is gone too.
pub(crate) fn detach(work: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(work);
    }
}
