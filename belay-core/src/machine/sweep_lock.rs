//! Keeps an erasure from deleting a blob just as a commit begins to refer to it.
//!
//! Blobs are shared, so an erasure deletes those that nothing refers to. It takes a lock for its last look, and each
//! commit with blobs checks that there is none. Content that is streamed is stored before the commit that refers to it,
//! so that commit also checks that no sweep has happened since the streaming began.

use std::task::{Poll, ready};
use std::time::Duration;

use super::{Cx, Draft, PollResult, Slot};
use crate::base::error::{Code, Error};

const LOCK: &str = "sweep/lock";
/// Its version changes with each sweep.
const COUNTER: &str = "sweep/last";
/// How long the lock holds if its erasure dies.
const LEASE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(20);

impl Cx<'_> {
    /// Call before a snapshot that may stream content.
    pub(crate) fn note_last_sweep(&mut self) -> PollResult<()> {
        if self.memo.last_sweep.is_none() {
            self.memo.last_sweep = Some(ready!(self.record::<()>(COUNTER.into()))?.version());
        }
        Poll::Ready(Ok(()))
    }

    /// Waits while blobs are being swept, and makes a draft that refers to any conflict with the next sweep.
    pub(super) fn guard_blobs(&mut self, draft: &mut Draft) -> PollResult<()> {
        let streamed_after = self.memo.last_sweep.filter(|_| draft.names_contents());
        let refers_to_blobs = !draft.blobs.is_empty() && draft.has_events();
        if !refers_to_blobs && streamed_after.is_none() {
            return Poll::Ready(Ok(()));
        }

        let lock = ready!(self.unlikely_record::<()>(LOCK.into()))?;
        if self.is_held(&lock) {
            return self.sleep(PAUSE);
        }
        if let Some(version) = streamed_after {
            let counter = ready!(self.record::<()>(COUNTER.into()))?;
            if counter.version() != version {
                let message = "an erasure ran while a large file was being saved, so nothing was sent; try again";
                return Poll::Ready(Err(Error::new(Code::CaptureFailed, message)));
            }
            draft.records.push(counter.check());
        }
        // Deleting a lock that has lapsed stops its erasure, should that still be alive.
        draft.records.push(if lock.value.is_some() { lock.delete() } else { lock.check() });
        Poll::Ready(Ok(()))
    }

    /// Drafts the taking of the lock, once it is free. Returns the lock as it will then be.
    pub(crate) fn lock_for_sweep(&mut self) -> PollResult<(Slot<()>, Draft)> {
        let lock = ready!(self.record::<()>(LOCK.into()))?;
        if self.is_held(&lock) {
            return self.sleep(PAUSE);
        }
        let change = lock.put(&(), Some(self.now.plus(LEASE)), self.entropy);
        Poll::Ready(Ok((Slot::after(&change), Draft::of_records([change]))))
    }

    /// Drafts the end of a sweep. It conflicts if the lock has been lost.
    pub(crate) fn end_sweep(&mut self, lock: Slot<()>) -> PollResult<Draft> {
        let counter = ready!(self.record::<()>(COUNTER.into()))?;
        Poll::Ready(Ok(Draft::of_records([lock.delete(), counter.put(&(), None, self.entropy)])))
    }

    fn is_held(&self, lock: &Slot<()>) -> bool {
        lock.expires.is_some_and(|expires| self.now < expires)
    }
}
