//! Takes users' data out of a ledger, which still verifies afterwards.
//!
//! An erasure has three stages, each a machine of its own:
//!
//! 1. [`plan`] finds what is to go, and changes nothing. A dry run ends here.
//! 2. [`session`] removes the data from one session's links and records that in its chain, or removes the session.
//! 3. [`finish`] takes the same data out of the [`records`], and then [`sweep`]s the blobs that nothing refers to.
//!
//! Each commit leaves a ledger that verifies. What an erasure that died has left undone, the next one does.

mod claims;
mod finish;
mod open;
mod plan;
mod records;
mod session;
mod sweep;

use std::collections::BTreeSet;
use std::fmt;

use serde::Serialize;

use crate::base::escape::Escaped;
use crate::base::id::SessionId;
use crate::base::time::Timestamp;
use crate::model::store::Head;

/// What to erase.
#[derive(Clone)]
#[non_exhaustive]
pub enum Selection {
    /// All the data of one session, which is then closed.
    Session(SessionId),
    /// One session, whole. That also takes what its chain holds, such as request ids.
    WholeSession(SessionId),
    /// Each step whose data holds this text, in upper or lower case, and each session on behalf of someone whose name
    /// does.
    Matching(String),
    /// Each session whose last event is before this time, whole.
    IdleSince(Timestamp),
}

/// Leaves out the text, which is personal data.
impl fmt::Debug for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Session(session) => f.debug_tuple("Session").field(session).finish(),
            Self::WholeSession(session) => f.debug_tuple("WholeSession").field(session).finish(),
            Self::Matching(_) => f.write_str("Matching(..)"),
            Self::IdleSince(time) => f.debug_tuple("IdleSince").field(time).finish(),
        }
    }
}

/// What an erasure would take out of a ledger, or what it has.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
#[must_use = "some of the data may have been kept"]
pub struct Erasure {
    /// The sessions that lose data.
    pub sessions: Vec<SessionErasure>,
    /// What was selected and stays.
    pub kept: Vec<Kept>,
}

/// What one session loses.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SessionErasure {
    /// The session.
    pub session: SessionId,
    /// It is removed whole, with its chain.
    pub removed: bool,
    /// It loses its person and its servers too, and makes no more calls.
    pub closed: bool,
    /// The steps that lose their data.
    pub steps: BTreeSet<u64>,
    /// How many of those could still have been undone.
    pub undoable: u64,
    /// How many of those have an open approval, which is withdrawn.
    pub approvals: u64,
    /// The links that lose their data and belong to no step, such as those of plans.
    #[serde(skip)]
    other_links: BTreeSet<u64>,
    /// Where the session ended when this was planned.
    #[serde(skip)]
    head: Head,
}

/// Something that an erasure has to leave.
#[derive(Clone, Debug, Eq, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Kept {
    /// The session.
    pub session: SessionId,
    /// The step, unless it is about the session.
    pub step: Option<u64>,
    /// The cause, and what to do about it.
    pub reason: String,
}

impl Erasure {
    /// Says whether all that was selected goes.
    pub fn is_complete(&self) -> bool {
        self.kept.is_empty()
    }

    /// Counts the steps that lose their data.
    pub fn steps(&self) -> u64 {
        self.sessions.iter().map(|session| session.steps.len() as u64).sum()
    }

    /// Adds what another has erased and kept.
    pub fn extend(&mut self, other: Self) {
        self.sessions.extend(other.sessions);
        self.kept.extend(other.kept);
    }

    fn keep(&mut self, session: &SessionId, step: Option<u64>, reason: impl Into<String>) {
        self.kept.push(Kept { session: session.clone(), step, reason: reason.into() });
    }
}

/// One line, safe for a terminal.
impl fmt::Display for Kept {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "session {}", self.session)?;
        if let Some(step) = self.step {
            write!(f, ", step {step}")?;
        }
        write!(f, ": {}", Escaped(&self.reason))
    }
}
