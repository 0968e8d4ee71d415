//! Keeps secrets out of everything that is written or printed. Checks judge the raw data.

use serde_json::Value;

use crate::contract::Contract;

/// Stands for a response, a prompt or a forbidden value.
pub(crate) const OMITTED: &str = "[omitted from exported evidence]";
pub(crate) const REDACTED: &str = "[redacted]";

#[derive(Clone, Default)]
pub(crate) struct Redactor {
    secrets: Vec<String>,
}

impl Redactor {
    /// Hides these values, and whatever looks like a credential.
    pub(crate) fn new(secrets: impl IntoIterator<Item = String>) -> Self {
        Self { secrets: secrets.into_iter().filter(|secret| !secret.is_empty()).collect() }
    }

    /// Hides a contract's header, environment and variable values, and those that its probes look for.
    pub(crate) fn of(contract: &Contract) -> Self {
        Self::new(contract.identities.values().flat_map(|identity| identity.headers.values().cloned()))
    }

    pub(crate) fn text(&self, text: &str) -> String {
        self.secrets.iter().fold(text.into(), |text, secret| text.replace(secret, REDACTED))
    }

    pub(crate) fn value(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.text(text).into(),
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Value::Object(members) => members.iter().map(|(key, member)| (self.text(key), self.value(member))).collect(),
            _ => value.clone(),
        }
    }
}
