//! Opens a connection, agrees on a revision of MCP, and asks to hear of changes.
//!
//! `initialize` is tried first, and `server/discover` if that is refused. The other order costs a
//! legacy server a wait or a crash, while a modern one must answer any request that it does not know.
//! No capability is declared: roots, above all, would widen what a server may touch.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::builder::Target;
use super::inbox::Inbox;
use super::link::{Ask, Link, LinkError, Wire, identity};
use crate::caller::{Caller, Logs};
use crate::protocol::{LEGACY, LEGACY_NEWEST, LISTS, MODERN, Note, Object, hop, note};

/// How long a server that has printed something else may still take to speak MCP.
const AFTER_RUBBISH: Duration = Duration::from_secs(5);
const ACKNOWLEDGEMENT: Duration = Duration::from_secs(2);
const LISTEN_PAUSE: Duration = Duration::from_secs(1);

/// What a server says of itself.
#[derive(Clone)]
pub(crate) struct ServerInfo {
    pub(crate) capabilities: Value,
    pub(crate) server: Value,
    pub(crate) instructions: Option<String>,
}

pub(super) struct Connection {
    pub(super) link: Arc<Link>,
    pub(super) server_info: ServerInfo,
    /// The tasks that listen hold the link until it is retired.
    _retire: DropGuard,
}

impl Connection {
    /// On failure nothing is left running, and the text gives the cause and the remedy.
    pub(super) async fn open(
        target: &Target,
        inbox: Arc<Inbox>,
        patience: Duration,
        closed: &CancellationToken,
    ) -> Result<Self, String> {
        let version = Arc::new(OnceLock::new());
        let (wire, remedy) = match target {
            Target::Child(program) => {
                (Wire::Child(program.spawn(inbox.clone())?), "run its command by hand to see why")
            }
            Target::Http(address) => (
                Wire::Http(Arc::new(address.open(inbox.clone(), version.clone()))),
                "check that it is running, and that the URL is that of its MCP endpoint",
            ),
        };
        let link = Arc::new(Link { inbox: inbox.clone(), wire, version });
        let babbled = async {
            inbox.babbled.cancelled().await;
            sleep(AFTER_RUBBISH).await;
        };
        let greeted = tokio::select! {
            biased;
            () = closed.cancelled() => Err("the upstream was closed meanwhile".to_owned()),
            greeted = greet(&link) => greeted.map_err(|fault| fault.to_string()),
            () = babbled => Err("it did not answer the handshake".to_owned()),
            () = sleep(patience) => Err(format!("it did not answer the handshake within {patience:?} (the start timeout)")),
        };
        match greeted {
            Ok(server_info) => {
                let connection = Self { link, server_info, _retire: inbox.retired.clone().drop_guard() };
                closed.run_until_cancelled(connection.hear_changes()).await;
                Ok(connection)
            }
            Err(cause) => {
                link.close().await;
                Err(match inbox.rubbish() {
                    Some(rubbish) => format!("it sent {rubbish}, which is not MCP, and then {cause}; {remedy}"),
                    None => format!("{cause}; {remedy}"),
                })
            }
        }
    }

    pub(super) fn is_usable(&self) -> bool {
        !self.link.inbox.retired.is_cancelled()
    }

    /// Keeps a modern subscription open until `stop`, and returns once the server has confirmed it.
    pub(super) async fn listen(&self, filter: Value, stop: CancellationToken) {
        let (caller, mut heard) = Caller::new(Object::new(), Logs::Off, stop.clone());
        let link = self.link.clone();
        tokio::spawn(self.link.inbox.retired.clone().run_until_cancelled_owned(async move {
            loop {
                let ask = Ask::new("subscriptions/listen", json!({ "notifications": filter }));
                let ended = link.request(Ask { caller: Some(&caller), ..ask }).await;
                if stop.is_cancelled() || matches!(ended, Err(LinkError::Answered(_))) {
                    return;
                }
                sleep(LISTEN_PAUSE).await;
                // A change may have gone unheard meanwhile.
                for (.., method) in LISTS.iter().filter(|(_, key, _)| filter[key] == true) {
                    link.inbox.events.publish(Note::new(method, Value::Null));
                }
            }
        }));
        timeout(ACKNOWLEDGEMENT, heard.recv()).await.ok();
    }

    async fn hear_changes(&self) {
        if self.link.is_modern() {
            let changing = LISTS.iter().filter(|(list, ..)| self.server_info.capabilities[list]["listChanged"] == true);
            let filter: Object = changing.map(|(_, key, _)| ((*key).to_owned(), true.into())).collect();
            if !filter.is_empty() {
                self.listen(filter.into(), CancellationToken::new()).await;
            }
        } else if let Wire::Http(endpoint) = &self.link.wire {
            let (endpoint, retired) = (endpoint.clone(), self.link.inbox.retired.clone());
            tokio::spawn(retired.run_until_cancelled_owned(async move { endpoint.overhear().await }));
        }
    }
}

async fn greet(link: &Link) -> Result<ServerInfo, LinkError> {
    let hello = json!({ "protocolVersion": LEGACY_NEWEST, "capabilities": {}, "clientInfo": identity() });
    let refusal = match link.request(Ask { must_finish: true, ..Ask::new("initialize", hello) }).await {
        Ok(result) => {
            let result = Value::Object(result);
            let offered = &result["protocolVersion"];
            let version = LEGACY.iter().find(|known| offered == **known).ok_or_else(|| unknown_revision(offered))?;
            link.version.get_or_init(|| (*version).to_owned());
            link.notify(Note::new(note::INITIALIZED, Value::Null)).await;
            return Ok(ServerInfo::new(&result, &result["serverInfo"]));
        }
        Err(fault) if matches!(fault, LinkError::Lost(_)) || link.inbox.retired.is_cancelled() => return Err(fault),
        Err(refusal) => refusal,
    };
    link.version.get_or_init(|| MODERN.to_owned());
    let discover = Ask { must_finish: true, ..Ask::new("server/discover", Value::Null) };
    let result = Value::Object(link.request(discover).await.map_err(|_| refusal)?);
    let offered = &result["supportedVersions"];
    if !offered.as_array().is_some_and(|versions| versions.contains(&MODERN.into())) {
        return Err(unknown_revision(offered));
    }
    Ok(ServerInfo::new(&result, &result["_meta"][hop::SERVER]))
}

fn unknown_revision(offered: &Value) -> LinkError {
    LinkError::NotSent(format!("it offers MCP revision {offered}, and Belay speaks {} and {MODERN}", LEGACY.join(", ")))
}

impl ServerInfo {
    fn new(result: &Value, server: &Value) -> Self {
        let is_named = server["name"].is_string() && server["version"].is_string();
        Self {
            capabilities: result["capabilities"].clone(),
            server: if is_named { server.clone() } else { identity() },
            instructions: result["instructions"].as_str().map(str::to_owned),
        }
    }
}
