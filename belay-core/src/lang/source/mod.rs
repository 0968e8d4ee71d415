//! Reads contract and policy files, and says where in a file a mistake is.
//!
//! A file becomes plain JSON values first, and everything after that reports flaws by their path.
//! Lines are looked up only once there is something to report.

mod diagnostic;
mod field;
mod lints;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use serde::de::value::SeqAccessDeserializer;
use serde::de::{DeserializeOwned, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_saphyr::{Budget, Options, Spanned, UserMessageFormatter};

pub(crate) use self::diagnostic::{
    CURLY_QUOTES, Diagnostic, Located, Location, as_typed, choices, each, no_blanks, read,
};
pub(crate) use self::field::{Flag, OneOrMany, Scalar, present};
use self::lints::YamlLint;
use crate::base::error::{Code, Error};
use crate::base::escape::Escaped;
use crate::base::limits::Limits;

/// The contents of a contract or policy file, in YAML or JSON, and its name for error messages.
///
/// The bytes are UTF-8, or UTF-16 with a byte order mark.
#[derive(Clone, Copy, Debug)]
pub struct Source<'a> {
    name: &'a str,
    bytes: &'a [u8],
}

impl<'a> Source<'a> {
    /// Names some bytes.
    pub fn new(name: &'a str, bytes: &'a [u8]) -> Self {
        Self { name, bytes }
    }

    pub(crate) fn name(&self) -> &'a str {
        self.name
    }

    pub(crate) fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// For `belay-guard`: reads one item, a list or several documents, as strictly as contracts are read.
    /// `check` gives a diagnostic with its place in the item, such as `reads.0.tool`.
    #[doc(hidden)]
    pub fn read_each<T: DeserializeOwned + Serialize, U>(
        &self,
        check: impl Fn(T) -> Result<U, (String, String)>,
    ) -> Result<Vec<U>, Error> {
        let (code, limits) = (Code::InvalidRequest, Limits::default());
        let located = |(path, message): (String, String)| {
            let path = path.split('.').map(|place| place.parse().map_or_else(|_| place.into(), Location::Index));
            let mut diagnostic = Diagnostic::new(message);
            diagnostic.path = path.collect();
            diagnostic
        };
        let read = |(place, item): (Vec<Location>, Value)| {
            let checked = read(&item).and_then(|(item, _)| check(item).map_err(located));
            checked.map_err(|diagnostic| self.blame(&place, diagnostic, code, &limits))
        };
        items(self.documents(code, &limits)?).map(read).collect()
    }

    /// Parses the file into its documents, leaving out the empty ones.
    pub(crate) fn documents(&self, code: Code, limits: &Limits) -> Result<Vec<Value>, Error> {
        let Self { name, bytes } = *self;
        if bytes.len() > limits.file_bytes_max {
            let message =
                format!("{name}: it is larger than {} bytes (`file_bytes_max`); split it", limits.file_bytes_max);
            return Err(Error::new(Code::LimitExceeded, message));
        }
        let text = self.text().map_err(|error| Error::new(code, error.to_string()))?;
        let too_large = |line: &dyn fmt::Display| {
            let message = "it is nested too deep, or its aliases expand past `file_bytes_max`; simplify or split it";
            Error::new(Code::LimitExceeded, format!("{name}:{line}: {message}"))
        };
        match lints::find(&text, nodes_max(limits)) {
            Some((line, YamlLint::TooManyNodes)) => return Err(too_large(&line)),
            Some((line, YamlLint::Misread(cause))) => {
                return Err(Error::new(code, format!("{name}:{line}: {}", Escaped(&cause))));
            }
            None => {}
        }
        let documents = serde_saphyr::from_multiple_with_options::<Value>(&text, options(limits)).map_err(|error| {
            let line = error.location().map_or(1, |at| at.line());
            let said = error.render_with_formatter(&UserMessageFormatter);
            let cause = said.split(" at line ").next().unwrap_or_default();
            if error.budget_breach().is_some() || cause.starts_with("recursion limit") {
                return too_large(&line);
            }
            // The parser notices such a space only a line or two later, and nobody can see it.
            let near = text.lines().zip(1..=line).skip(line.saturating_sub(3) as usize);
            if let Some((_, line)) = near.filter(|(text, _)| has_no_break_space(text)).last() {
                let message = "this line has a no-break space; type a plain one in its place";
                return Error::new(code, format!("{name}:{line}: {message}"));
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
        })?;
        Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
    }

    /// For Belay's other crates: turns the bytes of any file that people save into text, without its byte order mark.
    #[doc(hidden)]
    pub fn text(&self) -> Result<Cow<'a, str>, Error> {
        // Only a mark selects UTF-16, which Windows PowerShell's `>` and Excel's "Unicode text" write. Nothing is guessed.
        let (text, _, is_broken) = encoding_rs::UTF_8.decode(self.bytes);
        let Some(end) = text.find(|c| c == '\0' || (is_broken && c == char::REPLACEMENT_CHARACTER)) else {
            return Ok(text);
        };
        let (name, line) = (self.name, 1 + text[..end].matches('\n').count());
        let found = if self.bytes.contains(&0) { "UTF-16 or no text at all" } else { "another encoding" };
        let message = format!("{name}:{line}: this is not UTF-8, and looks like {found}; save the file as UTF-8");
        Err(Error::new(Code::InvalidRequest, message))
    }

    /// Returns `name:line` for a path whose first step is the number of a document.
    pub(crate) fn position(&self, path: &[Location], limits: &Limits) -> String {
        let text = self.text().unwrap_or_default();
        let documents = serde_saphyr::from_multiple_with_options::<Spanned<Outline>>(&text, options(limits));
        let documents =
            documents.unwrap_or_default().into_iter().filter(|document| !matches!(document.value, Outline::Null));
        let (mut outline, mut line) = (&Outline::List(documents.collect()), 1);
        for place in path {
            let found = match (outline, place) {
                (Outline::List(items), Location::Index(index)) => {
                    items.get(*index).map(|item| (item.defined.line(), &item.value))
                }
                (Outline::Map(members), Location::Key(key)) => members.get(key).map(|(line, member)| (*line, member)),
                // A lone block stands for a list of one.
                (Outline::Map(_), Location::Index(0)) => continue,
                _ => None,
            };
            let Some(found) = found else { break };
            (line, outline) = found;
        }
        format!("{}:{line}", self.name)
    }

    /// Turns a diagnostic about the item at `item` into an error with file and line.
    pub(crate) fn blame(&self, item: &[Location], diagnostic: Diagnostic, code: Code, limits: &Limits) -> Error {
        let position = self.position(&[item, &diagnostic.path].concat(), limits);
        Error::new(diagnostic.code.unwrap_or(code), format!("{position}: {}", Escaped(&diagnostic.to_string())))
    }
}

