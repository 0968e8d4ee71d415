//! Serves Streamable HTTP, through rmcp.
//!
//! Where all clients share one session, only this machine may connect. A web page could connect through a
//! local browser, so `Host` and `Origin` are checked. The token keeps out the machine's other users.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_LENGTH, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse as _, Response};
use axum::serve::ListenerExt as _;
use belay::exact::Json;
use belay::{Code, Error, SessionName};
use futures_util::StreamExt as _;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::departures::OpenCalls;
use super::envelope;
use super::handler::{ExactRequest, Handler};
use super::limits::{MESSAGE_BYTES_MAX, REQUESTS_MAX};
use super::relay::Relay;
use super::token::Token;
use crate::outline::Outline;
use crate::protocol::{SESSION_HEADER, object};

const PATH: &str = "/mcp";
/// How much of an oversized message is read in search of its id.
const SEARCHED_BYTES_MAX: usize = 4 * MESSAGE_BYTES_MAX;

type Service = StreamableHttpService<Handler, LocalSessionManager>;

pub(super) async fn serve(relay: Arc<Relay>, listener: TcpListener, token: Option<Token>) -> Result<(), Error> {
    let address = listener.local_addr().map_err(|error| unusable(format!("the listener has no address ({error})")))?;
    let own = loopback_host(address)?;
    let hosts = ["localhost", "127.0.0.1", "[::1]", &own];
    let origins = hosts.iter().flat_map(|host| ["http", "https"].map(|scheme| format!("{scheme}://{host}:*")));

    let stop = CancellationToken::new();
    let _stop_sessions = stop.clone().drop_guard();
    let config = StreamableHttpServerConfig::default()
        .with_allowed_hosts(hosts)
        .with_allowed_origins(origins)
        .enforce_origin_validation();
    let mut router = router(relay, config.with_cancellation_token(stop.clone()));
    if let Some(token) = token {
        router = router.route_layer(axum::middleware::from_fn_with_state(token, require_token));
    }

    // An answer is several small writes, and with Nagle's algorithm each would wait for the ACK of the one before.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let served = axum::serve(listener, router).with_graceful_shutdown(stop.cancelled_owned()).await;
    served.map_err(|error| unusable(format!("the listener failed ({error})")))
}

/// Builds the route of a shared proxy. It is stateless, so no caller can join another's MCP session. `Host` is not
/// checked, since every request needs a token, which a web page does not have.
pub(super) fn shared(relay: Arc<Relay>) -> Router {
    let config = StreamableHttpServerConfig::default().with_legacy_session_mode(false).with_json_response(true);
    let ended = CancellationToken::new();
    let watched = relay.clone();
    // The router owns this guard, so dropping the router ends the task.
    let guard = Arc::new(ended.clone().drop_guard());
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(async move { watched.watch_during(ended.cancelled()).await });
    }
    let router = router(relay, config.disable_allowed_hosts());
    router.route_layer(axum::middleware::from_fn(check_session_header)).route_layer(axum::Extension(guard))
}

/// Refuses a name that no session can have, whatever the request asks for.
async fn check_session_header(request: Request, next: Next) -> Response {
    let name = request.headers().get(SESSION_HEADER).map(|name| String::from_utf8_lossy(name.as_bytes()).parse());
    match name.transpose() {
        Ok(None::<SessionName> | Some(_)) => next.run(request).await,
        Err(error) => refuse(StatusCode::BAD_REQUEST, -32600, &format!("`Belay-Session` is unusable: {error}")),
    }
}

fn router(relay: Arc<Relay>, config: StreamableHttpServerConfig) -> Router {
    let limiter = Arc::new(Semaphore::new(REQUESTS_MAX));
    let stop = config.cancellation_token.clone();
    let handler = move || Ok(Handler::new(relay.clone(), limiter.clone(), &stop));
    let service = Service::new(handler, Arc::default(), config.with_max_request_body_bytes(MESSAGE_BYTES_MAX));
    Router::new().route(PATH, axum::routing::any(handle)).with_state((service, Arc::default()))
}

fn loopback_host(address: SocketAddr) -> Result<String, Error> {
    match address.ip() {
        ip if !ip.is_loopback() => {
            Err(unusable(format!("other machines could reach {address}, and the proxy speaks plain HTTP")))
        }
        IpAddr::V4(ip) => Ok(ip.to_string()),
        IpAddr::V6(ip) => Ok(format!("[{ip}]")),
    }
}

