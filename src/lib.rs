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
    Approval, ApprovalId, ApprovalState, Basis, Call, CallError, Check, Class, Code, ContractSet, Decision, Difference,
    Dimension, Done, Effect, EffectType, Error, Explanation, Fault, Limits, Money, Outcome, Pending, Plan, PlanId,
    Policy, Principal, Problem, Quantity, Reply, Report, Request, Reversibility, Rewind, SessionId, Source, StepReport,
    Timestamp, ToolInfo, Verdict, Verification,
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
