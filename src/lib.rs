//! Makes an AI agent's tool calls declared, previewable, gated and reversible.
//!
//! Contracts say what each tool does and how to undo it. Policy allows, pauses or denies each call, and people
//! approve. Rewind takes a session back and says what it could not. A hash-chained ledger records all of it.
//!
//! ```
//! use belay::{Call, ContractSet, Governor, Principal, Rewind, Tools, Value, json};
//!
//! const CONTRACTS: &str = r#"
//! belay_contract: "0.2"
//! tool: book
//! reversibility: reversible
//! effects: [{ type: create, resource: booking, count: 1 }]
//! undo: { tool: cancel, args: { id: $result.id } }
//! "#;
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), belay::Error> {
//! let tools = Tools::new()
//!     .mutation("book", |_: Value| async { Ok(json!({ "id": 7 })) })
//!     .mutation("cancel", |args: Value| async move { Ok(format!("cancelled {}", args["id"])) });
//! let governor = Governor::builder().contracts(ContractSet::from_yaml(CONTRACTS)?).transport(tools).build()?;
//!
//! let session = governor.start(Principal::new("travel-bot")?).await?;
//! let outcome = session.govern(Call::new("book", json!({ "hotel": "Alpina" }))).await?;
//! assert_eq!(outcome.to_json()["result"]["id"], 7);
//!
//! let report = governor.operator(Principal::new("dana")?).rewind(session.id(), Rewind::all()).await?;
//! assert!(report.is_fully_rewound());
//! # Ok(())
//! # }
//! ```
//!
//! # Where to look
//!
//! | To | Start at |
//! |---|---|
//! | Set up | [`Governor`], with a [`ContractSet`], a [`Policy`] and [`Tools`] |
//! | Write tools and their contracts in Rust | [`tools`] |
//! | Make an agent's calls | [`Session::govern`], which takes a [`Call`] and gives an [`Outcome`] |
//! | Run the tools yourself | [`permit`] |
//! | Approve, rewind, halt or look back | [`Operator`] |
//! | Take a rewind back | [`redo`] |
//! | Follow what happens, in any process | [`watch`] |
//! | Test a policy or an undo | [`testing`] |
//! | Search the ledger, or take data out of it | [`search`] and [`erasure`] |
//! | Go on after a restart | [`Governor::unfinished`] and [`Governor::resume`] |
//! | Serve many callers | [`Sessions`] |
//! | Prove what happened | [`Governor::verify`], [`Operator::export`] and [`verify_bundle_file`] |
//! | Keep the ledger | `belay-sqlite`, `belay-postgres`, or a [`Store`] of your own, with [`store::sql`] |
//! | Reach tools elsewhere | `belay-rmcp-adapter`, `belay-http`, or a [`Transport`] of your own |
//! | Read input as strictly as Belay does | [`parse_json`], [`read_file`] and [`read_text`] |
//!
//! The feature `files` adds `Files`, for byte-exact snapshots and restores. The feature `conformance` adds the suite
//! that checks an implementation against the specification. The feature `tower` adds a layer that governs a
//! service. The manual is this package's `docs` folder.

mod catalog;
#[cfg(feature = "conformance")]
pub mod conformance;
mod disk;
mod driver;
pub mod erasure;
mod evidence;
#[cfg(feature = "files")]
mod files;
mod governor;
mod host;
mod keys;
mod load;
mod news;
mod operator;
pub mod permit;
mod random;
pub mod redo;
mod registry;
mod router;
pub mod search;
mod session;
pub mod sessions;
pub mod since;
pub mod store;
mod telemetry;
pub mod testing;
mod timeout;
pub mod tools;
#[cfg(feature = "tower")]
pub mod tower;
mod transport;
pub mod watch;

/// For implementing [`Store`] and [`Transport`].
pub use async_trait::async_trait;
pub use belay_core::{
    Approval, ApprovalId, ApprovalState, Basis, BranchStep, Call, CallError, CaptureChange, Check, Class, Code,
    ContractSet, Counterfactual, Decision, Difference, Dimension, Divergence, Done, Effect, EffectType, Error, Escaped,
    Explanation, Fault, HaltOrder, Limits, LoggedStep, Money, Outcome, Pending, PinnedTool, Plan, PlanId, Policy,
    Principal, Problem, Quantity, Reply, Report, Request, Resolution, Reversibility, Rewind, SealingKey, SessionId,
    Source, StepData, StepReport, StepStatus, Summary, Timestamp, ToolInfo, Verdict, Verification, WhatIf,
};
pub use belay_core::{
    BundleFault, BundleStatement, BundleVerification, Checkpoint, Export, PublicKey, SigningKey, verify_bundle,
};
pub use belay_core::{Intervention, PlannedCall, Reason};
pub use belay_core::{
    ListedTool, Operation, RecordedCall, Reference, RegisteredTool, Registration, Registry, Replay, RequestId,
    SchemaIssue, Server, SessionName, TakeUp,
};
pub use belay_core::{Owner, Unconfirmed, exact, named, oversized_integer, parse_json, yaml};
pub use evidence::{load_checkpoint, verify_bundle_file};
#[cfg(feature = "files")]
pub use files::Files;
pub use governor::{Builder, Governor};
pub use keys::{create_signing_key, load_or_create_sealing_key, load_public_key, load_sealing_key, load_signing_key};
pub use load::{load_contracts, load_policy, read_file, read_text};
pub use operator::Operator;
pub use random::new_request_id;

#[doc(no_inline)]
pub use serde_json::{Value, json};
pub use session::Session;
pub use sessions::Sessions;
pub use store::{MemoryStore, Store};
pub use tools::Tools;
pub use transport::Transport;
