//! What calls and undo calls share: snapshots, their redaction, deadlines and retries.

pub(crate) mod effort;
pub(crate) mod redaction;
pub(crate) mod snapshot;
pub(crate) mod watch;
