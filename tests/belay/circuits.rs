//! Circuit breakers, and what they must never hold back.

use std::time::Duration;

use crate::fixture::*;

async fn trip(rig: &Rig) {
    rig.world.quirk_once("stock", Quirk::LoseRequest);
    assert_eq!(failed(rig.govern(bare("stock")).await), Code::UpstreamUnavailable);
}

#[tokio::test(start_paused = true)]
async fn failures_in_a_row_open_one_tools_circuit_until_a_probe_succeeds() {
    let rig = Rig::with_policy("circuits: [{ match: '*', failures: 2 }]").await;
    trip(&rig).await;
    rig.run(bare("stock")).await;
    trip(&rig).await;
    rig.world.quirk_once("stock", Quirk::Reject);
    assert_eq!(failed(rig.govern(bare("stock")).await), Code::UpstreamRejected);
    trip(&rig).await;
    pass(10 * SECOND).await;
    let told = rig.govern(bare("stock")).await.to_json();
    assert_eq!(
        json!([told["status"], told["code"], told["retry_after_ms"]]),
        json!(["refused", "circuit_open", 20_000])
    );
    assert_eq!(rig.world.count("stock"), 5);
    rig.run(get("colour")).await;

    pass(20 * SECOND).await;
    trip(&rig).await;
    assert_eq!(refused(rig.govern(bare("stock")).await), Code::CircuitOpen);
    pass(30 * SECOND).await;
    rig.run(bare("stock")).await;
    trip(&rig).await;
    rig.run(bare("stock")).await;
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_spends_no_key_approval_or_budget() {
    let rig = Rig::with_policy(
        "circuits: [{ match: '*', group: shop, failures: 1 }]
caps: [{ match: { effect: send }, max_recipients: 1, per: identity, window: 1d, over: deny }]",
    )
    .await;
    let call = mail(&["ann"]).idempotency_key("k");
    let approval = rig.park(call.clone()).await;
    rig.operator.approve(&approval).await.unwrap();
    trip(&rig).await;
    assert_eq!(refused(rig.govern(call.clone()).await), Code::CircuitOpen);
    assert_eq!(refused(rig.govern(set("colour", "blue")).await), Code::CircuitOpen);
    assert_eq!((rig.stored("step_journaled").await.len(), rig.world.shop().requests.len()), (0, 1));
    pass(30 * SECOND).await;
    rig.run(call).await;
    assert_eq!(rig.world.shop().mails.len(), 1);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn captures_that_work_do_not_hide_mutations_that_fail() {
    let rig = Rig::with_policy("circuits: [{ match: '*', group: shop, failures: 2 }]").await;
    rig.world.quirk("set", Quirk::NotSent);
    for _ in 0..2 {
        assert_eq!(failed(rig.govern(set("colour", "blue")).await), Code::UpstreamUnavailable);
    }
    assert_eq!(refused(rig.govern(set("colour", "blue")).await), Code::CircuitOpen);
    rig.world.mend();
    pass(30 * SECOND).await;
    rig.run(set("colour", "blue")).await;
}

#[tokio::test(start_paused = true)]
async fn a_circuit_that_opens_ends_the_retries() {
    let contracts = amended(&[("stock", "retry: { max_attempts: 9 }"), ("charge", "retry: { max_attempts: 9 }")], "");
    let circuits = policy("circuits: [{ match: '*', failures: 2 }]");
    let rig = Rig::with(|builder| builder.contracts(contracts).policy(circuits)).await;
    for (tool, call, code) in
        [("stock", bare("stock"), Code::CircuitOpen), ("charge", charge(5, "a"), Code::UpstreamUnavailable)]
    {
        rig.world.quirk(tool, Quirk::Fail(belay::CallError::not_sent("refused")));
        assert_eq!((failed(rig.govern(call).await), rig.world.count(tool)), (code, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_is_cancelled_or_hangs_gives_up_its_place() {
    for cancelled in [true, false] {
        let rig = Rig::with_policy("circuits: [{ match: stock, failures: 1 }]").await;
        trip(&rig).await;
        pass(30 * SECOND).await;
        rig.world.quirk_once("stock", Quirk::Slow(5 * MINUTE));
        let probe = rig.launch(bare("stock")).await;
        assert_eq!(rig.govern(bare("stock")).await.to_json()["retry_after_ms"], 1_000);
        if cancelled {
            probe.abort();
        }
        pass(if cancelled { Duration::from_millis(1) } else { 30 * SECOND }).await;
        rig.run(bare("stock")).await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn of_thirty_two_workers_only_the_probes_get_through() {
    let seconds = std::sync::Arc::new(std::sync::Mutex::new(1_000));
    let clock = seconds.clone();
    let clock = move || Timestamp::from_micros(*clock.lock().unwrap() * 1_000_000);
    let rig =
        Rig::with(|it| it.policy(policy("circuits: [{ match: stock, failures: 1, probes: 3 }]")).clock(clock)).await;
    trip(&rig).await;
    *seconds.lock().unwrap() += 30;
    rig.world.quirk("stock", Quirk::Slow(60 * MINUTE));
    let mut workers = tokio::task::JoinSet::new();
    for governor in vec![rig.governor.clone(); 32] {
        workers.spawn(async move { governor.start(agent()).await.unwrap().govern(bare("stock")).await.unwrap() });
    }
    while rig.world.count("stock") - 1 < workers.len() {
        if let Ok(joined) = tokio::time::timeout(SECOND / 100, workers.join_next()).await {
            assert_eq!(refused(joined.unwrap().unwrap()), Code::CircuitOpen);
        }
    }
    assert_eq!(rig.world.count("stock") - 1, 3);
}

#[tokio::test(start_paused = true)]
async fn neither_a_circuit_nor_a_limit_starves_a_reconcile_read_or_an_undo() {
    let reconcile = "reconcile: { tool: find_charge, args: { amount: $args.amount }, applied_if: $result.id != null }";
    let strict =
        policy("{ circuits: [{ match: '*', group: shop, failures: 1 }], rate_limits: [{ calls: 3, every: 1d }] }");
    let rig = Rig::with(|builder| builder.contracts(amended(&[("charge", reconcile)], "")).policy(strict)).await;
    rig.run(set("colour", "blue")).await;
    rig.world.quirk_once("charge", Quirk::LoseAnswer);
    assert!(rig.run(charge(5, "a")).await.recovered);
    assert_eq!(refused(rig.govern(get("colour")).await), Code::CircuitOpen);
    assert_eq!(refused(rig.govern(get("colour")).await), Code::RateLimited);
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!((rig.world.entries(), rig.world.shop().refunds.len()), (start(), 1));
}
