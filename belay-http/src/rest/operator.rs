//! The routes under `/v1/operator`. The middleware has checked the role, and each act is recorded under the caller's
//! name.

use belay::exact::Json;
use belay::{Decision, Principal, Resolution, json};
use serde::Deserialize;

use super::agent::{self, LISTED_MAX, NoBody};
use super::answer::{Answer, ApiError};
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
