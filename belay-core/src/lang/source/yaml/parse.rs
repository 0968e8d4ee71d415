//! Parses YAML 1.1 into a [`Node`]. No message quotes a value, because a value may be a credential.

use std::collections::BTreeMap;

use serde_saphyr::granit_parser::{ErrorKind, Event, Options, Parser, ScalarStyle, StrInput, Tag};

use super::node::{Content, Members, Node};
use super::scalar;
use crate::lang::source::lints::{NO_BREAK_SPACE, no_break_space_near};

const DEPTH_MAX: usize = 64;
/// About how much memory the copies that anchors and aliases make of nodes may take.
const COPIED_BYTES_MAX: usize = 64 << 20;
/// What each node counts towards that limit, apart from its text.
const NODE_BYTES: usize = 80;

impl Node {
    /// Parses a file of one document as YAML 1.1, with its aliases and `<<` merges expanded.
    ///
    /// # Errors
    /// If the text is not YAML, is empty, has a second document or a repeated key, is nested more than 64 deep, or
    /// has aliases that expand past about 64 MiB. The error is `line:column: cause; remedy`.
    pub fn parse_v1_1(text: &str) -> Result<Self, String> {
        let mut options = Options::default();
        // YAML 1.1 lets brackets and quoted text continue at any indentation.
        options.strict_indentation = false;
        let events = Parser::new_from_str_with_options(text, options);
        let mut builder = TreeBuilder { events, at: (1, 1), anchors: BTreeMap::new(), copied_bytes: 0 };
        builder.document().map_err(|cause| {
            let (line, column) = builder.at;
            match no_break_space_near(text, line, &[' ']) {
                Some(line) => format!("{line}:1: {NO_BREAK_SPACE}"),
                None => format!("{line}:{column}: {cause}"),
            }
        })
    }
}

/// The size of a node with all that is below it.
struct Size {
    bytes: usize,
    /// How many levels are below the node.
    height: usize,
}

impl Size {
    fn of(node: &Node) -> Self {
        let mut size = Self { bytes: NODE_BYTES, height: 0 };
        match &node.content {
            Content::Scalar(value) => size.bytes += value.as_str().map_or(0, str::len),
            Content::List(items) => {
                for item in items {
                    size.add_child(item);
                }
            }
            Content::Map(members) => {
                for (key, member) in members.iter() {
                    size.bytes += key.len();
                    size.add_child(member);
                }
            }
        }
        size
    }

    fn add_child(&mut self, child: &Node) {
        let child = Self::of(child);
        self.bytes += child.bytes;
        self.height = self.height.max(child.height + 1);
    }
}

struct TreeBuilder<'a> {
    events: Parser<'a, StrInput<'a>>,
    /// The line and column of the last event.
    at: (usize, usize),
    anchors: BTreeMap<usize, Node>,
    copied_bytes: usize,
}

const TOO_LARGE: &str = "this is nested too deep, or its aliases expand too far; simplify it";

impl<'a> TreeBuilder<'a> {
    fn document(&mut self) -> Result<Node, String> {
        let mut document = None;
        loop {
            match self.next()? {
                Event::StreamEnd { .. } => return document.ok_or_else(|| "the file is empty; check the path".into()),
                Event::StreamStart { .. } | Event::DocumentStart { .. } | Event::DocumentEnd { .. } => {}
                event => match self.node(event, 0)? {
                    node if node.is_null() => {}
                    node if document.is_none() => document = Some(node),
                    node => {
                        self.at = (node.line, 1);
                        return Err("a second document starts here; keep one to a file".into());
                    }
                },
            }
        }
    }

    fn next(&mut self) -> Result<Event<'a>, String> {
        match self.events.next_event() {
            Some(Ok((event, span))) => {
                self.at = (span.start.line(), span.start.col() + 1);
                Ok(event)
            }
            Some(Err(error)) => {
                self.at = (error.marker().line(), error.marker().col() + 1);
                Err(match error.kind() {
                    ErrorKind::UnknownAnchor => {
                        "no anchor has this name; put a value that starts with `*` in quotes".into()
                    }
                    ErrorKind::RecursionLimitExceeded => TOO_LARGE.into(),
                    cause => format!("{cause}; check the indentation and the quotes"),
                })
            }
            None => Err("the file ends too early; check the brackets and the quotes".into()),
        }
    }

    fn node(&mut self, event: Event<'a>, depth: usize) -> Result<Node, String> {
        let (line, _) = self.at;
        let anchor = event.anchor_id();
        if depth > DEPTH_MAX {
            return Err(TOO_LARGE.into());
        }
        if event.tag().is_some_and(|tag| tag.core_suffix().is_none()) {
            return Err("this tag is not known; put a value that starts with `!` in quotes".into());
        }
        let content = match event {
            Event::Alias { anchor_id, .. } => {
                let node =
                    self.anchors.get(&anchor_id).ok_or("this alias is inside its own anchor; remove it")?.clone();
                self.charge(&node, depth)?;
                node.content
            }
            Event::Scalar { value, style, tag, .. } => {
                let is_text = tag
                    .as_deref()
                    .and_then(Tag::core_suffix)
                    .map_or(!matches!(style, ScalarStyle::Plain { .. }), |tag| tag == "str");
                Content::Scalar(if is_text { value.into() } else { scalar::resolve(&value)? })
            }
            Event::SequenceStart { .. } => {
                let mut items = Vec::new();
                loop {
                    match self.next()? {
                        Event::SequenceEnd { .. } => break Content::List(items),
                        event => items.push(self.node(event, depth + 1)?),
                    }
                }
            }
            Event::MappingStart { .. } => Content::Map(self.members(depth + 1)?),
            _ => return Err("a value is missing here; check the indentation".into()),
        };
        let node = Node { line, content };
        if let Some(anchor) = anchor {
            self.charge(&node, depth)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(node)
    }

    /// A map's own keys override those that `<<` merges in. Among merged maps, the first to have a key wins.
    fn members(&mut self, depth: usize) -> Result<Members, String> {
        let mut own = Members::default();
        let mut merged = Members::default();
        loop {
            let (key, style) = match self.next()? {
                Event::MappingEnd { .. } => break,
                Event::Scalar { value, style, .. } => (value.to_string(), style),
                _ => return Err("a key must be plain text; put a value that has `{` or `[` in quotes".into()),
            };
            let (line, column) = self.at;
            if let Some(first) = own.get(&key) {
                return Err(format!("this key is on line {} already; keep one of the two", first.line));
            }
            let event = self.next()?;
            let content = self.node(event, depth)?.content;
            let is_merge = key == "<<" && matches!(style, ScalarStyle::Plain { .. });
            if !is_merge {
                own.insert(&key, Node { line, content });
                continue;
            }
            let sources = match content {
                Content::List(items) => items,
                single => vec![Node::unlocated(single)],
            };
            for source in sources {
                let Content::Map(members) = source.content else {
                    self.at = (line, column);
                    return Err("`<<` merges maps only; point it at one".into());
                };
                for (key, member) in members.into_entries() {
                    merged.get_or_insert(&key, member);
                }
            }
        }
        for (key, member) in own.into_entries() {
            merged.insert(&key, member);
        }
        Ok(merged)
    }

    /// Counts a copy of a node, placed at `depth`, against the limits on memory and nesting.
    fn charge(&mut self, copied: &Node, depth: usize) -> Result<(), String> {
        let size = Size::of(copied);
        self.copied_bytes += size.bytes;
        if self.copied_bytes > COPIED_BYTES_MAX || depth + size.height > DEPTH_MAX {
            return Err(TOO_LARGE.into());
        }
        Ok(())
    }
}
