//! An upstream that is rmcp's own HTTP server, which checks the `_meta` and headers of each request.

use std::borrow::Cow;
use std::sync::{Arc, Mutex};

use belay::{Transport as _, Value, json};
use belay_rmcp_adapter::Upstream;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ListToolsResult, PaginatedRequestParams, ProtocolVersion,
    ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use tokio::net::TcpListener;

use crate::fixture::call;

type Context = RequestContext<RoleServer>;

#[derive(Clone)]
struct Echo {
    version: ProtocolVersion,
    received: Arc<Mutex<Vec<Value>>>,
}

impl ServerHandler for Echo {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().enable_tool_list_changed().build())
    }

    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        vec![self.version.clone()].into()
    }

    fn get_tool(&self, name: &str) -> Option<Tool> {
        let schema = json!({ "type": "object", "properties": { "key": { "type": "string", "x-mcp-header": "Key" } } });
        serde_json::from_value(json!({ "name": name, "inputSchema": schema })).ok()
    }

    async fn list_tools(&self, _: Option<PaginatedRequestParams>, _: Context) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(Vec::from_iter(self.get_tool("echo"))))
    }

    async fn call_tool(&self, call: CallToolRequestParams, context: Context) -> Result<CallToolResponse, ErrorData> {
        self.received.lock().unwrap().push(json!(context.protocol_version()));
        Ok(CallToolResult::structured(json!(call.arguments)).into())
    }
}

#[tokio::test]
async fn a_server_of_one_era_is_spoken_to_in_that_era() {
    for version in [ProtocolVersion::V_2025_06_18, ProtocolVersion::V_2026_07_28] {
        let echo = Echo { version: version.clone(), received: Arc::default() };
        let (received, sessions) = (echo.received.clone(), Arc::new(LocalSessionManager::default()));
        let service =
            StreamableHttpService::new(move || Ok(echo.clone()), sessions, StreamableHttpServerConfig::default());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().route_service("/mcp", service)).into_future());

        let upstream = Upstream::http(&url).connect().await.unwrap();
        assert_eq!(upstream.tools().await.unwrap()[0].name, "echo");
        let args = json!({ "key": " é" });
        assert_eq!(call(&upstream, "echo", args.clone()).await.unwrap().result, args);
        assert_eq!(*received.lock().unwrap(), [json!(version)]);
    }
}
