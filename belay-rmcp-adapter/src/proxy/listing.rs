//! Makes sure that the governor has checked each listing of tools before a client gets it, and that it checks again
//! when the tools may have changed.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use belay::exact::Json;
use belay::{Code, Error};
use futures_util::future::join_all;
use rmcp::ErrorData;
use rmcp::model::ErrorCode;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::time::{Instant, sleep};

use super::callers::Sender;
use super::named::Member;
use super::relay::{CheckedListing, Relay, Serving};
use crate::protocol::{LISTS, Notification, Object, lock, notification};
use crate::upstream::{ServerTools, Upstream};

/// A server that announces changes without end has its tools checked no more often than this.
const CHECK_PAUSE: Duration = Duration::from_millis(100);
const CHECK_TRIES: usize = 3;
/// How long a shared proxy caches a listing, unless the server announces a change.
const SHARED_LISTING_TTL: Duration = Duration::from_secs(10);

impl Relay {
    pub(super) async fn list_tools(&self, params: &Object, sender: &Sender) -> Result<Object, ErrorData> {
        if params.get("cursor").is_some_and(|cursor| !cursor.is_null() && cursor != "") {
            return Err(ErrorData::invalid_params("all tools are on one page; ask again without a cursor", None));
        }
        let failed = |error: Error| match error.code() {
            Code::AuthenticationFailed => ErrorData::new(ErrorCode(-32001), error.to_string(), None),
            _ => ErrorData::internal_error(self.client_message(&error), None),
        };
        self.callers.admit(sender).map_err(failed)?;
        let served = self.served_tools().await.map_err(failed)?;
        let governed = self.callers.tools(sender).await.map_err(failed)?;
        Ok(Object::from_iter([("tools", self.names.list(served.iter(), &governed))]))
    }

    async fn served_tools(&self) -> Result<Arc<ServerTools>, Error> {
        let mut checked = self.checked.lock().await;
        let last = lock(&self.last).clone().filter(|_| self.callers.is_shared());
        match last {
            Some((at, tools)) if at.elapsed() < SHARED_LISTING_TTL => Ok(tools),
            // If the server is down, the stale listing is served, so that the tools of other transports stay available.
            Some((_, tools)) => {
                *lock(&self.last) = Some((Instant::now(), tools.clone()));
                Ok(self.check_tools(&mut checked).await.map_or(tools, |checked| checked.tools))
            }
            None => Ok(self.check_tools(&mut checked).await?.tools),
        }
    }

    /// Makes sure that a tool's server runs, and that the governor has seen the tools that it has now.
    pub(super) async fn ready(&self, tool: &str) -> Result<(), Error> {
        match self.servers.split(tool) {
            Some((member, _)) if member.name.is_some() => return self.ready_named(member).await,
            None if self.servers.has_names() => return Ok(()),
            _ => {}
        }
        // The lock is fair, so calls reach the governor in the order of their arrival.
        let mut checked = self.checked.lock().await;
        if let Some(upstream) = self.servers.unnamed() {
            upstream.ensure_connected().await?;
        }
        if !checked.as_ref().is_some_and(|checked| self.is_current(checked)) {
            Box::pin(self.check_tools(&mut checked)).await?;
        }
        Ok(())
    }

    /// The lock may be held for a slow server, so it is taken only if this one's tools may have changed. The governor
    /// asks for a first listing by itself.
    async fn ready_named(&self, member: &Member) -> Result<(), Error> {
        member.upstream.ensure_connected().await?;
        let has_changed = || member.upstream.listing().number > 0 && is_stale(&member.upstream);
        if has_changed() {
            let mut checked = self.checked.lock().await;
            if has_changed() {
                Box::pin(self.check_tools(&mut checked)).await?;
            }
        }
        Ok(())
    }

    fn is_current(&self, checked: &CheckedListing) -> bool {
        self.servers.unnamed().is_none_or(|upstream| checked.changes == upstream.events().tool_changes())
    }

