//! A session's state, as a fold over its events.
//!
//! [`State::apply`] is the only thing that changes the state, whether an event was just committed here or is read
//! back from the store. The state keeps only totals and unfinished work, so a call costs the same however long the
//! session is. A rewind reads the finished steps from the ledger.
//!
//! A mutation moves through the state like this:
//!
//! | Event | Where the step is afterwards |
//! |---|---|
//! | `step_journaled`, its intent | `in_flight`. It is charged to `usage`, and may be sent to its tool. |
//! | `step_committed` | Gone from the state, and counted in `committed`. |
//! | `step_failed` | Gone from `in_flight` or `indeterminate`, and its charge is refunded. |
//! | `step_indeterminate` | `indeterminate`: the call may or may not have taken effect. |
//! | `step_resent` | `in_flight` again. |
//! | `step_resolved`, as not applied | Copied to `settled_unapplied`. A `step_failed` follows in the same commit. |
//!
//! A rewind holds a lease from `rewind_requested` to `rewind_completed`. Each of its undo calls is in `open_undos` from
//! `compensation_started`, the undo call's intent, until an event says whether the call took effect.
//!
//! To *settle* a call is to record whether it took effect. One call may be sent several times, and each is a *sending*.
//!
//! The ledger holds [snapshots](super::state_snapshot) of it. A change to a field, or to what an event does to one,
//! needs a new version of those. An erasure records the state too, and that one has to stay readable in every later
//! version.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::effect::Effect;
use crate::base::error::Code;
use crate::base::id::ApprovalId;
use crate::base::ranges::Ranges;
use crate::base::time::Timestamp;
use crate::ledger::event::{
    CompensationExecuted, CompensationFailed, CompensationStarted, Identity, Moment, PlanCreated, StateCaptured,
    StepIndeterminate, StepJournaled, StepResent, StepResolved,
};
use crate::ledger::{BlobRef, Entry, Event, Note, Stored, Tally};
use crate::model::server::RecordedServer;
use crate::policy::{RecordedPolicy, Usage};
use crate::session::approvals::OpenApprovals;

/// Bounds [`State::open_reads`], because a read whose caller has gone away never gets an outcome. Past this many, the
/// oldest read is forgotten, and its charge can no longer be refunded.
const OPEN_READS_MAX: usize = 1_024;

