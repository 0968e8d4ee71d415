//! Expands `${NAME}` and `${NAME:-default}` in the values of a document, once.

use std::collections::BTreeMap;

use belay_core::yaml::{Diagnostic, Node};

/// What was found while expanding a document.
#[derive(Default)]
pub(super) struct Expansion {
    /// The value that each variable was given, by the environment or by a default.
    pub(super) values: BTreeMap<String, String>,
    /// The lines that have a `${...}` which is no variable, and stays as written.
    pub(super) lookalikes: Vec<usize>,
}

pub(super) fn expand(document: &mut Node, variable: &dyn Fn(&str) -> Option<String>) -> Result<Expansion, Diagnostic> {
    let mut found = Expansion::default();
    document.visit_strings(&mut |text, line| {
        let mut expanded = String::new();
        let mut rest = text.as_str();
        while let Some((before, opened)) = rest.split_once("${") {
            let Some((inside, after)) = opened.split_once('}') else { break };
            let (name, default) =
                inside.split_once(":-").map_or((inside, None), |(name, default)| (name, Some(default)));
            expanded += before;
            if !is_variable(name) {
                found.lookalikes.push(line);
                expanded += "${";
                rest = opened;
                continue;
            }
            let value = variable(name).or_else(|| default.map(String::from)).ok_or_else(|| {
                Diagnostic::new(format!(
                    "the variable {name} is not set; set it, or give a default as in `${{{name}:-value}}`"
                ))
            })?;
            expanded += &value;
            rest = after;
            found.values.insert(name.into(), value);
        }
        *text = expanded + rest;
        Ok(())
    })?;
    found.lookalikes.dedup();
    Ok(found)
}

pub(crate) fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
}
