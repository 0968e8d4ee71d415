//! The routes that erase and prune.

use axum::http::StatusCode;
use belay::SessionId;
use belay::erasure::Selection;
use serde::Deserialize;

use super::answer::{Answer, ApiError, exact};
use super::middleware::ApiRequest;
use super::search;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct EraseBody {
    session: Option<SessionId>,
    matching: Option<String>,
    #[serde(default)]
    remove: bool,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PruneBody {
    older_than: String,
    #[serde(default)]
    dry_run: bool,
}

pub(super) async fn erase(request: ApiRequest) -> Result<Answer, ApiError> {
    let EraseBody { session, matching, remove, dry_run } = request.body()?;
    let selection = match (session, matching) {
        (Some(session), None) if remove => Selection::WholeSession(session),
        (Some(session), None) => Selection::Session(session),
        (None, Some(text)) if !remove => Selection::Matching(text),
        _ => return Err(ApiError::invalid("give either `session`, with `remove` if you like, or `matching`")),
    };
    run(&request, selection, dry_run).await
}

pub(super) async fn prune(request: ApiRequest) -> Result<Answer, ApiError> {
    let PruneBody { older_than, dry_run } = request.body()?;
    run(&request, Selection::IdleSince(search::time(&older_than)?), dry_run).await
}

/// An erasure that keeps anything answers 409, since a client may take any 2xx for "gone".
async fn run(request: &ApiRequest, selection: Selection, dry_run: bool) -> Result<Answer, ApiError> {
    let operator = request.operator();
    let erasure = if dry_run { operator.plan_erasure(selection).await? } else { operator.erase(selection).await? };
    if dry_run || erasure.is_complete() {
        return Ok(Answer::of("complete", erasure.is_complete()).and("erasure", erasure));
    }
    let mut api_error = ApiError::invalid("some of the data is still there; `erasure.kept` says which, and why");
    api_error.0.error.insert("code", "not_fully_erased");
    api_error.0.top_level.extend([("complete".into(), false.into()), ("erasure".into(), exact(erasure))]);
    Err(api_error.with_status(StatusCode::CONFLICT))
}
