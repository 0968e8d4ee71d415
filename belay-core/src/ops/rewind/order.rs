//! Notices steps on one thing that were undone out of order.
//!
//! Say that step 1 sets A to B, and step 2 sets B to C. Step 1 is undone by force, which writes A. Step 2 is undone later,
//! which writes B. Both undos did what they should, and yet the work of step 1 is back. One of the two is always forced,
//! or it would have been a conflict.

use std::collections::BTreeMap;

use crate::base::digest::Digest;
use crate::exec::capture_set::{CaptureSet, fingerprint};
use crate::ledger::Event;
use crate::ledger::event::Moment;

#[derive(Debug, Default)]
pub(super) struct UndoOrder {
    last_step: u64,
    undone: BTreeMap<u64, Undone>,
    has_forced_undo: bool,
    /// For each thing, the oldest undone step that the walk has passed, and whether any undo so far was forced.
    next: BTreeMap<Digest, (u64, bool)>,
}

#[derive(Debug)]
struct Undone {
    /// How many steps were undone before it.
    place: usize,
    /// The session's last step at that time. Those after it never saw its work.
    last_step: u64,
}

impl UndoOrder {
    pub(super) fn follow(&mut self, step: u64, event: &Event) {
        self.last_step = self.last_step.max(step);
        match event {
            Event::StepCompensated(_) => {
                self.undone.insert(step, Undone { place: self.undone.len(), last_step: self.last_step });
            }
            Event::StateCaptured(captured) => self.has_forced_undo |= captured.moment == Moment::Overwritten,
            _ => {}
        }
    }

    /// Says whether any undo was forced. If none was, the walk need not look at the steps that are undone already.
    pub(super) fn matters(&self) -> bool {
        self.has_forced_undo
    }

    /// Notes a step that is undone, by this rewind or an earlier one.
    pub(super) fn note(&mut self, step: u64, captures: &CaptureSet, is_forced: bool) {
        self.has_forced_undo |= is_forced;
        for (_, call) in captures.iter() {
            // A step that wrote what was there already needs no force, once a later step's forced undo has put that back.
            let (oldest, was_forced) = self.next.entry(fingerprint(call)).or_default();
            *oldest = step;
            *was_forced |= is_forced;
        }
    }

    /// Returns a later step whose undo has put back the work of this step, which an earlier rewind had undone.
    pub(super) fn brought_back_by(&self, step: u64, captures: &CaptureSet, is_forced: bool) -> Option<u64> {
        let own = self.undone.get(&step)?;
        let mut on_same_thing = captures.iter().filter_map(|(_, call)| self.next.get(&fingerprint(call)));
        let (later, _) = on_same_thing.find(|(later, was_forced)| {
            let is_undone_later = self.undone.get(later).is_none_or(|undone| undone.place > own.place);
            *later <= own.last_step && is_undone_later && (is_forced || *was_forced)
        })?;
        Some(*later)
    }
}
