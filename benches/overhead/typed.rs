//! The workload's `kv_set` as a typed tool, with the same arguments, result, effect, undo and policy.

use belay::tools::{Context, Contract, Mutation, Toolbox};
use belay::{CallError, Governor, Policy, Store};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::workload::POLICY;

pub(crate) fn governor(store: impl Store) -> crate::Result<Governor> {
    let tools = Toolbox::new(()).mutation::<KvSet>();
    Ok(Governor::builder().policy(Policy::from_yaml(POLICY)?).store(store).transport(tools).build()?)
}

#[derive(Deserialize, JsonSchema, Serialize)]
struct KvSet {
    key: String,
    value: i64,
}

#[derive(Deserialize, Serialize)]
struct Written {
    key: String,
}

impl Mutation for KvSet {
    type Output = Written;
    type Capture = ();
    type Undo = Self;

    fn contract() -> Contract<Self> {
        Contract::new().updates("kv.key", 1)
    }

    fn capture(&self) {}

    async fn run(self, _: &Context<()>) -> Result<Written, CallError> {
        Ok(Written { key: self.key })
    }

    fn undo(&self, (): &(), written: &Written) -> Option<Self> {
        Some(Self { key: written.key.clone(), value: 0 })
    }
}
