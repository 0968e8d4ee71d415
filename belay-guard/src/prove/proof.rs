//! The verdicts of a run, in words and as Guard's reports.

use std::fmt;
use std::path::Path;

use belay::{Error, Escaped, Timestamp, Value, json};
use serde::Serialize;
use url::Url;

use super::difference::{ViewDifference, brief};
use crate::redact::Redactor;
use crate::report::{Assessment, Finding, Format, Report, RunDirectory, SavedRun, Status};

/// What a run has shown of each contract.
#[derive(Clone, Debug)]
#[must_use]
pub struct Proof {
    pub(super) contracts: Vec<Judged>,
    pub(super) started_at: Timestamp,
    /// What it takes to repeat the run.
    pub(super) settings: String,
}

/// What a run has shown of one contract. It displays as the reason, and for a refutation as more lines
/// with the calls and the difference, all safe for a terminal.
#[derive(Clone, Debug, Serialize)]
pub struct Judged {
    pub(super) tool: String,
    pub(super) verdict: Verdict,
    pub(super) reason: String,
    /// `None` if there is nothing to test, and so no finding.
    #[serde(skip)]
    pub(super) status: Option<Status>,
    #[serde(flatten)]
    pub(super) refutation: Option<Refutation>,
}

/// Whether a contract held.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// Each of its samples was undone, and one had changed something. A read changed nothing.
    Proven,
    /// The reads showed a difference after a rewind.
    Refuted,
    /// Neither was seen.
    Untested,
}

/// A sequence of calls whose rewind left a difference.
#[derive(Clone, Debug, Serialize)]
pub(super) struct Refutation {
    pub(super) sequence: Vec<ReportedSample>,
    /// The call whose undo failed, counted from 1.
    pub(super) failed_call: usize,
    pub(super) differences: Vec<ViewDifference>,
    /// `None` if the rewind reported success.
    pub(super) rewind_said: Option<String>,
    /// It happened again on a fresh server.
    pub(super) repeated: bool,
    /// It does not happen with any one call left out.
    pub(super) smallest: bool,
}

/// A sample, as a report shows it.
#[derive(Clone, Debug, Serialize)]
pub(super) struct ReportedSample {
    pub(super) scene: usize,
    pub(super) sample: usize,
    pub(super) tool: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) args: Option<Value>,
}

impl Proof {
    /// Lists every contract of the set, by name.
    pub fn contracts(&self) -> &[Judged] {
        &self.contracts
    }

    /// It is a pass if every contract that has an undo is proven, and so is every read that has a sample.
    pub fn assessment(&self) -> Assessment {
        Assessment::of(self.contracts.iter().filter_map(|judged| judged.status))
    }

    /// Writes Guard's reports into a new directory under `output`. `server` is a command or a URL, of which
    /// the reports give only the file name or the origin. `contracts` is the file that findings point at.
    ///
    /// # Errors
    /// If the files cannot be written.
    pub fn save(&self, output: &Path, server: &str, contracts: &Path) -> Result<SavedRun, Error> {
        let directory = RunDirectory::create(output, Redactor::new([]))?;
        let (target, transport) = match Url::parse(server).ok().filter(Url::has_host) {
            Some(url) => (url.origin().ascii_serialization(), "streamable-http"),
            None => (format!("stdio:{}", Path::new(server).file_name().unwrap_or_default().display()), "stdio"),
        };
        let mut report = Report::begin(directory.run_id(), target, transport, contracts.display().to_string());
        report.command = "belay prove";
        report.started_at = self.started_at;
        report.notes.push(self.settings.clone());
        for judged in &self.contracts {
            match judged.status {
                Some(status) => report.findings.push(judged.finding(status)),
                None => report.notes.push(format!("`{}` is untested: {}.", judged.tool, judged.reason)),
            }
        }
        directory.save(report, &Format::ALL)
    }
}

impl Judged {
    /// Returns the contract's name: `tool`, or `tool@version`.
    pub fn tool(&self) -> &str {
        &self.tool
    }

    /// Returns the verdict.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// The id keeps the tool's spelling, since `a_b` and `A-B` may be two tools.
    fn finding(&self, status: Status) -> Finding {
        let title = format!("`{}` is {}: {}", self.tool, self.verdict, self.reason);
        let mut finding = Finding::new(format!("PROVE-{}", self.tool), "undo", title, status);
        finding.expected = "After a call and its rewind, the reads show what they showed before it.".into();
        finding.observed = json!(self);
        finding.remediation = match status {
            Status::Failed => {
                Some("Build the undo from a capture or the result, or add conditions that rule this case out.")
            }
            Status::Skipped => Some("Add a sample that changes something."),
            Status::Error => Some("Remove the cause, and prove again."),
            Status::Passed => None,
        }
        .map(String::from);
        finding
    }
}

impl fmt::Display for Judged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", Escaped(&self.reason))?;
        let Some(refutation) = &self.refutation else { return Ok(()) };
        let Refutation { sequence, failed_call, differences, rewind_said, repeated, smallest } = refutation;
        f.write_str(match (repeated, smallest) {
            (true, true) => "\nsmallest sequence:",
            (true, false) => "\nsequence, which may not be the smallest:",
            (false, _) => "\nsequence, seen once; the server keeps its state, and it could not be repeated:",
        })?;
        for (at, ReportedSample { sample, tool, args, .. }) in sequence.iter().enumerate() {
            let args = args.as_ref().map_or_else(|| format!("(sample {sample})"), |args| brief(&args.to_string()));
            write!(f, "\n  {}. {} {}", at + 1, Escaped(tool), Escaped(&args))?;
        }
        write!(f, "\nafter the rewind of call {failed_call}:")?;
        for difference in differences {
            write!(f, "\n  {}", Escaped(&difference.to_string()))?;
        }
        write!(f, "\nthe rewind reported {}", Escaped(rewind_said.as_deref().unwrap_or("success")))
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
