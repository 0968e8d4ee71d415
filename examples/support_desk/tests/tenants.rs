//! What a tool is told of each request, and what keeps tenants apart.

use std::sync::Arc;

use belay::search::Query;
use belay::{Code, Principal, Rewind};

use crate::database::TraceId;
use crate::fixture::*;
use crate::setup::{bot, staff};

#[tokio::test]
async fn each_request_names_its_session_agent_step_and_purpose_and_brings_the_attachment() {
    let product = Product::new().await;
    run(&product.session, refund(500)).await;
    run(&product.session.attach(Arc::new(TraceId("chat"))), close(2)).await;
    let console = product.maria.attach(Arc::new(TraceId("console")));
    let _ = console.rewind(product.session.id(), Rewind::only([2])).await.unwrap();

    let requests = "SELECT format('%s %s %s', purpose, tool, trace) FROM access_log WHERE step = 2 ORDER BY rowid";
    let mut requests = product.select(requests).await;
    requests.dedup();
    let expected = [
        "Capture find_ticket chat",
        "Call close_ticket chat",
        "Capture find_ticket chat",
        "Capture find_ticket console",
        "Undo restore_ticket console",
        "Capture find_ticket console",
    ];
    assert_eq!(requests, expected);
    let callers = product.select("SELECT DISTINCT format('%s %s %s', tenant, agent, session) FROM access_log").await;
    assert_eq!(callers, [format!("acme support-bot {}", product.session.id())]);
}

#[tokio::test]
async fn a_session_keeps_its_tenant_in_another_process() {
    let product = Product::new().await;
    let session = product.session_at("globex").await;
    let elsewhere = product.elsewhere().await;
    assert!(elsewhere.resume(session.id(), bot("acme").unwrap()).await.is_err());

    let resumed = elsewhere.resume(session.id(), bot("globex").unwrap()).await.unwrap();
    run(&resumed, move_to(1, "9 Pier Head")).await;
    assert_eq!(product.changes().await, ["globex customer 1: Cleo, 9 Pier Head"]);

    let admin = product.governor.operator(Principal::new("admin").unwrap());
    let _ = admin.rewind(session.id(), Rewind::all()).await.unwrap();
    assert_eq!(product.changes().await, NOTHING);
}

#[tokio::test]
async fn an_idempotency_key_holds_within_one_tenant() {
    let product = Product::new().await;
    for tenant in ["acme", "globex", "acme", "globex"] {
        run(&product.session_at(tenant).await, refund(500).idempotency_key("ticket-1")).await;
    }
    let once_each = ["acme refund 1: 500 cents for ticket 1", "globex refund 2: 500 cents for ticket 1"];
    assert_eq!(product.changes().await, once_each);
}

#[tokio::test]
async fn each_tenant_has_a_budget_of_its_own() {
    let product = Product::new().await;
    for _ in 0..4 {
        run(&product.session_at("acme").await, refund(5_000)).await;
    }
    assert_eq!(refuse(&product.session, refund(1)).await.code, Code::PolicyDenied);
    run(&product.session_at("globex").await, refund(5_000)).await;
    let paid = product.select("SELECT format('%s %d', tenant, sum(cents)) FROM refunds GROUP BY tenant").await;
    assert_eq!(paid, ["acme 20000", "globex 5000"]);
}

#[tokio::test]
async fn a_rule_can_name_a_tenant() {
    let product = Product::new().await;
    pause(&product.session_at("globex").await, close(1)).await;
    run(&product.session, close(2)).await;
    assert_eq!(product.changes().await, [LAMP_CLOSED]);
}

#[tokio::test]
async fn an_approval_is_seen_decided_and_used_only_in_its_tenant() {
    let product = Product::new().await;
    let globex = product.session_at("globex").await;
    let (ours, theirs) = (pause(&product.session, refund(12_000)).await, pause(&globex, refund(12_000)).await);
    let listed: Vec<_> = product.maria.approvals().await.unwrap().into_iter().map(|approval| approval.id).collect();
    assert_eq!(listed, std::slice::from_ref(&ours));
    assert_eq!(product.maria.approve(&theirs).await.unwrap_err().code(), Code::ApprovalNotFound);

    product.maria.approve(&ours).await.unwrap();
    pause(&globex, refund(12_000)).await;
    run(&product.session, refund(12_000)).await;
    assert_eq!(product.changes().await, ["acme refund 1: 12000 cents for ticket 1"]);
}

#[tokio::test]
async fn an_operator_finds_and_rewinds_only_the_steps_of_their_tenant() {
    let product = Product::new().await;
    let globex = product.session_at("globex").await;
    run(&globex, move_to(1, "9 Pier Head")).await;
    run(&product.session, move_ana()).await;

    let admin = product.governor.operator(Principal::new("admin").unwrap());
    for (operator, query, expected) in [
        (&admin, Query::new().scope("globex"), vec![globex.id()]),
        (&product.maria, Query::new(), vec![product.session.id()]),
        (&product.maria, Query::new().scope("globex"), vec![]),
    ] {
        let found = operator.find_steps(query).await.unwrap().items;
        assert_eq!(found.iter().map(|step| &step.session).collect::<Vec<_>>(), expected);
    }

    assert_eq!(product.maria.rewind(globex.id(), Rewind::all()).await.unwrap_err().code(), Code::SessionNotFound);
    let _ = product.maria.rewind(product.session.id(), Rewind::all()).await.unwrap();
    assert_eq!(product.changes().await, ["globex customer 1: Cleo, 9 Pier Head"]);
}

#[tokio::test]
async fn the_person_that_the_agent_works_for_cannot_approve() {
    let product = Product::new().await;
    let approval = pause(&product.session, refund(12_000)).await;
    let sam = product.governor.operator(staff("sam", "acme").unwrap());
    assert_eq!(sam.approve(&approval).await.unwrap_err().code(), Code::AuthorizationFailed);
    pause(&product.session, refund(12_000)).await;
    assert_eq!(product.changes().await, NOTHING);
}
