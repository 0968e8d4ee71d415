//! Tests an MCP server against a contract of how it must behave.

mod baseline;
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
mod reach;
mod recorder;
mod redact;
mod report;
mod run;
mod saved;
mod yaml;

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