/// All that Belay needs to know of a session's past to decide its next step. Steps are numbered from 1.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct State {
    /// The session's agent, the person that the agent works for, and the hash of the session's contracts.
    pub(crate) identity: Identity,
    /// The blob with the contracts that the session pinned when it started.
    pub(crate) contracts: Option<BlobRef>,
    /// The policy under which the session was started, or last resumed.
    pub(crate) policy: RecordedPolicy,
    /// Whether the session is a saga: a mutation that fails starts a rewind of the steps before it.
    pub(crate) auto_compensate: bool,
    /// Whether the session was closed. It then accepts no more calls, but can still be rewound.
    pub(crate) closed: bool,
    /// Whether new mutations are refused until an operator reopens the session. A rewind sets the fence, and so does
    /// the failure of a saga's step, so that the agent cannot build on steps that are being undone.
    /// The gate, in `ops/step/gate.rs`, enforces that.
    pub(crate) fenced: bool,
    /// How often the session was resumed. Only the [`Owner`](super::owner::Owner) of the latest epoch may begin a step.
    pub(crate) epoch: u64,
    /// The highest step number so far, or 0. Reads and refused calls take numbers too.
    pub(crate) last_step: u64,
    /// When the session started.
    pub(crate) started_at: Timestamp,
    /// When its latest event was written.
    pub(crate) last_at: Timestamp,
    /// The number of the latest mutation that got an intent, whatever came of it, or 0.
    pub(crate) last_mutation: u64,
    /// When the intent of `last_mutation` was written.
    pub(crate) last_mutation_at: Option<Timestamp>,
    /// How many mutations are known to have taken effect, including those that were undone since.
    pub(crate) committed: u64,
    /// How many of the committed steps have been undone.
    pub(crate) compensated: u64,
    /// How many of the committed steps have an undo.
    pub(crate) reversible: u64,
    /// The servers that the session's calls went to, oldest first. An undo must go to the same servers as its step.
    pub(crate) servers: Vec<ServersUsed>,
    /// How many rewinds were requested. This is also the number of the latest rewind, the only one that can hold the
    /// lease.
    pub(crate) rewinds: u64,
    /// When the latest rewind's lease expires, after which another rewind may take over. `None` if there was no rewind,
    /// if it has completed, or if the session was reopened.
    pub(crate) rewind_held_until: Option<Timestamp>,
    /// The totals that caps per session are checked against, and the baselines of the anomaly rule.
    pub(crate) usage: Usage,
    /// The mutation that has an intent and no outcome. There is at most one.
    pub(crate) in_flight: Option<OpenStep>,
    /// The mutations that may or may not have taken effect, by step. Each stays until a late answer, a `reconcile`
    /// read, another sending or an operator settles it.
    pub(crate) indeterminate: BTreeMap<u64, OpenStep>,
    /// The indeterminate mutations that were settled as not applied, by step. They are kept so that a step can still be
    /// committed if its tool answers with a success after all.
    pub(crate) settled_unapplied: BTreeMap<u64, OpenStep>,
    /// The undo calls that have an intent and no known outcome, by the step that they undo. That includes a call which
    /// is running now: the ledger cannot tell it from one whose process has died.
    pub(crate) open_undos: BTreeMap<u64, OpenUndo>,
    /// For each step whose call or undo call was sent more than once: until when an earlier sending may still reach the
    /// tool. An undo that ends before then does not count as verified, since that sending could write over it.
    pub(crate) late_sends: BTreeMap<u64, Timestamp>,
    /// The steps for which a stalled rewind sent an undo call after it had been overtaken. That call may have written
    /// over later work, so the step is reported as indeterminate until an operator has reviewed it.
    pub(crate) stale_undos: BTreeSet<u64>,
    /// The reads that were charged before they were sent and have no outcome yet, by step. Only a read that needs an
    /// approval, or that a cap adds up, is recorded before it is sent.
    pub(crate) open_reads: BTreeMap<u64, OpenRead>,
    /// The approvals that were requested, and that no call has used yet.
    pub(crate) approvals: OpenApprovals,
    /// Carries the latest `plan_created` to the later event of the same commit that starts or ends its step.
    pending_plan: Option<PlanCreated>,
    /// Carries the tallies of the latest `policy_evaluated` in the same way.
    pending_tallies: Vec<Tally>,
}

/// The servers that a range of consecutive steps was sent to. A resume with other servers starts a new range.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct ServersUsed {
    pub(crate) servers: Vec<RecordedServer>,
    /// The first step of the range, which lasts until the next range starts.
    pub(crate) first_step: u64,
    /// The latest mutation in the range, or 0 if the range has none.
    pub(crate) last_mutation: u64,
}

/// What a read was charged before it was sent. The charge is refunded if the read fails.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct OpenRead {
    /// When the read was charged, by which a refund finds the charge in the principal's budget.
    pub(crate) began_at: Timestamp,
    /// What the read was charged in the principal's budget, which spans sessions.
    pub(crate) tallies: Vec<Tally>,
    /// What the read was charged in [`State::usage`].
    effects: Vec<Effect>,
}

