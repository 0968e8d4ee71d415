//! What a host asks for. Each operation is a job that a [`Machine`](crate::machine::Machine) runs.
//!
//! The two main ones are [`govern`], which makes a call, and [`rewind`], which takes a session back. Both build on
//! [`step`], the life of one call. Each module imports only from those that are listed before it.

pub(crate) mod approval;
pub(crate) mod halting;
pub(crate) mod inspect;
pub(crate) mod pin;
pub(crate) mod registry;
pub(crate) mod rotate;
pub(crate) mod search;

pub(crate) mod step;

pub(crate) mod rewind;

pub(crate) mod govern;
pub(crate) mod redo;

pub(crate) mod mend;

pub(crate) mod lifecycle;
pub(crate) mod resolve;

pub(crate) mod named;

pub(crate) mod erase;
