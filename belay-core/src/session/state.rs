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

use super::open::{OpenRead, OpenReadPermit, OpenStep, OpenUndo};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::error::Code;
use crate::base::error::Error;
use crate::base::id::ApprovalId;
use crate::base::identity::Identity;
use crate::base::ranges::Ranges;
use crate::base::time::Timestamp;
use crate::ledger::event::ContractSetPinned;
use crate::ledger::event::{
    CompensationExecuted, CompensationStarted, Moment, PlanCreated, StepIndeterminate, StepResent, StepResolved,
};
use crate::ledger::event::{ReadStarted, RedoRequested, RewindRequested};
use crate::ledger::{BlobRef, Entry, Event, Stored, Tally};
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
    pub(crate) identity: Arc<Identity>,
    /// The contracts that the session pinned when it started, and then with each upgrade.
    pub(crate) contracts: Vec<PinnedSet>,
    /// The policy that the session last ran under.
    pub(crate) policy: RecordedPolicy,
    /// The name that its caller chose.
    pub(crate) name: Option<String>,
    /// Whether the session is a saga: a mutation that fails starts a rewind of the steps before it.
    pub(crate) auto_compensate: bool,
    /// Whether the session was closed. It then accepts no more calls, but can still be rewound.
    pub(crate) closed: bool,
    /// Whether new mutations are refused until an operator reopens the session. A rewind sets the fence, and so does
    /// the failure of a saga's step, so that the agent cannot build on steps that are being undone.
    /// The gate, in `ops/step/gate.rs`, enforces that.
    pub(crate) fenced: bool,
    /// Whether the fence is that of a rewind of chosen steps or of a redo, which lifts it at its end. If that dies, the
    /// fence stays.
    pub(crate) is_fence_temporary: bool,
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
    /// How many rewinds and redos were requested. This is also the number of the latest rewind, the only one that can hold the
    /// lease.
    pub(crate) rewinds: u64,
    /// When the latest rewind's lease expires, after which another rewind may take over. `None` if there was no rewind,
    /// if it has completed, or if the session was reopened.
    pub(crate) rewind_held_until: Option<Timestamp>,
    /// The totals that caps per session are checked against, and the baselines of the anomaly rule.
    pub(crate) usage: Usage,
    /// The mutations that have an intent and no outcome. Belay has [dispatched](State::dispatched) at most one of
    /// them, and the host runs the others under permits.
    pub(crate) in_flight: Vec<OpenStep>,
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
    /// approval, that a cap adds up, or that the host runs is recorded before it is sent.
    pub(crate) open_reads: BTreeMap<u64, OpenRead>,
    /// The approvals that were requested, and that no call has used yet.
    pub(crate) approvals: OpenApprovals,
    /// Carries the latest `plan_created` to the later event of the same commit that starts or ends its step.
    pending_plan: Option<PlanCreated>,
    /// Carries the tallies of the latest `policy_evaluated` in the same way.
    pending_tallies: Vec<Tally>,
}

/// The contracts that a range of consecutive steps ran under.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct PinnedSet {
    /// The first step of the range, which lasts until the next range starts.
    pub(crate) first_step: u64,
    pub(crate) blob: BlobRef,
    pub(crate) hash: String,
    /// The digest of their terms. Format 1 has none.
    pub(crate) terms: Option<Digest>,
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

