//! The snapshots from the ledger that Belay sends along with an undo call, or with a snapshot that it will only
//! compare.

use belay_core::Request;
use serde_json::Value;

use super::format::{Format, Snapshot};
use super::node::Node;

/// The file snapshots among a request's [expected](Request::expected) ones, as JSON.
pub(super) struct RecordedSnapshots<'a>(Vec<&'a Value>);

impl<'a> RecordedSnapshots<'a> {
    pub(super) fn of(request: &'a Request) -> Self {
        let is_snapshot = |value: &Value| ["path", "existed", "parents"].iter().all(|key| value.get(key).is_some());
        // A contract in format 0.1 records this for a snapshot that was refused.
        let is_refusal = |value: &Value| value.get("isError").is_some();
        Self(request.expected().filter(|value| is_snapshot(value) || is_refusal(value)).collect())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Parses the snapshots, and leaves out the refusals and any snapshot that is malformed.
    pub(super) fn parsed(&self) -> impl Iterator<Item = Snapshot> {
        self.0.iter().filter_map(|value| Snapshot::from_json(value).ok())
    }

    /// Returns the format in which the step was recorded.
    pub(super) fn format(&self) -> Format {
        let is_v1 = |value: &&Value| value.get("path").is_some() && value.get("format").is_none();
        if self.0.iter().any(is_v1) { Format::V1 } else { Format::V2 }
    }

    pub(super) fn has_digests(&self) -> bool {
        let is_digest = |node: &Value| node.get("sha256").is_some();
        self.0.iter().map(|value| &value["content"]).any(|content| {
            is_digest(content) || content["entries"].as_object().is_some_and(|entries| entries.values().any(is_digest))
        })
    }

    /// Finds a recorded snapshot of the same state as `found`, whether it holds bytes or digests.
    pub(super) fn same_as(&self, found: &Snapshot) -> Option<&'a Value> {
        let fingerprint = found.content.as_ref().map(Node::fingerprint);
        let is_same = |recorded: Snapshot| {
            recorded.parents == found.parents && recorded.content.as_ref().map(Node::fingerprint) == fingerprint
        };
        let mut of_path = self.0.iter().copied().filter(|value| value["path"] == *found.path);
        of_path.find(|value| Snapshot::from_json(value).is_ok_and(is_same))
    }
}
