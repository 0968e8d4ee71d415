//! Callers that stop waiting, processes that die, and the retries that follow.

use belay::{SessionName, Sessions};

use crate::fixture::*;

#[tokio::test(start_paused = true)]
async fn a_dropped_call_is_not_repeated_under_a_new_key() {
    let rig = Rig::new().await;
    rig.world.quirk_once("charge", Quirk::Slow(MINUTE));
    rig.launch(charge(10, "r1")).await.abort();
    assert_eq!(refused(rig.govern(charge(10, "invented")).await), Code::AlreadyApplied);
    assert_eq!(rig.world.shop().charges, [10]);
    rig.run(charge(10, "meant")).await;
}

#[tokio::test(start_paused = true)]
async fn nor_is_one_that_is_dropped_while_its_outcome_is_being_stored() {
    let rig = Rig::new().await;
    rig.store.glitch("step_committed", Glitch::Slow(SECOND), 1);
    rig.launch(charge(10, "r1")).await.abort();
    // The caller of the refusal leaves too, so the next one has still to be told.
    pass(2 * SECOND).await;
    rig.store.glitch("step_failed", Glitch::Slow(SECOND), 1);
    rig.launch(charge(10, "second")).await.abort();
    assert_eq!(refused(rig.govern(charge(10, "third")).await), Code::AlreadyApplied);
    assert_eq!(rig.world.shop().charges, [10]);
}

#[tokio::test(start_paused = true)]
async fn nor_is_one_whose_caller_was_told_that_the_store_is_down() {
    let rig = Rig::new().await;
    rig.crash_during(charge(10, "r1")).await;
    rig.store.mend();
    pass(5 * SECOND).await;
    assert_eq!(refused(rig.govern(charge(10, "invented")).await), Code::AlreadyApplied);
    assert_eq!(rig.world.shop().charges, [10]);
}

#[tokio::test(start_paused = true)]
async fn an_unheard_call_that_was_undone_may_be_made_again() {
    let rig = Rig::new().await;
    done(rig.session.govern_for_client(charge(10, "r1"), || true).await.unwrap());
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    done(rig.governor.start(agent()).await.unwrap().govern(charge(10, "r2")).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_call_in_flight_in_a_dead_process_holds_back_its_repeat() {
    let rig = Rig::new().await;
    rig.crash_during(charge(10, "r1")).await;
    let other = rig.elsewhere().start(agent()).await.unwrap();
    assert_eq!(refused(other.govern(charge(10, "invented")).await.unwrap()), Code::IdempotencyInProgress);
    pass(11 * MINUTE).await;
    assert_eq!(refused(other.govern(charge(10, "invented")).await.unwrap()), Code::StepIndeterminate);
    assert_eq!(rig.world.shop().charges, [10]);
}

#[tokio::test(start_paused = true)]
async fn the_same_call_in_another_live_session_runs_after_the_first() {
    let rig = Rig::new().await;
    for other in [rig.governor.clone(), rig.elsewhere()] {
        rig.world.quirk_once("set", Quirk::Slow(SECOND));
        let first = rig.launch(set("k", 1)).await;
        done(other.start(agent()).await.unwrap().govern(set("k", 1)).await.unwrap());
        assert!(first.is_finished());
    }
    assert_eq!(rig.world.count("set"), 4);
}

#[tokio::test(start_paused = true)]
async fn work_that_has_made_a_call_is_not_run_again_after_a_takeover() {
    let rig = Rig::new().await;
    let (sessions, name) = (Sessions::new(rig.elsewhere()), "order-7".parse::<SessionName>().unwrap());
    let rig = &rig;
    let work = |session: Session| async move {
        done(session.govern(Call::new("charge", json!({ "amount": 10 }))).await?);
        rig.elsewhere().resume(session.id(), agent()).await?;
        session.govern(set("paid", true)).await
    };
    assert_eq!(sessions.with(&agent(), &name, work).await.unwrap_err().code(), Code::SessionTakenOver);
    assert_eq!(rig.world.shop().charges, [10]);
}

#[tokio::test(start_paused = true)]
async fn a_key_lasts_as_long_as_its_step() {
    let rig = Rig::new().await;
    rig.run(charge(10, "r1")).await;
    pass(400 * 24 * 60 * MINUTE).await;
    rig.run(set("k", "a commit lets the store drop what has expired")).await;
    assert!(rig.run(charge(10, "r1")).await.replayed);
    assert_eq!(rig.world.shop().charges, [10]);
}

#[tokio::test(start_paused = true)]
async fn a_key_and_a_doubt_belong_to_the_person_that_the_agent_works_for() {
    let rig = Rig::new().await;
    let start = async |person| rig.governor.start(agent().on_behalf_of(person).unwrap()).await.unwrap();
    let mut ids = Vec::new();
    for session in [start("ana").await, start("ben").await, rig.session.clone(), start("ana").await] {
        ids.push(done(session.govern(charge(10, "order-1")).await.unwrap()).result["id"].clone());
    }
    assert_eq!(ids, [1, 2, 3, 1]);
    assert_eq!(rig.world.keys("charge").into_iter().collect::<std::collections::BTreeSet<_>>().len(), 3);

    rig.world.quirk_once("charge", Quirk::LoseAnswer);
    unknown(start("ana").await.govern(charge(7, "order-2")).await.unwrap());
    done(start("ben").await.govern(charge(7, "order-2")).await.unwrap());
    assert_eq!(refused(start("ana").await.govern(charge(7, "invented")).await.unwrap()), Code::StepIndeterminate);
}

#[tokio::test(start_paused = true)]
async fn a_rejection_holds_in_the_next_session_until_it_expires() {
    let rig = Rig::with_policy("tools: [{ match: '{charge,get}', verdict: pause }]").await;
    for call in [charge(10, "r1"), get("colour")] {
        rig.operator.decide(&rig.park(call).await, Decision::reject().reason("too much")).await.unwrap();
    }
    let asks = rig.governor.start(agent()).await.unwrap();
    assert_eq!(refused(asks.govern(get("colour")).await.unwrap()), Code::ApprovalRejected);
    let allows = rig.elsewhere().start(agent()).await.unwrap();
    let again = allows.govern(charge(10, "invented")).await.unwrap();
    assert!(again.to_string().contains("too much"), "{again}");
    assert_eq!((refused(again), rig.world.count("charge")), (Code::ApprovalRejected, 0));
    pass(31 * MINUTE).await;
    done(allows.govern(charge(10, "r1")).await.unwrap());
}
