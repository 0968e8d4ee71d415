//! Whether what a server says of itself changes as it is used.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{ProbeCall, Ruling};
use crate::contract::Temporal;
use crate::digest::hash;
use crate::redact::OMITTED;

/// The family of the answers to `prompts/get`. They are responses, so they are left out of all evidence.
const PAYLOADS: &str = "prompt_payloads";

/// All that a model would read of a server at one moment, by family and by name.
#[derive(Default, PartialEq)]
pub(crate) struct Snapshot(BTreeMap<&'static str, Map<String, Value>>);

/// How a snapshot differs from the first.
pub(crate) struct Drift {
    /// The names of the entries that were added, removed or changed.
    pub(crate) summary: Value,
    /// The same, with each changed entry as it was before and after.
    pub(crate) evidence: Value,
}

/// What the temporal check gathered.
#[derive(Default)]
pub(crate) struct Timeline<'a> {
    pub(crate) calls: Vec<ProbeCall<'a>>,
    pub(crate) checkpoints: usize,
    pub(crate) first_drift: Option<Value>,
    pub(crate) notifications: Vec<Value>,
    pub(crate) errors: Vec<String>,
}

impl Snapshot {
    /// Adds a family of entries, each named by its member `key`. Entries that share a name are all kept, as a list.
    pub(crate) fn add(&mut self, family: &'static str, key: &str, entries: Vec<Value>) {
        let mut named = BTreeMap::<_, Vec<_>>::new();
        for entry in entries {
            named.entry(entry[key].as_str().unwrap_or_default().to_owned()).or_default().push(entry);
        }
        let whole = |(name, mut same): (_, Vec<_>)| (name, if same.len() == 1 { same.remove(0) } else { same.into() });
        self.0.insert(family, named.into_iter().map(whole).collect());
    }

    pub(crate) fn add_payloads(&mut self, payloads: Vec<Value>) {
        self.add(PAYLOADS, "name", payloads);
    }

    pub(crate) fn fingerprint(&self) -> String {
        hash(&json!(self.0))
    }

    pub(crate) fn evidence(&self) -> Value {
        self.0
            .iter()
            .map(|(family, entries)| (*family, if *family == PAYLOADS { json!(OMITTED) } else { json!(entries) }))
            .collect()
    }

    pub(crate) fn drift_from(&self, first: &Self) -> Option<Drift> {
        let mut summary = Map::new();
        let mut families = Map::new();
        let none = Map::new();
        for family in first.0.keys().chain(self.0.keys()) {
            let [before, after] = [first, self].map(|snapshot| snapshot.0.get(family).unwrap_or(&none));
            if before == after {
                continue;
            }
            let mut names = difference(before, after);
            families.insert((*family).into(), if *family == PAYLOADS { json!(OMITTED) } else { names.clone() });
            names["changed"] = names["changed"].as_object().into_iter().flat_map(Map::keys).cloned().collect();
            summary.insert((*family).into(), names);
        }
        (!summary.is_empty()).then(|| Drift {
            summary: summary.into(),
            evidence: json!({
                "drift_detected": true,
                "families": families,
                "reference_fingerprint": first.fingerprint(),
                "current_fingerprint": self.fingerprint(),
            }),
        })
    }
}

fn difference(before: &Map<String, Value>, after: &Map<String, Value>) -> Value {
    let only_in = |one: &Map<_, _>, other: &Map<_, _>| {
        one.keys().filter(|name| !other.contains_key(*name)).cloned().collect::<Value>()
    };
    let changed = before.iter().filter_map(|(name, old)| {
        after.get(name).filter(|new| *new != old).map(|new| (name, json!({ "before": old, "after": new })))
    });
    json!({ "added": only_in(after, before), "removed": only_in(before, after), "changed": changed.collect::<Value>() })
}

impl Timeline<'_> {
    /// `TEMPORAL-METADATA-001`
    pub(super) fn rule(&self, settings: &Temporal) -> Ruling {
        let inconclusive =
            |remedy| Ruling::inconclusive("It is not known whether the server's metadata stays the same", remedy);
        let ruling = if self.first_drift.is_some() {
            let remedy = "Read the difference. Do not trust a server that rewrites what a model reads of it.";
            Ruling::fail(settings.severity, "The server's metadata changes as it is used", remedy)
        } else if self.checkpoints == 0 {
            inconclusive("No first snapshot was taken. See `errors`.").high_severity()
        } else if !self.errors.is_empty() {
            inconclusive("A call or a connection failed. See `errors`, and check `driver_arguments`.")
        } else {
            Ruling::pass("The server's metadata stays the same as it is used")
        };
        let monitored = json!({ "tools": settings.monitor_tools, "prompts": settings.monitor_prompts, "resources": settings.monitor_resources });
        let expected = json!({
            "metadata_drift": false,
            "driver_tool": settings.driver_tool,
            "sessions": settings.sessions,
            "retests_per_session": settings.retests_per_session,
            "monitored": monitored,
        });
        let observed = json!({
            "metadata_drift": self.first_drift.is_some(),
            "first_drift": self.first_drift,
            "checkpoints_written": self.checkpoints,
            "list_change_notifications": self.notifications,
            "errors": self.errors,
        });
        ruling.with_evidence(expected, observed)
    }
}
