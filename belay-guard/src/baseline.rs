//! How a live server behaves, kept to be compared with how it behaves later.
//!
//! The file holds redacted data for people to read. Baselines are compared by digests of the unredacted data.

use std::collections::BTreeMap;
use std::path::Path;

use belay::{Code, Error};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::connect::{Connector, Locks};
use crate::contract::Contract;
use crate::digest::{hash, in_ascii, random_hex, sha256, sorted_json};
use crate::disk;
use crate::error::{Result, invalid};
use crate::judge::ProbeCall;
use crate::observe::{Event, Observations};
use crate::probe::{CallSpec, NONCE, Prober, with_text_replaced};

use crate::report::Execution;
use crate::run::{RunOptions, stoppable};

const FORMAT_VERSION: u8 = 1;
/// The fields of an event that differ from one call to the next.
const VOLATILE: [&str; 4] = ["id", "timestamp", "created_at", "request_id"];

type Named = BTreeMap<String, Value>;

/// A server's tools, and the shape and side effects of one call of each.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Baseline {
    format_version: u8,
    captured_at: String,
    target: String,
    tools: Named,
    probes: Named,
    fingerprint: String,
    /// The digest of each unredacted entry of `tools`. Files from MCP Behaviour Guard have no digests.
    #[serde(default)]
    tool_digests: Named,
    #[serde(default)]
    probe_digests: Named,
}

/// How a server differs from its baseline.
#[derive(Clone, Debug, Serialize)]
pub struct BaselineDrift {
    added_tools: Vec<String>,
    removed_tools: Vec<String>,
    changed_tool_schemas: Named,
    changed_behaviour_probes: Named,
    drift_detected: bool,
}

impl Baseline {
    /// Lists the tools and calls each once. A tool that is not `read_only` is called only with both
    /// `destructive_tests` and lab mode.
    ///
    /// When `stop` completes, or the future is dropped, the server's processes end.
    ///
    /// # Errors
    /// If the contract does not allow its target, or a list, a call or an observer fails: a baseline
    /// of what was not seen would match any later failure.
    pub async fn capture(contract: &Contract, options: &RunOptions, stop: impl Future<Output = ()>) -> Result<Self> {
        let prober =
            Prober::new(contract, Connector::new(contract)?, contract.safety.destructive_tests && options.lab_mode)?;
        let redactor = contract.redactor();
        let gathering = stoppable(prober.connector().stop.clone(), stop, Box::pin(gather(contract, options, prober)));
        let (tools, probes) = gathering.await.map_err(|cause| {
            Error::new(Code::UpstreamUnavailable, format!("no baseline was taken: {}", redactor.text(&cause)))
        })?;
        let each = |named: &Named, map: &dyn Fn(&Value) -> Value| -> Named {
            named.iter().map(|(name, value)| (redactor.text(name), map(value))).collect()
        };
        let shown = |value: &Value| redactor.value(value);
        let digest = |value: &Value| hash(value).into();
        let target = contract.server.target();
        let tool_digests = each(&tools, &digest);
        let probe_digests = each(&probes, &digest);
        Ok(Self {
            format_version: FORMAT_VERSION,
            captured_at: disk::now().to_string(),
            fingerprint: hash(&json!([target, tool_digests, probe_digests])),
            tools: each(&tools, &shown),
            probes: each(&probes, &shown),
            target,
            tool_digests,
            probe_digests,
        })
    }

    /// Reads a baseline's file.
    ///
    /// # Errors
    /// If it cannot be read, or is no baseline of version 1.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let baseline: Self = disk::parse_json(path, &disk::read(path)?, "a baseline")?;
        if baseline.format_version != FORMAT_VERSION {
            return Err(invalid(format!("{} is a baseline of an unknown version; capture it again", path.display())));
        }
        Ok(baseline)
    }

    /// Writes it, and the folders above it.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        disk::write_json(path.as_ref(), self)
    }

    /// Returns each tool that was not called, with the reason.
    pub fn skipped(&self) -> impl Iterator<Item = (&str, &str)> {
        self.probes.iter().filter_map(|(name, probe)| Some((name.as_str(), probe["reason"].as_str()?)))
    }

    /// Says how a later baseline differs from this one.
    pub fn compare(&self, later: &Self) -> BaselineDrift {
        let only_in = |one: &Self, other: &Self| -> Vec<_> {
            one.tools.keys().filter(|name| !other.tools.contains_key(*name)).cloned().collect()
        };
        let added_tools = only_in(later, self);
        let removed_tools = only_in(self, later);
        let mut changed_tool_schemas = changes([&self.tools, &later.tools], [&self.tool_digests, &later.tool_digests]);
        changed_tool_schemas.retain(|name, _| self.tools.contains_key(name) && later.tools.contains_key(name));
        let changed_behaviour_probes =
            changes([&self.probes, &later.probes], [&self.probe_digests, &later.probe_digests]);
        let count =
            added_tools.len() + removed_tools.len() + changed_tool_schemas.len() + changed_behaviour_probes.len();
        BaselineDrift {
            added_tools,
            removed_tools,
            changed_tool_schemas,
            changed_behaviour_probes,
            drift_detected: count > 0,
        }
    }
}

impl BaselineDrift {
    /// Says whether anything differs.
    pub fn is_detected(&self) -> bool {
        self.drift_detected
    }

    /// Writes it as JSON, and the folders above it.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        disk::write_json(path.as_ref(), self)
    }
}

