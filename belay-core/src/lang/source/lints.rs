//! A first pass over a file, for what no longer shows once it is a value: YAML that is valid and
//! yet not what its writer meant, and aliases that would fill the memory before they were refused.

use std::collections::BTreeMap;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StructureStyle};

pub(super) enum YamlLint {
    TooManyNodes,
    /// The cause and the remedy.
    Misread(String),
}

/// A list or a mapping that has begun.
struct OpenCollection {
    is_in_braces: bool,
    anchor: Option<usize>,
    nodes_before: usize,
}

/// Returns the first lint and its line. What does not parse is left for the real reading to explain.
pub(super) fn find(text: &str, nodes_max: usize) -> Option<(usize, YamlLint)> {
    let (mut open, mut nodes, mut anchored) = (Vec::<OpenCollection>::new(), 0_usize, BTreeMap::new());
    let mut previous = None;
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let (key, anchor, line) = (previous.take(), event.anchor_id(), span.start.line());
        match event {
            Event::MappingStart { .. } | Event::SequenceStart { .. } => {
                let is_in_braces = matches!(event, Event::MappingStart { style: StructureStyle::Flow, .. });
                open.push(OpenCollection { is_in_braces, anchor, nodes_before: nodes });
                nodes += 1;
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                anchored.extend(open.pop().and_then(|ended| Some((ended.anchor?, nodes - ended.nodes_before))));
            }
            Event::Alias { anchor_id, .. } => nodes = nodes.saturating_add(*anchored.get(&anchor_id).unwrap_or(&1)),
            Event::Scalar { value, style, tag, .. } => {
                nodes += 1;
                let cause = match (style, open.last()) {
                    (ScalarStyle::Plain { implicit: true, .. }, Some(within)) if tag.is_none() => {
                        let around = span.start.byte_offset().and_then(|at| text.split_at_checked(at));
                        left_out(key.as_deref().filter(|_| within.is_in_braces), around.unwrap_or_default())
                    }
                    (ScalarStyle::Plain { .. }, _) if tag.is_none() && is_oversized(&value) => {
                        Some("this integer does not fit in 64 bits and would be rounded; put it in quotes".into())
                    }
                    _ => None,
                };
                if let Some(cause) = cause {
                    return Some((line, YamlLint::Misread(cause)));
                }
                previous = Some(value);
            }
            _ => {}
        }
        if nodes > nodes_max {
            return Some((line, YamlLint::TooManyNodes));
        }
    }
    None
}

/// Judges a value that is not there, and so is null, by the text before and after its place.
fn left_out(key_in_braces: Option<&str>, (before, after): (&str, &str)) -> Option<String> {
    // As in `colour: #fff`. A comment that is meant as one has a space after its `#`.
    let is_value = |text: &str| text.strip_prefix('#').is_some_and(|text| text.starts_with(char::is_alphanumeric));
    // The place of a list's item is past its comment.
    let item = before.rsplit('\n').next().and_then(|line| line.trim_start().strip_prefix("- "));
    if is_value(after.trim_start_matches([':', ' ', '\t'])) || item.is_some_and(is_value) {
        return Some("`#` starts a comment, so there is no value; put a value that starts with `#` in quotes".into());
    }
    // As in `{ id:7 }`, `{ text: Hello, world }` and `{ limit: 1,000 }`.
    let remedy = "put a plain space after its colon, or if it is text with a comma or braces, put it in quotes";
    key_in_braces.map(|key| format!("`{key:.80}` reads as a key with no value; {remedy}"))
}

/// With a leading zero, digits stay text.
fn is_oversized(text: &str) -> bool {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    digits.starts_with(|first| matches!(first, '1'..='9'))
        && digits.bytes().all(|byte| byte.is_ascii_digit())
        && text.parse::<u64>().is_err()
        && text.parse::<i64>().is_err()
}
