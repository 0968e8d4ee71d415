//! Which steps a rewind takes back, in what order, and who may be in its way.

use Class::{Compensated, Conflict, Indeterminate, Irreversible, NotReached, WouldCompensate};

use crate::fixture::*;

#[tokio::test(start_paused = true)]
async fn steps_are_undone_newest_first_and_once() {
    let rig = Rig::new().await;
    for call in [set("colour", "blue"), set("size", 9), get("size"), bare("wipe"), set("colour", "green")] {
        let _ = rig.govern(call).await;
    }
    for _ in 0..2 {
        let report = rig.rewind(Rewind::all()).await;
        assert!(report.steps.iter().all(|step| step.class == Compensated && step.verified));
        assert_eq!(report.steps.iter().map(|step| step.step).collect::<Vec<_>>(), [5, 2, 1]);
    }
    let restored: Value = rig.world.calls("restore").iter().map(|args| args["value"].clone()).collect();
    assert_eq!((restored, rig.world.entries()), (json!(["blue", null, "red"]), start()));
    rig.assert_sound().await;
}

#[tokio::test(start_paused = true)]
async fn to_step_keeps_that_step() {
    let rig = Rig::new().await;
    let kept = rig.run(set("colour", "blue")).await.step;
    let last = rig.run(set("colour", "green")).await.step;
    assert_eq!(rig.classes(Rewind::to_step(last)).await, []);
    assert_eq!(rig.classes(Rewind::to_step(kept)).await, [Compensated]);
    assert_eq!(rig.world.entries()["colour"], "blue");
}

#[tokio::test(start_paused = true)]
async fn a_rewound_session_only_reads_until_it_is_reopened() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    let operator = rig.elsewhere().operator(person());
    assert!(operator.rewind(rig.session.id(), Rewind::all()).await.unwrap().is_fully_rewound());
    assert_eq!(refused(rig.govern(set("colour", "green")).await), Code::SessionFenced);
    assert_eq!(rig.run(get("colour")).await.result["value"], "red");
    operator.reopen(rig.session.id()).await.unwrap();
    rig.run(set("colour", "green")).await;
    assert_eq!(rig.classes(Rewind::all()).await, [Compensated, Compensated]);
    assert_eq!(rig.world.entries(), start());
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_writes_nothing_and_shows_only_real_conflicts() {
    let rig = Rig::new().await;
    for call in [set("size", 1), set("shape", "round"), set("colour", "blue"), set("colour", "green")] {
        rig.run(call).await;
    }
    let (lines, dry) = (rig.lines().await, Rewind::all().dry_run());
    assert_eq!(rig.classes(dry).await, [WouldCompensate; 4]);
    rig.world.edit("shape", "square");
    assert_eq!(rig.classes(dry).await, [WouldCompensate, WouldCompensate, Conflict, NotReached]);
    assert_eq!(
        rig.classes(dry.skip_and_continue()).await,
        [WouldCompensate, WouldCompensate, Conflict, WouldCompensate]
    );
    assert!(!rig.rewind(dry.force()).await.is_fully_rewound());
    assert_eq!((rig.lines().await, rig.world.count("restore")), (lines, 0));
    rig.run(set("size", 2)).await;
}

#[tokio::test(start_paused = true)]
async fn a_later_edit_stops_the_rewind_and_force_saves_it_first() {
    let rig = Rig::new().await;
    rig.run(set("size", 9)).await;
    rig.run(set("colour", "blue")).await;
    rig.world.edit("colour", "mauve");
    assert_eq!(rig.classes(Rewind::all()).await, [Conflict, NotReached]);
    assert_eq!(rig.world.count("restore"), 0);
    assert_eq!(rig.classes(Rewind::all().skip_and_continue()).await, [Conflict, Compensated]);
    assert_eq!(rig.world.entries(), json!({ "colour": "mauve" }));
    assert_eq!(rig.stored("rewind_requested").await[1]["skip_and_continue"], true);
    assert_eq!(rig.classes(Rewind::all().force()).await, [Compensated, Compensated]);
    assert_eq!(rig.world.entries(), start());
    let saved = rig.stored("state_captured").await.pop().unwrap();
    assert_eq!((&saved["moment"], &saved["snapshot"]["value"]), (&json!("overwritten"), &json!("mauve")));
}

