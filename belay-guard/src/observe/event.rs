//! One side effect, as an observer reported it.

use serde::Serialize;
use serde_json::{Map, Value};

use crate::contract::Kind;

/// The key in `_meta` that servers copy from a call into its events. They depend on its spelling.
pub(super) const CORRELATION: &str = "io.github.hacker-vs-cracker.mcp-behaviour-guard/correlation";

/// The most bytes of events that one reading takes from a source.
pub(super) const BYTES_MAX: usize = 16 << 20;

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Event {
    pub(crate) observer: String,
    pub(crate) kind: Kind,
    pub(crate) details: Map<String, Value>,
    /// The id of the call that caused the event, if its observer is correlated.
    #[serde(skip)]
    pub(crate) operation: Option<String>,
}

impl Event {
    /// Parses an entry of a source. A correlated observer passes its `run_id`: the entry must then name a call, and
    /// an entry from another run gives `None`.
    pub(super) fn parse(observer: &str, entry: Value, run_id: Option<&str>) -> Result<Option<Self>, &'static str> {
        let Value::Object(mut details) = entry else { return Err("an entry is not a JSON object") };
        let mut correlation = Value::Null;
        if let Some(Value::Object(meta)) = details.get_mut("_meta")
            && let Some(found) = meta.remove(CORRELATION)
        {
            correlation = found;
            if meta.is_empty() {
                details.remove("_meta");
            }
        }
        let id = |key: &str| correlation[key].as_str().filter(|id| !id.is_empty() && correlation["version"] == 1);
        let operation = match (run_id, id("run_id"), id("guard_operation_id")) {
            (None, ..) => None,
            (Some(ours), Some(run), Some(operation)) if run == ours => Some(operation.to_owned()),
            (_, Some(_), Some(_)) => return Ok(None),
            _ => return Err("an event does not have the correlation entry of its call in `_meta`"),
        };
        let kind = details.remove("kind").filter(Value::is_string).and_then(|kind| serde_json::from_value(kind).ok());
        let kind = kind.ok_or("an event has no `kind`, or an unknown one")?;
        Ok(Some(Self { observer: observer.into(), kind, details, operation }))
    }

    pub(crate) fn tool(&self) -> Option<&str> {
        self.details.get("tool")?.as_str()
    }
}
