//! Taking back what an agent did since some time, in all its sessions.

use belay::since::{Since, SinceReport};

use crate::fixture::*;

fn ever() -> Since {
    Since::new(agent(), Timestamp::from_micros(0))
}

async fn since(rig: &Rig, since: Since) -> SinceReport {
    rig.operator.rewind_since(since).await.unwrap()
}

/// Makes each call in the rig's session or, if marked, in a second one.
async fn interleave(rig: &Rig, calls: [(bool, Call); 3]) {
    let second = rig.governor.start(agent()).await.unwrap();
    for (is_second, call) in calls {
        done(if is_second { &second } else { &rig.session }.govern(call).await.unwrap());
        pass(SECOND).await;
    }
}

#[tokio::test(start_paused = true)]
async fn steps_of_two_sessions_on_one_thing_are_undone_newest_first() {
    let rig = Rig::new().await;
    interleave(&rig, [(false, set("colour", 1)), (true, set("colour", 2)), (false, set("colour", 3))]).await;
    assert!(since(&rig, ever()).await.is_fully_verified());
    assert_eq!(rig.world.entries(), start());
}

#[tokio::test(start_paused = true)]
async fn work_that_comes_back_is_reported() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.run(set("colour", "green")).await;
    assert!(rig.rewind(Rewind::only([1]).force()).await.is_fully_rewound());
    let report = since(&rig, ever().force()).await;
    assert_eq!(rig.world.entries()["colour"], "blue");
    assert!(!report.is_fully_rewound(), "{}", report.summary());
}

#[tokio::test(start_paused = true)]
async fn a_skipped_step_is_not_undone_after_an_older_one_of_another_session() {
    let rig = Rig::new().await;
    interleave(&rig, [(false, set("size", 1)), (true, set("colour", 1)), (false, set("colour", 2))]).await;
    rig.world.quirk_once("restore", Quirk::Reject);
    assert!(!since(&rig, ever().force().skip_and_continue()).await.is_fully_rewound());
    assert_eq!(rig.world.entries()["colour"], "red");
}
