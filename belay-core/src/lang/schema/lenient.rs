//! A server's own schema, of which the parts that cannot be compiled are left for the server to judge.

use serde_json::{Map, Value};

use super::Schema;

/// Each property is compiled on its own, so a larger schema keeps none of them.
const BYTES_MAX: usize = 64 << 10;
const PROPERTIES_MAX: usize = 128;
const DEFINITIONS: [&str; 2] = ["$defs", "definitions"];

/// Returns a schema that compiles, and accepts all that `schema` was meant to. Only whole properties are kept, since
/// dropping a keyword within a `not` or a `oneOf` could refuse more.
pub(super) fn usable_part(schema: &Value) -> Value {
    let mut part = Map::new();
    for key in ["$schema", "type", "required"] {
        add_if_usable(&mut part, key, schema.get(key).cloned());
    }
    let properties = schema["properties"].as_object().filter(|properties| properties.len() <= PROPERTIES_MAX);
    let Some(properties) = properties.filter(|_| schema.to_string().len() <= BYTES_MAX) else { return part.into() };
    for key in DEFINITIONS {
        add_if_usable(&mut part, key, schema.get(key).cloned());
    }
    let alone = |name: &String, property: &Value| Some(Value::from_iter([(name.clone(), property.clone())]));
    let usable = properties
        .iter()
        .filter(|(name, property)| add_if_usable(&mut part.clone(), "properties", alone(name, property)));
    let usable = usable.map(|(name, property)| (name.clone(), property.clone())).collect();
    add_if_usable(&mut part, "properties", Some(usable));
    part.into()
}

fn add_if_usable(part: &mut Map<String, Value>, key: &str, member: Option<Value>) -> bool {
    let Some(member) = member else { return false };
    part.insert(key.into(), member);
    let is_usable = Schema::compile(&part.clone().into()).is_ok();
    if !is_usable {
        part.remove(key);
    }
    is_usable
}