/// A mutation that has an intent and no known outcome. It holds all that another process needs to settle the call, send
/// it again or build its undo.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct OpenStep {
    pub(crate) step: u64,
    pub(crate) tool: Arc<str>,
    /// The version of the tool's contract, if that has one.
    pub(crate) version: Option<Arc<str>>,
    /// The arguments that are sent to the tool.
    pub(crate) args: Stored,
    /// Whether an approver narrowed the arguments, so that `args` are not those that the agent gave.
    pub(crate) narrowed: bool,
    /// Whether the step repeats an earlier call that ended in a tool's error. That call may have taken effect, so
    /// finding the effect does not prove that this step was applied.
    pub(crate) repeats_error: bool,
    /// Whether the plan found no reason that the step could not be undone.
    pub(crate) undoable: bool,
    /// Whether the tool has no contract, and runs only because the host listed it in `unsafe_passthrough`.
    pub(crate) passthrough: bool,
    /// The digest of the call, leaving out the arguments that its idempotency key is made from. It identifies a retry
    /// of the same call even if the agent makes up a new key.
    pub(crate) call: Digest,
    /// The digest that names the record of the idempotency key which the step claimed, if the call has a key.
    pub(crate) key: Option<Digest>,
    /// How many earlier steps under `key` had been undone. It goes into the key that is forwarded upstream, so that the
    /// upstream acts again after an undo. `None` without a key, or if an older release wrote the intent.
    pub(crate) key_generation: Option<u64>,
    /// The calls of the step's captures, with their arguments filled in, by name. They are repeated after the call and
    /// at a rewind.
    pub(crate) captures: Stored,
    /// The snapshots that the captures took before the call.
    pub(crate) before: Vec<StateCaptured>,
    /// When the intent was written, which is also when the step was charged.
    pub(crate) began_at: Timestamp,
    /// The deadline of the first sending. A change that is seen only after this time may be someone else's work.
    pub(crate) first_deadline: Timestamp,
    /// The deadline of the latest sending.
    pub(crate) deadline: Timestamp,
    /// The time from which no sending can still be running. A read that finds no effect proves that the call failed
    /// only if the read is made after this time. It is zero once the tool has answered every sending with an error.
    pub(crate) may_run_until: Timestamp,
    /// How many times the call was sent again after its first sending.
    pub(crate) resends: u32,
    /// Why the step last became indeterminate, or `None` if it never did.
    pub(crate) indeterminate_reason: Option<Note>,
    /// Whether the tool has answered every finished sending with an error. Those sendings are over, but an error does
    /// not prove that they had no effect.
    pub(crate) tool_error: bool,
    /// What the step was charged in the principal's budget, which spans sessions.
    pub(crate) tallies: Vec<Tally>,
    /// What the step was charged in [`State::usage`].
    effects: Vec<Effect>,
}

/// An undo call that has an intent and no known outcome. It may be running, or its answer may have been lost.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct OpenUndo {
    /// The position of the call among its step's undo calls, from 0.
    pub(crate) call: usize,
    /// Until when the call may still be running. It is zero once the tool has answered with an error.
    pub(crate) deadline: Timestamp,
    /// The idempotency key that was forwarded with the call. Another sending must forward the same key.
    pub(crate) key: Option<Digest>,
    /// The number of the rewind that sent the call, or `None` if the call was sent more than once. A failure settles
    /// the call only if it was sent once, because it says nothing of another sending.
    sender: Option<u64>,
}

