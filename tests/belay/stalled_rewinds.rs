//! A rewind whose process is suspended, and that another one overtakes.

use std::pin::pin;

use belay::{CallError, Reply, Request, ToolInfo, Transport, async_trait};
use futures_util::FutureExt as _;

use crate::fixture::*;

/// Polls a rewind until `is_due`, lets another process rewind and a person edit, and then lets the first go on.
async fn overtake(rig: &Rig, is_due: impl AsyncFn() -> bool) {
    let mut stalled = pin!(rig.operator.rewind(rig.session.id(), Rewind::all()));
    while !is_due().await {
        assert!(stalled.as_mut().now_or_never().is_none());
    }
    pass(11 * SECOND).await;
    let report = rig.elsewhere().operator(person()).rewind(rig.session.id(), Rewind::all()).await.unwrap();
    assert!(report.is_fully_rewound(), "{report}");
    rig.world.edit("colour", "mauve");
    assert_eq!(stalled.await.unwrap_err().code(), Code::RewindInProgress);
}

async fn has_intent(rig: &Rig) -> bool {
    !rig.stored("compensation_started").await.is_empty()
}

#[tokio::test(start_paused = true)]
async fn one_that_wakes_with_its_intent_stored_sends_nothing() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.store.glitch("compensation_started", Glitch::SlowAnswer(SECOND), 1);
    overtake(&rig, async || has_intent(&rig).await).await;
    assert_eq!((rig.world.entries(), rig.world.count("restore")), (json!({ "colour": "mauve" }), 1));
    assert!(!rig.operator.summary(rig.session.id()).await.unwrap().needs_attention());
}

#[tokio::test(start_paused = true)]
async fn an_undo_that_still_gets_out_is_admitted_until_a_person_has_looked() {
    let rig = Rig::new().await;
    rig.run(set("colour", "blue")).await;
    rig.world.quirk_once("restore", Quirk::Late(SECOND));
    overtake(&rig, async || has_intent(&rig).await).await;
    assert_eq!(rig.world.entries(), start(), "the stale call did not get out");
    let summary = rig.operator.summary(rig.session.id()).await.unwrap();
    assert!(summary.needs_attention() && summary.stale_undos == [1], "{summary:?}");
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Indeterminate]);
    rig.operator.resolve(rig.session.id(), 1, Resolution::applied()).await.unwrap();
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Compensated]);
    rig.assert_sound().await;
}

struct SlowToList;

#[async_trait]
impl Transport for SlowToList {
    async fn tools(&self) -> Result<Vec<ToolInfo>, CallError> {
        pass(MINUTE).await;
        Ok(Vec::new())
    }

    async fn call(&self, _: &Request) -> Result<Reply, CallError> {
        Err(CallError::not_sent("it has no tools"))
    }
}

#[tokio::test(start_paused = true)]
async fn tools_are_listed_before_the_first_intent() {
    let rig = Rig::new().await;
    rig.run(charge(10, "r1")).await;
    let (operator, id) =
        (rig.process().transport(SlowToList).build().unwrap().operator(person()), rig.session.id().clone());
    let rewind = tokio::spawn(async move { operator.rewind(&id, Rewind::all()).await.unwrap() });
    pass(MINUTE / 2).await;
    assert!(!has_intent(&rig).await);
    assert!(rewind.await.unwrap().is_fully_rewound());
}
