//! Keeps an agent that never rests from shutting out an operator in another process.
//!
//! An operator has to read a session's head and commit before it moves. One that keeps losing that
//! race knocks, with a record that needs no head. A session looks for a knock once in many steps,
//! so that an ordinary call pays nothing, and pauses. Nothing but progress depends on this.

use std::time::Duration;

use super::{Cx, Halt, Slot};

const CONFLICTS_BEFORE_KNOCKING: u32 = 3;
const KNOCKS_LAST: Duration = Duration::from_secs(1);
const STEPS_BETWEEN_LOOKS: u64 = 32;
const PAUSE: Duration = Duration::from_millis(100);

impl Cx<'_> {
    /// Halts with a knock, if this machine's commits keep conflicting and nobody is knocking yet.
    pub(super) fn knock(&mut self) -> Result<(), Halt> {
        if self.memo.conflicts < CONFLICTS_BEFORE_KNOCKING {
            return Ok(());
        }
        match self.door()? {
            (_, true) => Ok(()),
            (slot, false) => Err(Halt::Knock(slot.put(&(), Some(self.now.plus(KNOCKS_LAST)), self.entropy))),
        }
    }

    /// Call before a step begins. It halts with one pause at most, so a wrong clock stops nothing.
    pub(crate) fn give_way(&mut self) -> Result<(), Halt> {
        let due = !self.memo.gave_way && self.state.next_step().is_multiple_of(STEPS_BETWEEN_LOOKS);
        let knocked = due && self.door()?.1;
        self.memo.gave_way = true;
        if knocked { Err(Halt::Sleep(PAUSE)) } else { Ok(()) }
    }

    /// Returns the session's record of knocks, and whether someone is knocking now.
    fn door(&self) -> Result<(Slot<()>, bool), Halt> {
        let slot = self.record::<()>(format!("knock/{}", self.session))?;
        let knocking = slot.expires.is_some_and(|expires| self.now < expires);
        Ok((slot, knocking))
    }
}
