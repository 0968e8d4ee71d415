//! A token bucket that starts full and refills continuously, in whole numbers.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::time::Timestamp;
use crate::policy::Rate;

/// The default is a full bucket, so one that has filled up again can be forgotten.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Bucket {
    /// What was missing at `at`. A microsecond gives back `Rate::tokens` of it.
    debt: u64,
    /// It never goes back, so a clock that steps back and forth adds nothing.
    at: Timestamp,
}

impl Rate {
    /// The debt that one token makes.
    fn price(&self) -> u64 {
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
        let debt = self.debt.saturating_sub(elapsed.saturating_mul(rate.tokens)).saturating_add(rate.price());
        match debt.saturating_sub(rate.price().saturating_mul(rate.burst)) {
            0 => Ok(Self { debt, at: self.at.max(now) }),
            excess => Err(super::hint(now.until(self.at) + rate.time_to_repay(excess))),
        }
    }

    pub(super) fn give_back(&mut self, rate: &Rate) {
        self.debt = self.debt.saturating_sub(rate.price());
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
            let (tokens, parts, burst) = (1 + below(5), 1 + below(60), 1 + below(6));
            let rate = Rate { tokens, every: Duration::from_millis(parts), burst };
            let (mut bucket, mut level, mut now, mut latest) = (Bucket::default(), burst * parts, 10_000, 0);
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
