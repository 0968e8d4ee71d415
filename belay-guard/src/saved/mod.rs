//! Compares two saved runs, with no server.

mod load;
pub(crate) mod receipt;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use self::load::Run;
use self::receipt::{ToolDigests, schema_and_metadata};
use crate::disk;
use crate::error::Result;
use crate::report::{Assessment, Coverage, Finding, Status};

/// Runs that differ in one of these are not about the same thing.
const SUBJECT: [&str; 3] = ["context.logical_target", "context.deployment_identity", "context.credential_principal"];
/// Runs that differ in one of these tested different things, or tested them differently.
const CONTEXT: [&str; 10] = [
    "context.effective_policy_sha256",
    "context.identity_profile_sha256",
    "context.observer_scope_sha256",
    "context.fixture_profile",
    "checks.definition_sha256",
    "runner.version",
    "runner.mcp_sdk_version",
    "runner.transport",
    "runner.state_strategy",
    "runner.protocol_versions",
];
const INPUTS: [&str; 2] = ["context.contract_source_sha256", "context.target_input_sha256"];
/// Tells apart servers that share a target, as all that `python3` runs do. Receipts of MCP Behaviour Guard lack this
/// field, so it is compared only if both runs have it.
const SERVER_NAME: &str = "context.server_name";

/// How a candidate run differs from a reference. It serializes as `saved-run-diff.json`.
#[derive(Clone, Debug)]
pub struct RunComparison {
    document: Value,
    exit_code: u8,
}

impl RunComparison {
    /// Compares two run directories. Each may also be a directory that holds one run.
    ///
    /// # Errors
    /// If a file is missing, of an unknown version, or not as its receipt says.
    pub fn new(reference: impl AsRef<Path>, candidate: impl AsRef<Path>) -> Result<Self> {
        let reference = Run::load(reference.as_ref())?;
        let candidate = Run::load(candidate.as_ref())?;
        let comparability = comparability(&reference, &candidate);
        let is_comparable = comparability["state"] == "comparable";
        let (regression, coverage) = findings(&reference, &candidate, is_comparable);
        let capabilities = capabilities(&reference, &candidate);

        let is_worse = coverage["regression"] == true || capabilities["review_required"] == true;
        let needs_review = is_worse || !is_comparable || candidate.assessment != Assessment::Pass;
        let exit_code = if comparability["state"] == "unsupported" { 2 } else { needs_review.into() };
        let input = |run: &Run| {
            let run_id = run.field("run.run_id");
            let target = run.field("context.logical_target");
            json!({ "receipt_sha256": run.receipt_sha256, "run_id": run_id, "logical_target": target })
        };
        let document = json!({
            "schema_version": 1,
            "normalization_version": reference.field("normalization_version"),
            "inputs": { "reference": input(&reference), "candidate": input(&candidate) },
            "freshness": { "reference": "unknown", "candidate": "unknown" },
            "comparability": comparability,
            "conformance": { "reference": reference.assessment, "candidate": candidate.assessment },
            "regression": regression,
            "coverage": coverage,
            "capabilities": capabilities,
        });
        Ok(Self { document, exit_code })
    }

    /// Returns 0 if the candidate passes and is no worse, 1 if it needs review, and 2 if the runs are of different things.
    pub fn exit_code(&self) -> u8 {
        self.exit_code
    }

    /// Writes it as JSON.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        disk::write_json(path.as_ref(), self)
    }
}

impl Serialize for RunComparison {
    fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        self.document.serialize(serializer)
    }
}

fn comparability(reference: &Run, candidate: &Run) -> Value {
    let differs = |name: &&str| reference.field(name) != candidate.field(name);
    let is_unknown = |name: &&str| reference.field(name).is_null() || candidate.field(name).is_null();
    let named = Some(SERVER_NAME).filter(|name| !is_unknown(name));
    let decisive = || SUBJECT.into_iter().chain(CONTEXT).chain(named);
    let reasons: BTreeSet<_> = decisive().filter(differs).collect();
    let state = if reasons.iter().any(|name| !CONTEXT.contains(name) || is_unknown(name)) {
        "unsupported"
    } else if reasons.is_empty() {
        "comparable"
    } else {
        "changed_context"
    };
    json!({
        "state": state,
        "reasons": reasons,
        "input_changes": decisive().chain(INPUTS).filter(differs).collect::<BTreeSet<_>>(),
        "unknown_fields": decisive().filter(is_unknown).collect::<BTreeSet<_>>(),
    })
}

