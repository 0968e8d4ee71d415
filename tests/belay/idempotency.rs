//! No call takes effect twice.

use crate::fixture::*;

#[tokio::test(start_paused = true)]
async fn a_repeat_in_any_session_gets_the_recorded_result() {
    let rig = Rig::new().await;
    let first = rig.run(charge(10, "r1")).await;
    pass(24 * 60 * MINUTE).await;
    for session in [rig.session.clone(), rig.elsewhere().start(agent()).await.unwrap()] {
        let repeat = done(session.govern(charge(10, "r1")).await.unwrap());
        assert_eq!((repeat.replayed, &repeat.result), (true, &first.result));
        assert_eq!(refused(session.govern(charge(99, "r1")).await.unwrap()), Code::IdempotencyConflict);
    }
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!((rig.world.count("charge"), rig.world.count("refund")), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_repeat_charges_no_budget() {
    let rig = Rig::with_policy(
        "caps: [{ match: { effect: spend }, max_amount: { value: 20, currency: EUR }, per: session, over: deny }]",
    )
    .await;
    for request in ["r1", "r1", "r2", "r1"] {
        rig.run(charge(10, request)).await;
    }
    assert_eq!(refused(rig.govern(charge(10, "r3")).await), Code::PolicyDenied);
    assert_eq!(rig.world.count("charge"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_key_belongs_to_one_principal_and_tool() {
    let rig = Rig::new().await;
    rig.run(charge(10, "r1")).await;
    let other = rig.governor.start(Principal::new("other-bot").unwrap()).await.unwrap();
    done(other.govern(charge(10, "r1")).await.unwrap());
    rig.run(set("k", 1).idempotency_key("r1")).await;
    assert_eq!((rig.world.count("charge"), rig.world.count("set")), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_key_that_comes_to_nothing_is_no_key() {
    let rig = Rig::new().await;
    for args in [json!({ "amount": 1 }), json!({ "amount": 1, "request": null })] {
        rig.run(Call::new("charge", args.clone())).await;
        rig.run(Call::new("charge", args)).await;
    }
    assert_eq!(rig.world.count("charge"), 4);
}

#[tokio::test(start_paused = true)]
async fn a_call_in_flight_is_awaited_here_and_refused_elsewhere() {
    let rig = Rig::new().await;
    rig.world.quirk("charge", Quirk::Slow(SECOND));
    let first = rig.launch(charge(10, "r1")).await;
    let (near, far) = (rig.governor.start(agent()).await.unwrap(), rig.elsewhere().start(agent()).await.unwrap());
    assert_eq!(refused(far.govern(charge(10, "r1")).await.unwrap()), Code::IdempotencyInProgress);
    assert_eq!(done(near.govern(charge(10, "r1")).await.unwrap()).result, done(first.await.unwrap()).result);
    assert_eq!(rig.world.count("charge"), 1);
}

#[tokio::test(start_paused = true)]
async fn two_processes_that_race_for_a_key_charge_once() {
    let rig = Rig::new().await;
    let far = rig.elsewhere().start(agent()).await.unwrap();
    let _ = tokio::join!(rig.govern(charge(10, "r1")), far.govern(charge(10, "r1")));
    assert_eq!(rig.world.count("charge"), 1);
}

#[tokio::test(start_paused = true)]
async fn like_calls_with_their_own_keys_run_side_by_side_and_leave_no_doubt() {
    let rig = Rig::new().await;
    rig.world.quirk("charge", Quirk::Slow(SECOND));
    let far = rig.elsewhere().start(agent()).await.unwrap();
    let (here, there) = tokio::join!(rig.govern(charge(10, "r1")), far.govern(charge(10, "r2")));
    done(here);
    done(there.unwrap());
    pass(60 * MINUTE).await;
    rig.run(charge(10, "r3")).await;
    assert_eq!(rig.world.count("charge"), 3);
}

#[tokio::test(start_paused = true)]
async fn a_failed_call_frees_its_key() {
    let rig = Rig::new().await;
    for (quirk, code) in [(Quirk::NotSent, Code::UpstreamUnavailable), (Quirk::Reject, Code::UpstreamRejected)] {
        rig.world.quirk("charge", quirk);
        assert_eq!(failed(rig.govern(charge(10, "r1")).await), code);
    }
    rig.world.mend();
    rig.run(charge(20, "r1")).await;
    assert_eq!(rig.world.shop().charges, [20]);
}

#[tokio::test(start_paused = true)]
async fn a_rewound_call_frees_its_key_and_is_new_upstream() {
    let rig = Rig::new().await;
    rig.run(charge(10, "r1")).await;
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    done(rig.elsewhere().start(agent()).await.unwrap().govern(charge(10, "r1")).await.unwrap());
    let shop = rig.world.shop();
    let charges = shop.requests.iter().filter(|request| request.tool() == "charge");
    let keys: Vec<_> = charges.filter_map(|request| request.idempotency_key()).collect();
    assert!(matches!(keys[..], [first, second] if first != second), "{keys:?}");
}

#[tokio::test(start_paused = true)]
async fn a_call_in_doubt_is_refused_under_any_key_and_others_go_on() {
    let rig = Rig::new().await;
    rig.world.quirk("charge", Quirk::LoseAnswer);
    unknown(rig.govern(charge(10, "r1")).await);
    rig.world.mend();
    for session in [rig.session.clone(), rig.elsewhere().start(agent()).await.unwrap()] {
        for request in ["r1", "invented"] {
            assert_eq!(refused(session.govern(charge(10, request)).await.unwrap()), Code::StepIndeterminate);
        }
    }
    rig.run(charge(11, "r2")).await;
    assert_eq!(rig.world.shop().charges, [10, 11]);
}

#[tokio::test(start_paused = true)]
async fn a_crashed_call_is_in_doubt_everywhere_once_its_deadline_has_passed() {
    let rig = Rig::new().await;
    rig.crash_during(charge(10, "r1")).await;
    pass(11 * MINUTE).await;
    let fresh = rig.elsewhere().start(agent()).await.unwrap();
    for request in ["r1", "invented"] {
        assert_eq!(refused(fresh.govern(charge(10, request)).await.unwrap()), Code::StepIndeterminate, "{request}");
    }
    assert_eq!(rig.world.count("charge"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_crashed_call_needs_no_key_to_be_in_doubt() {
    let rig = Rig::new().await;
    rig.crash_during(set("k", 1)).await;
    pass(11 * MINUTE).await;
    assert_eq!(
        refused(rig.elsewhere().start(agent()).await.unwrap().govern(set("k", 1)).await.unwrap()),
        Code::StepIndeterminate
    );
    assert_eq!(rig.world.count("set"), 1);
}

#[tokio::test(start_paused = true)]
async fn many_sessions_can_make_the_same_call_at_once() {
    let rig = Rig::new().await;
    let calls = (0..40)
        .map(async |n| rig.governor.start(agent()).await.unwrap().govern(charge(10, &n.to_string())).await.unwrap());
    for outcome in futures_util::future::join_all(calls).await {
        done(outcome);
    }
    assert_eq!((rig.world.count("charge"), rig.store.scan("doubt/", None, 10).await.unwrap()), (40, Vec::new()));
}
