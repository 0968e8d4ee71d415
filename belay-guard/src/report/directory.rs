//! The directory of one run. All that is written into it passes through the redactor.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Assessment, Format, Report, html, junit, sarif};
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
    /// The file with the tools that the server listed.
    pub(crate) const INVENTORY: &str = "tool-inventory.json";
    /// The file with the invocations, one on each line.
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
    pub(crate) fn save(&self, mut report: Report, formats: &[Format]) -> Result<SavedRun> {
        report.finished_at = disk::now();
        report.assessment = Assessment::of(report.findings.iter().map(|finding| finding.status));
        for invocation in &mut report.invocations {
            invocation.transport = report.transport;
        }
        self.redact(&mut report);

        let trace: String = report.invocations.iter().map(|call| json!(call).to_string() + "\n").collect();
        disk::write(&self.path.join(Self::TRACE), &trace)?;
        let mut files = Vec::new();
        // Saved runs are compared by their JSON, so that is always there.
        for format in Format::ALL.into_iter().filter(|format| *format == Format::Json || formats.contains(format)) {
            let path = self.path.join(format.file_name());
            match format {
                Format::Json => disk::write_json(&path, &report),
                Format::Html => disk::write(&path, &html::HtmlPage(&report).to_string()),
                Format::Junit => disk::write(&path, &junit::Suite(&report).to_string()),
                Format::Sarif => disk::write_json(&path, &sarif::log(&report)),
            }?;
            files.push(path);
        }
        Ok(SavedRun { report, directory: self.path.clone(), files })
    }

    /// Ids, and the names of tools and identities, come from the user's own file, and stay as they are.
    fn redact(&self, report: &mut Report) {
        let redact = |text: &mut String| *text = self.redactor.text(text);
        for finding in &mut report.findings {
            redact(&mut finding.title);
            if let Some(remediation) = &mut finding.remediation {
                redact(remediation);
            }
            finding.expected = self.redactor.value(&finding.expected);
            finding.observed = self.redactor.value(&finding.observed);
        }
        for invocation in &mut report.invocations {
            if let Some(error) = &mut invocation.error {
                redact(error);
            }
            if let Some(version) = &mut invocation.protocol_version {
                redact(version);
            }
        }
        for note in &mut report.notes {
            redact(note);
        }
        redact(&mut report.name);
    }
}