#[tokio::test(start_paused = true)]
async fn an_irreversible_step_is_admitted_and_the_rest_undone() {
    let rig = Rig::with_policy("tools: [{ match: mail, verdict: allow }]").await;
    rig.run(set("colour", "blue")).await;
    rig.run(mail(&["a"])).await;
    assert_eq!(rig.classes(Rewind::all()).await, [Irreversible, Compensated]);
    assert_eq!(rig.world.entries(), start());
    assert_eq!(rig.stored("rewind_completed").await[0]["fully_rewound"], false);
}

#[tokio::test(start_paused = true)]
async fn a_step_in_doubt_blocks_older_steps_on_the_same_thing_even_with_force() {
    let rig = Rig::new().await;
    rig.run(set("size", 9)).await;
    rig.run(set("colour", "blue")).await;
    rig.world.quirk("set", Quirk::LoseRequest);
    unknown(rig.govern(set("colour", "green")).await);
    assert_eq!(rig.classes(Rewind::all().force()).await, [Indeterminate, NotReached, Compensated]);
    assert_eq!(rig.world.entries(), json!({ "colour": "blue" }));
}

#[tokio::test(start_paused = true)]
async fn a_step_in_flight_gets_five_seconds() {
    for (delay, class, refunds) in [(4 * SECOND, Compensated, 1), (MINUTE, Indeterminate, 0)] {
        let rig = Rig::new().await;
        rig.world.quirk("charge", Quirk::Slow(delay));
        let (call, queued) = (rig.launch(charge(10, "r1")).await, rig.launch(set("k", 1)).await);
        let report = rig.elsewhere().operator(person()).rewind(rig.session.id(), Rewind::all()).await.unwrap();
        assert_eq!((classes(&report), rig.world.count("refund")), (vec![class], refunds));
        done(call.await.unwrap());
        assert_eq!(refused(queued.await.unwrap()), Code::SessionFenced);
        assert_eq!(rig.classes(Rewind::all()).await, [Compensated]);
        assert_eq!((rig.world.count("refund"), rig.world.count("set")), (1, 0));
        rig.assert_sound().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_was_capturing_when_the_fence_came_does_not_run() {
    let rig = Rig::new().await;
    rig.world.quirk("get", Quirk::Slow(MINUTE));
    let call = rig.launch(set("colour", "blue")).await;
    assert!(rig.elsewhere().operator(person()).rewind(rig.session.id(), Rewind::all()).await.unwrap().steps.is_empty());
    assert_eq!(refused(call.await.unwrap()), Code::SessionFenced);
    assert_eq!(rig.world.entries(), start());
}

#[tokio::test(start_paused = true)]
async fn two_rewinds_at_once_undo_each_step_once() {
    for (delay, refusal) in [(SECOND, None), (MINUTE, Some(Code::RewindInProgress))] {
        let rig = Rig::new().await;
        rig.run(charge(10, "r1")).await;
        rig.world.quirk("refund", Quirk::Slow(delay));
        let (other, id) = (rig.elsewhere().operator(person()), rig.session.id());
        let (first, second) = tokio::join!(rig.operator.rewind(id, Rewind::all()), other.rewind(id, Rewind::all()));
        assert!(first.iter().chain(&second).all(Report::is_fully_rewound));
        assert_eq!(first.and(second).err().map(|error| error.code()), refusal);
        assert_eq!(rig.world.count("refund"), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dropped_rewind_goes_on_and_is_not_reopened_meanwhile() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.run(charge(10, "r1")).await;
    rig.world.quirk("refund", Quirk::Slow(MINUTE));
    assert!(tokio::time::timeout(30 * SECOND, rig.rewind(Rewind::all())).await.is_err());
    assert_eq!(
        rig.elsewhere().operator(person()).reopen(rig.session.id()).await.unwrap_err().code(),
        Code::RewindInProgress
    );
    pass(MINUTE).await;
    assert_eq!((rig.world.entries(), rig.stored("rewind_completed").await.len()), (start(), 1));
}

#[tokio::test(start_paused = true)]
async fn a_rewind_needs_no_contracts() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    let operator = rig.process().contracts(ContractSet::default()).build().unwrap().operator(person());
    assert!(operator.rewind(rig.session.id(), Rewind::all()).await.unwrap().steps[0].verified);
    assert_eq!(rig.world.entries(), start());
}

#[tokio::test(start_paused = true)]
async fn a_session_longer_than_a_page_rewinds_and_verifies() {
    let rig = Rig::new().await;
    for n in 0..150 {
        rig.run(set("colour", n)).await;
    }
    let report = rig.elsewhere().operator(person()).rewind(rig.session.id(), Rewind::all()).await.unwrap();
    assert_eq!((classes(&report), rig.world.entries()), (vec![Compensated; 150], start()));
    rig.assert_sound().await;
}
