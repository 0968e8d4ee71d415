//! Tests an MCP server against a contract of how it must behave.

mod contract;
mod digest;
mod disk;
mod error;
mod history;
pub mod prove;
mod recorder;
mod redact;
mod report;
mod yaml;

#[doc(no_inline)]
pub use belay::Error;
pub use contract::Contract;
pub use history::{PastRun, history};
pub use report::{Assessment, Authorization, Coverage, Execution, Finding, Invocation, Report, SavedRun, Severity, Status};
