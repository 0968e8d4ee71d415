//! An error that a tool answers with may have come after its effect.

use belay::CallError;

use crate::fixture::*;

const CAP: &str =
    "caps: [{ match: { effect: spend }, max_amount: { value: 100, currency: EUR }, per: session, over: deny }]";
const CLEAN: &str = "rejected_if: \"contains($error.message, 'declined')\"";
const RECONCILE: &str =
    "reconcile: { tool: find_charge, args: { amount: $args.amount }, applied_if: $result.id != null }";

fn before_effect(text: &str) -> Quirk {
    Quirk::Fail(CallError::tool_error(text))
}

fn after_effect() -> Quirk {
    Quirk::FailAfterwards(CallError::tool_error("ReadTimeout"))
}

#[tokio::test(start_paused = true)]
async fn it_is_unknown_and_keeps_its_key_and_its_share_of_a_cap() {
    let rig = Rig::with_policy(CAP).await;
    rig.world.quirk("charge", after_effect());
    let first = rig.govern(charge(80, "r1")).await;
    assert!(first.to_string().contains("ReadTimeout"), "{first}");
    assert_eq!(unknown(first), Code::StepIndeterminate);
    assert_eq!(refused(rig.govern(charge(80, "r1")).await), Code::PolicyDenied);
    assert_eq!(refused(rig.govern(charge(5, "r1")).await), Code::IdempotencyConflict);
    assert_eq!(rig.world.shop().charges, [80]);
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Indeterminate]);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn its_repeat_waits_for_a_person_who_sees_the_error_whatever_the_policy() {
    for (policy, request) in [("{}", "r1"), ("{}", "invented"), ("{ belay_policy: '0.2', mode: observe }", "r1")] {
        let rig = Rig::with_policy(policy).await;
        rig.world.quirk_once("charge", before_effect("out of order"));
        unknown(rig.govern(charge(10, "r1")).await);
        let other = rig.elsewhere().start(agent()).await.unwrap();
        let Outcome::Pending(pending) = other.govern(charge(10, request)).await.unwrap() else { panic!("it ran") };
        assert!(rig.operator.approval(&pending.approval).await.unwrap().to_string().contains("out of order"));
        assert_eq!(rig.world.count("charge"), 1);

        rig.operator.approve(&pending.approval).await.unwrap();
        done(other.govern(charge(10, request)).await.unwrap());
        let keys = rig.world.keys("charge");
        assert_eq!(keys[0] == keys[1], request == "r1");
        // The person has seen that error, so it holds back no later call.
        rig.run(charge(10, "another")).await;
        assert_eq!(rig.world.shop().charges, [10, 10]);
        rig.assert_sound().await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_approval_covers_one_repeat() {
    let rig = Rig::new().await;
    rig.world.quirk("charge", after_effect());
    unknown(rig.govern(charge(10, "r1")).await);
    rig.operator.approve(&rig.park(charge(10, "r1")).await).await.unwrap();
    unknown(rig.govern(charge(10, "r1")).await);
    rig.park(charge(10, "r1")).await;
    assert_eq!(rig.world.count("charge"), 2);
}

#[tokio::test(start_paused = true)]
async fn it_is_a_failure_if_the_captures_show_no_change() {
    let rig = Rig::new().await;
    rig.world.quirk_once("set", before_effect("no such colour"));
    assert_eq!(failed(rig.govern(set("colour", "blue")).await), Code::UpstreamRejected);
    rig.run(set("colour", "blue")).await;
    rig.world.quirk_once("set", after_effect());
    unknown(rig.govern(set("colour", "green")).await);
    assert_eq!(rig.world.entries(), json!({ "colour": "green" }));
}

#[tokio::test(start_paused = true)]
async fn a_capture_of_something_else_is_no_evidence() {
    let rig = Rig::with_contracts(&[("charge", "capture: { as: colour, tool: get, args: { key: colour } }")], "").await;
    rig.world.quirk_once("charge", after_effect());
    unknown(rig.govern(charge(10, "r1")).await);
    assert!(matches!(rig.govern(charge(10, "r2")).await, Outcome::Pending(_)));
    assert_eq!(rig.world.shop().charges, [10]);
}

#[tokio::test(start_paused = true)]
async fn a_retry_that_spells_a_number_otherwise_is_the_same_call() {
    for [first, second] in [[json!(10), json!(10.0)], [json!(10.0), json!(10)]] {
        let rig = Rig::new().await;
        let call = |amount: Value| Call::new("set", json!({ "key": "size", "value": [amount] }));
        rig.world.quirk_once("set", after_effect());
        unknown(rig.govern(call(first)).await);
        assert!(matches!(rig.govern(call(second)).await, Outcome::Pending(_)));
        assert_eq!(rig.world.count("set"), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn it_is_a_failure_if_the_contract_knows_the_error() {
    let rig = Rig::with_contracts(&[("charge", CLEAN)], "").await;
    rig.world.quirk_once("charge", before_effect("card declined"));
    failed(rig.govern(charge(10, "r1")).await);
    rig.world.quirk_once("charge", after_effect());
    unknown(rig.govern(charge(10, "r1")).await);
    assert_eq!(rig.world.shop().charges, [10]);
    let keys = rig.world.keys("charge");
    assert_eq!(keys[0], keys[1]);
}

#[tokio::test(start_paused = true)]
async fn a_reconcile_read_settles_it_at_once() {
    let rig = Rig::with_contracts(&[("charge", RECONCILE)], "").await;
    rig.world.quirk_once("charge", before_effect("card declined"));
    let declined = rig.govern(charge(10, "r1")).await;
    assert!(declined.to_string().contains("card declined"), "{declined}");
    failed(declined);
    rig.world.quirk_once("charge", after_effect());
    assert!(rig.run(charge(10, "r1")).await.recovered);
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!((rig.world.count("charge"), rig.world.shop().refunds.len()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_reconcile_predicate_on_a_missing_path_settles_nothing() {
    let rig = Rig::with_contracts(&[("charge", &RECONCILE.replace("$result.id", "$result.misspelt"))], "").await;
    rig.world.quirk_once("charge", after_effect());
    unknown(rig.govern(charge(10, "r1")).await);
    rig.park(charge(10, "r1")).await;
    assert_eq!(rig.world.shop().charges, [10]);
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_answers_with_one_is_not_sent_again() {
    let rig = Rig::new().await;
    rig.run(charge(10, "r1")).await;
    rig.world.quirk_once("refund", after_effect());
    for _ in 0..2 {
        assert_eq!(rig.classes(Rewind::all()).await, [Class::Indeterminate]);
        pass(20 * MINUTE).await;
    }
    assert_eq!(rig.world.shop().refunds, [1]);
}

#[tokio::test(start_paused = true)]
async fn an_undo_is_sent_again_with_the_same_key_if_its_error_is_known_to_be_clean() {
    let yaml = include_str!("fixture/contracts.yaml").replace("{ tool: refund,", &format!("{{ tool: refund, {CLEAN},"));
    let rig = Rig::with(|builder| builder.contracts(ContractSet::from_yaml(&yaml).unwrap())).await;
    rig.run(set("colour", "blue")).await;
    rig.run(charge(10, "r1")).await;
    rig.world.quirk_once("refund", before_effect("declined"));
    rig.world.quirk_once("restore", before_effect("the captures show that this did nothing"));
    assert_eq!(rig.classes(Rewind::all().skip_and_continue()).await, [Class::Failed; 2]);
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!((rig.world.entries(), rig.world.count("refund")), (start(), 2));
    let (refunds, restores) = (rig.world.keys("refund"), rig.world.keys("restore"));
    assert!(refunds[0] == refunds[1] && restores[0] == restores[1] && refunds[0] != restores[0]);
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_was_answered_and_did_nothing_gets_a_new_key() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.world.quirk_once("restore", Quirk::Pretend);
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Failed]);
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    let keys = rig.world.keys("restore");
    assert_ne!(keys[0], keys[1]);
}
