//! Keeps an agent that never rests from starving an operator in another process, or the other sessions that share
//! its budget.
//!
//! An operator has to read a session's head and commit before it moves. One that keeps losing that race asks the
//! session to yield, with a record that needs no head. A session looks for that record once in many steps, so that an
//! ordinary call pays nothing, and pauses if it is there. Only progress depends on this, and never safety.

use std::task::{Poll, ready};
use std::time::Duration;

use super::context::{Cx, Need};
use super::job::PollResult;
use super::slot::Slot;

/// After this many lost races for a session's head, an operator asks the session to yield.
const HEAD_CONFLICTS_MAX: u32 = 3;
/// After this many lost races for a shared record, a session asks the others to yield.
const RECORD_CONFLICTS_MAX: u32 = 24;
const REQUEST_LIFETIME: Duration = Duration::from_secs(1);
const STEPS_BETWEEN_CHECKS: u64 = 32;
const PAUSE: Duration = Duration::from_millis(100);

impl Cx<'_> {
    /// Call before a step begins. It pauses once at most, so a wrong clock stops nothing.
    pub(crate) fn yield_if_requested(&mut self) -> PollResult<()> {
        let is_due = !self.memo.has_yielded && self.is_time_to_check();
        let is_requested = is_due && ready!(self.is_yield_requested(self.session.as_str()))?;
        self.memo.has_yielded = true;
        if is_requested { self.sleep(PAUSE) } else { Poll::Ready(Ok(())) }
    }

    /// Call before a commit that needs a record which many sessions write. After each conflict it pauses for a random
    /// time. A job that keeps losing asks the others to yield, and pauses no more.
    pub(crate) fn back_off(&mut self, record: &str) -> PollResult<()> {
        let conflicts = self.memo.conflicts;
        if conflicts >= RECORD_CONFLICTS_MAX {
            return self.request_yield(record);
        }
        if self.memo.backed_off_at == Some(conflicts) || (conflicts == 0 && !self.is_time_to_check()) {
            return Poll::Ready(Ok(()));
        }
        let is_requested = ready!(self.is_yield_requested(record))?;
        self.memo.backed_off_at = Some(conflicts);
        if is_requested {
            return self.sleep(PAUSE);
        }
        if conflicts == 0 {
            return Poll::Ready(Ok(()));
        }
        let pause_max_micros = u64::from(conflicts).pow(2) * 250;
        let pause = Duration::from_micros(self.entropy.version() % pause_max_micros);
        self.sleep(pause)
    }

    /// Asks the session's agent to yield, if this machine's commits keep conflicting.
    pub(super) fn request_yield_if_starved(&mut self) -> PollResult<()> {
        if self.memo.conflicts < HEAD_CONFLICTS_MAX {
            return Poll::Ready(Ok(()));
        }
        self.request_yield(self.session.as_str())
    }

    fn is_time_to_check(&self) -> bool {
        self.state.next_step().is_multiple_of(STEPS_BETWEEN_CHECKS)
    }

    /// Asks the writers of a session or a shared record to yield, unless someone has.
    fn request_yield(&mut self, name: &str) -> PollResult<()> {
        if ready!(self.is_yield_requested(name))? {
            return Poll::Ready(Ok(()));
        }
        let slot = ready!(self.yield_record(name))?;
        let change = slot.put(&(), Some(self.now.plus(REQUEST_LIFETIME)), self.entropy);
        self.wait_for(Need::RequestYield(change))
    }

    fn is_yield_requested(&self, name: &str) -> PollResult<bool> {
        self.yield_record(name).map_ok(|slot| slot.expires.is_some_and(|expires| self.now < expires))
    }

    fn yield_record(&self, name: &str) -> PollResult<Slot<()>> {
        self.record(format!("knock/{name}"))
    }
}
