//! Two steps at work on one thing.

use std::time::Duration;

use crate::fixture::*;

async fn rewind(rig: &Rig, session: &Session) -> Vec<Class> {
    classes(&rig.operator.rewind(session.id(), Rewind::all()).await.unwrap())
}

#[tokio::test(start_paused = true)]
async fn a_write_during_another_sessions_step_survives_that_sessions_rewind() {
    let rig = Rig::new().await;
    let other = rig.elsewhere().start(agent()).await.unwrap();
    rig.world.quirk_once("set", Quirk::Slow(SECOND));
    let slow = rig.launch(set("colour", "blue")).await;
    done(other.govern(set("colour", "green")).await.unwrap());
    assert!(!slow.is_finished(), "the steps took turns");
    done(slow.await.unwrap());

    assert_eq!(rig.classes(Rewind::all().dry_run()).await, [Class::Conflict]);
    let report = rig.rewind(Rewind::all()).await;
    assert!(report.steps[0].detail.contains(other.id().as_str()), "{report}");
    assert_eq!(rewind(&rig, &other).await, [Class::Conflict]);
    assert_eq!(rig.world.entries(), json!({ "colour": "green" }));
    assert_eq!(rig.classes(Rewind::all().force()).await, [Class::Compensated]);
    assert_eq!(rig.world.entries(), start());
}

#[tokio::test(start_paused = true)]
async fn a_whole_step_between_a_capture_and_its_intent_is_noticed() {
    let rig = Rig::new().await;
    let other = rig.elsewhere().start(agent()).await.unwrap();
    rig.world.quirk_once("get", Quirk::Slow(SECOND));
    let slow = rig.launch(set("colour", "blue")).await;
    done(other.govern(set("colour", "green")).await.unwrap());
    done(slow.await.unwrap());
    // Its snapshot is red, and it replaced green.
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Conflict]);
}

#[tokio::test(start_paused = true)]
async fn so_is_another_sessions_undo() {
    let rig = Rig::new().await;
    let other = rig.elsewhere().start(agent()).await.unwrap();
    done(other.govern(set("colour", "green")).await.unwrap());
    rig.world.quirk_once("get", Quirk::Slow(SECOND));
    let slow = rig.launch(set("colour", "blue")).await;
    assert_eq!(rewind(&rig, &other).await, [Class::Compensated]);
    done(slow.await.unwrap());
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Conflict]);
    assert_eq!(rig.world.entries(), json!({ "colour": "blue" }));
}

#[tokio::test(start_paused = true)]
async fn steps_that_follow_each_other_or_touch_other_things_do_not_conflict() {
    let rig = Rig::new().await;
    let other = rig.elsewhere().start(agent()).await.unwrap();
    rig.world.quirk_once("set", Quirk::Slow(SECOND));
    let slow = rig.launch(set("colour", "blue")).await;
    done(other.govern(set("shape", "round")).await.unwrap());
    done(slow.await.unwrap());
    done(other.govern(set("colour", "green")).await.unwrap());
    assert_eq!(rewind(&rig, &other).await, [Class::Compensated; 2]);
    rig.run(set("colour", "mauve")).await;
    assert!(rig.rewind(Rewind::all()).await.is_fully_verified());
    assert_eq!(rig.world.entries(), start());
}

#[tokio::test(start_paused = true)]
async fn a_write_during_a_rewinds_check_survives() {
    let rig = Rig::new().await;
    let other = rig.elsewhere().start(agent()).await.unwrap();
    rig.run(set("colour", "blue")).await;
    rig.world.quirk_once("get", Quirk::Slow(SECOND));
    let write = async {
        tokio::time::sleep(SECOND / 2).await;
        done(other.govern(set("colour", "green")).await.unwrap());
    };
    let (classes, ()) = tokio::join!(rig.classes(Rewind::all()), write);
    assert_eq!(classes, [Class::Conflict]);
    assert_eq!(rig.world.entries(), json!({ "colour": "green" }));
}

#[tokio::test(start_paused = true)]
async fn force_does_not_write_over_what_it_has_not_saved() {
    let rig = Rig::new().await;
    let other = rig.elsewhere().start(agent()).await.unwrap();
    rig.run(set("colour", "blue")).await;
    rig.world.quirk_once("get", Quirk::Slow(SECOND));
    let write = async {
        tokio::time::sleep(SECOND / 2).await;
        done(other.govern(set("colour", "green")).await.unwrap());
    };
    let (classes, ()) = tokio::join!(rig.classes(Rewind::all().force()), write);
    assert_eq!(classes, [Class::Failed]);
    assert_eq!(rig.world.entries(), json!({ "colour": "green" }));

    assert_eq!(rig.classes(Rewind::all().force()).await, [Class::Compensated]);
    let log = rig.operator.log(rig.session.id()).await.unwrap();
    let saved = &rig.operator.step_data(&log[0]).await.unwrap().overwritten[0].after;
    assert!(saved.to_string().contains("green"), "{saved}");
}

#[tokio::test(start_paused = true)]
async fn a_kept_step_that_landed_late_is_not_taken_back_with_the_next_one() {
    for (pause, class, colour) in [(Duration::ZERO, Class::Conflict, "green"), (MINUTE, Class::Compensated, "blue")] {
        let rig = Rig::with_contracts(&[("set", "timeout_ms: 10000")], "").await;
        rig.world.quirk_once("set", Quirk::Late(11 * SECOND));
        unknown(rig.govern(set("colour", "blue")).await);
        pass(pause).await;
        // With no pause, its snapshot is red, and it replaces blue.
        rig.world.quirk_once("set", Quirk::Late(2 * SECOND));
        rig.run(set("colour", "green")).await;

        assert_eq!(rig.classes(Rewind::to_step(1)).await, [class]);
        assert_eq!(rig.world.entries(), json!({ "colour": colour }));
    }
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_lands_on_another_sessions_write_says_so() {
    let rig = Rig::new().await;
    let other = rig.elsewhere().start(agent()).await.unwrap();
    rig.run(set("colour", "blue")).await;
    rig.world.quirk_once("restore", Quirk::Late(SECOND));
    let write = async {
        tokio::time::sleep(SECOND / 2).await;
        done(other.govern(set("colour", "green")).await.unwrap());
    };
    let (report, ()) = tokio::join!(rig.rewind(Rewind::all()), write);
    assert_eq!(rig.world.entries(), start(), "{report}");
    assert!(!report.is_fully_verified() && report.steps[0].detail.contains(other.id().as_str()), "{report}");
}
