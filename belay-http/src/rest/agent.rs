//! The routes of any authenticated caller. Each shows and touches only what is that caller's own.

use axum::http::StatusCode;
use belay::{Call, Code, Error, LoggedStep, Outcome, Plan, PlanId, RecordedCall, SessionId, SessionName};
use serde::Deserialize;

use super::answer::{self, Answer, ApiError, Fields};
use super::idempotency;
use super::middleware::ApiRequest;

/// How many entries a list has at most.
pub(super) const LISTED_MAX: usize = 1_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CallBody {
    tool: String,
    idempotency_key: Option<String>,
    plan: Option<PlanId>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlanBody {
    tool: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReplayBody {
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct NoBody {}

impl ApiRequest {
    /// Reads the `Belay-Session` header, for the routes whose path names no session.
    pub(super) fn session_header(&self) -> Result<SessionName, ApiError> {
        let named =
            self.parts.headers.get("belay-session").map(|name| String::from_utf8_lossy(name.as_bytes()).parse());
        Ok(named.transpose()?.unwrap_or_default())
    }

    /// Reads the call in the body, and the tool as the caller named it.
    pub(super) fn call_and_tool(&self) -> Result<(Call, String), ApiError> {
        let (CallBody { tool, idempotency_key, plan }, arguments) = self.body_and_arguments()?;
        let key = idempotency::key(&self.parts.headers, idempotency_key)?;
        let mut call = Call::exact(&tool, arguments.unwrap_or(Fields::new().into()));
        if let Some(key) = key {
            call = call.idempotency_key(key);
        }
        if let Some(plan) = plan {
            call = call.plan(plan);
        }
        Ok((call, tool))
    }

    pub(super) async fn govern(&self, name: &SessionName, call: Call) -> Result<(Outcome, SessionId), Error> {
        let call = &call.request_id(self.id.clone());
        let govern = |it: belay::Session| async move { Ok((it.govern(call.clone()).await?, it.id().clone())) };
        self.state.sessions.with(&self.caller, name, govern).await
    }

    pub(super) async fn plan(&self, name: &SessionName, call: Call) -> Result<(Plan, belay::Session), Error> {
        let call = &call.request_id(self.id.clone());
        self.state.sessions.with(&self.caller, name, |it| async move { Ok((it.plan(call.clone()).await?, it)) }).await
    }

    /// Returns the caller's own calls under the request id in the path. A host may give one id to several principals'
    /// calls.
    async fn own_calls(&mut self) -> Result<Vec<RecordedCall>, ApiError> {
        self.check_rate_limit()?;
        let mut calls = self.operator().inspect(&self.path_param().await?).await?;
        calls.retain(|call| call.principal == self.caller.name());
        Ok(calls)
    }
}

fn request_not_found() -> ApiError {
    ApiError::invalid("no call is on record under that request id; check it").with_status(StatusCode::NOT_FOUND)
}

pub(super) fn found(calls: Vec<RecordedCall>) -> Result<Answer, ApiError> {
    if calls.is_empty() { Err(request_not_found()) } else { Ok(Answer::of("calls", calls)) }
}

pub(super) async fn tools(request: ApiRequest) -> Result<Answer, ApiError> {
    request.check_rate_limit()?;
    Ok(Answer::of("tools", request.state.sessions.tools(&request.caller).await?))
}

pub(super) async fn start(request: ApiRequest) -> Result<Answer, ApiError> {
    request.check_rate_limit()?;
    let NoBody {} = request.body()?;
    Ok(Answer::of("session_id", request.state.sessions.start(&request.caller).await?).created())
}

pub(super) async fn session(mut request: ApiRequest) -> Result<Answer, ApiError> {
    request.check_rate_limit()?;
    let name = request.path_param().await?;
    describe(&request, &request.state.sessions.id(&request.caller, &name).await?, redact_forbidden_tool).await
}

pub(super) async fn describe(
    request: &ApiRequest,
    id: &SessionId,
    redact: fn(&mut LoggedStep) -> bool,
) -> Result<Answer, ApiError> {
    let summary = request.operator().summary(id).await?;
    let mut log = request.operator().log(id).await?;
    log.drain(..log.len().saturating_sub(LISTED_MAX));
    for step in &mut log {
        redact(step);
    }
    Ok(Answer::of("session", summary).and("steps", log))
}

/// Blanks the tool of a step that was refused for lack of access, and returns whether it did. The ledger has the
/// resolved name of that tool, which a caller without access must not learn.
fn redact_forbidden_tool(step: &mut LoggedStep) -> bool {
    let is_forbidden = step.code == Some(Code::AuthorizationFailed);
    if is_forbidden {
        step.tool = "".into();
    }
    is_forbidden
}

pub(super) async fn close(mut request: ApiRequest) -> Result<Answer, ApiError> {
    request.check_rate_limit()?;
    let name = request.path_param().await?;
    let NoBody {} = request.body()?;
    Ok(Answer::of("session_id", request.state.sessions.close(&request.caller, &name).await?))
}

pub(super) async fn call(mut request: ApiRequest) -> Result<Answer, ApiError> {
    let name = request.path_param().await?;
    let (call, tool) = request.call_and_tool()?;
    let (outcome, session) = request.govern(&name, call).await?;
    with_tool(answer::of_call(outcome, &session), &tool)
}

pub(super) fn with_tool(answer: Result<Answer, ApiError>, tool: &str) -> Result<Answer, ApiError> {
    answer.map(|answer| answer.and("tool", tool)).map_err(|mut api_error| {
        api_error.0.top_level.insert("tool", tool);
        api_error
    })
}

pub(super) async fn plan(mut request: ApiRequest) -> Result<Answer, ApiError> {
    let name = request.path_param().await?;
    let (PlanBody { tool }, arguments) = request.body_and_arguments()?;
    let (plan, session) = request.plan(&name, Call::exact(tool, arguments.unwrap_or(Fields::new().into()))).await?;
    Ok(Answer::of("plan", plan).and("session_id", session.id()).created())
}

/// Gives the state of one of the caller's approvals. It leaves out the plan and the snapshots, which may hold what the
/// caller could not read itself.
pub(super) async fn approval(mut request: ApiRequest) -> Result<Answer, ApiError> {
    request.check_rate_limit()?;
    let none = || Error::new(Code::ApprovalNotFound, "this principal has asked for no such approval; check its id");
    let approval = match request.operator().approval(&request.path_param().await?).await {
        Ok(approval) if approval.initiated_by == request.caller.name() && !approval.is_undo => approval,
        Err(error) if error.code() != Code::ApprovalNotFound => return Err(error.into()),
        _ => return Err(none().into()),
    };
    Ok(Answer::of("state", approval.state)
        .and("session_id", approval.session)
        .and("expires_at", approval.plan.expires_at))
}

pub(super) async fn request(mut request: ApiRequest) -> Result<Answer, ApiError> {
    let mut calls = request.own_calls().await?;
    for call in &mut calls {
        call.access_rule = None;
        if redact_forbidden_tool(&mut call.call) {
            call.version = None;
        }
    }
    found(calls)
}

pub(super) async fn replay(mut request: ApiRequest) -> Result<Answer, ApiError> {
    let name = request.session_header()?;
    let ReplayBody { dry_run } = request.body()?;
    let recorded = &request.own_calls().await?.pop().ok_or_else(request_not_found)?;
    if recorded.call.code == Some(Code::AuthorizationFailed) {
        return Err(Error::new(Code::ReplayUnsafe, "that call was never sent; make a new one if it is wanted").into());
    }
    let ApiRequest { state, caller, id, .. } = &request;
    if dry_run {
        let refusal = state.sessions.with(caller, &name, |it| async move { it.replay_dry_run(recorded).await }).await?;
        return match refusal {
            Some(problem) => Err(Error::from(problem).into()),
            None => Ok(Answer::of("can_execute", true)),
        };
    }
    let replay = |it: belay::Session| async move { Ok((it.replay(recorded, Some(id.clone())).await?, it)) };
    let (replay, session) = state.sessions.with(caller, &name, replay).await?;
    let answer = answer::of_call(replay.outcome, session.id()).map(|answer| answer.and("drifted", replay.drifted));
    with_tool(answer, &recorded.call.tool).map_err(|mut api_error| {
        if let Some(drifted) = replay.drifted {
            api_error.0.top_level.insert("drifted", drifted);
        }
        api_error
    })
}
