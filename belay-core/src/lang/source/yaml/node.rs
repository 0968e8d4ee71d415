//! A document as a tree that keeps the order of its keys and the line of each part.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::Value;

use crate::lang::source::diagnostic::{Diagnostic, Located as _, Location};

/// A YAML document, or a part of one, with its line.
///
/// It displays as YAML that versions 1.1 and 1.2 both read back unchanged. The default is null.
#[derive(Clone, Default)]
pub struct Node {
    /// For a member of a map, the line of its key. 0 if the node was not read from a file.
    pub(super) line: usize,
    pub(super) content: Content,
}

#[derive(Clone)]
pub(super) enum Content {
    Scalar(Value),
    List(Vec<Node>),
    Map(Members),
}

impl Node {
    /// Returns the value under `key`, if this is a map that has the key.
    pub fn member(&self, key: &str) -> Option<&Self> {
        match &self.content {
            Content::Map(members) => members.get(key),
            _ => None,
        }
    }

    /// Returns the value under `key`, after adding the key with `default` if it is missing. Returns `None` if this
    /// is not a map.
    pub fn member_or_insert(&mut self, key: &str, default: Value) -> Option<&mut Self> {
        match &mut self.content {
            Content::Map(members) => Some(members.get_or_insert(key, default.into())),
            _ => None,
        }
    }

    /// Returns the keys in the order of the file, if this is a map.
    pub fn keys(&self) -> Option<impl Iterator<Item = &str>> {
        match &self.content {
            Content::Map(members) => Some(members.iter().map(|(key, _)| key.as_str())),
            _ => None,
        }
    }

    /// Returns the items, if this is a list.
    pub fn items_mut(&mut self) -> Option<&mut Vec<Self>> {
        match &mut self.content {
            Content::List(items) => Some(items),
            _ => None,
        }
    }

    /// Returns the line of the value at `path`, counted from 1. If the path leads nowhere, this is the line of the
    /// last value on it that exists. A key of digits also selects an item of a list.
    pub fn line(&self, path: &[Location]) -> usize {
        let mut node = self;
        for step in path {
            let child = match (&node.content, step) {
                (Content::List(items), Location::Index(index)) => items.get(*index),
                (Content::List(items), Location::Key(key)) => {
                    key.parse().ok().and_then(|index: usize| items.get(index))
                }
                (Content::Map(members), Location::Key(key)) => members.get(key),
                // Some fields take a single map in place of a list of one map.
                (Content::Map(_), Location::Index(0)) => Some(node),
                _ => None,
            };
            let Some(child) = child else { break };
            node = child;
        }
        node.line.max(1)
    }

    /// Writes a diagnostic about this document as `file:line: dotted.path: message`.
    ///
    /// A key is cut off after its first `:`, `=` or space. In `{Authorization:Bearer x}`, where a space is missing,
    /// the credential is part of the key.
    pub fn explain(&self, file: impl fmt::Display, diagnostic: &Diagnostic) -> String {
        let line = self.line(&diagnostic.path);
        let message = &diagnostic.message;
        if diagnostic.path.is_empty() {
            return format!("{file}:{line}: {message}");
        }
        let steps: Vec<String> = diagnostic.path.iter().map(without_value).collect();
        format!("{file}:{line}: {}: {message}", steps.join("."))
    }

    /// Calls `visit` with each string value and its line. Keys are not visited.
    ///
    /// # Errors
    /// The first error of `visit`, with the path to that string.
    pub fn visit_strings(
        &mut self,
        visit: &mut impl FnMut(&mut String, usize) -> Result<(), Diagnostic>,
    ) -> Result<(), Diagnostic> {
        match &mut self.content {
            Content::Scalar(Value::String(text)) => visit(text, self.line)?,
            Content::Scalar(_) => {}
            Content::List(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    item.visit_strings(visit).at(index)?;
                }
            }
            Content::Map(members) => {
                for (key, member) in &mut members.entries {
                    member.visit_strings(visit).at(key.as_str())?;
                }
            }
        }
        Ok(())
    }

    /// Makes a node that is on no line of a file.
    pub(super) fn unlocated(content: Content) -> Self {
        Self { line: 0, content }
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(self.content, Content::Scalar(Value::Null))
    }
}

/// Leaves out the content, which may hold credentials.
impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Node").field("line", &self.line).finish_non_exhaustive()
    }
}

impl From<Value> for Node {
    fn from(value: Value) -> Self {
        Self::unlocated(match value {
            Value::Array(items) => Content::List(items.into_iter().map(Self::from).collect()),
            Value::Object(members) => Content::Map(members.into_iter().map(|(key, item)| (key, item.into())).collect()),
            scalar => Content::Scalar(scalar),
        })
    }
}

impl Default for Content {
    fn default() -> Self {
        Self::Scalar(Value::Null)
    }
}

fn without_value(step: &Location) -> String {
    match step {
        Location::Index(index) => index.to_string(),
        Location::Key(key) => {
            let shown = key.split_inclusive([':', '=', ' ']).next().unwrap_or_default();
            if shown.len() < key.len() { format!("{shown}...") } else { key.clone() }
        }
    }
}

/// The members of a map, in the order in which their keys were first added.
#[derive(Clone, Default)]
pub(super) struct Members {
    entries: Vec<(String, Node)>,
    /// The position of each key in `entries`.
    positions: BTreeMap<String, usize>,
}

impl Members {
    pub(super) fn get(&self, key: &str) -> Option<&Node> {
        self.positions.get(key).map(|position| &self.entries[*position].1)
    }

    pub(super) fn get_or_insert(&mut self, key: &str, default: Node) -> &mut Node {
        let end = self.entries.len();
        let position = *self.positions.entry(key.into()).or_insert(end);
        if position == end {
            self.entries.push((key.into(), default));
        }
        &mut self.entries[position].1
    }

    /// A key that is already there keeps its position, and gets the new value.
    pub(super) fn insert(&mut self, key: &str, member: Node) {
        *self.get_or_insert(key, Node::default()) = member;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn iter(&self) -> std::slice::Iter<'_, (String, Node)> {
        self.entries.iter()
    }

    pub(super) fn into_entries(self) -> Vec<(String, Node)> {
        self.entries
    }
}

impl FromIterator<(String, Node)> for Members {
    fn from_iter<I: IntoIterator<Item = (String, Node)>>(entries: I) -> Self {
        let mut members = Self::default();
        for (key, member) in entries {
            members.insert(&key, member);
        }
        members
    }
}