impl State {
    /// Updates the state with the session's next event, which was written at the time `at`.
    pub(crate) fn apply(&mut self, Entry { step, event }: Entry, at: Timestamp) {
        self.last_step = self.last_step.max(step.unwrap_or(0));
        self.last_at = at;
        match event {
            Event::SessionStarted(started) => {
                self.policy = RecordedPolicy { hash: started.policy_hash, blob: started.blob };
                self.identity = started.identity;
                self.auto_compensate = started.auto_compensate;
                self.started_at = at;
                self.record_servers(started.servers);
            }
            Event::ContractSetPinned(pinned) => self.contracts = Some(pinned.blob),
            Event::SessionResumed(resumed) => {
                self.policy = RecordedPolicy { hash: resumed.policy_hash, blob: resumed.blob };
                self.epoch += 1;
                self.record_servers(resumed.servers);
            }
            Event::SessionFenced(_) => self.fenced = true,
            Event::SessionReopened(_) => {
                self.fenced = false;
                self.rewind_held_until = None;
            }
            Event::SessionClosed(_) => self.closed = true,

            Event::PlanCreated(plan) => self.pending_plan = Some(plan),
            Event::PolicyEvaluated(evaluated) => {
                // A plan without a step is only a preview, and no later event will take it.
                if step.is_none() {
                    self.pending_plan = None;
                }
                self.pending_tallies = evaluated.budgets;
            }
            Event::ApprovalRequested(request) => {
                self.pending_plan = None;
                self.approvals.request(step.unwrap_or(0), request, at);
            }
            Event::ApprovalResolved(resolved) => self.approvals.resolve(resolved),

            Event::StepJournaled(intent) => {
                self.consume_approval(intent.approval_id.as_ref());
                if let Some((step, plan)) = step.zip(self.pending_plan.take()) {
                    self.usage.charge(&plan.effects);
                    self.last_mutation = step;
                    self.last_mutation_at = Some(at);
                    if let Some(used) = self.servers.last_mut() {
                        used.last_mutation = step;
                    }
                    let tallies = std::mem::take(&mut self.pending_tallies);
                    self.in_flight = Some(OpenStep::new(step, plan, tallies, intent, at));
                }
            }
            Event::StateCaptured(captured) if captured.moment == Moment::Before => {
                if let Some(open) = self.in_flight.as_mut().filter(|open| Some(open.step) == step) {
                    open.before.push(captured);
                }
            }
            Event::ReadStarted(started) => {
                self.consume_approval(started.approval_id.as_ref());
                if let Some((step, PlanCreated { effects, .. })) = step.zip(self.pending_plan.take()) {
                    self.usage.charge(&effects);
                    let tallies = std::mem::take(&mut self.pending_tallies);
                    self.open_reads.insert(step, OpenRead { began_at: at, tallies, effects });
                }
                if self.open_reads.len() > OPEN_READS_MAX {
                    self.open_reads.pop_first();
                }
            }
            // Only a read's result has a digest. A read with no `read_started` has its plan in this commit, and is
            // charged now.
            Event::ResultRecorded(read) if read.digest.is_some() => {
                if let Some(plan) = self.pending_plan.take() {
                    self.usage.charge(&plan.effects);
                }
                self.open_reads.remove(&step.unwrap_or(0));
                self.consume_approval(read.approval_id.as_ref());
            }
            Event::CompensationRegistered(undo) => {
                if undo.reversible {
                    self.reversible += 1;
                }
            }
            Event::StepCommitted(_) => {
                self.committed += 1;
                if let Some(open) = &self.take_open_step(step) {
                    self.usage.train(&open.tool, &open.effects);
                }
            }
            Event::StepFailed(_) => {
                self.pending_plan = None;
                // A call that was refused is in neither place, and was never charged.
                if let Some(read) = self.open_reads.remove(&step.unwrap_or(0)) {
                    self.usage.refund(&read.effects);
                } else if let Some(open) = self.take_open_step(step) {
                    self.usage.refund(&open.effects);
                }
            }
            Event::StepIndeterminate(event) => self.mark_indeterminate(step, event),
            Event::StepResent(StepResent { deadline }) => self.mark_resent(step, deadline),
            // With `call`, a `step_resolved` is about an undo call, and not about the step's own call.
            Event::StepResolved(StepResolved { call: Some(call), .. })
            | Event::CompensationExecuted(CompensationExecuted { call, .. }) => {
                self.settle_undo(step, |lost| lost.call == call);
            }
            Event::StepResolved(StepResolved { applied: false, .. }) => {
                if let Some(step) = step
                    && let Some(open) = self.indeterminate.get(&step)
                {
                    self.settled_unapplied.insert(step, open.clone());
                }
            }

            Event::RewindRequested(requested) => {
                self.rewinds += 1;
                self.rewind_held_until = Some(requested.held_until);
            }
            Event::RewindContinued(continued) => self.rewind_held_until = Some(continued.held_until),
            Event::CompensationStarted(started) => self.start_undo(step, &started),
            // Any other code than `step_indeterminate` says that the undo call had no effect.
            Event::CompensationFailed(failed) if failed.error.code != Code::StepIndeterminate => {
                self.settle_undo(step, |lost| lost.is_subject_of(&failed));
            }
            // After a tool's error the undo call is over, but whether it took effect is still unknown.
            Event::CompensationFailed(failed) if failed.tool_error => {
                if let Some(step) = step
                    && let Some(lost) = self.open_undos.get_mut(&step)
                    && lost.is_subject_of(&failed)
                {
                    lost.mark_answered();
                }
            }
            Event::CompensationOvertaken(_) => {
                if let Some(step) = step {
                    self.stale_undos.insert(step);
                }
            }
            Event::CompensationReviewed(_) => {
                self.stale_undos.remove(&step.unwrap_or(0));
            }
            Event::StepCompensated(_) => {
                self.compensated += 1;
                self.late_sends.remove(&step.unwrap_or(0));
                self.settle_undo(step, |_| true);
            }
            Event::RewindCompleted(_) => self.rewind_held_until = None,

            // One that has been erased in its turn is followed by another.
            Event::DataErased(erased) if erased.state.is_empty() => {}
            Event::DataErased(erased) => match serde_json::from_str(&erased.state) {
                Ok(state) => *self = Self { last_at: at, ..state },
                // The fold so far lacks what was erased, so no call may be decided on it.
                Err(_) => self.closed = true,
            },
            Event::StepErased(_)
            | Event::ConfigOverride(_)
            | Event::RequestReceived(_)
            | Event::StateCaptured(_)
            | Event::ToolCalled(_)
            | Event::CallRetried(_)
            | Event::CallsThrottled(_)
            | Event::StateRecorded(_)
            | Event::ResultRecorded(_)
            | Event::StepReplayed(_)
            | Event::StepResolved(_)
            | Event::CompensationFailed(_) => {}
        }
    }

