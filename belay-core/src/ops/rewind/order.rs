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
    passed: BTreeMap<Digest, Passed>,
}

/// The undone steps on one thing that the walk has passed.
#[derive(Debug, Default)]
struct Passed {
    /// Each with its place, newest first. A step is left out once an older one was undone after it.
    steps: Vec<(u64, usize)>,
    /// A step that wrote what was there already needs no force, once a later step's forced undo has put that back. So
    /// this holds for all of them.
    has_forced_undo: bool,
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
        // A step that this rewind has undone comes after all others.
        let place = self.undone.get(&step).map_or(usize::MAX, |undone| undone.place);
        for (_, call) in captures.iter() {
            let passed = self.passed.entry(fingerprint(call)).or_default();
            while passed.steps.pop_if(|(_, later_place)| *later_place <= place).is_some() {}
            passed.steps.push((step, place));
            passed.has_forced_undo |= is_forced;
        }
    }

    /// Returns a later step whose undo has put back the work of this step, which an earlier rewind had undone.
    pub(super) fn brought_back_by(&self, step: u64, captures: &CaptureSet, is_forced: bool) -> Option<u64> {
        let own = self.undone.get(&step)?;
        let on_same_thing = captures.iter().filter_map(|(_, call)| self.passed.get(&fingerprint(call)));
        on_same_thing.filter(|passed| is_forced || passed.has_forced_undo).find_map(|passed| {
            let (later, _) = passed.steps.iter().rfind(|(_, place)| *place > own.place)?;
            (*later <= own.last_step).then_some(*later)
        })
    }
}
