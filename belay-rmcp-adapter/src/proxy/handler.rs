//! Adapts the relay to rmcp's `ServerHandler`, for serving HTTP. rmcp manages the sessions and streams of both eras.

#![expect(deprecated, reason = "legacy clients still set a log level and subscribe to resources")]

use std::sync::{Arc, Once};

use axum::http::request::Parts;
use belay::exact::Json;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, CancelledNotificationParam, ClientResult,
    CompleteRequestParams, CompleteResult, CustomNotification, CustomRequest, CustomResult, DiscoverResult,
    GetPromptRequestParams, GetPromptResponse, GetPromptResult, InitializeRequestParams, InitializeResult,
    ListPromptsResult, ListResourceTemplatesResult, ListResourcesResult, ListToolsResult, PaginatedRequestParams,
    ReadResourceRequestParams, ReadResourceResponse, ReadResourceResult, RequestId, ServerConfig, ServerNotification,
    ServerRequest, SetLevelRequestParams, SubscribeRequestParams, SubscriptionFilter, Tool, UnsubscribeRequestParams,
};
use rmcp::service::{NotificationContext, PeerRequestOptions, RequestContext, SubscriptionContext, SubscriptionSink};
use rmcp::{ErrorData, Peer, RoleServer, ServerHandler, ServiceError};
use serde::Deserialize as _;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::client::{ClientSink, ClientState, Incoming};
use super::client_subscriptions::{ClientSubscriptions, NotificationSink};
use super::departures::ClientLeft;
use super::envelope;
use super::limits::REQUESTS_MAX;
use super::relay::Relay;
use crate::input::{Reply, unanswered};
use crate::protocol::typed;
use crate::protocol::{LEGACY_NEWEST, MODERN, Notification, Object, SESSION, SESSION_HEADER, object};
use crate::upstream::detach;

type Context = RequestContext<RoleServer>;
type PageParams = Option<PaginatedRequestParams>;

/// A request as the client wrote it, which rmcp's types do not keep.
#[derive(Clone)]
pub(super) struct ExactRequest {
    pub(super) method: String,
    pub(super) params: Arc<Object>,
}

/// Serves one client. rmcp makes a handler for each legacy session and each modern request.
pub(super) struct Handler {
    relay: Arc<Relay>,
    client: Arc<ClientState>,
    /// Shared by all handlers: one permit for each request in flight.
    limiter: Arc<Semaphore>,
    ended: CancellationToken,
    start_forwarding: Once,
}

