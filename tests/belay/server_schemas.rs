//! A server's own schema stops no call that the server would take.

use belay::{ToolInfo, Tools};

use crate::fixture::*;

/// A governor whose `note` and `find` are a server's, with this schema. They answer with their arguments.
fn governor(schema: &Value, store: &Flaky) -> Governor {
    let echo = |args: Value| async move { Ok(args) };
    let info =
        |name| ToolInfo::new(name).input_schema(schema.clone()).pinned("server", json!({ "inputSchema": schema }));
    let tools = Tools::new().tool(info("note"), echo).tool(info("find").read_only(true), echo);
    Governor::builder().transport(tools).unsafe_passthrough("note").store(store.clone()).build().unwrap()
}

async fn call(governor: &Governor, tool: &str, args: Value) -> Outcome {
    governor.start(agent()).await.unwrap().govern(Call::new(tool, args)).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_flawed_property_is_left_to_the_server_and_the_rest_still_holds() {
    for flaw in [
        json!({ "type": "integer", "minimum": 0, "exclusiveMinimum": true }),
        json!({ "$ref": "#/$defs/Gone" }),
        json!({ "not": { "type": "string", "pattern": "(" } }),
    ] {
        let pin = json!({ "type": "string", "writeOnly": true, "pattern": "(" });
        let properties = json!({ "id": { "$ref": "#/$defs/Id" }, "odd": flaw, "code": pin });
        let schema = json!({ "type": "object", "required": ["id"], "properties": properties, "$defs": { "Id": { "type": "integer" } } });
        let store = Flaky::new();
        let governor = governor(&schema, &store);

        let taken = done(call(&governor, "note", json!({ "id": 1, "odd": "x", "code": "swordfish-4711" })).await);
        assert_eq!(taken.result["odd"], "x");
        for unfit in [json!({}), json!({ "id": "one" })] {
            assert_eq!(refused(call(&governor, "note", unfit.clone()).await), Code::InputValidationFailed);
        }
        for listed in store.sessions(None, 100).await.unwrap() {
            let lines = store.events(&listed.id, 0, 100).await.unwrap().events.concat();
            assert!(!String::from_utf8_lossy(&lines).contains("swordfish"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_reordered_required_list_is_the_same_tool_and_another_list_is_not() {
    let store = Flaky::new();
    let find =
        async |required: Value| call(&governor(&json!({ "required": required }), &store), "find", json!({})).await;
    done(find(json!(["a", "b"])).await);
    done(find(json!(["b", "a"])).await);
    assert_eq!(refused(find(json!(["a", "c"])).await), Code::ToolChanged);
}

#[tokio::test(start_paused = true)]
async fn a_read_is_left_to_the_server_unless_its_arguments_may_hold_a_misplaced_secret() {
    let schema = |is_secret| json!({ "required": ["code"], "properties": { "code": { "writeOnly": is_secret } } });
    let misspelt = json!({ "cdoe": "4711" });
    assert_eq!(done(call(&governor(&schema(false), &Flaky::new()), "find", misspelt.clone()).await).result, misspelt);
    assert_eq!(
        refused(call(&governor(&schema(true), &Flaky::new()), "find", misspelt).await),
        Code::InputValidationFailed
    );
}
