//! The constants and message helpers of MCP that both sides of the proxy use.
//!
//! Messages stay exact JSON, because typed models drop the fields that they do not know. "Legacy"
//! is every revision that opens with `initialize`; "modern" is 2026-07-28, which has no sessions.
//! Those are the two "eras".

use belay::exact::Json;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rmcp::ErrorData;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

pub(crate) use belay::exact::Object;

pub(crate) const MODERN: &str = "2026-07-28";
pub(crate) const LEGACY_NEWEST: &str = "2025-11-25";
pub(crate) const LEGACY: [&str; 4] = ["2024-11-05", "2025-03-26", "2025-06-18", LEGACY_NEWEST];

/// The hop-by-hop keys of `_meta`. Each describes one connection, so the proxy never forwards it to the other side.
pub(crate) mod hop {
    pub(crate) const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub(crate) const CLIENT: &str = "io.modelcontextprotocol/clientInfo";
    pub(crate) const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub(crate) const PROGRESS: &str = "progressToken";
    pub(crate) const SERVER: &str = "io.modelcontextprotocol/serverInfo";
    pub(crate) const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
    pub(crate) const TASK: &str = "io.modelcontextprotocol/related-task";
    pub(crate) const VERSION: &str = "io.modelcontextprotocol/protocolVersion";

    pub(crate) const ALL: [&str; 8] = [CAPABILITIES, CLIENT, LOG_LEVEL, PROGRESS, SERVER, SUBSCRIPTION, TASK, VERSION];
}

/// The methods of notifications.
pub(crate) mod notification {
    pub(crate) const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
    pub(crate) const CANCELLED: &str = "notifications/cancelled";
    pub(crate) const ELICITATION_COMPLETE: &str = "notifications/elicitation/complete";
    pub(crate) const INITIALIZED: &str = "notifications/initialized";
    pub(crate) const LOG: &str = "notifications/message";
    pub(crate) const PROGRESS: &str = "notifications/progress";
    pub(crate) const PROMPTS_CHANGED: &str = "notifications/prompts/list_changed";
    pub(crate) const RESOURCE_UPDATED: &str = "notifications/resources/updated";
    pub(crate) const RESOURCES_CHANGED: &str = "notifications/resources/list_changed";
    pub(crate) const ROOTS_CHANGED: &str = "notifications/roots/list_changed";
    pub(crate) const TOOLS_CHANGED: &str = "notifications/tools/list_changed";
}

/// The lists that can change: the capability, the key in a subscription's filter, the notification.
pub(crate) const LISTS: [(&str, &str, &str); 3] = [
    ("tools", "toolsListChanged", notification::TOOLS_CHANGED),
    ("prompts", "promptsListChanged", notification::PROMPTS_CHANGED),
    ("resources", "resourcesListChanged", notification::RESOURCES_CHANGED),
];

pub(crate) const TASKS_EXTENSION: &str = "io.modelcontextprotocol/tasks";

pub(crate) const IDEMPOTENCY_KEY: &str = "belay/idempotency_key";
pub(crate) const SESSION: &str = "belay/session";
pub(crate) const SESSION_HEADER: &str = "belay-session";

/// A notification.
#[derive(Clone, Debug)]
pub(crate) struct Notification {
    pub(crate) method: String,
    pub(crate) params: Object,
}

impl Notification {
    pub(crate) fn new(method: &str, params: impl Into<Json>) -> Self {
        Self { method: method.to_owned(), params: object(params) }
    }

    pub(crate) fn into_message(self) -> Json {
        let mut message = Json::from(json!({ "jsonrpc": "2.0", "method": self.method }));
        if !self.params.is_empty() {
            message["params"] = self.params.into();
        }
        message
    }
}

/// How severe a log message is.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct LogLevel(usize);

impl LogLevel {
    pub(crate) const NAMES: [&str; 8] =
        ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

    pub(crate) fn parse(name: Option<&Json>) -> Option<Self> {
        let name = name?.as_str()?;
        Self::NAMES.iter().position(|known| *known == name).map(Self)
    }

    pub(crate) fn name(self) -> &'static str {
        Self::NAMES[self.0]
    }
}

pub(crate) fn response(id: Json, answer: Result<Object, ErrorData>) -> Json {
    let mut message = Json::from_iter([("jsonrpc", "2.0".into()), ("id", id)]);
    match answer {
        Ok(result) => message["result"] = result.into(),
        Err(error) => message["error"] = json!(error).into(),
    }
    message
}

/// Returns a number that this process has not returned before.
pub(crate) fn unique_number() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

/// Returns the members of an object, and none for anything else.
pub(crate) fn object(value: impl Into<Json>) -> Object {
    match value.into() {
        Json::Object(members) => members,
        _ => Object::new(),
    }
}

/// Reads a part of a message as one of rmcp's types, or as a `Value`. Long numbers are rounded.
pub(crate) fn typed<T: DeserializeOwned>(value: &impl Serialize) -> Result<T, serde_json::Error> {
    serde_json::from_value(serde_json::to_value(value)?)
}

/// Sets one key of `_meta`, whatever a peer has put there.
pub(crate) fn set_meta(holder: &mut Object, key: &str, value: impl Into<Json>) {
    let mut meta = holder.remove("_meta").map(object).unwrap_or_default();
    meta.insert(key, value);
    holder.insert("_meta", meta);
}

/// Removes the hop-by-hop keys from `_meta`.
pub(crate) fn strip_hop(holder: &mut Object) {
    if let Some(Json::Object(meta)) = holder.get_mut("_meta") {
        meta.retain(|key, _| !hop::ALL.contains(&key.as_str()));
        if meta.is_empty() {
            holder.remove("_meta");
        }
    }
}

/// Quotes the start of a peer's text for a message, with control characters escaped.
pub(crate) fn excerpt(bytes: &[u8]) -> String {
    const BYTES_MAX: usize = 200;
    let start = String::from_utf8_lossy(&bytes[..bytes.len().min(BYTES_MAX)]);
    format!("{:?}{}", start.trim(), if bytes.len() > BYTES_MAX { "..." } else { "" })
}

/// No lock in this crate guards an invariant that a panic could break, so poison is ignored.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
