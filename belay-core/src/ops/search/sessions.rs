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
    /// Its scope.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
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

    fn add(&mut self, cx: &Cx<'_>, found: FoundSession) {
        if self.query.wants_agent(cx, &found.initiated_by, found.scope.as_deref()) {
            self.page.add((found.started_at, found.id.to_string()), found);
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
                    let initiated_by = started.identity.initiated_by;
                    self.add(cx, FoundSession { id: session, initiated_by, scope: started.scope, started_at: link.at });
                }
            }
            match ready!(self.candidates.next(cx))? {
                Some(Candidate::Indexed(activity)) if self.page.ends_before(activity.at) => break,
                Some(Candidate::Indexed(activity)) if activity.starts => self.add(
                    cx,
                    FoundSession {
                        id: activity.session,
                        initiated_by: activity.agent,
                        scope: activity.scope,
                        started_at: activity.at,
                    },
                ),
                Some(Candidate::Indexed(_)) => {}
                Some(Candidate::Listed(session)) => self.unindexed = Some(session),
                None => break,
            }
        }
        Poll::Ready(Ok(self.page.finish()))
    }
}
