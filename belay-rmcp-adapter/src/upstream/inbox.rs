//! Routes what a server sends: each answer to the request that waits for it, and notifications to their subscribers.
//!
//! Nothing here blocks, so a slow client never holds up another call's answer. An answer that cannot be parsed is
//! reported as lost. If it were skipped, its request would wait forever.

use belay::exact::Json;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use rmcp::ErrorData;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::{broadcast, oneshot};
use tokio_util::sync::CancellationToken;

use super::audience::Audience;
use super::delivery::LinkError;
use super::server_requests::ServerRequests;
use super::transcript::{Refusal, Transcript};
use crate::caller::NotificationRoute;
use crate::input::{Asker, Offers, not_offered};
use crate::protocol::{Notification, Object, excerpt, hop, lock, notification, object, strip_hop};
use crate::protocol::{response, typed};

/// The largest message that a server may send.
pub(super) const MESSAGE_BYTES_MAX: usize = 64 << 20;
/// Some servers print a banner or a log to standard output. This many lines in a row is a flood.
const NON_MCP_LINES_MAX: usize = 10_000;
const EVENTS_MAX: usize = 256;
/// The requests during which a server may ask for input.
const MAY_ASK: [&str; 4] = ["prompts/get", "resources/read", "tasks/result", "tools/call"];
/// How long a server may still be at work on a request that nobody waits for any more.
const ABANDONED_FOR: Duration = Duration::from_secs(600);

pub(super) type Answer = Result<Object, LinkError>;

/// The notifications that belong to no request, and who hears them. They outlive any one connection.
pub(crate) struct Events {
    notifications: broadcast::Sender<Notification>,
    tool_changes: AtomicU64,
    pub(super) audience: Audience,
}

impl Events {
    pub(super) fn new() -> Self {
        Self::with_audience(Audience::default())
    }

    pub(super) fn with_audience(audience: Audience) -> Self {
        Self { notifications: broadcast::Sender::new(EVENTS_MAX), tool_changes: AtomicU64::new(0), audience }
    }

    pub(crate) fn subscribe(&self) -> broadcast::Receiver<Notification> {
        self.notifications.subscribe()
    }

    /// Counts the moments at which the tools may have changed.
    pub(crate) fn tool_changes(&self) -> u64 {
        self.tool_changes.load(Ordering::SeqCst)
    }

    pub(super) fn publish(&self, event: Notification) {
        if event.method == notification::TOOLS_CHANGED {
            self.tool_changes.fetch_add(1, Ordering::SeqCst);
        }
        self.notifications.send(event).ok();
    }
}

/// The receiving half of one connection.
pub(super) struct Inbox {
    pub(super) events: Arc<Events>,
    /// Cancelled once no more answers can come.
    pub(super) ended: CancellationToken,
    /// Cancelled once the connection takes no new requests, which `ended` implies.
    pub(super) retired: CancellationToken,
    /// What a legacy server was told that its client offers.
    pub(super) declared: OnceLock<Offers>,
    pub(super) server_requests: Arc<ServerRequests>,
    /// When each client last abandoned a request that may ask for input. `None` stands for Belay's own requests.
    abandoned: Mutex<BTreeMap<Option<u64>, Instant>>,
    cause: OnceLock<String>,
    first_non_mcp: OnceLock<String>,
    non_mcp_lines: AtomicUsize,
    last_id: AtomicU64,
    waiting: Mutex<BTreeMap<u64, Waiter>>,
    /// The server's refusal of the current request. It is kept only for a probe.
    refusal: Option<Mutex<Option<Refusal>>>,
    /// Every message other than an answer. It is kept only for a probe.
    transcript: Option<Arc<Mutex<Transcript>>>,
}

struct Waiter {
    answer: oneshot::Sender<Answer>,
    route: Option<NotificationRoute>,
    may_ask: bool,
}

impl Waiter {
    fn client(&self) -> Option<u64> {
        self.route.as_ref()?.client
    }
}

