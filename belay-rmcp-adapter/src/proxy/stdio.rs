//! Serves one client on a pair of byte streams, one message a line.
//!
//! Every line that is not a notification or a response gets an answer, however malformed, unless
//! the client cancels it. rmcp's stdio server would skip some, and drop the fields of a result that
//! it does not know, so the lines are read here.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use belay::exact::Json;
use belay::{Code, Error};
use futures_util::future::FusedFuture as _;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt as _, StreamExt as _};
use rmcp::ErrorData;
use rmcp::model::{ProtocolVersion, ServerCapabilities, SubscriptionFilter};
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt as _};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::client::{ClientSink, ClientState, Incoming};
use super::client_subscriptions::{ClientSubscriptions, NotificationSink};
use super::limits::{MESSAGE_BYTES_MAX, REQUESTS_MAX};
use super::relay::Relay;
use super::{running, shape};
use crate::input::{Asker, Offers, Question, Reply, unanswered};
use crate::lines::{Line, Lines, encode};
use crate::protocol::{LEGACY, MODERN, Notification, Object, hop, lock, notification, object, set_meta};
use crate::protocol::{response, typed, unique_number};

const QUEUED_LINES_MAX: usize = 64;
/// How long calls in flight have to finish once the input has ended.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

struct Client {
    relay: Arc<Relay>,
    state: ClientState,
    output: mpsc::Sender<Vec<u8>>,
    /// The requests in flight, by their ids as JSON text.
    open: Mutex<HashMap<String, CancellationToken>>,
    /// The proxy's own requests that the client has yet to answer, by their ids.
    asked: Mutex<HashMap<u64, oneshot::Sender<Reply>>>,
    /// Cancelled once `initialize` is answered, after which a legacy client accepts unsolicited notifications.
    initialized: CancellationToken,
    input_ended: CancellationToken,
}

/// The id of a request that cannot be parsed in full, for example because it is nested too deeply.
#[derive(Deserialize)]
struct PartialRequest {
    id: serde_json::Value,
}

pub(super) async fn serve(
    relay: Arc<Relay>,
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
) -> Result<(), Error> {
    let (queue, queued) = mpsc::channel(QUEUED_LINES_MAX);
    let (asker, questions) = Asker::new(Offers::default());
    let client = Arc::new(Client {
        relay,
        state: ClientState::new(Some(asker)),
        output: queue,
        open: Mutex::default(),
        asked: Mutex::default(),
        initialized: CancellationToken::new(),
        input_ended: CancellationToken::new(),
    });
    let mut tasks = JoinSet::new();
    tasks.spawn(client.clone().forward_unsolicited());
    tasks.spawn(client.clone().forward_questions(questions));
    let mut writing = pin!(write(output, queued).fuse());
    let ended = tokio::select! {
        ended = client.read(input, &mut tasks) => ended,
        ended = &mut writing => ended,
    };
    client.input_ended.cancel();
    drop(client);

    let draining = async {
        timeout(DRAIN_TIMEOUT, async { while tasks.join_next().await.is_some() {} }).await.ok();
        tasks.shutdown().await;
    };
    let flushing = async {
        if !writing.is_terminated() {
            timeout(DRAIN_TIMEOUT + FLUSH_TIMEOUT, writing).await.ok();
        }
    };
    tokio::join!(draining, flushing);
    match ended {
        Err(error) if !matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset) => {
            let message =
                format!("the connection to the MCP client failed ({error}); let the host start the proxy again");
            Err(Error::new(Code::InvalidRequest, message))
        }
        _ => Ok(()),
    }
}

async fn write(mut output: impl AsyncWrite + Unpin, mut queued: mpsc::Receiver<Vec<u8>>) -> io::Result<()> {
    while let Some(line) = queued.recv().await {
        output.write_all(&line).await?;
        if queued.is_empty() {
            output.flush().await?;
        }
    }
    Ok(())
}

impl Client {
    async fn read(self: &Arc<Self>, input: impl AsyncRead + Unpin, tasks: &mut JoinSet<()>) -> io::Result<()> {
        let mut lines = Lines::new(input, MESSAGE_BYTES_MAX);
        while let Some(line) = lines.next().await? {
            while tasks.try_join_next().is_some() {}
            let accepted = match line {
                Line::Whole(line) => self.accept_line(&line),
                Line::TooLong => {
                    let id = Some(lines.skipped_request_id().await?).filter(is_id).unwrap_or_default();
                    let cause =
                        format!("the message is longer than {} MiB; send less at a time", MESSAGE_BYTES_MAX >> 20);
                    Err((id, ErrorData::invalid_request(cause, None)))
                }
            };
            match accepted {
                Ok(Some((id, request))) => {
                    tasks.spawn(self.clone().respond(id, request));
                }
                Ok(None) => {}
                Err((id, error)) => self.reply(id, Err(error)).await,
            }
        }
        Ok(())
    }

