//! Carries out one client's orders through Belay's public API.

use std::sync::Arc;
use std::time::SystemTime;

use belay::{
    Call, Class, ContractSet, Decision, Error, Governor, Limits, Operator, Policy, Principal, Rewind, Session, Value,
    json,
};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::OnceCell;

use super::hooks::{Fate, Gate, Hooked, die};
use super::orders::{GATE, Order, Point, Setup};
use super::tools::Tools;
use crate::rig::Ledger;
use crate::world::World;

/// What a process's clients share.
pub(super) struct Host {
    setup: Setup,
    fate: Arc<Fate>,
    contracts: ContractSet,
    ledger: OnceCell<Ledger>,
}

impl Host {
    pub(super) fn new(setup: Setup) -> Self {
        let contracts = ContractSet::from_yaml(include_str!("../contracts.yaml")).unwrap();
        Self { fate: Arc::new(Fate::new(setup.death)), setup, contracts, ledger: OnceCell::new() }
    }
}

pub(super) struct Client {
    host: Arc<Host>,
    gate: Arc<Gate>,
    governor: OnceCell<Governor>,
    policy: Policy,
    session: Option<Session>,
}

impl Client {
    pub(super) fn new(host: Arc<Host>, number: usize) -> Self {
        let gate = Arc::new(Gate::new(host.setup.site.join(GATE), number));
        Self { host, gate, governor: OnceCell::new(), policy: Policy::default(), session: None }
    }

    /// The answer names the client's session, and the item if the order has one.
    pub(super) async fn obey(&mut self, order: Order) -> Value {
        let item = if let Order::Govern { args, .. } = order.inner() { args["item"].clone() } else { Value::Null };
        let failure = |error: Error| json!({ "status": "error", "code": error.code(), "message": error.to_string() });
        let mut answer = self.attempt(order).await.unwrap_or_else(failure);
        answer["item"] = item;
        answer["session"] = json!(self.session.as_ref().map(Session::id));
        answer
    }

    async fn attempt(&mut self, order: Order) -> Result<Value, Error> {
        match order {
            Order::Start => self.session = Some(self.governor().await?.start(agent()).await?),
            Order::StartUnder(policy) => {
                self.policy = Policy::from_yaml(&policy)?;
                self.governor = OnceCell::new();
                return Box::pin(self.attempt(Order::Start)).await;
            }
            Order::Resume(id) => self.session = Some(self.governor().await?.resume(&id, agent()).await?),
            Order::Govern { tool, args } => return Ok(self.session().govern(Call::new(tool, args)).await?.to_json()),
            Order::Decide { approval, by, approve } => {
                let decision = if approve { Decision::approve() } else { Decision::reject() };
                self.operator(&by).await?.decide(&approval, decision).await?;
            }
            Order::Rewind => {
                let rewind = Rewind::all().skip_and_continue();
                let report = self.operator("dana").await?.rewind(self.session().id(), rewind).await?;
                let undone = report.steps.iter().filter(|step| step.class == Class::Compensated);
                return Ok(json!({ "status": "rewound", "steps": undone.map(|step| step.step).collect::<Vec<_>>() }));
            }
            Order::Reopen => self.operator("dana").await?.reopen(self.session().id()).await?,
            Order::Verify => {
                let found = self.governor().await?.verify().await?;
                let status = if found.is_sound() { "sound" } else { "unsound" };
                return Ok(json!({ "status": status, "events": found.events, "message": found.to_string() }));
            }
            Order::Hold(order) => {
                self.gate.shut();
                let answer = Box::pin(self.attempt(*order)).await;
                // The test waits for every client, also for one that had nothing to write.
                self.gate.pass().await;
                return answer;
            }
            Order::LimitFiles(current) => {
                // With a handler for the signal, a write past the limit fails and the process lives.
                drop(signal(SignalKind::from_raw(Signal::XFSZ.as_raw())).unwrap());
                let maximum = getrlimit(Resource::Fsize).maximum;
                setrlimit(Resource::Fsize, Rlimit { current: current.or(maximum), maximum }).unwrap();
            }
            Order::Close => self.host.ledger.get().expect("the ledger is open").close().await?,
            Order::Die => die(),
        }
        Ok(json!({ "status": "ok" }))
    }

    fn session(&self) -> &Session {
        self.session.as_ref().expect("the client has started or resumed a session")
    }

    async fn operator(&self, name: &str) -> Result<Operator, Error> {
        Ok(self.governor().await?.operator(Principal::new(name)?))
    }

    async fn governor(&self) -> Result<&Governor, Error> {
        let Host { setup, fate, contracts, ledger } = &*self.host;
        let open = async || {
            self.gate.pass().await;
            fate.pass(Point::Opening);
            Ledger::open(&setup.ledger).await
        };
        let build = async || {
            let store = ledger.get_or_try_init(open).await?.store();
            let (ahead, mut limits) = (setup.ahead, Limits::default());
            limits.store_patience = setup.store_patience.unwrap_or(limits.store_deadline);
            Governor::builder()
                .contracts(contracts.clone())
                .policy(self.policy.clone())
                .store(Hooked { store, fate: fate.clone(), gate: self.gate.clone() })
                .transport(Tools { world: World::at(&setup.site), fate: fate.clone() })
                .clock(move || (SystemTime::now() + ahead).into())
                .limits(limits)
                .build()
        };
        self.governor.get_or_try_init(build).await
    }
}

fn agent() -> Principal {
    Principal::new("bot").unwrap()
}
