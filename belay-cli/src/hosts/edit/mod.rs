//! Changes the servers in a settings file, and leaves the rest of its text as it is.
//!
//! Each result is parsed again and compared with what was meant, so an edit that went wrong is never written.

mod json;
mod lines;
mod toml;

use std::path::Path;

use belay::{Error, Value};
use serde_json::Map;

use super::Place;
use crate::result::{Result, invalid};

/// Where a text is malformed, and how. The cause quotes no value.
struct Flaw {
    offset: usize,
    cause: String,
}

/// Reads TOML if the file is named so, and otherwise JSON with comments. An empty file has no settings.
pub(super) fn parse(file: &Path, text: &str) -> Result<Value> {
    let text = lines::plain(text);
    let parsed = if is_toml(file) { toml::parse(&text) } else { json::parse(&text) };
    parsed.map_err(|Flaw { offset, cause }| {
        let line = text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1;
        invalid(format!("{}:{line}: {cause}; correct it", file.display()))
    })
}

/// Puts the entry `name` in place of the servers `moved`.
pub(super) fn replace(place: &Place, text: &str, moved: &[&str], name: &str, entry: &Value) -> Result<String> {
    let mut servers = place.servers_in(text)?;
    servers.retain(|server, _| !moved.contains(&server.as_str()));
    servers.insert(name.to_owned(), entry.clone());
    let meant = with_servers(place, text, servers)?;

    let edit = if is_toml(&place.file) { toml::replace } else { json::replace };
    let edited = edit(&lines::plain(text), &place.keys, moved, name, entry);
    let edited = edited.map(|edited| lines::in_style_of(text, &edited));
    edited.filter(|edited| means(place, edited, &meant)).ok_or_else(|| cannot_edit(place))
}

/// Takes back, in `text`, the edit that turned `before` into `after`: removes `entry`, and adds the servers `moved`.
pub(super) fn restore(
    place: &Place,
    text: &str,
    (before, after): (&str, &str),
    moved: &[&str],
    entry: Option<&str>,
) -> Result<String> {
    let mut servers = place.servers_in(text)?;
    servers.retain(|name, _| Some(name.as_str()) != entry);
    servers.extend(place.servers_in(before)?.into_iter().filter(|(name, _)| moved.contains(&name.as_str())));
    let meant = with_servers(place, text, servers)?;

    // A merge of lines brings back the very bytes, but needs later edits to be on other lines.
    if let Some(merged) = lines::merge(after, before, text).filter(|merged| means(place, merged, &meant)) {
        return Ok(merged);
    }
    let edit = if is_toml(&place.file) { toml::restore } else { json::restore };
    let edited = edit(&lines::plain(text), &lines::plain(before), &place.keys, moved, entry);
    let edited = edited.map(|edited| lines::in_style_of(text, &edited));
    edited.filter(|edited| means(place, edited, &meant)).ok_or_else(|| cannot_edit(place))
}

fn with_servers(place: &Place, text: &str, servers: Map<String, Value>) -> Result<Value> {
    let mut document = parse(&place.file, text)?;
    let mut value = &mut document;
    for key in &place.keys {
        if value.is_null() {
            *value = Map::new().into();
        }
        value = value.as_object_mut().ok_or_else(|| cannot_edit(place))?.entry(key).or_insert(Value::Null);
    }
    *value = servers.into();
    Ok(document)
}

fn means(place: &Place, text: &str, meant: &Value) -> bool {
    parse(&place.file, text).is_ok_and(|value| value == *meant)
}

fn cannot_edit(place: &Place) -> Error {
    let file = place.file.display();
    invalid(format!("{file}: it cannot be edited without changing other settings; check it for a repeated key"))
}

fn is_toml(file: &Path) -> bool {
    file.extension().is_some_and(|extension| extension == "toml")
}

/// Lists an entry's members in the order in which people write them.
fn in_reading_order(entry: &Map<String, Value>) -> Vec<(&String, &Value)> {
    const FIRST: [&str; 3] = ["type", "command", "args"];
    let mut members = Vec::from_iter(entry);
    members.sort_by_key(|(key, _)| FIRST.iter().position(|first| first == key).unwrap_or(FIRST.len()));
    members
}
