//! SentinelMCP's three routes, in its envelopes and under its codes.
//!
//! Their messages are fixed text, and so hold no argument and nothing that a tool said.

use axum::http::StatusCode;
use belay::exact::Json;
use belay::store::Digest;
use belay::{Call, Code, Operation, Plan, PlanId, Reference, Value, Verdict, json};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::agent::with_tool;
use super::answer::{self, Answer, ApiError};
use super::idempotency;
use super::middleware::ApiRequest;

const KEY_BYTES_MAX: usize = 255;
const TOKEN_BYTES: std::ops::RangeInclusive<usize> = 32..=256;
const RETRY_AFTER_MS_MAX: u64 = 300_000;
/// The fields of `error` that these routes keep, besides the code and the message.
const DETAILS: [&str; 8] = [
    "approval_id",
    "expires_at",
    "issues",
    "outcome",
    "retry_after_ms",
    "retryable",
    "upstream_code",
    "upstream_status",
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ToolBody {
    tool: serde_json::Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ConfirmBody {
    tool: serde_json::Map<String, Value>,
    confirmation_token: String,
    idempotency_key: Option<String>,
}

pub(super) async fn execute(request: ApiRequest) -> Result<Answer, ApiError> {
    let (ToolBody { tool }, arguments) = body_and_arguments(&request)?;
    let tool = reference(&tool)?;
    run(&request, &tool, Call::exact(&tool, arguments), Operation::Read).await
}

pub(super) async fn confirm(request: ApiRequest) -> Result<Answer, ApiError> {
    let (ConfirmBody { tool, confirmation_token: token, idempotency_key }, arguments) = body_and_arguments(&request)?;
    let key = idempotency::key(&request.parts.headers, idempotency_key)?.ok_or_else(|| {
        ApiError::invalid("there is no idempotency key; send `idempotency_key`, or the `Idempotency-Key` header")
    })?;
    let tool = reference(&tool)?;
    let is_end = |c: char| c.is_ascii_alphanumeric();
    let is_key = key.len() <= KEY_BYTES_MAX && key.chars().all(|c| is_end(c) || "._:-".contains(c));
    if !(is_key && key.starts_with(is_end) && key.ends_with(is_end)) {
        return Err(ApiError::invalid(
            "the idempotency key is unusable; use 1 to 255 of `A-Za-z0-9._:-`, with a letter or digit at each end",
        ));
    }
    if !(token.is_ascii() && TOKEN_BYTES.contains(&token.len())) {
        return Err(ApiError::invalid("the confirmation token is unusable; send the one that the preview gave"));
    }
    // A repeat under a used idempotency key gets the recorded answer whatever its token is. So a token that is not a
    // plan id is not refused here, and is replaced by an id that no plan has.
    let plan = token.parse::<PlanId>().or_else(|_| "unissued".parse())?;
    run(&request, &tool, Call::exact(&tool, arguments).idempotency_key(key).plan(plan), Operation::Mutation).await
}

async fn run(request: &ApiRequest, tool: &str, call: Call, operation: Operation) -> Result<Answer, ApiError> {
    let governed = request.govern(&request.session_header()?, call.only(operation)).await.map_err(ApiError::from);
    let answer = governed.and_then(|(outcome, session)| answer::of_call(outcome, &session));
    let answer = answer.map(|answer| answer.and("execution_id", &request.id));
    with_tool(answer.map_err(|api_error| to_sentinel_error(api_error, request, operation)), tool)
}

pub(super) async fn preview(request: ApiRequest) -> Result<Answer, ApiError> {
    let (ToolBody { tool }, arguments) = body_and_arguments(&request)?;
    let tool = reference(&tool)?;
    let planned =
        request.plan(&request.session_header()?, Call::exact(&tool, arguments).only(Operation::Mutation)).await;
    let answer = planned.map_err(|error| to_sentinel_error(error.into(), &request, Operation::Mutation)).map(
        |(plan, session)| {
            let preview = preview_json(plan, session.contracts().fingerprint(&tool));
            Answer::of("preview", preview)
                .and("status", "confirmation_required")
                .and("session_id", session.id())
                .created()
        },
    );
    with_tool(answer, &tool)
}

fn preview_json(plan: Plan, fingerprint: Option<Digest>) -> Json {
    let mut warnings = Vec::new();
    // A policy that only observes stops no call.
    if !plan.observed {
        match plan.verdict {
            Verdict::Allow => {}
            Verdict::Pause => warnings.push("A person must approve this call after it is confirmed.".to_owned()),
            Verdict::Deny => warnings.push("Policy denies this call, so confirming it will fail.".to_owned()),
        }
    }
    if let Some(why) = &plan.not_undoable {
        warnings.push(format!("This call cannot be undone: {why}."));
    }
    let mut preview = Json::from(json!({
           "challenge_id": plan.id.hashed(),
           "confirmation_token": plan.id,
           "definition_fingerprint": fingerprint,
           "expires_at": plan.expires_at,
           "warnings": warnings,
           "effects": plan.effects,
           "verdict": plan.verdict,
           "explanation": plan.explanation,
    }));
    preview["arguments"] = plan.exact_args;
    preview
}

fn reference(tool: &serde_json::Map<String, Value>) -> Result<String, ApiError> {
    let parts = ["namespace", "name", "version"].map(|part| tool.get(part).and_then(Value::as_str));
    let text = match parts {
        [Some(namespace), Some(name), Some(version)]
            if tool.len() == 3 && !namespace.is_empty() && !name.is_empty() =>
        {
            Some(format!("{namespace}.{name}@{version}")).filter(|_| !name.contains('.'))
        }
        _ => None,
    };
    text.filter(|text| text.parse::<Reference>().is_ok()).ok_or_else(|| {
        ApiError::invalid("`tool` is unusable; give its `namespace`, its `name` and one exact `version`")
    })
}

fn body_and_arguments<T: DeserializeOwned>(request: &ApiRequest) -> Result<(T, Json), ApiError> {
    match request.body_and_arguments() {
        Ok((body, Some(arguments))) => Ok((body, arguments)),
        _ => Err(ApiError::invalid(
            "the body is not strict JSON with exactly the fields of this route; /openapi.json has its form",
        )),
    }
}

/// Rewrites an error with SentinelMCP's code and a fixed message.
fn to_sentinel_error(mut api_error: ApiError, request: &ApiRequest, operation: Operation) -> ApiError {
    let failure = &mut *api_error.0;
    let outcome = failure.error.get("outcome").and_then(Json::as_str);
    let (renamed, message) = match failure.code {
        code if outcome == Some("unknown") || code == Code::StepIndeterminate => {
            failure.status = StatusCode::BAD_GATEWAY;
            (Some("mutation_outcome_unknown"), "The call may have taken effect. Do not repeat it under a new key.")
        }
        Code::LimitExceeded if outcome == Some("failed") => {
            (Some("output_validation_failed"), "The result is too large.")
        }
        Code::StoreUnavailable => (
            Some(if operation == Operation::Read { "audit_unavailable" } else { "mutation_state_unavailable" }),
            "The ledger is unavailable, and nothing was changed. Try again later.",
        ),
        _ if failure.status == StatusCode::INTERNAL_SERVER_ERROR => {
            (Some("internal_execution_error"), "The service failed, and nothing was changed. Its log has the cause.")
        }
        code => sentinel_code_and_message(code),
    };
    failure.error.retain(|key, _| DETAILS.contains(&key.as_str()));
    if let Some(wait) = failure.error.get_mut("retry_after_ms") {
        *wait = wait.as_u64().unwrap_or_default().min(RETRY_AFTER_MS_MAX).into();
    }
    failure.error.insert("code", renamed.map_or_else(|| json!(failure.code), Value::from));
    failure.error.insert("message", message);
    failure.top_level.insert("execution_id", json!(request.id));
    api_error
}

/// Returns SentinelMCP's code where it is not ours, and the message.
fn sentinel_code_and_message(code: Code) -> (Option<&'static str>, &'static str) {
    let message = match code {
        Code::ContractMissing => return (Some("tool_not_found"), "There is no such tool. Check its name and version."),
        Code::ToolNotFound => return (Some("binding_not_found"), "Nothing serves this tool. Ask for a binding."),
        Code::UpstreamRejected => return (Some("adapter_failure"), "The tool answered with an error."),
        Code::PlanExpired | Code::PlanMismatch => {
            return (Some("mutation_confirmation_invalid"), "The token is not good for this call. Preview it again.");
        }
        Code::AlreadyApplied => {
            "An earlier call like this one took effect, although its answer was lost. Repeat it only if a second effect is meant."
        }
        Code::ApprovalRequired => "The call has not run. Send it again once a person has decided its approval.",
        Code::AuthorizationFailed => "There is no such tool that this caller may use.",
        Code::CircuitOpen => "The tool keeps failing, so it was not called. Try again later.",
        Code::IdempotencyConflict => "The key was used for another call. Use a new one.",
        Code::IdempotencyInProgress => "A call with this key is running. Ask again later.",
        Code::InputValidationFailed => "The arguments do not fit the tool's schema. Correct them.",
        Code::InvalidRequest => "The request is unusable here. A read goes to /v1/execute.",
        Code::LimitExceeded => "The request is past a limit, such as that on a principal's sessions.",
        Code::MutationNotSupported => "This tool changes things. Preview and confirm the call.",
        Code::RateLimited => "There were too many calls, so this one did not run. Try again later.",
        Code::SessionNotFound => "This caller has no such session. Check `Belay-Session`.",
        _ => "This request changed nothing. GET /v1/requests/{request_id} has the cause.",
    };
    (None, message)
}
