//! The routes of any authenticated caller. Each shows and touches only what is that caller's own.

use axum::http::StatusCode;
use belay::{Call, Code, Error, LoggedStep, Outcome, Plan, PlanId, RecordedCall, SessionId, SessionName, Value};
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
    #[serde(default)]
    arguments: Fields,
    idempotency_key: Option<String>,
    plan: Option<PlanId>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlanBody {
    tool: String,
    #[serde(default)]
    arguments: Fields,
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
    /// For the routes whose path names no session.
    pub(super) fn session_header(&self) -> Result<SessionName, ApiError> {
        let named =
            self.parts.headers.get("belay-session").map(|name| String::from_utf8_lossy(name.as_bytes()).parse());
        Ok(named.transpose()?.unwrap_or_default())
    }

    pub(super) async fn govern(&self, name: &SessionName, call: Call) -> Result<(Outcome, SessionId), Error> {
        let call = &call.request_id(self.id.clone());
        let govern = |it: belay::Session| async move { Ok((it.govern(call.clone()).await?, it.id().clone())) };
        self.rest.sessions.with(&self.caller, name, govern).await
    }

    pub(super) async fn plan(&self, name: &SessionName, call: Call) -> Result<(Plan, belay::Session), Error> {
        let call = &call.request_id(self.id.clone());
        self.rest.sessions.with(&self.caller, name, |it| async move { Ok((it.plan(call.clone()).await?, it)) }).await
    }

    /// A host may give one request id to the calls of several principals.
    async fn own_calls(&mut self) -> Result<Vec<RecordedCall>, ApiError> {
        self.count()?;
        let mut calls = self.operator().inspect(&self.named().await?).await?;
        calls.retain(|call| call.principal == self.caller.name());
        Ok(calls)
    }
}

fn unrecorded() -> ApiError {
    ApiError::invalid("no call is on record under that request id; check it").with_status(StatusCode::NOT_FOUND)
}

pub(super) fn found(calls: Vec<RecordedCall>) -> Result<Answer, ApiError> {
    if calls.is_empty() { Err(unrecorded()) } else { Ok(Answer::of("calls", calls)) }
}

pub(super) async fn tools(asked: ApiRequest) -> Result<Answer, ApiError> {
    asked.count()?;
    Ok(Answer::of("tools", asked.rest.sessions.tools(&asked.caller).await?))
}

pub(super) async fn start(asked: ApiRequest) -> Result<Answer, ApiError> {
    asked.count()?;
    let NoBody {} = asked.body()?;
    Ok(Answer::of("session_id", asked.rest.sessions.start(&asked.caller).await?).created())
}

pub(super) async fn session(mut asked: ApiRequest) -> Result<Answer, ApiError> {
    asked.count()?;
    let name = asked.named().await?;
    describe(&asked, &asked.rest.sessions.id(&asked.caller, &name).await?, conceal).await
}

pub(super) async fn describe(
    asked: &ApiRequest,
    id: &SessionId,
    show: fn(&mut LoggedStep) -> bool,
) -> Result<Answer, ApiError> {
    let (summary, mut log) = (asked.operator().summary(id).await?, asked.operator().log(id).await?);
    log.drain(..log.len().saturating_sub(LISTED_MAX));
    for step in &mut log {
        show(step);
    }
    Ok(Answer::of("session", summary).and("steps", log))
}

/// The ledger knows which tool a refused call meant, and a caller without access may not.
fn conceal(step: &mut LoggedStep) -> bool {
    let is_barred = step.code == Some(Code::AuthorizationFailed);
    if is_barred {
        step.tool = "".into();
    }
    is_barred
}

pub(super) async fn close(mut asked: ApiRequest) -> Result<Answer, ApiError> {
    asked.count()?;
    let (name, NoBody {}) = (asked.named().await?, asked.body()?);
    Ok(Answer::of("session_id", asked.rest.sessions.close(&asked.caller, &name).await?))
}

pub(super) async fn call(mut asked: ApiRequest) -> Result<Answer, ApiError> {
    let (name, CallBody { tool, arguments, idempotency_key, plan }) = (asked.named().await?, asked.body()?);
    let key = idempotency::key(&asked.parts.headers, idempotency_key)?;
    let call = key.into_iter().fold(Call::new(&tool, arguments.into()), Call::idempotency_key);
    let (outcome, session) = asked.govern(&name, plan.into_iter().fold(call, Call::plan)).await?;
    with_tool(answer::of_call(outcome, &session), &tool)
}

pub(super) fn with_tool(answer: Result<Answer, ApiError>, tool: &str) -> Result<Answer, ApiError> {
    answer.map(|answer| answer.and("tool", tool)).map_err(|mut fault| {
        fault.0.beside.insert("tool".into(), Value::from(tool));
        fault
    })
}

pub(super) async fn plan(mut asked: ApiRequest) -> Result<Answer, ApiError> {
    let (name, PlanBody { tool, arguments }) = (asked.named().await?, asked.body()?);
    let (plan, session) = asked.plan(&name, Call::new(tool, arguments.into())).await?;
    Ok(Answer::of("plan", plan).and("session_id", session.id()).created())
}

/// It leaves out the plan and the snapshots, which may hold what the caller could not read itself.
pub(super) async fn approval(mut asked: ApiRequest) -> Result<Answer, ApiError> {
    asked.count()?;
    let none = || Error::new(Code::ApprovalNotFound, "this principal has asked for no such approval; check its id");
    let approval = match asked.operator().approval(&asked.named().await?).await {
        Ok(approval) if approval.initiated_by == asked.caller.name() && !approval.is_undo => approval,
        Err(error) if error.code() != Code::ApprovalNotFound => return Err(error.into()),
        _ => return Err(none().into()),
    };
    Ok(Answer::of("state", approval.state)
        .and("session_id", approval.session)
        .and("expires_at", approval.plan.expires_at))
}

pub(super) async fn request(mut asked: ApiRequest) -> Result<Answer, ApiError> {
    let mut calls = asked.own_calls().await?;
    for call in &mut calls {
        call.access_rule = None;
        if conceal(&mut call.call) {
            call.version = None;
        }
    }
    found(calls)
}

pub(super) async fn replay(mut asked: ApiRequest) -> Result<Answer, ApiError> {
    let (name, ReplayBody { dry_run }) = (asked.session_header()?, asked.body()?);
    let recorded = &asked.own_calls().await?.pop().ok_or_else(unrecorded)?;
    if recorded.call.code == Some(Code::AuthorizationFailed) {
        return Err(Error::new(Code::ReplayUnsafe, "that call was never sent; make a new one if it is wanted").into());
    }
    let ApiRequest { rest, caller, id, .. } = &asked;
    if dry_run {
        let refusal = rest.sessions.with(caller, &name, |it| async move { it.replay_dry_run(recorded).await }).await?;
        return refusal.map_or_else(|| Ok(Answer::of("can_execute", true)), |problem| Err(Error::from(problem).into()));
    }
    let replay = |it: belay::Session| async move { Ok((it.replay(recorded, Some(id.clone())).await?, it)) };
    let (replay, session) = rest.sessions.with(caller, &name, replay).await?;
    let answer = answer::of_call(replay.outcome, session.id()).map(|answer| answer.and("drifted", replay.drifted));
    with_tool(answer, &recorded.call.tool).map_err(|mut fault| {
        fault.0.beside.extend(replay.drifted.map(|drifted| ("drifted".into(), drifted.into())));
        fault
    })
}
