//! What one principal has used lately, over all its sessions.
//!
//! It is kept by what was used and not by rule, so that editing a policy resets nothing. Charges
//! that are close in time are merged and dated by the latest, which bounds the size and errs towards
//! refusing.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::base::effect::Quantity;
use crate::base::time::Timestamp;
use crate::ledger::{Meter, Tally};

/// A charge counts for at most this fraction of a window too long.
const SLICES: u64 = 24;

/// Charges outlast their window by this, so that a host whose clock is ahead drops none too early.
const SKEW_SECONDS: u64 = 3_600;

const WINDOWS_MAX: usize = 8;

/// Only a clock that keeps stepping back gets this far.
const CHARGES_MAX: usize = 512;

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Budget(Vec<Line>);

#[derive(Clone, Debug, Deserialize, Serialize)]
struct Line {
    meter: Meter,
    /// Every window that some policy has on the meter, shortest first.
    windows: Vec<u64>,
    /// In the order of their last times.
    charges: Vec<Charge>,
}

/// The first and the last time in microseconds, and what was used between them.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
struct Charge(i64, i64, Quantity);

impl Budget {
    pub(crate) const EMPTY: &Self = &Self(Vec::new());

    pub(super) fn meters(&self) -> impl Iterator<Item = &Meter> {
        self.0.iter().map(|line| &line.meter)
    }

    /// A charge that is dated after `now` counts, so a clock that steps back frees nothing.
    pub(crate) fn used(&self, meter: &Meter, window: u64, now: Timestamp) -> Quantity {
        self.counted(|known| known == meter, window, now).map(|charge| charge.2).sum()
    }

    /// Returns when `amount` of what these meters hold will have left the window, if it ever will.
    pub(super) fn frees(
        &self,
        picks: impl Fn(&Meter) -> bool,
        amount: Quantity,
        window: u64,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let mut charges: Vec<_> = self.counted(picks, window, now).collect();
        charges.sort_by_key(|charge| charge.1);
        let mut freed = Quantity::default();
        let enough = charges.into_iter().find(|charge| {
            freed = freed + charge.2;
            freed >= amount
        });
        enough.map(|charge| leaves(charge, window))
    }

    fn counted(&self, picks: impl Fn(&Meter) -> bool, window: u64, now: Timestamp) -> impl Iterator<Item = &Charge> {
        let lines = self.0.iter().filter(move |line| picks(&line.meter));
        lines.flat_map(|line| &line.charges).filter(move |charge| now < leaves(charge, window))
    }

    pub(crate) fn charge(&mut self, tallies: &[Tally], now: Timestamp) {
        for Tally { meter, wanted, .. } in once_each(tallies) {
            if self.meters().all(|known| known != meter) {
                self.0.push(Line { meter: meter.clone(), windows: Vec::new(), charges: Vec::new() });
            }
            let Some(line) = self.line(meter) else { continue };
            line.capture_set(tallies.iter().filter(|tally| tally.meter == *meter).map(|tally| tally.window));
            let at = now.as_micros();
            line.charges.insert(line.charges.partition_point(|charge| charge.1 <= at), Charge(at, at, *wanted));
        }
        for line in &mut self.0 {
            line.compact(now);
        }
        self.0.retain(|line| !line.charges.is_empty());
    }

    /// Gives back what was charged at that time. If it has been dropped since, nothing else is.
    pub(crate) fn refund(&mut self, tallies: &[Tally], charged_at: Timestamp) {
        for Tally { meter, wanted, .. } in once_each(tallies) {
            let Some(line) = self.line(meter) else { continue };
            let holds = |charge: &&mut Charge| (charge.0..=charge.1).contains(&charged_at.as_micros());
            if let Some(charge) = line.charges.iter_mut().filter(holds).find(|charge| charge.2 >= *wanted) {
                charge.2 = charge.2.minus(*wanted);
            }
        }
    }

    /// Returns when none of it matters any more.
    pub(crate) fn expires(&self) -> Option<Timestamp> {
        self.0.iter().filter_map(|line| Some(leaves(line.charges.last()?, line.kept()))).max()
    }

    fn line(&mut self, meter: &Meter) -> Option<&mut Line> {
        self.0.iter_mut().find(|line| line.meter == *meter)
    }
}

