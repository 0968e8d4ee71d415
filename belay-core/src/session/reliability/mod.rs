//! The token buckets and circuit breakers of a host.
//!
//! A [`Bucket`] and a [`Circuit`] have no clock, and take the time as an argument. [`Controls`] holds the buckets and
//! circuits that all of a host's sessions share.

mod bucket;
mod circuit;
mod controls;
mod throttle_counter;

use std::time::Duration;

pub(crate) use self::bucket::Bucket;
use self::circuit::Circuit;
pub(crate) use self::circuit::Health;
pub(crate) use self::controls::{CircuitPermit, Controls};
pub(crate) use self::throttle_counter::ThrottleCounter;

/// Clamps a wait for use as `retry_after`. A caller that is told to wait for no time would retry in a busy loop.
pub(crate) fn hint(wait: Duration) -> Duration {
    wait.clamp(Duration::from_millis(1), Duration::from_secs(300))
}
