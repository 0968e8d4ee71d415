//! A process: one real `Governor`, with its own clock and connections, that can die.

use std::fmt;
use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, LazyLock, Mutex};
use std::task::Poll;
use std::time::Duration;

use belay::{ContractSet, Error, Governor, Operator, Policy, Principal, Session, Timestamp};
use tokio::sync::Semaphore;
use tokio::time::{Instant, Sleep, sleep};

use crate::faults::{Fault, SKEW_MAX_MS};
use crate::sim::Sim;

fn first_deploy(retries: bool) -> (ContractSet, Policy) {
    static FIRST: LazyLock<[(ContractSet, Policy); 2]> =
        LazyLock::new(|| [false, true].map(texts).map(|(contracts, policy)| parse(&contracts, &policy)));
    FIRST[usize::from(retries)].clone()
}

/// Its contracts and its policy differ from the first in their terms, and in nothing that `rules.rs` judges.
pub(crate) fn next_deploy(retries: bool) -> (ContractSet, Policy) {
    static NEXT: LazyLock<[(ContractSet, Policy); 2]> = LazyLock::new(|| {
        [false, true].map(|retries| {
            let (contracts, policy) = texts(retries);
            parse(
                &contracts.replace("resource: entry", "resource: row"),
                &policy.replace("expires: 20s", "expires: 19s"),
            )
        })
    });
    NEXT[usize::from(retries)].clone()
}

/// Returns a policy that pauses every payment.
pub(crate) fn strict_policy() -> Policy {
    static STRICT: LazyLock<Policy> =
        LazyLock::new(|| Policy::from_yaml(&texts(false).1.replace("amount > 40", "amount > 0")).unwrap());
    STRICT.clone()
}

fn texts(retries: bool) -> (String, String) {
    let (contracts, policy) = (include_str!("contracts.yaml"), include_str!("policy.yaml"));
    if !retries {
        return (contracts.into(), policy.into());
    }
    let edition = "belay_contract: \"0.2\"\n";
    let retrying = contracts.replace(edition, &format!("{edition}  retry: {{ max_attempts: 3 }}\n"));
    (retrying, [policy, include_str!("traffic.yaml")].concat())
}

fn parse(contracts: &str, policy: &str) -> (ContractSet, Policy) {
    (ContractSet::from_yaml(contracts).unwrap(), Policy::from_yaml(policy).unwrap())
}

tokio::task_local! {
    /// While this has not elapsed, the operation is not polled, as if its process were suspended. Only an operation
    /// that stays in its caller's future has one.
    static SUSPENSION: Option<Suspension>;
}

type Suspension = Arc<Mutex<Option<Pin<Box<Sleep>>>>>;

pub(crate) fn can_suspend() -> bool {
    SUSPENSION.try_with(Option::is_some).unwrap_or(false)
}

/// Stops the running operation, with its timers, for a while.
pub(crate) async fn suspend(time: Duration) {
    SUSPENSION.with(|it| *it.as_ref().unwrap().lock().unwrap() = Some(Box::pin(sleep(time))));
    sleep(time).await;
}

#[derive(Clone)]
pub(crate) struct Process {
    pub(crate) governor: Governor,
    pub(crate) link: Link,
    /// Keeps the journal of each session that it has held, to compare with the ledger at the end.
    pub(crate) sessions: Arc<Mutex<Vec<Session>>>,
}

/// A process's only way out. It is both its `Store` and its `Transport`.
#[derive(Clone)]
pub(crate) struct Link {
    pub(crate) sim: Sim,
    pub(crate) number: usize,
    /// Never has a permit, and is closed by a crash.
    life: Arc<Semaphore>,
    /// When it started, by tokio's clock and by true time.
    born: (Instant, i64),
    skew_ms: Arc<AtomicI64>,
}

impl Sim {
    /// Returns the process on some machine, which is restarted if it has crashed.
    pub(crate) fn any_process(&self) -> Process {
        let machines = self.state().machines.len();
        let machine = self.below(machines as u64) as usize;
        let running = self.state().machines[machine].clone().filter(|process| process.link.is_alive());
        let process = running.unwrap_or_else(|| self.new_process());
        self.state().machines[machine] = Some(process.clone());
        process
    }

