//! Notices arguments that may name something which a redo has made anew.
//!
//! Say that step 1 created ticket 5, and step 2 closed it. Redone, step 1 creates ticket 6. Step 2 still says 5, which
//! is gone or is someone else's by now.

use std::collections::BTreeMap;

use crate::base::exact::Json;

/// The texts and numbers that redone steps once returned and do not return now, each with its step.
#[derive(Default)]
pub(super) struct StaleValues(BTreeMap<String, u64>);

impl StaleValues {
    pub(super) fn note(&mut self, step: u64, old: &Json, new: &Json) {
        match old {
            Json::Object(members) => {
                for (key, member) in members.iter() {
                    self.note(step, member, &new[key.as_str()]);
                }
            }
            Json::Array(items) => {
                for (at, item) in items.iter().enumerate() {
                    self.note(step, item, new.as_array().and_then(|new| new.get(at)).unwrap_or(&Json::Null));
                }
            }
            _ if old.is_same(new) => {}
            _ => self.0.extend(text(old).map(|text| (text, step))),
        }
    }

    /// Returns a step whose old result has a value that is in these arguments.
    pub(super) fn find_in(&self, args: &Json) -> Option<u64> {
        match args {
            Json::Object(members) => members.values().find_map(|member| self.find_in(member)),
            Json::Array(items) => items.iter().find_map(|item| self.find_in(item)),
            _ => self.0.get(&text(args)?).copied(),
        }
    }
}

/// A model may pass the number 5 on as the text `5`.
fn text(value: &Json) -> Option<String> {
    match value {
        Json::String(text) if !text.is_empty() => Some(text.to_string()),
        Json::Number(number) => Some(number.to_string()),
        _ => None,
    }
}
