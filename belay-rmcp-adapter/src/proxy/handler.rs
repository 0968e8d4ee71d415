//! The relay as an rmcp server, for the HTTP front. rmcp keeps sessions and streams, and both eras.
//!
//! Its typed results cannot hold all that a server may send. A tool result that does not fit is
//! passed on as text, never as an error, because the tool has run.

#![expect(deprecated, reason = "legacy clients still set a log level and subscribe to resources")]

use std::sync::{Arc, Once};

use axum::http::request::Parts;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, CompleteRequestParams, CompleteResult, ContentBlock,
    CustomNotification, GetPromptRequestParams, GetPromptResponse, GetPromptResult, ListPromptsResult,
    ListResourceTemplatesResult, ListResourcesResult, ListToolsResult, PaginatedRequestParams,
    ReadResourceRequestParams, ReadResourceResponse, ReadResourceResult, ServerConfig, ServerNotification,
    SetLevelRequestParams, SubscribeRequestParams, SubscriptionFilter, Tool, UnsubscribeRequestParams,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext, SubscriptionSink};
use rmcp::{ErrorData, Peer, RoleServer, ServerHandler};
use serde::de::DeserializeOwned;
use serde::{Deserialize as _, Serialize};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::REQUESTS_MAX;
use super::client_subscriptions::ClientSubscriptions;
use super::departures::ClientLeft;
use super::relay::{Incoming, NotificationSink, Relay};
use crate::protocol::{LEGACY_NEWEST, MODERN, Note, Object, object};

type Context = RequestContext<RoleServer>;
type Page = Option<PaginatedRequestParams>;

/// An integer in a request's arguments that parsing has rounded.
#[derive(Clone)]
pub(super) struct Rounded(pub(super) String);

/// rmcp makes one for each legacy session and each modern request.
pub(super) struct Handler {
    relay: Arc<Relay>,
    client_subscriptions: Arc<ClientSubscriptions>,
    /// Shared by all handlers: one permit for each request in flight.
    room: Arc<Semaphore>,
    ended: CancellationToken,
    is_told: Once,
}

impl Handler {
    pub(super) fn new(relay: Arc<Relay>, room: Arc<Semaphore>, stop: &CancellationToken) -> Self {
        Self { relay, client_subscriptions: Arc::default(), room, ended: stop.child_token(), is_told: Once::new() }
    }

