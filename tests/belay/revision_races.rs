//! Where permits, undos of chosen steps and redos meet a fault or each other.

use belay::CallError;
use belay::permit::Begun;
use belay::redo::{Redo, RedoClass};

use crate::fixture::*;

async fn redo_classes(rig: &Rig) -> Vec<RedoClass> {
    let report = rig.operator.redo(rig.session.id(), Redo::last()).await.unwrap();
    report.steps.iter().map(|step| step.class).collect()
}

#[tokio::test(start_paused = true)]
async fn a_chosen_step_that_could_not_be_undone_is_not_written_over() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.run(set("colour", "blue")).await;
    rig.world.quirk_once("get", Quirk::Reject);
    assert_eq!(rig.classes(Rewind::only([1, 2]).skip_and_continue()).await, [Class::Failed, Class::Conflict]);
    assert_eq!(rig.world.entries(), json!({ "colour": "blue" }));

    assert!(rig.rewind(Rewind::only([1, 2])).await.is_fully_rewound());
    assert_eq!(rig.world.entries(), start());
}

#[tokio::test(start_paused = true)]
async fn work_that_later_undos_of_the_same_value_bring_back_is_not_called_rewound() {
    for is_chosen in [true, false] {
        let rig = Rig::new().await;
        for _ in 0..3 {
            rig.run(set("colour", "blue")).await;
        }
        if is_chosen {
            assert!(rig.rewind(Rewind::only([1]).force()).await.is_fully_rewound());
        } else {
            rig.world.quirk_once("get", Quirk::Reject);
            rig.world.quirk_once("get", Quirk::Reject);
            let classes = rig.classes(Rewind::all().skip_and_continue()).await;
            assert_eq!(classes, [Class::Failed, Class::Failed, Class::Compensated]);
        }
        let classes = rig.classes(Rewind::all().force()).await;
        assert_eq!(rig.world.entries(), json!({ "colour": "blue" }));
        assert_eq!(classes, [Class::Compensated, Class::Compensated, Class::Incomplete]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_that_was_undone_in_order_does_not_hide_one_that_was_not() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.run(set("colour", "green")).await;
    assert!(rig.rewind(Rewind::only([2])).await.is_fully_rewound());
    rig.run(set("colour", "pink")).await;
    assert!(rig.rewind(Rewind::only([1]).force()).await.is_fully_rewound());

    let classes = rig.classes(Rewind::all().force()).await;
    assert_eq!(rig.world.entries(), json!({ "colour": "blue" }));
    assert_eq!(classes, [Class::Compensated, Class::Compensated, Class::Incomplete]);
}

#[tokio::test(start_paused = true)]
async fn a_redo_that_a_rewind_has_begun_to_undo_is_not_called_redone() {
    let rig = Rig::new().await;
    rig.run(charge(10, "r1")).await;
    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!(redo_classes(&rig).await, [RedoClass::Redone]);

    rig.world.quirk_once("refund", Quirk::LoseAnswer);
    assert!(!rig.rewind(Rewind::all()).await.is_fully_rewound());
    assert_eq!(rig.world.shop().refunds, [1, 2]);
    assert_eq!(redo_classes(&rig).await, [RedoClass::Failed]);
    assert_eq!(rig.world.shop().charges, [10, 10]);
}

#[tokio::test(start_paused = true)]
async fn the_fence_of_a_lost_undo_call_outlasts_other_undos_and_redos() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.run(charge(10, "r1")).await;
    rig.world.quirk_once("restore", Quirk::LoseRequest);
    assert_eq!(rig.classes(Rewind::only([1])).await, [Class::Indeterminate]);

    assert!(rig.rewind(Rewind::only([2])).await.is_fully_rewound());
    assert_eq!(refused(rig.govern(set("colour", "green")).await), Code::SessionFenced);
    assert_eq!(redo_classes(&rig).await, [RedoClass::Redone]);
    assert_eq!(refused(rig.govern(set("colour", "green")).await), Code::SessionFenced);
    assert_eq!(rig.world.entries(), json!({ "colour": "blue" }));
}

#[tokio::test(start_paused = true)]
async fn a_redo_does_not_hear_an_answer_in_the_agents_place() {
    for key in ["r1", "r2"] {
        let rig = Rig::new().await;
        rig.run(charge(10, "r1")).await;
        assert!(rig.rewind(Rewind::only([1])).await.is_fully_rewound());
        done(rig.session.govern_for_client(charge(10, key), || true).await.unwrap());

        redo_classes(&rig).await;
        assert_eq!(refused(rig.govern(charge(10, "invented")).await), Code::AlreadyApplied);
        assert_eq!(rig.world.shop().charges, [10, 10]);
    }
}

#[tokio::test(start_paused = true)]
async fn snapshots_from_after_a_permits_deadline_do_not_prove_that_its_call_failed() {
    let rig = Rig::new().await;
    let Begun::Permitted(permit) = rig.session.begin(set("colour", "blue")).await.unwrap() else { panic!("no permit") };
    rig.world.edit("colour", "blue");
    pass(60 * MINUTE).await;
    rig.world.edit("colour", "red");
    assert_eq!(unknown(permit.fail(CallError::tool_error("exception")).await.unwrap()), Code::StepIndeterminate);
}
