//! The calls of a session that have begun and have no known outcome, as its [state](super::state) keeps them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::digest::Digest;
use crate::base::effect::Effect;
use crate::base::time::Timestamp;
use crate::ledger::event::{CompensationFailed, PlanCreated, ReadPermit, StateCaptured, StepJournaled};
use crate::ledger::{Note, Stored, Tally};
use crate::model::origin::CallKey;

/// What a read was charged before it was sent. The charge is refunded if the read fails.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct OpenRead {
    /// When the read was charged, by which a refund finds the charge in the principal's budget.
    pub(crate) began_at: Timestamp,
    /// What the read was charged in the principal's budget, which spans sessions.
    pub(crate) tallies: Vec<Tally>,
    /// What the read was charged in the session's usage.
    pub(super) effects: Vec<Effect>,
    pub(crate) delegated: Option<OpenReadPermit>,
}

/// All that another process needs to finish a read that the host runs.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct OpenReadPermit {
    pub(crate) permit: ReadPermit,
    pub(crate) tool: Arc<str>,
    pub(crate) version: Option<Arc<str>>,
    pub(crate) args: Stored,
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
    /// The sendings that the host has run: how many resends there had been with each, and the hash of its permit.
    pub(crate) permits: Vec<(u32, Digest)>,
    /// Why the step last became indeterminate, or `None` if it never did.
    pub(crate) indeterminate_reason: Option<Note>,
    /// Whether the tool has answered every finished sending with an error. Those sendings are over, but an error does
    /// not prove that they had no effect.
    pub(crate) tool_error: bool,
    /// What the step was charged in the principal's budget, which spans sessions.
    pub(crate) tallies: Vec<Tally>,
    /// What the step was charged in the session's usage.
    pub(super) effects: Vec<Effect>,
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
    pub(super) sender: Option<u64>,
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
    pub(super) fn is_subject_of(&self, failed: &CompensationFailed) -> bool {
        failed.call == Some(self.call) && self.is_sent_by(failed.rewind)
    }
}

impl OpenStep {
    /// Says whether its latest sending is the host's, under a permit.
    pub(crate) fn is_delegated(&self) -> bool {
        self.permits.last().is_some_and(|(resends, _)| *resends == self.resends)
    }

    pub(crate) fn call_key(&self) -> CallKey {
        CallKey::Step { call: self.call, key: self.key, generation: self.key_generation }
    }

    pub(super) fn new(
        step: u64,
        plan: PlanCreated,
        tallies: Vec<Tally>,
        intent: StepJournaled,
        began_at: Timestamp,
    ) -> Self {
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
            permits: Vec::from_iter(intent.permit.map(|permit| (0, permit))),
            indeterminate_reason: None,
            tool_error: false,
            tallies,
            effects: plan.effects,
        }
    }
}
