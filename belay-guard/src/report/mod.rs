//! What a run found, and the files that say so. Nothing here knows of a contract.

mod directory;
mod finding;
mod html;
mod invocation;
mod junit;
mod markup;
mod sarif;

use std::fmt;

use belay::Timestamp;
use serde::{Deserialize, Serialize};

pub(crate) use self::directory::RunDirectory;
pub use self::directory::SavedRun;
pub use self::finding::{Coverage, Finding, Severity, Status};
pub use self::invocation::{Authorization, Execution, Invocation};
use crate::disk::now;

/// All that one run found. It serializes as `report.json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    schema_version: u8,
    /// Twelve hex digits, and the name of the run's directory.
    pub run_id: String,
    /// `scheme://host[:port]`, or `stdio:` and the command's file name.
    pub target: String,
    /// The file that says what was tested.
    pub contract_path: String,
    /// When the run began.
    pub started_at: Timestamp,
    /// When it ended.
    pub finished_at: Timestamp,
    /// One for each check, in the order of the run.
    pub findings: Vec<Finding>,
    /// One for each call.
    pub invocations: Vec<Invocation>,
    transport: &'static str,
    sdk_version: &'static str,
    state_strategy: &'static str,
    /// What follows from the findings.
    pub assessment: Assessment,
    /// The command that made the report, as in `belay guard`.
    #[serde(skip)]
    pub(crate) command: &'static str,
    /// What people call the target.
    #[serde(skip)]
    pub(crate) name: String,
    /// What a reader should know that is no finding, such as an observer that saw nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl Report {
    /// Starts the clock. `transport` is `stdio` or `streamable-http`. Saving sets the end and the assessment.
    pub(crate) fn begin(run_id: &str, target: String, transport: &'static str, contract_path: String) -> Self {
        Self {
            schema_version: 2,
            run_id: run_id.into(),
            name: target.clone(),
            target,
            contract_path,
            started_at: now(),
            finished_at: now(),
            findings: Vec::new(),
            invocations: Vec::new(),
            transport,
            sdk_version: concat!("belay ", env!("CARGO_PKG_VERSION")),
            state_strategy: if transport == "stdio" { "stdio_process" } else { "legacy_session" },
            assessment: Assessment::NotTested,
            command: "belay guard",
            notes: Vec::new(),
        }
    }

    /// Returns the findings with the worst first: by severity, then status, then id.
    pub fn ranked(&self) -> Vec<&Finding> {
        let mut findings: Vec<_> = self.findings.iter().collect();
        findings.sort_by_key(|finding| (std::cmp::Reverse(finding.severity), finding.status, &finding.test_id));
        findings
    }

    /// Counts the findings that have a status.
    pub fn count(&self, status: Status) -> usize {
        self.findings.iter().filter(|finding| finding.status == status).count()
    }
}

/// The verdict on a whole run.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Assessment {
    /// Every check ran and passed.
    Pass,
    /// A check failed.
    Fail,
    /// None failed, and one could not be decided.
    Inconclusive,
    /// None failed or was undecided, and one was skipped, or there was none.
    NotTested,
}

impl Assessment {
    pub(crate) fn of(statuses: impl IntoIterator<Item = Status>) -> Self {
        let statuses: Vec<_> = statuses.into_iter().collect();
        if statuses.contains(&Status::Failed) {
            Self::Fail
        } else if statuses.contains(&Status::Error) {
            Self::Inconclusive
        } else if statuses.contains(&Status::Skipped) || statuses.is_empty() {
            Self::NotTested
        } else {
            Self::Pass
        }
    }

    /// Returns 0 for a pass, 1 for a failure, and otherwise 2.
    pub fn exit_code(self) -> u8 {
        match self {
            Self::Pass => 0,
            Self::Fail => 1,
            Self::Inconclusive | Self::NotTested => 2,
        }
    }
}

/// A kind of report file.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Format {
    Json,
    Html,
    Junit,
    Sarif,
}

impl Format {
    pub(crate) const ALL: [Self; 4] = [Self::Json, Self::Html, Self::Junit, Self::Sarif];

    pub(crate) fn file_name(self) -> &'static str {
        match self {
            Self::Json => "report.json",
            Self::Html => "index.html",
            Self::Junit => "junit.xml",
            Self::Sarif => "results.sarif",
        }
    }
}

macro_rules! display_as_in_files {
    ($($name:ty),*) => {
        $(impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        })*
    };
}

display_as_in_files!(Assessment, Authorization, Coverage, Execution, Severity, Status);
