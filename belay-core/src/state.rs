//! A session's state, as a fold over its events.
//!
//! [`State::apply`] is the only thing that changes it, whether an event was just committed here or
//! is read back from the store. It keeps totals and open items and no payloads, so a call costs the
//! same however long the session is.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::ledger::event::{ApprovalRequested, Identity, PlanCreated};
use crate::ledger::{BlobRef, Entry, Event, Note, Stored};
use crate::policy::Usage;
use crate::{ApprovalId, ApprovalState, Digest, Effect, Timestamp};

#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    pub(crate) identity: Identity,
    pub(crate) contracts: Option<BlobRef>,
    pub(crate) auto_compensate: bool,
    pub(crate) closed: bool,
    pub(crate) fenced: bool,
    /// How often the session was resumed. Only the handle of the latest epoch may begin a step.
    pub(crate) epoch: u64,
    pub(crate) last_step: u64,
    pub(crate) started_at: Timestamp,
    pub(crate) last_mutation_at: Option<Timestamp>,
    pub(crate) committed: u64,
    pub(crate) compensated: u64,
    /// How many rewinds were requested, and until when the latest holds the session.
    pub(crate) rewinds: u64,
    pub(crate) rewind_held_until: Option<Timestamp>,
    pub(crate) usage: Usage,
    /// The mutation that has an intent and no outcome. There is at most one.
    pub(crate) in_flight: Option<OpenStep>,
    pub(crate) indeterminate: BTreeMap<u64, OpenStep>,
    /// The latest unused approval of each call.
    pub(crate) approvals: BTreeMap<Digest, Asked>,
    /// The last plan, until the event in the same commit that says what came of it.
    planned: Option<(Arc<str>, Vec<Effect>)>,
}

/// A mutation whose outcome is not known.
#[derive(Clone, Debug)]
pub(crate) struct OpenStep {
    pub(crate) step: u64,
    pub(crate) tool: Arc<str>,
    pub(crate) call: Digest,
    pub(crate) key: Option<Digest>,
    pub(crate) deadline: Timestamp,
    pub(crate) passthrough: bool,
    effects: Vec<Effect>,
}

/// An approval, as far as decisions need it.
#[derive(Clone, Debug)]
pub(crate) struct Asked {
    pub(crate) request: ApprovalRequested,
    pub(crate) state: ApprovalState,
    pub(crate) narrow: Option<Stored>,
    pub(crate) reason: Option<Note>,
}

impl State {
    pub(crate) fn apply(&mut self, Entry { step, event }: Entry, at: Timestamp) {
        self.last_step = self.last_step.max(step.unwrap_or(0));
        match event {
            Event::SessionStarted(started) => {
                (self.identity, self.auto_compensate, self.started_at) = (started.identity, started.auto_compensate, at)
            }
            Event::ContractSetPinned(pinned) => self.contracts = Some(pinned.blob),
            Event::SessionResumed(_) => self.epoch += 1,
            Event::SessionFenced(_) => self.fenced = true,
            Event::SessionReopened(_) => (self.fenced, self.rewind_held_until) = (false, None),
            Event::SessionClosed(_) => self.closed = true,

            Event::PlanCreated(PlanCreated { tool, effects, .. }) => self.planned = Some((tool, effects)),
            Event::ApprovalRequested(request) => self.ask(request, at),
            Event::ApprovalResolved(resolved) => {
                if let Some(asked) =
                    self.approvals.values_mut().find(|asked| asked.request.approval_id == resolved.approval_id)
                {
                    let narrow = Stored { blob: resolved.blob, inline: resolved.narrow };
                    asked.narrow = (narrow.blob.is_some() || narrow.inline.is_some()).then_some(narrow);
                    (asked.state, asked.reason) = (resolved.state, resolved.reason);
                }
            }

            Event::StepJournaled(intent) => {
                let (tool, effects) = self.planned.take().unwrap_or_default();
                self.usage.charge(&effects);
                self.last_mutation_at = Some(at);
                self.use_up(intent.approval_id.as_ref());
                let (call, key, deadline, passthrough) =
                    (intent.call, intent.key, intent.deadline, intent.unsafe_passthrough);
                self.in_flight = step.map(|step| OpenStep { step, tool, call, key, deadline, passthrough, effects });
            }
            // A read has no intent, and is charged as it is recorded.
            Event::ResultRecorded(read) if read.digest.is_some() => {
                self.usage.charge(&self.planned.take().unwrap_or_default().1);
                self.use_up(read.approval_id.as_ref());
            }
            Event::StepCommitted(_) => {
                self.committed += 1;
                self.settle(step).iter().for_each(|open| self.usage.train(&open.tool, &open.effects));
            }
            Event::StepFailed(_) => self.settle(step).iter().for_each(|open| self.usage.refund(&open.effects)),
            Event::StepIndeterminate(_) => {
                let open = self.settle(step);
                self.indeterminate.extend(open.map(|open| (open.step, open)));
            }

            Event::RewindRequested(requested) => {
                (self.rewinds, self.rewind_held_until) = (self.rewinds + 1, Some(requested.held_until))
            }
            Event::RewindContinued(continued) => self.rewind_held_until = Some(continued.held_until),
            Event::CompensationStarted(started) => {
                self.rewind_held_until = Some(started.held_until);
                self.use_up(started.approval_id.as_ref());
            }
            Event::StepCompensated(_) => self.compensated += 1,
            Event::RewindCompleted(_) => self.rewind_held_until = None,

            Event::ConfigOverride(_)
            | Event::PolicyEvaluated(_)
            | Event::StateCaptured(_)
            | Event::ToolCalled(_)
            | Event::ResultRecorded(_)
            | Event::CompensationRegistered(_)
            | Event::StepReplayed(_)
            | Event::CompensationExecuted(_)
            | Event::CompensationFailed(_) => {}
        }
    }

    pub(crate) fn next_step(&self) -> u64 {
        self.last_step.saturating_add(1)
    }

    /// Returns a step that is in flight or indeterminate.
    pub(crate) fn open_step(&self, step: u64) -> Option<&OpenStep> {
        self.in_flight.as_ref().filter(|open| open.step == step).or_else(|| self.indeterminate.get(&step))
    }

    /// Returns the approval of a call, unless it has expired.
    pub(crate) fn approval(&self, call: &Digest, now: Timestamp) -> Option<&Asked> {
        self.approvals.get(call).filter(|asked| now < asked.request.expires_at)
    }

    pub(crate) fn pending_approvals(&self, now: Timestamp) -> usize {
        self.approvals
            .values()
            .filter(|asked| asked.state == ApprovalState::Pending && now < asked.request.expires_at)
            .count()
    }

    fn ask(&mut self, request: ApprovalRequested, at: Timestamp) {
        self.approvals.retain(|_, asked| at < asked.request.expires_at);
        if self.approvals.get(&request.call).is_none_or(|asked| asked.request.approval_id != request.approval_id) {
            // A narrowing that went stale keeps the call from running whole until someone decides again.
            let narrow = self.approvals.remove(&request.call).and_then(|stale| stale.narrow);
            self.approvals.insert(request.call, Asked { request, state: ApprovalState::Pending, narrow, reason: None });
        }
    }

    fn use_up(&mut self, approval: Option<&ApprovalId>) {
        if let Some(used) = approval {
            self.approvals.retain(|_, asked| asked.request.approval_id != *used);
        }
    }

    fn settle(&mut self, step: Option<u64>) -> Option<OpenStep> {
        self.in_flight.take_if(|open| Some(open.step) == step).or_else(|| self.indeterminate.remove(&step?))
    }
}
