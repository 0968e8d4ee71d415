//! Answers a client's requests from the server, whatever the client's transport and era.
//!
//! Only the methods named here are passed on: an unknown one might change something ungoverned.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use belay::{Code, Error};
use rmcp::ErrorData;
use rmcp::model::{ErrorCode, SubscriptionFilter};
use serde_json::{Value, json};

use tokio::sync::{Mutex, broadcast};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::callers::{Callers, Sender};
use super::client_subscriptions::ClientSubscriptions;
use super::declared::Names;
use super::listing::Checked;
use crate::Upstream;
use crate::caller::{Caller, Logs};
use crate::protocol::{IDEMPOTENCY_KEY, Level, Note, Object, SESSION, hop, object};
use crate::upstream::{Ask, Served, ServerInfo, identity};

/// The capabilities that are relayed, each with its flags.
const CAPABILITIES: [(&str, &[&str]); 5] = [
    ("completions", &[]),
    ("logging", &[]),
    ("prompts", &["listChanged"]),
    ("resources", &["listChanged", "subscribe"]),
    ("tools", &["listChanged"]),
];
const READS: [&str; 6] = [
    "completion/complete",
    "prompts/get",
    "prompts/list",
    "resources/list",
    "resources/read",
    "resources/templates/list",
];
/// For all but tool calls, whose deadline the governor keeps.
const DEADLINE: Duration = Duration::from_secs(600);
const NOTES_MAX: usize = 256;

pub(super) struct Relay {
    pub(super) callers: Callers,
    pub(super) upstream: Option<Upstream>,
    pub(super) names: Names,
    /// The server's, with only the capabilities that are relayed.
    pub(super) server_info: ServerInfo,
    pub(super) notes: broadcast::Sender<Note>,
    pub(super) checked: Mutex<Option<Checked>>,
    /// The last listing that was checked, and when.
    pub(super) last: std::sync::Mutex<Option<(Instant, Arc<Served>)>>,
}

/// One request from a client.
pub(super) struct Incoming {
    pub(super) method: String,
    pub(super) params: Object,
    pub(super) meta: Object,
    pub(super) is_modern: bool,
    /// An integer in the arguments that parsing has rounded.
    pub(super) rounded: Option<String>,
    /// Who sent it, if the front has asked.
    pub(super) principal: Option<belay::Principal>,
    pub(super) cancelled: CancellationToken,
    /// The client will not read the answer, though it may not have cancelled the request.
    pub(super) left: CancellationToken,
}

/// Where a front takes the notifications for its client.
pub(super) trait NotificationSink: Sync {
    /// Says whether the client is still there.
    fn send(&self, event: Note) -> impl Future<Output = bool> + Send;
}

impl Relay {
    pub(super) fn new(callers: Callers, upstream: Option<Upstream>, plain_names: bool) -> Arc<Self> {
        let own = || ServerInfo { capabilities: Value::Null, server: identity(), instructions: None };
        let mut server_info = upstream.as_ref().map_or_else(own, Upstream::server_info);
        let mut capabilities = json!({});
        for (name, flags) in CAPABILITIES {
            if let Some(offered) = server_info.capabilities[name].as_object() {
                let kept = offered.iter().filter(|(flag, on)| flags.contains(&flag.as_str()) && on.is_boolean());
                capabilities[name] = kept.map(|(flag, on)| (flag.clone(), on.clone())).collect();
            }
        }
        if callers.may_lack_a_tool() {
            // The instructions may speak of that tool.
            server_info.instructions = None;
        }
        if callers.are_many() {
            capabilities = json!({ "tools": {} });
        } else if capabilities["tools"].is_null() && (upstream.is_none() || callers.contracts().tools().len() > 0) {
            capabilities["tools"] = json!({});
        }
        server_info.capabilities = capabilities;
        let names = Names::new(callers.contracts(), plain_names);
        Arc::new(Self {
            callers,
            upstream,
            names,
            server_info,
            notes: broadcast::Sender::new(NOTES_MAX),

            checked: None.into(),
            last: None.into(),
        })
    }

