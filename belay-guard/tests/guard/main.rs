//! All tests of this crate that use it from outside, in one binary.

mod contracts;
mod hosts;
#[cfg(unix)]
mod probing;
mod monitoring;
mod tenants;
