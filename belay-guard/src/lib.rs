//! Tests an MCP server against a contract of how it must behave.
//!
//! Load a [`Contract`] and [`run`] it, or have a [`Monitor`] do so again and again. The manual is `docs/guard.md`.
//!
//! To get a contract, [`Draft`] one from a live server, and add identities from a spreadsheet with
//! [`expand_tenants`]. [`reach_target`] checks that its server answers, and [`history`] lists earlier runs.
//!
//! ```no_run
//! use belay_guard::{Contract, RunComparison, RunOptions};
//!
//! # async fn test() -> Result<(), belay_guard::Error> {
//! let run = belay_guard::run(&Contract::load("contract.yaml")?, &RunOptions::default(), std::future::pending()).await?;
//! let needs_review = RunComparison::new("reports/accepted", &run.directory)?.exit_code() != 0;
//! # Ok(())
//! # }
//! ```

mod baseline;
mod connect;
mod contract;
mod digest;
mod disk;
mod doctor;
mod draft;
mod error;
mod glob;
mod history;
mod hosts;
mod judge;
mod monitor;
mod observe;
mod paths;
mod probe;
pub mod prove;
mod recorder;
mod redact;
mod report;
mod run;
mod saved;

pub use baseline::{Baseline, BaselineDrift};
#[doc(no_inline)]
pub use belay::Error;
pub use contract::{Contract, expand_tenants};
pub use doctor::reach_target;
pub use draft::Draft;
pub use history::{PastRun, history};
pub use hosts::{HostDrift, HostSnapshot};
pub use monitor::{Cycle, Monitor};
pub use report::{
    Assessment, Authorization, Coverage, Execution, Finding, Invocation, Report, SavedRun, Severity, Status,
};
pub use run::{RunOptions, run};
pub use saved::RunComparison;
