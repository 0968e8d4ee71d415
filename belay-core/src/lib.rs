//! Belay's decisions, without I/O.

mod digest;
mod error;
mod id;
pub mod store;
mod time;
mod tool;

pub use digest::Digest;
pub use error::{Code, Error};
pub use id::{ApprovalId, PlanId, Principal, SessionId};
pub use time::Timestamp;
pub use tool::{CallError, Request, ToolInfo};
