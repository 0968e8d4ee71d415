//! The tools of a session, as a proxy or a service lists them for an agent.

use serde_json::Value;

use crate::base::alias;
use crate::base::effect::EffectType;
use crate::base::principal::Principal;
use crate::base::reference::Reference;
use crate::contract::{Contract, ContractSet};
use crate::lang::schema::Schema;
use crate::session::owner::Owner;
use crate::session::rules::{Catalog, Rules};

/// A tool that a transport offers, with what its contract says of it.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct ListedTool {
    /// What a [`Call`](crate::Call) names: `tool`, or `tool@version` if the contract has a version.
    pub name: String,
    /// A name for it that every model provider accepts: at most 64 letters, digits, `_` and `-`. A call may use this in
    /// place of `name`.
    pub model_name: String,
    /// The contract's `summary`, or else the transport's description.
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
    /// Its caller runs it, under a permit.
    pub external: bool,
}

impl ListedTool {
    /// Returns the schema of its arguments for a model, which needs one. With none, that allows any object.
    pub fn parameters(&self) -> Value {
        self.input_schema.clone().unwrap_or_else(|| serde_json::json!({ "type": "object" }))
    }
}

impl Owner {
    /// Returns the contracts that the session pinned.
    pub fn contracts(&self) -> &ContractSet {
        &self.rules.contracts
    }

    /// Does what [`Rules::tools`] does, for the session's agent.
    pub fn tools(&self, catalog: &Catalog) -> Vec<ListedTool> {
        self.rules.tools(&self.agent, catalog)
    }

    /// Does what [`Rules::visible_tools`] does, for the session's agent.
    pub fn visible_tools(&self, catalog: &Catalog) -> Vec<ListedTool> {
        self.rules.visible_tools(&self.agent, catalog)
    }
}

impl Rules {
    /// Lists the [visible](Rules::visible_tools) tools that the agent may call. That leaves out a mutation with no
    /// contract, and a tool that policy denies whatever its arguments are.
    pub fn tools(&self, agent: &Principal, catalog: &Catalog) -> Vec<ListedTool> {
        let rules = self.current();
        let is_callable = |tool: &ListedTool| match rules.contracts.get(&tool.name) {
            Some(contract) => {
                !rules.policy.always_denies(contract, tool.read_only) && rules.check_code(contract).is_ok()
            }
            // The defaults of the policy hold for neither of these.
            None => {
                (tool.read_only || rules.passthrough.contains(&tool.name))
                    && !rules.policy.always_denies(&Contract::undeclared(&tool.name), true)
            }
        };
        rules.visible_tools(agent, catalog).into_iter().filter(is_callable).collect()
    }

    /// Lists each version of each tool that the agent has access to, and that is as it was pinned. Those without a
    /// version come first, and the rest in the order of their references.
    pub fn visible_tools(&self, agent: &Principal, catalog: &Catalog) -> Vec<ListedTool> {
        let rules = self.current();
        let contracts = rules.contracts();
        let declared = contracts.iter().filter_map(|contract| rules.listed(contract, catalog));
        let undeclared = catalog
            .iter()
            .filter(|(name, _)| contracts.get(name).is_none() && contracts.versions(name).is_empty())
            .filter_map(|(name, _)| rules.listed(&Contract::undeclared(name), catalog));
        let mut tools: Vec<_> =
            declared.chain(undeclared).filter(|tool| rules.may_use(agent, &tool.name, catalog)).collect();
        tools.sort_by_cached_key(|tool| (tool.name.parse::<Reference>().ok(), tool.name.clone()));
        tools
    }

    /// Returns the tool that a [`ListedTool::model_name`] stands for. A tool's own name comes before any alias.
    pub(crate) fn tool_by_alias<'a>(&'a self, alias: &str, catalog: &'a Catalog) -> Option<&'a str> {
        let mut names = self.contracts.aliases().names(alias).chain(catalog.aliases.names(alias));
        let first = names.next()?;
        let is_taken = self.contracts.get(alias).is_some() || catalog.get(alias).is_some();
        (!is_taken && names.all(|name| name == first)).then_some(first)
    }

    fn model_name(&self, name: &str, catalog: &Catalog) -> String {
        if alias::is_accepted(name) {
            return name.into();
        }
        let plain = alias::plain(name);
        if self.tool_by_alias(&plain, catalog) == Some(name) { plain } else { alias::hashed(name) }
    }

    /// Describes a tool, unless nobody runs it, or it is internal or has changed since it was pinned.
    fn listed(&self, contract: &Contract, catalog: &Catalog) -> Option<ListedTool> {
        let offered = catalog.serving(contract);
        let external = self.is_external(contract);
        if !offered.map_or(external, |offered| !offered.internal && offered.changed.is_none()) {
            return None;
        }
        let read_only = contract.is_read(offered.is_some_and(|offered| offered.read_only == Some(true)));
        let is_non_destructive = |kind| matches!(kind, EffectType::Create | EffectType::Read);
        let only_creates =
            !contract.effects.is_empty() && contract.effects.iter().all(|effect| is_non_destructive(effect.kind));
        let own_schema = offered.and_then(|offered| offered.input_schema.as_ref()?.as_ref().ok());
        let name = contract.key();
        Some(ListedTool {
            model_name: self.model_name(&name, catalog),
            name,
            summary: contract.summary.clone().or_else(|| offered?.description.clone()),
            input_schema: contract.input_schema.as_ref().or(own_schema).map(Schema::written),
            output_schema: contract.output_schema.as_ref().map(Schema::written),
            read_only,
            destructive: !read_only && !only_creates,
            idempotent: read_only || contract.idempotent,
            confirm: contract.confirm,
            external,
        })
    }
}
