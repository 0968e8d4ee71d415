//! Whose sessions are whose, and what becomes of them across processes.

use std::sync::Arc;
use std::time::Duration;

use belay::sessions::SessionLimits;
use belay::{Code, Principal, SessionName, Sessions, json};

use crate::service::{OPEN, Service, Switched, World, asking, governor, text};

const CHARGE: &str = "bank.charge@1.0.0";

#[tokio::test]
async fn no_principal_reads_or_continues_anothers_session() {
    let (store, world) = (Switched::default(), Arc::default());
    let service = Service::on(OPEN, store.clone(), &world, |it| it).await;
    let ana = service.client("ana", &[]);
    let paused = ana.call("job", "bank.wire", json!({})).await.is("409 approval_required");
    let [id, request, approval] =
        [&paused["session_id"], &paused["request_id"], &paused["error"]["approval_id"]].map(text);
    let elsewhere = Service::on(OPEN, store, &world, |it| it).await;

    for mut bo in [service.client("bo", &["operator"]), elsewhere.client("bo", &[])] {
        let unknown = bo.get("/v1/sessions/s_0000000000000000").await.is("404 session_not_found")["error"].take();
        for heard in [
            bo.get(&format!("/v1/sessions/{id}")).await,
            bo.call(id, "bank.balance", json!({})).await,
            bo.post(&format!("/v1/sessions/{id}/plans"), json!({ "tool": CHARGE })).await,
            bo.post(&format!("/v1/sessions/{id}/close"), json!({})).await,
            bo.get("/v1/sessions/job").await,
        ] {
            assert_eq!(heard.body["error"], unknown);
        }
        bo.get(&format!("/v1/requests/{request}")).await.is("404 invalid_request");
        bo.post(&format!("/v1/requests/{request}/replay"), json!({})).await.is("404 invalid_request");
        bo.get(&format!("/v1/approvals/{approval}")).await.is("404 approval_not_found");
        bo.headers += &format!("belay-session: {id}\r\n");
        bo.post("/v1/execute", asking("bank.balance", json!({}))).await.is("404 session_not_found");
    }
    assert_eq!(world.calls(), [""; 0]);
    assert_ne!(service.client("bo", &[]).call("job", "bank.balance", json!({})).await.body["session_id"], id);
    assert_eq!(ana.get(&format!("/v1/approvals/{approval}")).await.is("200 success")["state"], "pending");
    assert_eq!(ana.call(id, "bank.balance", json!({})).await.is("200 success")["step"], 2);
}

#[tokio::test]
async fn after_a_restart_a_name_and_an_approval_find_their_sessions() {
    let (store, world) = (Switched::default(), Arc::default());
    let first = Service::on(OPEN, store.clone(), &world, |it| it).await;
    let (ana, bo) = (first.client("ana", &[]), first.client("bo", &[]));
    let named = ana.call("job", CHARGE, json!({ "cents": 1 })).await.is("200 success");
    let paused = ana.call("default", "bank.wire", json!({})).await.is("409 approval_required");
    let finished = bo.call("default", "bank.balance", json!({})).await.is("200 success");
    drop(first);

    let second = Service::on(OPEN, store, &world, |it| it).await;
    let (ana, bo) = (second.client("ana", &[]), second.client("bo", &[]));
    let approve = format!("/v1/operator/approvals/{}/approve", text(&paused["error"]["approval_id"]));
    second.client("olga", &["operator"]).post(&approve, json!({})).await.is("200 success");
    assert_eq!(ana.call("default", "bank.wire", json!({})).await.is("200 success")["session_id"], paused["session_id"]);
    assert_eq!(ana.get("/v1/sessions/job").await.body["steps"][0]["status"], "undoable");
    assert_eq!(ana.call("job", "bank.balance", json!({})).await.body["session_id"], named["session_id"]);
    assert_ne!(
        bo.call("default", "bank.balance", json!({})).await.is("200 success")["session_id"],
        finished["session_id"]
    );

    for _ in 0..2 {
        assert_eq!(ana.post("/v1/sessions/job/close", json!({})).await.body["session_id"], named["session_id"]);
    }
    ana.call(text(&named["session_id"]), "bank.balance", json!({})).await.is("409 session_closed");
    assert_eq!(ana.call("job", "bank.balance", json!({})).await.is("200 success")["step"], 1);
}

