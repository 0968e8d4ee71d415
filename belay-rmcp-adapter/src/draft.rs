//! Drafts contracts from what a server says about its tools.
//!
//! A draft never guesses an undo: a wrong one would make a rewind report a success that did not happen.
//! A tool that is not hinted read-only is irreversible, and so waits for a person until someone writes its undo.

use std::fmt::Write as _;

use belay::{ContractSet, Value};

use crate::upstream::read_only_hint;

const SUMMARY_CHARS_MAX: usize = 100;

const PREAMBLE: &str = "\
# Drafted from the server's own description of its tools, which nobody has checked.
# Make sure that each read only reads. Give each other tool its real effects, and an undo if it has one.
# After an error that `rejected_if` does not cover, the tool may have acted, and the same call waits for a person.
# Add the errors that each tool gives before it changes anything.
";
/// What the official SDKs answer before they enter a tool: its arguments do not fit, or there is no such tool.
const REFUSED_BY_THE_SDK: &str = r"matches($error.message, '\A(the server answered with error -32602: )?(MCP error -32602: )?(Input validation error: |Unknown tool: |Tool \S+ (not found|disabled)\z|Error executing tool \S+: [0-9]+ validation errors? for \S+Arguments\n)')";

/// Returns a contract file for the tool definitions that [`Upstream::describe`](crate::Upstream::describe) gave.
/// A tool whose name no contract can have gets a comment instead.
pub fn draft_contracts(tools: &[Value]) -> String {
    let mut text = PREAMBLE.to_owned();
    for tool in tools {
        let name = quoted(tool["name"].as_str().unwrap_or_default());
        let first_line = tool["description"]
            .as_str()
            .and_then(|description| description.lines().find(|line| !line.trim().is_empty()));
        let summary =
            quoted(&first_line.unwrap_or_default().trim().chars().take(SUMMARY_CHARS_MAX).collect::<String>());
        let (effect, rejected_if) = match read_only_hint(tool) {
            Some(true) => ("read", String::new()),
            _ => ("execute", format!("rejected_if: >-\n    {REFUSED_BY_THE_SDK}\n  ")),
        };
        let contract = format!(
            "\n- belay_contract: \"0.2\"\n  tool: {name}\n  summary: {summary}\n  reversibility: irreversible\n  \
             effects: [{{ type: {effect}, resource: {name}, count: 1 }}]\n  \
             {rejected_if}provenance: {{ declared_by: integrator, verified: false }}\n"
        );
        match ContractSet::from_yaml(&contract) {
            Ok(_) => text += &contract,
            Err(_) => text += &format!("\n# No contract can have the name {name}, so that tool is refused.\n"),
        }
    }
    text
}

/// Quotes a server's text for YAML, leaving nothing in it that a terminal or an editor would act on.
fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        let _ = match c {
            '"' | '\\' => write!(quoted, "\\{c}"),
            c if matches!(c, ' '..='~') || c.is_alphanumeric() => write!(quoted, "{c}"),
            c => write!(quoted, "\\U{:08x}", u32::from(c)),
        };
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use belay::json;

    use super::*;

    #[test]
    fn one_unusable_name_does_not_spoil_the_draft() {
        let draft = draft_contracts(&[json!({ "name": "two\nlines" }), json!({ "name": "fine" })]);
        assert_eq!(ContractSet::from_yaml(&draft).unwrap().tools().collect::<Vec<_>>(), ["fine"]);
        assert!(draft.contains("# No contract can have the name \"two"), "{draft}");
    }
}
