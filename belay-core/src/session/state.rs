//! A session's state, as a fold over its events.
//!
//! [`State::apply`] is the only thing that changes it, whether an event was just committed here or
//! is read back from the store. It keeps totals and open items, so a call costs the
//! same however long the session is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::base::digest::Digest;
use crate::base::effect::Effect;
use crate::base::error::Code;
use crate::base::id::ApprovalId;
use crate::base::time::Timestamp;
use crate::ledger::event::{
    CompensationExecuted, CompensationStarted, Identity, Moment, PlanCreated, StateCaptured, StepJournaled, StepResent,
    StepResolved,
};
use crate::ledger::{BlobRef, Entry, Event, Note, Stored, Tally};
use crate::model::server::RecordedServer;
use crate::policy::{RecordedPolicy, Usage};
use crate::session::approvals::OpenApprovals;

/// A read whose caller has left never ends. Past this many, the oldest can no longer be given back.
const OPEN_READS_MAX: usize = 1_024;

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
    /// How many of the committed steps have an undo.
    pub(crate) reversible: u64,
    /// Where the session's calls have gone, oldest first.
    pub(crate) servers: Vec<ServersUsed>,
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
    pub(crate) late_sends: BTreeMap<u64, Timestamp>,
    /// The steps of which an overtaken rewind got an undo call out, until a person has looked.
    pub(crate) stale_undos: BTreeSet<u64>,
    /// The reads that were charged before they were sent, and have no outcome yet.
    pub(crate) open_reads: BTreeMap<u64, OpenRead>,
    pub(crate) approvals: OpenApprovals,
    /// The last plan, until the event in the same commit that says what came of it.
    planned: Option<PlanCreated>,
    tallies: Vec<Tally>,
}

/// The servers that a run of steps was sent to.
#[derive(Clone, Debug)]
pub(crate) struct ServersUsed {
    pub(crate) servers: Vec<RecordedServer>,
    pub(crate) first_step: u64,
    /// 0 if the run has no mutation.
    pub(crate) last_mutation: u64,
}

/// What a read was charged.
#[derive(Clone, Debug)]
pub(crate) struct OpenRead {
    pub(crate) began_at: Timestamp,
    pub(crate) tallies: Vec<Tally>,
    effects: Vec<Effect>,
}