/// Enough to route a message that cannot be parsed in full, for example because it is nested too deeply or is not
/// UTF-8.
#[derive(Deserialize)]
struct PartialMessage {
    id: u64,
    method: Option<IgnoredAny>,
}

impl Inbox {
    pub(super) fn new(events: Arc<Events>) -> Self {
        let ended = CancellationToken::new();
        Self {
            events,
            retired: ended.child_token(),
            ended,
            declared: OnceLock::new(),
            server_requests: Arc::default(),
            abandoned: Mutex::default(),
            cause: OnceLock::new(),
            first_non_mcp: OnceLock::new(),
            non_mcp_lines: AtomicUsize::new(0),
            last_id: AtomicU64::new(0),
            waiting: Mutex::default(),
            refusal: None,
            transcript: None,
        }
    }

    pub(super) fn for_probe(self, transcript: Arc<Mutex<Transcript>>) -> Self {
        Self { refusal: Some(Mutex::default()), transcript: Some(transcript), ..self }
    }

    pub(super) fn is_for_probe(&self) -> bool {
        self.transcript.is_some()
    }

    fn transcribe(&self, message: &[u8]) {
        if let Some(transcript) = &self.transcript {
            lock(transcript).add(message);
        }
    }

    /// Keeps the first refusal, since a refused `initialize` is followed by `server/discover`, whose refusal says less.
    /// Only a later 401 or 403 replaces it.
    pub(super) fn keep_refusal(&self, status: Option<u16>, words: impl FnOnce() -> serde_json::Value) {
        if let Some(mut kept) = self.refusal.as_ref().map(lock)
            && (kept.is_none() || matches!(status, Some(401 | 403)))
        {
            *kept = Some(Refusal { status, words: words() });
        }
    }

    pub(super) fn take_refusal(&self) -> Option<Refusal> {
        lock(self.refusal.as_ref()?).take()
    }

    /// Returns a new request id, and where its answer will arrive.
    pub(super) fn open(&self, method: &str, route: Option<NotificationRoute>) -> (u64, oneshot::Receiver<Answer>) {
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let (answer, answered) = oneshot::channel();
        lock(&self.waiting).insert(id, Waiter { answer, route, may_ask: MAY_ASK.contains(&method) });
        (id, answered)
    }

    pub(super) fn is_waiting(&self, id: u64) -> bool {
        lock(&self.waiting).contains_key(&id)
    }

    pub(super) fn forget(&self, id: u64) {
        let mut waiting = lock(&self.waiting);
        if let Some(waiter) = waiting.remove(&id).filter(|waiter| waiter.may_ask) {
            let mut abandoned = lock(&self.abandoned);
            abandoned.retain(|_, at| at.elapsed() < ABANDONED_FOR);
            abandoned.insert(waiter.client(), Instant::now());
        }
    }

    /// Narrows what a client offers to what this server may ask for.
    pub(super) fn permitted(&self, asker: Asker) -> Asker {
        let is_denied_roots = self.declared.get().is_some_and(|declared| !declared.has_roots());
        let offers = self.events.audience.permitted(asker.offers.clone());
        asker.offering(if is_denied_roots { offers.without_roots() } else { offers })
    }

    /// Returns the route of the request that caused a message, or of another of the same client's.
    ///
    /// Only an HTTP stream says which request that is. Otherwise it is known just while one client's requests are all
    /// that the server may be working on.
    fn causing_route(&self, during: Option<u64>) -> Option<NotificationRoute> {
        let waiting = lock(&self.waiting);
        if let Some(id) = during {
            return waiting.get(&id)?.route.clone();
        }
        let mut causes = waiting.values().filter(|waiter| waiter.may_ask);
        let newest = causes.next_back()?;
        let is_own = |client: Option<u64>| client == newest.client();
        let is_certain = causes.all(|waiter| is_own(waiter.client()))
            && lock(&self.abandoned).iter().all(|(client, at)| is_own(*client) || at.elapsed() >= ABANDONED_FOR);
        newest.route.clone().filter(|_| is_certain)
    }

