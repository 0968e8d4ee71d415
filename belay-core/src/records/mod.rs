//! The versioned records that span sessions. Each changes by compare-and-swap, in the commit of the step that it speaks of.

pub(crate) mod account;
pub(crate) mod attempts;
pub(crate) mod claim;
pub(crate) mod hashing;
pub(crate) mod overlap;
