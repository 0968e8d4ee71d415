//! The tower layer, around a service that is slow, fails or panics.

use belay::Request;
use belay::tower::{GovernError, GovernLayer};
use tower::{Layer as _, ServiceExt as _, service_fn};

use crate::fixture::*;

#[tokio::test(start_paused = true)]
async fn a_service_is_dropped_at_the_deadline_and_its_step_is_unknown() {
    let rig = Rig::new().await;
    let world = rig.world.clone();
    let slow = service_fn(move |_: Request| {
        let world = world.clone();
        async move {
            pass(60 * MINUTE).await;
            world.edit("colour", "blue");
            Ok::<_, String>(())
        }
    });
    let outcome = GovernLayer::new(rig.session.clone()).layer(slow).oneshot(set("colour", "blue")).await.unwrap();
    assert_eq!(unknown(outcome), Code::StepIndeterminate);
    pass(120 * MINUTE).await;
    assert_eq!(rig.run(get("colour")).await.result["value"], "red");
}

#[tokio::test(start_paused = true)]
async fn a_services_error_is_a_failure_only_if_the_capture_shows_no_change() {
    for (leaves, status) in [("red", "failed"), ("blue", "unknown")] {
        let rig = Rig::new().await;
        let world = rig.world.clone();
        let failing = service_fn(move |_: Request| {
            world.edit("colour", leaves);
            async { Err::<(), _>("the disk is full") }
        });
        let answer = GovernLayer::new(rig.session.clone()).layer(failing).oneshot(set("colour", "blue")).await;
        let Err(GovernError::Tool("the disk is full", outcome)) = answer else { panic!("{answer:?}") };
        assert_eq!(outcome.status(), status);
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_service_leaves_its_step_unknown() {
    let rig = Rig::new().await;
    let panicking = service_fn(async |_: Request| -> Result<(), String> { panic!("in the service") });
    let governed = GovernLayer::new(rig.session.clone()).layer(panicking);
    assert!(tokio::spawn(governed.oneshot(set("colour", "blue"))).await.unwrap_err().is_panic());
    pass(SECOND).await;
    assert_eq!(rig.stored("step_indeterminate").await.len(), 1);
}
