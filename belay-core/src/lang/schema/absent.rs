//! Takes the place of the module in a build without the feature `schemas`. No schema compiles, so none goes unchecked.

use serde_json::Value;

use crate::base::error::SchemaIssue;
use crate::base::exact::Json;
use crate::base::feature::NO_SCHEMAS;

/// Has no values.
#[derive(Clone, Debug)]
pub(crate) enum Schema {}

impl Schema {
    pub(crate) fn compile(_: &Value) -> Result<Self, String> {
        Err(format!("this build cannot check a JSON Schema; {}", NO_SCHEMAS.unwrap_or_default()))
    }

    pub(crate) fn of_server(schema: &Value) -> Result<Self, String> {
        Self::compile(schema)
    }

    pub(crate) fn with_formats(schema: &Value) -> Result<Self, String> {
        Self::compile(schema)
    }

    pub(crate) fn written(&self) -> Value {
        match *self {}
    }

    pub(crate) fn marks_secret(&self, _: &str) -> bool {
        match *self {}
    }

    pub(crate) fn marks_any_secret(&self) -> bool {
        match *self {}
    }

    pub(crate) fn check(&self, _: &Json) -> Result<(), String> {
        match *self {}
    }

    pub(crate) fn issues(&self, _: &Json) -> Box<[SchemaIssue]> {
        match *self {}
    }
}
