//! The versioned records that span sessions, one file for each kind.
//!
//! A record changes by compare-and-swap, in the same commit as the events that it speaks of.

pub(crate) mod account;
pub(crate) mod approval;
pub(crate) mod attempts;
pub(crate) mod call_digest;
pub(crate) mod claim;
pub(crate) mod erasures;
pub(crate) mod halt;
pub(crate) mod overlap;
pub(crate) mod pin;
pub(crate) mod plan_token;
pub(crate) mod request_index;
pub(crate) mod session_secrets;
