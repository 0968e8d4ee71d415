//! Reads the directory of a run, and refuses one whose files do not agree.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Value, json};

use super::receipt::{RECEIPT, ToolDigests, VERSIONS};
use crate::digest::sha256;
use crate::disk;
use crate::error::{Result, invalid};
use crate::report::{Assessment, Finding, Format, RunDirectory};

/// Fields that a receipt must have. Two receipts that both lacked one would seem to agree on it.
const REQUIRED: [&str; 9] = [
    "run.run_id",
    "context.logical_target",
    "context.contract_source_sha256",
    "context.target_input_sha256",
    "context.effective_policy_sha256",
    "context.identity_profile_sha256",
    "context.observer_scope_sha256",
    "runner.version",
    "checks.definition_sha256",
];
/// A field of the receipt, and the field of the report that must say the same.
const MIRRORED: [(&str, &str); 6] = [
    ("report_schema_version", "schema_version"),
    ("run.run_id", "run_id"),
    ("context.logical_target", "target"),
    ("runner.mcp_sdk_version", "sdk_version"),
    ("runner.transport", "transport"),
    ("runner.state_strategy", "state_strategy"),
];

pub(super) struct Run {
    receipt: Value,
    pub(super) receipt_sha256: String,
    pub(super) assessment: Assessment,
    pub(super) findings: BTreeMap<String, Finding>,
    /// By name, if the server listed them.
    pub(super) tools: Option<BTreeMap<String, Value>>,
    pub(super) tool_digests: BTreeMap<String, ToolDigests>,
}

#[derive(Deserialize)]
struct Findings {
    findings: Vec<Finding>,
    assessment: Assessment,
}

impl Run {
    pub(super) fn load(given: &Path) -> Result<Self> {
        let directory = locate(given)?;
        let refuse = |cause: &str| {
            invalid(format!("{}: {cause}; use the files of one run as it wrote them", directory.display()))
        };
        let ensure = |holds: bool, cause: &str| if holds { Ok(()) } else { Err(refuse(cause)) };

        let bytes = disk::read(&directory.join(RECEIPT))?;
        let receipt: Value = disk::parse_json(&directory.join(RECEIPT), &bytes, "a receipt")?;
        let at = |name: &str| field(&receipt, name);
        for (name, version) in VERSIONS {
            ensure(*at(name) == version, &format!("the receipt's `{name}` is not {version}"))?;
        }
        for name in REQUIRED {
            ensure(at(name).as_str().is_some_and(|text| !text.is_empty()), &format!("the receipt has no `{name}`"))?;
        }
        ensure(at("run.completion") == "completed", "the run was not completed")?;
        if *at("normalization.unverified_sensitive_fields") != json!([]) {
            let cause =
                "the receipt's hashes leave out arguments that look sensitive; repeat the run with `belay guard run`";
            return Err(invalid(format!("{}: {cause}", directory.display())));
        }
        let artifact = |file: &str, digest: &str| {
            let path = directory.join(file);
            let digest = at(digest);
            let bytes = disk::read(&path)?;
            ensure(*digest == sha256(&bytes), &format!("{file} does not match the digest in the receipt"))?;
            disk::parse_json::<Value>(&path, &bytes, "JSON")
        };

        let report = artifact(Format::Json.file_name(), "artifacts.report_json_sha256")?;
        for (name, same) in MIRRORED {
            ensure(*at(name) == report[same], &format!("the receipt's `{name}` is not the report's `{same}`"))?;
        }
        let Findings { findings, assessment } =
            Findings::deserialize(&report).map_err(|error| refuse(&format!("the report is broken ({error})")))?;
        let follows = assessment == Assessment::of(findings.iter().map(|finding| finding.status));
        ensure(follows, "the report's assessment does not follow from its findings")?;
        let findings = by_name(findings, |finding| Some(finding.test_id.clone()))
            .ok_or_else(|| refuse("two findings share an id"))?;
        let mut ids = Vec::<String>::deserialize(at("checks.finding_ids")).unwrap_or_default();
        ids.sort();
        ensure(ids.iter().eq(findings.keys()), "the receipt and the report list different findings")?;

        let mut tools = None;
        if !at("artifacts.tool_inventory_sha256").is_null() {
            let listed =
                Vec::<Value>::deserialize(artifact(RunDirectory::INVENTORY, "artifacts.tool_inventory_sha256")?).ok();
            let named = listed.and_then(|listed| by_name(listed, |tool| tool["name"].as_str().map(String::from)));
            tools = Some(
                named.ok_or_else(|| refuse("the inventory is not a list of tools with a name each of their own"))?,
            );
        }
        let tool_digests = Option::deserialize(at("artifacts.tool_definition_sha256"))
            .map_err(|_| refuse("the receipt's `artifacts.tool_definition_sha256` is broken"))?
            .unwrap_or_default();
        Ok(Self { receipt_sha256: sha256(&bytes), receipt, assessment, findings, tools, tool_digests })
    }

    /// Returns a field of the receipt by its dotted name.
    pub(super) fn field(&self, name: &str) -> &Value {
        field(&self.receipt, name)
    }
}

fn field<'a>(receipt: &'a Value, name: &str) -> &'a Value {
    name.split('.').fold(receipt, |value, key| &value[key])
}

/// Indexes items by name. Returns `None` if an item has no name, or two have the same name.
fn by_name<T>(items: Vec<T>, name: impl Fn(&T) -> Option<String>) -> Option<BTreeMap<String, T>> {
    let count = items.len();
    let named: BTreeMap<_, _> = items.into_iter().filter_map(|item| Some((name(&item)?, item))).collect();
    (named.len() == count).then_some(named)
}

/// Finds a run's directory. `given` is that directory, or an output folder that holds exactly one run.
fn locate(given: &Path) -> Result<PathBuf> {
    if given.join(RECEIPT).exists() {
        return Ok(given.into());
    }
    let name = given.display();
    let entries =
        given.read_dir().map_err(|error| invalid(format!("cannot read {name} ({error}); name a run's directory")))?;
    let runs: Vec<_> = entries.flatten().map(|entry| entry.path()).filter(|run| run.join(RECEIPT).exists()).collect();
    match runs.as_slice() {
        [run] => Ok(run.clone()),
        [] => Err(invalid(format!("{name} has no {RECEIPT}; name the directory of a finished run"))),
        _ => Err(invalid(format!("{name} holds {} runs; name the directory of one", runs.len()))),
    }
}