    pub(crate) fn new_process(&self) -> Process {
        let mut state = self.state();
        state.processes += 1;
        let skew = state.strike(&[Fault::ClockSkew]).map_or(0, |_| state.rng.i64(-SKEW_MAX_MS..=SKEW_MAX_MS));
        let (life, skew_ms) = (Arc::new(Semaphore::new(0)), Arc::new(AtomicI64::new(skew)));
        let born = (Instant::now(), state.now_ms());
        let link = Link { sim: self.clone(), number: state.processes, life, born, skew_ms };
        state.log(format_args!("{link} starts, with its clock {skew} ms ahead"));
        let (clock, rng) = (link.clone(), Mutex::new(state.rng.fork()));
        let is_next = state.extras.deploys && state.rng.bool();
        let (contracts, policy) =
            if is_next { next_deploy(state.mix.retries) } else { first_deploy(state.mix.retries) };
        let builder = Governor::builder()
            .contracts(contracts)
            .policy(policy)
            .limits(state.mix.limits())
            .store(link.clone())
            .transport(link.clone())
            .clock(move || Timestamp::from_micros(clock.now_ms() * 1_000))
            .random(move |bytes| rng.lock().unwrap().fill(bytes));
        Process { governor: builder.build().unwrap(), link, sessions: Arc::default() }
    }
}

impl Process {
    pub(crate) fn operator(&self, person: &str) -> Operator {
        self.governor.operator(Principal::new(person).unwrap())
    }

    /// Runs one of Belay's operations. It gives nothing if the process dies or the future is dropped.
    pub(crate) async fn run<T: fmt::Debug>(
        &self,
        what: impl fmt::Display,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Option<Result<T, Error>> {
        let Self { link, .. } = self;
        link.sim.state().log(format_args!("{link} {what} ..."));
        let dropped = link.sim.state().strike(&[Fault::DroppedFuture]);
        let mut polls_left = dropped.map_or(u64::MAX, |_| 1 + link.sim.below(12));
        let suspension = Suspension::default();
        let work = SUSPENSION.scope(dropped.is_none().then(|| suspension.clone()), work);
        let (mut work, mut death) = (pin!(work), pin!(link.life.acquire()));
        let answer = poll_fn(|cx| {
            if death.as_mut().poll(cx).is_ready() {
                return Poll::Ready(None);
            }
            if suspension.lock().unwrap().as_mut().is_some_and(|sleep| sleep.as_mut().poll(cx).is_pending()) {
                return Poll::Pending;
            }
            polls_left -= 1;
            match work.as_mut().poll(cx) {
                Poll::Pending if polls_left == 0 => Poll::Ready(None),
                poll => poll.map(Some),
            }
        });
        let answer = answer.await;
        let mut state = link.sim.state();
        match &answer {
            None => state.log(format_args!("{link} {what}: cut off")),
            Some(Ok(answer)) => state.log(format_args!("{link} {what}: {answer:?}")),
            Some(Err(error)) => {
                state.log(format_args!("{link} {what}: {error}"));
                state.saw(format_args!("error {}", error.code()));
            }
        }
        answer
    }
}

impl Link {
    /// Reads the process's own clock.
    pub(crate) fn now_ms(&self) -> i64 {
        self.born.1 + self.born.0.elapsed().as_millis() as i64 + self.skew_ms.load(Ordering::Relaxed)
    }

    pub(crate) fn is_alive(&self) -> bool {
        !self.life.is_closed()
    }

    /// Passed before each request to the store or a tool, and again before its answer is handed
    /// over. A crash anywhere else looks, from outside, like one at the next of these points.
    ///
    /// A dead process never gets past one, in whichever task the driver has put its work.
    pub(crate) async fn await_point(&self) {
        if self.is_alive() {
            let mut state = self.sim.state();
            state.points += 1;
            let chosen = state.crash_at == Some(state.points);
            if chosen {
                state.saw("crash at the chosen point");
            }
            if chosen || state.strike(&[Fault::Crash]).is_some() {
                state.log(format_args!("{self} crashes"));
                self.life.close();
            } else if state.strike(&[Fault::ClockStepsBack]).is_some() {
                let skew = state.rng.i64(-SKEW_MAX_MS..=self.skew_ms.load(Ordering::Relaxed));
                state.log(format_args!("{self} now has its clock {skew} ms ahead"));
                self.skew_ms.store(skew, Ordering::Relaxed);
            }
        }
        if !self.is_alive() {
            pending().await
        }
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "P{}", self.number)
    }
}
