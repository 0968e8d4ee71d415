//! Answers a client's requests from the servers, whatever the client's transport and era.
//!
//! Only the methods named here are passed on: an unknown one might change something ungoverned.

use belay::exact::Json;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt as _;
use rmcp::ErrorData;
use rmcp::model::ErrorCode;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::callers::Sender;
use super::client::{ClientSink, ClientState, Incoming};
use super::held::Holder;
use super::named::Servers;
use super::relay::Relay;
use super::running::Running;
use super::shape;
use crate::caller::{Caller, LogFilter};
use crate::input::{Asker, Offers, Reply};
use crate::protocol::{IDEMPOTENCY_KEY, LEGACY, LEGACY_NEWEST, LogLevel, MODERN, Object, SESSION, hop, lock, set_meta};

const READS: [&str; 6] = [
    "completion/complete",
    "prompts/get",
    "prompts/list",
    "resources/list",
    "resources/read",
    "resources/templates/list",
];
/// The methods during which a modern client can be asked for input.
const WITH_ROUNDS: [&str; 3] = ["prompts/get", "resources/read", "tools/call"];
/// The deadline of every request other than a tool call. The governor sets a tool call's.
const DEADLINE: Duration = Duration::from_secs(600);

impl Relay {
    /// Answers a request, in the form of its era.
    pub(super) async fn answer(
        self: &Arc<Self>,
        mut request: Incoming,
        client: &ClientState,
        sink: &impl ClientSink,
    ) -> Reply {
        match self.dispatch(&mut request, client, sink).await {
            Ok(mut result) if request.is_modern => {
                shape::for_modern(&request.method, &mut result);
                set_meta(&mut result, hop::SERVER, self.identity());
                Ok(result)
            }
            Ok(mut result) => {
                shape::for_legacy(&mut result);
                Ok(result)
            }
            Err(error) if request.is_modern && error.code == ErrorCode::RESOURCE_NOT_FOUND => {
                Err(ErrorData { code: ErrorCode::INVALID_PARAMS, ..error })
            }
            Err(error) => Err(error),
        }
    }

    async fn dispatch(self: &Arc<Self>, request: &mut Incoming, client: &ClientState, sink: &impl ClientSink) -> Reply {
        request.offers.takes_tasks &= request.method == "tools/call" && self.has_tasks();
        if request.is_modern {
            self.introduce(&request.offers, None);
        }
        let holder = Holder::of(request, client);
        let is_task = request.method == "tools/call" && !request.is_modern && request.params.contains_key("task");
        let is_later_round = request.params.get("requestState").is_some_and(|state| !state.is_null());
        // Boxed, so that the rare paths do not enlarge the future of every call.
        let running = match request.method.as_str() {
            "initialize" | "server/discover" => return Ok(Box::pin(self.greet(request, client)).await),
            method if method.starts_with("tasks/") && self.has_tasks() => {
                return Box::pin(self.answer_about_task(request, &holder, sink)).await;
            }
            method if WITH_ROUNDS.contains(&method) && is_later_round => self.resume(request, &holder)?,
            method if READS.contains(&method) || matches!(method, "tools/call" | "tools/list") => {
                self.begin(request, client)
            }
            method if request.is_modern => return Err(not_found(method)),
            _ => return Box::pin(limited(&request.cancelled, self.change_settings(request, client))).await,
        };
        if is_task && self.has_tasks() {
            return self.make_task(running, request, holder);
        }
        self.see_through(running, request, holder, sink).await
    }

    async fn greet(&self, request: &Incoming, client: &ClientState) -> Object {
        if !request.is_modern {
            let mut offers = Offers::of(request.params.get("capabilities").unwrap_or(&Json::Null));
            offers.takes_tasks = false;
            let asker = client.asker.clone().map(|asker| asker.offering(offers.clone()));
            self.introduce(&offers, asker.as_ref());
            *lock(&client.offers) = offers;
        }
        // A shared proxy shows nothing of its servers but their tools.
        if !self.callers.is_shared() {
            self.servers.wait_for_start().await;
        }
        let mut greeting = self.handshake_fields(request.is_modern);
        if request.is_modern {
            greeting.insert("supportedVersions", LEGACY.into_iter().chain([MODERN]).collect::<Json>());
        } else {
            let asked = request.params.get("protocolVersion").and_then(Json::as_str);
            greeting.insert("protocolVersion", asked.filter(|asked| LEGACY.contains(asked)).unwrap_or(LEGACY_NEWEST));
            greeting.insert("serverInfo", self.identity());
        }
        greeting
    }