impl State {
    /// Updates the state with the session's next event, which was written at the time `at`.
    pub(crate) fn apply(&mut self, Entry { step, event }: Entry, at: Timestamp) {
        self.last_step = self.last_step.max(step.unwrap_or(0));
        self.last_at = at;
        match event {
            Event::SessionStarted(started) => {
                self.policy = RecordedPolicy { hash: started.policy_hash, blob: started.blob };
                self.identity = started.identity.into();
                self.auto_compensate = started.auto_compensate;
                self.name = started.name;
                self.started_at = at;
                self.record_servers(started.servers);
            }
            Event::ContractSetPinned(pinned) => self.pin_contracts(pinned),
            Event::PolicyChanged(changed) => {
                self.policy = RecordedPolicy { hash: changed.policy_hash, blob: changed.blob }
            }
            Event::SessionResumed(resumed) => {
                self.policy = RecordedPolicy { hash: resumed.policy_hash, blob: resumed.blob };
                self.epoch += 1;
                self.record_servers(resumed.servers);
            }
            Event::SessionFenced(fence) => {
                self.fenced = true;
                self.is_fence_temporary = fence.temporary;
            }
            Event::SessionReopened(_) => {
                self.fenced = false;
                self.is_fence_temporary = false;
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
            Event::ApprovalMoved(moved) => self.consume_approval(Some(&moved.approval_id)),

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
                    self.in_flight.push(OpenStep::new(step, plan, tallies, intent, at));
                }
            }
            Event::StateCaptured(captured) if captured.moment == Moment::Before => {
                if let Some(open) = self.in_flight.last_mut().filter(|open| Some(open.step) == step) {
                    open.before.push(captured);
                }
            }
            Event::ReadStarted(started) => self.start_read(step, started, at),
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
            Event::StepResent(resent) => self.mark_resent(step, &resent),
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

            Event::RewindRequested(RewindRequested { held_until, .. })
            | Event::RedoRequested(RedoRequested { held_until, .. }) => {
                self.rewinds += 1;
                self.rewind_held_until = Some(held_until);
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
            Event::StepCompensated(compensated) => {
                self.compensated += 1;
                self.reversible += u64::from(compensated.had_no_undo);
                self.late_sends.remove(&step.unwrap_or(0));
                self.settle_undo(step, |_| true);
            }
            Event::CompensationRebuilt(rebuilt) => self.reversible += u64::from(rebuilt.had_no_undo),
            Event::RewindCompleted(_) | Event::RedoCompleted(_) => self.rewind_held_until = None,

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

    pub(crate) fn check_has_step(&self, step: u64) -> Result<(), Error> {
        if (1..=self.last_step).contains(&step) {
            return Ok(());
        }
        let known = if self.last_step == 0 {
            "it has none yet".into()
        } else {
            format!("its steps are 1 to {}", self.last_step)
        };
        Err(Error::new(Code::StepNotFound, format!("the session has no step {step}; {known}")))
    }

    /// Says whether a rewind holds a lease that has not expired.
    pub(crate) fn is_being_rewound(&self, now: Timestamp) -> bool {
        self.rewind_held_until.is_some_and(|until| now < until)
    }

    /// Returns a step that is in flight or indeterminate.
    pub(crate) fn open_step(&self, step: u64) -> Option<&OpenStep> {
        self.in_flight.iter().rfind(|open| open.step == step).or_else(|| self.indeterminate.get(&step))
    }

    /// Returns the step in flight that Belay has sent to a transport.
    pub(crate) fn dispatched(&self) -> Option<&OpenStep> {
        self.in_flight.iter().find(|open| !open.is_delegated())
    }

    /// Says whether the session is fenced until an operator reopens it.
    pub(crate) fn is_fenced_for_good(&self) -> bool {
        self.fenced && !self.is_fence_temporary
    }

    /// Says whether the fence is that of a rewind or a redo which is running, and will lift it.
    pub(crate) fn is_fenced_briefly(&self, now: Timestamp) -> bool {
        self.is_fence_temporary && self.is_being_rewound(now)
    }

    /// Drops what the state still has of erased steps, none of which is open.
    pub(crate) fn forget(&mut self, erased: &Ranges, now: Timestamp) {
        self.settled_unapplied.retain(|step, _| !erased.contains(*step));
        self.open_reads.retain(|step, _| !erased.contains(*step));
        self.approvals.forget(erased, now);
        self.pending_plan = None;
    }

    /// Returns the hash of the contracts that the next step runs under.
    pub(crate) fn set_hash(&self) -> &str {
        self.contracts.last().map_or(&self.identity.set_hash, |set| &set.hash)
    }

    fn pin_contracts(&mut self, ContractSetPinned { blob, changed, set_hash, terms, .. }: ContractSetPinned) {
        let first_step = self.next_step();
        // A set that no step has run under is of no further use.
        self.contracts.pop_if(|set| set.first_step == first_step);
        let hash = set_hash.unwrap_or_else(|| self.identity.set_hash.clone());
        self.contracts.push(PinnedSet { first_step, blob, hash, terms });
        self.approvals.void(&changed);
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
        match self.in_flight.iter().rposition(|open| open.step == step) {
            Some(at) => Some(self.in_flight.remove(at)),
            None => self.indeterminate.remove(&step),
        }
    }

    fn start_read(&mut self, step: Option<u64>, ReadStarted { approval_id, permit }: ReadStarted, at: Timestamp) {
        self.consume_approval(approval_id.as_ref());
        while let Some(oldest) = self.open_reads.first_entry()
            && oldest.get().delegated.as_ref().is_some_and(|read| read.permit.expires_at <= at)
        {
            oldest.remove();
        }
        if let Some((step, PlanCreated { args, blob, effects, tool, version, .. })) = step.zip(self.pending_plan.take())
        {
            self.usage.charge(&effects);
            let tallies = std::mem::take(&mut self.pending_tallies);
            let delegated =
                permit.map(|permit| OpenReadPermit { permit, tool, version, args: Stored { blob, inline: args } });
            self.open_reads.insert(step, OpenRead { began_at: at, tallies, effects, delegated });
        }
        if self.open_reads.len() > OPEN_READS_MAX {
            self.open_reads.pop_first();
        }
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
    fn mark_resent(&mut self, step: Option<u64>, resent: &StepResent) {
        let Some(mut open) = self.take_open_step(step) else { return };
        self.note_late_send(open.step, open.may_run_until);
        open.deadline = resent.deadline;
        open.may_run_until = open.may_run_until.max(resent.deadline);
        open.resends = open.resends.saturating_add(1);
        open.permits.extend(resent.permit.map(|permit| (open.resends, permit)));
        self.in_flight.push(open);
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
