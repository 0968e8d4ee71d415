//! Events as they happen, and waits that are woken. Time is tokio's paused clock, which moves only while all sleep.

use std::sync::Arc;
use std::time::Duration;

use belay::search::Query;
use belay::watch::{Cursor, Event, EventKind, Watch};
use belay::{ApprovalState, MemoryStore, StepStatus};
use tokio::time::{Instant, timeout};

use crate::fixture::*;

/// Takes events until none has come for a while.
async fn drain(watch: &mut Watch) -> Vec<Event> {
    let mut events = Vec::new();
    while let Ok(event) = timeout(5 * SECOND, watch.next()).await {
        events.push(event.unwrap());
    }
    events
}

fn types(events: &[Event]) -> Vec<String> {
    events.iter().map(|event| json!(event.kind)["type"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_watch_tells_the_story_of_another_process_in_order() {
    let rig = Rig::new().await;
    let mut watch = rig.elsewhere().operator(person()).watch(Query::new(), None);
    rig.run(set("colour", "blue")).await;
    let approval = rig.park(mail(&["a"])).await;
    rig.park(mail(&["a"])).await;
    rig.operator.approve(&approval).await.unwrap();
    assert!(rig.rewind(Rewind::only([1])).await.is_fully_rewound());
    assert!(rig.operator.redo(rig.session.id(), belay::redo::Redo::last()).await.unwrap().is_fully_redone());
    rig.session.close().await.unwrap();

    let events = drain(&mut watch).await;
    insta::assert_snapshot!(types(&events).join(" "), @"session_started step_finished approval_requested approval_decided rewind_started step_undone rewind_finished redo_started step_finished redo_finished session_closed");
    assert!(matches!(&events[1].kind, EventKind::StepFinished { step: 1, status: StepStatus::Undoable, .. }));
    assert!(
        matches!(&events[3].kind, EventKind::ApprovalDecided { state: ApprovalState::Approved, by, .. } if by == "dana")
    );
    for event in events {
        assert_eq!(serde_json::from_value::<Event>(json!(event)).unwrap(), event);
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_is_resumed_after_any_event_and_any_time_loses_and_repeats_none() {
    let rig = Rig::new().await;
    let start = rig.operator.watch(Query::new(), None).cursor().clone();
    let sessions = [rig.session.clone(), rig.elsewhere().start(agent()).await.unwrap()];
    for (at, pause) in [0, 0, 30, 70, 0, 600, 7_200, 1, 200_000, 0].into_iter().enumerate() {
        pass(pause * SECOND).await;
        done(sessions[at % 2].govern(set(&format!("key{at}"), 1)).await.unwrap());
    }
    pass(60 * MINUTE).await;

    let mut saved = start.to_string();
    let mut seen = Vec::new();
    loop {
        let cursor: Cursor = saved.parse().unwrap();
        let mut watch = rig.elsewhere().operator(person()).watch(Query::new().tool("set"), Some(cursor));
        let Ok(event) = timeout(5 * SECOND, watch.next()).await else { break };
        seen.push(event.unwrap());
        saved = watch.cursor().to_string();
    }
    for session in &sessions {
        let of_session = seen.iter().filter(|event| event.session == *session.id());
        let steps: Vec<_> = of_session.map(|event| json!(event.kind)["step"].clone()).collect();
        assert_eq!(steps, [1, 2, 3, 4, 5]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_lands_after_later_ones_is_not_lost() {
    let rig = Rig::new().await;
    let other = rig.elsewhere().start(agent()).await.unwrap();
    let mut watch = rig.elsewhere().operator(person()).watch(Query::new().tool("set"), None);
    rig.store.glitch("step_committed", Glitch::Slow(25 * SECOND), 1);
    let slow = rig.launch(set("a", 1)).await;
    pass(10 * SECOND).await;
    done(other.govern(set("b", 1)).await.unwrap());

    assert_eq!(watch.next().await.unwrap().session, *other.id());
    assert_eq!(timeout(MINUTE, watch.next()).await.unwrap().unwrap().session, *rig.session.id());
    assert!(matches!(slow.await.unwrap(), Outcome::Done(_) | Outcome::Unknown(_)));
}

#[tokio::test(start_paused = true)]
async fn a_watch_keeps_to_its_query_and_its_operators_scope() {
    let rig = Rig::new().await;
    let mut confined = rig.governor.operator(person().in_scope("acme").unwrap()).watch(Query::new(), None);
    let mut refusals = rig.operator.watch(Query::new().scope("globex").status(StepStatus::Refused), None);
    for scope in ["acme", "globex"] {
        let session = rig.governor.start(agent().in_scope(scope).unwrap()).await.unwrap();
        done(session.govern(set(scope, 1)).await.unwrap());
        refused(session.govern(bare("wipe")).await.unwrap());
    }
    let scopes = |events: Vec<Event>| events.into_iter().map(|event| event.scope.unwrap()).collect::<Vec<_>>();
    assert_eq!(scopes(drain(&mut confined).await), ["acme"; 3]);
    assert_eq!(scopes(drain(&mut refusals).await), ["globex"]);
}

#[tokio::test(start_paused = true)]
async fn an_event_of_this_governor_comes_with_no_poll() {
    let rig = Rig::new().await;
    let mut watch = rig.operator.watch(Query::new().tool("set"), None);
    assert!(timeout(Duration::from_millis(1_100), watch.next()).await.is_err());
    rig.run(set("a", 1)).await;
    let committed = Instant::now();
    watch.next().await.unwrap();
    assert_eq!(committed.elapsed(), Duration::ZERO);
}

/// Approves through `deciding` after a long wait, and returns how much later the waiting call ended.
async fn delay_of_approval(waiting: &Governor, deciding: &Governor) -> Duration {
    let session = waiting.start(agent()).await.unwrap();
    let call = tokio::spawn(async move { session.govern_and_wait(mail(&["a"])).await.unwrap() });
    pass(MINUTE + Duration::from_millis(137)).await;
    let operator = deciding.operator(person());
    operator.approve(&operator.approvals().await.unwrap()[0].id).await.unwrap();
    let approved = Instant::now();
    done(call.await.unwrap());
    approved.elapsed()
}

#[tokio::test(start_paused = true)]
async fn a_wait_is_woken_by_its_governor_or_its_store_and_polls_if_neither_tells() {
    let rig = Rig::new().await;
    assert_eq!(delay_of_approval(&rig.governor, &rig.governor).await, Duration::ZERO);

    let store = Arc::new(MemoryStore::new());
    let notifying = || rig.process().store(store.clone()).build().unwrap();
    assert_eq!(delay_of_approval(&notifying(), &notifying()).await, Duration::ZERO);

    assert!(delay_of_approval(&rig.governor, &rig.elsewhere()).await <= 5 * SECOND);
    assert_eq!(rig.world.shop().mails.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_ends_with_a_rejection_an_expiry_or_a_rewind() {
    let rig = Rig::new().await;
    let wait = |to| {
        let session = rig.session.clone();
        tokio::spawn(async move { session.govern_and_wait(mail(&[to])).await })
    };
    let rejected = wait("a");
    pass(SECOND).await;
    let approval = rig.operator.approvals().await.unwrap().remove(0).id;
    rig.operator.decide(&approval, Decision::reject()).await.unwrap();
    assert_eq!(refused(rejected.await.unwrap().unwrap()), Code::ApprovalRejected);

    assert_eq!(wait("b").await.unwrap().unwrap_err().code(), Code::ApprovalExpired);

    let fenced = wait("c");
    pass(SECOND).await;
    assert!(rig.rewind(Rewind::all()).await.fenced);
    assert_eq!(refused(timeout(MINUTE, fenced).await.unwrap().unwrap().unwrap()), Code::SessionFenced);
    assert!(rig.world.shop().mails.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_pending_approval_keeps_its_session_unfinished_for_as_long_as_it_lasts() {
    let rig = Rig::with_policy("approvals: { expires: 2d }").await;
    rig.park(mail(&["a"])).await;
    pass(24 * 60 * MINUTE).await;
    assert_eq!(rig.elsewhere().unfinished(&agent()).await.unwrap().len(), 1);
    pass(25 * 60 * MINUTE).await;
    assert!(rig.elsewhere().unfinished(&agent()).await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_call_that_can_no_longer_run_cannot_be_approved() {
    for code in [Code::SessionClosed, Code::SessionFenced, Code::ContractDrift] {
        let rig = Rig::new().await;
        let approval = rig.park(mail(&["a"])).await;
        match code {
            Code::SessionClosed => rig.session.close().await.unwrap(),
            Code::SessionFenced => assert!(rig.rewind(Rewind::all()).await.fenced),
            _ => {
                let deployed = rig.process().contracts(amended(&[("mail", "timeout_ms: 500")], "")).build().unwrap();
                deployed.upgrade(rig.session.id(), agent()).await.unwrap();
            }
        }
        assert_eq!(rig.operator.approve(&approval).await.unwrap_err().code(), code);
        assert!(rig.stored("approval_resolved").await.is_empty());
    }
}

#[tokio::test(start_paused = true)]
async fn a_paused_read_waits_and_is_approved_although_its_session_is_fenced() {
    let get_contract = "- { belay_contract: '0.2', tool: get, reversibility: irreversible, effects: [] }";
    let pause = policy("tools: [{ match: get, verdict: pause }]");
    let rig = Rig::with(|it| it.contracts(amended(&[], get_contract)).policy(pause)).await;
    assert!(rig.rewind(Rewind::all()).await.fenced);
    let session = rig.session.clone();
    let waiting = tokio::spawn(async move { session.govern_and_wait(get("colour")).await.unwrap() });
    pass(MINUTE).await;

    rig.operator.approve(&rig.operator.approvals().await.unwrap()[0].id).await.unwrap();
    assert_eq!(done(waiting.await.unwrap()).step, 2);
}

#[tokio::test(start_paused = true)]
async fn a_watch_of_one_tool_hears_that_its_undo_failed() {
    let rig = Rig::new().await;
    let mut watch = rig.operator.watch(Query::new().tool("charge"), None);
    rig.run(charge(5, "r1")).await;
    rig.world.quirk("refund", Quirk::Reject);
    assert_eq!(rig.classes(Rewind::all()).await, [Class::Failed]);
    assert_eq!(types(&drain(&mut watch).await), ["step_finished", "undo_failed"]);
}
