//! Finds the sessions that an agent which restarts may have to take up.
//!
//! Each unsettled step has an entry among the [attempts], and each approval has a record. So these name all such
//! sessions, however many others the ledger has.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::task::{Poll, ready};
use std::time::Duration;

use crate::base::id::SessionId;
use crate::base::limits::Limits;
use crate::base::principal::Principal;
use crate::base::time::Timestamp;
use crate::ledger::{Event, Link};
use crate::machine::{Awaited, Cx, Job, Machine, PollResult, RecordPages};
use crate::model::store::Page;
use crate::records::approval::{self, ApprovalRecord};
use crate::records::attempts::{self, EarlierAttempt};

/// How long after its last event a session is still worth taking up.
const RECENT: Duration = Duration::from_secs(3_600);

impl Machine<Vec<SessionId>> {
    /// Finds the agent's sessions that may have an approval, or were active in the last hour and may have an unsettled
    /// step, newest first. Any journal will do.
    pub fn recent_sessions(agent: Principal, limits: &Limits) -> Self {
        let phase = Phase::ReadingAttempts(RecordPages::new(attempts::PREFIX));
        Self::new(
            Finding {
                agent,
                phase,
                named: BTreeSet::new(),
                with_approval: BTreeSet::new(),
                page: Awaited::default(),
                found: Vec::new(),
            },
            limits,
        )
    }
}

struct Finding {
    agent: Principal,
    phase: Phase,
    /// The sessions that records name, and that are still to be looked at.
    named: BTreeSet<SessionId>,
    /// Those with an approval that has not expired. They count however long they have been idle.
    with_approval: BTreeSet<SessionId>,
    page: Awaited<Page>,
    /// Each with the time of its last link.
    found: Vec<(Timestamp, SessionId)>,
}

enum Phase {
    ReadingAttempts(RecordPages),
    ReadingApprovals(RecordPages),
    Choosing,
    ReadingFirstLink(SessionId),
    /// With how many links come before it.
    ReadingLastLink(SessionId, u64),
}

impl Job for Finding {
    type Output = Vec<SessionId>;

    /// A session whose links cannot be read is skipped, so that it hides no other.
    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<Vec<SessionId>> {
        loop {
            self.phase = match &mut self.phase {
                Phase::ReadingAttempts(pages) => {
                    while let Some(slots) = ready!(pages.next::<Vec<EarlierAttempt>>(cx))? {
                        let attempts = slots.into_iter().filter_map(|slot| slot.value).flatten();
                        self.named.extend(attempts.map(|attempt| attempt.by.session));
                    }
                    Phase::ReadingApprovals(RecordPages::new(approval::PREFIX))
                }
                Phase::ReadingApprovals(pages) => {
                    while let Some(slots) = ready!(pages.next::<ApprovalRecord>(cx))? {
                        let approvals = slots.into_iter().filter_map(|slot| Some(slot.value?.approval));
                        let own =
                            approvals.filter(|it| it.initiated_by == self.agent.name() && cx.now < it.plan.expires_at);
                        self.with_approval.extend(own.map(|approval| approval.session));
                    }
                    self.named.extend(self.with_approval.iter().cloned());
                    Phase::Choosing
                }
                Phase::Choosing => match self.named.pop_first() {
                    Some(session) => Phase::ReadingFirstLink(session),
                    None => {
                        self.found.sort_by_key(|(at, _)| Reverse(*at));
                        return Poll::Ready(Ok(self.found.drain(..).map(|(_, session)| session).collect()));
                    }
                },
                Phase::ReadingFirstLink(session) => {
                    let page = ready!(self.page.poll(cx, |cx| cx.events(session, 0, 1)));
                    if is_started_by(&self.agent, &page) {
                        Phase::ReadingLastLink(session.clone(), page.head.count.saturating_sub(1))
                    } else {
                        Phase::Choosing
                    }
                }
                Phase::ReadingLastLink(session, before) => {
                    let page = ready!(self.page.poll(cx, |cx| cx.events(session, *before, 1)));
                    // With no readable end it counts as recent, so that reading it reports the damage.
                    let at = page.events.first().and_then(|line| Timestamp::parse(Link::parse(line).ok()?.at));
                    let at = at.unwrap_or(cx.now);
                    if cx.now < at.plus(RECENT) || self.with_approval.contains(session) {
                        self.found.push((at, session.clone()));
                    }
                    Phase::Choosing
                }
            };
        }
    }
}

fn is_started_by(agent: &Principal, page: &Page) -> bool {
    let first = page.events.first().and_then(|line| Link::parse(line).ok()?.events.first()?.entry().ok()?);
    let Some(Event::SessionStarted(started)) = first.map(|entry| entry.event) else { return false };
    started.identity.initiated_by == agent.name()
        && started.identity.on_behalf_of.as_deref() == agent.person()
        && started.scope.as_deref() == agent.scope()
}
