//! Taking a rewind back.

use belay::redo::{Redo, RedoClass, RedoReport};

use crate::fixture::*;

async fn redo(rig: &Rig, redo: Redo) -> RedoReport {
    rig.operator.redo(rig.session.id(), redo).await.unwrap()
}

async fn redo_classes(rig: &Rig, request: Redo) -> Vec<RedoClass> {
    redo(rig, request).await.steps.iter().map(|step| step.class).collect()
}

async fn rewound(rig: &Rig, rewind: Rewind) {
    let report = rig.rewind(rewind).await;
    assert!(report.is_fully_rewound(), "{report}");
}

#[tokio::test(start_paused = true)]
async fn a_redo_brings_the_world_back_once_and_can_be_rewound_and_redone() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.run(set("colour", "green")).await;
    rig.run(set("size", 3)).await;
    let after = rig.world.entries();

    for round in 1..=2 {
        rewound(&rig, Rewind::all()).await;
        assert_eq!(rig.world.entries(), start());
        for _repeat in 0..2 {
            let report = redo(&rig, Redo::last()).await;
            assert!(report.is_fully_redone() && report.fenced, "{report}");
            assert_eq!((rig.world.entries(), rig.world.count("set")), (after.clone(), 3 + 3 * round));
        }
    }
    assert_eq!(rig.stored("redo_requested").await[0]["by"], "dana");
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn only_the_last_rewind_is_taken_back_and_an_open_session_stays_open() {
    let rig = Rig::new().await;
    rig.run(set("a", 1)).await;
    rig.run(set("b", 1)).await;
    rewound(&rig, Rewind::only([1])).await;
    rewound(&rig, Rewind::only([2])).await;

    assert!(redo(&rig, Redo::last()).await.is_fully_redone());
    rig.run(set("c", 1)).await;
    assert_eq!(rig.world.entries(), json!({ "colour": "red", "b": 1, "c": 1 }));
}

#[tokio::test(start_paused = true)]
async fn a_change_since_the_undo_is_a_conflict_and_a_forced_redo_keeps_it_for_the_next_rewind() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.run(set("size", 3)).await;
    rewound(&rig, Rewind::all()).await;
    rig.world.edit("colour", "mauve");

    assert_eq!(redo_classes(&rig, Redo::last()).await, [RedoClass::Conflict, RedoClass::NotReached]);
    assert_eq!(rig.world.entries(), json!({ "colour": "mauve" }));

    assert!(redo(&rig, Redo::last().force()).await.is_fully_redone());
    assert_eq!(rig.world.entries(), json!({ "colour": "blue", "size": 3 }));
    rewound(&rig, Rewind::all()).await;
    assert_eq!(rig.world.entries(), json!({ "colour": "mauve" }));
}

