//! Belay's decisions, without I/O: contracts, policy, approvals, rewind and the ledger.
//!
//! Most hosts use the `belay` crate, which drives this one on tokio. This crate is for hosts that do
//! their own I/O. It has no async, clock, randomness, file, socket or thread: time and seeds are
//! arguments, and the same inputs give the same bytes.
//!
//! Each operation is a [`Machine`]. It returns the next [`Action`] and is fed the [`Input`] that
//! came of it. This one starts a session:
//!
//! ```
//! use belay_core::{Action, ContractSet, Input, Journal, Limits, Machine, Policy, Principal, Rules, Timestamp};
//!
//! let rules = Rules::new(ContractSet::default(), Policy::default(), Limits::default(), 1)?;
//! let mut journal = Journal::new([7; 32]);
//! let mut machine = Machine::start(rules, Principal::new("support-bot")?);
//! let now = Timestamp::from_micros(1_700_000_000_000_000);
//!
//! let Action::Commit(commit) = machine.advance(&mut journal, now, Input::Ready) else { panic!() };
//! assert_eq!(commit.append.as_ref().map(|append| append.head.count), Some(2));
//! // A real driver stores the commit durably here.
//! assert!(matches!(machine.advance(&mut journal, now, Input::Ready), Action::Answer(Ok(_))));
//! # Ok::<(), belay_core::Error>(())
//! ```
//!
//! The `sans_io` example is a whole driver.

mod account;
mod approval;
#[cfg(feature = "bench")]
#[doc(hidden)]
pub mod bench;
mod call;
mod call_error;
mod claim;
mod contract;
mod counterfactual;
mod difference;
mod digest;
mod doubt;
mod effect;
mod error;
mod escape;
mod evidence;
mod expr;
mod fact;
mod false_reads;
#[cfg(test)]
mod fuzz;
mod halting;
mod id;
mod inspect;
mod json;
mod ledger;
mod limits;
mod listing;
mod machine;
mod named;
mod outcome;
mod overlap;
mod pin;
mod policy;
mod principal;
mod reference;
mod registry;
mod reliability;
mod rewind;
mod rules;
mod schema;
mod secret;
mod server;
mod session;
mod source;
#[doc(hidden)]
pub mod sql;
mod state;
mod step;
pub mod store;
mod strict;
mod suggest;
mod time;
mod tool;
mod verify;
mod watch;

pub use approval::{Approval, ApprovalState, Decision};
pub use call::{Call, Plan};
pub use call_error::{CallError, Reason};
pub use contract::{ContractSet, Reversibility};
pub use counterfactual::{BranchStep, Counterfactual, Divergence, WhatIf};
pub use difference::Difference;
pub use digest::Digest;
pub use effect::{Basis, Effect, EffectType, Money, Quantity};
pub use error::{Code, Error};
pub use escape::Escaped;
pub use evidence::{
    BundleFault, BundlePart, BundleStatement, BundleVerification, Checkpoint, Export, PublicKey, SigningKey,
    verify_bundle,
};
#[doc(hidden)]
pub use fact::Fact;
pub use halting::HaltOrder;
pub use id::{ApprovalId, PlanId, RequestId, SessionId};
pub use inspect::{CaptureChange, LoggedStep, RecordedCall, StepData, StepStatus, Summary, TakeUp};
pub use json::canonical_json;
pub use limits::Limits;
pub use listing::ListedTool;
pub use machine::{Action, Input, Journal, Machine};
pub use named::SessionName;
pub use outcome::{Done, Outcome, Pending, Problem};
pub use pin::PinnedTool;
#[doc(hidden)]
pub use policy::Unconfirmed;
pub use policy::{Dimension, Explanation, Operation, Policy, Verdict};
pub use principal::Principal;
pub use reference::Reference;
pub use registry::{RegisteredTool, Registration, Registry};
pub use rewind::{Class, Report, Rewind, StepReport};
pub use rules::{Catalog, Owner, Rules};
pub use schema::SchemaIssue;
pub use secret::SealingKey;
pub use server::Server;
pub use source::Source;
pub use step::{Replay, Resolution};
#[doc(hidden)]
pub use strict::{oversized_integer, parse_json};
pub use time::Timestamp;
pub use tool::{Reply, Request, ToolInfo};
pub use verify::{Check, Fault, Verification};
