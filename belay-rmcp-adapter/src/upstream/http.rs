//! A server behind Streamable HTTP.
//!
//! A message is posted once: no redirect is followed, nothing is retried, and an expired session is
//! not renewed in the middle of a request. Only event streams are resumed, with GET.

use belay::exact::Json;
use std::error::Error as _;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, ClientBuilder, Method, RequestBuilder, Response, Url};
use rmcp::ErrorData;

use super::delivery::{LinkError, SendState};
use super::headers::mirror;
use super::inbox::{Inbox, MESSAGE_BYTES_MAX};
use super::sse::Decoder;
use crate::protocol::{MODERN, excerpt};
use crate::protocol::{object, typed};

const SESSION: &str = "mcp-session-id";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A request on a connection that the server is just closing is lost, so idle ones are dropped
/// before the five seconds after which common servers do.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);
const ONE_WAY_TIMEOUT: Duration = Duration::from_secs(10);
const END_SESSION_TIMEOUT: Duration = Duration::from_millis(500);
/// How many times in a row a stream may be resumed without delivering an event.
const RESUMES_MAX: u32 = 3;
const PAUSE_MAX: Duration = Duration::from_secs(30);

/// Where a server is, and the client that reaches it.
#[derive(Clone)]
pub(super) struct Address {
    pub(super) client: Client,
    pub(super) url: Url,
}

/// The sending half of one connection.
pub(super) struct Endpoint {
    address: Address,
    inbox: Arc<Inbox>,
    version: Arc<OnceLock<String>>,
    session: OnceLock<HeaderValue>,
}

impl Address {
    pub(super) fn new(url: Url, headers: HeaderMap) -> Result<Self, String> {
        let client = client(&url).default_headers(headers);
        Ok(Self { client: client.build().map_err(describe)?, url })
    }

    pub(super) fn open(&self, inbox: Arc<Inbox>, version: Arc<OnceLock<String>>) -> Endpoint {
        Endpoint { address: self.clone(), inbox, version, session: OnceLock::new() }
    }
}

impl Endpoint {
    /// Posts a request, and feeds the response to the inbox. It always ends with an error, which the caller ignores if
    /// the inbox has received the answer by then.
    pub(super) async fn send_request(
        &self,
        id: u64,
        message: Json,
        schema: Option<&Json>,
        send_state: &SendState,
    ) -> LinkError {
        let request = self.post(&message, schema);
        let opens = message["method"] == "initialize";
        drop(message);
        if !send_state.try_mark_sent() {
            return LinkError::NotSent("the call was withdrawn".to_owned());
        }
        let mut response = match request.send().await {
            Ok(response) => response,
            Err(error) if error.is_connect() || error.is_builder() => {
                self.inbox.retired.cancel();
                return LinkError::NotSent(format!("the server cannot be reached ({})", describe(error)));
            }
            Err(error) => return LinkError::Lost(format!("the connection to the server broke ({})", describe(error))),
        };
        if !response.status().is_success() {
            return self.refusal(id, response).await;
        }
        if opens && let Some(session) = response.headers().get(SESSION) {
            self.session.get_or_init(|| session.clone());
        }
        if !is_stream(&response) {
            return match body(&mut response).await {
                Ok(body) => {
                    self.inbox.receive(&body, Some(id));
                    LinkError::Lost(format!("the server sent HTTP {} with no answer in it", response.status()))
                }
                Err(cause) => LinkError::Lost(cause),
            };
        }
        self.await_answer(id, response).await
    }

    /// Posts a message that gets no answer.
    pub(super) async fn send_one_way(&self, message: Json) {
        if let Err(error) = self.post(&message, None).timeout(ONE_WAY_TIMEOUT).send().await {
            tracing::debug!(error = describe(error), "a notification did not reach the server");
        }
    }

    /// Reads the GET stream on which a legacy server sends unsolicited notifications, and reopens it with backoff.
    /// Returns if the server offers no such stream.
    pub(super) async fn read_unsolicited(&self) {
        let mut decoder = Decoder::default();
        let mut pause = Duration::ZERO;
        loop {
            match self.get(&decoder).send().await {
                Ok(response) if is_stream(&response) => {
                    self.drain(response, &mut decoder, None).await;
                    pause = decoder.pause();
                }
                Ok(response) if !response.status().is_server_error() => return,
                _ => pause = (pause * 2).max(decoder.pause()),
            }
            pause = pause.min(PAUSE_MAX);
            tokio::time::sleep(pause).await;
        }
    }

    /// Ends a legacy session.
    pub(super) async fn end_session(&self) {
        if self.session.get().is_some() {
            self.start(Method::DELETE).timeout(END_SESSION_TIMEOUT).send().await.ok();
        }
    }

    /// A legacy server may close a stream early, and give the rest to a GET that names its last event.
    async fn await_answer(&self, id: u64, response: Response) -> LinkError {
        let mut decoder = Decoder::default();
        let cause = self.drain(response, &mut decoder, Some(id)).await;
        let mut empty_resumes = 0;
        while empty_resumes < RESUMES_MAX
            && !self.is_modern()
            && self.inbox.is_waiting(id)
            && let Some(last) = decoder.last_id.clone()
        {
            tokio::time::sleep(decoder.pause().min(PAUSE_MAX)).await;
            let Some(response) = self.get(&decoder).send().await.ok().filter(is_stream) else { break };
            self.drain(response, &mut decoder, Some(id)).await;
            empty_resumes = if decoder.last_id == Some(last) { empty_resumes + 1 } else { 0 };
        }
        LinkError::Lost(cause)
    }