    /// Tells the servers what a client offers. A legacy server would take that to hold for every caller of a shared
    /// proxy, and on stdio nothing says whose call its request belongs to, so it is told nothing of those.
    fn introduce(&self, offers: &Offers, only: Option<&Asker>) {
        if !self.callers.is_shared() {
            self.servers.introduce(offers, only);
        }
    }

    /// Makes the work for a request. Nothing happens until it is attended to or detached.
    fn begin(self: &Arc<Self>, request: &mut Incoming, client: &ClientState) -> Running {
        let logs = if self.callers.is_shared() {
            LogFilter::Off
        } else if request.is_modern {
            LogLevel::parse(request.meta.get(hop::LOG_LEVEL)).map_or(LogFilter::Off, LogFilter::From)
        } else {
            client.subscriptions.logs()
        };
        let (mut caller, notifications) = Caller::new(request.meta.clone(), logs, CancellationToken::new());
        let can_be_asked = !request.offers.is_empty() || request.offers.takes_tasks;
        let can_be_asked = can_be_asked && (!request.is_modern || WITH_ROUNDS.contains(&request.method.as_str()));
        let (asker, questions) = can_be_asked.then(|| Asker::new(request.offers.clone())).unzip();
        caller.route.asker = asker;
        caller.route.client = Some(client.id);
        let caller = Arc::new(caller);

        // The parameters may be large. They are kept only if a later round may have to be compared with them.
        let has_rounds = request.is_modern && can_be_asked;
        let mut params = if has_rounds { request.params.clone() } else { std::mem::take(&mut request.params) };
        params.retain(|name, _| !matches!(name.as_str(), "task" | "inputResponses" | "requestState"));
        let sender = Sender { principal: request.principal.clone(), session: request.meta.get(SESSION).cloned() };
        let key = request.meta.get(IDEMPOTENCY_KEY).cloned();
        let method = request.method.clone();
        let relay = self.clone();
        let working = caller.clone();
        let work = async move {
            match &*method {
                "tools/call" => relay.call_tool(params, key, working, &sender).await,
                "tools/list" => Box::pin(limited(&working.cancelled, relay.list_tools(&params, &sender))).await,
                _ => Box::pin(limited(&working.cancelled, relay.read(&method, params, &working))).await,
            }
        };
        Running::new(work.boxed(), caller, notifications, questions)
    }

    /// Answers a request about resources or prompts.
    async fn read(&self, method: &str, params: Object, caller: &Caller) -> Reply {
        let servers = self.servers_for(method)?;
        let access = self.callers.access().ok_or_else(|| not_found(method))?;
        access.check_request(method, &params)?;
        let mut answer = servers.read(method, params.clone(), caller).await?;
        access.filter_answer(method, &params, &mut answer);
        Ok(answer)
    }

    /// Answers the requests that only a legacy client has.
    async fn change_settings(&self, Incoming { method, params, .. }: &Incoming, client: &ClientState) -> Reply {
        let invalid = |cause: String| ErrorData::invalid_params(cause, None);
        let uri = || params.get("uri").and_then(Json::as_str).ok_or_else(|| invalid("`uri` must be text".to_owned()));
        match method.as_str() {
            "ping" => {}
            "logging/setLevel" if self.capabilities()["logging"].is_object() => {
                let level = LogLevel::parse(params.get("level"))
                    .ok_or_else(|| invalid(format!("`level` must be one of {}", LogLevel::NAMES.join(", "))))?;
                self.servers_for(method)?.set_level(level).await?;
                client.subscriptions.set_level(level);
            }
            "resources/subscribe" if self.can_subscribe() => {
                self.callers.access().ok_or_else(|| not_found(method))?.check_request(method, params)?;
                client.subscriptions.subscribe(self.servers_for(method)?, uri()?).await?;
            }
            "resources/unsubscribe" if self.can_subscribe() => client.subscriptions.unsubscribe(uri()?),
            _ => return Err(not_found(method)),
        }
        Ok(Object::new())
    }

    fn servers_for(&self, method: &str) -> Result<&Servers, ErrorData> {
        let has_servers = self.servers.iter().next().is_some() && !self.callers.is_shared();
        has_servers.then_some(&self.servers).ok_or_else(|| not_found(method))
    }
}

async fn limited(cancelled: &CancellationToken, work: impl Future<Output = Reply>) -> Reply {
    match cancelled.run_until_cancelled(timeout(DEADLINE, work)).await {
        Some(Ok(answer)) => answer,
        Some(Err(_)) | None => {
            Err(ErrorData::internal_error(format!("cancelled, or not answered within {DEADLINE:?}"), None))
        }
    }
}

pub(super) fn not_found(method: &str) -> ErrorData {
    ErrorData::new(ErrorCode::METHOD_NOT_FOUND, format!("Belay does not relay `{method}`"), None)
}
