//! Counts a session's rate-limited calls, so that any number of them costs one event a second.

use std::time::Duration;

use crate::base::time::Timestamp;

const SPACING: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(crate) struct ThrottleCounter {
    unrecorded: u64,
    /// When the latest event was written, or is going to be.
    booked: Timestamp,
}

impl ThrottleCounter {
    /// Counts a refusal. Returns how long until its machine must write the event, unless another will.
    pub(crate) fn count(&mut self, now: Timestamp) -> Option<Duration> {
        self.unrecorded += 1;
        self.booked = match now.until(self.booked) {
            Duration::ZERO => now.max(self.booked.plus(SPACING)),
            ahead if ahead <= 2 * SPACING => return None,
            // The clock has stepped back.
            _ => now,
        };
        Some(now.until(self.booked))
    }

    pub(crate) fn take(&mut self) -> u64 {
        std::mem::take(&mut self.unrecorded)
    }
}
