//! Serves Streamable HTTP, through rmcp.
//!
//! Where all clients share one session, only this machine may connect. A web page can make a browser do
//! that too, which the checks of `Host` and `Origin` stop. The token stops the machine's other users.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse as _, Response};
use axum::serve::ListenerExt as _;
use belay::{Code, Error};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::departures::OpenCalls;
use super::handler::{Handler, Rounded};
use super::relay::Relay;
use super::token::{self, Token};
use super::{MESSAGE_BYTES_MAX, REQUESTS_MAX};
use crate::numbers;

pub(super) const PATH: &str = "/mcp";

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
        router = router.route_layer(axum::middleware::from_fn_with_state(token, token::require));
    }

    // An answer is several small writes, which would otherwise wait for each other's receipts.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let served = axum::serve(listener, router).with_graceful_shutdown(stop.cancelled_owned()).await;
    served.map_err(|error| unusable(format!("the listener failed ({error})")))
}

/// No client has a protocol session that another could enter, and a token does what the check of `Host` would.
pub(super) fn shared(relay: Arc<Relay>) -> Router {
    let config = StreamableHttpServerConfig::default().with_legacy_session_mode(false).with_json_response(true);
    let (ended, watched) = (CancellationToken::new(), relay.clone());
    let guard = Arc::new(ended.clone().drop_guard());
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(async move { watched.watch_during(ended.cancelled()).await });
    }
    router(relay, config.disable_allowed_hosts()).route_layer(axum::Extension(guard))
}

fn router(relay: Arc<Relay>, config: StreamableHttpServerConfig) -> Router {
    let (room, stop) = (Arc::new(Semaphore::new(REQUESTS_MAX)), config.cancellation_token.clone());
    let handler = move || Ok(Handler::new(relay.clone(), room.clone(), &stop));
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

fn unusable(flaw: String) -> Error {
    Error::new(Code::InvalidRequest, format!("{flaw}; listen on 127.0.0.1 or [::1]"))
}

/// Looks at the text of a message before rmcp parses it.
async fn handle(State((service, open_calls)): State<(Service, Arc<OpenCalls>)>, request: Request) -> Response {
    let (mut parts, body) = request.into_parts();
    let Ok(body) = to_bytes(body, MESSAGE_BYTES_MAX).await else {
        let message = format!("the message is cut off or longer than {} MiB; send less", MESSAGE_BYTES_MAX >> 20);
        return refuse(StatusCode::PAYLOAD_TOO_LARGE, -32600, &message);
    };
    let mut open_call = None;
    if let Some(integer) = numbers::rounded(&body) {
        parts.extensions.insert(Rounded(integer));
    } else if !body.is_empty() {
        match belay::parse_json(&body) {
            Ok(message) => open_call = open_calls.observe(&mut parts, &message),
            Err(flaw) => {
                let message = format!("the message is unusable ({flaw}); send strict JSON");
                return refuse(StatusCode::BAD_REQUEST, -32700, &message);
            }
        }
    }
    let response = service.handle(Request::from_parts(parts, Body::from(body))).await.into_response();
    match open_call {
        Some(call) => call.hold_during(response),
        None => response,
    }
}

pub(super) fn refuse(status: StatusCode, code: i32, message: &str) -> Response {
    let error = json!({ "jsonrpc": "2.0", "id": null, "error": { "code": code, "message": message } });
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
