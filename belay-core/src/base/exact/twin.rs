//! Keeps the exact form of a value whose public field is a `serde_json::Value`.

use serde_json::Value;

use super::Json;

/// The exact form of a `Value`, if the `Value` does not hold all of it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Twin(Option<Box<Json>>);

impl Twin {
    pub(crate) fn split(exact: Json) -> (Value, Self) {
        if exact.is_plain() {
            (exact.into_value(), Self(None))
        } else {
            (exact.to_value(), Self(Some(Box::new(exact))))
        }
    }

    /// Returns the exact form of `value`. A host may have changed the field since, and then its change counts.
    pub(crate) fn join(&self, value: &Value) -> Json {
        match &self.0 {
            Some(exact) if is_nearest(value, exact) => Json::clone(exact),
            _ => value.into(),
        }
    }

    /// Does what [`Twin::join`] does, without a copy.
    pub(crate) fn into_exact(self, value: Value) -> Json {
        match self.0 {
            Some(exact) if is_nearest(&value, &exact) => *exact,
            _ => value.into(),
        }
    }
}

/// Says whether `value` is what [`Json::to_value`] gives for `exact`.
fn is_nearest(value: &Value, exact: &Json) -> bool {
    match (value, exact) {
        (Value::String(value), Json::String(exact)) => value == exact.as_str(),
        (Value::Array(values), Json::Array(items)) => {
            values.len() == items.len() && values.iter().zip(items).all(|(value, item)| is_nearest(value, item))
        }
        (Value::Object(values), Json::Object(members)) if members.keys().all(|key| key.is_well_formed()) => {
            let has = |(key, member): (&super::Text, &Json)| {
                values.get(key.as_str()).is_some_and(|value| is_nearest(value, member))
            };
            values.len() == members.len() && members.iter().all(has)
        }
        _ => *value == exact.to_value(),
    }
}
