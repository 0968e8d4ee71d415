//! The state that all requests to one proxy share: its sessions, its servers, and the last checked listing of tools.
//!
//! `dispatch`, `listing`, `calls`, `rounds` and `tasks` add the methods that answer requests.

use std::sync::Arc;

use belay::exact::Json;
use belay::{Code, Error};
use rmcp::model::SubscriptionFilter;
use serde_json::json;
use tokio::sync::{Mutex, broadcast};
use tokio::time::Instant;

use super::callers::Callers;
use super::declared::ToolNames;
use super::held::Held;
use super::named::Servers;
use super::rounds::{INPUT_WAIT, Paused};
use super::tasks::{TASK_LIFETIME, Task};
use crate::protocol::{Notification, Object, TASKS_EXTENSION};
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
    pub(super) servers: Servers,
    pub(super) names: ToolNames,
    pub(super) notifications: broadcast::Sender<Notification>,
    pub(super) paused: Held<Paused>,
    pub(super) tasks: Held<Arc<Task>>,
    /// The current listing, or `None` if the last check failed. The lock is held during a check.
    pub(super) checked: Mutex<Option<CheckedListing>>,
    /// The last listing that was checked, and when.
    pub(super) last: std::sync::Mutex<Option<(Instant, Arc<ServerTools>)>>,
}

/// Ends the work that clients have not come back to, when it is dropped. That work holds the relay, and would keep it.
pub(super) struct Serving<'a>(pub(super) &'a Relay);

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        self.0.paused.clear();
        self.0.tasks.clear();
    }
}

/// A listing of tools that the governor has seen.
#[derive(Clone)]
pub(super) struct CheckedListing {
    /// The value of `Events::tool_changes` just before the listing was requested.
    pub(super) changes: u64,
    pub(super) tools: Arc<ServerTools>,
}

impl Relay {
    pub(super) fn new(callers: Callers, servers: Servers, plain_names: bool) -> Arc<Self> {
        let names = ToolNames::new(callers.contracts(), plain_names);
        Arc::new(Self {
            callers,
            servers,
            names,
            notifications: broadcast::Sender::new(NOTIFICATIONS_MAX),
            paused: Held::new(INPUT_WAIT),
            tasks: Held::new(TASK_LIFETIME),
            checked: None.into(),
            last: None.into(),
        })
    }

    /// Returns what the server said of itself, if the proxy stands for just one and that has started.
    fn only_server(&self) -> Option<ServerInfo> {
        self.servers.unnamed().filter(|_| !self.servers.has_names()).and_then(Upstream::server_info)
    }

    /// Returns the name and version that clients are given.
    pub(super) fn identity(&self) -> Json {
        self.only_server().map_or_else(identity, |info| info.server)
    }

    /// Returns the capabilities that clients are offered. They cannot change later, so where a server may yet start,
    /// they are all that are relayed.
    pub(super) fn capabilities(&self) -> Json {
        if self.callers.is_shared() || self.servers.iter().next().is_none() {
            return json!({ "tools": {} }).into();
        }
        let Some(server) = self.only_server() else {
            let all = |flags: &[&str]| flags.iter().map(|flag| (*flag, true)).collect::<Json>();
            return CAPABILITIES.iter().map(|(name, flags)| (*name, all(flags))).collect();
        };
        let mut capabilities = Json::from(Object::new());
        for (name, flags) in CAPABILITIES {
            if let Some(offered) = server.capabilities[name].as_object() {
                let kept = offered.iter().filter(|(flag, on)| flags.contains(&flag.as_str()) && on.as_bool().is_some());
                capabilities[name] = kept.map(|(flag, on)| (flag.clone(), on.clone())).collect();
            }
        }
        if capabilities["tools"].is_null() && self.callers.contracts().tools().len() > 0 {
            capabilities["tools"] = Object::new().into();
        }
        capabilities
    }

    /// Says whether clients are offered tasks, as they are if a server has them or may yet start.
    pub(super) fn has_tasks(&self) -> bool {
        !self.callers.is_shared()
            && (self.servers.has_names() || self.servers.unnamed().is_some_and(Upstream::may_have_tasks))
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
        let (member, bare) = self.servers.split(tool)?;
        Some(member.qualify(member.upstream.listing().tools.find(bare)?.clone()))
    }

    pub(super) fn can_subscribe(&self) -> bool {
        self.capabilities()["resources"]["subscribe"] == true
    }

    /// Returns what `initialize` and `server/discover` have in common.
    pub(super) fn handshake_fields(&self, is_modern: bool) -> Object {
        let mut capabilities = self.capabilities();
        if self.has_tasks() && is_modern {
            capabilities["extensions"] = json!({ TASKS_EXTENSION: {} }).into();
        } else if self.has_tasks() {
            capabilities["tasks"] = json!({ "list": {}, "cancel": {}, "requests": { "tools": { "call": {} } } }).into();
        }
        let mut handshake_fields = Object::from_iter([("capabilities", capabilities)]);
        // A server's instructions may mention a tool that is hidden.
        if let Some(text) = self.servers.instructions().filter(|_| !self.callers.may_hide_a_tool()) {
            handshake_fields.insert("instructions", text);
        }
        handshake_fields
    }
}
