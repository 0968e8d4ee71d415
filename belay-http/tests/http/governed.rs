//! HTTP tools under a governor.

use belay::{Call, ContractSet, Governor, Principal, Rewind, json};
use belay_http::HttpTools;

use crate::server::{Server, answer, ok};

const CONTRACTS: &str = r#"
- &charge
  belay_contract: "0.2"
  tool: charge
  version: 1.0.0
  reversibility: reversible
  effects: [{ type: create, resource: charge, count: 1 }]
  undo: { tool: refund, args: { id: $result.id } }
  verification: { tool: find, args: { id: $result.id }, expect: not_found }
- { <<: *charge, version: 2.0.0, idempotent: true }
"#;

fn governor(server: &Server) -> Governor {
    let bindings = [("charge", "/v1"), ("charge@2.0.0", "/v2"), ("refund", "/refund"), ("find", "/find")];
    let tools = bindings.into_iter().fold(HttpTools::builder(), |tools, (tool, path)| {
        tools.bind(tool, server.target(path).header("Authorization", "Bearer sesame"))
    });
    let contracts = ContractSet::from_yaml(CONTRACTS).unwrap();
    Governor::builder().contracts(contracts).transport(tools.build().unwrap()).build().unwrap()
}

#[tokio::test]
async fn a_lost_call_is_resent_only_if_its_version_says_so_and_then_with_the_same_key() {
    let server = Server::start([answer(503, "", ""), answer(503, "", ""), ok(r#"{"id": 7}"#), ok("{}")]).await;
    let session = governor(&server).start(Principal::new("agent").unwrap()).await.unwrap();
    for (tool, status) in [("charge@1.0.0", "unknown"), ("charge@2.0.0", "done")] {
        let call = Call::new(tool, json!({ "for": tool })).idempotency_key(tool);
        assert_eq!(session.govern(call).await.unwrap().to_json()["status"], status, "{tool}");
    }
    let received = server.received();
    let charges: Vec<_> = received.iter().filter(|request| !request.head.starts_with("post /find ")).collect();
    let [old, lost, resent] = charges[..] else { panic!() };
    assert!(old.head.starts_with("post /v1 ") && lost.head.starts_with("post /v2 "));
    assert_eq!((old.header("authorization"), &old.body), (Some("bearer sesame"), &json!({ "for": "charge@1.0.0" })));
    let [old, lost, resent] = [old, lost, resent].map(|request| request.header("idempotency-key").unwrap());
    assert!(old != lost && lost == resent);
}

#[tokio::test]
async fn only_the_tools_own_word_proves_that_something_is_gone() {
    for (status, is_gone) in [(404, true), (401, false), (429, false), (500, false)] {
        // The charge, the verification's read after it and before the undo, the undo, and the verification.
        let charge = || ok(r#"{"id": 7}"#);
        let server = Server::start([charge(), charge(), charge(), answer(204, "", ""), answer(status, "", "")]).await;
        let governor = governor(&server);
        let session = governor.start(Principal::new("agent").unwrap()).await.unwrap();
        assert_eq!(session.govern(Call::new("charge@1.0.0", json!({}))).await.unwrap().to_json()["status"], "done");
        let report = governor.operator(Principal::new("dana").unwrap()).rewind(session.id(), Rewind::all()).await;
        assert_eq!(report.unwrap().is_fully_verified(), is_gone, "{status}");
        let refund = &server.received()[3];
        assert!(refund.head.starts_with("post /refund ") && refund.body == json!({ "id": 7 }));
    }
}

#[tokio::test]
async fn a_plan_does_not_hold_for_another_address() {
    let (store, server) = (crate::service::Switched::default(), Server::start([ok(r#"{"id": 7}"#)]).await);
    let session = async |path| {
        let bind = |tools: belay_http::HttpToolsBuilder, tool| tools.bind(tool, server.target(path));
        let tools = ["charge", "refund", "find"].into_iter().fold(HttpTools::builder(), bind).build().unwrap();
        let builder = Governor::builder().contracts(ContractSet::from_yaml(CONTRACTS).unwrap()).store(store.clone());
        builder.transport(tools).build().unwrap().start(Principal::new("agent").unwrap()).await.unwrap()
    };
    let call = Call::new("charge@1.0.0", json!({}));
    let confirmed = call.clone().plan(session("/test").await.plan(call).await.unwrap().id);
    assert_eq!(session("/live").await.govern(confirmed.clone()).await.unwrap().to_json()["code"], "plan_mismatch");
    assert!(server.received().is_empty());
    assert_eq!(session("/test").await.govern(confirmed).await.unwrap().status(), "done");
}

#[tokio::test]
async fn order_and_digits_pass_from_a_rest_client_to_an_http_tool_and_back_and_into_the_undo() {
    const ARGS: &str =
        r#"{"sort":{"year":1,"author":1},"rate":1.000000000000000001,"n":123456789012345678901234567890}"#;
    const RESULT: &str = r#"{"z":"\ud83d","id":0.10000000000000000001}"#;
    let server = Server::start([ok(RESULT)]).await;
    let service = crate::service::Service::of(governor(&server), &Default::default(), |rest| rest).await;
    let body = format!(r#"{{"tool":"charge@1.0.0","arguments":{ARGS}}}"#);
    let heard = service.client("ana", &[]).send("POST /v1/sessions/default/calls", &body).await;
    assert!(String::from_utf8_lossy(&heard.bytes).contains(RESULT), "{}", String::from_utf8_lossy(&heard.bytes));

    let operator = service.governor.operator(Principal::new("dana").unwrap());
    let session = operator.sessions().await.unwrap().remove(0).id;
    drop(operator.rewind(&session, Rewind::all()).await.unwrap());
    let sent = |path: &str| server.received().into_iter().find(|request| request.head.contains(path)).unwrap().text;
    assert_eq!([sent("/v1 "), sent("/refund ")], [ARGS, r#"{"id":0.10000000000000000001}"#]);
}
