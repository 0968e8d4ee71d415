//! A session's state, as a fold over its events.
//!
//! [`State::apply`] is the only thing that changes it, whether an event was just committed here or
//! is read back from the store. It keeps totals and open items, so a call costs the
//! same however long the session is.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::approval::Unused;
use crate::ledger::event::{
    CompensationExecuted, CompensationStarted, Identity, Moment, PlanCreated, StateCaptured, StepJournaled, StepResent,
    StepResolved,
};
use crate::ledger::{BlobRef, Entry, Event, Note, Stored};
use crate::policy::{RecordedPolicy, Tally, Usage};
use crate::{ApprovalId, Code, Digest, Effect, Timestamp};

#[derive(Clone, Debug, Default)]
pub(crate) struct State {
    pub(crate) identity: Identity,
    pub(crate) contracts: Option<BlobRef>,
    pub(crate) policy: RecordedPolicy,
    pub(crate) auto_compensate: bool,
    pub(crate) closed: bool,
    pub(crate) fenced: bool,
    /// How often the session was resumed. Only the handle of the latest epoch may begin a step.
    pub(crate) epoch: u64,
    pub(crate) last_step: u64,
    pub(crate) started_at: Timestamp,
    pub(crate) last_mutation: u64,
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
    /// The steps that were settled as not applied, in case the tool answers after all.
    pub(crate) dismissed: BTreeMap<u64, OpenStep>,
    /// The undo calls that have an intent and no outcome, by step.
    pub(crate) lost_undos: BTreeMap<u64, LostUndo>,
    /// For steps of which a call was sent again: until when the earlier sending may still land.
    pub(crate) strays: BTreeMap<u64, Timestamp>,
    pub(crate) approvals: Unused,
    /// The last plan, until the event in the same commit that says what came of it.
    planned: Option<PlanCreated>,
    tallies: Vec<Tally>,
}

/// A mutation whose outcome is not known, with all that it takes to settle it.
#[derive(Clone, Debug)]
pub(crate) struct OpenStep {
    pub(crate) step: u64,
    pub(crate) tool: Arc<str>,
    pub(crate) version: Option<Arc<str>>,
    pub(crate) args: Stored,
    pub(crate) narrowed: bool,
    pub(crate) undoable: bool,
    pub(crate) passthrough: bool,
    pub(crate) call: Digest,
    pub(crate) key: Option<Digest>,
    /// The calls of its captures, and what they saw before it.
    pub(crate) captures: Stored,
    pub(crate) before: Vec<StateCaptured>,
    pub(crate) began_at: Timestamp,
    pub(crate) first_deadline: Timestamp,
    /// That of its latest sending.
    pub(crate) deadline: Timestamp,
    /// From when no sending of it is running any more.
    pub(crate) quiet_at: Timestamp,
    pub(crate) resends: u32,
    /// Why it is indeterminate, if it is.
    pub(crate) doubt: Option<Note>,
    /// What it was charged across sessions.
    pub(crate) tallies: Vec<Tally>,
    effects: Vec<Effect>,
}

/// An undo call that may or may not have taken effect.
#[derive(Clone, Debug)]
pub(crate) struct LostUndo {
    pub(crate) call: usize,
    pub(crate) deadline: Timestamp,
    pub(crate) key: Option<Digest>,
    /// The rewind that sent it, unless it was sent twice. Only that one's failure settles it.
    sender: Option<u64>,
}

