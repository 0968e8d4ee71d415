//! Checks that each snapshot of a session's state is the fold of the events before it.

use crate::base::id::SessionId;
use crate::base::time::Timestamp;
use crate::ledger::{Envelope, Event};
use crate::session::state::State;
use crate::session::state_snapshot;

#[derive(Default)]
pub(super) struct SnapshotCheck {
    state: State,
    /// An event could not be read, so no later snapshot can be what a fold gives.
    has_gap: bool,
}

impl SnapshotCheck {
    /// Takes the session's next event, and says what is wrong with it.
    pub(super) fn follow(&mut self, session: &SessionId, event: &Envelope<'_>) -> Result<(), String> {
        let (Ok(entry), Some(at)) = (event.entry(), Timestamp::parse(event.at)) else {
            self.has_gap = true;
            return Ok(());
        };
        let Some(entry) = entry else { return Ok(()) };
        if let Event::StateRecorded(recorded) = &entry.event
            && (self.has_gap || state_snapshot::is_false(session, recorded, &self.state))
        {
            return Err("the recorded state is not what the events before it give".into());
        }
        self.state.apply(entry, at);
        Ok(())
    }
}
