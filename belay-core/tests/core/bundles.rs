//! Verifying bundles with the core alone. Those in `samples/python` were signed by
//! Jairogelpi/belay-mcp at ed7fdf1 (MIT).

use std::io::{self, Read};

use belay_core::{
    BundleVerification, Check, Checkpoint, Code, Digest, Error, PublicKey, SigningKey, canonical_json, verify_bundle,
};
use ed25519_dalek::Signer as _;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

const SHOP: &str = include_str!("samples/python/bundle.json");
const EDGE: &str = include_str!("samples/python/bundle-edge.json");
const SIGNED: [&str; 8] = [
    "session_id",
    "set_hash",
    "chain_head_hash",
    "event_count",
    "signed_at",
    "initiated_by",
    "on_behalf_of",
    "policy_hash",
];

fn python() -> Option<PublicKey> {
    Some(include_str!("samples/python/key.pub").parse().unwrap())
}

fn verify(bundle: impl Read, trusted: Option<PublicKey>) -> Result<BundleVerification, Error> {
    verify_bundle(bundle, trusted, |_| Ok(None::<&[u8]>))
}

fn stage(bundle: &Value, trusted: Option<PublicKey>) -> Option<Check> {
    verify(bundle.to_string().as_bytes(), trusted).unwrap().failure.map(|failure| failure.stage)
}

fn shop() -> Value {
    serde_json::from_str(SHOP).unwrap()
}

fn events(bundle: &mut Value) -> &mut Vec<Value> {
    bundle["events"].as_array_mut().unwrap()
}

/// Hashes the events afresh, as a forger would.
fn rechain(bundle: &mut Value) {
    let mut previous = "0".repeat(64);
    for event in events(bundle) {
        event.as_object_mut().unwrap().remove("hash");
        event["prev_hash"] = json!(previous);
        previous = Digest::from_bytes(Sha256::digest(canonical_json(event).unwrap() + &previous).into()).to_string();
        event["hash"] = json!(previous);
    }
}

/// Signs the summary as it stands, with a key of the forger's.
fn sign(bundle: &mut Value) {
    let key = ed25519_dalek::SigningKey::from_bytes(&[7; 32]);
    let summary = canonical_json(&Value::from_iter(SIGNED.map(|name| (name, bundle[name].clone())))).unwrap();
    bundle["signature"] = json!(format!("{:x}", key.sign(summary.as_bytes())));
    bundle["public_key"] = json!(Digest::from_bytes(key.verifying_key().to_bytes()));
}

fn forged(change: impl FnOnce(&mut Vec<Value>)) -> Value {
    let mut bundle = shop();
    change(events(&mut bundle));
    rechain(&mut bundle);
    bundle["chain_head_hash"] = events(&mut bundle).last().unwrap()["hash"].clone();
    bundle["event_count"] = events(&mut bundle).len().into();
    sign(&mut bundle);
    bundle
}

#[test]
fn python_belays_bundles_verify_however_they_were_saved() {
    let escape = |c: char| {
        if c.is_ascii() {
            c.to_string()
        } else {
            c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")).collect()
        }
    };
    for (bundle, count, agent) in [(SHOP, 45, "shop-bot"), (EDGE, 3, "añá")] {
        for (name, text) in [
            ("as signed", bundle.to_owned()),
            ("CRLF and a BOM", format!("\u{feff}{}\r\n", bundle.replace('\n', "\r\n"))),
            ("one line", bundle.split('\n').map(|line| line.trim_start_matches(' ')).collect()),
            ("tabs", bundle.replace("\n ", "\n\t\t")),
            ("escaped", bundle.chars().map(escape).collect()),
            ("numbers respelled", bundle.replace(" 12.5,", " 1.250E1,").replace("1e+16", "10000000000000000.0")),
        ] {
            let found = verify(text.as_bytes(), python()).unwrap();
            assert!(found.is_authentic(), "{name}: {found}");
            assert_eq!((found.statement.event_count, found.statement.initiated_by.unwrap()), (count, agent.into()));
        }
    }
    assert_eq!(stage(&shop(), python()), None, "with its members sorted");
}

#[test]
fn a_bundle_may_arrive_a_byte_at_a_time() {
    struct Trickle<'a>(&'a [u8]);
    impl Read for Trickle<'_> {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            self.0.read(&mut buffer[..1])
        }
    }
    assert!(verify(Trickle(format!("\u{feff}{EDGE}").as_bytes()), python()).unwrap().is_authentic());
}

#[test]
fn numbers_that_are_the_same_as_floats_are_told_apart() {
    for (from, to) in
        [("000000000000000000000000000000\n", "000000000000000000000000000001\n"), (" 1.0,", " 1,"), ("-0.0", "0.0")]
    {
        let failure = verify(EDGE.replace(from, to).as_bytes(), python()).unwrap().failure.unwrap();
        assert_eq!((failure.stage, failure.event, failure.step), (Check::Chain, Some(2), Some(1)), "{to}");
    }
}

