//! Finds steps, sessions and approvals across a ledger, a page at a time. Only the start of the index is ever written.

mod active;
mod approvals;
mod sessions;
mod steps;
pub(crate) mod text;
pub(crate) mod watch;

use serde::Serialize;

pub use self::sessions::FoundSession;
pub use self::steps::FoundStep;
use self::text::Needle;
use crate::base::error::{Code, Error};
use crate::base::reference;
use crate::base::time::Timestamp;
use crate::machine::Cx;
use crate::records::halt;
use crate::session::recorded_step::StepStatus;

const LIMIT_DEFAULT: usize = 100;
const LIMIT_MAX: usize = 100_000;

/// What to look for. Every condition that is given must hold.
///
/// ```
/// use belay_core::search::Query;
///
/// let query = Query::new().agent("support-bot").tool("refund").text("invoice-4711").limit(20);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Query {
    since: Timestamp,
    until: Option<Timestamp>,
    agent: Option<String>,
    scope: Option<String>,
    tool: Option<String>,
    status: Option<StepStatus>,
    text: Option<String>,
    limit: usize,
    after: Option<String>,
}

/// One page of what a [`Query`] found, oldest first.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Found<T> {
    /// The entries.
    pub items: Vec<T>,
    /// What [`Query::after`] takes for the next page, or `None` if this is the last.
    pub next: Option<String>,
}

/// Where an entry stands in the order of all entries: its time, and a text that tells those of one time apart.
type Position = (Timestamp, String);

impl Query {
    /// Matches everything, a hundred at a time.
    pub fn new() -> Self {
        Self {
            since: Timestamp::default(),
            until: None,
            agent: None,
            scope: None,
            tool: None,
            status: None,
            text: None,
            limit: LIMIT_DEFAULT,
            after: None,
        }
    }

    /// Leaves out what began before this time.
    pub fn since(self, since: Timestamp) -> Self {
        Self { since, ..self }
    }

    /// Leaves out what began at this time or later.
    pub fn until(self, until: Timestamp) -> Self {
        Self { until: Some(until), ..self }
    }

    /// Takes only this agent's. A name with no issuer stands for that name from any issuer.
    pub fn agent(self, name: impl Into<String>) -> Self {
        Self { agent: Some(name.into()), ..self }
    }

    /// Takes only what has this [scope](crate::Principal::in_scope).
    pub fn scope(self, scope: impl Into<String>) -> Self {
        Self { scope: Some(scope.into()), ..self }
    }

    /// Takes only the steps or approvals of this tool, in any version.
    pub fn tool(self, name: impl Into<String>) -> Self {
        Self { tool: Some(name.into()), ..self }
    }

    /// Takes only the steps that stand so now.
    pub fn status(self, status: StepStatus) -> Self {
        Self { status: Some(status), ..self }
    }

    /// Takes only the steps or approvals whose data holds this text, in upper or lower case. Secrets are not searched.
    pub fn text(self, text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), ..self }
    }

    /// Sets how many entries a page has, from 1 to 100,000.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit, ..self }
    }

    /// Goes on from the page that gave this as its [`next`](Found::next).
    pub fn after(self, next: impl Into<String>) -> Self {
        Self { after: Some(next.into()), ..self }
    }

    fn needle(&self) -> Result<Option<Needle>, Error> {
        self.text.as_deref().map(Needle::new).transpose()
    }

    /// Says whether the sessions of this agent in this scope are wanted, and may be shown.
    fn wants_agent(&self, cx: &Cx<'_>, agent: &str, scope: Option<&str>) -> bool {
        self.agent.as_deref().is_none_or(|wanted| halt::names(wanted, agent))
            && self.scope.as_deref().is_none_or(|wanted| Some(wanted) == scope)
            && cx.may_see(scope)
    }

    fn wants_tool(&self, tool: &str) -> bool {
        self.tool.as_deref().is_none_or(|wanted| reference::split(wanted).0 == reference::split(tool).0)
    }
}

impl Default for Query {
    fn default() -> Self {
        Self::new()
    }
}

/// Collects one page. It keeps the oldest entries, and one more to show that there is a next page.
struct PageBuilder<T> {
    since: Timestamp,
    until: Option<Timestamp>,
    after: Option<Position>,
    limit: usize,
    entries: std::collections::BTreeMap<Position, T>,
}

impl<T> PageBuilder<T> {
    fn new(query: &Query) -> Result<Self, Error> {
        if !(1..=LIMIT_MAX).contains(&query.limit) {
            return Err(Error::new(
                Code::InvalidRequest,
                format!("a page has 1 to {LIMIT_MAX} entries; set such a limit"),
            ));
        }
        let read = |next: &str| {
            let (micros, rest) = next.split_once('.')?;
            Some((Timestamp::from_micros(micros.parse().ok()?), rest.to_owned()))
        };
        let unusable =
            || Error::new(Code::InvalidRequest, "`after` is not the `next` of a page; pass that on unchanged");
        let after = query.after.as_deref().map(|next| read(next).ok_or_else(unusable)).transpose()?;
        let since = after.as_ref().map_or(query.since, |(time, _)| query.since.max(*time));
        Ok(Self { since, until: query.until, after, limit: query.limit, entries: Default::default() })
    }

    /// Says whether nothing from this time on can get onto the page.
    fn ends_before(&self, time: Timestamp) -> bool {
        let is_full = self.entries.len() > self.limit;
        let last = self.entries.last_key_value().filter(|_| is_full);
        self.until.is_some_and(|until| until <= time) || last.is_some_and(|((last, _), _)| *last < time)
    }

    fn has_room_at(&self, position: &Position) -> bool {
        let is_after = self.after.as_ref().is_none_or(|after| after < position);
        is_after && self.since <= position.0 && !self.ends_before(position.0)
    }

    fn add(&mut self, position: Position, entry: T) {
        if self.has_room_at(&position) {
            self.entries.insert(position, entry);
        }
        if self.entries.len() > self.limit + 1 {
            self.entries.pop_last();
        }
    }

    fn finish(&mut self) -> Found<T> {
        let has_more = self.entries.len() > self.limit && self.entries.pop_last().is_some();
        let last = self.entries.last_key_value().filter(|_| has_more);
        let next = last.map(|((time, rest), _)| format!("{}.{rest}", time.as_micros()));
        Found { items: std::mem::take(&mut self.entries).into_values().collect(), next }
    }
}
