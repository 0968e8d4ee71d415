//! Finds what has happened in all sessions since a cursor.
//!
//! A store has no order across sessions, and a commit may land well after its time. So a cursor has a time, its *floor*,
//! and a position in each session that has been active since. One *pass* reads the [index of activity](activity) from the
//! floor on, and each session in it from its position. The floor stays a [margin](MARGIN) behind the present.

mod cursor;
mod event;
mod reader;

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::task::{Poll, ready};

pub use self::cursor::Cursor;
use self::cursor::MARGIN;
pub use self::event::{Event, EventKind};
use self::reader::SessionReader;
use super::Query;
use crate::base::error::{Code, Error};
use crate::base::id::SessionId;
use crate::base::limits::Limits;
use crate::base::time::Timestamp;
use crate::machine::activity::{self, Activity};
use crate::machine::{Cx, Job, Machine, PollResult, RecordPages};

/// A pass ends early once it has found this many events.
const BATCH_EVENTS: usize = 1_000;

/// What one pass over the ledger has found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// The events. Those of one session are in order.
    pub events: Vec<Event>,
    /// Where the watch is once all of them are delivered.
    pub cursor: Cursor,
    /// The pass ended early, so another should follow at once.
    pub has_more: bool,
}

impl Query {
    /// Returns the cursor of a new watch: at the time of [`Query::since`], or else at `now`.
    pub fn first_cursor(&self, now: Timestamp) -> Cursor {
        Cursor::since(if self.since == Timestamp::default() { now } else { self.since })
    }

    fn check_for_watch(&self) -> Result<(), Error> {
        if self.text.is_none() && self.until.is_none() && self.after.is_none() {
            return Ok(());
        }
        Err(Error::new(Code::InvalidRequest, "a watch has no text, end or pages; leave those out of its query"))
    }

    fn wants_event(&self, kind: &EventKind) -> bool {
        let has_status = |wanted| matches!(kind, EventKind::StepFinished { status, .. } if *status == wanted);
        let has_tool = self.tool.is_none() || kind.tool().is_some_and(|tool| self.wants_tool(tool));
        matches!(kind, EventKind::Unreadable { .. }) || (has_tool && self.status.is_none_or(has_status))
    }
}

impl Machine<Batch> {
    /// Makes one pass for a watch. Any journal will do.
    ///
    /// `hints` are the sessions that are known to have news. With them the pass reads no other session that the cursor
    /// has, so a pass without them has to follow now and then.
    pub fn watch(query: Query, cursor: Cursor, hints: Option<BTreeSet<SessionId>>, limits: &Limits) -> Self {
        let pass = Pass {
            index: RecordPages::new(activity::PREFIX).after(activity::key_before(cursor.floor)),
            query,
            cursor,
            hints,
            began: None,
            unread: VecDeque::new(),
            visited: BTreeSet::new(),
            current: None,
            events: Vec::new(),
        };
        Self::new(pass, limits)
    }
}

struct Pass {
    query: Query,
    cursor: Cursor,
    hints: Option<BTreeSet<SessionId>>,
    began: Option<Timestamp>,
    index: RecordPages,
    /// Entries of the index, each with the number of links before its commit.
    unread: VecDeque<(u64, Activity)>,
    visited: BTreeSet<SessionId>,
    current: Option<SessionReader>,
    events: Vec<Event>,
}

impl Job for Pass {
    type Output = Batch;

    fn run(&mut self, cx: &mut Cx<'_>) -> PollResult<Batch> {
        self.query.check_for_watch()?;
        let safe_floor = self.began.get_or_insert(cx.now).minus(MARGIN);
        loop {
            if let Some(reader) = &mut self.current {
                while !reader.is_at_end && self.events.len() < BATCH_EVENTS {
                    let found = ready!(reader.next(cx, self.cursor.floor));
                    let is_wanted =
                        |event: &Event| self.cursor.since <= event.at && self.query.wants_event(&event.kind);
                    self.events.extend(found.into_iter().filter(is_wanted));
                }
                self.cursor.sessions.insert(reader.activity.session.clone(), reader.place);
                if self.events.len() >= BATCH_EVENTS {
                    let floor = safe_floor.min(reader.activity.at);
                    return Poll::Ready(Ok(self.finish(floor, true)));
                }
                self.current = None;
            }
            if let Some((links, activity)) = self.unread.pop_front() {
                self.visit(cx, links, activity);
                continue;
            }
            let Some(slots) = ready!(self.index.next::<Activity>(cx))? else {
                return Poll::Ready(Ok(self.finish(safe_floor, false)));
            };
            self.unread.extend(slots.into_iter().filter_map(|slot| activity::links_before(slot.key()).zip(slot.value)));
        }
    }
}

impl Pass {
    fn visit(&mut self, cx: &Cx<'_>, links: u64, activity: Activity) {
        if !self.query.wants_agent(cx, &activity.agent, activity.scope.as_deref()) {
            return;
        }
        let session = &activity.session;
        let mut known = self.cursor.sessions.get_mut(session);
        if let Some(place) = &mut known {
            place.active_at = place.active_at.max(activity.at);
        }
        let may_have_news = known.is_none() || self.hints.as_ref().is_none_or(|hints| hints.contains(session));
        if may_have_news && self.visited.insert(session.clone()) {
            self.current = Some(SessionReader::new(activity, known.copied(), links));
        }
    }

    fn finish(&mut self, floor: Timestamp, has_more: bool) -> Batch {
        if self.hints.is_none() {
            self.cursor.raise_floor(floor);
        }
        Batch { events: mem::take(&mut self.events), cursor: self.cursor.clone(), has_more }
    }
}
