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
            if !known.contains(&tool) {
                known.push(tool);
            }
        }
        definitions
    }

    /// Says why each identity has no list. If any identity got a list, a denial of another is no error: that identity
    /// is simply shown no tools.
    pub(crate) fn errors(&self) -> BTreeMap<&str, String> {
        let is_listed = self.lists().next().is_some();
        let failures = self.0.iter().filter_map(|(identity, list)| Some((identity.as_str(), list.as_ref().err()?)));
        let is_denied =
            |failure: &Failure| matches!(failure, Failure::Refused(Refusal { status: None | Some(400..=403), .. }));
        failures
            .filter(|(_, failure)| !(is_listed && is_denied(failure)))
            .map(|(identity, failure)| (identity, cause(failure)))
            .collect()
    }

    /// `DISCOVERY-001`, which exists only if no identity got a list.
    pub(super) fn discovery(&self) -> Ruling {
        let remedy = "Check that the server starts, and that the contract has an identity that may list its tools.";
        let errors = self.errors();
        let observed = json!({ "error": errors.values().next(), "errors": errors });
        Ruling::inconclusive("The server's tools cannot be listed", remedy)
            .high_severity()
            .with_evidence(json!({ "listed": true }), observed)
    }

    /// `INVENTORY-001`
    pub(super) fn inventory(&self, contract: &Contract) -> Ruling {
        let expected: BTreeSet<_> = contract.tools.keys().map(String::as_str).collect();
        let inconclusive =
            Ruling::inconclusive("The server's tools are not all known", "Make `tools/list` answer every identity.")
                .high_severity();
        let Some(tools) = self.tools() else {
            return inconclusive.with_evidence(json!({ "tools": expected }), "no identity could list the tools".into());
        };
        let listed: BTreeSet<_> = tools.into_keys().collect();
        let repeated_names = self.lists().flat_map(|list| {
            let mut seen = BTreeSet::new();
            list.iter().map(name).filter(move |name| !seen.insert(*name))
        });
        let duplicates = repeated_names.collect::<BTreeSet<_>>();
        let errors = self.errors();
        // A missing tool is a failure only if no listing failed. Otherwise the failed listing might have had that tool.
        let ruling =
            if !listed.is_subset(&expected) || !duplicates.is_empty() || (listed != expected && errors.is_empty()) {
                let remedy =
                    "Review each tool that is new, gone or listed twice. Then correct the server or the contract.";
                Ruling::fail(Severity::High, "The server's tools differ from the contract's", remedy)
            } else if errors.is_empty() {
                Ruling::pass("The server has the contract's tools and no other")
            } else {
                inconclusive
            };
        let missing = &expected - &listed;
        let unexpected = &listed - &expected;
        let observed = json!({
            "tools": listed, "missing": missing, "unexpected": unexpected, "duplicates": duplicates, "errors": errors,
        });
        ruling.with_evidence(json!({ "tools": expected }), observed)
    }
}