impl State {
    pub(crate) fn apply(&mut self, Entry { step, event }: Entry, at: Timestamp) {
        self.last_step = self.last_step.max(step.unwrap_or(0));
        match event {
            Event::SessionStarted(started) => {
                self.policy = RecordedPolicy { hash: started.policy_hash, blob: started.blob };
                (self.identity, self.auto_compensate, self.started_at) = (started.identity, started.auto_compensate, at)
            }
            Event::ContractSetPinned(pinned) => self.contracts = Some(pinned.blob),
            Event::SessionResumed(resumed) => {
                self.policy = RecordedPolicy { hash: resumed.policy_hash, blob: resumed.blob };
                self.epoch += 1;
            }
            Event::SessionFenced(_) => self.fenced = true,
            Event::SessionReopened(_) => (self.fenced, self.rewind_held_until) = (false, None),
            Event::SessionClosed(_) => self.closed = true,

            Event::PlanCreated(plan) => self.planned = Some(plan),
            Event::PolicyEvaluated(evaluated) => self.tallies = evaluated.budgets,
            Event::ApprovalRequested(request) => self.approvals.ask(request, at),
            Event::ApprovalResolved(resolved) => self.approvals.resolve(resolved),

            Event::StepJournaled(intent) => {
                self.use_up(intent.approval_id.as_ref());
                if let Some((step, plan)) = step.zip(self.planned.take()) {
                    self.usage.charge(&plan.effects);
                    (self.last_mutation, self.last_mutation_at) = (step, Some(at));
                    self.in_flight = Some(OpenStep::new(step, plan, std::mem::take(&mut self.tallies), intent, at));
                }
            }
            Event::StateCaptured(captured) if captured.moment == Moment::Before => {
                if let Some(open) = self.in_flight.as_mut().filter(|open| Some(open.step) == step) {
                    open.before.push(captured);
                }
            }
            // A read has no intent, and is charged as it is recorded.
            Event::ResultRecorded(read) if read.digest.is_some() => {
                self.planned.take().iter().for_each(|plan| self.usage.charge(&plan.effects));
                self.use_up(read.approval_id.as_ref());
            }
            Event::StepCommitted(_) => {
                self.committed += 1;
                self.settle(step).iter().for_each(|open| self.usage.train(&open.tool, &open.effects));
            }
            Event::StepFailed(_) => self.settle(step).iter().for_each(|open| self.usage.refund(&open.effects)),
            Event::StepIndeterminate(doubt) => {
                let reopened = step.and_then(|step| self.dismissed.remove(&step));
                reopened.iter().for_each(|open| self.usage.charge(&open.effects));
                if let Some(open) = reopened.or_else(|| self.settle(step)) {
                    let quiet_at = open.quiet_at.max(doubt.running_until.unwrap_or_default());
                    self.indeterminate.insert(open.step, OpenStep { quiet_at, doubt: Some(doubt.reason), ..open });
                }
            }
            Event::StepResent(StepResent { deadline }) => {
                self.stray(step.and_then(|step| Some((step, self.open_step(step)?.quiet_at))));
                self.in_flight = self.settle(step).map(|open| OpenStep {
                    deadline,
                    quiet_at: open.quiet_at.max(deadline),
                    resends: open.resends.saturating_add(1),
                    ..open
                });
            }
            Event::StepResolved(StepResolved { call: Some(call), .. })
            | Event::CompensationExecuted(CompensationExecuted { call, .. }) => {
                self.settle_undo(step, |lost| lost.call == call)
            }
            Event::StepResolved(StepResolved { applied: false, .. }) => {
                self.dismissed.extend(step.and_then(|step| Some((step, self.indeterminate.get(&step)?.clone()))));
            }

            Event::RewindRequested(requested) => {
                (self.rewinds, self.rewind_held_until) = (self.rewinds + 1, Some(requested.held_until))
            }
            Event::RewindContinued(continued) => self.rewind_held_until = Some(continued.held_until),
            Event::CompensationStarted(started) => {
                self.rewind_held_until = Some(started.held_until);
                self.use_up(started.approval_id.as_ref());
                self.stray(step.and_then(|step| Some((step, self.lost_undos.get(&step)?.deadline))));
                let (step, CompensationStarted { call, deadline, key, .. }) = (step.unwrap_or(0), started);
                let sender = (!self.lost_undos.contains_key(&step)).then_some(self.rewinds);
                self.lost_undos.insert(step, LostUndo { call, deadline, key, sender });
            }
            Event::CompensationFailed(failed) if failed.error.code != Code::StepIndeterminate => {
                self.settle_undo(step, |lost| Some(lost.call) == failed.call && lost.sender == Some(failed.rewind))
            }
            Event::StepCompensated(_) => {
                self.compensated += 1;
                self.strays.remove(&step.unwrap_or(0));
                self.settle_undo(step, |_| true);
            }
            Event::RewindCompleted(_) => self.rewind_held_until = None,

            Event::ConfigOverride(_)
            | Event::RequestReceived(_)
            | Event::StateCaptured(_)
            | Event::ToolCalled(_)
            | Event::CallRetried(_)
            | Event::CallsThrottled(_)
            | Event::ResultRecorded(_)
            | Event::CompensationRegistered(_)
            | Event::StepReplayed(_)
            | Event::StepResolved(_)
            | Event::CompensationFailed(_) => {}
        }
    }

    pub(crate) fn next_step(&self) -> u64 {
        self.last_step.saturating_add(1)
    }

    pub(crate) fn is_being_rewound(&self, now: Timestamp) -> bool {
        self.rewind_held_until.is_some_and(|until| now < until)
    }

    /// Returns a step that is in flight or indeterminate.
    pub(crate) fn open_step(&self, step: u64) -> Option<&OpenStep> {
        self.in_flight.as_ref().filter(|open| open.step == step).or_else(|| self.indeterminate.get(&step))
    }

    fn use_up(&mut self, approval: Option<&ApprovalId>) {
        if let Some(used) = approval {
            self.approvals.take(used);
        }
    }

    fn settle(&mut self, step: Option<u64>) -> Option<OpenStep> {
        self.in_flight.take_if(|open| Some(open.step) == step).or_else(|| self.indeterminate.remove(&step?))
    }

    fn stray(&mut self, sending: Option<(u64, Timestamp)>) {
        if let Some((step, until)) = sending {
            self.strays.entry(step).and_modify(|known| *known = until.max(*known)).or_insert(until);
        }
    }

    fn settle_undo(&mut self, step: Option<u64>, is_meant: impl FnOnce(&LostUndo) -> bool) {
        if let Some(step) = step.filter(|step| self.lost_undos.get(step).is_some_and(is_meant)) {
            self.lost_undos.remove(&step);
        }
    }
}

impl LostUndo {
    pub(crate) fn is_resent(&self) -> bool {
        self.sender.is_none()
    }
}

impl OpenStep {
    fn new(step: u64, plan: PlanCreated, tallies: Vec<Tally>, intent: StepJournaled, began_at: Timestamp) -> Self {
        Self {
            step,
            tool: plan.tool,
            version: plan.version,
            args: Stored { blob: plan.blob, inline: plan.args },
            narrowed: intent.narrowed,
            undoable: plan.not_undoable.is_none(),
            passthrough: intent.unsafe_passthrough,
            call: intent.call,
            key: intent.key,
            captures: Stored { blob: intent.blob, inline: intent.captures },
            before: Vec::new(),
            began_at,
            first_deadline: intent.deadline,
            deadline: intent.deadline,
            quiet_at: intent.deadline,
            resends: 0,
            doubt: None,
            tallies,
            effects: plan.effects,
        }
    }
}
