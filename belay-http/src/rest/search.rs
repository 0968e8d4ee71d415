//! The routes under `/v1/operator/search`. A query is a body, so that the text it looks for is in no access log.

use std::time::SystemTime;

use belay::search::{Found, Query};
use belay::{ApprovalState, StepStatus, Timestamp};
use serde::{Deserialize, Serialize};

use super::agent::LISTED_MAX;
use super::answer::{Answer, ApiError};
use super::middleware::{ApiRequest, unusable_body};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SearchBody {
    since: Option<String>,
    until: Option<String>,
    agent: Option<String>,
    scope: Option<String>,
    tool: Option<String>,
    status: Option<StepStatus>,
    text: Option<String>,
    limit: Option<usize>,
    after: Option<String>,
}

pub(super) async fn steps(request: ApiRequest) -> Result<Answer, ApiError> {
    Ok(page("steps", request.operator().find_steps(query(request.body()?)?).await?))
}

pub(super) async fn sessions(request: ApiRequest) -> Result<Answer, ApiError> {
    Ok(page("sessions", request.operator().find_sessions(query(request.body()?)?).await?))
}

pub(super) async fn approvals(request: ApiRequest) -> Result<Answer, ApiError> {
    let (body, state) = request.body_and("state")?;
    let state: Option<ApprovalState> =
        serde_json::from_value(state.unwrap_or_default().into_value()).map_err(|cause| unusable_body(&cause))?;
    Ok(page("approvals", request.operator().find_approvals(query(body)?, state).await?))
}

pub(super) fn time(text: &str) -> Result<Timestamp, ApiError> {
    Ok(Timestamp::parse_relative(text, SystemTime::now().into())?)
}

fn query(body: SearchBody) -> Result<Query, ApiError> {
    let mut query = Query::new();
    if let Some(since) = body.since {
        query = query.since(time(&since)?);
    }
    if let Some(until) = body.until {
        query = query.until(time(&until)?);
    }
    if let Some(agent) = body.agent {
        query = query.agent(agent);
    }
    if let Some(scope) = body.scope {
        query = query.scope(scope);
    }
    if let Some(tool) = body.tool {
        query = query.tool(tool);
    }
    if let Some(status) = body.status {
        query = query.status(status);
    }
    if let Some(text) = body.text {
        query = query.text(text);
    }
    if let Some(after) = body.after {
        query = query.after(after);
    }
    match body.limit {
        Some(limit @ 1..=LISTED_MAX) => Ok(query.limit(limit)),
        Some(_) => Err(ApiError::invalid(format!("a page has 1 to {LISTED_MAX} entries; give such a `limit`"))),
        None => Ok(query),
    }
}

fn page<T: Serialize>(name: &str, found: Found<T>) -> Answer {
    Answer::of(name, found.items).and("next", found.next)
}
