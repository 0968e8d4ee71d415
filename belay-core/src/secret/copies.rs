//! Recognises a secret that turns up somewhere else, as when a tool echoes it.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, MatchKind};
use serde_json::Value;

/// A longer secret is recognised by its start, and by the start of each of its lines.
const NEEDLE_BYTES_MAX: usize = 64;
const LINE_BYTES_MIN: usize = 8;

/// With more than this many, everything counts as a copy.
const NEEDLES_MAX: usize = 10_000;

const MARK: &str = "[redacted]";

#[derive(Clone, Default)]
pub(super) struct Copies {
    /// Each text to look for, and whether it is a whole secret.
    needles: BTreeMap<String, bool>,
    /// `None` if there are too many.
    matcher: OnceLock<Option<AhoCorasick>>,
}

impl Copies {
    /// Takes note of each text and number in a secret.
    pub(super) fn learn(&mut self, secret: &Value) {
        match secret {
            _ if self.needles.len() > NEEDLES_MAX => {}
            Value::String(text) => {
                self.add(text, true);
                let lines = text.lines().map(str::trim).filter(|line| line.len() >= LINE_BYTES_MIN && line != text);
                lines.take(NEEDLES_MAX + 1).for_each(|line| self.add(line, false));
            }
            Value::Number(number) => self.add(&number.to_string(), true),
            Value::Array(items) => items.iter().for_each(|item| self.learn(item)),
            Value::Object(members) => members.values().for_each(|member| self.learn(member)),
            Value::Null | Value::Bool(_) => {}
        }
    }

    fn add(&mut self, text: &str, whole: bool) {
        let start = &text[..text.floor_char_boundary(NEEDLE_BYTES_MAX)];
        for needle in spellings(start).into_iter().filter(|needle| !needle.is_empty()) {
            *self.needles.entry(needle).or_insert(true) &= whole && start.len() == text.len();
        }
        self.matcher = OnceLock::new();
    }

    fn matcher(&self) -> Option<&AhoCorasick> {
        let build = || AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(self.needles.keys()).ok();
        self.matcher.get_or_init(|| (self.needles.len() <= NEEDLES_MAX).then(build).flatten()).as_ref()
    }

    pub(super) fn are_in(&self, text: &str) -> bool {
        self.matcher().is_none_or(|matcher| matcher.is_match(text))
    }

    /// Marks each copy in a message. Where the end of one is not known, the message ends.
    pub(super) fn strike(&self, text: &str) -> String {
        let Some(matcher) = self.matcher() else { return MARK.into() };
        let (mut out, mut from) = (String::new(), 0);
        for found in matcher.find_iter(text) {
            out.extend([&text[from..found.start()], MARK]);
            if self.needles.get(&text[found.range()]) != Some(&true) {
                return out;
            }
            from = found.end();
        }
        out + &text[from..]
    }
}

/// The text as it is, inside JSON, inside JSON that is all ASCII, and inside a URL.
fn spellings(text: &str) -> [String; 4] {
    let quoted = Value::from(text).to_string();
    let json = &quoted[1..quoted.len() - 1];
    let (mut ascii, mut url) = (String::new(), String::new());
    for unit in json.encode_utf16() {
        _ = match u8::try_from(unit).ok().filter(u8::is_ascii) {
            Some(byte) => ascii.write_char(byte.into()),
            None => write!(ascii, "\\u{unit:04x}"),
        };
    }
    for byte in text.bytes() {
        _ = match byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            true => url.write_char(byte.into()),
            false => write!(url, "%{byte:02X}"),
        };
    }
    [text.into(), json.into(), ascii, url]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn knowing(secret: &Value) -> Copies {
        let mut copies = Copies::default();
        copies.learn(secret);
        copies
    }

    #[test]
    fn a_secret_is_found_in_the_spellings_that_tools_echo() {
        let copies = knowing(&json!({ "pin": 4711, "word": "é\"a b", "on": true, "none": "" }));
        for echo in ["pin 4711", "é\"a b", r#"{"w":"é\"a b"}"#, r#""\u00e9\"a b""#, "?w=%C3%A9%22a%20b"] {
            assert!(copies.are_in(echo) && copies.strike(echo).contains(MARK), "{echo}");
        }
        assert!(!copies.are_in("true pin word"));
        assert_eq!(copies.strike("4711 is not 4711!"), "[redacted] is not [redacted]!");
    }

    #[test]
    fn a_message_ends_where_a_long_secret_or_one_of_its_lines_begins() {
        let secret = format!("{}\nthe second line", "x".repeat(100));
        let copies = knowing(&secret.as_str().into());
        assert_eq!(copies.strike(&format!("bad key {secret}; try again")), "bad key [redacted]");
        assert_eq!(copies.strike("+the second line\n+more"), "+[redacted]");
    }

    #[test]
    fn past_the_limit_everything_is_a_copy() {
        let copies = knowing(&(0..=NEEDLES_MAX).collect());
        assert!(copies.are_in("plain"));
        assert_eq!(copies.strike("plain"), MARK);
    }
}
