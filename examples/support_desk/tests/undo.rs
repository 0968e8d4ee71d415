//! Undo of one step, redo, and mending an undo.

use belay::redo::{Redo, RedoClass};
use belay::tools::{Context, Contract, Mutation, Toolbox};
use belay::{CallError, Class, Code, Governor, Intervention, Rewind};
use belay_sqlite::SqliteStore;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::database::{Desk, Ticket};
use crate::fixture::*;
use crate::mailer;
use crate::setup::bot;
use crate::tools::{FindTicket, RestoreTicket};

#[tokio::test]
async fn one_step_is_undone_and_the_session_goes_on() {
    let product = Product::new().await;
    run(&product.session, move_ana()).await;
    run(&product.session, close(2)).await;
    let report = product.maria.rewind(product.session.id(), Rewind::only([1])).await.unwrap();
    assert!(report.is_fully_verified(), "{report}");
    assert_eq!(product.changes().await, [LAMP_CLOSED]);

    run(&product.session, move_to(2, "3 Elm Walk")).await;
    assert_eq!(product.changes().await, ["acme customer 2: Ben, 3 Elm Walk", LAMP_CLOSED]);
}

#[tokio::test]
async fn a_later_step_on_the_same_customer_is_a_conflict() {
    let product = Product::new().await;
    run(&product.session, move_to(1, "3 Elm Walk")).await;
    run(&product.session, move_ana()).await;
    let report = product.maria.rewind(product.session.id(), Rewind::only([1])).await.unwrap();
    assert_eq!(classes(&report), [Class::Conflict]);
    assert_eq!(product.changes().await, [ANA_MOVED]);
}

#[tokio::test]
async fn a_step_that_does_not_exist_is_an_error() {
    let product = Product::new().await;
    run(&product.session, move_ana()).await;
    let error = product.maria.rewind(product.session.id(), Rewind::only([1, 7])).await.unwrap_err();
    assert_eq!(error.code(), Code::StepNotFound);
    assert_eq!(product.changes().await, [ANA_MOVED]);
}

#[tokio::test]
async fn a_dry_run_shows_what_each_undo_would_write() {
    let product = Product::new().await;
    run(&product.session, move_ana()).await;
    run(&product.session, close(2)).await;
    let report = product.maria.rewind(product.session.id(), Rewind::all().dry_run()).await.unwrap();
    let calls: Vec<_> = report.steps.iter().flat_map(|step| &step.calls).map(ToString::to_string).collect();
    let expected = [
        r#"restore_ticket {"ticket":2,"status":"waiting"}"#,
        r#"update_address {"customer":1,"address":"1 Mill Lane"}"#,
    ];
    assert_eq!(calls, expected);
    assert_eq!(product.changes().await, [ANA_MOVED, LAMP_CLOSED]);
}

#[tokio::test]
async fn a_redo_takes_the_rewind_back_and_can_itself_be_rewound() {
    let product = Product::new().await;
    run(&product.session, move_ana()).await;
    run(&product.session, refund(500)).await;
    let _ = product.maria.rewind(product.session.id(), Rewind::all()).await.unwrap();

    let redone = maria(&product.elsewhere().await).redo(product.session.id(), Redo::last()).await.unwrap();
    assert!(redone.is_fully_redone(), "{redone}");
    assert_eq!(product.changes().await, [ANA_MOVED, "acme refund 2: 500 cents for ticket 1"]);

    let report = product.maria.rewind(product.session.id(), Rewind::all()).await.unwrap();
    assert!(report.is_fully_verified(), "{report}");
    assert_eq!(product.changes().await, NOTHING);
}

#[tokio::test]
async fn a_redo_does_not_write_over_a_later_edit() {
    let product = Product::new().await;
    run(&product.session, move_ana()).await;
    let _ = product.maria.rewind(product.session.id(), Rewind::all()).await.unwrap();
    product.edit("UPDATE customers SET address = '3 Elm Walk' WHERE name = 'Ana'").await;

    let redone = product.maria.redo(product.session.id(), Redo::last()).await.unwrap();
    assert_eq!(redone.steps[0].class, RedoClass::Conflict);
    assert_eq!(product.changes().await, ["acme customer 1: Ana, 3 Elm Walk"]);
}

/// The tool as an earlier release had it, whose undo takes every ticket to have been open.
#[derive(Deserialize, JsonSchema, Serialize)]
struct CloseTicket {
    ticket: i64,
}

impl Mutation<Desk> for CloseTicket {
    type Output = ();
    type Capture = FindTicket;
    type Undo = RestoreTicket;

    fn contract() -> Contract<Self, Desk> {
        Contract::new().updates("ticket", 1).per_scope()
    }

    fn capture(&self) -> FindTicket {
        FindTicket { ticket: self.ticket }
    }

    async fn run(self, cx: &Context<Desk>) -> Result<(), CallError> {
        crate::tools::CloseTicket { ticket: self.ticket }.run(cx).await
    }

    fn undo(&self, _: &Option<Ticket>, (): &()) -> Option<RestoreTicket> {
        Some(RestoreTicket { ticket: self.ticket, status: "open".into() })
    }
}

pub(crate) async fn faulty_release(product: &Product) -> Governor {
    let tools = Toolbox::new(product.desk.clone()).mutation::<CloseTicket>();
    Governor::builder().transport(tools).store(SqliteStore::open(product.ledger()).await.unwrap()).build().unwrap()
}

#[tokio::test]
async fn a_wrong_undo_is_rebuilt_from_the_mended_tool() {
    let product = Product::new().await;
    let session = faulty_release(&product).await.start(bot("acme").unwrap()).await.unwrap();
    run(&session, close(2)).await;
    let preview = product.maria.rewind(session.id(), Rewind::all().dry_run()).await.unwrap();
    assert_eq!(preview.steps[0].calls[0].args.to_value()["status"], "open");

    product.maria.rebuild_undo(session.id(), 1).await.unwrap();
    let report = product.maria.rewind(session.id(), Rewind::all()).await.unwrap();
    assert_eq!(product.changes().await, NOTHING);
    assert!(report.is_fully_verified(), "{report}");
    assert_eq!(report.steps[0].intervention.as_deref(), Some(&Intervention::RebuiltBy("maria".into())));
}

#[tokio::test]
async fn a_step_that_was_undone_by_hand_is_reported_so() {
    let product = Product::new().await;
    let permit = permit(&product.session, mail()).await;
    let receipt = mailer::send(&product.desk, permit.request()).await.unwrap();
    let step = permit.finish(Ok(receipt)).await.unwrap().step();
    product.edit("DELETE FROM mail").await;

    product.maria.mark_undone(product.session.id(), step, Some("it was still in the outbox")).await.unwrap();
    let report = product.maria.rewind(product.session.id(), Rewind::all()).await.unwrap();
    assert!(report.is_fully_rewound() && !report.is_fully_verified(), "{report}");
    assert_eq!(report.steps[0].intervention.as_deref(), Some(&Intervention::UndoneBy("maria".into())));
    assert_eq!(product.changes().await, NOTHING);
}
