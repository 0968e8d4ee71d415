//! All tests of this crate that use it from outside, in one binary.

#![allow(clippy::unwrap_used, clippy::panic)]

mod contracts;
mod hosts;
mod monitoring;
#[cfg(unix)]
mod probing;
mod proving;
mod tenants;
