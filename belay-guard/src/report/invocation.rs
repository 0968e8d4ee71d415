//! The record of one call. It has no room for an argument's value or a response.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use crate::redact::OMITTED;

/// One call that a check made, or held back.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Invocation {
    /// The check, and for some checks the step.
    pub test_id: String,
    /// The tool that was called.
    pub tool: String,
    /// Who called it.
    pub identity: String,
    arguments: Value,
    allowed: Option<bool>,
    /// Whether the server let the caller in.
    pub authorization: Authorization,
    /// How the call ended.
    pub execution: Execution,
    response: &'static str,
    /// What went wrong.
    pub error: Option<String>,
    /// How long the call took.
    pub duration_ms: f64,
    session_id: (),
    /// The version of MCP that was agreed on.
    pub protocol_version: Option<String>,
    /// Saving the report fills this in.
    pub(super) transport: &'static str,
}

impl Invocation {
    /// Keeps the names of the `arguments` only.
    pub(crate) fn new(
        test_id: &str,
        tool: &str,
        identity: &str,
        arguments: &serde_json::Map<String, Value>,
        (authorization, execution): (Authorization, Execution),
        duration: Duration,
    ) -> Self {
        Self {
            test_id: test_id.into(),
            tool: tool.into(),
            identity: identity.into(),
            arguments: json!({ "names": arguments.keys().collect::<Vec<_>>(), "values": "[omitted]" }),
            allowed: authorization.allowed(),
            authorization,
            execution,
            response: OMITTED,
            error: None,
            duration_ms: duration.as_micros() as f64 / 1000.0,
            session_id: (),
            protocol_version: None,
            transport: "",
        }
    }
}

/// Whether a server let a caller in.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Authorization {
    /// The call succeeded.
    Allow,
    /// The server said that the caller may not.
    Deny,
    /// The call failed in a way that says neither.
    Unknown,
    /// The call was not made.
    NotApplicable,
}

impl Authorization {
    pub(crate) fn allowed(self) -> Option<bool> {
        match self {
            Self::Allow => Some(true),
            Self::Deny => Some(false),
            Self::Unknown | Self::NotApplicable => None,
        }
    }
}

/// How a call ended.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Execution {
    /// With a result.
    Succeeded,
    /// With an error from the tool, or a denial.
    Rejected,
    /// With an error of the protocol or the transport.
    Failed,
    /// With no answer in time.
    Timeout,
    /// It was held back.
    NotAttempted,
}
