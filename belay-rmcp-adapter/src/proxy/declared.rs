//! Adds to the server's list of tools each `tool@version` in the contracts, and the tools of other transports.

use std::collections::HashMap;

use belay::exact::Json;
use belay::{ContractSet, ListedTool, Reference};
use serde_json::{Value, json};

use super::confirm;

/// The `_meta` key that gives a listed tool's `tool@version`.
const REFERENCE: &str = "belay/tool";

/// What the versions in a session's contracts are called over MCP.
pub(super) struct ToolNames {
    /// Maps a `tool@version` to the name that it is listed under.
    listed_as: HashMap<String, String>,
    /// Maps each name that a client may use to its `tool@version`.
    references: HashMap<String, String>,
}

impl ToolNames {
    pub(super) fn new(contracts: &ContractSet, plain: bool) -> Self {
        let mut claims: HashMap<String, Vec<String>> = HashMap::new();
        let versions: Vec<Reference> = contracts.tools().filter_map(|name| name.parse().ok()).collect();
        for reference in &versions {
            for name in reference.mcp_name().into_iter().chain(reference.plain_name()) {
                claims.entry(name).or_default().push(reference.to_string());
            }
        }
        // An ambiguous name is dropped: one that is also a tool's own name, or that several versions map to.
        for own in contracts.tools() {
            claims.remove(own);
        }
        let mut references = HashMap::new();
        for (name, candidates) in claims {
            if let [only] = candidates.as_slice() {
                references.insert(name, only.clone());
            }
        }
        let mut listed_as = HashMap::new();
        for reference in &versions {
            let preferred = if plain { reference.plain_name() } else { None };
            let mut names = [preferred, reference.mcp_name()].into_iter().flatten();
            if let Some(name) = names.find(|name| references.contains_key(name)) {
                listed_as.insert(reference.to_string(), name);
            }
        }
        Self { listed_as, references }
    }

    /// Returns what the governor calls the tool that a client names.
    pub(super) fn resolve<'a>(&'a self, name: &'a str) -> &'a str {
        self.references.get(name).map_or(name, String::as_str)
    }

    /// Joins the server's tools, as it describes them, with the governor's. A tool of the server's whose
    /// contracts all have versions is listed once for each, and not under its own name.
    pub(super) fn list<'a>(&self, served: impl Iterator<Item = &'a Json>, governed: &[ListedTool]) -> Vec<Json> {
        let served: Vec<_> = served.filter_map(|tool| Some((tool["name"].as_str()?, tool))).collect();
        let by_name: HashMap<_, _> = served.iter().copied().collect();
        let mut unchanged = HashMap::new();
        let mut declared = Vec::new();
        for tool in governed.iter().filter(|tool| !tool.external && !self.references.contains_key(&tool.name)) {
            if let Some(entry) = by_name.get(&*tool.name) {
                unchanged.insert(&*tool.name, confirmable(tool, (*entry).clone()));
                continue;
            }
            let reference = tool.name.parse::<Reference>().ok();
            let own = reference.as_ref().and_then(|reference| by_name.get(reference.tool()));
            let mut entry = describe(tool, own.copied());
            entry["name"] = self.listed_as.get(&tool.name).unwrap_or(&tool.name).as_str().into();
            if reference.is_some() {
                entry["title"] = tool.name.as_str().into();
                entry["_meta"] = json!({ REFERENCE: tool.name }).into();
            }
            declared.push(confirmable(tool, entry));
        }
        served.iter().filter_map(|(name, _)| unchanged.get(name).cloned()).chain(declared).collect()
    }
}

fn confirmable(tool: &ListedTool, mut entry: Json) -> Json {
    if tool.confirm {
        confirm::advertise(&mut entry);
    }
    entry
}

/// `own` is the server's entry for a tool of that name, which fills in what the contract leaves out.
fn describe(tool: &ListedTool, own: Option<&Json>) -> Json {
    let own = |key: &str| own?.get(key).cloned();
    let mut input = tool.input_schema.clone().filter(Value::is_object).unwrap_or_else(|| json!({}));
    // Arguments are always an object, and clients refuse a whole listing in which one schema does not say so.
    input["type"] = "object".into();
    let hints = json!({
        "readOnlyHint": tool.read_only,
        "destructiveHint": tool.destructive,
        "idempotentHint": tool.idempotent,
        "openWorldHint": true,
    });
    let mut entry = Json::from(json!({ "inputSchema": input, "annotations": hints }));
    // The governor's copy of the server's schema has lost the order of its properties.
    if let Some(schema) = own("inputSchema").filter(|schema| schema.to_value() == input) {
        entry["inputSchema"] = schema;
    }
    if let Some(description) = tool.summary.clone().map(Json::from).or_else(|| own("description")) {
        entry["description"] = description;
    }
    // Clients throw if a result does not fit the listed output schema, so it is listed only where a fit is certain.
    // A mutation that ran is reported as done even if its result does not fit, and an MCP server's result is passed on
    // in the server's own form, which a contract's schema does not describe.
    let promised = |schema: &Value| tool.read_only && own("name").is_none() && schema["type"] == "object";
    if let Some(output) = tool.output_schema.clone().filter(promised) {
        entry["outputSchema"] = output.into();
    }
    entry
}
