//! Opens a connection, agrees on a revision of MCP, and subscribes to changes of the server's lists.
//!
//! Over pipes `initialize` is tried first, and `server/discover` if that is refused. In the other order a legacy
//! server might hang or crash on the unknown method, whereas a modern server must answer any request. Over HTTP the
//! modern revision comes first, since many legacy servers have no stream on which to announce that a tool has changed.

use belay::exact::Json;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::json;
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::delivery::LinkError;
use super::http::Address;
use super::inbox::{Events, Inbox};
use super::link::{Link, Outgoing, Wire, identity};
use super::settings::Destination;
use crate::caller::{Caller, LogFilter};
use crate::protocol::{LEGACY, LEGACY_NEWEST, LISTS, MODERN, Notification, Object, hop, notification};

/// How long an HTTP server has to say that it is modern.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(5);
const ACKNOWLEDGEMENT_TIMEOUT: Duration = Duration::from_secs(2);
const LISTEN_PAUSE: Duration = Duration::from_secs(1);

/// What a server says of itself.
#[derive(Clone)]
pub(crate) struct ServerInfo {
    pub(crate) capabilities: Json,
    pub(crate) server: Json,
    pub(crate) instructions: Option<String>,
}

pub(super) struct Connection {
    pub(super) link: Arc<Link>,
    pub(super) server_info: ServerInfo,
    /// Set once a tool has been called, after which the server may hold state that a restart would lose.
    pub(super) has_calls: AtomicBool,
    /// Retires the link when the connection is dropped, which ends the listening tasks that share the link.
    _retire: DropGuard,
}

impl Connection {
    /// On failure nothing is left running, and the text gives the cause and the remedy.
    pub(super) async fn open(
        destination: &Destination,
        inbox: Arc<Inbox>,
        start_timeout: Duration,
        closed: &CancellationToken,
    ) -> Result<Self, String> {
        let version = Arc::new(OnceLock::new());
        let (wire, remedy) = match destination {
            Destination::Child(program) => {
                (Wire::Pipes(program.spawn(inbox.clone())?), "run its command by hand to see why")
            }
            Destination::InProcess(handler) => {
                (Wire::Pipes(handler.spawn(inbox.clone())), "check its `initialize`, and look in this program's log")
            }
            Destination::Http(address) => (
                Wire::Http(Arc::new(address.open(inbox.clone(), version.clone()))),
                "check that it is running, and that the URL is that of its MCP endpoint",
            ),
        };
        let link = Arc::new(Link { inbox: inbox.clone(), wire, version });
        let replying = Arc::downgrade(&link);
        let reply = move |message| replying.upgrade().map_or((), |link| link.send(message));
        inbox.server_requests.send.get_or_init(|| Box::new(reply));
        let greeting = async {
            match destination {
                Destination::InProcess(handler) if handler.is_modern_only => read_discovery(discover(&link).await?),
                Destination::Http(address) if !inbox.is_for_probe() => match try_modern(address).await {
                    Some(server_info) => {
                        link.version.get_or_init(|| MODERN.to_owned());
                        Ok(server_info)
                    }
                    None => handshake(&link).await,
                },
                _ => handshake(&link).await,
            }
        };
        let handshake_result = tokio::select! {
            biased;
            () = closed.cancelled() => Err("the upstream was closed meanwhile".to_owned()),
            handshake_result = greeting => match handshake_result {
                // Such an error has its own remedy. Only HTTP gives it, and has no session to end yet.
                Err(error) if error.is_about_credentials() => return Err(error.to_string()),
                other => other.map_err(|error| error.to_string()),
            },
            () = sleep(start_timeout) => {
                Err(format!("it did not answer the handshake within {start_timeout:?} (the start timeout)"))
            }
        };
        // A start that was called off has not failed either.
        if let Wire::Pipes(pipes) = &link.wire
            && (handshake_result.is_ok() || closed.is_cancelled())
        {
            pipes.note_handshake();
        }
        match handshake_result {
            Ok(server_info) => {
                let connection = Self {
                    link,
                    server_info,
                    has_calls: AtomicBool::new(false),
                    _retire: inbox.retired.clone().drop_guard(),
                };
                closed.run_until_cancelled(connection.listen_for_changes()).await;
                Ok(connection)
            }
            Err(cause) => {
                link.close().await;
                Err(match inbox.first_non_mcp() {
                    Some(first_non_mcp) => {
                        format!("it sent {first_non_mcp}, which is not MCP, and then {cause}; {remedy}")
                    }
                    None => format!("{cause}; {remedy}"),
                })
            }
        }
    }

    pub(super) fn is_usable(&self) -> bool {
        !self.link.inbox.retired.is_cancelled()
    }

    /// Says whether a new connection should replace this one, to tell a legacy server what its clients offer by now.
    pub(super) fn is_outdated(&self) -> bool {
        let inbox = &self.link.inbox;
        !self.has_calls.load(Ordering::SeqCst)
            && !self.link.is_modern()
            && inbox.declared.get().is_some_and(|declared| !declared.covers(&inbox.events.audience.offers()))
    }

