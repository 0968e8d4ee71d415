//! Takes the place of `syntax.rs` in a build without the feature `yaml`. It reads strict JSON, and knows no lines.

use std::borrow::Cow;

use serde_json::Value;

use super::diagnostic::Location;
use crate::base::error::{Code, Error};
use crate::base::limits::Limits;
use crate::base::strict::parse_json;

/// Returns the text without a byte order mark, and whether any bytes had to be replaced.
pub(super) fn decode(bytes: &[u8]) -> (Cow<'_, str>, bool) {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let text = String::from_utf8_lossy(bytes);
    let is_broken = matches!(text, Cow::Owned(_));
    (text, is_broken)
}

pub(super) fn documents(name: &str, text: &str, code: Code, _: &Limits) -> Result<Vec<Value>, Error> {
    if text.trim_ascii().is_empty() {
        return Ok(Vec::new());
    }
    let document = parse_json(text.as_bytes()).map_err(|error| {
        let remedy = "correct it, or for YAML build `belay-core` with its feature `yaml`";
        Error::new(code, format!("{name}: this build reads only strict JSON ({error}); {remedy}"))
    })?;
    Ok(vec![document])
}

/// Returns `name`, or `name[index]` for an item of a list.
pub(super) fn position(name: &str, _: &str, path: &[Location], _: &Limits) -> String {
    match path {
        [_document, Location::Index(index), ..] => format!("{name}[{index}]"),
        _ => name.into(),
    }
}
