//! `receipt.json`: which target and contract a run tested, and the digests of its files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::contract::Contract;
use crate::digest::{hash, sha256};
use crate::disk;
use crate::error::Result;

use crate::redact::{REDACTED, Redactor, holds_credential, takes_credential};
use crate::report::{Format, RunDirectory, SavedRun};

pub(super) const RECEIPT: &str = "receipt.json";
/// The field of a receipt that names the version of each format, and the version that is known.
pub(super) const VERSIONS: [(&str, u8); 3] =
    [("schema_version", 1), ("normalization_version", 3), ("report_schema_version", 2)];

/// The digests of a tool's unredacted definition. The inventory is redacted, and so would not show every change.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct ToolDigests {
    pub(super) schema: String,
    pub(super) metadata: String,
}

impl ToolDigests {
    pub(super) fn of(tool: &Value) -> Self {
        let [schema, metadata] = schema_and_metadata(tool).each_ref().map(hash);
        Self { schema, metadata }
    }

    fn of_all(definitions: &[Value]) -> Self {
        if let [only] = definitions {
            return Self::of(only);
        }
        let [schema, metadata] = [0, 1].map(|half| {
            hash(&definitions.iter().map(|tool| schema_and_metadata(tool)[half].take()).collect::<Value>())
        });
        Self { schema, metadata }
    }
}

pub(crate) fn by_name(tools: &[Value]) -> impl Iterator<Item = &[Value]> {
    tools.chunk_by(|a, b| a["name"] == b["name"])
}

/// Returns a tool's input schema, and all else.
pub(super) fn schema_and_metadata(tool: &Value) -> [Value; 2] {
    let mut rest = tool.as_object().cloned().unwrap_or_default();
    [rest.remove("inputSchema").unwrap_or_default(), rest.into()]
}

pub(crate) fn write(
    run: &SavedRun,
    contract: &Contract,
    lab_mode: bool,
    tools: Option<&[Value]>,
    redactor: &Redactor,
) -> Result<()> {
    let report = json!(run.report);
    let digest = |file: &str| disk::read(&run.directory.join(Path::new(file))).map(|bytes| sha256(&bytes));
    let versions: BTreeSet<_> =
        run.report.invocations.iter().filter_map(|call| call.protocol_version.as_ref()).collect();
    let tool_digests = tools.map(|tools| {
        let name = |tool: &Value| redactor.text(tool["name"].as_str().unwrap_or_default());
        by_name(tools).map(|all| (name(&all[0]), ToolDigests::of_all(all))).collect::<BTreeMap<_, _>>()
    });

    let mut policy = without_credentials(contract);
    let definition = pick(&policy, &["identities", "tools", "session_tests", "temporal_integrity"]);
    let target = take(&mut policy["server"], &["url", "command", "args", "cwd", "environment"]);
    take(&mut policy["server"], &["name", "transport"]);
    take(&mut policy, &["metadata", "reports", "alerts"]);

    let mut receipt = json!({
        "normalization": { "unverified_sensitive_fields": [] },
        "run": {
            "run_id": report["run_id"],
            "attempt_id": null,
            "started_at": report["started_at"],
            "finished_at": report["finished_at"],
            "completion": "completed",
        },
        "context": {
            "logical_target": report["target"],
            "server_name": run.report.name,
            "deployment_identity": null,
            "credential_principal": null,
            "fixture_profile": { "lab_mode": lab_mode },
            "contract_source_sha256": contract.source.sha256,
            "target_input_sha256": hash(&target),
            "effective_policy_sha256": hash(&policy),
            "identity_profile_sha256": hash(&policy["identities"]),
            "observer_scope_sha256": hash(&policy["observers"]),
        },
        "runner": {
            "version": concat!("belay ", env!("CARGO_PKG_VERSION")),
            "mcp_sdk_version": report["sdk_version"],
            "transport": report["transport"],
            "state_strategy": report["state_strategy"],
            "protocol_versions": Some(versions).filter(|versions| !versions.is_empty()),
        },
        "checks": {
            "finding_ids": run.report.findings.iter().map(|finding| &finding.test_id).collect::<BTreeSet<_>>(),
            "definition_sha256": hash(&definition),
        },
        "artifacts": {
            "report_json_sha256": digest(Format::Json.file_name())?,
            "tool_inventory_sha256": tools.map(|_| digest(RunDirectory::INVENTORY)).transpose()?,
            "tool_definition_sha256": tool_digests,
        },
    });
    for (field, version) in VERSIONS {
        receipt[field] = json!(version);
    }
    disk::write_json(&run.directory.join(RECEIPT), &receipt)
}

fn pick(from: &Value, keys: &[&str]) -> Value {
    keys.iter().map(|key| (*key, from[key].clone())).collect()
}

fn take(from: &mut Value, keys: &[&str]) -> Value {
    let picked = pick(from, keys);
    if let Some(members) = from.as_object_mut() {
        members.retain(|key, _| !keys.contains(&key.as_str()));
    }
    picked
}

/// Returns the contract with its credentials masked, so that rotating a token does not change its hashes. A probe's
/// argument is not masked for its name, such as `page_token`, because it is part of what is tested.
fn without_credentials(contract: &Contract) -> Value {
    fn replace(value: &mut Value, secrets: &[&String]) {
        match value {
            Value::String(text) => {
                for secret in secrets {
                    *text = text.replace(*secret, REDACTED);
                }
            }
            Value::Array(items) => {
                for item in items {
                    replace(item, secrets);
                }
            }
            Value::Object(members) => {
                for member in members.values_mut() {
                    replace(member, secrets);
                }
            }
            _ => {}
        }
    }
    fn mask(settings: &mut Value) {
        let Some(settings) = settings.as_object_mut() else { return };
        for (name, value) in settings {
            if holds_credential(name) {
                *value = REDACTED.into();
            }
        }
    }
    let mut contract = contract.clone();
    let shapes = Redactor::default();
    let server = &mut contract.server;
    server.url = server.url.as_deref().map(|url| shapes.text(url));
    let mut is_credential = false;
    for argument in &mut server.args {
        let follows_flag = std::mem::replace(&mut is_credential, takes_credential(argument));
        match argument.split_once('=') {
            _ if follows_flag => *argument = REDACTED.into(),
            Some((name, _)) if holds_credential(name) => *argument = format!("{name}={REDACTED}"),
            _ => {}
        }
    }
    // A path that is not UTF-8 cannot come from a contract, so this does not fail.
    let mut value = serde_json::to_value(&contract).unwrap_or_default();
    mask(&mut value["server"]["environment"]);
    for identity in value["identities"].as_object_mut().into_iter().flat_map(Map::values_mut) {
        mask(&mut identity["headers"]);
        mask(&mut identity["environment"]);
    }
    let variables = contract.source.variables.iter().filter(|(name, value)| holds_credential(name) && value.len() >= 6);
    replace(&mut value, &variables.map(|(_, value)| value).collect::<Vec<_>>());
    value
}