#[test]
fn the_first_stage_that_fails_is_named() {
    type Forgery = fn(&mut Value);
    let forgeries: [(Check, Forgery); 8] = [
        (Check::Chain, |bundle| drop(events(bundle).remove(0))),
        (Check::Chain, |bundle| events(bundle).swap(3, 4)),
        (Check::Chain, |bundle| events(bundle).clear()),
        (Check::Chain, |bundle| bundle["events"][9]["note"] = json!("an unknown key is hashed too")),
        (Check::Chain, |bundle| *bundle = forged(|events| events[5]["session_id"] = json!("s_other"))),
        (Check::Coherence, |bundle| {
            *bundle = forged(|events| events.retain(|event| event["type"] != "result_recorded"))
        }),
        (Check::Signature, |bundle| bundle["initiated_by"] = json!("other-bot")),
        (Check::SummaryMismatch, |bundle| drop(events(bundle).pop())),
    ];
    for (at, (check, forgery)) in forgeries.into_iter().enumerate() {
        let mut bundle = shop();
        forgery(&mut bundle);
        assert_eq!(stage(&bundle, python()), Some(check), "forgery {at}");
    }
}

#[test]
fn a_summary_that_is_signed_and_false_does_not_verify() {
    for name in SIGNED.into_iter().filter(|name| *name != "signed_at") {
        let mut bundle = shop();
        bundle[name] = if name == "event_count" { json!(44) } else { json!("other") };
        sign(&mut bundle);
        let failure = verify(bundle.to_string().as_bytes(), None).unwrap().failure.unwrap();
        assert!(failure.stage == Check::SummaryMismatch && failure.detail.contains(name), "{failure}");
    }
}

#[test]
fn a_forgers_own_key_passes_only_where_none_is_trusted() {
    let bundle = forged(|events| events[0]["at"] = json!("earlier"));
    let alone = verify(bundle.to_string().as_bytes(), None).unwrap();
    assert!(alone.is_sound() && !alone.is_authentic() && alone.to_string().contains("only agrees with itself"));
    assert_eq!(stage(&bundle, python()), Some(Check::Signature));
}

#[test]
fn a_signature_that_fits_every_message_is_refused() {
    let mut bundle = shop();
    let identity = format!("01{}", "0".repeat(62));
    bundle["public_key"] = json!(identity);
    bundle["signature"] = json!(identity + &"0".repeat(64));
    assert_eq!(stage(&bundle, None), Some(Check::Signature));
}

#[test]
fn a_paused_step_needs_an_approval_of_its_own_plan() {
    for (field, value) in [("plan_id", "p_other"), ("state", "rejected")] {
        let bundle = forged(|events| {
            events.iter_mut().find(|event| event["type"] == "approval_resolved").unwrap()["payload"][field] =
                json!(value);
        });
        let failure = verify(bundle.to_string().as_bytes(), None).unwrap().failure.unwrap();
        assert_eq!((failure.stage, failure.step), (Check::Coherence, Some(6)), "{field}");
    }
}

#[test]
fn another_writers_keys_and_types_are_only_data() {
    let bundle = forged(|events| {
        events[6]["payload"]["result"] = json!({ "blob": 1, "$serde_json::private::RawValue": "x" });
        events[8]["vendor"] = json!({ "trace": [1, 2] });
        let mut note = events[8].clone();
        note["type"] = json!("vendor_note");
        note["payload"] = json!({ "blob": "text", "state": 3 });
        events.push(note);
    });
    let found = verify(bundle.to_string().as_bytes(), None).unwrap();
    assert_eq!((found.failure, found.blobs_missing), (None, 0));
}

#[test]
fn what_is_no_bundle_is_refused_with_the_cause() {
    let edit = |from, to: &str| EDGE.replacen(from, to, 1).into_bytes();
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let cases: [(Vec<u8>, &str); 20] = [
        (Vec::new(), "empty"),
        (b"belay_policy: 0.1".into(), "not the JSON"),
        (b"[]".into(), "not the JSON"),
        (b"{}".into(), "no `schema_version`"),
        (format!("{EDGE}{EDGE}").into(), "the end of the file should come next"),
        (utf16(&format!("\u{feff}{EDGE}")), "UTF-16"),
        (utf16(EDGE), "UTF-16"),
        (EDGE.chars().map(|c| c as u8).collect(), "not UTF-8"),
        (edit("\"1\"", "\"2\""), "`schema_version` is \"2\""),
        (edit("\"1\"", "\"2\", \"novelty\": 1"), "use a newer one"),
        (edit("\"event_count\": 3", "\"event_count\": 3.0"), "`event_count` must be a whole number"),
        (edit("\"set_hash\": null,", ""), "no `set_hash`"),
        (edit("{", "{\"comment\": 1,"), "no member \"comment\""),
        (edit("{", "{\"events\": [],"), "\"events\" is repeated"),
        (edit("\"step_seq\": 1,", "\"step_seq\": 2, \"step_seq\": 1,"), "\"step_seq\" is repeated"),
        (edit("\"B\": 3,", "\"\\u0042\": 0, \"B\": 3,"), "\"B\" is repeated"),
        (edit("true", "NaN"), "a value should come next"),
        (edit("true", "01"), "a value should come next"),
        (edit("true", "\"\\ud800\""), "broken escape"),
        (edit("true", &"[".repeat(100_000)), "nested deeper than 384"),
    ];
    for (bytes, says) in cases {
        let error = verify(bytes.as_slice(), python()).unwrap_err().to_string();
        assert!(error.contains(says), "{says}: {error}");
    }
}

