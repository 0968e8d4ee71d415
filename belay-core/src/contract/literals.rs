//! Finds text in a contract's templates that is a path with its `$` forgotten.
//!
//! An undo would then write the text `state.before.title` into the record, in place of the old title. This check is
//! separate from compiling, so that a session which pinned such a contract can still be read and rewound.

use serde_json::Value;

use crate::lang::source::{Diagnostic, Located as _};

const ROOTS: [&str; 5] = ["args", "context", "item", "result", "state"];
/// `result.json` is far more often a file than a field.
const FILE_EXTENSIONS: [&str; 11] = ["csv", "db", "html", "json", "jsonl", "log", "md", "toml", "txt", "xml", "yaml"];

/// Checks a contract as it was written.
pub(super) fn check(contract: &Value) -> Result<(), Diagnostic> {
    for key in ["capture", "undo", "verification", "reconcile"] {
        match &contract[key] {
            Value::Array(calls) => calls.iter().enumerate().try_for_each(|(at, call)| check_call(call).at(at)),
            call => check_call(call),
        }
        .at(key)?;
    }
    check_template(&contract["sql"]["params"]).at("params").at("sql")
}

fn check_call(call: &Value) -> Result<(), Diagnostic> {
    ["args", "expect"].into_iter().try_for_each(|key| check_template(&call[key]).at(key))
}

fn check_template(template: &Value) -> Result<(), Diagnostic> {
    match template {
        Value::String(text) => match forgotten_path(text) {
            Some(path) => Err(Diagnostic::new(format!(
                "`{text}` would be sent as text; write `${path}` for the value, or in version 0.2 `$('{text}')` for the text"
            ))),
            None => Ok(()),
        },
        Value::Array(items) => items.iter().enumerate().try_for_each(|(at, item)| check_template(item).at(at)),
        Value::Object(members) => members.iter().try_for_each(|(key, member)| check_template(member).at(key.as_str())),
        _ => Ok(()),
    }
}

/// Returns the path that `text` was probably meant to be. It also finds one in the braces of another template language,
/// such as `{{ args.id }}`.
fn forgotten_path(text: &str) -> Option<&str> {
    let path = text.trim_matches(['{', '}', ' ']).trim_start_matches('$');
    let rest = ROOTS.iter().find_map(|root| path.strip_prefix(root)?.strip_prefix(['.', '[']))?;
    let is_path = !rest.is_empty() && rest.chars().all(|c| c.is_alphanumeric() || "_.[]*".contains(c));
    (is_path && !text.starts_with('$') && !FILE_EXTENSIONS.contains(&rest)).then_some(path)
}

#[cfg(test)]
mod tests {
    use super::forgotten_path;

    #[test]
    fn a_path_without_its_dollar_is_told_from_plain_text() {
        for text in ["state.before.city", "args.id", "result.items[0].id", "{{ args.id }}", "{$args.id}", "item.x"] {
            assert!(forgotten_path(text).is_some(), "{text}");
        }
        for text in ["$args.id", "$$args.id", "result", "result.json", "state. So be it", "arguments.x", "state.d/a"] {
            assert_eq!(forgotten_path(text), None, "{text}");
        }
    }
}
