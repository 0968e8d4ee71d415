//! The summary of a session that a bundle's signature covers.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::scan::brief;
use crate::ledger::Envelope;
use crate::model::store::Head;

/// What a bundle says of its session. The signature is over the canonical JSON of exactly this.
///
/// The fields are plain text, since another program may have written them.
#[derive(Clone, Debug, Default, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct BundleStatement {
    /// The hash of the last event.
    pub chain_head_hash: String,
    /// How many events there are.
    pub event_count: u64,
    /// The session's agent.
    pub initiated_by: Option<String>,
    /// The person that the agent works for.
    pub on_behalf_of: Option<String>,
    /// The policy that the session started under.
    pub policy_hash: Option<String>,
    /// The session.
    pub session_id: String,
    /// The contracts that it pinned.
    pub set_hash: Option<String>,
    /// When it was signed, by the signer's clock.
    pub signed_at: String,
}

/// Works a statement out from the events.
#[derive(Default)]
pub(super) struct StatementBuilder {
    statement: BundleStatement,
    /// Whether a `session_started` was seen. Only the first one counts.
    started: bool,
}

impl StatementBuilder {
    /// Takes the event at `position`, counted from 1. Returns whether it belongs to the same session as the first
    /// event.
    pub(super) fn add(&mut self, position: u64, event: &Envelope<'_>) -> bool {
        #[derive(Deserialize)]
        struct Started {
            policy_hash: Option<String>,
        }
        let statement = &mut self.statement;
        if position == 1 {
            statement.session_id = event.session_id.to_string();
        }
        if event.set_hash.is_some() && event.set_hash != statement.set_hash.as_deref() {
            statement.set_hash = event.set_hash.map(Into::into);
        }
        if event.name == "session_started" && !self.started {
            self.started = true;
            statement.initiated_by = event.initiated_by.clone();
            statement.on_behalf_of = event.on_behalf_of.clone();
            statement.policy_hash =
                serde_json::from_str(event.payload.get()).ok().and_then(|Started { policy_hash }| policy_hash);
        }
        statement.session_id == event.session_id
    }

    pub(super) fn finish(self, head: Head, signed_at: String) -> BundleStatement {
        BundleStatement { chain_head_hash: head.hash.to_string(), event_count: head.count, signed_at, ..self.statement }
    }
}

impl BundleStatement {
    /// Names the members in which this differs from what the events show, if there are any.
    pub(super) fn mismatch(&self, actual: &Self) -> Option<String> {
        let [signed, actual] = [self, actual].map(|statement| serde_json::to_value(statement).unwrap_or_default());
        let differing = signed.as_object()?.iter().filter(|(name, value)| actual[name] != **value);
        let say = |(name, value): (&String, &Value)| {
            let value = value.to_string();
            let found = actual[name].to_string();
            format!("`{name}` is signed as {}, and the events give {}", brief(&value), brief(&found))
        };
        let mismatches: Vec<String> = differing.map(say).collect();
        if mismatches.is_empty() { None } else { Some(mismatches.join("; ")) }
    }
}
