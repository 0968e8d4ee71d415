//! What policy and an approver make of a count, and of the lack of one.

use belay::{Basis, Divergence, Plan, Tools, Verdict, WhatIf};

use super::sqlite::Sqlite;
use super::*;
use crate::fixture::*;

on_both!(the_real_count_meets_the_cap_and_binds_the_approval, an_error_does_not_show_a_redacted_parameter);

const PURGE: &str = "sql: { statement: 'DELETE FROM records WHERE year < :year', params: { year: $args.year } }";
const ONE_EFFECT: &str = "[{ type: delete, resource: record, count: '~1' }]";

/// Gives the shop's `mail` a contract with `sql`. What the shop received shows whether a call ran.
fn contract(edition: &str, effects: &str, sql: &str) -> ContractSet {
    let head = format!("belay_contract: '{edition}'\ntool: mail\nreversibility: irreversible\neffects: {effects}");
    ContractSet::from_yaml(&format!("{head}\n{sql}")).unwrap()
}

async fn rig(transport: impl Transport, contracts: ContractSet, rules: &str) -> Rig {
    let rules = policy(&format!("tools: [{{ match: mail, verdict: allow }}]\n{rules}"));
    Rig::with(|builder| builder.transport(transport).contracts(contracts).policy(rules)).await
}

fn purge(year: impl Into<Value>) -> Call {
    Call::new("mail", json!({ "to": [], "year": year.into() }))
}

fn counts(plan: &Plan) -> Vec<Option<f64>> {
    plan.effects.iter().map(|effect| effect.count.map(|count| count.to_f64())).collect()
}