fn unusable(cause: String) -> Error {
    Error::new(Code::InvalidRequest, format!("{cause}; listen on 127.0.0.1 or [::1]"))
}

/// Refuses a request without the token, before its body is read.
async fn require_token(State(token): State<Token>, mut request: Request, next: Next) -> Response {
    if !token.is_in(&request) {
        let message =
            "the request lacks the proxy's token; add `?token=TOKEN` to the URL, or send it as a bearer token";
        let mut refusal = refuse(StatusCode::UNAUTHORIZED, -32001, message);
        refusal.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        return refusal;
    }
    // Remove the token, since later layers may log the request.
    request.headers_mut().remove(AUTHORIZATION);
    *request.uri_mut() = Uri::from_static(PATH);
    next.run(request).await
}

/// Looks at the text of a message before rmcp parses it.
async fn handle(State((service, open_calls)): State<(Service, Arc<OpenCalls>)>, request: Request) -> Response {
    let (mut parts, body) = request.into_parts();
    let mut body = match read_body(body).await {
        Ok(body) => body,
        Err(id) => {
            let message = format!("the message is cut off or longer than {} MiB; send less", MESSAGE_BYTES_MAX >> 20);
            return refuse_request(&id, StatusCode::PAYLOAD_TOO_LARGE, -32600, &message);
        }
    };
    let mut open_call = None;
    if !body.is_empty() {
        let mut message = match Json::parse_strict(&body) {
            Ok(message) => message,
            Err(cause) => {
                let message = format!("the message is unusable ({cause}); send strict JSON");
                return refuse(StatusCode::BAD_REQUEST, -32700, &message);
            }
        };
        open_call = open_calls.observe(&mut parts, &message);
        let method = message["method"].as_str().unwrap_or_default().to_owned();
        disguise(&mut message, &mut parts.headers);
        // rmcp would refuse half of a surrogate pair, so it gets the message as serde writes it.
        body = serde_json::to_vec(&message).unwrap_or_default();
        parts.headers.remove(CONTENT_LENGTH);
        let params = message.get_mut("params").map(Json::take).map(object).unwrap_or_default();
        parts.extensions.insert(ExactRequest { method, params: params.into() });
    }
    let response = service.handle(Request::from_parts(parts, Body::from(body))).await.into_response();
    let response = envelope::open_in(response);
    match open_call {
        Some(call) => call.hold_during(response),
        None => response,
    }
}

/// Changes the messages that rmcp would not pass on as they are.
fn disguise(message: &mut Json, headers: &mut HeaderMap) {
    const TASK_METHOD: &str = "belay/task";
    if let Some(result) = message.get_mut("result").filter(|result| result.is_object()) {
        *result = envelope::seal(object(result.take())).into();
    }
    // rmcp knows only the modern revision's tasks, so requests about tasks reach the handler as unknown ones.
    if let Some(method) = message["method"].as_str().filter(|method| method.starts_with("tasks/")) {
        if let Some(header) = headers.get_mut("mcp-method").filter(|header| **header == *method) {
            *header = HeaderValue::from_static(TASK_METHOD);
        }
        message["method"] = TASK_METHOD.into();
    }
}

/// Returns a body, or else the id of the request in one that is cut off or too long.
async fn read_body(body: Body) -> Result<Vec<u8>, Json> {
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    while bytes.len() <= MESSAGE_BYTES_MAX {
        match chunks.next().await {
            Some(Ok(chunk)) => bytes.extend_from_slice(&chunk),
            Some(Err(_)) => return Err(Json::Null),
            None => return Ok(bytes),
        }
    }
    let mut outline = Outline::default();
    outline.feed(&bytes);
    let mut searched = bytes.len();
    drop(bytes);
    while searched < SEARCHED_BYTES_MAX
        && let Some(Ok(chunk)) = chunks.next().await
    {
        outline.feed(&chunk);
        searched += chunk.len();
    }
    Err(outline.request_id())
}

fn refuse(status: StatusCode, code: i32, message: &str) -> Response {
    refuse_request(&Json::Null, status, code, message)
}

fn refuse_request(id: &Json, status: StatusCode, code: i32, message: &str) -> Response {
    let error = json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } });
    (status, [("content-type", "application/json")], error.to_string()).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loopback_address_is_served() {
        let hosts = ["127.0.0.2:1", "[::1]:1", "0.0.0.0:1", "[::]:1"].map(|at| loopback_host(at.parse().unwrap()).ok());
        assert_eq!(hosts, [Some("127.0.0.2".to_owned()), Some("[::1]".to_owned()), None, None]);
    }
}