/// Returns the sections `regression` and `coverage`.
fn findings(reference: &Run, candidate: &Run, is_comparable: bool) -> (Value, Value) {
    use Status::{Error, Failed, Passed, Skipped};
    let before = &reference.findings;
    let after = &candidate.findings;
    let pairs: Vec<_> = before.iter().filter_map(|(id, old)| Some((old, after.get(id)?))).collect();
    // A call has an `-EFFECTS` finding only while something is wrong with its effects. The call itself
    // must have been made and observed for its absence to mean that.
    let was_watched = |id: &str, run: &Run| {
        let Some(call) = id.strip_suffix("-EFFECTS") else { return false };
        let mut checks = call.rmatch_indices('-').map(|(end, _)| &call[..end]);
        let check = run.findings.get(call).or_else(|| checks.find_map(|check| run.findings.get(check)));
        check.is_some_and(|check| {
            matches!((check.status, check.observation), (Passed | Failed, Coverage::Complete | Coverage::NotRequired))
        })
    };
    let status = |run: &Run, id: &str| {
        run.findings.get(id).map(|finding| finding.status).or_else(|| was_watched(id, run).then_some(Passed))
    };
    let ids: BTreeSet<&String> = before.keys().chain(after.keys()).collect();
    let moved = |from, to| -> Vec<_> {
        let went = |id: &&&String| status(reference, id) == Some(from) && status(candidate, id) == Some(to);
        ids.iter().filter(went).filter(|_| is_comparable).collect()
    };
    let changes = |part: fn(&Finding) -> Value, counts: fn(&Finding, &Finding) -> bool| -> Vec<Value> {
        let changed = pairs.iter().filter(|(old, new)| part(old) != part(new) && counts(old, new));
        changed.map(|(old, new)| json!({ "test_id": old.test_id, "before": part(old), "after": part(new) })).collect()
    };
    let regression = json!({
        "new_failures": moved(Passed, Failed),
        "fixed_failures": moved(Failed, Passed),
        "persistent_failures": moved(Failed, Failed),
        "new_errors": moved(Passed, Error),
        "resolved_errors": moved(Error, Passed),
        "status_changes": changes(|finding| json!(finding.status), |_, _| true),
        "severity_changes": changes(|finding| json!(finding.severity), |_, _| true),
        "severity_escalations": changes(|finding| json!(finding.severity), |old, new| new.severity > old.severity),
        "has_new_regression": !moved(Passed, Failed).is_empty(),
    });

    let missing: Vec<_> = before.keys().filter(|id| status(candidate, id).is_none()).collect();
    let sees_less =
        changes(|finding| json!(finding.observation), |old, new| sees_less(old.observation, new.observation));
    let is_lost = |(old, new): &(&Finding, &Finding)| old.status != new.status && matches!(new.status, Skipped | Error);
    let lost_inventory = reference.tools.is_some() && candidate.tools.is_none();
    let coverage = json!({
        "regression": lost_inventory || !missing.is_empty() || !sees_less.is_empty() || pairs.iter().any(is_lost),
        "missing_checks": missing,
        "new_checks": only_in(after, before),
        "skipped_checks": after.values().filter(|finding| finding.status == Skipped).map(|finding| &finding.test_id).collect::<Vec<_>>(),
        "observation_changes": changes(|finding| json!(finding.observation), |_, _| true),
        "observation_regressions": sees_less,
        "capability_inventory_regression": lost_inventory,
    });
    (regression, coverage)
}

/// Says whether a change of coverage is for the worse. `before` and `after` must differ.
fn sees_less(before: Coverage, after: Coverage) -> bool {
    after != Coverage::Complete && (before, after) != (Coverage::Unavailable, Coverage::Partial)
}

fn capabilities(reference: &Run, candidate: &Run) -> Value {
    let none = BTreeMap::new();
    let both = reference.tools.as_ref().zip(candidate.tools.as_ref());
    let (before, after) = both.unwrap_or((&none, &none));
    let mut changed = [Map::new(), Map::new()];
    for (name, old, new) in before.iter().filter_map(|(name, old)| Some((name, old, after.get(name)?))) {
        let recorded = reference.tool_digests.get(name).cloned().zip(candidate.tool_digests.get(name).cloned());
        let (was, is) = recorded.unwrap_or_else(|| (ToolDigests::of(old), ToolDigests::of(new)));
        let old = schema_and_metadata(old);
        let new = schema_and_metadata(new);
        for (half, differs) in [was.schema != is.schema, was.metadata != is.metadata].into_iter().enumerate() {
            if differs {
                changed[half].insert(name.clone(), json!({ "before": old[half], "after": new[half] }));
            }
        }
    }
    let is_same = before.keys().eq(after.keys()) && changed.iter().all(Map::is_empty);
    json!({
        "comparison_state": if both.is_some() { "comparable" } else { "unavailable" },
        "reference_inventory_available": reference.tools.is_some(),
        "candidate_inventory_available": candidate.tools.is_some(),
        "added_tools": only_in(after, before),
        "removed_tools": only_in(before, after),
        "changed_tool_schemas": changed[0],
        "changed_tool_metadata": changed[1],
        "review_required": both.is_none() || !is_same,
    })
}

fn only_in<'a, T>(these: &'a BTreeMap<String, T>, those: &BTreeMap<String, T>) -> Vec<&'a String> {
    these.keys().filter(|name| !those.contains_key(*name)).collect()
}
