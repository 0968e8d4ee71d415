//! Lists a store's sessions, and finds out whether an agent has had one.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::mem;
use std::task::{Poll, ready};

use crate::base::error::{Code, Error};
use crate::base::identity::Identity;

use crate::base::limits::Limits;
use crate::base::principal::Principal;
use crate::base::suggest;
use crate::ledger::{Event, Link};
use crate::machine::{Awaited, Cx, Machine, SessionPages, from_fn};
use crate::model::store::{Listed, Page};
use crate::records::halt;

/// How many other agents' names are kept, to suggest one.
const OTHERS_MAX: usize = 10_000;

impl Machine<Vec<Listed>> {
    /// Lists all sessions, the one written to last first. Any journal will do.
    pub fn sessions(limits: &Limits) -> Self {
        let mut listing = SessionListing::default();
        let mut identities = Identities::default();
        let mut visible = Vec::new();
        let job = from_fn(move |cx| {
            if cx.confinement().is_none() {
                return listing.run(cx).map(Ok);
            }
            while let Some((listed, _)) = ready!(identities.next(cx)) {
                visible.push(listed);
            }
            Poll::Ready(Ok(mem::take(&mut visible)))
        });
        Self::new(job, limits)
    }
}

impl Machine<()> {
    /// Fails, with the nearest name, unless a halt of `agent` covers the agent of some session. It
    /// reads the first event of each session until it finds one. Any journal will do.
    pub fn check_agent(agent: Principal, limits: &Limits) -> Self {
        let mut sessions = Identities::default();
        let mut others = BTreeSet::new();
        let job = from_fn(move |cx| {
            let name = agent.name();
            while let Some((_, identity)) = ready!(sessions.next(cx)) {
                if halt::names(name, &identity.initiated_by) {
                    return Poll::Ready(Ok(()));
                }
                if others.len() < OTHERS_MAX {
                    others.insert(identity.initiated_by);
                }
            }
            let remedy = match suggest::nearest(name, others.iter().map(String::as_str)) {
                Some(nearest) => format!("the nearest is `{nearest}`"),
                None => "check the name and the ledger".into(),
            };
            let message = format!("no agent called `{name}` has had a session; {remedy}");
            Poll::Ready(Err(Error::new(Code::SessionNotFound, message)))
        });
        Self::new(job, limits)
    }
}

#[derive(Default)]
struct SessionListing {
    pages: SessionPages,
    found: Vec<Listed>,
}

impl SessionListing {
    /// Returns the sessions, the one written to last first.
    fn run(&mut self, cx: &mut Cx<'_>) -> Poll<Vec<Listed>> {
        while let Some(page) = ready!(self.pages.next(cx)) {
            self.found.extend(page);
        }
        self.found.sort_by_key(|listed| Reverse(listed.updated));
        Poll::Ready(mem::take(&mut self.found))
    }
}

/// Reads who started each session that the job may see.
#[derive(Default)]
struct Identities {
    listing: SessionListing,
    /// The sessions that are still to be looked at, newest last.
    unread: Option<Vec<Listed>>,
    first_event: Awaited<Page>,
}

impl Identities {
    /// A session whose first event cannot be read is skipped, so that it hides no other.
    fn next(&mut self, cx: &mut Cx<'_>) -> Poll<Option<(Listed, Identity)>> {
        let unread = match &mut self.unread {
            Some(unread) => unread,
            None => self.unread.insert(ready!(self.listing.run(cx)).into_iter().rev().collect()),
        };
        while let Some(session) = unread.last().cloned() {
            let page = ready!(self.first_event.poll(cx, |cx| cx.events(&session.id, 0, 1)));
            unread.pop();
            let first = page.events.first().and_then(|line| Link::parse(line).ok()?.events.first()?.entry().ok()?);
            if let Some(Event::SessionStarted(started)) = first.map(|entry| entry.event)
                && cx.may_see(started.scope.as_deref())
            {
                return Poll::Ready(Some((session, started.identity)));
            }
        }
        Poll::Ready(None)
    }
}
