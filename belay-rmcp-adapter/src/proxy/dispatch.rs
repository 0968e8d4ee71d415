//! Answers a client's requests from the server, whatever the client's transport and era.
//!
//! Only the methods named here are passed on: an unknown one might change something ungoverned.

use belay::exact::Json;
use std::pin::pin;
use std::time::Duration;

use rmcp::ErrorData;
use rmcp::model::ErrorCode;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::callers::Sender;
use super::client_subscriptions::{ClientSubscriptions, NotificationSink};
use super::relay::Relay;
use crate::caller::{Caller, LogFilter};
use crate::protocol::{IDEMPOTENCY_KEY, LogLevel, Object, SESSION, hop};

const READS: [&str; 6] = [
    "completion/complete",
    "prompts/get",
    "prompts/list",
    "resources/list",
    "resources/read",
    "resources/templates/list",
];
/// The deadline of every request other than a tool call. The governor sets a tool call's.
const DEADLINE: Duration = Duration::from_secs(600);

/// One request from a client.
pub(super) struct Incoming {
    pub(super) method: String,
    pub(super) params: Object,
    pub(super) meta: Object,
    pub(super) is_modern: bool,
    /// Who sent it, if the request was authenticated.
    pub(super) principal: Option<belay::Principal>,
    pub(super) cancelled: CancellationToken,
    /// Cancelled once the client has stopped waiting for the answer, even if it has not cancelled the request.
    pub(super) client_left: CancellationToken,
}

impl Relay {
    /// Answers a request. The notifications that belong to it go out before its answer, in order.
    pub(super) async fn answer(
        &self,
        request: Incoming,
        client_subscriptions: &ClientSubscriptions,
        sink: &impl NotificationSink,
    ) -> Result<Object, ErrorData> {
        let Incoming { method, params, meta, is_modern, principal, cancelled, client_left } = request;
        let sender = Sender { principal, session: meta.get(SESSION).cloned() };
        let logs = if self.callers.is_shared() {
            LogFilter::Off
        } else if is_modern {
            LogLevel::parse(meta.get(hop::LOG_LEVEL)).map_or(LogFilter::Off, LogFilter::From)
        } else {
            client_subscriptions.logs()
        };
        let key = meta.get(IDEMPOTENCY_KEY).cloned();
        let (caller, mut received) = Caller::new(meta, logs, cancelled.clone());
        let caller = Caller { client_left, ..caller };
        let mut work = pin!(async {
            if method == "tools/call" {
                return self.call_tool(params, key, caller, &sender).await;
            }
            let work = timeout(DEADLINE, async {
                match &*method {
                    "tools/list" => self.list_tools(&params, &sender).await,
                    _ => self.forward_request(&method, params, is_modern, &caller, client_subscriptions).await,
                }
            });
            match cancelled.run_until_cancelled(Box::pin(work)).await {
                Some(Ok(answer)) => answer,
                Some(Err(_)) | None => {
                    Err(ErrorData::internal_error(format!("cancelled, or not answered within {DEADLINE:?}"), None))
                }
            }
        });
        let notify = async |event| cancelled.is_cancelled() || sink.send(event).await;
        let answer = loop {
            tokio::select! {
                biased;
                answer = &mut work => break answer,
                Some(event) = received.recv() => {
                    // Keep polling the call while sending, or a client that does not read could delay the record of its
                    // outcome.
                    let mut notifying = pin!(notify(event));
                    tokio::select! {
                        biased;
                        _ = &mut notifying => {}
                        answer = &mut work => {
                            notifying.await;
                            break answer;
                        }
                    }
                }
            }
        };
        received.close();
        while let Ok(event) = received.try_recv() {
            notify(event).await;
        }
        answer
    }

    /// Answers a request that is not about tools.
    async fn forward_request(
        &self,
        method: &str,
        params: Object,
        is_modern: bool,
        caller: &Caller,
        client_subscriptions: &ClientSubscriptions,
    ) -> Result<Object, ErrorData> {
        let invalid = |cause: String| ErrorData::invalid_params(cause, None);
        let uri = || params.get("uri").and_then(Json::as_str).ok_or_else(|| invalid("`uri` must be text".to_owned()));
        let has_servers = self.servers.iter().next().is_some() && !self.callers.is_shared();
        let servers = || Some(&self.servers).filter(|_| has_servers).ok_or_else(|| not_found(method));
        let access = || self.callers.access().ok_or_else(|| not_found(method));
        if READS.contains(&method) {
            let servers = servers()?;
            access()?.check_request(method, &params)?;
            let mut answer = servers.read(method, params.clone(), caller).await?;
            access()?.filter_answer(method, &params, &mut answer);
            return Ok(answer);
        }
        // The remaining methods are relayed for legacy clients only.
        if is_modern {
            return Err(not_found(method));
        }
        match method {
            "ping" => {}
            "logging/setLevel" if self.capabilities()["logging"].is_object() => {
                let level = LogLevel::parse(params.get("level"))
                    .ok_or_else(|| invalid(format!("`level` must be one of {}", LogLevel::NAMES.join(", "))))?;
                servers()?.set_level(level).await?;
                client_subscriptions.set_level(level);
            }
            "resources/subscribe" if self.can_subscribe() => {
                access()?.check_request(method, &params)?;
                client_subscriptions.subscribe(servers()?, uri()?).await?;
            }
            "resources/unsubscribe" if self.can_subscribe() => client_subscriptions.unsubscribe(uri()?),
            _ => return Err(not_found(method)),
        }
        Ok(Object::new())
    }
}

fn not_found(method: &str) -> ErrorData {
    ErrorData::new(ErrorCode::METHOD_NOT_FOUND, format!("Belay does not relay `{method}`"), None)
}
