//! `mode: observe` records verdicts and enforces none.

use belay::Verdict;

use crate::fixture::*;

const TRIAL: &str = "mode: observe\ntools: [{ match: '{set,restore}', verdict: deny }]";

#[tokio::test(start_paused = true)]
async fn what_would_be_stopped_runs_and_is_marked_and_so_is_its_undo() {
    let rig = Rig::with_policy(TRIAL).await;
    let plan = rig.session.plan(set("colour", "blue")).await.unwrap();
    assert_eq!((plan.verdict, plan.observed), (Verdict::Deny, true));
    for call in [set("colour", "blue"), mail(&["a"]), charge(5, "a")] {
        rig.run(call).await;
    }
    assert_eq!((rig.world.entries(), rig.world.count("mail")), (json!({ "colour": "blue" }), 1));
    let marks: Vec<_> =
        rig.stored("policy_evaluated").await.iter().map(|it| json!([it["verdict"], it["observed"]])).collect();
    assert_eq!(json!(marks), json!([["deny", true], ["deny", true], ["pause", true], ["allow", null]]));

    assert_eq!(rig.classes(Rewind::all()).await, [Class::Compensated, Class::Irreversible, Class::Compensated]);
    assert_eq!(rig.world.entries(), start());
    assert_eq!(
        rig.operator.log(rig.session.id()).await.unwrap()[0].observed,
        ["policy would deny it: policy forbids `set`", "policy would pause its undo: policy forbids `restore`"]
    );
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn what_is_not_policy_still_holds() {
    let rig = Rig::with_policy(TRIAL).await;
    assert_eq!(refused(rig.govern(bare("set")).await), Code::InputValidationFailed);
    assert_eq!(refused(rig.govern(bare("wipe")).await), Code::ContractMissing);
    rig.run(charge(5, "a")).await;
    assert!(rig.run(charge(5, "a")).await.replayed);
    assert_eq!(refused(rig.govern(charge(6, "a")).await), Code::IdempotencyConflict);
    rig.operator.halt(None, None).await.unwrap();
    assert_eq!(refused(rig.govern(set("a", 1)).await), Code::Halted);
    rig.operator.lift_halt(None, None).await.unwrap();
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Compensated]);
    assert_eq!(refused(rig.govern(set("a", 1)).await), Code::SessionFenced);
    assert_eq!((rig.world.entries(), rig.world.count("charge")), (start(), 1));
}
