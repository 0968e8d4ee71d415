//! Undoing chosen steps while the session goes on, and what a dry run shows.

use crate::fixture::*;

async fn error(rig: &Rig, rewind: Rewind) -> Code {
    rig.operator.rewind(rig.session.id(), rewind).await.unwrap_err().code()
}

#[tokio::test(start_paused = true)]
async fn chosen_steps_are_undone_and_the_session_goes_on() {
    let rig = Rig::new().await;
    for key in ["a", "b", "c"] {
        rig.run(set(key, 1)).await;
    }
    let report = rig.rewind(Rewind::only([3, 1])).await;
    assert!(report.is_fully_verified() && !report.fenced, "{report}");
    assert_eq!(rig.world.entries(), json!({ "colour": "red", "b": 1 }));

    rig.run(set("d", 1)).await;
    assert!(rig.rewind(Rewind::all()).await.is_fully_verified());
    assert_eq!(rig.world.entries(), start());
    assert_eq!(rig.world.count("restore"), 4);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_later_step_on_the_same_thing_is_a_conflict_even_if_it_wrote_the_same_value() {
    for later in ["green", "blue"] {
        let rig = Rig::new().await;
        rig.run(set("colour", "blue")).await;
        rig.run(set("colour", later)).await;

        let report = rig.rewind(Rewind::only([1])).await;
        assert_eq!(classes(&report), [Class::Conflict]);
        assert!(report.steps[0].detail.contains("step 2"), "{report}");
        assert_eq!(rig.world.entries()["colour"], later);

        rig.run(set("other", 1)).await;
        assert!(rig.rewind(Rewind::only([1, 2])).await.is_fully_rewound());
        assert_eq!(rig.world.entries()["colour"], "red");
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_that_does_not_exist_is_an_error_and_fences_nothing() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    for rewind in [Rewind::only([1, 2]), Rewind::only([0]), Rewind::to_step(2), Rewind::only([9]).dry_run()] {
        assert_eq!(error(&rig, rewind).await, Code::StepNotFound);
    }
    assert_eq!(error(&rig, Rewind::only([])).await, Code::InvalidRequest);
    assert_eq!(error(&rig, Rewind::only(1..)).await, Code::LimitExceeded);
    rig.run(set("other", 1)).await;
    assert_eq!(rig.world.count("restore"), 0);
}

#[tokio::test(start_paused = true)]
async fn the_agents_mutation_waits_for_the_undo_and_then_runs() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.world.quirk("restore", Quirk::Late(2 * SECOND));
    let (operator, id) = (rig.elsewhere().operator(person()), rig.session.id().clone());
    let rewinding = tokio::spawn(async move { operator.rewind(&id, Rewind::only([1])).await.unwrap() });
    pass(SECOND).await;

    rig.run(set("colour", "green")).await;
    assert!(rewinding.await.unwrap().is_fully_verified());
    assert_eq!(rig.world.entries()["colour"], "green");
    assert!(rig.rewind(Rewind::all()).await.is_fully_verified());
    assert_eq!(rig.world.entries(), start());
}

#[tokio::test(start_paused = true)]
async fn a_session_that_was_fenced_stays_so() {
    let rig = Rig::new().await;
    rig.run(set("a", 1)).await;
    rig.run(set("b", 1)).await;
    assert!(rig.rewind(Rewind::to_step(1)).await.fenced);
    assert!(rig.rewind(Rewind::only([1])).await.fenced);
    assert_eq!(refused(rig.govern(set("c", 1)).await), Code::SessionFenced);
}

#[tokio::test(start_paused = true)]
async fn a_lost_undo_call_keeps_the_session_fenced() {
    let rig = Rig::new().await;
    rig.run(charge(5, "r1")).await;
    rig.run(set("a", 1)).await;
    rig.world.quirk("refund", Quirk::LoseAnswer);
    let report = rig.rewind(Rewind::only([1])).await;
    assert_eq!((classes(&report), report.fenced), (vec![Class::Indeterminate], true));
    assert!(rig.rewind(Rewind::only([2])).await.fenced, "the undo of another step must not lift that fence");
    assert_eq!(refused(rig.govern(set("c", 1)).await), Code::SessionFenced);
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_shows_the_calls_that_the_rewind_then_makes() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    let report = rig.rewind(Rewind::all().dry_run()).await;
    assert_eq!(rig.world.count("restore"), 0);

    assert!(rig.rewind(Rewind::all()).await.is_fully_rewound());
    let [call] = &*report.steps[0].calls else { panic!("{report}") };
    assert_eq!((&*call.tool, vec![call.args.to_value()]), ("restore", rig.world.calls("restore")));
    assert!(report.to_string().contains(r#""value":"red""#), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_finds_an_undo_that_does_not_fit_its_tools_schema() {
    let wipe = "- { belay_contract: '0.2', tool: wipe, reversibility: reversible, effects: [{ type: delete, resource: entry, count: 1 }], \
                undo: { tool: create, args: { name: colour } } }";
    let rig = Rig::with_contracts(&[], wipe).await;
    rig.run(bare("wipe")).await;
    let report = rig.rewind(Rewind::all().dry_run()).await;
    assert_eq!(classes(&report), [Class::Failed]);
    assert!(report.steps[0].detail.contains("key"), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_step_whose_work_a_later_undo_has_put_back_is_not_called_undone() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.run(set("colour", "green")).await;
    assert!(rig.rewind(Rewind::only([1]).force()).await.is_fully_rewound());
    rig.run(set("size", 1)).await;
    for _repeat in 0..2 {
        assert_eq!(
            rig.classes(Rewind::all().force()).await,
            [Class::Compensated, Class::Compensated, Class::Incomplete]
        );
        assert_eq!(rig.world.entries(), json!({ "colour": "blue" }));
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_that_began_after_a_forced_undo_does_not_put_that_in_doubt() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.world.edit("colour", "mauve");
    assert!(rig.rewind(Rewind::only([1]).force()).await.is_fully_rewound());
    rig.run(set("colour", "green")).await;
    assert!(rig.rewind(Rewind::all()).await.is_fully_verified());
    assert_eq!(rig.world.entries(), start());
}
