//! Caps on counts, amounts and recipients.

use belay_core::Outcome;
use belay_fixtures::host::Host;
use serde_json::json;

const BUDGET: &str =
    "caps: [{ match: { effect: spend }, max_amount: { value: 0.3, currency: eur }, per: session, over: deny }]";

#[test]
fn a_cap_sees_the_real_count_and_admits_its_own_limit() {
    let mut host = Host::new("caps: [{ match: { effect: delete, resource: 'crm.*' }, max_count: 3, over: pause }]");
    for (ids, want) in
        [(json!([]), "allow"), (json!([7, 8, 9]), "allow"), (json!("3"), "allow"), (json!(4), "pause caps[0]")]
    {
        assert_eq!(host.verdict("delete", json!({ "ids": ids })), want, "{ids}");
    }
    assert_eq!(host.verdict("purge", json!({})), "pause caps[0]");
}

#[test]
fn every_cap_adds_up_the_effects_that_it_matches() {
    let policy = "caps:
  - { match: { resource: crm.record }, max_count: 2, over: deny }
  - { match: { resource: '*.{note,record}' }, max_count: 31, over: pause }
  - { match: { effect: update }, max_count: 0, over: deny }
  - { match: { resource: 'crm.n?te' }, max_count: 29, over: deny }";
    assert_eq!(Host::new(policy).verdict("cascade", json!({})), "deny caps[3] caps[1]");
}

#[test]
fn doubt_is_the_stricter_of_over_and_unknown_effects() {
    for (over, unknown, want) in [("pause", "allow", "pause"), ("deny", "allow", "deny"), ("pause", "deny", "deny")] {
        let mut host = Host::new(&format!(
            "defaults: {{ unknown_effects: {unknown} }}
caps: [{{ max_amount: {{ value: 9, currency: EUR }}, over: {over} }}]"
        ));
        let sums = [json!(null), json!(-1), json!("1,5"), json!("NaN"), json!([1]), json!(true), json!(1e40)];
        let others = [json!({ "in": "EUR" }), json!({ "sum": 1 }), json!({ "sum": 1, "in": "USD" })];
        for args in sums.iter().map(|sum| json!({ "sum": sum, "in": "EUR" })).chain(others) {
            assert!(host.verdict("pay", args.clone()).starts_with(&format!("{want} caps[0]")), "{args}");
        }
        assert_eq!(host.verdict("pay", json!({ "sum": "9.00", "in": "eur" })), "allow");
    }
}

#[test]
fn a_cap_with_no_effect_leaves_alone_what_has_no_such_quantity() {
    let mut host =
        Host::new("caps: [{ max_amount: { value: 0, currency: EUR }, max_recipients: 0, max_count: 9, over: deny }]");
    assert_eq!(host.verdict("delete", json!({ "ids": 1 })), "allow");
    assert_eq!(host.verdict("list", json!({})), "allow");
    assert_eq!(host.verdict("uncounted", json!({})), "deny caps[0] defaults.unknown_effects");
    let mut host = Host::new("caps: [{ match: { effect: read }, max_count: 9, over: deny }]");
    assert_eq!(host.verdict("list", json!({})), "deny caps[0]");
}

#[test]
fn a_session_total_is_decimal_and_counts_all_that_may_have_run() {
    let mut host = Host::new(BUDGET);
    host.done("pay", json!({ "sum": 0.1, "in": "EUR" }));
    assert!(matches!(host.govern("pay", json!({ "sum": 0.2, "in": "EUR", "fail": true })), Outcome::Failed(_)));
    assert!(matches!(host.govern("pay", json!({ "sum": 0.21, "in": "EUR" })), Outcome::Refused(_)));
    assert!(matches!(host.govern("pay", json!({ "sum": 0.2, "in": "EUR", "lose": true })), Outcome::Unknown(_)));
    assert_eq!(host.verdict("pay", json!({ "sum": 0.001, "in": "EUR" })), "deny caps[0]");
}

#[test]
fn max_batch_denies_whatever_the_policy_allows() {
    let mut host = Host::new("defaults: { unknown_effects: allow }\ntools: [{ match: '*', verdict: allow }]");
    assert_eq!(host.verdict("batch", json!({ "ids": 3 })), "allow tools[0]");
    assert_eq!(host.verdict("batch", json!({ "ids": 4 })), "deny constraints.max_batch tools[0]");
    assert!(host.verdict("batch", json!({})).starts_with("deny constraints.max_batch"));
}

#[test]
fn a_cap_explains_itself_with_the_numbers() {
    let mut host = Host::new(
        "caps:
  - { match: { effect: delete }, max_count: 25, over: pause }
  - { max_amount: { value: 200, currency: EUR }, per: session, over: deny }
  - { max_recipients: 1, over: pause }",
    );
    host.done("pay", json!({ "sum": "180.01", "in": "EUR" }));
    let calls = [
        ("delete", json!({ "ids": 512 })),
        ("delete", json!({ "ids": "secret" })),
        ("cascade", json!({})),
        ("pay", json!({ "sum": 20, "in": "EUR" })),
        ("pay", json!({ "sum": 1, "in": "USD" })),
        ("post", json!({ "to": ["ana", "bo"] })),
    ];
    insta::assert_snapshot!(calls.map(|(tool, args)| host.judge(tool, args).to_string()).join("\n"), @r#"
    would delete 512 crm.record; the cap is 25 a call; narrow `ids` to at most 25
    would delete crm.record, with an unknown count; the cap is 25 a call; also, the count of "delete crm.record" is unknown: `$args.ids` is not a number of at most 28 digits
    would delete 2 crm.record and delete 30 crm.note; the cap is 25 a call; narrow the request to at most 25
    would spend 20 EUR on card; the cap is 200 EUR a session, of which 180.01 EUR is used; narrow `sum` to at most 19.99 EUR
    would spend 1 USD on card, in another currency; the cap is 200 EUR a session; give the amount in EUR
    would send chat to 2 recipients; the cap is 1 recipient a call; narrow `to` to at most 1 recipient
    "#);
}
