//! A new policy and new contracts, while sessions are open.

use belay::permit::Begun;
use belay::{Code, ContractSet, Governor, Outcome, Policy, Rewind, Session};

use crate::fixture::*;
use crate::mailer;
use crate::setup::{MAIL_CONTRACT, POLICY, bot};

/// Builds the governor of a release in which the mail's contract has `new` in place of `old`.
async fn release(product: &Product, old: &str, new: &str) -> Governor {
    assert!(MAIL_CONTRACT.contains(old));
    let contract = ContractSet::from_yaml(&MAIL_CONTRACT.replace(old, new)).unwrap();
    product.process().await.contracts(contract).build().unwrap()
}

async fn send_mail(product: &Product, session: &Session) -> Outcome {
    match session.begin(mail()).await.unwrap() {
        Begun::Answered(outcome) => outcome,
        Begun::Permitted(permit) => {
            let receipt = mailer::send(&product.desk, permit.request()).await.unwrap();
            permit.finish(Ok(receipt)).await.unwrap()
        }
    }
}

async fn pause_mail(product: &Product) -> belay::ApprovalId {
    product.governor.set_policy(Policy::default()).await.unwrap();
    let outcome = send_mail(product, &product.session).await;
    let Outcome::Pending(pending) = outcome else { panic!("{outcome}") };
    pending.approval
}

#[tokio::test]
async fn a_new_policy_holds_for_an_open_session_at_once() {
    let product = Product::new().await;
    run(&product.session, refund(2_000)).await;
    product.governor.set_policy(Policy::from_yaml(&POLICY.replace("value: 50", "value: 10")).unwrap()).await.unwrap();
    pause(&product.session, refund(2_000)).await;
    assert_eq!(product.changes().await, ["acme refund 1: 2000 cents for ticket 1"]);
}

#[tokio::test]
async fn a_policy_with_a_misspelt_tool_leaves_the_old_one_in_force() {
    let product = Product::new().await;
    let misspelt = Policy::from_yaml("tools: [{ match: issue_refnud, verdict: deny }]").unwrap();
    assert_eq!(product.governor.set_policy(misspelt).await.unwrap_err().code(), Code::PolicyInvalid);
    pause(&product.session, refund(12_000)).await;
    assert_eq!(product.changes().await, NOTHING);
}

#[tokio::test]
async fn a_session_keeps_its_contracts_until_it_is_upgraded_and_its_steps_keep_their_undo() {
    let product = Product::new().await;
    run(&product.session, move_ana()).await;
    let next = release(&product, "maxLength: 2000", "maxLength: 3").await;

    let resumed = next.resume(product.session.id(), bot("acme").unwrap()).await.unwrap();
    assert_eq!(send_mail(&product, &resumed).await.status(), "done");
    let upgraded = next.upgrade(product.session.id(), bot("acme").unwrap()).await.unwrap();
    assert_eq!(send_mail(&product, &upgraded).await.status(), "refused");
    assert_eq!(product.changes().await, [ANA_MOVED, MAIL_SENT]);

    let _ = maria(&next).rewind(product.session.id(), Rewind::all()).await.unwrap();
    assert_eq!(product.changes().await, [MAIL_SENT]);
    assert!(next.verify().await.unwrap().is_sound());
}

#[tokio::test]
async fn a_changed_summary_voids_no_approval() {
    let product = Product::new().await;
    let approval = pause_mail(&product).await;
    let next = release(&product, "Sends a mail to", "Writes to").await;
    next.set_policy(Policy::default()).await.unwrap();
    let upgraded = next.upgrade(product.session.id(), bot("acme").unwrap()).await.unwrap();

    maria(&next).approve(&approval).await.unwrap();
    assert_eq!(send_mail(&product, &upgraded).await.status(), "done");
    assert_eq!(product.changes().await, [MAIL_SENT]);
}

#[tokio::test]
async fn a_changed_schema_voids_an_approval() {
    let product = Product::new().await;
    let approval = pause_mail(&product).await;
    let next = release(&product, "maxLength: 2000", "maxLength: 1000").await;
    next.set_policy(Policy::default()).await.unwrap();
    let upgraded = next.upgrade(product.session.id(), bot("acme").unwrap()).await.unwrap();

    assert_eq!(maria(&next).approve(&approval).await.unwrap_err().code(), Code::ContractDrift);
    assert_eq!(send_mail(&product, &upgraded).await.status(), "pending_approval");
    assert_eq!(product.changes().await, NOTHING);
}
