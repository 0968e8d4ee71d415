//! What a session is in memory: the host's rules, the fold of its events, redaction, buckets and circuits.
//!
//! Nothing here asks for I/O.

pub(crate) mod access;
pub(crate) mod approvals;
pub(crate) mod fact;
pub(crate) mod false_reads;
pub(crate) mod known_secrets;
pub(crate) mod listing;
pub(crate) mod local;
pub(crate) mod open;
pub(crate) mod owner;
pub(crate) mod recorded_step;
pub(crate) mod reliability;
pub(crate) mod rules;
pub(crate) mod secret;
pub(crate) mod state;
pub(crate) mod state_snapshot;
