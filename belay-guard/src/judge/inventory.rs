//! Whether the server has the tools that the contract names, and no other, for any identity.

use std::collections::{BTreeMap, BTreeSet};

use belay_rmcp_adapter::probe::{Failure, Refusal};
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{Ruling, cause};
use crate::contract::Contract;
use crate::report::Severity;

/// What `tools/list` gave each identity.
#[derive(Default)]
pub(crate) struct Listings(pub(crate) IndexMap<String, Result<Vec<Value>, Failure>>);

fn name(tool: &Value) -> &str {
    tool["name"].as_str().unwrap_or_default()
}

impl Listings {
    fn lists(&self) -> impl Iterator<Item = &Vec<Value>> {
        self.0.values().flatten()
    }

    /// Returns the first definition of each name, unless no identity got a list.
    pub(crate) fn tools(&self) -> Option<IndexMap<&str, &Value>> {
        self.lists().next()?;
        let mut tools = IndexMap::new();
        for tool in self.lists().flatten() {
            tools.entry(name(tool)).or_insert(tool);
        }
        Some(tools)
    }

    /// Returns every definition of a name that any identity was shown, each once.
    pub(crate) fn definitions(&self) -> BTreeMap<&str, Vec<&Value>> {
        let mut definitions = BTreeMap::<_, Vec<_>>::new();
        for tool in self.lists().flatten() {
            let known = definitions.entry(name(tool)).or_default();
            known.extend((!known.contains(&tool)).then_some(tool));
        }
        definitions
    }

    /// Says why each identity has no list. One that the server turned away has seen all that it may.
    pub(crate) fn errors(&self) -> BTreeMap<&str, String> {
        let is_listed = self.lists().next().is_some();
        let failures = self.0.iter().filter_map(|(identity, list)| Some((identity.as_str(), list.as_ref().err()?)));
        let is_turned_away =
            |it: &Failure| matches!(it, Failure::Refused(Refusal { status: None | Some(400..=403), .. }));
        failures
            .filter(|(_, it)| !(is_listed && is_turned_away(it)))
            .map(|(identity, it)| (identity, cause(it)))
            .collect()
    }

    /// `DISCOVERY-001`, which exists only if no identity got a list.
    pub(super) fn discovery(&self) -> Ruling {
        let remedy = "Check that the server starts, and that the contract has an identity that may list its tools.";
        let errors = self.errors();
        let observed = json!({ "error": errors.values().next(), "errors": errors });
        Ruling::doubt("The server's tools cannot be listed", remedy)
            .grave()
            .showing(json!({ "listed": true }), observed)
    }

    /// `INVENTORY-001`
    pub(super) fn inventory(&self, contract: &Contract) -> Ruling {
        let expected: BTreeSet<_> = contract.tools.keys().map(String::as_str).collect();
        let doubt =
            Ruling::doubt("The server's tools are not all known", "Make `tools/list` answer every identity.").grave();
        let Some(tools) = self.tools() else {
            return doubt.showing(json!({ "tools": expected }), "no identity could list the tools".into());
        };
        let listed: BTreeSet<_> = tools.into_keys().collect();
        let twins = self.lists().flat_map(|list| {
            let mut seen = BTreeSet::new();
            list.iter().map(name).filter(move |name| !seen.insert(*name))
        });
        let (duplicates, errors) = (twins.collect::<BTreeSet<_>>(), self.errors());
        // A tool that is missing may be one that only an identity with no list is shown.
        let ruling =
            if !listed.is_subset(&expected) || !duplicates.is_empty() || (listed != expected && errors.is_empty()) {
                let remedy =
                    "Review each tool that is new, gone or listed twice. Then correct the server or the contract.";
                Ruling::fail(Severity::High, "The server's tools differ from the contract's", remedy)
            } else if errors.is_empty() {
                Ruling::pass("The server has the contract's tools and no other")
            } else {
                doubt
            };
        let (missing, unexpected) = (&expected - &listed, &listed - &expected);
        let observed = json!({
            "tools": listed, "missing": missing, "unexpected": unexpected, "duplicates": duplicates, "errors": errors,
        });
        ruling.showing(json!({ "tools": expected }), observed)
    }
}
