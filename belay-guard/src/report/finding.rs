//! The result of one check.

use std::collections::BTreeMap;
use std::str::FromStr;

use belay::Error;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::invalid;

/// The result of one check.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// Names the check. No two of a run are the same.
    pub test_id: String,
    /// The family of the check, such as `authorization`.
    pub category: String,
    /// One line for people.
    pub title: String,
    /// How the check ended.
    pub status: Status,
    /// How much that matters.
    pub severity: Severity,
    /// What the contract asks for.
    pub expected: Value,
    /// What was seen: an object, or a sentence if nothing ran.
    pub observed: Value,
    /// Paths within the run's directory, under `trace`, `inventory` or `temporal_snapshots`.
    #[serde(default)]
    pub evidence: BTreeMap<String, Value>,
    /// What to do about it.
    pub remediation: Option<String>,
    /// How much of the side effects could be seen.
    pub observation: Coverage,
    /// The row of the page's grid.
    #[serde(skip)]
    pub(crate) tool: Option<String>,
    /// The column of the page's grid.
    #[serde(skip)]
    pub(crate) identity: Option<String>,
    /// The line of the contract file that SARIF points at.
    #[serde(skip)]
    pub(crate) line: Option<usize>,
}

impl Finding {
    /// The severity is `info` if passed or skipped, `medium` for an error and `high` for a failure.
    pub(crate) fn new(test_id: impl Into<String>, category: &str, title: impl Into<String>, status: Status) -> Self {
        Self {
            test_id: test_id.into(),
            category: category.into(),
            title: title.into(),
            status,
            severity: match status {
                Status::Failed => Severity::High,
                Status::Error => Severity::Medium,
                Status::Passed | Status::Skipped => Severity::Info,
            },
            expected: Value::Null,
            observed: Value::Null,
            evidence: BTreeMap::new(),
            remediation: None,
            observation: Coverage::NotRequired,
            tool: None,
            identity: None,
            line: None,
        }
    }

    /// Says whether it failed or could not be decided.
    pub(crate) fn needs_attention(&self) -> bool {
        matches!(self.status, Status::Failed | Status::Error)
    }
}

/// How a check ended.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// The server broke the contract.
    Failed,
    /// Inconclusive: what was seen decides nothing.
    Error,
    /// The server was seen to keep the contract.
    Passed,
    /// Not tested.
    Skipped,
}

/// How much a finding matters, from least to most.
#[derive(Clone, Copy, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "the names say all")]
pub enum Severity {
    Info,
    Low,
    Medium,
    High,
    Critical,
}

impl FromStr for Severity {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        serde_json::from_value(name.to_lowercase().into())
            .map_err(|_| invalid("this is no severity; write info, low, medium, high or critical"))
    }
}

/// How much of a call's side effects the observers could see.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Coverage {
    /// Every kind that matters, by an audit source that worked.
    Complete,
    /// Some of it.
    Partial,
    /// None of it.
    Unavailable,
    /// The check does not depend on side effects.
    NotRequired,
}
