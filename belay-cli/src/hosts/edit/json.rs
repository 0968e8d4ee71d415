//! Edits JSON that may have comments and trailing commas.

use belay::Value;
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstInputValue, CstNode, CstObject, CstObjectProp, CstRootNode};

use super::{Flaw, in_reading_order};

/// No host reads more than this, so the rest of what the parser could take is an error to point out.
const SYNTAX: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

pub(super) fn parse(text: &str) -> Result<Value, Flaw> {
    let root = CstRootNode::parse(text, &SYNTAX)
        .map_err(|error| Flaw { offset: error.range().start, cause: error.kind().to_string() })?;
    Ok(root.to_serde_value().unwrap_or_default())
}

pub(super) fn replace(text: &str, keys: &[String], moved: &[&str], name: &str, entry: &Value) -> Option<String> {
    let (root, servers) = open(text, keys)?;
    match servers.get(name) {
        Some(old) if old.to_serde_value().as_ref() == Some(entry) => {}
        Some(old) => old.set_value(input(entry)),
        None => {
            // At the top, no comment about another server can end up above the entry.
            servers.insert(0, name, input(entry));
        }
    }
    moved.iter().try_fold(root.to_string(), |text, name| without(&text, keys, name))
}

pub(super) fn restore(
    text: &str,
    before: &str,
    keys: &[String],
    moved: &[&str],
    entry: Option<&str>,
) -> Option<String> {
    let (_before_root, originals) = open(before, keys)?;
    let (root, servers) = open(text, keys)?;
    let mut index = entry.and_then(|entry| servers.get(entry)).map_or(0, |entry| entry.property_index());
    for original in originals.properties() {
        let name = original.decoded_name()?;
        if moved.contains(&name.as_str()) {
            // A number's text is written as it is given, so the server comes back with its comments and layout.
            servers.insert(index, &name, CstInputValue::Number(original.value()?.to_string()));
            index += 1;
        }
    }
    entry.into_iter().try_fold(root.to_string(), |text, name| without(&text, keys, name))
}

fn open(text: &str, keys: &[String]) -> Option<(CstRootNode, CstObject)> {
    let root = CstRootNode::parse(text, &SYNTAX).ok()?;
    let servers = keys.iter().try_fold(root.object_value_or_create()?, |map, key| map.object_value_or_create(key))?;
    Some((root, servers))
}

/// Cuts out a member and its comma. The parser's own removal would take the comments around it too.
fn without(text: &str, keys: &[String], name: &str) -> Option<String> {
    let (_root, servers) = open(text, keys)?;
    let member = servers.get(name)?;
    let mut cuts = vec![span(&member.clone().into())];
    cuts.extend(comma_of(&member).as_ref().map(span));
    cuts.sort_by_key(|cut| cut.start);

    let mut text = text.to_owned();
    for cut in cuts.into_iter().rev() {
        let (head, tail) = (text.get(..cut.start)?, text.get(cut.end..)?);
        let (bare_head, bare_tail) = (head.trim_end_matches([' ', '\t']), tail.trim_start_matches([' ', '\t']));
        text = match (bare_head.ends_with('\n'), bare_tail.strip_prefix('\n')) {
            (true, Some(next_line)) => format!("{bare_head}{next_line}"),
            (true, None) => format!("{head}{bare_tail}"),
            (false, _) => format!("{bare_head}{tail}"),
        };
    }
    Some(text)
}

/// Finds the comma after a member, or else the one before it.
fn comma_of(member: &CstObjectProp) -> Option<CstNode> {
    let after = member.next_siblings().find(|node| !node.is_trivia());
    let before = member.previous_siblings().find(|node| !node.is_trivia());
    after.into_iter().chain(before).find(CstNode::is_comma)
}

/// Returns the bytes that a node covers.
fn span(node: &CstNode) -> std::ops::Range<usize> {
    let length = |node: CstNode| node.to_string().len();
    let path = std::iter::once(node.clone()).chain(node.ancestors().map(CstNode::from));
    let start: usize = path.map(|node| node.previous_siblings().map(length).sum::<usize>()).sum();
    start..start + length(node.clone())
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(members) => {
            let members = in_reading_order(members).into_iter();
            CstInputValue::Object(members.map(|(key, value)| (key.clone(), input(value))).collect())
        }
    }
}