/// Flattens documents that are lists, and keeps the way to each item.
pub(crate) fn items(documents: Vec<Value>) -> impl Iterator<Item = (Vec<Location>, Value)> {
    documents.into_iter().enumerate().flat_map(|(number, document)| match document {
        Value::Array(items) => {
            items.into_iter().enumerate().map(|(at, item)| (vec![number.into(), at.into()], item)).collect()
        }
        item => vec![(vec![number.into()], item)],
    })
}

fn has_no_break_space(line: &str) -> bool {
    line.contains(":\u{a0}") || line.trim_start_matches([' ', '-']).starts_with('\u{a0}')
}

/// No file within the size limit has more than this without aliases.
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
    // The budget counts replayed events too, and is reported as the limit that it is.
    options.alias_limits.max_total_replayed_events = usize::MAX;
    options
}

/// The shape of a document, with the line of each part.
enum Outline {
    Null,
    Scalar,
    List(Vec<Spanned<Outline>>),
    Map(BTreeMap<String, (u64, Outline)>),
}

impl<'de> Deserialize<'de> for Outline {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OutlineVisitor)
    }
}

struct OutlineVisitor;

macro_rules! visit_scalars {
    ($($method:ident($kind:ty)),*) => {
        $(fn $method<E>(self, _: $kind) -> Result<Outline, E> {
            Ok(Outline::Scalar)
        })*
    };
}

impl<'de> Visitor<'de> for OutlineVisitor {
    type Value = Outline;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    visit_scalars!(visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_unit<E>(self) -> Result<Outline, E> {
        Ok(Outline::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Outline, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(Outline::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Outline, A::Error> {
        let mut outline = BTreeMap::new();
        while let Some((key, member)) = members.next_entry::<Spanned<String>, Outline>()? {
            outline.insert(key.value, (key.defined.line(), member));
        }
        Ok(Outline::Map(outline))
    }
}
