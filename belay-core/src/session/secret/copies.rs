//! Recognises a secret that turns up somewhere else, as when a tool echoes it.

use std::collections::BTreeMap;
use std::iter::successors;
use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, MatchKind};
use percent_encoding::percent_decode_str;
use serde_json::Value;

/// A longer secret is recognised by its start, and by the start of each of its lines.
const NEEDLE_BYTES_MAX: usize = 64;
const LINE_BYTES_MIN: usize = 8;

/// A shorter key of a secret object is taken for the name of a field.
const KEY_BYTES_MIN: usize = 16;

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
            Value::Object(members) => {
                members
                    .keys()
                    .filter(|key| key.len() >= KEY_BYTES_MIN)
                    .take(NEEDLES_MAX + 1)
                    .for_each(|key| self.add(key, true));
                members.values().for_each(|member| self.learn(member));
            }
            Value::Null | Value::Bool(_) => {}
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

    pub(super) fn are_in(&self, text: &str) -> bool {
        self.matcher()
            .is_none_or(|matcher| matcher.is_match(text) || readings(text).any(|reading| matcher.is_match(&reading)))
    }

    /// Marks each copy in a message. One that has an escaped copy is given unescaped.
    pub(super) fn strike(&self, text: &str) -> String {
        let Some(matcher) = self.matcher() else { return MARK.into() };
        let plain = self.strike_with(matcher, text);
        let Some(unescaped) = readings(&plain).find(|reading| reading.split(MARK).any(|part| matcher.is_match(part)))
        else {
            return plain;
        };
        let struck = self.strike_with(matcher, &unescaped);
        if struck.split(MARK).any(|part| self.are_in(part)) { MARK.into() } else { struck }
    }

    /// Where the end of a copy is not known, the message ends.
    fn strike_with(&self, matcher: &AhoCorasick, text: &str) -> String {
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

/// What a text says if it is escaped for JSON, once or twice, or encoded for a URL or a form.
fn readings(text: &str) -> impl Iterator<Item = String> {
    let json = successors(Some(text.to_owned()), |text| text.contains('\\').then(|| unescape(text))).skip(1).take(2);
    let encoded = [text.contains('%').then(|| text.to_owned()), text.contains('+').then(|| text.replace('+', " "))];
    json.chain(encoded.into_iter().flatten().map(|text| percent_decode_str(&text).decode_utf8_lossy().into_owned()))
}

/// Undoes JSON's escapes wherever they stand, and leaves what is none.
fn unescape(text: &str) -> String {
    let (mut units, mut rest) = (Vec::with_capacity(text.len()), text);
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
                copies.are_in(echo) && copies.strike(echo).contains(MARK) && !copies.are_in(&copies.strike(echo)),
                "{echo}"
            );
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
