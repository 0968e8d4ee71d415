//! All that one run shares: its dice, its world, its store, and what it has found.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Write as _};
use std::sync::{Arc, Mutex, MutexGuard};

use belay::{MemoryStore, Outcome, Value};
use fastrand::Rng;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::faults::{Extras, Fault, Mix, Planted, ms, pick};
use crate::ledger::Ledger;
use crate::process::Process;
use crate::run::Case;
use crate::world::World;

/// 2027-01-15 08:00 UTC.
const EPOCH_MS: i64 = 1_800_000_000_000;

#[derive(Clone)]
pub(crate) struct Sim(Arc<Mutex<State>>);

pub(crate) struct State {
    pub(crate) rng: Rng,
    pub(crate) mix: Mix,
    pub(crate) extras: Extras,
    pub(crate) planted: Option<Planted>,
    pub(crate) world: World,
    pub(crate) store: MemoryStore,
    pub(crate) ledger: Ledger,
    /// The process that each machine runs now.
    pub(crate) machines: Vec<Option<Process>>,
    pub(crate) processes: usize,
    /// The processes whose policy has been replaced by one that pauses every payment.
    pub(crate) strict: BTreeSet<usize>,
    /// The store takes no commit until then.
    pub(crate) outage_until: Instant,
    /// How many await points the processes have passed, and the one at which to crash.
    pub(crate) points: u64,
    pub(crate) crash_at: Option<u64>,
    /// What people said yes to: by approval and person, the arguments that may run.
    pub(crate) consents: BTreeMap<(String, String), Value>,
    /// The agents whose halt has returned, and that nobody has begun to lift.
    pub(crate) halted: &'static [&'static str],
    /// A person erases and prunes, and some calls are answered with the large values of `erasing.rs`.
    pub(crate) erases: bool,
    /// What each attempt at a call was answered, if it was.
    pub(crate) answers: Vec<Option<Result<Outcome, belay::Error>>>,
    /// Actors that other actors have set off, and not waited for.
    pub(crate) stragglers: Vec<JoinHandle<()>>,
    pub(crate) findings: Findings,
    began: Instant,
    ticks: i64,
}

#[derive(Default)]
pub(crate) struct Findings {
    /// The first thing that was wrong.
    pub(crate) failure: Option<String>,
    /// Belay was told something untrue, and nothing that follows is held against it.
    pub(crate) misled: bool,
    pub(crate) seen: BTreeSet<String>,
    pub(crate) trace: Option<String>,
}

impl Sim {
    pub(crate) fn new(case: Case, traced: bool) -> Self {
        let mut rng = Rng::with_seed(case.seed);
        let (mix, machines) = (Mix::draw(&mut rng), vec![None; pick(&mut rng, &[1, 2, 2, 3])]);
        let extras = if case.has_extras() { Extras::draw(&mut rng) } else { Extras::default() };
        Self(Arc::new(Mutex::new(State {
            findings: Findings { trace: traced.then(|| format!("{mix:?}\n{extras:?}\n")), ..Findings::default() },
            rng,
            mix,
            extras,
            planted: case.planted,
            world: World::default(),
            store: MemoryStore::new(),
            ledger: Ledger::default(),
            machines,
            processes: 0,
            strict: BTreeSet::new(),
            outage_until: Instant::now(),
            points: 0,
            crash_at: case.crash_at,
            consents: BTreeMap::new(),
            halted: &[],
            erases: case.erases(),
            answers: Vec::new(),
            stragglers: Vec::new(),
            began: Instant::now(),
            ticks: 0,
        })))
    }

    /// A run has one thread, so waiting for the lock could only be a deadlock.
    #[track_caller]
    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.try_lock().unwrap()
    }

    pub(crate) fn extras(&self) -> Extras {
        self.state().extras
    }

    pub(crate) fn below(&self, bound: u64) -> u64 {
        self.state().rng.u64(..bound)
    }

    /// Returns a count from 1 to the run's size plus `more`.
    pub(crate) fn some(&self, more: u64) -> u64 {
        let size = self.state().mix.size;
        1 + self.below(size + more)
    }

    pub(crate) fn one_in(&self, odds: u64) -> bool {
        self.below(odds) == 0
    }

    pub(crate) fn pick<T: Copy>(&self, choices: &[T]) -> T {
        pick(&mut self.state().rng, choices)
    }

    pub(crate) fn saw(&self, what: impl fmt::Display) {
        self.state().saw(what);
    }

    /// Lets up to `times` an actor's idle time pass.
    pub(crate) async fn idle(&self, times: u64) {
        let longest = self.state().mix.idle_ms * times;
        pass(self.below(longest)).await;
    }
}

impl State {
    /// Returns true time.
    pub(crate) fn now_ms(&self) -> i64 {
        EPOCH_MS + self.began.elapsed().as_millis() as i64
    }

    /// Ends all faults. Returns how many await points there have been until now.
    pub(crate) fn calm(&mut self) -> u64 {
        self.log(format_args!("the faults end"));
        self.mix.calm();
        self.crash_at = None;
        self.points
    }

    /// Returns a new number each time. It orders what happens within one millisecond too.
    pub(crate) fn tick(&mut self) -> i64 {
        self.ticks += 1;
        self.ticks
    }

    /// Rolls the dice for each fault in turn, and returns the first that strikes.
    pub(crate) fn strike(&mut self, faults: &[Fault]) -> Option<Fault> {
        let fault =
            *faults.iter().find(|fault| self.mix.rate(**fault).is_some_and(|rate| self.rng.u32(..1_000) < rate))?;
        self.saw(format_args!("fault {fault:?}"));
        Some(fault)
    }

    /// Returns the arguments that the person whose decision stands agreed to.
    pub(crate) fn approved(&self, approval: &str) -> Option<&Value> {
        self.consents.get(&(approval.into(), self.ledger.decided_by.get(approval)?.clone()))
    }

    /// Notes something for `coverage.rs`.
    pub(crate) fn saw(&mut self, what: impl fmt::Display) {
        self.log(format_args!("    ({what})"));
        self.findings.seen.insert(what.to_string());
    }

    pub(crate) fn log(&mut self, line: fmt::Arguments<'_>) {
        if let Some(trace) = &mut self.findings.trace {
            writeln!(trace, "{:>8.3} {line}", self.began.elapsed().as_secs_f64()).unwrap();
        }
    }

    pub(crate) fn fail(&mut self, why: fmt::Arguments<'_>) {
        if !self.findings.misled {
            self.log(format_args!("FAILED: {why}"));
            self.findings.failure.get_or_insert_with(|| why.to_string());
        }
    }
}

pub(crate) async fn pass(millis: u64) {
    if millis > 0 {
        sleep(ms(millis)).await;
    }
}
