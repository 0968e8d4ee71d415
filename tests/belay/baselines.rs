//! Only what committed teaches a session what is usual.

use crate::fixture::*;

const WIPE: &str = r#"
- belay_contract: "0.2"
  tool: wipe
  reversibility: irreversible
  effects: [{ type: delete, resource: entry, count: $args.rows }]
"#;

const POLICY: &str =
    "defaults: { irreversible: allow }\ntools: [{ match: wipe, when: $args.rows == 901, verdict: deny }]";

fn wipe(rows: u64) -> Call {
    Call::new("wipe", json!({ "rows": rows }))
}

#[tokio::test(start_paused = true)]
async fn refused_paused_failed_lost_and_planned_attempts_do_not_train_a_baseline() {
    let rig = Rig::with(|builder| builder.contracts(amended(&[], WIPE)).policy(policy(POLICY))).await;
    // While there are too few samples, large calls get as far as the tool.
    for n in 0..12 {
        rig.world.quirk_once("wipe", Quirk::Reject);
        failed(rig.govern(wipe(900)).await);
        rig.world.quirk_once("wipe", Quirk::LoseRequest);
        unknown(rig.govern(wipe(800 + n)).await);
    }
    for _ in 0..10 {
        rig.run(wipe(5)).await;
    }
    let sent = rig.world.count("wipe");
    for n in 0..12 {
        refused(rig.govern(wipe(901)).await);
        rig.park(wipe(700 + n)).await;
        rig.session.plan(wipe(900)).await.unwrap();
    }

    // A resumed session has the same baseline, from the ledger.
    let resumed =
        rig.process().policy(policy(POLICY)).build().unwrap().resume(rig.session.id(), agent()).await.unwrap();
    let Outcome::Pending(pending) = resumed.govern(wipe(9)).await.unwrap() else { panic!("9 is an outlier") };
    insta::assert_snapshot!(pending.explanation, @"would delete 9; the 10 earlier calls of `wipe` averaged 5.0; narrow `rows` to at most 8");
    assert_eq!(rig.world.count("wipe"), sent);
    done(resumed.govern(wipe(8)).await.unwrap());
}

/// Contracts for `wipe`, with these effects.
fn wiping(effects: &str) -> ContractSet {
    amended(
        &[],
        &format!("- {{ belay_contract: '0.2', tool: wipe, reversibility: irreversible, effects: [{effects}] }}"),
    )
}

#[tokio::test(start_paused = true)]
async fn an_amount_over_ten_times_the_largest_so_far_waits_for_a_person() {
    let rig = Rig::new().await;
    for n in 0..10 {
        rig.run(charge(if n == 9 { 60 } else { 5 }, &n.to_string())).await;
    }
    // A resumed session has the same amounts, from the ledger.
    let session = rig.elsewhere().resume(rig.session.id(), agent()).await.unwrap();
    for request in ["first", "again"] {
        let Outcome::Pending(pending) = session.govern(charge(601, request)).await.unwrap() else { panic!("it ran") };
        assert_eq!(
            pending.explanation.to_string(),
            "would spend 601 EUR on card; the largest of the 10 earlier amounts was 60 EUR; narrow `amount` to at most 600 EUR"
        );
    }
    assert_eq!(rig.world.count("charge"), 10);
    done(session.govern(charge(600, "fits")).await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn amounts_are_compared_within_a_currency_and_among_the_tools_that_are_watched() {
    let contracts =
        wiping("{ type: spend, resource: card, amount: { value: $args.amount, currency: $args.currency } }");
    let spend = |amount: u64, currency: &str| Call::new("wipe", json!({ "amount": amount, "currency": currency }));
    let rules = policy("defaults: { irreversible: allow, anomaly: { min_samples: 2, exclude: [charge] } }");
    let rig = Rig::with(|builder| builder.contracts(contracts).policy(rules)).await;
    rig.run(spend(5, "EUR")).await;
    rig.run(spend(5, "eur")).await;
    rig.run(charge(9_000, "excluded")).await;
    rig.run(spend(9_000, "JPY")).await;
    rig.park(spend(51, "EUR")).await;
    assert_eq!(rig.world.count("wipe"), 3);
}

#[tokio::test(start_paused = true)]
async fn at_most_is_in_the_unit_of_the_argument_or_is_left_out() {
    let rules = "defaults: { irreversible: allow }
caps: [{ max_amount: { value: 100.5, currency: EUR }, over: deny }, { match: { effect: delete }, max_count: 25, over: deny }]";
    let amount =
        |value: &str| format!("{{ type: spend, resource: card, amount: {{ value: '{value}', currency: EUR }} }}");
    let count = |value: &str| format!("{{ type: delete, resource: entry, count: '{value}' }}");
    for (effects, args, want) in [
        (amount("$args.cents / 100"), json!({ "cents": 50_000 }), json!(["cents", "10050"])),
        (amount("$args.pay.cents / 100"), json!({ "pay": { "cents": "50000" } }), json!(["pay.cents", "10050"])),
        (amount("$args.euros"), json!({ "euros": 500 }), json!(["euros", "100.5"])),
        (amount("$args.n * $args.price + 3"), json!({ "n": 50, "price": 7 }), json!(["n", "13"])),
        (amount("$args.n * $args.n"), json!({ "n": 50 }), json!([null, null])),
        (amount("sum($args.prices)"), json!({ "prices": [90, 90] }), json!([null, null])),
        (count("len($args.ids) * 10"), json!({ "ids": [1, 2, 3, 4] }), json!(["ids", "2"])),
        (format!("{}, {}", count("$args.n"), count("20")), json!({ "n": 9 }), json!(["n", "5"])),
    ] {
        let rig = Rig::with(|builder| builder.contracts(wiping(&effects)).policy(policy(rules))).await;
        let plan = rig.session.plan(Call::new("wipe", args)).await.unwrap();
        let found = &plan.explanation.dimensions[0];
        assert_eq!(json!([found.argument, found.at_most]), want, "{effects}");
    }

    let contracts = wiping(&amount("$args.cents / 100"));
    let rig = Rig::with(|builder| builder.contracts(contracts).policy(policy(rules))).await;
    let refusal = rig.govern(Call::new("wipe", json!({ "cents": 10_051 }))).await.to_string();
    assert!(refusal.contains("narrow `cents` to at most 10050"), "{refusal}");
    rig.run(Call::new("wipe", json!({ "cents": 10_050 }))).await;
    assert_eq!(rig.world.count("wipe"), 1);
}
