//! Reads and forges chains of events. It shares no code with the writer that it checks.

use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use super::checked::{Checked, ensure};

const GENESIS: &str = "0000000000000000000000000000000000000000000000000000000000000000";

/// A session as it is stored.
#[derive(Clone, Debug, serde::Deserialize)]
pub(super) struct Chain {
    pub(super) events: Vec<String>,
    pub(super) head: String,
}

/// The events of a chain whose hashes are right. Each is an object, and so is its payload.
#[derive(Clone, Debug)]
pub(super) struct Events(pub(super) Vec<Value>);

impl Chain {
    /// Gives the events to `session`, and hashes them afresh.
    pub(super) fn forge(session: &str, Events(events): Events) -> Self {
        let mut chain = Self { events: Vec::new(), head: GENESIS.into() };
        for mut event in events {
            event["session_id"] = json!(session);
            event["prev_hash"] = json!(chain.head);
            // The suite's data has no floats, so sorting the keys gives the canonical form.
            event.sort_all_objects();
            let text = event.to_string();
            chain.head = hash(&text, &chain.head);
            chain.events.push(text);
        }
        chain
    }

    pub(super) fn read(&self) -> Checked<Events> {
        let mut events = Vec::new();
        let mut previous = GENESIS.to_owned();
        for (position, text) in (1..).zip(&self.events) {
            let event: Value = serde_json::from_str(text).unwrap_or_default();
            ensure!(event["payload"].is_object(), "event {position} is no JSON object with a payload: {text}");
            ensure!(event["prev_hash"] == previous, "event {position} does not have the hash of the one before it");
            previous = hash(text, &previous);
            events.push(event);
        }
        ensure!(previous == self.head, "the recorded head is not the hash of the last event");
        Ok(Events(events))
    }
}

impl Events {
    /// Keeps the events of the step that gave this answer.
    pub(super) fn of(&self, answer: &Value) -> Self {
        let step = &answer["step"];
        Self(self.0.iter().filter(|event| step.is_u64() && event["step_seq"] == *step).cloned().collect())
    }

    pub(super) fn types(&self) -> Vec<&str> {
        self.0.iter().filter_map(|event| event["type"].as_str()).collect()
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.types().contains(&name)
    }

    /// Returns the payload of the first event of a type.
    pub(super) fn payload(&self, name: &str) -> Checked<Value> {
        let found = self.0.iter().find(|event| event["type"] == name);
        found.map(|event| event["payload"].clone()).ok_or_else(|| format!("no `{name}` is among {:?}", self.types()))
    }

    /// Requires these types in this order, with any others between them.
    pub(super) fn in_order(&self, names: &[&str]) -> Checked {
        let types = self.types();
        let mut rest = types.iter();
        ensure!(names.iter().all(|name| rest.any(|seen| seen == name)), "expected {names:?}, and found {types:?}");
        Ok(())
    }

    pub(super) fn without(mut self, name: &str) -> Self {
        self.0.retain(|event| event["type"] != name);
        self
    }

    /// Sets a member in the payload of each event of a type.
    pub(super) fn with(mut self, name: &str, member: &str, value: &Value) -> Self {
        for event in self.0.iter_mut().filter(|event| event["type"] == name) {
            event["payload"][member] = value.clone();
        }
        self
    }
}

fn hash(event: &str, previous: &str) -> String {
    Sha256::new()
        .chain_update(event)
        .chain_update(previous)
        .finalize()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}
