//! Contracts with `confirm: true`, and the plan's id as a token.

use belay::PlanId;
use futures_util::future::join_all;

use crate::fixture::*;

fn contracts() -> ContractSet {
    amended(&["set", "mail", "create"].map(|tool| (tool, "confirm: true")), "")
}

async fn rig() -> Rig {
    Rig::with(|it| it.contracts(contracts())).await
}

async fn token(rig: &Rig, call: Call) -> PlanId {
    rig.session.plan(call).await.unwrap().id
}

async fn records(rig: &Rig, prefix: &str) -> usize {
    rig.store.scan(prefix, None, 1_000).await.unwrap().len()
}

/// Makes each call at once, from a host and a session of its own.
async fn race(rig: &Rig, calls: impl Iterator<Item = Call>) -> Vec<Outcome> {
    join_all(calls.map(|call| async move {
        let session = rig.process().contracts(contracts()).build().unwrap().start(agent()).await.unwrap();
        session.govern(call).await.unwrap()
    }))
    .await
}

#[tokio::test(start_paused = true)]
async fn a_token_is_spent_by_its_call_and_by_no_refusal() {
    let (rig, blue) = (rig().await, set("colour", "blue"));
    assert_eq!(refused(rig.govern(blue.clone()).await), Code::ConfirmationRequired);
    assert_eq!(rig.world.shop().requests.len(), 0);
    let id = token(&rig, blue.clone()).await;
    let confirmed = blue.clone().plan(id.clone());

    assert_eq!(refused(rig.govern(set("colour", "green").plan(id)).await), Code::PlanMismatch);
    let stranger = rig.governor.start(Principal::issued("elsewhere", "bot").unwrap()).await.unwrap();
    assert_eq!(refused(stranger.govern(confirmed.clone()).await.unwrap()), Code::PlanExpired);
    let other_contract = rig.elsewhere().start(agent()).await.unwrap();
    assert_eq!(refused(other_contract.govern(confirmed.clone()).await.unwrap()), Code::PlanMismatch);
    rig.world.edit("colour", "pink");
    assert_eq!(refused(rig.govern(confirmed.clone()).await), Code::PlanMismatch);
    rig.world.edit("colour", "red");
    assert_eq!(rig.world.count("set"), 0);

    rig.run(confirmed.clone().idempotency_key("k")).await;
    rig.world.edit("colour", "red");
    assert_eq!(refused(rig.govern(confirmed).await), Code::PlanExpired);
    for repeat in [blue.clone(), blue.plan("never-issued".parse().unwrap())] {
        assert!(rig.run(repeat.idempotency_key("k")).await.replayed);
    }
    assert_eq!(rig.world.count("set"), 1);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn one_token_with_many_keys_gives_one_effect_and_leaves_no_claims() {
    for (tool, call) in [("set", set("colour", "blue")), ("create", Call::new("create", json!({ "key": "k" })))] {
        let rig = rig().await;
        let confirmed = call.clone().plan(token(&rig, call).await);
        let outcomes = race(&rig, (0..32).map(|key| confirmed.clone().idempotency_key(key.to_string()))).await;
        assert_eq!(outcomes.iter().filter(|outcome| matches!(outcome, Outcome::Done(_))).count(), 1);
        assert_eq!(rig.world.count(tool), 1);
        assert_eq!(
            [records(&rig, "key/").await, records(&rig, "doubt/").await, records(&rig, "plan/").await],
            [1, 0, 0]
        );
        rig.assert_sound().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_repeat_that_races_its_own_first_try_is_never_told_to_plan_again() {
    let rig = rig().await;
    let confirmed = set("colour", "blue").plan(token(&rig, set("colour", "blue")).await).idempotency_key("k");
    rig.world.quirk_once("get", Quirk::Slow(SECOND));
    let slow = rig.launch(confirmed.clone()).await;
    for outcome in race(&rig, std::iter::repeat_n(confirmed, 32)).await {
        assert!(matches!(outcome, Outcome::Done(_)) || refused(outcome) == Code::IdempotencyInProgress);
    }
    assert!(done(slow.await.unwrap()).replayed);
    assert_eq!(rig.world.count("set"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_spent_token_whose_answer_was_lost_is_not_told_to_plan_again() {
    let rig = rig().await;
    let confirmed = set("colour", "blue").plan(token(&rig, set("colour", "blue")).await);
    rig.world.quirk("set", Quirk::LoseAnswer);
    unknown(rig.govern(confirmed.clone()).await);
    assert_eq!((refused(rig.govern(confirmed).await), rig.world.count("set")), (Code::StepIndeterminate, 1));
}

#[tokio::test(start_paused = true)]
async fn a_confirmed_call_still_waits_for_a_person_and_its_token_is_stored_nowhere() {
    let rig = rig().await;
    let id = token(&rig, mail(&["a"])).await;
    let confirmed = mail(&["a"]).plan(id.clone()).request_id("r".parse().unwrap());
    assert_eq!(refused(rig.govern(mail(&["b"]).plan(id.clone())).await), Code::PlanMismatch);
    let approval = rig.park(confirmed.clone()).await;
    pass(25 * MINUTE).await;
    assert_eq!(rig.park(confirmed.clone()).await, approval);
    let mut stored = String::new();
    for (key, record) in rig.store.scan("", None, 1_000).await.unwrap() {
        stored += &format!("{key} {}", String::from_utf8_lossy(&record.value));
    }
    rig.operator.approve(&approval).await.unwrap();

    let hashed = rig.operator.approval(&approval).await.unwrap().plan.id;
    assert_eq!(refused(rig.govern(mail(&["a"]).plan(hashed.clone())).await), Code::PlanExpired);
    assert_eq!(refused(rig.govern(mail(&["a"])).await), Code::ConfirmationRequired);
    assert_eq!(rig.world.count("mail"), 0);
    rig.run(confirmed.clone()).await;
    assert_eq!((refused(rig.govern(confirmed).await), rig.world.count("mail")), (Code::PlanExpired, 1));

    assert!(stored.contains("plan/") && stored.contains(hashed.as_str()));
    stored += &json!(rig.events().await).to_string();
    assert!(id.as_str().len() == 64 && !stored.contains(&id.as_str()[..16]));
    assert!(rig.stored("plan_created").await.iter().all(|plan| plan["plan_id"] == hashed.as_str()));
    rig.assert_sound().await;
}
