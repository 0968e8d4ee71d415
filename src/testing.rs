//! For a host's own tests: what policy says of a call, and whether an undo really takes it back.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::SystemTime;

use belay_core::{
    Action, Call, CallError, Catalog, Code, ContractSet, Error, Input, Journal, Limits, Machine, Outcome, Plan, Policy,
    Principal, Rewind, Rules, SealingKey, Timestamp, ToolInfo, Verdict,
};
use futures_util::FutureExt as _;
use serde_json::Value;

use crate::store::StoreError;
use crate::tools::Toolbox;
use crate::{Governor, MemoryStore, Store};

/// Says what policy makes of a call, with no async runtime and no tools. Each call is the first of a new session.
///
/// ```
/// use belay::testing::Judge;
/// use belay::{Call, ContractSet, Policy, Verdict, json};
///
/// let contracts = ContractSet::from_yaml(
///     r#"
/// belay_contract: "0.2"
/// tool: pay
/// reversibility: reversible
/// effects: [{ type: spend, resource: account, amount: { value: $args.euros, currency: EUR } }]
/// undo: { tool: refund, args: { euros: $args.euros } }
/// "#,
/// )?;
/// let policy = Policy::from_yaml("caps: [{ max_amount: { value: 100, currency: EUR }, over: pause }]")?;
/// let judge = Judge::new(contracts, policy);
/// assert_eq!(judge.verdict(Call::new("pay", json!({ "euros": 100 })))?, Verdict::Allow);
/// assert_eq!(judge.verdict(Call::new("pay", json!({ "euros": 101 })))?, Verdict::Pause);
/// # Ok::<(), belay::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Judge {
    contracts: ContractSet,
    policy: Policy,
    typed_tools: Vec<ToolInfo>,
    agent: Option<Principal>,
    now: Option<Timestamp>,
    answers: BTreeMap<String, Value>,
}

impl Judge {
    /// Judges the calls of an agent with no roles, at the present time.
    pub fn new(contracts: ContractSet, policy: Policy) -> Self {
        Self { contracts, policy, typed_tools: Vec::new(), agent: None, now: None, answers: BTreeMap::new() }
    }

    /// Adds typed tools with their contracts. None of them is run, so the toolbox needs no state.
    ///
    /// # Errors
    /// If the toolbox has a mistake, or one of its tools has a contract already.
    pub fn tools<App>(mut self, toolbox: &Toolbox<App>) -> Result<Self, Error> {
        self.contracts = self.contracts.join(&toolbox.contract_set()?)?;
        self.typed_tools.extend(toolbox.listed());
        Ok(self)
    }

    /// Sets who calls, for rules on roles and scopes.
    pub fn agent(self, agent: Principal) -> Self {
        Self { agent: Some(agent), ..self }
    }

    /// Sets the time, for quiet hours.
    pub fn at(self, now: Timestamp) -> Self {
        Self { now: Some(now), ..self }
    }

    /// Says what a read answers, whatever it is asked. Each capture needs this, as does an untyped read with no
    /// contract.
    pub fn answering(mut self, tool: impl Into<String>, answer: Value) -> Self {
        self.answers.insert(tool.into(), answer);
        self
    }

    /// Returns the verdict on a call. A call that the agent has no access to is denied.
    ///
    /// # Errors
    /// If the call is refused before policy is asked: it has no contract, say, or its arguments do not fit. Also if a rule
    /// would do nothing, or a capture has no [answer](Judge::answering).
    pub fn verdict(&self, call: Call) -> Result<Verdict, Error> {
        match self.plan(call) {
            Err(error) if matches!(error.code(), Code::PolicyDenied | Code::AuthorizationFailed) => Ok(Verdict::Deny),
            planned => planned.map(|plan| plan.verdict),
        }
    }

    /// Returns the whole plan of a call, with its effects and the rules that fired.
    ///
    /// # Errors
    /// As for [`Judge::verdict`], and if the call is denied whatever its captures show.
    pub fn plan(&self, call: Call) -> Result<Plan, Error> {
        // Nothing that it makes outlives the call, so neither the key nor the seed needs to be secret.
        let rules = Rules::new(self.contracts.clone(), self.policy.clone(), Limits::default(), 0)?
            .sealing_key(Some(SealingKey::from_bytes([0; 32])))?;
        rules.check()?;
        let catalog = self.catalog()?;
        let agent = self.agent.clone().map_or_else(|| Principal::new("agent"), Ok)?;

        let (mut journal, store) = (Journal::new([0; 32]), MemoryStore::new());
        let owner = self.run(Machine::start(rules, agent), &mut journal, &store)?;
        self.run(Machine::plan(Arc::new(owner), Arc::new(catalog), call), &mut journal, &store)
    }

