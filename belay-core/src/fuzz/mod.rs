//! Mutation fuzzers for the parsers that are written here.
//!
//! Each edits sound inputs a token at a time, so that many still parse, and fails if too few do. They are seeded
//! and quick. For a long run, set `PROPTEST_CASES` and `PROPTEST_RNG_SEED`.

mod bundles;
mod expressions;
mod files;
mod values;

use std::cell::Cell;
use std::fmt;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{RngSeed, TestRunner, contextualize_config};

/// What JSON parsers tend to get wrong, with a space between one and the next.
const JSON_WORDS: &str = r#"{ } [ ] , : " \ \" \\ \u0041 \ud83d\ude00 \ud800 \u0000 é 😀 ￿ null true 0 -0 -0.0 1.0 01 1e16 1E-5 5e-324
    1e309 0.1e1 9007199254740993 18446744073709551615 18446744073709551616 -9223372036854775809 {} [] "a":1, [[1]]
    "$serde_json::private::RawValue" "$serde_json::private::Number""#;

struct Fuzzer<'a> {
    seeds: &'a [&'a str],
    /// More tokens than the seeds have, with white space between them.
    words: &'a str,
    cases: u32,
    percent_parsed_min: u32,
}

struct Mutant(Vec<u8>);

impl fmt::Debug for Mutant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0.escape_ascii())
    }
}

impl Fuzzer<'_> {
    /// `check` panics on a finding, and says whether the input parsed.
    fn bytes(&self, check: impl Fn(&[u8]) -> bool) {
        let seeds: Vec<_> = self.seeds.iter().map(|seed| tokens(seed.as_bytes())).collect();
        let words: Vec<_> = self.words.split_whitespace().chain([" ", "\n"]).map(str::as_bytes).collect();
        let (all, bytes) = ([seeds.concat(), words.clone()].concat(), Vec::from_iter(0..=u8::MAX));
        let edits = prop::collection::vec((0..12, any::<Index>(), any::<Index>()), 1..4);
        let mutants = (any::<Index>(), edits).prop_map(|(seed, edits)| {
            let mut text = seed.get(&seeds).clone();
            for (kind, at, other) in edits {
                let (at, other_seed) = (at.index(text.len()), other.get(&seeds));
                let end = text.len().min(at + 1 + other.index(8));
                match kind {
                    0 => text[at] = b"",
                    1 => text.insert(at, words[other.index(words.len())]),
                    2 => text[at] = words[other.index(words.len())],
                    3 => text[at] = std::slice::from_ref(other.get(&bytes)),
                    4 => drop(text.splice(at..at, text[at..end].to_vec())),
                    5 => drop(text.splice(at..=at, other_seed.iter().copied().take(40))),
                    _ => {
                        let alike = all.iter().cycle().skip(other.index(all.len())).take(all.len());
                        text[at] = alike.copied().find(|token| class(token) == class(text[at])).unwrap_or_default();
                    }
                }
            }
            Mutant(text.concat())
        });
        let config = ProptestConfig { cases: self.cases, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() };
        let config = contextualize_config(ProptestConfig { failure_persistence: None, ..config });
        let (cases, parsed) = (u64::from(config.cases), Cell::new(0));
        let run = |Mutant(input)| {
            parsed.update(|parsed| parsed + u64::from(check(&input)));
            Ok(())
        };
        TestRunner::new(config).run(&mutants, run).unwrap();
        assert!(parsed.get() * 100 >= cases * u64::from(self.percent_parsed_min), "{parsed:?} of {cases} parse");
    }

    fn text(&self, check: impl Fn(&str) -> bool) {
        self.bytes(|bytes| check(&String::from_utf8_lossy(bytes)));
    }
}

/// A token is most often replaced by another of its class.
fn class(token: &[u8]) -> &'static str {
    match token.first() {
        Some(b'0'..=b'9') => "number",
        Some(b'a'..=b'z' | b'A'..=b'Z' | b'_' | 0x80..) => "word",
        Some(b'$') => "root",
        Some(b'+' | b'-' | b'*' | b'/' | b'<' | b'>' | b'=' | b'!') => "operator",
        Some(b' ' | b'\n') => "space",
        Some(b'"' | b'\'') => "quote",
        Some(b'(' | b'[' | b'{') => "open",
        Some(b')' | b']' | b'}') => "close",
        _ => "other",
    }
}

fn tokens(text: &[u8]) -> Vec<&[u8]> {
    let joins = |a: &u8, b: &u8| match (class(&[*a]), class(&[*b])) {
        ("root", "word") => true,
        (a, b) => a == b && ["number", "word", "operator", "space"].contains(&a),
    };
    text.chunk_by(joins).collect()
}
