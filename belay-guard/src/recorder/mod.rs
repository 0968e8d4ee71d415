//! Records a run of a contract: its directory, its reports, its receipt and its row in the history.

#[cfg(test)]
mod tests;

use std::path::Path;

use serde_json::Value;

use crate::contract::Contract;
use crate::error::Result;
use crate::history::History;

use crate::report::{Report, RunDirectory, SavedRun};
use crate::saved::receipt;

pub(crate) struct Recorder<'a> {
    contract: &'a Contract,
    lab_mode: bool,
    history: History,
    pub(crate) directory: RunDirectory,
    /// The run adds its findings, invocations and notes, as they are. Finishing redacts them.
    pub(crate) report: Report,
}

impl<'a> Recorder<'a> {
    /// Makes the directory, and notes in the history that the run has begun.
    pub(crate) async fn begin(contract: &'a Contract, output: &Path, database: &Path, lab_mode: bool) -> Result<Self> {
        let server = &contract.server;
        let path = contract.source.path.display().to_string();
        let mut history = History::open(database).await?;
        let directory = RunDirectory::create(output, contract.redactor())?;
        let mut report = Report::begin(directory.run_id(), server.target(), server.transport.name(), path);
        report.name = server.name.clone();
        report.notes = contract.warnings().into();
        history.begin(&report, &contract.source.sha256).await?;
        Ok(Self { contract, lab_mode, history, directory, report })
    }

    /// Writes all files and closes the history's row. `tools` are as the server listed them, if it did.
    /// Where identities were shown a tool differently, its definitions follow each other.
    pub(crate) async fn finish(self, tools: Option<&[Value]>) -> Result<SavedRun> {
        let Self { contract, lab_mode, mut history, directory, report } = self;
        let write_files = || {
            if let Some(tools) = tools {
                let first_of_each = receipt::by_name(tools).map(|definitions| definitions[0].clone()).collect();
                directory.write_json(RunDirectory::INVENTORY, &first_of_each)?;
            }
            let saved = directory.save(report, &contract.reports.formats)?;
            receipt::write(&saved, contract, lab_mode, tools, directory.redactor())?;
            Ok(saved)
        };
        let saved: Result<SavedRun> = write_files();
        let closed = match &saved {
            Ok(saved) => history.finish(&saved.report).await,
            Err(_) => history.abandon(directory.run_id()).await,
        };
        history.close().await;
        let saved = saved?;
        closed?;
        Ok(saved)
    }
}