    /// Has the governor list the tools, and returns the same listing that the governor got.
    async fn check_tools(&self, checked: &mut Option<CheckedListing>) -> Result<CheckedListing, Error> {
        *checked = None;
        if let Some(upstream) = self.servers.unnamed() {
            upstream.ensure_connected().await?;
        }
        for _ in 0..CHECK_TRIES {
            let changes = self.servers.unnamed().map_or(0, |upstream| upstream.events().tool_changes());
            let before: Vec<_> = self.servers.iter().map(|member| member.upstream.listing().number).collect();
            self.callers.refresh_tools().await?;
            if let Some(tools) = self.listed_since(&before) {
                *lock(&self.last) = Some((Instant::now(), tools.clone()));
                return Ok(checked.insert(CheckedListing { changes, tools }).clone());
            }
        }
        let message = "the governor did not list the proxy's upstream once; give it that upstream as one transport";
        Err(Error::new(Code::InvalidRequest, message))
    }

    /// Joins the servers' listings. Returns `None` if a number rose by more than one: another task has then listed the
    /// tools too, and the listing may be that task's. A named server that is down has no new listing.
    fn listed_since(&self, before: &[u64]) -> Option<Arc<ServerTools>> {
        let mut tools = Vec::new();
        for (member, before) in self.servers.iter().zip(before) {
            let listing = member.upstream.listing();
            let is_left_out = member.name.is_some() && listing.number == *before;
            if listing.number != before + 1 && !is_left_out {
                return None;
            }
            if !self.servers.has_names() {
                return Some(listing.tools);
            }
            tools.extend(listing.tools.iter().map(|tool| member.qualify(tool.clone())));
        }
        Some(Arc::new(ServerTools::new(tools)))
    }

    /// Runs `serving`. Meanwhile, forwards the servers' unsolicited notifications, and rechecks their tools when they
    /// change.
    pub(super) async fn watch_during<T>(&self, serving: impl Future<Output = T>) -> T {
        let _serving = Serving(self);
        let tools_changed = tokio::sync::Notify::new();
        let subscribed: Vec<_> = self.servers.iter().map(|member| member.upstream.events().subscribe()).collect();
        let forwarding = async {
            join_all(subscribed.into_iter().map(|events| self.forward_events(events, &tools_changed))).await;
            std::future::pending::<Infallible>().await
        };
        let checking = async {
            loop {
                tools_changed.notified().await;
                if let Err(error) = self.check_announced().await {
                    tracing::warn!(%error, "the server's tools may have changed, and could not be checked");
                }
                self.announce(Notification::new(notification::TOOLS_CHANGED, Json::Null));
                sleep(CHECK_PAUSE).await;
            }
        };
        tokio::select! {
            served = serving => served,
            never = forwarding => match never {},
            never = checking => never,
        }
    }

    async fn forward_events(&self, mut events: Receiver<Notification>, tools_changed: &tokio::sync::Notify) {
        loop {
            match events.recv().await {
                Ok(event) if event.method == notification::TOOLS_CHANGED => tools_changed.notify_one(),
                Ok(event) => self.announce(event),
                Err(RecvError::Lagged(_)) => tools_changed.notify_one(),
                Err(RecvError::Closed) => return,
            }
        }
    }

    /// Checks the tools after a server announced a change.
    ///
    /// A server that has died is no reason for a check, or one that crashes at every listing would be restarted
    /// forever. The next tool call restarts and checks it.
    async fn check_announced(&self) -> Result<(), Error> {
        let mut checked = self.checked.lock().await;
        let is_current = checked.as_ref().is_some_and(|checked| self.is_current(checked));
        if self.servers.unnamed().is_some_and(|upstream| upstream.is_running() && !is_current)
            || self.servers.named().any(|member| member.upstream.is_running() && is_stale(&member.upstream))
        {
            self.check_tools(&mut checked).await?;
        }
        Ok(())
    }

    fn announce(&self, event: Notification) {
        if self.callers.access().is_some_and(|access| !access.may_receive(&event)) {
            return;
        }
        let list = LISTS.iter().find(|(.., method)| *method == event.method);
        if list.is_none_or(|(list, ..)| self.capabilities()[*list]["listChanged"] == true) {
            self.notifications.send(event).ok();
        }
    }
}

/// Says whether a server's tools may have changed since a governor last listed them.
fn is_stale(upstream: &Upstream) -> bool {
    upstream.listing().changes != upstream.events().tool_changes()
}
