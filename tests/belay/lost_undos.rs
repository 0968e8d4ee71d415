//! Undo calls whose answers were lost.

use crate::fixture::*;

const FIND_REFUND: &str = "reconcile: { tool: find_refund, args: { id: $args.id }, applied_if: $result.found }";

/// Returns a session with one charge, whose `refund` has this line in its contract.
async fn charged(line: &str) -> Rig {
    let refund = "- belay_contract: '0.2'\n  tool: refund\n  reversibility: irreversible\n  effects: []\n  ";
    let rig = Rig::with_contracts(&[], &format!("{refund}{line}")).await;
    rig.run(charge(10, "r1")).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn a_lost_undo_waits_for_a_person_who_may_say_either() {
    for (quirk, resolution) in
        [(Quirk::LoseAnswer, Resolution::applied()), (Quirk::LoseRequest, Resolution::not_applied())]
    {
        let rig = charged("").await;
        rig.world.quirk_once("refund", quirk);
        for _ in 0..2 {
            assert_eq!(rig.classes(Rewind::all().force()).await, [Class::Indeterminate]);
            pass(60 * MINUTE).await;
        }
        assert_eq!(rig.operator.summary(rig.session.id()).await.unwrap().lost_undos, [1]);
        rig.operator.resolve(rig.session.id(), 1, resolution).await.unwrap();
        assert!(!rig.operator.summary(rig.session.id()).await.unwrap().needs_attention());
        assert_eq!(rig.classes(Rewind::all()).await, [Class::Compensated]);
        assert_eq!(rig.world.shop().refunds, [1]);
        rig.assert_sound().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_undo_is_reconciled_by_its_own_tool_s_contract() {
    for quirks in [vec![], vec![Quirk::Reject]] {
        let rig = charged(FIND_REFUND).await;
        rig.world.quirk_once("refund", Quirk::LoseAnswer);
        for quirk in quirks {
            rig.world.quirk_once("find_refund", quirk);
            assert_eq!(rig.classes(Rewind::all()).await, [Class::Indeterminate]);
        }
        assert_eq!(rig.classes(Rewind::all()).await, [Class::Compensated]);
        assert_eq!(rig.world.count("refund"), 1);
        rig.assert_sound().await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_was_not_applied_is_sent_again_only_after_its_deadline() {
    let rig = charged(FIND_REFUND).await;
    rig.world.quirk_once("refund", Quirk::LoseRequest);
    for _ in 0..2 {
        assert_eq!(rig.classes(Rewind::all()).await, [Class::Indeterminate]);
    }
    assert_eq!(rig.world.count("refund"), 1);
    pass(11 * MINUTE).await;
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Compensated]);
    assert_eq!(rig.world.shop().refunds, [1]);
}

#[tokio::test(start_paused = true)]
async fn an_idempotent_undo_is_sent_again_with_the_same_key_and_a_failed_resend_settles_nothing() {
    let rig = charged("idempotent: true").await;
    rig.world.shop().answers = Some(Default::default());
    rig.world.quirk_once("refund", Quirk::LoseAnswer);
    rig.world.quirk_once("refund", Quirk::Reject);
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Indeterminate]);
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Compensated]);
    assert_eq!((rig.world.count("refund"), rig.world.shop().refunds.len()), (3, 1));
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_capture_alone_resends_an_undo_that_does_not_restore_only_after_its_deadline() {
    let rig = Rig::with_contracts(&[("create", "capture: { as: old, tool: get, args: { key: $args.key } }")], "").await;
    rig.run(Call::new("create", json!({ "key": "size", "value": 1 }))).await;
    rig.world.quirk_once("remove", Quirk::LoseRequest);
    for _ in 0..2 {
        assert_eq!(rig.classes(Rewind::all()).await, [Class::Indeterminate]);
    }
    pass(11 * MINUTE).await;
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Compensated]);
    assert_eq!((rig.world.count("remove"), rig.world.entries()), (2, start()));
}

#[tokio::test(start_paused = true)]
async fn a_rewind_that_was_overtaken_records_no_verdict() {
    let rig = Rig::new().await;
    rig.run(Call::new("create", json!({ "key": "size", "value": 1 }))).await;
    rig.world.quirk_once("get", Quirk::Slow(MINUTE));
    let (stalled, classes) = tokio::join!(rig.operator.rewind(rig.session.id(), Rewind::all()), async {
        pass(30 * SECOND).await;
        rig.classes(Rewind::all()).await
    });
    assert_eq!((stalled.unwrap_err().code(), classes), (Code::RewindInProgress, vec![Class::Compensated]));
    assert_eq!((rig.stored("step_compensated").await.len(), rig.world.count("remove")), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_lost_undo_holds_back_older_steps_on_the_same_thing_although_its_check_fails() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.run(set("colour", "blue")).await;
    rig.world.quirk_once("restore", Quirk::LoseRequest);
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Indeterminate, Class::NotReached]);
    rig.world.quirk_once("get", Quirk::NotSent);
    assert_eq!(rig.classes(Rewind::all().skip_and_continue()).await, [Class::Failed, Class::NotReached]);
    assert_eq!(rig.world.count("restore"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_key_is_not_answered_as_done_while_its_undo_is_in_doubt() {
    let rig = charged("").await;
    rig.world.quirk_once("refund", Quirk::LoseAnswer);
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Indeterminate]);
    let other = rig.elsewhere().start(agent()).await.unwrap();
    assert_eq!(refused(other.govern(charge(10, "r1")).await.unwrap()), Code::StepIndeterminate);
    rig.operator.resolve(rig.session.id(), 1, Resolution::applied()).await.unwrap();
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert!(!done(other.govern(charge(10, "r1")).await.unwrap()).replayed);
    assert_eq!(rig.world.count("charge"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_step_is_not_called_verified_while_a_call_that_was_sent_twice_may_still_land() {
    for (lost, wait) in [("set", 0), ("restore", 0), ("set", 11), ("restore", 11)] {
        let rig = Rig::with_contracts(&[("set", "idempotent: true")], "").await;
        rig.world.quirk_once(lost, Quirk::LoseRequest);
        rig.run(set("colour", "blue")).await;
        if lost == "restore" {
            assert_eq!(rig.classes(Rewind::all()).await, [Class::Indeterminate]);
        }
        pass(wait * MINUTE).await;
        let report = rig.rewind(Rewind::all()).await;
        assert_eq!((rig.world.count(lost), rig.world.entries()), (2, start()));
        assert_eq!(
            (report.steps[0].verified, report.to_string().contains("sent twice")),
            (wait > 0, wait == 0),
            "{report}"
        );
    }
}
