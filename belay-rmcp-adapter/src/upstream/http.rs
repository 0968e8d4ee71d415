//! A server behind Streamable HTTP.
//!
//! No redirect is followed, and an expired session is not renewed in the middle of a request. A request is posted
//! again only after a 401, which shows that it was not carried out, and only once, with a new token. Event streams are
//! resumed with GET.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use belay::exact::Json;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST, HeaderMap, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, Url};

use super::delivery::{LinkError, SendState};
use super::headers::mirror;
use super::inbox::{Inbox, MESSAGE_BYTES_MAX};
use super::sse::Decoder;
use super::status::ErrorResponse;
use crate::http_client::{client, describe, read_body};
use crate::oauth::{Login, Logins};
use crate::protocol::MODERN;

const SESSION: &str = "mcp-session-id";
const ONE_WAY_TIMEOUT: Duration = Duration::from_secs(10);
const LAST_REFRESH_TIMEOUT: Duration = Duration::from_millis(750);
const END_SESSION_TIMEOUT: Duration = Duration::from_millis(500);
/// How many times in a row a stream may be resumed without delivering an event.
const RESUMES_MAX: u32 = 3;
const PAUSE_MAX: Duration = Duration::from_secs(30);
/// The longest that a server's `Retry-After` keeps its stream of notifications closed.
const RETRY_AFTER_MAX: Duration = Duration::from_secs(3_600);

/// Where a server is, and the client that reaches it.
#[derive(Clone)]
pub(super) struct Address {
    client: Client,
    url: Url,
    login: Option<Arc<Login>>,
    /// The values of its headers, without a scheme such as `Bearer`.
    secrets: Arc<[String]>,
}

/// The sending half of one connection.
pub(super) struct Endpoint {
    address: Address,
    inbox: Arc<Inbox>,
    version: Arc<OnceLock<String>>,
    session: OnceLock<HeaderValue>,
}

/// Why a request has no successful response.
enum Failure {
    Network(reqwest::Error),
    Status {
        response: ErrorResponse,
        has_token: bool,
    },
    /// A 401, and why the login is of no help.
    Login {
        response: ErrorResponse,
        cause: String,
    },
}

impl Address {
    pub(super) fn new(url: Url, headers: HeaderMap, logins: Option<&Logins>) -> Result<Self, String> {
        let has_credentials =
            headers.contains_key(AUTHORIZATION) || !url.username().is_empty() || url.password().is_some();
        // Behind a shared front end, another `Host` is another server, which must not get this one's token.
        let logins = logins.filter(|_| !has_credentials && !headers.contains_key(HOST));
        let login = logins.map(|logins| Arc::new(Login::new(logins, &url)));
        let values = headers.values().filter_map(|value| value.to_str().ok());
        let secrets = values.map(|value| value.split_once(' ').map_or(value, |(_, rest)| rest).to_owned()).collect();
        let client = client(&url).default_headers(headers).build().map_err(describe)?;
        Ok(Self { client, url, login, secrets })
    }

    pub(super) fn with_client(url: Url, client: Client) -> Self {
        Self { client, url, login: None, secrets: Arc::default() }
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
        let token = self.token().await;
        if !send_state.try_mark_sent() {
            return LinkError::NotSent("the call was withdrawn".to_owned());
        }
        let mut response = match self.send(request, token, Some(id)).await {
            Ok(response) => response,
            Err(failure) => return self.explain(failure),
        };
        if opens && let Some(session) = response.headers().get(SESSION) {
            self.session.get_or_init(|| session.clone());
        }
        if is_stream(&response) {
            return self.await_answer(id, response).await;
        }
        match read_body(&mut response, MESSAGE_BYTES_MAX).await {
            Ok(Some(body)) => {
                self.inbox.receive(&body, Some(id));
                LinkError::Lost(format!("the server sent HTTP {} with no answer in it", response.status()))
            }
            Ok(None) => LinkError::too_large(MESSAGE_BYTES_MAX),
            Err(error) => broken(error),
        }
    }

