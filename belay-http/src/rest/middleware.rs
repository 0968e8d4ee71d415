//! What every request goes through: authentication and limits, then reading its body, and last its logs and metrics.

use std::sync::Arc;
use std::time::Instant;

use axum::body::{Body, Bytes, HttpBody as _};
use axum::extract::{FromRequestParts as _, MatchedPath, Path, Request, State};
use axum::http::header::{CACHE_CONTROL, CONTENT_LENGTH};
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse as _, Response};
use belay::exact::Json;
use belay::{Code, Error, Operator, Principal, RequestId};
use http_body_util::{BodyExt as _, LengthLimitError, Limited};
use serde::de::DeserializeOwned;

use tracing::Instrument as _;

use super::answer::{Answer, ApiError, OutcomeLabel, RequestInfo};
use super::limiter::Permit;
use super::state::RestState;

const OPERATOR_ROUTES: &str = "/v1/operator/";

/// A request that has passed authentication and the limits.
pub(super) struct ApiRequest {
    pub(super) state: Arc<RestState>,
    pub(super) id: RequestId,
    pub(super) caller: Principal,
    pub(super) parts: Parts,
    body: Bytes,
    _permit: Permit,
}

/// Answers a request to one of our routes.
pub(super) async fn enter<F>(
    state: Arc<RestState>,
    route: &'static str,
    request: Request,
    handle: fn(ApiRequest) -> F,
) -> Response
where
    F: Future<Output = Result<Answer, ApiError>>,
{
    observe(route.into(), async |id| handle(admit(state, route, id, request).await?).await).await
}

/// Applies the same checks to a route that the host has added.
pub(super) async fn guard(
    State(state): State<Arc<RestState>>,
    route: MatchedPath,
    request: Request,
    next: Next,
) -> Response {
    let pass = async |id| {
        let ApiRequest { caller, mut parts, body, _permit, .. } = admit(state, "", id, request).await?;
        parts.extensions.insert(caller);
        Ok(Answer::Raw(next.run(Request::from_parts(parts, body.into())).await))
    };
    observe(route.as_str().to_owned().into(), pass).await
}

/// Gives a request its id, renders its answer, and records it in logs and metrics.
pub(super) async fn observe(
    route: metrics::SharedString,
    answer: impl AsyncFnOnce(RequestId) -> Result<Answer, ApiError>,
) -> Response {
    let Ok(id) = belay::new_request_id() else { return StatusCode::INTERNAL_SERVER_ERROR.into_response() };
    let info = RequestInfo { id: id.clone(), started: Instant::now() };
    let request_id = id.as_str();
    let span = tracing::info_span!(target: "belay", "belay.request", route = &*route, request_id);
    let (mut response, OutcomeLabel(outcome)) = info.render(answer(id.clone()).instrument(span.clone()).await);
    let status = response.status().as_u16();
    let duration_ms = info.millis();
    tracing::info!(target: "belay", parent: &span, status, outcome = &*outcome, duration_ms, "belay.answered");
    metrics::counter!("belay_http_requests_total", "route" => route, "outcome" => outcome).increment(1);
    let headers = response.headers_mut();
    if let Ok(id) = HeaderValue::from_str(request_id) {
        headers.insert("x-request-id", id);
    }
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

async fn admit(state: Arc<RestState>, route: &str, id: RequestId, request: Request) -> Result<ApiRequest, ApiError> {
    let (parts, body) = request.into_parts();
    let is_unread = !body.is_end_stream();
    let admitted = async {
        let (caller, permit) = authorize(&state, route, &parts)?;
        Ok((caller, permit, read(&state, &parts, body).await?))
    };
    let (caller, _permit, body) = admitted.await.map_err(|mut api_error: ApiError| {
        api_error.0.close_connection = is_unread;
        api_error
    })?;
    Ok(ApiRequest { state, id, caller, parts, body, _permit })
}

/// Authenticates the caller, checks the role that an operator's route needs, and counts the request as in flight.
fn authorize(state: &RestState, route: &str, parts: &Parts) -> Result<(Principal, Permit), Error> {
    let caller = state.auth.authenticate(&parts.headers)?;
    let is_for_operators = route.starts_with(OPERATOR_ROUTES);
    if is_for_operators && !caller.roles().contains(&state.operator_role) {
        let message = "this route is for operators; use a token that has their role";
        return Err(Error::new(Code::AuthorizationFailed, message));
    }
    let limiter = if is_for_operators { &state.operators_limiter } else { &state.limiter };
    limiter.try_acquire(caller.name()).map(|permit| (caller, permit))
}

async fn read(state: &RestState, parts: &Parts, body: Body) -> Result<Bytes, ApiError> {
    let too_large = || {
        ApiError::invalid(format!("the body is over {} bytes; send less", state.body_bytes_max))
            .with_status(StatusCode::PAYLOAD_TOO_LARGE)
    };
    let broken =
        || ApiError::invalid("the body is not as its headers say; send it again").with_status(StatusCode::BAD_REQUEST);
    for (at, length) in parts.headers.get_all(CONTENT_LENGTH).iter().enumerate() {
        let length = length.to_str().ok().and_then(|text| text.parse::<u64>().ok()).filter(|_| at == 0);
        if length.ok_or_else(broken)? > state.body_bytes_max as u64 {
            return Err(too_large());
        }
    }
    match tokio::time::timeout(state.body_timeout, Limited::new(body, state.body_bytes_max).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_large()),
        Ok(Err(_)) => Err(broken()),
        Err(_) => Err(ApiError::invalid(format!("the body took over {:?}; send it at once", state.body_timeout))
            .with_status(StatusCode::REQUEST_TIMEOUT)),
    }
}