    /// Answers a request. The notifications that belong to it go out before its answer, in order.
    pub(super) async fn answer(
        &self,
        request: Incoming,
        client_subscriptions: &ClientSubscriptions,
        sink: &impl NotificationSink,
    ) -> Result<Object, ErrorData> {
        let Incoming { method, params, meta, is_modern, rounded, principal, cancelled, left } = request;
        let sender = Sender { principal, session: meta.get(SESSION).cloned() };
        let logs = match is_modern {
            _ if self.callers.are_many() => Logs::Off,
            true => Level::parse(meta.get(hop::LOG_LEVEL)).map_or(Logs::Off, Logs::From),
            false => client_subscriptions.logs(),
        };
        let key = meta.get(IDEMPOTENCY_KEY).cloned();
        let (caller, mut heard) = Caller::new(meta, logs, cancelled.clone());
        let caller = Caller { left, ..caller };
        let mut work = pin!(async {
            if method == "tools/call" {
                return self.call_tool(params, key, rounded, caller, &sender).await;
            }
            let work = timeout(DEADLINE, async {
                match &*method {
                    "tools/list" => self.list_tools(&params, &sender).await,
                    _ => self.pass(&method, params, is_modern, &caller, client_subscriptions).await,
                }
            });
            let late = || ErrorData::internal_error(format!("cancelled, or not answered within {DEADLINE:?}"), None);
            cancelled.run_until_cancelled(Box::pin(work)).await.and_then(Result::ok).ok_or_else(late)?
        });
        let tell = async |event| cancelled.is_cancelled() || sink.send(event).await;
        let answer = loop {
            tokio::select! {
                biased;
                answer = &mut work => break answer,
                Some(event) = heard.recv() => {
                    // The call goes on meanwhile, so that a client that does not read cannot hold up its record.
                    let mut telling = pin!(tell(event));
                    tokio::select! {
                        biased;
                        _ = &mut telling => {}
                        answer = &mut work => {
                            telling.await;
                            break answer;
                        }
                    }
                }
            }
        };
        heard.close();
        while let Ok(event) = heard.try_recv() {
            tell(event).await;
        }
        answer
    }

    /// These may name the database or the server's command, which are not the business of a service's callers.
    pub(super) fn told(&self, error: &Error) -> String {
        match error.code() {
            Code::StoreUnavailable if self.callers.are_many() => "the ledger is unavailable; try again later".into(),
            Code::UpstreamUnavailable if self.callers.are_many() => {
                "the tools cannot be listed; try again later".into()
            }
            _ => error.to_string(),
        }
    }

    async fn pass(
        &self,
        method: &str,
        params: Object,
        is_modern: bool,
        caller: &Caller,
        client_subscriptions: &ClientSubscriptions,
    ) -> Result<Object, ErrorData> {
        let invalid = |flaw: String| ErrorData::invalid_params(flaw, None);
        let uri = || params.get("uri").and_then(Value::as_str).ok_or_else(|| invalid("`uri` must be text".to_owned()));
        let capabilities = &self.server_info.capabilities;
        let upstream = || self.upstream.as_ref().filter(|_| !self.callers.are_many()).ok_or_else(|| not_found(method));
        let access = || self.callers.access().ok_or_else(|| not_found(method));
        match method {
            _ if READS.contains(&method) => {
                let upstream = upstream()?;
                access()?.check_request(method, &params)?;
                let ask = Ask { caller: Some(caller), ..Ask::new(method, params.clone().into()) };
                let mut answer = upstream.request(ask).await?;
                access()?.filter_answer(method, &params, &mut answer);
                return Ok(answer);
            }
            _ if is_modern => return Err(not_found(method)),
            "ping" => {}
            "logging/setLevel" if capabilities["logging"].is_object() => {
                let level = Level::parse(params.get("level"))
                    .ok_or_else(|| invalid(format!("`level` must be one of {}", Level::NAMES.join(", "))))?;
                upstream()?.set_level(level).await?;
                client_subscriptions.set_level(level);
            }
            "resources/subscribe" if self.can_subscribe() => {
                access()?.check_request(method, &params)?;
                client_subscriptions.follow(upstream()?, uri()?).await?;
            }
            "resources/unsubscribe" if self.can_subscribe() => client_subscriptions.unfollow(uri()?),
            _ => return Err(not_found(method)),
        }
        Ok(Object::new())
    }

    /// Takes the resources that the agent may not read out of a modern subscription.
    pub(super) fn permitted(&self, mut filter: SubscriptionFilter) -> SubscriptionFilter {
        if let Some(uris) = &mut filter.resource_subscriptions {
            uris.retain(|uri| self.callers.access().is_some_and(|access| access.may_subscribe(uri)));
        }
        filter
    }

    /// Finds the server's own entry for a tool.
    pub(super) fn served(&self, tool: &str) -> Option<Value> {
        self.upstream.as_ref()?.listing().tools.find(tool).cloned()
    }

    pub(super) fn can_subscribe(&self) -> bool {
        self.server_info.capabilities["resources"]["subscribe"] == true
    }

    /// Returns what `initialize` and `server/discover` have in common.
    pub(super) fn introduction(&self) -> Object {
        let ServerInfo { capabilities, instructions, .. } = &self.server_info;
        let mut introduction = object(json!({ "capabilities": capabilities }));
        introduction.extend(instructions.clone().map(|text| ("instructions".to_owned(), text.into())));
        introduction
    }
}

fn not_found(method: &str) -> ErrorData {
    ErrorData::new(ErrorCode::METHOD_NOT_FOUND, format!("Belay does not relay `{method}`"), None)
}
