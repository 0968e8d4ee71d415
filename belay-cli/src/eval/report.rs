//! Judges what was seen, and reports it under SentinelMCP's field names.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use belay::{Timestamp, json};
use serde::Serialize;

use super::classify::{Attribution, Label};
use super::play::Observed;
use super::suite::{SCHEMA_VERSION, Scenario, Suite};
use crate::output::millis;

#[derive(Serialize)]
pub(crate) struct SuiteReport {
    schema_version: u32,
    pub(crate) suite_id: String,
    pub(crate) suite_version: String,
    generated_at: Timestamp,
    elapsed_ms: f64,
    pub(crate) scenario_count: usize,
    pub(crate) passed: usize,
    pub(crate) failed: usize,
    attribution_counts: BTreeMap<Attribution, usize>,
    pub(crate) results: Vec<ScenarioReport>,
}

#[derive(Serialize)]
pub(crate) struct ScenarioReport {
    pub(crate) scenario_id: String,
    passed: bool,
    expected_error: Option<String>,
    pub(crate) observed_error: Option<String>,
    expected_attribution: Attribution,
    /// `None` if the scenario went wrong before its last answer.
    pub(crate) observed_attribution: Option<Attribution>,
    expected_dispatches: usize,
    pub(crate) observed_dispatches: usize,
    duration_ms: f64,
    labels: BTreeSet<Label>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) failure: Option<String>,
}

impl ScenarioReport {
    pub(super) fn of(Scenario { id, expect, .. }: &Scenario, observed: Observed, took: Duration) -> Self {
        let last = observed.last.as_ref().ok();
        let aborted = observed.last.as_ref().err().cloned();
        let error = last.and_then(|last| last.answer.error()).map(String::from);
        let attribution = last.map(|_| Attribution::of(error.as_deref()));
        let mut labels = BTreeSet::new();
        if let Some(last) = last {
            if last.answer.is_reused() {
                labels.insert(Label::DuplicateReused);
            }
            if error.as_deref() == Some("mutation_outcome_unknown") {
                labels.insert(Label::OutcomeAmbiguous);
            }
            if error.is_none() && last.received.requests > 1 {
                labels.insert(Label::RetryRecovered);
            }
            if error.is_none() && last.received.delayed > 0 {
                labels.insert(Label::SlowResponse);
            }
        }
        let compared = [
            ("error", json!(expect.error), json!(error)),
            ("attribution", json!(expect.attribution), json!(attribution)),
            ("dispatches", json!(expect.dispatches), json!(observed.dispatches)),
            ("labels", json!(expect.labels), json!(labels)),
        ];
        let wrong = compared.iter().filter(|(_, expected, observed)| expected != observed);
        let wrong = wrong.map(|(what, expected, observed)| format!("{what}: expected {expected}, saw {observed}"));
        let failure = aborted.or_else(|| wrong.reduce(|all, next| format!("{all}; {next}")));
        Self {
            scenario_id: id.clone(),
            passed: failure.is_none(),
            expected_error: expect.error.clone(),
            observed_error: error,
            expected_attribution: expect.attribution,
            observed_attribution: attribution,
            expected_dispatches: expect.dispatches,
            observed_dispatches: observed.dispatches,
            duration_ms: millis(took),
            labels,
            failure,
        }
    }
}

impl SuiteReport {
    pub(super) fn of(suite: &Suite, results: Vec<ScenarioReport>, took: Duration) -> Self {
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