    /// Relays a server's request to the client whose call caused it. Returns the reply if that is a refusal.
    fn relay(&self, id: Json, method: Json, params: Json, during: Option<u64>) -> Option<Json> {
        // A question during a call goes with that call, so that it ends with it. If it may be any of several calls', the
        // end of the wrong one must not withdraw it.
        let only_client = self.events.audience.only_client();
        let is_ambiguous = during.is_none() && lock(&self.waiting).values().filter(|it| it.may_ask).count() > 1;
        let goes_with_call = method != "roots/list" && !(is_ambiguous && only_client.is_some());
        let of_call = self.causing_route(during).and_then(|route| route.asker).filter(|_| goes_with_call);
        let Some(asker) = of_call.or(only_client) else {
            return Some(response(id, Err(not_offered(method.as_str().unwrap_or_default()))));
        };
        let request = Json::from_iter([("method", method), ("params", params)]);
        self.server_requests.relay(id, request, self.permitted(asker), &self.ended)
    }

    pub(super) fn end(&self, cause: impl Into<String>) {
        self.cause.get_or_init(|| cause.into());
        self.ended.cancel();
    }

    pub(super) fn cause(&self) -> &str {
        self.cause.get().map_or("the connection ended", String::as_str)
    }

    /// Returns the first thing that the server sent that was not MCP.
    pub(super) fn first_non_mcp(&self) -> Option<&str> {
        self.first_non_mcp.get().map(String::as_str)
    }

    /// Reports every open request as lost, for when an unreadable answer could belong to any of them.
    pub(super) fn fail_all(&self, error: impl Fn() -> LinkError) {
        let mut waiting = lock(&self.waiting);
        for waiter in std::mem::take(&mut *waiting).into_values() {
            // Its tool may still be running, and what that asks is not for the next client.
            if waiter.may_ask {
                lock(&self.abandoned).insert(waiter.client(), Instant::now());
            }
            waiter.answer.send(Err(error())).ok();
        }
    }

    /// Takes one message, and returns the reply if it is a request. `during` is the request on
    /// whose stream it came, where the transport knows.
    pub(super) fn receive(&self, bytes: &[u8], during: Option<u64>) -> Option<Json> {
        let mut message = match Json::parse(bytes).map(object) {
            Ok(message) if message.contains_key("jsonrpc") => message,
            unusable => {
                self.transcribe(bytes);
                self.unreadable(bytes, during, unusable.err());
                return None;
            }
        };
        self.non_mcp_lines.store(0, Ordering::Relaxed);
        if message.contains_key("method") {
            self.transcribe(bytes);
        }
        match (message.remove("method"), message.remove("id")) {
            (Some(Json::String(method)), None) => {
                self.notify(
                    Notification {
                        method: method.into(),
                        params: message.remove("params").map(object).unwrap_or_default(),
                    },
                    during,
                );
            }
            (Some(method), Some(id)) if method == "ping" => {
                return Some(json!({ "jsonrpc": "2.0", "id": id, "result": {} }).into());
            }
            (Some(method), Some(id)) => {
                return self.relay(id, method, message.remove("params").unwrap_or_default(), during);
            }
            (_, id) => match id.as_ref().and_then(Json::as_u64) {
                Some(id) => self.settle(id, answer(message)),
                None => tracing::warn!(bytes = bytes.len(), "the server answered no request"),
            },
        }
        None
    }

    fn settle(&self, id: u64, answer: Answer) {
        if let Some(waiter) = lock(&self.waiting).remove(&id) {
            if let Err(LinkError::Answered(error)) = &answer {
                self.keep_refusal(None, || json!({ "error": error }));
            }
            waiter.answer.send(answer).ok();
        }
    }

