//! Serves Streamable HTTP on loopback, through rmcp.
//!
//! Nobody is asked who they are, so only this machine may connect. A web page can make a browser do
//! that too, which the checks of `Host` and `Origin` stop.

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
use tokio_util::sync::CancellationToken;

use super::handler::{Handler, Rounded};
use super::relay::Relay;
use super::{MESSAGE_BYTES_MAX, numbers};

type Service = StreamableHttpService<Handler, LocalSessionManager>;

pub(super) async fn serve(relay: Arc<Relay>, listener: TcpListener) -> Result<(), Error> {
    let unusable = |flaw| Error::new(Code::InvalidRequest, format!("{flaw}; listen on 127.0.0.1 or [::1]"));
    let address = listener.local_addr().map_err(|error| unusable(format!("the listener has no address ({error})")))?;
    if !address.ip().is_loopback() {
        return Err(unusable(format!("other machines could reach {address}, and the proxy has no authentication")));
    }
    let own = if address.is_ipv6() { format!("[{}]", address.ip()) } else { address.ip().to_string() };
    let hosts = ["localhost", "127.0.0.1", "[::1]", &own];
    let origins = hosts.iter().flat_map(|host| ["http", "https"].map(|scheme| format!("{scheme}://{host}:*")));

    let stop = CancellationToken::new();
    let _stop_sessions = stop.clone().drop_guard();
    let config = StreamableHttpServerConfig::default()
        .with_allowed_hosts(hosts)
        .with_allowed_origins(origins)
        .enforce_origin_validation()
        .with_max_request_body_bytes(MESSAGE_BYTES_MAX)
        .with_cancellation_token(stop.clone());
    let stopping = stop.clone();
    let service = Service::new(move || Ok(Handler::new(relay.clone(), &stopping)), Arc::default(), config);
    let router = Router::new().route("/mcp", axum::routing::any(handle)).with_state(service);

    // An answer is several small writes, which would otherwise wait for each other's receipts.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let served = axum::serve(listener, router).with_graceful_shutdown(stop.cancelled_owned()).await;
    served.map_err(|error| unusable(format!("the listener failed ({error})")))
}

/// Looks at the text of a message before rmcp parses it.
async fn handle(State(service): State<Service>, request: Request) -> Response {
    let (mut parts, body) = request.into_parts();
    let Ok(body) = to_bytes(body, MESSAGE_BYTES_MAX).await else {
        let message = format!("the message is cut off or longer than {} MiB; send less", MESSAGE_BYTES_MAX >> 20);
        let error = json!({ "jsonrpc": "2.0", "id": null, "error": { "code": -32600, "message": message } });
        let headers = [("content-type", "application/json")];
        return (StatusCode::PAYLOAD_TOO_LARGE, headers, error.to_string()).into_response();
    };
    if let Some(integer) = numbers::rounded(&body) {
        parts.extensions.insert(Rounded(integer));
    }
    service.handle(Request::from_parts(parts, Body::from(body))).await.into_response()
}
