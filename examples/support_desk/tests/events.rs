//! Events in place of polling.

use belay::search::Query;
use belay::watch::{EventKind, Watch};
use belay::{Code, Decision, Outcome, Rewind};

use crate::fixture::*;
use crate::story::next_approval;

async fn next_in_words(events: &mut Watch) -> String {
    match events.next().await.unwrap().kind {
        EventKind::StepFinished { step, tool, .. } => format!("finished {step} {tool}"),
        EventKind::StepUndone { step, tool, .. } => format!("undone {step} {tool}"),
        EventKind::RewindStarted { by } => format!("rewind by {by}"),
        EventKind::RewindFinished { fully_rewound } => format!("fully rewound: {fully_rewound}"),
        other => format!("{other:?}"),
    }
}

#[tokio::test]
async fn a_watch_in_another_process_goes_on_from_its_cursor() {
    let product = Product::new().await;
    let mut events = maria(&product.elsewhere().await).watch(Query::new(), None);
    run(&product.session, move_ana()).await;
    run(&product.session, close(2)).await;
    assert_eq!(next_in_words(&mut events).await, "finished 1 update_address");
    let saved = events.cursor().to_string();
    drop(events);

    run(&product.session_at("globex").await, refund(500)).await;
    let _ = product.maria.rewind(product.session.id(), Rewind::all()).await.unwrap();

    let mut events = maria(&product.elsewhere().await).watch(Query::new(), Some(saved.parse().unwrap()));
    for expected in [
        "finished 2 close_ticket",
        "rewind by maria",
        "undone 2 close_ticket",
        "undone 1 update_address",
        "fully rewound: true",
    ] {
        assert_eq!(next_in_words(&mut events).await, expected);
    }
    assert_eq!(product.changes().await, ["globex refund 1: 500 cents for ticket 1"]);
}

/// Makes a large refund in one call, on which Maria decides in another process.
async fn refund_with(product: &Product, decision: Decision) -> Outcome {
    let maria = maria(&product.elsewhere().await);
    let mut events = maria.watch(Query::new(), None);
    let deciding = async {
        let approval = next_approval(&mut events).await?;
        assert_eq!(product.changes().await, NOTHING);
        maria.decide(&approval, decision).await
    };
    tokio::try_join!(product.session.govern_and_wait(refund(12_000)), deciding).unwrap().0
}

#[tokio::test]
async fn one_call_waits_for_the_approval_and_runs_as_it_was_narrowed() {
    let product = Product::new().await;
    let outcome = refund_with(&product, Decision::narrow(belay::json!({ "cents": 8_000 }))).await;
    assert_eq!(outcome.status(), "done", "{outcome}");
    assert_eq!(product.changes().await, ["acme refund 1: 8000 cents for ticket 1"]);
}

#[tokio::test]
async fn a_rejection_ends_the_wait() {
    let product = Product::new().await;
    let outcome = refund_with(&product, Decision::reject()).await;
    assert!(matches!(outcome, Outcome::Refused(problem) if problem.code == Code::ApprovalRejected));
    assert_eq!(product.changes().await, NOTHING);
}

#[tokio::test]
async fn approving_what_can_no_longer_run_is_an_error_that_says_why() {
    let product = Product::new().await;
    let closed = product.session_at("acme").await;
    let approval = pause(&closed, refund(12_000)).await;
    closed.close().await.unwrap();
    assert_eq!(product.maria.approve(&approval).await.unwrap_err().code(), Code::SessionClosed);

    let approval = pause(&product.session, refund(12_000)).await;
    let _ = product.maria.rewind(product.session.id(), Rewind::all()).await.unwrap();
    assert_eq!(product.maria.approve(&approval).await.unwrap_err().code(), Code::SessionFenced);
    assert_eq!(product.changes().await, NOTHING);
}
