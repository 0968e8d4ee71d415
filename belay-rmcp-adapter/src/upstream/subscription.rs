//! Subscribes to a server's resources for the proxy's clients, once for all the clients that want the same resource.

use serde_json::json;
use tokio::time::timeout;

use super::delivery::LinkError;
use super::handle::Upstream;
use super::link::{Outgoing, detach};
use super::server_subscriptions::{SUBSCRIPTION_TIMEOUT, send_level, send_subscribe};
use crate::protocol::{LogLevel, lock};

const SUBSCRIPTIONS_MAX: usize = 1024;

/// One client's subscription to a resource. Dropping the last one for a resource unsubscribes from the server.
pub(crate) struct Subscription {
    upstream: Upstream,
    uri: String,
}

impl Upstream {
    /// Sets a legacy server's log level. A modern server gets the level with each request instead.
    pub(crate) async fn set_level(&self, level: LogLevel) -> Result<(), LinkError> {
        let connection = self.connection().await.map_err(|error| LinkError::NotSent(error.to_string()))?;
        send_level(&connection, level).await?;
        self.remember_level(level);
        Ok(())
    }

    /// Keeps a log level for the server's next start.
    pub(crate) fn remember_level(&self, level: LogLevel) {
        lock(&self.0.server_subscriptions).level = Some(level);
    }

    pub(crate) async fn subscribe(&self, uri: &str) -> Result<Subscription, LinkError> {
        let connection = self.connection().await.map_err(|error| LinkError::NotSent(error.to_string()))?;
        let first = {
            let resources = &mut lock(&self.0.server_subscriptions).resources;
            if resources.len() >= SUBSCRIPTIONS_MAX && !resources.contains_key(uri) {
                return Err(LinkError::NotSent(format!(
                    "{SUBSCRIPTIONS_MAX} resources are subscribed to; drop some first"
                )));
            }
            let subscribed = resources.entry(uri.to_owned()).or_default();
            subscribed.subscribers += 1;
            (subscribed.subscribers == 1).then(|| subscribed.stop.clone())
        };
        let subscription = Subscription { upstream: self.clone(), uri: uri.to_owned() };
        if let Some(stop) = first {
            send_subscribe(&connection, uri, stop).await?;
        }
        Ok(subscription)
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let resources = &mut lock(&self.upstream.0.server_subscriptions).resources;
        let Some(subscribed) = resources.get_mut(&self.uri) else { return };
        subscribed.subscribers -= 1;
        if subscribed.subscribers > 0 {
            return;
        }
        subscribed.stop.cancel();
        resources.remove(&self.uri);
        let upstream = self.upstream.clone();
        let uri = self.uri.clone();
        detach(async move {
            let Some(connection) = upstream.current() else { return };
            let is_wanted_again = lock(&upstream.0.server_subscriptions).resources.contains_key(&uri);
            if connection.is_usable() && !connection.link.is_modern() && !is_wanted_again {
                let outgoing = Outgoing::new("resources/unsubscribe", json!({ "uri": uri }));
                timeout(SUBSCRIPTION_TIMEOUT, connection.link.request(outgoing)).await.ok();
            }
        });
    }
}
