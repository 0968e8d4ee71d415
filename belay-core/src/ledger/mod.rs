//! The ledger's format: typed events, the links that hold them, and the hash chain over those.
//!
//! A store keeps a session as lines, and each line is one [`Link`]. In format 2 a link is a whole commit. In format 1
//! it is one event, in the form that the specification gives. [`EventView`] turns the first form into the second.

pub(crate) mod chunks;
mod envelope;
pub(crate) mod event;
mod gaps;
mod link;
mod parts;
mod payload;
mod view;
mod writer;

pub(crate) use self::envelope::{Envelope, extend};
pub(crate) use self::event::{Entry, Event};
pub(crate) use self::gaps::Gaps;
pub(crate) use self::link::{Link, broken};
pub(crate) use self::parts::{Access, Meter, StepRef, Tally};
pub(crate) use self::payload::{BlobRef, ContentRef, Inline, Note, Payload, Stored};
pub use self::view::EventView;
pub(crate) use self::writer::LinkWriter;
