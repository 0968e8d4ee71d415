//! The specification's levels of conformance.

use serde::Serialize;

/// How much of the specification to check. Each level includes those before it.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[non_exhaustive]
pub enum Level {
    /// Contracts, and a record of each call.
    L1,
    /// Plans, policy and approvals.
    L2,
    /// Durable steps, verification and rewind.
    L3,
}
