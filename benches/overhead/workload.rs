//! The call that is measured: a reversible mutation with two small arguments, an input schema, an
//! undo built from the result and one session cap, on a tool that does nothing.

use belay::{Call, ContractSet, Governor, Outcome, Policy, Principal, Session, SessionId, Store, Tools, Value, json};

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
"#;

const POLICY: &str = "caps: [{ match: { effect: update }, max_count: 1000000000, per: session, over: deny }]";

/// Baselines are on unless a policy turns them off.
const QUOTA: &str = "defaults: { irreversible: allow, quota: { enabled: true, max_irreversible_actions: 1000000000 } }";

pub(crate) struct Workload {
    pub(crate) session: Session,
    calls: u64,
}

fn governor(policy: &str, store: impl Store) -> Result<Governor> {
    let tool = |args: Value| async move { Ok(json!({ "key": args["key"] })) };
    let builder = Governor::builder().contracts(ContractSet::from_yaml(CONTRACTS)?).policy(Policy::from_yaml(policy)?);
    Ok(builder
        .store(store)
        .transport(Tools::new().mutation("kv_set", tool).mutation("kv_burn", tool).read("kv_get", tool))
        .build()?)
}

impl Workload {
    pub(crate) async fn start(store: impl Store) -> Result<Self> {
        Ok(Self { session: governor(POLICY, store)?.start(Principal::new("bench")?).await?, calls: 0 })
    }

    pub(crate) async fn with_quota(store: impl Store) -> Result<Self> {
        let governor = governor(&format!("{POLICY}\n{QUOTA}"), store)?;
        Ok(Self { session: governor.start(Principal::new("bench")?).await?, calls: 0 })
    }

    /// Sessions of one governor. Each counts from a number of its own, since equal calls take turns.
    pub(crate) async fn start_many(store: impl Store, count: u64) -> Result<Vec<Self>> {
        let (governor, mut all) = (governor(POLICY, store)?, Vec::new());
        for number in 1..=count {
            all.push(Self { session: governor.start(Principal::new("bench")?).await?, calls: number * 1_000_000 });
        }
        Ok(all)
    }

    /// Takes a session up in a governor that has never seen it.
    pub(crate) async fn resume(store: impl Store, id: &SessionId) -> Result<Self> {
        Ok(Self { session: governor(POLICY, store)?.resume(id, Principal::new("bench")?).await?, calls: 0 })
    }

    pub(crate) async fn mutate(&mut self) -> Result<()> {
        self.call("kv_set").await
    }

    /// Makes a mutation with no undo, which is what a quota counts.
    pub(crate) async fn burn(&mut self) -> Result<()> {
        self.call("kv_burn").await
    }

    pub(crate) async fn read(&mut self) -> Result<()> {
        self.call("kv_get").await
    }

    async fn call(&mut self, tool: &str) -> Result<()> {
        self.calls += 1;
        let args = json!({ "key": format!("k{}", self.calls), "value": self.calls });
        match self.session.govern(Call::new(tool, args)).await? {
            Outcome::Done(done) if done.not_undoable.is_some() == (tool == "kv_burn") => Ok(()),
            other => Err(format!("the workload did not run as it should: {other:?}").into()),
        }
    }
}
