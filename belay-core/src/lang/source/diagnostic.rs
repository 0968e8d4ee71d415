//! What is wrong with a document, and the path to it.

use std::fmt;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::base::error::Code;
use crate::base::escape::Escaped;
use crate::base::exact::Json;

/// The quotes that a word processor puts in place of plain ones. To YAML they are part of the text.
pub const CURLY_QUOTES: [char; 5] = ['“', '”', '„', '‘', '’'];
const NOT_A_LIST: &str = "expected `key: value` pairs, found a list";

/// One step down into a document.
#[derive(Clone, Debug)]
pub enum Location {
    /// Into the member of a map.
    Key(String),
    /// Into the item of a list, counted from 0.
    Index(usize),
}

impl From<&str> for Location {
    fn from(key: &str) -> Self {
        Self::Key(key.into())
    }
}

impl From<&String> for Location {
    fn from(key: &String) -> Self {
        Self::Key(key.clone())
    }
}

impl From<usize> for Location {
    fn from(index: usize) -> Self {
        Self::Index(index)
    }
}

/// A mistake in a document, and the path to the value that has it. It displays as `tools[0].name: message`.
#[derive(Clone, Debug)]
pub struct Diagnostic {
    pub(super) path: Vec<Location>,
    /// Overrides the error code that mistakes in this kind of file have by default.
    pub(super) code: Option<Code>,
    pub(super) message: String,
}

impl Diagnostic {
    /// Makes a diagnostic with an empty path, which [`Located::at`] adds to. The message should give the cause and
    /// the remedy.
    pub fn new(message: impl Into<String>) -> Self {
        Self { path: Vec::new(), code: None, message: message.into() }
    }

    pub(crate) fn coded(self, code: Code) -> Self {
        Self { code: Some(code), ..self }
    }

    /// Renames the first key of the path. A document that was converted to another format for checking must be
    /// reported with the key that its author wrote.
    pub(crate) fn renamed(mut self, from: &str, to: &str) -> Self {
        if let Some(first) = self.path.first_mut().filter(|first| matches!(first, Location::Key(key) if key == from)) {
            *first = to.into();
        }
        self
    }

    /// Fails at `key` if `broken`.
    pub(crate) fn when(broken: bool, key: &str, message: &str) -> Result<(), Self> {
        if broken { Err(Self::new(message)).at(key) } else { Ok(()) }
    }

    /// Fails at the first key that is in use. Each of `keys` needs version 0.2, and comes with whether it is in use.
    pub(crate) fn needs_v2(keys: &[(&str, bool)]) -> Result<(), Self> {
        let remedy = "this is not in version 0.1; set the version to \"0.2\"";
        for (key, is_used) in keys {
            Self::when(*is_used, key, remedy)?;
        }
        Ok(())
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (at, place) in self.path.iter().enumerate() {
            match place {
                Location::Key(key) => write!(f, "{}{}", if at == 0 { "" } else { "." }, key.escape_debug())?,
                Location::Index(index) => write!(f, "[{index}]")?,
            }
        }
        write!(f, "{}{}", if self.path.is_empty() { "" } else { ": " }, self.message)
    }
}

impl std::error::Error for Diagnostic {}

/// Builds the path of a [`Diagnostic`] as the error is returned, from the innermost step to the outermost.
pub trait Located {
    /// If this is an error, puts `place` at the front of its path.
    fn at(self, place: impl Into<Location>) -> Self;
}

impl<T> Located for Result<T, Diagnostic> {
    fn at(self, place: impl Into<Location>) -> Self {
        self.map_err(|mut diagnostic| {
            diagnostic.path.insert(0, place.into());
            diagnostic
        })
    }
}

/// Compiles each item of the list at `key`.
pub(crate) fn each<T, U>(
    key: &str,
    items: &[T],
    compile: impl Fn(usize, &T) -> Result<U, Diagnostic>,
) -> Result<Vec<U>, Diagnostic> {
    items.iter().enumerate().map(|(at, item)| compile(at, item).at(at).at(key)).collect()
}

/// Reads a document into its type, strictly, and also returns the form that is hashed.
pub(crate) fn read<T: DeserializeOwned + Serialize>(document: &Value) -> Result<(T, Value), Diagnostic> {
    if !document.is_object() {
        return Err(Diagnostic::new(format!("expected `key: value` lines, found {}", Json::from(document).kind())));
    }
    let file = serde_path_to_error::deserialize(document).map_err(|error| {
        let path = error.path().iter().filter_map(|segment| match segment {
            Segment::Seq { index } => Some(Location::Index(*index)),
            Segment::Map { key } => Some(Location::Key(key.clone())),
            Segment::Enum { .. } | Segment::Unknown => None,
        });
        Diagnostic { path: path.collect(), code: None, message: reword(&error.inner().to_string()) }
    })?;
    let hashed = serde_json::to_value(&file).map_err(|error| Diagnostic::new(error.to_string()))?;
    same_shape(document, &hashed)?;
    Ok((file, hashed))
}

