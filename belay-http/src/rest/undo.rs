//! The operator's routes that take steps back, make them again, or mend their undo.
//!
//! A rewind or a redo that leaves anything over answers 409, since a client may take any 2xx for "all done".

use axum::http::StatusCode;
use belay::Rewind;
use belay::redo::Redo;
use serde::{Deserialize, Serialize};

use super::answer::{Answer, ApiError, exact};
use super::middleware::ApiRequest;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RewindBody {
    dry_run: bool,
    to_step: Option<u64>,
    skip_and_continue: bool,
    force: bool,
    server_moved: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RedoBody {
    dry_run: bool,
    force: bool,
    server_moved: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RebuildBody {
    step: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MarkBody {
    step: u64,
    reason: Option<String>,
}

pub(super) async fn rewind(mut request: ApiRequest) -> Result<Answer, ApiError> {
    let id = request.path_param().await?;
    let (RewindBody { dry_run, to_step, skip_and_continue, force, server_moved }, only) = request.body_and("only")?;
    let mut rewind = match (only, to_step) {
        (None, None) => Rewind::all(),
        (None, Some(step)) => Rewind::to_step(step),
        // A `null` is refused, or a client that meant some steps and lost its list would rewind them all.
        (Some(only), None) => Rewind::only(
            serde_json::from_value::<Vec<u64>>(only.into_value())
                .map_err(|_| ApiError::invalid("`only` is unusable; give a list of step numbers"))?,
        ),
        (Some(_), Some(_)) => return Err(ApiError::invalid("`only` and `to_step` exclude each other; give one")),
    };
    if dry_run {
        rewind = rewind.dry_run();
    }
    if skip_and_continue {
        rewind = rewind.skip_and_continue();
    }
    if force {
        rewind = rewind.force();
    }
    if server_moved {
        rewind = rewind.server_moved();
    }
    let report = request.operator().rewind(&id, rewind).await?;
    if dry_run {
        return Ok(Answer::of("would_fully_rewind", report.would_fully_rewind()).and("report", report));
    }
    if report.is_fully_rewound() {
        return Ok(Answer::of("fully_rewound", true)
            .and("fully_verified", report.is_fully_verified())
            .and("report", report));
    }
    Err(incomplete("fully_rewound", "some steps still stand", report))
}

pub(super) async fn redo(mut request: ApiRequest) -> Result<Answer, ApiError> {
    let id = request.path_param().await?;
    let RedoBody { dry_run, force, server_moved } = request.body()?;
    let mut redo = Redo::last();
    if dry_run {
        redo = redo.dry_run();
    }
    if force {
        redo = redo.force();
    }
    if server_moved {
        redo = redo.server_moved();
    }
    let report = request.operator().redo(&id, redo).await?;
    if dry_run {
        return Ok(Answer::of("would_fully_redo", report.would_fully_redo()).and("report", report));
    }
    if report.is_fully_redone() {
        return Ok(Answer::of("fully_redone", true).and("report", report));
    }
    Err(incomplete("fully_redone", "some steps are not redone", report))
}

/// `goal` is the field that a success sets to true. With `not_` before it, it is the error's code.
fn incomplete(goal: &str, cause: &str, report: impl Serialize) -> ApiError {
    let mut api_error = ApiError::invalid(format!("{cause}; `report` says which, and why"));
    api_error.0.error.insert("code", format!("not_{goal}"));
    api_error.0.top_level.insert(goal, false);
    api_error.0.top_level.insert("report", exact(report));
    api_error.with_status(StatusCode::CONFLICT)
}

pub(super) async fn rebuild_undo(mut request: ApiRequest) -> Result<Answer, ApiError> {
    let id = request.path_param().await?;
    let RebuildBody { step } = request.body()?;
    request.operator().rebuild_undo(&id, step).await?;
    Ok(Answer::of("session", request.operator().summary(&id).await?))
}

pub(super) async fn mark_undone(mut request: ApiRequest) -> Result<Answer, ApiError> {
    let id = request.path_param().await?;
    let MarkBody { step, reason } = request.body()?;
    request.operator().mark_undone(&id, step, reason.as_deref()).await?;
    Ok(Answer::of("session", request.operator().summary(&id).await?))
}
