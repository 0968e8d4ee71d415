//! A server's requests for input, between any two eras, and the record of a mutation that waits for it.

use belay::{Governor, Principal, Sessions, StepStatus, Value, json};
use belay_rmcp_adapter::{Proxy, SharedProxy, Upstream};

use crate::client::{Client, HOP, outcome};
use crate::fixture::{ERAS, PAIRS, Server, beside, govern, until};
use crate::http_front::{TOKEN, listen_as, response, send_legacy};

pub(crate) const ELICIT: &str = "elicitation/create";

pub(crate) fn set() -> Value {
    json!({ "name": "set", "arguments": { "key": "k", "value": 1 } })
}

pub(crate) fn accept() -> Value {
    json!({ "action": "accept", "content": { "value": 1 }, "novel": true })
}

/// Returns the next round of a call that was answered `input_required`.
fn next_round(asked: &Value) -> Value {
    let mut round = set();
    round["requestState"] = asked["requestState"].clone();
    round["inputResponses"] =
        asked["inputRequests"].as_object().unwrap().keys().map(|key| (key.clone(), accept())).collect();
    round
}

/// Returns the status of each call of `set` in the ledger.
pub(crate) async fn recorded(governor: &Governor) -> Vec<StepStatus> {
    let operator = governor.operator(Principal::new("boss").unwrap());
    let session = operator.sessions().await.unwrap().remove(0).id;
    let steps = operator.log(&session).await.unwrap();
    steps.into_iter().filter(|step| &*step.tool == "set").map(|step| step.status).collect()
}

/// Counts the calls that the server took for new ones.
pub(crate) fn runs(server: &Server) -> usize {
    server.calls("set").iter().filter(|call| call["params"]["requestState"].is_null()).count()
}

async fn rig(server: &'static str, client: &str, method: &str) -> (Server, Governor, Client) {
    let server = Server::new(server);
    server.fault("set", method);
    let (governor, proxy) = govern(server.child()).await;
    (server, governor, Client::offering(proxy, client, json!({ "elicitation": {}, "sampling": {} })).await)
}

#[tokio::test]
async fn a_mutation_that_asks_stays_open_and_runs_once() {
    for method in [ELICIT, "sampling/createMessage"] {
        for eras @ (server, era) in PAIRS {
            let (server, governor, mut client) = rig(server, era, method).await;
            let id = client.send("tools/call", set()).await;
            let asked = if era == "modern" { client.finish(id).await } else { client.question(method).await };
            let question = asked["inputRequests"].as_object().map_or(&asked, |all| all.values().next().unwrap());
            assert_eq!([&question["method"], &question["params"]["novel"]], [&json!(method), &json!(true)], "{asked}");
            assert_eq!(recorded(&governor).await, [StepStatus::InFlight], "{eras:?}");

            let done = if era == "modern" {
                client.ask("tools/call", next_round(&asked)).await
            } else {
                client.reply(&asked, accept()).await;
                client.finish(id).await
            };
            assert_eq!(
                [&done["structuredContent"], &outcome(&done)["status"]],
                [&accept(), &json!("done")],
                "{eras:?}"
            );
            assert_eq!((recorded(&governor).await, runs(&server)), (vec![StepStatus::Undoable], 1), "{eras:?}");
        }
    }
}

#[tokio::test]
async fn a_round_serves_once_and_only_for_its_own_call() {
    for era in ERAS {
        let (server, _, mut client) = rig(era, "modern", ELICIT).await;
        let asked = client.ask("tools/call", set()).await;
        let mut other = next_round(&asked);
        other["arguments"]["key"] = "other".into();
        assert_eq!(client.ask("tools/call", other).await["code"], -32602, "{era}");

        let mut silent = next_round(&asked);
        silent["inputResponses"] = json!({});
        let again = client.ask("tools/call", silent).await;
        assert_eq!(again["inputRequests"], asked["inputRequests"], "{era}");
        assert_eq!(outcome(&client.ask("tools/call", next_round(&again)).await)["status"], "done", "{era}");
        assert_eq!(client.ask("tools/call", next_round(&again)).await["code"], -32602, "{era}");
        assert_eq!(runs(&server), 1, "{era}");
    }
}

