//! Keeps an agent that never rests from shutting out an operator in another process, or the
//! other sessions that share its budget.
//!
//! An operator has to read a session's head and commit before it moves. One that keeps losing that
//! race knocks, with a record that needs no head. A session looks for a knock once in many steps,
//! so that an ordinary call pays nothing, and pauses. Nothing but progress depends on this.

use std::time::Duration;

use super::{Cx, Halt, Slot};

const CONFLICTS_BEFORE_KNOCKING: u32 = 3;
const LOSSES_BEFORE_KNOCKING: u32 = 24;
const KNOCKS_LAST: Duration = Duration::from_secs(1);
const STEPS_BETWEEN_LOOKS: u64 = 32;
const PAUSE: Duration = Duration::from_millis(100);

impl Cx<'_> {
    /// Halts with a knock, if this machine's commits keep conflicting and nobody is knocking yet.
    pub(super) fn knock(&mut self) -> Result<(), Halt> {
        if self.memo.conflicts < CONFLICTS_BEFORE_KNOCKING {
            return Ok(());
        }
        self.knock_at(self.session.as_str())
    }

    /// Call before a commit that needs a record which many sessions write. After each lost race it
    /// halts with a random pause, which thins the crowd. One that keeps losing knocks, and pauses no more.
    pub(crate) fn queue(&mut self, record: &str) -> Result<(), Halt> {
        let lost = self.memo.conflicts;
        if lost >= LOSSES_BEFORE_KNOCKING {
            return self.knock_at(record);
        }
        if self.memo.queued == Some(lost) || (lost == 0 && !self.is_time_to_look()) {
            return Ok(());
        }
        let knocked = self.door(record)?.1;
        self.memo.queued = Some(lost);
        match (knocked, u64::from(lost)) {
            (true, _) => Err(Halt::Sleep(PAUSE)),
            (false, 0) => Ok(()),
            (false, lost) => Err(Halt::Sleep(Duration::from_micros(self.entropy.version() % (lost * lost * 250)))),
        }
    }

    fn is_time_to_look(&self) -> bool {
        self.state.next_step().is_multiple_of(STEPS_BETWEEN_LOOKS)
    }

    fn knock_at(&mut self, door: &str) -> Result<(), Halt> {
        match self.door(door)? {
            (_, true) => Ok(()),
            (slot, false) => Err(Halt::Knock(slot.put(&(), Some(self.now.plus(KNOCKS_LAST)), self.entropy))),
        }
    }

    /// Call before a step begins. It halts with one pause at most, so a wrong clock stops nothing.
    pub(crate) fn give_way(&mut self) -> Result<(), Halt> {
        let due = !self.memo.gave_way && self.is_time_to_look();
        let knocked = due && self.door(self.session.as_str())?.1;
        self.memo.gave_way = true;
        if knocked { Err(Halt::Sleep(PAUSE)) } else { Ok(()) }
    }

    /// Returns the record of knocks for a session or a shared record, and whether someone is knocking now.
    fn door(&self, name: &str) -> Result<(Slot<()>, bool), Halt> {
        let slot = self.record::<()>(format!("knock/{name}"))?;
        let knocking = slot.expires.is_some_and(|expires| self.now < expires);
        Ok((slot, knocking))
    }
}
