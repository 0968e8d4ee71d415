//! SentinelMCP's tool definitions, references, and strict JSON.

use belay_core::{Code, ContractSet, Reference, parse_json};
use proptest::prelude::*;
use serde_json::json;

const DEFINITION: &str = "\
namespace: shop.billing
name: charge
version: 1.0.0
description: Charges a card.
operation_class: mutation
input_schema:
  type: object
output_schema: { type: object }
";

#[test]
fn a_broken_definition_is_refused_at_its_line() {
    assert_eq!(ContractSet::from_yaml(DEFINITION).unwrap().tools().collect::<Vec<_>>(), ["shop.billing.charge@1.0.0"]);
    let replaced = [
        ("shop.billing", "shop..billing", "1: namespace"),
        ("name: charge", "name: Charge", "2: name"),
        ("1.0.0", "^1.0.0", "3: version"),
        ("Charges a card.", "' padded'", "4: description"),
        ("mutation", "write", "5: operation_class"),
        ("operation_class", "operation_clas", "5: operation_clas: there is no such key; did you mean"),
        ("  type: object", "  maximum: 9007199254740992", "7: input_schema.maximum"),
        ("  type: object", "  $schema: http://json-schema.org/draft-07/schema#", "7: input_schema.$schema"),
        ("  type: object", "  $ref: other.json", "6: input_schema"),
        ("{ type: object }", "true", "8: output_schema"),
    ];
    let added = [
        ("timeout_policy: { timeout_ms: 300001 }", "9: timeout_policy.timeout_ms"),
        ("retry_policy: { max_attempts: 2 }", "9: retry_policy.max_attempts"),
        ("retry_policy: { initial_delay_ms: 2000 }", "9: retry_policy.initial_delay_ms"),
        ("idempotency_supported: 'yes'", "9: idempotency_supported"),
        ("capabilities: [Replay]", "9: capabilities"),
    ];
    let replaced = replaced.map(|(right, wrong, at)| (DEFINITION.replace(right, wrong), at));
    for (text, at) in replaced.into_iter().chain(added.map(|(line, at)| (format!("{DEFINITION}{line}"), at))) {
        let error = ContractSet::from_yaml(&text).unwrap_err();
        assert!(
            error.code() == Code::ContractInvalid && error.to_string().starts_with(&format!("contracts:{at}")),
            "{at}: {error}"
        );
    }
}

#[test]
fn a_property_may_be_called_ref() {
    let text = DEFINITION.replace("  type: object", "  properties: { $ref: { type: string } }");
    assert_eq!(ContractSet::from_yaml(&text).unwrap().tools().len(), 1);
}

#[test]
fn a_reference_is_exact_and_never_tidied() {
    for text in ["a", "a@", "@1.0.0", "a@1", "a@^1.0.0", "a@latest", "a@01.0.0", " a@1.0.0", "a@1.0.0 ", "a@b@1.0.0"] {
        assert!(text.parse::<Reference>().is_err(), "{text}");
    }
    let reference: Reference = "a.b@1.0.0-rc.1+x.2".parse().unwrap();
    assert_eq!(reference.mcp_name().unwrap(), "s.a.b_1.0.0-rc.1__x.2");
    assert_eq!(reference.plain_name().unwrap(), "a_b_v1_0_0-rc_1__x_2");
    for name in ["a.b_1.0.0", "s.a.b", "s.a.b_1.0.0+x", "s.a.b__1.0.0", "s._1.0.0", "s.é_1.0.0"] {
        assert_eq!(Reference::from_mcp_name(name), None, "{name}");
    }
}

proptest! {
    #[test]
    fn an_mcp_name_leads_back_to_its_reference(
        text in r"(a|_|\.|-|1\.0\.0){0,6}[a1]@1\.0\.0(-[a-]{1,2})?(\+(x|2\.0\.0))?",
    ) {
        let reference: Reference = text.parse().unwrap();
        prop_assert_eq!(Reference::from_mcp_name(&reference.mcp_name().unwrap()), Some(reference));
    }
}

#[test]
fn strict_json_refuses_what_could_be_read_in_two_ways() {
    let fine = br#" {"a": {"a": [18446744073709551615, 0.5, null]}, "b\n": "99999999999999999999"} "#;
    assert_eq!(
        parse_json(fine).unwrap(),
        json!({ "a": { "a": [u64::MAX, 0.5, null] }, "b\n": "99999999999999999999" })
    );
    for text in [
        &br#"[{"a": 1, "\u0061": 2}]"#[..],
        br#"{"$serde_json::private::RawValue": "1"}"#,
        b"[18446744073709551616]",
        b"1e999",
        b"\"\xff\"",
        b"{} {}",
        b"",
        &[b'['; 100_000],
    ] {
        assert!(parse_json(text).is_err(), "{}", text.escape_ascii());
    }
}
