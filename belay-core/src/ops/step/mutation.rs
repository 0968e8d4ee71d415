//! A mutation that has its intent: the data that its dispatch, its finish and its settling share.

use std::mem;
use std::task::{Poll, ready};

use super::gate::Gate;
use super::prepared::PreparedCall;
use crate::base::digest::Digest;
use crate::base::error::Error;
use crate::base::permit_id::PermitId;
use crate::base::time::Timestamp;
use crate::exec::capture_set::CaptureSet;
use crate::exec::pinned;
use crate::exec::retry_state::RetryState;
use crate::ledger::StepRef;
use crate::ledger::event::StepResolved;
use crate::machine::{Cx, PollResult};
use crate::model::call_error::CallError;

use crate::records::attempts::SoleEntry;
use crate::session::open::OpenStep;
use crate::session::rules::Rules;

pub(crate) struct Mutation {
    pub(super) step: u64,
    pub(super) occasion: Occasion,
    pub(super) prepared: Box<PreparedCall>,
    pub(super) is_narrowed: bool,
    /// The host runs the tool, so a sending is a permit.
    pub(super) is_delegated: bool,
    /// The permit of the intent that was committed last, until it is handed over.
    pub(super) permit: Option<PermitId>,
    /// The captures that are repeated after the call.
    pub(super) capture_set: CaptureSet,

    /// What is left of the agent's time and retries. A mutation that is rebuilt from the ledger has no retries.
    pub(super) retry_state: RetryState,
    /// Lets the outcome's commit delete the record of attempts without reading it.
    pub(super) sole_entry: Option<SoleEntry>,
    /// How many resends the step had had when this process last acted on it. If the ledger has more, someone else has
    /// sent the call since, and what this process knows is out of date.
    pub(super) resends: u32,
    /// The call that this process has out, or had, is a resend.
    pub(super) is_resent: bool,
    /// What stands in for the tool's own answer: a `reconcile` read, or a person's word.
    pub(super) resolved: Option<StepResolved>,
    /// When the `reconcile` read was sent that found the call not applied.
    pub(super) found_unapplied_at: Option<Timestamp>,
    /// What the tool answered, if that was an error which may have come after its effect.
    pub(super) tool_error: Option<CallError>,
}

/// Who is at work on a mutation. That decides whether it may be sent again, and who hears its outcome.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Occasion {
    /// The agent, with a new call.
    Call,
    /// The agent, by making an indeterminate call again under the same key, or again with none.
    Repeat,
    /// An operator, with the call of a step that was undone.
    Redo,
    /// A resume or an operator.
    Recover,
    /// A rewind, a person's word, or the same call under another key. These send nothing again.
    Inquire,
}

/// That a step took effect, and that the ledger takes its caller to have heard so.
#[derive(Clone, Debug)]
pub(crate) struct Acknowledgement {
    /// Names the record of the call's attempts.
    pub(crate) keyless_call: Digest,
    pub(crate) step: StepRef,
}

impl Mutation {
    /// Takes over from the gate the call whose intent has just landed.
    pub(super) fn new(
        step: u64,
        gate: &mut Gate,
        capture_set: CaptureSet,
        sole_entry: Option<SoleEntry>,
    ) -> Result<Self, Error> {
        let is_narrowed = gate.is_narrowed();
        let occasion = if gate.redo.is_some() { Occasion::Redo } else { Occasion::Call };
        let mutation = Self::with_defaults(step, occasion, gate.take_prepared()?, capture_set);
        let retry_state = mem::take(&mut gate.retry_state);
        Ok(Self {
            is_narrowed,
            is_delegated: gate.is_delegated(),
            permit: gate.permit.take(),
            retry_state,
            sole_entry,
            ..mutation
        })
    }

    /// Rebuilds an indeterminate step from the ledger.
    pub(crate) fn rebuild(cx: &Cx<'_>, open: &OpenStep, occasion: Occasion, rules: &Rules) -> PollResult<Self> {
        let contract = ready!(pinned::contract_of(cx, open.step, &open.tool, open.version.as_deref(), rules))?;
        let (prepared, capture_set) = ready!(PreparedCall::rebuild(cx, open, contract, rules))?;
        let mutation = Self::with_defaults(open.step, occasion, prepared.into(), capture_set);
        Poll::Ready(Ok(Self { is_narrowed: open.narrowed, resends: open.resends, ..mutation }))
    }

    /// Rebuilds a step from the ledger, as it was when the host got the permit for this sending.
    pub(super) fn of_permit(cx: &Cx<'_>, open: &OpenStep, resends: u32, rules: &Rules) -> PollResult<Self> {
        let mutation = ready!(Self::rebuild(cx, open, Occasion::Call, rules))?;
        Poll::Ready(Ok(Self { is_delegated: true, resends, is_resent: resends > 0, ..mutation }))
    }

    fn with_defaults(step: u64, occasion: Occasion, prepared: Box<PreparedCall>, capture_set: CaptureSet) -> Self {
        Self {
            step,
            occasion,
            prepared,
            is_narrowed: false,
            is_delegated: false,
            permit: None,
            capture_set,

            retry_state: RetryState::default(),
            sole_entry: None,
            resends: 0,
            is_resent: false,
            resolved: None,
            found_unapplied_at: None,
            tool_error: None,
        }
    }

    /// Says whether this process has the Rust tool that made the step's contract, if one did.
    pub(crate) fn has_its_code(&self, rules: &Rules) -> bool {
        let contract = &self.prepared.contract;
        !contract.has_code || rules.host_contracts.get(&contract.tool).is_some_and(|own| own.has_code)
    }

    /// Returns the process that a repeat of the call may wait for. A permit can stay open for minutes, and its holder
    /// may be the very one who repeats the call, so nobody waits for that.
    pub(super) fn process(is_delegated: bool, rules: &Rules) -> u64 {
        if is_delegated { !rules.process } else { rules.process }
    }

    pub(crate) fn undo_reads_result(&self) -> bool {
        self.prepared.contract.undo_reads_result()
    }

    /// Says whether this is the agent's own call, and it has been given no answer yet. The agent may have stopped
    /// waiting: a saga's rewind and a resend go ahead all the same.
    pub(super) fn is_unanswered_call(&self, cx: &Cx<'_>) -> bool {
        self.occasion == Occasion::Call && !cx.was_caller_answered()
    }
}
