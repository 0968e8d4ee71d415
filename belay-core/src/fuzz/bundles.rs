use serde_json::{Value, json};

use super::{Fuzzer, JSON_WORDS};
use crate::audit::evidence::{BundleVerification, PublicKey, verify_bundle};
use crate::audit::verify::Check;
use crate::base::error::Error;
use crate::base::exact::Json;
use crate::base::json::canonical_json;
use crate::base::strict::parse_json;
use crate::ledger::{Envelope, extend};
use crate::model::store::Head;

const EDGE: &str = include_str!("../../tests/core/samples/python/bundle-edge.json");
const SHOP: &str = include_str!("../../tests/core/samples/python/bundle.json");

fn verify(bundle: &[u8], trusted: Option<PublicKey>) -> Result<BundleVerification, Error> {
    verify_bundle(bundle, trusted, |_| Ok(None::<&[u8]>))
}

#[test]
fn a_bundle_verifies_only_with_the_content_that_was_signed() {
    let key = include_str!("../../tests/core/samples/python/key.pub").parse().unwrap();
    let signed: Value = serde_json::from_str(EDGE).unwrap();
    Fuzzer { seeds: &[EDGE], words: JSON_WORDS, cases: 500, percent_parsed_min: 20 }.bytes(|bytes| {
        let Ok(evidence) = verify(bytes, Some(key)) else { return false };
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        // By worth, since `-0` is the integer 0 to Python and a float to serde_json.
        assert!(!evidence.is_sound() || Json::parse(bytes).unwrap().is_same(&(&signed).into()));
        true
    });
}

/// The events of a real session, edited and then chained afresh, as by someone who can write the ledger.
#[test]
fn the_stream_reader_hashes_any_event_as_the_writer_does() {
    let mut shop: Value = serde_json::from_str(SHOP).unwrap();
    let events = shop["events"].take();
    let steps = events.as_array().unwrap().chunk_by(|a, b| a["step_seq"] == b["step_seq"]);
    let seeds: Vec<_> = steps.map(|step| json!(step).to_string()).collect();
    let seeds: Vec<_> = seeds.iter().map(String::as_str).collect();
    Fuzzer { seeds: &seeds, words: JSON_WORDS, cases: 200, percent_parsed_min: 20 }.bytes(|bytes| {
        let Ok(Value::Array(mut events)) = parse_json(bytes) else { return false };
        let mut head = Head::default();
        for event in events.iter_mut().filter_map(Value::as_object_mut) {
            event.remove("hash");
            event.insert("prev_hash".into(), json!(head.hash));
            head = extend(head, canonical_json(&event.clone().into()).unwrap().as_bytes());
            event.insert("hash".into(), json!(head.hash));
        }
        let mut bundle = shop.clone();
        bundle["events"] = events.into();
        let Ok(evidence) = verify(format!("{bundle:#}").as_bytes(), None) else { return false };
        let failure = evidence.failure.unwrap();
        assert!(!failure.detail.contains("it was edited"), "{failure}");
        failure.stage != Check::Chain
    });
}

#[test]
fn an_event_is_read_as_a_json_parser_reads_it() {
    let event = |name: &str, payload: &str| {
        format!(
            r#"{{"at":"2027-01-15T08:00:00.000000+00:00","event_id":"e","initiated_by":null,"on_behalf_of":null,"payload":{payload},"prev_hash":"0","session_id":"s","set_hash":"h","step_seq":12,"type":"{name}"}}"#
        )
    };
    let seeds = [
        event("tool_called", r#"{"tool":"a"}"#),
        event("result_recorded", r#"{"result":{"a":[1,2.5],"prev_hash":"x"}}"#),
        event("step_committed", "{}"),
    ];
    let seeds = seeds.each_ref().map(String::as_str);
    Fuzzer { seeds: &seeds, words: JSON_WORDS, cases: 2_000, percent_parsed_min: 5 }.text(|text| {
        let (ours, general) = (Envelope::parse(text.as_bytes()).ok(), serde_json::from_str::<Envelope<'_>>(text).ok());
        assert_eq!(format!("{ours:?}"), format!("{general:?}"));
        ours.inspect(|event| drop((event.entry(), event.blobs()))).is_some()
    });
}