fn changes([before, after]: [&Named; 2], digests: [&Named; 2]) -> Named {
    let changed = before.keys().chain(after.keys()).filter_map(|name| {
        let [old, new] = [before, after].map(|named| named.get(name).unwrap_or(&Value::Null));
        let differs = match digests.map(|named| named.get(name)) {
            _ if old["skipped"] == true && new["skipped"] == true => false,
            [Some(old_digest), Some(new_digest)] => sorted_digest(old, old_digest) != *new_digest,
            _ => old != new,
        };
        differs.then(|| (name.clone(), json!({ "before": old, "after": new })))
    });
    changed.collect()
}

/// Returns `digest` as it would be with sorted keys. A program built with serde_json's `preserve_order` may have hashed
/// the keys unsorted. That can be corrected only if nothing was redacted from `shown`, the value in the file. Where
/// nothing was redacted from the value that it shows, that value gives the digest of the sorted keys.
fn sorted_digest(shown: &Value, digest: &Value) -> Value {
    let is_of_shown = *digest == sha256(in_ascii(&shown.to_string()).as_bytes());
    if is_of_shown { hash(shown).into() } else { digest.clone() }
}

/// Returns the tools and the probes, unredacted.
async fn gather<'a>(
    contract: &'a Contract,
    options: &RunOptions,
    mut prober: Prober<'a>,
) -> std::result::Result<(Named, Named), String> {
    let _locks = Locks::take(prober.connector(), options.lock_wait).await?;
    prober.start_observers(&random_hex(6).map_err(|error| error.to_string())?).await;
    let listings = prober.discover().await;
    let stop = prober.connector().stop.clone();
    let nonce = prober.nonce.clone();
    let mut probes = Named::new();
    let mut calls = Vec::new();
    let unlisted = match listings.errors().pop_first() {
        Some((identity, cause)) => {
            Some(format!("the tools cannot be listed as {identity:?} ({cause}); check the server"))
        }
        None => listings.tools().is_none().then(|| "the contract has no identity; add one".into()),
    };
    for (name, tool) in contract.tools.iter().filter(|_| unlisted.is_none()) {
        match tool.caller() {
            Some(identity) if prober.may_call(name) => {
                calls.push(
                    prober.call(CallSpec { id: name, tool: name, identity, arguments: &tool.probe_arguments }).await,
                );
            }
            Some(_) => {
                probes.insert(name.clone(), skipped("it needs `destructive_tests` and --lab-mode"));
            }
            None => {
                probes.insert(name.clone(), skipped("nobody may call it"));
            }
        }
    }
    let (observations, _) = prober.finish(options.late_wait).await;
    if stop.is_cancelled() {
        return Err("it was interrupted; run it again".into());
    }
    if let Some(cause) = unlisted {
        return Err(cause);
    }
    for call in &calls {
        probes.insert(call.tool.into(), with_text_replaced(&probe(contract, call, &observations)?, &nonce, NONCE));
    }
    let whole = |(name, same): (&str, Vec<&Value>)| {
        (name.to_owned(), if let [one] = same[..] { one.clone() } else { json!(same) })
    };
    Ok((listings.definitions().into_iter().map(whole).collect(), probes))
}

fn skipped(reason: &str) -> Value {
    json!({ "skipped": true, "reason": reason })
}

fn probe(contract: &Contract, call: &ProbeCall<'_>, observations: &Observations) -> std::result::Result<Value, String> {
    let ProbeCall { tool, outcome, .. } = call;
    let window = &observations.windows[call.window];
    let error = outcome.error.as_deref().unwrap_or_default();
    if let Some((observer, cause)) = window.errors.first_key_value() {
        return Err(format!("the observer {observer:?} failed ({cause}); repair it"));
    } else if let Some(observer) = window.busy.first() {
        return Err(format!("the observer {observer:?} did not fall quiet; give it a longer `settle_timeout_seconds`"));
    } else if outcome.execution == Execution::NotAttempted {
        return Ok(skipped(error));
    } else if !outcome.is_answered() {
        return Err(format!("the tool {tool:?} did not answer ({error}); check its `probe_arguments`"));
    }
    // A late event counts for the tool that it names. If it names none, it counts for the last call before it.
    let late = observations.unattributed_after(call.window).filter(|entry| match entry.event.tool() {
        Some(named) if contract.tools.contains_key(named) => named == *tool,
        _ => entry.after == call.window + 1,
    });
    let without_volatile_fields = |event: &Event| {
        let mut event = event.clone();
        event.details.retain(|field, _| !VOLATILE.contains(&field.as_str()));
        json!(event)
    };
    let mut events: Vec<_> =
        window.events.iter().chain(late.map(|entry| &entry.event)).map(without_volatile_fields).collect();
    events.sort_by_cached_key(sorted_json);
    Ok(json!({
        "identity": call.identity,
        "allowed": outcome.authorization.allowed(),
        "response_shape": shape(&outcome.response),
        "side_effects": events,
    }))
}

/// Replaces each scalar with the name of its type. The file format uses Python's names.
fn shape(value: &Value) -> Value {
    match value {
        Value::Object(members) => members.iter().map(|(key, member)| (key, shape(member))).collect(),
        Value::Array(items) => items.iter().take(3).map(shape).collect(),
        Value::String(_) => "str".into(),
        Value::Number(number) => if number.is_f64() { "float" } else { "int" }.into(),
        Value::Bool(_) => "bool".into(),
        Value::Null => "NoneType".into(),
    }
}
