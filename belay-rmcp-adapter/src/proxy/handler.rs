//! Adapts the relay to rmcp's `ServerHandler`, for serving HTTP. rmcp manages the sessions and streams of both eras.

#![expect(deprecated, reason = "legacy clients still set a log level and subscribe to resources")]

use std::sync::{Arc, Once};

use axum::http::request::Parts;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CompleteRequestParams, CompleteResult, CustomNotification,
    GetPromptRequestParams, GetPromptResponse, GetPromptResult, ListPromptsResult, ListResourceTemplatesResult,
    ListResourcesResult, ListToolsResult, PaginatedRequestParams, ReadResourceRequestParams, ReadResourceResponse,
    ReadResourceResult, ServerConfig, ServerNotification, SetLevelRequestParams, SubscribeRequestParams,
    SubscriptionFilter, Tool, UnsubscribeRequestParams,
};
use rmcp::service::{NotificationContext, RequestContext, SubscriptionContext, SubscriptionSink};
use rmcp::{ErrorData, Peer, RoleServer, ServerHandler};
use serde::Deserialize as _;
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::client_subscriptions::{ClientSubscriptions, NotificationSink};
use super::departures::ClientLeft;
use super::dispatch::Incoming;
use super::limits::REQUESTS_MAX;
use super::relay::Relay;
use super::{exact_result, shape};
use crate::protocol::typed;
use crate::protocol::{LEGACY_NEWEST, MODERN, Notification, Object, SESSION, SESSION_HEADER, object};

type Context = RequestContext<RoleServer>;
type PageParams = Option<PaginatedRequestParams>;

/// A request's `params` as the client wrote them, which rmcp's types do not keep.
#[derive(Clone)]
pub(super) struct ExactParams(pub(super) Arc<Object>);

/// Serves one client. rmcp makes a handler for each legacy session and each modern request.
pub(super) struct Handler {
    relay: Arc<Relay>,
    client_subscriptions: Arc<ClientSubscriptions>,
    /// Shared by all handlers: one permit for each request in flight.
    limiter: Arc<Semaphore>,
    ended: CancellationToken,
    start_forwarding: Once,
}

impl Handler {
    pub(super) fn new(relay: Arc<Relay>, limiter: Arc<Semaphore>, stop: &CancellationToken) -> Self {
        Self {
            relay,
            client_subscriptions: Arc::default(),
            limiter,
            ended: stop.child_token(),
            start_forwarding: Once::new(),
        }
    }

