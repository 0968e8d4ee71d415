//! Sessions that rewind themselves.

use crate::fixture::*;

async fn saga() -> Rig {
    let mut rig = Rig::new().await;
    rig.session = rig.governor.start_saga(agent()).await.unwrap();
    rig.run(set("colour", "blue")).await;
    rig
}

#[tokio::test(start_paused = true)]
async fn a_failed_mutation_rewinds_the_saga() {
    let rig = saga().await;
    rig.world.quirk("charge", Quirk::Reject);
    let outcome = rig.govern(charge(10, "r1")).await;
    assert_eq!(outcome.to_json()["fully_rewound"], true);
    assert_eq!((failed(outcome), rig.world.entries()), (Code::UpstreamRejected, start()));
    assert_eq!(refused(rig.govern(set("k", 1)).await), Code::SessionFenced);
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn a_saga_that_cannot_rewind_says_so() {
    let rig = saga().await;
    rig.world.quirk("charge", Quirk::NotSent);
    rig.world.quirk("restore", Quirk::Pretend);
    let json = rig.govern(charge(10, "r1")).await.to_json();
    assert_eq!((&json["fully_rewound"], &json["retryable"]), (&json!(false), &json!(false)));
}

#[tokio::test(start_paused = true)]
async fn refusals_pauses_failed_reads_and_doubt_leave_a_saga_standing() {
    let rig = saga().await;
    rig.world.quirk("stock", Quirk::Reject);
    rig.world.quirk("charge", Quirk::LoseAnswer);
    refused(rig.govern(bare("wipe")).await);
    rig.park(mail(&["a"])).await;
    failed(rig.govern(bare("stock")).await);
    unknown(rig.govern(charge(10, "r1")).await);
    assert_eq!(rig.world.count("restore"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_saga_rewinds_although_its_caller_has_gone() {
    let rig = saga().await;
    rig.world.quirk("charge", Quirk::Reject);
    rig.store.glitch("step_journaled", Glitch::Slow(SECOND), 1);
    rig.launch(charge(10, "r1")).await.abort();
    pass(MINUTE).await;
    assert_eq!(rig.world.entries(), start());
}

#[tokio::test(start_paused = true)]
async fn only_a_saga_can_be_aborted() {
    let (saga, plain) = (saga().await, Rig::new().await);
    plain.run(set("colour", "blue")).await;
    assert_eq!(plain.session.abort().await.unwrap_err().code(), Code::AuthorizationFailed);
    assert!(saga.session.abort().await.unwrap().is_fully_rewound());
    assert_eq!((saga.world.entries(), plain.world.count("restore")), (start(), 0));
}
