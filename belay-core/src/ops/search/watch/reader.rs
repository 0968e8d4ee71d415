//! Reads one session's events for a watch, from the middle of its chain.

use std::task::{Poll, ready};

use super::cursor::Place;
use super::{Event, EventKind};
use crate::base::error::Error;
use crate::base::time::Timestamp;
use crate::ledger::Link;
use crate::machine::activity::{self, Activity};
use crate::machine::{Awaited, Cx, LINKS_PER_PAGE, read_link};
use crate::model::store::{Head, Page};

pub(super) struct SessionReader {
    /// The entry of the index that has led to the session.
    pub(super) activity: Activity,
    pub(super) place: Place,
    pub(super) is_at_end: bool,
    /// The cursor does not have the session, so `place` is only where its entry points.
    is_seeking: bool,
    page: Awaited<Page>,
}

impl SessionReader {
    /// `known` is the session's place in the cursor, and `links` is where its entry points.
    pub(super) fn new(activity: Activity, known: Option<Place>, links: u64) -> Self {
        let place = known.unwrap_or(Place { links, events: 0, active_at: activity.at });
        Self { activity, place, is_at_end: false, is_seeking: known.is_none(), page: Awaited::default() }
    }

    /// Returns the events of the next page of links.
    pub(super) fn next(&mut self, cx: &mut Cx<'_>, floor: Timestamp) -> Poll<Vec<Event>> {
        ready!(self.seek(cx, floor));
        let page = ready!(self.page.poll(cx, |cx| cx.events(&self.activity.session, self.place.links, LINKS_PER_PAGE)));
        let mut found = Vec::new();
        // One damaged session must not hold up the events of all the others.
        if let Err(error) = self.read_page(&page, &mut found) {
            let kind = EventKind::Unreadable { detail: error.to_string() };
            found.push(self.event((self.place.links + 1, self.place.events), cx.now, kind));
            self.place = Place { links: page.head.count, events: 0, ..self.place };
        }
        // A session that has been pruned has no links.
        self.is_at_end = self.place.links >= page.head.count || page.events.is_empty();
        Poll::Ready(found)
    }

    /// Goes back over the links of a new session that are above the floor. The pass may have missed an earlier entry,
    /// because that landed after its page of the index was read, or was dated by a clock that is ahead.
    fn seek(&mut self, cx: &mut Cx<'_>, floor: Timestamp) -> Poll<()> {
        while self.is_seeking && self.place.links > 0 {
            let page = ready!(self.page.poll(cx, |cx| cx.events(&self.activity.session, self.place.links - 1, 1)));
            let at = page.events.first().and_then(|line| Timestamp::parse(Link::parse(line).ok()?.at));
            if at.is_none_or(|at| activity::minute(at) < activity::minute(floor)) {
                break;
            }
            self.place.links -= 1;
        }
        self.is_seeking = false;
        Poll::Ready(())
    }

    fn read_page(&mut self, page: &Page, found: &mut Vec<Event>) -> Result<(), Error> {
        let Some(first) = page.events.first() else { return Ok(()) };
        let session = self.activity.session.clone();
        let hash = Link::parse(first).map_err(Error::integrity)?.prev_hash().unwrap_or_default();
        let mut head = Head { count: self.place.links, hash };
        for line in &page.events {
            let link = read_link(&session, head, line)?;
            head = link.head;
            if head.count == page.head.count && head != page.head {
                return Err(Error::integrity(format_args!("session {session} does not end where its last commit did")));
            }
            let kinds = EventKind::of_link(link.entries).into_iter().enumerate().skip(self.place.events);
            found.extend(kinds.map(|(index, kind)| self.event((head.count, index), link.at, kind)));
            self.place = Place { links: head.count, events: 0, active_at: self.place.active_at.max(link.at) };
        }
        Ok(())
    }

    fn event(&self, position: (u64, usize), at: Timestamp, kind: EventKind) -> Event {
        let Activity { agent, scope, session, .. } = &self.activity;
        Event { session: session.clone(), position, initiated_by: agent.clone(), scope: scope.clone(), at, kind }
    }
}
