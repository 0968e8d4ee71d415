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

/// Merging makes a charge count for longer than its window, by at most the window divided by this.
const SLICES: u64 = 24;

/// Charges are kept this much longer than their window, so that a host whose clock is ahead drops none too early.
const SKEW_SECONDS: u64 = 3_600;

/// Past this many windows on one meter, those that the current call does not use are forgotten.
const WINDOWS_MAX: usize = 8;

/// The most charges on one meter. Only a clock that keeps stepping back produces so many.
const CHARGES_MAX: usize = 512;

/// One principal's recent charges, with one line for each meter. It is stored as a record.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Budget(Vec<Line>);

/// The charges on one meter.
#[derive(Clone, Debug, Deserialize, Serialize)]
struct Line {
    meter: Meter,
    /// The length in seconds of every window that some policy has on the meter, shortest first.
    windows: Vec<u64>,
    /// In the order of [`Charge::last_at`].
    charges: Vec<Charge>,
}

/// One charge, or several that were merged. It is a tuple because it is stored as a JSON array.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
struct Charge(i64, i64, Quantity);

impl Charge {
    /// Returns the time of the earliest charge, in microseconds.
    fn first_at(&self) -> i64 {
        self.0
    }

    /// Returns the time of the latest charge, in microseconds.
    fn last_at(&self) -> i64 {
        self.1
    }

    fn amount(&self) -> Quantity {
        self.2
    }

    fn subtract(&mut self, amount: Quantity) {
        self.2 = self.2.minus(amount);
    }
}

impl Budget {
    pub(crate) const EMPTY: &Self = &Self(Vec::new());

    pub(super) fn meters(&self) -> impl Iterator<Item = &Meter> {
        self.0.iter().map(|line| &line.meter)
    }

    /// Adds up the charges on a meter in the last `window` seconds. A charge that is dated after `now` counts too, so a
    /// clock that steps back frees nothing.
    pub(crate) fn used(&self, meter: &Meter, window: u64, now: Timestamp) -> Quantity {
        self.counted(|known| known == meter, window, now).map(|charge| charge.amount()).sum()
    }

    /// Returns the time by which charges of at least `amount` will have left the window, on the meters that `picks`
    /// selects. Returns `None` if the window holds less than that.
    pub(super) fn frees(
        &self,
        picks: impl Fn(&Meter) -> bool,
        amount: Quantity,
        window: u64,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let mut charges: Vec<_> = self.counted(picks, window, now).collect();
        charges.sort_by_key(|charge| charge.last_at());
        let mut freed = Quantity::default();
        for charge in charges {
            freed = freed + charge.amount();
            if freed >= amount {
                return Some(leaves_window_at(charge, window));
            }
        }
        None
    }

    fn counted(&self, picks: impl Fn(&Meter) -> bool, window: u64, now: Timestamp) -> impl Iterator<Item = &Charge> {
        let lines = self.0.iter().filter(move |line| picks(&line.meter));
        lines.flat_map(|line| &line.charges).filter(move |charge| now < leaves_window_at(charge, window))
    }

    pub(crate) fn charge(&mut self, tallies: &[Tally], now: Timestamp) {
        for Tally { meter, wanted, .. } in once_each(tallies) {
            if self.meters().all(|known| known != meter) {
                self.0.push(Line { meter: meter.clone(), windows: Vec::new(), charges: Vec::new() });
            }
            let Some(line) = self.line(meter) else { continue };
            line.add_windows(tallies.iter().filter(|tally| tally.meter == *meter).map(|tally| tally.window));
            let at = now.as_micros();
            line.charges.insert(line.charges.partition_point(|charge| charge.last_at() <= at), Charge(at, at, *wanted));
        }
        for line in &mut self.0 {
            line.compact(now);
        }
        self.0.retain(|line| !line.charges.is_empty());
    }

    /// Gives back what was charged at the time `charged_at`. If that charge has been dropped since, nothing changes.
    pub(crate) fn refund(&mut self, tallies: &[Tally], charged_at: Timestamp) {
        for Tally { meter, wanted, .. } in once_each(tallies) {
            let Some(line) = self.line(meter) else { continue };
            let holds = |charge: &&mut Charge| (charge.first_at()..=charge.last_at()).contains(&charged_at.as_micros());
            if let Some(charge) = line.charges.iter_mut().filter(holds).find(|charge| charge.amount() >= *wanted) {
                charge.subtract(*wanted);
            }
        }
    }

    /// Returns when the last charge can be dropped, and with it the whole record.
    pub(crate) fn expires(&self) -> Option<Timestamp> {
        self.0.iter().filter_map(|line| Some(leaves_window_at(line.charges.last()?, line.retention()))).max()
    }

    fn line(&mut self, meter: &Meter) -> Option<&mut Line> {
        self.0.iter_mut().find(|line| line.meter == *meter)
    }
}

impl Line {
    fn add_windows(&mut self, windows: impl Iterator<Item = u64> + Clone) {
        self.windows.extend(windows.clone());
        self.windows.sort_unstable();
        self.windows.dedup();
        while self.windows.len() > WINDOWS_MAX
            && let Some(unused) = self.windows.iter().position(|known| windows.clone().all(|used| used != *known))
        {
            self.windows.remove(unused);
        }
    }

    /// Returns how many seconds a charge is kept.
    fn retention(&self) -> u64 {
        self.windows.last().map_or(0, |longest| longest.saturating_add(SKEW_SECONDS))
    }

    /// Merges the charges in each slice of the shortest window that still holds them. A slice is a
    /// power of two long, so that those of a short window nest in those of a long one.
    fn compact(&mut self, now: Timestamp) {
        let retention = self.retention();
        self.charges
            .retain(|charge| now < leaves_window_at(charge, retention) && charge.amount() != Quantity::default());
        let mut excess = self.charges.len().saturating_sub(CHARGES_MAX);
        self.charges.dedup_by(|later, earlier| {
            let window =
                self.windows.iter().copied().find(|window| now < leaves_window_at(later, *window)).unwrap_or(retention);
            let slice = (window.saturating_mul(1_000_000) / SLICES).max(1).ilog2();
            let merges = earlier.last_at() >> slice == later.last_at() >> slice || excess > 0;
            if merges {
                *earlier = Charge(
                    earlier.first_at().min(later.first_at()),
                    later.last_at(),
                    earlier.amount() + later.amount(),
                );
                excess = excess.saturating_sub(1);
            }
            merges
        });
    }
}

fn leaves_window_at(charge: &Charge, window: u64) -> Timestamp {
    Timestamp::from_micros(charge.last_at()).plus(Duration::from_secs(window))
}

/// Returns the first tally of each meter, so that a meter with several windows is charged only once.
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
            let mut budget = Budget::default();
            let mut exact: Vec<(i64, u64)> = Vec::new();
            let mut micros = 0;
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
            for n in 0..4_000 {
                budget.charge(&tallies(1), Timestamp::from_micros((1 << 50) + n * stride));
            }
            assert!(budget.0[0].charges.len() <= max, "{}", budget.0[0].charges.len());
        }
    }
}
