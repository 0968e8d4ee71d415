//! The languages that people write for Belay: YAML with line numbers, expressions, JSON Schema and SQL text.

pub(crate) mod expr;
pub(crate) mod names;
pub(crate) mod schema;
pub(crate) mod source;
pub mod sql;
