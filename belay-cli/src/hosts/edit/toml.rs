//! Edits TOML. A server may be a table with a header, an inline table, or dotted keys.

use belay::Value;
use serde_json::Map;
use toml_edit::{Decor, DocumentMut, Item, Table, TableLike};

use super::{Flaw, in_reading_order};

pub(super) fn parse(text: &str) -> Result<Value, Flaw> {
    let document = text.parse::<DocumentMut>().map_err(|error| Flaw {
        offset: error.span().map_or(0, |span| span.start),
        cause: error.message().to_owned(),
    })?;
    Ok(of_table(document.as_table()))
}

pub(super) fn replace(text: &str, keys: &[String], moved: &[&str], name: &str, entry: &Value) -> Option<String> {
    let mut document = text.parse::<DocumentMut>().ok()?;
    let servers = servers_of(&mut document, keys)?;
    let names = Vec::from_iter(servers.iter().map(|(name, _)| name.to_owned()));
    let mut comments = String::new();
    let mut position = None;
    for server in names.iter().filter(|server| moved.contains(&server.as_str())) {
        let (above, at) = take(servers, server)?;
        if comments.is_empty() || above.contains('#') {
            comments += &above;
        }
        position = position.or(at);
    }

    let is_new = !servers.contains_key(name);
    if is_new {
        let mut table = Table::new();
        table.set_position(position);
        if position.is_some() || comments.contains('#') {
            table.decor_mut().set_prefix(std::mem::take(&mut comments));
        }
        servers.insert(name, Item::Table(table));
    }
    let item = servers.get_mut(name)?;
    if let Some(table) = item.as_table_mut().filter(|_| comments.contains('#')) {
        let above = comments + prefix(table.decor());
        table.decor_mut().set_prefix(above);
    }
    let table = item.as_table_like_mut()?;
    for (key, value) in in_reading_order(entry.as_object()?) {
        if table.get(key).map(of_item).as_ref() != Some(value) {
            table.insert(key, Item::Value(to_toml(value)?));
        }
    }
    Some(document.to_string())
}

pub(super) fn restore(
    text: &str,
    before: &str,
    keys: &[String],
    moved: &[&str],
    entry: Option<&str>,
) -> Option<String> {
    let mut before = before.parse::<DocumentMut>().ok()?;
    let originals = servers_of(&mut before, keys)?;
    let mut document = text.parse::<DocumentMut>().ok()?;
    let servers = servers_of(&mut document, keys)?;
    let (above, position) = entry.and_then(|entry| take(servers, entry)).unwrap_or_default();
    for (name, original) in originals.iter().filter(|(name, _)| moved.contains(name)) {
        let mut original = original.clone();
        set_position(&mut original, position.unwrap_or(isize::MAX));
        *servers.entry_format(originals.key(name)?).or_insert(Item::None) = original;
    }

    // The servers bring their own comments back. Any other comment above the entry is a later one, and must stay.
    let mut restored = document.to_string();
    for comment in above.lines().filter(|line| line.contains('#')) {
        if !restored.contains(comment) {
            restored.extend([comment, "\n"]);
        }
    }
    Some(restored)
}

fn servers_of<'a>(document: &'a mut DocumentMut, keys: &[String]) -> Option<&'a mut dyn TableLike> {
    let mut table: &mut dyn TableLike = document.as_table_mut();
    for key in keys {
        let mut missing = Table::new();
        missing.set_implicit(true);
        table = table.entry(key).or_insert(Item::Table(missing)).as_table_like_mut()?;
    }
    Some(table)
}

/// Removes a server, and returns the comments above it and its position among the tables. Those comments may be about
/// something else, such as the settings before it.
fn take(servers: &mut dyn TableLike, name: &str) -> Option<(String, Option<isize>)> {
    let above_key = prefix(servers.key(name)?.leaf_decor()).to_owned();
    Some(match servers.remove(name)? {
        Item::Table(table) if table.is_dotted() => {
            let first = table.get_values().into_iter().next();
            let key = first.and_then(|(path, _)| path.last().copied());
            (key.map(|key| prefix(key.leaf_decor())).unwrap_or_default().to_owned(), None)
        }
        Item::Table(table) => (prefix(table.decor()).to_owned(), table.position()),
        _ => (above_key, None),
    })
}

fn prefix(decor: &Decor) -> &str {
    decor.prefix().and_then(|text| text.as_str()).unwrap_or_default()
}

fn set_position(item: &mut Item, position: isize) {
    if let Item::Table(table) = item {
        table.set_position(Some(position));
        for (_, inner) in table.iter_mut() {
            set_position(inner, position);
        }
    }
}

fn of_table(table: &dyn TableLike) -> Value {
    Map::from_iter(table.iter().map(|(key, item)| (key.to_owned(), of_item(item)))).into()
}

fn of_item(item: &Item) -> Value {
    match item {
        Item::None => Value::Null,
        Item::Value(value) => of_value(value),
        Item::Table(table) => of_table(table),
        Item::ArrayOfTables(tables) => tables.iter().map(|table| of_table(table)).collect(),
    }
}

fn of_value(value: &toml_edit::Value) -> Value {
    match value {
        toml_edit::Value::String(text) => text.value().as_str().into(),
        toml_edit::Value::Integer(number) => (*number.value()).into(),
        toml_edit::Value::Float(number) => (*number.value()).into(),
        toml_edit::Value::Boolean(flag) => (*flag.value()).into(),
        toml_edit::Value::Datetime(time) => time.value().to_string().into(),
        toml_edit::Value::Array(items) => items.iter().map(of_value).collect(),
        toml_edit::Value::InlineTable(table) => of_table(table),
    }
}

fn to_toml(value: &Value) -> Option<toml_edit::Value> {
    match value {
        Value::Null => None,
        Value::Bool(flag) => Some((*flag).into()),
        Value::Number(number) => number.as_i64().map(Into::into).or_else(|| number.as_f64().map(Into::into)),
        Value::String(text) => Some(text.into()),
        Value::Array(items) => items.iter().map(to_toml).collect(),
        Value::Object(members) => members.iter().map(|(key, value)| Some((key.as_str(), to_toml(value)?))).collect(),
    }
}
