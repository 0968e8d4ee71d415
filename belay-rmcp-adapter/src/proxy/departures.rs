//! Notices when an HTTP client stops waiting for a request's answer.
//!
//! rmcp misses two cases. With a legacy session, it keeps a request running after its stream is closed. Without
//! sessions, it cannot find the request that `notifications/cancelled` names.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::Response;
use belay::Principal;
use belay::exact::Json;
use futures_util::StreamExt as _;
use tokio_util::sync::CancellationToken;

use crate::protocol::{lock, notification};

/// The caller, its protocol session, and its id for the request.
type RequestKey = (Option<String>, Option<Vec<u8>>, String);

/// Is cancelled once nobody waits for the request's answer.
#[derive(Clone)]
pub(super) struct ClientLeft(pub(super) CancellationToken);

/// The tool calls that have not been answered yet. Two clients of one caller may use the same id.
#[derive(Default)]
pub(super) struct OpenCalls(Mutex<HashMap<RequestKey, Vec<Weak<OpenCall>>>>);

/// Lives as long as a request's response is being sent.
pub(super) struct OpenCall {
    calls: Arc<OpenCalls>,
    key: RequestKey,
    client_left: CancellationToken,
}

impl OpenCalls {
    /// Takes note of a cancellation or a tool call. A call gets a [`ClientLeft`] among its extensions.
    pub(super) fn observe(self: &Arc<Self>, parts: &mut Parts, message: &Json) -> Option<Arc<OpenCall>> {
        let key = |id: &Json| {
            let caller = parts.extensions.get::<Principal>().map(|caller| caller.name().to_owned());
            let session = parts.headers.get("mcp-session-id").map(|session| session.as_bytes().to_vec());
            (caller, session, id.to_string())
        };
        match message["method"].as_str()? {
            notification::CANCELLED => {
                let cancelled = lock(&self.0).get(&key(&message["params"]["requestId"])).cloned().unwrap_or_default();
                for call in cancelled.iter().filter_map(Weak::upgrade) {
                    call.client_left.cancel();
                }
                None
            }
            "tools/call" => {
                let call = Arc::new(OpenCall {
                    calls: self.clone(),
                    key: key(&message["id"]),
                    client_left: CancellationToken::new(),
                });
                lock(&self.0).entry(call.key.clone()).or_default().push(Arc::downgrade(&call));
                parts.extensions.insert(ClientLeft(call.client_left.clone()));
                Some(call)
            }
            _ => None,
        }
    }
}

impl OpenCall {
    /// Keeps the call open until its event stream is dropped. A response that is not a stream holds the answer already.
    pub(super) fn hold_during(self: Arc<Self>, response: Response) -> Response {
        let content_type = response.headers().get(CONTENT_TYPE);
        if !content_type.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream")) {
            return response;
        }
        response.map(|body| {
            Body::from_stream(body.into_data_stream().inspect(move |_| {
                let _held = &self;
            }))
        })
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.client_left.cancel();
        let mut calls = lock(&self.calls.0);
        let Some(same_key) = calls.get_mut(&self.key) else { return };
        same_key.retain(|call| call.strong_count() > 0);
        if same_key.is_empty() {
            calls.remove(&self.key);
        }
    }
}
