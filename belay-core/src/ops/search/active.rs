//! Lists the sessions that were active from some time on, by the [index](activity).
//!
//! A ledger of format 1 has sessions that the index lacks. A search that reaches back to those looks at every session.

use std::collections::VecDeque;
use std::task::{Poll, ready};
use std::time::Duration;

use crate::base::id::SessionId;
use crate::base::limits::Limits;
use crate::base::time::Timestamp;
use crate::machine::activity::{self, Activity};
use crate::machine::{Cx, Draft, Machine, PollResult, RecordPages, SessionPages, once};

/// Holds the time from which the index has all activity.
const COMPLETE_SINCE: &str = "active-since";
/// A session of format 1 is in the index from its next minute on.
const MINUTE: Duration = Duration::from_secs(60);

impl Machine<()> {
    /// Notes from when on the index of activity is complete, unless that is known. Run it once before a process starts
    /// a session. Without it, every search lists all sessions. Any journal will do.
    pub fn start_index(limits: &Limits) -> Self {
        let mut has_sessions = None;
        let mut sessions = SessionPages::default();
        let job = once(move |cx| {
            let slot = ready!(cx.record::<Timestamp>(COMPLETE_SINCE.into()))?;
            if slot.value.is_some() {
                return Poll::Ready(Ok(((), Draft::default())));
            }
            if has_sessions.is_none() {
                has_sessions = Some(ready!(sessions.next(cx)).is_some());
            }
            let since = if has_sessions == Some(true) { cx.now.plus(MINUTE) } else { Timestamp::default() };
            Poll::Ready(Ok(((), Draft::of_records([slot.put(&since, None, cx.entropy)]))))
        });
        Self::new(job, limits)
    }
}

pub(super) enum Candidate {
    Indexed(Activity),
    /// Nothing is known of it but that it was active.
    Listed(SessionId),
}

pub(super) struct Candidates {
    since: Timestamp,
    source: Option<Source>,
    unread: VecDeque<Candidate>,
}

enum Source {
    /// Oldest first.
    Index(RecordPages),
    Listing(SessionPages),
}

impl Candidates {
    pub(super) fn new(since: Timestamp) -> Self {
        Self { since, source: None, unread: VecDeque::new() }
    }

    /// A session may come more than once.
    pub(super) fn next(&mut self, cx: &mut Cx<'_>) -> PollResult<Option<Candidate>> {
        let source = match &mut self.source {
            Some(source) => source,
            None => {
                let complete_since = ready!(cx.record::<Timestamp>(COMPLETE_SINCE.into()))?.value;
                self.source.insert(if complete_since.is_some_and(|complete_since| complete_since <= self.since) {
                    Source::Index(RecordPages::new(activity::PREFIX).after(activity::key_before(self.since)))
                } else {
                    Source::Listing(SessionPages::default())
                })
            }
        };
        while self.unread.is_empty() {
            match source {
                Source::Index(pages) => {
                    let Some(slots) = ready!(pages.next(cx))? else { break };
                    self.unread.extend(slots.into_iter().filter_map(|slot| slot.value).map(Candidate::Indexed));
                }
                Source::Listing(pages) => {
                    let Some(page) = ready!(pages.next(cx)) else { break };
                    let active = page.into_iter().filter(|listed| self.since <= listed.updated);
                    self.unread.extend(active.map(|listed| Candidate::Listed(listed.id)));
                }
            }
        }
        Poll::Ready(Ok(self.unread.pop_front()))
    }
}
