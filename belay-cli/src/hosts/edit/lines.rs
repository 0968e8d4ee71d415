//! Works on a text as lines, whatever its syntax.

use std::ops::Range;

use similar::{Algorithm, DiffTag, capture_diff_slices};

const BOM: &str = "\u{feff}";

/// Drops a byte order mark, and the carriage returns of line endings.
pub(super) fn plain(text: &str) -> String {
    text.strip_prefix(BOM).unwrap_or(text).replace("\r\n", "\n")
}

/// Gives an edit of `plain(original)` the original's byte order mark and line endings. Each unchanged line keeps its
/// own ending.
pub(super) fn in_style_of(original: &str, edited: &str) -> String {
    let body = original.strip_prefix(BOM).unwrap_or(original);
    let ending = if body.contains("\r\n") { "\r\n" } else { "\n" };
    let (written, old, new) = (split(body), Vec::from_iter(body.lines()), Vec::from_iter(edited.lines()));
    let mut styled = String::from(if original.starts_with(BOM) { BOM } else { "" });
    for operation in capture_diff_slices(Algorithm::Myers, &old, &new) {
        let is_kept = operation.tag() == DiffTag::Equal;
        for line in if is_kept { &written[operation.old_range()] } else { &new[operation.new_range()] } {
            styled += line;
            if !line.ends_with('\n') {
                styled += ending;
            }
        }
    }
    match styled.strip_suffix(ending) {
        Some(unended) if !body.ends_with('\n') => unended.to_owned(),
        _ => styled,
    }
}

/// Applies to `base` the changes of both `one` and `other`. Returns `None` if they change the same line.
pub(super) fn merge(base: &str, one: &str, other: &str) -> Option<String> {
    let base = split(base);
    let mut all = changes(&base, one);
    all.extend(changes(&base, other));
    all.sort_by_key(|(lines, _)| (lines.start, lines.end));
    let mut merged = String::new();
    let mut next = 0;
    for (lines, replacement) in all {
        merged += &base.get(next..lines.start)?.concat();
        merged += &replacement;
        next = lines.end;
    }
    Some(merged + &base.get(next..)?.concat())
}

/// Lists the ranges of lines that differ in `changed`, each with its new text.
fn changes(base: &[&str], changed: &str) -> Vec<(Range<usize>, String)> {
    let changed = split(changed);
    let mut next = 0;
    let mut changes = Vec::new();
    for operation in capture_diff_slices(Algorithm::Myers, base, &changed) {
        let lines = next..next + operation.old_range().len();
        next = lines.end;
        if operation.tag() != DiffTag::Equal {
            changes.push((lines, changed[operation.new_range()].concat()));
        }
    }
    changes
}

fn split(text: &str) -> Vec<&str> {
    text.split_inclusive('\n').collect()
}
