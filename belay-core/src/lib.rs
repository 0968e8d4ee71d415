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
//! assert_eq!(commit.append.as_ref().map(|append| append.head.count), Some(1));
//! // A real driver stores the commit durably here.
//! assert!(matches!(machine.advance(&mut journal, now, Input::Ready), Action::Answer(Ok(_))));
//! # Ok::<(), belay_core::Error>(())
//! ```
//!
//! The `sans_io` example is a whole driver.
//!
//! # Features
//!
//! All five are on by default. With `default-features = false`, this crate builds from under 50 crates. A build that
//! lacks a feature refuses what needs it, with an error that names the feature. It skips no check, and nothing
//! that would be sealed is stored in the clear.
//!
//! | Feature | What it adds | Without it |
//! |---|---|---|
//! | `evidence` | Signed bundles and checkpoints | Their types and functions do not exist. [`Machine::verify`] still checks a ledger. |
//! | `schemas` | JSON Schema | A contract or a tool that has a schema is refused, and there is no `file_schema`. |
//! | `sealing` | Encryption of secrets | A [`SealingKey`] is refused, and so is a call whose undo needs a secret. Other secrets are redacted, as by any host that has no key: after a resume, copies of earlier ones are not recognised. |
//! | `time-zones` | The time zone database | A policy that has a `timezone` is refused. Quiet hours go by UTC. |
//! | `yaml` | YAML and UTF-16 files | Contracts and policies must be JSON in UTF-8, and their errors give a path but no line. |

// A few helpers serve only one feature. The full build finds what nothing uses, which spares each of them a `cfg`.
#![cfg_attr(not(all(feature = "evidence", feature = "schemas", feature = "yaml")), allow(dead_code, unused_imports))]

// The layers, from the bottom. Each imports only from those before it; `tests/core/layers.rs` checks that.
// The blank lines keep rustfmt from sorting them.
mod base;

mod model;

mod lang;

mod ledger;

mod contract;

mod policy;

mod session;

mod machine;

mod records;

mod exec;

mod ops;

mod audit;

#[cfg(feature = "bench")]
#[doc(hidden)]
pub mod bench;
#[cfg(test)]
mod fuzz;

pub use audit::counterfactual::{BranchStep, Counterfactual, Divergence, WhatIf};
#[cfg(feature = "evidence")]
pub use audit::evidence::{
    BundleFault, BundlePart, BundleStatement, BundleVerification, Checkpoint, Export, PublicKey, SigningKey,
    verify_bundle,
};
pub use audit::verify::{Check, Fault, Verification};
pub use base::difference::Difference;
pub use base::digest::Digest;
pub use base::effect::{Basis, Effect, EffectType, Money, Quantity, Reversibility};
pub use base::error::{Code, Error, SchemaIssue};
pub use base::escape::Escaped;
pub use base::id::{ApprovalId, PlanId, RequestId, SessionId};
pub use base::json::canonical_json;
pub use base::limits::Limits;
pub use base::principal::Principal;
pub use base::reference::Reference;
pub use base::strict::{oversized_integer, parse_json};
pub use base::time::Timestamp;
pub use contract::ContractSet;
pub use lang::expr::Functions;
pub use lang::source::Source;
pub use lang::source::yaml;
pub use lang::sql;
pub use machine::{Action, Input, Journal, Machine};
pub use model::call::{Call, Operation, Plan};
pub use model::call_error::{CallError, Reason};
pub use model::origin::Purpose;
pub use model::outcome::{Done, Outcome, Pending, Problem};
pub use model::report::{Class, Intervention, PlannedCall, Report, StepReport};
pub use model::server::Server;

pub use model::tool::{Attachment, Reply, Request, ToolInfo};
pub use model::verdict::{ApprovalState, Dimension, Explanation, Verdict};
pub use ops::approval::{Decision, Handover};
pub use ops::govern::Replay;
pub use ops::inspect::{CaptureChange, LoggedStep, RecordedCall, StepData, Summary, TakeUp};
pub use ops::named::SessionName;
pub use ops::pin::PinnedTool;
pub use ops::registry::{RegisteredTool, Registration, Registry};
pub use ops::resolve::Resolution;
pub use ops::rewind::Rewind;
pub use policy::{Policy, Unconfirmed};
pub use records::approval::Approval;
pub use records::halt::HaltOrder;
pub use session::fact::Fact;
pub use session::listing::ListedTool;
pub use session::owner::Owner;
pub use session::recorded_step::StepStatus;
pub use session::rules::{Catalog, Rules};
pub use session::secret::SealingKey;

/// Taking users' data out of a ledger, which still verifies afterwards.
pub mod erasure {
    pub use crate::ops::erase::{Erasure, Kept, Selection, SessionErasure};
    pub use crate::records::erasures::ErasureRecord;
}

/// Several servers behind one host, each with a name. The tool `write_file` of the server `docs` is `docs__write_file`.
pub mod named {
    pub use crate::base::server_name::{check_name, is_reserved, qualify, split};
}

/// For a host that runs tools itself, between [`Machine::begin`] and [`Machine::finish`].
pub mod permit {
    pub use crate::base::permit_id::PermitId;
    pub use crate::ops::govern::{Begun, Permit};
}

/// Taking a session's last rewind back.
pub mod redo {
    pub use crate::ops::redo::{Redo, RedoClass, RedoReport, RedoStep};
}

/// Following what happens in all the sessions of a ledger.
pub mod watch {
    pub use crate::ops::search::watch::{Batch, Cursor, Event, EventKind};
}

/// Finding steps, sessions and approvals across a ledger, a page at a time.
pub mod search {
    pub use crate::ops::search::{Found, FoundSession, FoundStep, Query};
}

/// JSON that keeps the order of its keys and all of its digits, for transports and fronts that pass values on.
pub mod exact {
    pub use crate::base::exact::{Json, Number, Object, Text};
}

/// What passes between the core and a store. A store keeps these bytes and interprets none of them.
pub mod store {
    pub use crate::exec::content::{ContentReader, ContentWriter};
    pub use crate::ledger::EventView;
    pub use crate::model::store::{
        Append, Blob, Change, Commit, Head, Listed, Page, Record, Removal, StoreError, Write,
    };
}
