#![doc = include_str!("../README.md")]

mod driver;
#[cfg(feature = "files")]
mod files;
mod governor;
mod host;
mod load;
mod operator;
mod session;
pub mod store;
mod tools;
mod transport;

/// For implementing [`Store`] and [`Transport`].
pub use async_trait::async_trait;
pub use belay_core::{
    Approval, ApprovalId, ApprovalState, Basis, Call, CallError, Change, Check, Class, Code, ContractSet, Decision,
    Difference, Dimension, Done, Effect, EffectType, Error, Escaped, Explanation, Fault, Limits, LoggedStep, Money,
    Outcome, Pending, PinnedTool, Plan, PlanId, Policy, Principal, Problem, Quantity, Reply, Report, Request,
    Resolution, Reversibility, Rewind, SessionId, Source, Status, StepData, StepReport, Summary, Timestamp, ToolInfo,
    Verdict, Verification,
};
#[cfg(feature = "files")]
pub use files::Files;
pub use governor::{Builder, Governor};
pub use load::{load_contracts, load_policy};
pub use operator::Operator;
#[doc(no_inline)]
pub use serde_json::{Value, json};
pub use session::Session;
pub use store::{MemoryStore, Store};
pub use tools::Tools;
pub use transport::Transport;
