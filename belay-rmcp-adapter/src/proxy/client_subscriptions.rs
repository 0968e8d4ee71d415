//! Which of a server's unasked notifications one client gets.
//!
//! A legacy client gets all list changes, and the logs and updates that it asked for. A modern one
//! gets only what the filter of an open subscription names.

use std::collections::HashMap;
use std::sync::Mutex;

use rmcp::model::SubscriptionFilter;
use serde_json::Value;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use super::relay::NotificationSink;
use crate::Upstream;
use crate::caller::Logs;
use crate::protocol::{Level, Note, lock, note};
use crate::upstream::{LinkError, Subscription};

#[derive(Default)]
pub(super) struct ClientSubscriptions {
    /// A modern subscription's. A legacy client has none.
    filter: Option<SubscriptionFilter>,
    logs: Mutex<Logs>,
    resources: Mutex<HashMap<String, Subscription>>,
}

impl ClientSubscriptions {
    pub(super) async fn modern(upstream: Option<&Upstream>, filter: SubscriptionFilter) -> Result<Self, LinkError> {
        let uris = filter.resource_subscriptions.clone().unwrap_or_default();
        let client_subscriptions = Self { filter: Some(filter), logs: Logs::Off.into(), resources: Mutex::default() };
        for (upstream, uri) in uris.into_iter().filter_map(|uri| Some((upstream?, uri))) {
            client_subscriptions.follow(upstream, &uri).await?;
        }
        Ok(client_subscriptions)
    }

    pub(super) fn logs(&self) -> Logs {
        *lock(&self.logs)
    }

    pub(super) fn set_level(&self, level: Level) {
        *lock(&self.logs) = Logs::From(level);
    }

    pub(super) async fn follow(&self, upstream: &Upstream, uri: &str) -> Result<(), LinkError> {
        let subscription = upstream.subscribe(uri).await?;
        lock(&self.resources).insert(uri.to_owned(), subscription);
        Ok(())
    }

    pub(super) fn unfollow(&self, uri: &str) {
        lock(&self.resources).remove(uri);
    }

    /// Passes notifications on until the client or the proxy goes away.
    pub(super) async fn tell(&self, mut notes: Receiver<Note>, sink: &impl NotificationSink) {
        loop {
            match notes.recv().await {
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

    fn wants(&self, event: &Note) -> bool {
        match (event.method.as_str(), &self.filter) {
            (note::LOG, _) => self.logs().admit(event),
            (note::RESOURCE_UPDATED, filter) => {
                let uri = event.params.get("uri").and_then(Value::as_str).unwrap_or_default();
                let resources = lock(&self.resources);
                // A legacy update may name a part of the resource that was subscribed to.
                resources.contains_key(uri) || filter.is_none() && resources.keys().any(|whole| uri.starts_with(whole))
            }
            (_, None) => true,
            (note::TOOLS_CHANGED, Some(filter)) => filter.tools_list_changed == Some(true),
            (note::PROMPTS_CHANGED, Some(filter)) => filter.prompts_list_changed == Some(true),
            (note::RESOURCES_CHANGED, Some(filter)) => filter.resources_list_changed == Some(true),
            _ => false,
        }
    }
}
