//! The routes under `/v1/operator`.

use belay::{Call, Outcome, Principal, json};

use crate::service::{OPEN, Service, key, text};

const CHARGE: &str = "bank.charge@1.0.0";

#[tokio::test]
async fn an_operator_narrows_and_rejects_under_the_roles_of_their_token() {
    let service = Service::start(&format!("{OPEN}approvals: {{ roles: [finance] }}")).await;
    let (ana, olga) = (service.client("ana", &[]), service.client("olga", &["operator", "finance"]));
    for cents in [900, 800] {
        ana.call("default", "bank.wire", json!({ "cents": cents })).await.is("409 approval_required");
    }
    let listed = olga.get("/v1/operator/approvals").await.body["approvals"].take();
    let [first, second] = [0, 1].map(|at| format!("/v1/operator/approvals/{}", text(&listed[at]["id"])));
    assert_eq!(olga.get(&first).await.body["approval"]["plan"]["args"]["cents"], 900);
    let approve = format!("{first}/approve");
    service.client("otto", &["operator"]).post(&approve, json!({})).await.is("403 authorization_failed");
    olga.post(&approve, json!({ "narow": { "cents": 9 } })).await.is("422 invalid_request");
    olga.post(&approve, json!({ "narrow": { "cents": 9 } })).await.is("200 success");
    olga.post(&format!("{second}/reject"), json!({ "reason": "too much" })).await.is("200 success");
    olga.post(&format!("{second}/approve"), json!({})).await.is("409 approval_decided");

    let narrowed = ana.call("default", "bank.wire", json!({ "cents": 900 })).await.is("200 success");
    ana.call("default", "bank.wire", json!({ "cents": 800 })).await.is("403 approval_rejected");
    assert_eq!(
        (&narrowed["narrowed_to"]["cents"], service.world.calls().concat()),
        (&json!(9), r#"bank.wire {"cents":9}"#.into())
    );
}

#[tokio::test]
async fn a_rewind_is_a_success_only_once_nothing_stands() {
    let service = Service::start(OPEN).await;
    let (ana, olga) = (service.client("ana", &[]), service.client("olga", &["operator"]));
    ana.call("default", CHARGE, json!({ "cents": 1 })).await.is("200 success");
    let lost = ana.call("default", CHARGE, json!({ "cents": 2, "lose": true })).await.is("502 step_indeterminate");
    let session =
        format!("/v1/operator/sessions/{}", text(&olga.get("/v1/operator/sessions").await.body["sessions"][0]["id"]));
    let act = async |what: &str, body| olga.post(&format!("{session}/{what}"), body).await;
    let recorded = olga.get(&format!("/v1/operator/requests/{}", text(&lost["request_id"]))).await.is("200 success");
    assert_eq!(recorded["calls"][0]["principal"], "ana @ belay-dev");

    assert_eq!(act("recover", json!({})).await.body["session"]["unsettled"], json!([2]));
    assert_eq!(act("rewind", json!({ "dry_run": true })).await.is("200 success")["would_fully_rewind"], false);
    act("rewind", json!({})).await.is("409 not_fully_rewound");
    act("resolve", json!({ "step": 2, "applied": true, "reason": "on the statement" })).await.is("200 success");
    act("rewind", json!({})).await.is("200 success");
    assert_eq!(service.world.calls()[2..], [r#"bank.refund {"cents":1}"#, r#"bank.refund {"cents":2}"#]);
    ana.call("default", CHARGE, json!({ "cents": 3 })).await.is("409 session_fenced");
    act("reopen", json!({})).await.is("200 success");
    ana.call("default", CHARGE, json!({ "cents": 3 })).await.is("200 success");
    assert_eq!(olga.get(&session).await.body["session"]["compensated"], 2);

    let (archive, folder) = (olga.get(&format!("{session}/evidence")).await.bytes, tempfile::tempdir().unwrap());
    tar::Archive::new(&*archive).unpack(&folder).unwrap();
    let bundle = folder.path().join(format!("{}.json", text(&lost["session_id"])));
    let evidence = belay::verify_bundle_file(&bundle, Some(key().public_key()), drop).unwrap();
    assert!(evidence.is_sound() && bundle.with_added_extension("blobs").read_dir().unwrap().count() > 0);
}

#[tokio::test]
async fn a_halt_stops_the_principal_that_it_names() {
    let service = Service::start(OPEN).await;
    let (ana, bo, olga) =
        (service.client("ana", &[]), service.client("bo", &[]), service.client("olga", &["operator"]));
    olga.post("/v1/operator/halt", json!({ "principal": "ana" })).await.is("422 invalid_request");
    olga.post("/v1/operator/halt", json!({ "principal": "ana @ belay-dev" })).await.is("200 success");
    ana.call("fresh", CHARGE, json!({ "cents": 1 })).await.is("409 halted");
    bo.call("fresh", CHARGE, json!({ "cents": 2 })).await.is("200 success");
    assert_eq!(olga.get("/v1/operator/halts").await.body["halts"][0]["by"], "olga @ belay-dev");
    olga.post("/v1/operator/lift-halt", json!({ "principal": "ana @ belay-dev" })).await.is("200 success");
    ana.call("fresh", CHARGE, json!({ "cents": 3 })).await.is("200 success");
    assert_eq!(service.world.calls(), [r#"bank.charge {"cents":2}"#, r#"bank.charge {"cents":3}"#]);
}

#[tokio::test]
async fn an_operator_searches_erases_and_prunes() {
    let service = Service::start(OPEN).await;
    let (ana, olga) = (service.client("ana", &[]), service.client("olga", &["operator"]));
    for note in ["for ada@example.com", "for nobody"] {
        ana.call("default", CHARGE, json!({ "cents": 1, "note": note })).await.is("200 success");
    }
    ana.call("waiting", "bank.wire", json!({ "cents": 900 })).await.is("409 approval_required");
    let post = async |path: &str, body| olga.post(&format!("/v1/operator/{path}"), body).await;

    let first = post("search/steps", json!({ "since": "1h", "limit": 2 })).await.is("200 success");
    let rest = post("search/steps", json!({ "after": first["next"] })).await.is("200 success");
    assert_eq!((&rest["steps"][0]["status"], &rest["next"]), (&json!("paused"), &json!(null)));
    let sessions = post("search/sessions", json!({ "agent": "ana" })).await.is("200 success");
    assert_eq!(sessions["sessions"].as_array().unwrap().len(), 2);
    let approvals = post("search/approvals", json!({ "state": "pending" })).await.is("200 success");
    assert_eq!(approvals["approvals"][0]["plan"]["args"]["cents"], 900);
    for wrong in [json!({ "since": "yesterday" }), json!({ "limit": 1_001 }), json!({ "state": "pending" })] {
        post("search/steps", wrong).await.is("422 invalid_request");
    }

    let found = async || post("search/steps", json!({ "text": "ada@" })).await.body["steps"].as_array().unwrap().len();
    ana.post("/v1/operator/erase", json!({ "matching": "ada@" })).await.is("403 authorization_failed");
    post("erase", json!({})).await.is("422 invalid_request");
    post("erase", json!({ "matching": "ada@", "dry_run": true })).await.is("200 success");
    assert_eq!(found().await, 1);
    post("erase", json!({ "matching": "ada@" })).await.is("200 success");
    assert_eq!(found().await, 0);

    let pruned = post("prune", json!({ "older_than": "2999-01-01" })).await.is("409 not_fully_erased");
    assert_eq!(pruned["erasure"]["sessions"][0]["session"], first["steps"][0]["session"]);
    assert_eq!(service.governor.verify().await.unwrap().erasures[1].by, "olga @ belay-dev");
    ana.call("default", CHARGE, json!({ "cents": 2 })).await.is("200 success");
}

#[tokio::test]
async fn a_search_keeps_to_the_scope_that_it_names() {
    let service = Service::start(OPEN).await;
    for scope in ["acme", "globex"] {
        let session = service.governor.start(Principal::new("bot").unwrap().in_scope(scope).unwrap()).await.unwrap();
        assert!(matches!(session.govern(Call::new("bank.wire", json!({}))).await, Ok(Outcome::Pending(_))));
    }
    let olga = service.client("olga", &["operator"]);
    for what in ["steps", "sessions", "approvals"] {
        let found = olga.post(&format!("/v1/operator/search/{what}"), json!({ "scope": "acme" })).await;
        let found = found.is("200 success")[what].take();
        assert_eq!(found.as_array().unwrap().iter().map(|it| text(&it["scope"])).collect::<Vec<_>>(), ["acme"]);
    }
}
