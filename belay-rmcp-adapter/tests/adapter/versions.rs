//! Exact versions and other transports' tools, with a server and with none.

use belay::{ContractSet, Governor, Principal, ToolInfo, Tools, Value, json};
use belay_rmcp_adapter::{Proxy, Upstream};

use crate::client::{Client, outcome};
use crate::fixture::{ERAS, Server};

const CONTRACTS: &str = r##"
- &read
  belay_contract: "0.2"
  tool: math.add
  version: 1.0.0
  summary: Adds.
  reversibility: irreversible
  effects: [{ type: read, resource: sum }]
  input_schema: { properties: { a: { $ref: "#/$defs/term" } }, $defs: { term: { type: integer } } }
  output_schema: { type: object }
- { <<: *read, version: 2.0.0+x }
- { <<: *read, tool: math_add }
- { <<: *read, tool: unbound }
- { <<: *read, tool: get, output_schema: {} }
- { <<: *read, tool: purge, effects: [{ type: delete, resource: all, count: 1 }] }
"##;

async fn proxy(upstream: Option<Upstream>) -> Proxy {
    let tools =
        ["math.add@1.0.0", "math.add", "math_add", "purge", "stray"].into_iter().fold(Tools::new(), |tools, name| {
            tools.tool(ToolInfo::new(name), move |_: Value| async move { Ok(json!({ "by": name })) })
        });
    let governor = Governor::builder().contracts(ContractSet::from_yaml(CONTRACTS).unwrap()).transport(tools);
    let governor = upstream.iter().cloned().fold(governor, belay::Builder::transport).build().unwrap();
    Proxy::new(governor.start(Principal::new("agent").unwrap()).await.unwrap(), upstream)
}

#[tokio::test]
async fn with_no_server_each_version_is_listed_from_its_contract_and_called_by_its_name() {
    for era in ERAS {
        let mut client = Client::attach(proxy(None).await, era).await;
        assert_eq!(client.greeting["capabilities"], json!({ "tools": {} }));
        let names = ["stray", "s.math_add_1.0.0", "s.purge_1.0.0", "s.math.add_1.0.0", "s.math.add_2.0.0__x"];
        assert_eq!(client.tools().await, names);
        let tools = client.ask("tools/list", json!({})).await["tools"].take();
        let add = json!({
            "name": "s.math.add_1.0.0", "title": "math.add@1.0.0", "description": "Adds.",
            "inputSchema": { "type": "object", "properties": { "a": { "$ref": "#/$defs/term" } }, "$defs": { "term": { "type": "integer" } } },
            "outputSchema": { "type": "object" },
            "annotations": { "readOnlyHint": true, "destructiveHint": false, "idempotentHint": true, "openWorldHint": true },
            "_meta": { "belay/tool": "math.add@1.0.0" },
        });
        assert_eq!(tools[3], add);
        assert!(tools[2]["annotations"]["destructiveHint"] == true && tools[2].get("outputSchema").is_none());

        for (name, by) in [
            ("s.math.add_1.0.0", "math.add@1.0.0"),
            ("s.math.add_2.0.0__x", "math.add"),
            ("math_add_v2_0_0__x", "math.add"),
        ] {
            assert_eq!(client.call(name, json!({ "a": 1 })).await["structuredContent"]["by"], by);
        }
        assert_eq!(
            outcome(&client.call("s.math.add_1.0.0", json!({ "a": "1" })).await)["code"],
            "input_validation_failed"
        );
        assert_eq!(client.ask("resources/list", json!({})).await["code"], -32601);
    }
}

#[tokio::test]
async fn a_plain_name_is_listed_and_accepted_only_where_it_means_one_tool() {
    let mut client = Client::attach(proxy(None).await.plain_names(true), "legacy").await;
    assert_eq!(
        client.tools().await,
        ["stray", "s.math_add_1.0.0", "purge_v1_0_0", "s.math.add_1.0.0", "math_add_v2_0_0__x"]
    );
    assert_eq!(outcome(&client.call("math_add_v1_0_0", json!({})).await)["code"], "contract_missing");
}

#[tokio::test]
async fn a_version_of_a_servers_tool_reaches_it_under_its_own_name() {
    let server = Server::new("legacy");
    let mut client = Client::attach(proxy(Some(server.child().connect().await.unwrap())).await, "legacy").await;
    let listed = client.tools().await;
    let has = |name: &str| listed.iter().any(|listed| listed == name);
    assert!(has("s.get_1.0.0") && !has("get") && has("s.purge_1.0.0") && listed.len() > 6, "{listed:?}");
    client.call("s.get_1.0.0", json!({ "a": 5 })).await;
    assert_eq!(server.calls("get")[0]["params"]["arguments"], json!({ "a": 5 }));
}

#[tokio::test]
async fn a_version_keeps_its_servers_order_and_a_tool_that_callers_run_is_not_listed() {
    let yaml = "
- &read { belay_contract: '0.2', tool: get, version: 1.0.0, reversibility: irreversible, effects: [{ type: read, resource: key }] }
- { <<: *read, tool: outside }";
    let server = Server::new("legacy");
    let upstream = server.child().connect().await.unwrap();
    let builder = Governor::builder().contracts(ContractSet::from_yaml(yaml).unwrap()).external_tool("outside");
    let governor = builder.transport(upstream.clone()).build().unwrap();
    let session = governor.start(Principal::new("agent").unwrap()).await.unwrap();
    assert!(session.visible_tools().await.unwrap().iter().any(|tool| tool.external));

    let mut client = Client::attach(Proxy::new(session, upstream), "legacy").await;
    client.send("tools/list", json!({})).await;
    let listed = client.line().await;
    let in_order = listed.matches(r#""inputSchema":{"type":"object","properties""#).count();
    assert!(in_order == 7 && listed.contains("s.get_1.0.0") && !listed.contains("outside"), "{listed}");
}