    /// Reads a stream to its end, and says how it ended.
    async fn drain(&self, mut response: Response, decoder: &mut Decoder, during: Option<u64>) -> String {
        decoder.restart();
        loop {
            let messages = match response.chunk().await {
                Ok(Some(chunk)) => decoder.feed(&chunk),
                Ok(None) => return "the server ended its stream before it answered".to_owned(),
                Err(error) => return format!("the connection to the server broke ({})", describe(error)),
            };
            for message in messages {
                if let Some(reply) = self.inbox.receive(&message, during) {
                    self.send_one_way(reply).await;
                }
            }
            if decoder.held_bytes() > MESSAGE_BYTES_MAX {
                decoder.last_id = None;
                return too_large();
            }
        }
    }

    async fn refusal(&self, id: u64, mut response: Response) -> LinkError {
        let status = response.status();
        let body = body(&mut response).await.unwrap_or_default();
        self.inbox.keep_refusal(Some(status.as_u16()), || String::from_utf8_lossy(&body).into());
        let said = format!("the server answered HTTP {status} {}", excerpt(&body));
        let mut message = Json::parse(&body).map(object).unwrap_or_default();
        let error = message.remove("error").and_then(|error| typed::<ErrorData>(&error).ok());
        let error = error.filter(|_| message.get("id").is_some_and(|answered| answered.as_u64() == Some(id)));
        let in_session = self.session.get().is_some();
        match (status.as_u16(), error) {
            // A gateway sends 408 or 499 for a request that it has already forwarded, so the tool may have run.
            (408 | 499 | 500.., _) => LinkError::Lost(said),
            (404, _) | (400, None) if in_session => {
                self.inbox.retired.cancel();
                LinkError::NotSent(format!("{said}, so its session has ended; make the call again to start another"))
            }
            (400.., Some(error)) => LinkError::Answered(error),
            (401 | 403, _) => LinkError::NotSent(format!("{said}, so it needs other credentials in its headers")),
            (307 | 308, _) => {
                LinkError::NotSent(format!("{said}, and Belay follows no redirect, so it needs the final URL"))
            }
            (400.., None) => LinkError::NotSent(said),
            _ => LinkError::Lost(said),
        }
    }

    fn is_modern(&self) -> bool {
        self.version.get().is_some_and(|version| version == MODERN)
    }

    fn post(&self, message: &Json, schema: Option<&Json>) -> RequestBuilder {
        let mirrored = if self.is_modern() { mirror(message, schema) } else { HeaderMap::new() };
        let request = self.start(Method::POST).header(ACCEPT, "application/json, text/event-stream");
        request.header(CONTENT_TYPE, "application/json").headers(mirrored).body(message.to_vec())
    }

    fn get(&self, decoder: &Decoder) -> RequestBuilder {
        let mut request = self.start(Method::GET).header(ACCEPT, "text/event-stream");
        if let Some(id) = &decoder.last_id {
            request = request.header("last-event-id", id.as_slice());
        }
        request
    }

    fn start(&self, method: Method) -> RequestBuilder {
        let mut request = self.address.client.request(method, self.address.url.clone());
        if let Some(version) = self.version.get() {
            request = request.header("mcp-protocol-version", version);
        }
        if let Some(session) = self.session.get() {
            request = request.header(SESSION, session);
        }
        request
    }
}

/// Returns a builder for an HTTP client of `url` that never retries a request and follows no redirect.
///
/// The client trusts no certificate if `url` is plain HTTP, and uses no proxy if it is on `localhost`, `127.0.0.1` or
/// `[::1]`. If the process has no default `rustls` provider yet, this installs `ring`'s.
pub fn client(url: &Url) -> ClientBuilder {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but a host can install another provider")]
    let provider = rustls::crypto::ring::default_provider();
    // This fails only if the host has chosen a provider already.
    provider.install_default().ok();
    let mut client = Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(CONNECT_TIMEOUT)
        .pool_idle_timeout(IDLE_TIMEOUT);
    if url.scheme() == "http" {
        // Reading the system's certificates is slow, and fails where there are none.
        client = client.tls_certs_only([]);
    }
    if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        client = client.no_proxy();
    }
    client
}

fn is_stream(response: &Response) -> bool {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    response.status().is_success() && kind.is_some_and(|kind| kind.to_lowercase().starts_with("text/event-stream"))
}

async fn body(response: &mut Response) -> Result<Vec<u8>, String> {
    let broke = |error| format!("the connection to the server broke ({})", describe(error));
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(broke)? {
        if body.len() + chunk.len() > MESSAGE_BYTES_MAX {
            return Err(too_large());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

fn too_large() -> String {
    format!("the server sent a message of more than {} MiB", MESSAGE_BYTES_MAX >> 20)
}

/// Describes an HTTP error by its innermost cause. The text leaves out the URL, which may hold a credential.
pub fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let innermost = std::iter::successors(error.source(), |cause| (*cause).source()).last();
    innermost.map_or_else(|| error.to_string(), ToString::to_string)
}
