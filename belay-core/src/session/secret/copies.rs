//! Recognises a secret that turns up somewhere else, as when a tool echoes it.

use crate::base::exact::Json;
use std::collections::BTreeMap;
use std::iter::successors;
use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, MatchKind};
use percent_encoding::percent_decode_str;

/// A longer secret is recognised by this many bytes of its start, and of the start of each of its lines.
const NEEDLE_BYTES_MAX: usize = 64;
/// A shorter line of a secret is too common to be searched for by itself.
const LINE_BYTES_MIN: usize = 8;

/// In an object that is a secret, a shorter key is taken to be a field's name, and not part of the secret.
const KEY_BYTES_MIN: usize = 16;

/// With more texts than this to search for, no search is made, and every text counts as a copy.
const NEEDLES_MAX: usize = 10_000;

/// A shorter text is too common to be searched for in other steps, or as a part of a member that only sounds secret.
const DISTINCTIVE_BYTES_MIN: usize = 6;
const MARK: &str = "[redacted]";

/// Each text to look for, and whether it is a whole secret.
pub(crate) type Needles = BTreeMap<String, bool>;

/// The secrets of one step or session, in a form that other text can be searched for.
#[derive(Clone, Default)]
pub(crate) struct CopyDetector {
    needles: Needles,
    /// Searches for all the needles at once. It is built at first use, and is `None` if there are too many needles.
    matcher: OnceLock<Option<AhoCorasick>>,
}

impl CopyDetector {
    /// Takes note of each text and number in a secret.
    pub(super) fn learn(&mut self, secret: &Json) {
        if self.needles.len() > NEEDLES_MAX {
            return;
        }
        match secret {
            Json::String(text) => {
                self.add(text, true);
                let lines =
                    text.lines().map(str::trim).filter(|line| line.len() >= LINE_BYTES_MIN && *line != text.as_str());
                for line in lines.take(NEEDLES_MAX + 1) {
                    self.add(line, false);
                }
            }
            Json::Number(number) => self.add(&number.to_string(), true),
            Json::Array(items) => {
                for item in items {
                    self.learn(item);
                }
            }
            Json::Object(members) => {
                for key in members.keys().filter(|key| key.len() >= KEY_BYTES_MIN).take(NEEDLES_MAX + 1) {
                    self.add(key, true);
                }
                for member in members.values() {
                    self.learn(member);
                }
            }
            Json::Null | Json::Bool(_) => {}
        }
    }

    /// Takes note of a member that is a secret by its name. Of one such as `credentials`, short parts are left out.
    pub(super) fn learn_member(&mut self, secret: &Json) {
        match secret {
            Json::Array(_) | Json::Object(_) => {
                let mut parts = Self::default();
                parts.learn(secret);
                for (needle, is_whole) in parts.distinctive_beyond(None) {
                    self.add(&needle, is_whole);
                }
            }
            _ => self.learn(secret),
        }
    }

    pub(crate) fn of(needles: Needles) -> Self {
        Self { needles, matcher: OnceLock::new() }
    }

    /// Returns the texts that are worth looking for in other steps, and that `known` lacks.
    pub(super) fn distinctive_beyond(&self, known: Option<&Self>) -> Needles {
        let is_new = |needle: &str| known.is_none_or(|known| !known.needles.contains_key(needle));
        let needles = self.needles.iter().filter(|(needle, _)| needle.len() >= DISTINCTIVE_BYTES_MIN && is_new(needle));
        needles.map(|(needle, is_whole)| (needle.clone(), *is_whole)).collect()
    }

    /// Says whether any text, key or number in a value has a copy of a secret.
    pub(super) fn finds_copy_within(&self, value: &Json) -> bool {
        match value {
            Json::String(text) => self.finds_copy_in(text),
            Json::Number(number) => self.finds_copy_in(&number.to_string()),
            Json::Array(items) => items.iter().any(|item| self.finds_copy_within(item)),
            Json::Object(members) => {
                members.iter().any(|(key, member)| self.finds_copy_in(key) || self.finds_copy_within(member))
            }
            Json::Null | Json::Bool(_) => false,
        }
    }

    fn add(&mut self, text: &str, whole: bool) {
        let start = &text[..text.floor_char_boundary(NEEDLE_BYTES_MAX)];
        if !start.is_empty() {
            *self.needles.entry(start.into()).or_insert(true) &= whole && start.len() == text.len();
        }
        self.matcher = OnceLock::new();
    }

    fn matcher(&self) -> Option<&AhoCorasick> {
        let build = || AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(self.needles.keys()).ok();
        self.matcher.get_or_init(|| (self.needles.len() <= NEEDLES_MAX).then(build).flatten()).as_ref()
    }