    fn catalog(&self) -> Result<Catalog, Error> {
        let needed = self.contracts.tools_needed().into_iter().map(ToolInfo::new);
        let reads = self.answers.keys().map(|tool| ToolInfo::new(tool).read_only(true));
        // Of several descriptions of one tool, the last says the most.
        let described = needed.chain(reads).chain(self.typed_tools.iter().cloned());
        let by_name: BTreeMap<_, _> = described.map(|tool| (tool.name.clone(), tool)).collect();
        Catalog::new(by_name.into_values())
    }

    /// Drives a machine that calls only reads. A store in memory never has to wait.
    fn run<T>(&self, mut machine: Machine<T>, journal: &mut Journal, store: &MemoryStore) -> Result<T, Error> {
        let now = self.now.unwrap_or_else(|| SystemTime::now().into());
        let mut input = Input::Ready;
        loop {
            input = match machine.advance(journal, now, input) {
                Action::Answer(answer) => return answer,
                Action::Turn | Action::Sleep(_) => Input::Ready,
                Action::Read(request, _) => Input::Reply(match self.answers.get(request.tool()) {
                    Some(answer) => Ok(answer.clone().into()),
                    None => Err(CallError::not_sent("the test gives it no answer; add one with `Judge::answering`")),
                }),
                Action::Commit(commit) => at_once(store.commit(commit)).map(|()| Input::Ready)?,
                Action::Record(key) => Input::Record(at_once(store.record(&key))?),
                _ => return Err(Error::new(Code::Internal, "a plan has asked for more than reads and records")),
            };
        }
    }
}

fn at_once<T>(request: impl Future<Output = Result<T, StoreError>>) -> Result<T, Error> {
    let answer = request.now_or_never().ok_or_else(|| Error::new(Code::Internal, "the store in memory had to wait"))?;
    Ok(answer?)
}

/// Checks on real tools that a call changes the world, and that its undo puts all of it back.
///
/// It makes the call as `agent` in a new session, approves it and its undo if policy pauses them, and rewinds. `dump`
/// returns all that matters of the world, such as every row of a database. So this finds what a capture does not show.
///
/// ```no_run
/// # use belay::{Call, Governor, Principal, json};
/// # async fn every_row() -> Vec<String> { Vec::new() }
/// # async fn example(governor: Governor, agent: Principal) -> Result<(), belay::Error> {
/// let call = Call::new("update_address", json!({ "customer": 1, "address": "2 Quay Street" }));
/// belay::testing::check_undo(&governor, agent, call, async || every_row().await).await?;
/// # Ok(())
/// # }
/// ```
///
/// # Errors
/// `verification_failed` if the call does not run or changes nothing, if the rewind is not full, or if the dump is not as it
/// was. The message says which, with the report and both dumps.
pub async fn check_undo<D: Debug + PartialEq>(
    governor: &Governor,
    agent: Principal,
    call: Call,
    mut dump: impl AsyncFnMut() -> D,
) -> Result<(), Error> {
    let tool = call.tool().to_owned();
    let failed = |why: String| {
        Err(Error::new(Code::VerificationFailed, format!("the undo of `{tool}` is not shown to work: {why}")))
    };
    let tester = Principal::new("undo-test")?;
    let approve = async |id| {
        let roles = governor.operator(tester.clone()).approval(&id).await?.roles;
        governor.operator(tester.clone().with_roles(roles)?).approve(&id).await
    };
    let session = governor.start(agent).await?;
    let before = dump().await;

    let mut outcome = session.govern(call.clone()).await?;
    if let Outcome::Pending(pending) = outcome {
        approve(pending.approval).await?;
        outcome = session.govern(call).await?;
    }
    if !matches!(outcome, Outcome::Done(_)) {
        return failed(format!("the call did not run ({outcome})"));
    }
    if dump().await == before {
        return failed("the call changed nothing in the dump".into());
    }

    let operator = governor.operator(tester.clone());
    let mut report = operator.rewind(session.id(), Rewind::all()).await?;
    if let Some(approval) = report.steps.iter().find_map(|step| step.approval.clone()) {
        approve(approval).await?;
        report = operator.rewind(session.id(), Rewind::all()).await?;
    }
    let after = dump().await;
    if !report.is_fully_rewound() || after != before {
        return failed(format!("{report}\nbefore the call: {before:#?}\nafter the rewind: {after:#?}"));
    }
    Ok(())
}