/// A mutation whose outcome is not known, with all that it takes to settle it.
#[derive(Clone, Debug)]
pub(crate) struct OpenStep {
    pub(crate) step: u64,
    pub(crate) tool: Arc<str>,
    pub(crate) version: Option<Arc<str>>,
    pub(crate) args: Stored,
    pub(crate) narrowed: bool,
    pub(crate) repeats_error: bool,
    pub(crate) undoable: bool,
    pub(crate) passthrough: bool,
    pub(crate) call: Digest,
    pub(crate) key: Option<Digest>,
    pub(crate) key_generation: Option<u64>,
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
    /// Each sending of it that has ended was answered with an error.
    pub(crate) tool_error: bool,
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
                self.identity = started.identity;
                self.auto_compensate = started.auto_compensate;
                self.started_at = at;
                self.use_servers(started.servers);
            }
            Event::ContractSetPinned(pinned) => self.contracts = Some(pinned.blob),
            Event::SessionResumed(resumed) => {
                self.policy = RecordedPolicy { hash: resumed.policy_hash, blob: resumed.blob };
                self.epoch += 1;
                self.use_servers(resumed.servers);
            }
            Event::SessionFenced(_) => self.fenced = true,
            Event::SessionReopened(_) => {
                self.fenced = false;
                self.rewind_held_until = None;
            }
            Event::SessionClosed(_) => self.closed = true,

            Event::PlanCreated(plan) => self.planned = Some(plan),
            Event::PolicyEvaluated(evaluated) => {
                // A plan that is no step has nothing after it.
                self.planned.take_if(|_| step.is_none());
                self.tallies = evaluated.budgets;
            }
            Event::ApprovalRequested(request) => {
                self.planned = None;
                self.approvals.ask(request, at);
            }
            Event::ApprovalResolved(resolved) => self.approvals.resolve(resolved),

            Event::StepJournaled(intent) => {
                self.use_up(intent.approval_id.as_ref());
                if let Some((step, plan)) = step.zip(self.planned.take()) {
                    self.usage.charge(&plan.effects);
                    self.last_mutation = step;
                    self.last_mutation_at = Some(at);
                    if let Some(used) = self.servers.last_mut() {
                        used.last_mutation = step;
                    }
                    self.in_flight = Some(OpenStep::new(step, plan, std::mem::take(&mut self.tallies), intent, at));
                }
            }
            Event::StateCaptured(captured) if captured.moment == Moment::Before => {
                if let Some(open) = self.in_flight.as_mut().filter(|open| Some(open.step) == step) {
                    open.before.push(captured);
                }
            }
            Event::ReadStarted(started) => {
                self.use_up(started.approval_id.as_ref());
                if let Some((step, PlanCreated { effects, .. })) = step.zip(self.planned.take()) {
                    self.usage.charge(&effects);
                    let tallies = std::mem::take(&mut self.tallies);
                    self.open_reads.insert(step, OpenRead { began_at: at, tallies, effects });
                }
                if self.open_reads.len() > OPEN_READS_MAX {
                    self.open_reads.pop_first();
                }
            }
            // Any other read has its plan in this commit, and is charged now.
            Event::ResultRecorded(read) if read.digest.is_some() => {
                if let Some(plan) = self.planned.take() {
                    self.usage.charge(&plan.effects);
                }
                self.open_reads.remove(&step.unwrap_or(0));
                self.use_up(read.approval_id.as_ref());
            }
            Event::CompensationRegistered(undo) => self.reversible += u64::from(undo.reversible),
            Event::StepCommitted(_) => {
                self.committed += 1;
                if let Some(open) = &self.settle(step) {
                    self.usage.train(&open.tool, &open.effects);
                }
            }
            Event::StepFailed(_) => {
                self.planned = None;
                let read = self.open_reads.remove(&step.unwrap_or(0)).map(|read| read.effects);
                if let Some(effects) = read.or_else(|| self.settle(step).map(|open| open.effects)) {
                    self.usage.refund(&effects);
                }
            }
            Event::StepIndeterminate(doubt) => {
                let reopened = step.and_then(|step| self.dismissed.remove(&step));
                if let Some(open) = &reopened {
                    self.usage.charge(&open.effects);
                }
                if let Some(open) = reopened.or_else(|| self.settle(step)) {
                    let tool_error = doubt.tool_error;
                    let running_until = open.quiet_at.max(doubt.running_until.unwrap_or_default());
                    let quiet_at = if tool_error { Timestamp::default() } else { running_until };
                    self.indeterminate
                        .insert(open.step, OpenStep { quiet_at, doubt: Some(doubt.reason), tool_error, ..open });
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
                self.rewinds += 1;
                self.rewind_held_until = Some(requested.held_until);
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
                self.settle_undo(step, |lost| Some(lost.call) == failed.call && lost.is_sent_by(failed.rewind))
            }
            Event::CompensationFailed(failed) if failed.tool_error => {
                let lost = step.and_then(|step| self.lost_undos.get_mut(&step));
                if let Some(lost) = lost.filter(|lost| Some(lost.call) == failed.call && lost.is_sent_by(failed.rewind))
                {
                    lost.end();
                }
            }
            Event::CompensationOvertaken(_) => self.stale_undos.extend(step),
            Event::CompensationReviewed(_) => drop(self.stale_undos.remove(&step.unwrap_or(0))),
            Event::StepCompensated(_) => {
                self.compensated += 1;
                self.late_sends.remove(&step.unwrap_or(0));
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

    fn use_servers(&mut self, servers: Vec<RecordedServer>) {
        if self.servers.last().is_none_or(|used| used.servers != servers) {
            self.servers.pop_if(|used| used.last_mutation == 0);
            self.servers.push(ServersUsed { servers, first_step: self.next_step(), last_mutation: 0 });
        }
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
            self.late_sends.entry(step).and_modify(|known| *known = until.max(*known)).or_insert(until);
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

    /// Says whether this rewind's sending is the only one that may have taken effect.
    pub(crate) fn is_sent_by(&self, rewind: u64) -> bool {
        self.sender == Some(rewind)
    }

    /// Notes that the tool has answered, so that nobody need wait for the deadline.
    pub(crate) fn end(&mut self) {
        self.deadline = Timestamp::default();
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
            repeats_error: intent.repeats_error,
            undoable: plan.not_undoable.is_none(),
            passthrough: intent.unsafe_passthrough,
            call: intent.call,
            key: intent.key,
            key_generation: intent.key_generation,
            captures: Stored { blob: intent.blob, inline: intent.captures },
            before: Vec::new(),
            began_at,
            first_deadline: intent.deadline,
            deadline: intent.deadline,
            quiet_at: intent.deadline,
            resends: 0,
            doubt: None,
            tool_error: false,
            tallies,
            effects: plan.effects,
        }
    }
}
