//! Answers a client's requests from the server, whatever the client's transport and era.
//!
//! Only the methods named here are passed on: an unknown one might change something ungoverned.
//! The governor sees each listing of tools before a client does, and before the next call after the
//! tools may have changed.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use belay::{Code, Error};
use rmcp::ErrorData;
use rmcp::model::ErrorCode;
use serde_json::{Value, json};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{Mutex, broadcast};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Proxy;
use super::audience::Audience;
use super::declared::Names;
use crate::Upstream;
use crate::caller::{Caller, Checked, Logs};
use crate::protocol::{IDEMPOTENCY_KEY, LISTS, Level, Note, Object, hop, note, object};
use crate::upstream::{Ask, Greeting, identity};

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
/// A server that announces changes without end has its tools checked no more often than this.
const CHECK_PAUSE: Duration = Duration::from_millis(100);
const CHECK_TRIES: usize = 3;
const NOTES_MAX: usize = 256;

pub(super) struct Relay {
    pub(super) session: belay::Session,
    pub(super) upstream: Option<Upstream>,
    pub(super) names: Names,
    /// The server's, with only the capabilities that are relayed.
    pub(super) greeting: Greeting,
    pub(super) notes: broadcast::Sender<Note>,
    checked: Mutex<Option<Checked>>,
}

/// One request from a client.
pub(super) struct Incoming {
    pub(super) method: String,
    pub(super) params: Object,
    pub(super) meta: Object,
    pub(super) is_modern: bool,
    /// An integer in the arguments that parsing has rounded.
    pub(super) rounded: Option<String>,
    pub(super) cancelled: CancellationToken,
}

/// Where a front takes the notifications for its client.
pub(super) trait Outlet: Sync {
    /// Says whether the client is still there.
    fn send(&self, event: Note) -> impl Future<Output = bool> + Send;
}

impl Relay {
    pub(super) fn new(Proxy { session, upstream, plain_names }: Proxy) -> Arc<Self> {
        let own = || Greeting { capabilities: Value::Null, server: identity(), instructions: None };
        let mut greeting = upstream.as_ref().map_or_else(own, Upstream::greeting);
        let mut capabilities = json!({});
        for (name, flags) in CAPABILITIES {
            if let Some(offered) = greeting.capabilities[name].as_object() {
                let kept = offered.iter().filter(|(flag, on)| flags.contains(&flag.as_str()) && on.is_boolean());
                capabilities[name] = kept.map(|(flag, on)| (flag.clone(), on.clone())).collect();
            }
        }
        if capabilities["tools"].is_null() && (upstream.is_none() || session.contracts().tools().len() > 0) {
            capabilities["tools"] = json!({});
        }
        greeting.capabilities = capabilities;
        let names = Names::new(session.contracts(), plain_names);
        Arc::new(Self {
            session,
            upstream,
            names,
            greeting,
            notes: broadcast::Sender::new(NOTES_MAX),
            checked: None.into(),
        })
    }

