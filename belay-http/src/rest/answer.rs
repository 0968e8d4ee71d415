//! The JSON envelopes of a success and of an error, and the HTTP status of each error code.

use std::borrow::Cow;
use std::time::Instant;

use axum::http::header::{CONNECTION, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse as _, Response};
use belay::exact::Json;
use belay::{Code, Error, RequestId, SessionId, json};
use serde::Serialize;

pub(super) type Fields = belay::exact::Object;

pub(super) enum Answer {
    /// The fields that go beside `request_id`, `status` and `duration_ms`.
    Json(StatusCode, Fields),
    Raw(Response),
}

pub(super) struct ApiError(pub(super) Box<ErrorParts>);

pub(super) struct ErrorParts {
    pub(super) status: StatusCode,
    pub(super) code: Code,
    /// The fields of the envelope's `error` object.
    pub(super) error: Fields,
    /// The envelope's other top-level fields.
    pub(super) top_level: Fields,
    /// Whether to send `Connection: close`. The server closes a connection whose request body was left unread, and a
    /// client that was not told would send its next request on that connection and lose it.
    pub(super) close_connection: bool,
}

pub(super) struct RequestInfo {
    pub(super) id: RequestId,
    pub(super) started: Instant,
}

/// The `outcome` of a request in logs and metrics: `success`, or the error code that the caller was given.
pub(super) struct OutcomeLabel(pub(super) Cow<'static, str>);

impl Answer {
    pub(super) fn of(name: &str, value: impl Serialize) -> Self {
        Self::Json(StatusCode::OK, Fields::from_iter([(name, exact(value))]))
    }

    pub(super) fn and(mut self, name: &str, value: impl Serialize) -> Self {
        if let Self::Json(_, fields) = &mut self {
            fields.insert(name, exact(value));
        }
        self
    }

    pub(super) fn created(mut self) -> Self {
        if let Self::Json(status, _) = &mut self {
            *status = StatusCode::CREATED;
        }
        self
    }
}

/// Converts a part of an answer, without sorting the keys or rounding the numbers of users' data in it.
pub(super) fn exact(value: impl Serialize) -> Json {
    Json::of(&value).unwrap_or_default()
}

/// Only a call that ran is a success: a client that sees 2xx may take it for done.
pub(super) fn of_call(outcome: belay::Outcome, session: &SessionId) -> Result<Answer, ApiError> {
    use belay::Outcome::{Done, Failed, Pending, Refused, Unknown};
    let Json::Object(mut fields) = outcome.to_exact_json() else {
        return Err(ApiError::invalid("the outcome has no form"));
    };
    let mut top_level = Fields::from_iter([("session_id", session.as_str())]);
    if let Some(step) = fields.remove("step")
        && step.as_u64() != Some(0)
    {
        top_level.insert("step", step);
    }
    fields.remove("status");
    let (code, status) = match &outcome {
        Done(_) => {
            fields.extend(top_level);

            return Ok(Answer::Json(StatusCode::OK, fields));
        }
        Pending(_) => (Code::ApprovalRequired, StatusCode::CONFLICT),
        Unknown(problem) => (problem.code, StatusCode::BAD_GATEWAY),
        Failed(problem) if problem.code == Code::LimitExceeded => (problem.code, StatusCode::BAD_GATEWAY),
        Refused(problem) | Failed(problem) => {
            if !problem.issues.is_empty() {
                fields.insert("issues", json!(problem.issues));
            }
            (problem.code, status(problem.code))
        }
    };
    fields.insert("outcome", outcome.status());
    Err(ApiError(Box::new(ErrorParts { status, code, error: fields, top_level, close_connection: false })))
}

impl ApiError {
    pub(super) fn invalid(message: impl Into<String>) -> Self {
        Error::new(Code::InvalidRequest, message).into()
    }

    pub(super) fn with_status(mut self, status: StatusCode) -> Self {
        self.0.status = status;
        self
    }
}

impl From<Error> for ApiError {
    fn from(cause: Error) -> Self {
        let code = cause.code();
        let mut message = cause.to_string();
        if code == Code::StoreUnavailable || status(code) == StatusCode::INTERNAL_SERVER_ERROR {
            // The cause may name the database or a file, so it goes to the log and not to the caller.
            tracing::warn!(target: "belay", error = %cause, "a request could not be served");
            let what = if code == Code::Internal { "failed" } else { "could not use its ledger" };
            message = format!("the service {what}; the cause is in its log");
        }
        let mut error = Fields::from_iter([
            ("code", json!(code)),
            ("message", message.into()),
            ("retryable", code.is_retryable().into()),
        ]);
        if let Some(wait) = cause.retry_after() {
            error.insert("retry_after_ms", json!(wait.as_micros().div_ceil(1_000) as u64));
        }
        if !cause.issues().is_empty() {
            error.insert("issues", json!(cause.issues()));
        }
        Self(Box::new(ErrorParts {
            status: status(code),
            code,
            error,
            top_level: Fields::new(),
            close_connection: false,
        }))
    }
}

impl RequestInfo {
    pub(super) fn millis(&self) -> f64 {
        self.started.elapsed().as_micros() as f64 / 1_000.0
    }

    pub(super) fn render(&self, answer: Result<Answer, ApiError>) -> (Response, OutcomeLabel) {
        let ErrorParts { status, error, mut top_level, close_connection, .. } = match answer {
            Ok(Answer::Json(status, fields)) => {
                return (self.envelope(status, "success", fields), OutcomeLabel("success".into()));
            }
            Ok(Answer::Raw(response)) => {
                let outcome = if response.status().is_success() { "success" } else { "error" };
                return (response, OutcomeLabel(outcome.into()));
            }
            Err(api_error) => *api_error.0,
        };
        let outcome = OutcomeLabel(error.get("code").and_then(Json::as_str).unwrap_or_default().to_owned().into());
        let wait = error.get("retry_after_ms").and_then(Json::as_u64).unwrap_or_default();
        top_level.get_or_insert("tool", Json::Null);
        top_level.insert("error", error);
        let mut response = self.envelope(status, "error", top_level);
        let headers = response.headers_mut();
        match status {
            StatusCode::UNAUTHORIZED => {
                headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                headers.insert(RETRY_AFTER, wait.div_ceil(1_000).max(1).into());
            }
            _ => {}
        }
        if close_connection {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        (response, outcome)
    }

    fn envelope(&self, status: StatusCode, word: &str, mut fields: Fields) -> Response {
        fields.get_or_insert("status", word);
        fields.insert("request_id", self.id.as_str());
        fields.insert("duration_ms", json!(self.millis()));
        let mut body = Json::from(fields).to_vec();
        body.push(b'\n');
        (status, [(CONTENT_TYPE, HeaderValue::from_static("application/json"))], body).into_response()
    }
}

fn status(code: Code) -> StatusCode {
    use Code::*;
    match code {
        AuthenticationFailed => StatusCode::UNAUTHORIZED,
        ApprovalRejected | AuthorizationFailed | PolicyDenied => StatusCode::FORBIDDEN,
        ApprovalNotFound | ContractMissing | PermitNotFound | SessionNotFound | StepNotFound => StatusCode::NOT_FOUND,
        AlreadyApplied
        | ApprovalDecided
        | ApprovalExpired
        | ApprovalRequired
        | ConfirmationRequired
        | ContractDrift
        | Erased
        | Halted
        | IdempotencyConflict
        | IdempotencyInProgress
        | MutationNotSupported
        | PlanExpired
        | PlanMismatch
        | RedoConflict
        | ReplayUnsafe
        | RewindInProgress
        | ServerMismatch
        | SessionClosed
        | SessionFenced
        | SessionTakenOver
        | StepIndeterminate
        | ToolChanged => StatusCode::CONFLICT,
        InputValidationFailed | InvalidRequest | LimitExceeded => StatusCode::UNPROCESSABLE_ENTITY,
        RateLimited => StatusCode::TOO_MANY_REQUESTS,
        CaptureFailed
        | OutboundTargetRejected
        | OutputValidationFailed
        | UpstreamAuthenticationFailed
        | UpstreamAuthorizationFailed
        | UpstreamBadRequest
        | UpstreamConflict
        | UpstreamInvalidContentType
        | UpstreamMalformedResponse
        | UpstreamNotFound
        | UpstreamRejected
        | UpstreamResponseTooLarge
        | UpstreamServerError
        | UpstreamStatusError => StatusCode::BAD_GATEWAY,
        CircuitOpen | StoreUnavailable | ToolNotFound | UpstreamRateLimited | UpstreamUnavailable => {
            StatusCode::SERVICE_UNAVAILABLE
        }
        DeadlineExceeded | UpstreamTimeout => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
