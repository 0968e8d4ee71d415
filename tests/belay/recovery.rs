//! Lost answers that a contract settles: by its `reconcile` read, or by sending the call again.

use crate::fixture::*;

const FIND_CHARGE: (&str, &str) =
    ("charge", "reconcile: { tool: find_charge, args: { amount: $args.amount }, applied_if: $result.id != null }");
const FIND_VALUE: (&str, &str) =
    ("set", "reconcile: { tool: get, args: { key: $args.key }, applied_if: $result.value == $args.value }");

async fn deduplicating() -> Rig {
    let rig = Rig::with_contracts(&[("charge", "idempotent: true")], "").await;
    rig.world.shop().answers = Some(Default::default());
    rig
}

async fn unsettled(rig: &Rig) -> Vec<u64> {
    rig.elsewhere().operator(person()).recover(rig.session.id()).await.unwrap().unsettled
}

#[tokio::test(start_paused = true)]
async fn a_lost_answer_is_reconciled_before_the_caller_hears_of_it() {
    let rig = Rig::with_contracts(&[FIND_CHARGE], "").await;
    rig.world.quirk("charge", Quirk::LoseAnswer);
    let first = rig.run(charge(10, "r1")).await;
    assert_eq!((first.result, first.recovered, first.replayed), (json!({ "id": 1 }), true, false));
    assert!(rig.run(charge(10, "r1")).await.recovered);
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!((rig.world.count("charge"), rig.world.shop().refunds.clone()), (1, vec![json!(1)]));
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn not_applied_is_believed_only_after_the_deadline() {
    let rig = Rig::with_contracts(&[FIND_CHARGE], "").await;
    rig.world.quirk_once("charge", Quirk::LoseRequest);
    unknown(rig.govern(charge(10, "r1")).await);
    pass(10 * MINUTE).await;
    assert_eq!(refused(rig.govern(charge(10, "r1")).await), Code::StepIndeterminate);
    pass(2 * SECOND).await;
    assert!(!rig.run(charge(10, "r1")).await.replayed);
    assert_eq!(rig.world.shop().charges, [10]);
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Compensated]);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_still_running_is_not_taken_for_not_applied() {
    let rig = Rig::with_contracts(&[FIND_CHARGE], "").await;
    rig.world.quirk("charge", Quirk::Slow(15 * MINUTE));
    rig.world.quirk("find_charge", Quirk::Answer(json!({ "id": null })));
    unknown(rig.govern(charge(10, "r1")).await);
    pass(MINUTE).await;
    assert_eq!(unsettled(&rig).await, [1]);
    pass(5 * MINUTE).await;
    assert_eq!(rig.stored("step_failed").await.len(), 0);
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Compensated]);
}

