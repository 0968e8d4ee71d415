//! Plays fault scenarios against the REST service, over loopback sockets.
//!
//! A scenario is judged by what its client was told and what its upstream received, and never by the ledger.

mod classify;
mod client;
mod play;
mod report;
mod service;
mod suite;
mod upstream;

use std::time::Instant;

pub(crate) use self::report::{ScenarioReport, SuiteReport};
pub(crate) use self::suite::Suite;
use crate::result::Result;

impl Suite {
    /// If the future is dropped, nothing is left running or on disk.
    pub(crate) async fn run(&self) -> Result<SuiteReport> {
        let began = Instant::now();
        let mut results = Vec::new();
        for scenario in &self.scenarios {
            let began = Instant::now();
            results.push(ScenarioReport::of(scenario, play::play(scenario).await?, began.elapsed()));
        }
        Ok(SuiteReport::of(self, results, began.elapsed()))
    }
}