    /// Returns the request in a line, if it holds one, or the error to answer it with.
    fn accept_line(&self, line: &[u8]) -> Result<Option<(Json, Incoming)>, (Json, ErrorData)> {
        let invalid = |id: &Json, cause: &str| (id.clone(), ErrorData::invalid_request(cause.to_owned(), None));
        let mut message = parse(line)?;
        let id = message.remove("id");
        let shown = id.clone().filter(is_id).unwrap_or_default();
        let method = match message.remove("method") {
            None if message.contains_key("result") || message.contains_key("error") => {
                self.accept_reply(&shown, message);
                return Ok(None);
            }
            Some(Json::String(method)) if message.get("jsonrpc").is_some_and(|version| version == "2.0") => {
                String::from(method)
            }
            _ => return Err(invalid(&shown, "a message needs `\"jsonrpc\": \"2.0\"` and the name of a `method`")),
        };
        let params = message.remove("params").unwrap_or_default();
        let Some(id) = id else {
            if method == notification::CANCELLED
                && let Some(request) = lock(&self.open).get(&params["requestId"].to_string())
            {
                request.cancel();
            }
            if method == notification::ROOTS_CHANGED {
                self.relay.servers.iter().for_each(|member| member.upstream.roots_changed());
            }
            return Ok(None);
        };
        if !is_id(&id) {
            return Err(invalid(&shown, "`id` must be text or an integer"));
        }
        if !params.is_object() && !params.is_null() {
            return Err((id, ErrorData::invalid_params("`params` must be an object", None)));
        }
        let mut params = object(params);
        let meta = params.remove("_meta").map(object).unwrap_or_default();
        let is_modern = is_modern(&method, &meta).map_err(|error| (id.clone(), error))?;

        let mut open = lock(&self.open);
        if open.len() >= REQUESTS_MAX {
            return Err(invalid(&id, &format!("{REQUESTS_MAX} requests are in flight; wait for an answer first")));
        }
        if open.contains_key(&id.to_string()) {
            // The error gets a null id, or the client would take it for the answer to the request that is still
            // running.
            return Err(invalid(&Json::Null, &format!("request {id} is still in flight; give each its own `id`")));
        }
        let cancelled = open.entry(id.to_string()).or_default().clone();
        let client_left = self.input_ended.clone();
        let offers = self.state.offers(is_modern, &meta);
        Ok(Some((id, Incoming { method, params, meta, is_modern, offers, principal: None, cancelled, client_left })))
    }

    fn accept_reply(&self, id: &Json, mut message: Object) {
        let Some(asked) = id.as_u64().and_then(|id| lock(&self.asked).remove(&id)) else { return };
        let reply = match message.remove("result") {
            Some(Json::Object(result)) => Ok(result),
            _ => Err(typed(&message.get("error")).unwrap_or_else(|_| unanswered())),
        };
        asked.send(reply).ok();
    }

    async fn respond(self: Arc<Self>, id: Json, request: Incoming) {
        let is_initialize = request.method == "initialize";
        let cancelled = request.cancelled.clone();
        let answer = AssertUnwindSafe(self.answer(&id, request)).catch_unwind().await;
        let answer = answer.unwrap_or_else(|_| Err(running::panicked()));
        // The request stays open until the output queue has room, so answers that the client does not read count
        // towards `REQUESTS_MAX`.
        let permit = self.output.reserve().await;
        lock(&self.open).remove(&id.to_string());
        if let Ok(permit) = permit
            && !cancelled.is_cancelled()
        {
            permit.send(encode(&response(id, answer)));
        }
        if is_initialize {
            self.initialized.cancel();
        }
    }

    async fn answer(&self, id: &Json, request: Incoming) -> Result<Object, ErrorData> {
        if request.is_modern && request.method == "subscriptions/listen" {
            let mut result = Box::pin(self.listen(id, request)).await?;
            shape::for_modern("subscriptions/listen", &mut result);
            set_meta(&mut result, hop::SERVER, self.relay.identity());
            return Ok(result);
        }
        self.relay.answer(request, &self.state, self).await
    }

    async fn listen(&self, id: &Json, mut request: Incoming) -> Result<Object, ErrorData> {
        let asked = request.params.remove("notifications").unwrap_or_default();
        let asked = typed::<SubscriptionFilter>(&asked)
            .map_err(|cause| ErrorData::invalid_params(format!("`notifications` must be a filter: {cause}"), None))?;
        let offered = typed::<ServerCapabilities>(&self.relay.capabilities()).unwrap_or_default();
        let filter = self.relay.permitted(asked.supported_by(&offered));

        let notifications = self.relay.notifications.subscribe();
        let sink = TaggingSink { client: self, subscription: id };
        let listening = async {
            let client_subscriptions = ClientSubscriptions::modern(&self.relay.servers, filter.clone()).await?;
            sink.send(Notification::new(notification::ACKNOWLEDGED, json!({ "notifications": filter }))).await;
            self.input_ended.run_until_cancelled(client_subscriptions.forward(notifications, &sink)).await;
            Ok::<_, ErrorData>(())
        };
        request.cancelled.run_until_cancelled(listening).await.transpose()?;
        Ok(object(json!({ "_meta": { hop::SUBSCRIPTION: id } })))
    }

