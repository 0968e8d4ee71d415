//! An entry as a snapshot of format 1 holds it, which is the format of MCP Behaviour Guard.
//!
//! That format shows some secrets in plain text and drops others. So settings are converted to it only to compare them
//! with such a snapshot, and the result is never written.

use serde_json::Value;
use url::form_urlencoded::{Serializer, parse};

use crate::digest::{hash, sorted_json};

const REDACTED: &str = "<redacted>";

pub(super) fn entry(entry: &Value) -> Value {
    let field = |name: &str, value: &Value| match (name, value) {
        ("url", _) => url(&python_str(value)).into(),
        ("args", Value::Array(words)) => arguments(words).into(),
        ("environment" | "headers", Value::Object(settings)) => {
            settings.iter().map(|(name, value)| (name.clone(), setting(name, python_str(value)))).collect()
        }
        ("transport" | "command" | "cwd", _) => python_str(value).into(),
        _ => structure(value),
    };
    entry.as_object().into_iter().flatten().map(|(name, value)| (name.clone(), field(name, value))).collect()
}

pub(super) fn structure(value: &Value) -> Value {
    match value {
        Value::String(text) => setting("", text.clone()).into(),
        Value::Array(items) => items.iter().map(structure).collect(),
        Value::Object(members) => {
            let member = |key: &str, value| if is_secret(key) { REDACTED.into() } else { structure(value) };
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
        _ if is_secret(name) => REDACTED.into(),
        _ => format!("sha256:{:.16}", hash(&value.into())),
    }
}

/// Converts a scalar to text as Python's `str` does.
fn python_str(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => "None".into(),
        Value::Bool(flag) => if *flag { "True" } else { "False" }.into(),
        _ => sorted_json(value),
    }
}

fn arguments(words: &[Value]) -> Vec<String> {
    let redact = |value: &str| if value.starts_with("${") { value.to_owned() } else { REDACTED.into() };
    let mut kept = Vec::new();
    let mut words = words.iter().map(python_str);
    while let Some(word) = words.next() {
        match word.split_once('=') {
            Some((name, value)) if is_secret(name) => kept.push(format!("{name}={}", redact(value))),
            None if word == "-H" || word == "--header" || (word.starts_with('-') && is_secret(&word)) => {
                kept.extend([word].into_iter().chain(words.next().as_deref().map(redact)));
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
        let host = authority.rsplit_once('@').map_or(authority.into(), |(_, host)| format!("{REDACTED}@{host}"));
        kept = format!("{scheme}://{host}").to_lowercase() + path;
    }
    let pairs = parse(query.as_bytes()).map(|(name, value)| {
        let value = if is_secret(&name) { REDACTED.into() } else { setting("", value.into()) };
        (name, value)
    });
    let query = Serializer::new(String::new()).extend_pairs(pairs).finish();
    if query.is_empty() { kept } else { format!("{kept}?{query}") }
}
