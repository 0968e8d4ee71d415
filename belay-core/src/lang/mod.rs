//! The languages that people write for Belay: YAML with line numbers, expressions, JSON Schema and SQL text.

pub(crate) mod expr;
pub(crate) mod names;
#[cfg_attr(not(feature = "schemas"), path = "schema/absent.rs")]
pub(crate) mod schema;
pub(crate) mod source;
pub mod sql;