#[test]
fn a_bundle_that_is_cut_anywhere_says_so() {
    for end in 1..EDGE.trim_end().len() {
        let error = verify(&EDGE.as_bytes()[..end], python()).unwrap_err().to_string();
        assert!(error.contains("cut off"), "at {end}: {error}");
    }
}

#[test]
fn an_endless_value_is_refused_at_the_limit() {
    for start in [r#"{"events":[{"payload":""#, r#"{"signed_at":""#, r#"{""#] {
        let error = verify(start.as_bytes().chain(io::repeat(b'x')), None).unwrap_err();
        assert!(error.code() == Code::LimitExceeded && error.to_string().contains("16777216 bytes"), "{error}");
    }
}

#[test]
fn an_event_is_read_up_to_its_size_and_depth() {
    let read = |event: String| {
        let bundle = EDGE.replacen("\"events\": [", &format!("\"events\": [{event},"), 1);
        verify(bundle.as_bytes(), None).map(drop).map_err(|error| error.code())
    };
    let long = |bytes: usize| read(format!(r#"{{"a":"{}"}}"#, "x".repeat(bytes - 8)));
    assert_eq!((long(16 << 20), long((16 << 20) + 1)), (Ok(()), Err(Code::LimitExceeded)));
    let deep = |depth: usize| read(format!("{}1{}", r#"{"a":"#.repeat(depth), "}".repeat(depth)));
    assert_eq!((deep(384), deep(385)), (Ok(()), Err(Code::LimitExceeded)));
}

#[test]
fn a_checkpoint_of_a_later_format_says_so() {
    let error = Checkpoint::read(&br#"{"belay_checkpoint":"2"}"#[..], python().unwrap()).unwrap_err();
    assert!(error.to_string().ends_with("use a newer one"), "{error}");
}

#[test]
fn a_secret_key_is_never_shown() {
    let key = SigningKey::from_seed([0xab; 32]);
    let pem = String::from_utf8(key.to_pem().unwrap().as_ref().into()).unwrap();
    let saved = format!("\u{feff}{}\r\n", pem.replace('\n', "\r\n"));
    for text in [saved, pem.replace('\n', " \n    ")] {
        assert_eq!(SigningKey::from_pem(&text).unwrap().public_key(), key.public_key());
    }
    let shown = format!(
        "{key:?} {:?} {:?} {:?}",
        SigningKey::from_pem(&pem.replace("END", "EDN")).unwrap_err(),
        pem.parse::<PublicKey>().unwrap_err(),
        verify(pem.as_bytes(), None).unwrap_err()
    );
    for secret in ["abab", "171", &pem.lines().nth(1).unwrap()[30..40]] {
        assert!(!shown.replace(&key.public_key().to_string(), "").contains(secret), "{shown}");
    }
}

/// Lists the JSON pointer of every value inside `value`.
fn places(value: &Value, at: &str, all: &mut Vec<String>) {
    let inner: Vec<(String, &Value)> = match value {
        Value::Array(items) => items.iter().enumerate().map(|(key, item)| (key.to_string(), item)).collect(),
        Value::Object(members) => members.iter().map(|(key, member)| (key.clone(), member)).collect(),
        _ => Vec::new(),
    };
    for (key, value) in inner {
        all.push(format!("{at}/{key}"));
        places(value, &format!("{at}/{key}"), all);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_change_to_any_one_value_is_caught(
        place: prop::sample::Index,
        in_summary in prop::bool::weighted(0.3),
        rehash: bool,
        other in prop::option::of(prop::sample::select(vec![json!(null), json!(true), json!(1), json!(""), json!([]), json!({})])),
    ) {
        let (mut bundle, mut all) = (shop(), Vec::new());
        places(&bundle, "", &mut all);
        all.retain(|place| place.starts_with("/events") != in_summary);
        let place = place.get(&all);
        let value = bundle.pointer_mut(place).unwrap();
        *value = other.unwrap_or_else(|| match &*value {
            Value::String(text) if text.contains(char::is_lowercase) => text.to_uppercase().into(),
            Value::Number(number) => json!(number.as_f64().unwrap() + 1.0),
            value => value.to_string().into(),
        });
        if rehash && place.matches('/').count() > 2 {
            rechain(&mut bundle);
        }
        prop_assume!(bundle != shop());
        let found = verify(bundle.to_string().as_bytes(), python());
        prop_assert!(!found.is_ok_and(|found| found.is_sound()), "{}", place);
    }
}
