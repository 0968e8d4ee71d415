//! Judges what was seen, and reports it under SentinelMCP's field names.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::{Duration, SystemTime};

use belay::{Timestamp, json};
use serde::{Deserialize, Serialize};

use super::play::Seen;
use super::suite::{SCHEMA_VERSION, Scenario, Suite};
use crate::output::millis;

#[derive(Serialize)]
pub(crate) struct Report {
    schema_version: u32,
    pub(crate) suite_id: String,
    pub(crate) suite_version: String,
    generated_at: Timestamp,
    elapsed_ms: f64,
    pub(crate) scenario_count: usize,
    pub(crate) passed: usize,
    pub(crate) failed: usize,
    attribution_counts: BTreeMap<Attribution, usize>,
    pub(crate) results: Vec<Finding>,
}

#[derive(Serialize)]
pub(crate) struct Finding {
    pub(crate) scenario_id: String,
    passed: bool,
    expected_error: Option<String>,
    pub(crate) observed_error: Option<String>,
    expected_attribution: Attribution,
    /// Nothing if the scenario went wrong before its last answer.
    pub(crate) observed_attribution: Option<Attribution>,
    expected_dispatches: usize,
    pub(crate) observed_dispatches: usize,
    duration_ms: f64,
    labels: BTreeSet<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) failure: Option<String>,
}

/// Whose doing an answer is.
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
    const ALL: [Self; 5] =
        [Self::Success, Self::ModelError, Self::PolicyRejection, Self::ToolError, Self::InfrastructureError];

    fn of(error: Option<&str>) -> Self {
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

impl Finding {
    pub(super) fn of(Scenario { id, expect, .. }: &Scenario, seen: Seen, took: Duration) -> Self {
        let (last, broke) = (seen.last.as_ref().ok(), seen.last.as_ref().err().cloned());
        let error = last.and_then(|last| last.answer.error()).map(String::from);
        let attribution = last.map(|_| Attribution::of(error.as_deref()));
        let labels = last.into_iter().flat_map(|last| {
            [
                (Label::DuplicateReused, last.answer.is_reused()),
                (Label::OutcomeAmbiguous, error.as_deref() == Some("mutation_outcome_unknown")),
                (Label::RetryRecovered, error.is_none() && last.received.requests > 1),
                (Label::SlowResponse, error.is_none() && last.received.delayed > 0),
            ]
        });
        let labels: BTreeSet<_> = labels.filter(|(_, holds)| *holds).map(|(label, _)| label).collect();
        let compared = [
            ("error", json!(expect.error), json!(error)),
            ("attribution", json!(expect.attribution), json!(attribution)),
            ("dispatches", json!(expect.dispatches), json!(seen.dispatches)),
            ("labels", json!(expect.labels), json!(labels)),
        ];
        let wrong = compared.iter().filter(|(_, expected, observed)| expected != observed);
        let wrong = wrong.map(|(what, expected, observed)| format!("{what}: expected {expected}, saw {observed}"));
        let failure = broke.or_else(|| wrong.reduce(|all, next| format!("{all}; {next}")));
        Self {
            scenario_id: id.clone(),
            passed: failure.is_none(),
            expected_error: expect.error.clone(),
            observed_error: error,
            expected_attribution: expect.attribution,
            observed_attribution: attribution,
            expected_dispatches: expect.dispatches,
            observed_dispatches: seen.dispatches,
            duration_ms: millis(took),
            labels,
            failure,
        }
    }
}

impl Report {
    pub(super) fn of(suite: &Suite, results: Vec<Finding>, took: Duration) -> Self {
        let passed = results.iter().filter(|result| result.passed).count();
        let count = |kind| (kind, results.iter().filter(|result| result.observed_attribution == Some(kind)).count());
        Self {
            schema_version: SCHEMA_VERSION,
            suite_id: suite.suite_id.clone(),
            suite_version: suite.suite_version.clone(),
            generated_at: SystemTime::now().into(),
            elapsed_ms: millis(took),
            scenario_count: results.len(),
            passed,
            failed: results.len() - passed,
            attribution_counts: Attribution::ALL.map(count).into(),
            results,
        }
    }
}