    /// Posts a message that gets no answer.
    pub(super) async fn send_one_way(&self, message: Json) {
        let request = self.post(&message, None).timeout(ONE_WAY_TIMEOUT);
        if let Err(Failure::Network(error)) = self.send(request, self.token().await, None).await {
            tracing::debug!(error = describe(error), "a notification did not reach the server");
        }
    }

    /// Reads the GET stream on which a legacy server sends unsolicited notifications, and reopens it with backoff.
    /// Returns if the server offers no such stream.
    pub(super) async fn read_unsolicited(&self) {
        let mut decoder = Decoder::default();
        let mut pause = Duration::ZERO;
        let mut was_open = false;
        loop {
            let mut asked_pause = None;
            match self.get(&decoder).await {
                Ok(response) if is_stream(&response) => {
                    was_open = true;
                    self.drain(response, &mut decoder, None).await;
                    pause = Duration::ZERO;
                }
                Ok(_) => return,
                Err(Failure::Status { response, .. }) if response.is_temporary() => asked_pause = response.retry_after,
                Err(Failure::Status { response, .. }) => {
                    // A server with no such stream may answer 404 too. One that had it has restarted, and knowing that
                    // now spares the next call a failure.
                    if was_open && self.session.get().is_some() && response.says_unknown_session() {
                        self.inbox.retired.cancel();
                    }
                    return;
                }
                Err(Failure::Network(_)) => {}
                // The stream comes back once a person has logged in again.
                Err(Failure::Login { .. }) => asked_pause = Some(PAUSE_MAX),
            }
            pause = (pause * 2).max(decoder.pause()).min(PAUSE_MAX);
            tokio::time::sleep(pause.max(asked_pause.unwrap_or_default().min(RETRY_AFTER_MAX))).await;
        }
    }

    /// Ends a legacy session.
    pub(super) async fn end_session(&self) {
        // The process may exit next, and a refresh that is cut off loses the login.
        if let Some(login) = &self.address.login {
            tokio::time::timeout(LAST_REFRESH_TIMEOUT, login.settled()).await.ok();
        }
        if self.session.get().is_some() {
            // No refresh is begun, since the process may exit before the new refresh token is stored.
            let token = self.address.login.as_ref().and_then(|login| login.stored_token());
            let request = authorize(self.start(Method::DELETE), token.as_deref());
            request.timeout(END_SESSION_TIMEOUT).send().await.ok();
        }
    }

    /// A legacy server may close a stream early, and give the rest to a GET that names its last event.
    async fn await_answer(&self, id: u64, response: Response) -> LinkError {
        let mut decoder = Decoder::default();
        let mut ended = self.drain(response, &mut decoder, Some(id)).await;
        let mut empty_resumes = 0;
        while empty_resumes < RESUMES_MAX
            && !self.is_modern()
            && self.inbox.is_waiting(id)
            && let Some(last) = decoder.last_id.clone()
        {
            tokio::time::sleep(decoder.pause().min(PAUSE_MAX)).await;
            let Some(response) = self.get(&decoder).await.ok().filter(is_stream) else { break };
            ended = self.drain(response, &mut decoder, Some(id)).await;
            empty_resumes = if decoder.last_id == Some(last) { empty_resumes + 1 } else { 0 };
        }
        ended
    }

    /// Reads a stream to its end, and says how it ended.
    async fn drain(&self, mut response: Response, decoder: &mut Decoder, during: Option<u64>) -> LinkError {
        decoder.restart();
        loop {
            let messages = match response.chunk().await {
                Ok(Some(chunk)) => decoder.feed(&chunk),
                Ok(None) => return LinkError::Lost("the server ended its stream before it answered".to_owned()),
                Err(error) => return broken(error),
            };
            let is_too_large =
                messages.iter().map(Vec::len).chain([decoder.held_bytes()]).any(|bytes| bytes > MESSAGE_BYTES_MAX);
            for message in messages.into_iter().filter(|message| message.len() <= MESSAGE_BYTES_MAX) {
                if let Some(reply) = self.inbox.receive(&message, during) {
                    self.send_one_way(reply).await;
                }
            }
            if is_too_large {
                decoder.last_id = None;
                return LinkError::too_large(MESSAGE_BYTES_MAX);
            }
        }
    }

