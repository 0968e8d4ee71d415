//! Finds the contents of files in the values of a tool that works on files.

use super::marks;
use crate::base::exact::Json;
use crate::lang::names;

/// A shorter line is too common to stand for a file. Of a longer one, the start is enough.
const LINE_BYTES_MIN: usize = 6;
const LINE_BYTES_MAX: usize = 64;
const LINES_MAX: usize = 64;

/// The first lines of the contents that a step has met, by which their copies are known under any name.
#[derive(Clone, Default)]
pub(super) struct Contents {
    first_lines: Vec<String>,
}

impl Contents {
    pub(super) fn learn(&mut self, value: &Json) {
        self.learn_member(None, value);
    }

    fn learn_member(&mut self, name: Option<&str>, value: &Json) {
        match value {
            Json::Object(members) => members.iter().for_each(|(name, member)| self.learn_member(Some(name), member)),
            Json::Array(items) => items.iter().for_each(|item| self.learn_member(name, item)),
            Json::String(text) if name.is_none_or(names::holds_contents) && self.first_lines.len() < LINES_MAX => {
                let start = &text[..text.floor_char_boundary(LINE_BYTES_MAX)];
                let line = start.lines().next().unwrap_or_default();
                if line.len() >= LINE_BYTES_MIN && !self.first_lines.iter().any(|known| known == line) {
                    self.first_lines.push(line.into());
                }
            }
            _ => {}
        }
    }

    /// Returns where a message begins to quote a file, if it does. What follows its first line is taken for a quote.
    pub(super) fn quote_in(&self, message: &str) -> Option<usize> {
        self.first_lines.iter().filter_map(|line| message.find(line)).chain(message.find('\n')).min()
    }

    fn is_copy(&self, text: &str) -> bool {
        text.contains('\n') || self.first_lines.iter().any(|line| text.starts_with(line))
    }

    /// Replaces the contents in a view with their marks. `name` is that of the member that `view` stands under.
    pub(super) fn hide(&self, name: Option<&str>, view: &mut Json, mark: &dyn Fn(&Json) -> Json) {
        let is_named = name.is_some_and(names::holds_contents);
        let is_parsed_file = is_named && view.is_object() && !is_wrapper(name, view);
        // If it has secrets, its parts are marked one by one, so that opening them does not show those.
        if is_parsed_file && !marks::hides(view, &[]) {
            *view = mark(view);
            return;
        }
        match view {
            Json::Object(members) => {
                for (key, member) in members.iter_mut() {
                    self.hide(if is_parsed_file { name } else { Some(key) }, member, mark);
                }
            }
            Json::Array(items) => items.iter_mut().for_each(|item| self.hide(name, item, mark)),
            Json::String(text) if text.is_empty() || marks::is_mark(text) => {}
            Json::String(text) if is_named || name.is_none() || self.is_copy(text) => *view = mark(view),
            Json::Number(_) if name == Some("value") => *view = mark(view),
            _ => {}
        }
    }
}

/// Says whether an object only holds contents, as an entry of a snapshot or a block of an MCP result does. Under
/// `value` stands the file itself, parsed.
fn is_wrapper(name: Option<&str>, object: &Json) -> bool {
    name != Some("value") && (object["kind"].as_str().is_some() || object["type"].as_str().is_some())
}
