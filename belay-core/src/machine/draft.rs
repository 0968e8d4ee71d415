//! What a job wants committed, before it is chained and serialised.

use crate::ledger::{Entry, Event, Payload, Stored};
use crate::model::store::{Blob, Change, Removal};

/// Events, record changes and blobs that are committed together, or not at all.
#[derive(Clone, Debug, Default)]
pub(crate) struct Draft {
    pub(super) entries: Vec<Entry>,
    pub(crate) records: Vec<Change>,
    pub(crate) blobs: Vec<Blob>,
    pub(crate) removal: Option<Box<Removal>>,
    /// The step whose events are marked `unsafe_passthrough`; 0 for those of a plan, which have no step.
    pub(crate) passthrough: Option<u64>,
}

impl Draft {
    /// Makes a draft with one event.
    pub(crate) fn of(step: impl Into<Option<u64>>, event: impl Into<Event>) -> Self {
        let mut draft = Self::default();
        draft.push(step, event);
        draft
    }

    /// Makes a draft that changes records, and has no event.
    pub(crate) fn of_records(records: impl Into<Vec<Change>>) -> Self {
        Self { records: records.into(), ..Self::default() }
    }

    pub(crate) fn of_blobs(blobs: Vec<Blob>) -> Self {
        Self { blobs, ..Self::default() }
    }

    pub(crate) fn push(&mut self, step: impl Into<Option<u64>>, event: impl Into<Event>) {
        self.entries.push(Entry { step: step.into(), event: event.into() });
    }

    pub(crate) fn push_first(&mut self, step: Option<u64>, event: impl Into<Event>) {
        self.entries.insert(0, Entry { step, event: event.into() });
    }

    pub(crate) fn push_before_last(&mut self, step: Option<u64>, event: impl Into<Event>) {
        self.entries.insert(self.entries.len().saturating_sub(1), Entry { step, event: event.into() });
    }

    /// Returns a value in the form that an event holds it. A large one becomes a blob of this draft.
    pub(crate) fn store(&mut self, payload: &Payload) -> Stored {
        payload.store(&mut self.blobs)
    }

    pub(crate) fn retain_events(&mut self, keep: impl Fn(&Event) -> bool) {
        self.entries.retain(|entry| keep(&entry.event));
    }

    /// Returns the step of the first event that has one.
    pub(crate) fn step(&self) -> Option<u64> {
        self.entries.iter().find_map(|entry| entry.step)
    }

    pub(crate) fn has_events(&self) -> bool {
        !self.entries.is_empty()
    }

    pub(super) fn names_contents(&self) -> bool {
        names_contents(&self.entries)
    }

    /// Says whether one of the events is an intent to send a call of this step.
    pub(super) fn has_intent(&self, step: u64) -> bool {
        let is_intent = |event: &Event| {
            matches!(event, Event::StepJournaled(_) | Event::StepResent(_) | Event::CompensationStarted(_))
        };
        self.entries.iter().any(|entry| entry.step == Some(step) && is_intent(&entry.event))
    }
}

/// Says whether a snapshot among the events names content that was streamed.
pub(super) fn names_contents(entries: &[Entry]) -> bool {
    entries.iter().any(|entry| matches!(&entry.event, Event::StateCaptured(captured) if !captured.contents.is_empty()))
}
