//! Following what happens in a ledger, in whichever process.
//!
//! ```
//! use belay::search::Query;
//! use belay::watch::EventKind;
//! use belay::{Call, Governor, Principal, Tools, Value, json};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), belay::Error> {
//! let tools = Tools::new().read("find_invoice", |_: Value| async { Ok("paid") });
//! let governor = Governor::builder().transport(tools).build()?;
//! let mut watch = governor.operator(Principal::new("dana")?).watch(Query::new().tool("find_invoice"), None);
//!
//! let session = governor.start(Principal::new("support-bot")?).await?;
//! session.govern(Call::new("find_invoice", json!({ "id": 4711 }))).await?;
//!
//! assert!(matches!(watch.next().await?.kind, EventKind::StepFinished { step: 1, .. }));
//! let saved = watch.cursor().to_string(); // A later watch goes on from here.
//! # Ok(())
//! # }
//! ```

use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::time::Duration;

use belay_core::search::Query;
pub use belay_core::watch::{Cursor, Event, EventKind};
use belay_core::{Error, Machine, SessionId};
use futures_util::{FutureExt as _, Stream, StreamExt as _, stream};
use tokio::time::{Instant, sleep_until, timeout_at};

use crate::Operator;
use crate::news::Listener;
use crate::store::Notification;

/// How often all active sessions are read, for the commits that no notification tells of.
const POLL: Duration = Duration::from_secs(1);
/// A pass is followed by a rest of this many times its length, so that a watch leaves a busy store to the calls.
const REST_FACTOR: u32 = 4;
/// Past this many hints, it is as quick to read all active sessions.
const HINTS_MAX: usize = 1_000;

/// The events of the sessions that a query matches, as they happen.
///
/// The events of one session come in order, and none is lost. One can come twice only if the store was down while it was
/// being recorded. An event of this governor comes at once. So does an approval or a rewind of another process, if the
/// store [notifies](crate::Store::listen). Any other takes up to a second, or longer if the store is very busy.
#[must_use = "a watch does nothing until it is asked for events"]
pub struct Watch {
    operator: Operator,
    query: Query,
    /// Just past the last event that was returned.
    cursor: Cursor,
    /// The events that are still to be returned, and the cursor that follows the last of them.
    batch: Option<(VecDeque<Event>, Cursor)>,
    listener: Option<Listener>,
    hints: BTreeSet<SessionId>,
    /// When to read all active sessions again.
    poll_at: Instant,
    /// No pass begins before then.
    rest_until: Instant,
}

impl Operator {
    /// Follows the events that match a query's agent, scope, tool and status. With a `cursor` it goes on where an earlier
    /// watch with that query had got to. Without one it starts now, or at the query's [`since`](Query::since).
    pub fn watch(&self, query: Query, cursor: Option<Cursor>) -> Watch {
        let now = Instant::now();
        Watch {
            cursor: cursor.unwrap_or_else(|| query.first_cursor(self.host.now())),
            operator: self.clone(),
            query,
            batch: None,
            listener: None,
            hints: BTreeSet::new(),
            poll_at: now,
            rest_until: now,
        }
    }
}

impl Watch {
    /// Waits for the next event. If the future is dropped, no event is lost.
    ///
    /// # Errors
    /// If the query has a text or an end, or the store fails. The watch can be asked again, and then waits a second.
    pub async fn next(&mut self) -> Result<Event, Error> {
        loop {
            if let Some(event) = self.take_event() {
                return Ok(event);
            }
            self.wait_for_news().await;
            self.pass().await?;
        }
    }

    /// Returns the place just past the last event that [`Watch::next`] gave. Save it once that event is dealt with.
    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    /// Turns the watch into an endless stream, for a caller that saves no cursor.
    pub fn into_stream(self) -> impl Stream<Item = Result<Event, Error>> + Send + Unpin {
        stream::unfold(self, |mut watch| async move { Some((watch.next().await, watch)) }).boxed()
    }

    fn take_event(&mut self) -> Option<Event> {
        let (events, _) = self.batch.as_mut()?;
        let event = events.pop_front();
        if let Some(event) = &event {
            self.cursor.pass(event);
        }
        if let Some((_, cursor)) = self.batch.take_if(|(events, _)| events.is_empty()) {
            self.cursor = cursor;
        }
        event
    }

    async fn wait_for_news(&mut self) {
        let host = &self.operator.host;
        let listener = match &mut self.listener {
            Some(listener) => listener,
            None => self.listener.insert(host.news.listen_to_all(&*host.store).await),
        };
        sleep_until(self.rest_until).await;
        let mut first = None;
        if self.hints.is_empty() && Instant::now() < self.poll_at {
            first = timeout_at(self.poll_at, listener.notifications.next()).await.ok().flatten();
        }
        for _ in 0..HINTS_MAX {
            match first.take().or_else(|| listener.notifications.next().now_or_never().flatten()) {
                Some(Notification::Commit(session)) => self.hints.insert(session),
                Some(Notification::Missed) => break,
                None => return,
            };
        }
        self.poll_at = Instant::now();
    }

    async fn pass(&mut self) -> Result<(), Error> {
        let began = Instant::now();
        let is_poll = self.poll_at <= began;
        let hints = (!is_poll).then(|| self.hints.clone());
        let machine = Machine::watch(self.query.clone(), self.cursor.clone(), hints, self.operator.host.rules.limits());
        let batch = self.operator.run(None, machine).await.inspect_err(|_| self.rest_until = Instant::now() + POLL)?;

        let ended = Instant::now();
        if !batch.has_more {
            self.hints.clear();
            self.rest_until = ended + (ended - began) * REST_FACTOR;
            if is_poll {
                self.poll_at = ended + POLL;
            }
        }
        self.batch = Some((batch.events.into(), batch.cursor));
        Ok(())
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("query", &self.query).finish_non_exhaustive()
    }
}
