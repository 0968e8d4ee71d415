//! Counts a session's rate-limited calls, so that any number of them costs one event a second.

use std::time::Duration;

use crate::base::time::Timestamp;

const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

/// Batches a session's rate-limited calls into `calls_throttled` events.
#[derive(Debug, Default)]
pub(crate) struct ThrottleCounter {
    /// How many refusals no event has counted yet.
    unrecorded: u64,
    /// When the latest event was written, or is going to be.
    flush_at: Timestamp,
}

impl ThrottleCounter {
    /// Counts a refusal. Returns how long the refused call's machine must wait before it writes the event, or `None` if
    /// the machine of an earlier refusal is already waiting to write it.
    pub(crate) fn count(&mut self, now: Timestamp) -> Option<Duration> {
        self.unrecorded += 1;
        self.flush_at = match now.until(self.flush_at) {
            Duration::ZERO => now.max(self.flush_at.plus(FLUSH_INTERVAL)),
            ahead if ahead <= 2 * FLUSH_INTERVAL => return None,
            // The clock has stepped back.
            _ => now,
        };
        Some(now.until(self.flush_at))
    }

    /// Returns the count for the next event, and resets it.
    pub(crate) fn take(&mut self) -> u64 {
        std::mem::take(&mut self.unrecorded)
    }
}