    pub(crate) fn next_step(&self) -> u64 {
        self.last_step.saturating_add(1)
    }

    /// Says whether a rewind holds a lease that has not expired.
    pub(crate) fn is_being_rewound(&self, now: Timestamp) -> bool {
        self.rewind_held_until.is_some_and(|until| now < until)
    }

    /// Returns a step that is in flight or indeterminate.
    pub(crate) fn open_step(&self, step: u64) -> Option<&OpenStep> {
        self.in_flight.as_ref().filter(|open| open.step == step).or_else(|| self.indeterminate.get(&step))
    }

    /// Drops what the state still has of erased steps, none of which is open.
    pub(crate) fn forget(&mut self, erased: &Ranges, now: Timestamp) {
        self.settled_unapplied.retain(|step, _| !erased.contains(*step));
        self.approvals.forget(erased, now);
        self.pending_plan = None;
    }

    /// Starts a new range of steps if the servers have changed. The range before it is dropped if it has no mutation,
    /// since it has nothing to undo.
    fn record_servers(&mut self, servers: Vec<RecordedServer>) {
        if self.servers.last().is_none_or(|used| used.servers != servers) {
            self.servers.pop_if(|used| used.last_mutation == 0);
            self.servers.push(ServersUsed { servers, first_step: self.next_step(), last_mutation: 0 });
        }
    }

    /// Removes the approval that a call has used, so that it cannot let a second call through.
    fn consume_approval(&mut self, approval: Option<&ApprovalId>) {
        if let Some(used) = approval {
            self.approvals.take(used);
        }
    }

