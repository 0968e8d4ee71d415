//! The routes under `/v1/operator`. The door has checked the role, and each act is recorded under the caller's name.

use belay::{Decision, Principal, Resolution, Rewind, Value, json};
use serde::{Deserialize, Deserializer};

use super::agent::{self, LISTED_MAX, NoBody};
use super::answer::{Answer, ApiError, Fields};
use super::middleware::ApiRequest;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Approving {
    narrow: Option<Fields>,
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rejecting {
    reason: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Rewinding {
    dry_run: bool,
    to_step: Option<u64>,
    skip_and_continue: bool,
    force: bool,
    server_moved: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Resolving {
    step: u64,
    applied: bool,
    /// A tool may have answered null.
    #[serde(default, deserialize_with = "given")]
    result: Option<Value>,
    reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Halting {
    principal: Option<String>,
    reason: Option<String>,
}

fn given<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(value).map(Some)
}

pub(super) async fn sessions(asked: ApiRequest) -> Result<Answer, ApiError> {
    let all = asked.operator().sessions().await?;
    let newest = all.iter().take(LISTED_MAX).map(|it| json!({ "id": it.id, "updated_at": it.updated }));
    Ok(Answer::of("sessions", newest.collect::<Vec<_>>()).and("total", all.len()))
}

pub(super) async fn session(mut asked: ApiRequest) -> Result<Answer, ApiError> {
    let id = asked.named().await?;
    agent::describe(&asked, &id, |_| false).await
}

pub(super) async fn request(mut asked: ApiRequest) -> Result<Answer, ApiError> {
    agent::found(asked.operator().inspect(&asked.named().await?).await?)
}

pub(super) async fn approvals(asked: ApiRequest) -> Result<Answer, ApiError> {
    let all = asked.operator().approvals().await?;
    Ok(Answer::of("approvals", &all[..all.len().min(LISTED_MAX)]).and("total", all.len()))
}

pub(super) async fn approval(mut asked: ApiRequest) -> Result<Answer, ApiError> {
    Ok(Answer::of("approval", asked.operator().approval(&asked.named().await?).await?))
}

pub(super) async fn approve(asked: ApiRequest) -> Result<Answer, ApiError> {
    let Approving { narrow, reason } = asked.body()?;
    decide(asked, narrow.map_or_else(Decision::approve, |patch| Decision::narrow(patch.into())), reason).await
}

pub(super) async fn reject(asked: ApiRequest) -> Result<Answer, ApiError> {
    let Rejecting { reason } = asked.body()?;
    decide(asked, Decision::reject(), reason).await
}

async fn decide(mut asked: ApiRequest, decision: Decision, reason: Option<String>) -> Result<Answer, ApiError> {
    let id = asked.named().await?;
    asked.operator().decide(&id, reason.into_iter().fold(decision, Decision::reason)).await?;
    Ok(Answer::of("approval", asked.operator().approval(&id).await?))
}

/// A rewind that leaves steps standing is no success, lest a client take it for "undone".
pub(super) async fn rewind(mut asked: ApiRequest) -> Result<Answer, ApiError> {
    let (id, Rewinding { dry_run, to_step, skip_and_continue, force, server_moved }) =
        (asked.named().await?, asked.body()?);
    let rewind = to_step.map_or_else(Rewind::all, Rewind::to_step);
    let rewind = if dry_run { rewind.dry_run() } else { rewind };
    let rewind = if skip_and_continue { rewind.skip_and_continue() } else { rewind };
    let rewind = if force { rewind.force() } else { rewind };
    let rewind = if server_moved { rewind.server_moved() } else { rewind };
    let report = asked.operator().rewind(&id, rewind).await?;
    if dry_run {
        return Ok(Answer::of("would_fully_rewind", report.would_fully_rewind()).and("report", report));
    }
    if report.is_fully_rewound() {
        return Ok(Answer::of("fully_rewound", true)
            .and("fully_verified", report.is_fully_verified())
            .and("report", report));
    }
    let mut fault = ApiError::invalid("some steps still stand; `report` says which, and why");
    fault.0.error.insert("code".into(), "not_fully_rewound".into());
    fault.0.beside.extend([("fully_rewound".into(), false.into()), ("report".into(), json!(report))]);
    Err(fault.with_status(axum::http::StatusCode::CONFLICT))
}

pub(super) async fn resolve(mut asked: ApiRequest) -> Result<Answer, ApiError> {
    let (id, Resolving { step, applied, result, reason }) = (asked.named().await?, asked.body()?);
    if result.is_some() && !applied {
        return Err(ApiError::invalid("a call that was not applied has no `result`; leave that out"));
    }
    let word = if applied { Resolution::applied() } else { Resolution::not_applied() };
    let word = reason.into_iter().fold(result.into_iter().fold(word, Resolution::with_result), Resolution::reason);
    asked.operator().resolve(&id, step, word).await?;
    Ok(Answer::of("session", asked.operator().summary(&id).await?))
}

pub(super) async fn recover(mut asked: ApiRequest) -> Result<Answer, ApiError> {
    let (id, NoBody {}) = (asked.named().await?, asked.body()?);
    Ok(Answer::of("session", asked.operator().recover(&id).await?))
}

pub(super) async fn reopen(mut asked: ApiRequest) -> Result<Answer, ApiError> {
    let (id, NoBody {}) = (asked.named().await?, asked.body()?);
    asked.operator().reopen(&id).await?;
    Ok(Answer::of("session", asked.operator().summary(&id).await?))
}

pub(super) async fn halts(asked: ApiRequest) -> Result<Answer, ApiError> {
    Ok(Answer::of("halts", asked.operator().halts().await?))
}

pub(super) async fn halt(asked: ApiRequest) -> Result<Answer, ApiError> {
    let (agent, reason) = halting(&asked)?;
    Ok(Answer::of("halts", asked.operator().halt(agent.as_ref(), reason.as_deref()).await?))
}

pub(super) async fn lift_halt(asked: ApiRequest) -> Result<Answer, ApiError> {
    let (agent, reason) = halting(&asked)?;
    Ok(Answer::of("halts", asked.operator().lift_halt(agent.as_ref(), reason.as_deref()).await?))
}

/// A bare subject would name a local principal, and the halt would seem to be on while it stopped nobody here.
fn halting(asked: &ApiRequest) -> Result<(Option<Principal>, Option<String>), ApiError> {
    let Halting { principal, reason } = asked.body()?;
    let agent = principal.map(|name| name.parse::<Principal>()).transpose()?;
    if agent.as_ref().is_some_and(|agent| agent.issuer().is_none()) {
        return Err(ApiError::invalid("`principal` has no issuer; write it as `SUBJECT @ ISSUER`"));
    }
    Ok((agent, reason))
}
