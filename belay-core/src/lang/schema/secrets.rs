//! Finds the members that a schema marks as secret.

use serde_json::Value;

/// How many references and combinations are followed from one property.
const HOPS_MAX: usize = 3;
const ALTERNATIVES_MAX: usize = 16;

/// Lists the names of the properties, at any depth, that have `format: password` or `writeOnly`.
pub(super) fn marked(schema: &Value) -> Vec<String> {
    let mut names = Vec::new();
    let mut pending = vec![schema];
    while let Some(part) = pending.pop() {
        let properties = part["properties"].as_object().into_iter().flatten();
        names.extend(properties.filter(|(_, it)| is_marked(it, schema, HOPS_MAX)).map(|(name, _)| name.clone()));
        match part {
            Value::Object(members) => pending.extend(members.values()),
            Value::Array(items) => pending.extend(items),
            _ => {}
        }
    }
    names.sort();
    names.dedup();
    names
}

fn is_marked(part: &Value, root: &Value, hops_left: usize) -> bool {
    if part["format"] == "password" || part["writeOnly"] == true {
        return true;
    }
    let target = part["$ref"].as_str().and_then(|target| root.pointer(target.strip_prefix('#')?));
    let combined = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|key| part[key].as_array()).flatten();
    let mut related = target.into_iter().chain(part.get("items")).chain(combined.take(ALTERNATIVES_MAX));
    hops_left > 0 && related.any(|part| is_marked(part, root, hops_left - 1))
}