impl Handler {
    pub(super) fn new(relay: Arc<Relay>, limiter: Arc<Semaphore>, stop: &CancellationToken) -> Self {
        Self {
            relay,
            client: Arc::new(ClientState::new(None)),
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

    async fn answer(&self, context: &Context) -> Reply {
        let _permit = self.acquire_permit()?;
        let parts = context.extensions.get::<Parts>();
        let Some((parts, exact)) = parts.and_then(|parts| Some((parts, parts.extensions.get::<ExactRequest>()?)))
        else {
            return Err(ErrorData::invalid_request("the request did not come by HTTP", None));
        };
        let mut params = Object::clone(&exact.params);
        let mut meta = params.remove("_meta").map(object).unwrap_or_default();
        if let Some(name) = parts.headers.get(SESSION_HEADER) {
            meta.get_or_insert(SESSION, String::from_utf8_lossy(name.as_bytes()).into_owned());
        }
        let is_modern = exact.method == "server/discover" || exact.method != "initialize" && is_modern(context);
        let request = Incoming {
            method: exact.method.clone(),
            params,
            offers: self.client.offers(is_modern, &meta),
            meta,
            is_modern,
            principal: parts.extensions.get().cloned(),
            cancelled: context.ct.clone(),
            client_left: parts.extensions.get().map(|ClientLeft(left)| left.clone()).unwrap_or_default(),
        };
        self.relay.answer(request, &self.client, &context.peer).await
    }

    /// Returns the answer in an envelope of rmcp's type, of which `blank` is the least that is valid.
    async fn sealed<T: DeserializeOwned>(&self, mut blank: Value, context: Context) -> Result<T, ErrorData> {
        blank["_meta"] = envelope::seal(self.answer(&context).await?);
        serde_json::from_value(blank).map_err(|cause| ErrorData::internal_error(cause.to_string(), None))
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let mut info = self.relay.handshake_fields(false);
        let server = self.relay.identity();
        info.extend(object(json!({ "protocolVersion": LEGACY_NEWEST, "serverInfo": server })));
        let mut info = json!(info);
        ServerConfig::deserialize(&info).unwrap_or_else(|_| {
            info["serverInfo"] = json!({ "name": server["name"], "version": server["version"] });
            ServerConfig::deserialize(&info).unwrap_or_default()
        })
    }

    async fn initialize(
        &self,
        request: InitializeRequestParams,
        context: Context,
    ) -> Result<InitializeResult, ErrorData> {
        context.peer.set_peer_info(request.clone());
        let mut agreed = self.negotiate_initialize(&request)?;
        let mut greeting = self.answer(&context).await?;
        greeting.insert("protocolVersion", agreed.protocol_version.as_str());
        agreed.meta = serde_json::from_value(envelope::seal(greeting)).ok();
        Ok(agreed)
    }

    async fn discover(&self, context: Context) -> Result<DiscoverResult, ErrorData> {
        let blank = DiscoverResult::from_server_info(Vec::new(), ServerConfig::default());
        self.sealed(json!(blank), context).await
    }

    async fn on_custom_request(&self, _: CustomRequest, context: Context) -> Result<CustomResult, ErrorData> {
        self.sealed(json!({}), context).await
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        self.start_forwarding.call_once(|| {
            let client = self.client.clone();
            let notifications = self.relay.notifications.subscribe();
            let forwarding = async move { client.subscriptions.forward(notifications, &context.peer).await };
            tokio::spawn(self.ended.clone().run_until_cancelled_owned(forwarding));
        });
    }

    async fn list_tools(&self, _: PageParams, context: Context) -> Result<ListToolsResult, ErrorData> {
        self.sealed(json!({ "tools": [] }), context).await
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
        self.sealed::<CallToolResult>(json!({ "content": [] }), context).await.map(Into::into)
    }

    async fn list_prompts(&self, _: PageParams, context: Context) -> Result<ListPromptsResult, ErrorData> {
        self.sealed(json!({ "prompts": [] }), context).await
    }

    async fn get_prompt(&self, _: GetPromptRequestParams, context: Context) -> Result<GetPromptResponse, ErrorData> {
        self.sealed::<GetPromptResult>(json!({ "messages": [] }), context).await.map(Into::into)
    }

    async fn list_resources(&self, _: PageParams, context: Context) -> Result<ListResourcesResult, ErrorData> {
        self.sealed(json!({ "resources": [] }), context).await
    }

    async fn list_resource_templates(
        &self,
        _: PageParams,
        context: Context,
    ) -> Result<ListResourceTemplatesResult, ErrorData> {
        self.sealed(json!({ "resourceTemplates": [] }), context).await
    }

    async fn read_resource(
        &self,
        _: ReadResourceRequestParams,
        context: Context,
    ) -> Result<ReadResourceResponse, ErrorData> {
        self.sealed::<ReadResourceResult>(json!({ "contents": [] }), context).await.map(Into::into)
    }

    async fn complete(&self, _: CompleteRequestParams, context: Context) -> Result<CompleteResult, ErrorData> {
        self.sealed(json!({ "completion": { "values": [] } }), context).await
    }

    async fn set_level(&self, _: SetLevelRequestParams, context: Context) -> Result<(), ErrorData> {
        self.answer(&context).await.map(drop)
    }

    async fn subscribe(&self, _: SubscribeRequestParams, context: Context) -> Result<(), ErrorData> {
        self.answer(&context).await.map(drop)
    }

    async fn unsubscribe(&self, _: UnsubscribeRequestParams, context: Context) -> Result<(), ErrorData> {
        self.answer(&context).await.map(drop)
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

impl ClientSink for Peer<RoleServer> {
    async fn request(&self, method: String, params: Object) -> Reply {
        let request = CustomRequest::new(method, Some(json!({ "_meta": envelope::seal(params) })));
        let sent =
            self.send_cancellable_request(ServerRequest::CustomRequest(request), PeerRequestOptions::no_options());
        let sent = sent.await.map_err(|_| unanswered())?;
        let mut asked = Asked { peer: self.clone(), id: Some(sent.id.clone()) };
        let response = sent.await_response().await;
        asked.id = None;
        match response {
            Ok(ClientResult::CustomResult(CustomResult(sealed))) => {
                envelope::open(&sealed.into()).ok_or_else(unanswered)
            }
            Err(ServiceError::McpError(error)) => Err(error),
            _ => Err(unanswered()),
        }
    }
}

/// A drop guard that cancels a request of the proxy's own, unless the client has answered it.
struct Asked {
    peer: Peer<RoleServer>,
    id: Option<RequestId>,
}

impl Drop for Asked {
    fn drop(&mut self) {
        if let Some(id) = self.id.take() {
            let peer = self.peer.clone();
            detach(async move { drop(peer.notify_cancelled(CancelledNotificationParam::new(Some(id), None)).await) });
        }
    }
}

impl NotificationSink for SubscriptionSink {
    async fn send(&self, event: Notification) -> bool {
        Self::send(self, notification(event)).await.is_ok()
    }
}

/// rmcp finds the stream that a notification belongs on by its type.
fn notification(mut event: Notification) -> ServerNotification {
    let sealed = Json::from(envelope::seal(event.params.clone()));
    event.params.insert("_meta", sealed);
    typed(&event.clone().into_message()).unwrap_or_else(|_| {
        ServerNotification::CustomNotification(CustomNotification::new(event.method, Some(json!(event.params))))
    })
}

fn is_modern(context: &Context) -> bool {
    context.protocol_version().is_some_and(|version| version.as_str() >= MODERN)
}
