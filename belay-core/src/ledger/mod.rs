//! The ledger's format: typed events, their canonical bytes, and the hash chain over them.

mod chain;
mod envelope;
pub(crate) mod event;
mod parts;
mod payload;

pub(crate) use self::chain::{Writer, extend};
pub(crate) use self::envelope::Envelope;
pub(crate) use self::event::{Entry, Event};
pub(crate) use self::parts::{Access, Meter, StepRef, Tally};
pub(crate) use self::payload::{BlobRef, Inline, Note, Payload, Stored};
