//! Tests an MCP server against a contract of how it must behave.

mod contract;
mod digest;
mod disk;
mod error;
mod history;
mod hosts;
pub mod prove;
mod recorder;
mod redact;
mod report;
mod saved;
mod yaml;

#[doc(no_inline)]
pub use belay::Error;
pub use contract::{Contract, expand_tenants};
pub use history::{PastRun, history};
pub use hosts::{HostDrift, HostSnapshot};
pub use report::{
    Assessment, Authorization, Coverage, Execution, Finding, Invocation, Report, SavedRun, Severity, Status,
};
pub use saved::RunComparison;
