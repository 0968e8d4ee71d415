//! One run from start to end: the actors, then a calm, then the audit.

use std::fmt;
use std::time::Duration;

use belay::Rewind;
use futures_util::future::join_all;
use tokio::runtime::Builder;
use tokio::time::timeout;

use crate::faults::{Planted, Work};
use crate::sim::{Findings, Sim, pass};
use crate::{agent, audit, erasing, people, revising};

/// Simulated time after which a run counts as hung. No actor waits for anything like so long.
const HUNG: Duration = Duration::from_secs(3_600);

/// Longer than any request stays on the wire, and than any deadline, hold or approval lasts.
const CALM_MS: u64 = 120_000;

/// In one run of so many, the first agent's session is long enough to be opened from a snapshot of its state.
const LONG_EVERY: u64 = 40;

/// The seeds from here on have [`Extras`](crate::faults::Extras). The lower ones draw no dice for those, so that the rare
/// seeds in `main.rs` stay the runs that they are.
pub(crate) const EXTRAS_FROM: u64 = 1_000_000;

/// All that a run depends on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Case {
    pub(crate) seed: u64,
    /// The await point at which a process crashes, besides any crash that the seed brings.
    pub(crate) crash_at: Option<u64>,
    pub(crate) planted: Option<Planted>,
}

pub(crate) struct Run {
    pub(crate) findings: Findings,
    /// How many await points were passed before the calm.
    pub(crate) points: u64,
    pub(crate) events: Vec<Vec<u8>>,
}

impl Case {
    pub(crate) fn seed(seed: u64) -> Self {
        Self { seed, crash_at: None, planted: None }
    }

    pub(crate) fn has_extras(self) -> bool {
        self.seed >= EXTRAS_FROM
    }

    /// Says whether a person erases and prunes in this run.
    pub(crate) fn erases(self) -> bool {
        self.seed % 7 == 5
    }

    pub(crate) fn run(self, traced: bool) -> Run {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let sim = Sim::new(self, traced);
            // In a task, so that a panic fails this run and no other.
            let ended = timeout(HUNG, tokio::spawn(play(sim.clone(), self.seed % LONG_EVERY == LONG_EVERY - 1))).await;
            let mut state = sim.state();
            match &ended {
                Ok(Ok(_)) => {}
                Ok(Err(panic)) => state.fail(format_args!("{panic}")),
                Err(_) => state.fail(format_args!("the run hangs")),
            }
            let (points, events) = ended.into_iter().flatten().next().unwrap_or_default();
            // The processes refer to the run, and would keep it in memory for ever.
            let _machines = std::mem::take(&mut state.machines);
            Run { findings: std::mem::take(&mut state.findings), points, events }
        })
    }
}

async fn play(sim: Sim, has_long_session: bool) -> (u64, Vec<Vec<u8>>) {
    if sim.state().mix.is_calm() {
        sim.saw("no faults");
    }
    let shared = matches!(sim.state().mix.work, Work::SharedPayments | Work::SharedEntry);
    let agents = sim.some(0).max(if shared { 2 } else { 1 });
    let mut actors: Vec<_> =
        (0..agents).map(|number| tokio::spawn(agent::run(sim.clone(), has_long_session && number == 0))).collect();
    actors.extend((1..sim.some(1)).map(|_| tokio::spawn(people::operator(sim.clone()))));
    actors.extend(sim.one_in(2).then(|| tokio::spawn(people::outsider(sim.clone()))));
    actors.extend(sim.one_in(5).then(|| tokio::spawn(people::halter(sim.clone()))));
    let erases = sim.state().erases;
    actors.extend(erases.then(|| tokio::spawn(erasing::eraser(sim.clone()))));
    actors.extend(sim.extras().deploys.then(|| tokio::spawn(people::deployer(sim.clone()))));
    join_all(actors).await.into_iter().for_each(Result::unwrap);
    let stragglers = std::mem::take(&mut sim.state().stragglers);
    join_all(stragglers).await.into_iter().for_each(Result::unwrap);

    // Most sessions get a rewind that meets the run's faults, and some get two at once.
    let sessions = sim.state().ledger.sessions.len();
    let rewinds = (0..sessions).flat_map(|session| vec![session; sim.pick(&[0, 0, 1, 1, 1, 1, 2])]);
    join_all(rewinds.map(|session| people::rewind(&sim, session))).await;
    if sim.extras().revises {
        let regretted = (0..sessions).filter(|_| sim.one_in(2));
        join_all(regretted.map(|session| revising::regret(&sim, session))).await;
    }

    let points = sim.state().calm();
    pass(CALM_MS).await;
    tidy(&sim).await;
    audit::world(&mut sim.state());
    (points, audit::ledger(&sim).await)
}

/// Does what the docs tell a host to do after a crash. With no faults left, none of it may fail.
async fn tidy(sim: &Sim) {
    let sessions = sim.state().ledger.sessions.len();
    for session in 0..sessions {
        let (id, unfinished) = {
            let chain = &sim.state().ledger.sessions[session];
            (
                chain.id.clone(),
                !chain.pruned && chain.steps.values().any(|step| step.is_open() || step.is_half_undone()),
            )
        };
        if unfinished {
            people::settle(sim, session).await;
            let (process, request) = (sim.any_process(), Rewind::all().skip_and_continue());
            match process.run("rewinds at last", process.operator("dana").rewind(&id, request)).await {
                Some(Ok(report)) => people::note(sim, "last rewind", &report),
                other => sim.state().fail(format_args!("S{session} cannot be rewound with no faults left: {other:?}")),
            }
        }
    }
}

/// The variables that replay it.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BELAY_SEED={}", self.seed)?;
        self.crash_at.iter().try_for_each(|point| write!(f, " BELAY_CRASH_AT={point}"))
    }
}
