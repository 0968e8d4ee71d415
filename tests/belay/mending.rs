//! What an operator can do about a step whose undo is wrong or missing.

use belay::Intervention;

use crate::fixture::*;

/// The contracts, with a slip in one of them.
fn with_slip(right: &str, wrong: &str) -> ContractSet {
    let yaml = include_str!("fixture/contracts.yaml");
    assert!(yaml.contains(right));
    ContractSet::from_yaml(&yaml.replace(right, wrong)).unwrap()
}

fn intervention(report: &Report) -> Option<&Intervention> {
    report.steps[0].intervention.as_deref()
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_could_not_be_built_is_rebuilt_from_the_mended_contract() {
    let rig = Rig::with(|it| it.contracts(with_slip("$result.id", "$result.charge_id"))).await;
    assert!(rig.run(charge(5, "r1")).await.not_undoable.is_some());
    let unmended = rig.operator.rebuild_undo(rig.session.id(), 1).await;
    assert_eq!(unmended.unwrap_err().code(), Code::ContractInvalid);
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Irreversible]);

    rig.elsewhere().operator(person()).rebuild_undo(rig.session.id(), 1).await.unwrap();
    assert!(rig.world.shop().refunds.is_empty());

    let report = rig.rewind(Rewind::all()).await;
    assert!(report.is_fully_rewound(), "{report}");
    assert_eq!(intervention(&report), Some(&Intervention::RebuiltBy("dana".into())));
    assert_eq!(rig.world.shop().refunds, [1]);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_rebuilt_undo_replaces_a_wrong_one_and_still_meets_the_check_for_conflicts() {
    let rig = Rig::with(|it| it.contracts(with_slip("value: $state.old.value", "value: $args.value"))).await;
    rig.run(set("colour", "blue")).await;
    assert!(!rig.rewind(Rewind::all()).await.is_fully_rewound());
    rig.elsewhere().operator(person()).rebuild_undo(rig.session.id(), 1).await.unwrap();

    rig.world.edit("colour", "mauve");
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Conflict]);
    rig.world.edit("colour", "blue");
    assert!(rig.rewind(Rewind::all()).await.is_fully_verified());
    assert_eq!(rig.world.entries(), start());
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_step_that_was_undone_by_hand_gets_no_undo_call_and_is_not_called_verified() {
    let rig = Rig::new().await;
    rig.run(charge(5, "r1")).await;
    rig.operator.mark_undone(rig.session.id(), 1, Some("refunded at the bank")).await.unwrap();

    let report = rig.rewind(Rewind::only([1])).await;
    assert!(report.is_fully_rewound() && !report.is_fully_verified(), "{report}");
    assert_eq!(intervention(&report), Some(&Intervention::UndoneBy("dana".into())));
    assert!(report.to_string().contains("refunded at the bank"), "{report}");
    assert!(rig.world.shop().refunds.is_empty());

    assert!(!rig.run(charge(5, "r1")).await.replayed);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn only_a_person_can_mend_and_only_a_step_that_is_known_to_stand() {
    let rig = Rig::new().await;
    rig.run(get("colour")).await;
    rig.run(set("colour", "blue")).await;
    rig.world.quirk("charge", Quirk::LoseAnswer);
    unknown(rig.govern(charge(5, "r1")).await);

    let (id, own) = (rig.session.id(), rig.governor.operator(agent()));
    for (operator, step, code) in [
        (&rig.operator, 1, Code::InvalidRequest),
        (&own, 2, Code::AuthorizationFailed),
        (&rig.operator, 3, Code::InvalidRequest),
        (&rig.operator, 4, Code::StepNotFound),
    ] {
        assert_eq!(operator.mark_undone(id, step, None).await.unwrap_err().code(), code);
        assert_eq!(operator.rebuild_undo(id, step).await.unwrap_err().code(), code);
    }
    assert!(rig.stored("step_compensated").await.is_empty() && rig.stored("compensation_rebuilt").await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_rebuilt_undo_repeats_no_call_that_was_made() {
    let slip = with_slip("{ key: left, existed: false }", "{ key: lefty, existed: false }");
    let rig = Rig::with(|it| it.contracts(slip)).await;
    rig.run(bare("pair")).await;
    assert!(!rig.rewind(Rewind::all()).await.is_fully_rewound());

    let error = rig.elsewhere().operator(person()).rebuild_undo(rig.session.id(), 1).await.unwrap_err();
    assert!(error.to_string().contains("`remove` a second time"), "{error}");
    assert!(!rig.rewind(Rewind::all().force()).await.is_fully_rewound());
    assert_eq!(rig.world.count("remove"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_mended_contract_cannot_drop_the_check_for_conflicts() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    let blind = rig.process().contracts(with_slip("as: old,", "as: old, compare: false,")).build().unwrap();
    assert_eq!(
        blind.operator(person()).rebuild_undo(rig.session.id(), 1).await.unwrap_err().code(),
        Code::ContractInvalid
    );
}