    /// Removes a step from `in_flight` or `indeterminate`, and returns it.
    fn take_open_step(&mut self, step: Option<u64>) -> Option<OpenStep> {
        let step = step?;
        self.in_flight.take_if(|open| open.step == step).or_else(|| self.indeterminate.remove(&step))
    }

    /// Moves a step to `indeterminate`, or updates it if it is there already.
    fn mark_indeterminate(&mut self, step: Option<u64>, event: StepIndeterminate) {
        let mut open = if let Some(settled_unapplied) = step.and_then(|step| self.settled_unapplied.remove(&step)) {
            // The tool has answered after all. The step's charge was refunded when it was settled as not applied.
            self.usage.charge(&settled_unapplied.effects);
            settled_unapplied
        } else if let Some(open) = self.take_open_step(step) {
            open
        } else {
            return;
        };
        if event.tool_error {
            open.may_run_until = Timestamp::default();
        } else if let Some(running_until) = event.running_until {
            open.may_run_until = open.may_run_until.max(running_until);
        }
        open.indeterminate_reason = Some(event.reason);
        open.tool_error = event.tool_error;
        self.indeterminate.insert(open.step, open);
    }

    /// Puts a step back in flight for another sending of its call.
    fn mark_resent(&mut self, step: Option<u64>, deadline: Timestamp) {
        let mut resent = self.take_open_step(step);
        if let Some(open) = &mut resent {
            self.note_late_send(open.step, open.may_run_until);
            open.deadline = deadline;
            open.may_run_until = open.may_run_until.max(deadline);
            open.resends = open.resends.saturating_add(1);
        }
        self.in_flight = resent;
    }

    /// Records the intent of an undo call, which also renews the rewind's lease.
    fn start_undo(&mut self, step: Option<u64>, started: &CompensationStarted) {
        self.rewind_held_until = Some(started.held_until);
        self.consume_approval(started.approval_id.as_ref());
        if let Some(step) = step
            && let Some(earlier) = self.open_undos.get(&step)
        {
            self.note_late_send(step, earlier.deadline);
        }
        let step = step.unwrap_or(0);
        let is_resent = self.open_undos.contains_key(&step);
        let sender = if is_resent { None } else { Some(self.rewinds) };
        self.open_undos
            .insert(step, OpenUndo { call: started.call, deadline: started.deadline, key: started.key, sender });
    }

    /// Notes that an earlier sending for `step` may still reach its tool until the time `until`.
    fn note_late_send(&mut self, step: u64, until: Timestamp) {
        let latest = self.late_sends.entry(step).or_insert(until);
        *latest = until.max(*latest);
    }

    /// Removes the step's entry from `open_undos`, if `is_settled` says that the event is about that undo call.
    fn settle_undo(&mut self, step: Option<u64>, is_settled: impl FnOnce(&OpenUndo) -> bool) {
        if let Some(step) = step
            && self.open_undos.get(&step).is_some_and(is_settled)
        {
            self.open_undos.remove(&step);
        }
    }
}

impl OpenUndo {
    /// Says whether the call was sent more than once.
    pub(crate) fn is_resent(&self) -> bool {
        self.sender.is_none()
    }

    /// Says whether the call was sent exactly once, by the rewind with this number.
    pub(crate) fn is_sent_by(&self, rewind: u64) -> bool {
        self.sender == Some(rewind)
    }

    /// Notes that the tool has answered, so that nobody need wait for the deadline.
    pub(crate) fn mark_answered(&mut self) {
        self.deadline = Timestamp::default();
    }

    /// Says whether `failed` is the failure of this call's only sending.
    fn is_subject_of(&self, failed: &CompensationFailed) -> bool {
        failed.call == Some(self.call) && self.is_sent_by(failed.rewind)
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
            may_run_until: intent.deadline,
            resends: 0,
            indeterminate_reason: None,
            tool_error: false,
            tallies,
            effects: plan.effects,
        }
    }
}