impl Line {
    fn capture_set(&mut self, windows: impl Iterator<Item = u64> + Clone) {
        self.windows.extend(windows.clone());
        self.windows.sort_unstable();
        self.windows.dedup();
        while self.windows.len() > WINDOWS_MAX
            && let Some(unused) = self.windows.iter().position(|known| windows.clone().all(|used| used != *known))
        {
            self.windows.remove(unused);
        }
    }

    fn kept(&self) -> u64 {
        self.windows.last().map_or(0, |longest| longest.saturating_add(SKEW_SECONDS))
    }

    /// Merges the charges in each slice of the shortest window that still holds them. A slice is a
    /// power of two long, so that those of a short window nest in those of a long one.
    fn compact(&mut self, now: Timestamp) {
        let kept = self.kept();
        self.charges.retain(|charge| now < leaves(charge, kept) && charge.2 != Quantity::default());
        let mut excess = self.charges.len().saturating_sub(CHARGES_MAX);
        self.charges.dedup_by(|later, earlier| {
            let window = self.windows.iter().copied().find(|window| now < leaves(later, *window)).unwrap_or(kept);
            let slice = (window.saturating_mul(1_000_000) / SLICES).max(1).ilog2();
            let merges = earlier.1 >> slice == later.1 >> slice || excess > 0;
            if merges {
                *earlier = Charge(earlier.0.min(later.0), later.1, earlier.2 + later.2);
                excess = excess.saturating_sub(1);
            }
            merges
        });
    }
}

fn leaves(charge: &Charge, window: u64) -> Timestamp {
    Timestamp::from_micros(charge.1).plus(Duration::from_secs(window))
}

/// A meter that two windows watch is charged once.
fn once_each(tallies: &[Tally]) -> impl Iterator<Item = &Tally> {
    let is_first = |(at, tally): &(usize, &Tally)| tallies[..*at].iter().all(|earlier| earlier.meter != tally.meter);
    tallies.iter().enumerate().filter(is_first).map(|(_, tally)| tally)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const WINDOWS: [u64; 2] = [60, 86_400];

    fn tallies(wanted: u64) -> [Tally; 2] {
        WINDOWS.map(|window| Tally { meter: Meter::Irreversible, used: 0.into(), wanted: wanted.into(), window })
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, rng_seed: prop::test_runner::RngSeed::Fixed(5), ..ProptestConfig::default() })]

        #[test]
        fn a_budget_never_counts_too_little_nor_for_more_than_a_slice_too_long(
            moves in prop::collection::vec((0..33_u32, 1..9_u64, prop::option::weighted(0.2, any::<prop::sample::Index>())), 1..300),
        ) {
            let (mut budget, mut exact, mut micros) = (Budget::default(), Vec::<(i64, u64)>::new(), 0);
            for (wait, amount, refund) in moves {
                micros += 1 << wait;
                let now = Timestamp::from_micros(micros);
                budget.charge(&tallies(amount), now);
                exact.push((micros, amount));
                if let Some(pick) = refund {
                    let (at, amount) = exact.remove(pick.index(exact.len()));
                    budget.refund(&tallies(amount), Timestamp::from_micros(at));
                }
                for window in WINDOWS {
                    let within = |span: u64| exact.iter().filter(|(at, _)| at + span as i64 > micros).map(|it| it.1).sum::<u64>();
                    let [least, most] = [SLICES, SLICES + 1].map(|slices| within(window * 1_000_000 * slices / SLICES));
                    let used = budget.used(&Meter::Irreversible, window, now);
                    prop_assert!(Quantity::from(least) <= used && used <= most.into(), "{least} <= {used} <= {most}");
                }
            }
        }
    }

    #[test]
    fn a_budget_stays_small_however_long_the_history_and_whichever_way_the_clock_runs() {
        for (stride, max) in [(60_000_000, 100), (-60_000_000, CHARGES_MAX)] {
            let mut budget = Budget::default();
            (0..4_000).for_each(|n| budget.charge(&tallies(1), Timestamp::from_micros((1 << 50) + n * stride)));
            assert!(budget.0[0].charges.len() <= max, "{}", budget.0[0].charges.len());
        }
    }
}
