//! What one process remembers of a session that is not in its ledger.

use super::known_secrets::KnownSecrets;
use crate::session::reliability::ThrottleCounter;

/// It saves work, and no decision's safety rests on it.
#[derive(Debug)]
pub(crate) struct LocalState {
    /// The version of the record of halts that last left the session free, or `None` if that has to be read. A commit
    /// that expects a stale version conflicts.
    pub(crate) halt_version: Option<u64>,
    pub(crate) throttle_counter: ThrottleCounter,
    pub(crate) secrets: KnownSecrets,
}

impl Default for LocalState {
    /// Nearly always there is no halt, and so no record, which is version 0.
    fn default() -> Self {
        Self { halt_version: Some(0), throttle_counter: ThrottleCounter::default(), secrets: KnownSecrets::default() }
    }
}
