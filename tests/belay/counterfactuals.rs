//! Deciding a recorded session again. Where it can, a test checks the answer against a live run.

use belay::{Counterfactual, Divergence, SealingKey, Verdict, WhatIf};
use proptest::prelude::*;

use crate::fixture::*;

const CAPPED: &str = "caps: [{ max_amount: { value: 100, currency: EUR }, per: session, over: deny }]";

async fn ask(rig: &Rig, what_if: WhatIf) -> Counterfactual {
    let before = (rig.world.shop().requests.len(), rig.store.switches().commits);
    let report = rig.operator.counterfactual(rig.session.id(), what_if).await.unwrap();
    assert_eq!((rig.world.shop().requests.len(), rig.store.switches().commits), before);
    report
}

async fn under(rig: &Rig, yaml: &str) -> Vec<String> {
    brief(&ask(rig, WhatIf::policy(policy(yaml))).await)
}

fn brief(report: &Counterfactual) -> Vec<String> {
    let word = |step: &belay::BranchStep| match (step.outcome, step.verdict) {
        (Divergence::Unknown, _) => "unknown".into(),
        (_, verdict) => verdict.map_or("dropped".into(), |verdict| verdict.to_string()),
    };
    report.steps.iter().map(|step| format!("{} {}", step.step, word(step))).collect()
}

async fn play(rig: &Rig, calls: impl IntoIterator<Item = Call>) {
    for call in calls {
        drop(rig.govern(call).await);
    }
}

#[tokio::test(start_paused = true)]
async fn an_override_moves_the_totals_that_later_steps_are_judged_by() {
    let rig = Rig::with_policy(CAPPED).await;
    play(&rig, [charge(60, "a"), charge(50, "b"), charge(30, "c"), get("colour")]).await;
    let at = WhatIf::at_step;
    assert_eq!(ask(&rig, at(1).verdict(Verdict::Allow)).await.unchanged, 4);
    assert_eq!(brief(&ask(&rig, at(1).verdict(Verdict::Deny)).await), ["1 deny", "2 allow"]);
    assert_eq!(brief(&ask(&rig, at(2).verdict(Verdict::Allow)).await), ["2 allow", "3 deny"]);
    let narrowed = ask(&rig, at(2).args(json!({ "amount": 20, "request": "b" }))).await;
    assert_eq!(brief(&narrowed), ["2 allow", "3 deny"]);
    assert!(narrowed.steps[1].basis.contains("80 EUR is used"), "{narrowed:?}");

    let stranger = rig.elsewhere().operator(person());
    // A governor with another policy finds the session's own in the ledger.
    let recalled = stranger.counterfactual(rig.session.id(), at(2).verdict(Verdict::Allow)).await.unwrap();
    assert_eq!(brief(&recalled), ["2 allow", "3 deny"]);
    for wrong in [at(9).verdict(Verdict::Deny), at(1), WhatIf::policy(Policy::default()).verdict(Verdict::Deny)] {
        assert_eq!(stranger.counterfactual(rig.session.id(), wrong).await.unwrap_err().code(), Code::InvalidRequest);
    }
}

