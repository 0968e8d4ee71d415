//! Access rules and confirmation, as a model meets them.

use belay::{ContractSet, Governor, Policy, Principal, Value, json};
use belay_rmcp_adapter::{Proxy, Upstream};

use crate::client::{Client, outcome};
use crate::fixture::{ERAS, Server, govern};
use crate::http_front::TOKEN;

async fn rig(era: &'static str, policy: &str) -> (Server, Client) {
    let (server, proxy) = proxy(era, policy).await;
    (server, Client::attach(proxy, era).await)
}

pub(crate) async fn proxy(era: &'static str, policy: &str) -> (Server, Proxy) {
    let server = Server::new(era);
    let upstream = server.child().connect().await.unwrap();
    let yaml = include_str!("contracts.yaml").replacen("\"0.1\"", "\"0.2\"\n  confirm: true", 1);
    let builder = Governor::builder().contracts(ContractSet::from_yaml(&yaml).unwrap());
    let governor = builder.policy(Policy::from_yaml(policy).unwrap()).transport(upstream.clone()).build().unwrap();
    let session = governor.start(Principal::new("agent").unwrap()).await.unwrap();
    (server, Proxy::new(session, upstream))
}

/// Serves HTTP, and returns the address.
pub(crate) async fn listen(proxy: Proxy) -> String {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    tokio::spawn(async move { proxy.serve_http_with_token(listener, TOKEN.parse().unwrap()).await });
    address
}

/// A client of each era on stdio, and one that comes over HTTP by way of a proxy that has no rules.
async fn fronts(policy: &str) -> Vec<(Server, Client)> {
    let (server, proxy) = proxy("legacy", policy).await;
    let (_, hop) = govern(Upstream::http(&format!("http://{}/mcp?token={TOKEN}", listen(proxy).await))).await;
    vec![rig("legacy", policy).await, rig("modern", policy).await, (server, Client::attach(hop, "legacy").await)]
}

fn completing(reference: Value) -> Value {
    json!({ "ref": reference, "argument": { "name": "page", "value": "" } })
}

fn each(answer: &Value, list: &str, key: &str) -> Value {
    answer[list].as_array().unwrap().iter().map(|entry| entry[key].clone()).collect()
}

#[tokio::test]
async fn resources_and_prompts_need_an_allow_of_their_own() {
    let shut_out = "{ resource: '*', verdict: allow }, { prompt: '*', verdict: allow }, { match: '*', verdict: deny }";
    let others = "{ resource: '*', roles: [staff], verdict: allow }, { prompt: '*', subject: ana, verdict: allow }";
    for rules in ["", "{ match: '*', verdict: allow }", shut_out, others] {
        for (server, mut client) in fronts(&format!("access: [{rules}]")).await {
            for (method, list) in [
                ("resources/list", "resources"),
                ("resources/templates/list", "resourceTemplates"),
                ("prompts/list", "prompts"),
            ] {
                assert_eq!(client.ask(method, json!({})).await[list], json!([]), "{rules}");
            }
            for (method, params) in [
                ("resources/read", json!({ "uri": "test://hours" })),
                ("resources/read", json!({ "uri": ["test://hours"] })),
                ("resources/subscribe", json!({ "uri": "test://hours" })),
                ("prompts/get", json!({ "name": "greet" })),
                ("completion/complete", completing(json!({ "type": "ref/prompt", "name": "greet" }))),
                ("completion/complete", completing(json!({ "type": "ref/resource", "uri": "test://{page}" }))),
                ("completion/complete", completing(json!({ "name": "greet" }))),
            ] {
                assert!(client.ask(method, params).await["code"].is_i64(), "{rules}: {method}");
                assert!(server.received(method).is_empty(), "{rules}: {method}");
            }
        }
    }
}

const ALL_BUT_WAGES: &str = "access: [{ match: announce, verdict: allow }, { prompt: greet, verdict: allow },
    { resource: 'test://*', verdict: allow }, { resource: '*wages', verdict: deny }]";

#[tokio::test]
async fn a_denied_resource_is_left_out_of_every_answer() {
    for (server, mut client) in fronts(ALL_BUT_WAGES).await {
        assert_eq!(each(&client.ask("resources/list", json!({})).await, "resources", "uri"), json!(["test://hours"]));
        let templates = client.ask("resources/templates/list", json!({})).await;
        assert_eq!(each(&templates, "resourceTemplates", "uriTemplate"), json!(["test://{page}"]));
        assert_eq!(each(&client.ask("prompts/list", json!({})).await, "prompts", "name"), json!(["greet"]));
        let template = completing(json!({ "type": "ref/resource", "uri": "test://{page}" }));
        assert_eq!(client.ask("completion/complete", template).await["completion"], json!({ "values": ["hours"] }));

        let all = client.ask("resources/read", json!({ "uri": "test://all" })).await;
        assert_eq!(each(&all, "contents", "text"), json!(["9 to 5"]));
        for uri in ["test://wages", "test://W%41GES/", "test://wages?x", "test://hours/../x"] {
            assert!(client.ask("resources/read", json!({ "uri": uri })).await["code"].is_i64());
        }
        assert_eq!(server.received("resources/read").len(), 1);
        client.ask("prompts/get", json!({ "name": "greet" })).await;
        assert_eq!(server.received("prompts/get").len(), 1);
    }
}

