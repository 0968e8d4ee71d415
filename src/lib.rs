#![doc = include_str!("../README.md")]

#[cfg(feature = "conformance")]
pub mod conformance;
mod disk;
mod driver;
mod evidence;
#[cfg(feature = "files")]
mod files;
mod governor;
mod host;
mod keys;
mod load;
mod operator;
mod registry;

mod session;
mod sessions;
pub mod store;
mod telemetry;
mod tools;
mod transport;

/// For implementing [`Store`] and [`Transport`].
pub use async_trait::async_trait;
pub use belay_core::Reason;
#[doc(hidden)]
pub use belay_core::oversized_integer;
pub use belay_core::{
    Approval, ApprovalId, ApprovalState, Basis, BranchStep, Call, CallError, Change, Check, Class, Code, ContractSet,
    Counterfactual, Decision, Difference, Dimension, Divergence, Done, Effect, EffectType, Error, Escaped, Explanation,
    Fault, HaltOrder, Limits, LoggedStep, Money, Outcome, Pending, PinnedTool, Plan, PlanId, Policy, Principal,
    Problem, Quantity, Reply, Report, Request, Resolution, Reversibility, Rewind, SealingKey, SessionId, Source,
    Status, StepData, StepReport, Summary, Timestamp, ToolInfo, Verdict, Verification, WhatIf,
};
pub use belay_core::{Checkpoint, Evidence, Failure, PublicKey, SigningKey, Statement, verify_bundle};
pub use belay_core::{
    Issue, ListedTool, Operation, RecordedCall, Reference, RegisteredTool, Registration, Registry, Replay, RequestId,
    SessionName, parse_json,
};
pub use evidence::{load_checkpoint, verify_bundle_file};
#[cfg(feature = "files")]
pub use files::Files;
pub use governor::{Builder, Governor};
pub use host::new_request_id;
pub use keys::{create_signing_key, load_or_create_sealing_key, load_public_key, load_sealing_key, load_signing_key};
pub use load::{load_contracts, load_policy, read_file, read_text};
pub use operator::Operator;

#[doc(no_inline)]
pub use serde_json::{Value, json};
pub use session::Session;
pub use sessions::Sessions;
pub use store::{MemoryStore, Store};
pub use tools::Tools;
pub use transport::Transport;
