use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rust_decimal::Decimal;
use serde_json::{Value, json};

use super::*;
use crate::base::limits::Bound;

fn parse(text: &str) -> Json {
    Json::parse(text.as_bytes()).unwrap()
}

fn number(text: &str) -> Number {
    let Json::Number(number) = parse(text) else { panic!("{text}") };
    number
}

#[test]
fn order_digits_and_halves_are_written_as_they_came() {
    for text in [
        r#"{"year":-1,"author":{"z":[],"a":{}}}"#,
        "[1.000000000000000001,123456789012345678901,-0,-0.0,1.50,1E5,1e999,1e-999,-9223372036854775809]",
        r#"["party \ud83c","\udf89\ud83c!",{"\ud800":1,"\ud801":2,"�":3}]"#,
        r#"{"$serde_json::private::RawValue":"[1]"}"#,
    ] {
        assert_eq!(parse(text).to_string(), text);
    }
}

#[test]
fn white_space_and_needless_escapes_are_dropped() {
    assert_eq!(parse(" [ \"\\ud83c\\udf89\\u00e9\\/\\u000A\" ,\r\n\ttrue ] ").to_string(), "[\"🎉é/\\n\",true]");
}

#[test]
fn what_is_not_json_is_refused() {
    let broken = [
        "",
        "[",
        "[1",
        "[1,]",
        "[,1]",
        "[1]]",
        "[\"a\"1]",
        "{1:2}",
        "{\"a\"}",
        "{\"a\":1]",
        "{\"a\":1,}",
        "01",
        "+1",
        "1.",
        ".5",
        "-",
        "1e",
        "1e+-1",
        "NaN",
        "nul",
        "\"a",
        "\"\\",
        "\"\\x\"",
        "\"\\u12\"",
        "\"\\u+123\"",
        "\"\\u00é\"",
        "\"\\é\"",
        "\"\n\"",
        "\u{feff}1",
        "1e1234567890",
    ];
    for text in broken.into_iter().chain([&*"[".repeat(9_999)]) {
        assert!(Json::parse(text.as_bytes()).is_err(), "{text}");
    }
    assert_eq!(Json::parse(b"\"\xff\"").unwrap_err().to_string(), "the text is not UTF-8 at byte 1");
}

