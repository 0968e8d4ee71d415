//! The index of when each session was active, by which a search starts at a time and not at the ledger's beginning.
//!
//! A session's first commit in each minute adds a record, whose key starts with the time. So does a commit that is tried
//! again long after it was drafted, because a watch has moved past its time by then.

use serde::{Deserialize, Serialize};

use super::Slot;
use crate::base::id::{Entropy, SessionId};
use crate::base::identity::Identity;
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
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) scope: Option<String>,
    pub(crate) session: SessionId,
    /// The session began with this commit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) starts: bool,
}

/// Returns a key that sorts before those of all the activity that may reach to `time` or beyond.
pub(crate) fn key_before(time: Timestamp) -> String {
    format!("{PREFIX}{:020}", (minute(time) * MINUTE_MICROS).max(0))
}

/// Returns how many links of its session came before the commit that wrote the record with this key.
pub(crate) fn links_before(key: &str) -> Option<u64> {
    key.rsplit('/').next()?.parse().ok()
}

pub(crate) fn minute(time: Timestamp) -> i64 {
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
    let identity = match &entries.first()?.event {
        Event::SessionStarted(started) => &started.identity,
        _ if minute(at) == minute(state.last_at) => return None,
        _ => &state.identity,
    };
    Some(write(session, head, identity, at, entropy))
}

pub(super) fn write(
    session: &SessionId,
    head: Head,
    identity: &Identity,
    at: Timestamp,
    entropy: &mut Entropy,
) -> Change {
    let key = format!("{PREFIX}{:020}/{session}/{}", at.as_micros().max(0), head.count);
    let activity = Activity {
        agent: identity.initiated_by.clone(),
        at,
        scope: identity.scope.clone(),
        session: session.clone(),
        starts: head.count == 0,
    };
    Slot::absent(key).put(&activity, None, entropy)
}
