//! The state that all requests to one proxy share: its sessions, its server, and the last checked listing of tools.
//!
//! `listing`, `calls` and `dispatch` add the methods that answer requests.

use std::sync::Arc;

use belay::exact::Json;
use belay::{Code, Error};
use rmcp::model::SubscriptionFilter;
use serde_json::json;
use tokio::sync::{Mutex, broadcast};
use tokio::time::Instant;

use super::callers::Callers;
use super::declared::ToolNames;
use crate::protocol::{Notification, Object, object};
use crate::upstream::{ServerInfo, ServerTools, Upstream, identity};

/// The capabilities that are relayed, each with its flags.
const CAPABILITIES: [(&str, &[&str]); 5] = [
    ("completions", &[]),
    ("logging", &[]),
    ("prompts", &["listChanged"]),
    ("resources", &["listChanged", "subscribe"]),
    ("tools", &["listChanged"]),
];

const NOTIFICATIONS_MAX: usize = 256;

pub(super) struct Relay {
    pub(super) callers: Callers,
    pub(super) upstream: Option<Upstream>,
    pub(super) names: ToolNames,
    /// What the server said of itself, with only the capabilities that are relayed.
    pub(super) server_info: ServerInfo,
    pub(super) notifications: broadcast::Sender<Notification>,
    /// The current listing, or `None` if the last check failed. The lock is held during a check.
    pub(super) checked: Mutex<Option<CheckedListing>>,
    /// The last listing that was checked, and when.
    pub(super) last: std::sync::Mutex<Option<(Instant, Arc<ServerTools>)>>,
}

/// A listing of tools that the governor has seen.
#[derive(Clone)]
pub(super) struct CheckedListing {
    /// The value of `Events::tool_changes` just before the listing was requested.
    pub(super) changes: u64,
    pub(super) tools: Arc<ServerTools>,
}

impl Relay {
    pub(super) fn new(callers: Callers, upstream: Option<Upstream>, plain_names: bool) -> Arc<Self> {
        let own = || ServerInfo { capabilities: Json::Null, server: identity(), instructions: None };
        let mut server_info = upstream.as_ref().map_or_else(own, Upstream::server_info);
        let mut capabilities = Json::from(Object::new());
        for (name, flags) in CAPABILITIES {
            if let Some(offered) = server_info.capabilities[name].as_object() {
                let kept = offered.iter().filter(|(flag, on)| flags.contains(&flag.as_str()) && on.as_bool().is_some());
                capabilities[name] = kept.map(|(flag, on)| (flag.clone(), on.clone())).collect();
            }
        }
        if callers.may_hide_a_tool() {
            // The server's instructions may mention a tool that is hidden.
            server_info.instructions = None;
        }
        if callers.is_shared() {
            capabilities = json!({ "tools": {} }).into();
        } else if capabilities["tools"].is_null() && (upstream.is_none() || callers.contracts().tools().len() > 0) {
            capabilities["tools"] = Object::new().into();
        }
        server_info.capabilities = capabilities;
        let names = ToolNames::new(callers.contracts(), plain_names);
        Arc::new(Self {
            callers,
            upstream,
            names,
            server_info,
            notifications: broadcast::Sender::new(NOTIFICATIONS_MAX),
            checked: None.into(),
            last: None.into(),
        })
    }

    /// Returns an error's message for the client. A shared proxy replaces those that may name the database or the
    /// server's command.
    pub(super) fn client_message(&self, error: &Error) -> String {
        match error.code() {
            Code::StoreUnavailable if self.callers.is_shared() => "the ledger is unavailable; try again later".into(),
            Code::UpstreamUnavailable if self.callers.is_shared() => {
                "the tools cannot be listed; try again later".into()
            }
            _ => error.to_string(),
        }
    }

    /// Takes the resources that the agent may not read out of a modern subscription.
    pub(super) fn permitted(&self, mut filter: SubscriptionFilter) -> SubscriptionFilter {
        if let Some(uris) = &mut filter.resource_subscriptions {
            uris.retain(|uri| self.callers.access().is_some_and(|access| access.may_subscribe(uri)));
        }
        filter
    }

    /// Finds the server's own entry for a tool.
    pub(super) fn served(&self, tool: &str) -> Option<Json> {
        self.upstream.as_ref()?.listing().tools.find(tool).cloned()
    }

    pub(super) fn can_subscribe(&self) -> bool {
        self.server_info.capabilities["resources"]["subscribe"] == true
    }

    /// Returns what `initialize` and `server/discover` have in common.
    pub(super) fn handshake_fields(&self) -> Object {
        let ServerInfo { capabilities, instructions, .. } = &self.server_info;
        let mut handshake_fields = object(json!({ "capabilities": capabilities }));
        if let Some(text) = instructions {
            handshake_fields.insert("instructions", text.as_str());
        }
        handshake_fields
    }
}
