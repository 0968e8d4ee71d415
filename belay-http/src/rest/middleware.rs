//! What every request goes through: first who sent it, then its body, and last the count of its answer.

use std::sync::Arc;
use std::time::Instant;

use axum::body::{Body, Bytes, HttpBody as _};
use axum::extract::{FromRequestParts as _, MatchedPath, Path, Request, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_LENGTH};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse as _, Response};
use belay::{Code, Error, Operator, Principal, RequestId, Value};
use http_body_util::{BodyExt as _, LengthLimitError, Limited};
use serde::de::DeserializeOwned;

use tracing::Instrument as _;

use super::Rest;
use super::answer::{Answer, ApiError, Outcome, Receipt};
use super::limiter::Permit;

const OPERATOR_ROUTES: &str = "/v1/operator/";

/// A request that has passed authentication and the limits.
pub(super) struct ApiRequest {
    pub(super) rest: Arc<Rest>,
    pub(super) id: RequestId,
    pub(super) caller: Principal,
    pub(super) parts: Parts,
    body: Bytes,
    _room: Permit,
}

/// Answers a request to one of our routes.
pub(super) async fn enter<F>(
    rest: Arc<Rest>,
    route: &'static str,
    request: Request,
    handle: fn(ApiRequest) -> F,
) -> Response
where
    F: Future<Output = Result<Answer, ApiError>>,
{
    observe(route.into(), async |id| handle(admit(rest, route, id, request).await?).await).await
}

/// Lets a request through to a route of the host's.
pub(super) async fn guard(State(rest): State<Arc<Rest>>, route: MatchedPath, request: Request, next: Next) -> Response {
    let pass = async |id| {
        let ApiRequest { caller, mut parts, body, _room, .. } = admit(rest, "", id, request).await?;
        parts.extensions.insert(caller);
        Ok(Answer::Raw(next.run(Request::from_parts(parts, body.into())).await))
    };
    observe(route.as_str().to_owned().into(), pass).await
}

pub(super) async fn observe(
    route: metrics::SharedString,
    answer: impl AsyncFnOnce(RequestId) -> Result<Answer, ApiError>,
) -> Response {
    let Ok(id) = belay::new_request_id() else { return StatusCode::INTERNAL_SERVER_ERROR.into_response() };
    let (receipt, request_id) = (Receipt { id: id.clone(), started: Instant::now() }, id.as_str());
    let span = tracing::info_span!(target: "belay", "belay.request", route = &*route, request_id);
    let (mut response, Outcome(outcome)) = receipt.render(answer(id.clone()).instrument(span.clone()).await);
    let (status, duration_ms) = (response.status().as_u16(), receipt.millis());
    tracing::info!(target: "belay", parent: &span, status, outcome = &*outcome, duration_ms, "belay.answered");
    metrics::counter!("belay_http_requests_total", "route" => route, "outcome" => outcome).increment(1);
    let headers = response.headers_mut();
    headers.extend(
        HeaderValue::from_str(request_id).ok().map(|id| (axum::http::HeaderName::from_static("x-request-id"), id)),
    );
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

async fn admit(rest: Arc<Rest>, route: &str, id: RequestId, request: Request) -> Result<ApiRequest, ApiError> {
    let (parts, body) = request.into_parts();
    let is_unread = !body.is_end_stream();
    let admitted = async {
        let (caller, limiter) = screen(&rest, route, &parts)?;
        Ok((caller, limiter, read(&rest, &parts, body).await?))
    };
    let (caller, _room, body) = admitted.await.map_err(|mut fault: ApiError| {
        fault.0.closes = is_unread;
        fault
    })?;
    Ok(ApiRequest { rest, id, caller, parts, body, _room })
}

fn screen(rest: &Rest, route: &str, parts: &Parts) -> Result<(Principal, Permit), Error> {
    let caller = rest.auth.authenticate(&parts.headers)?;
    let is_for_operators = route.starts_with(OPERATOR_ROUTES);
    if is_for_operators && !caller.roles().contains(&rest.operator_role) {
        let message = "this route is for operators; use a token that has their role";
        return Err(Error::new(Code::AuthorizationFailed, message));
    }
    let limiter = if is_for_operators { &rest.operators_limiter } else { &rest.limiter };
    limiter.enter(caller.name()).map(|permit| (caller, permit))
}

async fn read(rest: &Rest, parts: &Parts, body: Body) -> Result<Bytes, ApiError> {
    let too_large = || {
        ApiError::invalid(format!("the body is over {} bytes; send less", rest.body_bytes_max))
            .with_status(StatusCode::PAYLOAD_TOO_LARGE)
    };
    let broken =
        || ApiError::invalid("the body is not as its headers say; send it again").with_status(StatusCode::BAD_REQUEST);
    for (at, length) in parts.headers.get_all(CONTENT_LENGTH).iter().enumerate() {
        let length = length.to_str().ok().and_then(|text| text.parse::<u64>().ok()).filter(|_| at == 0);
        if length.ok_or_else(broken)? > rest.body_bytes_max as u64 {
            return Err(too_large());
        }
    }
    match tokio::time::timeout(rest.body_timeout, Limited::new(body, rest.body_bytes_max).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(_)) => Err(broken()),
        Err(_) => Err(ApiError::invalid(format!("the body took over {:?}; send it at once", rest.body_timeout))
            .with_status(StatusCode::REQUEST_TIMEOUT)),
    }
}

impl ApiRequest {
    /// Reads the body, which is a JSON object whatever its `Content-Type`. No body counts as `{}`.
    pub(super) fn body<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        let unusable = |flaw: &dyn std::fmt::Display| {
            ApiError::invalid(format!("the body is unusable ({:.300}); /openapi.json has its form", flaw.to_string()))
        };
        let text = self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body);
        match belay::parse_json(if text.is_empty() { b"{}" } else { text }).map_err(|flaw| unusable(&flaw))? {
            body @ Value::Object(_) => serde_json::from_value(body).map_err(|flaw| unusable(&flaw)),
            _ => Err(unusable(&"it is no object")),
        }
    }

    /// Reads the last parameter of the path. Any before it belong to the host that has mounted the routes.
    pub(super) async fn named<T: std::str::FromStr<Err = Error>>(&mut self) -> Result<T, ApiError> {
        let parameters = Path::<Vec<String>>::from_request_parts(&mut self.parts, &()).await;
        Ok(parameters.ok().and_then(|Path(mut all)| all.pop()).unwrap_or_default().parse()?)
    }

    /// For the routes whose requests the governor does not count against the caller's rate limits.
    pub(super) fn count(&self) -> Result<(), Error> {
        self.rest.sessions.admit(&self.caller)
    }

    /// Outside the operators' routes, whoever uses this must check whose things it shows.
    pub(super) fn operator(&self) -> Operator {
        self.rest.sessions.governor().operator(self.caller.clone())
    }
}
