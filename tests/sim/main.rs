//! Runs the real driver against a seeded clock, store and world, with faults. See
//! `docs/guarantees.md`.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod agent;
mod audit;
mod coverage;
mod erasing;
mod events;
mod faults;
mod invariants;
mod ledger;
mod people;
mod permits;
mod process;
mod revising;
mod rules;
mod run;
mod sim;
mod store;
mod transport;
mod world;

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash as _, Hasher as _};
use std::ops::Range;
use std::sync::Mutex;
use std::{env, fs, thread};

use crate::faults::Planted;
use crate::run::{Case, EXTRAS_FROM};

const PLAIN_SEEDS: Range<u64> = 0..2_000;
const SEEDS_WITH_EXTRAS: Range<u64> = EXTRAS_FROM..EXTRAS_FROM + 500;
const FAILURES_SHOWN: usize = 20;

/// In this run a forced undo call is lost, and lands after the next rewind has come to a later step.
#[test]
fn a_rare_run_keeps_the_invariants() {
    assert_eq!(Case::seed(727_835).run(false).findings.failure, None);
}

/// These have an overlap of a step that is settled late, a write that hides an effect, a repeat that `reconcile` cannot
/// tell from the first try, and a stalled undo whose answer crosses a finding or a person's word.
#[test]
fn rare_races_keep_the_invariants() {
    for seed in [2_240, 5_494, 9_289, 17_282, 17_366, 25_407, 41_975, 46_633, 54_701, 58_529, 71_817] {
        assert_eq!(Case::seed(seed).run(false).findings.failure, None, "seed {seed}");
    }
}

#[test]
fn seeds_keep_the_invariants() {
    if let Some(seed) = variable("BELAY_SEED", |text| text.parse().ok()) {
        let crash_at = variable("BELAY_CRASH_AT", |text| text.parse().ok());
        let findings = Case { crash_at, ..Case::seed(seed) }.run(true).findings;
        println!("{}", findings.trace.unwrap_or_default());
        return assert_eq!(findings.failure, None);
    }
    let range = |text: &str| text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    let chosen = variable("BELAY_SEEDS", |text| range(text).filter(|range| !range.is_empty()));
    let digests = Mutex::new(BTreeMap::new());
    let seeds = chosen.clone().map_or(vec![PLAIN_SEEDS, SEEDS_WITH_EXTRAS], |range| vec![range]);
    let seen = run_all(seeds.into_iter().flatten().map(Case::seed), |case, events| {
        let mut hasher = DefaultHasher::new();
        events.hash(&mut hasher);
        digests.lock().unwrap().insert(case.seed, hasher.finish());
    });
    write_digests(&digests.into_inner().unwrap());
    if chosen.is_none() {
        assert_eq!(coverage::missing(&seen), [""; 0], "no run got as far as these");
    }
}

#[test]
fn a_crash_at_any_await_point_keeps_the_invariants() {
    sweep(PLAIN_SEEDS, &coverage::SWEPT, coverage::SWEPT_POINTS_MAX);
}

#[test]
fn a_crash_at_any_await_point_of_a_permit_an_undo_or_a_redo_keeps_the_invariants() {
    sweep(SEEDS_WITH_EXTRAS, &coverage::SWEPT_WITH_EXTRAS, coverage::SWEPT_POINTS_MAX_WITH_EXTRAS);
}

#[test]
fn planted_faults_break_the_invariants() {
    let cases = [
        (Planted::PermitUsedTwice, &["was sent again with no intent"][..]),
        (Planted::ResultMadeUp, &["is recorded as Committed, and did nothing"]),
        (Planted::ForceUnasked, &["which stays", "wrote over a change of"]),
    ];
    for (planted, wanted) in cases {
        let mut wanted = wanted.to_vec();
        for seed in SEEDS_WITH_EXTRAS {
            let failure = Case { planted: Some(planted), ..Case::seed(seed) }.run(false).findings.failure;
            wanted.retain(|why| !failure.as_ref().is_some_and(|failure| failure.contains(why)));
            if wanted.is_empty() {
                break;
            }
        }
        assert_eq!(wanted, [""; 0], "no run with {planted:?} failed for these");
    }
}

/// Crashes some scenarios at every await point. Each is the first short run in which a wanted thing happens.
fn sweep(seeds: Range<u64>, wanted: &[&str], points_max: u64) {
    let mut wanted = wanted.to_vec();
    let mut cases = Vec::new();
    for seed in seeds {
        let run = Case::seed(seed).run(false);
        let before = wanted.len();
        wanted.retain(|what| run.points > points_max || !run.findings.seen.contains(*what));
        if wanted.len() < before {
            cases.extend((1..=run.points).map(|point| Case { crash_at: Some(point), ..Case::seed(seed) }));
        }
        if wanted.is_empty() {
            let runs = cases.len() as u64;
            return assert_eq!(run_all(cases.into_iter(), |_, _| ()).get("crash at the chosen point"), Some(&runs));
        }
    }
    panic!("no short run has {wanted:?}");
}

#[test]
fn a_seed_gives_the_same_ledger_every_time() {
    let mut last = Vec::new();
    for case in (0..50).chain(SEEDS_WITH_EXTRAS.take(20)).map(Case::seed) {
        let (first, second) = (case.run(false), case.run(true));
        assert!(first.events == second.events, "{case} gave two ledgers");
        assert!(first.events != last, "{case} gave the ledger of the seed before it");
        last = first.events;
    }
}

/// Writes a digest of each seed's ledger to the file that `BELAY_DIGESTS` names. A change that is to alter no behaviour
/// leaves that file as it was.
fn write_digests(digests: &BTreeMap<u64, u64>) {
    let Some(path) = env::var_os("BELAY_DIGESTS") else { return };
    let lines: String = digests.iter().map(|(seed, digest)| format!("{seed} {digest:016x}\n")).collect();
    fs::write(path, lines).unwrap();
}

/// Runs the cases on all cores, and panics if any fails. Returns in how many runs each thing happened.
fn run_all(
    cases: impl Iterator<Item = Case> + Send,
    observe: impl Fn(Case, &[Vec<u8>]) + Sync,
) -> BTreeMap<String, u64> {
    let (cases, tally) = (Mutex::new(cases), Mutex::new((0, BTreeMap::new(), Vec::new())));
    let next = || cases.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(case) = next() {
                    let run = case.run(false);
                    observe(case, &run.events);
                    let findings = run.findings;
                    let (runs, seen, failures) = &mut *tally.lock().unwrap();
                    *runs += 1;
                    findings.seen.into_iter().for_each(|what| *seen.entry(what).or_default() += 1);
                    failures.extend(findings.failure.map(|why| (case, why)));
                }
            });
        }
    });
    let (runs, seen, mut failures) = tally.into_inner().unwrap();
    seen.iter().for_each(|(what, times)| println!("{times:>8} {what}"));
    println!("{runs:>8} runs");
    failures.sort_by_key(|(case, _)| (case.seed, case.crash_at));
    let shown: Vec<_> = failures.iter().take(FAILURES_SHOWN).map(|(case, why)| format!("{case}: {why}")).collect();
    assert!(failures.is_empty(), "{} of {runs} runs failed:\n{}", failures.len(), shown.join("\n"));
    seen
}

fn variable<T>(name: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    let text = env::var(name).ok()?;
    Some(parse(&text).unwrap_or_else(|| panic!("{name} is `{text}`; give a number, or for BELAY_SEEDS `from..to`")))
}