#[tokio::test(start_paused = true)]
async fn a_reconcile_read_that_fails_or_is_contradicted_settles_nothing() {
    let rig = Rig::with_contracts(&[FIND_CHARGE, FIND_VALUE], "").await;
    rig.world.quirk("charge", Quirk::LoseAnswer);
    rig.world.quirk("find_charge", Quirk::Reject);
    unknown(rig.govern(charge(10, "r1")).await);
    rig.crash_during(set("colour", "blue")).await;
    rig.world.edit("colour", "green");
    pass(11 * MINUTE).await;
    assert_eq!(unsettled(&rig).await, [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_resume_settles_a_crashed_step_and_a_retry_with_a_new_key_is_told_once() {
    let rig = Rig::with_contracts(&[FIND_CHARGE], "").await;
    rig.crash_during(charge(10, "r1")).await;
    // The other process has no reconcile in its own contracts, and uses the session's.
    let resumed = rig.elsewhere().resume(rig.session.id(), agent()).await.unwrap();
    assert_eq!(refused(resumed.govern(charge(10, "r2")).await.unwrap()), Code::AlreadyApplied);
    assert_eq!(rig.world.shop().charges, [10]);
    done(resumed.govern(charge(10, "r2")).await.unwrap());
    assert_eq!(rig.world.shop().charges, [10, 10]);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_rewind_reconciles_and_then_undoes_and_frees_the_call() {
    let rig = Rig::with_contracts(&[FIND_VALUE], "").await;
    rig.crash_during(set("colour", "blue")).await;
    let other = rig.elsewhere();
    assert!(other.operator(person()).rewind(rig.session.id(), Rewind::all()).await.unwrap().is_fully_rewound());
    assert_eq!(rig.world.entries(), start());
    done(other.start(agent()).await.unwrap().govern(set("colour", "blue")).await.unwrap());
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_step_that_is_settled_long_afterwards_is_undone_only_by_force() {
    let rig =
        Rig::with_contracts(&[("set", &FIND_VALUE.1.replace("$result.value == $args.value", "$result.existed"))], "")
            .await;
    rig.crash_during(set("size", 1)).await;
    pass(60 * MINUTE).await;
    rig.world.edit("size", 2);
    let operator = rig.elsewhere().operator(person());
    assert_eq!(classes(&operator.rewind(rig.session.id(), Rewind::all()).await.unwrap()), [Class::Conflict]);
    assert_eq!(rig.world.entries()["size"], 2);
    assert!(operator.rewind(rig.session.id(), Rewind::all().force()).await.unwrap().is_fully_rewound());
    assert_eq!(rig.world.entries(), start());
}

#[tokio::test(start_paused = true)]
async fn an_idempotent_call_is_sent_again_with_the_same_key_after_a_durable_intent() {
    for quirk in [Quirk::LoseAnswer, Quirk::LoseRequest] {
        let rig = deduplicating().await;
        rig.world.quirk_once("charge", quirk);
        assert_eq!(rig.run(charge(10, "r1")).await.result, json!({ "id": 1 }));
        assert_eq!((rig.world.count("charge"), rig.world.shop().charges.len()), (2, 1));
        assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
        rig.assert_sound().await;
    }
    let rig = deduplicating().await;
    rig.world.quirk_once("charge", Quirk::LoseRequest);
    rig.store.glitch("step_resent", Glitch::Fail, ALWAYS);
    unknown(rig.govern(charge(10, "r1")).await);
    assert_eq!(rig.world.count("charge"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_resend_that_fails_settles_nothing_and_resends_end() {
    for quirk in [Quirk::Reject, Quirk::NotSent, Quirk::LoseAnswer] {
        let rig = deduplicating().await;
        rig.world.quirk_once("charge", Quirk::LoseAnswer);
        rig.world.quirk("charge", quirk);
        unknown(rig.govern(charge(10, "r1")).await);
        for _ in 0..5 {
            assert_eq!(unsettled(&rig).await, [1]);
        }
        assert_eq!((rig.stored("step_resent").await.len(), rig.stored("step_failed").await.len()), (3, 0));
        assert_eq!(rig.world.shop().charges, [10]);
    }
}

#[tokio::test(start_paused = true)]
async fn the_first_sending_s_late_failure_does_not_speak_for_a_resend() {
    let rig = deduplicating().await;
    rig.world.quirk_once("charge", Quirk::RejectSlowly(MINUTE));
    rig.world.quirk_once("charge", Quirk::LoseAnswer);
    let first = rig.launch(charge(10, "r1")).await;
    rig.elsewhere().resume(rig.session.id(), agent()).await.unwrap();
    unknown(first.await.unwrap());
    assert_eq!(rig.stored("step_failed").await.len(), 0);
    assert_eq!(rig.world.shop().charges, [10]);
}

#[tokio::test(start_paused = true)]
async fn nothing_is_sent_again_unasked_over_later_work_or_after_a_rewind_or_a_day() {
    for case in ["later step", "someone's edit", "rewind", "day"] {
        let rig = Rig::with_contracts(&[("set", "idempotent: true")], "").await;
        rig.world.quirk_once("set", Quirk::LoseRequest);
        rig.world.quirk_once("set", Quirk::NotSent);
        unknown(rig.govern(set("colour", "blue")).await);
        pass(11 * MINUTE).await;
        match case {
            "later step" => drop(rig.run(set("size", 1)).await),
            "someone's edit" => rig.world.edit("colour", "green"),
            "rewind" => drop(rig.rewind(Rewind::all()).await),
            _ => pass(24 * 60 * MINUTE).await,
        }
        assert_eq!(unsettled(&rig).await, [1], "{case}");
        assert_ne!(rig.world.entries()["colour"], "blue", "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_agent_s_repeat_sends_its_call_again_as_the_same_step() {
    let rig = Rig::with_contracts(&[("set", "idempotent: true")], "").await;
    rig.world.quirk_once("set", Quirk::LoseRequest);
    rig.world.quirk_once("set", Quirk::NotSent);
    unknown(rig.govern(set("colour", "blue")).await);
    rig.run(set("size", 1)).await;
    assert_eq!(rig.run(set("colour", "blue")).await.step, 1);
    assert_eq!(rig.world.entries(), json!({ "colour": "blue", "size": 1 }));
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!(rig.world.entries(), start());
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_call_is_not_sent_once_its_deadline_has_passed() {
    let rig = Rig::with_contracts(&[("charge", "timeout_ms: 1000")], "").await;
    rig.store.glitch("step_journaled", Glitch::Slow(2 * SECOND), 1);
    assert_eq!(failed(rig.govern(charge(10, "r1")).await), Code::UpstreamUnavailable);
    assert_eq!(rig.world.count("charge"), 0);
}

#[tokio::test(start_paused = true)]
async fn what_a_failed_resend_saw_is_not_taken_for_the_step_s_work() {
    let rig = Rig::with_contracts(&[("set", "idempotent: true")], "").await;
    rig.world.quirk_once("set", Quirk::LoseAnswer);
    rig.world.quirk_once("set", Quirk::NotSent);
    unknown(rig.govern(set("colour", "blue")).await);
    rig.world.edit("colour", "mauve");
    rig.world.quirk_once("set", Quirk::Reject);
    unknown(rig.govern(set("colour", "blue")).await);
    pass(11 * MINUTE).await;
    rig.operator.resolve(rig.session.id(), 1, Resolution::applied()).await.unwrap();
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Conflict]);
    assert_eq!(rig.world.entries(), json!({ "colour": "mauve" }));
}

#[tokio::test(start_paused = true)]
async fn a_call_under_another_key_is_never_answered_with_the_outcome_of_the_one_in_doubt() {
    for (addition, code) in
        [(FIND_CHARGE, Code::AlreadyApplied), (("charge", "idempotent: true"), Code::StepIndeterminate)]
    {
        let rig = Rig::with_contracts(&[addition], "").await;
        rig.world.quirk_once("charge", Quirk::LoseAnswer);
        rig.world.quirk("charge", Quirk::NotSent);
        rig.world.quirk_once("find_charge", Quirk::NotSent);
        unknown(rig.govern(charge(10, "order-a")).await);
        rig.world.mend();
        assert_eq!(refused(rig.govern(charge(10, "order-b")).await), code);
        assert_eq!(rig.world.count("charge"), 1);
    }
}
