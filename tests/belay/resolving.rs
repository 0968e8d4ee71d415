//! Indeterminate steps that a person settles.

use crate::fixture::*;

async fn resolve(rig: &Rig, resolution: Resolution) -> Result<(), belay::Error> {
    rig.elsewhere().operator(person()).resolve(rig.session.id(), 1, resolution).await
}

#[tokio::test(start_paused = true)]
async fn a_step_resolved_as_applied_is_undone_with_the_given_result() {
    let rig = Rig::new().await;
    rig.world.quirk_once("charge", Quirk::LoseAnswer);
    unknown(rig.govern(charge(10, "r1")).await);
    assert!(resolve(&rig, Resolution::applied()).await.unwrap_err().to_string().contains("built from its result"));
    resolve(&rig, Resolution::applied().with_result(json!({ "id": 1 })).reason("on the statement")).await.unwrap();
    let word = json!({ "applied": true, "by": "dana", "means": "operator", "reason": "on the statement" });
    assert_eq!(rig.stored("step_resolved").await, [word]);
    assert!(rig.run(charge(10, "r1")).await.replayed);
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!((rig.world.count("charge"), rig.world.shop().refunds.clone()), (1, vec![json!(1)]));
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_step_resolved_as_not_applied_gives_back_its_key_and_budget() {
    let budget =
        "caps: [{ match: { effect: spend }, max_amount: { value: 10, currency: EUR }, per: session, over: deny }]";
    let rig = Rig::with_policy(budget).await;
    rig.world.quirk_once("charge", Quirk::LoseRequest);
    unknown(rig.govern(charge(10, "r1")).await);
    assert_eq!(refused(rig.govern(charge(5, "r2")).await), Code::PolicyDenied);
    resolve(&rig, Resolution::not_applied()).await.unwrap();
    assert_eq!(resolve(&rig, Resolution::applied()).await.unwrap_err().code(), Code::InvalidRequest);
    rig.run(charge(10, "r1")).await;
    assert_eq!(rig.world.shop().charges, [10]);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn neither_the_agent_nor_anyone_during_the_call_may_resolve_it() {
    let rig = Rig::new().await;
    rig.crash_during(set("colour", "blue")).await;
    assert!(resolve(&rig, Resolution::not_applied()).await.unwrap_err().to_string().contains("may be running"));
    pass(11 * MINUTE).await;
    let own_word = rig.elsewhere().operator(agent()).resolve(rig.session.id(), 1, Resolution::not_applied()).await;
    assert_eq!(own_word.unwrap_err().code(), Code::AuthorizationFailed);
    assert_eq!(rig.stored("step_resolved").await.len(), 0);
    resolve(&rig, Resolution::applied()).await.unwrap();
    assert_eq!(rig.stored("step_committed").await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_comes_after_a_wrong_word_is_still_recorded() {
    let rig = Rig::new().await;
    rig.world.quirk_once("charge", Quirk::Slow(12 * MINUTE));
    unknown(rig.govern(charge(10, "r1")).await);
    resolve(&rig, Resolution::not_applied()).await.unwrap();
    pass(3 * MINUTE).await;
    assert_eq!(refused(rig.govern(charge(10, "invented")).await), Code::AlreadyApplied);
    assert!(rig.run(charge(10, "r1")).await.replayed);
    assert_eq!(rig.world.shop().charges, [10]);
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Compensated]);
    assert_eq!(rig.world.shop().refunds, [1]);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_retried_call_that_answers_after_a_wrong_word_is_undone() {
    let rig = Rig::with_contracts(&[("charge", "retry: { max_attempts: 3 }")], "").await;
    rig.world.quirk_once("charge", Quirk::NotSent);
    rig.world.quirk_once("charge", Quirk::Slow(MINUTE));
    let call = rig.launch(charge(10, "r1")).await;
    pass(10 * SECOND).await;
    drop(rig.elsewhere().resume(rig.session.id(), agent()).await.unwrap());
    resolve(&rig, Resolution::not_applied()).await.unwrap();
    assert!(matches!(call.await.unwrap(), Outcome::Done(_)));
    assert_eq!(rig.stored("call_retried").await.len(), 1);

    assert_eq!(rig.classes(Rewind::all()).await, [Class::Compensated]);
    assert_eq!(rig.world.shop().refunds, [1]);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn of_two_people_who_resolve_at_once_one_is_heard() {
    let rig = Rig::new().await;
    rig.world.quirk_once("set", Quirk::LoseAnswer);
    unknown(rig.govern(set("colour", "blue")).await);
    let words = tokio::join!(resolve(&rig, Resolution::applied()), resolve(&rig, Resolution::not_applied()));
    let stored = rig.stored("step_resolved").await;
    assert_eq!((stored.len(), &stored[0]["applied"]), (1, &json!(words.0.is_ok())));
    assert_ne!(words.0.is_ok(), words.1.is_ok());
}