    fn acquire_permit(&self) -> Result<SemaphorePermit<'_>, ErrorData> {
        self.limiter.try_acquire().map_err(|_| {
            ErrorData::invalid_request(format!("{REQUESTS_MAX} requests are in flight; wait for an answer first"), None)
        })
    }

    async fn answer(&self, method: &str, context: Context) -> Result<Object, ErrorData> {
        let _permit = self.acquire_permit()?;
        let added = context.extensions.get::<Parts>().map(|parts| &parts.extensions);
        let exact = added.and_then(|added| added.get::<ExactParams>());
        let mut params = exact.map(|ExactParams(params)| Object::clone(params)).unwrap_or_default();
        params.remove("_meta");
        let mut meta = object(json!(context.meta));
        if let Some(name) = context.extensions.get::<Parts>().and_then(|parts| parts.headers.get(SESSION_HEADER)) {
            meta.get_or_insert(SESSION, String::from_utf8_lossy(name.as_bytes()).into_owned());
        }
        let request = Incoming {
            method: method.to_owned(),
            params,
            meta,
            is_modern: is_modern(&context),
            principal: added.and_then(|added| added.get().cloned()),
            cancelled: context.ct.clone(),
            client_left: added
                .and_then(|added| added.get())
                .map(|ClientLeft(client_left)| client_left.clone())
                .unwrap_or_default(),
        };
        self.relay.answer(request, &self.client_subscriptions, &context.peer).await
    }

    async fn typed<T: DeserializeOwned>(&self, method: &str, context: Context) -> Result<T, ErrorData> {
        let mut result = self.answer(method, context).await?;
        exact_result::disarm(&mut result);
        typed(&result).map_err(|cause| {
            ErrorData::internal_error(format!("the server's answer to `{method}` does not fit MCP: {cause}"), None)
        })
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let mut info = self.relay.handshake_fields();
        let server = self.relay.identity();
        info.extend(object(json!({ "protocolVersion": LEGACY_NEWEST, "serverInfo": server })));
        let mut info = json!(info);
        ServerConfig::deserialize(&info).unwrap_or_else(|_| {
            info["serverInfo"] = json!({ "name": server["name"], "version": server["version"] });
            ServerConfig::deserialize(&info).unwrap_or_default()
        })
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        self.start_forwarding.call_once(|| {
            let client_subscriptions = self.client_subscriptions.clone();
            let notifications = self.relay.notifications.subscribe();
            let forwarding = async move { client_subscriptions.forward(notifications, &context.peer).await };
            tokio::spawn(self.ended.clone().run_until_cancelled_owned(forwarding));
        });
    }

    async fn list_tools(&self, _: PageParams, context: Context) -> Result<ListToolsResult, ErrorData> {
        self.typed("tools/list", context).await
    }

    /// rmcp checks a request's `Mcp-Param-*` headers against the tool that this returns. A refusal from that check
    /// would reveal that the tool exists, so no tool is returned where access rules may hide one.
    fn get_tool(&self, name: &str) -> Option<Tool> {
        if self.relay.callers.may_hide_a_tool() {
            return None;
        }
        typed(&self.relay.served(name)?).ok()
    }

    async fn call_tool(&self, _: CallToolRequestParams, context: Context) -> Result<CallToolResponse, ErrorData> {
        let is_modern = is_modern(&context);
        let mut result = self.answer("tools/call", context).await?;
        if is_modern {
            shape::for_modern("tools/call", &mut result);
        } else {
            shape::for_legacy(&mut result);
        }
        Ok(exact_result::wrap(result).into())
    }

    async fn list_prompts(&self, _: PageParams, context: Context) -> Result<ListPromptsResult, ErrorData> {
        self.typed("prompts/list", context).await
    }

    async fn get_prompt(&self, _: GetPromptRequestParams, context: Context) -> Result<GetPromptResponse, ErrorData> {
        self.typed::<GetPromptResult>("prompts/get", context).await.map(Into::into)
    }

    async fn list_resources(&self, _: PageParams, context: Context) -> Result<ListResourcesResult, ErrorData> {
        self.typed("resources/list", context).await
    }

    async fn list_resource_templates(
        &self,
        _: PageParams,
        context: Context,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        self.typed("resources/templates/list", context).await
    }

    async fn read_resource(
        &self,
        _: ReadResourceRequestParams,
        context: Context,
    ) -> Result<ReadResourceResponse, ErrorData> {
        self.typed::<ReadResourceResult>("resources/read", context).await.map(Into::into)
    }

    async fn complete(&self, _: CompleteRequestParams, context: Context) -> Result<CompleteResult, ErrorData> {
        self.typed("completion/complete", context).await
    }

    async fn set_level(&self, _: SetLevelRequestParams, context: Context) -> Result<(), ErrorData> {
        self.answer("logging/setLevel", context).await.map(drop)
    }

    async fn subscribe(&self, _: SubscribeRequestParams, context: Context) -> Result<(), ErrorData> {
        self.answer("resources/subscribe", context).await.map(drop)
    }

    async fn unsubscribe(&self, _: UnsubscribeRequestParams, context: Context) -> Result<(), ErrorData> {
        self.answer("resources/unsubscribe", context).await.map(drop)
    }

    /// rmcp narrows this to the capabilities that are advertised.
    fn accepted_subscription_filter(&self, asked: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        (!self.relay.callers.is_shared()).then(|| self.relay.permitted(asked.clone()))
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        let _permit = self.acquire_permit()?;
        let notifications = self.relay.notifications.subscribe();
        let listening = async {
            let client_subscriptions =
                ClientSubscriptions::modern(&self.relay.servers, context.accepted().clone()).await?;
            client_subscriptions.forward(notifications, context.sink()).await;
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
    async fn send(&self, event: Notification) -> bool {
        self.send_notification(notification(event)).await.is_ok() || !self.is_transport_closed()
    }
}

impl NotificationSink for SubscriptionSink {
    async fn send(&self, event: Notification) -> bool {
        Self::send(self, notification(event)).await.is_ok()
    }
}

/// rmcp finds the stream that a notification belongs on by its type.
fn notification(event: Notification) -> ServerNotification {
    typed(&event.clone().into_message()).unwrap_or_else(|_| {
        ServerNotification::CustomNotification(CustomNotification::new(event.method, Some(json!(event.params))))
    })
}

fn is_modern(context: &Context) -> bool {
    context.protocol_version().is_some_and(|version| version.as_str() >= MODERN)
}
