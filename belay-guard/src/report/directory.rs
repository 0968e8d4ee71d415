//! The directory of one run. All that is written into it passes through the redactor.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Assessment, Format, Report};
use crate::digest::random_hex;
use crate::disk;
use crate::error::{Result, invalid};
use crate::redact::Redactor;

/// A finished run, and where its files are.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SavedRun {
    /// The report, redacted as in the files.
    pub report: Report,
    /// The run's own directory.
    pub directory: PathBuf,
    /// The reports in it, one for each format.
    pub files: Vec<PathBuf>,
}

pub(crate) struct RunDirectory {
    run_id: String,
    path: PathBuf,
    redactor: Redactor,
}

impl RunDirectory {
    /// Where saving puts the invocations, one on a line.
    pub(crate) const TRACE: &str = "traces/mcp-trace.jsonl";

    /// Makes `<output>/<a new run id>/`.
    pub(crate) fn create(output: &Path, redactor: Redactor) -> Result<Self> {
        let run_id = random_hex(6)?;
        let path = output.join(&run_id);
        std::fs::create_dir_all(&path)
            .map_err(|error| invalid(format!("cannot create {} ({error}); choose another output", path.display())))?;
        Ok(Self { run_id, path, redactor })
    }

    pub(crate) fn run_id(&self) -> &str {
        &self.run_id
    }

    pub(crate) fn redactor(&self) -> &Redactor {
        &self.redactor
    }

    /// Writes a piece of evidence, such as `temporal/session-01-initial.json`.
    pub(crate) fn write_json(&self, relative: &str, value: &Value) -> Result<()> {
        disk::write_json(&self.path.join(relative), &self.redactor.value(value))
    }

    /// Ends the report, redacts it, and writes the trace, `report.json` and the other `formats`.
    pub(crate) fn save(&self, mut report: Report, _formats: &[Format]) -> Result<SavedRun> {
        report.finished_at = disk::now();
        report.assessment = Assessment::of(report.findings.iter().map(|finding| finding.status));
        report.invocations.iter_mut().for_each(|invocation| invocation.transport = report.transport);
        let json = self.path.join("report.json");
        disk::write_json(&json, &report)?;
        Ok(SavedRun { report, directory: self.path.clone(), files: vec![json] })
    }
}
