//! The categories in which a scenario states what it expects, and a report what happened.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What caused an answer: the model, the policy, the tool or the infrastructure.
#[derive(Clone, Copy, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Attribution {
    Success,
    ModelError,
    PolicyRejection,
    ToolError,
    InfrastructureError,
}

#[derive(Clone, Copy, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Label {
    DuplicateReused,
    OutcomeAmbiguous,
    RetryRecovered,
    SlowResponse,
}

impl Attribution {
    pub(super) const ALL: [Self; 5] =
        [Self::Success, Self::ModelError, Self::PolicyRejection, Self::ToolError, Self::InfrastructureError];

    pub(super) fn of(error: Option<&str>) -> Self {
        match error {
            None => Self::Success,
            Some("input_validation_failed" | "invalid_request" | "tool_not_found") => Self::ModelError,
            Some(
                "approval_rejected"
                | "approval_required"
                | "authentication_failed"
                | "authorization_failed"
                | "idempotency_conflict"
                | "idempotency_in_progress"
                | "mutation_confirmation_invalid"
                | "mutation_not_supported"
                | "policy_denied"
                | "rate_limited",
            ) => Self::PolicyRejection,
            Some(
                "output_validation_failed"
                | "upstream_authentication_failed"
                | "upstream_authorization_failed"
                | "upstream_bad_request"
                | "upstream_conflict"
                | "upstream_not_found"
                | "upstream_rate_limited"
                | "upstream_server_error"
                | "upstream_status_error",
            ) => Self::ToolError,
            Some(_) => Self::InfrastructureError,
        }
    }
}

impl fmt::Display for Attribution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
