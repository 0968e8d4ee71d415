//! Where a watch has got to.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Event;
use crate::base::error::{Code, Error};
use crate::base::id::SessionId;
use crate::base::time::Timestamp;
use crate::machine::activity;

/// How long after its time a commit may still land: the time that a store may take, and the clocks of two hosts.
pub(super) const MARGIN: Duration = Duration::from_secs(120);

/// Where a watch has got to. Keep it, as text or by serde, to go on from there with the same query.
///
/// It has an entry of about 90 bytes for each session that was active in the last three minutes.
#[derive(Clone, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub struct Cursor {
    /// Events before this time are not wanted.
    pub(super) since: Timestamp,
    /// All that the index of activity has for earlier minutes has been delivered.
    pub(super) floor: Timestamp,
    pub(super) sessions: BTreeMap<SessionId, Place>,
}

/// How far one session has been delivered.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub(super) struct Place {
    /// How many whole links.
    pub(super) links: u64,
    /// How many events of the link after those.
    pub(super) events: usize,
    /// The time of its latest known activity.
    pub(super) active_at: Timestamp,
}

impl Cursor {
    /// Makes the cursor of a watch that starts at this time, which may be in the past.
    pub fn since(since: Timestamp) -> Self {
        Self { since, floor: since.minus(MARGIN), sessions: BTreeMap::new() }
    }

    /// Moves past an event of a [batch](super::Batch). Each must be passed in its turn.
    pub fn pass(&mut self, event: &Event) {
        let (link, index) = event.position;
        let active_at = self.sessions.get(&event.session).map_or(event.at, |place| event.at.max(place.active_at));
        self.sessions.insert(
            event.session.clone(),
            Place { links: link.saturating_sub(1), events: index.saturating_add(1), active_at },
        );
    }

    /// Raises the floor, and forgets the sessions that have no activity above it.
    pub(super) fn raise_floor(&mut self, floor: Timestamp) {
        self.floor = self.floor.max(floor);
        let minute = activity::minute(self.floor);
        self.sessions.retain(|_, place| activity::minute(place.active_at) >= minute);
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for Cursor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        serde_json::from_str(text).map_err(|error| {
            Error::new(Code::InvalidRequest, "that is not the cursor of a watch; pass one on unchanged")
                .with_source(error)
        })
    }
}
