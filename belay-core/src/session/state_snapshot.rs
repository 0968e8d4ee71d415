//! Snapshots of a session's state, so that opening a long session reads only its end.
//!
//! A snapshot is the first event of every 128th link, so the length of a chain says where its latest one is. Being in
//! the chain, it can no more be changed unseen than any event. Verification compares each with the fold of all that
//! came before it.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::base::id::SessionId;
use crate::base::json;
use crate::ledger::event::StateRecorded;
use crate::session::state::State;

const INTERVAL: u64 = 128;

const VERSION: u32 = 1;

/// A state is larger than this only with hundreds of open approvals, or tens of large steps that are unsettled. No
/// snapshot is taken while that lasts, and the session is read from its start.
const BYTES_MAX: usize = 256 << 10;

#[derive(Deserialize, Serialize)]
struct StateSnapshot<'a> {
    session: Cow<'a, SessionId>,
    state: Cow<'a, State>,
}

/// Returns the event for the start of the link that follows `links` others, if one is due there.
pub(crate) fn take_if_due(session: &SessionId, state: &State, links: u64) -> Option<StateRecorded> {
    if links == 0 || !links.is_multiple_of(INTERVAL) {
        return None;
    }
    let state = serialise(session, state);
    (state.len() <= BYTES_MAX).then_some(StateRecorded { state, version: VERSION })
}

/// Returns how many links come before the latest one that may have a snapshot, in a chain of this length.
pub(crate) fn latest_position(links: u64) -> u64 {
    links.saturating_sub(1) / INTERVAL * INTERVAL
}

/// Returns the state in a snapshot, unless that is of another version or session, or cannot be read.
pub(crate) fn restore(session: &SessionId, recorded: &StateRecorded) -> Option<State> {
    if recorded.version != VERSION {
        return None;
    }
    let snapshot: StateSnapshot<'_> = serde_json::from_str(&recorded.state).ok()?;
    (*snapshot.session == *session).then(|| snapshot.state.into_owned())
}

/// Says whether a snapshot would mislead a process that opened the session with it. `state` is the fold of all the
/// events before it.
pub(crate) fn is_false(session: &SessionId, recorded: &StateRecorded, state: &State) -> bool {
    // A value that is null reads back as no value, so both sides are compared as they read back.
    let reread = |recorded: &StateRecorded| restore(session, recorded).map(|state| serialise(session, &state));
    let Some(claimed) = reread(recorded) else { return false };
    reread(&StateRecorded { state: serialise(session, state), version: VERSION }) != Some(claimed)
}

fn serialise(session: &SessionId, state: &State) -> String {
    let snapshot = StateSnapshot { session: Cow::Borrowed(session), state: Cow::Borrowed(state) };
    String::from_utf8(json::to_vec(&snapshot)).unwrap_or_default()
}