#[tokio::test]
async fn a_mutation_whose_input_never_comes_is_unknown() {
    for era in ERAS {
        let (server, governor, mut client) = rig(era, "legacy", ELICIT).await;
        let id = client.send("tools/call", set()).await;
        let question = client.question(ELICIT).await;
        client.cancel(id).await;
        assert_eq!(client.note("cancelled").await["requestId"], question["id"], "{era}");
        // The proxy ends once the call has its outcome.
        drop(client.input);
        client.serving.await.unwrap().unwrap();
        assert_eq!((recorded(&governor).await[0], runs(&server)), (StepStatus::Indeterminate, 1), "{era}");
    }
}

#[tokio::test]
async fn a_server_is_told_only_what_its_client_offers() {
    for era in ERAS {
        let server = Server::new(era);
        server.fault("set", ELICIT);
        let (_, proxy) = govern(server.child()).await;
        let mut client = Client::offering(proxy, "legacy", json!({ "sampling": {}, "roots": {}, "novel": {} })).await;
        assert_eq!(outcome(&client.ask("tools/call", set()).await)["status"], "unknown", "{era}");
        let declared = match era {
            "legacy" => server.received("initialize").pop().unwrap()["params"]["capabilities"].take(),
            _ => server.calls("set")[0]["params"]["_meta"][format!("{HOP}clientCapabilities")].clone(),
        };
        assert_eq!(declared, json!({ "sampling": {} }), "{era}");
        assert!(client.heard.iter().all(|message| message["method"] != ELICIT), "{era}");
    }
}

#[tokio::test]
async fn a_server_that_has_run_a_call_is_not_restarted_for_a_later_client() {
    let server = Server::new("legacy");
    let (_, proxy) = govern(server.child()).await;
    Client::attach(proxy.clone(), "legacy").await.ask("tools/call", set()).await;
    let mut later = Client::offering(proxy, "legacy", json!({ "elicitation": {} })).await;
    assert_eq!(later.call("get", json!({ "key": "k" })).await["structuredContent"]["value"], 1);
    assert_eq!(server.pids().len(), 1);
}

#[tokio::test]
async fn roots_and_their_changes_reach_a_server_that_may_have_them() {
    let roots = json!({ "roots": [{ "uri": "file:///work" }] });
    let offers = json!({ "roots": { "listChanged": true } });
    let server = Server::new("legacy");
    server.fault("start", "nosy");
    let mut client = Client::offering(govern(server.child().with_roots()).await.1, "legacy", offers.clone()).await;
    let question = client.question("roots/list").await;
    client.reply(&question, roots.clone()).await;
    client.write(json!({ "jsonrpc": "2.0", "method": "notifications/roots/list_changed" })).await;
    until("the roots", || server.messages().iter().any(|reply| reply["result"] == roots)).await;
    until("the change", || server.received("notifications/roots/list_changed").len() == 1).await;

    for era in ERAS {
        let server = Server::new(era);
        server.fault("set", "roots/list");
        let mut client = Client::offering(govern(server.child()).await.1, "legacy", offers.clone()).await;
        assert_eq!(outcome(&client.ask("tools/call", set()).await)["status"], "unknown", "{era}");
        assert!(client.heard.iter().all(|message| message["method"] != "roots/list"), "{era}");
    }
}

#[tokio::test]
async fn a_request_that_may_be_for_either_of_two_clients_reaches_neither() {
    let server = Server::new("legacy");
    let (_, proxy) = govern(server.child()).await;
    let mut one = Client::offering(proxy.clone(), "legacy", json!({ "elicitation": {} })).await;
    let mut other = Client::offering(proxy, "legacy", json!({ "elicitation": {} })).await;
    server.fault("get", "hold");
    server.fault("env", ELICIT);
    let held = one.start("get", json!({})).await;
    until("the first call", || server.calls("get").len() == 1).await;
    assert_eq!(other.call("env", json!({})).await["code"], -32603);
    server.release();
    one.finish(held).await;
    assert!(one.heard.iter().chain(&other.heard).all(|message| message["method"] != ELICIT));

    let alone = other.start("env", json!({})).await;
    let question = other.question(ELICIT).await;
    other.reply(&question, accept()).await;
    assert_eq!(other.finish(alone).await["structuredContent"], accept());
}

