//! Token buckets, in one process and in the store.

use crate::fixture::*;

#[tokio::test(start_paused = true)]
async fn a_limit_comes_before_all_else_and_says_how_long_to_wait() {
    let rig = Rig::with_policy("rate_limits: [{ calls: 2, every: 1m }]").await;
    assert_eq!(refused(rig.govern(bare("invented")).await), Code::ContractMissing);
    rig.session.plan(set("colour", "blue")).await.unwrap();
    let requests = rig.world.shop().requests.len();
    let deep = (0..100_000).fold(Value::Null, |inner, _| Value::Array(vec![inner]));
    for call in [set("colour", "blue"), bare("set"), bare("invented"), Call::new("set", deep)] {
        let told = rig.govern(call).await.to_json();
        assert_eq!(
            json!([told["code"], told["retry_after_ms"], told["retryable"]]),
            json!(["rate_limited", 30_000, true])
        );
    }
    assert_eq!(rig.session.plan(get("colour")).await.unwrap_err().code(), Code::RateLimited);
    assert_eq!(rig.world.shop().requests.len(), requests);
    pass(30 * SECOND).await;
    rig.run(set("colour", "blue")).await;
}

#[tokio::test(start_paused = true)]
async fn buckets_are_kept_apart_as_the_rule_says() {
    for (rule, expected) in [
        ("per: principal", [true, false, true, false]),
        ("per: tool", [true, true, false, false]),
        ("per: principal_and_tool", [true, true, true, false]),
        ("per: all", [true, false, false, false]),
        ("match: 'st*', per: all", [true, true, true, true]),
        ("principal: 'b*', per: all", [true, false, true, false]),
    ] {
        let rig = Rig::with_policy(&format!("rate_limits: [{{ calls: 1, every: 1h, {rule} }}]")).await;
        let other = rig.governor.start(Principal::new("other").unwrap()).await.unwrap();
        let calls =
            [(&rig.session, get("a")), (&rig.session, bare("stock")), (&other, get("a")), (&rig.session, get("a"))];
        for ((session, call), runs) in calls.into_iter().zip(expected) {
            let before = rig.world.shop().requests.len();
            drop(session.govern(call).await.unwrap());
            assert_eq!(rig.world.shop().requests.len() > before, runs, "{rule}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_one_bucket_refuses_takes_nothing_from_another() {
    for shared in [false, true] {
        let yaml = format!(
            "rate_limits: [{{ calls: 3, every: 1h }}, {{ match: stock, calls: 1, every: 1h, shared: {shared} }}]"
        );
        let rig = Rig::with_policy(&yaml).await;
        for call in [bare("stock"), bare("stock"), bare("stock"), get("a"), get("a"), get("a")] {
            drop(rig.govern(call).await);
        }
        assert_eq!((rig.world.count("stock"), rig.world.count("get")), (1, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_costs_one_counted_event_a_second() {
    for shared in [false, true] {
        let rig = Rig::with_policy(&format!("rate_limits: [{{ calls: 1, every: 1h, shared: {shared} }}]")).await;
        rig.run(get("a")).await;
        let before = {
            let switches = rig.store.switches();
            (switches.commits, switches.record_reads)
        };
        for _ in 0..250 {
            assert_eq!(refused(rig.govern(get("a")).await), Code::RateLimited);
            assert_eq!(rig.session.plan(get("a")).await.unwrap_err().code(), Code::RateLimited);
            pass(SECOND / 100).await;
        }
        pass(MINUTE).await;
        let counts = rig.stored("calls_throttled").await;
        assert_eq!((counts.len(), counts.iter().map(|event| event["count"].as_u64().unwrap()).sum::<u64>()), (4, 500));
        assert_eq!(rig.store.switches().commits - before.0, 4);
        assert_eq!(rig.store.switches().record_reads - before.1, usize::from(shared));
        rig.assert_sound().await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn thirty_two_workers_get_exactly_the_tokens_that_there_are() {
    for (shared, processes, expected) in [(false, 1, 20), (false, 4, 80), (true, 4, 20)] {
        let (rig, yaml) =
            (Rig::new().await, format!("rate_limits: [{{ calls: 1, every: 1d, burst: 20, shared: {shared} }}]"));
        let governors: Vec<_> = (0..processes).map(|_| rig.process().policy(policy(&yaml)).build().unwrap()).collect();
        let workers = governors.into_iter().cycle().take(32).map(|governor| {
            tokio::spawn(async move {
                let session = governor.start(agent()).await.unwrap();
                for _ in 0..4 {
                    drop(session.govern(get("a")).await.unwrap());
                }
            })
        });
        for worker in workers.collect::<Vec<_>>() {
            worker.await.unwrap();
        }
        assert_eq!(rig.world.count("get"), expected, "shared: {shared}");
    }
}
