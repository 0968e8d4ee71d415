//! A token bucket that starts full and refills continuously, in whole numbers.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::time::Timestamp;
use crate::policy::Rate;

/// A token bucket, kept as how far it is from full. The default is a full bucket, so a bucket that has filled up again
/// need not be stored.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Bucket {
    /// How far the bucket was from full at the time `at`. Taking a token adds [`Rate::debt_per_token`], and each
    /// microsecond subtracts `Rate::tokens`. With these units, no refill has to be rounded.
    debt: u64,
    /// When a token was last taken. It never decreases, so a clock that steps back and forth earns no tokens.
    at: Timestamp,
}

impl Rate {
    /// Returns the debt that taking one token adds.
    fn debt_per_token(&self) -> u64 {
        u64::try_from(self.every.as_micros()).unwrap_or(u64::MAX)
    }

    fn time_to_repay(&self, debt: u64) -> Duration {
        Duration::from_micros(debt.div_ceil(self.tokens))
    }
}

impl Bucket {
    /// Returns the bucket with one token less, or the wait for the next whole one.
    pub(crate) fn take(self, rate: &Rate, now: Timestamp) -> Result<Self, Duration> {
        let elapsed = u64::try_from(self.at.until(now).as_micros()).unwrap_or(u64::MAX);
        let refilled = self.debt.saturating_sub(elapsed.saturating_mul(rate.tokens));
        let debt = refilled.saturating_add(rate.debt_per_token());
        let debt_max = rate.debt_per_token().saturating_mul(rate.burst);
        if debt > debt_max {
            // If the clock has stepped back, the refill starts only once it has caught up.
            return Err(super::hint(now.until(self.at) + rate.time_to_repay(debt - debt_max)));
        }
        Ok(Self { debt, at: self.at.max(now) })
    }

    pub(super) fn give_back(&mut self, rate: &Rate) {
        self.debt = self.debt.saturating_sub(rate.debt_per_token());
    }

    pub(crate) fn full_at(&self, rate: &Rate) -> Timestamp {
        self.at.plus(rate.time_to_repay(self.debt))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::id::Entropy;

    /// The model ticks through each millisecond, and keeps its level in parts of a token.
    #[test]
    fn a_bucket_agrees_with_a_model_that_ticks() {
        for seed in 0..200 {
            let mut entropy = Entropy::new([seed; 32]);
            let mut below = |bound: u64| entropy.version() % bound;
            let tokens = 1 + below(5);
            let parts = 1 + below(60);
            let burst = 1 + below(6);
            let rate = Rate { tokens, every: Duration::from_millis(parts), burst };
            let mut bucket = Bucket::default();
            let mut level = burst * parts;
            let mut now = 10_000;
            let mut latest = 0;
            for _ in 0..300 {
                now = now + below(16) - 5;
                let time = Timestamp::from_micros(now as i64 * 1_000);
                let refilled = (latest..now).fold(level, |level, _| (level + tokens).min(burst * parts));
                match bucket.take(&rate, time) {
                    Ok(taken) => {
                        assert!(refilled >= parts, "seed {seed}: a token too many");
                        bucket = taken;
                        level = refilled - parts;
                        latest = latest.max(now);
                    }
                    Err(wait) => {
                        assert!(refilled < parts, "seed {seed}: a token too few");
                        assert!(bucket.take(&rate, time.plus(wait)).is_ok(), "seed {seed}: the hint is short");
                        let sooner = time.plus(wait - Duration::from_millis(1));
                        assert!(bucket.take(&rate, sooner).is_err(), "seed {seed}: the hint is long");
                    }
                }
            }
        }
    }
}
