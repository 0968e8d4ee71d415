//! What a compiled contract makes of arguments, snapshots and results.

use super::*;
use crate::base::error::Code;
use crate::base::exact::{Json, json};
use crate::base::limits::Limits;
use crate::lang::expr::{Context, Scope};
use crate::model::call_error::CallError;

fn contract(edition: &str, rest: &str) -> Arc<Contract> {
    let text = format!("belay_contract: '{edition}'\ntool: t\nreversibility: reversible\neffects: []\n{rest}");
    ContractSet::from_yaml(&text).unwrap().get("t").unwrap().clone()
}

fn undo(rest: &str, args: &Json, result: &Json) -> Result<Undo, String> {
    let mut scope = Scope::new(args, &Json::Null, Context::default(), &Limits::default());
    scope.result = Some(result);
    contract("0.2", rest).build_undo(&scope)
}

#[test]
fn a_pinned_set_reloads_to_the_same_hash() {
    let set = ContractSet::from_yaml(include_str!("../../tests/core/samples/contracts.yaml")).unwrap();
    let mut pinned = PinnedContracts::new(set.pinned().bytes(), set.hash()).unwrap();
    assert_eq!(pinned.all("shop.order").unwrap()[0].key(), "shop.order@1.2.0");
    assert!(pinned.all("shop").unwrap().is_empty());
    assert_eq!(pinned.into_set().unwrap().hash(), set.hash());
    assert_eq!(PinnedContracts::new(b"{}", set.hash()).unwrap_err().code(), Code::LedgerIntegrityError);
}

#[test]
fn undo_calls_follow_when_and_each_in_order() {
    let rules = "undo:
  - { tool: a, each: $result.ids, when: $item != 2, args: { id: $item } }
  - { tool: b, each: $result.gone, when: exists($result.gone) }
  - { tool: c }";
    let calls = undo(rules, &json!({}), &json!({ "ids": [1, 2, 3] })).unwrap().calls;
    let want = json!([{ "tool": "a", "args": { "id": 1 } }, { "tool": "a", "args": { "id": 3 } }, { "tool": "c", "args": {} }]);
    assert_eq!(calls.iter().map(ToolCall::to_json).collect::<Json>(), want);
    assert_eq!(undo(rules, &json!({}), &json!({})).unwrap_err(), "the undo cannot be built: `$result.ids` is missing");
}

#[test]
fn all_that_does_not_need_the_result_is_checked_before_the_call() {
    let contract = contract(
        "0.2",
        "conditions: [$result.ok, $args.soft]\nundo: { tool: u, args: { a: $result.id, b: $args.id } }",
    );
    let check = |args| contract.check_undo(&Scope::new(&args, &Json::Null, Context::default(), &Limits::default()));
    assert_eq!(check(json!({ "soft": true, "id": null })), Ok(()));
    assert_eq!(check(json!({ "soft": true })).unwrap_err(), "the undo cannot be built: `$args.id` is missing");
    assert_eq!(check(json!({ "soft": false, "id": 1 })).unwrap_err(), "the condition `$args.soft` does not hold");
}

#[test]
fn a_verification_passes_only_on_what_it_expects() {
    let absent = "expect: not_found\n  absent_if: contains($error.message, 'no such')";
    let verified = Some(true);
    let unchecked = Some(false);
    let failed = None;
    for (expect, reply, want) in [
        ("", Ok(json!(null)), verified),
        ("", Err(CallError::rejected("no")), failed),
        ("expect: not_found", Err(CallError::rejected("no")), unchecked),
        ("expect: not_found", Err(CallError::rejected("no").with_code(Code::UpstreamNotFound)), verified),
        (absent, Err(CallError::rejected("no such order")), verified),
        (absent, Err(CallError::rejected("out of order")), unchecked),
        (absent, Err(CallError::lost("no such host")), failed),
        ("expect: not_found", Ok(json!([])), verified),
        ("expect: not_found", Ok(json!({ "existed": false })), verified),
        ("expect: not_found", Ok(json!({ "id": 1 })), failed),
        ("expect: { a: 1 }", Ok(json!({ "a": 1.0, "b": 2 })), verified),
        ("expect: { a: null }", Ok(json!({})), failed),
        ("expect: null", Ok(json!(0)), failed),
    ] {
        let rest = format!("undo: {{ tool: u }}\nverification:\n  tool: v\n  {expect}");
        let undo = undo(&rest, &json!({}), &json!({}));
        let verification = Undo::read_back(undo.unwrap().to_json()).unwrap().verification.unwrap();
        let judged = verification.judge(reply.clone(), &contract("0.2", &rest), &Limits::default());
        assert_eq!(judged.ok().map(|it| it == UndoCheck::Verified), want, "{expect} on {reply:?}");
    }
}

#[test]
fn snapshots_are_compared_by_what_the_undo_reads_unless_compare_says_otherwise() {
    for (compare, args, want) in [
        ("", "{}", &["$state.b.at", "$state.b.text"][..]),
        ("", "{ text: $state.b.text }", &["$state.b.text"]),
        ("compare: $snapshot.at", "{ text: $state.b.text }", &["$state.b.at"]),
        ("compare: $snapshot.misspelt", "{}", &["$state.b.at", "$state.b.text"]),
        ("compare: false", "{}", &[]),
    ] {
        let contract =
            contract("0.2", &format!("undo: {{ tool: u, args: {args} }}\ncapture:\n  as: b\n  tool: r\n  {compare}"));
        let old = json!({ "at": 1, "text": "a" });
        let new = json!({ "at": 2, "text": "b" });
        let found = contract.captures[0].differences(&old, &new, &Limits::default());
        assert_eq!(found.iter().map(|difference| &difference.path).collect::<Vec<_>>(), want, "{compare} {args}");
    }
}
