//! A set of numbers, kept as its runs.

use serde::{Deserialize, Serialize};

/// The first and the last number of each run, in rising order.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub(crate) struct Ranges(Vec<(u64, u64)>);

impl Ranges {
    /// Takes numbers in rising order.
    pub(crate) fn of(numbers: impl IntoIterator<Item = u64>) -> Self {
        let mut runs: Vec<(u64, u64)> = Vec::new();
        for number in numbers {
            match runs.last_mut() {
                Some((_, last)) if *last + 1 == number => *last = number,
                _ => runs.push((number, number)),
            }
        }
        Self(runs)
    }

    pub(crate) fn contains(&self, number: u64) -> bool {
        self.0.get(self.0.partition_point(|(_, last)| *last < number)).is_some_and(|(first, _)| *first <= number)
    }

    pub(crate) fn count(&self) -> u64 {
        self.0
            .iter()
            .fold(0, |count, (first, last)| count.saturating_add(last.saturating_sub(*first)).saturating_add(1))
    }
}
