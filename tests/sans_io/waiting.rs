//! What the conformance suite never makes a driver do: stop waiting, work on after an answer, sleep, and take turns.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use std::time::Duration;

use belay_core::store::{Commit, StoreError};
use belay_core::{
    Call, CallError, Catalog, Code, ContractSet, Limits, Machine, Outcome, Owner, Policy, Principal, Reply, Request,
    Rewind, Rules, Timestamp, ToolInfo,
};
use serde_json::json;

use crate::call::Tools;
use crate::driver::{Clock, Driver, Session};
use crate::store::{MemoryStore, Store};
use crate::stores::Tampered;

const CONTRACTS: &str = r#"
- &add
  belay_contract: "0.2"
  tool: add
  reversibility: reversible
  effects: [{ type: create, resource: row, count: 1 }]
  undo: { tool: remove, args: { row: $args.row } }
- { <<: *add, tool: add_in_haste, timeout_ms: 1 }
- { <<: *add, tool: look_and_add, capture: { as: before, tool: look } }
- { <<: *add, tool: look_and_add_in_haste, capture: { as: before, tool: look }, timeout_ms: 1 }
"#;

/// Only a driver that hangs meets this.
const HANG: Duration = Duration::from_secs(60);

/// Tools that note each call and then do as the test says, and a clock that only sleeping moves.
struct World {
    calls: Mutex<Vec<String>>,
    on_call: Box<dyn Fn(&str) + Send + Sync>,
    slept: Mutex<Duration>,
}

impl Tools for World {
    fn call(&self, request: &Request) -> Result<Reply, CallError> {
        self.calls.lock().unwrap().push(request.tool().into());
        (self.on_call)(request.tool());
        Ok(json!({}).into())
    }
}

impl Clock for World {
    fn now(&self) -> Timestamp {
        Timestamp::from_micros(1_800_000_000_000_000 + self.slept.lock().unwrap().as_micros() as i64)
    }

    fn sleep(&self, pause: Duration) {
        *self.slept.lock().unwrap() += pause;
    }
}

struct Agent {
    world: Arc<World>,
    store: Arc<dyn Store>,
    rules: Rules,
    session: Session,
    owner: Arc<Owner>,
}

impl Agent {
    fn new(store: Arc<dyn Store>, on_call: impl Fn(&str) + Send + Sync + 'static) -> Self {
        let world = Arc::new(World { calls: Mutex::default(), on_call: Box::new(on_call), slept: Mutex::default() });
        let contracts = ContractSet::from_yaml(CONTRACTS).unwrap();
        let rules = Rules::new(contracts, Policy::default(), Limits::default(), 1).unwrap();
        let session = Driver::new(store.clone(), world.clone(), world.clone()).new_session().unwrap();
        let owner = session.run(Machine::start(rules.clone(), Principal::new("bot").unwrap())).unwrap();
        Self { world, store, rules, session, owner: Arc::new(owner) }
    }

    fn call(&self, tool: &str, row: usize) -> Outcome {
        let tools = self.rules.contracts().tools().chain(["remove"]).map(ToolInfo::new);
        let catalog = Catalog::new(tools.chain([ToolInfo::new("look").read_only(true)])).unwrap();
        let call = Call::new(tool, json!({ "row": row }));
        self.session.run(Machine::govern(self.owner.clone(), Arc::new(catalog), call)).unwrap()
    }

    /// Rewinds with a journal of its own, as another process would.
    fn rewind_elsewhere(&self) {
        let driver = Driver::new(self.store.clone(), self.world.clone(), self.world.clone());
        let machine = Machine::rewind(self.rules.clone(), &Principal::new("ana").unwrap(), Rewind::all());
        drop(driver.session(self.session.id()).unwrap().run(machine).unwrap());
    }

    fn calls(&self) -> Vec<String> {
        self.world.calls.lock().unwrap().clone()
    }
}

fn memory() -> Arc<dyn Store> {
    Arc::new(MemoryStore::default())
}

fn records_success(commit: &Commit) -> bool {
    commit.append.as_ref().is_some_and(|append| String::from_utf8_lossy(&append.lines).contains("step_committed"))
}

