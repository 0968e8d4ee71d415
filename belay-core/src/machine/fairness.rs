//! Keeps an agent that never rests from shutting out an operator in another process, or the
//! other sessions that share its budget.
//!
//! An operator has to read a session's head and commit before it moves. One that keeps losing that
//! race asks the session to yield, with a record that needs no head. A session looks for that once in many steps,
//! so that an ordinary call pays nothing, and pauses. Nothing but progress depends on this.

use std::time::Duration;

use super::{Cx, Slot, Suspend};

const CONFLICTS_BEFORE_ASKING: u32 = 3;
const LOSSES_BEFORE_ASKING: u32 = 24;
const REQUESTS_LAST: Duration = Duration::from_secs(1);
const STEPS_BETWEEN_LOOKS: u64 = 32;
const PAUSE: Duration = Duration::from_millis(100);

impl Cx<'_> {
    /// Asks the session's agent to yield, if this machine's commits keep conflicting and nobody has asked yet.
    pub(super) fn request_yield(&mut self) -> Result<(), Suspend> {
        if self.memo.conflicts < CONFLICTS_BEFORE_ASKING {
            return Ok(());
        }
        self.request_yield_at(self.session.as_str())
    }

    /// Call before a commit that needs a record which many sessions write. After each lost race it
    /// suspends with a random pause, which thins the crowd. One that keeps losing asks the others to yield,
    /// and pauses no more.
    pub(crate) fn queue(&mut self, record: &str) -> Result<(), Suspend> {
        let lost = self.memo.conflicts;
        if lost >= LOSSES_BEFORE_ASKING {
            return self.request_yield_at(record);
        }
        if self.memo.queued == Some(lost) || (lost == 0 && !self.is_time_to_look()) {
            return Ok(());
        }
        let is_requested = self.yield_record(record)?.1;
        self.memo.queued = Some(lost);
        match (is_requested, u64::from(lost)) {
            (true, _) => Err(Suspend::Sleep(PAUSE)),
            (false, 0) => Ok(()),
            (false, lost) => Err(Suspend::Sleep(Duration::from_micros(self.entropy.version() % (lost * lost * 250)))),
        }
    }

    fn is_time_to_look(&self) -> bool {
        self.state.next_step().is_multiple_of(STEPS_BETWEEN_LOOKS)
    }

    fn request_yield_at(&mut self, name: &str) -> Result<(), Suspend> {
        match self.yield_record(name)? {
            (_, true) => Ok(()),
            (slot, false) => {
                Err(Suspend::RequestYield(slot.put(&(), Some(self.now.plus(REQUESTS_LAST)), self.entropy)))
            }
        }
    }

    /// Call before a step begins. It suspends with one pause at most, so a wrong clock stops nothing.
    pub(crate) fn yield_if_requested(&mut self) -> Result<(), Suspend> {
        let due = !self.memo.has_yielded && self.is_time_to_look();
        let is_requested = due && self.yield_record(self.session.as_str())?.1;
        self.memo.has_yielded = true;
        if is_requested { Err(Suspend::Sleep(PAUSE)) } else { Ok(()) }
    }

    /// Returns the record that asks the writers of a session or a shared record to yield, and whether it is in force.
    fn yield_record(&self, name: &str) -> Result<(Slot<()>, bool), Suspend> {
        let slot = self.record::<()>(format!("knock/{name}"))?;
        let is_requested = slot.expires.is_some_and(|expires| self.now < expires);
        Ok((slot, is_requested))
    }
}