    /// Answers a request. The notifications that belong to it go out before its answer, in order.
    pub(super) async fn answer(
        &self,
        request: Incoming,
        audience: &Audience,
        outlet: &impl Outlet,
    ) -> Result<Object, ErrorData> {
        let Incoming { method, params, meta, is_modern, rounded, cancelled } = request;
        let logs = match is_modern {
            true => Level::parse(meta.get(hop::LOG_LEVEL)).map_or(Logs::Off, Logs::From),
            false => audience.logs(),
        };
        let key = meta.get(IDEMPOTENCY_KEY).cloned();
        let (caller, mut heard) = Caller::new(meta, logs, cancelled.clone());
        let mut work = pin!(async {
            if method == "tools/call" {
                return self.call_tool(params, key, rounded, caller).await;
            }
            let work = timeout(DEADLINE, self.pass(&method, params, is_modern, &caller, audience));
            let late = || ErrorData::internal_error(format!("cancelled, or not answered within {DEADLINE:?}"), None);
            cancelled.run_until_cancelled(Box::pin(work)).await.and_then(Result::ok).ok_or_else(late)?
        });
        let tell = async |event| cancelled.is_cancelled() || outlet.send(event).await;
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

    async fn pass(
        &self,
        method: &str,
        params: Object,
        is_modern: bool,
        caller: &Caller,
        audience: &Audience,
    ) -> Result<Object, ErrorData> {
        let invalid = |flaw: String| ErrorData::invalid_params(flaw, None);
        let uri = || params.get("uri").and_then(Value::as_str).ok_or_else(|| invalid("`uri` must be text".to_owned()));
        let capabilities = &self.greeting.capabilities;
        let upstream = || self.upstream.as_ref().ok_or_else(|| not_found(method));
        match method {
            "tools/list" if params.get("cursor").is_some_and(|cursor| !cursor.is_null() && cursor != "") => {
                return Err(invalid("all tools are on one page; ask again without a cursor".to_owned()));
            }
            "tools/list" => {
                let failed = |error: Error| ErrorData::internal_error(error.to_string(), None);
                let mut checked = self.checked.lock().await;
                let checked = self.check_tools(&mut checked).await.map_err(failed)?;
                let listed = self.names.list(checked.tools.iter(), &self.session.tools().await.map_err(failed)?);
                return Ok(Object::from_iter([("tools".to_owned(), listed.into())]));
            }
            _ if READS.contains(&method) => {
                let ask = Ask { caller: Some(caller), ..Ask::new(method, params.into()) };
                return Ok(upstream()?.request(ask).await?);
            }
            _ if is_modern => return Err(not_found(method)),
            "ping" => {}
            "logging/setLevel" if capabilities["logging"].is_object() => {
                let level = Level::parse(params.get("level"))
                    .ok_or_else(|| invalid(format!("`level` must be one of {}", Level::NAMES.join(", "))))?;
                upstream()?.set_level(level).await?;
                audience.set_level(level);
            }
            "resources/subscribe" if self.can_subscribe() => audience.follow(upstream()?, uri()?).await?,
            "resources/unsubscribe" if self.can_subscribe() => audience.unfollow(uri()?),
            _ => return Err(not_found(method)),
        }
        Ok(Object::new())
    }

    /// Finds the server's own entry for a tool.
    pub(super) fn served(&self, tool: &str) -> Option<Value> {
        self.upstream.as_ref()?.listing().tools.iter().find(|listed| listed["name"] == tool).cloned()
    }

    pub(super) fn can_subscribe(&self) -> bool {
        self.greeting.capabilities["resources"]["subscribe"] == true
    }

    /// Makes sure that the server runs, and that the governor has seen the tools that it has now.
    pub(super) async fn ready(&self) -> Result<Checked, Error> {
        // The lock is fair, so calls reach the governor in the order of their arrival.
        let mut checked = self.checked.lock().await;
        if let Some(upstream) = &self.upstream {
            upstream.revive().await?;
        }
        match checked.as_ref().filter(|checked| self.is_current(checked)) {
            Some(checked) => Ok(checked.clone()),
            None => Box::pin(self.check_tools(&mut checked)).await,
        }
    }

    fn is_current(&self, checked: &Checked) -> bool {
        self.upstream.as_ref().is_none_or(|upstream| checked.changes == upstream.events().tool_changes())
    }

    /// Has the governor list the tools, and returns that very listing.
    async fn check_tools(&self, checked: &mut Option<Checked>) -> Result<Checked, Error> {
        *checked = None;
        let Some(upstream) = &self.upstream else {
            self.session.refresh_tools().await?;
            return Ok(checked.insert(Checked { changes: 0, tools: Arc::default() }).clone());
        };
        upstream.revive().await?;
        for _ in 0..CHECK_TRIES {
            let (changes, before) = (upstream.events().tool_changes(), upstream.listing().number);
            self.session.refresh_tools().await?;
            let listing = upstream.listing();
            // If someone else listed the tools meanwhile, the listing at hand may be theirs.
            if listing.number == before + 1 {
                return Ok(checked.insert(Checked { changes, tools: listing.tools }).clone());
            }
        }
        let message = "the governor did not list the proxy's upstream once; give it that upstream as one transport";
        Err(Error::new(Code::InvalidRequest, message))
    }

    /// Passes on what the server says unasked, for as long as `serving` lasts.
    pub(super) async fn watch_during<T>(&self, serving: impl Future<Output = T>) -> T {
        let Some(upstream) = &self.upstream else { return serving.await };
        let tools_changed = tokio::sync::Notify::new();
        let mut events = upstream.events().subscribe();
        let forwarding = async {
            loop {
                match events.recv().await {
                    Ok(event) if event.method == note::TOOLS_CHANGED => tools_changed.notify_one(),
                    Ok(event) => self.announce(event),
                    Err(RecvError::Lagged(_)) => tools_changed.notify_one(),
                    Err(RecvError::Closed) => return std::future::pending::<Infallible>().await,
                }
            }
        };
        let checking = async {
            loop {
                tools_changed.notified().await;
                if let Err(error) = self.check_announced().await {
                    tracing::warn!(%error, "the server's tools may have changed, and could not be checked");
                }
                self.announce(Note::new(note::TOOLS_CHANGED, Value::Null));
                sleep(CHECK_PAUSE).await;
            }
        };
        tokio::select! {
            served = serving => served,
            never = forwarding => match never {},
            never = checking => never,
        }
    }

    /// A server that has died since is left alone, or one that dies at every listing would be
    /// started without end. The next call checks its successor.
    async fn check_announced(&self) -> Result<(), Error> {
        let mut checked = self.checked.lock().await;
        if self.upstream.as_ref().is_some_and(Upstream::is_running)
            && !checked.as_ref().is_some_and(|checked| self.is_current(checked))
        {
            self.check_tools(&mut checked).await?;
        }
        Ok(())
    }

    fn announce(&self, event: Note) {
        let list = LISTS.iter().find(|(.., method)| *method == event.method);
        if list.is_none_or(|(list, ..)| self.greeting.capabilities[list]["listChanged"] == true) {
            self.notes.send(event).ok();
        }
    }

    /// Returns what `initialize` and `server/discover` have in common.
    pub(super) fn introduction(&self) -> Object {
        let Greeting { capabilities, instructions, .. } = &self.greeting;
        let mut introduction = object(json!({ "capabilities": capabilities }));
        introduction.extend(instructions.clone().map(|text| ("instructions".to_owned(), text.into())));
        introduction
    }
}

fn not_found(method: &str) -> ErrorData {
    ErrorData::new(ErrorCode::METHOD_NOT_FOUND, format!("Belay does not relay `{method}`"), None)
}