#[tokio::test]
async fn a_denied_resource_is_not_subscribed_to_and_its_updates_are_not_told() {
    let (server, mut client) = rig("modern", ALL_BUT_WAGES).await;
    let asked = json!({ "notifications": { "resourceSubscriptions": ["test://wages", "test://hours"] } });
    client.send("subscriptions/listen", asked).await;
    let accepted = client.note("subscriptions/acknowledged").await;
    assert_eq!(accepted["notifications"]["resourceSubscriptions"], json!(["test://hours"]));
    assert!(!json!(server.messages()).to_string().contains("wages"));

    // A legacy update may name a part of what was subscribed to.
    let (_server, mut client) = rig("legacy", ALL_BUT_WAGES).await;
    client.ask("resources/subscribe", json!({ "uri": "test://hours" })).await;
    for uri in ["test://hours/wages", "test://hours/monday"] {
        client.call("announce", json!({ "method": "notifications/resources/updated", "params": { "uri": uri } })).await;
    }
    assert_eq!(client.note("resources/updated").await["uri"], "test://hours/monday");
}

#[tokio::test]
async fn only_an_agent_that_may_use_every_tool_gets_the_servers_instructions() {
    for (deny, instructions) in [("", json!("Be careful.")), (", { match: wipe, verdict: deny }", Value::Null)] {
        for (_server, mut client) in fronts(&format!("access: [{{ match: '*', verdict: allow }}{deny}]")).await {
            assert_eq!(client.greeting["instructions"], instructions);
            assert!(client.tools().await.contains(&"set".to_owned()));
            assert!(deny.is_empty() || !client.tools().await.contains(&"wipe".to_owned()));
        }
    }
}

#[test]
fn a_rule_is_about_one_kind_of_thing() {
    for (rule, said) in [
        ("verdict: deny", "exactly one of"),
        ("match: a, prompt: a, verdict: deny", "exactly one of"),
        ("resource: a, operation: read, verdict: deny", "access[0].operation"),
        ("prompt: a, version: 1.0.0, verdict: deny", "access[0].version"),
    ] {
        let error = Policy::from_yaml(&format!("access: [{{ {rule} }}]")).unwrap_err().to_string();
        assert!(error.contains(said), "{error}");
    }
}

#[tokio::test]
async fn a_tool_without_access_is_not_listed_and_passes_for_an_unknown_one() {
    let (server, mut client) = rig("modern", "access: [{ match: 'g*', operation: read, verdict: allow }]").await;
    assert_eq!(client.tools().await, ["get"]);
    let mut answers = Vec::new();
    for tool in ["set", "wipe", "gone"] {
        let mut answer = outcome(&client.call(tool, json!({ "belay_confirm": 7 })).await).clone();
        answer["step"].take();
        answers.push(answer);
    }
    answers.dedup();
    assert_eq!((answers.len(), &answers[0]["code"]), (1, &json!("authorization_failed")));
    assert!(server.received("tools/call").is_empty());
}

#[tokio::test]
async fn a_model_confirms_with_an_argument_that_the_server_never_sees() {
    for era in ERAS {
        let (server, mut client) = rig(era, "").await;
        let listed = client.ask("tools/list", json!({})).await;
        let tools = listed["tools"].as_array().unwrap().iter();
        let confirming = tools.filter(|tool| tool["inputSchema"]["properties"]["belay_confirm"]["type"] == "string");
        assert_eq!(confirming.map(|tool| &tool["name"]).collect::<Vec<_>>(), ["set"]);

        let args = |value: &str, plan: &Value| json!({ "key": "k", "value": value, "belay_confirm": plan });
        let preview = client.call("set", args("v", &json!(""))).await;
        let said: Value = serde_json::from_str(preview["content"][0]["text"].as_str().unwrap()).unwrap();
        assert_eq!(
            (&said["status"], &said["plan"]["effects"][0]["type"]),
            (&json!("confirmation_required"), &json!("update"))
        );
        let plan = &said["plan"]["id"];
        assert_eq!(outcome(&client.call("set", args("other", plan)).await)["code"], "plan_mismatch");
        assert!(server.calls("set").is_empty());

        for replayed in [Value::Null, json!(true)] {
            let result = client.call("set", args("v", plan)).await;
            assert_eq!((&outcome(&result)["status"], &outcome(&result)["replayed"]), (&json!("done"), &replayed));
        }
        let sent: Vec<_> = server.calls("set").iter().map(|call| call["params"]["arguments"].clone()).collect();
        assert_eq!(sent, [json!({ "key": "k", "value": "v" })]);
        assert!(!json!(server.messages()).to_string().contains(plan.as_str().unwrap()));
    }
}
