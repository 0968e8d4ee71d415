//! Checks on the text of a file, for mistakes that no longer show once it is parsed: YAML that is valid but not
//! what its author meant, and aliases that would fill the memory as they are expanded.

use std::collections::BTreeMap;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StructureStyle};

pub(super) const NO_BREAK_SPACE: &str = "this line has a no-break space; type a plain one in its place";

pub(super) enum YamlLint {
    TooManyNodes,
    /// The cause and the remedy.
    Misread(String),
}

/// A list or a mapping whose end has not been read yet.
struct OpenCollection {
    is_in_braces: bool,
    anchor: Option<usize>,
    nodes_before: usize,
}

/// Returns the first lint and its line. It stops at a syntax error, which the parser reports later.
pub(super) fn find(text: &str, nodes_max: usize) -> Option<(usize, YamlLint)> {
    let mut open = Vec::<OpenCollection>::new();
    let mut nodes = 0_usize;
    // How many nodes each anchor stands for.
    let mut anchored = BTreeMap::new();
    let mut previous = None;
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        let key = previous.take();
        let anchor = event.anchor_id();
        let line = span.start.line();
        match event {
            Event::MappingStart { .. } | Event::SequenceStart { .. } => {
                let is_in_braces = matches!(event, Event::MappingStart { style: StructureStyle::Flow, .. });
                open.push(OpenCollection { is_in_braces, anchor, nodes_before: nodes });
                nodes += 1;
            }
            Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                if let Some(OpenCollection { anchor: Some(anchor), nodes_before, .. }) = open.pop() {
                    anchored.insert(anchor, nodes - nodes_before);
                }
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

/// Looks for a no-break space after a colon or in the indentation, on the line of a syntax error and the two before
/// it. Nobody can see such a space, and the parser fails only a line or two later. `indentation` lists the characters
/// that may come before a line's content.
pub(super) fn no_break_space_near(text: &str, error_line: usize, indentation: &[char]) -> Option<usize> {
    let has_space = |line: &str| line.contains(":\u{a0}") || line.trim_start_matches(indentation).starts_with('\u{a0}');
    let near = text.lines().zip(1..=error_line).skip(error_line.saturating_sub(3));
    near.filter(|(line, _)| has_space(line)).map(|(_, number)| number).last()
}

/// Says why a value is missing, and so reads as null, if the text before and after its position shows a mistake.
fn left_out(key_in_braces: Option<&str>, (before, after): (&str, &str)) -> Option<String> {
    // As in `colour: #fff`. A comment that is meant as one has a space after its `#`.
    let is_value = |text: &str| text.strip_prefix('#').is_some_and(|text| text.starts_with(char::is_alphanumeric));
    // The parser puts an empty list item after its comment, so that comment is in `before`.
    let item = before.rsplit('\n').next().and_then(|line| line.trim_start().strip_prefix("- "));
    if is_value(after.trim_start_matches([':', ' ', '\t'])) || item.is_some_and(is_value) {
        return Some("`#` starts a comment, so there is no value; put a value that starts with `#` in quotes".into());
    }
    // As in `{ id:7 }`, `{ text: Hello, world }` and `{ limit: 1,000 }`.
    let remedy = "put a plain space after its colon, or if it is text with a comma or braces, put it in quotes";
    key_in_braces.map(|key| format!("`{key:.80}` reads as a key with no value; {remedy}"))
}

/// Says whether `text` is an integer that does not fit in 64 bits. Digits with a leading zero are read as text.
fn is_oversized(text: &str) -> bool {
    let digits = text.strip_prefix(['+', '-']).unwrap_or(text);
    digits.starts_with(|first| matches!(first, '1'..='9'))
        && digits.bytes().all(|byte| byte.is_ascii_digit())
        && text.parse::<u64>().is_err()
        && text.parse::<i64>().is_err()
}
