//! What clients have subscribed to on a server: updates of resources, and a level of logging.
//!
//! A server forgets these when it ends, so they are kept here and repeated on each new connection.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use rmcp::ErrorData;
use serde_json::json;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::connection::Connection;
use super::delivery::LinkError;
use super::link::Outgoing;
use crate::protocol::{LogLevel, lock};

pub(super) const SUBSCRIPTION_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct ServerSubscriptions {
    pub(super) level: Option<LogLevel>,
    pub(super) resources: HashMap<String, SubscribedResource>,
}

#[derive(Default)]
pub(super) struct SubscribedResource {
    pub(super) subscribers: usize,
    pub(super) stop: CancellationToken,
}

/// Repeats the log level and every subscription on a new connection.
pub(super) async fn restore(subscriptions: &Mutex<ServerSubscriptions>, connection: &Connection) {
    let level;
    let resources: Vec<_>;
    {
        let subscriptions = lock(subscriptions);
        level = subscriptions.level;
        resources =
            subscriptions.resources.iter().map(|(uri, subscribed)| (uri.clone(), subscribed.stop.clone())).collect();
    }
    let restore = async {
        if let Some(level) = level {
            send_level(connection, level).await.ok();
        }
        for (uri, stop) in resources {
            if let Err(error) = send_subscribe(connection, &uri, stop).await {
                tracing::warn!(fault = %error, "a subscription did not survive the server's restart");
            }
        }
    };
    timeout(SUBSCRIPTION_TIMEOUT, restore).await.ok();
}

pub(super) async fn send_level(connection: &Connection, level: LogLevel) -> Result<(), LinkError> {
    if !connection.link.is_modern() {
        connection.link.request(Outgoing::new("logging/setLevel", json!({ "level": level.name() }))).await?;
    }
    Ok(())
}

pub(super) async fn send_subscribe(
    connection: &Connection,
    uri: &str,
    stop: CancellationToken,
) -> Result<(), LinkError> {
    if connection.link.is_modern() {
        let agreed = connection.listen(json!({ "resourceSubscriptions": [uri] }), stop).await;
        if agreed.is_some_and(|agreed| agreed["resourceSubscriptions"].as_array().is_none_or(Vec::is_empty)) {
            let refusal = ErrorData::resource_not_found("the server takes no subscription to this resource", None);
            return Err(LinkError::Answered(refusal));
        }
    } else {
        connection.link.request(Outgoing::new("resources/subscribe", json!({ "uri": uri }))).await?;
    }
    Ok(())
}