    async fn forward_unsolicited(self: Arc<Self>) {
        let notifications = self.relay.notifications.subscribe();
        let forwarding = async {
            self.initialized.cancelled().await;
            self.state.subscriptions.forward(notifications, &*self).await;
        };
        self.input_ended.run_until_cancelled(forwarding).await;
    }

    /// Passes on the requests that servers make outside any call, such as for the client's roots.
    async fn forward_questions(self: Arc<Self>, mut questions: mpsc::Receiver<Vec<Question>>) {
        let forwarding = async {
            self.initialized.cancelled().await;
            let mut asking = FuturesUnordered::new();
            loop {
                tokio::select! {
                    Some(asked) = questions.recv() => {
                        asking.extend(asked.into_iter().map(|it| running::ask(it, &*self)));
                    }
                    Some(()) = asking.next() => {}
                    else => return,
                }
            }
        };
        self.input_ended.run_until_cancelled(forwarding).await;
    }

    async fn reply(&self, id: Json, answer: Result<Object, ErrorData>) {
        self.output.send(encode(&response(id, answer))).await.ok();
    }
}

impl NotificationSink for Client {
    async fn send(&self, event: Notification) -> bool {
        self.output.send(encode(&event.into_message())).await.is_ok()
    }
}

impl ClientSink for Client {
    async fn request(&self, method: String, params: Object) -> Reply {
        let id = unique_number();
        let mut message = Notification { method, params }.into_message();
        message["id"] = id.into();
        let permit = self.output.reserve().await.map_err(|_| unanswered())?;
        let (reply, replied) = oneshot::channel();
        lock(&self.asked).insert(id, reply);
        let _asked = Asked { client: self, id };
        permit.send(encode(&message));
        self.input_ended.run_until_cancelled(replied).await.and_then(Result::ok).unwrap_or_else(|| Err(unanswered()))
    }
}

/// A drop guard that cancels a request of the proxy's own, unless the client has answered it.
struct Asked<'a> {
    client: &'a Client,
    id: u64,
}

impl Drop for Asked<'_> {
    fn drop(&mut self) {
        if lock(&self.client.asked).remove(&self.id).is_some() {
            let cancel = Notification::new(notification::CANCELLED, json!({ "requestId": self.id }));
            self.client.output.try_send(encode(&cancel.into_message())).ok();
        }
    }
}

/// Marks notifications as those of one modern subscription.
struct TaggingSink<'a> {
    client: &'a Client,
    subscription: &'a Json,
}

impl NotificationSink for TaggingSink<'_> {
    async fn send(&self, mut event: Notification) -> bool {
        set_meta(&mut event.params, hop::SUBSCRIPTION, self.subscription.clone());
        self.client.send(event).await
    }
}

fn parse(line: &[u8]) -> Result<Object, (Json, ErrorData)> {
    match Json::parse(line) {
        Ok(Json::Object(message)) => Ok(message),
        Ok(_) => Err((Json::Null, ErrorData::invalid_request("send one JSON object a line, and no batches", None))),
        Err(cause) => {
            let id = serde_json::from_slice(line).ok().map(|PartialRequest { id }| id.into()).filter(is_id);
            let message = format!("the line cannot be read ({cause}); send one JSON object a line");
            Err((id.unwrap_or_default(), ErrorData::parse_error(message, None)))
        }
    }
}

fn is_id(id: &Json) -> bool {
    id.is_string() || id.as_i64().is_some() || id.as_u64().is_some()
}

/// Tells a request's era from its `_meta`, and checks that a modern one has what it must.
fn is_modern(method: &str, meta: &Object) -> Result<bool, ErrorData> {
    if method == "initialize" {
        return Ok(false);
    }
    match meta.get(hop::VERSION).and_then(Json::as_str) {
        Some(version) if version != MODERN && !LEGACY.contains(&version) => {
            let asked = ProtocolVersion::deserialize(json!(version)).unwrap_or_default();
            let known = ProtocolVersion::known_up_to(&ProtocolVersion::V_2026_07_28);
            Err(ErrorData::unsupported_protocol_version(asked, known))
        }
        version if version != Some(MODERN) && method != "server/discover" => Ok(false),
        Some(_) if meta.get(hop::CAPABILITIES).is_some_and(Json::is_object) => Ok(true),
        _ => Err(ErrorData::invalid_params(
            format!("`_meta` needs `{}` and `{}`", hop::VERSION, hop::CAPABILITIES),
            None,
        )),
    }
}
