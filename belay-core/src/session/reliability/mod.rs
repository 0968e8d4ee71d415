//! The token buckets and circuit breakers of a host.
//!
//! A [`Bucket`] and a [`Circuit`] are given the time. [`Controls`] holds the ones that all sessions share.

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

/// Makes a wait fit to pass on. A caller that is told to wait for no time would spin.
pub(crate) fn hint(wait: Duration) -> Duration {
    wait.clamp(Duration::from_millis(1), Duration::from_secs(300))
}