    async fn token(&self) -> Option<String> {
        self.address.login.as_ref()?.token().await
    }

    /// Sends a request, and after a 401 sends it once more with a new token. `id` is its JSON-RPC id, if it has one.
    async fn send(&self, request: RequestBuilder, token: Option<String>, id: Option<u64>) -> Result<Response, Failure> {
        let Some((login, copy)) = self.address.login.as_ref().and_then(|login| Some((login, request.try_clone()?)))
        else {
            return self.send_once(request, token.as_deref(), id).await;
        };
        let response = match self.send_once(request, token.as_deref(), id).await {
            Err(Failure::Status { response, .. }) if response.status == StatusCode::UNAUTHORIZED => response,
            other => return other,
        };
        let token = match login.renew(token.as_deref()).await {
            Ok(token) => token,
            Err(cause) => return Err(Failure::Login { response, cause }),
        };
        // An answer to the request itself may come from a tool that had begun its work.
        if response.answer.is_some() {
            return Err(Failure::Login { response, cause: "the login has been refreshed since".to_owned() });
        }
        match self.send_once(copy, Some(&token), id).await {
            Err(Failure::Status { response, .. }) if response.status == StatusCode::UNAUTHORIZED => {
                Err(Failure::Login { response, cause: format!("it refuses a fresh token too; {}", login.remedy) })
            }
            other => other,
        }
    }

    async fn send_once(
        &self,
        request: RequestBuilder,
        token: Option<&str>,
        id: Option<u64>,
    ) -> Result<Response, Failure> {
        let response = authorize(request, token).send().await.map_err(Failure::Network)?;
        if response.status().is_success() {
            return Ok(response);
        }
        let secrets: Vec<_> = self.address.secrets.iter().map(String::as_str).chain(token).collect();
        Err(Failure::Status { response: ErrorResponse::read(response, id, &secrets).await, has_token: token.is_some() })
    }

    fn explain(&self, failure: Failure) -> LinkError {
        match failure {
            Failure::Network(error) if error.is_connect() || error.is_builder() => {
                self.inbox.retired.cancel();
                LinkError::NotSent(format!("the server cannot be reached ({})", describe(error)))
            }
            Failure::Network(error) => broken(error),
            Failure::Login { response, cause } => response.into_login_error(&cause),
            Failure::Status { response, has_token } => {
                self.inbox.keep_refusal(Some(response.status.as_u16()), || response.body.as_str().into());
                if self.session.get().is_some() && response.status == StatusCode::NOT_FOUND {
                    // Whatever its words, the specification has this end the session.
                    self.inbox.retired.cancel();
                }
                if self.session.get().is_none() || !response.may_be_unknown_session() {
                    return response.into_error(has_token);
                }
                self.inbox.retired.cancel();
                let said = response.describe();
                LinkError::NotSent(format!("{said}, so its session has ended; make the call again to start another"))
            }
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

    async fn get(&self, decoder: &Decoder) -> Result<Response, Failure> {
        let mut request = self.start(Method::GET).header(ACCEPT, "text/event-stream");
        if let Some(id) = &decoder.last_id {
            request = request.header("last-event-id", id.as_slice());
        }
        self.send(request, self.token().await, None).await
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

fn authorize(request: RequestBuilder, token: Option<&str>) -> RequestBuilder {
    match token {
        Some(token) => request.bearer_auth(token),
        None => request,
    }
}

fn is_stream(response: &Response) -> bool {
    let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    kind.is_some_and(|kind| kind.to_lowercase().starts_with("text/event-stream"))
}

fn broken(error: reqwest::Error) -> LinkError {
    LinkError::Lost(format!("the connection to the server broke ({})", describe(error)))
}
