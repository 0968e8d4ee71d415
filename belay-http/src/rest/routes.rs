//! Every route, in one table.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse as _, Response};
use axum::routing::{MethodFilter, MethodRouter, get, on};
use belay::Principal;
use subtle::ConstantTimeEq as _;

use super::answer::{Answer, ApiError};
use super::middleware::{self, ApiRequest};
use super::state::RestState;
use super::{agent, erasure, evidence, gateway, operator, permit, search, undo};
use crate::auth;

const OPENAPI: &str = include_str!("openapi.json");
const GET: MethodFilter = MethodFilter::GET;
const POST: MethodFilter = MethodFilter::POST;

type Route = (&'static str, MethodRouter<Arc<RestState>>);

fn table() -> Vec<Route> {
    vec![
        ("/healthz", get(async || "ok\n")),
        ("/readyz", get(ready)),
        ("/openapi.json", get(async || ([(CONTENT_TYPE, "application/json")], OPENAPI))),
        ("/metrics", get(metrics)),
        route(POST, "/v1/execute", gateway::execute),
        route(POST, "/v1/mutations/preview", gateway::preview),
        route(POST, "/v1/mutations/confirm", gateway::confirm),
        route(GET, "/v1/tools", agent::tools),
        route(POST, "/v1/sessions", agent::start),
        route(GET, "/v1/sessions/{session}", agent::session),
        route(POST, "/v1/sessions/{session}/calls", agent::call),
        route(POST, "/v1/sessions/{session}/begin", permit::begin),
        route(POST, "/v1/finish", permit::finish),
        route(POST, "/v1/sessions/{session}/plans", agent::plan),
        route(POST, "/v1/sessions/{session}/close", agent::close),
        route(GET, "/v1/approvals/{approval}", agent::approval),
        route(GET, "/v1/requests/{request}", agent::request),
        route(POST, "/v1/requests/{request}/replay", agent::replay),
        route(GET, "/v1/operator/approvals", operator::approvals),
        route(GET, "/v1/operator/approvals/{approval}", operator::approval),
        route(POST, "/v1/operator/approvals/{approval}/approve", operator::approve),
        route(POST, "/v1/operator/approvals/{approval}/reject", operator::reject),
        route(GET, "/v1/operator/sessions", operator::sessions),
        route(GET, "/v1/operator/sessions/{session}", operator::session),
        route(POST, "/v1/operator/sessions/{session}/rewind", undo::rewind),
        route(POST, "/v1/operator/sessions/{session}/redo", undo::redo),
        route(POST, "/v1/operator/sessions/{session}/rebuild-undo", undo::rebuild_undo),
        route(POST, "/v1/operator/sessions/{session}/mark-undone", undo::mark_undone),
        route(POST, "/v1/operator/sessions/{session}/resolve", operator::resolve),
        route(POST, "/v1/operator/sessions/{session}/recover", operator::recover),
        route(POST, "/v1/operator/sessions/{session}/reopen", operator::reopen),
        route(GET, "/v1/operator/sessions/{session}/evidence", evidence::export),
        route(GET, "/v1/operator/requests/{request}", operator::request),
        route(POST, "/v1/operator/search/steps", search::steps),
        route(POST, "/v1/operator/search/sessions", search::sessions),
        route(POST, "/v1/operator/search/approvals", search::approvals),
        route(POST, "/v1/operator/erase", erasure::erase),
        route(POST, "/v1/operator/prune", erasure::prune),
        route(GET, "/v1/operator/halts", operator::halts),
        route(POST, "/v1/operator/halt", operator::halt),
        route(POST, "/v1/operator/lift-halt", operator::lift_halt),
    ]
}

fn route<F>(method: MethodFilter, path: &'static str, handle: fn(ApiRequest) -> F) -> Route
where
    F: Future<Output = Result<Answer, ApiError>> + Send + 'static,
{
    (path, on(method, move |State(state), request: Request| middleware::enter(state, path, request, handle)))
}

pub(super) fn router(state: RestState, extra_routes: Router) -> Router {
    let state = Arc::new(state);
    let mut own = Router::new();
    for (path, route) in table() {
        if path != "/metrics" || state.metrics.is_some() {
            own = own.route(path, route);
        }
    }
    let own = own
        .method_not_allowed_fallback(async || no_route(StatusCode::METHOD_NOT_ALLOWED).await)
        .with_state(state.clone());
    if !extra_routes.has_routes() {
        return own;
    }
    // The host's fallback is dropped, since `route_layer` would leave it without authentication.
    let guard = axum::middleware::from_fn_with_state(state, middleware::guard);
    own.merge(extra_routes.reset_fallback().route_layer(guard))
}

pub(super) async fn unknown() -> Response {
    no_route(StatusCode::NOT_FOUND).await
}

async fn no_route(status: StatusCode) -> Response {
    let api_error =
        ApiError::invalid("no route has that path and method; /openapi.json lists them").with_status(status);
    middleware::observe("unknown".into(), async |_| Err(api_error)).await
}

/// Checks the ledger by reading one record. This route needs no token, so the answer gives no detail.
async fn ready(State(state): State<Arc<RestState>>) -> (StatusCode, &'static str) {
    let halts = async { state.sessions.governor().operator(Principal::new("health")?).halts().await };
    match halts.await {
        Ok(_) => (StatusCode::OK, "ok\n"),
        Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "the ledger is unavailable\n"),
    }
}

async fn metrics(State(state): State<Arc<RestState>>, headers: HeaderMap) -> Response {
    let given = auth::bearer(&headers).unwrap_or_default().as_bytes();
    let text = state.metrics.as_ref().filter(|it| it.secret.as_bytes().ct_eq(given).into()).map(|it| (it.render)());
    let response =
        text.map(|text| ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response());
    middleware::observe("/metrics".into(), async |_| Ok(Answer::Raw(response.ok_or_else(auth::unauthenticated)?))).await
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The methods and the answers are checked against a running service.
    #[test]
    fn the_openapi_document_has_exactly_these_paths() {
        let document = belay::parse_json(OPENAPI.as_bytes()).unwrap();
        let mut paths: Vec<_> = table().into_iter().map(|(path, _)| path).collect();
        paths.sort_unstable();
        assert_eq!(document["paths"].as_object().unwrap().keys().collect::<Vec<_>>(), paths);
    }
}