    fn enter(&self) -> Result<SemaphorePermit<'_>, ErrorData> {
        self.room.try_acquire().map_err(|_| {
            ErrorData::invalid_request(format!("{REQUESTS_MAX} requests are in flight; wait for an answer first"), None)
        })
    }

    async fn ask(&self, method: &str, params: impl Serialize, context: Context) -> Result<Object, ErrorData> {
        let _room = self.enter()?;
        let mut params = object(json!(params));
        params.remove("_meta");
        let added = context.extensions.get::<Parts>().map(|parts| &parts.extensions);
        let rounded = added.and_then(|added| added.get::<Rounded>());
        let request = Incoming {
            method: method.to_owned(),
            params,
            meta: object(json!(context.meta)),
            is_modern: context.protocol_version().is_some_and(|version| version.as_str() >= MODERN),
            rounded: rounded.map(|Rounded(integer)| integer.clone()),
            principal: added.and_then(|added| added.get().cloned()),
            cancelled: context.ct.clone(),
            left: added.and_then(|added| added.get()).map(|ClientLeft(left)| left.clone()).unwrap_or_default(),
        };
        self.relay.answer(request, &self.client_subscriptions, &context.peer).await
    }

    async fn typed<T: DeserializeOwned>(
        &self,
        method: &str,
        params: impl Serialize,
        context: Context,
    ) -> Result<T, ErrorData> {
        serde_json::from_value(self.ask(method, params, context).await?.into()).map_err(|flaw| {
            ErrorData::internal_error(format!("the server's answer to `{method}` does not fit MCP: {flaw}"), None)
        })
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let mut info = self.relay.introduction();
        let server = &self.relay.server_info.server;
        info.extend(object(json!({ "protocolVersion": LEGACY_NEWEST, "serverInfo": server })));
        let mut info = Value::Object(info);
        ServerConfig::deserialize(&info).unwrap_or_else(|_| {
            info["serverInfo"] = json!({ "name": server["name"], "version": server["version"] });
            ServerConfig::deserialize(&info).unwrap_or_default()
        })
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        self.is_told.call_once(|| {
            let (client_subscriptions, notes) = (self.client_subscriptions.clone(), self.relay.notes.subscribe());
            let telling = async move { client_subscriptions.tell(notes, &context.peer).await };
            tokio::spawn(self.ended.clone().run_until_cancelled_owned(telling));
        });
    }

    async fn list_tools(&self, page: Page, context: Context) -> Result<ListToolsResult, ErrorData> {
        self.typed("tools/list", page, context).await
    }

    /// rmcp checks a request's `Mcp-Param-*` headers against this. Its refusal would tell a caller that
    /// the tool is there, even one that has no access to it.
    fn get_tool(&self, name: &str) -> Option<Tool> {
        Tool::deserialize(self.relay.served(name).filter(|_| !self.relay.callers.may_lack_a_tool())?).ok()
    }

    async fn call_tool(&self, call: CallToolRequestParams, context: Context) -> Result<CallToolResponse, ErrorData> {
        let result = Value::Object(self.ask("tools/call", call, context).await?);
        Ok(CallToolResult::deserialize(&result).unwrap_or_else(|_| salvage(&result)).into())
    }

    async fn list_prompts(&self, page: Page, context: Context) -> Result<ListPromptsResult, ErrorData> {
        self.typed("prompts/list", page, context).await
    }

    async fn get_prompt(&self, ask: GetPromptRequestParams, context: Context) -> Result<GetPromptResponse, ErrorData> {
        self.typed::<GetPromptResult>("prompts/get", ask, context).await.map(Into::into)
    }

    async fn list_resources(&self, page: Page, context: Context) -> Result<ListResourcesResult, ErrorData> {
        self.typed("resources/list", page, context).await
    }

    async fn list_resource_templates(
        &self,
        page: Page,
        context: Context,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        self.typed("resources/templates/list", page, context).await
    }

    async fn read_resource(
        &self,
        ask: ReadResourceRequestParams,
        context: Context,
    ) -> Result<ReadResourceResponse, ErrorData> {
        self.typed::<ReadResourceResult>("resources/read", ask, context).await.map(Into::into)
    }

    async fn complete(&self, ask: CompleteRequestParams, context: Context) -> Result<CompleteResult, ErrorData> {
        self.typed("completion/complete", ask, context).await
    }

    async fn set_level(&self, ask: SetLevelRequestParams, context: Context) -> Result<(), ErrorData> {
        self.ask("logging/setLevel", ask, context).await.map(drop)
    }

    async fn subscribe(&self, ask: SubscribeRequestParams, context: Context) -> Result<(), ErrorData> {
        self.ask("resources/subscribe", ask, context).await.map(drop)
    }

    async fn unsubscribe(&self, ask: UnsubscribeRequestParams, context: Context) -> Result<(), ErrorData> {
        self.ask("resources/unsubscribe", ask, context).await.map(drop)
    }

    /// rmcp narrows this to the capabilities that are advertised.
    fn accepted_subscription_filter(&self, asked: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        (!self.relay.callers.are_many()).then(|| self.relay.permitted(asked.clone()))
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        let (_room, notes) = (self.enter()?, self.relay.notes.subscribe());
        let listening = async {
            let client_subscriptions =
                ClientSubscriptions::modern(self.relay.upstream.as_ref(), context.accepted().clone()).await?;
            client_subscriptions.tell(notes, context.sink()).await;
            Ok(())
        };
        tokio::select! {
            ended = listening => ended,
            () = context.cancelled() => Ok(()),
            () = self.ended.cancelled() => Ok(()),
        }
    }
}

impl Drop for Handler {
    fn drop(&mut self) {
        self.ended.cancel();
    }
}

impl NotificationSink for Peer<RoleServer> {
    async fn send(&self, event: Note) -> bool {
        self.send_notification(notification(event)).await.is_ok() || !self.is_transport_closed()
    }
}

impl NotificationSink for SubscriptionSink {
    async fn send(&self, event: Note) -> bool {
        Self::send(self, notification(event)).await.is_ok()
    }
}

/// rmcp finds the stream that a notification belongs on by its type.
fn notification(event: Note) -> ServerNotification {
    ServerNotification::deserialize(event.clone().into_message()).unwrap_or_else(|_| {
        ServerNotification::CustomNotification(CustomNotification::new(event.method, Some(event.params.into())))
    })
}

fn salvage(result: &Value) -> CallToolResult {
    let block =
        |block: &Value| ContentBlock::deserialize(block).unwrap_or_else(|_| ContentBlock::text(block.to_string()));
    let mut salvaged = CallToolResult::success(result["content"].as_array().into_iter().flatten().map(block).collect());
    salvaged.is_error = result["isError"].as_bool();
    salvaged.structured_content = result.get("structuredContent").cloned();
    salvaged.meta = serde_json::from_value(result["_meta"].clone()).ok();
    salvaged
}
