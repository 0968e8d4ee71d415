//! Undo calls that fail, pretend, get lost or need a person; and what a second rewind does then.

use Class::{Compensated, Failed, Indeterminate, NotReached, Paused};

use crate::fixture::*;

#[tokio::test(start_paused = true)]
async fn a_failed_undo_is_sent_again_until_it_works() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.run(charge(10, "r1")).await;
    for quirk in [Quirk::Reject, Quirk::NotSent] {
        rig.world.quirk("refund", quirk);
        assert_eq!(rig.classes(Rewind::all()).await, [Failed, NotReached]);
    }
    rig.world.mend();
    for _ in 0..2 {
        let report = rig.rewind(Rewind::all()).await;
        assert!(report.is_fully_rewound() && !report.steps[0].verified);
    }
    assert_eq!(rig.world.shop().refunds, [1]);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_did_nothing_is_caught_and_sent_again() {
    for (edited, rewind) in [("blue", Rewind::all()), ("mauve", Rewind::all().force())] {
        let rig = Rig::new().await;
        rig.run(set("colour", "blue")).await;
        rig.world.edit("colour", edited);
        for (quirk, class) in [(Quirk::Pretend, Failed), (Quirk::LoseRequest, Indeterminate)] {
            rig.world.quirk("restore", quirk);
            assert_eq!(rig.classes(rewind).await, [class], "{edited}");
        }
        rig.world.mend();
        assert_eq!(rig.classes(rewind).await, [Compensated], "{edited}");
        assert_eq!(rig.world.entries(), start());
    }
}

#[tokio::test(start_paused = true)]
async fn force_is_not_remembered_by_the_next_rewind() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.world.edit("colour", "mauve");
    rig.world.quirk("restore", Quirk::Pretend);
    assert_eq!(rig.classes(Rewind::all().force()).await, [Failed]);
    rig.world.mend();
    assert!(!rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!(rig.world.entries()["colour"], "mauve");
}

#[tokio::test(start_paused = true)]
async fn a_lost_undo_that_nothing_can_check_is_never_sent_again() {
    for quirk in [Quirk::LoseAnswer, Quirk::Panic, Quirk::Slow(60 * MINUTE)] {
        let rig = Rig::new().await;
        rig.run(charge(10, "r1")).await;
        rig.world.quirk("refund", quirk);
        assert_eq!(rig.classes(Rewind::all()).await, [Indeterminate]);
        rig.world.mend();
        assert_eq!(rig.classes(Rewind::all().force()).await, [Indeterminate]);
        assert_eq!(rig.world.count("refund"), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_undo_that_the_capture_shows_to_have_worked_is_not_sent_again() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.world.quirk("restore", Quirk::LoseAnswer);
    assert_eq!(rig.classes(Rewind::all()).await, [Indeterminate]);
    assert_eq!(rig.classes(Rewind::all()).await, [Compensated]);
    assert_eq!((rig.world.count("restore"), rig.world.entries()), (1, start()));
}

#[tokio::test(start_paused = true)]
async fn nothing_is_undone_blind() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.world.quirk("get", Quirk::NotSent);
    assert_eq!(rig.classes(Rewind::all().force()).await, [Failed]);
    assert_eq!(rig.world.count("restore"), 0);
}

#[tokio::test(start_paused = true)]
async fn an_undo_of_several_calls_goes_on_where_it_stopped() {
    let rig = Rig::new().await;
    rig.run(bare("pair")).await;
    rig.world.quirk("remove", Quirk::Reject);
    assert_eq!(rig.classes(Rewind::all()).await, [Failed]);
    rig.world.mend();
    rig.world.edit("right", "edited");
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Conflict]);
    rig.world.edit("right", 2);
    assert_eq!(rig.classes(Rewind::all()).await, [Compensated]);
    assert_eq!((rig.world.count("restore"), rig.world.entries()), (1, start()));
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_verification_block_has_the_last_word() {
    let rig = Rig::new().await;
    rig.run(Call::new("create", json!({ "key": "ticket" }))).await;
    rig.world.quirk("remove", Quirk::Pretend);
    for _ in 0..2 {
        assert_eq!(rig.classes(Rewind::all()).await, [Failed]);
    }
    rig.world.shop().entries.remove("ticket");
    assert!(rig.rewind(Rewind::all()).await.steps[0].verified);
    assert_eq!(rig.world.count("remove"), 1);
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_policy_denies_waits_for_a_person() {
    let rig = Rig::with_policy("tools: [{ match: refund, verdict: deny }]").await;
    rig.run(charge(10, "r1")).await;
    let first = rig.rewind(Rewind::all().force()).await;
    assert_eq!(rig.rewind(Rewind::all()).await, first);
    assert_eq!((classes(&first), rig.world.count("refund")), (vec![Paused], 0));
    let id = first.steps[0].approval.as_ref().unwrap();
    assert_eq!(rig.operator.decide(id, Decision::narrow(json!({}))).await.unwrap_err().code(), Code::InvalidRequest);
    rig.operator.approve(id).await.unwrap();
    assert_eq!(rig.classes(Rewind::all()).await, [Compensated]);
    assert_eq!(rig.world.count("refund"), 1);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_store_that_fails_during_a_rewind_never_doubles_an_undo() {
    for event in ["rewind_requested", "compensation_started", "compensation_executed"] {
        for glitch in [Glitch::Fail, Glitch::Hang, Glitch::UncertainLanded, Glitch::UncertainLost] {
            let rig = Rig::new().await;
            rig.run(charge(10, "r1")).await;
            rig.store.glitch(event, glitch, ALWAYS);
            assert_eq!(
                rig.operator.rewind(rig.session.id(), Rewind::all()).await.unwrap_err().code(),
                Code::StoreUnavailable
            );
            assert_eq!(rig.world.count("refund"), usize::from(event == "compensation_executed"), "{event}, {glitch:?}");
            rig.store.mend();
            pass(MINUTE).await;
            assert_eq!(rig.classes(Rewind::all()).await, [Compensated], "{event}, {glitch:?}");
            assert_eq!(rig.world.count("refund"), 1, "{event}, {glitch:?}");
            rig.assert_sound().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_rewind_that_died_neither_blocks_the_next_nor_is_repeated_by_it() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.run(charge(10, "r1")).await;
    rig.store.glitch("compensation_executed", Glitch::Fail, ALWAYS);
    assert_eq!(rig.operator.rewind(rig.session.id(), Rewind::all()).await.unwrap_err().code(), Code::StoreUnavailable);
    let operator = rig.elsewhere().operator(person());
    let report = operator.rewind(rig.session.id(), Rewind::all().skip_and_continue()).await.unwrap();
    assert_eq!((classes(&report), rig.world.count("refund")), (vec![Indeterminate, Compensated], 1));
}