/// Refuses a list where a map is meant. Serde fills a struct from a list by position, which would make
/// `match: [delete, update]` a rule for deletes of a resource called `update`.
fn same_shape(written: &Value, read: &Value) -> Result<(), Diagnostic> {
    match (written, read) {
        (Value::Object(written), Value::Object(_)) => {
            for (key, member) in written {
                same_shape(member, &read[key]).at(key)?;
            }
            Ok(())
        }
        (Value::Array(written), Value::Array(read)) => {
            for (index, (item, read)) in written.iter().zip(read).enumerate() {
                same_shape(item, read).at(index)?;
            }
            Ok(())
        }
        (Value::Array(written), Value::Object(_)) => match written.as_slice() {
            // A list of one block is hashed as that block.
            [only @ Value::Object(_)] => same_shape(only, read).at(0),
            _ => Err(Diagnostic::new(NOT_A_LIST)),
        },
        _ => Ok(()),
    }
}

/// Refuses a name or a pattern that was pasted with curly quotes or invisible characters, and so
/// looks right and matches nothing.
pub(crate) fn as_typed(text: &str) -> Result<(), Diagnostic> {
    if text.starts_with(CURLY_QUOTES) || Escaped(text).to_string() != text {
        return Err(Diagnostic::new(format!(
            "`{text}` has a curly quote or an invisible character; type it again plainly"
        )));
    }
    Ok(())
}

/// Refuses a key with no value, for files in which leaving the key out would widen a rule.
pub(crate) fn no_blanks(value: &Value) -> Result<(), Diagnostic> {
    match value {
        Value::Null => return Err(Diagnostic::new("this has no value; give it one, or remove it")),
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                no_blanks(item).at(index)?;
            }
        }
        Value::Object(members) => {
            for (key, member) in members {
                no_blanks(member).at(key)?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// Puts serde's messages in the words of someone who writes YAML, and adds the remedy.
fn reword(said: &str) -> String {
    let quoted: Vec<&str> = said.split('`').skip(1).step_by(2).collect();
    match quoted.split_first() {
        Some((name, known)) if said.starts_with("unknown field") => {
            format!("there is no such key; {}", choices(name, known))
        }
        Some((name, known)) if said.starts_with("unknown variant") => {
            format!("`{name}` is not allowed; {}", choices(name, known))
        }
        Some((name, _)) if said.starts_with("missing field") => format!("`{name}` is missing; add it"),
        _ if said.starts_with("invalid length") => NOT_A_LIST.into(),
        _ => reword_mismatch(said).unwrap_or_else(|| said.into()),
    }
}

/// Rewords a message of the form `invalid type: FOUND, expected WANTED`.
fn reword_mismatch(said: &str) -> Option<String> {
    let (_, detail) = said.strip_prefix("invalid ")?.split_once(": ")?;
    let (found, wanted) = detail.rsplit_once(", expected ")?;
    let wanted = match wanted {
        "a sequence" => "a list",
        "a string" | "string or map" => "text",
        "u32" | "u64" => "a whole number, 0 or more",
        "f64" => "a number",
        other if other == "a map" || other.starts_with("struct ") => "`key: value` pairs",
        other => other,
    };
    let quoted = found.strip_prefix("string \"").and_then(|rest| rest.strip_suffix('"'));
    let is_number = wanted.contains("number") && quoted.is_some_and(|text| text.parse::<f64>().is_ok());
    let remedy = if is_number { "; write it with no quotes and no leading zero" } else { "" };
    Some(format!("expected {wanted}, found {found}{remedy}"))
}

/// Suggests the nearest of `known` to `name`, or lists them all if none is near.
pub(crate) fn choices(name: &str, known: &[&str]) -> String {
    match nearest(name, known, str::to_owned) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if known.len() == 1 => format!("use `{}`", known.concat()),
        None => format!("use one of `{}`", known.join("`, `")),
    }
}

/// Returns the known name that `name` is a likely misspelling of. `name` is compared in lower case, and each known
/// name in the form that `normalise` gives it.
pub(super) fn nearest<'a>(name: &str, known: &[&'a str], normalise: fn(&str) -> String) -> Option<&'a str> {
    let name = name[..name.floor_char_boundary(64)].to_lowercase();
    let distances = known.iter().map(|known| (strsim::damerau_levenshtein(&name, &normalise(known)), *known));
    let (distance, nearest) = distances.min()?;
    (distance <= nearest.len().div_ceil(4)).then_some(nearest)
}
