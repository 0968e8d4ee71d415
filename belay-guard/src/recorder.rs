//! Records a run of a contract: its directory, its reports, its receipt and its row in the history.

use std::path::Path;

use serde_json::Value;

use crate::contract::Contract;
use crate::error::Result;
use crate::redact::Redactor;
use crate::report::{Report, RunDirectory, SavedRun};

/// Where finishing puts the listed tools.
pub(crate) const INVENTORY: &str = "tool-inventory.json";

pub(crate) struct Recorder<'a> {
    contract: &'a Contract,
    lab_mode: bool,
    pub(crate) directory: RunDirectory,
    /// The run adds its findings, invocations and notes, as they are. Finishing redacts them.
    pub(crate) report: Report,
}

impl<'a> Recorder<'a> {
    /// Makes the directory, and notes in the history that the run has begun.
    pub(crate) async fn begin(contract: &'a Contract, output: &Path, _database: &Path, lab_mode: bool) -> Result<Self> {
        let (server, path) = (&contract.server, contract.source.path.display().to_string());
        let directory = RunDirectory::create(output, Redactor::of(contract))?;
        let mut report = Report::begin(&directory, server.target(), server.transport.name(), path);
        (report.name, report.notes) = (server.name.clone(), contract.warnings().into());
        Ok(Self { contract, lab_mode, directory, report })
    }

    /// Writes all files and closes the history's row. `tools` are as the server listed them, if it did.
    pub(crate) async fn finish(self, tools: Option<&[Value]>) -> Result<SavedRun> {
        if let Some(tools) = tools {
            self.directory.write_json(INVENTORY, &tools.into())?;
        }
        self.directory.save(self.report, &self.contract.reports.formats)
    }
}
