//! Turns the bytes of a contract or policy file into plain values, as YAML 1.2, which includes JSON.

use std::borrow::Cow;

use serde_json::Value;
use serde_saphyr::{Budget, Options, UserMessageFormatter};

use super::diagnostic::Location;
use super::lints::{self, NO_BREAK_SPACE, YamlLint, no_break_space_near};
use super::yaml::Node;
use crate::base::error::{Code, Error};
use crate::base::escape::Escaped;
use crate::base::limits::Limits;

/// Returns the text without a byte order mark, and whether any bytes had to be replaced.
pub(super) fn decode(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    // Windows PowerShell's `>` and Excel's "Unicode text" write UTF-16. Only a byte order mark selects it: the
    // encoding is never guessed.
    let (text, _, is_broken) = encoding_rs::UTF_8.decode(bytes);
    (text, is_broken)
}

pub(super) fn documents(name: &str, text: &str, code: Code, limits: &Limits) -> Result<Vec<Value>, Error> {
    let too_large = |line: usize| {
        let message = "it is nested too deep, or its aliases expand past `file_bytes_max`; simplify or split it";
        Error::new(Code::LimitExceeded, format!("{name}:{line}: {message}"))
    };
    match lints::find(text, nodes_max(limits)) {
        Some((line, YamlLint::TooManyNodes)) => return Err(too_large(line)),
        Some((line, YamlLint::Misread(cause))) => {
            return Err(Error::new(code, format!("{name}:{line}: {}", Escaped(&cause))));
        }
        None => {}
    }
    serde_saphyr::from_multiple_with_options::<Value>(text, options(limits)).map_err(|error| {
        let line = error.location().map_or(1, |at| at.line() as usize);
        let said = error.render_with_formatter(&UserMessageFormatter);
        let cause = said.split(" at line ").next().unwrap_or_default();
        if error.budget_breach().is_some() || cause.starts_with("recursion limit") {
            return too_large(line);
        }
        if let Some(line) = no_break_space_near(text, line, &[' ', '-']) {
            return Error::new(code, format!("{name}:{line}: {NO_BREAK_SPACE}"));
        }
        let remedy = if cause.contains("duplicate") {
            "keep one of the two"
        } else if cause.contains(" tag") {
            "put a value that starts with `!` in quotes"
        } else if cause.contains("finite") {
            "put it in quotes if it is text"
        } else if cause.contains("escape") {
            "write `\\\\` for a backslash, or use single quotes"
        } else if cause.contains("unknown value") || cause.contains("alias") {
            "put a value that starts with `*` in quotes, or define its anchor first"
        } else {
            "check the indentation and the quotes"
        };
        Error::new(code, format!("{name}:{line}: {}; {remedy}", Escaped(cause)))
    })
}

/// Returns `name:line`.
pub(super) fn position(name: &str, text: &str, path: &[Location], limits: &Limits) -> String {
    let documents = Node::documents_v1_2(text, options(limits));
    format!("{name}:{}", documents.line(path))
}

/// Without aliases, no file within the size limit has more nodes than this.
fn nodes_max(limits: &Limits) -> usize {
    limits.file_bytes_max / 2
}

fn options(limits: &Limits) -> Options {
    let mut budget = Budget::default();
    budget.max_nodes = nodes_max(limits);
    budget.max_events = limits.file_bytes_max;
    budget.max_total_scalar_bytes = limits.file_bytes_max;
    budget.max_documents = limits.file_bytes_max;
    // Aliases are bounded by what they expand to, and not by their number.
    budget.max_aliases = usize::MAX;
    budget.max_anchors = usize::MAX;
    budget.max_merge_keys = usize::MAX;
    budget.max_recorded_anchor_events = limits.file_bytes_max;
    budget.enforce_alias_anchor_ratio = false;
    let mut options = Options::default();
    options.budget = Some(budget);
    options.with_snippet = false;
    // A key or value such as `on`, `no` or `y` stays text.
    options.strict_booleans = true;
    // `0755` is octal in YAML 1.1, decimal in 1.2 and text to most people. Text loses nothing.
    options.leading_zero_numbers_as_strings = true;
    // Otherwise `!not $args.force` would be read as `$args.force`.
    options.reject_unsupported_tags = true;
    // The budget already counts the events that aliases replay, and its breach is reported as `LimitExceeded`.
    options.alias_limits.max_total_replayed_events = usize::MAX;
    options
}
