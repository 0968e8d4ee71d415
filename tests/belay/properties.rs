//! Random calls against a plain model. The seed is fixed, so every run tries the same cases.

use std::collections::BTreeMap;

use futures_util::future::join_all;
use proptest::collection::vec;
use proptest::strategy::Strategy;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::fixture::*;

fn check<S: Strategy>(strategy: S, property: impl AsyncFn(S::Value)) {
    let config = Config { cases: 32, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::deterministic_rng(RngAlgorithm::ChaCha));
    let run = |case| {
        tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build()
            .unwrap()
            .block_on(property(case));
        Ok(())
    };
    runner.run(&strategy, run).unwrap();
}

const CAPS: &str = "
defaults: { anomaly: { enabled: false } }
caps:
  - { match: { effect: spend }, max_amount: { value: 100, currency: EUR }, per: session, over: deny }
  - { match: { resource: stock }, max_count: 3, per: session, over: deny }
";

#[test]
fn parallel_calls_fill_a_session_cap_and_never_overshoot_it() {
    check(vec(1..60_u64, 1..12), async |amounts| {
        let rig = Rig::with_policy(CAPS).await;
        let charges =
            join_all(amounts.iter().enumerate().map(|(n, amount)| rig.govern(charge(*amount, &n.to_string()))));
        let (outcomes, reads) = tokio::join!(charges, join_all(amounts.iter().map(|_| rig.govern(bare("stock")))));
        let spent: u64 = rig.world.shop().charges.iter().filter_map(Value::as_u64).sum();
        assert!(spent <= 100);
        for (amount, outcome) in amounts.iter().zip(outcomes) {
            assert!(matches!(outcome, Outcome::Done(_)) || spent + amount > 100, "{outcome}");
        }
        assert_eq!(reads.iter().filter(|read| matches!(read, Outcome::Done(_))).count(), amounts.len().min(3));
        rig.assert_sound().await;
    });
}

#[test]
fn any_reversible_calls_rewind_to_any_step_and_then_to_the_start() {
    check((vec((0..3_usize, 0..4_usize, 0..5_u8), 0..12), 0..12_usize), async |(calls, keep)| {
        let rig = Rig::new().await;
        let values = [json!(null), json!(1), json!({ "a": [0.1] }), json!("x".repeat(9_000))];
        let (mut model, mut models) = (BTreeMap::from([("colour", json!("red"))]), vec![start()]);
        for (key, value, luck) in calls {
            let (key, value) = (["colour", "size", ""][key], values[value].clone());
            match luck {
                0 => rig.world.quirk("set", Quirk::Reject),
                _ => drop(model.insert(key, value.clone())),
            }
            let _ = rig.govern(set(key, value)).await;
            rig.world.mend();
            models.push(json!(model));
        }
        assert_eq!(rig.world.entries(), json!(model));
        assert!(rig.rewind(Rewind::all().dry_run()).await.would_fully_rewind());
        for step in [keep % models.len(), 0] {
            assert!(rig.rewind(Rewind::to_step(step as u64)).await.is_fully_rewound());
            assert_eq!(rig.world.entries(), models[step]);
        }
        rig.assert_sound().await;
    });
}