#[tokio::test(start_paused = true)]
async fn what_rests_on_a_world_that_the_branch_would_not_have_had_is_unknown() {
    let rig = Rig::new().await;
    let large = "x".repeat(20_000);
    play(&rig, [set("a", &*large), charge(5, "a"), charge(5, "a"), set("a", 2), charge(6, "b"), set("b", 3)]).await;
    assert_eq!(under(&rig, "").await, [""; 0]);
    let yaml = "tools: [{ match: charge, when: $args.amount == 5, verdict: deny }, { match: set, when: $args.key == 'b', verdict: deny }]";
    assert_eq!(under(&rig, yaml).await, ["2 deny", "3 unknown", "4 unknown", "6 deny"]);
    let counted = format!(
        "{yaml}\ncaps: [{{ match: {{ effect: spend }}, max_amount: {{ value: 9, currency: EUR }}, per: session, over: deny }}]"
    );
    assert_eq!(under(&rig, &counted).await[3], "5 unknown");

    let other = async |args| brief(&ask(&rig, WhatIf::at_step(6).args(args)).await);
    assert_eq!(other(json!({ "key": "b", "value": 4 })).await, ["6 allow"]);
    assert_eq!(other(json!({ "key": "never read", "value": 4 })).await, ["6 unknown"]);
    assert_eq!(other(json!({ "key": 7 })).await, ["6 dropped"]);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_was_forbidden_outright_is_planned_only_if_it_needs_no_snapshot() {
    let rig = Rig::with_policy("tools: [{ match: '*', verdict: deny }]").await;
    play(&rig, [mail(&["a"]), charge(5, "a"), charge(5, "a"), set("a", 1), get("a")]).await;
    assert_eq!(under(&rig, "").await, ["1 pause", "2 allow", "3 unknown", "4 unknown", "5 unknown"]);
}

#[tokio::test(start_paused = true)]
async fn an_approved_call_is_neither_counted_twice_nor_run_on_an_approval_that_was_never_asked_for() {
    let rig = Rig::new().await;
    rig.operator.approve(&rig.park(mail(&["a"])).await).await.unwrap();
    play(&rig, [mail(&["a"]), mail(&["b"])]).await;
    assert_eq!(under(&rig, "").await, [""; 0]);
    let yaml = "defaults: { irreversible: allow }\ncaps: [{ max_recipients: 2, per: session, over: deny }]";
    assert_eq!(under(&rig, yaml).await, ["1 allow", "2 dropped", "3 allow"]);
    let denied = ask(&rig, WhatIf::at_step(1).verdict(Verdict::Deny)).await;
    assert_eq!((brief(&denied), denied.steps[1].runs), (vec!["1 deny".into(), "2 pause".into()], Some(false)));
}

#[tokio::test(start_paused = true)]
async fn what_other_sessions_used_is_taken_from_the_record_or_said_to_be_missing() {
    let quota = |max, window| {
        format!(
            "defaults: {{ irreversible: allow, quota: {{ enabled: true, window: {window}, max_irreversible_actions: {max} }} }}"
        )
    };
    let rig = Rig::with_policy(&quota(3, "1d")).await;
    let other = rig.governor.start(agent()).await.unwrap();
    done(other.govern(mail(&["x", "y"])).await.unwrap());
    play(&rig, ["a", "b", "c", "d"].map(|to| mail(&[to]))).await;
    assert_eq!(ask(&rig, WhatIf::policy(policy(&quota(3, "1d")))).await.assumptions, [""; 0]);
    assert_eq!(under(&rig, &quota(4, "1d")).await, ["3 allow"]);
    assert_eq!(under(&rig, &quota(2, "1d")).await, ["2 pause"]);
    assert_eq!(under(&rig, &quota(3, "1h")).await[0], "1 unknown");

    let yaml =
        "defaults: { irreversible: allow }\ncaps: [{ max_recipients: 3, per: identity, window: 1d, over: pause }]";
    let unrecorded = ask(&rig, WhatIf::policy(policy(yaml))).await;
    assert!(unrecorded.assumptions[0].starts_with("other sessions used none"), "{unrecorded:?}");
}

#[tokio::test(start_paused = true)]
async fn a_rule_that_reads_a_redacted_value_is_unknown() {
    let contracts = amended(&[("set", "redact: [$args.value]")], "");
    let rig = Rig::with(|builder| builder.contracts(contracts).sealing_key(SealingKey::from_bytes([7; 32]))).await;
    rig.run(set("pin", "tangerine")).await;
    let rule = |when| format!("tools: [{{ match: set, when: \"{when}\", verdict: deny }}]");
    assert_eq!(under(&rig, &rule("$args.value == 'tangerine'")).await, ["1 unknown"]);
    assert_eq!(under(&rig, &rule("$args.value != 'tangerine'")).await, ["1 unknown"]);
    assert_eq!(under(&rig, &rule("$args.key == 'pin'")).await, ["1 deny"]);
}

#[tokio::test(start_paused = true)]
async fn a_session_of_many_pages_is_replayed_with_the_baselines_of_the_branch() {
    let rig = Rig::new().await;
    let wipe = "- { belay_contract: '0.2', tool: wipe, reversibility: irreversible, effects: [{ type: delete, resource: entry, count: $args.rows }] }";
    let governor = rig.process().contracts(amended(&[], wipe)).policy(policy("mode: observe")).build().unwrap();
    let session = governor.start(agent()).await.unwrap();
    for rows in [5; 200].into_iter().chain([900; 100]) {
        done(session.govern(Call::new("wipe", json!({ "rows": rows }))).await.unwrap());
    }
    let what_if = WhatIf::policy(policy("defaults: { irreversible: allow }"));
    let report = rig.operator.counterfactual(session.id(), what_if).await.unwrap();
    let stopped: Vec<_> = report.steps.iter().filter(|step| step.runs == Some(false)).map(|step| step.step).collect();
    assert_eq!((stopped, report.unknown), ((201..=300).collect(), 0));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, rng_seed: prop::test_runner::RngSeed::Fixed(5), ..ProptestConfig::default() })]

    #[test]
    fn a_counterfactual_agrees_with_a_live_run_under_the_same_policy(
        calls in prop::collection::vec((0..3_u8, 1..60_u64, 0..40_u32), 1..16),
        limits in prop::array::uniform2((20..200_u64, 20..120_u64, 0..4_u64)),
    ) {
        let [first, second] = limits.map(|(session, hourly, quota)| format!(
            "defaults: {{ irreversible: allow, quota: {{ enabled: true, window: 1h, max_irreversible_actions: {quota} }} }}
caps:
  - {{ max_amount: {{ value: {session}, currency: EUR }}, per: session, over: deny }}
  - {{ max_amount: {{ value: {hourly}, currency: EUR }}, per: identity, window: 1h, over: pause }}"
        ));
        let run = async |yaml: &str| {
            let rig = Rig::with_policy(yaml).await;
            for (n, (kind, amount, minutes)) in calls.iter().enumerate() {
                play(&rig, [if *kind == 0 { mail(&[&n.to_string()]) } else { charge(*amount, &n.to_string()) }]).await;
                pass((*minutes + 3) * MINUTE).await;
            }
            let verdicts: Vec<_> = rig.stored("policy_evaluated").await.iter().map(|it| it["verdict"].clone()).collect();
            (rig, verdicts)
        };
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(async {
            let ((rig, mut predicted), (_, live)) = (run(&first).await, run(&second).await);
            for step in ask(&rig, WhatIf::policy(policy(&second))).await.steps {
                predicted[step.step as usize - 1] = json!(step.verdict);
            }
            assert_eq!(predicted, live);
        });
    }
}
