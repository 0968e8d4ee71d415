//! A contract as it is written. These types give the format, its JSON Schema and its hash.
//!
//! Serialised, a contract has its defaults filled in and its absent fields left out. For version
//! 0.1 that form is fixed: other implementations hash it too.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{PathAccess, Reversibility};
use crate::base::effect::EffectType;
use crate::lang::expr::Edition;
use crate::lang::source::{Flag, OneOrMany, Scalar, present};

/// Says what one tool does, and how to undo it.
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
#[cfg_attr(feature = "schemas", schemars(rename = "Contract"))]
pub(super) struct ContractFile {
    /// The version of this format.
    pub(super) belay_contract: Edition,
    /// The tool's name.
    pub(super) tool: String,
    /// The exact SemVer version of the tool (0.2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) version: Option<Scalar>,
    /// One line for people.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) summary: Option<String>,
    pub(super) reversibility: Reversibility,
    /// What a call does to the world. If all effects are reads, the tool is a read.
    pub(super) effects: Vec<EffectFile>,
    /// Reads made before the call and again after it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) capture: Option<OneOrMany<CaptureFile>>,
    /// The calls that take the step back, made concrete when it commits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) undo: Option<OneOrMany<UndoFile>>,
    /// Predicates under which the undo is valid.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) conditions: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) verification: Option<VerificationFile>,
    /// The tool itself tolerates a repeat, so a call whose answer was lost is sent again.
    #[serde(default)]
    pub(super) idempotent: Flag,
    /// An expression. A repeat with the same key gets the recorded result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) idempotency_key: Option<String>,
    /// Paths under `$args`, `$result` or `$state` that hold secrets, which the ledger keeps only as hashes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) redact: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) sql: Option<SqlFile>,
    /// `max_batch` caps the total count of one call. Other members are kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) constraints: Option<Map<String, Value>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) provenance: Option<Provenance>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) reconcile: Option<ReconcileFile>,
    /// A predicate on `$error` that holds only for errors after which the tool has changed nothing (0.2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) rejected_if: Option<String>,
    /// A JSON Schema for the arguments (0.2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) input_schema: Option<Map<String, Value>>,
    /// A JSON Schema for the result (0.2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) output_schema: Option<Map<String, Value>>,
    /// How long a call has in all: its captures, attempts and pauses (0.2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) timeout_ms: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) retry: Option<RetryFile>,
    /// A call runs only when it names a plan (0.2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) confirm: Option<Flag>,
    /// The arguments that name files. Without it, those of which a capture takes a file snapshot (0.2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) paths: Option<OneOrMany<PathFile>>,
    /// Its expressions call the code of a tool that is written in Rust. Only Belay writes this.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "schemas", schemars(skip))]
    pub(super) code: Option<Flag>,
}

/// An argument that holds a path, or a list of paths (0.2).
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct PathFile {
    /// An expression, such as `$args.path`.
    pub(super) path: String,
    pub(super) access: PathAccess,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) resolve: Option<Resolver>,
    /// `false` if the tool takes a link in the last component as itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) follow: Option<Flag>,
    /// The directory at which the tool starts a relative path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) base: Option<String>,
}

/// Whose rules find the file.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
pub(super) enum Resolver {
    Os,
    McpFilesystem,
    McpGit,
}

/// One thing that a call does.
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct EffectFile {
    #[serde(rename = "type")]
    pub(super) kind: EffectType,
    /// What it is done to, such as `crm.record`.
    pub(super) resource: String,
    /// `N`, `~N` or an expression.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) count: Option<Scalar>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) amount: Option<AmountFile>,
    /// `N`, `~N` or an expression. A list counts as its length.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) recipients: Option<Scalar>,
}

/// Money.
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct AmountFile {
    /// A number or an expression.
    pub(super) value: Value,
    /// A code such as `EUR`, or an expression that starts with `$`.
    pub(super) currency: String,
}

/// A read whose answer is seen as `$state.<as>`. One whose `args` read `$result` is made after the call only, to
/// notice later changes to what the call made (0.2).
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct CaptureFile {
    #[serde(rename = "as")]
    pub(super) name: String,
    pub(super) tool: String,
    #[serde(default = "no_args")]
    pub(super) args: Value,
    /// This is the tool's own preview mode. It is not repeated later (0.2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) dry_run: Option<Flag>,
    /// A predicate on `$error.message` that turns the tool's error into a null snapshot (0.2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) absent_if: Option<String>,
    /// The part of `$snapshot` that checks compare, or `false` for none (0.2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) compare: Option<Value>,
    /// The same call shows another thing in each scope, so steps of two scopes never overlap on it (0.2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) per_scope: Option<Flag>,
    /// Fields that no check looks at, such as `rev` or `meta.updated_at` (0.2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) ignore: Option<Vec<String>>,
}

/// A call that takes the step back.
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct UndoFile {
    pub(super) tool: String,
    #[serde(default = "no_args")]
    pub(super) args: Value,
    /// A predicate. Without it the call is always made (0.2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) when: Option<String>,
    /// A list. The call is made for each element, seen as `$item` (0.2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) each: Option<String>,
    /// A predicate on `$error` that holds only for errors after which this call has changed nothing (0.2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) rejected_if: Option<String>,
}

/// A read made after the undo. It also serves as a capture of what the call made.
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct VerificationFile {
    pub(super) tool: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) args: Option<Value>,
    /// `not_found`, or the value to find. Without it the read must succeed.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub(super) expect: Option<Value>,
    /// A predicate on `$error` that holds if the tool's error means that there is no such thing (0.2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) absent_if: Option<String>,
    /// The part of `$snapshot` in which a change since the step is a conflict, or `false` for none (0.2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) compare: Option<Value>,
    /// Fields in which a change since the step is no conflict (0.2).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) ignore: Option<Vec<String>>,
}

/// A read that tells whether a call with a lost answer was applied (0.2).
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct ReconcileFile {
    pub(super) tool: String,
    #[serde(default = "no_args")]
    pub(super) args: Value,
    /// A predicate, in which `$result` is this read's result.
    pub(super) applied_if: String,
    /// The part of this read's `$result` that stands in for the call's own. Without it, all of it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) result: Option<String>,
}

/// A statement that is run before the call and rolled back. Its rows are the count of one effect.
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct SqlFile {
    /// One SELECT, UPDATE or DELETE, with `:name` parameters.
    pub(super) statement: String,
    /// A value or an expression for each parameter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) params: Option<Map<String, Value>>,
}

/// How often a call that is safe to repeat is tried (0.2).
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub(super) struct RetryFile {
    pub(super) max_attempts: u32,
    pub(super) initial_delay_ms: u32,
    pub(super) maximum_delay_ms: u32,
}

impl Default for RetryFile {
    fn default() -> Self {
        Self { max_attempts: 1, initial_delay_ms: 100, maximum_delay_ms: 1_000 }
    }
}

/// Who wrote the contract, and whether it was tested against the tool.
#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub(super) struct Provenance {
    #[serde(skip_serializing_if = "Option::is_none")]
    declared_by: Option<Author>,
    #[serde(default)]
    verified: Flag,
}

#[derive(Debug, Deserialize, Serialize)]
#[cfg_attr(feature = "schemas", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
enum Author {
    Vendor,
    Integrator,
    Community,
}

fn no_args() -> Value {
    Map::new().into()
}

pub(super) fn items<T>(field: &Option<OneOrMany<T>>) -> &[T] {
    field.as_ref().map_or(&[], |items| &items.0)
}
