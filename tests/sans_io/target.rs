//! The example's driver as a conformance [`Target`]. The suite is async, so each act gets a thread to block.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use belay::conformance::{Act, OnStore, Setup, Target, World};
use belay::{Transport as _, async_trait};
use belay_core::{
    Call, CallError, Catalog, ContractSet, Decision, Error, Export, Limits, Machine, Owner, Policy, Principal, Reply,
    Request, Rewind, Rules, SealingKey, SessionId, SigningKey, Timestamp, ToolInfo, verify_bundle,
};
use serde_json::{Value, json};
use tokio::runtime::Handle;

use crate::call::Tools;
use crate::driver::{Clock, Driver, Session};
use crate::store::Store;
use crate::stores::{Async, Tampered};

const KEY: [u8; 32] = [7; 32];

pub(crate) struct Blocking {
    store: Arc<dyn Store>,
    /// The same store as the driver has it, with any faults.
    driven: Arc<dyn Store>,
    process: Mutex<Option<Arc<Process>>>,
}

struct Process {
    store: Arc<dyn Store>,
    world: Arc<BlockingWorld>,
    driver: Driver,
    rules: Rules,
    tools: Vec<ToolInfo>,
    sessions: Mutex<BTreeMap<String, (Session, Arc<Owner>)>>,
    dead: Arc<AtomicBool>,
}

struct BlockingWorld(World, Handle);

impl Tools for BlockingWorld {
    fn call(&self, request: &Request) -> Result<Reply, CallError> {
        self.1.block_on(self.0.call(request))
    }
}

impl Clock for BlockingWorld {
    fn now(&self) -> Timestamp {
        self.0.now()
    }

    /// The suite's clock stands still.
    fn sleep(&self, _: Duration) {}
}

impl Blocking {
    pub(crate) fn new(store: Arc<dyn Store>, driven: Arc<dyn Store>) -> Self {
        Self { store, driven, process: Mutex::default() }
    }
}

#[async_trait]
impl Target for Blocking {
    async fn boot(&self, setup: Setup) -> Result<(), Error> {
        if let Some(earlier) = self.process.lock().unwrap().take() {
            earlier.dead.store(true, Ordering::Relaxed);
        }
        let contracts = ContractSet::from_yaml(&setup.contracts)?;
        let policy = Policy::from_yaml(&setup.policy)?;
        let rules = Rules::new(contracts, policy, Limits::default(), getrandom::u64().unwrap())?
            .unsafe_passthrough(setup.unsafe_passthrough)
            .sealing_key(Some(SealingKey::from_bytes(KEY)))?;
        rules.check()?;

        let dead = Arc::<AtomicBool>::default();
        let is_dead = dead.clone();
        // A dead process's commits go nowhere. Given an error, it would keep trying.
        let store = Tampered::commits(self.driven.clone(), move |store, commit| {
            if is_dead.load(Ordering::Relaxed) { Ok(()) } else { store.commit(commit) }
        });
        let tools = setup.world.tools().await.unwrap();
        let world = Arc::new(BlockingWorld(setup.world, Handle::current()));
        let driver = Driver::new(store.clone(), world.clone(), world.clone());
        let process = Process { store, world, driver, rules, tools, sessions: Mutex::default(), dead };
        *self.process.lock().unwrap() = Some(Arc::new(process));
        Ok(())
    }

    async fn act(&self, act: Act) -> Result<Value, Error> {
        // These only read or write the store's bytes, and run no machine.
        if matches!(act, Act::Events { .. } | Act::Dump { .. } | Act::Import { .. }) {
            return OnStore::new(Async::new(self.store.clone())).act(act).await;
        }
        let process = self.process.lock().unwrap().clone().unwrap();
        tokio::task::spawn_blocking(move || process.act(act)).await.unwrap()
    }
}

impl Process {
    fn act(&self, act: Act) -> Result<Value, Error> {
        let Self { driver, rules, .. } = self;
        let limits = rules.limits();
        Ok(match act {
            Act::Start { agent } => {
                self.open(driver.new_session()?, Machine::start(rules.clone(), Principal::new(agent)?))?
            }
            Act::Resume { session, agent } => {
                self.open(driver.session(&session.parse()?)?, Machine::resume(rules.clone(), Principal::new(agent)?))?
            }
            Act::Plan { session, tool, args } => json!(self.call(&session, Machine::plan, Call::new(tool, args))?),
            Act::Call { session, tool, args, plan_id } => {
                let mut call = Call::new(tool, args);
                if let Some(id) = plan_id {
                    call = call.plan(id.parse()?);
                }
                self.call(&session, Machine::govern, call)?.to_json()
            }
            Act::Review { approval } => json!(driver.run(Machine::approval(approval.parse()?, limits))?),
            Act::Decide { approval, by, approve } => {
                let session = driver.run(Machine::approval(approval.parse()?, limits))?.session;
                let decision = if approve { Decision::approve() } else { Decision::reject() };
                let machine = Machine::decide(approval.parse()?, Principal::new(by)?, decision, rules);
                driver.session(&session)?.run(machine)?.into()
            }
            Act::Rewind { session, by, skip_and_continue } => {
                let rewind = if skip_and_continue { Rewind::all().skip_and_continue() } else { Rewind::all() };
                let machine = Machine::rewind(rules.clone(), &Principal::new(by)?, rewind);
                let report = driver.session(&session.parse()?)?.run(machine)?;
                json!({ "fully_rewound": report.is_fully_rewound(), "steps": report.steps })
            }
            Act::Verify { session } => {
                let store = Tampered::listing_only(self.store.clone(), session.parse()?);
                let found = Driver::new(store, self.world.clone(), self.world.clone()).run(Machine::verify(limits))?;
                found.faults.iter().map(|fault| json!(fault.check)).collect()
            }
            Act::Export { session } => self.export(session.parse()?)?.into(),
            Act::VerifyBundle { bundle } => {
                let key = SigningKey::from_seed(KEY).public_key();
                verify_bundle(bundle.as_bytes(), Some(key), |_| Ok(None::<&[u8]>))?.is_sound().into()
            }
            other => panic!("this target does not know {other:?}"),
        })
    }

    fn open(&self, session: Session, machine: Machine<Owner>) -> Result<Value, Error> {
        let owner = session.run(machine)?;
        let id = session.id().to_string();
        self.sessions.lock().unwrap().insert(id.clone(), (session, Arc::new(owner)));
        Ok(id.into())
    }

    fn call<T: 'static>(
        &self,
        session: &str,
        machine: fn(Arc<Owner>, Arc<Catalog>, Call) -> Machine<T>,
        call: Call,
    ) -> Result<T, Error> {
        self.rules.check_with_tools(&self.tools)?;
        let catalog = self.driver.run(Machine::catalog(self.tools.clone(), self.rules.limits()))?;
        let (session, owner) = self.sessions.lock().unwrap()[session].clone();
        session.run(machine(owner, Arc::new(catalog), call))
    }

    fn export(&self, session: SessionId) -> Result<String, Error> {
        let mut export = Export::new(session, SigningKey::from_seed(KEY));
        let mut text = Vec::new();
        loop {
            let part = self.driver.run(Machine::export(export, self.rules.limits()))?;
            text.extend(part.text);
            match part.next {
                ControlFlow::Continue(rest) => export = rest,
                ControlFlow::Break(_) => return Ok(String::from_utf8(text).unwrap()),
            }
        }
    }
}