/// Returns a store that refuses to record a step's success while `is_down`, and says when it has recorded one.
fn watched(is_down: Arc<AtomicBool>) -> (Arc<dyn Store>, Receiver<()>) {
    let (sender, recorded) = mpsc::channel();
    let store = Tampered::commits(memory(), move |store, commit| {
        if !records_success(commit) {
            return store.commit(commit);
        }
        if is_down.load(Ordering::Relaxed) {
            return Err(StoreError::Failed("it is down".into()));
        }
        store.commit(commit).inspect(|()| sender.send(()).unwrap())
    });
    (store, recorded)
}

/// Returns what holds a tool back until the test, too, waits at the barrier.
fn holding(tool: &'static str) -> (impl Fn(&str) + Send + Sync + 'static, Arc<Barrier>) {
    let barrier = Arc::new(Barrier::new(2));
    let held = barrier.clone();
    let on_call = move |called: &str| {
        if called == tool {
            held.wait();
        }
    };
    (on_call, barrier)
}

#[test]
fn a_mutation_past_its_deadline_is_unknown_and_its_late_reply_is_recorded() {
    let (store, recorded) = watched(Arc::default());
    let (on_call, release) = holding("add_in_haste");
    let agent = Agent::new(store, on_call);
    assert!(matches!(agent.call("add_in_haste", 1), Outcome::Unknown(_)));

    release.wait();
    recorded.recv_timeout(HANG).unwrap();
    agent.rewind_elsewhere();
    assert_eq!(agent.calls(), ["add_in_haste", "remove"]);
}

#[test]
fn a_capture_past_its_deadline_stops_the_mutation() {
    let (on_call, release) = holding("look");
    let agent = Agent::new(memory(), on_call);
    let outcome = agent.call("look_and_add_in_haste", 1);
    assert!(matches!(&outcome, Outcome::Refused(problem) if problem.code == Code::CaptureFailed), "{outcome}");

    release.wait();
    assert_eq!(agent.calls(), ["look"]);
}

#[test]
fn a_tool_that_panics_may_have_run() {
    let agent = Agent::new(memory(), |_| panic!("halfway"));
    assert!(matches!(agent.call("add", 1), Outcome::Unknown(_)));
    assert_eq!(agent.calls(), ["add"]);
}

#[test]
fn an_outcome_is_recorded_once_a_store_that_outlasted_the_caller_is_back() {
    let is_down = Arc::new(AtomicBool::new(true));
    let (store, recorded) = watched(is_down.clone());
    let agent = Agent::new(store, |_| {});
    assert!(matches!(agent.call("add", 1), Outcome::Unknown(_)));
    assert!(*agent.world.slept.lock().unwrap() >= Limits::default().store_patience);

    is_down.store(false, Ordering::Relaxed);
    recorded.recv_timeout(HANG).unwrap();
    agent.rewind_elsewhere();
    assert_eq!(agent.calls(), ["add", "remove"]);
}

#[test]
fn a_call_on_a_stale_journal_conflicts_and_is_decided_again() {
    let conflicts = Arc::new(AtomicUsize::new(0));
    let counted = conflicts.clone();
    let store = Tampered::commits(memory(), move |store, commit| {
        let result = store.commit(commit);
        counted.fetch_add(usize::from(result == Err(StoreError::Conflict)), Ordering::Relaxed);
        result
    });
    let agent = Agent::new(store, |_| {});
    assert!(matches!(agent.call("add", 1), Outcome::Done(_)));
    agent.rewind_elsewhere();

    let outcome = agent.call("add", 2);
    assert!(matches!(&outcome, Outcome::Refused(problem) if problem.code == Code::SessionFenced), "{outcome}");
    assert_eq!(agent.calls(), ["add", "remove"]);
    assert!(conflicts.load(Ordering::Relaxed) > 0);
}

#[test]
fn no_mutation_comes_between_another_and_its_captures() {
    const THREADS: usize = 8;
    let agent = Agent::new(memory(), |_| thread::yield_now());
    let start = Barrier::new(THREADS);
    thread::scope(|scope| {
        for row in 0..THREADS {
            let (agent, start) = (&agent, &start);
            scope.spawn(move || {
                start.wait();
                assert!(matches!(agent.call("look_and_add", row), Outcome::Done(_)));
            });
        }
    });
    // The capture is made again after the call, to know what the call has left.
    assert_eq!(agent.calls(), ["look", "look_and_add", "look"].repeat(THREADS));
}