#[tokio::test]
async fn input_crosses_an_http_hop() {
    for era in ERAS {
        let server = Server::new(era);
        server.fault("env", ELICIT);
        let (_process, url) = server.listen().await;
        let address = crate::access::listen(govern(Upstream::http(&url)).await.1).await;
        let (_, proxy): (_, Proxy) = govern(Upstream::http(&format!("http://{address}/mcp?token={TOKEN}"))).await;
        let mut client = Client::offering(proxy, "legacy", json!({ "elicitation": {} })).await;
        let id = client.start("env", json!({})).await;
        let question = client.question(ELICIT).await;
        client.reply(&question, accept()).await;
        assert_eq!(
            (&client.finish(id).await["structuredContent"], &question["params"]["novel"]),
            (&accept(), &json!(true))
        );
    }
}

#[tokio::test]
async fn a_caller_of_a_shared_proxy_cannot_answer_for_another() {
    let server = Server::new("modern");
    server.fault("set", ELICIT);
    let upstream = server.child().connect().await.unwrap();
    let contracts = belay::load_contracts([beside("contracts.yaml")]).unwrap();
    let governor = Governor::builder().contracts(contracts).transport(upstream.clone()).build().unwrap();
    let router = SharedProxy::new(Sessions::new(governor), upstream).router();
    let (ana, bo) = (listen_as(router.clone(), "ana").await, listen_as(router, "bo").await);
    let call = async |address: &str, mut params: Value| {
        params["_meta"][format!("{HOP}protocolVersion")] = "2026-07-28".into();
        params["_meta"][format!("{HOP}clientCapabilities")] = json!({ "elicitation": {} });
        let headers = "Mcp-Protocol-Version: 2026-07-28\r\nMcp-Method: tools/call\r\nMcp-Name: set\r\n";
        let message = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        let answer = response(send_legacy(address, "/mcp", headers, message).await).await;
        serde_json::from_str::<Value>(answer.lines().find(|line| line.starts_with('{')).unwrap()).unwrap()
    };
    let round = next_round(&call(&ana, set()).await["result"]);
    assert_eq!(call(&bo, round.clone()).await["error"]["code"], -32602);
    assert_eq!(server.calls("set").len(), 1);
    assert_eq!(outcome(&call(&ana, round).await["result"])["status"], "done");
    assert_eq!(runs(&server), 1);
}

#[tokio::test]
async fn input_that_comes_after_the_deadline_does_not_reach_the_tool() {
    let server = Server::new("modern");
    server.fault("set", ELICIT);
    let upstream = server.child().connect().await.unwrap();
    let mut limits = belay::Limits::default();
    limits.deadline = std::time::Duration::from_secs(3);
    let contracts = belay::load_contracts([beside("contracts.yaml")]).unwrap();
    let governor = Governor::builder().contracts(contracts).limits(limits).transport(upstream.clone()).build().unwrap();
    let proxy = Proxy::new(governor.start(Principal::new("agent").unwrap()).await.unwrap(), upstream);
    let mut client = Client::offering(proxy, "modern", json!({ "elicitation": {} })).await;

    let asked = client.ask("tools/call", set()).await;
    while recorded(&governor).await != [StepStatus::Indeterminate] {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    // The next mutation gets its turn only once that call has been answered.
    client.ask("tools/call", set()).await;
    assert_eq!(outcome(&client.ask("tools/call", next_round(&asked)).await)["status"], "unknown");
    // The server answers in order, so it would have had the input by now.
    client.ask("tools/list", json!({})).await;
    assert_eq!(server.calls("set").len(), 1);
}
