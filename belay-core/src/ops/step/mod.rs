//! The life of one call, split at its intent.
//!
//! - [`Begin`] goes from the request to the durable intent. It asks the [`Gate`], and for a call that is not to be
//!   dispatched, such as a read or a refusal, it records the outcome itself.
//! - [`Execution`] dispatches the call, and deals with retries and with answers that are late or lost.
//! - If the host runs the tool, the call ends for now with a [`Delegation`], and goes on with the host's reply.
//! - [`Finish`](finish::Finish) goes from the reply to the recorded outcome.
//!
//! A mutation whose tool answers in time costs two commits, as does a [metered read](read::MeteredRead). Any other call
//! costs one.

mod access;
mod begin;
mod dedup;
mod dry_run;
mod execution;
mod finish;
mod gate;
mod mutation;
mod narrow;
mod paths;
mod permit;
mod prepared;
mod read;
mod recover;
mod redo_of;
mod settle;
mod standing;

pub(crate) use self::access::resolve_tool;
pub(crate) use self::begin::{Answer, Begin, BeginResult};
pub(crate) use self::execution::{Executed, Execution};
pub(crate) use self::gate::{Disposition, Gate, GateMode};
pub(crate) use self::mutation::{Acknowledgement, Mutation, Occasion};
pub(crate) use self::recover::Recovery;

pub(crate) use self::permit::{DelegatedRead, Delegation, Work};
pub(crate) use self::redo_of::RedoOf;
