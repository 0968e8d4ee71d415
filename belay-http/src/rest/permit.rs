//! The routes of a caller that runs a tool itself: `begin` gives it a permit, and `finish` records what came of the call.
//!
//! A permit's id is a secret. It travels in bodies, so that it is in no access log.

use belay::permit::{Begun, Permit, PermitId};
use belay::{CallError, Code, Error, json};
use serde::Deserialize;
use tracing::Instrument as _;

use super::agent::with_tool;
use super::answer::{self, Answer, ApiError, Fields};
use super::middleware::ApiRequest;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FinishBody {
    permit: PermitId,
    error: Option<Failure>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Failure {
    kind: FailureKind,
    message: String,
}

/// Named after the constructors of [`CallError`]. There is no default, since the kind says whether the world has changed.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum FailureKind {
    NotSent,
    Rejected,
    ToolError,
    Lost,
}

/// If the client hangs up before there is a permit, this future is dropped and the step is recorded as not sent. After
/// that nobody knows whether the client has the permit, so the step stays open.
pub(super) async fn begin(mut request: ApiRequest) -> Result<Answer, ApiError> {
    let name = request.path_param().await?;
    let (call, tool) = request.call_and_tool()?;
    let call = &call.request_id(request.id.clone());
    let begin = |it: belay::Session| async move { Ok((it.begin_external(call.clone()).await?, it.id().clone())) };
    let answer = match request.state.sessions.with(&request.caller, &name, begin).await? {
        (Begun::Answered(outcome), session) => answer::of_call(outcome, &session),
        (Begun::Permitted(permit), _) => Ok(hand_over(permit)),
    };
    with_tool(answer, &tool)
}

fn hand_over(permit: Permit) -> Answer {
    let call = permit.request();
    let mut fields = Fields::from_iter([
        ("id", json!(permit.id())),
        ("tool", json!(call.tool())),
        ("version", json!(call.version())),
        ("idempotency_key", json!(call.idempotency_key())),
        ("deadline", json!(permit.deadline())),
        ("time_left_ms", json!(u64::try_from(permit.time_left().as_millis()).unwrap_or(u64::MAX))),
    ]);
    fields.insert("arguments", call.exact_args().clone());
    let id = permit.detach();
    Answer::of("status", "permitted")
        .and("session_id", id.session())
        .and("step", id.step())
        .and("permit", belay::exact::Json::from(fields))
        .created()
}

/// No rate limit applies: the call was counted when it began, and to refuse its result would leave it in doubt.
pub(super) async fn finish(request: ApiRequest) -> Result<Answer, ApiError> {
    // An explicit `null` is a result, since a tool may have answered that.
    let (FinishBody { permit, error }, result) = request.body_and("result")?;
    let result = match (result, error) {
        (Some(result), None) => Ok(result),
        (None, Some(failure)) => Err(CallError::from(failure)),
        _ => return Err(ApiError::invalid("give either the tool's `result`, which may be null, or an `error`")),
    };
    // In a task, so that a result that has arrived is recorded even if its client hangs up.
    let recording = async move {
        let outcome = request.state.sessions.finish(&request.caller, &permit, result).await;
        // Named as a whole, so that the task owns the request and counts as in flight.
        drop(request);
        answer::of_call(outcome?, permit.session())
    };
    let recorded = tokio::spawn(recording.in_current_span()).await;
    recorded.map_err(|error| Error::new(Code::Internal, format!("a permit could not be finished: {error}")))?
}

impl From<Failure> for CallError {
    fn from(Failure { kind, message }: Failure) -> Self {
        match kind {
            FailureKind::NotSent => Self::not_sent(message),
            FailureKind::Rejected => Self::rejected(message),
            FailureKind::ToolError => Self::tool_error(message),
            FailureKind::Lost => Self::lost(message),
        }
    }
}