#[test]
fn a_repeated_key_keeps_its_first_place_and_last_value_unless_it_is_refused() {
    let text = r#"{"b":1,"a":2,"b":3,"a":4,"b":5}"#;
    assert_eq!(parse(text).to_string(), r#"{"b":5,"a":4}"#);
    assert!(text.parse::<Json>().is_err());
    assert!(r#"{"a":1,"\u0061":1}"#.parse::<Json>().is_err());
}

#[test]
fn members_keep_their_order_through_changes() {
    let mut value = parse(r#"{"c":1,"a":2,"b":3}"#);
    value["a"] = true.into();
    value["0"] = Json::Null;
    value.as_object_mut().unwrap().remove("c");
    assert_eq!(value.to_string(), r#"{"a":true,"b":3,"0":null}"#);
    assert_eq!((value.get("b"), value.get("c")), (Some(&3_u64.into()), None));
}

#[test]
fn an_order_carries_over_to_an_object_with_the_same_keys() {
    let [one, other] = [r#"{"b":1,"c":2,"a":3}"#, r#"{"c":5,"b":4,"a":6}"#].map(parse);
    let reordered = other.as_object().unwrap().in_order(one.as_object().unwrap().order());
    assert_eq!(Json::from(reordered).to_string(), r#"{"b":4,"c":5,"a":6}"#);
}

#[test]
fn numbers_are_ordered_by_every_digit() {
    let rising = [
        "-1e999",
        "-123456789012345678902",
        "-123456789012345678901",
        "-2",
        "-1e-999",
        "0",
        "1e-999",
        "0.5",
        "1",
        "1.000000000000000001",
        "10",
        "18446744073709551615",
        "18446744073709551616",
        "1e999",
    ];
    for (at, a) in rising.iter().enumerate() {
        for (other, b) in rising.iter().enumerate() {
            assert_eq!(number(a).compare(&number(b)), at.cmp(&other), "{a} and {b}");
        }
    }
    for [a, b] in [["0", "-0.0"], ["100", "1e2"], ["0.015", "15.0E-3"]] {
        assert!(parse(a).is_same(&parse(b)), "{a} and {b}");
    }
}

#[test]
fn a_decimal_is_exact_or_absent() {
    assert_eq!(number("-1.000000000000000001").to_decimal(), Some(Decimal::new(-1_000_000_000_000_000_001, 18)));
    assert_eq!(number("25e3").to_decimal(), Some(25_000.into()));
    for text in ["1e29", "1e-29", "1e999999999", "1.00000000000000000000000000001"] {
        assert_eq!(number(text).to_decimal(), None, "{text}");
    }
}

#[test]
fn only_plain_digits_spell_a_decimal() {
    assert_eq!(decimal_text("-019.90"), Some(Decimal::new(-199, 1)));
    for text in ["", "-", ".", "-.", "1.2.3", "1e3", "1_000", "1,5", " 1", "+1", "--1", "NaN", &"9".repeat(29)] {
        assert_eq!(decimal_text(text), None, "{text}");
    }
}

#[test]
fn the_canonical_form_is_the_same_for_equal_values_alone() {
    let canonical = |text: &str| String::from_utf8(parse(text).to_canonical()).unwrap();
    assert_eq!(canonical(r#"{"b":1.50,"a":1e2}"#), r#"{"a":100.0,"b":1.5}"#);
    assert_eq!(canonical("1.0000000000000000010"), canonical("10.00000000000000001e-1"));
    assert_ne!(canonical("1.000000000000000001"), canonical("1.0"));
}

#[test]
fn a_value_never_holds_another_integer_than_was_sent() {
    let value = parse(r#"[123456789012345678901,1e999,0.10000000000000001,"\ud83c"]"#).to_value();
    assert_eq!(value, json!(["123456789012345678901", "1e999", 0.1, "\u{fffd}"]));
}

#[test]
fn serde_writes_the_order_and_the_digits() {
    let text = r#"{"b":1.000000000000000001,"a":[123456789012345678901]}"#;
    assert_eq!(serde_json::to_string(&parse(text)).unwrap(), text);
}

#[test]
fn a_change_to_the_value_outweighs_its_twin() {
    let (mut value, twin) = Twin::split(parse(r#"{"b":1.50,"a":2}"#));
    assert_eq!(twin.join(&value).to_string(), r#"{"b":1.50,"a":2}"#);
    value["a"] = 3.into();
    assert_eq!(twin.into_exact(value), parse(r#"{"a":3,"b":1.5}"#));
}

#[test]
fn a_bound_admits_its_own_size_and_no_more() {
    let write = |bytes, depth| parse("[[1]]").write_bounded(Form::Exact, Bound { name: "max", bytes, depth });
    assert_eq!(write(5, 2).unwrap(), b"[[1]]");
    assert_eq!(write(4, 2).unwrap_err(), "larger than 4 bytes (`max`)");
    assert_eq!(write(5, 1).unwrap_err(), "nested deeper than 1 levels (`depth_max`)");
}

#[test]
fn a_value_too_deep_for_the_stack_is_cut_off_past_every_limit() {
    let deep = (0..100_000).fold(Value::Null, |inner, _| Value::Array(vec![inner]));
    let bound = Bound { name: "max", bytes: usize::MAX, depth: DEPTH_MAX };
    assert!(Json::from(deep).write_bounded(Form::Exact, bound).is_err());
}

proptest! {
    #![proptest_config(Config { cases: 4_000, rng_seed: RngSeed::Fixed(16), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_parser_agrees_with_serde_json(text in r#"(\[|\]|\{|\}|,|:| |-|\.|e|0|12|"a"|"é\\n"|"|\\|true|null){0,9}"#) {
        let ours = Json::parse(text.as_bytes()).ok();
        prop_assert_eq!(ours.is_some(), serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok(), "{}", &text);
        if let (Some(ours), Ok(theirs)) = (ours, serde_json::from_str::<Value>(&text)) {
            prop_assert_eq!(ours.to_value(), theirs);
        }
    }
}
