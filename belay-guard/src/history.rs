//! The history of runs, in SQLite.

use std::path::Path;

use serde::Serialize;

use crate::error::{Result, invalid};

/// A run as the history lists it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PastRun {
    /// The name of the run's directory.
    pub run_id: String,
    /// When it began, in ISO 8601.
    pub started_at: String,
    /// `running`, `passed`, `failed`, `inconclusive` or `not_tested`.
    pub status: String,
    /// What was tested.
    pub target: String,
    /// What it was tested against.
    pub contract_path: String,
}

/// Lists the newest runs in a history, newest first.
pub async fn history(_database: &Path, _limit: u32) -> Result<Vec<PastRun>> {
    Err(invalid("the history follows in the next commit"))
}
