//! Between a tool's own types and the JSON that Belay records.

use belay_core::exact::{Json, Object};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub(super) fn read_arguments<A: DeserializeOwned>(args: &Json) -> Result<A, String> {
    let is_empty = args.as_object().is_some_and(Object::is_empty);
    // A type with no fields reads from null.
    let read =
        read(args).or_else(|error| if is_empty { A::deserialize(Value::Null).or(Err(error)) } else { Err(error) });
    read.map_err(|error| format!("the arguments do not fit: {error}"))
}

fn read<A: DeserializeOwned>(value: &Json) -> Result<A, serde_json::Error> {
    let from_text = || serde_json::from_slice(&value.to_vec());
    if value.has_long_integer() {
        // From text, a `Value` would get it rounded. So it gets a string, and only a type such as `u128` gets a number.
        return A::deserialize(value.to_value()).or_else(|_| from_text());
    }
    // serde_json reads no text that is very deep, or has half of a surrogate pair. Its errors from a `Value` also name no
    // line and column, which mean nothing to a caller.
    from_text().or_else(|_| A::deserialize(value.to_value()))
}

pub(super) fn write_arguments(args: &impl Serialize) -> Result<Json, String> {
    let written = write(args)?;
    Ok(if written.is_null() { Object::new().into() } else { written })
}

pub(super) fn write(value: &impl Serialize) -> Result<Json, String> {
    Json::of(value).map_err(|error| format!("it is not JSON: {error}"))
}

/// Reads a result or a snapshot as a contract's expressions see it, in which one that is no object is `{"value": ...}`.
pub(super) fn read_answer<A: DeserializeOwned + Serialize>(seen: &Json) -> Result<A, String> {
    let unfit = |error| format!("an answer does not fit its type: {error}");
    let has_one_member = seen.as_object().is_some_and(|members| members.len() == 1);
    let Some(inner) = seen.get("value").filter(|inner| has_one_member && !inner.is_object()) else {
        return read(seen).map_err(unfit);
    };
    let exactly = |json: &Json| read::<A>(json).ok().filter(|it| write(it).is_ok_and(|written| written.is_same(json)));
    match (exactly(inner), exactly(seen)) {
        (Some(_), Some(_)) => Err(
            "an answer reads both as a plain value and as an object with the one field `value`; give its type another field"
                .into(),
        ),
        (Some(answer), None) | (None, Some(answer)) => Ok(answer),
        (None, None) => read(inner).or_else(|_| read(seen)).map_err(unfit),
    }
}

/// Returns the description of a tool, which is its type's doc comment, and the schema of its arguments.
pub(super) fn describe<T: JsonSchema>() -> (Option<String>, Value) {
    // Not every provider follows a `$ref`, or accepts `$schema`.
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.remove("title");
    let description = schema.remove("description").and_then(|text| text.as_str().map(String::from));
    let has_no_fields = schema.get("type").is_some_and(|kind| kind == "null");
    (description, if has_no_fields { json!({ "type": "object", "properties": {} }) } else { schema.into() })
}

/// Says whether all that a schema from [`describe`] allows is objects, as the arguments of a call have to be.
pub(super) fn allows_only_objects(schema: &Value) -> bool {
    match schema.get("oneOf").or_else(|| schema.get("anyOf")).and_then(Value::as_array) {
        Some(variants) if schema.get("type").is_none() => variants.iter().all(allows_only_objects),
        _ => schema["type"] == "object",
    }
}
