//! Deadlines, retries, rate limits and circuits.
//!
//! [`Bucket`], [`Circuit`] and [`Retry`] are given the time and a random number. [`Controls`] holds
//! the ones that all sessions of a host share, and an [`Effort`] applies them to one call. Undo calls,
//! reconcile reads and the captures after a call have no effort, so nothing here holds them back.

mod bucket;
mod circuit;
mod controls;
mod effort;
mod flood;
mod retry;

use std::time::Duration;

pub(crate) use self::bucket::{Bucket, Rate};
pub(crate) use self::circuit::Breaker;
use self::circuit::Circuit;
pub(crate) use self::controls::{Controls, Ticket};
pub(crate) use self::effort::{Effort, Role};
pub(crate) use self::flood::Flood;
pub(crate) use self::retry::Retry;

/// Makes a wait fit to pass on. A caller that is told to wait for no time would spin.
fn hint(wait: Duration) -> Duration {
    wait.clamp(Duration::from_millis(1), Duration::from_secs(300))
}
