//! Several named servers behind one proxy.

use belay::{ContractSet, Governor, Outcome, Principal, Value, json};
use belay_rmcp_adapter::Proxy;

use crate::client::{Client, outcome};
use crate::fixture::{ERAS, PATIENCE, Server, beside, until};

/// Returns a legacy server and a modern one, with resources of their own.
fn servers() -> [Server; 2] {
    [("legacy", "a"), ("modern", "b")].map(|(era, scheme)| {
        let server = Server::new(era);
        server.fault("scheme", scheme);
        server
    })
}

/// Serves them as `a` and `b`.
async fn proxy(servers: &[Server; 2]) -> Proxy {
    let contracts =
        |name| -> ContractSet { belay::load_contracts([beside("contracts.yaml")]).unwrap().named(name).unwrap() };
    let [a, b] = servers.each_ref().map(|server| server.child().start_timeout(PATIENCE).start().unwrap());
    let builder = Governor::builder().contracts(contracts("a").join(&contracts("b")).unwrap());
    let governor = builder.named("a", a.clone()).named("b", b.clone()).build().unwrap();
    Proxy::new(governor.start(Principal::new("agent").unwrap()).await.unwrap(), None).server("a", a).server("b", b)
}

fn column<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|entry| entry[key].as_str().unwrap()).collect()
}

#[tokio::test]
async fn each_request_reaches_only_its_own_server() {
    for era in ERAS {
        let servers @ [a, b] = &servers();
        let mut client = Client::attach(proxy(servers).await, era).await;
        let tools = client.ask("tools/list", json!({})).await;
        assert_eq!(tools["tools"].as_array().unwrap().len(), 14, "{tools}");
        assert_eq!([&tools["tools"][7]["name"], &tools["tools"][7]["novel"]], [&json!("b__get"), &json!(true)]);
        let done = client.call("b__set", json!({ "key": "k", "value": 1 })).await;
        assert_eq!(outcome(&done)["status"], "done", "{done}");
        assert_eq!([a.received("tools/call").len(), b.calls("get").len().min(1), b.calls("set").len()], [0, 1, 1]);

        assert_eq!(column(&client.ask("prompts/list", json!({})).await["prompts"], "name"), ["a__greet", "b__greet"]);
        client.ask("prompts/get", json!({ "name": "b__greet" })).await;
        client.ask("completion/complete", json!({ "ref": { "type": "ref/prompt", "name": "a__greet" } })).await;
        client
            .ask("completion/complete", json!({ "ref": { "type": "ref/resource", "uri": "b://pages/{page}" } }))
            .await;
        assert_eq!(client.ask("prompts/get", json!({ "name": "greet" })).await["code"], -32602);
        assert_eq!(
            (a.received("prompts/get").len(), &b.received("prompts/get")[0]["params"]["name"]),
            (0, &json!("greet"))
        );
        assert_eq!(a.received("completion/complete")[0]["params"]["ref"]["name"], "greet");
        assert_eq!([a, b].map(|server| server.received("completion/complete").len()), [1, 1]);

        for (uri, owner) in [("b://own", "b"), ("b://pages/7", "b"), ("a://own", "a"), ("test://hours", "a")] {
            assert_eq!(
                client.ask("resources/read", json!({ "uri": uri })).await["contents"][0]["text"],
                owner,
                "{uri}"
            );
        }
        let resources = client.ask("resources/list", json!({})).await;
        assert_eq!(column(&resources["resources"], "uri"), ["test://hours", "a://own", "b://own"]);
    }
}

#[tokio::test]
async fn subscriptions_and_log_levels_reach_the_servers() {
    let servers @ [a, _] = &servers();
    let mut client = Client::attach(proxy(servers).await, "legacy").await;
    let resource = json!({ "uri": "b://own" });
    client.tools().await;
    client.ask("logging/setLevel", json!({ "level": "info" })).await;
    client.ask("resources/subscribe", resource.clone()).await;
    client.call("b__announce", json!({ "method": "notifications/resources/updated", "params": resource })).await;
    assert_eq!(client.note("resources/updated").await, resource);
    assert_eq!([a.received("resources/subscribe").len(), a.received("logging/setLevel").len()], [0, 1]);
}

#[tokio::test]
async fn a_server_that_is_down_costs_only_its_own_part() {
    let servers @ [_, b] = &servers();
    b.fault("start", "exit");
    let mut client = Client::attach(proxy(servers).await, "legacy").await;
    assert_eq!(client.tools().await.len(), 7);
    assert_eq!(column(&client.ask("prompts/list", json!({})).await["prompts"], "name"), ["a__greet"]);
    assert_eq!(outcome(&client.call("a__get", json!({})).await)["status"], "done");
    assert_eq!(outcome(&client.call("b__get", json!({})).await)["code"], "upstream_unavailable");

    b.fault("start", "");
    assert_eq!(outcome(&client.call("b__get", json!({})).await)["status"], "done");
    assert_eq!(client.tools().await.len(), 14);
}

#[tokio::test]
async fn a_slow_server_holds_up_no_call_and_is_announced_when_it_is_up() {
    let servers @ [_, b] = &servers();
    b.fault("start", "hold");
    let proxy = proxy(servers).await;
    let mut client = Client::attach(proxy.clone(), "legacy").await;
    assert_eq!(outcome(&client.call("a__set", json!({ "key": "k", "value": 1 })).await)["status"], "done");
    client.heard.clear();
    b.release();
    until("the handshake", || !b.received("server/discover").is_empty()).await;
    client.note("tools/list_changed").await;
    client.note("prompts/list_changed").await;
    assert_eq!((client.tools().await.len(), b.pids().len()), (14, 1));

    let instructions = Client::attach(proxy, "legacy").await.greeting["instructions"].take();
    assert!(instructions.as_str().unwrap().contains("`a__`:\nBe careful."), "{instructions}");
}

#[tokio::test]
async fn an_approved_call_is_sent_only_if_its_tool_is_still_the_same() {
    for (part, change, calls) in [("mail", "change", 0), ("order", "b a", 1)] {
        let server = Server::new("legacy");
        server.fault("order", "a b");
        let (governor, _) = crate::fixture::govern(server.child()).await;
        let session = governor.start(Principal::new("agent").unwrap()).await.unwrap();
        let call = belay::Call::new("mail", json!({ "to": "ana@example.org" }));
        let Outcome::Pending(pending) = session.govern(call.clone()).await.unwrap() else { panic!("it did not wait") };
        governor.operator(Principal::new("boss").unwrap()).approve(&pending.approval).await.unwrap();

        // The server announces nothing.
        server.fault(part, change);
        let outcome = session.govern(call).await.unwrap().to_exact_json();
        assert_eq!((server.calls("mail").len(), outcome["code"] == "tool_changed"), (calls, calls == 0), "{outcome}");
    }
}
