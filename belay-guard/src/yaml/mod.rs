//! YAML 1.1 documents, with the order of their keys and the line of each part.
//!
//! Belay's own files are YAML 1.2. Contracts here are 1.1, in which `no` is false and `010` is 8,
//! because that is what those who have one already mean by it.
//!
//! No message quotes a value: it may be a credential.

mod flaw;
mod read;
mod scalar;
mod write;

use std::collections::HashMap;

use granit_parser::{ErrorKind, Event, Options, Parser, ScalarStyle, StrInput, Tag};
use indexmap::IndexMap;
use serde_json::Value;

pub(crate) use self::flaw::{Flaw, Within, choices, ensure};

const DEPTH_MAX: usize = 64;
/// About how many bytes of memory a document may take, with its aliases expanded.
const WEIGHT_MAX: usize = 64 << 20;

#[derive(Clone, Default)]
pub(crate) struct Node {
    /// For a member of a map, the line of its key.
    line: usize,
    pub(crate) content: Content,
}

#[derive(Clone)]
pub(crate) enum Content {
    Scalar(Value),
    List(Vec<Node>),
    Map(IndexMap<String, Node>),
}

impl Default for Content {
    fn default() -> Self {
        Self::Scalar(Value::Null)
    }
}

impl Node {
    /// Parses the one document of a file. The error starts with a line and a column.
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let mut options = Options::default();
        // YAML 1.1 lets a bracket or a quoted text go on at any indentation.
        options.strict_indentation = false;
        let events = Parser::new_from_str_with_options(text, options);
        let mut builder = Builder { events, at: (1, 1), anchors: HashMap::new(), weight: 0 };
        builder.document().map_err(|cause| {
            let (line, column) = builder.at;
            // A parser notices such a space only a line or two later, and nobody can see it.
            let near = text.lines().zip(1..).take(line).skip(line.saturating_sub(3));
            match near
                .filter(|(text, _)| text.contains(":\u{a0}") || text.trim_start_matches(' ').starts_with('\u{a0}'))
                .last()
            {
                Some((_, line)) => format!("{line}:1: this line has a no-break space; type a plain one in its place"),
                None => format!("{line}:{column}: {cause}"),
            }
        })
    }

    pub(crate) fn child(&self, step: &str) -> Option<&Self> {
        match &self.content {
            Content::Scalar(_) => None,
            Content::List(items) => items.get(step.parse::<usize>().ok()?),
            Content::Map(members) => members.get(step),
        }
    }

    /// Returns the line of a place, or of the nearest one above it.
    pub(crate) fn line(&self, place: &[impl AsRef<str>]) -> usize {
        let below = place.split_first().and_then(|(step, rest)| Some(self.child(step.as_ref())?.line(rest)));
        below.unwrap_or(self.line.max(1))
    }

    /// Visits every string that is a value, with its line.
    pub(crate) fn each_text(
        &mut self,
        visit: &mut impl FnMut(&mut String, usize) -> Result<(), Flaw>,
    ) -> Result<(), Flaw> {
        match &mut self.content {
            Content::Scalar(Value::String(text)) => visit(text, self.line),
            Content::Scalar(_) => Ok(()),
            Content::List(items) => {
                items.iter_mut().enumerate().try_for_each(|(at, item)| item.each_text(visit).within(at))
            }
            Content::Map(members) => {
                members.iter_mut().try_for_each(|(key, member)| member.each_text(visit).within(key))
            }
        }
    }

    /// Returns its weight and its height.
    fn measure(&self) -> (usize, usize) {
        let add = |(weight, height): (usize, usize), (key, node): (usize, &Self)| {
            let below = node.measure();
            (weight + key + below.0, height.max(below.1 + 1))
        };
        let own = (size_of::<Self>(), 0);
        match &self.content {
            Content::Scalar(value) => (own.0 + value.as_str().map_or(0, str::len), 0),
            Content::List(items) => items.iter().map(|item| (0, item)).fold(own, add),
            Content::Map(members) => members.iter().map(|(key, member)| (key.len(), member)).fold(own, add),
        }
    }
}

impl From<Content> for Node {
    fn from(content: Content) -> Self {
        Self { line: 0, content }
    }
}

impl From<Value> for Node {
    fn from(value: Value) -> Self {
        Self::from(match value {
            Value::Array(items) => Content::List(items.into_iter().map(Self::from).collect()),
            Value::Object(members) => Content::Map(members.into_iter().map(|(key, item)| (key, item.into())).collect()),
            scalar => Content::Scalar(scalar),
        })
    }
}

struct Builder<'a> {
    events: Parser<'a, StrInput<'a>>,
    /// The line and column of the last event.
    at: (usize, usize),
    anchors: HashMap<usize, Node>,
    weight: usize,
}

const TOO_LARGE: &str = "this is nested too deep, or its aliases expand too far; simplify it";

impl<'a> Builder<'a> {
    fn document(&mut self) -> Result<Node, String> {
        let mut document = None;
        loop {
            match self.next()? {
                Event::StreamEnd { .. } => return document.ok_or_else(|| "the file is empty; check the path".into()),
                Event::StreamStart { .. } | Event::DocumentStart { .. } | Event::DocumentEnd { .. } => {}
                event => match self.node(event, 0)? {
                    Node { content: Content::Scalar(Value::Null), .. } => {}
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
        let (line, anchor) = (self.at.0, event.anchor_id());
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

    /// A map's own keys beat those that `<<` merges, and of those the first wins.
    fn members(&mut self, depth: usize) -> Result<IndexMap<String, Node>, String> {
        let (mut own, mut merged) = (IndexMap::<String, Node>::new(), IndexMap::new());
        loop {
            let (key, merges) = match self.next()? {
                Event::MappingEnd { .. } => break,
                Event::Scalar { value, style, .. } => {
                    (value.to_string(), value == "<<" && matches!(style, ScalarStyle::Plain { .. }))
                }
                _ => return Err("a key must be plain text; put a value that has `{` or `[` in quotes".into()),
            };
            let at = self.at;
            if let Some(first) = own.get(&key) {
                return Err(format!("this key is on line {} already; keep one of the two", first.line));
            }
            let event = self.next()?;
            let content = self.node(event, depth)?.content;
            if !merges {
                own.insert(key, Node { line: at.0, content });
                continue;
            }
            for source in if let Content::List(items) = content { items } else { vec![content.into()] } {
                let Content::Map(members) = source.content else {
                    self.at = at;
                    return Err("`<<` merges maps only; point it at one".into());
                };
                for (key, member) in members {
                    merged.entry(key).or_insert(member);
                }
            }
        }
        merged.extend(own);
        Ok(merged)
    }

    fn charge(&mut self, copied: &Node, depth: usize) -> Result<(), String> {
        let (weight, height) = copied.measure();
        self.weight += weight;
        if self.weight > WEIGHT_MAX || depth + height > DEPTH_MAX { Err(TOO_LARGE.into()) } else { Ok(()) }
    }
}
