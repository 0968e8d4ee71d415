//! The tools of a session, as a proxy or a service lists them for an agent.

use serde_json::Value;

use crate::base::effect::EffectType;
use crate::base::principal::Principal;
use crate::base::reference::Reference;
use crate::contract::{Contract, ContractSet};
use crate::lang::schema::Schema;
use crate::session::owner::Owner;
use crate::session::rules::{Catalog, Offered, Rules};

/// A tool that a transport offers, with what its contract says of it.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct ListedTool {
    /// What a [`Call`](crate::Call) names: `tool`, or `tool@version` if the contract has a version.
    pub name: String,
    /// The contract's `summary`.
    pub summary: Option<String>,
    /// The schema that its arguments are checked against.
    pub input_schema: Option<Value>,
    /// The schema that its result is checked against.
    pub output_schema: Option<Value>,
    /// It changes nothing.
    pub read_only: bool,
    /// It may do more than create something.
    pub destructive: bool,
    /// A repeat has no further effect.
    pub idempotent: bool,
    /// A call runs only when it names a plan.
    pub confirm: bool,
}

impl Owner {
    /// Returns the contracts that the session pinned.
    pub fn contracts(&self) -> &ContractSet {
        &self.rules.contracts
    }

    /// Does what [`Rules::tools`] does, for the session's agent.
    pub fn tools(&self, catalog: &Catalog) -> Vec<ListedTool> {
        self.effective_rules().tools(&self.agent, catalog)
    }
}

impl Rules {
    /// Lists each version of each tool that the agent has access to, and that is as it was
    /// pinned. Those without a version come first, and the rest in the order of their references.
    pub fn tools(&self, agent: &Principal, catalog: &Catalog) -> Vec<ListedTool> {
        let contracts = self.contracts();
        let declared = contracts.iter().filter_map(|contract| listed(contract, catalog.serving(contract)?));
        let undeclared = catalog
            .iter()
            .filter(|(name, _)| contracts.get(name).is_none() && contracts.versions(name).is_empty())
            .filter_map(|(name, offered)| listed(&Contract::undeclared(name), offered));
        let mut tools: Vec<_> =
            declared.chain(undeclared).filter(|tool| self.may_use(agent, &tool.name, catalog)).collect();
        tools.sort_by_cached_key(|tool| (tool.name.parse::<Reference>().ok(), tool.name.clone()));
        tools
    }
}

/// Describes a tool, unless it is internal or has changed since it was pinned.
fn listed(contract: &Contract, offered: &Offered) -> Option<ListedTool> {
    let read_only = contract.is_read(offered.read_only == Some(true));
    let is_non_destructive = |kind| matches!(kind, EffectType::Create | EffectType::Read);
    let only_creates =
        !contract.effects.is_empty() && contract.effects.iter().all(|effect| is_non_destructive(effect.kind));
    let own_schema = offered.input_schema.as_ref().and_then(|schema| schema.as_ref().ok());
    (!offered.internal && offered.changed.is_none()).then(|| ListedTool {
        name: contract.key(),
        summary: contract.summary.clone(),
        input_schema: contract.input_schema.as_ref().or(own_schema).map(Schema::written),
        output_schema: contract.output_schema.as_ref().map(Schema::written),
        read_only,
        destructive: !read_only && !only_creates,
        idempotent: read_only || contract.idempotent,
        confirm: contract.confirm,
    })
}