impl ApiRequest {
    /// Reads the body, which is a JSON object whatever its `Content-Type`. No body counts as `{}`.
    pub(super) fn body<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        serde_json::from_value(self.exact_body()?.into_value()).map_err(|cause| unusable_body(&cause))
    }

    /// Reads the body without the member `name`, and returns that with its order and its digits.
    pub(super) fn body_and<T: DeserializeOwned>(&self, name: &str) -> Result<(T, Option<Json>), ApiError> {
        let mut body = self.exact_body()?;
        let member = body.as_object_mut().and_then(|members| members.remove(name));
        let rest = serde_json::from_value(body.into_value()).map_err(|cause| unusable_body(&cause))?;
        Ok((rest, member))
    }

    /// Reads the body and its `arguments`, if it has any.
    pub(super) fn body_and_arguments<T: DeserializeOwned>(&self) -> Result<(T, Option<Json>), ApiError> {
        match self.body_and("arguments")? {
            (_, Some(arguments)) if !arguments.is_object() => Err(unusable_body(&"`arguments` is no object")),
            read => Ok(read),
        }
    }

    fn exact_body(&self) -> Result<Json, ApiError> {
        let text = self.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.body);
        let body =
            Json::parse_strict(if text.is_empty() { b"{}" } else { text }).map_err(|cause| unusable_body(&cause))?;
        if body.is_object() { Ok(body) } else { Err(unusable_body(&"it is no object")) }
    }

    /// Reads the last parameter of the path. Any before it belong to the host that has mounted the routes.
    pub(super) async fn path_param<T: std::str::FromStr<Err = Error>>(&mut self) -> Result<T, ApiError> {
        let parameters = Path::<Vec<String>>::from_request_parts(&mut self.parts, &()).await;
        Ok(parameters.ok().and_then(|Path(mut all)| all.pop()).unwrap_or_default().parse()?)
    }

    /// Counts the request against the caller's rate limits. Routes that make a call need not, since the governor counts
    /// those.
    pub(super) fn check_rate_limit(&self) -> Result<(), Error> {
        self.state.sessions.admit(&self.caller)
    }

    /// Returns an operator, which can read every principal's data. A route for agents must filter what it shows by
    /// caller.
    pub(super) fn operator(&self) -> Operator {
        self.state.sessions.governor().operator(self.caller.clone())
    }
}

pub(super) fn unusable_body(cause: &dyn std::fmt::Display) -> ApiError {
    ApiError::invalid(format!("the body is unusable ({:.300}); /openapi.json has its form", cause.to_string()))
}
