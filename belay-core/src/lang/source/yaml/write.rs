//! Writes a document so that YAML 1.1 and 1.2 both read it back as it was.

use std::fmt::{self, Display, Write as _};

use serde_json::Value;

use super::node::{Content, Node};
use super::scalar;
use crate::base::escape::Escaped;

impl Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.block(f, 0, true)
    }
}

impl Node {
    /// Writes whole lines. If `is_indented`, the caller has already written the start of the first line.
    fn block(&self, f: &mut fmt::Formatter<'_>, indent: usize, is_indented: bool) -> fmt::Result {
        if let Some(line) = self.inline() {
            return writeln!(f, "{line}");
        }
        let margin = |at: usize| " ".repeat(if at == 0 && is_indented { 0 } else { indent });
        match &self.content {
            Content::Scalar(_) => {}
            Content::List(items) => {
                for (at, item) in items.iter().enumerate() {
                    write!(f, "{}- ", margin(at))?;
                    item.block(f, indent + 2, true)?;
                }
            }
            Content::Map(members) => {
                for (at, (key, member)) in members.iter().enumerate() {
                    let gap = if member.inline().is_some() { ' ' } else { '\n' };
                    write!(f, "{}{}:{gap}", margin(at), text(key))?;
                    member.block(f, indent + 2, false)?;
                }
            }
        }
        Ok(())
    }

    /// Returns the node as one line, if it is a scalar or an empty collection.
    fn inline(&self) -> Option<String> {
        match &self.content {
            Content::Scalar(Value::String(string)) => Some(text(string)),
            // To YAML 1.1, a number with an exponent and no point is text.
            Content::Scalar(Value::Number(number)) if number.is_f64() => {
                let digits = number.as_f64()?.to_string();
                Some(if digits.contains('.') { digits } else { digits + ".0" })
            }
            Content::Scalar(value) => Some(value.to_string()),
            Content::List(items) => items.is_empty().then(|| "[]".into()),
            Content::Map(members) => members.is_empty().then(|| "{}".into()),
        }
    }
}

/// Quotes a string, unless it is a plain word that reads back as text.
fn text(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "_-./".contains(c));
    if is_word && scalar::resolve(text).is_ok_and(|value| value.is_string()) {
        return text.into();
    }
    let mut quoted = String::from('"');
    for c in text.chars() {
        let is_visible =
            Escaped(c.encode_utf8(&mut [0; 4])).to_string().starts_with(c) && !matches!(c, '\u{fffe}' | '\u{ffff}');
        let _ = match c {
            '"' | '\\' => write!(quoted, "\\{c}"),
            '\n' => write!(quoted, "\\n"),
            _ if is_visible => quoted.write_char(c),
            _ => write!(quoted, "\\U{:08x}", u32::from(c)),
        };
    }
    quoted + "\""
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{RngSeed, TestRunner, contextualize_config};
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_written_reads_back_the_same() {
        let value = json!({
            "no": ["off", "010", "", "a: b", "#x", "é\u{1b}\u{202e}\n\"\\", "${A:-b}", 1e30, -2.0, 7, null, true],
            "<<": [[1, [2]], { "a": { "b": [] }, "c": {} }],
        });
        let text = Node::from(value.clone()).to_string();
        assert_eq!(Node::parse_v1_1(&text).unwrap().read::<Value>().unwrap(), value, "{text}");
    }

    /// Set `PROPTEST_CASES` to try more edits.
    #[test]
    fn any_edit_of_a_document_is_refused_with_its_place_or_can_be_written_back() {
        const SEED: &str =
            "a: &x {b: [1, no, 'c'], d: 1:30}\ne:\n  - <<: *x\n    f: !!str 010\n  - \"g\\n\"\nh: |\n  i\n";
        let word = r##"[-:,&*!|>'"#\[\]{}?%~\\ \n\t]|(?s).|\*x|&y |<<: |---\n|\n  |0x1_F|-?[0-9]{1,21}|[0-9]\.[0-9]e\+[0-9]{1,3}|[a-z]: "##;
        let edits = prop::collection::vec((any::<prop::sample::Index>(), 0..3_usize, word), 1..4);
        let config = ProptestConfig { cases: 1_000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() };
        let config = contextualize_config(ProptestConfig { failure_persistence: None, ..config });
        let cases = config.cases;
        let parsed = std::cell::Cell::new(0);
        let check = |edits: Vec<(prop::sample::Index, usize, String)>| {
            let mut text = SEED.to_owned();
            for (at, length, word) in edits {
                let start = text.floor_char_boundary(at.index(text.len()));
                text.replace_range(start..text.ceil_char_boundary(start + length), &word);
            }
            match Node::parse_v1_1(&text) {
                Ok(node) => {
                    parsed.set(parsed.get() + 1);
                    let again = Node::parse_v1_1(&node.to_string()).unwrap();
                    assert_eq!(again.read::<Value>().unwrap(), node.read::<Value>().unwrap(), "{text:?}");
                }
                Err(cause) => assert!(cause.starts_with(char::is_numeric), "{text:?}: {cause}"),
            }
            Ok(())
        };
        TestRunner::new(config).run(&edits, check).unwrap();
        assert!(parsed.get() >= cases / 10, "only {} of {cases} parse", parsed.get());
    }
}
