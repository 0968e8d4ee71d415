//! How often a call is tried, and the pause before each retry.

use std::time::Duration;

/// A contract's `retry`: exponential backoff. The default makes no retries.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Retry {
    /// How many attempts may follow the first.
    pub(crate) retries_max: u32,
    pub(crate) initial_delay: Duration,
    pub(crate) maximum_delay: Duration,
}

impl Retry {
    /// Full jitter: any time up to a ceiling that doubles with each retry made so far.
    pub(crate) fn delay(&self, retries: u32, random: u64) -> Duration {
        let ceiling = self.initial_delay.saturating_mul(2u32.saturating_pow(retries)).min(self.maximum_delay);
        Duration::from_micros((u128::from(random) % (ceiling.as_micros() + 1)) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::id::Entropy;

    #[test]
    fn delays_spread_evenly_below_a_ceiling_that_doubles() {
        let [initial_delay, maximum_delay] = [100, 1_000].map(Duration::from_millis);
        let retry = Retry { retries_max: 9, initial_delay, maximum_delay };
        let mut entropy = Entropy::new([1; 32]);
        for (retries, ceiling) in [(0, 100), (1, 200), (3, 800), (4, 1_000), (u32::MAX, 1_000)] {
            let mut quarters = [0; 4];
            for _ in 0..2_000 {
                let micros = retry.delay(retries, entropy.version()).as_micros();
                quarters[(micros * 4 / (ceiling * 1_000 + 1)) as usize] += 1;
            }
            assert!(quarters.iter().all(|count| (400..600).contains(count)), "{retries}: {quarters:?}");
        }
    }
}
