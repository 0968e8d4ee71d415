//! The bytes that are hashed.

use belay_core::{Code, Digest, canonical_json};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

/// The vectors are those of Jairogelpi/belay-mcp (MIT).
#[test]
fn canonical_json_is_that_of_python_belay() {
    let file: Value = serde_json::from_str(include_str!("samples/canonical.json")).unwrap();
    let vectors = file["canonical"].as_array().unwrap();
    assert_eq!(vectors.len(), 5);
    for vector in vectors {
        let text = canonical_json(&serde_json::from_str(vector["input"].as_str().unwrap()).unwrap()).unwrap();
        assert_eq!(text, vector["canonical"]);
        assert_eq!(Digest::from_bytes(Sha256::digest(&text).into()).to_string(), vector["sha256"]);
    }
}

#[test]
fn nesting_is_accepted_up_to_384_levels() {
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| Value::Array(vec![inner]));
    assert_eq!(canonical_json(&nested(384)).unwrap().len(), 769);
    assert_eq!(canonical_json(&nested(385)).unwrap_err().code(), Code::LimitExceeded);
}

fn values() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<Option<bool>>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<u64>().prop_map(|bits| f64::from_bits(bits).into()),
        (-999..999, -8..20).prop_map(|(digits, power)| (f64::from(digits) * 10f64.powi(power)).into()),
        "(?s).{0,6}".prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec(("(?s).{0,3}", inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn canonical_json_reads_back_as_the_same_value_and_text(value in values()) {
        let text = canonical_json(&value).unwrap();
        let again: Value = serde_json::from_str(&text).unwrap();
        prop_assert_eq!(&again, &value);
        prop_assert_eq!(canonical_json(&again).unwrap(), text);
    }

    #[test]
    fn keys_are_in_the_order_of_their_code_points(keys in prop::collection::btree_set(any::<Vec<char>>(), 0..6)) {
        let keys: Vec<String> = keys.iter().map(String::from_iter).collect();
        let object = Value::from_iter(keys.iter().rev().map(|key| (key, 0)));
        let members: Vec<_> = keys.iter().map(|key| format!("{}:0", json!(key))).collect();
        prop_assert_eq!(canonical_json(&object).unwrap(), format!("{{{}}}", members.join(",")));
    }
}
