//! An rmcp server of this process as a transport, judged by that server's state.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use belay::{Call, CallError, Code, ContractSet, Governor, Outcome, Principal, Rewind, Value, json};
use belay_rmcp_adapter::Upstream;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ListToolsResult, PaginatedRequestParams, ProtocolVersion,
    ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};

use crate::fixture::{call, until};

type Context = RequestContext<RoleServer>;
type Values = Arc<Mutex<BTreeMap<String, Value>>>;

/// It is not `Clone`, since a server need not be.
struct Shelf {
    name: &'static str,
    version: ProtocolVersion,
    values: Values,
}

impl Shelf {
    fn new(values: &Values) -> Self {
        Self { name: "shelf", version: ProtocolVersion::V_2025_06_18, values: values.clone() }
    }
}

impl ServerHandler for Shelf {
    fn get_info(&self) -> ServerConfig {
        let mut config = ServerConfig::new(ServerCapabilities::builder().enable_tools().build());
        config.server_info.name = self.name.into();
        config
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        vec![self.version.clone()].into()
    }

    async fn list_tools(&self, _: Option<PaginatedRequestParams>, _: Context) -> Result<ListToolsResult, ErrorData> {
        let tools = json!([
            { "name": "get", "inputSchema": { "type": "object" }, "annotations": { "readOnlyHint": true } },
            { "name": "set", "description": "Sets a key.", "inputSchema": { "type": "object", "required": ["key"] } },
        ]);
        Ok(ListToolsResult::with_all_items(serde_json::from_value(tools).unwrap()))
    }

    async fn call_tool(&self, call: CallToolRequestParams, _: Context) -> Result<CallToolResponse, ErrorData> {
        let args = json!(call.arguments);
        let key = args["key"].as_str().unwrap();
        if call.name == "set" {
            self.values.lock().unwrap().insert(key.into(), args["value"].clone());
            assert_ne!(args["value"], "panic");
        }
        Ok(CallToolResult::structured(json!({ "value": self.values.lock().unwrap().get(key) })).into())
    }
}

fn red() -> Values {
    Arc::new(Mutex::new([("colour".into(), json!("red"))].into()))
}

fn set(value: &str) -> Call {
    Call::new("set", json!({ "key": "colour", "value": value }))
}

async fn governor(shelf: Shelf, store: &belay::MemoryStore) -> Governor {
    let contracts = ContractSet::from_yaml(include_str!("contracts.yaml")).unwrap();
    let upstream = Upstream::in_process(shelf).connect().await.unwrap();
    Governor::builder().contracts(contracts).transport(upstream).store(store.clone()).build().unwrap()
}

#[tokio::test]
async fn a_server_of_either_era_is_governed_and_rewound() {
    // Larger than the pipes hold at once.
    let long = "blue".repeat(50_000);
    for version in [ProtocolVersion::V_2025_06_18, ProtocolVersion::V_2026_07_28] {
        let values = red();
        let governor = governor(Shelf { version, ..Shelf::new(&values) }, &Default::default()).await;
        let session = governor.start(Principal::new("bot").unwrap()).await.unwrap();
        let tools = session.tools().await.unwrap();
        let listed = tools.iter().find(|tool| tool.name == "set").unwrap();
        assert_eq!(
            (listed.summary.as_deref(), &listed.parameters()["required"]),
            (Some("Sets a key."), &json!(["key"]))
        );

        for value in [&long, "green"] {
            assert!(matches!(session.govern(set(value)).await.unwrap(), Outcome::Done(_)));
            assert_eq!(values.lock().unwrap()["colour"], value);
        }
        let report = governor.operator(Principal::new("dana").unwrap()).rewind(session.id(), Rewind::all()).await;
        assert!(report.unwrap().is_fully_verified());
        assert_eq!(values.lock().unwrap()["colour"], "red");
    }
}

#[tokio::test]
async fn a_session_is_rewound_only_through_a_server_of_the_same_name() {
    let (values, store) = (red(), belay::MemoryStore::new());
    let session = governor(Shelf::new(&values), &store).await.start(Principal::new("bot").unwrap()).await.unwrap();
    assert!(matches!(session.govern(set("green")).await.unwrap(), Outcome::Done(_)));

    for (name, code, colour) in [("other", Some(Code::ServerMismatch), "green"), ("shelf", None, "red")] {
        let governor = governor(Shelf { name, ..Shelf::new(&values) }, &store).await;
        let rewound = governor.operator(Principal::new("dana").unwrap()).rewind(session.id(), Rewind::all()).await;
        assert_eq!(rewound.err().map(|error| error.code()), code);
        assert_eq!(values.lock().unwrap()["colour"], colour);
    }
}

#[tokio::test]
async fn a_handler_that_panics_may_have_acted_and_the_server_goes_on() {
    let upstream = Upstream::in_process(Shelf::new(&red())).connect().await.unwrap();
    let error = call(&upstream, "set", json!({ "key": "colour", "value": "panic" })).await.unwrap_err();
    assert!(matches!(error, CallError::Lost(_)) && !error.is_tool_error(), "{error:?}");
    assert_eq!(call(&upstream, "get", json!({ "key": "colour" })).await.unwrap().result["value"], "panic");
}

#[tokio::test]
async fn a_closed_server_gets_no_call_and_a_dropped_one_is_freed() {
    let values = red();
    let upstream = Upstream::in_process(Shelf::new(&values)).connect().await.unwrap();
    upstream.close().await;
    let refused = call(&upstream, "set", json!({ "key": "colour", "value": "green" })).await;
    assert!(matches!(refused, Err(CallError::NotSent(_))), "{refused:?}");
    assert_eq!(values.lock().unwrap()["colour"], "red");

    drop(upstream);
    drop(Upstream::in_process(Shelf::new(&values)).connect().await.unwrap());
    until("the servers to be dropped", || Arc::strong_count(&values) == 1).await;
}

#[tokio::test]
async fn the_settings_of_other_servers_are_refused() {
    let builder = Upstream::in_process(Shelf::new(&red()));
    for wrong in [builder.clone().env("A", "b"), builder.clone().header("A", "b"), builder.current_dir(".")] {
        assert_eq!(wrong.connect().await.unwrap_err().code(), Code::InvalidRequest);
    }
}
