//! Keeps secrets out of everything that is written or printed. Checks judge the raw data.
//!
//! A secret is found by its known value, by a sensitive key above it, or by a pattern such as `Bearer ...`.
//! One that a server has encoded in some way of its own, such as base64, is not found.

mod arguments;
mod names;

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use regex::Regex;
use serde_json::Value;

pub(crate) use self::arguments::{in_arguments, in_url};
pub(crate) use self::names::{holds_credential, is_sensitive, takes_credential};
use crate::digest::in_ascii;

/// Stands for a response, a prompt or a forbidden value.
pub(crate) const OMITTED: &str = "[omitted from exported evidence]";
pub(crate) const REDACTED: &str = "[redacted]";
const TOO_LONG: &str = "[omitted: longer than 2048 characters]";
const TEXT_CHARS_MAX: usize = 2048;
/// A shorter secret is hidden only as a word of its own, or it would be found in most words.
pub(crate) const DISTINCTIVE_BYTES: usize = 6;
/// Checks write these under keys such as `authorization`, which look sensitive. They are not redacted.
const VERDICTS: [&str; 8] = ["allow", "deny", "unknown", "not_applicable", "passed", "failed", "error", "not_asserted"];

/// Matches a bearer token, or a URL's user or secret query parameter. The capture group is the secret.
static SHAPES: LazyLock<Option<Regex>> = LazyLock::new(|| {
    let query = r#"[?&][a-z_-]*(?:token|api[_-]?key|secret|password)=([^&#\s"']+)"#;
    Regex::new(&format!(r#"(?i)(?-u:\b)bearer\s+([a-z0-9._~+/=-]+)|://([^/?#\s"]+)@|{query}"#)).ok()
});

#[derive(Clone)]
pub(crate) struct Redactor {
    /// `None` if there are too many to search for. All text is hidden then.
    secrets: Option<AhoCorasick>,
}

impl Default for Redactor {
    fn default() -> Self {
        Self::new([])
    }
}

impl Redactor {
    /// Hides these values, also as JSON and URLs spell them, and whatever looks like a credential.
    pub(crate) fn new(secrets: impl IntoIterator<Item = String>) -> Self {
        let mut spellings = BTreeSet::new();
        for secret in secrets.into_iter().filter(|secret| !secret.trim().is_empty()) {
            let quoted = Value::from(secret.trim()).to_string();
            let json = &quoted[1..quoted.len() - 1];
            let form: String = url::form_urlencoded::byte_serialize(secret.trim().as_bytes()).collect();
            spellings.extend([in_ascii(json), json.into(), form.replace('+', "%20"), form, secret.trim().into()]);
        }
        Self { secrets: AhoCorasick::new(spellings).ok() }
    }

    pub(crate) fn text(&self, text: &str) -> String {
        if text.chars().nth(TEXT_CHARS_MAX).is_some() { TOO_LONG.into() } else { self.masked(text).into_owned() }
    }

    pub(crate) fn value(&self, value: &Value) -> Value {
        match value {
            Value::String(text) => self.text(text).into(),
            Value::Number(number) if matches!(self.masked(&number.to_string()), Cow::Owned(_)) => REDACTED.into(),
            Value::Array(items) => items.iter().map(|item| self.value(item)).collect(),
            Value::Object(members) => {
                members.iter().map(|(key, item)| (self.text(key), self.member(key, item))).collect()
            }
            _ => value.clone(),
        }
    }

    fn member(&self, key: &str, value: &Value) -> Value {
        let is_harmless = value.is_null() || value.is_boolean() || VERDICTS.iter().any(|verdict| value == verdict);
        if is_sensitive(key) && !is_harmless { REDACTED.into() } else { self.value(value) }
    }

    /// Secrets may overlap, so all are found before any is replaced.
    fn masked<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let (Some(secrets), Some(shapes)) = (&self.secrets, &*SHAPES) else { return Cow::Owned(REDACTED.into()) };
        let in_word = |c: char| c.is_alphanumeric() || c == '_';
        let is_word = |at: &Range<usize>| !text[..at.start].ends_with(in_word) && !text[at.end..].starts_with(in_word);
        let mut places: Vec<_> = (secrets.find_overlapping_iter(text).map(|found| found.range()))
            .filter(|place| place.len() >= DISTINCTIVE_BYTES || is_word(place))
            .chain(shapes.captures_iter(text).filter_map(|groups| Some(groups.iter().flatten().last()?.range())))
            .collect();
        if places.is_empty() {
            return text.into();
        }
        places.sort_by_key(|place| place.start);
        let mut masked = String::new();
        let mut done = 0;
        for place in places {
            if place.start >= done {
                masked.extend([&text[done..place.start], REDACTED]);
            }
            done = done.max(place.end);
        }
        Cow::Owned(masked + &text[done..])
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_is_hidden_however_it_is_spelled_and_wherever_it_is() {
        let redactor = Redactor::new(["pä\"ss word", "abcdefgh", "efghijkl", "4111222233", "ab1"].map(String::from));
        for (text, shown) in [
            ("x pä\"ss word y", "x [redacted] y"),
            (r#"{"a":"p\u00e4\"ss word"}"#, r#"{"a":"[redacted]"}"#),
            ("/?q=p%C3%A4%22ss%20word", "/?q=[redacted]"),
            ("abcdefghijkl", "[redacted]"),
            ("ab1, not cab1e", "[redacted], not cab1e"),
            ("sent Bearer a.b-c= twice", "sent Bearer [redacted] twice"),
            ("pg://me:p@ss@db/x?access_token=t&page=2", "pg://[redacted]@db/x?access_token=[redacted]&page=2"),
        ] {
            assert_eq!(redactor.text(text), shown);
        }
        assert_eq!(
            redactor.value(&json!({ "abcdefgh": [4111222233_u64, 7], "X-Api-Key": "k", "authorization": "deny" })),
            json!({ "[redacted]": ["[redacted]", 7], "X-Api-Key": "[redacted]", "authorization": "deny" })
        );
        assert_eq!(redactor.text(&"é".repeat(2048)), "é".repeat(2048));
        assert_eq!(redactor.text(&"é".repeat(2049)), TOO_LONG);
    }
}