    /// Keeps a modern subscription open until `stop`, and returns the filter that the server has agreed to. That is
    /// `None` if the server has said nothing in time, and null if it has refused.
    pub(super) async fn listen(&self, filter: serde_json::Value, stop: CancellationToken) -> Option<Json> {
        let (caller, mut received) = Caller::new(Object::new(), LogFilter::Off, stop.clone());
        let link = self.link.clone();
        tokio::spawn(self.link.inbox.retired.clone().run_until_cancelled_owned(async move {
            loop {
                let outgoing = Outgoing::new("subscriptions/listen", json!({ "notifications": filter }));
                let ended = link.request(Outgoing { caller: Some(&caller), ..outgoing }).await;
                if stop.is_cancelled() || matches!(ended, Err(LinkError::Answered(_))) {
                    return;
                }
                sleep(LISTEN_PAUSE).await;
                // A notification may have been missed while the subscription was down, so report each list as changed.
                for (.., method) in LISTS.iter().filter(|(_, key, _)| filter[key] == true) {
                    link.inbox.events.publish(Notification::new(method, Json::Null));
                }
            }
        }));
        let acknowledgement = timeout(ACKNOWLEDGEMENT_TIMEOUT, received.recv()).await.ok()?;
        Some(acknowledgement.and_then(|mut event| event.params.remove("notifications")).unwrap_or_default())
    }

    async fn listen_for_changes(&self) {
        if self.link.is_modern() {
            let changing =
                LISTS.iter().filter(|(list, ..)| self.server_info.capabilities[*list]["listChanged"] == true);
            let filter: Object = changing.map(|(_, key, _)| (*key, true)).collect();
            if !filter.is_empty() {
                self.listen(json!(filter), CancellationToken::new()).await;
            }
        } else if let Wire::Http(endpoint) = &self.link.wire {
            let endpoint = endpoint.clone();
            let retired = self.link.inbox.retired.clone();
            tokio::spawn(retired.run_until_cancelled_owned(async move { endpoint.read_unsolicited().await }));
        }
    }
}

async fn handshake(link: &Link) -> Result<ServerInfo, LinkError> {
    link.inbox.events.audience.wait_for_client().await;
    let offers = link.inbox.events.audience.offers();
    let hello = json!({ "protocolVersion": LEGACY_NEWEST, "capabilities": offers.to_json(), "clientInfo": identity() });
    let refusal = match link.request(Outgoing { must_finish: true, ..Outgoing::new("initialize", hello) }).await {
        Ok(result) => {
            let result = Json::Object(result);
            let offered = &result["protocolVersion"];
            let version = LEGACY.iter().find(|known| *offered == **known).ok_or_else(|| unknown_revision(offered))?;
            link.version.get_or_init(|| (*version).to_owned());
            link.inbox.declared.get_or_init(|| offers);
            link.notify(Notification::new(notification::INITIALIZED, Json::Null)).await;
            return Ok(ServerInfo::new(&result, &result["serverInfo"]));
        }
        Err(error) if error.is_lost() || link.inbox.retired.is_cancelled() => return Err(error),
        Err(refusal) => refusal,
    };
    read_discovery(discover(link).await.map_err(|_| refusal)?)
}

/// Asks on a link of its own, since a link's revision is set only once.
async fn try_modern(address: &Address) -> Option<ServerInfo> {
    let inbox = Arc::new(Inbox::new(Arc::new(Events::new())));
    let version = Arc::new(OnceLock::new());
    let wire = Wire::Http(Arc::new(address.open(inbox.clone(), version.clone())));
    let link = Link { inbox, wire, version };
    read_discovery(timeout(DISCOVERY_TIMEOUT, discover(&link)).await.ok()?.ok()?).ok()
}

async fn discover(link: &Link) -> Result<Object, LinkError> {
    link.version.get_or_init(|| MODERN.to_owned());
    link.request(Outgoing { must_finish: true, ..Outgoing::new("server/discover", Json::Null) }).await
}

fn read_discovery(result: Object) -> Result<ServerInfo, LinkError> {
    let result = Json::Object(result);
    let offered = &result["supportedVersions"];
    if !offered.as_array().is_some_and(|versions| versions.contains(&MODERN.into())) {
        return Err(unknown_revision(offered));
    }
    Ok(ServerInfo::new(&result, &result["_meta"][hop::SERVER]))
}

fn unknown_revision(offered: &Json) -> LinkError {
    LinkError::NotSent(format!("it offers MCP revision {offered}, and Belay speaks {} and {MODERN}", LEGACY.join(", ")))
}

impl ServerInfo {
    fn new(result: &Json, server: &Json) -> Self {
        let is_named = server["name"].is_string() && server["version"].is_string();
        Self {
            capabilities: result["capabilities"].clone(),
            server: if is_named { server.clone() } else { identity() },
            instructions: result["instructions"].as_str().map(str::to_owned),
        }
    }
}
