//! What clients have asked to hear from a server: updates of resources, and a level of logging.
//!
//! A server forgets these when it ends, so they are kept here and told to each new connection.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::json;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::{Ask, LinkError, Upstream, detach};
use crate::protocol::{Level, lock};

const SUBSCRIPTIONS_MAX: usize = 1024;
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct ServerSubscriptions {
    level: Option<Level>,
    resources: HashMap<String, Followed>,
}

#[derive(Default)]
struct Followed {
    holders: usize,
    stop: CancellationToken,
}

/// One client's interest in a resource. The server is told when the last of them is dropped.
pub(crate) struct Subscription {
    upstream: Upstream,
    uri: String,
}

impl Upstream {
    /// A modern server needs no telling: it gets the level with each request.
    pub(crate) async fn set_level(&self, level: Level) -> Result<(), LinkError> {
        let connection = self.connection().await.map_err(|error| LinkError::NotSent(error.to_string()))?;
        tell_level(&connection, level).await?;
        lock(&self.0.server_subscriptions).level = Some(level);
        Ok(())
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
            let followed = resources.entry(uri.to_owned()).or_default();
            followed.holders += 1;
            (followed.holders == 1).then(|| followed.stop.clone())
        };
        let subscription = Subscription { upstream: self.clone(), uri: uri.to_owned() };
        if let Some(stop) = first {
            follow(&connection, uri, stop).await?;
        }
        Ok(subscription)
    }

    pub(super) async fn restore_interests(&self, connection: &Connection) {
        let (level, resources) = {
            let ServerSubscriptions { level, resources } = &*lock(&self.0.server_subscriptions);
            (*level, Vec::from_iter(resources.iter().map(|(uri, followed)| (uri.clone(), followed.stop.clone()))))
        };
        let restore = async {
            if let Some(level) = level {
                tell_level(connection, level).await.ok();
            }
            for (uri, stop) in resources {
                if let Err(fault) = follow(connection, &uri, stop).await {
                    tracing::warn!(%fault, "a subscription did not survive the server's restart");
                }
            }
        };
        timeout(PATIENCE, restore).await.ok();
    }
}

async fn tell_level(connection: &Connection, level: Level) -> Result<(), LinkError> {
    if !connection.link.is_modern() {
        connection.link.request(Ask::new("logging/setLevel", json!({ "level": level.name() }))).await?;
    }
    Ok(())
}

async fn follow(connection: &Connection, uri: &str, stop: CancellationToken) -> Result<(), LinkError> {
    if connection.link.is_modern() {
        connection.listen(json!({ "resourceSubscriptions": [uri] }), stop).await;
    } else {
        connection.link.request(Ask::new("resources/subscribe", json!({ "uri": uri }))).await?;
    }
    Ok(())
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let resources = &mut lock(&self.upstream.0.server_subscriptions).resources;
        let Some(followed) = resources.get_mut(&self.uri) else { return };
        followed.holders -= 1;
        if followed.holders > 0 {
            return;
        }
        followed.stop.cancel();
        resources.remove(&self.uri);
        let (upstream, uri) = (self.upstream.clone(), self.uri.clone());
        detach(async move {
            let connection = upstream.current();
            let is_wanted_again = lock(&upstream.0.server_subscriptions).resources.contains_key(&uri);
            if connection.is_usable() && !connection.link.is_modern() && !is_wanted_again {
                let ask = Ask::new("resources/unsubscribe", json!({ "uri": uri }));
                timeout(PATIENCE, connection.link.request(ask)).await.ok();
            }
        });
    }
}
