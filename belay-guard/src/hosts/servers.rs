//! Finds every server in a host's settings, and gives each entry the same fields. Nothing of an entry is dropped.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::Layout;

/// The usual paths to a map of servers. In the first of them that a file has, servers keep their own names. Servers in
/// any other map are named `path/name`.
const USUAL: [&str; 6] = ["servers", "mcpServers", "mcp.servers", "mcp.mcpServers", "mcp_servers", "context_servers"];
/// A field of a snapshot, and the keys that hosts have for it.
const FIELDS: [(&str, &[&str]); 7] = [
    ("transport", &["type", "transport"]),
    ("url", &["url", "serverUrl"]),
    ("command", &["command"]),
    ("args", &["args"]),
    ("cwd", &["cwd"]),
    ("environment", &["env", "environment"]),
    ("headers", &["headers", "http_headers"]),
];

/// Gives `None` if there is no map of servers, not even an empty one. The error gives the cause and the remedy.
pub(super) fn find(settings: &Value, layout: Layout) -> Result<Option<BTreeMap<String, Value>>, String> {
    let mut maps = Vec::new();
    gather(settings, "", layout, &mut maps)?;
    if maps.is_empty() {
        return Ok(None);
    }
    let usual = USUAL.into_iter().find(|usual| maps.iter().any(|(place, _)| place == usual));
    let mut servers = BTreeMap::new();
    for (place, map) in maps {
        for (name, raw) in map {
            let name = if Some(place.as_str()) == usual { name.clone() } else { format!("{place}/{name}") };
            if servers.insert(name.clone(), entry(raw, layout)).is_some() {
                return Err(format!("two servers go by `{name}`; rename one"));
            }
        }
    }
    Ok(Some(servers))
}

fn gather<'a>(
    value: &'a Value,
    above: &str,
    layout: Layout,
    maps: &mut Vec<(String, &'a Map<String, Value>)>,
) -> Result<(), String> {
    for (key, member) in value.as_object().into_iter().flatten() {
        let place = if above.is_empty() { key.clone() } else { format!("{above}.{key}") };
        if layout == Layout::WithPermissions && is_profiles(&place) {
            continue;
        }
        if !is_map_of_servers(key, &place, member) {
            gather(member, &place, layout, maps)?;
        } else if let Some(map) = member.as_object() {
            maps.push((place, map));
        } else if !is_empty(member) {
            return Err(format!("`{place}` is not a map from names to servers; make it one"));
        }
    }
    Ok(())
}

/// A profile in Zed has a `context_servers` too, but that starts no server: it says which tools are turned on.
fn is_profiles(place: &str) -> bool {
    place == "agent.profiles" || place == "assistant.profiles"
}

/// `place` is the path to `member`, and ends in its `key`.
pub(super) fn is_map_of_servers(key: &str, place: &str, member: &Value) -> bool {
    let ends = |end: &str| place.strip_suffix(end).is_some_and(|start| start.is_empty() || start.ends_with('.'));
    let is_server = |entry: &Value| entry["command"].is_array() || entry["url"].is_string();
    let is_opencode = place == "mcp" && member.as_object().is_some_and(|all| all.values().any(is_server));
    let is_nested = key == USUAL[0]
        && member
            .as_object()
            .is_some_and(|all| all.values().any(|entry| is_server(entry) || entry["command"].is_string()));
    place == USUAL[0] || is_nested || USUAL[1..].iter().any(|end| ends(end)) || is_opencode
}

pub(super) fn is_empty(value: &Value) -> bool {
    value.is_null()
        || value == ""
        || value.as_array().is_some_and(Vec::is_empty)
        || value.as_object().is_some_and(Map::is_empty)
}

fn entry(raw: &Value, layout: Layout) -> Value {
    let mut other = raw.as_object().cloned().unwrap_or_else(|| Map::from_iter([("value".into(), raw.clone())]));
    if layout == Layout::WithPermissions {
        lift_command(&mut other);
    }
    let mut entry = Map::new();
    for (field, keys) in FIELDS {
        for key in keys {
            let Some((key, value)) = other.remove_entry(*key) else { continue };
            if is_empty(&value) {
                continue;
            }
            if entry.contains_key(field) {
                // An earlier key has filled the field. This value is kept too, so that a change to it shows.
                other.insert(key, value);
            } else {
                entry.insert(field.into(), value);
            }
        }
    }
    let implied =
        [("url", "streamable-http"), ("command", "stdio")].into_iter().find(|(key, _)| entry.contains_key(*key));
    entry.entry("transport").or_insert(implied.map_or("unknown", |(_, transport)| transport).into());
    if !other.is_empty() {
        entry.insert("other".into(), other.into());
    }
    entry.into()
}

/// Flattens Zed's `"command": {"path": ..., "args": ..., "env": ...}` into the entry. A nested key that the entry
/// already has gets the prefix `command.`.
fn lift_command(raw: &mut Map<String, Value>) {
    let Some(Value::Object(mut nested)) = raw.get("command").filter(|command| command["path"].is_string()).cloned()
    else {
        return;
    };
    if let Some(path) = nested.remove("path") {
        raw.insert("command".into(), path);
    }
    for (key, value) in nested {
        let mut key = key;
        while raw.contains_key(&key) {
            key.insert_str(0, "command.");
        }
        raw.insert(key, value);
    }
}

/// Says whether the server is enabled, and the host reaches it without going through `belay run`.
pub(super) fn bypasses_belay(entry: &Value) -> bool {
    let line = [&entry["command"], &entry["args"]].into_iter();
    let mut words = line
        .flat_map(|part| part.as_array().map_or(std::slice::from_ref(part), Vec::as_slice))
        .filter_map(Value::as_str);
    let program = words.next().and_then(|path| path.rsplit(['/', '\\']).next()).unwrap_or_default();
    let is_belay = ["belay", "belay.exe"].contains(&program) && words.find(|word| *word != "--json") == Some("run");
    let is_off = entry["other"]["disabled"] == true || entry["other"]["enabled"] == false;
    // Gemini CLI has a key of its own for Streamable HTTP.
    let has_url = !entry["url"].is_null() || !entry["other"]["httpUrl"].is_null();
    !is_off && (!is_belay || has_url)
}
