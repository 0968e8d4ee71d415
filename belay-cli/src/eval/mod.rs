//! Plays fault scenarios against the REST service, over loopback sockets.
//!
//! A scenario is judged by what its client was told and what its upstream received, and never by the ledger.

mod client;
mod play;
mod report;
mod service;
mod suite;
mod upstream;

use std::io;
use std::time::Instant;

pub(crate) use self::report::{Finding, Report};
pub(crate) use self::suite::Suite;
use crate::{Result, invalid};

impl Suite {
    /// If the future is dropped, nothing is left running or on disk.
    pub(crate) async fn run(&self) -> Result<Report> {
        let (began, mut results) = (Instant::now(), Vec::new());
        for scenario in &self.scenarios {
            let began = Instant::now();
            results.push(Finding::of(scenario, play::play(scenario).await?, began.elapsed()));
        }
        Ok(Report::of(self, results, began.elapsed()))
    }
}

fn no_room(error: io::Error) -> belay::Error {
    invalid(format!("cannot serve on loopback ({error}); check the limits on threads and open files"))
}
