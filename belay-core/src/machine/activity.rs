//! The index of when each session was active, by which a search starts at a time and not at the ledger's beginning.
//!
//! A session's first commit in each minute adds a record, whose key starts with the time.

use serde::{Deserialize, Serialize};

use super::Slot;
use crate::base::id::{Entropy, SessionId};
use crate::base::time::Timestamp;
use crate::ledger::{Entry, Event};
use crate::model::store::{Change, Head};
use crate::session::state::State;

pub(crate) const PREFIX: &str = "active/";
const MINUTE_MICROS: i64 = 60_000_000;

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Activity {
    pub(crate) agent: String,
    pub(crate) at: Timestamp,
    pub(crate) session: SessionId,
    /// The session began with this commit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) starts: bool,
}

/// Returns a key that sorts before those of all the activity that may reach to `time` or beyond.
pub(crate) fn key_before(time: Timestamp) -> String {
    format!("{PREFIX}{:020}", (minute(time) * MINUTE_MICROS).max(0))
}

fn minute(time: Timestamp) -> i64 {
    time.as_micros() / MINUTE_MICROS
}

/// Returns the record for a commit of these events, if one is due.
pub(super) fn record(
    session: &SessionId,
    head: Head,
    state: &State,
    entries: &[Entry],
    at: Timestamp,
    entropy: &mut Entropy,
) -> Option<Change> {
    let agent = match &entries.first()?.event {
        Event::SessionStarted(started) => &started.identity.initiated_by,
        _ if minute(at) == minute(state.last_at) => return None,
        _ => &state.identity.initiated_by,
    };
    let key = format!("{PREFIX}{:020}/{session}/{}", at.as_micros().max(0), head.count);
    let activity = Activity { agent: agent.clone(), at, session: session.clone(), starts: head.count == 0 };
    Some(Slot::absent(key).put(&activity, None, entropy))
}
