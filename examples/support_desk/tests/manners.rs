//! Errors with causes, values that go through a queue, and the helpers for a host's own tests.

use std::fmt::Debug;
use std::iter::successors;

use belay::search::Query;
use belay::testing::{Judge, check_undo};
use belay::tools::Read as _;
use belay::{Call, Code, ContractSet, Error, Outcome, Policy, Rewind, Verdict, json};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::fixture::*;
use crate::setup::{MAIL_CONTRACT, POLICY, bot};
use crate::tools::{FindTicket, toolbox};
use crate::undo::faulty_release;

fn through_json<T: Serialize + DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

#[track_caller]
fn assert_reads_back<T: Serialize + DeserializeOwned + Debug + PartialEq>(value: &T) {
    assert_eq!(&through_json(value), value);
}

#[tokio::test]
async fn an_errors_chain_leads_to_the_databases_own() {
    let product = Product::new().await;
    product.edit("CREATE TRIGGER frozen BEFORE UPDATE ON customers BEGIN SELECT RAISE(ABORT, 'frozen'); END").await;
    let outcome = product.session.govern(move_ana()).await.unwrap();
    // The capture shows that nothing has changed.
    let Outcome::Failed(problem) = outcome else { panic!("{outcome}") };

    let error = Error::from(problem);
    let mut chain = successors(Some::<&dyn std::error::Error>(&error), |error| error.source());
    let cause = chain.find_map(|error| error.downcast_ref::<sqlx::Error>()).unwrap();
    assert_eq!(cause.as_database_error().unwrap().message(), "frozen");
    assert_eq!(product.changes().await, NOTHING);
}

#[tokio::test]
async fn calls_outcomes_reports_and_events_go_through_json() {
    let product = Product::new().await;
    let mut events = product.maria.watch(Query::new(), None);
    let keyed = refund(500).idempotency_key("ticket-1");
    let calls: [(Call, _); 4] =
        [(keyed.clone(), "done"), (keyed, "done"), (refund(12_000), "pending_approval"), (refund(30_000), "refused")];
    for (call, status) in calls {
        let outcome = product.session.govern(through_json(&call)).await.unwrap();
        assert_eq!(outcome.status(), status);
        assert_reads_back(&outcome);
        assert_reads_back(&events.next().await.unwrap());
    }
    assert_eq!(product.changes().await, ["acme refund 1: 500 cents for ticket 1"]);
    for rewind in [Rewind::all().dry_run(), Rewind::all()] {
        assert_reads_back(&product.maria.rewind(product.session.id(), rewind).await.unwrap());
    }
}

#[test]
fn policy_is_tested_with_no_runtime_and_no_database() -> Result<(), Error> {
    let judge = Judge::new(ContractSet::from_yaml(MAIL_CONTRACT)?, Policy::from_yaml(POLICY)?).tools(&toolbox())?;
    assert_eq!(judge.verdict(refund(5_000))?, Verdict::Allow);
    assert_eq!(judge.verdict(refund(5_001))?, Verdict::Pause);
    assert_eq!(judge.verdict(refund(20_001))?, Verdict::Deny);
    assert_eq!(judge.verdict(mail())?, Verdict::Allow);
    assert_eq!(judge.verdict(FindTicket { ticket: 1 }.to_call()?)?, Verdict::Allow);

    let judge = judge.answering(FindTicket::name(), json!({ "subject": "Help", "status": "open" }));
    assert_eq!(judge.clone().agent(bot("acme")?).verdict(close(1))?, Verdict::Allow);
    assert_eq!(judge.agent(bot("globex")?).verdict(close(1))?, Verdict::Pause);
    Ok(())
}

#[tokio::test]
async fn each_undo_restores_every_row() -> Result<(), Error> {
    let product = Product::new().await;
    for call in [move_ana(), close(2), refund(500), refund(12_000)] {
        check_undo(&product.governor, bot("acme")?, call, async || product.desk.dump().await.unwrap()).await?;
    }
    assert_eq!(product.changes().await, NOTHING);
    Ok(())
}

#[tokio::test]
async fn the_check_finds_a_wrong_undo_and_a_change_that_no_capture_shows() -> Result<(), Error> {
    let product = Product::new().await;
    let dump = async || product.desk.dump().await.unwrap();
    let error = check_undo(&faulty_release(&product).await, bot("acme")?, close(2), dump).await.unwrap_err();
    assert_eq!(error.code(), Code::VerificationFailed);
    assert_eq!(product.changes().await, ["acme ticket 2: The lamp came broken (open)"]);

    product.edit("CREATE TRIGGER t AFTER INSERT ON refunds BEGIN UPDATE tickets SET status = 'paid'; END").await;
    let error = check_undo(&product.governor, bot("acme")?, refund(500), dump).await.unwrap_err();
    assert!(error.to_string().contains("(paid)"), "{error}");
    Ok(())
}
