//! A tool definition in SentinelMCP's format, and the contract that it amounts to.
//!
//! Serialised, a definition has its defaults filled in. That form is fixed, because SentinelMCP
//! fingerprints it too.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::Contract;
use super::compile::compile;
use super::file::{ContractFile, RetryFile};
use super::fingerprint::check_numbers;
use crate::base::limits::Limits;
use crate::lang::source::{self, Diagnostic, Located as _};

const DIALECT: &str = "https://json-schema.org/draft/2020-12/schema";
const SEGMENT: &str = "1 to 63 of `a-z`, `0-9` and `-`, with a letter first and no `-` last";

/// A tool definition as it is written.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct DefinitionFile {
    namespace: String,
    name: String,
    version: String,
    description: String,
    input_schema: Map<String, Value>,
    output_schema: Map<String, Value>,
    operation_class: OperationClass,
    #[serde(default)]
    timeout_policy: TimeoutPolicy,
    #[serde(default)]
    retry_policy: RetryFile,
    #[serde(default)]
    idempotency_supported: bool,
    #[serde(default)]
    capabilities: BTreeSet<String>,
}

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum OperationClass {
    Read,
    Mutation,
}

#[derive(Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct TimeoutPolicy {
    timeout_ms: u32,
}

impl Default for TimeoutPolicy {
    fn default() -> Self {
        Self { timeout_ms: 30_000 }
    }
}

pub(super) fn is_definition(item: &Value) -> bool {
    let has = |key: &str| item.get(key).is_some();
    !has("belay_contract") && (has("operation_class") || has("namespace"))
}

/// Returns the contract, and the definition in the form that is hashed.
pub(super) fn load(item: &Value, limits: &Limits) -> Result<(Contract, Value), Diagnostic> {
    let (file, hashed) = source::read::<DefinitionFile>(item)?;
    file.check()?;
    check_numbers(&hashed)?;
    let (contract, _) = source::read::<ContractFile>(&file.contract())?;
    Ok((compile(&contract, limits).map_err(|diagnostic| diagnostic.renamed("retry", "retry_policy"))?, hashed))
}

impl DefinitionFile {
    fn check(&self) -> Result<(), Diagnostic> {
        let Self { namespace, description, capabilities, .. } = self;
        let fits = namespace.len() <= 191 && namespace.split('.').count() <= 16 && namespace.split('.').all(is_segment);
        let remedy = format!("give 1 to 16 parts joined by dots, 191 characters in all; a part has {SEGMENT}");
        Diagnostic::when(!fits, "namespace", &remedy)?;
        let remedy = format!("a name has {SEGMENT}; for any other, write a contract");
        Diagnostic::when(!is_segment(&self.name), "name", &remedy)?;
        Diagnostic::when(self.version.len() > 128, "version", "give at most 128 characters")?;
        let fits = (1..=1_000).contains(&description.chars().count()) && description.trim() == description;
        Diagnostic::when(!fits, "description", "give 1 to 1000 characters, with no white space at either end")?;
        for (key, schema) in [("input_schema", &self.input_schema), ("output_schema", &self.output_schema)] {
            let is_other = |named: &Value| named.as_str().map(|uri| uri.trim_end_matches('#')) != Some(DIALECT);
            Diagnostic::when(
                schema.get("$schema").is_some_and(is_other),
                "$schema",
                &format!("write `{DIALECT}`, or remove it"),
            )
            .at(key)?;
        }
        let fits = (1..=300_000).contains(&self.timeout_policy.timeout_ms);
        Diagnostic::when(!fits, "timeout_ms", "give a number from 1 to 300000").at("timeout_policy")?;
        let repeats = self.operation_class == OperationClass::Mutation && self.retry_policy.max_attempts > 1;
        let remedy = "a mutation is tried again only with `idempotency_supported: true`; set that, or give 1";
        Diagnostic::when(repeats && !self.idempotency_supported, "max_attempts", remedy).at("retry_policy")?;
        let fits = capabilities.len() <= 64 && capabilities.iter().all(|capability| is_segment(capability));
        Diagnostic::when(!fits, "capabilities", &format!("give at most 64, each of {SEGMENT}"))
    }

    fn contract(&self) -> Value {
        let tool = format!("{}.{}", self.namespace, self.name);
        let kind = if self.operation_class == OperationClass::Read { "read" } else { "execute" };
        json!({
            "belay_contract": "0.2",
            "tool": tool,
            "version": self.version,
            "summary": self.description,
            "reversibility": "irreversible",
            // With no quantity its size would be unknown, and policy would pause every call for that.
            "effects": [{ "type": kind, "resource": tool, "count": 1 }],
            "idempotent": self.idempotency_supported,
            "confirm": self.operation_class != OperationClass::Read,
            "input_schema": self.input_schema,
            "output_schema": self.output_schema,
            "timeout_ms": self.timeout_policy.timeout_ms,
            "retry": self.retry_policy,
        })
    }
}

fn is_segment(text: &str) -> bool {
    let plain = text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    plain && text.len() <= 63 && text.starts_with(|first: char| first.is_ascii_lowercase()) && !text.ends_with('-')
}
