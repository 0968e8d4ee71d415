//! The host runs the tool.

use belay::permit::{Begun, Permit, PermitId};
use belay::search::Query;
use belay::tools::{Context, Mutation as _};
use belay::tower::{GovernError, GovernLayer};
use belay::watch::EventKind;
use belay::{Call, CallError, Class, Code, Outcome, Request, Rewind, StepStatus, json};
use serde::Deserialize as _;
use tower::{Layer as _, Service, ServiceExt as _, service_fn};

use crate::database::{Desk, DeskError};
use crate::fixture::*;
use crate::mailer;
use crate::tools::{IssueRefund, UpdateAddress};

fn context(desk: &Desk, permit: &Permit) -> Context<Desk> {
    Context::new(desk.clone().into(), permit.request().clone())
}

fn governed_mailer(product: &Product) -> impl Service<Call, Response = Outcome, Error = GovernError<DeskError>> {
    let desk = product.desk.clone();
    let mailer = service_fn(move |request: Request| {
        let desk = desk.clone();
        async move { mailer::send(&desk, &request).await }
    });
    GovernLayer::classifying(product.session.clone(), DeskError::classify).layer(mailer)
}

#[tokio::test]
async fn a_step_that_the_host_ran_can_be_rewound() {
    let product = Product::new().await;
    let permit = permit(&product.session, move_ana()).await;
    assert_eq!(product.changes().await, NOTHING);

    let update = UpdateAddress::deserialize(permit.request().args()).unwrap();
    let result = update.run(&context(&product.desk, &permit)).await;
    assert_eq!(permit.finish(result).await.unwrap().status(), "done");
    assert_eq!(product.changes().await, [ANA_MOVED]);

    let report = product.maria.rewind(product.session.id(), Rewind::all()).await.unwrap();
    assert_eq!(product.changes().await, NOTHING);
    assert!(report.is_fully_verified(), "{report}");
}

#[tokio::test]
async fn a_paused_call_gets_no_permit() {
    let product = Product::new().await;
    assert!(matches!(product.session.begin(refund(12_000)).await.unwrap(), Begun::Answered(Outcome::Pending(_))));
}

#[tokio::test]
async fn a_dropped_permit_is_unknown_and_its_mail_is_not_sent_again() {
    let product = Product::new().await;
    let mut events = product.maria.watch(Query::new().tool("mail.send"), None);
    let permit = permit(&product.session, mail()).await;
    mailer::send(&product.desk, permit.request()).await.unwrap();
    drop(permit);

    let finished = events.next().await.unwrap().kind;
    assert!(matches!(finished, EventKind::StepFinished { status: StepStatus::Indeterminate, .. }), "{finished:?}");
    assert_ne!(governed_mailer(&product).oneshot(mail()).await.unwrap().status(), "done");
    assert_eq!(product.changes().await, [MAIL_SENT]);
    let report = product.maria.rewind(product.session.id(), Rewind::all().dry_run()).await.unwrap();
    assert_eq!(classes(&report), [Class::Indeterminate]);
}

#[tokio::test]
async fn a_refund_whose_answer_is_lost_is_found_by_its_key() {
    let product = Product::new().await;
    let permit = permit(&product.session, refund(500)).await;
    let issue = IssueRefund::deserialize(permit.request().args()).unwrap();
    issue.run(&context(&product.desk, &permit)).await.unwrap();

    let outcome = permit.fail(CallError::lost("the worker has hung up")).await.unwrap();
    assert!(matches!(&outcome, Outcome::Done(done) if done.recovered && done.result["id"] == 1), "{outcome}");
    assert_eq!(product.select("SELECT tool FROM access_log WHERE purpose = 'Reconcile'").await.len(), 1);
    assert_eq!(product.changes().await, ["acme refund 1: 500 cents for ticket 1"]);

    let _ = product.maria.rewind(product.session.id(), Rewind::all()).await.unwrap();
    assert_eq!(product.changes().await, NOTHING);
}

#[tokio::test]
async fn a_worker_finishes_open_permits_by_id_in_any_order() {
    let product = Product::new().await;
    let mut queue = Vec::new();
    for cents in [100, 200] {
        let permit = permit(&product.session, refund(cents)).await;
        let cx = context(&product.desk, &permit);
        queue.push((permit.detach().to_string(), cx));
    }

    let worker = product.elsewhere().await;
    for (id, cx) in queue.into_iter().rev() {
        let id: PermitId = id.parse().unwrap();
        let refund = IssueRefund::deserialize(cx.args()).unwrap().run(&cx).await.unwrap();
        assert_eq!(worker.finish(&id, Ok(&refund)).await.unwrap().status(), "done");
        assert_eq!(worker.finish(&id, Ok(&refund)).await.unwrap_err().code(), Code::PermitNotFound);
    }
    let second_step = "acme refund 1: 200 cents for ticket 1";
    assert_eq!(product.changes().await, [second_step, "acme refund 2: 100 cents for ticket 1"]);

    let _ = product.maria.rewind(product.session.id(), Rewind::only([1])).await.unwrap();
    assert_eq!(product.changes().await, [second_step]);
}

#[tokio::test]
async fn the_layer_runs_the_mailer_once_and_only_for_a_call_that_is_allowed() {
    let product = Product::new().await;
    let send = async |call| governed_mailer(&product).oneshot(call).await.unwrap().status();
    assert_eq!(send(Call::new("mail_send", json!({ "to": "nobody", "text": "Hello" }))).await, "refused");
    assert_eq!(send(mail().idempotency_key("turn-1")).await, "done");
    assert_eq!(send(mail().idempotency_key("turn-1")).await, "done");
    assert_eq!(product.changes().await, [MAIL_SENT]);
}

#[tokio::test]
async fn the_layer_gives_the_mailers_own_error_back() {
    let product = Product::new().await;
    product
        .edit("CREATE TRIGGER full BEFORE INSERT ON mail BEGIN SELECT RAISE(ABORT, 'the outbox is full'); END")
        .await;
    let error = governed_mailer(&product).oneshot(mail()).await.unwrap_err();
    let GovernError::Tool(DeskError::Database(cause), outcome) = error else { panic!("{error}") };
    assert_eq!(cause.as_database_error().unwrap().message(), "the outbox is full");
    assert_eq!(outcome.status(), "unknown");
    assert_eq!(product.changes().await, NOTHING);
}

#[tokio::test]
async fn an_outcome_keeps_the_tools_own_error() {
    let product = Product::new().await;
    let outcome = product.session.govern(IssueRefund { ticket: 9, cents: 500 }.to_call().unwrap()).await.unwrap();
    let Outcome::Failed(problem) = outcome else { panic!("{outcome}") };
    assert!(matches!(problem.source_as(), Some(DeskError::NotFound("ticket", 9))));
    assert_eq!(product.changes().await, NOTHING);
}