#[tokio::test(start_paused = true)]
async fn a_redo_meets_todays_policy_and_halts() {
    let rig = Rig::new().await;
    rig.run(charge(5, "r1")).await;
    rewound(&rig, Rewind::all()).await;

    rig.governor.set_policy(policy("tools: [{ match: charge, verdict: deny }]")).await.unwrap();
    assert_eq!(redo_classes(&rig, Redo::last()).await, [RedoClass::Failed]);

    rig.governor.set_policy(policy("tools: [{ match: charge, verdict: pause }]")).await.unwrap();
    let paused = redo(&rig, Redo::last()).await;
    rig.operator.approve(paused.steps[0].approval.as_ref().unwrap()).await.unwrap();

    rig.operator.halt(None, None).await.unwrap();
    assert_eq!(redo_classes(&rig, Redo::last()).await, [RedoClass::Failed]);
    assert_eq!(rig.world.shop().charges, [5]);

    rig.operator.lift_halt(None, None).await.unwrap();
    assert!(redo(&rig, Redo::last()).await.is_fully_redone());
    assert_eq!(rig.world.shop().charges, [5, 5]);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_redo_and_the_agents_repeat_of_its_key_charge_once_between_them() {
    for is_agent_first in [true, false] {
        let rig = Rig::new().await;
        rig.run(charge(5, "r1")).await;
        rewound(&rig, Rewind::only([1])).await;
        if is_agent_first {
            rig.run(charge(5, "r1")).await;
        }
        assert!(redo(&rig, Redo::last()).await.is_fully_redone());
        assert!(rig.run(charge(5, "r1")).await.replayed);
        assert_eq!(rig.world.shop().charges, [5, 5]);

        rewound(&rig, Rewind::all()).await;
        assert_eq!(rig.world.shop().refunds, [1, 2]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_redo_whose_answer_is_lost_is_not_sent_again() {
    let rig = Rig::new().await;
    rig.run(charge(5, "r1")).await;
    rewound(&rig, Rewind::all()).await;
    rig.world.quirk_once("charge", Quirk::LoseAnswer);
    for request in [Redo::last(), Redo::last(), Redo::last().force()] {
        assert_eq!(redo_classes(&rig, request).await, [RedoClass::Indeterminate]);
        assert_eq!(rig.world.shop().charges, [5, 5]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_names_an_id_from_before_the_rewind_is_a_conflict() {
    let rig = Rig::new().await;
    let id = rig.run(charge(5, "r1")).await.result["id"].clone();
    rig.run(set("last_charge", id)).await;
    rewound(&rig, Rewind::all()).await;
    for _repeat in 0..2 {
        assert_eq!(redo_classes(&rig, Redo::last()).await, [RedoClass::Redone, RedoClass::Conflict]);
        assert_eq!(rig.world.entries(), start());
    }
}

#[tokio::test(start_paused = true)]
async fn two_redos_at_once_make_each_call_once() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rewound(&rig, Rewind::all()).await;
    rig.world.quirk("set", Quirk::Late(SECOND));
    let other = rig.elsewhere().operator(person());
    let (first, second) = tokio::join!(redo(&rig, Redo::last()), other.redo(rig.session.id(), Redo::last()));
    assert!(first.is_fully_redone() && second.unwrap().is_fully_redone());
    assert_eq!(rig.world.count("set"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_writes_nothing_and_the_agent_cannot_redo() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    let nothing = rig.operator.redo(rig.session.id(), Redo::last()).await;
    assert_eq!(nothing.unwrap_err().code(), Code::InvalidRequest);
    rewound(&rig, Rewind::all()).await;
    let lines = rig.lines().await;

    let report = redo(&rig, Redo::last().dry_run()).await;
    assert_eq!(report.steps[0].call.as_ref().unwrap().args.to_value(), json!({ "key": "colour", "value": "blue" }));
    let own = rig.governor.operator(agent()).redo(rig.session.id(), Redo::last()).await;
    assert_eq!(own.unwrap_err().code(), Code::AuthorizationFailed);
    assert_eq!((rig.lines().await, rig.world.entries()), (lines, start()));
}

#[tokio::test(start_paused = true)]
async fn a_step_whose_undo_was_not_finished_keeps_the_redo_from_being_full() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.run(charge(5, "r1")).await;
    rig.world.quirk("refund", Quirk::LoseAnswer);
    assert_eq!(rig.classes(Rewind::all().skip_and_continue()).await, [Class::Indeterminate, Class::Compensated]);
    assert_eq!(redo_classes(&rig, Redo::last()).await, [RedoClass::Redone, RedoClass::Failed]);
    assert_eq!(rig.world.shop().charges, [5]);
}

#[tokio::test(start_paused = true)]
async fn a_redo_does_not_tell_the_agent_of_an_effect_that_it_missed() {
    let rig = Rig::new().await;
    rig.run(charge(5, "r1")).await;
    rewound(&rig, Rewind::only([1])).await;
    rig.world.quirk_once("charge", Quirk::Slow(SECOND));
    rig.launch(charge(5, "r2")).await.abort();
    pass(MINUTE).await;

    for _repeat in 0..2 {
        assert_eq!(redo_classes(&rig, Redo::last()).await, [RedoClass::Failed]);
    }
    assert_eq!(refused(rig.govern(charge(5, "r3")).await), Code::AlreadyApplied);
    assert_eq!(rig.world.shop().charges, [5, 5]);
}

#[tokio::test(start_paused = true)]
async fn a_conflict_shows_no_secret_of_the_old_snapshot() {
    let rig = Rig::new().await;
    rig.world.edit("login", json!({ "user": "ana", "api_token": "hunter2-hunter2" }));
    rig.run(set("login", "none")).await;
    rewound(&rig, Rewind::all()).await;
    rig.world.edit("login", "gone");
    pass(40 * 24 * 60 * MINUTE).await;

    let report = rig.elsewhere().operator(person()).redo(rig.session.id(), Redo::last()).await.unwrap();
    assert_eq!(report.steps[0].class, RedoClass::Conflict);
    assert!(!format!("{report} {}", json!(report)).contains("hunter2"), "{report}");
    assert!(!rig.holds("hunter2").await);
}

#[tokio::test(start_paused = true)]
async fn an_upgrade_stops_a_redo_and_the_next_goes_on_under_the_new_contracts() {
    let rig = Rig::new().await;
    rig.run(set("a", 1)).await;
    rig.run(set("b", 1)).await;
    rewound(&rig, Rewind::all()).await;
    rig.world.quirk_once("set", Quirk::Slow(2 * SECOND));
    let deployed = rig.process().contracts(amended(&[("set", "timeout_ms: 5000")], "")).build().unwrap();
    let upgrade = async {
        pass(SECOND).await;
        deployed.upgrade(rig.session.id(), agent()).await.unwrap()
    };

    let (classes, _session) = tokio::join!(redo_classes(&rig, Redo::last()), upgrade);
    assert_eq!((classes, rig.world.count("set")), (vec![RedoClass::Redone, RedoClass::Failed], 3));
    assert!(redo(&rig, Redo::last()).await.is_fully_redone());
    assert_eq!(rig.world.count("set"), 4);
}
