//! An entry as a snapshot of format 1 holds it, which is the format of MCP Behaviour Guard.
//!
//! That format shows some secrets and forgets others, so this is only compared with, and never written.

use serde_json::Value;
use url::form_urlencoded::{Serializer, parse};

use crate::digest::{hash, sorted_json};

const FORGOTTEN: &str = "<redacted>";

pub(super) fn entry(entry: &Value) -> Value {
    let field = |name: &str, value: &Value| match (name, value) {
        ("url", _) => url(&spelled(value)).into(),
        ("args", Value::Array(words)) => arguments(words).into(),
        ("environment" | "headers", Value::Object(settings)) => {
            settings.iter().map(|(name, value)| (name.clone(), setting(name, spelled(value)))).collect()
        }
        ("transport" | "command" | "cwd", _) => spelled(value).into(),
        _ => structure(value),
    };
    entry.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), field(name, value))).collect()
}

pub(super) fn structure(value: &Value) -> Value {
    match value {
        Value::String(text) => setting("", text.clone()).into(),
        Value::Array(items) => items.iter().map(structure).collect(),
        Value::Object(members) => {
            let member = |key: &str, value| if is_secret(key) { FORGOTTEN.into() } else { structure(value) };
            members.iter().map(|(key, value)| (key.clone(), member(key, value))).collect()
        }
        _ => value.clone(),
    }
}

fn is_secret(name: &str) -> bool {
    let name = name.to_lowercase().replace(['-', '.'], "_");
    ["authorization", "token", "api_key", "apikey", "password", "secret"].iter().any(|part| name.contains(part))
}

fn setting(name: &str, value: String) -> String {
    match value {
        _ if value.starts_with("${") && value.ends_with('}') => value,
        _ if is_secret(name) => FORGOTTEN.into(),
        _ => format!("sha256:{:.16}", hash(&value.into())),
    }
}

/// As Python prints it.
fn spelled(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => "None".into(),
        Value::Bool(flag) => if *flag { "True" } else { "False" }.into(),
        _ => sorted_json(value),
    }
}

fn arguments(words: &[Value]) -> Vec<String> {
    let forget = |value: &str| if value.starts_with("${") { value.to_owned() } else { FORGOTTEN.into() };
    let (mut kept, mut words) = (Vec::new(), words.iter().map(spelled));
    while let Some(word) = words.next() {
        match word.split_once('=') {
            Some((name, value)) if is_secret(name) => kept.push(format!("{name}={}", forget(value))),
            None if word == "-H" || word == "--header" || (word.starts_with('-') && is_secret(&word)) => {
                kept.extend([word].into_iter().chain(words.next().as_deref().map(forget)));
            }
            _ => kept.push(word),
        }
    }
    kept
}

fn url(url: &str) -> String {
    let url = url.split('#').next().unwrap_or_default();
    let (address, query) = url.split_once('?').unwrap_or((url, ""));
    let mut kept = address.to_owned();
    if let Some((scheme, rest)) = address.split_once("://") {
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let host = authority.rsplit_once('@').map_or(authority.into(), |(_, host)| format!("{FORGOTTEN}@{host}"));
        kept = format!("{scheme}://{host}").to_lowercase() + path;
    }
    let pairs = parse(query.as_bytes()).map(|(name, value)| {
        let value = if is_secret(&name) { FORGOTTEN.into() } else { setting("", value.into()) };
        (name, value)
    });
    let query = Serializer::new(String::new()).extend_pairs(pairs).finish();
    if query.is_empty() { kept } else { format!("{kept}?{query}") }
}
