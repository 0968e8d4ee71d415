//! Finds sessions by when they started, and by their agent.

use std::task::{Poll, ready};

use serde::Serialize;

use super::active::{Candidate, Candidates};
use super::{Found, PageBuilder, Query};
use crate::base::error::{Code, Error};
use crate::base::id::SessionId;
use crate::base::limits::Limits;
use crate::base::time::Timestamp;
use crate::ledger::Event;
use crate::machine::{Awaited, Cx, Job, Machine, PollResult, from_fn, read_link};
use crate::model::store::{Head, Page};

/// A session, as a search finds it.
#[derive(Clone, Debug, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct FoundSession {
    /// The session.
    pub id: SessionId,
    /// Its agent.
    pub initiated_by: String,
    /// When it started.
    pub started_at: Timestamp,
}

impl Machine<Found<FoundSession>> {
    /// Finds one page of sessions. The query may give times and an agent. Any journal will do.
    pub fn find_sessions(query: Query, limits: &Limits) -> Self {
        let mut job = FindingSessions::new(query);
        Self::new(from_fn(move |cx| job.as_mut().map_err(|error| error.clone())?.run(cx)), limits)
    }
}

struct FindingSessions {
    query: Query,
    page: PageBuilder<FoundSession>,
    candidates: Candidates,
    /// A session whose start has to be read from its first link.
    unindexed: Option<SessionId>,
    first_link: Awaited<Page>,
}

impl FindingSessions {
    fn new(query: Query) -> Result<Self, Error> {
        if query.tool.is_some() || query.status.is_some() || query.text.is_some() {
            let message = "a session has no tool, status or text; search for steps, which name their sessions";
            return Err(Error::new(Code::InvalidRequest, message));
        }
        let page = PageBuilder::new(&query)?;
        Ok(Self {
            candidates: Candidates::new(page.since),
            query,
            page,
            unindexed: None,
            first_link: Awaited::default(),
        })
    }

    fn add(&mut self, id: SessionId, initiated_by: String, started_at: Timestamp) {
        if self.query.wants_agent(&initiated_by) {
            self.page.add((started_at, id.to_string()), FoundSession { id, initiated_by, started_at });
        }
    }
}

impl Job for FindingSessions {
    type Output = Found<FoundSession>;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<Self::Output> {
        loop {
            if let Some(session) = self.unindexed.clone() {
                let page = ready!(self.first_link.poll(cx, |cx| cx.events(&session, 0, 1)));
                self.unindexed = None;
                let link = page.events.first().map(|line| read_link(&session, Head::default(), line)).transpose()?;
                if let Some(link) = link
                    && let Some(Event::SessionStarted(started)) =
                        link.entries.into_iter().next().map(|entry| entry.event)
                {
                    self.add(session, started.identity.initiated_by, link.at);
                }
            }
            match ready!(self.candidates.next(cx))? {
                Some(Candidate::Indexed(activity)) if self.page.ends_before(activity.at) => break,
                Some(Candidate::Indexed(activity)) if activity.starts => {
                    self.add(activity.session, activity.agent, activity.at)
                }
                Some(Candidate::Indexed(_)) => {}
                Some(Candidate::Listed(session)) => self.unindexed = Some(session),
                None => break,
            }
        }
        Poll::Ready(Ok(self.page.finish()))
    }
}
