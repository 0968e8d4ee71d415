//! Reads contract and policy files, and says where in a file a mistake is.
//!
//! A file is parsed into plain JSON values first, and later checks report a [`Diagnostic`] with a path. The file is
//! parsed again for its line numbers only when there is something to report. [`yaml`] is the public part of this layer.

mod diagnostic;
mod field;
mod lints;
pub mod yaml;

use std::borrow::Cow;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_saphyr::{Budget, Options, UserMessageFormatter};

pub(crate) use self::diagnostic::{
    CURLY_QUOTES, Diagnostic, Located, Location, as_typed, choices, each, no_blanks, read,
};
pub(crate) use self::field::{Flag, OneOrMany, Scalar, present};
use self::lints::{NO_BREAK_SPACE, YamlLint, no_break_space_near};
use self::yaml::Node;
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

    /// Reads a file of your own format as strictly as Belay reads contracts, within the default [`Limits`].
    ///
    /// The file holds one item, a list of items, or several documents. Each item is deserialized as a `T` and passed
    /// to `check`, whose [`Diagnostic`] has a path within that item.
    ///
    /// # Errors
    /// If the file is not YAML or is too large, an item is no `T`, or `check` refuses an item. The message starts with
    /// the file's name and, unless the file is too large, the line.
    pub fn read_each<T: DeserializeOwned + Serialize, U>(
        &self,
        check: impl Fn(T) -> Result<U, Diagnostic>,
    ) -> Result<Vec<U>, Error> {
        let code = Code::InvalidRequest;
        let limits = Limits::default();
        let mut checked = Vec::new();
        for (place, item) in items(self.documents(code, &limits)?) {
            let result = read(&item).and_then(|(item, _)| check(item));
            checked.push(result.map_err(|diagnostic| self.blame(&place, diagnostic, code, &limits))?);
        }
        Ok(checked)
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
        let too_large = |line: usize| {
            let message = "it is nested too deep, or its aliases expand past `file_bytes_max`; simplify or split it";
            Error::new(Code::LimitExceeded, format!("{name}:{line}: {message}"))
        };
        match lints::find(&text, nodes_max(limits)) {
            Some((line, YamlLint::TooManyNodes)) => return Err(too_large(line)),
            Some((line, YamlLint::Misread(cause))) => {
                return Err(Error::new(code, format!("{name}:{line}: {}", Escaped(&cause))));
            }
            None => {}
        }
        let documents = serde_saphyr::from_multiple_with_options::<Value>(&text, options(limits)).map_err(|error| {
            let line = error.location().map_or(1, |at| at.line() as usize);
            let said = error.render_with_formatter(&UserMessageFormatter);
            let cause = said.split(" at line ").next().unwrap_or_default();
            if error.budget_breach().is_some() || cause.starts_with("recursion limit") {
                return too_large(line);
            }
            if let Some(line) = no_break_space_near(&text, line, &[' ', '-']) {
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
        })?;
        Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
    }

    /// Decodes the bytes, and leaves out a byte order mark. They need not be YAML: this suits any text file that
    /// people save.
    ///
    /// # Errors
    /// If the bytes are neither UTF-8 nor UTF-16 with a byte order mark, or hold a NUL. The message gives the line.
    pub fn text(&self) -> Result<Cow<'a, str>, Error> {
        // Windows PowerShell's `>` and Excel's "Unicode text" write UTF-16. Only a byte order mark selects it: the
        // encoding is never guessed.
        let (text, _, is_broken) = encoding_rs::UTF_8.decode(self.bytes);
        let Some(end) = text.find(|c| c == '\0' || (is_broken && c == char::REPLACEMENT_CHARACTER)) else {
            return Ok(text);
        };
        let name = self.name;
        let line = 1 + text[..end].matches('\n').count();
        let found = if self.bytes.contains(&0) { "UTF-16 or no text at all" } else { "another encoding" };
        let message = format!("{name}:{line}: this is not UTF-8, and looks like {found}; save the file as UTF-8");
        Err(Error::new(Code::InvalidRequest, message))
    }

    /// Returns `name:line` for a path whose first step is the number of a document.
    pub(crate) fn position(&self, path: &[Location], limits: &Limits) -> String {
        let text = self.text().unwrap_or_default();
        let documents = Node::documents_v1_2(&text, options(limits));
        format!("{}:{}", self.name, documents.line(path))
    }

    /// Turns a diagnostic about the item at `item` into an error with file and line.
    pub(crate) fn blame(&self, item: &[Location], diagnostic: Diagnostic, code: Code, limits: &Limits) -> Error {
        let position = self.position(&[item, &diagnostic.path].concat(), limits);
        Error::new(diagnostic.code.unwrap_or(code), format!("{position}: {}", Escaped(&diagnostic.to_string())))
    }
}

/// Flattens documents that are lists, and returns each item with its path in the file.
pub(crate) fn items(documents: Vec<Value>) -> impl Iterator<Item = (Vec<Location>, Value)> {
    documents.into_iter().enumerate().flat_map(|(number, document)| match document {
        Value::Array(items) => {
            items.into_iter().enumerate().map(|(at, item)| (vec![number.into(), at.into()], item)).collect()
        }
        item => vec![(vec![number.into()], item)],
    })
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
