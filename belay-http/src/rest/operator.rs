//! The routes under `/v1/operator`. The middleware has checked the role, and each act is recorded under the caller's
//! name.

use belay::exact::Json;
use belay::{Decision, Principal, Resolution, Rewind, json};
use serde::Deserialize;

use super::agent::{self, LISTED_MAX, NoBody};
use super::answer::{Answer, ApiError, exact};
use super::middleware::{ApiRequest, unusable_body};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ApproveBody {
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RejectBody {
    reason: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct RewindBody {
    dry_run: bool,
    to_step: Option<u64>,
    skip_and_continue: bool,
    force: bool,
    server_moved: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ResolveBody {
    step: u64,
    applied: bool,
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HaltBody {
    principal: Option<String>,
    reason: Option<String>,
}

pub(super) async fn sessions(request: ApiRequest) -> Result<Answer, ApiError> {
    let all = request.operator().sessions().await?;
    let newest = all.iter().take(LISTED_MAX).map(|it| json!({ "id": it.id, "updated_at": it.updated }));
    Ok(Answer::of("sessions", newest.collect::<Vec<_>>()).and("total", all.len()))
}

pub(super) async fn session(mut request: ApiRequest) -> Result<Answer, ApiError> {
    let id = request.path_param().await?;
    agent::describe(&request, &id, |_| false).await
}

pub(super) async fn request(mut request: ApiRequest) -> Result<Answer, ApiError> {
    agent::found(request.operator().inspect(&request.path_param().await?).await?)
}

pub(super) async fn approvals(request: ApiRequest) -> Result<Answer, ApiError> {
    let all = request.operator().approvals().await?;
    Ok(Answer::of("approvals", &all[..all.len().min(LISTED_MAX)]).and("total", all.len()))
}

pub(super) async fn approval(mut request: ApiRequest) -> Result<Answer, ApiError> {
    Ok(Answer::of("approval", request.operator().approval(&request.path_param().await?).await?))
}

pub(super) async fn approve(request: ApiRequest) -> Result<Answer, ApiError> {
    let (ApproveBody { reason }, narrow) = request.body_and("narrow")?;
    let decision = match narrow {
        None | Some(Json::Null) => Decision::approve(),
        Some(patch @ Json::Object(_)) => Decision::narrow_exact(patch),
        Some(_) => return Err(unusable_body(&"`narrow` is no object")),
    };
    decide(request, decision, reason).await
}

pub(super) async fn reject(request: ApiRequest) -> Result<Answer, ApiError> {
    let RejectBody { reason } = request.body()?;
    decide(request, Decision::reject(), reason).await
}

async fn decide(mut request: ApiRequest, mut decision: Decision, reason: Option<String>) -> Result<Answer, ApiError> {
    let id = request.path_param().await?;
    if let Some(reason) = reason {
        decision = decision.reason(reason);
    }
    request.operator().decide(&id, decision).await?;
    Ok(Answer::of("approval", request.operator().approval(&id).await?))
}

/// A rewind that does not undo every step answers 409, since a client may take any 2xx for "undone".
pub(super) async fn rewind(mut request: ApiRequest) -> Result<Answer, ApiError> {
    let id = request.path_param().await?;
    let RewindBody { dry_run, to_step, skip_and_continue, force, server_moved } = request.body()?;
    let mut rewind = to_step.map_or_else(Rewind::all, Rewind::to_step);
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
    let mut api_error = ApiError::invalid("some steps still stand; `report` says which, and why");
    api_error.0.error.insert("code", "not_fully_rewound");
    api_error.0.top_level.extend([("fully_rewound".into(), false.into()), ("report".into(), exact(report))]);
    Err(api_error.with_status(axum::http::StatusCode::CONFLICT))
}

pub(super) async fn resolve(mut request: ApiRequest) -> Result<Answer, ApiError> {
    let id = request.path_param().await?;
    // An explicit `null` is a result, since a tool may have answered that.
    let (ResolveBody { step, applied, reason }, result) = request.body_and("result")?;
    if result.is_some() && !applied {
        return Err(ApiError::invalid("a call that was not applied has no `result`; leave that out"));
    }
    let mut resolution = if applied { Resolution::applied() } else { Resolution::not_applied() };
    if let Some(result) = result {
        resolution = resolution.with_exact_result(result);
    }
    if let Some(reason) = reason {
        resolution = resolution.reason(reason);
    }
    request.operator().resolve(&id, step, resolution).await?;
    Ok(Answer::of("session", request.operator().summary(&id).await?))
}

pub(super) async fn recover(mut request: ApiRequest) -> Result<Answer, ApiError> {
    let id = request.path_param().await?;
    let NoBody {} = request.body()?;
    Ok(Answer::of("session", request.operator().recover(&id).await?))
}

pub(super) async fn reopen(mut request: ApiRequest) -> Result<Answer, ApiError> {
    let id = request.path_param().await?;
    let NoBody {} = request.body()?;
    request.operator().reopen(&id).await?;
    Ok(Answer::of("session", request.operator().summary(&id).await?))
}

pub(super) async fn halts(request: ApiRequest) -> Result<Answer, ApiError> {
    Ok(Answer::of("halts", request.operator().halts().await?))
}

pub(super) async fn halt(request: ApiRequest) -> Result<Answer, ApiError> {
    let (agent, reason) = halt_body(&request)?;
    Ok(Answer::of("halts", request.operator().halt(agent.as_ref(), reason.as_deref()).await?))
}

pub(super) async fn lift_halt(request: ApiRequest) -> Result<Answer, ApiError> {
    let (agent, reason) = halt_body(&request)?;
    Ok(Answer::of("halts", request.operator().lift_halt(agent.as_ref(), reason.as_deref()).await?))
}

/// Reads the principal and the reason of a halt. The principal must have an issuer, as every caller of this service
/// has.
fn halt_body(request: &ApiRequest) -> Result<(Option<Principal>, Option<String>), ApiError> {
    let HaltBody { principal, reason } = request.body()?;
    let agent = principal.map(|name| name.parse::<Principal>()).transpose()?;
    if agent.as_ref().is_some_and(|agent| agent.issuer().is_none()) {
        return Err(ApiError::invalid("`principal` has no issuer; write it as `SUBJECT @ ISSUER`"));
    }
    Ok((agent, reason))
}
