//! Finds steps across sessions.
//!
//! A step's status depends on the events after it, so each session that may have a step on the page is read whole.

use std::collections::{BTreeMap, BTreeSet};
use std::task::{Poll, ready};

use serde::Serialize;

use super::active::{Candidate, Candidates};
use super::text::{LinkSearch, Needle};
use super::{Found, PageBuilder, Position, Query};
use crate::base::error::Error;
use crate::base::id::SessionId;
use crate::base::identity::Identity;
use crate::base::limits::Limits;
use crate::ledger::{Entry, Event, Link};
use crate::machine::{Cx, Job, LinkPages, Machine, PollResult, from_fn};
use crate::ops::inspect::LoggedStep;
use crate::session::recorded_step::RecordedStep;

/// A step, with the session that it belongs to.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FoundStep {
    /// The session.
    pub session: SessionId,
    /// Its agent.
    pub initiated_by: String,
    /// The person that the agent works for.
    pub on_behalf_of: Option<String>,
    /// Its scope.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<String>,
    /// The step.
    #[serde(flatten)]
    pub step: LoggedStep,
}

impl Machine<Found<FoundStep>> {
    /// Finds one page of steps, in any session. Any journal will do.
    pub fn find_steps(query: Query, limits: &Limits) -> Self {
        let mut job = FindingSteps::new(query);
        Self::new(from_fn(move |cx| job.as_mut().map_err(|error| error.clone())?.run(cx)), limits)
    }
}

struct FindingSteps {
    query: Query,
    needle: Option<Needle>,
    page: PageBuilder<FoundStep>,
    candidates: Candidates,
    visited: BTreeSet<SessionId>,
    current: Option<SessionSteps>,
}

/// The steps of one session that may be wanted, as far as it has been read.
struct SessionSteps {
    session: SessionId,
    links: LinkPages,
    identity: Identity,
    last_step: u64,
    steps: BTreeMap<u64, RecordedStep>,
    search: Option<LinkSearch>,
    with_text: BTreeSet<u64>,
}

impl FindingSteps {
    fn new(query: Query) -> Result<Self, Error> {
        let page = PageBuilder::new(&query)?;
        let candidates = Candidates::new(page.since);
        Ok(Self { needle: query.needle()?, query, page, candidates, visited: BTreeSet::new(), current: None })
    }

    fn read_current(&mut self, cx: &mut Cx<'_>) -> PollResult<()> {
        let Some(current) = &mut self.current else { return Poll::Ready(Ok(())) };
        loop {
            if let Some((search, needle)) = current.search.as_mut().zip(self.needle.as_ref()) {
                ready!(search.run(cx, needle, None));
                current.with_text.extend(search.findings.steps.iter().flatten());
                current.search = None;
            }
            let Some((link, line)) = ready!(current.links.next(cx))? else { return Poll::Ready(Ok(())) };
            let mut has_wanted_step = false;
            for Entry { step, event } in link.entries {
                match (step, event) {
                    (None, Event::SessionStarted(started)) => current.identity = started.identity,
                    (None, _) => {}
                    (Some(step), event) => {
                        if step > current.last_step && self.page.has_room_at(&position(&current.session, step, link.at))
                        {
                            current.steps.insert(step, RecordedStep::new(step, link.at));
                        }
                        current.last_step = current.last_step.max(step);
                        let Some(recorded) = current.steps.get_mut(&step) else { continue };
                        recorded.apply(event, link.at);
                        has_wanted_step |= self.query.wants_tool(&recorded.tool) && !current.with_text.contains(&step);
                    }
                }
            }
            if !self.query.wants_agent(cx, &current.identity.initiated_by, current.identity.scope.as_deref()) {
                current.steps.clear();
                return Poll::Ready(Ok(()));
            }
            if let Some(needle) = self.needle.as_ref().filter(|_| has_wanted_step) {
                current.search = Link::parse(&line).ok().map(|link| LinkSearch::new(&link, needle));
            }
        }
    }

    fn add_steps(&mut self, SessionSteps { session, identity, steps, with_text, .. }: SessionSteps) {
        for (step, recorded) in steps {
            let has_status = self.query.status.is_none_or(|wanted| wanted == recorded.status);
            let has_text = self.needle.is_none() || with_text.contains(&step);
            if has_status && has_text && self.query.wants_tool(&recorded.tool) {
                let position = position(&session, step, recorded.at);
                let found = FoundStep {
                    session: session.clone(),
                    initiated_by: identity.initiated_by.clone(),
                    on_behalf_of: identity.on_behalf_of.clone(),
                    scope: identity.scope.clone(),
                    step: recorded.into(),
                };
                self.page.add(position, found);
            }
        }
    }
}

impl Job for FindingSteps {
    type Output = Found<FoundStep>;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<Self::Output> {
        loop {
            ready!(self.read_current(cx))?;
            if let Some(read) = self.current.take() {
                self.add_steps(read);
            }
            let session = match ready!(self.candidates.next(cx))? {
                Some(Candidate::Indexed(activity)) if self.page.ends_before(activity.at) => break,
                Some(Candidate::Indexed(activity))
                    if !self.query.wants_agent(cx, &activity.agent, activity.scope.as_deref()) =>
                {
                    continue;
                }
                Some(Candidate::Indexed(activity)) => activity.session,
                Some(Candidate::Listed(session)) => session,
                None => break,
            };
            self.current = self.visited.insert(session.clone()).then(|| SessionSteps {
                links: LinkPages::new(session.clone()),
                session,
                identity: Identity::default(),
                last_step: 0,
                steps: BTreeMap::new(),
                search: None,
                with_text: BTreeSet::new(),
            });
        }
        Poll::Ready(Ok(self.page.finish()))
    }
}

fn position(session: &SessionId, step: u64, at: crate::base::time::Timestamp) -> Position {
    (at, format!("{session}.{step:020}"))
}