    /// Says whether `text` has a copy of a secret, as it stands or once it is decoded.
    pub(super) fn finds_copy_in(&self, text: &str) -> bool {
        self.matcher()
            .is_none_or(|matcher| matcher.is_match(text) || decodings(text).any(|decoded| matcher.is_match(&decoded)))
    }

    /// Replaces each copy of a secret in a message with `[redacted]`. If a copy is escaped or encoded, the whole
    /// message is returned decoded.
    pub(super) fn redact(&self, text: &str) -> String {
        let Some(matcher) = self.matcher() else { return MARK.into() };
        let plain = self.replace_matches(matcher, text);
        let Some(unescaped) = decodings(&plain).find(|decoded| decoded.split(MARK).any(|part| matcher.is_match(part)))
        else {
            return plain;
        };
        let redacted = self.replace_matches(matcher, &unescaped);
        if redacted.split(MARK).any(|part| self.finds_copy_in(part)) { MARK.into() } else { redacted }
    }

    /// Replaces each needle in `text`. If a needle is only a part of a secret, the end of the copy is unknown, and so
    /// the rest of the text is dropped.
    fn replace_matches(&self, matcher: &AhoCorasick, text: &str) -> String {
        let mut out = String::new();
        let mut from = 0;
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

/// Returns `text` with JSON's escapes undone once and twice, and decoded as a URL and as a form.
pub(crate) fn decodings(text: &str) -> impl Iterator<Item = String> {
    let json = successors(Some(text.to_owned()), |text| text.contains('\\').then(|| unescape(text))).skip(1).take(2);
    let encoded = [text.contains('%').then(|| text.to_owned()), text.contains('+').then(|| text.replace('+', " "))];
    json.chain(encoded.into_iter().flatten().map(|text| percent_decode_str(&text).decode_utf8_lossy().into_owned()))
}

/// Undoes JSON's escapes wherever they stand. A backslash that starts no escape is kept.
fn unescape(text: &str) -> String {
    let mut units = Vec::with_capacity(text.len());
    let mut rest = text;
    while let Some((plain, escape)) = rest.split_once('\\') {
        units.extend(plain.encode_utf16());
        let code = escape.strip_prefix('u').and_then(|hex| u16::from_str_radix(hex.get(..4)?, 16).ok());
        let short = escape.bytes().next().and_then(|byte| b"\"\\/'bfnrt".iter().position(|known| *known == byte));
        let (unit, length) = match (code, short) {
            (Some(code), _) => (code, 5),
            (None, Some(at)) => (b"\"\\/'\x08\x0c\n\r\t"[at].into(), 1),
            (None, None) => (b'\\'.into(), 0),
        };
        units.push(unit);
        rest = &escape[length..];
    }
    units.extend(rest.encode_utf16());
    String::from_utf16_lossy(&units)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::exact::json;

    fn knowing(secret: &Json) -> CopyDetector {
        let mut copies = CopyDetector::default();
        copies.learn(secret);
        copies
    }

    #[test]
    fn a_secret_is_found_in_the_spellings_that_tools_echo() {
        let copies = knowing(&json!({ "pin": 4711, "word": "é\"a b", "on": true, "none": "" }));
        for echo in [
            "pin 4711",
            "é\"a b",
            r#"{"w":"é\"a b"}"#,
            r#""\u00e9\"a b""#,
            "?w=%C3%A9%22a%20b",
            "w=%c3%a9%22a+b",
            r#"é\u0022a\u0020b"#,
            r#"\\u00e9\\\"a b"#,
        ] {
            assert!(
                copies.finds_copy_in(echo)
                    && copies.redact(echo).contains(MARK)
                    && !copies.finds_copy_in(&copies.redact(echo)),
                "{echo}"
            );
        }
        assert!(!copies.finds_copy_in("true pin word"));
        assert_eq!(copies.redact("4711 is not 4711!"), "[redacted] is not [redacted]!");
    }

    #[test]
    fn a_message_ends_where_a_long_secret_or_one_of_its_lines_begins() {
        let secret = format!("{}\nthe second line", "x".repeat(100));
        let copies = knowing(&secret.as_str().into());
        assert_eq!(copies.redact(&format!("bad key {secret}; try again")), "bad key [redacted]");
        assert_eq!(copies.redact("+the second line\n+more"), "+[redacted]");
    }

    #[test]
    fn past_the_limit_everything_is_a_copy() {
        let copies = knowing(&(0..=NEEDLES_MAX as u64).collect());
        assert!(copies.finds_copy_in("plain"));
        assert_eq!(copies.redact("plain"), MARK);
    }
}
