//! Access rules and confirmation, as a model meets them.

use belay::{ContractSet, Governor, Policy, Principal, Value, json};
use belay_rmcp_adapter::Proxy;

use crate::client::{Client, outcome};
use crate::fixture::{ERAS, Server};

async fn rig(era: &'static str, policy: &str) -> (Server, Client) {
    let server = Server::new(era);
    let upstream = server.child().connect().await.unwrap();
    let yaml = include_str!("contracts.yaml").replacen("\"0.1\"", "\"0.2\"\n  confirm: true", 1);
    let builder = Governor::builder().contracts(ContractSet::from_yaml(&yaml).unwrap());
    let governor = builder.policy(Policy::from_yaml(policy).unwrap()).transport(upstream.clone()).build().unwrap();
    let session = governor.start(Principal::new("agent").unwrap()).await.unwrap();
    (server, Client::attach(Proxy::new(session, upstream), era).await)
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
