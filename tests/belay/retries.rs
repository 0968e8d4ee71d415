//! One deadline for a call, and retries of what is safe to repeat.

use std::time::Duration;

use belay::CallError;
use tokio::time::Instant;

use crate::fixture::*;

const RETRY: &str = "retry: { max_attempts: 3 }";

fn busy(wait: Duration) -> Quirk {
    Quirk::Fail(
        CallError::rejected("busy").with_code(Code::UpstreamRateLimited).with_status(429).with_retry_after(wait),
    )
}

fn unsent(wait: Duration) -> Quirk {
    Quirk::Fail(CallError::not_sent("refused").with_retry_after(wait))
}

#[tokio::test(start_paused = true)]
async fn a_read_is_tried_again_after_the_wait_that_was_asked_for() {
    let (rig, began) = (Rig::with_contracts(&[("stock", RETRY)], "").await, Instant::now());
    rig.world.quirk_once("stock", busy(7 * SECOND));
    rig.world.quirk_once("stock", Quirk::LoseRequest);
    assert_eq!(rig.run(bare("stock")).await.result, 12);
    assert_eq!((rig.world.count("stock"), began.elapsed().as_secs()), (3, 7));
    let attempts = &rig.stored("call_retried").await[0]["attempts"];
    let first = json!({ "code": "upstream_rate_limited", "pause_ms": 7000, "tool": "stock", "upstream_status": 429 });
    assert_eq!((&attempts[0], &attempts[1]["code"]), (&first, &json!("upstream_unavailable")));
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn only_a_passing_failure_is_retried_and_only_so_often() {
    let refusal = CallError::not_sent("private address").with_code(Code::OutboundTargetRejected);
    for (quirk, code, calls) in [
        (Quirk::LoseRequest, Code::UpstreamUnavailable, 3),
        (Quirk::Reject, Code::UpstreamRejected, 1),
        (Quirk::Fail(refusal), Code::OutboundTargetRejected, 1),
        (Quirk::Answer(json!("many")), Code::OutputValidationFailed, 1),
        (busy(60 * MINUTE), Code::DeadlineExceeded, 1),
    ] {
        let rig = Rig::with_contracts(&[("stock", RETRY)], "").await;
        rig.world.quirk("stock", quirk);
        assert_eq!((failed(rig.govern(bare("stock")).await), rig.world.count("stock")), (code, calls));
    }
}

#[tokio::test(start_paused = true)]
async fn captures_pauses_and_the_call_share_one_deadline() {
    let rig = Rig::with_contracts(&[("set", RETRY), ("set", "timeout_ms: 10000")], "").await;
    rig.world.quirk_once("get", busy(2 * SECOND));
    rig.world.quirk_once("get", Quirk::Slow(4 * SECOND));
    rig.world.quirk("set", Quirk::Slow(5 * SECOND));
    let began = Instant::now();
    assert_eq!(unknown(rig.govern(set("colour", "blue")).await), Code::StepIndeterminate);
    assert_eq!(began.elapsed().as_secs(), 10);
    assert_eq!(rig.stored("step_journaled").await[0]["deadline"], "2027-01-15T08:00:10.000000+00:00");
    pass(MINUTE).await;
    assert_eq!(rig.stored("call_retried").await.len(), 1);
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!(rig.world.entries(), start());
}

#[tokio::test(start_paused = true)]
async fn a_call_whose_captures_use_up_its_time_gets_no_intent() {
    let rig = Rig::with_contracts(&[("set", "timeout_ms: 4000")], "").await;
    rig.world.quirk_once("get", Quirk::Slow(4 * SECOND));
    let call = set("colour", "blue").idempotency_key("k");
    assert_eq!(refused(rig.govern(call.clone()).await), Code::DeadlineExceeded);
    assert_eq!((rig.world.count("set"), rig.stored("step_journaled").await.len()), (0, 0));
    assert!(!rig.run(call).await.replayed);
}

#[tokio::test(start_paused = true)]
async fn a_mutation_that_never_left_is_sent_again_on_its_one_intent() {
    let rig = Rig::with_contracts(&[("charge", RETRY)], "").await;
    (0..2).for_each(|_| rig.world.quirk_once("charge", Quirk::NotSent));
    rig.run(charge(5, "a")).await;
    assert_eq!((rig.stored("step_journaled").await.len(), rig.world.shop().charges.len()), (1, 1));
    assert_eq!(rig.stored("call_retried").await[0]["attempts"].as_array().unwrap().len(), 2);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_mutation_that_may_have_arrived_is_not_retried() {
    for (quirk, status) in [(Quirk::LoseAnswer, "unknown"), (Quirk::Panic, "unknown"), (busy(SECOND), "failed")] {
        let rig = Rig::with_contracts(&[("charge", RETRY)], "").await;
        rig.world.quirk_once("charge", Quirk::NotSent);
        rig.world.quirk_once("charge", quirk);
        assert_eq!(rig.govern(charge(5, "a")).await.to_json()["status"], status);
        assert_eq!(rig.world.count("charge"), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_idempotent_call_gets_an_intent_for_each_resend_within_its_deadline() {
    let rig =
        Rig::with_contracts(&[("charge", "retry: { max_attempts: 6 }"), ("charge", "idempotent: true")], "").await;
    rig.world.shop().answers = Some(Default::default());
    (0..5).for_each(|_| rig.world.quirk_once("charge", Quirk::LoseAnswer));
    rig.run(charge(5, "a")).await;
    assert_eq!((rig.world.count("charge"), rig.world.shop().charges.len()), (6, 1));
    let deadline = json!({ "deadline": rig.stored("step_journaled").await[0]["deadline"] });
    assert_eq!(rig.stored("step_resent").await, vec![deadline; 5]);

    rig.world.quirk("charge", Quirk::LoseRequest);
    assert_eq!(unknown(rig.govern(charge(6, "b")).await), Code::StepIndeterminate);
    assert_eq!(rig.world.count("charge"), 12);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn no_retry_follows_a_halt_a_takeover_or_a_rewind_elsewhere() {
    for intervention in 0..3 {
        let rig = Rig::with_contracts(&[("charge", RETRY)], "").await;
        rig.world.quirk_once("charge", unsent(2 * SECOND));
        let (call, elsewhere) = (rig.launch(charge(5, "a")).await, rig.elsewhere());
        match intervention {
            0 => drop(elsewhere.operator(person()).halt(None, None).await.unwrap()),
            1 => drop(elsewhere.resume(rig.session.id(), agent()).await.unwrap()),
            _ => drop(elsewhere.operator(person()).rewind(rig.session.id(), Rewind::all()).await.unwrap()),
        }
        assert_eq!(failed(call.await.unwrap()), Code::UpstreamUnavailable);
        assert_eq!((rig.world.count("charge"), rig.world.shop().charges.len()), (1, 0));
        rig.assert_sound().await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_empty_retry_budget_leaves_first_attempts_alone() {
    let (contracts, budget) = (amended(&[("stock", RETRY)], ""), policy("retry_budget: { retries: 3, every: 1h }"));
    let rig = Rig::with(|builder| builder.contracts(contracts).policy(budget)).await;
    rig.world.quirk("stock", Quirk::LoseRequest);
    for calls in [3, 5, 6, 7] {
        assert_eq!(failed(rig.govern(bare("stock")).await), Code::UpstreamUnavailable);
        assert_eq!(rig.world.count("stock"), calls);
    }
}

#[tokio::test(start_paused = true)]
async fn a_busy_or_forbidding_upstream_is_not_taken_to_say_that_a_thing_is_absent() {
    let forbidden = CallError::rejected("no").with_code(Code::UpstreamAuthorizationFailed);
    for quirk in [busy(SECOND), Quirk::Fail(forbidden)] {
        let rig = Rig::new().await;
        rig.run(Call::new("create", json!({ "key": "size", "value": 1 }))).await;
        rig.world.quirk("remove", Quirk::Pretend);
        rig.world.quirk("get", quirk);
        assert!(!rig.rewind(Rewind::all()).await.is_fully_rewound());
    }
}

#[test]
fn settings_that_could_have_no_effect_are_refused() {
    let contract =
        "{ belay_contract: '0.2', tool: t, reversibility: irreversible, effects: [], retry: { initial_delay_ms: 5 } }";
    assert!(ContractSet::from_yaml(contract).unwrap_err().to_string().contains("one attempt has no delays"));
    for (yaml, words) in [
        ("rate_limits: [{ calls: 0, every: 1s }]", "rate_limits[0].calls: give a number from 1"),
        ("rate_limits: [{ calls: 1, every: 1s, burst: 0 }]", "rate_limits[0].burst"),
        ("rate_limits: [{ calls: 1, every: 31d }]", "at most `30d`"),
        ("rate_limits: [{ calls: 1, every: 1s }, { calls: 1, every: 1s }]", "an earlier limit is the same"),
        ("circuits: [{ match: 'crm.*' }, { match: crm.get }]", "circuits[1].match: an earlier circuit"),
        ("circuits: [{ match: a, group: g }, { match: b, group: g }]", "circuits[1].group"),
        ("circuits: [{ match: a, probes: 0 }]", "circuits[0].probes"),
        ("retry_budget: { retries: 1, every: 0s }", "retry_budget.every"),
        ("{ belay_policy: '0.1', circuits: [{ match: a }] }", "not in version 0.1"),
    ] {
        let error = Policy::from_yaml(yaml).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}
