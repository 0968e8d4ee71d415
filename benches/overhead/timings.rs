//! Collects the rounds, and holds their medians against the targets.

use std::collections::BTreeMap;
use std::time::Instant;

use crate::Result;

/// A row, the row that it is compared with, and the target for that ratio: a most for a time, and a least for a rate.
const ROWS: [(&str, &str, Option<f64>); 28] = [
    ("floor_hash_ns", "", None),
    ("memory_mutation_ns", "floor_hash_ns", Some(2.5)),
    ("memory_read_ns", "memory_mutation_ns", Some(0.5)),
    ("memory_typed_mutation_ns", "memory_mutation_ns", Some(1.1)),
    ("memory_permit_mutation_ns", "memory_mutation_ns", Some(1.1)),
    ("long_session_mutation_ns", "memory_mutation_ns", Some(1.2)),
    ("large_set_mutation_ns", "memory_mutation_ns", Some(2.0)),
    ("memory_judged_mutation_ns", "memory_mutation_ns", None),
    ("memory_charged_mutation_ns", "memory_mutation_ns", None),
    ("memory_captured_mutation_ns", "memory_mutation_ns", None),
    ("memory_1mib_mutation_ns", "", None),
    ("memory_all_cores_per_s", "memory_mutation_ns", None),
    ("executor_core_per_s", "", None),
    ("rewind_10k_ms", "", None),
    ("floor_sqlite_ns", "", None),
    ("sqlite_mutation_ns", "floor_sqlite_ns", Some(1.3)),
    ("sqlite_256_per_s", "sqlite_mutation_ns", Some(6.0)),
    ("verify_mutation_ns", "floor_hash_ns", Some(4.0)),
    ("resume_100_ns", "", None),
    ("resume_100k_ns", "resume_100_ns", Some(3.0)),
    ("resume_100k_ms", "", None),
    ("start_100_ns", "", None),
    ("start_100k_ns", "start_100_ns", Some(2.0)),
    ("log_100_ns", "", None),
    ("log_100k_ns", "log_100_ns", Some(2.0)),
    ("floor_postgres_ns", "", None),
    ("postgres_mutation_ns", "floor_postgres_ns", Some(1.5)),
    ("postgres_256_per_s", "postgres_mutation_ns", Some(4.0)),
];

#[derive(Default)]
pub(crate) struct Timings {
    /// The figure of each round, by the name of the row.
    rounds: BTreeMap<&'static str, Vec<f64>>,
    /// The time of each single call.
    calls: BTreeMap<&'static str, Vec<f64>>,
}

impl Timings {
    /// The clock is read once for each call, of a floor too.
    pub(crate) async fn round(
        &mut self,
        name: &'static str,
        calls: usize,
        mut call: impl AsyncFnMut() -> Result<()>,
    ) -> Result<()> {
        let (each, started) = (self.calls.entry(name).or_default(), Instant::now());
        let mut last = started;
        for _ in 0..calls {
            call().await?;
            let now = Instant::now();
            each.push((now - std::mem::replace(&mut last, now)).as_nanos() as f64);
        }
        self.add(name, (last - started).as_nanos() as f64 / calls as f64);
        Ok(())
    }

    pub(crate) fn add(&mut self, name: &'static str, figure: f64) {
        self.rounds.entry(name).or_default().push(figure);
    }

    /// Prints the table, and returns each median, with the 95th and 99th percentiles of single calls.
    pub(crate) fn report(mut self) -> BTreeMap<String, f64> {
        let mut figures: BTreeMap<_, _> =
            self.rounds.iter_mut().map(|(name, rounds)| (name.to_string(), percentile(rounds, 50))).collect();
        println!("{:<28}{:>10}{:>10}{:>10}  ratio", "row", "median", "p95", "p99");
        for (name, against, target) in ROWS {
            let Some(&median) = figures.get(name) else { continue };
            let [p95, p99] = [95, 99].map(|rank| {
                let Some(calls) = self.calls.get_mut(name) else { return String::new() };
                let figure = percentile(calls, rank);
                figures.insert(name.replace("_ns", &format!("_p{rank}_ns")), figure);
                figure.to_string()
            });
            let ratio =
                figures.get(against).map(|other| compare(name.ends_with("_per_s"), median, *other, against, target));
            println!("{name:<28}{median:>10}{p95:>10}{p99:>10}  {}", ratio.unwrap_or_default());
        }
        figures
    }
}

fn compare(is_rate: bool, figure: f64, other: f64, against: &str, target: Option<f64>) -> String {
    let (ratio, of, bound) =
        if is_rate { (figure * other / 1e9, "the rate of ", "at least") } else { (figure / other, "", "at most") };
    let verdict = target.map(|target| {
        let is_met = if is_rate { ratio >= target } else { ratio <= target };
        format!(" ({bound} {target}: {})", if is_met { "met" } else { "MISSED" })
    });
    format!("{ratio:.2} x {of}{against}{}", verdict.unwrap_or_default())
}

/// By nearest rank.
fn percentile(figures: &mut [f64], rank: usize) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[(figures.len() * rank).div_ceil(100) - 1].round()
}