#[tokio::test]
async fn two_live_services_pass_a_named_session_between_them_and_do_not_fight_over_the_default() {
    let (store, world) = (Switched::default(), Arc::default());
    let services =
        [Service::on(OPEN, store.clone(), &world, |it| it).await, Service::on(OPEN, store, &world, |it| it).await];
    let clients = services.each_ref().map(|service| service.client("ana", &[]));
    clients[0].call("default", "bank.wire", json!({})).await.is("409 approval_required");
    let mut defaults = Vec::new();
    for turn in 1..=6 {
        let client = &clients[turn % 2];
        assert_eq!(client.call("job", CHARGE, json!({ "cents": turn })).await.is("200 success")["step"], turn);
        defaults
            .push(client.call("default", CHARGE, json!({ "cents": 0 })).await.is("200 success")["session_id"].take());
    }
    assert!(defaults[0] != defaults[1] && defaults[..4] == defaults[2..], "{defaults:?}");
    assert_eq!(world.calls().len(), 12);
    assert!(services[0].governor.verify().await.unwrap().is_sound());
}

#[tokio::test(start_paused = true)]
async fn only_sessions_in_use_count_against_a_principals_limit_and_no_other_is_lost() {
    let mut limits = SessionLimits::default();
    limits.sessions_per_principal_max = 100;
    let sessions = Sessions::new(governor(OPEN, Switched::default(), &Arc::default())).limits(limits);
    let ana = Principal::new("ana").unwrap();
    let name = |n: u32| n.to_string().parse::<SessionName>().unwrap();
    let open = async |n| sessions.with(&ana, &name(n), |it| async move { Ok(it) }).await;
    let mut in_use = Vec::new();
    for n in 0..100 {
        in_use.push(open(n).await.unwrap());
    }
    let first = in_use[0].id().clone();
    assert_eq!(open(100).await.unwrap_err().code(), Code::LimitExceeded);
    assert!(sessions.start(&ana).await.is_err() && sessions.start(&Principal::new("bo").unwrap()).await.is_ok());
    sessions.close(&ana, &name(1)).await.unwrap();
    in_use.push(open(100).await.unwrap());
    assert!(open(101).await.is_err());
    drop(in_use);
    assert!(open(101).await.is_ok() && *open(0).await.unwrap().id() == first);
    tokio::time::advance(Duration::from_secs(3_601)).await;
    assert_eq!(*open(0).await.unwrap().id(), first);
}

#[tokio::test]
async fn a_plan_is_confirmed_and_a_read_is_replayed_on_our_own_routes() {
    let service = Service::start(OPEN).await;
    let ana = service.client("ana", &[]);
    let id = ana.post("/v1/sessions", json!({})).await.is("201 success")["session_id"].take();
    let mut call = json!({ "tool": CHARGE, "arguments": { "cents": 1 } });
    call["plan"] = ana.post(&format!("/v1/sessions/{}/plans", text(&id)), call.clone()).await.body["plan"]["id"].take();
    let charged = ana.post(&format!("/v1/sessions/{}/calls", text(&id)), call).await.is("200 success");
    let replay = async |of: &belay::Value, dry_run: bool| {
        ana.post(&format!("/v1/requests/{}/replay", text(&of["request_id"])), json!({ "dry_run": dry_run })).await
    };
    replay(&charged, true).await.is("409 replay_unsafe");
    replay(&charged, false).await.is("409 replay_unsafe");
    for (arguments, drifted) in [(json!({}), false), (json!({ "moving": true }), true)] {
        let read = ana.call("default", "bank.balance", arguments).await.is("200 success");
        assert_eq!(replay(&read, true).await.is("200 success")["can_execute"], true);
        assert_eq!(replay(&read, false).await.is("200 success")["drifted"], drifted);
    }
    assert_eq!((service.world.calls().len(), &charged["session_id"]), (5, &id));
}

#[tokio::test]
async fn an_old_session_is_no_way_round_a_corrected_contract() {
    let (store, world) = (Switched::default(), Arc::<World>::default());
    let policy =
        "access: [{ match: '*', operation: read, verdict: allow }, { match: '*', roles: [staff], verdict: allow }]";
    let first = Service::on(policy, store.clone(), &world, |it| it).await;
    first.client("ana", &[]).call("job", "bank.balance", json!({})).await.is("200 success");
    *world.edit.lock().unwrap() = Some(("operation_class: read", "operation_class: mutation"));
    let second = Service::on(policy, store, &world, |it| it).await;
    second.client("ana", &[]).call("job", "bank.balance", json!({})).await.is("403 authorization_failed");
    let staff = second.client("ana", &["staff"]);
    for session in ["job", "new"] {
        staff.call(session, "bank.balance", json!({})).await.is("409 confirmation_required");
    }
    assert_eq!(world.calls().len(), 1);
    staff.call("job", CHARGE, json!({ "cents": 1 })).await.is("200 success");
}
