//! What a host asks for. Each operation is a job that a [`Machine`](crate::machine::Machine) runs.
//!
//! [`step`] governs a call, and [`rewind`] takes a session back.

pub(crate) mod approval;
pub(crate) mod halting;
pub(crate) mod inspect;
pub(crate) mod lifecycle;
pub(crate) mod named;
pub(crate) mod pin;
pub(crate) mod registry;
pub(crate) mod rewind;
pub(crate) mod step;