    fn unreadable(&self, bytes: &[u8], during: Option<u64>, error: Option<belay::Error>) {
        let parse_error = error.map_or_else(|| "it has no `jsonrpc` member".to_owned(), |error| error.to_string());
        let cause = format!("the server's answer cannot be read ({parse_error})");
        let text = String::from_utf8_lossy(bytes);
        if text.contains("\"jsonrpc\"") {
            match (serde_json::from_str(&text), during) {
                (Ok(PartialMessage { method: Some(_), .. }), _) => {}
                (Ok(PartialMessage { id, .. }), _) => self.settle(id, Err(LinkError::Lost(cause))),
                (Err(_), _) if !text.contains("\"result\"") && !text.contains("\"error\"") => {}
                (Err(_), Some(id)) => self.settle(id, Err(LinkError::Lost(cause))),
                (Err(_), None) => self.fail_all(|| LinkError::Lost(cause.clone())),
            }
        }
        if self.first_non_mcp.set(excerpt(bytes)).is_ok() {
            tracing::warn!(flaw = %parse_error, "the server sent something that is not MCP");
        }
        if self.non_mcp_lines.fetch_add(1, Ordering::Relaxed) >= NON_MCP_LINES_MAX {
            self.end(format!("the server sent {NON_MCP_LINES_MAX} lines in a row that are not MCP"));
        }
    }

    fn notify(&self, mut event: Notification, during: Option<u64>) {
        let subscription = event.params.get("_meta").and_then(|meta| meta[hop::SUBSCRIPTION].as_u64());
        strip_hop(&mut event.params);
        match event.method.as_str() {
            notification::CANCELLED => {
                return self.server_requests.withdraw(event.params.get("requestId").unwrap_or(&Json::Null));
            }
            notification::ELICITATION_COMPLETE => {
                // It may come long after its call has ended, so only that call's own stream says whose it is.
                match during.and_then(|_| self.causing_route(during)) {
                    Some(route) => drop(route.notifications.try_send(event)),
                    None if self.events.audience.only_client().is_some() => self.events.publish(event),
                    None => {}
                }
                return;
            }
            _ => {}
        }
        let waiting = lock(&self.waiting);
        let route_of = |id: Option<u64>| waiting.get(&id?)?.route.as_ref();
        let route = match event.method.as_str() {
            notification::PROGRESS => {
                let route = route_of(event.params.get(hop::PROGRESS).and_then(Json::as_u64));
                let Some(token) = route.and_then(|route| route.progress_token.clone()) else { return };
                event.params.insert(hop::PROGRESS, token);
                route
            }
            notification::ACKNOWLEDGED => route_of(subscription),
            notification::LOG => {
                // On stdio nothing ties a log message to a request. It goes with any open request that wants it, so
                // that it still reaches the client before that request's answer.
                let mut routes = waiting.values().filter_map(|waiter| waiter.route.as_ref());
                match route_of(during).or_else(|| routes.find(|route| route.logs.admit(&event))) {
                    Some(route) => Some(route).filter(|route| route.logs.admit(&event)),
                    None => return self.events.publish(event),
                }
            }
            notification::TOOLS_CHANGED
            | notification::PROMPTS_CHANGED
            | notification::RESOURCES_CHANGED
            | notification::RESOURCE_UPDATED => {
                return self.events.publish(event);
            }
            _ => None,
        };
        if let Some(route) = route {
            route.notifications.try_send(event).ok();
        }
    }
}

fn answer(mut message: Object) -> Answer {
    let mut part = |name| message.remove(name).filter(|part| !part.is_null());
    match (part("result"), part("error").as_ref().map(typed::<ErrorData>)) {
        (Some(Json::Object(mut result)), None) => {
            // The answer to `server/discover` names the server in this hop's `_meta`.
            if !result.contains_key("supportedVersions") {
                strip_hop(&mut result);
            }
            Ok(result)
        }
        (None, Some(Ok(error))) => Err(LinkError::Answered(error)),
        _ => Err(LinkError::Lost("the server's answer is neither a result nor an error".to_owned())),
    }
}