async fn the_real_count_meets_the_cap_and_binds_the_approval(db: impl Database) {
    let cap = "caps: [{ match: { effect: delete }, max_count: 3, over: pause }]";
    let rig = rig(db.dry_run(), contract("0.2", ONE_EFFECT, PURGE), cap).await;
    rig.run(purge(2014)).await;
    let id = rig.park(purge(2016)).await;
    let plan = rig.operator.approval(&id).await.unwrap().plan;
    assert_eq!(
        (counts(&plan), plan.effects[0].basis, plan.effects[0].estimate),
        (vec![Some(5.0)], Basis::SqlSimulator, false)
    );
    db.assert_untouched().await;

    rig.operator.approve(&id).await.unwrap();
    db.run("INSERT INTO records VALUES (11, 1999, 'late')").await;
    let Outcome::Pending(again) = rig.govern(purge(2016)).await else { panic!("it did not pause again") };
    assert!(again.changed.contains(&"the number of rows".into()) && again.explanation.headline.contains("delete 6"));
    assert_eq!(rig.world.count("mail"), 1);
    rig.operator.approve(&again.approval).await.unwrap();
    rig.run(purge(2016)).await;

    // A narrowed call is counted again, and the ledger has that count.
    let id = rig.park(purge(2018)).await;
    rig.operator.decide(&id, Decision::narrow(json!({ "year": 2012 }))).await.unwrap();
    rig.run(purge(2018)).await;
    let last = rig.stored("plan_created").await.pop().unwrap().to_string();
    assert!(last.contains(r#""basis":"sql_simulator","count":"2""#), "{last}");
    assert_eq!(rig.world.count("mail"), 3);
    assert_eq!(
        refused(rig.govern(Call::new("belay.sql.count", json!({ "statement": "SELECT 1" }))).await),
        Code::ContractMissing
    );
    rig.assert_sound().await;
}

async fn an_error_does_not_show_a_redacted_parameter(db: impl Database) {
    // SQLite quotes a bad path, and PostgreSQL a bad integer. The parameter is only a part of the secret.
    let is_sqlite = db.count("SELECT sqlite_version()", json!({})).await.is_ok();
    let test = if is_sqlite { "json_extract(1, :part)" } else { "id = :part" };
    let sql = format!(
        "redact: [$args.year]\nsql:\n  statement: DELETE FROM records WHERE {test}\n  params:\n    part: $(extract($args.year, '[a-z]+2'))"
    );
    let rig = rig(db.dry_run(), contract("0.2", ONE_EFFECT, &sql), "").await;
    let said = rig.govern(purge("the hunter2 key")).await.to_json().to_string();
    assert!(said.contains("[redacted]") && !said.contains("hunter2"), "{said}");
    assert!(!String::from_utf8(rig.lines().await.concat()).unwrap().contains("hunter2"));
}

#[tokio::test]
async fn without_a_count_the_effect_is_unknown_and_policy_decides() {
    let db = Sqlite::new().await;
    let contracts = || contract("0.2", ONE_EFFECT, PURGE);
    let endless = contract("0.2", ONE_EFFECT, &format!("timeout_ms: 50\nsql: {}", json!({ "statement": ENDLESS })));
    let upstream = Tools::new().read("belay.sql.count", |_: Value| async { Ok(json!({ "count": 0 })) });
    for (rig, call, cause) in [
        (rig(Tools::new(), contracts(), "").await, purge(2015), "no database is configured"),
        (rig(upstream, contracts(), "").await, purge(2015), "no database is configured"),
        (rig(db.dry_run(), contracts(), "").await, mail(&[]), "`$args.year` is missing"),
        (rig(db.dry_run(), contracts(), "").await, purge(2030), "FOREIGN KEY"),
        (rig(db.dry_run(), endless, "").await, purge(2015), "no answer within"),
    ] {
        let plan = rig.operator.approval(&rig.park(call).await).await.unwrap().plan;
        assert!(plan.unknown.concat().contains(cause), "{:?}", plan.unknown);
        assert_eq!((counts(&plan), plan.effects[0].estimate, rig.world.count("mail")), (vec![None], true, 0));
    }
    let lenient = rig(Tools::new(), contracts(), "defaults: { unknown_effects: allow }").await;
    lenient.run(purge(2015)).await;
    assert_eq!(lenient.world.count("mail"), 1);
    db.await_locked(false).await;
    db.assert_untouched().await;
}

#[tokio::test]
async fn a_count_far_above_the_earlier_ones_is_an_anomaly() {
    let db = Sqlite::new().await;
    let rig = rig(db.dry_run(), contract("0.2", ONE_EFFECT, PURGE), "defaults: { anomaly: { min_samples: 2 } }").await;
    rig.run(purge(2012)).await;
    rig.run(purge(2012)).await;
    assert!(rig.govern(purge(2020)).await.to_string().contains("would delete 9; the 2 earlier calls"));
    assert_eq!(rig.world.count("mail"), 2);
}

#[tokio::test]
async fn a_counterfactual_uses_a_recorded_count_only_where_it_still_holds() {
    let db = Sqlite::new().await;
    let rig = rig(db.dry_run(), contract("0.2", ONE_EFFECT, PURGE), "").await;
    rig.run(purge(2016)).await;
    rig.run(purge(2012)).await;
    let ask = async |what_if| rig.operator.counterfactual(rig.session.id(), what_if).await.unwrap().steps;
    let steps = ask(WhatIf::policy(policy("caps: [{ max_count: 4, over: deny }]"))).await;
    assert_eq!((steps[0].verdict, steps[1].outcome), (Some(Verdict::Deny), Divergence::Unknown));
    assert!(steps[0].basis.contains("delete 5"), "{steps:?}");
    let steps = ask(WhatIf::at_step(1).args(json!({ "year": 2013 }))).await;
    assert_eq!(steps[0].outcome, Divergence::Unknown, "{steps:?}");
}

#[tokio::test]
async fn one_effect_gets_the_count_and_the_others_keep_their_own() {
    let db = Sqlite::new().await;
    for (types, want) in [
        (["send", "delete", "delete"], [1.0, 4.0, 1.0]),
        (["read", "update", "send"], [1.0, 4.0, 1.0]),
        (["read", "read", "read"], [4.0, 1.0, 1.0]),
    ] {
        let effects = json!(types.map(|kind| json!({ "type": kind, "resource": "r", "count": 1 })));
        // In 0.1 a parameter is an expression with or without a `$` in front.
        let sql = PURGE.replace("$args.year", "'coalesce($args.before, 2015)'");
        let rig = rig(db.dry_run(), contract("0.1", &effects.to_string(), &sql), "").await;
        assert_eq!(counts(&rig.session.plan(mail(&[])).await.unwrap()), want.map(Some), "{types:?}");
    }
}
