//! Runs a job against a store that other processes write to, and that may fail.
//!
//! A driver talks to a [`Machine`] in [`Action`]s and [`Input`]s. The machine talks to its [`Job`] through a [`Cx`].
//! This layer knows nothing of what a job is for.

mod action;
pub(crate) mod activity;
mod assembly;
mod awaited;
mod context;
mod draft;
mod fairness;
mod handle;
mod job;
mod journal;
pub(crate) mod keys;
mod once;
mod pages;
mod runner;
mod slot;
mod sweep_lock;
mod values;

pub use self::action::{Action, Input};
pub(crate) use self::awaited::{Awaited, Carrying};
pub(crate) use self::context::Cx;
pub(crate) use self::draft::Draft;
pub(crate) use self::handle::{CommitStatus, DispatchReply, DurableIntent, Handle, ReadReply};
pub(crate) use self::job::{CancelSafety, Job, PollResult};
pub use self::journal::Journal;
pub(crate) use self::journal::{ReadLink, read_link};
pub(crate) use self::once::{CommitOnce, from_fn, once};
pub(crate) use self::pages::{EventPages, LINKS_PER_PAGE, LinkPages, RecordPages, Scan, SessionPages};
pub use self::runner::Machine;
pub(crate) use self::slot::Slot;
