//! What calls and undo calls share: snapshots, their redaction, deadlines and retries.

pub(crate) mod capture_set;
pub(crate) mod redaction;
pub(crate) mod retry_state;
pub(crate) mod snapshot;
