//! The call that is measured: a reversible mutation with two small arguments, an input schema, an
//! undo built from the result and one session cap, on a tool that does nothing.

use std::time::Instant;

use belay::permit::Begun;
use belay::{Call, ContractSet, Governor, Outcome, Policy, Principal, Session, SessionId, Store, Tools, Value, json};
use futures_util::future::try_join_all;

use crate::Result;

const CONTRACTS: &str = r#"
- belay_contract: "0.2"
  tool: kv_set
  reversibility: reversible
  input_schema: &schema
    type: object
    required: [key, value]
    properties: { key: { type: string }, value: { type: integer } }
  effects: [{ type: update, resource: kv.key, count: 1 }]
  undo: { tool: kv_set, args: { key: $result.key, value: 0 } }
- belay_contract: "0.2"
  tool: kv_burn
  reversibility: irreversible
  input_schema: *schema
  effects: [{ type: update, resource: kv.key, count: 1 }]
- belay_contract: "0.2"
  tool: kv_get
  reversibility: irreversible
  input_schema: *schema
  effects: [{ type: read, resource: kv.key, count: 1 }]
- belay_contract: "0.2"
  tool: kv_check
  reversibility: irreversible
  input_schema: *schema
  output_schema: { type: object, required: [key], properties: { key: { type: string } }, additionalProperties: false }
  effects: [{ type: read, resource: kv.key, count: 1 }]
- belay_contract: "0.2"
  tool: kv_swap
  reversibility: reversible
  input_schema: *schema
  effects: [{ type: update, resource: kv.key, count: 1 }]
  capture: { as: before, tool: kv_get, args: { key: $args.key, value: 0 } }
  undo: { tool: kv_set, args: { key: $state.before.key, value: 0 } }
"#;

pub(crate) const POLICY: &str =
    "caps: [{ match: { effect: update }, max_count: 1000000000, per: session, over: deny }]";

/// Baselines are on unless a policy turns them off.
const QUOTA: &str = "defaults: { irreversible: allow, quota: { enabled: true, max_irreversible_actions: 1000000000 } }";

#[derive(Clone, Copy)]
pub(crate) enum Setting {
    Plain,
    Quota,
    /// 10,000 contracts, each with its tool, and 200 rules of the kinds that people write.
    LargeSet,
    /// Access rules.
    Gateway,
}

impl Setting {
    pub(crate) fn governor(self, store: impl Store) -> Result<Governor> {
        let tool = |args: Value| async move { Ok(json!({ "key": args["key"] })) };
        let mut tools = Tools::new().read("kv_get", tool).read("kv_check", tool);
        tools = ["kv_set", "kv_burn", "kv_swap"].into_iter().fold(tools, |tools, name| tools.mutation(name, tool));
        let (mut contracts, mut policy) = (CONTRACTS.to_owned(), format!("{POLICY}\n"));
        match self {
            Self::Plain => {}
            Self::Quota => policy += QUOTA,
            Self::Gateway => policy += "access: [{ match: kv_check, operation: read, verdict: allow }]",
            Self::LargeSet => {
                for n in 5..10_000 {
                    let name = format!("team{}.tool{n}", n % 100);
                    contracts += &format!(
                        "- {{ belay_contract: '0.2', tool: {name}, reversibility: irreversible, \
                         effects: [{{ type: update, resource: thing{n}, count: 1 }}] }}\n"
                    );
                    tools = tools.mutation(name, tool);
                }
                policy += "tools:\n";
                // The names come before the wildcards, which would hide some of them.
                let (names, wildcards): (Vec<_>, Vec<_>) = (0..199).partition(|n| n % 4 == 3);
                for n in names.into_iter().chain(wildcards) {
                    let pattern = match n % 4 {
                        0 => format!("team{n}.*"),
                        1 => format!("*.tool{n}"),
                        2 => format!("team*.tool{n}?"),
                        _ => format!("team{}.tool{n}", n % 100),
                    };
                    policy += &format!("- {{ match: '{pattern}', verdict: pause, optional: true }}\n");
                }
            }
        }
        let builder = Governor::builder().contracts(ContractSet::from_yaml(&contracts)?);
        Ok(builder.policy(Policy::from_yaml(&policy)?).store(store).transport(tools).build()?)
    }
}

pub(crate) struct Workload {
    pub(crate) session: Session,
    calls: u64,
}

impl Workload {
    pub(crate) async fn start(store: impl Store) -> Result<Self> {
        Self::of(&Setting::Plain.governor(store)?).await
    }

    pub(crate) async fn of(governor: &Governor) -> Result<Self> {
        Ok(Self { session: governor.start(Principal::new("bench")?).await?, calls: 0 })
    }

    /// Starts a session that counts from a number of its own, since equal calls take turns.
    pub(crate) async fn numbered(governor: &Governor, number: u64) -> Result<Self> {
        Ok(Self { calls: number * 1_000_000, ..Self::of(governor).await? })
    }

    pub(crate) async fn start_many(store: impl Store, count: u64) -> Result<Vec<Self>> {
        let (governor, mut all) = (Setting::Plain.governor(store)?, Vec::new());
        for number in 1..=count {
            all.push(Self::numbered(&governor, number).await?);
        }
        Ok(all)
    }

    /// Takes a session up in a governor that has never seen it.
    pub(crate) async fn resume(store: impl Store, id: &SessionId) -> Result<Self> {
        Ok(Self { session: Setting::Plain.governor(store)?.resume(id, Principal::new("bench")?).await?, calls: 0 })
    }

    pub(crate) async fn mutate(&mut self) -> Result<()> {
        self.call("kv_set").await
    }

    /// Makes the call of [`Workload::mutate`], and does the tool's work itself.
    pub(crate) async fn mutate_under_permit(&mut self) -> Result<()> {
        let call = Call::new("kv_set", self.next_args());
        let Begun::Permitted(permit) = self.session.begin(call).await? else {
            return Err("the workload got no permit".into());
        };
        let result = json!({ "key": permit.request().args()["key"] });
        check("kv_set", permit.finish(Ok(result)).await?)
    }

    pub(crate) async fn mutate_with(&mut self, more_bytes: usize) -> Result<()> {
        let mut args = self.next_args();
        args["text"] = "x".repeat(more_bytes).into();
        self.govern("kv_set", args).await
    }

    pub(crate) async fn call(&mut self, tool: &str) -> Result<()> {
        let args = self.next_args();
        self.govern(tool, args).await
    }

    fn next_args(&mut self) -> Value {
        self.calls += 1;
        json!({ "key": format!("k{}", self.calls), "value": self.calls })
    }

    async fn govern(&self, tool: &str, args: Value) -> Result<()> {
        check(tool, self.session.govern(Call::new(tool, args)).await?)
    }
}

fn check(tool: &str, outcome: Outcome) -> Result<()> {
    match outcome {
        Outcome::Done(done) if done.not_undoable.is_some() == (tool == "kv_burn") => Ok(()),
        other => Err(format!("the workload did not run as it should: {other:?}").into()),
    }
}

/// Runs each session on a task of its own, and returns the mutations of all in a second.
pub(crate) async fn at_once(sessions: &mut Vec<Workload>, calls_each: usize) -> Result<f64> {
    let started = Instant::now();
    let tasks = sessions.drain(..).map(|mut workload| {
        tokio::spawn(async move {
            for _ in 0..calls_each {
                workload.mutate().await?;
            }
            Ok(workload)
        })
    });
    *sessions = try_join_all(tasks).await?.into_iter().collect::<Result<_>>()?;
    Ok((sessions.len() * calls_each) as f64 / started.elapsed().as_secs_f64())
}
