//! Reads contract and policy files, and says where in a file a mistake is.
//!
//! A file is parsed into plain JSON values first, and later checks report a [`Diagnostic`] with a path. The file is
//! parsed again for its line numbers only when there is something to report. [`yaml`] is the public part of this layer.

mod diagnostic;
mod field;
#[cfg(feature = "yaml")]
mod lints;
#[cfg_attr(not(feature = "yaml"), path = "syntax_json.rs")]
mod syntax;
pub mod yaml;

use std::borrow::Cow;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use self::diagnostic::{
    CURLY_QUOTES, Diagnostic, Located, Location, as_typed, choices, each, no_blanks, read,
};
pub(crate) use self::field::{Flag, OneOrMany, Scalar, present};
use crate::base::error::{Code, Error};
use crate::base::escape::Escaped;
use crate::base::limits::Limits;

/// The contents of a contract or policy file, in YAML or JSON, and its name for error messages.
///
/// The bytes are UTF-8, or UTF-16 with a byte order mark. Without the feature `yaml`, they must be JSON in UTF-8.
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
        let documents = syntax::documents(name, &text, code, limits)?;
        Ok(documents.into_iter().filter(|document| !document.is_null()).collect())
    }

    /// Decodes the bytes, and leaves out a byte order mark. They need not be YAML: this suits any text file that
    /// people save.
    ///
    /// # Errors
    /// If the bytes are neither UTF-8 nor UTF-16 with a byte order mark, or hold a NUL. The message gives the line.
    pub fn text(&self) -> Result<Cow<'a, str>, Error> {
        let (text, is_broken) = syntax::decode(self.bytes);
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
        syntax::position(self.name, &text, path, limits)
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
