use std::time::Duration;

use serde_json::Value;

use super::{Fuzzer, JSON_WORDS};
use crate::base::json::{self, canonical_json};
use crate::base::strict::parse_json;
use crate::base::time::{Timestamp, parse_duration};
use crate::lang::sql::{Dialect, Statement};

/// Says whether Python and RFC 8785 write it alike. They differ in floats, in large integers, and in how keys past
/// U+FFFF sort.
fn is_plain(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.as_i64().is_some_and(|number| number.unsigned_abs() < 1 << 53),
        Value::Array(items) => items.iter().all(is_plain),
        Value::Object(members) => members.iter().all(|(key, it)| key.chars().all(|c| c <= '\u{ffff}') && is_plain(it)),
        _ => true,
    }
}

#[test]
fn canonical_json_loses_nothing_and_agrees_with_rfc_8785_where_the_two_are_one() {
    let seeds = [
        r#"{"b": [1, -20, true, null], "a": {"é": "x\n\"\\\/\u001f\u007f", "": {}}}"#,
        "[0.1, 1.5e10, -2.25e-7, 123456789.125, 1e22, 0.00012, 9007199254740992]",
        r#"{"😀": 1, "￿": [[], "99999999999999999999"], "B": 12345678901234567890}"#,
    ];
    Fuzzer { seeds: &seeds, words: JSON_WORDS, cases: 3_000, percent_parsed_min: 20 }.bytes(|bytes| {
        drop(json::parse(bytes));
        let Ok(value) = parse_json(bytes) else { return false };
        let text = canonical_json(&value).unwrap();
        let again = parse_json(text.as_bytes()).unwrap();
        assert_eq!((&again, &canonical_json(&again).unwrap()), (&value, &text));
        assert_eq!(json::parse(bytes).unwrap(), value);
        assert!(!is_plain(&value) || serde_json_canonicalizer::to_string(&value).unwrap() == text, "{text}");
        true
    });
}

#[test]
fn a_duration_is_what_jiff_reads_it_as() {
    let words = "s m h d ms M w 0 007 4294967295 4294967296 + - . , _ ٣ é";
    Fuzzer { seeds: &["30m", "7 d", " 1h ", "90s"], words, cases: 2_000, percent_parsed_min: 20 }.text(|text| {
        let Ok(duration) = parse_duration(text) else { return false };
        let spelt: String = text.split_whitespace().collect();
        match spelt.strip_suffix('d').map(|days| (format!("{days}h"), 24)).unwrap_or((spelt, 1)) {
            // Jiff reads at most 19 digits.
            (spelt, _) if spelt.len() > 19 => {}
            (spelt, times) => {
                let read: jiff::SignedDuration = spelt.parse().unwrap();
                assert_eq!(duration, read.unsigned_abs() * times);
            }
        }
        assert!(duration > Duration::ZERO && Timestamp::default().plus(duration) > Timestamp::default());
        true
    });
}

#[test]
fn a_timestamp_is_what_jiff_reads_it_as() {
    let seeds = ["2024-02-29T12:34:56.000070+00:00", "1999-12-31T23:59:59.999999+00:00", "2030-01-01T00:00:00Z"];
    let words = "00 13 24 28 30 31 60 61 99 0000 1969 1970 2100 9999 t z + - , é";
    Fuzzer { seeds: &seeds, words, cases: 3_000, percent_parsed_min: 5 }.text(|text| {
        let read = text.parse().ok().map(|time: jiff::Timestamp| Timestamp::from_micros(time.as_microsecond()));
        assert_eq!(Timestamp::parse(text), read);
        read.inspect(|time| assert_eq!(Timestamp::parse(&time.to_string()), read)).is_some()
    });
}

#[test]
fn a_statement_as_it_is_run_is_one_statement_with_all_its_parameters() {
    let seeds = [
        "DELETE FROM t WHERE a = :a AND \"b;\" = ':x' -- :y\n OR c IN (SELECT json(:c));",
        "WITH old AS (SELECT 1) UPDATE t SET a = :é /* ; */ WHERE b = :b",
        "SELECT $q$;$q$, E'\\';', a[1:n], :a::text FROM t",
    ];
    let words = "; ' \" ` [ ] -- /* */ $$ $q$ $1 E' \\ : :: :z ? ( ) é select insert commit";
    Fuzzer { seeds: &seeds, words, cases: 2_000, percent_parsed_min: 20 }.text(|text| {
        let check = |dialect| {
            let Ok(statement) = Statement::parse(text, dialect) else { return false };
            let names =
                |statement: &Statement<'_>| Vec::from_iter(statement.parameters().iter().map(|it| it.name.to_owned()));
            let run = statement.render(|at| format!(":{}", statement.parameters()[at].name));
            let again = Statement::parse(&run, dialect).unwrap();
            // The space after a placeholder makes two parameters of `:a:b`, and only here, where it is read twice.
            let kept = Vec::from_iter(names(&again).into_iter().filter(|name| names(&statement).contains(name)));
            assert_eq!((again.verb(), kept.len()), (statement.verb(), statement.parameters().len()), "{run}");
            true
        };
        check(Dialect::Sqlite) | check(Dialect::Postgres)
    });
}
