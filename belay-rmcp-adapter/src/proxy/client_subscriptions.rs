//! Which of a server's unsolicited notifications one client gets.
//!
//! A legacy client gets all list changes, and the logs and updates that it asked for. A modern one
//! gets only what the filter of an open subscription names.

use belay::exact::Json;
use std::collections::HashMap;
use std::sync::Mutex;

use rmcp::model::SubscriptionFilter;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use super::named::Servers;
use crate::caller::LogFilter;
use crate::protocol::{LogLevel, Notification, lock, notification};
use crate::upstream::{LinkError, Subscription};

/// Sends notifications to one client, over stdio or HTTP.
pub(super) trait NotificationSink: Sync {
    /// Sends a notification, and returns whether the client is still connected.
    fn send(&self, event: Notification) -> impl Future<Output = bool> + Send;
}

#[derive(Default)]
pub(super) struct ClientSubscriptions {
    /// The filter of a modern subscription. A legacy client has none.
    filter: Option<SubscriptionFilter>,
    logs: Mutex<LogFilter>,
    resources: Mutex<HashMap<String, Vec<Subscription>>>,
}

impl ClientSubscriptions {
    pub(super) async fn modern(servers: &Servers, filter: SubscriptionFilter) -> Result<Self, LinkError> {
        let uris = filter.resource_subscriptions.clone().unwrap_or_default();
        let client_subscriptions =
            Self { filter: Some(filter), logs: LogFilter::Off.into(), resources: Mutex::default() };
        for uri in uris {
            client_subscriptions.subscribe(servers, &uri).await?;
        }
        Ok(client_subscriptions)
    }

    pub(super) fn logs(&self) -> LogFilter {
        *lock(&self.logs)
    }

    pub(super) fn set_level(&self, level: LogLevel) {
        *lock(&self.logs) = LogFilter::From(level);
    }

    pub(super) async fn subscribe(&self, servers: &Servers, uri: &str) -> Result<(), LinkError> {
        let subscription = servers.subscribe(uri).await?;
        lock(&self.resources).insert(uri.to_owned(), subscription);
        Ok(())
    }

    pub(super) fn unsubscribe(&self, uri: &str) {
        lock(&self.resources).remove(uri);
    }

    /// Passes notifications on until the client or the proxy goes away.
    pub(super) async fn forward(&self, mut notifications: Receiver<Notification>, sink: &impl NotificationSink) {
        loop {
            match notifications.recv().await {
                Ok(event) if self.wants(&event) => {
                    if !sink.send(event).await {
                        return;
                    }
                }
                Ok(_) | Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return,
            }
        }
    }

    fn wants(&self, event: &Notification) -> bool {
        match (event.method.as_str(), &self.filter) {
            (notification::LOG, _) => self.logs().admit(event),
            (notification::RESOURCE_UPDATED, filter) => {
                let uri = event.params.get("uri").and_then(Json::as_str).unwrap_or_default();
                let resources = lock(&self.resources);
                // A legacy update may name a part of the resource that was subscribed to.
                resources.contains_key(uri) || filter.is_none() && resources.keys().any(|whole| uri.starts_with(whole))
            }
            (_, None) => true,
            (notification::TOOLS_CHANGED, Some(filter)) => filter.tools_list_changed == Some(true),
            (notification::PROMPTS_CHANGED, Some(filter)) => filter.prompts_list_changed == Some(true),
            (notification::RESOURCES_CHANGED, Some(filter)) => filter.resources_list_changed == Some(true),
            _ => false,
        }
    }
}
